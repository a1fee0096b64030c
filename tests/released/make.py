"""Has the installed release write one of each kind of file. README.md says how to run it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import interface
import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import tilestitch

MANIFEST = """version = 1

[[graph]]
path = "programs/memory.tsg"

[[graph]]
path = "programs/layer.tsg"
dims = { rows = [1, "4..16"] }
targets = ["x86-64-v3", "host"]
tune = "off"
freeze = false
"""
#: Under a relative name, so that no origin has a path of this machine.
models = {"__name__": "__main__"}
exec(compile(Path("models.py").read_text(), "models.py", "exec"), models)


def command(words):
    return subprocess.check_output(["tilestitch", *words.split()], text=True)


def save_programs(folder):
    for name, (entries, calls) in models["programs"]().items():
        examples = {entry: tuple(arguments) for entry, *arguments in reversed(calls)}
        path = folder / f"programs/{name}.tsg"
        if "main" in entries:  # Only this form keeps the names of the sizes.
            module, shapes = entries["main"]
            tilestitch.export(module, examples["main"], path, shapes)
        else:
            exported = {
                entry: torch.export.export(module, examples[entry], dynamic_shapes=shapes)
                for entry, (module, shapes) in entries.items()
            }
            tilestitch.export(exported, path)
        answers = save_calls(folder, name, calls)
        with torch.no_grad():
            expected = [tree_leaves(entries[entry][0](*arguments)) for entry, *arguments in calls]
        torch.testing.assert_close(answers, expected, rtol=1e-4, atol=1e-5)


def save_calls(folder, name, calls):
    program = tilestitch.load(folder / f"programs/{name}.tsg")
    state, answers = program.new_state(), []
    for number, (entry_name, *arguments) in enumerate(calls):
        entry = program.entry(entry_name)
        results = entry(*arguments, state=state)
        arrays = dict(zip([*entry.inputs, *entry.outputs], [*arguments, *results], strict=True))
        np.savez_compressed(folder / f"calls/{name}.{number}.{entry_name}.npz", **arrays)
        answers.append([torch.from_numpy(it) for it in results])
    return answers


def save_service(folder):
    options = {"cache_dir": folder / "cache", "record": folder / "record", "target": "x86-64-v3"}
    fast = torch.compile(models["service"], backend="tilestitch", options=options)
    fast(torch.randn(5, 8), torch.randn(8, 6, requires_grad=True)).backward()
    fast(torch.randn(9, 8), torch.randn(8, 6))  # Dynamo makes the rows symbolic.


def save_caches():
    """The cache has the same plan and tuning record as the bundle, but better tuned."""
    warm = (
        "warm programs/layer.tsg --dim rows=4096 --target x86-64-v3 --threads 1 --cache-dir cache"
    )
    command(f"{warm} --tune quick")
    command("cache pack all.bundle --with-weights --cache-dir cache")
    kept = set(Path("cache").iterdir())
    command(f"{warm} --tune full")
    for candidate in set(Path("cache").glob("*.object")) - kept:
        candidate.unlink()
    command(f"{warm} --tune full")
    Path("cache/claims").unlink()


def save_reports(checkout):
    Path("manifest.toml").write_text(MANIFEST)
    for file, words in {
        "warm-manifest": "warm manifest.toml --json",
        "warm-check": "warm manifest.toml --json --check",
        "warm-record": "warm record --json",
    }.items():
        Path(f"{file}.json").write_text(command(f"{words} --cache-dir scratch"))
    command("run programs/layer.tsg --profile --repeat 3 --json run.json")
    race = "matmul --small --rounds 3 --no-warm --with tilestitch --json race.json"
    subprocess.run([sys.executable, checkout / "bench/race.py", *race.split()], check=True)


def main(folder, checkout):
    scratch = folder / "scratch"
    os.environ.update(
        TILESTITCH_CACHE_DIR=str(scratch), TILESTITCH_TUNE="off", BENCH_COMMIT=folder.name
    )
    for part in ("programs", "calls"):
        (folder / part).mkdir(exist_ok=True)
    (folder / "interface.json").write_text(json.dumps(interface.listing(), indent=1) + "\n")
    save_programs(folder)
    save_calls(folder, "traced", [("main", torch.randn(2, 2, 6, 6))])
    save_service(folder)
    os.chdir(folder)
    save_caches()
    save_reports(checkout)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(*(Path(it).resolve() for it in sys.argv[1:]))
