"""Several calls, timed in turns within one process."""

import contextlib
import ctypes
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

_TURN_SECONDS = 0.004
_LONGEST_SPIN_SECONDS = 0.3
#: A last-level cache that is shared with other machines takes in data only over many calls.
_WARMING_CALLS = 16
_LONGEST_WARMING_SECONDS = 0.012


def keep_freed_memory() -> None:
    """If malloc hands large results back to the system, we time page faults."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def _running_threads() -> int:
    count = 0
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            count += (thread / "stat").read_text().rpartition(") ")[2].startswith("R")
    return count


def _let_workers_rest() -> None:
    """Each contender's threads spin after its turn, on the cores that the next one needs."""
    deadline = time.monotonic() + _LONGEST_SPIN_SECONDS
    while _running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.001)


def _warm(call: Callable[[], object], turn: int) -> None:
    """Fills the caches, and wakes the contender's threads."""
    deadline = time.monotonic() + _LONGEST_WARMING_SECONDS
    for _ in range(max(_WARMING_CALLS, turn // 4)):
        call()
        if time.monotonic() > deadline:
            return


def in_turns(
    calls: dict[str, Callable[[], object]], rounds: int, by_cpu_time: bool
) -> dict[str, float]:
    """The seconds of each call. Other processes can only add to CPU time, so its least counts."""
    clock = time.thread_time if by_cpu_time else time.perf_counter
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):  # The first round finds how many calls fill a turn.
        for name in random.sample(list(calls), len(calls)):
            call, earlier = calls[name], samples[name]
            count = max(1, round(_TURN_SECONDS / max(earlier[-1], 1e-6))) if earlier else 1
            _let_workers_rest()
            _warm(call, count)
            start = clock()
            for _ in range(count):
                call()
            earlier.append((clock() - start) / count)
    typical = min if by_cpu_time else statistics.median
    return {name: typical(seconds[1:]) for name, seconds in samples.items()}
