"""What Tilestitch aims at on a GPU, and how near a race has come."""

import statistics
from collections.abc import Callable

from racing.catalog import CATALOG
from racing.contenders import is_ours
from racing.record import Record, median_seconds
from racing.terms import Heat, Result


def _ratios(
    record: Record, ours: str, peers: str, measure: Callable[[Result], float] = median_seconds
) -> dict[Heat, float]:
    """By heat, the best of the peers whose names start so, over ours."""
    ratios = {}
    for own in (it for it in record.timed() if it.contender == ours):
        field = (it for it in record.timed() if it.heat == own.heat and not is_ours(it.contender))
        if theirs := [measure(it) for it in field if it.contender.startswith(peers)]:
            ratios[own.heat] = min(theirs) / measure(own)
    return ratios


def _of_kind(ratios: dict[Heat, float], kind: str) -> dict[Heat, float]:
    return {heat: it for heat, it in ratios.items() if CATALOG[heat.workload].kind == kind}


def _each(what: str, ratios: dict[Heat, float], goal: float, of: str) -> list[str]:
    short = [f"{heat} {it:.0%}" for heat, it in ratios.items() if it < goal]
    line = (
        f"  {what}: {len(ratios) - len(short)} of {len(ratios)} reach {goal:.0%} of {of}"
        f"{'; not ' * bool(short)}{', '.join(short)}"
    )
    return [line] if ratios else []


def _together(ratios: dict[Heat, float], goal: float, how: str) -> list[str]:
    if not ratios:
        return []
    mean = statistics.geometric_mean(ratios.values())
    verdict = "meets" if mean >= goal else "misses"
    return [f"  {len(ratios)} model(s) {how} {mean:.2f}x as fast as Inductor: it {verdict} {goal}x"]


def verdicts(record: Record, ours: str) -> list[str]:
    if record.rules.device != "cuda":
        return []
    own = [it for it in record.timed() if it.contender == ours]
    shares = {it.heat: share for it in own if (share := record.share_of_copy(it))}
    products = _of_kind(_ratios(record, ours, "eager"), "product")
    attention = {k: v for k, v in _ratios(record, ours, "").items() if k.workload == "attention"}
    running = _ratios(record, ours, "inductor")
    compiling = _ratios(record, ours, "inductor", lambda it: it.cold_seconds or 0)
    return [
        *_each("memory-bound", shares, 0.9, "the copy bandwidth"),
        *_each("products", products, 1, "the speed of cuBLAS and eager's epilogue"),
        *_each("attention", attention, 0.9, "the speed of PyTorch's fastest"),
        *_together(_of_kind(running, "model"), 1.1, "run"),
        *_together(_of_kind(compiling, "model"), 5, "compile"),
    ]
