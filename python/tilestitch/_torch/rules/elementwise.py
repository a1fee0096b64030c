"""Arithmetic, comparisons and casts. The result's dtype comes from PyTorch, already promoted."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Value
from tilestitch._torch.common.dtypes import TORCH, math_type, our_dtype
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply, is_nan
from tilestitch._torch.rules.registry import Call, Operand, rule

aten = torch.ops.aten
prims = torch.ops.prims

_SAME_NAME = """abs neg floor ceil trunc sqrt exp log tanh erf sin cos expm1 log1p log2 log10 tan
    asin acos atan sinh cosh asinh acosh atanh erfc lgamma atan2 copysign"""
_PRIMITIVES = {
    **{getattr(aten, name): Op[name] for name in _SAME_NAME.split()},
    aten._neg_view: Op.neg,
    aten.round.default: Op.round,
    aten.bitwise_not: Op.bit_not,
    aten.bitwise_and: Op.bit_and,
    aten.bitwise_or: Op.bit_or,
    aten.bitwise_xor: Op.bit_xor,
    aten.bitwise_left_shift: Op.shift_left,
    aten.bitwise_right_shift: Op.shift_right,
    aten.__lshift__: Op.shift_left,
    aten.__rshift__: Op.shift_right,
    aten.logical_not: Op.bit_not,
    aten.logical_and: Op.bit_and,
    aten.logical_or: Op.bit_or,
    aten.logical_xor: Op.bit_xor,
    aten.maximum: Op.max,
    aten.minimum: Op.min,
    aten.fmod: Op.rem,
    aten.pow: Op.pow,
}
_COMPOSITES: dict[Any, Callable[..., Value]] = {
    aten.rsqrt: _core.rsqrt,
    aten.relu: _core.relu,
    aten.sigmoid: _core.sigmoid,
    aten.silu: _core.silu,
    aten.remainder: _core.remainder,
}
#: Each with its primitive, and whether that takes the operands the other way round.
_COMPARISONS = {
    aten.eq: (Op.eq, False),
    aten.ne: (Op.ne, False),
    aten.lt: (Op.lt, False),
    aten.le: (Op.le, False),
    aten.gt: (Op.lt, True),
    aten.ge: (Op.le, True),
}


def _promoted(function: Callable[..., Value], call: Call, *operands: Operand) -> Value:
    return function(*map(call.operand, operands))


def _compare(op: Op, swapped: bool, call: Call, a: Operand, b: Operand) -> Value:
    dtype = our_dtype(call.promoted_type())
    left, right = call.operand(a, dtype), call.operand(b, dtype)
    return apply(op, right, left) if swapped else apply(op, left, right)


for _target, _op in _PRIMITIVES.items():
    rule(_target)(functools.partial(_promoted, functools.partial(apply, _op)))
for _target, _composite in _COMPOSITES.items():
    rule(_target)(functools.partial(_promoted, _composite))
for _target, (_op, _swapped) in _COMPARISONS.items():
    rule(_target)(functools.partial(_compare, _op, _swapped))


@rule(aten.round.decimals)
def _round_to_decimals(call: Call, x: Value, *, decimals: int) -> Value:
    if abs(decimals) > sys.float_info.max_10_exp:
        raise CannotLowerError(f"10 to the power of {decimals} is not a float")
    wide = _core.widen(x)
    scale = call.operand(10.0 ** abs(decimals), wide.dtype)
    if decimals < 0:
        return call.operand(apply(Op.round, wide / scale) * scale)
    return call.operand(apply(Op.round, wide * scale) / scale)


def _scaled_sum(op: Op, call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    left, right = call.operand(a), call.operand(b)
    if alpha == 1:
        return apply(op, left, right)
    scaled = _core.widen(right) * _core.widen(call.operand(alpha))
    return call.operand(apply(op, _core.widen(left), scaled))


rule(aten.add)(functools.partial(_scaled_sum, Op.add))
rule(aten.sub)(functools.partial(_scaled_sum, Op.sub))


@rule(aten.rsub)
def _rsub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _scaled_sum(Op.sub, call, b, a, alpha)


def _is_scalar(x: Operand) -> bool:
    return not isinstance(x, Value) or x.rank == 0


def _factors(call: Call, a: Operand, b: Operand) -> tuple[Value, Value]:
    """PyTorch multiplies and divides 16-bit floats by a scalar at its full precision."""
    right = call.operand(b, math_type(call.dtype) if _is_scalar(b) else call.dtype)
    return _core.widen(call.operand(a)), _core.widen(right)


@rule(aten.mul)
def _mul(call: Call, a: Operand, b: Operand) -> Value:
    return call.operand(apply(Op.mul, *_factors(call, a, b)))


@rule(aten.div, aten.true_divide)
def _div(call: Call, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Value:
    left, right = _factors(call, a, b)
    if rounding_mode == "floor":
        return call.operand(_core.floor_divide(left, right))
    quotient = apply(Op.div, left, right)
    if not _is_scalar(b):
        quotient = call.operand(quotient)
    return call.operand(apply(Op.trunc, quotient) if rounding_mode == "trunc" else quotient)


rule(aten.floor_divide)(functools.partial(_div, rounding_mode="floor"))


@rule("prims.fma.default")  # PyTorch defines it only once Dynamo is loaded.
def _fma(call: Call, a: Operand, b: Operand, c: Operand) -> Value:
    """A product of two f32 is exact in f64."""
    x, y, z = (call.operand(it, DType.f64) for it in (a, b, c))
    return call.operand(x * y + z)


@rule(aten.reciprocal)
def _reciprocal(call: Call, x: Value) -> Value:
    return call.operand(1) / call.operand(x)


@rule(aten.pow.Tensor_Scalar)
def _power(call: Call, x: Value, exponent: Operand) -> Value:
    if isinstance(exponent, int | float) and call.dtype != DType.bool:
        return _core.power(call.operand(x), exponent + 0)
    if not TORCH[call.dtype].is_floating_point:
        call.expect_at_most(0, exponent, "an integer has no negative powers")
    return apply(Op.pow, call.operand(x), call.operand(exponent))


@rule(aten.exp2)
def _exp2(call: Call, x: Value) -> Value:
    return apply(Op.pow, call.operand(2), call.operand(x))


@rule(aten.clamp, aten.clamp_min)
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    exact = call.dtype if TORCH[call.dtype].is_floating_point else DType.i64
    low, high = (None if it is None else call.operand(it, exact) for it in (min, max))
    return _core.clamp(call.operand(x), low, high)


@rule(aten.clamp_max)
def _clamp_max(call: Call, x: Value, max: Operand) -> Value:
    return _clamp(call, x, None, max)


@rule(aten.hardtanh)
def _hardtanh(call: Call, x: Value, min_val: Operand = -1, max_val: Operand = 1) -> Value:
    return _clamp(call, x, min_val, max_val)


def _ignoring_nan(op: Op, call: Call, a: Value, b: Value) -> Value:
    a, b = call.operand(a), call.operand(b)
    return _core.where(is_nan(a), b, _core.where(is_nan(b), a, apply(op, a, b)))


rule(aten.fmax)(functools.partial(_ignoring_nan, Op.max))
rule(aten.fmin)(functools.partial(_ignoring_nan, Op.min))


@rule(aten.isnan)
def _isnan(_: Call, x: Value) -> Value:
    return is_nan(x)


@rule(aten.signbit)
def _signbit(call: Call, x: Value) -> Value:
    if TORCH[x.dtype].is_floating_point:
        x = apply(Op.copysign, call.operand(1, x.dtype), x)
    return apply(Op.lt, x, call.operand(0, x.dtype))


@rule(aten.sign)
def _sign(call: Call, x: Value) -> Value:
    if x.dtype == DType.bool:
        return x
    zero = call.operand(0)
    return call.operand(apply(Op.lt, zero, x)) - call.operand(apply(Op.lt, x, zero))


@rule(aten.where.self)
def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return _core.where(_core.cast(condition, DType.bool), call.operand(a), call.operand(b))


@rule(aten.masked_fill)
def _masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    return _where(call, mask, value, x)


@rule(aten._to_copy, aten.clone, aten.lift_fresh_copy, prims.convert_element_type)
def _convert(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return call.operand(x)


@rule(aten.copy.default)
def _copy(call: Call, _: Value, source: Operand, non_blocking: bool = False) -> Value:
    del non_blocking
    return _core.expand(call.operand(source), call.shape)
