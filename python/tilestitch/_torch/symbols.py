"""PyTorch's symbolic scalars, as our sizes where they can be and as Python code where not."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from tilestitch._core import Graph, Size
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
    """The symbols whose values the arguments of a call reveal."""

    def __init__(self, graph: Graph, examples: Sequence[Any]) -> None:
        self._graph = graph
        #: How to read each symbol from the arguments.
        self.sources: dict[str, Source] = {}
        #: Those that are never negative, and so can be sizes in the graph.
        self.sizes: dict[str, Size] = {}
        for position, example in enumerate(examples):
            self._learn(example, lambda args, i=position: args[i])  # type: ignore[misc]
        for position, example in enumerate(examples):
            if isinstance(example, torch.Tensor) and example.layout == torch.strided:
                self._learn_tensor(example, position)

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
            self.sizes[name] = self._graph.symbol(name, typical)

    def knows(self, scalar: Any) -> bool:
        """Whether the scalar can be computed before the program runs."""
        return all(symbol.name in self.sources for symbol in scalar.node.expr.free_symbols)

    def size(self, scalar: Any) -> Size | None:
        if isinstance(scalar, int):
            return Size(scalar)
        return self._translate(scalar.node.expr) if isinstance(scalar, torch.SymInt) else None

    def shape(self, scalars: Sequence[Any]) -> list[Size] | None:
        sizes = [size for size in map(self.size, scalars) if size is not None]
        return sizes if len(sizes) == len(scalars) else None

    def _translate(self, expr: sympy.Expr) -> Size | None:
        if isinstance(expr, sympy.Integer):
            return Size(int(expr))
        if isinstance(expr, sympy.Symbol):
            return self.sizes.get(expr.name)
        parts = [part for part in map(self._translate, expr.args) if part is not None]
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
        return host.constant(scalar)
    code = compile(PythonPrinter().doprint(scalar.node.expr), "<symbolic size>", "eval")
    kind = scalar.node.pytype
    names = {"math": math, "torch": torch}
    return lambda frame: kind(eval(code, names, frame.symbols))
