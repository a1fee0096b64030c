"""Notices when frozen weights change. The packed copies are in the C++ cache, FrozenWeights.

Dynamo reuses one graph for every instance of a model class, and does not watch the weights. So each
call checks which weights it brings, and whether they have changed.
"""

import os
import threading
import weakref
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import torch

from tilestitch import _core
from tilestitch._torch.running.writes import Clock, Watch, is_marked, refreshed_watches

_NOTHING = _core.Prepared()
#: In bytes. It is enough for a batch norm's statistics, which training updates without a signal.
_LARGEST_POLLED = 1 << 15


def is_unversioned(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_inference()


class _State(NamedTuple):
    addresses: tuple[int, ...]
    #: The version counters. The identities too, since a new tensor on the same memory has a new
    #: counter. And a few elements, which reveal most writes from outside PyTorch.
    signs: bytes

    @classmethod
    def of(cls, weights: list[torch.Tensor]) -> "_State":
        return cls(*_core.addresses_and_signs(weights))


def _is_polled(weight: torch.Tensor, watch: Watch) -> bool:
    """Whether each call hashes it. A buffer without a copy-on-write mark gives no signal."""
    is_buffer = weight.is_cpu and not isinstance(weight, torch.nn.Parameter)
    return is_buffer and not watch.has_mark and weight.nbytes <= _LARGEST_POLLED


class _QuickCheck:
    """What each call checks. If it holds, no watch of these weights needs to be refreshed."""

    def __init__(self, weights: list[torch.Tensor], watches: list[Watch], moment: int) -> None:
        may_have_changed = any(it.has_live_alias or it.is_signalled for it in watches)
        self._moment = None if may_have_changed else moment
        self._marked = [it.has_mark for it in watches]
        self.polled = list(map(_is_polled, weights, watches))
        self._digest = self._poll(weights)

    def _poll(self, weights: list[torch.Tensor]) -> bytes:
        return _core.digest_memory(list(compress(weights, self.polled)))

    def holds(self, weights: list[torch.Tensor]) -> bool:
        # The clock is read last: another thread moves it before setting a mark again.
        return (
            all(map(is_marked, compress(weights, self._marked)))
            and (not self._digest or self._poll(weights) == self._digest)
            and self._moment == Clock.now
        )


@dataclass(frozen=True)
class _Entry:
    """What one program needs for one instance of its model."""

    state: _State
    generations: list[int]
    check: _QuickCheck
    prepared: _core.Prepared
    #: They drop the entry when a weight is freed, before another can get its address.
    finalizers: list[weakref.ref[torch.UntypedStorage]]


#: All graphs share it. It keeps a packed weight for as long as an entry holds that.
_cache = _core.FrozenWeights()
_programs = weakref.WeakSet["WatchedWeights"]()
_preparing = threading.RLock()


def _renew_lock() -> None:
    """A forked child has lost the thread that may be holding it."""
    global _preparing
    _preparing = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Repacks:
    #: Sharded functions keep their own packed weights, and drop them when it moves.
    count = 0


def forget_all() -> None:
    with _preparing:
        Repacks.count += 1
        for program in _programs:
            program._entries.clear()
        _cache.forget()


class WatchedWeights:
    """The frozen weights of one program."""

    def __init__(self, program: _core.Program) -> None:
        self._program, self._positions = program, program.weights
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
            # Nothing would tell of their changes, so they are packed for this call alone.
            return _core.FrozenWeights().prepared_for(self._program, inputs, {}, threads, stream)
        entry = self._entries.get(state.addresses)
        if entry is not None and entry.state == state and entry.check.holds(weights):
            return entry.prepared
        del entry
        with _preparing:
            return self._renewed(inputs, state, threads, stream).prepared

    def _renewed(
        self, inputs: list[torch.Tensor], state: _State, threads: int, stream: int
    ) -> _Entry:
        weights = [inputs[position] for position in self._positions]
        entry = self._entries.get(state.addresses)
        is_same = entry is not None and entry.state == state
        # Before packing, hash every weight: later hashes must be compared with what was packed.
        hashed = entry.check.polled if entry and is_same else [True] * len(weights)
        watches = refreshed_watches(weights, hashed)
        check = _QuickCheck(weights, watches, Clock.now)
        generations = [it.generation for it in watches]
        if entry is not None and is_same and entry.generations == generations:
            entry = replace(entry, check=check)
        else:
            is_stale, entry = entry is not None, None
            # Stale copies go first, in every program, so that there are never two.
            for program in _programs if is_stale else ():
                program._forget_users_of(set(state.addresses))
            versions = {
                position: repr((_State.of([inputs[position]]), generation))
                for position, generation in zip(self._positions, generations, strict=True)
            }
            prepared = _cache.prepared_for(self._program, inputs, versions, threads, stream)
            finalizers = self._finalizers(weights, state.addresses)
            entry = _Entry(state, generations, check, prepared, finalizers)
        self._entries[state.addresses] = entry
        return entry

    def _forget_users_of(self, weights: set[int]) -> None:
        for addresses in list(self._entries):
            if not weights.isdisjoint(addresses):
                self._entries.pop(addresses, None)

    def _finalizers(
        self, weights: list[torch.Tensor], addresses: tuple[int, ...]
    ) -> list[weakref.ref[torch.UntypedStorage]]:
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (alive := owner()) is not None:
                alive._entries.pop(addresses, None)

        return [weakref.ref(weight.untyped_storage(), forget) for weight in weights]
