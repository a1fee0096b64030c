"""Convolution, pooling and padding, and their derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import Op, Size, Sliding, Value
from tilestitch._torch.rules.registry import Call, Extent, as_size, rule
from tilestitch._torch.rules.views import borders_of

aten = torch.ops.aten

Amounts = Sequence[int] | int


def _each(amounts: Amounts, axes: int) -> list[int]:
    """One amount stands for all axes."""
    listed = [amounts] if isinstance(amounts, int) else list(amounts)
    return listed * axes if len(listed) == 1 else listed


def _sizes(amounts: Amounts, axes: int) -> list[Size]:
    return [*map(as_size, _each(amounts, axes))]


def _gradients(call: Call, output: Value, cotangent: Value, inputs: list[Value]) -> list[Value]:
    return _core.gradients([output], [call.context.conformed(cotangent, output.shape)], inputs)


def _convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Amounts,
    padding: Amounts,
    dilation: Amounts,
    transposed: bool,
    output_padding: Amounts,
    groups: int,
) -> Value:
    axes = x.rank - 2
    before = _sizes(padding, axes)
    after = [*map(Size.__sub__, before, _sizes(output_padding, axes))] if transposed else before
    sliding = Sliding(_each(stride, axes), before, after, _each(dilation, axes))
    if transposed:
        return _core.transposed_convolution(x, weight, bias, sliding, groups)
    return _core.convolution(x, weight, bias, sliding.over(x, weight.shape[2:], False), groups)


@rule(aten.convolution)
def _convolution(call: Call, x: Value, weight: Value, *args: Any) -> Value:
    *_, transposed, _, groups = args
    channels = weight.shape[0] if transposed else weight.shape[1] * as_size(groups)
    x = call.context.conformed(x, [x.shape[0], channels, *x.shape[2:]])
    return _convolve(x, weight, *args)


@rule(aten.convolution_backward)
def _convolution_backward(
    call: Call, cotangent: Value, x: Value, weight: Value, _: Any, *args: Any
) -> list[Value | None]:
    stride, padding, dilation, transposed, _, groups, wanted = args
    dtypes = x.dtype, weight.dtype, weight.dtype
    axes, window = x.rank - 2, weight.shape[2:]
    borders = _sizes(padding, axes)
    sliding = Sliding(_each(stride, axes), borders, borders, _each(dilation, axes))
    cotangent, x, weight = map(_core.widen, (cotangent, x, weight))
    # The convolution that a transposed one is the adjoint of runs from its result to its x.
    image, result = (cotangent, x) if transposed else (x, cotangent)
    image = call.context.conformed(
        image, [result.shape[0], weight.shape[1] * as_size(groups), *image.shape[2:]]
    )
    result = call.context.conformed(result, [result.shape[0], weight.shape[0], *result.shape[2:]])

    def of_x() -> Value:
        if not transposed:
            return _core.image_gradient(result, weight, image.shape, sliding, groups)
        found = _core.convolution(image, weight, None, sliding.over(image, window, False), groups)
        # With a dilation, the output's padding may make room for more windows than x has.
        excess = [*map(Size.__sub__, x.shape, found.shape)]
        return _core.pad(found, [Size(0)] * x.rank, excess, 0)

    gradients = (
        of_x,
        lambda: _core.filter_gradient(result, image, window, sliding, groups),
        lambda: _core.reduce(Op.add, cotangent, [0, *range(2, x.rank)], False),
    )
    return [
        _core.cast(gradient(), dtype) if is_wanted else None
        for gradient, dtype, is_wanted in zip(gradients, dtypes, wanted, strict=True)
    ]


def _pooling(
    axes: int,
    x: Value,
    kernel_size: Amounts,
    stride: Amounts = (),
    padding: Amounts = 0,
    dilation: Amounts = 1,
    ceil_mode: bool = False,
) -> tuple[list[Size], Sliding]:
    """The window, and how it moves."""
    window, borders = [*map(Size, _each(kernel_size, axes))], _sizes(padding, axes)
    sliding = Sliding(_each(stride or kernel_size, axes), borders, borders, _each(dilation, axes))
    return window, sliding.over(x, window, ceil_mode)


def _max_pool(axes: int, _: Call, x: Value, *args: Any) -> tuple[Value, Value]:
    return _core.max_pool(x, *_pooling(axes, x, *args))


def _max_pool_backward(axes: int, call: Call, cotangent: Value, x: Value, *args: Any) -> Value:
    def flat(it: Value) -> Value:
        return _core.reshape(it, [*it.shape[:-axes], _core.element_count(it.shape[-axes:])])

    zeros = _core.expand(call.operand(0), x.shape)
    return _core.reshape(
        _core.scatter(flat(zeros), -1, flat(args[-1]), flat(cotangent), Op.add), x.shape
    )


def _adaptive_max_pool(axes: int, call: Call, x: Value, _: Any) -> tuple[Value, Value]:
    return _core.adaptive_max_pool(x, call.shape[-axes:])


def _average_pool(
    axes: int,
    _: list[Size],
    x: Value,
    kernel_size: Amounts,
    stride: Amounts = (),
    padding: Amounts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window, sliding = _pooling(axes, x, kernel_size, stride, padding, 1, ceil_mode)
    return _core.average_pool(x, window, sliding, count_include_pad, divisor_override)


def _adaptive_average_pool(axes: int, shape: list[Size], x: Value, *_: Any) -> Value:
    return _core.adaptive_average_pool(x, shape[-axes:])


def _replicate(_: int, __: list[Size], x: Value, padding: list[Extent]) -> Value:
    return _core.pad_with_edges(x, *borders_of(x, padding))


def _add_linear(name: str, axes: int, function: Callable[..., Value]) -> None:
    """Registers a linear operator and its derivative. ``function`` is told the result's shape."""

    @rule(getattr(aten, name))
    def forward(call: Call, x: Value, *args: Any) -> Value:
        return function(axes, call.shape, x, *args)

    @rule(getattr(aten, f"{name}_backward"))
    def backward(call: Call, cotangent: Value, x: Value, *args: Any) -> Value:
        x = _core.alias(x)
        return _gradients(call, function(axes, cotangent.shape, x, *args), cotangent, [x])[0]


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
