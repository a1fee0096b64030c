"""Whether a benchmark has changed by more than its noise."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from report.results import Benchmark, Run

#: A smaller change is never reported, however steady the machine.
THRESHOLD = 0.03
_FEWEST_SAMPLES = 3
#: Scales a median deviation to a normal distribution's standard one.
_DEVIATIONS_PER_MEDIAN = 1.4826

Verdict = Literal["regression", "improvement", "within noise", "noise unknown"]


@dataclass(frozen=True)
class Estimate:
    seconds: float
    #: A standard deviation, as a share of the time. None with too few repetitions.
    noise: float | None


@dataclass(frozen=True)
class Change:
    #: The new time over the old.
    ratio: float
    #: The share by which the times must differ to count.
    margin: float | None
    verdict: Verdict


def estimate(repeats: list[Benchmark]) -> Estimate:
    """From the runs of one benchmark, at one commit and on one kind of hardware."""
    samples = [sample for it in repeats for sample in it.samples]
    middle = statistics.median(samples)
    if len(samples) < _FEWEST_SAMPLES:
        return Estimate(middle, None)
    # Repetitions share the machine's mood, so more of them do not shrink the noise.
    within = _DEVIATIONS_PER_MEDIAN * statistics.median(abs(it - middle) for it in samples)
    between = statistics.stdev(it.seconds for it in repeats) if len(repeats) > 1 else 0
    return Estimate(middle, max(within, between) / middle)


def change(old: Estimate, new: Estimate, threshold: float = THRESHOLD) -> Change:
    ratio = new.seconds / old.seconds
    if old.noise is None or new.noise is None:
        return Change(ratio, None, "noise unknown")
    margin = max(2 * math.hypot(old.noise, new.noise), threshold)
    if max(ratio, 1 / ratio) <= 1 + margin:
        return Change(ratio, margin, "within noise")
    return Change(ratio, margin, "regression" if ratio > 1 else "improvement")


def by_name(runs: list[Run]) -> dict[str, list[Benchmark]]:
    repeats: dict[str, list[Benchmark]] = {}
    for run in runs:
        for it in run.benchmarks:
            repeats.setdefault(it.name, []).append(it)
    return repeats
