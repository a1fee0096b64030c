"""Tensors made from nothing."""

import functools
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Value
from tilestitch._torch.common.dtypes import TORCH
from tilestitch._torch.rules.registry import Call, Operand, rule

aten = torch.ops.aten


def _filled(value: Operand, call: Call, *_: Any, **__: Any) -> Value:
    return _core.expand(call.operand(value), call.shape)


rule(aten.ones, aten.ones_like, aten.new_ones)(functools.partial(_filled, 1))
rule(
    *(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor),
    *(aten.empty, aten.empty_like, aten.new_empty, aten.empty_permuted),
    *(aten.empty_strided, aten.new_empty_strided),
)(functools.partial(_filled, 0))


@rule(aten.full, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor)
def _full(call: Call, *args: Any, **_: Any) -> Value:
    return _filled(args[-1], call)


def _progression(call: Call, start: Operand, step: Operand) -> Value:
    positions = call.graph.iota(call.shape, 0)
    if (start, step) == (0, 1):
        return call.operand(positions)
    exact = DType.f64 if TORCH[call.dtype].is_floating_point else DType.i64
    steps = call.operand(positions, exact) * call.operand(step, exact)
    return call.operand(steps + call.operand(start, exact))


@rule(aten.arange)
def _arange(call: Call, *bounds: Operand, **_: Any) -> Value:
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return _progression(call, start, step)


@rule(torch.ops.prims.iota)
def _iota(call: Call, _: Operand, *, start: Operand, step: Operand, **__: Any) -> Value:
    return _progression(call, start, step)
