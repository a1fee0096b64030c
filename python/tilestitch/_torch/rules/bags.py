"""Reductions over runs of rows: embedding bags with their gradients, and segments."""

import math
from dataclasses import dataclass

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import (
    apply,
    at_most,
    check_all,
    equal,
    is_nan,
    less,
    like,
    padded,
    places_along,
    where,
    with_axis,
)
from tilestitch._torch.rules.registry import Call, rule

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)
_OWN_WAY = "PyTorch counts indices after the last offset in a way of its own"
#: By a segment's reduction, its primitive and what that starts from.
_REDUCTIONS = {
    "sum": (Op.add, 0),
    "mean": (Op.add, 0),
    "prod": (Op.mul, 1),
    "max": (Op.max, -math.inf),
    "min": (Op.min, math.inf),
}


def _totals(op: Op, start: float, count: Size, places: Value, terms: Value) -> Value:
    """Combines each term into one of ``count`` rows. The place ``count`` discards it."""
    rows = _core.expand(like(terms, start), [count + 1, *terms.shape[1:]])
    return _core.narrow(_core.index_put(rows, [places], terms, op, False), 0, 0, count, 1)


def _ones(places: Value) -> Value:
    return _core.expand(places.graph.literal(1, DType.i64), places.shape)


@dataclass(frozen=True)
class _Bags:
    count: Size
    #: For each index, the bag that its offset puts it in.
    owners: Value
    #: The same, but ``count`` for padding.
    places: Value

    @classmethod
    def of(cls, indices: Value, offsets: Value, count: Size, padding: int) -> "_Bags":
        starts = _totals(Op.add, 0, indices.shape[0], offsets, _ones(offsets))
        owners = _core.scan(Op.add, starts, 0) - 1
        return cls(count, owners, where(equal(indices, padding), count, owners))

    @property
    def sizes(self) -> Value:
        return with_axis(_totals(Op.add, 0, self.count, self.places, _ones(self.places)), -1)

    def combined(self, op: Op, start: float, terms: Value) -> Value:
        return _totals(op, start, self.count, self.places, terms)

    def spread(self, rows: Value) -> Value:
        """For each index, the row of its bag, or zeros."""
        return _core.index(padded(rows, 0, 0, 1, 0), [self.places], False)


@rule(aten._embedding_bag, aten._embedding_bag_forward_only)
def _embedding_bag(
    call: Call,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Value | None]:
    trains = any(map(call.uses, (1, 2, 3)))
    if trains and (sparse or scale_grad_by_freq):
        raise CannotLowerError("its gradient is sparse, or scaled by frequency")
    if include_last_offset and mode != _SUM:
        raise CannotLowerError(_OWN_WAY)
    bags = _Bags.of(indices, offsets, call.shape[0], padding_idx)
    rows = _core.widen(_core.index(weight, [indices], False))
    if per_sample_weights is not None:
        rows *= with_axis(_core.widen(per_sample_weights), -1)
    combined = bags.combined(*_REDUCTIONS["max" if mode == _MAX else "sum"], rows)
    is_empty = equal(bags.sizes, 0)
    result = call.operand(where(is_empty, 0, combined / bags.sizes if mode == _MEAN else combined))
    if not trains:
        return [result, None, None, None]
    owners, sizes, winners = map(call.zeros, call.examples[1:])
    if not owners.shape[0].same_as(0):
        owners = _core.cast(bags.owners, owners.dtype)
    if mode != _SUM:
        sizes = _core.cast(_core.reshape(bags.sizes, sizes.shape), sizes.dtype)
    if mode == _MAX:
        (count,) = indices.shape
        wins = equal(rows, bags.spread(combined)) | is_nan(rows)
        first = bags.combined(Op.min, 2**62, where(wins, places_along(rows, 0), count))
        winners = _core.index(padded(indices, 0, 0, 1, 0), [apply(Op.min, first, count)], False)
    return [result, owners, sizes, winners]


@rule(aten._embedding_bag_backward)
def _embedding_bag_backward(
    call: Call,
    cotangent: Value,
    indices: Value,
    offsets: Value,
    _owners: Value,
    _sizes: Value,
    winners: Value,
    _rows: Size | int,
    scale_grad_by_freq: bool,
    mode: int,
    _sparse: bool,
    per_sample_weights: Value | None,
    padding_idx: int = -1,
) -> Value:
    if scale_grad_by_freq:
        raise CannotLowerError("it is scaled by frequency")
    if mode != _SUM and not offsets.shape[0].same_as(cotangent.shape[0]):
        raise CannotLowerError(_OWN_WAY)
    bags = _Bags.of(indices, offsets, cotangent.shape[0], padding_idx)
    cotangent = _core.widen(cotangent)
    zeros = _core.expand(like(cotangent, 0), call.shape)
    if mode == _MAX:
        places, terms = (where(equal(bags.sizes, 0), 0, it) for it in (winners, cotangent))
        return call.operand(_core.scatter(zeros, 0, places, terms, Op.add))
    terms = bags.spread(cotangent / bags.sizes if mode == _MEAN else cotangent)
    if per_sample_weights is not None:
        terms *= with_axis(where(less(bags.places, bags.count), per_sample_weights, 0), -1)
    return call.operand(_core.index_put(zeros, [indices], terms, Op.add, False))


@rule(aten._embedding_bag_per_sample_weights_backward)
def _sample_weights_backward(
    call: Call,
    cotangent: Value,
    weight: Value,
    indices: Value,
    offsets: Value,
    _owners: Value,
    _mode: int,
    padding_idx: int = -1,
) -> Value:
    bags = _Bags.of(indices, offsets, cotangent.shape[0], padding_idx)
    products = bags.spread(_core.widen(cotangent)) * _core.index(weight, [indices], False)
    sums = _core.reduce(Op.add, products, [1], False)
    return call.operand(where(less(bags.places, bags.count), sums, 0))


@rule(aten.segment_reduce.default)
def _segment_reduce(
    call: Call,
    data: Value,
    reduce: str,
    *,
    lengths: Value | None = None,
    indices: Value | None = None,
    offsets: Value | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Value:
    given = lengths if offsets is None else offsets
    axis %= data.rank
    if reduce not in _REDUCTIONS or indices is not None or given is None or given.rank != axis + 1:
        raise CannotLowerError("its arguments do not describe segments")
    count, extent = call.shape[axis], data.shape[axis]
    if offsets is None:
        offsets = padded(_core.scan(Op.add, given, -1), -1, 1, 0, 0)
        if not unsafe:
            check_all(at_most(0, given), "segment_reduce: a length is negative")
            is_whole = equal(_core.reduce(Op.add, given, [-1], False), extent)
            check_all(is_whole, "segment_reduce: the lengths do not add up to the axis")
    inner = [Size(1)] * (data.rank - axis - 1)
    places = call.graph.iota(data.shape[: axis + 1], axis)
    after = _core.search_sorted(_core.cast(offsets, DType.i64), places, True)
    after = _core.expand(_core.reshape(after, after.shape + inner), data.shape)
    # What lies before the first segment, or after the last, goes to a spare one.
    op, start = _REDUCTIONS[reduce]
    shape = call.shape
    shape[axis] = count + 2
    data = _core.widen(data)
    starts = _core.expand(like(data, start if initial is None else initial), shape)
    totals = _core.narrow(_core.scatter(starts, axis, after, data, op), axis, 1, count, 1)
    if reduce != "mean":
        return call.operand(totals)
    sizes = _core.narrow(offsets, -1, 1, count, 1) - _core.narrow(offsets, -1, 0, count, 1)
    sizes = _core.reshape(sizes, sizes.shape + inner)
    return call.operand(totals / (sizes if initial is None else apply(Op.max, sizes, 1)))
