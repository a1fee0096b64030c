"""Compares our way of driving a model with its own cached generation, before anything is saved."""

from typing import Any

import torch
from torch import Tensor

from tilestitch import _core
from tilestitch._torch.generation.modules import Encode, Step, run_model

#: For two rows, the lengths of the pieces that each reads alone. Then they decode together.
_PIECES = ((3, 2), (2,))
_STEPS = 2
_TOLERANCE = 3e-4
LEAST_CAPACITY = 8


def expect_room_for_positions(step: Step, capacity: int, source_slots: int) -> None:
    """A learned table of positions ends somewhere, and a rotation does not."""
    lengths = [torch.tensor([1])] if step.cross.layers else []
    caches = step.own.zeros(1, capacity) + step.cross.zeros(1, source_slots)
    step(torch.zeros(1, 1, dtype=torch.int64), torch.tensor([capacity - 1]), *lengths, *caches)


def _own_logits(model: Any, pieces: list[Tensor], source: Tensor | None) -> Tensor:
    cache, logits = None, []
    for tokens in pieces:
        output = run_model(model, tokens, cache, source)
        cache = output.cache
        logits.append(output.logits[0, -1].float())
    return torch.stack(logits)


def expect_same_logits(step: Step, source: Tensor | None, capacity: int, source_slots: int) -> None:
    random = torch.Generator().manual_seed(0)
    # With an encoder, all rows are at one position, and it is the sources that differ in length.
    lengths = _PIECES if source is None else (_PIECES[0],) * 2
    texts = [
        [torch.randint(step.vocabulary, (1, it), generator=random) for it in row + (1,) * _STEPS]
        for row in lengths
    ]
    caches = step.own.zeros(2, capacity) + step.cross.zeros(2, source_slots)
    sources: list[Any] = [None, None]
    if source is not None:
        sources = [source, -source if source.is_floating_point() else source[:, 1:]]
        for row, it in enumerate(sources):
            Encode(step.model)(it, *(it[row : row + 1] for it in caches[len(step.own.examples) :]))
        caches.insert(0, torch.tensor([it.size(1) for it in sources]))

    past = torch.zeros(2, dtype=torch.int64)
    found: list[list[Tensor]] = [[], []]
    for row, text in enumerate(texts):
        for tokens in text[:-_STEPS]:
            found[row] += step(tokens, *(it[row : row + 1] for it in (past, *caches)))
            past[row] += tokens.size(1)
    for at in range(-_STEPS, 0):
        logits = step(torch.cat([text[at] for text in texts]), past, *caches)
        found = [[*earlier, it] for earlier, it in zip(found, logits, strict=True)]
        past += 1

    for text, source_of_row, ours in zip(texts, sources, found, strict=True):
        wanted = _own_logits(step.model, text, source_of_row)
        is_allowed = wanted != -torch.inf
        error = (torch.stack(ours) - wanted)[is_allowed].abs().max() / wanted[
            is_allowed
        ].abs().max()
        if not error <= _TOLERANCE:
            raise _core.UserError(
                f"with a cache of fixed size, its logits differ from its own by {error:.2g} of the "
                "largest; its positions may come from the length of the cache, or not start at 0"
            )
