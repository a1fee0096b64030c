"""A hand-written KV cache, as the state of an ordinary saved program."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

import tilestitch


@dataclass
class Filling:
    """Stands in for the model's cache in one call. Attention gets only what has been filled."""

    layers: Any
    start: Any

    def update(self, keys: Tensor, values: Tensor, layer: int, **_: Any) -> tuple[Tensor, Tensor]:
        cache, count = self.layers[layer], keys.size(2)
        cache.keys_.narrow(2, self.start, count).copy_(keys)
        cache.values_.narrow(2, self.start, count).copy_(values)
        end = self.start + count
        return cache.keys_.narrow(2, 0, end), cache.values_.narrow(2, 0, end)


class LayerCache(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.keys_ = nn.Buffer(torch.zeros(shape))
        self.values_ = nn.Buffer(torch.zeros(shape))


class Generator(nn.Module):
    """Takes the next tokens of a text, and returns the likeliest one to follow."""

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__()
        config = model.config
        shape = (1, config.num_key_value_heads, capacity, config.head_dim)
        self.model, self.capacity = model, capacity
        # Buffers that a call updates become the program's state.
        self.cache = nn.ModuleList(LayerCache(shape) for _ in range(config.num_hidden_layers))
        self.filled = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, ids: Tensor) -> Tensor:
        start: Any = self.filled.item()
        end = start + ids.size(1)
        torch._check(start >= 0)
        torch._check(end <= self.capacity)
        positions = torch.arange(ids.size(1)) + self.filled
        output = self.model(
            ids,
            position_ids=positions[None],
            attention_mask=(torch.arange(end) <= positions[:, None])[None, None],
            past_key_values=Filling(self.cache, start),
            logits_to_keep=1,
        )
        self.filled.add_(ids.size(1))
        token: Tensor = output.logits[0].argmax(-1, keepdim=True)
        return token


def export_with_cache(model: Any, capacity: int, path: str) -> None:
    generator = Generator(model.eval(), capacity)
    ids = torch.zeros(1, min(32, capacity // 2), dtype=torch.int64)
    lengths = ({1: Dim("length", max=capacity - 1)},)
    entries = {
        "prefill": torch.export.export(generator, (ids,), dynamic_shapes=lengths),
        "decode": torch.export.export(generator, (ids[:, :1].clone(),)),
    }
    tilestitch.export(entries, path)
