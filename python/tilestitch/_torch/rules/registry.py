"""The table of rules, and what a rule knows of the call that it lowers."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx import Node

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import OURS
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import check_all
from tilestitch._torch.rules.context import Context

#: A tensor or a scalar argument.
Operand = Value | Size | int | float
Extent = Size | int

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RULES: dict[Any, Callable[..., Any]] = {}
_COMPLEX_RULES: dict[Any, Callable[..., Any]] = {}


class SymbolicArgumentError(CannotLowerError):
    """The rule takes only a constant there."""


class Call:
    def __init__(
        self, context: Context, node: Node, spell: Callable[[list[Size]], list[Size]] = list
    ) -> None:
        """``spell`` gives the shapes of the results the spelling that the operands have."""
        self._spell = spell
        self.context = context
        self.graph = context.graph
        self.node = node

    @property
    def examples(self) -> list[torch.Tensor]:
        """Tensors without data that have the types of the results."""
        example = self.node.meta["val"]
        return list(example) if isinstance(example, list | tuple) else [example]

    @property
    def dtype(self) -> DType:
        """For a complex result, that of its parts."""
        return OURS[self.examples[0].dtype.to_real()]

    @property
    def shape(self) -> list[Size]:
        return self.shape_of(self.examples[0])

    def shape_of(self, example: torch.Tensor) -> list[Size]:
        return self._spell(self.context.type_of_parts(example).shape)

    def argument_example(self, position: int) -> Any:
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, Node) else argument

    def promoted_type(self) -> torch.dtype:
        """Of the first two arguments."""
        # Stand-ins, because asking about a symbolic scalar would fix its value.
        stand_ins = [
            torch.empty([1] * min(it.dim(), 1), dtype=it.dtype, device="meta")
            if isinstance(it, torch.Tensor)
            else (it.node.pytype(0) if hasattr(it, "node") else it)
            for it in map(self.argument_example, (0, 1))
        ]
        return torch.result_type(*stand_ins)

    def zeros(self, example: torch.Tensor) -> Value:
        return _core.expand(self.operand(0, OURS[example.dtype]), self.shape_of(example))

    def measured(self, count: Any, flags: Value) -> Size:
        """How many flags are true. ``count`` is PyTorch's name for that."""
        typical = self.graph.typical(_core.element_count(flags.shape)) // 2
        size = self.context.symbols.measure(count, _core.count_nonzero(flags), typical)
        if size is None:
            raise CannotLowerError(f"the size {count} is only known at run time")
        return size

    def uses(self, result: int) -> bool:
        """Whether anything reads that one of several results."""
        return any(
            user.target is not operator.getitem or (user.args[1] == result and user.users)
            for user in self.node.users
        )

    def expect_at_most(self, low: Operand, high: Operand, message: str) -> None:
        """Has the program check it. For plain numbers, PyTorch gets to raise its own error."""
        if isinstance(low, int | float) and isinstance(high, int | float):
            if not low <= high:
                raise CannotLowerError(message)
            return
        holds = _core.elementwise(Op.le, [self.operand(it, DType.f64) for it in (low, high)])
        check_all(holds, message)

    def operand(self, x: Operand, dtype: DType | None = None) -> Value:
        """``x`` as a tensor, by default of the result's dtype."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(x, Size):
            x = self.graph.size_value(x)
        if isinstance(x, Value):
            return _core.cast(x, dtype)
        if isinstance(x, float) or (isinstance(x, int) and -(2**63) <= x < 2**63):
            return self.graph.literal(x if isinstance(x, float) else int(x), dtype)
        raise CannotLowerError(f"the scalar {x} is not supported")


def _adds_to(
    table: dict[Any, Callable[..., Any]], targets: tuple[Any, ...]
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(targets, function))
        return function

    return register


def rule(*targets: Any) -> Callable[[_Function], _Function]:
    """Registers a function for overloads or their names, or for all overloads of an operator.

    It takes a Call and then the operator's own arguments, with Values for tensors.
    """
    return _adds_to(_RULES, targets)


def complex_rule(*targets: Any) -> Callable[[_Function], _Function]:
    """The same, for calls in which an argument or a result is complex."""
    return _adds_to(_COMPLEX_RULES, targets)


def _lookup(target: Any, table: dict[Any, Callable[..., Any]]) -> Callable[..., Any] | None:
    if isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable:
        return None
    if found := table.get(target) or table.get(getattr(target, "overloadpacket", None)):
        return found
    return table.get(str(target))


def has_rule(target: Any) -> bool:
    return any(_lookup(target, it) for it in (_RULES, _COMPLEX_RULES))


def _is_symbolic_scalar(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)


def find_rule(target: Any, is_complex: bool = False) -> Callable[[Call, Any, Any], Any]:
    function = _lookup(target, _COMPLEX_RULES if is_complex else _RULES)
    if function is None:
        raise CannotLowerError(
            "it has no lowering" + (" for complex numbers" if is_complex else "")
        )

    def apply(call: Call, args: Any, kwargs: Any) -> Any:
        try:
            return function(call, *args, **kwargs)
        except TypeError as error:
            if any(map(_is_symbolic_scalar, call.node.all_input_nodes)):
                raise SymbolicArgumentError(
                    "an argument that must be constant is symbolic"
                ) from error
            raise

    return apply


def as_size(extent: Extent) -> Size:
    return extent if isinstance(extent, Size) else Size(extent)
