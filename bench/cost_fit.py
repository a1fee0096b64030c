"""Holds the cost model against the tuner's measurements, and fits a correction to each knob.

It reads dumps, such as those of `survey.py --option tune=full --option dump=FOLDER`.
"""

import argparse
import collections
import math
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

#: A knob's setting is fitted if this many kernels were timed both with it and without.
_FEWEST_KERNELS = 4
#: Keeps settings that always come together from getting large and opposite factors.
_RIDGE = 0.5


@dataclass(frozen=True)
class Timed:
    config: str
    cycles: float
    seconds: float

    @property
    def settings(self) -> set[str]:
        """Blocks follow the problem's sizes, so they count by their powers of two."""
        found = set()
        for setting in self.config.split(","):
            name, _, value = setting.partition("=")
            if name == "block":
                sides = enumerate(map(int, value.split("x")))
                found |= {f"block[{i}]~{2 ** round(math.log2(side))}" for i, side in sides}
            else:
                found.add(setting)
        return found


#: The configs of one kernel, with the cost model's first choice first.
Kernel = list[Timed]


def read(path: Path) -> Kernel:
    """A config that was wrong has no time, and a library has no estimate."""
    lines = map(str.split, path.read_text().splitlines())
    timed = [Timed(config, float(cycles), float(seconds)) for config, cycles, seconds in lines]
    return [it for it in timed if math.isfinite(it.seconds + it.cycles)]


def family_of(kernel: Kernel) -> str:
    """By the names of the knobs that all its configs have."""
    names = [set(re.findall(r"(\w+)=", it.config)) for it in kernel]
    return ", ".join(sorted(set.intersection(*names)))


def regret(kernel: Kernel, factors: dict[str, float]) -> float:
    """The time of the config with the lowest corrected estimate, over that of the fastest."""
    chosen = min(
        kernel, key=lambda it: it.cycles * math.prod(factors.get(s, 1) for s in it.settings)
    )
    return chosen.seconds / min(it.seconds for it in kernel)


def fit(kernels: list[Kernel]) -> dict[str, float]:
    """Least squares on logarithms. Only ranks matter, so each kernel has a scale of its own."""
    varying = collections.Counter[str]()
    for kernel in kernels:
        each = [it.settings for it in kernel]
        varying.update(set.union(*each) - set.intersection(*each))
    names = sorted(name for name, count in varying.items() if count >= _FEWEST_KERNELS)
    tables = [
        np.array(
            [
                [*(name in it.settings for name in names), math.log(it.seconds / it.cycles)]
                for it in kernel
            ]
        )
        for kernel in kernels
    ]
    table = np.concatenate([it - it.mean(0) for it in tables])
    has, misses = table[:, :-1], table[:, -1]
    logarithms = np.linalg.solve(has.T @ has + _RIDGE * np.eye(len(names)), has.T @ misses)
    return dict(zip(names, map(math.exp, logarithms), strict=True))


def describe(family: str, kernels: list[Kernel]) -> str:
    now = [regret(it, {}) for it in kernels]
    # A kernel is judged by a fit that has not seen it.
    fitted = [
        regret(it, fit(kernels[:i] + kernels[i + 1 :] or [it])) for i, it in enumerate(kernels)
    ]
    lines = [f"{len(kernels)} kernels with the knobs {family}; the first choice over the best:"]
    for name, regrets in (("as it is", now), ("with the factors", fitted)):
        mean = statistics.geometric_mean(regrets)
        lines.append(f"  {name}, {mean:.3f} on average and {max(regrets):.2f} at worst")
    return "\n".join(lines + [f"    {factor:.2f} {name}" for name, factor in fit(kernels).items()])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path, help="the folder that the option `dump` named")
    dump = parser.parse_args(arguments).dump
    families = collections.defaultdict(list)
    for kernel in map(read, sorted(dump.rglob("*.times"))):
        if len(kernel) > 1:
            families[family_of(kernel)].append(kernel)
    if not families:
        parser.error(f"{dump} has no measurements: compile with `dump` and an empty cache")
    print("\n".join(describe(*it) for it in families.items()))


if __name__ == "__main__":
    main()
