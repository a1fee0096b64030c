"""Reductions and scans."""

import functools
import math
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import math_type
from tilestitch._torch.common.values import with_axis
from tilestitch._torch.rules.registry import Call, rule

aten = torch.ops.aten

Dims = int | list[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    """No axes at all means every axis."""
    return [dim] if isinstance(dim, int) else list(dim or range(x.rank))


def _expect_elements(call: Call, x: Value, axes: list[int]) -> None:
    for size in (x.shape[axis] for axis in axes if x.rank):
        if call.context.symbols.may_be_zero_unseen(size):
            call.expect_at_most(1, size, "there is no extreme of zero elements")


def _reduce(
    op: Op, call: Call, x: Value, dim: Dims = None, keepdim: bool = False, **_: Any
) -> Value:
    if op in (Op.max, Op.min):
        _expect_elements(call, x, _axes(x, dim))
    return call.operand(_core.reduce(op, call.operand(x), _axes(x, dim), keepdim))


rule(aten.sum.default, aten.sum.dim_IntList)(functools.partial(_reduce, Op.add))
rule(aten.prod.default, aten.prod.dim_int)(functools.partial(_reduce, Op.mul))
rule(aten.amax, aten.max.default)(functools.partial(_reduce, Op.max))
rule(aten.amin, aten.min.default)(functools.partial(_reduce, Op.min))


def _test(op: Op, call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    axes = dim if isinstance(dim, list) else _axes(x, dim)
    return call.operand(_core.reduce(op, _core.cast(x, DType.bool), axes, keepdim))


rule(aten.any.default, aten.any.dim, aten.any.dims)(functools.partial(_test, Op.bit_or))
rule(aten.all.default, aten.all.dim, aten.all.dims)(functools.partial(_test, Op.bit_and))


@rule(aten.mean.default, aten.mean.dim)
def _mean(call: Call, x: Value, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    return call.operand(_core.mean(call.operand(x, math_type(call.dtype)), _axes(x, dim), keepdim))


@rule(aten.logsumexp.default)
def _log_sum_exp(call: Call, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    """PyTorch's expansion calls amax, which would refuse a size that turns out to be 0."""
    wide = call.operand(x, math_type(call.dtype))
    return call.operand(_core.log_sum_exp(wide, _axes(x, dim), keepdim))


@rule(aten.var.correction)
def _variance(
    _: Call, x: Value, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> Value:
    return _core.variance(x, _axes(x, dim), 1 if correction is None else correction, keepdim)


@rule(aten.var_mean.correction)
def _variance_and_mean(
    call: Call,
    x: Value,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Value, Value]:
    variance = _variance(call, x, dim, correction=correction, keepdim=keepdim)
    return variance, _mean(call, x, dim, keepdim)


def _position(op: Op, call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None:
        x, dim = _core.reshape(x, [Size(-1)]), 0
    _expect_elements(call, x, [dim])
    return _core.reshape(_core.position_of(op, x, dim, keepdim), call.shape)


def _extreme(op: Op, call: Call, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return _core.reduce(op, x, [dim], keepdim), _position(op, call, x, dim, keepdim)


def _scan(op: Op, call: Call, x: Value, dim: int, **_: Any) -> Value:
    return call.operand(_core.scan(op, call.operand(x), dim))


rule(aten.argmax)(functools.partial(_position, Op.max))
rule(aten.argmin)(functools.partial(_position, Op.min))
rule(aten.max.dim)(functools.partial(_extreme, Op.max))
rule(aten.min.dim)(functools.partial(_extreme, Op.min))
rule(aten.cumsum.default)(functools.partial(_scan, Op.add))
rule(aten.cumprod.default)(functools.partial(_scan, Op.mul))


@rule(aten.logcumsumexp.default, aten._logcumsumexp.default)
def _log_cumulative_sum_exp(_: Call, x: Value, dim: int) -> Value:
    return _core.log_cumulative_sum_exp(x, dim)


def _norm(call: Call, differences: Value, p: float) -> Value:
    """Over the last axis."""
    sizes = _core.elementwise(Op.abs, [differences])
    if p == math.inf:
        return call.operand(_core.reduce(Op.max, sizes, [-1], False))
    if p == 0:
        return call.operand(_core.reduce(Op.add, _core.cast(sizes, DType.bool), [-1], False))
    return _core.power(_core.reduce(Op.add, _core.power(sizes, p), [-1], False), 1 / p)


@rule(aten._cdist_forward)
def _distances(call: Call, a: Value, b: Value, p: float, _: int | None) -> Value:
    return _norm(call, with_axis(a, -2) - with_axis(b, -3), p)


@rule(aten._pdist_forward)
def _distances_within(call: Call, x: Value, p: float = 2) -> Value:
    rows, columns = (call.graph.iota([x.shape[0]] * 2, axis) for axis in (0, 1))
    pairs = _core.nonzero(_core.elementwise(Op.lt, [rows, columns]), call.shape[0])
    ends = _core.index(x, [pairs], False)
    first, second = (_core.narrow(ends, 1, Size(i), Size(1), Size(1)) for i in (0, 1))
    return _core.reshape(_norm(call, first - second, p), call.shape)
