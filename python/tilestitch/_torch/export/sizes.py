"""The symbolic sizes of an exported program: their names, and what it assumes of them."""

import contextlib
import functools
import inspect
import itertools
import operator
import re
import sys
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import IsNonOverlappingAndDenseIndicator
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import bound_sympy

from tilestitch import _core
from tilestitch._core import Size
from tilestitch._torch.importing.importer import example_of
from tilestitch._torch.symbolic.arithmetic import compute
from tilestitch._torch.symbolic.formulas import NoFormulaError
from tilestitch._torch.symbolic.quotients import as_integer
from tilestitch._torch.symbolic.symbols import Symbols

#: By the position of an input and its axis, the name of the Dim that the user gave it.
DimNames = dict[tuple[int, int], str]
#: The names that a symbol can have in a graph's text, where "inf" and "nan" are numbers.
_NAME = re.compile(r"(?!(inf|infinity|nan|measured\d+|u\d+)$)[a-z_]\w*$", re.ASCII | re.IGNORECASE)


def arguments_of(program: ExportedProgram) -> dict[str, Any]:
    """By name, the example of each of the user's inputs."""
    nodes = program.graph.find_nodes(op="placeholder")
    specs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return {
        node.name: example_of(node) for node, spec in specs if spec.kind == InputKind.USER_INPUT
    }


def unsavable_guard(condition: str) -> _core.UserError:
    return _core.UserError(f"the program holds only if {condition}, which a file cannot say")


def _sizes_of(example: Any) -> dict[int | None, torch.SymInt]:
    sizes = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
    return {axis: it for axis, it in sizes if isinstance(it, torch.SymInt)}


def named_dims(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> DimNames:
    """``dynamic_shapes`` is in the signature's order, but inputs are in the examples'."""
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


class ExportedSizes(Symbols):
    """No Python runs before a call, so the program computes and checks everything itself."""

    def __init__(self, program: ExportedProgram, dim_names: DimNames) -> None:
        super().__init__(program.graph_module)
        self._program = program
        places = [
            (
                dim_names.get((position, axis or 0), ""),
                name if axis is None else f"{name}_{axis}",
                size,
            )
            for position, (name, example) in enumerate(arguments_of(program).items())
            for axis, size in _sizes_of(example).items()
        ]
        #: Our name for each of PyTorch's symbols.
        self._names: dict[sympy.Expr, str] = {}
        self._declared = {size.node.expr for dim_name, _, size in places if dim_name}
        # A symbol takes the user's name first, and next that of an axis whose size it is alone.
        places.sort(key=lambda it: (not it[0], not it[2].node.expr.is_Symbol))
        for dim_name, automatic, size in places:
            for symbol in sorted(size.node.expr.free_symbols - self._names.keys(), key=str):
                name = dim_name if _NAME.match(dim_name) else automatic
                self.sizes[symbol.name] = self._declare(symbol, name)
        # An input's size that is no polynomial gets a symbol of its own, which add_guards checks.
        self._computed_inputs: list[sympy.Expr] = []
        for _, automatic, size in places:
            expr = size.node.expr
            if expr not in self._names and not self._is_static(expr):
                self._derived[expr] = self._declare(expr, automatic)
                self._computed_inputs.append(expr)

    def _declare(self, expr: sympy.Expr, name: str) -> Size:
        while name in self._names.values() or not _NAME.match(name):
            name = re.sub(r"\W", "_", name, flags=re.ASCII) + "_"
        self._names[expr] = name
        return self.graph.symbol(name, self.typical(expr))

    def may_be_zero_unseen(self, size: Size) -> bool:
        """Nothing traces again for a size of 0."""
        return not Size(1).provably_at_most(size)

    def require_equal(self, a: Size, b: Size) -> None:
        if self.graph.depends_on_data(a - b):
            self._check_equal(a, b)
        else:  # A body's guards are never checked.
            [*self._enclosing, self.graph][0].require_equal(a, b, True)

    def assume_equal(self, sizes: tuple[Size, Size], _: tuple[Any, Any]) -> None:
        self.require_equal(*sizes)

    # --- Sizes that come out of floats ---

    def _derive(self, expr: sympy.Expr) -> Size:
        exact = None
        if not self._enclosing and expr.free_symbols <= self._names.keys():
            exact = as_integer(self._formulas.of(expr), self.sizes)
        if exact is None:
            return super()._derive(expr)
        size, conditions = exact
        for low, high in conditions:
            self.graph.require_at_most(low, high)
        return size

    def _is_static(self, expr: sympy.Basic) -> bool:
        """Whether it is an integer that the program has without computing anything."""
        if not expr.is_integer:
            return False
        trial = self.nested()
        trial._enclosing, trial._serials = [], itertools.count()
        size = trial.translate(expr)
        return size is not None and not trial.graph.depends_on_data(size)

    # --- Guards ---

    def add_guards(self, stored: list[sympy.Basic]) -> None:
        for expr, bounds in self._program.range_constraints.items():
            if not expr.free_symbols <= self._names.keys():
                continue
            # PyTorch traces as if sizes were 2 or more. It admits 0 and 1 unless a Dim says not to.
            if bounds.lower > (0 if expr in self._declared else 2):
                self._require(sympy.Le(bounds.lower, expr, evaluate=False))
            if isinstance(bounds.upper, sympy.Integer):
                self._require(sympy.Le(expr, bounds.upper, evaluate=False))
        for expr in self._computed_inputs:
            given = self.graph.size_value(self._derived[expr])
            text = f"{self._names[expr]} == {self._text(expr)}"
            _core.check(compute(operator.eq, self.value(expr), given), f"the program needs {text}")
        for guard in map(sympy.to_nnf, self._assumptions(stored)):
            for part in sympy.And.make_args(guard):
                self._require(part)

    def _assumptions(self, stored: list[sympy.Basic]) -> list[sympy.Basic]:
        """What tracing relied on, beyond the ranges."""
        if not self._names:
            return []
        shapes = self.shape_env
        guards = [*map(shapes.replace, [*(it.expr for it in shapes.guards), *stored])]
        # PyTorch asks this only to choose strides, which the IR's values do not have.
        guards = [it for it in guards if not it.has(IsNonOverlappingAndDenseIndicator)]
        return [it for it in guards if bound_sympy(it, shapes.var_to_range).lower is not sympy.true]

    def _require(self, condition: Any) -> None:
        sides = condition.args if isinstance(condition, sympy.Rel) else ()
        if any(it.is_integer and abs(it.as_coeff_Add()[0]) >= sys.maxsize for it in sides):
            return  # It only says that a size fits 64 bits, and an overflow is an error anyway.
        if not self._is_polynomial(condition):
            self._check(condition)
        elif isinstance(condition, sympy.Rel) and condition.rel_op in ("==", "!="):
            self.graph.require_equal(*self._sides(condition), condition.rel_op == "==")
        else:
            self.graph.require_at_most(self._violation(condition), Size(0))

    def _check(self, condition: Any) -> None:
        """For what the guards of a graph cannot say."""
        text = self._text(condition)
        try:
            _core.check(self.value(condition), f"the program needs {text}")
        except NoFormulaError as error:
            raise unsavable_guard(text) from error

    def _text(self, expr: sympy.Basic) -> str:
        """As Python, with our names."""
        names = {it.name: name for it, name in self._names.items() if it.is_Symbol}
        code = str(PythonPrinter().doprint(expr))
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code)

    def _is_polynomial(self, condition: Any) -> bool:
        if isinstance(condition, sympy.And | sympy.Or):
            return all(map(self._is_polynomial, condition.args))
        return isinstance(condition, sympy.Rel) and all(map(self._is_static, condition.args))

    def _violation(self, condition: Any) -> Size:
        """A size that is positive where the condition fails, and at most 0 where it holds."""
        if isinstance(condition, sympy.And | sympy.Or):
            fold = Size.max if isinstance(condition, sympy.And) else Size.min
            return functools.reduce(fold, map(self._violation, condition.args))
        left, right = self._sides(condition)
        over, under, one = left - right, right - left, Size(1)
        violations = {"<=": over, ">=": under, "<": over + one, ">": under + one}
        violations |= {"==": over.max(under), "!=": over.min(under) + one}
        return violations[condition.rel_op]

    def _sides(self, relation: Any) -> tuple[Size, Size]:
        left, right = map(self.translate, relation.args)
        assert left is not None
        assert right is not None
        return left, right
