"""Shorthand for building the IR."""

import functools
import operator
from collections.abc import Iterable

from tilestitch import _core
from tilestitch._core import Op, Size, Value

_Term = Value | Size | int | float


def like(model: Value, x: _Term) -> Value:
    """A scalar gets the dtype of ``model``, and a tensor stays as it is."""
    if isinstance(x, Size):
        return _core.cast(model.graph.size_value(x), model.dtype)
    return x if isinstance(x, Value) else model.graph.literal(x, model.dtype)


def _as_values(*operands: _Term) -> list[Value]:
    model = next(it for it in operands if isinstance(it, Value))
    return [like(model, it) for it in operands]


def apply(op: Op, *operands: _Term) -> Value:
    return _core.elementwise(op, _as_values(*operands))


def where(condition: Value, chosen: _Term, otherwise: _Term) -> Value:
    return _core.where(condition, *_as_values(chosen, otherwise))


equal = functools.partial(apply, Op.eq)
less = functools.partial(apply, Op.lt)
at_most = functools.partial(apply, Op.le)
magnitude = functools.partial(apply, Op.abs)


def is_nan(x: Value) -> Value:
    return apply(Op.ne, x, x)


def total(terms: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def check_all(holds: Value, message: str) -> None:
    _core.check(_core.reduce(Op.bit_and, holds, list(range(holds.rank)), False), message)


def flattened(x: Value) -> Value:
    return _core.reshape(x, [_core.element_count(x.shape)])


def with_axis(x: Value, axis: int) -> Value:
    """``unsqueeze``."""
    axis %= x.rank + 1
    return _core.reshape(x, [*x.shape[:axis], Size(1), *x.shape[axis:]])


def picked(x: Value, axis: int, index: Size | int) -> Value:
    """``select``."""
    shape = x.shape
    del shape[axis]
    return _core.reshape(_core.narrow(x, axis, index, 1, 1), shape)


def places_along(x: Value, axis: int) -> Value:
    return x.graph.iota(x.shape, axis % x.rank)


def padded(x: Value, axis: int, before: Size | int, after: Size | int, fill: float) -> Value:
    low: list[Size | int] = [0] * x.rank
    high = low.copy()
    low[axis], high[axis] = before, after
    return _core.pad(x, low, high, fill)
