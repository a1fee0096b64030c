"""Guards a graph that updates its inputs against inputs that share memory in a new way.

AOTAutograd traces such a graph for the overlaps of its example inputs, and nothing in PyTorch
checks that later calls have the same. Nor does it check where in their storage inputs start, which
a write through ``as_strided`` depends on.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tilestitch import _core
from tilestitch._torch.common.aliasing import is_plain
from tilestitch._torch.common.dtypes import OURS
from tilestitch._torch.common.fallbacks import Fallback, warn_of


def _span(tensor: torch.Tensor) -> range:
    reach = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size())


def _overlaps(arguments: Sequence[Any], updated: Collection[int]) -> list[tuple[int, ...]]:
    """Each updated input that overlaps another, with that one, and where the two start."""
    by_storage: dict[int, list[int]] = {}
    for position, it in enumerate(arguments):
        if is_plain(it):
            by_storage.setdefault(it.untyped_storage().data_ptr(), []).append(position)
    found: list[tuple[int, ...]] = []
    for sharers in by_storage.values():
        if len(sharers) == 1:
            continue
        spans = {i: _span(arguments[i]) for i in sharers if arguments[i].numel()}
        found += [
            (i, j, arguments[i].storage_offset(), arguments[j].storage_offset())
            for i, mine in spans.items()
            for j, other in spans.items()
            if i != j and i in updated and max(mine.start, other.start) < min(mine.stop, other.stop)
        ]
    return found


def are_apart(arguments: Sequence[Any], updated: Collection[int]) -> bool:
    """Whether no updated argument overlaps another."""
    return not updated or not _overlaps(arguments, updated)


def guard_overlaps(
    compiled: Callable[..., Any],
    eager: Callable[..., Any] | None,
    examples: Sequence[Any],
    updated: Collection[int],
    watches_offsets: bool,
) -> Callable[..., Any]:
    """Runs ``eager`` for calls that the trace does not hold for, or refuses them if it is None."""

    plain = [position for position, it in enumerate(examples) if is_plain(it)]
    is_readable = all(
        examples[i].device.type in ("cpu", "cuda") and examples[i].dtype in OURS for i in plain
    )
    watched = [place for place, position in enumerate(plain) if position in updated]

    def placement(arguments: Sequence[Any]) -> tuple[list[Any], list[int]]:
        tensors = [arguments[position] for position in plain]
        offsets = [it.storage_offset() for it in tensors] if watches_offsets else []
        is_apart = is_readable and not _core.any_overlap(tensors, watched)
        return [] if is_apart else _overlaps(arguments, updated), offsets

    traced = placement(examples)

    def guarded(*arguments: Any) -> Any:
        if placement(arguments) == traced:
            return compiled(*arguments)
        if eager is None:
            raise _core.UserError(
                "fallback is 'error', but the inputs overlap, or lie in their storage, in another "
                "way than when the function was compiled"
            )
        warn_of([Fallback("the whole graph", "its inputs overlap in another way than when traced")])
        return eager(*arguments)

    return torch.compiler.disable(guarded)  # type: ignore[no-any-return]
