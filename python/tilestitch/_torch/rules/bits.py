"""Operators on the bits that numbers are made of."""

import math

import torch
from torch.fx import Node

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import TORCH, math_type
from tilestitch._torch.common.values import (
    apply,
    equal,
    is_nan,
    less,
    magnitude,
    picked,
    total,
    where,
    with_axis,
)
from tilestitch._torch.rules.registry import Call, rule

aten = torch.ops.aten

_INTEGERS = {8: DType.u8, 16: DType.i16, 32: DType.i32, 64: DType.i64}


def _width(dtype: DType) -> int:
    return 8 * TORCH[dtype].itemsize


def _bits(x: Value) -> Value:
    return _core.bit_cast(x, _INTEGERS[_width(x.dtype)])


@rule(aten.view.dtype)
def _view_as(call: Call, x: Value, _: torch.dtype) -> Value:
    """The elements of a wider dtype are several of the last axis, from their low end."""
    source = call.node.args[0]
    if isinstance(source, Node) and source.target is aten.view.dtype:
        origin = call.context.lowered(source.all_input_nodes[0])
        x = origin if isinstance(origin, Value) else x  # This keeps the payload of a NaN.
    bits, old, new = _bits(x), _width(x.dtype), _width(call.dtype)
    if new > old:
        parts = _core.reshape(_core.cast(bits, _INTEGERS[new]), [*call.shape, Size(new // old)])
        parts &= (1 << old) - 1
        bits = total(apply(Op.shift_left, picked(parts, -1, i), i * old) for i in range(new // old))
    elif new < old:
        shifts = _core.cast(call.graph.iota([old // new], 0) * new, bits.dtype)
        parts = apply(Op.shift_right, with_axis(bits, -1), shifts)
        bits = _core.reshape(_core.cast(parts, _INTEGERS[new]), call.shape)
    return call.operand(bits) if call.dtype == DType.bool else _core.bit_cast(bits, call.dtype)


@rule(aten.nextafter.default)
def _next_after(call: Call, a: Value, b: Value) -> Value:
    a, b = call.operand(a), call.operand(b)
    is_zero = equal(a, 0)
    bits = _bits(where(is_zero, apply(Op.copysign, 0, b), a))
    grows = is_zero | equal(less(a, b), less(0, a))
    step = _core.bit_cast(where(grows, bits + 1, bits - 1), call.dtype)
    return where(is_nan(a) | is_nan(b), math.nan, where(equal(a, b), b, step))


def _format_of(dtype: DType) -> tuple[int, int]:
    """The bits of a float's fraction, and the bias of its exponent."""
    limits = torch.finfo(TORCH[dtype])
    return -round(math.log2(limits.eps)), 1 - round(math.log2(limits.tiny))


def _power_of_two(exponent: Value, dtype: DType) -> Value:
    """It must be a normal number."""
    digits, bias = _format_of(dtype)
    field = _core.cast(exponent, _INTEGERS[_width(dtype)]) + bias
    return _core.bit_cast(apply(Op.shift_left, field, digits), dtype)


@rule(aten.frexp.Tensor)
def _frexp(call: Call, x: Value) -> tuple[Value, Value]:
    x = _core.widen(x)
    digits, bias = _format_of(x.dtype)
    is_subnormal = less(magnitude(x), 2.0 ** (1 - bias))
    bits = _bits(where(is_subnormal, x * 2.0**digits, x))
    field = apply(Op.shift_right, bits, digits) & (2 * bias + 1)
    shift = field - (bias - 1)
    fraction = _core.bit_cast(bits - apply(Op.shift_left, shift, digits), x.dtype)
    is_kept = equal(field, 0) | equal(field, 2 * bias + 1)
    exponent = where(is_kept, 0, where(is_subnormal, shift - digits, shift))
    return call.operand(where(is_kept, x, fraction)), _core.cast(exponent, DType.i32)


@rule(aten.ldexp.Tensor)
def _ldexp(call: Call, x: Value, exponent: Value) -> Value:
    dtype = math_type(call.dtype)
    result = call.operand(x, dtype)
    if TORCH[exponent.dtype].is_floating_point:
        return call.operand(result * call.operand(apply(Op.pow, 2, call.operand(exponent))))
    # Three normal powers of two lead from any number to any other. The largest step comes last, so
    # that only it rounds.
    rest, reach = _core.cast(exponent, DType.i64), _format_of(dtype)[1] - 1
    steps = []
    for _ in range(3):
        steps.append(apply(Op.max, apply(Op.min, rest, reach), -reach))
        rest -= steps[-1]
    for step in reversed(steps):
        result *= _power_of_two(step, dtype)
    return call.operand(result)
