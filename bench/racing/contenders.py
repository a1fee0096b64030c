"""Who can race, and how each is handed a workload."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from racing import quantizers
from racing.terms import Rules
from racing.workload import Function, Tensors, Workload


@dataclass(frozen=True)
class Task:
    work: Workload
    rules: Rules
    #: Where the workload is as ONNX, for those that need it.
    onnx: Path
    #: If it is to run in int8, a batch to calibrate with.
    calibration: Tensors | None = None


@dataclass(frozen=True)
class Contender:
    #: What it returns may compile at its first call.
    enter: Callable[[Task], Function]
    packages: tuple[str, ...] = ()
    reads_onnx: bool = False
    #: What more it needs for int8, or None if it has no int8 for a model as it is.
    int8_packages: tuple[str, ...] | None = ()


def is_ours(contender: str) -> bool:
    return contender.startswith("tilestitch")


def our_options(contender: str, task: Task) -> dict[str, Any]:
    options: dict[str, Any] = {"fallback": "error", "tune": "quick", "freeze": False}
    if contender == "tilestitch-untuned":
        options["tune"] = "off"
    if contender == "tilestitch-tuned":
        options |= {"tune": "full", "freeze": not task.work.trains}
    if task.calibration is not None:
        options |= {"precision": "int8", "freeze": True}
    if task.rules.device == "cuda":
        options |= {"tf32": task.rules.tf32, "cuda_graphs": contender == "tilestitch-tuned"}
        if task.work.trains:  # Its attention is PyTorch's there, as Inductor's is.
            options["fallback"] = "allow"
    return options


def _compiled(task: Task, **how: Any) -> Function:
    function: Function = torch.compile(task.work.module, fullgraph=True, dynamic=False, **how)
    return function


def _ours(name: str) -> Contender:
    return Contender(lambda it: _compiled(it, backend="tilestitch", options=our_options(name, it)))


def _inductor(task: Task, tuned: bool = False) -> Function:
    from torch._inductor import config, cpu_vec_isa  # noqa: PLC0415 (slow, and only for Inductor)

    if task.rules.device == "cpu" and not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor would write scalar code here, which is no fair peer")
    config.freezing = tuned and not task.work.trains
    return _compiled(task, mode="max-autotune" if tuned else None)


def _onnxruntime(task: Task) -> Function:
    import onnxruntime  # noqa: PLC0415 (optional)

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    path = task.onnx
    if task.calibration is not None:
        path = quantizers.for_onnxruntime(path, task.calibration)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [it.name for it in session.get_inputs()]
    wanted = [session.get_outputs()[0].name]

    def run(*inputs: Tensor) -> Tensor:
        feed = {name: it.numpy() for name, it in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(wanted, feed)[0])

    return run


def _openvino(task: Task) -> Function:
    core = quantizers.import_openvino().Core()
    config: dict[str, Any] = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if task.calibration is None:
        # It would otherwise round to bfloat16 on CPUs that have it.
        model, config["INFERENCE_PRECISION_HINT"] = task.onnx, "f32"
    else:
        model = quantizers.for_openvino(task.onnx, task.calibration)
    request = core.compile_model(model, "CPU", config).create_infer_request()

    def run(*inputs: Tensor) -> Tensor:
        arrays = [it.numpy() for it in inputs]
        return torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])

    return run


CONTENDERS = {
    "eager": Contender(lambda task: task.work.module),
    "inductor": Contender(_inductor, int8_packages=None),
    "inductor-tuned": Contender(lambda task: _inductor(task, tuned=True), int8_packages=None),
    "onnxruntime": Contender(_onnxruntime, ("onnxruntime", "onnxscript"), reads_onnx=True),
    "openvino": Contender(
        _openvino, ("openvino", "onnxscript"), reads_onnx=True, int8_packages=("nncf",)
    ),
    **{name: _ours(name) for name in ("tilestitch", "tilestitch-tuned", "tilestitch-untuned")},
}


def export_onnx(task: Task, inputs: Tensors) -> None:
    if not task.onnx.exists():
        torch.onnx.export(task.work.module, inputs, task.onnx, dynamo=True, verbose=False)


def excuse(name: str, device: str, dtype: str, trains: bool) -> str | None:
    """Why a contender cannot take part, if it cannot."""
    contender = CONTENDERS[name]
    packages = contender.packages
    if dtype == "int8":
        if trains or device != "cpu":
            return "int8 is for inference on a CPU"
        if contender.int8_packages is None:
            return "it has no int8 for a model as it is"
        packages += contender.int8_packages
    elif contender.reads_onnx and (device, dtype) != ("cpu", "float32"):
        return "it races only in float32 and int8 on the CPU"
    if contender.reads_onnx and trains:
        return "it does not train"
    missing = [it for it in packages if importlib.util.find_spec(it) is None]
    return f"not installed: pip install {' '.join(missing)}" if missing else None
