"""Reads result files. docs/benchmarks.md has their format."""

import datetime
import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from report.context import FORMAT
from report.fields import BadResultsError, Fields

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


@dataclass(frozen=True)
class Kernel:
    name: str
    seconds: float
    flops: float
    bytes: float


@dataclass(frozen=True)
class Landscape:
    kernel: str
    best: str
    seconds: list[tuple[str, float | None]]


@dataclass(frozen=True)
class Benchmark:
    name: str
    #: The seconds of each repetition.
    samples: list[float]
    #: These two are empty outside a race.
    heat: str
    contender: str
    label: str
    cold_seconds: float | None
    warm_seconds: float | None
    relative_error: float
    kernels: list[Kernel]
    landscapes: list[Landscape]

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Untimed:
    name: str
    status: str
    reason: str


@dataclass(frozen=True)
class Surveyed:
    """One of a survey's random problems."""

    name: str
    family: str
    dtype: str
    text: str
    floor_seconds: float
    #: By contender.
    seconds: dict[str, float]

    @property
    def lead(self) -> float:
        """Over the fastest peer."""
        peers = (seconds for name, seconds in self.seconds.items() if not is_ours(name))
        return min(peers) / self.seconds["tilestitch"]


@dataclass(frozen=True)
class Survey:
    settings: str
    problems: list[Surveyed]


@dataclass(frozen=True)
class Run:
    """One file."""

    path: Path
    hardware: str
    commit: str
    commit_date: datetime.datetime
    date: datetime.datetime
    benchmarks: list[Benchmark]
    untimed: list[Untimed]
    bytes_per_second: float | None
    #: By dtype.
    flops_per_second: dict[str, float]
    #: Cold and warm seconds, by contender.
    first_use: dict[str, tuple[float | None, float | None]]
    survey: Survey | None


def is_ours(contender: str) -> bool:
    """The suite's benchmarks have no contender, and are all ours."""
    return not contender or contender.startswith("tilestitch")


def _seconds(row: Fields) -> float:
    if row.text("time_unit") not in _SECONDS:
        raise row.refuse("time_unit", f"one of {', '.join(_SECONDS)}")
    return row.amount("real_time") * _SECONDS[row.text("time_unit")]


def _kernel(it: Fields) -> Kernel:
    amounts = (it.amount(key, may_be_zero=True) for key in ("seconds", "flops", "bytes"))
    return Kernel(it.text("name"), *amounts)


def _landscape(it: Fields) -> Landscape:
    times = it.part("seconds")
    seconds = [(config, times.optional_amount(config)) for config in times.values]
    return Landscape(it.text("kernel"), it.text("best"), seconds)


def _surveyed(it: Fields) -> Surveyed:
    times = it.part("seconds")
    seconds = {name: times.amount(name) for name in ("eager", "tilestitch", *times.values)}
    name, family, dtype, text = map(it.text, ("name", "family", "dtype", "text"))
    return Surveyed(name, family, dtype, text, it.amount("floor_seconds"), seconds)


def _survey(it: Fields) -> Survey | None:
    problems = [_surveyed(problem) for problem in it.parts("problems")]
    return Survey(it.text("settings"), problems) if problems else None


def _benchmark(name: str, rows: list[Fields], extras: Fields) -> Benchmark:
    def about(key: str) -> list[Fields]:
        return [it for it in extras.parts(key) if it.text("benchmark") == name]

    kernels = [_kernel(it) for it in about("kernels")]
    middle = sorted(rows, key=_seconds)[len(rows) // 2]
    if not kernels and middle.has("bytes_per_second"):  # The suite's kernels give rates.
        seconds = _seconds(middle)
        work = (seconds * (middle.optional_amount(k) or 0) for k in ("FLOP", "bytes_per_second"))
        kernels = [Kernel(name, seconds, *work)]
    return Benchmark(
        name,
        [_seconds(it) for it in rows],
        heat=middle.text("heat", ""),
        contender=middle.text("contender", ""),
        label=middle.text("label", ""),
        cold_seconds=middle.optional_amount("cold_seconds"),
        warm_seconds=middle.optional_amount("warm_seconds"),
        relative_error=middle.amount("relative_error", may_be_zero=True)
        if middle.has("relative_error")
        else 0,
        kernels=kernels,
        landscapes=[_landscape(it) for it in about("tuning")],
    )


def _timings(document: Fields) -> tuple[list[Benchmark], list[Untimed]]:
    extras = document.part("tilestitch")
    untimed = [
        Untimed(it.text("benchmark"), it.text("status"), it.text("reason"))
        for it in extras.parts("untimed")
    ]
    rows: dict[str, list[Fields]] = {}
    for row in document.parts("benchmarks"):
        name = row.text("run_name" if row.has("run_name") else "name")
        if row.values.get("error_occurred"):
            untimed.append(Untimed(name, "failed", row.text("error_message", "")))
        elif row.values.get("skipped"):
            untimed.append(Untimed(name, "skipped", row.text("skip_message", "")))
        elif row.text("run_type", "iteration") == "iteration":
            rows.setdefault(name, []).append(row)
        elif not rows:  # Aggregates follow their repetitions.
            raise BadResultsError("it has only aggregates, and the noise needs the repetitions")
    return [_benchmark(*it, extras) for it in rows.items()], list(dict.fromkeys(untimed))


def _run(path: Path, content: object) -> Run:
    if not isinstance(content, dict) or not {"context", "benchmarks"} <= content.keys():
        raise BadResultsError("it is not Google Benchmark's JSON, with context and benchmarks")
    document = Fields(content)
    context, extras = document.part("context"), document.part("tilestitch")
    if not context.has("tilestitch_format"):
        raise BadResultsError(
            "its context has no tilestitch_format, commit and hardware; bench/suite.py and "
            "bench/race.py write them"
        )
    if (version := context.text("tilestitch_format")) != FORMAT:
        raise BadResultsError(f"its format is {version}, and this checkout reads {FORMAT}")
    limits, first_use = extras.part("limits"), extras.part("first_use_seconds")
    peaks = limits.part("flops_per_second")
    starts = {name: first_use.part(name) for name in first_use.values}
    return Run(
        path,
        context.text("hardware"),
        context.text("commit"),
        context.date("commit_date" if context.text("commit_date", "") else "date"),
        context.date("date"),
        *_timings(document),
        limits.optional_amount("bytes_per_second"),
        {dtype: peaks.amount(dtype) for dtype in peaks.values},
        {k: (it.optional_amount("cold"), it.optional_amount("warm")) for k, it in starts.items()},
        _survey(extras.part("survey")),
    )


def read_run(path: Path) -> Run:
    try:
        return _run(path, json.loads(path.read_bytes()))
    except OSError as error:
        raise BadResultsError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadResultsError(f"{path}: it is not JSON: {error}") from None
    except BadResultsError as error:
        raise BadResultsError(f"{path}: {error}") from None


def read_runs(paths: Iterable[Path]) -> list[Run]:
    """Of files, and of folders at any depth. The oldest commit comes first."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(path.rglob("*.json")) if path.is_dir() else [path]
        if not found:
            raise BadResultsError(f"{path}: it has no .json file")
        files |= {it.resolve(): it for it in found}
    return sorted(map(read_run, files.values()), key=lambda it: (it.commit_date, it.date))
