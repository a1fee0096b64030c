"""Keeps folded and packed weights for as long as they are valid, once for all graphs.

Dynamo reuses one graph for every instance of a model class, and does not watch the weights. So each
call checks which weights it brings, and whether they have changed.
"""

import os
import threading
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import torch

from tilestitch import _core

_NOTHING = _core.Prepared([])


def is_unversioned(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_inference()


class _State(NamedTuple):
    addresses: tuple[int, ...]
    #: Another tensor on the same memory counts its versions afresh.
    identities: tuple[int, ...]
    versions: tuple[int, ...]
    #: Writes through `.data` leave the version as it is. The sampled elements catch those that
    #: rewrite a whole tensor.
    sample: bytes

    @classmethod
    def of(cls, weights: list[torch.Tensor]) -> "_State":
        versions = tuple([weight._version for weight in weights])
        addresses = tuple(map(torch.Tensor.data_ptr, weights))
        return cls(addresses, tuple(map(id, weights)), versions, _core.sample(weights))


@dataclass(frozen=True)
class _Part:
    """What one preparation has made."""

    prepared: _core.Prepared


@dataclass(frozen=True)
class _Entry:
    """What one program needs for one instance of its model."""

    state: _State
    parts: list[_Part]
    prepared: _core.Prepared
    #: They drop the entry when a weight is freed, before another can get its address.
    watchers: list[weakref.ref[torch.UntypedStorage]]


#: By recipe and the state of its weights. A part lives as long as an entry has it.
_parts = weakref.WeakValueDictionary[tuple[str, _State], _Part]()
_programs = weakref.WeakSet["FrozenWeights"]()
_preparing = threading.RLock()


def _renew_lock() -> None:
    """A forked child has lost the thread that may be holding it."""
    global _preparing
    _preparing = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _part_for(
    preparation: _core.Preparation, inputs: list[torch.Tensor], threads: int, stream: int
) -> _Part:
    weights = [inputs[position] for position in preparation.weights]
    key = (preparation.recipe, _State.of(weights))
    if (part := _parts.get(key)) is None:
        part = _parts[key] = _Part(preparation.run(weights, threads, stream))
    return part


class FrozenWeights:
    def __init__(self, program: _core.Program) -> None:
        self._preparations = program.preparations
        self._positions = [position for it in self._preparations for position in it.weights]
        self._entries: dict[tuple[int, ...], _Entry] = {}
        with _preparing:
            _programs.add(self)

    def prepared_for(self, inputs: list[torch.Tensor], threads: int, stream: int) -> _core.Prepared:
        if not self._positions:
            return _NOTHING
        weights = [inputs[position] for position in self._positions]
        try:
            state = _State.of(weights)
        except RuntimeError:
            if not any(map(is_unversioned, weights)):
                raise
            return _core.Prepared(
                [
                    it.run([inputs[i] for i in it.weights], threads, stream)
                    for it in self._preparations
                ]
            )
        entry = self._entries.get(state.addresses)
        if entry is not None and entry.state == state:
            return entry.prepared
        is_stale = entry is not None
        del entry
        with _preparing:
            # Stale copies go first, in every program, so that there are never two.
            for program in _programs if is_stale else ():
                program._forget_users_of(set(state.addresses))
            parts = [_part_for(it, inputs, threads, stream) for it in self._preparations]
            prepared = _core.Prepared([part.prepared for part in parts])
            watchers = self._watch(weights, state.addresses)
            self._entries[state.addresses] = _Entry(state, parts, prepared, watchers)
        return prepared

    def _forget_users_of(self, weights: set[int]) -> None:
        for addresses in list(self._entries):
            if not weights.isdisjoint(addresses):
                self._entries.pop(addresses, None)

    def _watch(
        self, weights: list[torch.Tensor], addresses: tuple[int, ...]
    ) -> list[weakref.ref[torch.UntypedStorage]]:
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (alive := owner()) is not None:
                alive._entries.pop(addresses, None)

        return [weakref.ref(weight.untyped_storage(), forget) for weight in weights]
