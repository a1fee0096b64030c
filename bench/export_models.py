"""Saves the graphs of the race's inference models for scripts/cubins.py, without their weights.

They have their sizes for a GPU, in bfloat16. A transformer gets one layer, since equal layers
have equal kernels.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

import tilestitch
from racing.catalog import CATALOG, Entry
from racing.transformers import Shape
from racing.workload import cast


def save_graph(entry: Entry, path: Path) -> None:
    sizes = [replace(it, layers=1) if isinstance(it, Shape) else it for it in entry.cuda]
    with torch.device("meta"):
        workload = entry.make(*sizes)
        inputs = cast(workload.draw(), torch.bfloat16)
    module = workload.module.bfloat16().to_empty(device="cpu").requires_grad_(False)
    examples = tuple(torch.empty_like(it, device="cpu") for it in inputs)
    with tempfile.TemporaryDirectory() as scratch:
        tilestitch.export(module, examples, whole := Path(scratch, path.name))
        shutil.copy(whole, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, entry in CATALOG.items():
        if entry.suite == "models" and not entry.trains:
            save_graph(entry, folder / f"{name}.tsg")


if __name__ == "__main__":
    main()
