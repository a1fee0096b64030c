"""Runs the heats: each contender starts, is checked, and then takes turns with the others."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from racing.catalog import CATALOG
from racing.contenders import excuse, is_ours
from racing.entrant import Entrant, Process
from racing.record import Record
from racing.terms import Heat, Result, Rules, WithdrawnError

#: Of a budget, what the heats leave for the warm starts.
_WARM_SHARE = 0.1
#: For ending the processes and removing their caches.
_CLOSING_SECONDS = 2


@dataclass(frozen=True)
class Schedule:
    heats: list[Heat]
    contenders: list[str]
    rounds: int
    #: By `time.monotonic`.
    started: float
    seconds: float = math.inf
    with_warm_starts: bool = True


class _OutOfTimeError(Exception):
    pass


class Referee:
    def __init__(
        self,
        rules: Rules,
        schedule: Schedule,
        record: Record,
        progress: Callable[[str], None],
        enlist: Callable[[str, Rules], Entrant] = Process,
    ) -> None:
        self._rules, self._schedule, self._record = rules, schedule, record
        self._progress, self._enlist = progress, enlist
        self._entrants: dict[str, Entrant] = {}
        self._primed: set[str] = set()
        #: Spent on first uses, which say nothing of how long the next heat will take.
        self._priming_seconds = 0.0
        #: Those whose first use failed. It would again.
        self._broken: dict[str, WithdrawnError] = {}
        self._deadline = self._moment(1 - _WARM_SHARE if schedule.with_warm_starts else 1)

    def run(self, announce: Callable[[list[Result]], None]) -> None:
        """Announces the results of each heat as it ends. They are in the record by then."""
        try:
            self._survey()
            for field in self._heats():
                announce(field)
            if self._schedule.with_warm_starts:
                self._warm_starts()
        finally:
            self._dismiss(*self._entrants)

    def _moment(self, share: float) -> float:
        return self._schedule.started + share * self._schedule.seconds - _CLOSING_SECONDS

    def _field(self, heat: Heat) -> list[Result]:
        names = self._schedule.contenders
        if self._rules.device == "cuda" and any(map(is_ours, names)):
            names = list(dict.fromkeys([*names, *_guests(heat, names)]))
        field = [Result(heat, name) for name in names]
        trains = CATALOG[heat.workload].trains
        for it in field:
            reason = excuse(it.contender, self._rules.device, heat.dtype, trains)
            it.withdrawn = WithdrawnError("skipped", reason) if reason else None
        return field

    def _summon(self, *names: str) -> None:
        """Their processes import PyTorch side by side, before anything is timed."""
        new = [it for it in dict.fromkeys(names) if it not in {*self._entrants, *self._broken}]
        if new and time.monotonic() >= self._deadline:
            raise _OutOfTimeError
        self._entrants |= {name: self._enlist(name, self._rules) for name in new}
        for name in new:
            try:
                self._record.gpu = self._ask(name, "gpu_name")
            except WithdrawnError as error:
                self._broken[name] = error

    def _dismiss(self, *names: str) -> None:
        for name in names:
            self._primed.discard(name)
            self._entrants.pop(name).close()

    def _ask(self, name: str, method: str, *arguments: Any) -> Any:
        if name in self._broken:
            raise self._broken[name]
        # A hang must not use up the whole budget.
        patience = min(max(120, self._schedule.seconds / 3), 1800)
        left = self._deadline - time.monotonic()
        try:
            return self._entrants[name].ask(min(left, patience), method, *arguments)
        except TimeoutError:
            self._dismiss(name)
            if left <= patience:
                raise _OutOfTimeError from None
            raise WithdrawnError("failed", f"no answer in {patience:.0f} s") from None
        except WithdrawnError:
            self._dismiss(name)  # After a fault, a GPU's context is useless.
            raise

    def _start(self, result: Result, temperature: str) -> float:
        name = result.contender
        self._progress(f"{result.heat}: {temperature} start of {name}")
        if name not in self._primed:
            try:
                seconds = self._ask(name, "first_use")
            except WithdrawnError as error:
                self._broken[name] = error
                raise
            self._record.first_use.setdefault(name, {}).setdefault(temperature, seconds)
            self._primed.add(name)
            self._priming_seconds += seconds
        return float(self._ask(name, "start", result.heat))

    def _survey(self) -> None:
        self._progress("starting the contenders, and measuring the machine's limits")
        first_field = self._field(self._schedule.heats[0])
        dtypes = list(dict.fromkeys(it.dtype for it in self._schedule.heats))
        try:
            self._summon("eager", *(it.contender for it in first_field if not it.withdrawn))
            self._record.limits = self._ask("eager", "limits", dtypes)
        except WithdrawnError as error:
            self._record.notes.append(f"the machine's limits are unknown: {error.reason}")
        except _OutOfTimeError:
            pass

    def _heats(self) -> Iterator[list[Result]]:
        #: By suite. What is unlikely to finish leaves its time to shorter heats.
        shortest: dict[str, float] = {}
        for heat in self._schedule.heats:
            suite, start = CATALOG[heat.workload].suite, time.monotonic()
            if start + shortest.get(suite, 0) >= self._deadline:
                continue
            field, priming = self._field(heat), self._priming_seconds
            try:
                self._race(field)
            except _OutOfTimeError:
                for it in field:
                    if not it.withdrawn and len(it.laps) < self._schedule.rounds:
                        it.withdrawn = WithdrawnError("out of time", "the budget ran out")
            took = time.monotonic() - start - (self._priming_seconds - priming)
            shortest[suite] = min(shortest.get(suite, math.inf), took)
            self._record.add(field)
            yield field

    def _race(self, field: list[Result]) -> None:
        heat = field[0].heat
        self._summon(*(it.contender for it in field if not it.withdrawn))
        _for_each(field, self._qualify)
        is_quick = self._rules.small or self._rules.device == "cuda"
        for turn in range(self._schedule.rounds):
            self._progress(f"{heat}: round {turn + 1} of {self._schedule.rounds}")
            # In a new order each time, so that a machine whose speed drifts favours nobody.
            _for_each(random.sample(field, len(field)), lambda it: self._lap(it, is_quick))
        _for_each(field, self._describe)
        for name in list(self._entrants):
            with contextlib.suppress(WithdrawnError):
                self._ask(name, "leave")

    def _qualify(self, result: Result) -> None:
        result.cold_seconds = self._start(result, "cold")
        result.check = check = self._ask(result.contender, "check")
        if check.error > check.allowed:
            reason = f"its error is {check.error:.1e}, and {check.allowed:.1e} is allowed"
            raise WithdrawnError("wrong", reason)

    def _lap(self, result: Result, is_quick: bool) -> None:
        if not is_quick:
            time.sleep(0.2)  # The last contender's threads spin for a while before they sleep.
        result.laps.append(self._ask(result.contender, "lap", 0.02 if is_quick else 0.2))

    def _describe(self, result: Result) -> None:
        if is_ours(result.contender):
            is_model = CATALOG[result.heat.workload].suite != "kernels"
            can_trace = not is_model or math.isinf(self._schedule.seconds)
            try:
                found = self._ask(result.contender, "describe", can_trace)
                result.kernels, result.landscapes = found
            except WithdrawnError as error:
                self._record.notes.append(f"{result.heat} has no profile: {error.reason}")

    def _warm_starts(self) -> None:
        """In new processes, on the caches that the heats have filled."""
        self._dismiss(*self._entrants)
        self._deadline = self._moment(1)
        results = [it for it in self._record.timed() if it.contender != "eager"]
        try:
            self._summon(*(it.contender for it in results))
            _for_each(results, self._start_warm)
        except _OutOfTimeError:
            self._record.notes.append("the budget ran out before the last warm start")
        self._record.save()

    def _start_warm(self, result: Result) -> None:
        self._summon(result.contender)
        result.warm_seconds = self._start(result, "warm")
        self._record.save()


def _guests(heat: Heat, names: list[str]) -> list[str]:
    """Those who join a heat on a GPU, because a goal is measured by them."""
    if heat.workload == "attention" and heat.dtype != "float32":
        return ["eager-cudnn", "eager-flash"]  # PyTorch's own choice need not be its fastest.
    if CATALOG[heat.workload].kind != "product":
        return []
    # The tuner may pick cuBLASLt, and then our own kernel would not be seen.
    return ["tilestitch-untuned", *["tilestitch-sm90a-untuned"] * ("tilestitch-sm90a" in names)]


def _for_each(results: list[Result], step: Callable[[Result], None]) -> None:
    """For those still in the race. One that stumbles is out of this heat."""
    for result in results:
        if not result.withdrawn:
            try:
                step(result)
            except WithdrawnError as error:
                result.withdrawn = error
