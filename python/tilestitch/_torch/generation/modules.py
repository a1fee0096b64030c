"""The model's own ``forward``, as functions of plain tensors that update the caches in place."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from tilestitch._torch.generation.cache import RowCache


@dataclass
class Layout:
    """The keys and values that the layers of a model keep."""

    layers: list[int]
    examples: list[Tensor]

    @staticmethod
    def of(cache: Any) -> "Layout":
        layers = [i for i, it in enumerate(cache.layers) if getattr(it, "keys", None) is not None]
        pairs = [(cache.layers[it].keys, cache.layers[it].values) for it in layers]
        return Layout(layers, [it for pair in pairs for it in pair])

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}{kind}_{it}" for it in self.layers for kind in ("keys", "values")]

    def zeros(self, batch: int, slots: int) -> list[Tensor]:
        """NumPy's take memory only where they are written."""
        shapes = [(batch, it.size(1), slots, it.size(3) * it.itemsize) for it in self.examples]
        pairs = zip(shapes, self.examples, strict=True)
        return [torch.from_numpy(np.zeros(shape, np.uint8)).view(it.dtype) for shape, it in pairs]


def run_model(
    model: Any,
    tokens: Tensor,
    cache: Cache | None = None,
    source: Tensor | None = None,
    **more: Any,
) -> Any:
    """With the tokens for the decoder, whether or not there is an encoder."""
    if source is not None:
        more[model.main_input_name] = source
    more["decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"] = tokens
    return model(cache=cache, use_cache=True, return_dict=True, **more)


class Step(nn.Module):
    """Reads the next tokens of each row, and gives the logits that follow the last one."""

    def __init__(self, model: Any, source: Tensor | None) -> None:
        super().__init__()
        self.model = model
        self._accepted = set(inspect.signature(model.forward).parameters)
        output = run_model(model, torch.zeros(1, 2, dtype=torch.int64), source=source)
        self.vocabulary: int = output.logits.size(-1)
        self.own = Layout.of(getattr(output.cache, "self_attention_cache", output.cache))
        self.cross = Layout([], [])
        if source is not None:
            self.cross = Layout.of(output.cache.cross_attention_cache)
            self._masks_source = not source.is_floating_point()
            self._encoded_width = output.encoder_last_hidden_state.size(-1)

    def forward(self, tokens: Tensor, past: Tensor, *rest: Tensor) -> Tensor:
        """``rest`` has the caches, and with an encoder the sources' lengths before them."""
        for it in (past, *rest):
            torch._check(it.size(0) == tokens.size(0))
        lengths, caches = (rest[0], rest[1:]) if self.cross.layers else (None, rest)
        own, cross = caches[: len(self.own.examples)], caches[len(self.own.examples) :]
        for it in own:
            torch._check(it.size(2) == own[0].size(2))
        past = past[:, None]
        positions = past + torch.arange(tokens.size(1))
        offered: dict[str, Any] = {"logits_to_keep": 1}
        if lengths is not None:
            cache, more = self._with_source(past, lengths, own, cross)
            offered |= {"decoder_position_ids": positions}
        else:
            cache, more = RowCache(self.own.layers, own, past, past), {}
            unpadded = torch.ones(tokens.size(0), own[0].size(2), dtype=torch.int64)
            offered |= {"position_ids": positions, "attention_mask": unpadded}
        more |= {name: it for name, it in offered.items() if name in self._accepted}
        logits: Tensor = run_model(self.model, tokens, cache, **more).logits
        return logits[:, -1].float()

    def _with_source(
        self, past: Tensor, lengths: Tensor, own: Sequence[Tensor], cross: Sequence[Tensor]
    ) -> tuple[Any, Any]:
        slots = cross[0].size(2)
        # All rows that are still going are at the first one's position.
        cache = EncoderDecoderCache(
            RowCache(self.own.layers, own, past, past[0, 0]),
            RowCache(self.cross.layers, cross, past, slots),
        )
        # Only its shape is read, since the cache has what the layers make of it.
        encoded = cross[0].new_zeros(()).expand(past.size(0), slots, self._encoded_width)
        more: dict[str, Any] = {"encoder_outputs": BaseModelOutput(encoded)}
        if self._masks_source:
            more["attention_mask"] = torch.arange(slots) < lengths[:, None]
        return cache, more


class Encode(nn.Module):
    """Fills the caches that cross-attention reads, for one source."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor, *caches: Tensor) -> None:
        # Nothing uses what the decoder makes of its token, so that part is not saved.
        token = torch.zeros(1, 1, dtype=torch.int64)
        dtype = self.model.dtype if source.is_floating_point() else source.dtype
        made = run_model(self.model, token, source=source.to(dtype)).cache.cross_attention_cache
        for held, part in zip(caches, Layout.of(made).examples, strict=True):
            held[:, :, torch.arange(part.size(2))] = part
