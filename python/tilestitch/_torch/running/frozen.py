"""Keeps folded and packed weights for as long as they are valid, once for all graphs.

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

_NOTHING = _core.Prepared([])
#: In bytes. It covers a batch norm's statistics, which training updates without any signal.
_LARGEST_POLLED = 1 << 15


def is_unversioned(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_inference()


class _State(NamedTuple):
    addresses: tuple[int, ...]
    #: A few elements. They give away most writes from outside PyTorch, which nothing else can.
    sample: bytes
    #: Another tensor on the same memory counts its versions afresh.
    identities: tuple[int, ...]
    versions: tuple[int, ...]

    @classmethod
    def of(cls, weights: list[torch.Tensor]) -> "_State":
        versions = tuple([weight._version for weight in weights])
        addresses, sample = _core.glance(weights)
        return cls(addresses, sample, tuple(map(id, weights)), versions)


def _is_polled(weight: torch.Tensor, watch: Watch) -> bool:
    """Whether each call hashes it: a small buffer that has no mark has no signal either."""
    is_buffer = weight.is_cpu and not isinstance(weight, torch.nn.Parameter)
    return is_buffer and not watch.has_mark and weight.nbytes <= _LARGEST_POLLED


class _Quiet:
    """Tells cheaply that no watch of these weights could have news."""

    def __init__(self, weights: list[torch.Tensor], watches: list[Watch], moment: int) -> None:
        is_open = any(it.has_live_alias or it.is_signalled for it in watches)
        self._moment = None if is_open else moment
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
class _Part:
    """What one preparation has made."""

    prepared: _core.Prepared


@dataclass(frozen=True)
class _Entry:
    """What one program needs for one instance of its model."""

    state: _State
    generations: list[int]
    quiet: _Quiet
    parts: list[_Part]
    prepared: _core.Prepared
    #: They drop the entry when a weight is freed, before another can get its address.
    finalizers: list[weakref.ref[torch.UntypedStorage]]


#: By recipe, and the state and generations of its weights. It lives as long as an entry has it.
_parts = weakref.WeakValueDictionary[tuple[str, _State, tuple[int, ...]], _Part]()
_programs = weakref.WeakSet["FrozenWeights"]()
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
        _parts.clear()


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
        if entry is not None and entry.state == state and entry.quiet.holds(weights):
            return entry.prepared
        del entry
        with _preparing:
            return self._renewed(weights, state, threads, stream).prepared

    def _renewed(
        self, weights: list[torch.Tensor], state: _State, threads: int, stream: int
    ) -> _Entry:
        entry = self._entries.get(state.addresses)
        is_same = entry is not None and entry.state == state
        # A watch's hash must be that of what gets packed.
        hashed = entry.quiet.polled if entry and is_same else [True] * len(weights)
        watches = refreshed_watches(weights, hashed)
        quiet = _Quiet(weights, watches, Clock.now)
        generations = [it.generation for it in watches]
        if entry is not None and is_same and entry.generations == generations:
            entry = replace(entry, quiet=quiet)
        else:
            is_stale, entry = entry is not None, None
            # Stale copies go first, in every program, so that there are never two.
            for program in _programs if is_stale else ():
                program._forget_users_of(set(state.addresses))
            parts = self._parts_for(weights, generations, threads, stream)
            prepared = _core.Prepared([part.prepared for part in parts])
            finalizers = self._finalizers(weights, state.addresses)
            entry = _Entry(state, generations, quiet, parts, prepared, finalizers)
        self._entries[state.addresses] = entry
        return entry

    def _parts_for(
        self, weights: list[torch.Tensor], generations: list[int], threads: int, stream: int
    ) -> list[_Part]:
        parts, end = [], 0
        for preparation in self._preparations:
            start, end = end, end + len(preparation.weights)
            own = weights[start:end]
            key = (preparation.recipe, _State.of(own), tuple(generations[start:end]))
            if (part := _parts.get(key)) is None:
                part = _parts[key] = _Part(preparation.run(own, threads, stream))
            parts.append(part)
        return parts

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
