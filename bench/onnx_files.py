"""Races published ONNX files against ONNX Runtime, at several sizes, and compares the answers.

Both get the same number of threads, and take turns. Each start is a new process, on a warmed cache.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import tilestitch

Inputs = dict[str, Any]
RANDOM = np.random.default_rng(0)
STARTS = {
    "tilestitch": "tilestitch.load(path, compile='error')(**inputs)",
    "onnxruntime": "onnxruntime.InferenceSession(path).run(None, inputs)",
}


def sentences(batch: int, length: int) -> Inputs:
    ids = RANDOM.integers(1000, 9000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def phonemes(count: int) -> Inputs:
    """The scales turn the voice's noise off, so that answers can be compared."""
    return {
        "input": RANDOM.integers(1, 60, (1, count)),
        "input_lengths": np.array([count]),
        "scales": np.array([0, 1, 0], np.float32),
    }


SENTENCES = [sentences(*it) for it in [(1, 16), (1, 128), (8, 128), (32, 40)]]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", SENTENCES),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", SENTENCES),
    "piper": ("rhasspy/piper-voices", VOICE, [phonemes(it) for it in (20, 80, 240)]),
}


def turn(run: Callable[[], Any]) -> float:
    time.sleep(0.1)  # The other's threads spin for a while.
    run()
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < 0.1:
        run()
        calls += 1
    return (time.perf_counter() - start) / calls


def report(label: str, turns: list[tuple[float, float]], note: str = "") -> None:
    ours, theirs = (1e3 * statistics.median(it) for it in zip(*turns, strict=True))
    lead = statistics.median(other / own for own, other in turns)
    print(
        f"{label}: {ours:.1f} ms, ONNX Runtime {theirs:.1f} ms, lead {lead:.2f}{note}", flush=True
    )


def start(module: str, path: str, inputs: str) -> float:
    code = f"import sys, numpy, {module}; path, inputs = sys.argv[1], dict(numpy.load(sys.argv[2]))"
    begun = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"{code}; {STARTS[module]}", path, inputs], check=True)
    return time.perf_counter() - begun


def race_call(name: str, program: Any, session: Any, inputs: Inputs, rounds: int) -> None:
    ours, theirs = (lambda: program(**inputs)[0]), (lambda: session.run(None, inputs)[0])
    error = np.linalg.norm(ours() - theirs()) / np.linalg.norm(theirs())
    turns = [(turn(ours), turn(theirs)) for _ in range(rounds)]
    report(f"{name} {next(iter(inputs.values())).shape}", turns, f", difference {error:.1e}")


def race(name: str, rounds: int, folder: str) -> None:
    repository, file, calls = FILES[name]
    path = hf_hub_download(repository, file)
    begun = time.perf_counter()
    subprocess.run(["tilestitch", "warm", path], check=True, capture_output=True)
    print(f"{name}: warmed in {time.perf_counter() - begun:.1f} s")
    np.savez(first := f"{folder}/inputs.npz", **calls[0])
    starts = [
        (start("tilestitch", path, first), start("onnxruntime", path, first)) for _ in range(rounds)
    ]
    report(f"{name}, from a process's start to its first result and exit", starts)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    program = tilestitch.load(path, compile="error")
    session = onnxruntime.InferenceSession(path, settings)
    for inputs in calls:
        race_call(name, program, session, inputs, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FILES), help=", ".join(FILES))
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILESTITCH_CACHE_DIR"] = f"{folder}/cache"
        for name in arguments.names:
            race(name, arguments.rounds, folder)


if __name__ == "__main__":
    main()
