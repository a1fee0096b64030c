"""How each axis of a mesh treats a tensor."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from tilestitch._core import UserError


@dataclass(frozen=True)
class Replicate:
    """Each rank along the mesh axis has the whole tensor."""


@dataclass(frozen=True)
class Shard:
    """Each rank has a chunk of one dim. The last chunks may be short or empty."""

    #: The dim to split.
    dim: int


@dataclass(frozen=True)
class StridedShard:
    """Like :class:`Shard`, for a dim that later mesh axes have cut. It splits each piece."""

    #: The dim to split.
    dim: int
    #: The number of pieces that later mesh axes have cut the dim into.
    split_factor: int


@dataclass(frozen=True)
class Partial:
    """Each rank has a tensor of the whole shape, and the value is what reducing them gives."""

    #: How the ranks' tensors are combined.
    reduction: Literal["sum", "max", "min"] = "sum"


Placement = Replicate | Shard | StridedShard | Partial
#: One for each mesh axis. DTensor's will do too, and a mesh of one axis needs no tuple.
Placements = Placement | Iterable[Any] | None

_TEXTS = {"Replicate": "R", "Shard": "S({dim})", "StridedShard": "SS({dim},{split_factor})"}
_KINDS: dict[str, Any] = {"R": Replicate, "S": Shard, "SS": StridedShard}


def _kind_of(it: Any) -> str:
    return type(it).__name__.removeprefix("_")


def is_placement(it: Any) -> bool:
    return _kind_of(it) in (*_TEXTS, "Partial")


def _text_of(it: Any) -> str:
    if not is_placement(it):
        raise UserError(f"{it!r} is not a placement: Shard, StridedShard, Replicate or Partial")
    if _kind_of(it) != "Partial":
        return _TEXTS[_kind_of(it)].format(
            **{name: getattr(it, name, 0) for name in ("dim", "split_factor")}
        )
    reduction = getattr(it, "reduction", None) or it.reduce_op
    if reduction not in ("sum", "max", "min"):
        raise UserError(f"Partial's reduction is '{reduction}', but must be sum, max or min")
    return f"P({reduction})"


def to_text(placements: Placements) -> str:
    listed = (
        placements
        if isinstance(placements, Iterable)
        else []
        if placements is None
        else [placements]
    )
    return ",".join(map(_text_of, listed))


def from_text(text: str) -> tuple[Placement, ...]:
    return tuple(
        Partial(inside) if kind == "P" else _KINDS[kind](*map(int, filter(None, inside.split(","))))
        for kind, inside in re.findall(r"([A-Z]+)(?:\((.*?)\))?", text)
    )
