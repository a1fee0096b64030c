"""Operators that only rearrange elements.

Most take their result's shape from PyTorch, whose guards can make it simpler: the length of
``x[:n]`` is ``n``, where by itself it would be the least of ``n`` and ``len(x)``.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilestitch import _core
from tilestitch._core import Size, Value
from tilestitch._torch.common import host
from tilestitch._torch.common.aliasing import is_reinterpreted, memory_order, overlaps_itself
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules.registry import Call, Extent, as_size, rule

aten = torch.ops.aten

_UPDATES = (
    aten.copy,
    aten.select_scatter,
    aten.slice_scatter,
    aten.as_strided_scatter,
    aten.diagonal_scatter,
)


@rule(
    *(aten.view.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze),
    *(aten.alias, aten.detach),
)
def _reshape(call: Call, x: Value, *_: Any) -> Value:
    shape = call.shape
    try:
        return _core.reshape(x, shape)
    except _core.UserError:  # Only a guard makes the two counts equal.
        counts = [_core.element_count(it) for it in (x.shape, shape)]
        flat = call.context.conformed(_core.reshape(x, counts[:1]), counts[1:])
        return _core.reshape(flat, shape)


@rule(aten.expand)
def _expand(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return _core.expand(x, call.shape)


@rule(aten.permute)
def _permute(_: Call, x: Value, dims: list[int]) -> Value:
    return _core.permute(x, dims)


@rule(aten.t, aten.transpose.int)
def _transpose(_: Call, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    return _core.transpose(x, dim0, dim1)


@rule(aten.flip)
def _flip(_: Call, x: Value, dims: list[int]) -> Value:
    return _core.flip(x, dims)


#: A start, a length and a step along an axis.
_Piece = tuple[Size, Size, Size]


def _pieced(x: Value, pieces: dict[int, list[_Piece]]) -> Value:
    """Joins pieces of x along several axes, where PyTorch's expansions look up every element."""
    if not pieces:
        return x
    (axis, along), *others = pieces.items()
    along = [it for it in along if not it[1].same_as(Size(0))] or along[:1]
    return _core.concat([_pieced(_core.narrow(x, axis, *it), dict(others)) for it in along], axis)


@rule(aten.roll.default)
def _roll(call: Call, x: Value, shifts: list[Extent], dims: Sequence[int] = ()) -> Value:
    if not dims:
        x, dims = _core.reshape(x, [_core.element_count(x.shape)]), [0]
    totals: dict[int, Size] = {}
    for shift, dim in zip(shifts, dims, strict=True):
        totals[dim % x.rank] = totals.get(dim % x.rank, Size(0)) + as_size(shift)

    def halves(extent: Size, shift: Size) -> list[_Piece]:
        moved = (shift % extent.max(Size(1))).min(extent)
        return [(extent - moved, moved, Size(1)), (Size(0), extent - moved, Size(1))]

    rolled = _pieced(x, {axis: halves(x.shape[axis], it) for axis, it in totals.items()})
    return _core.reshape(rolled, call.shape)


def _shuffle(call: Call, x: Value, last: list[Size], order: list[int]) -> Value:
    """Splits the last three axes into five, and reorders those."""
    leading = x.rank - 3
    split = _core.reshape(x, x.shape[:leading] + last)
    axes = [*range(leading), *(leading + axis for axis in order)]
    return _core.reshape(_core.permute(split, axes), call.shape)


@rule(aten.pixel_shuffle)
def _pixel_shuffle(call: Call, x: Value, factor: int) -> Value:
    last = [call.shape[-3], Size(factor), Size(factor), *x.shape[-2:]]
    return _shuffle(call, x, last, [0, 3, 1, 4, 2])


@rule(aten.pixel_unshuffle)
def _pixel_unshuffle(call: Call, x: Value, factor: int) -> Value:
    last = [x.shape[-3], call.shape[-2], Size(factor), call.shape[-1], Size(factor)]
    return _shuffle(call, x, last, [0, 2, 4, 1, 3])


@rule(aten.repeat)
def _repeat(_: Call, x: Value, repeats: list[Extent]) -> Value:
    return _core.tile(x, [*map(as_size, repeats)])


def _define_offset(call: Call, dim: int, start: Size) -> None:
    """Where a view starts in memory is a new symbol to PyTorch, if that depends on data."""
    base, symbols = call.argument_example(0), call.context.symbols
    offset, stride = symbols.size(base.storage_offset()), symbols.size(base.stride(dim))
    if offset is not None and stride is not None:
        symbols.define(call.examples[0].storage_offset(), offset + start * stride)


@rule(aten.slice.Tensor)
def _slice(
    call: Call,
    x: Value,
    dim: int = 0,
    start: Extent | None = None,
    end: Extent | None = None,
    step: Extent = 1,
) -> Value:
    extent, begin, step = x.shape[dim], as_size(start or 0), as_size(step)
    first = _core.slice_start(begin, step, extent)
    view, symbols = call.examples[0], call.context.symbols
    if symbols.shape([view.size(dim), view.storage_offset()]) is None:
        stop = as_size(sys.maxsize if end is None else end)
        symbols.define(view.size(dim), _core.slice_length(begin, stop, step, extent))
        _define_offset(call, dim, first)
    length = call.shape[dim]
    # A slice that is not empty starts inside its axis, so its start needs no clamping.
    is_inside = isinstance(start, int) and start >= 0 and not length.same_as(Size(0))
    return _core.narrow(x, dim, begin if is_inside else first, length, step)


@rule(aten.select.int)
def _select(call: Call, x: Value, dim: int, index: Extent) -> Value:
    start = _core.from_start(as_size(index), x.shape[dim])
    _define_offset(call, dim, start)
    return _core.reshape(_core.narrow(x, dim, start, Size(1), Size(1)), call.shape)


@rule(aten.split.Tensor, aten.split_with_sizes)
def _split(call: Call, x: Value, _: Any, dim: int = 0) -> list[Value]:
    parts, start = [], Size(0)
    for example in call.examples:
        length = call.shape_of(example)[dim]
        parts.append(_core.narrow(x, dim, start, length, Size(1)))
        start += length
    return parts


@rule(aten.cat)
def _cat(call: Call, tensors: list[Value], dim: int = 0) -> Value:
    # PyTorch lets a tensor of shape [0] stand among those of any shape.
    parts = [call.operand(x) for x in tensors if x.rank == len(call.shape)]
    return _core.concat(parts, dim)


def borders_of(x: Value, pad: list[Extent]) -> tuple[list[Size], list[Size]]:
    """The amounts before and after each axis. PyTorch lists them in pairs, from the last axis."""
    amounts = [as_size(each) for each in pad] + [Size(0)] * (2 * x.rank - len(pad))
    return amounts[0::2][::-1], amounts[1::2][::-1]


@rule(aten.constant_pad_nd)
def _pad(_: Call, x: Value, pad: list[Extent], value: float = 0) -> Value:
    return _core.pad(x, *borders_of(x, pad), value + 0)


@rule(aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default)
def _reflect(call: Call, x: Value, pad: list[Extent]) -> Value:
    def mirrored(extent: Size, before: Size, after: Size) -> list[_Piece]:
        before, after, back = before.max(Size(0)), after.max(Size(0)), Size(-1)
        return [(before, before, back), (Size(0), extent, Size(1)), (extent - Size(2), after, back)]

    befores, afters = borders_of(x, pad)
    axes = range(x.rank - len(pad) // 2, x.rank)
    x = _pieced(x, {it: mirrored(x.shape[it], befores[it], afters[it]) for it in axes})
    for axis in axes:  # A negative amount cuts elements off.
        start = (Size(0) - befores[axis]).max(Size(0))
        x = _core.narrow(x, axis, start, call.shape[axis], Size(1))
    return x


def _overlay(call: Call, x: Value, part: Value, dim: int, start: Size, step: Size) -> Value:
    """x, with ``part`` in place of the slice that starts at ``start``."""
    if overlaps_itself(call.examples[0]):
        raise CannotLowerError("elements of its result share memory")
    in_place = call.context.is_updated(call.node.all_input_nodes[0])
    return _core.update_slice(x, part, dim, start, in_place, step)


@rule(aten.slice_scatter)
def _slice_scatter(
    call: Call,
    x: Value,
    src: Value,
    dim: int = 0,
    start: Extent | None = None,
    end: Extent | None = None,
    step: Extent = 1,
) -> Value:
    del end
    first = _core.slice_start(as_size(start or 0), as_size(step), x.shape[dim])
    return _overlay(call, x, call.operand(src), dim, first, as_size(step))


@rule(aten.select_scatter)
def _select_scatter(call: Call, x: Value, src: Value, dim: int, index: Extent) -> Value:
    shape = x.shape
    shape[dim] = Size(1)
    part = _core.reshape(call.operand(src), shape)
    return _overlay(call, x, part, dim, _core.from_start(as_size(index), x.shape[dim]), Size(1))


def _strided(x: Value, shape: list[Size], strides: Sequence[Extent], offset: Extent) -> Value:
    return _core.strided(x, shape, [as_size(stride) for stride in strides], as_size(offset))


@rule(aten.unfold)
def _unfold(call: Call, x: Value, dimension: int, _: int, step: int) -> Value:
    if x.rank == 0:
        return _core.expand(x, call.shape)
    strides = _core.contiguous_strides(x.shape)
    strides.append(strides[dimension])
    strides[dimension % x.rank] *= Size(step)
    return _strided(x, call.shape, strides, 0)


def _diagonal_of(x: Value, shape: list[Size], offset: int, dim1: int, dim2: int) -> Value:
    strides = _core.contiguous_strides(x.shape)
    start = strides[dim2 if offset > 0 else dim1] * Size(abs(offset))
    others = [s for axis, s in enumerate(strides) if axis not in (dim1 % x.rank, dim2 % x.rank)]
    return _strided(x, shape, [*others, strides[dim1] + strides[dim2]], start)


@rule(aten.diagonal.default)
def _diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return _diagonal_of(x, call.shape, offset, dim1, dim2)


@rule(aten.diagonal_scatter)
def _diagonal_scatter(
    call: Call, x: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    if overlaps_itself(call.examples[0]):
        raise CannotLowerError("elements of its result share memory")
    flat = _core.reshape(x, [_core.element_count(x.shape)])
    everywhere = _core.reshape(call.graph.iota(flat.shape, 0), x.shape)
    places = _diagonal_of(everywhere, src.shape, offset, dim1, dim2)
    return _core.reshape(_core.index_put(flat, [places], call.operand(src), None, False), x.shape)


def _memory_under(call: Call, base: Node) -> tuple[Value, list[int]]:
    """The elements of ``base`` in the order in which eager PyTorch would store them."""
    if is_reinterpreted(call.examples[0], base.meta["val"]):
        raise CannotLowerError("its operand is a view as another dtype")
    order = memory_order(base.meta["val"])
    # An updated tensor keeps the storage offset of the original, though its example does not.
    origin = base
    while getattr(origin.target, "overloadpacket", None) in _UPDATES:
        origin = origin.all_input_nodes[0]
    if order is None or not statically_known_true(origin.meta["val"].storage_offset() == 0):
        raise CannotLowerError("it looks at memory outside its operand")
    if origin.op == "placeholder":
        call.context.assume_offsets()
    return _core.permute(call.context.lowered(base), order), order


@rule(aten.as_strided.default)
def _as_strided(
    call: Call, _: Value, __: Any, stride: list[Extent], storage_offset: Extent | None = None
) -> Value:
    base, view = call.context.base_of(call.node), call.examples[0]
    fetch = call.context.given(base)
    if fetch is not None and not is_reinterpreted(view, base.meta["val"]):
        # An input may have any memory around it, so PyTorch makes the view at each call.
        relative = storage_offset is None
        offset = view.storage_offset() - (base.meta["val"].storage_offset() if relative else 0)
        layout = (view.shape, view.stride(), offset)
        sizes, steps, place = (host.nested(it, call.context.symbols.evaluated) for it in layout)
        return call.context.add_view_of_input(
            call.node, host.Alias(fetch, sizes, steps, place, relative)
        )
    start = call.context.symbols.size(view.storage_offset())
    if start is None:
        raise CannotLowerError("its offset is only known at run time")
    return _strided(_memory_under(call, base)[0], call.shape, stride, start)


@rule(aten.as_strided_scatter)
def _as_strided_scatter(
    call: Call,
    _: Value,
    src: Value,
    __: Any,
    stride: list[Extent],
    storage_offset: Extent | None = None,
) -> Value:
    memory, order = _memory_under(call, call.node.all_input_nodes[0])
    places = call.graph.size_value(as_size(storage_offset or 0))
    for axis, step in enumerate(stride):
        term = call.graph.iota(src.shape, axis) * call.graph.size_value(as_size(step))
        places += term
    flat = _core.index_put(_core.reshape(memory, [Size(-1)]), [places], src, None, False)
    return _core.permute(_core.reshape(flat, memory.shape), [order.index(i) for i in sorted(order)])
