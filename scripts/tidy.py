"""Runs clang-tidy on all C++, less the files that have passed before with the same content.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: The build only embeds the kernel headers. These include all the others for the CPU.
KERNEL_HEADERS = [f"kernels/cpu/{name}.h" for name in ("few_queries", "matmul", "probes", "sort")]
KERNEL_FLAGS = ["-xc++", "-std=c++20", f"-I{ROOT}", "-DTS_LANES=4", "-w"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def sources(build: Path) -> dict[Path, list[str]]:
    """Each file of ours, with its compiler flags."""
    found = {ROOT / header: KERNEL_FLAGS for header in KERNEL_HEADERS}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if path.is_relative_to(ROOT) and not path.is_relative_to(build):
            command = shlex.split(entry["command"])
            found[path] = command[1 : command.index("-o")]
    return found


def fingerprint(path: Path, flags: list[str], version: str) -> str:
    rule = output_of("clang++", "-MM", *flags, path).replace("\\\n", " ")
    files = [Path(name) for name in shlex.split(rule)[1:]]
    configs = [folder / ".clang-tidy" for folder in path.parents if folder.is_relative_to(ROOT)]
    digest = hashlib.sha256(f"{version}{flags}".replace(str(ROOT), "").encode())
    for file in files + [config for config in configs if config.exists()]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def passes(path: Path, flags: list[str], mark: Path) -> bool:
    if mark.exists():
        return True
    command = ["clang-tidy", "--quiet", str(path), "--", *flags]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode == 0:
        mark.touch()
    else:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    version = output_of("clang-tidy", "--version")
    files = sources(build)

    def check(path: Path) -> bool:
        return passes(path, files[path], cache / fingerprint(path, files[path], version))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(check, files)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
