"""One contender's side of the race. It holds one heat at a time."""

import gc
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from racing import checking, contenders, devices, kernels
from racing.catalog import CATALOG
from racing.terms import Check, Heat, KernelTime, Landscape, Lap, Limits, Rules
from racing.workload import Function, Tensors, Workload, cast


@dataclass
class _Entered:
    task: contenders.Task
    heat: Heat
    function: Function
    inputs: Tensors
    #: The tuning records that earlier heats left.
    old_records: set[Path]
    seconds_per_call: float | None = None

    def call(self) -> Tensors:
        return self.task.work.call(self.function, self.inputs)


def _tuning_records() -> set[Path]:
    return set(Path(os.environ["TILESTITCH_CACHE_DIR"]).glob("*.tuning"))


class Runner:
    _entered: _Entered

    def __init__(self, contender: str, rules: Rules) -> None:
        self._contender, self._rules = contender, rules
        devices.configure(rules)

    def gpu_name(self) -> str | None:
        return devices.gpu_name(self._rules.device)

    def limits(self, dtypes: list[str]) -> Limits:
        return devices.limits(self._rules.device, dtypes)

    def first_use(self) -> float:
        """Pays what a contender costs once in a process, so that no workload is charged for it."""
        return self._start(kernels.swiglu(3, 5), Heat("first-use", "float32"))

    def start(self, heat: Heat) -> float:
        """The seconds from handing over the workload to its first result."""
        self.leave()
        torch.manual_seed(0)
        with torch.device(self._rules.device):
            work = CATALOG[heat.workload].build(self._rules)
        return self._start(work, heat)

    def check(self) -> Check:
        it = self._entered
        precision = "tf32" if self._rules.tf32 and it.heat.dtype == "float32" else it.heat.dtype
        unseen = self._draw(it.task.work, it.heat.given_dtype)
        check = checking.check(it.task.work, it.function, unseen, precision)
        if check.error > check.allowed and contenders.is_ours(self._contender):
            self._leave_evidence(unseen)
        # The peers promise no accuracy in integers, so their error is shown and hardly judged.
        is_excused = it.task.quantizes and not contenders.is_ours(self._contender)
        return replace(check, allowed=1.0) if is_excused else check

    def lap(self, seconds: float) -> Lap:
        it, device = self._entered, self._rules.device
        if it.seconds_per_call is None:
            it.seconds_per_call = devices.time_calls(device, it.call, 2).seconds
        lap = devices.time_calls(device, it.call, max(2, round(seconds / it.seconds_per_call)))
        it.seconds_per_call = lap.seconds
        return lap

    def describe(self, names_kernels: bool) -> tuple[list[KernelTime], list[Landscape]]:
        """Only for Tilestitch. To name the kernels that it tuned, it must trace once more."""
        import tilestitch  # noqa: PLC0415 (the peers can race without it)
        from racing import insight  # noqa: PLC0415

        it = self._entered
        times, records = insight.profile(it.call), _tuning_records() - it.old_records
        planned = []
        if records and names_kernels and not contenders.CONTENDERS[self._contender].reads_onnx:
            options = contenders.our_options(self._contender, it.task)
            planned = tilestitch.explain(it.task.work.module, *it.inputs, options=options).kernels
        return times, insight.landscapes(records, planned)

    def leave(self) -> None:
        if hasattr(self, "_entered"):
            del self._entered
            if self._contender != "eager":
                torch.compiler.reset()
        gc.collect()
        devices.free_memory(self._rules.device)

    def _leave_evidence(self, inputs: Tensors) -> None:
        """For scripts/gpu-check. A dump at the first compile would count towards the cold start."""
        if folder := os.environ.get("GPU_CHECK_EVIDENCE"):
            import tilestitch  # noqa: PLC0415 (the peers can race without it)

            options = contenders.our_options(self._contender, self._entered.task) | {"dump": folder}
            tilestitch.explain(self._entered.task.work.module, *inputs, options=options)

    def _draw(self, work: Workload, dtype: str) -> Tensors:
        with torch.device(self._rules.device):
            return cast(work.draw(), getattr(torch, dtype))

    def _start(self, work: Workload, heat: Heat) -> float:
        contender = contenders.CONTENDERS[self._contender]
        torch.set_grad_enabled(work.trains)
        work.module.to(getattr(torch, heat.given_dtype))
        inputs = self._draw(work, heat.given_dtype)
        onnx = self._rules.scratch / f"{heat.workload}.onnx"
        task = contenders.Task(work, self._rules, onnx, heat.precision, inputs)
        if contender.reads_onnx:
            contenders.export_onnx(task, inputs)
        old_records = _tuning_records()
        devices.wait(self._rules.device)
        start = time.perf_counter()
        self._entered = _Entered(task, heat, contender.enter(task), inputs, old_records)
        self._entered.call()
        devices.wait(self._rules.device)
        return time.perf_counter() - start
