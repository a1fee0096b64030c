"""Resizing with a filter that widens as the image shrinks, one axis after the other."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import TORCH
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply, equal, less, like, magnitude, where, with_axis
from tilestitch._torch.rules.registry import Call, rule


def _triangle(distance: Value) -> Value:
    return 1 - distance


def _cubic(distance: Value) -> Value:
    """Keys' kernel with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    return where(less(distance, 1), near, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2)


def _lanczos(distance: Value) -> Value:
    angle = distance * math.pi
    lobes = 3 * apply(Op.sin, angle) * apply(Op.sin, angle / 3) / (angle * angle)
    return where(equal(distance, 0), 1, lobes)


@dataclass(frozen=True)
class _Filter:
    radius: int
    weight_at: Callable[[Value], Value]


@dataclass(frozen=True)
class _Taps:
    """What each position of a resized axis reads, as [taps, positions, later axes...]."""

    places: Value
    weights: Value
    is_read: Value

    def weighted(self, x: Value) -> Value:
        return where(self.is_read, x * self.weights, 0)


def _taps(
    kind: _Filter, x: Value, axis: int, size: Size, count: Size, aligns: bool, factor: float | None
) -> _Taps:
    spans = (size - 1, (count - 1).max(1)) if aligns else (size, count)
    step = like(x, spans[0]) / like(x, spans[1])
    reach = ((spans[0] * kind.radius + spans[1] - 1) // spans[1]).max(kind.radius)
    if aligns:
        step = where(equal(like(x, count), 1), 0, step)
    elif factor is not None and factor > 0:
        step = where(equal(like(x, count), size), 1, like(x, 1 / factor))
        reach = Size(math.ceil(kind.radius * max(1 / factor, 1)))
    tap, position = (x.graph.iota([reach * 2 + 1, count], it) for it in (0, 1))
    width = apply(Op.max, step, 1)
    centre = step * (_core.cast(position, x.dtype) + 0.5)
    first, end = (
        _core.cast(centre + it * width + 0.5, DType.i64) for it in (-kind.radius, kind.radius)
    )
    places = apply(Op.max, first, 0) + tap
    is_read = less(places, apply(Op.min, end, size))
    distance = magnitude((_core.cast(places, x.dtype) - centre + 0.5) / width)
    weights = where(is_read & less(distance, kind.radius), kind.weight_at(distance), 0)
    sums = _core.reduce(Op.add, weights, [0], True)
    weights /= where(equal(sums, 0), 1, sums)
    shape = weights.shape + [Size(1)] * (x.rank - 1 - axis)
    places = apply(Op.min, places, size - 1)
    return _Taps(places, _core.reshape(weights, shape), _core.reshape(is_read, shape))


def _resize(
    kind: _Filter, call: Call, x: Value, _: object, aligns: bool, *factors: float | None
) -> Value:
    if not TORCH[x.dtype].is_floating_point:
        raise CannotLowerError("PyTorch resizes bytes in a fixed point of its own")
    x = _core.widen(x)
    # The rows go first, since whole vectors of them are read at once.
    for axis, factor in zip((2, 3), (*factors, None, None), strict=False):
        size, count = x.shape[axis], call.shape[axis]
        if not size.same_as(count):
            taps = _taps(kind, x, axis, size, count, aligns, factor)
            read = _core.index(x, [*[None] * axis, taps.places], False)
            x = _core.reduce(Op.add, taps.weighted(read), [axis], False)
    return call.operand(x)


def _resize_backward(
    kind: _Filter, call: Call, x: Value, _: object, __: object, aligns: bool, *factors: float | None
) -> Value:
    x = _core.widen(x)
    for axis, factor in reversed([*zip((2, 3), (*factors, None, None), strict=False)]):
        size, count = call.shape[axis], x.shape[axis]
        if not size.same_as(count):
            taps = _taps(kind, x, axis, size, count, aligns, factor)
            zeros = _core.expand(like(x, 0), [*x.shape[:axis], size, *x.shape[axis + 1 :]])
            terms = taps.weighted(with_axis(x, axis))
            x = _core.index_put(zeros, [*[None] * axis, taps.places], terms, Op.add, False)
    return call.operand(x)


_FILTERS = {
    "bilinear": _Filter(1, _triangle),
    "bicubic": _Filter(2, _cubic),
    "lanczos": _Filter(3, _lanczos),
}
for _name, _kind in _FILTERS.items():
    rule(f"aten._upsample_{_name}2d_aa.default")(functools.partial(_resize, _kind))
    rule(f"aten._upsample_{_name}2d_aa_backward.default")(
        functools.partial(_resize_backward, _kind)
    )
