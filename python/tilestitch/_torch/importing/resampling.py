"""Interpolation, spelled so that infinities and NaN come out as in eager's CPU kernels."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2
#: The largest sum of a result's height and width that eager counts as small.
_SMALL_IMAGE = 128

#: Along one axis, the positions that are read, each with its weight.
Taps = list[tuple[Tensor, Tensor]]


def _total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _holds(places: Tensor, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Tensor:
    """Compares two sizes at run time, where a guard would cost another compilation."""
    result: Tensor = relation(places.new_full((), left, dtype=torch.int64), right)
    return result


def _numbered(x: Tensor, axis: int, count: Any) -> Tensor:
    return torch.arange(count, device=x.device).view(-1, *[1] * (x.dim() - 1 - axis))


def _sources(places: Tensor, size: Any, aligns: bool, scale: float | None) -> Tensor:
    """Where the places of a result lie in an axis of the image."""
    count = places.shape[0]
    if aligns:
        sources: Tensor = places * ((size - 1.0) / (count - 1.0) if count > 1 else 0)
        return sources
    step = 1.0 / scale if scale is not None and scale > 0 else size / count
    return step * (places + 0.5) - 0.5


def _blend(x: Tensor, axes: list[Taps]) -> Tensor:
    """The last axis is summed first. Unless most rows are skipped, it gets a pass of its own."""
    skips_rows = any(
        statically_known_true(taps[0][0].shape[0] * len(taps) < x.shape[axis])
        for axis, taps in enumerate(axes[:-1], 2)
    )
    if not skips_rows:
        for axis, taps in reversed(list(enumerate(axes, 2))):
            x = _total(
                aten._unsafe_index(x, [*[None] * axis, place.flatten()]) * weight
                for place, weight in taps
            )
        return x

    def at(chosen: list[Tensor]) -> Tensor:
        if len(chosen) == len(axes):
            corner: Tensor = aten._unsafe_index(x, [None, None, *chosen])
            return corner
        return _total(at([*chosen, place]) * weight for place, weight in axes[len(chosen)])

    return at([])


def _linear_taps(x: Tensor, axis: int, count: Any, aligns: bool, scale: float | None) -> Taps:
    size = x.shape[axis]
    own = _numbered(x, axis, count)
    places = own.to(x.dtype)
    if statically_known_true(count == size):
        return [(own, torch.ones_like(places)), (own, torch.zeros_like(places))]
    places = _sources(places, size, aligns, scale).clamp(min=0)
    low = places.long().clamp(max=size - 1)
    share = (places - low).clamp(0, 1)
    high = (low + 1).clamp(max=size - 1)
    if not statically_known_true(count != size):
        is_kept = _holds(own, operator.eq, count, size)
        low, high = (torch.where(is_kept, own, it) for it in (low, high))
        share = torch.where(is_kept, 0, share)
    return [(low, 1 - share), (high, share)]


def interpolate_linearly(
    image: Tensor, sizes: Sequence[Any], aligns: bool, scales: Sequence[float | None]
) -> Tensor:
    """A weighted sum. PyTorch's ``a + (b - a) * t`` makes NaN of an infinity."""
    wide = get_computation_dtype(image.dtype) if image.is_floating_point() else torch.float32
    x = image.to(wide)
    axes = [
        _linear_taps(x, axis, count, aligns, scale)
        for axis, (count, scale) in enumerate(zip(sizes, scales, strict=True), 2)
    ]
    result = _blend(x, axes)
    result = result if image.is_floating_point() else result.round()
    return result.to(image.dtype).contiguous(memory_format=suggest_memory_format(image))


def interpolate_cubically(
    original: Callable[..., Tensor],
    image: Tensor,
    sizes: Sequence[Any],
    aligns: bool,
    *scales: float | None,
) -> Tensor:
    """PyTorch's decomposition looks up sixteen pixels for each result."""
    if not image.is_floating_point():
        return original(image, sizes, aligns, *scales)
    x = image.to(get_computation_dtype(image.dtype))

    def taps(axis: int, count: Any, scale: float | None) -> Taps:
        places = _sources(_numbered(x, axis, count).to(x.dtype), x.shape[axis], aligns, scale)
        low = places.floor()
        weights = enumerate(_cubic_weights((places - low).clamp(0, 1)), -1)
        return [((low.long() + i).clamp(0, x.shape[axis] - 1), weight) for i, weight in weights]

    result = _blend(x, [*map(taps, (2, 3), sizes, (*scales, None, None))])
    return result.to(image.dtype).contiguous(memory_format=suggest_memory_format(image))


def nearest_places(
    original: Callable[..., list[Tensor]],
    x: Tensor,
    sizes: Sequence[Any],
    scales: Sequence[float | None],
    exact: bool = False,
) -> list[Tensor]:
    """Eager's channels-last kernel ignores the scale of an axis whose size is kept or doubled.

    It takes channels-last inputs of more than three channels, and all small images.
    """
    places = original(x, sizes, scales, exact=exact)
    # With these factors nothing is rounded. A view of positions makes the lookup a plain view too.
    for axis, factor in itertools.product(range(len(sizes)), (1, 2, 4, 8)):
        size = x.shape[2 + axis]
        if scales[axis] in (None, factor) and statically_known_true(sizes[axis] == factor * size):
            repeated = torch.arange(size, device=x.device)[:, None].expand(size, factor)
            places[axis] = repeated.reshape(places[axis].shape)
    if exact or len(sizes) == 1:
        return places
    order = torch.channels_last if len(sizes) == 2 else torch.channels_last_3d
    for axis, factor in itertools.product(range(len(sizes)), (1, 2)):
        scaled, count, multiple = places[axis], sizes[axis], factor * x.shape[2 + axis]
        if scales[axis] in (None, factor) or statically_known_true(count != multiple):
            continue
        is_taken = _holds(scaled, operator.gt, x.shape[1], 3) & x.is_contiguous(memory_format=order)
        if len(sizes) == 2:
            is_taken = is_taken | _holds(scaled, operator.le, sum(sizes), _SMALL_IMAGE)
        plain = torch.arange(count, device=x.device).view(scaled.shape) // factor
        is_plain = is_taken & _holds(scaled, operator.eq, count, multiple)
        places[axis] = torch.where(is_plain, plain, scaled)
    return places


def _padded(place: Tensor, size: Any, padding: int, aligns: bool) -> Tensor:
    """Brings a position into the image. NaN goes to its start."""
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        start, period = (0.0, 2 * (size - 1)) if aligns else (-0.5, 2 * size)
        distance = (place - start).abs()
        distance = distance - (distance / period).trunc() * period
        place = torch.minimum(distance, period - distance) + start
    return torch.where(place > 0, place, 0).clamp(max=size - 1)


def _cubic_weights(share: Tensor) -> list[Tensor]:
    """Keys' kernel with a = -0.75, at the four nearest positions."""

    def near(it: Tensor) -> Tensor:
        return (1.25 * it - 2.25) * it * it + 1

    def far(it: Tensor) -> Tensor:
        return ((-0.75 * it + 3.75) * it - 6) * it + 3

    return [far(share + 1), near(share), near(1 - share), far(2 - share)]


def _grid_taps(unit: Tensor, size: Any, mode: int, padding: int, aligns: bool) -> Taps:
    place = (unit + 1) * ((size - 1) / 2) if aligns else (unit + 1) * (size / 2) - 0.5
    if mode == _NEAREST:
        return [(_padded(place, size, padding, aligns).round(), torch.ones_like(place))]
    if mode == _BILINEAR:
        place = _padded(place, size, padding, aligns)
        low = place.floor()
        return [(low, 1 - (place - low)), (low + 1, place - low)]
    low = place.floor()
    weights = enumerate(_cubic_weights(place - low), -1)
    return [(_padded(low + i, size, padding, aligns), weight) for i, weight in weights]


def sample_grid(
    image: Tensor, grid: Tensor, mode: int = 0, padding: int = 0, aligns: bool = False
) -> Tensor:
    """Outside the image the element is zero, where PyTorch's decomposition zeroes the weight."""
    x, grid = (it.to(get_computation_dtype(image.dtype)) for it in (image, grid))
    batch, channels, *sizes = x.shape
    images = torch.arange(batch, device=x.device).view(-1, 1, *[1] * len(sizes))
    planes = torch.arange(channels, device=x.device).view(-1, *[1] * len(sizes))

    def located(axis: int, size: Any) -> list[tuple[Tensor, Tensor, Tensor]]:
        found = []
        for place, weight in _grid_taps(grid[:, None, ..., -1 - axis], size, mode, padding, aligns):
            is_inside = (place >= 0) & (place < size)
            found.append((torch.where(is_inside, place, 0).long(), is_inside, weight))
        return found

    terms = []
    for corner in itertools.product(*itertools.starmap(located, enumerate(sizes))):
        places, insides, weights = zip(*corner, strict=True)
        element = aten._unsafe_index(x, [images, planes, *places])
        is_inside = functools.reduce(operator.and_, insides)
        weight = functools.reduce(operator.mul, weights)
        if len(sizes) == 3:  # That kernel leaves out the whole term, even if its weight is NaN.
            weight = torch.where(is_inside, weight, 0)
        terms.append(torch.where(is_inside, element, 0) * weight)
    return _total(terms).to(image.dtype).contiguous()
