"""Measures the memory that inference takes beyond the weights, beside eager PyTorch. Linux only.

A fresh process first runs a tiny input, so that libraries and compiled code are loaded. The figure
is how far its resident memory then rises for a large input. The weights are random.
"""

import argparse
import ctypes
import gc
import multiprocessing
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

Shapes = tuple[tuple[int, ...], tuple[int, ...]]
#: The model's class and its config's, with a tiny and a large input.
MODELS: dict[str, tuple[str, str, Shapes]] = {
    "bert-base": ("BertModel", "BertConfig", ((2, 3), (8, 128))),
    "gpt2": ("GPT2LMHeadModel", "GPT2Config", ((2, 3), (2, 512))),
    "vit-base": ("ViTModel", "ViTConfig", ((2, 3, 224, 224), (16, 3, 224, 224))),
    "resnet-50": ("ResNetModel", "ResNetConfig", ((2, 3, 224, 224), (16, 3, 224, 224))),
}
OPTIONS: dict[str, dict[str, Any] | None] = {
    "eager": None,
    "default": {"tune": "off"},
    "frozen": {"tune": "off", "freeze": True},
}


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e6


def resident() -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return megabytes("VmRSS")


def example(shape: tuple[int, ...], sizes: Shapes) -> torch.Tensor:
    x = torch.randn(shape) if len(shape) == 4 else torch.randint(1000, 8000, shape)
    torch._dynamo.mark_dynamic(
        x, [i for i, (a, b) in enumerate(zip(*sizes, strict=True)) if a != b]
    )
    return x


def measure(name: str, contender: str) -> str:
    torch.set_grad_enabled(False)
    kind, config, sizes = MODELS[name]
    model = getattr(transformers, kind)(getattr(transformers, config)(use_cache=False)).eval()
    run: Callable[..., Any] = model
    if (options := OPTIONS[contender]) is not None:
        run = torch.compile(model, backend="tilestitch", fullgraph=True, options=options)
    tiny, large = (example(shape, sizes) for shape in sizes)
    loaded = resident()
    run(tiny)
    ready = resident()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    run(large)
    weights = sum(it.nbytes for it in model.parameters()) / 1e6
    return (
        f"{name}, {contender}: {megabytes('VmHWM') - ready:.0f} MB for the large input, after "
        f"{ready - loaded:.0f} MB for the tiny one; the weights are {weights:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    # Freed tensors then leave the process at once.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**16)
    cases = [(name, contender) for name in parser.parse_args().models for contender in OPTIONS]
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=1) as pool:
        print(*pool.starmap(measure, cases, chunksize=1), sep="\n")


if __name__ == "__main__":
    main()
