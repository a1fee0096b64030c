"""Compares the results of two commits on the same hardware.

The exit status is 1 if Tilestitch is slower by more than the noise, or has begun to fail, and 2 if
the results cannot be compared.
"""

import argparse
import math
import sys
from pathlib import Path

from report import noise
from report.fields import BadResultsError
from report.results import Run, is_ours, read_runs


def _read_commit(path: Path) -> list[Run]:
    runs = read_runs([path])
    if len(commits := dict.fromkeys(it.commit for it in runs)) > 1:
        raise BadResultsError(f"{path}: it has more than one commit: {', '.join(commits)}")
    return runs


def _time(seconds: float) -> str:
    units = [(1, "s"), (1e-3, "ms"), (1e-6, "us")]
    size, unit = next((it for it in units if seconds >= it[0]), (1e-9, "ns"))
    return f"{seconds / size:7.2f} {unit:2}"


def compare(old_runs: list[Run], new_runs: list[Run], threshold: float) -> int:
    """Prints a line for each of Tilestitch's benchmarks, and returns the count of regressions."""
    first = old_runs[0]
    if other := next((r for r in old_runs + new_runs if r.hardware != first.hardware), None):
        raise BadResultsError(
            f"{first.path} is from '{first.hardware}', but {other.path} from '{other.hardware}'"
        )
    old = {k: it for k, it in noise.by_name(old_runs).items() if is_ours(it[0].contender)}
    new = noise.by_name(new_runs)
    broken = {it.name: it for r in new_runs for it in r.untimed if it.status in ("wrong", "failed")}
    if not old.keys() & {*new, *broken}:
        raise BadResultsError(f"{first.path} and {new_runs[0].path} share no benchmark of ours")
    regressions, width = 0, max(map(len, old))
    for name, repeats in old.items():
        before = noise.estimate(repeats)
        if name in broken:
            regressions += 1
            outcome = f"{broken[name].status}: {broken[name].reason}  REGRESSION"
        elif name in new:
            after = noise.estimate(new[name])
            it = noise.change(before, after, threshold)
            regressions += it.verdict == "regression"
            margin = "" if it.margin is None else f" (margin {it.margin:.1%})"
            verdict = it.verdict.upper() if it.verdict == "regression" else it.verdict
            outcome = f"{_time(after.seconds)} {it.ratio - 1:+8.1%}  {verdict}{margin}"
        else:
            outcome = "not measured"
        print(f"{name:{width}} {_time(before.seconds)} -> {outcome}")
    print(f"regressions from {first.commit} to {new_runs[0].commit}: {regressions}")
    return regressions


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="a JSON file, or a folder of them")
    parser.add_argument("new", type=Path, help="the same")
    parser.add_argument(
        "--threshold",
        type=float,
        default=100 * noise.THRESHOLD,
        help="the least change, in percent",
    )
    given = parser.parse_args(arguments)
    if not 0 <= given.threshold < math.inf:
        parser.error("--threshold must be a percentage of 0 or more")
    try:
        old, new = _read_commit(given.old), _read_commit(given.new)
        return int(compare(old, new, given.threshold / 100) > 0)
    except BadResultsError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    raise SystemExit(main())
