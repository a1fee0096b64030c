"""Times BERT-base from a process's start to its first result, beside ONNX Runtime.

The program is warmed, packed, and unpacked into an empty cache, from which it may compile nothing.
ONNX Runtime is timed only while it makes its session and runs once. The weights are random.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
import transformers
from torch.export import Dim

import tilestitch

ONNX_RUNTIME = """
import time, numpy, onnxruntime
start = time.perf_counter()
session = onnxruntime.InferenceSession("bert.onnx")
session.run(None, {it.name: numpy.ones((1, 128), numpy.int64) for it in session.get_inputs()})
print(time.perf_counter() - start)
"""


def command(line: str) -> float:
    start = time.perf_counter()
    subprocess.run(["tilestitch", *line.split()], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def export() -> None:
    model = transformers.BertModel(transformers.BertConfig()).eval()
    inputs = (torch.ones(2, 128, dtype=torch.int64), torch.ones(2, 128, dtype=torch.int64))
    sizes = [{0: Dim("batch"), 1: Dim("length", max=512)}] * 2
    tilestitch.export(model, inputs, "bert.tsg", sizes)
    torch.onnx.export(model, inputs, "bert.onnx", dynamic_shapes=sizes, verbose=False)
    tilestitch.export(torch.nn.Softmax(-1), (torch.ones(64, 1000),), "softmax.tsg")


def race(rounds: int) -> None:
    seconds = command("warm bert.tsg softmax.tsg --dim batch=1,8 --dim length=128 --cache-dir made")
    print(f"warming: {seconds:.1f} s")
    command("cache pack bundle --cache-dir made")
    command("cache unpack bundle --cache-dir served")
    flags = "--compile error --cache-dir served"
    bert = f"run bert.tsg --dim batch=1 --dim length=128 {flags}"
    print(f"the first start, which packs the weights: {1e3 * command(bert):.0f} ms")
    contenders: dict[str, Callable[[], float]] = {
        "tilestitch run": lambda: command(bert),
        "ONNX Runtime": lambda: float(
            subprocess.check_output([sys.executable, "-c", ONNX_RUNTIME])
        ),
        "a graph without weights": lambda: command(f"run softmax.tsg {flags}"),
    }
    turns = [[run() for run in contenders.values()] for _ in range(rounds)]
    for name, times in zip(contenders, zip(*turns, strict=True), strict=True):
        print(f"{name}: {1e3 * statistics.median(times):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        export()
        race(rounds)


if __name__ == "__main__":
    main()
