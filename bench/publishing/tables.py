"""The manual's figures as Markdown."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from publishing.measurements import COMMANDS, Heat, document, fastest_peer, heats, lead, path_of
from report.results import Benchmark, Surveyed, is_ours, read_run

TITLES = {
    "eager": "eager",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "tilestitch": "Tilestitch",
    "tilestitch-tuned": "tuned",
    "tilestitch-onnx": "from ONNX",
}
#: The part of the measurements that races each.
PRECISIONS = {"float32": "models", "bf16": "precisions", "int8": "precisions"}
#: A contender that is this exact under a lower precision has stayed in float32.
ERROR_OF_FLOAT32 = 2e-4


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(it)} |" for it in lines)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _milliseconds(it: Benchmark) -> str:
    return _number(1e3 * it.seconds)


def _with_error(it: Benchmark) -> str:
    error = f"{it.relative_error:.1%}" if it.relative_error > ERROR_OF_FLOAT32 else "float32"
    return f"{_milliseconds(it)} ({error})"


def _mean_lead(race: dict[str, Heat], contender: str) -> float:
    return statistics.geometric_mean(lead(it, contender) for it in race.values() if contender in it)


def _grid(race: dict[str, Heat], cell: Callable[[Benchmark], str], *, leads: bool = True) -> str:
    """A row for each workload, and a column for each contender."""
    field = [it for it in TITLES if any(it in heat and cell(heat[it]) for heat in race.values())]
    rows = [
        [f"`{name}`", *(cell(heat[it]) if it in heat else "" for it in field)]
        for name, heat in race.items()
    ]
    if leads:
        means = (f"**{_mean_lead(race, it):.2f}x**" if is_ours(it) else "" for it in field)
        rows.append(["lead", *means])
    return _table(["", *(TITLES[it] for it in field)], rows)


def _starts() -> str:
    def cell(it: Benchmark) -> str:
        return f"{it.cold_seconds:.1f} / {it.warm_seconds:.1f}" if it.warm_seconds else ""

    return _grid(heats("models"), cell, leads=False)


def _quantizing_starts() -> str:
    def cell(it: Benchmark) -> str:
        return "" if it.contender == "eager" else f"{it.cold_seconds:.1f}"

    return _grid(heats("precisions", "int8"), cell, leads=False)


def _generated(name: str, precision: str) -> float | None:
    rounds = document("generation")["tilestitch"]["generation"]["figures"][name].get(precision)
    return statistics.median(rounds) if rounds else None


def _generation() -> str:
    def row(name: str) -> list[str]:
        figures = (_generated(name, it) for it in precisions)
        return [name, *("" if it is None else _number(it) for it in figures)]

    figures = document("generation")["tilestitch"]["generation"]["figures"]
    precisions = list(figures["decoding"])
    return _table(["", *(f"`{it}`" for it in precisions)], map(row, sorted(figures)))


def _survey() -> str:
    def row(title: str, belongs: Callable[[Surveyed], bool]) -> list[str]:
        leads = [it.lead for it in problems if belongs(it)]
        mean, behind = statistics.geometric_mean(leads), sum(it < 1 for it in leads)
        return [title, str(len(leads)), f"{mean:.2f}x", f"{min(leads):.2f}x", str(behind)]

    def is_short(it: Surveyed) -> bool:
        return it.lead * it.seconds["tilestitch"] < 2e-4

    def lead_of_family(name: str) -> float:
        return statistics.geometric_mean(it.lead for it in problems if it.family == name)

    def of_family(name: str) -> list[str]:
        return row(f"the family `{name}`", lambda it: it.family == name)

    survey = read_run(path_of("survey")).survey
    assert survey is not None
    problems = survey.problems
    families = sorted(dict.fromkeys(it.family for it in problems), key=lead_of_family)
    rows = [
        row("all", lambda _: True),
        row("in float32", lambda it: it.dtype == "float32"),
        row("eager is the only peer", lambda it: "onnxruntime" not in it.seconds),
        row("the peer takes 0.2 ms or more", lambda it: not is_short(it)),
        row("the peer takes less", is_short),
        *map(of_family, families[:3]),
    ]
    return _table(["problems", "count", "lead", "worst lead", "behind"], rows)


def _losses() -> str:
    ours = [it for it in TITLES if is_ours(it)]
    races = [(dtype, heats(part, dtype)) for dtype, part in PRECISIONS.items()]
    rows = [
        [
            f"`{name}` in {dtype}",
            TITLES[fastest_peer(heat).contender],
            *(f"{lead(heat, it):.2f}x" if it in heat else "" for it in ours),
        ]
        for dtype, race in [*races, ("float32", heats("kernels"))]
        for name, heat in race.items()
        if any(lead(heat, it) < 1 for it in ours if it in heat)
    ]
    return _table(["", "the faster peer", *(TITLES[it] for it in ours)], rows)


def _headline() -> str:
    def row(dtype: str, part: str) -> list[str]:
        race = {name: it for name, it in heats(part, dtype).items() if name in pretrained}
        leads = (f"{_mean_lead(race, it):.2f}x" for it in ("tilestitch", "tilestitch-onnx"))
        ours, theirs = (
            max(whose(it).relative_error for it in race.values())
            for whose in (lambda it: it["tilestitch"], fastest_peer)
        )
        errors = (f"{it:.1%}" if it > ERROR_OF_FLOAT32 else f"{it:.0e}" for it in (ours, theirs))
        return [dtype, *leads, *errors]

    pretrained = heats("precisions", "int8")
    header = ["", "lead with `torch.compile`", "lead from an ONNX file", "worst error"]
    return _table([*header, "that of the fastest peer"], (row(*it) for it in PRECISIONS.items()))


def _machine() -> str:
    def all_of(key: str) -> str:
        return ", ".join(dict.fromkeys(document(it)["context"][key] for it in COMMANDS))

    limits = document("precisions")["tilestitch"]["limits"]
    peaks = (f"{peak / 1e9:,.0f} in {it}" for it, peak in limits["flops_per_second"].items())
    versions = document("models")["context"]["versions"]
    return "\n".join(
        [
            f"- **CPU:** {all_of('hardware')}.",
            f"- **Peak, in billions of operations a second:** {', '.join(peaks)}.",
            f"- **Versions:** {', '.join(map(' '.join, versions.items()))}.",
            f"- **Commit:** {all_of('commit')}.",
        ]
    )


def _command(part: str) -> Callable[[], str]:
    line = COMMANDS[part].replace(" --with", " \\\n  --with")
    return lambda: f"```sh\npython bench/{line}\n```"


#: By the name that a page gives in its marker.
BLOCKS: dict[str, Callable[[], str]] = {
    "headline": _headline,
    "machine": _machine,
    "models": lambda: _grid(heats("models"), _milliseconds),
    "starts": _starts,
    "bf16": lambda: _grid(heats("precisions", "bf16"), _with_error),
    "int8": lambda: _grid(heats("precisions", "int8"), _with_error),
    "starts in int8": _quantizing_starts,
    "kernels": lambda: _grid(heats("kernels"), _milliseconds),
    "generation": _generation,
    "survey": _survey,
    "losses": _losses,
    **{f"command for {it}": _command(it) for it in COMMANDS},
}
