"""The results so far, and their file in Google Benchmark's JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from racing.catalog import CATALOG
from racing.terms import Heat, Limits, Result, Rules
from report.context import own_context, standard_context


@dataclass
class Record:
    rules: Rules
    heats: list[Heat]
    path: Path | None = None
    gpu: str | None = None
    limits: Limits | None = None
    results: list[Result] = field(default_factory=list)
    #: Seconds by contender, and then by "cold" or "warm".
    first_use: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _context: dict[str, Any] = field(default_factory=dict)

    def add(self, results: list[Result]) -> None:
        self.results += results
        self.save()

    def timed(self) -> list[Result]:
        return [it for it in self.results if not it.withdrawn]

    def not_raced(self) -> list[Heat]:
        cut = {r.heat for r in self.results if r.withdrawn and r.withdrawn.status == "out of time"}
        raced = {it.heat for it in self.results} - cut
        return [it for it in self.heats if it not in raced]

    def share_of_copy(self, result: Result) -> float | None:
        """Only on a GPU: the sizes for a CPU fit its caches."""
        is_judged = self.rules.device == "cuda" and CATALOG[result.heat.workload].kind == "memory"
        if not (is_judged and self.limits and result.check):
            return None
        return result.check.bytes / median_seconds(result) / self.limits.bytes_per_second

    def label(self, result: Result) -> str:
        """Whose kernel does a product on a GPU."""
        if self.rules.device != "cuda" or CATALOG[result.heat.workload].kind != "product":
            return ""
        if any(it.best == "cublaslt" for it in result.landscapes):
            return "cuBLASLt"
        if result.contender.endswith("-untuned"):
            return "own kernel"
        return "cuBLAS" if result.contender == "eager" else ""

    def save(self) -> None:
        """The file is whole at every moment, whenever the race is stopped."""
        if self.path:
            aside = self.path.with_name(self.path.name + ".part")
            aside.write_text(json.dumps(self._document(), indent=1, allow_nan=False) + "\n")
            aside.replace(self.path)

    def _precision(self, dtype: str) -> str:
        return "tf32" if self.rules.tf32 and dtype == "float32" else dtype

    def _heat_name(self, heat: Heat) -> str:
        """Other sizes or another precision make another benchmark."""
        return f"{heat.workload}{'-small' * self.rules.small}/{self._precision(heat.dtype)}"

    def _name(self, result: Result) -> str:
        return f"{self._heat_name(result.heat)}/{result.contender}"

    def _rows(self, family: int, result: Result) -> list[dict[str, Any]]:
        name, laps = self._name(result), result.laps
        counters = {
            "relative_error": result.check.error if result.check else None,
            "cold_seconds": result.cold_seconds,
            "warm_seconds": result.warm_seconds,
            "share_of_copy": self.share_of_copy(result),
            "label": self.label(result) or None,
        }
        shared = {
            "name": name,
            "family_index": family,
            "per_family_instance_index": 0,
            "run_name": name,
            "repetitions": len(laps),
            "threads": 1,
            "time_unit": "us",
            "heat": self._heat_name(result.heat),
            "contender": result.contender,
        } | {key: value for key, value in counters.items() if value is not None}
        rows: list[dict[str, Any]] = [
            shared
            | {"run_type": "iteration", "repetition_index": index, "iterations": lap.calls}
            | {"real_time": 1e6 * lap.seconds, "cpu_time": 1e6 * lap.cpu_seconds}
            for index, lap in enumerate(laps)
        ]
        median = {key: statistics.median(r[key] for r in rows) for key in ("real_time", "cpu_time")}
        median |= {"name": f"{name}_median", "run_type": "aggregate", "iterations": len(laps)}
        return [*rows, shared | median | {"aggregate_name": "median", "aggregate_unit": "time"}]

    def _document(self) -> dict[str, Any]:
        # Made once, so that a commit during the race does not relabel it.
        if not self._context:
            self._context = standard_context("bench/race.py") | own_context(self.gpu)
            self._context |= {"gpu": self.gpu, "torch": str(torch.__version__)}
        timed, limits = self.timed(), None
        if self.limits:
            peaks = {self._precision(k): v for k, v in self.limits.flops_per_second.items()}
            limits = asdict(Limits(self.limits.bytes_per_second, peaks))
        return {
            "context": {k: v for k, v in self._context.items() if v is not None},
            "benchmarks": [row for i, it in enumerate(timed) for row in self._rows(i, it)],
            "tilestitch": {
                "limits": limits,
                "first_use_seconds": self.first_use,
                "kernels": [
                    {"benchmark": self._name(it)} | asdict(k) for it in timed for k in it.kernels
                ],
                "tuning": [
                    {"benchmark": self._name(it)} | asdict(k) for it in timed for k in it.landscapes
                ],
                "untimed": [
                    {"benchmark": self._name(it), "status": why.status, "reason": why.reason}
                    for it in self.results
                    if (why := it.withdrawn)
                ],
                "not_raced": [self._heat_name(it) for it in self.not_raced()],
                "notes": self.notes,
            },
        }


def median_seconds(result: Result) -> float:
    return statistics.median(lap.seconds for lap in result.laps)
