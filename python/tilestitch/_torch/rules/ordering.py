"""Medians and their kin, distinct elements, and searches in sorted rows."""

import functools
import math
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import TORCH, our_dtype
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import (
    apply,
    at_most,
    equal,
    flattened,
    is_nan,
    less,
    like,
    magnitude,
    padded,
    places_along,
    where,
    with_axis,
)
from tilestitch._torch.rules.registry import Call, Extent, Operand, rule

aten = torch.ops.aten

#: A longer row is searched sooner than it is sorted.
_LONGEST_SORTED = 64


def _count(flags: Value) -> Value:
    return _core.reduce(Op.add, flags, [-1], True)


def _keys(x: Value) -> Value:
    """Integers that sort as x does, of 32 bits if those are enough."""
    dtype = DType.i64 if TORCH[x.dtype].itemsize == 8 else DType.i32
    if not TORCH[x.dtype].is_floating_point:
        return _core.cast(x, dtype)
    size = _core.bit_cast(magnitude(_core.widen(x)), dtype)
    return where(is_nan(x), torch.iinfo(TORCH[dtype]).max, where(less(x, 0), -size, size))


def _position_of_rank(rows: Value, rank: Value) -> Value:
    """Where the element lies that a stable sort would put at ``rank``.

    In a long row, each bit of its key takes one pass, which counts the elements below a guess.
    """
    length, graph = rows.shape[-1], rows.graph
    if length.provably_at_most(_LONGEST_SORTED) and Size(1).provably_at_most(length):
        return _core.gather(_core.sort_order(rows, -1, False, length), -1, rank)
    keys = _keys(rows)
    limits = torch.iinfo(TORCH[keys.dtype])
    loop = _core.CountedLoop(graph, limits.bits, is_reversed=True)
    found = loop.read(_core.expand(like(keys, limits.min), rank.shape))
    guess = apply(Op.bit_xor, found, apply(Op.shift_left, 1, _core.cast(loop.position, keys.dtype)))
    is_reached = at_most(_count(less(loop.read(keys), guess)), loop.read(rank))
    loop.carry(found, where(is_reached, guess, found))
    (key,) = loop.run()
    among_equals = rank - _count(less(keys, key))
    return _count(at_most(_core.scan(Op.add, equal(keys, key), -1), among_equals))


def _rows(call: Call, x: Value, dim: int) -> Value:
    """x with that axis last."""
    if x.rank == 0:
        return flattened(x)
    if not Size(1).provably_at_most(x.shape[dim]):
        call.expect_at_most(1, x.shape[dim], "there is no element to choose along the axis")
    return _core.permute(x, sorted(range(x.rank), key=lambda axis: axis == dim % x.rank))


def _chosen(call: Call, rows: Value, positions: Value) -> list[Value]:
    return [_core.reshape(it, call.shape) for it in (_core.gather(rows, -1, positions), positions)]


def _position_of_median(rows: Value, skips_nan: bool) -> Value:
    numbers = _count(~is_nan(rows))
    position = _position_of_rank(rows, apply(Op.shift_right, apply(Op.max, numbers - 1, 0), 1))
    if skips_nan:
        return position
    places = where(is_nan(rows), places_along(rows, -1), rows.shape[-1])
    return where(less(numbers, rows.shape[-1]), _core.reduce(Op.min, places, [-1], True), position)


def _median_along(
    skips_nan: bool, call: Call, x: Value, dim: int, keepdim: bool = False
) -> list[Value]:
    del keepdim
    rows = _rows(call, x, dim)
    return _chosen(call, rows, _position_of_median(rows, skips_nan))


def _median(skips_nan: bool, call: Call, x: Value) -> Value:
    """That of no elements is NaN."""
    row = flattened(x)
    (length,) = row.shape
    if length.same_as(0) or call.context.symbols.may_be_zero_unseen(length):
        fill = math.nan if TORCH[x.dtype].is_floating_point else torch.iinfo(TORCH[x.dtype]).min
        row = padded(row, 0, 0, Size(1) - length.min(1), fill)
    return _chosen(call, row, _position_of_median(row, skips_nan))[0]


rule(aten.median.default)(functools.partial(_median, False))
rule(aten.nanmedian.default)(functools.partial(_median, True))
rule(aten.median.dim)(functools.partial(_median_along, False))
rule(aten.nanmedian.dim)(functools.partial(_median_along, True))


@rule(aten.kthvalue.default)
def _kth_value(
    call: Call, x: Value, k: Extent, dim: int = -1, keepdim: bool = False
) -> list[Value]:
    del keepdim
    rows = _rows(call, x, dim)
    for low, high in ((1, k), (k, rows.shape[-1])):
        call.expect_at_most(low, high, "kthvalue: k is out of range")
    rank = _core.expand(call.operand(k, DType.i64) - 1, [*rows.shape[:-1], 1])
    return _chosen(call, rows, _position_of_rank(rows, rank))


@rule(aten.mode.default)
def _mode(call: Call, x: Value, dim: int = -1, keepdim: bool = False) -> list[Value]:
    """The least of the most frequent elements, and the last place that has it."""
    del keepdim
    rows = _rows(call, x, dim)
    ordered, order = _core.top_k(rows, -1, False, rows.shape[-1])
    places = places_along(rows, -1)
    repeats = equal(ordered, _core.gather(ordered, -1, apply(Op.max, places - 1, 0)))
    lengths = places - _core.scan(Op.max, where(repeats, 0, places), -1)
    return _chosen(
        call, rows, _core.gather(order, -1, _core.position_of(Op.max, lengths, -1, True))
    )


def _distinct(call: Call, x: Value, dim: int | None, sorts: bool) -> list[Value | None]:
    """The distinct elements or slices, which of those each of x's is, and how often each occurs."""
    if dim is None:
        x, dim = flattened(x), 0
    if call.examples[0].dim() != x.rank:
        raise CannotLowerError("PyTorch predicts a wrong shape for dim=-1")
    count = x.shape[dim]
    moved = _core.permute(x, sorted(range(x.rank), key=lambda axis: axis != dim % x.rank))
    width = _core.element_count(moved.shape[1:])
    if width.same_as(0):
        raise CannotLowerError("its slices are empty")
    rows = _core.reshape(moved, [count, width])
    order = _core.order_of_rows(rows) if sorts else call.graph.iota([count], 0)
    starts = _core.starts_of_runs(_core.index(rows, [order], False))
    distinct = call.measured(call.examples[0].size(dim), starts)
    firsts, *others = _core.runs_of(order, starts, distinct)
    results: list[Value | None] = [_core.index(x, [*[None] * (dim % x.rank), firsts], False)]
    for value, example in zip(others, call.examples[1:], strict=False):
        shape = call.shape_of(example)
        is_wanted = not _core.element_count(shape).same_as(0)
        results.append(_core.reshape(value, shape) if is_wanted else call.zeros(example))
    return results


@rule(aten._unique.default, aten._unique2.default)
def _unique(call: Call, x: Value, *_: Any) -> list[Value | None]:
    return _distinct(call, x, None, sorts=True)


@rule(aten.unique_dim.default)
def _unique_along(call: Call, x: Value, dim: int, *_: Any) -> list[Value | None]:
    return _distinct(call, x, dim, sorts=True)


@rule(aten.unique_consecutive.default)
def _unique_consecutive(
    call: Call, x: Value, _: bool = False, __: bool = False, dim: int | None = None
) -> list[Value | None]:
    return _distinct(call, x, dim, sorts=False)


def _search(call: Call, ordered: Value, x: Operand, counts_equal: bool) -> Value:
    dtype = our_dtype(call.promoted_type())
    values = call.operand(x, dtype)
    if values.rank == 0:
        values = with_axis(values, 0)
    found = _core.search_sorted(call.operand(ordered, dtype), values, counts_equal)
    return call.operand(_core.reshape(found, call.shape))


@rule(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _search_sorted(
    call: Call,
    ordered: Value,
    x: Operand,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    **_: Any,
) -> Value:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise CannotLowerError(f"its side cannot be '{side}'")
    ordered = ordered if sorter is None else _core.gather(ordered, -1, sorter)
    return _search(call, ordered, x, right or side == "right")


@rule(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(call: Call, x: Operand, bounds: Value, *, right: bool = False, **_: Any) -> Value:
    return _search(call, bounds, x, right)
