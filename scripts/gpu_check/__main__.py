"""Runs stages of the check on a GPU. A failure stops nothing else."""

import argparse
import os
import sys
import tempfile
import textwrap
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gpu_check import trials
from gpu_check.stages import STAGES, Setting, library_paths, output_of

_MOST_ARCHIVED_BYTES = 15 << 20
_HARMLESS = {"passed", "skipped", "needs LLVM"}


class Check:
    def __init__(self, setting: Setting, failures: Path, seconds: float, jobs: int) -> None:
        self._setting, self._failures = setting, failures
        self._seconds, self._jobs = seconds, jobs
        #: By stage, whether all of it has run and passed.
        self.verdicts: dict[str, bool] = {}
        info = output_of(setting.build / "tools/tilestitch", "info")
        self._is_hopper = "(sm_90)" in info
        self.verdicts["finding a GPU"] = "(sm_" in info
        self.say(f"{os.environ.get('BENCH_COMMIT', 'this build')}\n{info}")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with (self._setting.out / "gpu-check.log").open("a") as log:
            print(text, file=log)

    def run(self, name: str, deadline: float | None = None) -> None:
        stage, start = STAGES[name], time.monotonic()
        deadline = deadline or start + self._seconds
        if name == "hopper" and not self._is_hopper:
            self.say("== hopper: skipped, as the GPU is no sm_90")
            return
        if stage.measures and self._is_hopper and "hopper" not in self.verdicts:
            self.run("hopper", start + self._seconds / 4)
        with_hopper = self.verdicts.get("hopper", False)
        setting = replace(
            self._setting, seconds=deadline - time.monotonic(), with_hopper=with_hopper
        )
        planned = stage.trials(setting)
        counts: Counter[str] = Counter()
        for it in trials.run_all(planned, self._failures / name, deadline, self._jobs):
            counts[it.verdict] += 1
            self.say(f"{it.verdict:10} {it.seconds:4.0f} s  {it.name}")
            if stage.measures or it.has_failed or name == "operators":
                shown = it.output.splitlines()[0 if stage.measures else -20 :]
                self.say(textwrap.indent("\n".join(shown), "    "))
        self.verdicts[name] = counts["passed"] > 0 and counts.keys() <= _HARMLESS
        summary = ", ".join(f"{count} {it}" for it, count in counts.items())
        self.say(f"== {name}: {summary}, in {time.monotonic() - start:.0f} s")
        if any(self._failures.glob(f"{name}/*")):
            path = self._setting.out / "failures.tar.gz"
            for file in trials.archive(self._failures, path, _MOST_ARCHIVED_BYTES):
                self.say(f"too large for {path}: {file.relative_to(self._failures)}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", help=f"by default all: {', '.join(STAGES)}")
    add("--seconds", type=float, default=540, help="the most for each stage")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 12), help="trials at once")
    add("--rehearse", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    if unknown := [it for it in given.stages if it not in STAGES]:
        parser.error(f"'{unknown[0]}' is none of the stages: {', '.join(STAGES)}")
    if not (given.seconds >= 30 and given.jobs >= 1):
        parser.error("--seconds must be 30 or more, and --jobs 1 or more")

    out = Path(os.environ.get("OUT", "build/gpu-check")).resolve()
    out.mkdir(parents=True, exist_ok=True)
    for stale in ("gpu-check.log", "failures.tar.gz"):
        (out / stale).unlink(missing_ok=True)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # They may be for another version of pytest.
    # Only the first stage depends on our finding the libraries by ourselves.
    os.environ["LD_LIBRARY_PATH"] = library_paths()[1]
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        os.environ["TILESTITCH_CACHE_DIR"] = f"{scratch}/cache"
        setting = Setting(Path(os.environ["GPU_TESTS_BUILD"]), out, given.rehearse)
        check = Check(setting, Path(scratch, "failures"), given.seconds, given.jobs)
        for name in STAGES:
            if name in given.stages or not given.stages:
                check.run(name)
    failed = [name for name, has_passed in check.verdicts.items() if not has_passed]
    check.say(f"Not passed: {', '.join(failed)}. See {out}." if failed else "No stage has failed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
