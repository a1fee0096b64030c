"""Convolution and pooling."""

import functools
from collections.abc import Sequence

import torch

from tilestitch import _core
from tilestitch._core import Size, Sliding, Value
from tilestitch._torch.rules.registry import Call, CannotLowerError, rule

aten = torch.ops.aten

Amounts = Sequence[int] | int


def _each(amounts: Amounts, axes: int) -> list[int]:
    """One amount stands for all axes."""
    listed = [amounts] if isinstance(amounts, int) else list(amounts)
    return listed * axes if len(listed) == 1 else listed


def _sliding(
    call: Call, axes: int, stride: Amounts, padding: Amounts, dilation: Amounts
) -> Sliding:
    places = call.shape[-axes:]
    return Sliding(_each(stride, axes), _each(padding, axes), _each(dilation, axes), places)


@rule(aten.convolution)
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Amounts,
    padding: Amounts,
    dilation: Amounts,
    transposed: bool,
    _: Amounts,
    groups: int,
) -> Value:
    if transposed:
        raise CannotLowerError("a transposed convolution has no lowering")
    sliding = _sliding(call, x.rank - 2, stride, padding, dilation)
    return _core.convolution(x, weight, bias, sliding, groups)


def _max_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel_size: Amounts,
    stride: Amounts = (),
    padding: Amounts = 0,
    dilation: Amounts = 1,
    _: bool = False,
) -> tuple[Value, None]:
    if call.uses(1):
        raise CannotLowerError("the positions of the maxima have no lowering")
    sliding = _sliding(call, axes, stride or kernel_size, padding, dilation)
    return _core.max_pool(x, [Size(it) for it in _each(kernel_size, axes)], sliding), None


def _average_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel_size: Amounts,
    stride: Amounts = (),
    padding: Amounts = 0,
    _: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window = [Size(it) for it in _each(kernel_size, axes)]
    sliding = _sliding(call, axes, stride or kernel_size, padding, 1)
    return _core.average_pool(x, window, sliding, count_include_pad, divisor_override)


rule(aten.max_pool2d_with_indices)(functools.partial(_max_pool, 2))
rule(aten.max_pool3d_with_indices)(functools.partial(_max_pool, 3))
rule(aten.avg_pool2d)(functools.partial(_average_pool, 2))
rule(aten.avg_pool3d)(functools.partial(_average_pool, 3))
