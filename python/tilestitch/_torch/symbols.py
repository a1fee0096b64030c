"""PyTorch's symbolic scalars, as our sizes where they can be and as Python code where not."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from tilestitch import _core
from tilestitch._core import DType, Graph, Op, Size, Value
from tilestitch._torch import host

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
#: Stands in for the example value of a size that depends on data.
_TYPICAL_UNKNOWN = 64

Source = Callable[[Sequence[Any]], Any]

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


class Symbols:
    """The symbols whose values the arguments of a call reveal, and those measured on the way."""

    def __init__(self, *, admits_zero: bool = False) -> None:
        self.graph = Graph()
        self._admits_zero = admits_zero
        #: How to read each symbol from the arguments.
        self.sources: dict[str, Source] = {}
        #: What each symbol is in the graph, if it is anything.
        self.sizes: dict[str, Size] = {}
        self._serials = itertools.count()

    @classmethod
    def of_arguments(cls, examples: Sequence[Any]) -> "Symbols":
        symbols = cls()
        for position, example in enumerate(examples):
            symbols._learn(example, operator.itemgetter(position))
        for position, example in enumerate(examples):
            if isinstance(example, torch.Tensor) and example.layout == torch.strided:
                symbols._learn_tensor(example, position)
        return symbols

    def nested(self) -> "Symbols":
        """The same symbols, for a body."""
        inner = Symbols(admits_zero=self._admits_zero)
        inner.graph.adopt_symbols(self.graph)
        inner.sources, inner.sizes, inner._serials = self.sources, dict(self.sizes), self._serials
        return inner

    def _learn_tensor(self, example: torch.Tensor, position: int) -> None:
        def read(method: str, *axis: int) -> Source:
            return lambda args: getattr(args[position], method)(*axis)

        self._learn(example.storage_offset(), read("storage_offset"))
        for axis in range(example.dim()):
            self._learn(example.size(axis), read("size", axis))
            self._learn(example.stride(axis), read("stride", axis))

    def _learn(self, example: Any, source: Source) -> None:
        if not isinstance(example, SYMBOLIC):
            return
        node = example.node
        if not isinstance(node.expr, sympy.Symbol) or node.expr.name in self.sources:
            return
        name = node.expr.name
        self.sources[name] = source
        if isinstance(example, torch.SymInt) and statically_known_true(example >= 0):
            typical = _TYPICAL_UNKNOWN if node.hint is None else int(node.hint)
            self.sizes[name] = self.graph.symbol(name, typical)

    def _new_name(self, scalar: Any) -> str | None:
        """The symbol that the scalar is, unless it has a meaning already."""
        expr = scalar.node.expr if isinstance(scalar, torch.SymInt) else None
        if not isinstance(expr, sympy.Symbol) or expr.name in {*self.sizes, *self.sources}:
            return None
        return str(expr.name)

    def define(self, scalar: Any, size: Size) -> None:
        """PyTorch gives a new symbol to what it cannot work out without data."""
        if (name := self._new_name(scalar)) is not None:
            self.sizes[name] = size

    def measured(self, count: Value, typical: int) -> Size:
        """A new size. The program stops if ``count`` is negative."""
        return _core.measure(count, f"measured{next(self._serials)}", typical)

    def measure(self, scalar: Any, value: Value, typical: int = _TYPICAL_UNKNOWN) -> Size | None:
        """Gives the scalar a value from the data, or checks that it has that value."""
        value = _core.cast(_core.reshape(value, []), DType.i64)
        if (name := self._new_name(scalar)) is None:
            if (size := self.size(scalar)) is not None:
                is_equal = _core.elementwise(Op.eq, [value, self.graph.size_value(size)])
                _core.check(is_equal, f"a size that depends on data is not {scalar}")
            return size
        if statically_known_true(scalar >= 0):
            self.sizes[name] = self.measured(value, typical)
        else:  # Our symbols are never negative, so one of two stands for each sign.
            above = _core.elementwise(Op.max, [value, self.graph.literal(0, DType.i64)])
            self.sizes[name] = self.measured(above, typical) - self.measured(above - value, 0)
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
        """Dynamo traces again when an input's size is 0, but an exported program runs as it is."""
        is_unguarded = self._admits_zero or self.graph.depends_on_data(size)
        return is_unguarded and not Size(1).provably_at_most(size)

    def knows(self, scalar: Any) -> bool:
        """Whether the scalar can be computed before the program runs."""
        return all(symbol.name in self.sources for symbol in scalar.node.expr.free_symbols)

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
        if isinstance(expr, sympy.Symbol):
            return self.sizes.get(expr.name)
        parts = [part for part in map(self.translate, expr.args) if part is not None]
        if len(parts) != len(expr.args):
            return None
        if type(expr) in _FOLDS:
            return functools.reduce(_FOLDS[type(expr)], parts)
        if type(expr) in _DIVISIONS and Size(0).provably_at_most(parts[1]):
            return _DIVISIONS[type(expr)](*parts)
        if isinstance(expr, sympy.Pow) and expr.exp.is_Integer and expr.exp > 0:
            return functools.reduce(Size.__mul__, [parts[0]] * int(expr.exp))
        return None


def evaluated(scalar: Any) -> host.Fetch:
    """Computes a known scalar from the symbols of a call."""
    if not isinstance(scalar, SYMBOLIC):
        return host.Constant(scalar)
    code = compile(PythonPrinter().doprint(scalar.node.expr), "<symbolic size>", "eval")
    kind = scalar.node.pytype
    names = {"math": math, "torch": torch}
    return lambda frame: kind(eval(code, names, frame.symbols))
