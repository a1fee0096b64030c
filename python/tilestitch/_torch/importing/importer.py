"""Translates the nodes of an ATen graph into the IR, by the table of rules."""

import contextlib
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, guard_int
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import Type, Value
from tilestitch._torch.common.complex import Complex
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules import Call, find_rule
from tilestitch._torch.rules.context import Context, dtype_of_parts, readable_dtype
from tilestitch._torch.rules.registry import SymbolicArgumentError
from tilestitch._torch.symbolic.formulas import SYMBOLIC
from tilestitch._torch.symbolic.symbols import Symbols
from tilestitch._torch.symbolic.unification import Axis, unifications

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = torch.__path__[0] + "/"


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def origin_of(node: Node, prefix: str = "") -> _core.Origin:
    """Its location is the innermost line that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [path for path, _ in modules.values()]
    scope = re.sub(r"^[LG]\['(\w+)'\]", r"\1", paths[-1]).removeprefix("self.") if paths else ""
    location = ":".join(own[-1]) if own else ""
    return _core.Origin(str(node.target), prefix + node.name, scope, location)


class Importer(Context):
    """It takes graphs that lower whole, such as a cond's bodies. Subclasses add the rest."""

    def __init__(
        self, module: GraphModule, symbols: Symbols, refusals: Mapping[Node, str], prefix: str = ""
    ) -> None:
        super().__init__(symbols, _first_gpu(module))
        self._module = module
        self._refusals = refusals
        self._prefix = prefix

    def body(
        self, call: Node, module: GraphModule, operands: Sequence[Any]
    ) -> tuple["Importer", Any]:
        inner = Importer(
            module, self.symbols.nested(), self._refusals, f"{self._prefix}{call.name}."
        )
        placeholders = module.graph.find_nodes(op="placeholder")
        for node, outer in zip(placeholders, operands, strict=True):
            is_value = isinstance(outer, Value)
            inner._lowered[node] = inner.graph.input_for(outer) if is_value else outer
        # A loop may carry an integer, which is a new symbol in each iteration.
        for node in placeholders:
            content = inner._lowered[node]
            if isinstance(content, Value) and _is_integer(node):
                inner._lowered[node] = inner.symbols.measure(example_of(node), content) or content
        return inner, map_arg(inner._add_nodes(), inner.lowered)

    # --- The walk ---

    def _add_nodes(self) -> Any:
        """Returns the nodes that the graph returns."""
        *nodes, output = self._module.graph.nodes
        for node in nodes:
            if node.op == "get_attr":
                self._add_attribute(node, operator.attrgetter(str(node.target))(self._module))
            elif node.op != "placeholder":
                self.graph.set_origin(origin_of(node, self._prefix))
                self._add_call(node)
                self.graph.set_origin(None)
        return output.args[0]

    def _add_attribute(self, node: Node, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            readable_dtype(value)
            value = self.graph.constant(value.resolve_neg())
        self._lowered[node] = value

    def _add_call(self, node: Node) -> None:
        source = node.args[0] if node.target is operator.getitem else None
        if isinstance(source, Node) and isinstance(self._lowered[source], list):
            self._lowered[node] = self._lowered[source][node.args[1]]
            return
        try:
            self._lowered[node] = self._lower(node)
        except (CannotLowerError, _core.UserError) as error:
            self._cannot_lower(node, str(error))

    def _cannot_lower(self, node: Node, reason: str) -> None:
        raise CannotLowerError(f"its body has {node.target}: {reason}")

    def _lower(self, node: Node) -> Any:
        example = example_of(node)
        if isinstance(example, SYMBOLIC) and not reads_a_scalar(node) and not may_overflow(node):
            size = self.symbols.size(example)
            if size is not None:
                return size
        rule = find_rule(node.target, _is_complex(node))
        if node in self._refusals:
            raise CannotLowerError(self._refusals[node])
        examples = Call(self, node).examples if "val" in node.meta else [None]
        for position, each in enumerate(examples):
            if isinstance(each, torch.Tensor) and (
                position == 0 or Call(self, node).uses(position)
            ):
                dtype_of_parts(each)
        arguments = self._arguments_of(node)
        try:
            return self._apply(rule, Call(self, node), arguments)
        except SymbolicArgumentError:
            if not self._specialise_integers(node):
                raise
            return self._lower(node)
        except (CannotLowerError, _core.UserError):
            for unification in unifications(self._axes_of(node, examples)):
                with contextlib.suppress(CannotLowerError, _core.UserError):
                    operands = map_aggregate(arguments, unification.of_operand)
                    result = self._apply(rule, Call(self, node, unification), operands)
                    unification.add_guards(self.symbols)
                    return result
            raise

    def _specialise_integers(self, node: Node) -> bool:
        """Replaces the node's symbolic integers by their values in the example, if it may."""
        integers = [it for it in node.all_input_nodes if _is_integer(it)]
        integers = [it for it in integers if not isinstance(self._lowered[it], int)]
        has_float = any(isinstance(example_of(it), torch.SymFloat) for it in node.all_input_nodes)
        scalars = [*map(example_of, integers)]
        if not integers or has_float or not all(map(self.symbols.can_specialise, scalars)):
            return False
        self._lowered.update(zip(integers, map(guard_int, scalars), strict=True))
        return True

    def _arguments_of(self, node: Node) -> Any:
        """An integer that may be negative or huge is a Value. A size parameter gets its Size."""

        def as_size(it: Node) -> Any:
            is_number = isinstance(self._lowered[it], Value) and _is_integer(it)
            return (is_number and self.symbols.size(example_of(it))) or self.lowered(it)

        def read(key: int | str, argument: Any) -> Any:
            return map_arg(
                argument, as_size if key in _size_parameters(node.target) else self.lowered
            )

        args = tuple(read(position, it) for position, it in enumerate(node.args))
        return args, {name: read(name, it) for name, it in node.kwargs.items()}

    def _apply(self, rule: Callable[..., Any], call: Call, arguments: Any) -> Any:
        example = example_of(call.node)
        is_list = isinstance(example, list | tuple)
        result = rule(call, *arguments)
        values = list(result) if isinstance(result, list | tuple) else [result]
        for i, (value, each) in enumerate(
            zip(values, example if is_list else [example], strict=True)
        ):
            if value is None or not isinstance(each, torch.Tensor):
                continue
            conform = functools.partial(self._of_type, self.type_of_parts(each))
            values[i] = value.map(conform) if isinstance(value, Complex) else conform(value)
        return values if is_list else values[0]

    def _of_type(self, kind: Type, value: Value) -> Value:
        result = value if value.type.same_as(kind) else self.conformed(value, kind.shape)
        if not result.type.same_as(kind):
            raise CannotLowerError(f"its lowering gives {value.type} instead of {kind}")
        return result

    def _axes_of(self, node: Node, results: Sequence[Any]) -> list[Axis]:
        """The axes of results and operands with PyTorch's sizes, and then with the IR's."""
        values = [it for it in node.all_input_nodes if isinstance(self._lowered[it], Value)]
        operands = [it for it in values if isinstance(example_of(it), torch.Tensor)]
        tensors = [
            it for it in [*results, *map(example_of, operands)] if isinstance(it, torch.Tensor)
        ]
        shapes = [(self.symbols.shape(it.shape) or [], it.shape) for it in tensors]
        shapes += [(self._lowered[it].shape, example_of(it).shape) for it in operands]
        return [axis for ours, theirs in shapes for axis in map(Axis, ours, theirs)]


def _is_complex(node: Node) -> bool:
    examples = [*map(example_of, (node, *node.all_input_nodes)), *node.args]
    return any(
        it.is_complex() if isinstance(it, torch.Tensor) else isinstance(it, complex)
        for it in pytree.tree_leaves(examples)
    )


def _is_integer(node: Node) -> bool:
    return isinstance(example_of(node), torch.SymInt)


@functools.cache
def _size_parameters(target: Any) -> set[int | str]:
    """The positions and names of the parameters that take sizes, which a schema calls int."""
    parameters = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else ()
    return {key for i, it in enumerate(parameters) if "int" in str(it.type) for key in (i, it.name)}


def reads_a_scalar(node: Node) -> bool:
    return node.target is torch.ops.aten._local_scalar_dense.default


def may_overflow(node: Node) -> bool:
    """Whether it multiplies integers that come from data, and so may pass 64 bits."""
    is_product = node.target is operator.mul and all(isinstance(it, Node) for it in node.args)
    factors = [example_of(it) for it in node.all_input_nodes]
    is_power = node.target in (operator.pow, operator.lshift)
    return (is_product or is_power) and all(map(free_unbacked_symbols, factors))


def _first_gpu(module: GraphModule) -> int | None:
    examples = pytree.tree_leaves([example_of(node) for node in module.graph.nodes])
    gpus = (it.device.index for it in examples if isinstance(it, torch.Tensor) and it.is_cuda)
    return next(gpus, None)
