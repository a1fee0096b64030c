"""Runs commands in processes of their own, since a fault on a GPU ends all work in a process."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Verdict = Literal["passed", "skipped", "needs LLVM", "FAILED", "TIMED OUT", "not run"]

#: It names the folder where a trial keeps what it is about to run.
EVIDENCE = "GPU_CHECK_EVIDENCE"
#: Catch2's tests say the first, and pytest the second if none of its tests ran.
_SKIP = re.compile(r"^SKIPPED: |^\d+ skipped.* in ", re.MULTILINE)


@dataclass(frozen=True)
class Trial:
    name: str
    command: Sequence[str | Path]
    seconds: float = 240
    variables: Mapping[str, str] = field(default_factory=dict)
    is_one_test: bool = False


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    seconds: float = 0
    output: str = ""

    @property
    def has_failed(self) -> bool:
        return self.verdict in ("FAILED", "TIMED OUT")


def _end(process: subprocess.Popen[bytes]) -> None:
    """It gets a moment to end its own children. One that is stuck in the driver is left behind."""
    for number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(4)


def _run(trial: Trial, folder: Path, deadline: float) -> Outcome:
    start = time.monotonic()
    if start >= deadline:
        return Outcome(trial.name, "not run")
    folder.mkdir(parents=True)
    (folder / "command.txt").write_text(shlex.join(map(str, trial.command)) + "\n")
    variables = {**os.environ, EVIDENCE: str(folder), "PYTHONUNBUFFERED": "1", **trial.variables}
    verdict: Verdict = "FAILED"
    with (folder / "output.txt").open("w") as log:
        try:
            process = subprocess.Popen(
                trial.command, env=variables, stdout=log, stderr=log, start_new_session=True
            )
            try:
                status = process.wait(min(trial.seconds, deadline - start))
            finally:
                _end(process)
            verdict = "passed" if status == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        except OSError as error:
            print(error, file=log)
    output = (folder / "output.txt").read_text(errors="replace")
    if verdict == "passed" and _SKIP.search(output):
        verdict = "skipped"
    if verdict == "FAILED" and trial.is_one_test and "TILESTITCH_LLVM=none" in output:
        verdict = "needs LLVM"  # It compares with kernels for the CPU, which a pack cannot compile.
    outcome = Outcome(trial.name, verdict, time.monotonic() - start, output)
    if not outcome.has_failed:
        shutil.rmtree(folder, ignore_errors=True)
    return outcome


def run_all(trials: list[Trial], folder: Path, deadline: float, jobs: int) -> Iterator[Outcome]:
    """Only those that fail leave a subfolder."""

    def run(number: int, trial: Trial) -> Outcome:
        name = re.sub(r"\W+", "-", trial.name)[-80:].strip("-")
        return _run(trial, folder / f"{number}-{name}", deadline)

    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(run, range(len(trials)), trials)
    finally:
        pool.shutdown(cancel_futures=True)


def archive(folder: Path, path: Path, most_bytes: int) -> list[Path]:
    """Takes the smallest files first. Returns those that did not fit."""
    files = sorted((it for it in folder.rglob("*") if it.is_file()), key=lambda f: f.stat().st_size)
    left_out = []
    with path.open("wb") as packed, tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for file in files:
            if packed.tell() + file.stat().st_size > most_bytes:
                left_out.append(file)
            else:
                tar.add(file, str(file.relative_to(folder)))
    return left_out
