"""The arithmetic of shards. A ``mesh`` here is a shape, and nothing communicates."""

from collections.abc import Sequence

from tilestitch import _core, _placements

__all__ = [
    "global_from_local",
    "local_block",
    "local_from_global",
    "to_partition_spec",
    "to_placements",
    "xla_sharding",
]

_Sizes = Sequence[int]
_Pair = tuple[tuple[int, ...], tuple[int, ...]]
#: For each dim, the mesh axes that split it, in order: none, one, or a tuple of them.
_Spec = Sequence[int | _Sizes | None]


def _pair(both: tuple[list[int], list[int]]) -> _Pair:
    return tuple(both[0]), tuple(both[1])


def _lists(spec: _Spec) -> list[list[int]]:
    return [[it] if isinstance(it, int) else list(it or ()) for it in spec]


def local_block(
    shape: _Sizes, mesh: _Sizes, placements: _placements.Placements, coordinate: _Sizes | None
) -> _Pair:
    """One rank's shape and offset. Along a dim where it is empty, the offset is the global size."""
    return _pair(_core.local_block(shape, mesh, _placements.to_text(placements), coordinate or ()))


def global_from_local(
    shape: _Sizes, strides: _Sizes, mesh: _Sizes, placements: _placements.Placements
) -> _Pair:
    """The whole tensor's shape and strides, from those of an even shard."""
    return _pair(_core.scale_layout(shape, strides, mesh, _placements.to_text(placements), True))


def local_from_global(
    shape: _Sizes, strides: _Sizes, mesh: _Sizes, placements: _placements.Placements
) -> _Pair:
    """A shard's shape and strides, from those of the whole tensor. It refuses uneven shards."""
    return _pair(_core.scale_layout(shape, strides, mesh, _placements.to_text(placements), False))


def to_partition_spec(placements: _placements.Placements, dims: int, mesh: _Sizes) -> _Spec:
    """For each dim, the mesh axes that split it: None, one, or a tuple. It refuses ``Partial``."""
    spec = _core.to_partition_spec(_placements.to_text(placements), dims, mesh)
    return tuple(it[0] if len(it) == 1 else tuple(it) or None for it in spec)


def to_placements(spec: _Spec, mesh: _Sizes) -> tuple[_placements.Placement, ...]:
    """The inverse of :func:`to_partition_spec`."""
    return _placements.from_text(_core.to_placements(_lists(spec), mesh))


def xla_sharding(spec: _Spec, mesh: _Sizes, ranks: _Sizes | None = None) -> str:
    """The sharding in XLA's notation.

    ``ranks`` has the mesh's ranks, in row-major order. By default they count from 0.
    """
    return _core.xla_sharding(_lists(spec), mesh, _core.Mesh(mesh, [], ranks or []).ranks())
