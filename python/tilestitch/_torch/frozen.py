"""Keeps folded and packed weights for as long as they are valid.

Dynamo reuses one graph for every instance of a model class, and does not watch the weights. So each
call checks which weights it brings, and whether they have changed.
"""

import weakref
from dataclasses import dataclass

import torch

from tilestitch import _core

_NOTHING = _core.Prepared()


def is_unversioned(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_inference()


@dataclass(frozen=True)
class _Entry:
    #: Writes through `.data` leave the version as it is. The sampled elements catch those that
    #: rewrite a whole tensor.
    state: tuple[list[int], bytes]
    prepared: _core.Prepared
    #: They drop the entry when a weight is freed, before another can get its address.
    watchers: list[weakref.ref[torch.UntypedStorage]]


class FrozenWeights:
    def __init__(self, program: _core.Program) -> None:
        self._program = program
        self._positions = program.frozen_inputs
        self._entries: dict[tuple[int, ...], _Entry] = {}

    def prepared_for(self, inputs: list[torch.Tensor], threads: int) -> _core.Prepared:
        if not self._positions:
            return _NOTHING
        weights = [inputs[position] for position in self._positions]
        try:
            versions = [weight._version for weight in weights]
        except RuntimeError:  # One was made in inference mode.
            return self._program.prepare(inputs, threads)
        addresses = tuple(map(torch.Tensor.data_ptr, weights))
        state = (versions, _core.sample(weights))
        entry = self._entries.get(addresses)
        if entry is None or entry.state != state:
            # The stale copy goes first, so that there are never two.
            del entry
            self._entries.pop(addresses, None)
            prepared = self._program.prepare(inputs, threads)
            entry = _Entry(state, prepared, self._watch(weights, addresses))
            self._entries[addresses] = entry
        return entry.prepared

    def _watch(
        self, weights: list[torch.Tensor], addresses: tuple[int, ...]
    ) -> list[weakref.ref[torch.UntypedStorage]]:
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (alive := owner()) is not None:
                alive._entries.pop(addresses, None)

        return [weakref.ref(weight.untyped_storage(), forget) for weight in weights]
