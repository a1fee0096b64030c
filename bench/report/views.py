"""The numbers that the dashboard draws. Each kind of hardware has its own."""

from dataclasses import asdict
from typing import Any

from report import noise
from report.results import Benchmark, Run, is_ours


def _group(runs: list[Run], field: str) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(getattr(run, field), []).append(run)
    return groups


def _latest(runs: list[Run]) -> list[tuple[Run, Benchmark]]:
    """A heat's contenders all come from one run, since only they took turns."""
    last = {it.heat or it.name: run for run in runs for it in run.benchmarks}
    return [(run, it) for run in runs for it in run.benchmarks if last[it.heat or it.name] is run]


def _history(runs: list[Run]) -> list[dict[str, Any]]:
    lines: dict[str, dict[str, Any]] = {}
    previous: dict[str, noise.Estimate] = {}
    for position, commit_runs in enumerate(_group(runs, "commit").values()):
        for name, repeats in noise.by_name(commit_runs).items():
            first, now = repeats[0], noise.estimate(repeats)
            is_judged = is_ours(first.contender) and name in previous
            change = asdict(noise.change(previous[name], now)) if is_judged else None
            line = {"chart": first.heat or name, "contender": first.contender, "points": []}
            point = asdict(now) | {"commit": position, "change": change}
            lines.setdefault(name, line | {"name": name})["points"].append(point)
            previous[name] = now
    return list(lines.values())


def _machine(hardware: str, runs: list[Run]) -> dict[str, Any]:
    latest = _latest(runs)
    peaks = {dtype: peak for run in runs for dtype, peak in run.flops_per_second.items()}
    first_use = {name: it for run in runs for name, it in run.first_use.items()}
    commits = _group(runs, "commit")
    return {
        "hardware": hardware,
        "files": len(runs),
        "commits": list(commits),
        "bandwidth": next((r.bytes_per_second for r in reversed(runs) if r.bytes_per_second), None),
        "peaks": list(peaks.items()),
        "firstUse": [[name, *times] for name, times in first_use.items()],
        "latest": [
            asdict(it)
            | {"seconds": it.seconds, "commit": run.commit, "ours": is_ours(it.contender)}
            for run, it in latest
        ],
        "surveys": [
            {
                "name": f"{run.commit}, {run.survey.settings}",
                "problems": [asdict(it) | {"lead": it.lead} for it in run.survey.problems],
            }
            for run in reversed(runs)
            if run.survey
        ],
        "history": _history(runs),
        "untimed": [
            asdict(it)
            for it in dict.fromkeys(it for run in commits[runs[-1].commit] for it in run.untimed)
        ],
    }


def machines(runs: list[Run]) -> list[dict[str, Any]]:
    """The one with the newest commit comes first."""
    groups = _group(runs, "hardware")
    return [_machine(it, groups[it]) for it in dict.fromkeys(r.hardware for r in reversed(runs))]
