"""Operators that find positions by looking at the elements."""

import functools
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.values import apply, flattened, is_nan, less, where
from tilestitch._torch.rules.registry import Call, Extent, as_size, rule

aten = torch.ops.aten


@rule(aten.sort.default)
def _sort(_: Call, x: Value, dim: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return _core.top_k(x, dim, descending, x.shape[dim] if x.rank else Size(1))


@rule(aten.sort.stable)
def _stable_sort(
    call: Call, x: Value, *, dim: int = -1, descending: bool = False, **_: Any
) -> tuple[Value, Value]:
    return _sort(call, x, dim, descending)


@rule(aten.topk)
def _topk(
    _: Call, x: Value, k: Extent, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    del sorted  # Any order will do without it.
    return _core.top_k(x, dim, largest, as_size(k))


def _running_extreme(op: Op, call: Call, x: Value, dim: int) -> tuple[Value, Value]:
    if x.rank == 0:
        return x, call.operand(0, DType.i64)
    leads = apply(Op.eq, x, _core.cast(_core.scan(op, x, dim), x.dtype)) | is_nan(x)
    places = _core.where(leads, call.graph.iota(x.shape, dim % x.rank), call.operand(0, DType.i64))
    latest = _core.scan(Op.max, places, dim)
    return _core.gather(x, dim, latest), latest


rule(aten.cummax.default)(functools.partial(_running_extreme, Op.max))
rule(aten.cummin.default)(functools.partial(_running_extreme, Op.min))


def positions_in(call: Call, mask: Value, count: Any) -> Value:
    """What ``nonzero`` gives. ``count`` is PyTorch's name for the number of rows."""
    return _core.nonzero(mask, call.measured(count, mask))


@rule(aten.nonzero)
def _nonzero(call: Call, x: Value) -> Value:
    return positions_in(call, x, call.examples[0].size(0))


@rule(aten.nonzero_static.default)
def _first_nonzero(call: Call, x: Value, *, size: Extent, fill_value: int = -1) -> Value:
    if x.rank == 0:
        return call.zeros(call.examples[0])
    flags = _core.cast(flattened(x), DType.bool)
    is_kept = flags & less(_core.scan(Op.add, flags, 0), as_size(size) + 1)
    found = _core.nonzero(_core.reshape(is_kept, x.shape), as_size(size))
    return where(less(call.graph.iota(call.shape, 0), _core.count_nonzero(x)), found, fill_value)


@rule(aten.masked_select)
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    both = _core.where(mask, x, x)
    flags = _core.reshape(_core.expand(mask, both.shape), [Size(-1)])
    positions = positions_in(call, flags, call.examples[0].size(0))
    return _core.index(
        _core.reshape(both, [Size(-1)]), [_core.reshape(positions, call.shape)], False
    )


@rule(aten.masked_scatter)
def _masked_scatter(_: Call, x: Value, mask: Value, source: Value) -> Value:
    return _core.masked_scatter(x, mask, source)


@rule(aten.repeat_interleave.Tensor)
def _repeat_each(call: Call, repeats: Value, **_: Any) -> Value:
    """Each position, as many times as ``repeats`` says."""
    zero, one = (call.operand(it, DType.i64) for it in (0, 1))
    is_valid = _core.reduce(Op.bit_and, apply(Op.le, zero, repeats), [0], False)
    _core.check(is_valid, "repeats cannot be negative")
    total = _core.reduce(Op.add, repeats, [0], False)
    call.context.symbols.measure(call.examples[0].size(0), total)
    (count,) = call.shape
    blank = _core.expand(zero, [count + Size(1)])
    ends = _core.index_put(blank, [_core.scan(Op.add, repeats, 0)], one, Op.add, False)
    return call.operand(_core.narrow(_core.scan(Op.add, ends, 0), 0, Size(0), count, Size(1)))
