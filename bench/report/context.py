"""The `context` of a result file: when, on what and at which commit it was measured."""

import datetime
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

#: Of the fields that Google Benchmark does not define. docs/benchmarks.md lists them.
FORMAT = "1"


def _git(*arguments: str) -> str:
    try:
        command = ["git", "-C", str(Path(__file__).parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def _about_cpu(field: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""


def _hardware(gpu: str | None) -> str:
    cpu = _about_cpu("model name") or platform.machine()
    # Virtual machines give many generations one name.
    if family := _about_cpu("cpu family"):
        cpu += f" (family {family}, model {_about_cpu('model')})"
    host = f"{len(os.sched_getaffinity(0))} x {cpu}"
    for cap in ("OMP_NUM_THREADS", "TILESTITCH_THREADS"):
        host += f", {cap}={os.environ[cap]}" if cap in os.environ else ""
    return f"{gpu} on {host}" if gpu else host


def own_context(gpu: str | None = None) -> dict[str, str]:
    """What Tilestitch adds to Google Benchmark's. A packed checkout has no git, but a variable."""
    commit = os.environ.get("BENCH_COMMIT") or _git("rev-parse", "--short=12", "HEAD")
    if _git("status", "--porcelain", "--untracked-files=no"):
        commit += "-dirty"
    return {
        "tilestitch_format": FORMAT,
        "commit": commit or "unknown",
        "commit_date": _git("log", "-1", "--format=%cI"),
        "hardware": _hardware(gpu),
    }


def standard_context(executable: str) -> dict[str, Any]:
    """What Google Benchmark itself would write."""
    return {
        "date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "host_name": platform.node(),
        "executable": executable,
        "num_cpus": os.cpu_count(),
        "mhz_per_cpu": round(float(_about_cpu("cpu MHz") or 0)),
        "caches": [],
        "load_avg": list(os.getloadavg()),
        "library_build_type": "release",
    }
