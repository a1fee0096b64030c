"""How each axis of a mesh treats a tensor."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from tilestitch._core import UserError


@dataclass(frozen=True)
class Replicate:
    """Each rank along the mesh axis has the whole."""


@dataclass(frozen=True)
class Shard:
    """Each has a chunk of the dim, so that the last ones may be short or empty."""

    dim: int


@dataclass(frozen=True)
class StridedShard:
    """Later mesh axes have already cut the dim into so many pieces, and this one splits each."""

    dim: int
    split_factor: int


@dataclass(frozen=True)
class Partial:
    """Each has a tensor of the whole shape, and the value is what reducing them gives."""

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
