"""What Tilestitch can tell of its own kernels: their work and times, and what its tuner tried."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import tilestitch
from racing.terms import KernelTime, Landscape

_PROFILED_CALLS = 5


def profile(call: Callable[[], object]) -> list[KernelTime]:
    call()
    with tilestitch.Profile() as recorded:
        for _ in range(_PROFILED_CALLS):
            call()
    return [
        KernelTime(
            it.name, *(n / _PROFILED_CALLS for n in (it.launches, it.seconds, it.flops, it.bytes))
        )
        for it in recorded.kernels
    ]


def landscapes(records: Iterable[Path], kernels: list[tilestitch.Kernel]) -> list[Landscape]:
    """Reads the cache's tuning records, in the format of docs/cache.md."""
    found = []
    for path in sorted(records):
        header, _, verdict, *lines = path.read_bytes()[64:].decode().splitlines()
        if header != "tilestitch tuning 1":
            raise ValueError(f"{path} has an unknown format: {header}")
        best = verdict.split()[1]
        times = {config: float(seconds) for config, seconds in map(str.split, lines)}
        # A record does not name its kernel, but the winner and the size of the field nearly do.
        names = [k.summary for k in kernels if (k.config, k.configs_measured) == (best, len(times))]
        name = " or ".join(dict.fromkeys(names)) or f"kernel {path.stem[:6]}"
        seconds = {config: it if math.isfinite(it) else None for config, it in times.items()}
        if seconds:
            found.append(Landscape(name, best, seconds))
    return found
