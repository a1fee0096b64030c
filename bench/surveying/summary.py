"""A survey's results, as text and as a file."""

import statistics
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from report.context import own_context, standard_context
from report.results import Surveyed, Untimed


def line(it: Surveyed) -> str:
    times = " ".join(f"{name} {1e6 * seconds:.0f}" for name, seconds in it.seconds.items())
    floor = it.floor_seconds / it.seconds["tilestitch"]
    return f"{it.lead:5.2f}x {floor:4.0%} of floor  {it.name:20} {it.dtype} {it.text}  [{times} us]"


def _spread(title: str, problems: list[Surveyed]) -> str:
    leads = [it.lead for it in problems]
    floors = [it.floor_seconds / it.seconds["tilestitch"] for it in problems]
    lead, floor = map(statistics.geometric_mean, (leads, floors))
    behind = sum(it < 1 for it in leads)
    return f"{title:16}{len(leads):8}{lead:8.2f}x{min(leads):8.2f}x{behind:8}{floor:8.0%}"


def _duration(it: Surveyed) -> str:
    """Of the faster peer. A call through torch.compile costs tens of microseconds by itself."""
    seconds = it.lead * it.seconds["tilestitch"]
    return "under 0.2 ms" if seconds < 2e-4 else "longer"


def text(timed: list[Surveyed], untimed: list[Untimed], worst: int) -> str:
    def by(key: Callable[[Surveyed], str]) -> list[str]:
        titles = dict.fromkeys(map(key, timed))
        return [_spread(title, [it for it in timed if key(it) == title]) for title in titles]

    lines = [f"{it.name} {it.status}: {it.reason}" for it in untimed if it.status != "skipped"]
    if not timed:
        return "\n".join([*lines, "Nothing was timed."])
    lines += ["", "The worst, against the faster peer:"]
    lines += map(line, sorted(timed, key=lambda it: it.lead)[:worst])
    lines += ["", f"{'':16}problems  geomean    worst  behind   floor"]
    lines += [*by(lambda it: it.family), "", *by(lambda it: it.dtype), ""]
    lines += [*by(_duration), "", _spread("all", timed)]
    if alone := sum("onnxruntime" not in it.seconds for it in timed):
        lines.append(f"In {alone} of these, eager was the only peer.")
    return "\n".join(lines)


def document(timed: list[Surveyed], untimed: list[Untimed], settings: str) -> dict[str, Any]:
    """The problems are no `benchmarks`, since other seeds have others, and they have no history."""
    return {
        "context": standard_context("bench/survey.py") | own_context(),
        "benchmarks": [],
        "tilestitch": {
            "survey": {"settings": settings, "problems": [asdict(it) for it in timed]},
            "untimed": [
                {"benchmark": it.name, "status": it.status, "reason": it.reason}
                for it in untimed
                if it.status != "skipped"
            ],
        },
    }
