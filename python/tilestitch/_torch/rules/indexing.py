"""Reading and writing elements at positions that come from data."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import TORCH
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply, flattened
from tilestitch._torch.rules.registry import Call, Operand, rule
from tilestitch._torch.rules.selection import positions_in

aten = torch.ops.aten

_COMBINERS = {"add": Op.add, "multiply": Op.mul}
_REDUCTIONS = {"sum": Op.add, "mean": Op.add, "prod": Op.mul, "amax": Op.max, "amin": Op.min}


def _along(x: Value, dim: int, index: Value) -> tuple[Value, list[Value | None]]:
    """x with at least one axis, and the subscripts that apply ``index`` to its axis ``dim``."""
    x = _core.reshape(x, x.shape or [Size(1)])
    return x, [*[None] * (dim % x.rank), _core.reshape(index, index.shape or [Size(1)])]


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (DType.bool, DType.u8)


@rule(aten.embedding)
def _embedding(_: Call, weight: Value, indices: Value, *__: Any) -> Value:
    return _core.embedding(weight, indices)


@rule(aten.index_select)
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _core.reshape(_core.index(*_along(x, dim, index), False), call.shape)


def _without_masks(
    x: Value, indices: list[Value | None], find_positions: Callable[[Value], Value]
) -> list[Value | None]:
    """Replaces each mask with an index for each of its axes."""
    subscripts: list[Value | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            subscripts.append(index)
            continue
        covered = x.shape[len(subscripts) :][: index.rank]
        if not 0 < index.rank == len(covered) or not all(map(Size.same_as, index.shape, covered)):
            raise CannotLowerError("the mask has another shape than the tensor")
        subscripts += _core.subscripts_at(find_positions(index))
    return subscripts


def _place_of_only_mask(indices: list[Value | None]) -> int:
    given = [place for place, index in enumerate(indices) if index is not None]
    if len(given) > 1:
        raise CannotLowerError("it mixes a mask with other indices")
    return given[0]


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    def find_positions(mask: Value) -> Value:
        return positions_in(call, mask, call.examples[0].size(_place_of_only_mask(indices)))

    return _core.index(x, _without_masks(x, indices, find_positions), True)


@rule(aten.gather.default)
def _gather(_: Call, x: Value, dim: int, index: Value, **__: Any) -> Value:
    return _core.gather(x, dim, index)


@rule(aten.index_put.default, aten._unsafe_index_put)
def _index_put(
    call: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False
) -> Value:
    values = call.operand(values)
    combine = Op.add if accumulate else None
    if not any(map(_is_mask, indices)):
        return _core.index_put(x, indices, values, combine, True)
    place = _place_of_only_mask(indices)
    mask = indices[place]
    assert mask is not None
    trailing = x.rank - place - mask.rank
    if values.rank > trailing:  # Each true element may have a value of its own.
        axis = values.rank - trailing - 1
        given = values.shape[axis]
        count = call.context.symbols.measured(_core.count_nonzero(mask), call.graph.typical(given))
        one, have, need = (call.operand(it, DType.i64) for it in (1, given, count))
        fits = apply(Op.eq, have, one) | apply(Op.eq, have, need)
        _core.check(fits, "the number of values is not that of the mask's true elements")
        places = apply(Op.min, call.graph.iota([count], 0), have - one)
        values = _core.index(values, [*[None] * axis, places], False)
        subscripts = _without_masks(x, indices, lambda flags: _core.nonzero(flags, count))
        return _core.index_put(x, subscripts, values, combine, True)
    if trailing < 0 or not all(map(Size.same_as, mask.shape, x.shape[place:])):
        raise CannotLowerError("the mask has another shape than the tensor")
    mask = _core.reshape(_core.cast(mask, DType.bool), mask.shape + [Size(1)] * trailing)
    return _core.where(mask, x + values if accumulate else values, x)


@rule(aten.put.default)
def _put(_: Call, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    combine = Op.add if accumulate else None
    flat = _core.index_put(flattened(x), [flattened(index)], flattened(source), combine, True)
    return _core.reshape(flat, x.shape)


def _index_update(
    combine: Op | None,
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    *,
    alpha: Operand = 1,
) -> Value:
    updates = source if alpha == 1 else source * call.operand(alpha)
    return _core.reshape(
        _core.index_put(*_along(x, dim, index), updates, combine, False), call.shape
    )


rule(aten.index_add.default)(functools.partial(_index_update, Op.add))
rule(aten.index_copy.default)(functools.partial(_index_update, None))


@rule(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter(
    call: Call, x: Value, dim: int, index: Value, src: Operand, *, reduce: str | None = None
) -> Value:
    return _core.scatter(x, dim, index, call.operand(src), _COMBINERS[reduce] if reduce else None)


rule(aten.scatter_add.default)(functools.partial(_scatter, reduce="add"))


def _scatter_update(
    combine: Op | None, _: Call, x: Value, dim: int, index: Value, src: Value
) -> Value:
    return _core.scatter(x, dim, index, src, combine)


def _reduce_into(
    update: Callable[..., Value],
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    src: Value,
    reduce: str,
    include_self: bool = True,
) -> Value:
    def put(base: Value, updates: Value, combine: Op | None) -> Value:
        return update(combine, call, base, dim, index, updates)

    op = _REDUCTIONS[reduce]
    if not include_self:
        x = put(x, _core.identity_like(x, op), None)
    total = put(x, src, op)
    if reduce != "mean":
        return total
    one = call.operand(1, DType.i64)
    counts = put(_core.expand(call.operand(include_self, DType.i64), x.shape), one, Op.add)
    divisor = call.operand(apply(Op.max, counts, one))
    is_float = TORCH[call.dtype].is_floating_point
    return total / divisor if is_float else _core.floor_divide(total, divisor)


rule(aten.scatter_reduce.two)(functools.partial(_reduce_into, _scatter_update))
rule(aten.index_reduce.default)(functools.partial(_reduce_into, _index_update))
