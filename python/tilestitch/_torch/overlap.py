"""Guards a graph that updates its inputs against inputs that share memory in a new way.

AOTAutograd traces such a graph for the overlaps of its example inputs, and nothing in PyTorch
checks that later calls have the same.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tilestitch import _core


def _span(tensor: torch.Tensor) -> range:
    reach = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size())


def _overlaps(arguments: Sequence[Any], updated: Collection[int]) -> list[tuple[int, ...]]:
    """Each updated input that overlaps another, with that one, and where the two start."""
    by_storage: dict[int, list[int]] = {}
    for position, it in enumerate(arguments):
        if type(it) in (torch.Tensor, torch.nn.Parameter) and it.layout == torch.strided:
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


def guard_overlaps(
    compiled: Callable[..., Any],
    eager: Callable[..., Any] | None,
    examples: Sequence[Any],
    updated: Collection[int],
) -> Callable[..., Any]:
    """Runs ``eager`` for calls that the trace does not hold for, or refuses them if it is None."""
    traced = _overlaps(examples, updated)

    def guarded(*arguments: Any) -> Any:
        if _overlaps(arguments, updated) == traced:
            return compiled(*arguments)
        if eager is None:
            raise _core.UserError(
                "fallback is 'error', but inputs that are updated in place overlap in another way "
                "than when the function was compiled"
            )
        return eager(*arguments)

    return torch.compiler.disable(guarded)  # type: ignore[no-any-return]
