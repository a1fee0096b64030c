"""Convolution, pooling and padding, and their derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import Op, Size, Sliding, Value
from tilestitch._torch.common.values import apply
from tilestitch._torch.rules.registry import Call, Extent, as_size, rule

aten = torch.ops.aten

Amounts = Sequence[int] | int


def _each(amounts: Amounts, axes: int) -> list[int]:
    """One amount stands for all axes."""
    listed = [amounts] if isinstance(amounts, int) else list(amounts)
    return listed * axes if len(listed) == 1 else listed


def _sliding(
    places: list[Size], axes: int, stride: Amounts, padding: Amounts, dilation: Amounts
) -> Sliding:
    return Sliding(_each(stride, axes), _each(padding, axes), _each(dilation, axes), places[-axes:])


def _convolve(
    shape: list[Size],
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Amounts,
    padding: Any,
    dilation: Amounts,
    transposed: bool,
    _: Amounts,
    groups: int,
) -> Value:
    if any(isinstance(it, Size) for it in padding):  # Windows take only constants.
        borders = [Size(0), Size(0), *map(as_size, _each(padding, x.rank - 2))]
        if not transposed:
            padded = _core.pad(x, borders, borders, 0)
            return _convolve(shape, padded, weight, bias, stride, [0], dilation, False, 0, groups)
        whole = [size + it + it for size, it in zip(shape, borders, strict=True)]
        result = _convolve(whole, x, weight, bias, stride, [0], dilation, True, 0, groups)
        for axis in range(2, x.rank):
            result = _core.narrow(result, axis, borders[axis], shape[axis], Size(1))
        return result
    sliding = _sliding(x.shape if transposed else shape, x.rank - 2, stride, padding, dilation)
    if transposed:
        return _core.transposed_convolution(x, weight, bias, sliding, groups, shape[2:])
    return _core.convolution(x, weight, bias, sliding, groups)


@rule(aten.convolution)
def _convolution(call: Call, x: Value, weight: Value, *args: Any) -> Value:
    *_, transposed, _, groups = args
    channels = weight.shape[0] if transposed else weight.shape[1] * as_size(groups)
    x = call.context.conformed(x, [x.shape[0], channels, *x.shape[2:]])
    return _convolve(call.shape, x, weight, *args)


@rule(aten.convolution_backward)
def _convolution_backward(
    call: Call, cotangent: Value, x: Value, weight: Value, _: Any, *args: Any
) -> list[Value | None]:
    *settings, wanted = args
    bias = _core.expand(call.operand(0, x.dtype), cotangent.shape[1:2])
    x, weight, bias = map(_core.alias, (x, weight, bias))
    output = _convolve(cotangent.shape, x, weight, bias, *settings)
    found = _core.gradients([output], [cotangent], [x, weight, bias])
    return [it if is_wanted else None for it, is_wanted in zip(found, wanted, strict=True)]


def _max_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel_size: Amounts,
    stride: Amounts = (),
    padding: Amounts = 0,
    dilation: Amounts = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    del ceil_mode
    sliding = _sliding(call.shape, axes, stride or kernel_size, padding, dilation)
    return _core.max_pool(x, [Size(it) for it in _each(kernel_size, axes)], sliding)


def _max_pool_backward(axes: int, call: Call, cotangent: Value, x: Value, *args: Any) -> Value:
    def flat(it: Value) -> Value:
        plane = functools.reduce(Size.__mul__, it.shape[-axes:])
        return _core.reshape(it, [*it.shape[:-axes], plane])

    zeros = _core.expand(call.operand(0), x.shape)
    return _core.reshape(
        _core.scatter(flat(zeros), -1, flat(args[-1]), flat(cotangent), Op.add), x.shape
    )


def _adaptive_max_pool(axes: int, call: Call, x: Value, _: Any) -> tuple[Value, Value]:
    return _core.adaptive_max_pool(x, call.shape[-axes:])


def _average_pool(
    axes: int,
    shape: list[Size],
    x: Value,
    kernel_size: Amounts,
    stride: Amounts = (),
    padding: Amounts = 0,
    _: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = [Size(it) for it in _each(kernel_size, axes)]
    sliding = _sliding(shape, axes, stride or kernel_size, padding, 1)
    return _core.average_pool(x, window, sliding, count_include_pad, divisor_override)


def _adaptive_average_pool(axes: int, shape: list[Size], x: Value, *_: Any) -> Value:
    return _core.adaptive_average_pool(x, shape[-axes:])


def _replicate(_: int, shape: list[Size], x: Value, padding: list[Extent]) -> Value:
    """Pads with copies of the elements at the edges."""
    for i, before in enumerate(padding[::2]):
        axis = x.rank - 1 - i
        lowest, shift, highest = (
            x.graph.size_value(it) for it in (Size(0), as_size(before), x.shape[axis] - Size(1))
        )
        places = x.graph.iota([shape[axis]], 0) - shift
        places = apply(Op.min, apply(Op.max, places, lowest), highest)
        x = _core.index(x, [*[None] * axis, places], False)
    return x


def _add_linear(name: str, axes: int, function: Callable[..., Value]) -> None:
    """Registers an operator that takes its result's shape, and its derivative."""

    @rule(getattr(aten, name))
    def forward(call: Call, x: Value, *args: Any) -> Value:
        return function(axes, call.shape, x, *args)

    @rule(getattr(aten, f"{name}_backward"))
    def backward(_: Call, cotangent: Value, x: Value, *args: Any) -> Value:
        x = _core.alias(x)
        return _core.gradients([function(axes, cotangent.shape, x, *args)], [cotangent], [x])[0]


for _axes in (1, 2, 3):
    _add_linear(f"replication_pad{_axes}d", _axes, _replicate)
for _axes in (2, 3):
    _add_linear(f"avg_pool{_axes}d", _axes, _average_pool)
    _add_linear(f"_adaptive_avg_pool{_axes}d", _axes, _adaptive_average_pool)
    for _name, _forward in (
        ("max_pool{}d_with_indices", _max_pool),
        ("adaptive_max_pool{}d", _adaptive_max_pool),
    ):
        rule(getattr(aten, _name.format(_axes)))(functools.partial(_forward, _axes))
        rule(getattr(aten, _name.format(_axes) + "_backward"))(
            functools.partial(_max_pool_backward, _axes)
        )
