"""The commands behind the manual's figures, and their results in docs/figures."""

import functools
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from report.results import Benchmark, is_ours, read_run

ROOT = Path(__file__).resolve().parents[2]
_STORE = ROOT / "docs/figures"
_PACKAGES = ("torch", "transformers", "onnxruntime", "onnxscript", "openvino", "nncf")

_PEERS = "inductor,onnxruntime,openvino"
#: With a budget, the race spares itself a second trace of each model.
_TURNS = "--rounds 7 --seconds 7200"
#: The first needs files from outside the project, so it fails soonest.
COMMANDS = {
    "generation": "generation.py --generate build/release/examples/generate "
    "--rounds 11 --llama LLAMA --gguf GGUF",
    "models": f"race.py pretrained llama-token gpt-training {_TURNS} "
    f"--with {_PEERS},tilestitch,tilestitch-tuned,tilestitch-onnx",
    "precisions": f"race.py pretrained --dtype bf16,int8 --no-warm {_TURNS} "
    f"--with {_PEERS},tilestitch,tilestitch-onnx",
    "kernels": "race.py kernels --no-warm --rounds 5",
    "survey": "survey.py --seed 32",
}

#: By contender.
Heat = dict[str, Benchmark]


def path_of(part: str) -> Path:
    return _STORE / f"{part}.json"


def _absences(results: Any) -> list[str]:
    """A lead over a peer that did not run would be no lead."""
    extras = results["tilestitch"]
    if "survey" in extras:  # ONNX cannot express some of its problems, and its table counts those.
        return []
    failed = (it for it in extras.get("untimed", []) if it["status"] != "skipped")
    return [*(f"{it['benchmark']}: {it['reason']}" for it in failed), *extras.get("not_raced", [])]


def measure(parts: list[str], **folders: str) -> None:
    """Stores nothing until all have passed, so that each names the same clean commit."""
    versions = {it: importlib.metadata.version(it) for it in _PACKAGES}
    aside = ROOT / "build/figures"
    aside.mkdir(parents=True, exist_ok=True)
    # Inductor would take our Clang for its compiler, and without OpenMP write scalar code.
    variables = {name: it for name, it in os.environ.items() if name not in ("CC", "CXX")}
    measured = {}
    for part in parts:
        script, *flags = (folders.get(it, it) for it in COMMANDS[part].split())
        path = aside / f"{part}.json"
        line = [sys.executable, f"bench/{script}", *flags, "--json", str(path)]
        subprocess.run(line, cwd=ROOT, env=variables, check=True)
        measured[part] = results = json.loads(path.read_text())
        if absences := _absences(results):
            raise SystemExit("\n".join([f"{path} is incomplete:", *absences]))
    _STORE.mkdir(exist_ok=True)
    for part, results in measured.items():
        del results["context"]["host_name"]
        results["context"]["versions"] = versions
        for bulk in ("kernels", "tuning"):
            results["tilestitch"].pop(bulk, None)
        path_of(part).write_text(json.dumps(results, separators=(",", ":")) + "\n")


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
