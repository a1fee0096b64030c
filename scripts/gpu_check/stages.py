"""What each stage runs. Those come first that are likeliest to fail, and that the others need."""

import os
import re
import site
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_check.trials import Trial

_PYTEST = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"
_LIBRARIES = "tests/cuda/test_libraries.py"
_TORCH = "tests/cuda/test_eager_parity.py", "tests/cuda/test_torch.py"


@dataclass(frozen=True)
class Setting:
    #: The pack, or a build folder.
    build: Path
    out: Path
    #: On the simulator, where each stage runs a small slice.
    rehearses: bool
    #: That the stage has left.
    seconds: float = 0
    with_hopper: bool = False

    def some(self, trials: list[Trial]) -> list[Trial]:
        return trials[:: len(trials) // 3 + 1] if self.rehearses else trials


@dataclass(frozen=True)
class Stage:
    trials: Callable[[Setting], list[Trial]]
    #: Then it has the GPU to itself, uses Hopper's kernels if they pass, and its output is shown.
    measures: bool = False


def library_paths() -> tuple[str, str]:
    """LD_LIBRARY_PATH without NVIDIA's toolkit, and with the folders of pip's packages."""
    given = [it for it in os.environ.get("LD_LIBRARY_PATH", "").split(":") if it]
    patterns = "libnvrtc*", "libcublasLt*", "libnccl*"
    bare = [it for it in given if not any(any(Path(it).glob(name)) for name in patterns)]
    packaged = [str(it) for at in site.getsitepackages() for it in Path(at).glob("nvidia/*/lib")]
    return ":".join(bare), ":".join(given + packaged)


def output_of(*command: str | Path) -> str:
    """Catch2 2 exits with the number of tests that it lists, so the status says nothing."""
    try:
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=240).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        print(error)
        return ""


def _python_tests(*selection: str) -> list[Trial]:
    listed = output_of(*_PYTEST, "--collect-only", *selection)
    names = [it for it in listed.splitlines() if re.match(r"tests/\S+::", it)]
    trials = [Trial(it, [*_PYTEST, "-rs", it], is_one_test=True) for it in names]
    if not names or re.search("^ERROR ", listed, re.MULTILINE):
        trials.insert(0, Trial("collecting the tests", [*_PYTEST, "--collect-only", *selection]))
    return trials


def _cpp_tests(setting: Setting, tags: str) -> list[Trial]:
    program = setting.build / "tests/cuda/gpu_tests"
    listing = ["--list-test-names-only"]
    if listing[0] not in output_of(program, "--help"):
        listing = ["--list-tests", "--verbosity", "quiet"]
    names = output_of(program, tags, *listing).splitlines()
    if not names:
        return [Trial(f"finding the tests {tags}", ["false"])]
    escaped = {it: re.sub(r"([,\[\]*\\])", r"\\\1", it) for it in names if it}
    return [Trial(name, [program, it], is_one_test=True) for name, it in escaped.items()]


def libraries(_: Setting) -> list[Trial]:
    as_from_pip = {"LD_LIBRARY_PATH": library_paths()[0]}
    info = Trial("tilestitch info", [sys.executable, "-m", "tilestitch", "info"])
    return [replace(it, variables=as_from_pip) for it in (info, *_python_tests(_LIBRARIES))]


def torch(setting: Setting) -> list[Trial]:
    return setting.some(_python_tests(*_TORCH))


def cpp(setting: Setting) -> list[Trial]:
    return setting.some(_cpp_tests(setting, "~[hopper]~[.]"))


def python(setting: Setting) -> list[Trial]:
    ignored = (f"--ignore={it}" for it in (_LIBRARIES, *_TORCH))
    return setting.some(_python_tests("tests/cuda", *ignored))


def operators(setting: Setting) -> list[Trial]:
    device, parts, entries = ("cpu", 1, 3) if setting.rehearses else ("cuda", 8, 16)
    command = [sys.executable, "scripts/operators.py", f"--device={device}", "--samples=2"]
    return [
        Trial(
            f"{entries} entries in {dtype}, seed {seed}",
            [*command, f"--dtype={dtype}", f"--slice={entries}", f"--seed={seed}"],
            variables={"TILESTITCH_TUNE": "off", "TILESTITCH_TARGET": "cuda"},
        )
        for seed in range(parts)
        for dtype in ("float32", "bfloat16")
    ]


def hopper(setting: Setting) -> list[Trial]:
    """A wrong count on a barrier hangs the GPU, so these get less time."""
    return [replace(it, seconds=90) for it in setting.some(_cpp_tests(setting, "[hopper]"))]


def _race(setting: Setting, suite: str, rehearsed: str) -> list[Trial]:
    ours = "tilestitch,tilestitch-sm90a" if setting.with_hopper else "tilestitch"
    field = [suite, "--device=cuda", f"--with=inductor,{ours}"]
    if setting.rehearses:
        field = [rehearsed, "--small", "--rounds=3", f"--with={ours}"]
    command = [sys.executable, "bench/race.py", *field, "--dtype=bfloat16", "--no-warm"]
    command += [f"--seconds={setting.seconds - 15:.0f}", f"--json={setting.out}/race-{suite}.json"]
    return [Trial(f"the race of {suite}", command, setting.seconds, {"TILESTITCH_TARGET": "cuda"})]


def timings(setting: Setting) -> list[Trial]:
    target = "sm_90a" if setting.with_hopper else "cuda"
    command: list[str | Path] = [setting.build / "bench/tilestitch_gpu_rates", "record"]
    command += [setting.out / "timings.txt", target, "64" if setting.rehearses else "1"]
    return [Trial("the cost model's timings", command, setting.seconds)]


STAGES = {
    "libraries": Stage(libraries),
    "torch": Stage(torch),
    "cpp": Stage(cpp),
    "python": Stage(python),
    "operators": Stage(operators),
    "hopper": Stage(hopper),
    "kernels": Stage(lambda it: _race(it, "kernels", "linear-gelu"), measures=True),
    "models": Stage(lambda it: _race(it, "models", "llama-token"), measures=True),
    "timings": Stage(timings, measures=True),
}
