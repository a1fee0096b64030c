"""The symbolic sizes of an exported program: their names, and what it assumes of them."""

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import IsNonOverlappingAndDenseIndicator
from torch.utils._sympy.value_ranges import bound_sympy

from tilestitch import _core
from tilestitch._core import Size
from tilestitch._torch.importer import example_of
from tilestitch._torch.symbols import Symbols

#: By the position of an input and its axis, the name of the Dim that the user gave it.
DimNames = dict[tuple[int, int], str]
#: Those that the graph's text can hold, where "inf" and "nan" are numbers.
_NAME = re.compile(r"(?!(inf|infinity|nan|measured\d+|u\d+)$)[a-z_]\w*$", re.ASCII | re.IGNORECASE)


def _arguments(program: ExportedProgram) -> dict[str, Any]:
    """By name, the example of each of the user's inputs."""
    nodes = program.graph.find_nodes(op="placeholder")
    specs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return {
        node.name: example_of(node) for node, spec in specs if spec.kind == InputKind.USER_INPUT
    }


def _sizes_of(example: Any) -> dict[int | None, torch.SymInt]:
    sizes = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
    return {axis: it for axis, it in sizes if isinstance(it, torch.SymInt)}


def named_dims(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> DimNames:
    """``dynamic_shapes`` follows the signature, and the graph's inputs the examples."""
    bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    if isinstance(dynamic_shapes, list | tuple):
        dynamic_shapes = dict(zip(bound, dynamic_shapes, strict=False))
    positions = {id(it): i for i, it in enumerate(pytree.tree_leaves((args, kwargs)))}
    names: DimNames = {}
    for key, spec in dynamic_shapes.items() if isinstance(dynamic_shapes, dict) else ():
        leaves, structure = pytree.tree_flatten(bound.get(key, kwargs.get(key)))
        with contextlib.suppress(ValueError, TypeError):
            for leaf, dims in zip(leaves, structure.flatten_up_to(spec), strict=True):
                for axis, name in _names_in(dims):
                    names[positions[id(leaf)], axis % leaf.dim()] = name
    return names


def _names_in(dims: Any) -> Iterator[tuple[int, str]]:
    listed = enumerate(dims) if isinstance(dims, list | tuple) else ()
    for axis, dim in dims.items() if isinstance(dims, dict) else listed:
        if name := getattr(getattr(dim, "root", dim), "__name__", None):
            yield axis, name


class ExportedSizes:
    def __init__(self, program: ExportedProgram, wishes: DimNames) -> None:
        self._program = program
        self.symbols = Symbols(admits_zero=True)
        places = [
            (
                wishes.get((position, axis or 0), ""),
                name if axis is None else f"{name}_{axis}",
                size,
            )
            for position, (name, example) in enumerate(_arguments(program).items())
            for axis, size in _sizes_of(example).items()
        ]
        self._names: set[str] = set()
        self._declared = {size.node.expr for wish, _, size in places if wish}
        for wish, automatic, size in sorted(places, key=lambda it: not it[0]):
            self._declare(size, wish if _NAME.match(wish) else automatic)

    def _declare(self, size: torch.SymInt, name: str) -> None:
        for symbol in sorted(size.node.expr.free_symbols, key=str):
            if symbol.name in self.symbols.sizes:
                continue
            while name in self._names or not _NAME.match(name):
                name = re.sub(r"\W", "_", name, flags=re.ASCII) + "_"
            self._names.add(name)
            shapes: Any = size.node.shape_env
            typical = int(shapes.backed_var_to_val[symbol])
            self.symbols.sizes[symbol.name] = self.symbols.graph.symbol(name, typical)

    def add_guards(self) -> None:
        for expr, bounds in self._program.range_constraints.items():
            size = self._size(expr)
            if size is None:
                continue
            # PyTorch traces as if sizes were 2 or more. It admits 0 and 1 unless a Dim says not to.
            if bounds.lower > (0 if expr in self._declared else 2):
                self.symbols.graph.require_at_most(Size(int(bounds.lower)), size)
            if isinstance(bounds.upper, sympy.Integer):
                self.symbols.graph.require_at_most(size, Size(int(bounds.upper)))
        for guard in map(sympy.to_nnf, self._assumptions()):
            for part in sympy.And.make_args(guard):
                if isinstance(part, sympy.Rel) and part.rel_op in ("==", "!="):
                    self.symbols.graph.require_equal(*self._sides(part), part.rel_op == "==")
                else:
                    self.symbols.graph.require_at_most(self._excess(part), Size(0))

    def _assumptions(self) -> list[sympy.Basic]:
        """What tracing relied on, beyond the ranges."""
        sizes = [
            it
            for example in _arguments(self._program).values()
            for it in _sizes_of(example).values()
        ]
        if not sizes:
            return []
        shapes: Any = sizes[0].node.shape_env
        guards = [shapes.replace(it.expr) for it in shapes.guards]
        # This one only ever chooses strides, and our values have none.
        guards = [it for it in guards if not it.has(IsNonOverlappingAndDenseIndicator)]
        return [it for it in guards if bound_sympy(it, shapes.var_to_range).lower is not sympy.true]

    def _excess(self, condition: Any) -> Size:
        """It is at most 0 just if the condition holds."""
        if isinstance(condition, sympy.And | sympy.Or):
            fold = Size.max if isinstance(condition, sympy.And) else Size.min
            return functools.reduce(fold, map(self._excess, condition.args))
        left, right = self._sides(condition)
        over, under, one = left - right, right - left, Size(1)
        excesses = {"<=": over, ">=": under, "<": over + one, ">": under + one}
        excesses |= {"==": over.max(under), "!=": over.min(under) + one}
        return excesses[condition.rel_op]

    def _sides(self, relation: Any) -> tuple[Size, Size]:
        is_relation = isinstance(relation, sympy.Rel)
        left, right = map(self._size, relation.args) if is_relation else (None, None)
        if left is None or right is None:
            raise _core.UserError(f"the program holds only if {relation}, which a file cannot say")
        return left, right

    def _size(self, expr: sympy.Expr) -> Size | None:
        size = self.symbols.translate(expr)
        return None if size is None or self.symbols.graph.depends_on_data(size) else size
