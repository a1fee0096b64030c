"""Writes the graphs that scripts/kernel-diff compiles: the race's workloads, and what they lack.

Usage: record.py FOLDER
"""

import contextlib
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import tilestitch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
from racing import catalog, transformers
from racing.workload import Workload, cast, normal, randomized


class SpelledAttention(nn.Module):
    def forward(self, query, key, value, mask):
        return torch.softmax(query @ key.mT / 8 + mask, -1) @ value


class MeanSquare(nn.Module):
    def forward(self, x):
        return x.square().mean()


def varied_convolutions(*tail):
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2, padding=1),
        nn.ReLU6(),
        nn.Conv2d(32, 32, 5, padding=2, groups=32),
        nn.GroupNorm(4, 32),
        nn.Conv2d(32, 64, 3, padding=2, dilation=2, groups=4),
        nn.AvgPool2d(2),
        nn.ConvTranspose2d(64, 16, 2, stride=2),
        nn.Flatten(2),
        nn.Conv1d(16, 24, 3),
        *tail,
    )


def shallow(size):
    """Further layers only repeat the kernels of the first."""
    if isinstance(size, transformers.Shape):
        return dataclasses.replace(size, layers=1, vocabulary=min(size.vocabulary, 4096))
    return (2, 2, 2, 2) if size == catalog.RESNET_50[0] else size


def workloads():
    for name, entry in catalog.OFFLINE.items():
        yield name, entry.make(*map(shallow, entry.cpu))
    heads, images = (2, 4, 96, 64), normal((2, 3, 64, 64))
    yield "spelled", Workload(SpelledAttention(), normal(heads, heads, heads, (96, 96)))
    yield "convolutions", Workload(randomized(varied_convolutions()), images)
    yield "convolutions-training", Workload(varied_convolutions(MeanSquare()), images, trains=True)


def record(workload, stem, dtype=torch.float32, dynamic=False):
    torch._dynamo.reset()
    with tempfile.TemporaryDirectory() as work, torch.set_grad_enabled(workload.trains):
        # A graph is recorded before its kernels compile. Only a backward pass needs a real call.
        options = {"record": f"{work}/record", "cache_dir": f"{work}/cache", "tune": "off"}
        options["compile"] = "allow" if workload.trains else "error"
        module = workload.module.to(dtype)
        compiled = torch.compile(module, backend="tilestitch", options=options, dynamic=dynamic)
        with contextlib.suppress(tilestitch.UserError):
            workload.call(compiled, cast(workload.draw(), dtype))
        graphs = sorted(Path(work).glob("record/*.tsg"), key=lambda it: it.stat().st_mtime)
        assert graphs, f"{stem.name} left no graph"
        for number, graph in enumerate(graphs):
            shutil.copy(graph, f"{stem}-{number}.tsg")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, workload in workloads():
        record(workload, folder / name)
        if name in ("bert", "llama-token", "convolutions", "spelled"):
            record(workload, folder / f"{name}-dynamic", dynamic=True)
        if not workload.trains:
            record(workload, folder / f"{name}-bf16", torch.bfloat16)
