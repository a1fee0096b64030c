"""One problem: compiled, checked, and timed beside its floor and the peers."""

import functools
import importlib.util
import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from racing import checking, contenders
from racing.terms import Rules, WithdrawnError
from racing.workload import Function, Workload
from report.results import Surveyed, Untimed
from surveying import families, timing
from surveying.dice import Problem, Shape


def _describe(tensor: Tensor) -> str:
    sizes = "x".join(map(str, tensor.shape))
    if tensor.is_contiguous():
        return sizes
    is_last = tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    return sizes + (" channels-last" if is_last else " strided")


def _attention_flops(
    q: Shape, k: Shape, _v: Shape, _dropout: float = 0, is_causal: bool = False, **_: Any
) -> int:
    return (2 if is_causal else 4) * math.prod(q) * k[-2]


def _least_work(problem: Problem) -> tuple[int, int]:
    """In operations of products, and in bytes."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    with FlopCounterMode(display=False, custom_mapping={attention: _attention_flops}) as counter:
        written = problem(*problem.inputs).nbytes
    read = sum(it.nbytes for it in (*problem.inputs, *problem.parameters()))
    return counter.get_total_flops(), written + (read if problem.reads_all else written)


@dataclass
class Trials:
    #: Tilestitch's options, by contender.
    ours: dict[str, dict[str, Any]]
    rounds: int
    by_cpu_time: bool
    scale: float
    flops_per_second: float
    scratch: Path
    timed: list[Surveyed] = field(default_factory=list)
    untimed: list[Untimed] = field(default_factory=list)

    def run(self, name: families.Name) -> Surveyed | None:
        torch.compiler.reset()
        problem, dtype = families.draw(name, self.scale)
        calls: dict[str, Any] = {"eager": functools.partial(problem, *problem.inputs)}
        for contender in (*self.ours, "onnxruntime"):
            try:
                calls[contender] = self._enter(contender, problem, dtype)
            except Exception as error:  # The survey goes on, and lists it.
                status, reason = "failed", f"{type(error).__name__}: {error}".splitlines()[0]
                if isinstance(error, WithdrawnError):
                    status, reason = error.status, error.reason
                self.untimed.append(Untimed(f"{name}/{contender}", status, reason))
        if "tilestitch" not in calls:
            return None
        # A copy of as many bytes meets the same caches, which a figure of bandwidth would not.
        flops, moved = _least_work(problem)
        calls["copy"] = functools.partial(Tensor.copy_, *torch.ones(2, moved // 8))
        seconds = timing.in_turns(calls, self.rounds, self.by_cpu_time)
        floor = max(seconds.pop("copy"), flops / self.flops_per_second)
        text = f"{' '.join(problem.text.split())}: {', '.join(map(_describe, problem.inputs))}"
        self.timed.append(Surveyed(str(name), name.family, dtype, text, floor, seconds))
        return self.timed[-1]

    def _enter(self, contender: str, problem: Problem, dtype: str) -> "functools.partial[Tensor]":
        work, inputs = Workload(problem, lambda: problem.inputs), problem.inputs
        options = self.ours.get(contender, {})
        function: Function
        if contender in self.ours:
            function = torch.compile(problem, backend="tilestitch", fullgraph=True, options=options)
        else:
            function = self._onnxruntime(work, dtype)
            inputs = tuple(it.contiguous() for it in inputs)  # It would copy them in each call.
        precision = options.get("precision", "full")
        check = checking.check(work, function, inputs, dtype if precision == "full" else precision)
        if not check.error <= check.allowed:
            raise WithdrawnError(
                "wrong", f"its error is {check.error:.2g}, over {check.allowed:.2g}"
            )
        return functools.partial(function, *inputs)

    def _onnxruntime(self, work: Workload, dtype: str) -> Function:
        if dtype != "float32":
            raise WithdrawnError("skipped", "it takes only float32 models")
        if importlib.util.find_spec("onnxruntime") is None:
            raise WithdrawnError("skipped", "not installed: pip install onnxruntime")
        path = self.scratch / "problem.onnx"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # The older exporter is much faster.
            torch.onnx.export(work.module, work.draw(), path, dynamo=False, opset_version=20)
        task = contenders.Task(work, Rules("cpu", False, False, self.scratch), path)
        return contenders.CONTENDERS["onnxruntime"].enter(task)
