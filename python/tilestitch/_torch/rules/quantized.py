"""The operators of models that come quantised. Each step has the dtype that it has in eager.

PT2E's operators exist only once their module is imported, so these rules take them by name.
"""

import functools
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import OURS, math_type
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules.registry import Call, Extent, Operand, as_size, rule

aten = torch.ops.aten


def _pt2e(name: str, overloads: str = "default") -> list[str]:
    return [f"quantized_decomposed.{name}.{it}" for it in overloads.split()]


def _shaped(x: Value, *shape: Extent) -> Value:
    return _core.reshape(x, [*map(as_size, shape)])


def _scalar(call: Call, x: Operand, dtype: DType) -> Value:
    return _shaped(call.operand(x, dtype))


def _rounded(x: Value) -> Value:
    return _core.elementwise(Op.round, [x])


def _inverse(call: Call, x: Value) -> Value:
    return call.operand(1, x.dtype) / x


def _clamped(call: Call, x: Value, low: Operand, high: Operand) -> Value:
    return _core.clamp(x, _scalar(call, low, x.dtype), _scalar(call, high, x.dtype))


def _dequantized(call: Call, codes: Value, scales: Value, zeros: Value | None) -> Value:
    return call.operand((codes if zeros is None else codes - zeros) * scales)


# --- One scale for a tensor, or for each channel ---


@rule(*_pt2e("quantize_per_tensor", "default tensor tensor2"))
def _quantize_per_tensor(
    call: Call, x: Value, scale: Operand, zero: Operand, low: Operand, high: Operand, _: Any
) -> Value:
    x = _core.widen(x)
    inverse = _core.cast(_inverse(call, _scalar(call, scale, DType.f64)), x.dtype)
    codes = _rounded(x * inverse) + _scalar(call, zero, x.dtype)
    return call.operand(_clamped(call, codes, low, high))


@rule(*_pt2e("dequantize_per_tensor", "default tensor tensor2"))
def _dequantize_per_tensor(
    call: Call, codes: Value, scale: Operand, zero: Operand, *_: Any, **__: Any
) -> Value:
    centred = _core.widen(call.operand(codes) - _scalar(call, zero, call.dtype))
    return call.operand(centred * _scalar(call, scale, centred.dtype))


def _along(axis: int, x: Value, parameters: Value) -> Value:
    shape = [1] * x.rank
    shape[axis] = -1
    return _shaped(parameters, *shape)


@rule(*_pt2e("quantize_per_channel"))
def _quantize_per_channel(
    call: Call, x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, _: Any
) -> Value:
    steps = _rounded(_core.widen(x) * _inverse(call, _along(axis, x, scales)))
    return call.operand(_clamped(call, steps + _along(axis, x, zeros), low, high))


@rule(*_pt2e("dequantize_per_channel"))
def _dequantize_per_channel(
    call: Call, codes: Value, scales: Value, zeros: Value | None, axis: int, *_: Any, **__: Any
) -> Value:
    zeros = None if zeros is None else _along(axis, codes, zeros)
    return _dequantized(call, codes, _along(axis, codes, scales), zeros)


# --- One for each token, or for each group of a row ---


def _quantized_rows(
    call: Call, x: Value, scales: Value, zeros: Value, low: int, high: int
) -> Value:
    """Unlike those above, it adds the zero point before it rounds."""
    return call.operand(_clamped(call, _rounded(x * _inverse(call, scales) + zeros), low, high))


def _token_scale_dtype(dtype: DType) -> DType:
    return DType.f32 if dtype == DType.f16 else dtype


def _as_in_eager(call: Call, position: int, parameter: Value) -> Value:
    """choose_qparams_per_token tells a tracer of f64 and i64, but gives its input's floats."""
    node = call.node.args[position]
    chooser = node.args[0] if isinstance(node, Node) and node.args else None
    if isinstance(chooser, Node) and str(chooser.target) in _pt2e("choose_qparams_per_token"):
        dtype = OURS[Call(call.context, chooser).argument_example(0).dtype]
        return _core.cast(parameter, _token_scale_dtype(dtype))
    return parameter


@rule(*_pt2e("quantize_per_token"))
def _quantize_per_token(
    call: Call, x: Value, scales: Value, zeros: Value, low: int, high: int, _: Any
) -> Value:
    scales, zeros = _as_in_eager(call, 1, scales), _as_in_eager(call, 2, zeros)
    return _quantized_rows(call, x, scales, zeros, low, high)


@rule(*_pt2e("dequantize_per_token"))
def _dequantize_per_token(call: Call, codes: Value, scales: Value, zeros: Value, *_: Any) -> Value:
    return _dequantized(call, codes, _as_in_eager(call, 1, scales), _as_in_eager(call, 2, zeros))


def _in_groups(x: Value, size: Extent) -> Value:
    return _shaped(x, -1, as_size(size).min(x.shape[-1]))


@rule(*_pt2e("quantize_per_channel_group"))
def _quantize_per_group(
    call: Call, x: Value, scales: Value, zeros: Value, low: int, high: int, _: Any, size: Extent
) -> Value:
    scales, zeros = _shaped(scales, -1, 1), _shaped(zeros, -1, 1)
    return _shaped(_quantized_rows(call, _in_groups(x, size), scales, zeros, low, high), *x.shape)


@rule(*_pt2e("dequantize_per_channel_group"))
def _dequantize_per_group(
    call: Call, codes: Value, scales: Value, zeros: Value | None, *args: Any
) -> Value:
    *_, size, _ = args
    zeros = None if zeros is None else _shaped(zeros, -1, 1)
    floats = _dequantized(call, _in_groups(codes, size), _shaped(scales, -1, 1), zeros)
    return _shaped(floats, *codes.shape)


@rule(*_pt2e("convert_element_type", "no_fuse"))
def _convert(call: Call, x: Value, _: Any) -> Value:
    return call.operand(x)


# --- Choosing scales and zero points ---


def _extremes(call: Call, x: Value, axes: list[int]) -> tuple[Value, Value]:
    """The ends of a range that includes zero."""
    zero = call.operand(0, x.dtype)
    low, high = (
        _core.elementwise(op, [_core.reduce(op, x, axes, True), zero]) for op in (Op.min, Op.max)
    )
    return low, high


def _peak(x: Value, axes: list[int]) -> Value:
    return _core.reduce(Op.max, _core.elementwise(Op.abs, [x]), axes, True)


def _divided(call: Call, x: Value, divisor: float) -> Value:
    return _core.cast(_core.widen(x) / call.operand(divisor, math_type(x.dtype)), x.dtype)


def _at_least(call: Call, x: Value, least: float) -> Value:
    return _core.clamp(x, call.operand(least, x.dtype), None)


def _as_parameters(call: Call, scale: Value, zero: Operand) -> list[Value]:
    zeros = _core.expand(call.operand(zero, DType.i64), scale.shape)
    return [_shaped(it, *call.shape) for it in (call.operand(scale), zeros)]


@rule(*_pt2e("choose_qparams", "tensor"))
def _choose(call: Call, x: Value, low: int, high: int, eps: float, _: Any) -> list[Value]:
    least, most = _extremes(call, x, [*range(x.rank)])
    scale = _at_least(call, _core.widen(_divided(call, most - least, high - low)), eps)
    zero = call.operand(low, DType.i32) - _core.cast(_rounded(least / scale), DType.i32)
    return _as_parameters(call, scale, _clamped(call, zero, low, high))


@rule(*_pt2e("choose_qparams_symmetric", "tensor"))
def _choose_symmetric(
    call: Call, x: Value, low: int, high: int, eps: float, dtype: torch.dtype
) -> list[Value]:
    scale = _core.widen(_divided(call, _peak(x, [*range(x.rank)]), (high - low) / 2))
    return _as_parameters(call, _at_least(call, scale, eps), 128 if dtype == torch.uint8 else 0)


@rule(*_pt2e("choose_qparams_per_token"))
def _choose_per_token(call: Call, x: Value, dtype: torch.dtype) -> list[Value]:
    if dtype != torch.int8:
        raise CannotLowerError(f"it does not take {dtype}")
    peak = _core.cast(_peak(x, [-1]), _token_scale_dtype(x.dtype))
    return _as_parameters(call, _divided(call, _at_least(call, peak, 1e-5), 127), 0)


@rule(*_pt2e("choose_qparams_per_token_asymmetric"))
def _choose_per_token_asymmetric(call: Call, x: Value, _: Any) -> list[Value]:
    least, most = _extremes(call, x, [-1])
    scale = _at_least(call, _divided(call, most - least, 255), torch.finfo(torch.float32).eps)
    low, high = (call.operand(it, x.dtype) for it in (-128, 127))
    least, most = least / scale, most / scale
    leans_up = _core.elementwise(Op.lt, [call.operand(0, x.dtype), (low + least) + (high + most)])
    zero = _core.where(leans_up, low - least, high - most)
    return _as_parameters(call, scale, _rounded(_core.clamp(zero, low, high)))


# --- Products with packed weights ---


@rule(aten._weight_int8pack_mm.default)
def _int8_matmul(call: Call, x: Value, codes: Value, scales: Value) -> Value:
    weights = _core.transpose(_core.cast(codes, DType.f32), 0, 1)
    return call.operand(_core.matmul(_core.widen(x), weights) * _core.widen(scales))


@functools.cache
def _int4_layout() -> tuple[int, bool]:
    """How PyTorch packs int4 weights on this CPU, which it does not document.

    It stores blocks of columns, each row by row. Returns their width, and whether a byte holds a
    column from each half of its block. If not, or if the block is narrower, it holds neighbours.
    """
    columns, depth = 112, 2
    with unset_fake_temporarily():
        places = torch.arange(columns * depth, dtype=torch.int32, device="cpu")
        codes = (places * places // 7 % 16).reshape(columns, depth)
        packed = aten._convert_weight_to_int4pack_for_cpu(codes, 1).flatten().tolist()
        for width, has_halves in (64, True), (32, True), (32, False):
            pairs = [
                pair
                for block in codes.split(width)
                for row in block.t()
                for pair in (
                    row.view(2, -1).t() if has_halves and len(row) == width else row.view(-1, 2)
                ).tolist()
            ]
            if packed == [low + 16 * high for low, high in pairs]:
                return width, has_halves
    raise CannotLowerError("PyTorch packs its weights in an unknown way on this CPU")


def _int4_weights(call: Call, blocks: Value, parameters: Value, has_halves: bool) -> Value:
    """[blocks, groups, rows, bytes] and [groups, columns, 2] become [depth, columns]."""
    count, groups, rows, length = blocks.shape
    single: list[Extent] = [1, length] if has_halves else [length, 1]
    both = _shaped(_core.permute(blocks, [1, 2, 0, 3]), groups, rows, count, *single)
    halves = call.graph.iota([Size(2), Size(1)] if has_halves else [Size(2)], 0)
    shifts = _core.cast(halves, DType.i32) * call.operand(4, DType.i32)
    codes = _core.elementwise(Op.shift_right, [_core.cast(both, DType.i32), shifts])
    centred = _core.cast(codes & call.operand(15, DType.i32), DType.f32) - call.operand(
        8, DType.f32
    )
    scales, offsets = (
        _shaped(_core.narrow(parameters, 2, Size(i), Size(1), Size(1)), groups, 1, *codes.shape[2:])
        for i in range(2)
    )
    return _shaped(centred * _core.widen(scales) + _core.widen(offsets), groups * rows, -1)


@rule(aten._weight_int4pack_mm_for_cpu.default)
def _int4_matmul(call: Call, x: Value, packed: Value, group: int, parameters: Value) -> Value:
    columns, half_depth = map(call.graph.typical, packed.shape)
    if not all(map(Size.same_as, packed.shape, (Size(columns), Size(half_depth)))):
        raise CannotLowerError("the sizes of its weights are symbolic")
    width, has_halves = _int4_layout()
    whole = columns - columns % width
    products = []
    for first, count, each in (0, whole, width), (whole, columns - whole, columns - whole):
        if count == 0:
            continue
        stored, own = (
            _core.narrow(it, axis, Size(first), Size(count), Size(1))
            for it, axis in ((packed, 0), (parameters, 1))
        )
        blocks = _shaped(stored, count // each, -1, group, each // 2)
        weights = _int4_weights(call, blocks, own, has_halves and each == width)
        products.append(_core.matmul(_core.widen(x), weights))
    return call.operand(_core.concat(products, 1))
