"""The peers' int8 and int4, as their own manuals advise. Those that calibrate get one batch."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from racing.workload import Tensors

#: A transformer for images has one convolution too, which cuts its patches.
_FEWEST_CONVOLUTIONS = 2
#: The four-bit weights that share a scale, as in ours.
_GROUP = 32


def import_openvino() -> Any:
    # Where this cannot be imported, neither OpenVINO nor NNCF sends statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino  # noqa: PLC0415 (optional)

    return openvino


class _OneBatch:
    def __init__(self, feed: dict[str, np.ndarray]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def for_onnxruntime(source: Path, inputs: Tensors) -> Path:
    """Calibrated for convolutional networks, and otherwise dynamic."""
    import onnx  # noqa: PLC0415 (optional)
    from onnxruntime import quantization  # noqa: PLC0415 (optional)

    model, path = onnx.load(source), source.with_suffix(".int8.onnx")
    model.graph.ClearField("value_info")  # The quantiser infers shapes that contradict these.
    if sum(it.op_type == "Conv" for it in model.graph.node) < _FEWEST_CONVOLUTIONS:
        products = ["MatMul", "Gemm"]
        quantization.quantize_dynamic(model, path, products, per_channel=True)
        return path
    batch = _OneBatch({a.name: b.numpy() for a, b in zip(model.graph.input, inputs, strict=True)})
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(model, path, batch, per_channel=True, activation_type=unsigned)
    return path


def four_bits_for_onnxruntime(source: Path) -> Path:
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits  # noqa: PLC0415 (optional)

    # That level quantises the activations to int8, as the others do.
    quantizer = nbits.MatMulNBitsQuantizer(str(source), block_size=_GROUP, accuracy_level=4)
    quantizer.process()
    path = source.with_suffix(".int4.onnx")
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)
    return path


def four_bits_for_openvino(source: Path) -> Any:
    model = import_openvino().Core().read_model(source)
    import nncf  # noqa: PLC0415 (optional)

    return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=_GROUP)


def for_openvino(source: Path, inputs: Tensors) -> Any:
    model = import_openvino().Core().read_model(source)
    import nncf  # noqa: PLC0415 (optional)

    convolutions = sum(it.get_type_name() == "Convolution" for it in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if convolutions < _FEWEST_CONVOLUTIONS else None
    return nncf.quantize(model, nncf.Dataset([[it.numpy() for it in inputs]]), model_type=kind)
