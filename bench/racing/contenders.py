"""Who can race, and how each is handed a workload."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from racing import quantizers
from racing.terms import PRECISIONS, Rules
from racing.workload import Function, Tensors, Workload

_INTEGERS = ("int8", "int4")


@dataclass(frozen=True)
class Task:
    work: Workload
    rules: Rules
    #: Where the workload is as ONNX, for those that need it.
    onnx: Path
    precision: str = "full"
    calibration: Tensors = ()

    @property
    def quantizes(self) -> bool:
        return self.precision in _INTEGERS


@dataclass(frozen=True)
class Contender:
    #: What it returns may compile at its first call.
    enter: Callable[[Task], Function]
    packages: tuple[str, ...] = ()
    reads_onnx: bool = False
    #: What more it needs for integers, or None if it cannot quantise a model as it is.
    quantizers: tuple[str, ...] | None = ()


def is_ours(contender: str) -> bool:
    return contender.startswith("tilestitch")


def our_options(contender: str, task: Task) -> dict[str, Any]:
    options: dict[str, Any] = {"fallback": "error", "tune": "quick", "freeze": False}
    if contender.startswith("tilestitch-sm90a"):
        options["target"] = "sm_90a"
    if contender.endswith("-untuned"):
        options["tune"] = "off"
    if contender == "tilestitch-tuned":
        options |= {"tune": "full", "freeze": not task.work.trains}
    if task.precision != "full":
        options |= {"precision": task.precision, "freeze": not task.work.trains}
    if task.rules.device == "cuda":
        options |= {"tf32": task.rules.tf32, "cuda_graphs": contender == "tilestitch-tuned"}
    return options


def _compiled(task: Task, **how: Any) -> Function:
    function: Function = torch.compile(task.work.module, fullgraph=True, dynamic=False, **how)
    return function


def _ours(name: str) -> Contender:
    return Contender(lambda it: _compiled(it, backend="tilestitch", options=our_options(name, it)))


def _ours_from_onnx(task: Task) -> Function:
    import tilestitch  # noqa: PLC0415 (the peers can race without it)

    program = tilestitch.load(task.onnx, precision=task.precision, threads=torch.get_num_threads())
    return lambda *inputs: torch.from_numpy(program(*(it.numpy() for it in inputs))[0])


def _eager_with(attention: SDPBackend) -> Contender:
    def enter(task: Task) -> Function:
        def run(*inputs: Tensor) -> Tensor:
            with sdpa_kernel(attention):
                result: Tensor = task.work.module(*inputs)
            return result

        return run

    return Contender(enter)


def _inductor(task: Task, tuned: bool = False) -> Function:
    from torch._inductor import config, cpu_vec_isa  # noqa: PLC0415 (slow, and only for Inductor)

    if task.rules.device == "cpu" and not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor would write scalar code here, which is no fair peer")
    config.freezing = tuned and not task.work.trains
    function = _compiled(task, mode="max-autotune" if tuned else None)
    if task.precision != "bf16":
        return function

    def run(*inputs: Tensor) -> Tensor:
        with torch.autocast("cpu"):
            return function(*inputs).float()

    return run


def _onnxruntime(task: Task) -> Function:
    import onnxruntime  # noqa: PLC0415 (optional)

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    path = task.onnx
    if task.precision == "int8":
        path = quantizers.for_onnxruntime(path, task.calibration)
    elif task.precision == "int4":
        path = quantizers.four_bits_for_onnxruntime(path)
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
    model = task.onnx
    if task.precision == "int8":
        model = quantizers.for_openvino(task.onnx, task.calibration)
    elif task.precision == "int4":
        model = quantizers.four_bits_for_openvino(task.onnx)
    elif task.precision != "bf16":
        # It would otherwise round to bfloat16 on CPUs that have it.
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", config).create_infer_request()

    def run(*inputs: Tensor) -> Tensor:
        arrays = [it.numpy() for it in inputs]
        return torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])

    return run


CONTENDERS = {
    "eager": Contender(lambda task: task.work.module),
    "eager-cudnn": _eager_with(SDPBackend.CUDNN_ATTENTION),
    "eager-flash": _eager_with(SDPBackend.FLASH_ATTENTION),
    "inductor": Contender(_inductor, quantizers=None),
    "inductor-tuned": Contender(lambda task: _inductor(task, tuned=True), quantizers=None),
    "onnxruntime": Contender(_onnxruntime, ("onnxruntime", "onnxscript"), reads_onnx=True),
    "openvino": Contender(
        _openvino, ("openvino", "onnxscript"), reads_onnx=True, quantizers=("nncf",)
    ),
    **{name: _ours(name) for name in ("tilestitch", "tilestitch-tuned", "tilestitch-untuned")},
    "tilestitch-onnx": Contender(_ours_from_onnx, ("onnxscript",), reads_onnx=True),
    **{name: _ours(name) for name in ("tilestitch-sm90a", "tilestitch-sm90a-untuned")},
}


def export_onnx(task: Task, inputs: Tensors) -> None:
    if not task.onnx.exists():
        torch.onnx.export(task.work.module, inputs, task.onnx, dynamo=True, verbose=False)


def excuse(name: str, device: str, dtype: str, trains: bool) -> str | None:
    """Why a contender cannot take part, if it cannot."""
    contender = CONTENDERS[name]
    packages = contender.packages
    if dtype in PRECISIONS and device != "cpu":
        return f"{dtype} is raced on a CPU"
    if dtype in _INTEGERS:
        if trains:
            return f"{dtype} is for inference"
        if contender.quantizers is None:
            return f"it has no {dtype} for a model as it is"
        packages += contender.quantizers
    if contender.reads_onnx and (device != "cpu" or dtype not in ("float32", *PRECISIONS)):
        return "it takes only float32 models, on the CPU"
    if contender.reads_onnx and trains:
        return "it does not train"
    missing = [it for it in packages if importlib.util.find_spec(it) is None]
    return f"not installed: pip install {' '.join(missing)}" if missing else None
