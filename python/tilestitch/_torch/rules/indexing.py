"""Reading and writing elements at positions that come from data."""

import functools
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.rules.registry import Call, CannotLowerError, Operand, rule

aten = torch.ops.aten

_COMBINERS = {"add": Op.add, "multiply": Op.mul}


def _along(x: Value, dim: int, index: Value) -> tuple[Value, list[Value | None]]:
    """x with at least one axis, and the subscripts that apply ``index`` to its axis ``dim``."""
    x = _core.reshape(x, x.shape or [Size(1)])
    return x, [*[None] * (dim % x.rank), _core.reshape(index, index.shape or [Size(1)])]


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (DType.bool, DType.u8)


@rule(aten.embedding)
def _embedding(_: Call, weight: Value, indices: Value, *__: Any) -> Value:
    return _core.index(weight, [indices], False)


@rule(aten.index_select)
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _core.reshape(_core.index(*_along(x, dim, index), False), call.shape)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(_: Call, x: Value, indices: list[Value | None]) -> Value:
    if any(map(_is_mask, indices)):
        raise CannotLowerError("a mask selects a number of elements that depends on data")
    return _core.index(x, indices, True)


@rule(aten.gather.default)
def _gather(_: Call, x: Value, dim: int, index: Value, **__: Any) -> Value:
    return _core.gather(x, dim, index)


@rule(aten.index_put.default, aten._unsafe_index_put)
def _index_put(
    call: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False
) -> Value:
    values = call.operand(values)
    if not any(map(_is_mask, indices)):
        return _core.index_put(x, indices, values, Op.add if accumulate else None, True)
    mask = indices[0]
    if mask is None or len(indices) > 1 or values.rank > 0:
        raise CannotLowerError("a mask selects a number of elements that depends on data")
    if not all(map(Size.same_as, mask.shape, x.shape)):
        raise CannotLowerError("the mask has another shape than the tensor")
    mask = _core.reshape(
        _core.cast(mask, DType.bool), mask.shape + [Size(1)] * (x.rank - mask.rank)
    )
    return _core.where(mask, x + values if accumulate else values, x)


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
