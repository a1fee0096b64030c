"""PyTorch's symbolic scalars, as our sizes.

A size is a polynomial. What is not one, such as an integer that comes out of a float, gets a symbol
of its own. Python computes that before a call if it can, and otherwise the program measures it.
"""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import guard_bool, statically_known_true
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions

from tilestitch import _core
from tilestitch._core import DType, Graph, Op, Size, Value
from tilestitch._torch.common import host
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.symbolic.arithmetic import compute, number_value
from tilestitch._torch.symbolic.formulas import (
    SYMBOLIC,
    Formula,
    Formulas,
    NoFormulaError,
    Term,
    evaluator,
)
from tilestitch._torch.symbolic.sources import Derived, Evaluated, Given, PositivePart, Source

#: Stands in for the example value of a size that depends on data.
_TYPICAL_UNKNOWN = 64

_FOLDS: dict[type, Callable[[Size, Size], Size]] = {
    sympy.Add: Size.__add__,
    sympy.Mul: Size.__mul__,
    sympy.Min: Size.min,
    sympy.Max: Size.max,
    functions.Min: Size.min,
    functions.Max: Size.max,
}
_DIVISIONS: dict[type, Callable[[Size, Size], Size]] = {
    functions.FloorDiv: Size.__floordiv__,
    functions.CleanDiv: Size.__floordiv__,
    functions.Mod: Size.__mod__,
    functions.PythonMod: Size.__mod__,
    sympy.Mod: Size.__mod__,
}
_POWERS = (sympy.Pow, functions.PowByNatural)


def _operands_of(expr: Any) -> Sequence[Any]:
    """Empty if Size lacks the operation. A constant power's operands are its factors."""
    kind = type(expr)
    if kind in _POWERS and expr.args[1].is_Integer:
        operands = expr.args[:1] * int(expr.args[1])
    else:
        operands = expr.args if kind in _FOLDS or kind in _DIVISIONS else ()
    return operands if all(it.is_integer for it in operands) else ()


def _shrinks_an_exponential(expr: Any) -> bool:
    """As ``2**n % 7`` does. The whole may fit in 64 bits though the power does not."""
    shrinks = type(expr) in (*_DIVISIONS, sympy.Min, functions.Min)
    return shrinks and any(it.args[1].free_symbols for it in expr.atoms(*_POWERS))


def _shape_env_of(module: GraphModule) -> Any:
    for example in pytree.tree_iter([node.meta.get("val") for node in module.graph.nodes]):
        if isinstance(example, SYMBOLIC):
            return example.node.shape_env
        if (mode := getattr(example, "fake_mode", None)) is not None:
            return mode.shape_env
    return None


class Symbols:
    """The symbols whose values the arguments of a call reveal, and those measured on the way."""

    def __init__(self, module: GraphModule) -> None:
        self.graph = Graph()
        self.shape_env = _shape_env_of(module)
        #: Whether Dynamo may be made to trace again for each value of an integer.
        self.may_recompile = False
        #: How to get each symbol from the arguments.
        self.sources: dict[str, Source] = {}
        #: Those of the sources that are symbols of the graph.
        self.given: list[str] = []
        #: What each of PyTorch's symbols is in the graph, if it is anything.
        self.sizes: dict[str, Size] = {}
        self._formulas = Formulas(module)
        #: How to read each expression that an argument, or one of its sizes, is.
        self._readers: dict[sympy.Expr, Source] = {}
        self._derived: dict[sympy.Expr, Size] = {}
        #: The floats and the bools that have come out of tensors.
        self._numbers: dict[str, Value] = {}
        self._enclosing: list[Graph] = []
        self._serials = itertools.count()

    @classmethod
    def of_arguments(cls, module: GraphModule, examples: Sequence[Any]) -> "Symbols":
        symbols = cls(module)
        for position, example in enumerate(examples):
            symbols._learn(example, Given(position))
        for position, example in enumerate(examples):
            if isinstance(example, torch.Tensor) and example.layout == torch.strided:
                symbols._learn_tensor(example, position)
        return symbols

    def nested(self) -> Self:
        """The same symbols, for a body."""
        inner = copy.copy(self)
        inner.graph = Graph()
        inner.graph.adopt_symbols(self.graph)
        inner.sizes, inner._derived, inner._numbers = dict(self.sizes), dict(self._derived), {}
        inner._enclosing = [*self._enclosing, self.graph]
        return inner

    # --- What the caller gives ---

    def _learn_tensor(self, example: torch.Tensor, position: int) -> None:
        def read(method: str, *axis: int) -> Source:
            return Given(position, method, axis)

        self._learn(example.storage_offset(), read("storage_offset"))
        for axis in range(example.dim()):
            self._learn(example.size(axis), read("size", axis))
            self._learn(example.stride(axis), read("stride", axis))

    def _learn(self, example: Any, source: Source) -> None:
        if not isinstance(example, SYMBOLIC):
            return
        node = example.node
        self._readers.setdefault(node.expr, source)
        if not isinstance(node.expr, sympy.Symbol) or node.expr.name in self.sources:
            return
        name = node.expr.name
        self.sources[name] = source
        if isinstance(example, torch.SymInt) and statically_known_true(example >= 0):
            typical = _TYPICAL_UNKNOWN if node.hint is None else int(node.hint)
            self.sizes[name] = self._give(name, source, typical)

    def _give(self, name: str, source: Source, typical: int) -> Size:
        self.sources[name] = source
        self.given.append(name)
        for graph in self._enclosing:
            graph.symbol(name, typical)
        return self.graph.symbol(name, typical)

    def knows(self, scalar: Any) -> bool:
        """Whether the scalar can be computed before the program runs."""
        return all(symbol.name in self.sources for symbol in scalar.node.expr.free_symbols)

    def is_polynomial(self, scalar: Any) -> bool:
        """Whether it is a size that needs no new symbol, which would have only 64 bits."""
        return all(
            part.is_Integer or (part.name in self.sizes if part.is_Symbol else _operands_of(part))
            for part in sympy.preorder_traversal(scalar.node.expr)
        )

    def evaluated(self, scalar: Any) -> host.Fetch:
        """Computes a known scalar from the symbols of a call."""
        if not isinstance(scalar, SYMBOLIC):
            return host.Constant(scalar)
        try:
            return Evaluated(self._formulas.of(scalar.node.expr), scalar.node.pytype)
        except NoFormulaError as error:
            raise CannotLowerError(f"in {scalar}, {error}") from error

    # --- What the program finds ---

    def _new_name(self, scalar: Any) -> str | None:
        """The symbol that the scalar is, unless it has a meaning already."""
        expr = scalar.node.expr if isinstance(scalar, torch.SymInt) else None
        if not isinstance(expr, sympy.Symbol) or expr.name in {*self.sizes, *self.sources}:
            return None
        return str(expr.name)

    def define(self, scalar: Any, size: Size) -> None:
        """Gives a value to a symbol that PyTorch made up for a size that depends on data."""
        if (name := self._new_name(scalar)) is not None:
            self.sizes[name] = size

    def define_number(self, scalar: Any, value: Value) -> None:
        """For a float, or for a bool, whose symbol is 0 or 1."""
        for symbol in scalar.node.expr.free_symbols if isinstance(scalar, SYMBOLIC) else ():
            self._numbers[symbol.name] = (
                _core.cast(value, DType.i64) if symbol.is_integer else value
            )

    def measured(self, count: Value, typical: int) -> Size:
        """A new size. The program stops if ``count`` is negative."""
        return _core.measure(count, f"measured{next(self._serials)}", typical)

    def _measured_with_sign(self, value: Value, typical: int, is_natural: bool) -> Size:
        """Our symbols are never negative, so a signed value is the difference of two."""
        if is_natural:
            return self.measured(value, typical)
        above = _core.elementwise(Op.max, [value, self.graph.literal(0, DType.i64)])
        return self.measured(above, max(typical, 0)) - self.measured(
            above - value, max(-typical, 0)
        )

    def measure(self, scalar: Any, value: Value, typical: int = _TYPICAL_UNKNOWN) -> Size | None:
        """Gives the scalar a value from the data, or checks that it has that value."""
        value = _core.cast(_core.reshape(value, []), DType.i64)
        if (name := self._new_name(scalar)) is None:
            if (size := self.size(scalar)) is not None:
                is_equal = _core.elementwise(Op.eq, [value, self.graph.size_value(size)])
                _core.check(is_equal, f"a size that depends on data is not {scalar}")
            return size
        is_natural = statically_known_true(scalar >= 0)
        self.sizes[name] = self._measured_with_sign(value, typical, is_natural)
        return self.sizes[name]

    @contextlib.contextmanager
    def revealed_by(self, result: Any) -> Iterator[list[Size]]:
        """Declares the new symbols in the shape of an extern's result, unless the scope fails."""
        is_dense = isinstance(result, torch.Tensor) and not result.is_nested
        names = sorted(set(filter(None, map(self._new_name, result.shape if is_dense else ()))))
        for name in names:
            self.sizes[name] = self.graph.measured_symbol(name, _TYPICAL_UNKNOWN)
        try:
            yield [self.sizes[name] for name in names]
        except Exception:
            for name in names:
                del self.sizes[name]
            raise

    def may_be_zero_unseen(self, size: Size) -> bool:
        """Only a size that depends on data can be 0 here: for an input's, Dynamo traces again."""
        return self.graph.depends_on_data(size) and not Size(1).provably_at_most(size)

    # --- Sizes that are equal, but differ as polynomials ---

    def require_equal(self, a: Size, b: Size) -> None:
        """Adds a check if the sizes depend on data. PyTorch's guards cover all others."""
        if self.graph.depends_on_data(a - b):
            self._check_equal(a, b)

    def assume_equal(self, sizes: tuple[Size, Size], examples: tuple[Any, Any]) -> None:
        """For sizes that PyTorch has not compared. Dynamo traces again when they differ."""
        if not (self._can_guard() and guard_bool(examples[0] == examples[1])):
            self._check_equal(*sizes)

    def _can_guard(self) -> bool:
        """Dynamo's guards are final by the time a backward graph is compiled on its first use."""
        return not (self.shape_env.frozen or self.shape_env._suppress_guards_tls())

    def can_specialise(self, integer: torch.SymInt) -> bool:
        """Whether the program may hold for the example's value alone."""
        if (hint := integer.node.hint) is None:
            return False
        return (self.may_recompile and self._can_guard()) or statically_known_true(integer == hint)

    def _check_equal(self, a: Size, b: Size) -> None:
        is_equal = _core.elementwise(Op.eq, [*map(self.graph.size_value, (a, b))])
        _core.check(is_equal, f"the sizes {a} and {b} must be equal")

    # --- Translation ---

    def size(self, scalar: Any) -> Size | None:
        if isinstance(scalar, int):
            return Size(scalar)
        return self.translate(scalar.node.expr) if isinstance(scalar, torch.SymInt) else None

    def shape(self, scalars: Sequence[Any]) -> list[Size] | None:
        sizes = [size for size in map(self.size, scalars) if size is not None]
        return sizes if len(sizes) == len(scalars) else None

    def translate(self, expr: sympy.Expr) -> Size | None:
        if isinstance(expr, sympy.Integer):
            return Size(int(expr))
        if isinstance(expr, sympy.Symbol) and expr.name in self.sizes:
            return self.sizes[expr.name]
        if expr not in self._derived:
            if (size := self._polynomial(expr)) is not None:
                return size
            try:
                self._derived[expr] = self._derive(expr)
            except NoFormulaError:
                return None
        return self._derived[expr]

    def _polynomial(self, expr: Any) -> Size | None:
        kind, operands = sympy.Mul if type(expr) in _POWERS else type(expr), _operands_of(expr)
        if not operands or _shrinks_an_exponential(expr):
            return None
        parts = [part for part in map(self.translate, operands) if part is not None]
        if len(parts) != len(operands):
            return None
        if kind in _FOLDS:
            return functools.reduce(_FOLDS[kind], parts)
        return _DIVISIONS[kind](*parts) if Size(0).provably_at_most(parts[1]) else None

    def _derive(self, expr: sympy.Expr) -> Size:
        names = [symbol.name for symbol in expr.free_symbols]
        source = self._readers.get(expr)
        # A body measures its own: a branch that is not taken may divide by zero.
        is_measured = bool(self._enclosing) and all(name in self.sizes for name in names)
        if source is None and not is_measured and all(name in self.sources for name in names):
            source = Derived(self._formulas.of(expr), {name: self.sources[name] for name in names})
        if source is None:
            value = _core.cast(self.value(expr), DType.i64)
            return self._measured_with_sign(value, self.typical(expr), self._is_natural(expr))
        name, typical = f"derived{next(self._serials)}", self.typical(expr)
        if self._is_natural(expr):
            return self._give(name, source, typical)
        above = self._give(f"{name}_above", PositivePart(source, 1), max(typical, 0))
        below = self._give(f"{name}_below", PositivePart(source, -1), max(-typical, 0))
        return above - below

    def _is_natural(self, expr: sympy.Expr) -> bool:
        return bool(self.shape_env.bound_sympy(expr).lower >= 0)

    def typical(self, expr: sympy.Expr) -> int:
        known = self.shape_env.backed_var_to_val
        if not expr.free_symbols <= known.keys():
            return _TYPICAL_UNKNOWN
        examples: dict[str, Any] = {
            it.name: self._formulas.of(known[it]) for it in expr.free_symbols
        }
        return int(evaluator(self._formulas.of(expr))(examples))

    def value(self, expr: sympy.Basic) -> Value:
        """The expression as a scalar that the program computes."""
        return self._value_of(self._formulas.of(expr))

    def _value_of(self, term: Term) -> Value:
        if isinstance(term, Formula):
            return compute(term.function, *map(self._value_of, term.operands))
        if not isinstance(term, sympy.Symbol):
            return number_value(self.graph, term)
        if term.name in self._numbers:
            return self._numbers[term.name]
        is_known = term.name in self.sizes or (term.is_integer and term in self._readers)
        if not is_known or (size := self.translate(term)) is None:
            raise NoFormulaError(f"{term} has no value")
        return self.graph.size_value(size)
