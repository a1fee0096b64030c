"""What a model gets in place of its own cache: tensors in which each row has its own position."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

#: The attention implementations that PyTorch alone can trace.
TRACEABLE = ("sdpa", "eager")


class _Layer(DynamicLayer):
    """Keys and values as [batch, heads, slots, width]. A token's slot is its position."""

    is_compileable = True

    def __init__(self, keys: Tensor, values: Tensor, past: Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True
        self._tensors, self._past = (keys, values), past

    def update(self, *new: Any, **_: Any) -> tuple[Tensor, Tensor]:
        rows = torch.arange(new[0].size(0))[:, None]
        slots = self._past + torch.arange(new[0].size(2))
        for held, part in zip(self._tensors, new, strict=False):
            held[rows, :, slots] = part.transpose(1, 2)
        return self._tensors


class RowCache(Cache):
    def __init__(
        self, layers: Sequence[int], tensors: Sequence[Tensor], past: Tensor, length: Any
    ) -> None:
        """``tensors`` has keys and values for each of ``layers``, and ``past`` is [batch, 1]."""
        pairs = zip(layers, tensors[::2], tensors[1::2], strict=True)
        held = {layer: _Layer(keys, values, past) for layer, keys, values in pairs}
        super().__init__(layers=[held.get(it) or DynamicLayer() for it in range(max(layers) + 1)])
        self._past, self._length, self._slots = past, length, tensors[0].size(2)

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self._length

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return self._past

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self._slots, 0


def _mask_by_rows(make: Callable[..., Any], **arguments: Any) -> Any:
    past = arguments.get("q_offset")
    if not isinstance(past, Tensor) or past.dim() != 2:
        return make(**arguments)
    is_seen = arguments["mask_function"]

    def is_seen_in_row(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Any:
        offset = past[row, 0] if arguments.get("use_vmap") else past[:, :, None, None]
        return is_seen(row, head, query + offset, key)

    changed = {"q_offset": 0, "attention_mask": None, "allow_is_causal_skip": False}
    return make(**{**arguments, **changed, "mask_function": is_seen_in_row})


@contextlib.contextmanager
def masks_by_rows() -> Iterator[None]:
    """Has a model's own masks, windows included, take each row's position from a RowCache.

    Masks for any other cache stay as they are, so other threads may run their models meanwhile.
    """
    earlier = {name: ALL_MASK_ATTENTION_FUNCTIONS[name] for name in TRACEABLE}
    for name, make in earlier.items():
        ALL_MASK_ATTENTION_FUNCTIONS[name] = functools.partial(_mask_by_rows, make)
    try:
        yield
    finally:
        for name, make in earlier.items():
            del ALL_MASK_ATTENTION_FUNCTIONS[name]
            if ALL_MASK_ATTENTION_FUNCTIONS[name] is not make:
                ALL_MASK_ATTENTION_FUNCTIONS[name] = make
