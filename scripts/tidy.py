"""Runs clang-tidy on all C++, less what has passed before with the same content.

Most of its time goes into the standard headers. So the files that the build compiles as one are
checked as one, and are checked each by itself only to tell where the findings are.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNEL_FLAGS = ["-xc++", "-std=c++20", f"-I{ROOT}", "-DTS_LANES=4", "-w"]


@dataclass(frozen=True)
class Unit:
    """Files of one folder that compile together."""

    files: list[Path]
    flags: list[str]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def units_in(build: Path) -> list[Unit]:
    # The build only embeds the kernels' headers.
    units = [Unit([it], KERNEL_FLAGS) for it in sorted(ROOT.glob("kernels/cpu/**/*.h"))]
    for entry in json.loads((build / "compile_commands.json").read_text()):
        files = [Path(entry["file"]).resolve()]
        if files[0].parent.name == "Unity":
            files = [Path(it) for it in re.findall(r'#include "(.*)"', files[0].read_text())]
        if files[0].is_relative_to(ROOT) and not files[0].is_relative_to(ROOT / "build"):
            command = shlex.split(entry["command"])
            units.append(Unit(files, command[1 : command.index("-o")]))
    return units


def findings_in(path: Path, flags: list[str]) -> str:
    command = ["clang-tidy", "--quiet", str(path), "--", *flags]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    return f"{result.stdout}{result.stderr}clang-tidy fails on {path}" if result.returncode else ""


def fingerprint(path: Path, flags: list[str], settings: str) -> str:
    rule = output_of("clang++", "-MM", *flags, path).replace("\\\n", " ")
    digest = hashlib.sha256(f"{settings}{flags}".replace(str(ROOT), "").encode())
    for name in shlex.split(rule)[1:]:
        digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def passes(unit: Unit, cache: Path, version: str) -> bool:
    whole = unit.files[0]
    above = [it / ".clang-tidy" for it in whole.parents if it.is_relative_to(ROOT)]
    configs = {it.relative_to(ROOT): it.read_text() for it in above if it.exists()}
    with tempfile.TemporaryDirectory() as folder:
        if len(unit.files) > 1:
            # Some checks look at the main file alone, so the files are joined, and not included.
            whole = folder / whole.relative_to(ROOT)
            whole.parent.mkdir(parents=True)
            for name, text in configs.items():
                (folder / name).write_text(text)
            whole.write_text("".join(it.read_text() for it in unit.files))
        mark = cache / fingerprint(whole, unit.flags, f"{version}{configs}")
        findings = "" if mark.exists() else findings_in(whole, unit.flags)
    if not findings:
        mark.touch()
        return True
    placed = [findings_in(it, unit.flags) for it in unit.files if it != whole]
    print("\n".join(filter(None, placed)) or findings, flush=True)
    return False


def main(build: Path, cache: Path) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    version = output_of("clang-tidy", "--version")
    units = units_in(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda it: passes(it, cache, version), units)).count(False)
    files = sum(len(it.files) for it in units)
    print(f"clang-tidy: {failures} of {len(units)} units have findings ({files} files)")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
