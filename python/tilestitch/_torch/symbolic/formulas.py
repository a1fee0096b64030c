"""Symbolic scalars as the calls of Python's own functions that compute them."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx import GraphModule, Node

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Formula:
    function: Callable[..., Any]
    operands: tuple["Term", ...]


Term: TypeAlias = Formula | sympy.Symbol | int | float

#: The functions of ``math`` that PyTorch traces, as the graph calls them.
REAL_FUNCTIONS = {
    name: getattr(torch, f"_sym_{name}")
    for name in "sqrt cos cosh sin sinh tan tanh asin acos atan log2".split()  # noqa: SIM905
}
#: By the name of a sympy class. These take any number of operands.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": torch.sym_min,
    "Max": torch.sym_max,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
}
_CALLS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    **dict.fromkeys(("RoundToInt", "RoundDecimal"), round),
    **dict.fromkeys(("Where", "ITE"), torch.sym_ite),
    **{f"OpaqueUnaryFn_{name}": function for name, function in REAL_FUNCTIONS.items()},
    "OpaqueUnaryFn_exp": math.exp,
    "OpaqueUnaryFn_log": math.log,
    "OpaqueUnaryFn_asinh": math.asinh,
    "TruncToInt": math.trunc,
    "ToFloat": torch.sym_float,
    "Identity": operator.pos,
    "Abs": operator.abs,
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "BitwiseFn_bitwise_xor": operator.xor,
    "Not": torch.sym_not,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}
FUNCTIONS = {*_FOLDS.values(), *_CALLS.values(), operator.sub, operator.neg}


class NoFormulaError(Exception):
    """An expression has a function that Python lacks, or a symbol that has no value."""


class Formulas:
    """Finds the formula of an expression, by preference as the graph computes it.

    Sympy would fold ``n * 0.1 * 3`` into one product, which rounds differently.
    """

    def __init__(self, module: GraphModule) -> None:
        self._written: dict[sympy.Basic, Formula] = {}
        for part in module.modules():
            if isinstance(part, GraphModule):
                formulas: dict[Node, Formula] = {}
                for node in part.graph.nodes:
                    self._read(node, formulas)

    def _read(self, node: Node, formulas: dict[Node, Formula]) -> None:
        result = node.meta.get("val")
        if not isinstance(result, SYMBOLIC) or node.target not in FUNCTIONS:
            return
        given: list[Any] = [it for it in node.args if it is not None]  # As round's digits may be.
        examples = [it.meta.get("val") if isinstance(it, Node) else it for it in given]
        if not any(isinstance(it, float | torch.SymFloat) for it in [result, *examples]):
            return
        try:
            operands = tuple(
                formulas.get(it)
                or (self.of(each.node.expr) if isinstance(each, SYMBOLIC) else each)
                for it, each in zip(given, examples, strict=True)
            )
        except NoFormulaError:
            return
        assert callable(node.target)
        formulas[node] = Formula(node.target, operands)
        expr = result.node.expr
        if expr.has(sympy.Float) or not (
            expr.is_Atom or (expr.is_integer and expr.is_polynomial())
        ):
            self._written.setdefault(expr, formulas[node])

    def of(self, expr: sympy.Basic) -> Term:
        if isinstance(expr, sympy.Symbol):
            return expr
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return bool(expr)
        if expr.is_Atom and expr.is_number:
            return int(expr) if isinstance(expr, sympy.Integer) else float(expr)
        return self._written.get(expr) or self._call(expr)

    def _call(self, expr: Any) -> Term:
        name = type(expr).__name__
        if name == "Piecewise":
            *cases, (otherwise, _) = [tuple(map(self.of, it)) for it in expr.args]
            for chosen, test in reversed(cases):
                otherwise = Formula(torch.sym_ite, (test, chosen, otherwise))
            return otherwise
        if name in ("Add", "Mul") and not expr.has(sympy.Float):
            # n / 3 must stay one division: n * (1 / 3) would round twice.
            numerator, denominator = expr.as_numer_denom()
            if denominator != 1:
                return Formula(operator.truediv, (self.of(numerator), self.of(denominator)))
        operands = tuple(map(self.of, expr.args))
        if name in _FOLDS:
            return functools.reduce(lambda a, b: Formula(_FOLDS[name], (a, b)), operands)
        if name in _CALLS:
            return Formula(_CALLS[name], operands)
        if name == "TruncToFloat":
            return Formula(torch.sym_float, (Formula(math.trunc, operands),))
        if name == "ModularIndexing":
            return Formula(operator.mod, (Formula(operator.floordiv, operands[:2]), operands[2]))
        raise NoFormulaError(f"{name} is unknown")


def evaluator(term: Term) -> Callable[[Mapping[str, Any]], Any]:
    """It takes the values of the symbols."""
    if isinstance(term, sympy.Symbol):
        return operator.itemgetter(term.name)
    if not isinstance(term, Formula):
        return lambda _: term
    function, operands = term.function, [*map(evaluator, term.operands)]
    if len(operands) == 2:
        left, right = operands
        return lambda symbols: function(left(symbols), right(symbols))
    return lambda symbols: function(*[it(symbols) for it in operands])
