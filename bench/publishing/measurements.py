"""The commands behind the manual's figures, and their results in docs/figures."""

import functools
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from report.results import Benchmark, is_ours, read_run

ROOT = Path(__file__).resolve().parents[2]
_STORE = ROOT / "docs/figures"
_PACKAGES = ("torch", "transformers", "onnxruntime", "openvino", "nncf")

_PEERS = "inductor,onnxruntime,openvino"
#: With a budget, the race spares itself a second trace of each model.
_TURNS = "--rounds 7 --seconds 7200"
COMMANDS = {
    "models": f"race.py pretrained llama-token gpt-training {_TURNS} "
    f"--with {_PEERS},tilestitch,tilestitch-tuned,tilestitch-onnx",
    "precisions": f"race.py pretrained --dtype bf16,int8 --no-warm {_TURNS} "
    f"--with {_PEERS},tilestitch,tilestitch-onnx",
    "kernels": "race.py kernels --no-warm --rounds 5",
    "generation": "generation.py --generate build/release/examples/generate "
    "--llama LLAMA --gguf GGUF",
    "survey": "survey.py --seed 22",
}

#: By contender.
Heat = dict[str, Benchmark]


def path_of(part: str) -> Path:
    return _STORE / f"{part}.json"


def measure(parts: list[str], **folders: str) -> bool:
    """Stores nothing until all have passed, so that each names the same clean commit."""
    aside = ROOT / "build/figures"
    aside.mkdir(parents=True, exist_ok=True)
    for part in parts:
        script, *flags = (folders.get(it, it) for it in COMMANDS[part].split())
        line = [sys.executable, f"bench/{script}", *flags, "--json", str(aside / f"{part}.json")]
        if subprocess.run(line, cwd=ROOT, check=False).returncode != 0:
            return False
    _STORE.mkdir(exist_ok=True)
    for part in parts:
        results = json.loads((aside / f"{part}.json").read_text())
        del results["context"]["host_name"]
        results["context"]["versions"] = {it: importlib.metadata.version(it) for it in _PACKAGES}
        for bulk in ("kernels", "tuning"):
            results["tilestitch"].pop(bulk, None)
        path_of(part).write_text(json.dumps(results, separators=(",", ":")) + "\n")
    return True


@functools.cache
def document(part: str) -> Any:
    return json.loads(path_of(part).read_text())


@functools.cache
def heats(part: str, dtype: str = "float32") -> dict[str, Heat]:
    """By workload."""
    found: dict[str, Heat] = {}
    for it in read_run(path_of(part)).benchmarks:
        workload, _, its_dtype = it.heat.partition("/")
        if its_dtype == dtype:
            found.setdefault(workload, {})[it.contender] = it
    return found


def fastest_peer(heat: Heat) -> Benchmark:
    return min((it for it in heat.values() if not is_ours(it.contender)), key=lambda it: it.seconds)


def lead(heat: Heat, contender: str) -> float:
    return fastest_peer(heat).seconds / heat[contender].seconds
