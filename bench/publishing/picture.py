"""Draws speed against error for the pretrained models. It needs matplotlib."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

from publishing.measurements import fastest_peer, heats
from publishing.tables import ERROR_OF_FLOAT32, PRECISIONS

_LINES = {
    "tilestitch-onnx": ("Tilestitch, from ONNX", "#1f5fa8"),
    "tilestitch": ("Tilestitch, torch.compile", "#7fb2e5"),
    "openvino": ("OpenVINO", "#d9822b"),
    "onnxruntime": ("ONNX Runtime", "#6a9f58"),
    "inductor": ("Inductor", "#909090"),
}
_MARKERS = {"float32": "o", "bf16": "s", "int8": "^"}


def _points(contender: str) -> dict[str, tuple[float, float]]:
    """The error and the speed in each precision, as geometric means over the models."""
    models = heats("precisions", "int8")
    baseline = geometric_mean(fastest_peer(heats("models")[it]).seconds for it in models)
    points = {}
    for dtype, part in PRECISIONS.items():
        race = heats(part, dtype)
        if not all(contender in race[it] for it in models):
            continue
        error = geometric_mean(race[it][contender].relative_error for it in models)
        seconds = geometric_mean(race[it][contender].seconds for it in models)
        if dtype == "float32" or error > ERROR_OF_FLOAT32:
            points[dtype] = error, baseline / seconds
    return points


def draw(path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilestitch"})
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for contender, (label, colour) in _LINES.items():
        points = _points(contender)
        axes.plot(*zip(*points.values(), strict=True), color=colour, label=label)
        for dtype, point in points.items():
            axes.scatter(*point, marker=_MARKERS[dtype], color=colour, zorder=3)
    for dtype, marker in _MARKERS.items():
        axes.scatter([], [], marker=marker, color="#444444", label=dtype)
    axes.set_xscale("log")
    axes.set_ylim(bottom=0)
    axes.set_xlabel("error against eager PyTorch in float32 (left is better)")
    axes.set_ylabel("speed, where the fastest peer in float32 is 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
