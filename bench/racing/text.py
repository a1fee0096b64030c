"""The race as text: a table for each heat, and what it all comes to."""

import statistics
import textwrap

from racing import goals
from racing.catalog import CATALOG, SUITES
from racing.contenders import is_ours
from racing.record import Record, median_seconds
from racing.terms import Result


def _row(record: Record, result: Result, eager: Result | None) -> str:
    if why := result.withdrawn:
        detail = f"\n{textwrap.indent(why.detail.rstrip(), 6 * ' ')}" if why.detail else ""
        return f"{why.status}: {why.reason}{detail if is_ours(result.contender) else ''}"
    seconds = median_seconds(result)
    low, _, high = statistics.quantiles(lap.seconds for lap in result.laps)
    cells = [f"{1e3 * seconds:10.4f} ms +-{(high - low) / 2 / seconds:4.0%}"]
    if eager:
        cells.append(f"{median_seconds(eager) / seconds:5.2f}x eager")
    if result.check:
        cells.append(f"error {result.check.error:7.1e}")
    cells.append(f"cold {result.cold_seconds:5.1f} s")
    if share := record.share_of_copy(result):
        cells.append(f"{share:4.0%} of copy")
    return "  ".join([*cells, record.label(result)]).rstrip()


def table(record: Record, field: list[Result]) -> str:
    eager = next((it for it in field if it.contender == "eager" and not it.withdrawn), None)
    width = max(19, *(len(it.contender) + 1 for it in field))
    rows = [f"  {it.contender:{width}}{_row(record, it, eager)}" for it in field]
    return "\n".join([str(field[0].heat), *rows])


def _leads(record: Record, ours: str, suite: str) -> list[str]:
    timed = [it for it in record.timed() if CATALOG[it.heat.workload].suite == suite]
    our_seconds = {it.heat: median_seconds(it) for it in timed if it.contender == ours}
    lines = []
    for peer in dict.fromkeys(it.contender for it in timed if not is_ours(it.contender)):
        leads = {
            it.heat: median_seconds(it) / our_seconds[it.heat]
            for it in timed
            if it.contender == peer and it.heat in our_seconds
        }
        if leads:
            worst = min(leads, key=leads.__getitem__)
            lines.append(
                f"  {suite}: {statistics.geometric_mean(leads.values()):.2f}x {peer}, faster in "
                f"{sum(it > 1 for it in leads.values())} of {len(leads)}; "
                f"the worst is {worst} at {leads[worst]:.2f}x"
            )
    return lines


def summary(record: Record) -> str:
    lines = []
    if limits := record.limits:
        peaks = [f"{it / 1e9:,.0f} GFLOP/s in {k}" for k, it in limits.flops_per_second.items()]
        lines.append(f"limits: {limits.bytes_per_second / 1e9:,.0f} GB/s, {', '.join(peaks)}")
    warm: dict[str, list[str]] = {}
    for it in record.timed():
        if it.warm_seconds is not None:
            warm.setdefault(str(it.heat), []).append(f"{it.contender} {it.warm_seconds:.2f} s")
    lines += [f"warm start of {heat}: {', '.join(times)}" for heat, times in warm.items()]
    for ours in dict.fromkeys(it.contender for it in record.timed() if is_ours(it.contender)):
        verdicts = [line for suite in SUITES for line in _leads(record, ours, suite)]
        lines += [f"{ours}, by geometric mean:", *verdicts, *goals.verdicts(record, ours)]
    if left := record.not_raced():
        lines.append(f"did not fit: {', '.join(map(str, left))}")
    lines += record.notes
    lines += [
        f"{why.status.upper()}: {it.contender} on {it.heat}: {why.reason}"
        for it in record.results
        if (why := it.withdrawn) and why.status in ("wrong", "failed")
    ]
    return "\n".join(lines)
