"""Python's arithmetic on bools, ints and floats, for a program to carry out."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Graph, Op, Value
from tilestitch._torch.common.dtypes import OF_SCALAR, OURS
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply
from tilestitch._torch.symbolic.formulas import REAL_FUNCTIONS

#: Just below 2**63, with room for rounding.
_LARGEST = 2.0**63 - 4096
#: The largest power of ten that a float holds exactly.
_MOST_DIGITS = 22


def number_value(graph: Graph, number: float) -> Value:
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise CannotLowerError(f"the scalar {number} is not supported")
    kind = OURS[OF_SCALAR[type(number)]]
    return graph.literal(number + 0 if kind == DType.bool else number, kind)


def _real(x: Value) -> Value:
    return _core.cast(x, DType.f64)


def _promoted(*operands: Value, least: DType = DType.bool) -> list[Value]:
    dtype = max([least, *(it.dtype for it in operands)], key=lambda it: it.value)
    return [_core.cast(it, dtype) for it in operands]


def _primitive(op: Op, least: DType, *operands: Value) -> Value:
    return apply(op, *_promoted(*operands, least=least))


def _without_overflow(op: Op, what: str, a: Value, b: Value) -> Value:
    a, b = _promoted(a, b, least=DType.i64)
    if a.dtype == DType.i64:
        magnitude = apply(Op.abs, apply(op, _real(a), _real(b)))
        fits = apply(Op.le, magnitude, number_value(a.graph, _LARGEST))
        _core.check(fits, f"a {what} of integers passes 64 bits")
    return apply(op, a, b)


def _power(base: Value, exponent: Value) -> Value:
    if DType.f64 not in (base.dtype, exponent.dtype):
        is_natural = _primitive(Op.le, DType.i64, number_value(base.graph, 0), exponent)
        _core.check(is_natural, "an integer's exponent or shift is negative")
    return _without_overflow(Op.pow, "power", base, exponent)


def _division(function: Callable[[Value, Value], Value], least: DType, a: Value, b: Value) -> Value:
    _core.check(_core.cast(b, DType.bool), "division by zero")
    return function(*_promoted(a, b, least=least))


def _to_integer(op: Op, x: Value) -> Value:
    if x.dtype != DType.f64:
        return _core.cast(x, DType.i64)
    fits = apply(Op.le, apply(Op.abs, x), number_value(x.graph, _LARGEST))
    _core.check(fits, "a float is NaN, or too large for an integer of 64 bits")
    return _core.cast(apply(op, x), DType.i64)


def _product_error(a: Value, b: Value) -> Value:
    """What rounding takes from ``a * b``, exactly, by Dekker's splitting into halves."""
    spread = [it * number_value(a.graph, 2.0**27 + 1) for it in (a, b)]
    a_high, b_high = (wide - (wide - it) for wide, it in zip(spread, (a, b), strict=True))
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def _round(x: Value, digits: Value | None = None) -> Value:
    """Python rounds the exact value, so a tie that only scaling has made is none."""
    if digits is None:
        return _to_integer(Op.round, x)
    zero, half, ten, most, whole = (
        number_value(x.graph, float(it)) for it in (0, 0.5, 10, _MOST_DIGITS, 2**52)
    )
    real, count, shrinks = _real(x), apply(Op.abs, _real(digits)), apply(Op.lt, _real(digits), zero)
    _core.check(apply(Op.le, count, most), f"round takes at most {_MOST_DIGITS} digits")
    scale = apply(Op.pow, ten, count)
    scaled = _core.where(shrinks, real / scale, real * scale)
    lost = _core.where(shrinks, real - scaled * scale, _product_error(real, scale))
    is_false_tie = apply(Op.eq, scaled - apply(Op.floor, scaled), half) & apply(Op.ne, lost, zero)
    nudged = scaled + apply(Op.copysign, half, lost)
    nearest = _core.where(is_false_tie, apply(Op.copysign, nudged, real), apply(Op.round, scaled))
    rounded = _core.where(shrinks, nearest * scale, nearest / scale)
    return _core.cast(
        _core.where(apply(Op.lt, apply(Op.abs, scaled), whole), rounded, real), x.dtype
    )


def _shift(op: Callable[..., Any], x: Value, count: Value) -> Value:
    return compute(op, x, _power(number_value(x.graph, 2), count))


def _of(least: DType, ops: dict[Any, Op]) -> dict[Any, Callable[..., Value]]:
    return {function: functools.partial(_primitive, op, least) for function, op in ops.items()}


FUNCTIONS: dict[Any, Callable[..., Value]] = {
    **_of(DType.bool, {operator.and_: Op.bit_and, operator.or_: Op.bit_or}),
    **_of(DType.bool, {operator.xor: Op.bit_xor, torch.sym_not: Op.bit_not}),
    **_of(DType.i64, {getattr(operator, it): Op[it] for it in ("add", "sub", "neg", "abs")}),
    **_of(DType.i64, {getattr(operator, it): Op[it] for it in ("eq", "ne", "lt", "le")}),
    **_of(DType.i64, {torch.sym_max: Op.max, torch.sym_min: Op.min}),
    **_of(DType.f64, {function: Op[name] for name, function in REAL_FUNCTIONS.items()}),
    **_of(DType.f64, {math.exp: Op.exp, math.log: Op.log, math.asinh: Op.asinh}),
    operator.gt: lambda a, b: compute(operator.lt, b, a),
    operator.ge: lambda a, b: compute(operator.le, b, a),
    operator.pos: lambda x: x,
    operator.mul: functools.partial(_without_overflow, Op.mul, "product"),
    operator.pow: _power,
    operator.truediv: functools.partial(_division, operator.truediv, DType.f64),
    operator.floordiv: functools.partial(_division, _core.floor_divide, DType.i64),
    operator.mod: functools.partial(_division, _core.remainder, DType.i64),
    operator.lshift: functools.partial(_shift, operator.mul),
    operator.rshift: functools.partial(_shift, operator.floordiv),
    math.floor: functools.partial(_to_integer, Op.floor),
    math.ceil: functools.partial(_to_integer, Op.ceil),
    math.trunc: functools.partial(_to_integer, Op.trunc),
    torch.sym_int: functools.partial(_to_integer, Op.trunc),
    round: _round,
    torch.sym_float: _real,
    torch.sym_ite: lambda test, a, b: _core.where(_core.cast(test, DType.bool), *_promoted(a, b)),
}


def compute(function: Callable[..., Any], *operands: Value) -> Value:
    """What Python's function gives for these bools, ints and floats."""
    return FUNCTIONS[function](*operands)
