"""Finding NVIDIA's libraries, in processes that have not imported PyTorch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tilestitch

#: Where pip puts each, under `nvidia`.
PACKAGED = {
    "NVRTC": "cu13/lib/libnvrtc.so.{}",
    "cuBLASLt": "cu13/lib/libcublasLt.so.{}",
    "NCCL": "nccl/lib/libnccl.so.2",
}
INFO = sys.executable, "-m", "tilestitch", "info"
needs_simulator = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the simulator")

WITHOUT_PYTORCH = """
import sys, numpy as np, tilestitch
x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 5
(y,) = tilestitch.load(sys.argv[1], target="cuda", tune="quick")(x)
np.testing.assert_array_equal(y, x @ x + 1)
assert tilestitch.stats()["configs_measured"] >= 2, "cuBLASLt was not measured"
tilestitch.load_sharded(sys.argv[1], tilestitch.Mesh(1, device="cuda"), {})(x)
assert "torch" not in sys.modules
"""


class Square(torch.nn.Module):
    def forward(self, x):
        return x @ x + 1


@pytest.fixture
def program(tmp_path, monkeypatch):
    tilestitch.export(Square(), (torch.ones(64, 64),), tmp_path / "square.tsg")
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "square.tsg"


def output_of(*words, **variables):
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def libraries_in(info):
    found = {name: re.search(f"^{name} +(.*)", info, re.MULTILINE)[1] for name in PACKAGED}
    assert "not found" not in found.values(), info
    return found


def test_every_library_is_found_and_works(program):
    libraries_in(output_of(*INFO))
    output_of(sys.executable, "-c", WITHOUT_PYTORCH, program)


def test_pips_libraries_are_found_on_pythons_path_and_beside_the_command(tmp_path, command):
    real = libraries_in(output_of(*INFO))
    major = real["NVRTC"].partition(".so.")[2][:2]
    packages = tmp_path / "lib/python3.12/site-packages"
    expected = {name: packages / "nvidia" / it.format(major) for name, it in PACKAGED.items()}
    for name, path in expected.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(real[name])
    (tmp_path / "bin").mkdir()
    unnamed = {f"TILESTITCH_{name.upper()}_LIBRARY": "" for name in PACKAGED}
    path = os.pathsep.join([str(packages), *sys.path])
    for words in (INFO, (shutil.copy(command, tmp_path / "bin"), "info")):
        found = libraries_in(output_of(*words, PYTHONPATH=path, **unnamed))
        assert {name: Path(it) for name, it in found.items()} == expected


def test_nvrtc_finds_its_builtins_off_the_linkers_path(program, command):
    listed = output_of(command, "info") + output_of(*INFO)
    nvrtc = re.search("^NVRTC +(/.*)", listed, re.MULTILINE)[1]
    linker = re.search(r"/\S*/ld-linux\S*", Path("/proc/self/maps").read_text())[0]
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    others = ":".join(it for it in folders if it and not any(Path(it).glob("libnvrtc*")))
    words = linker, "--inhibit-cache", command, "warm", program, "--target", "sm_80"
    output_of(*words, TILESTITCH_NVRTC_LIBRARY=nvrtc, LD_LIBRARY_PATH=others)


@needs_simulator
def test_cached_code_serves_later_drivers_but_no_earlier_ones(program, command):
    words = command, "run", program, "--target", "cuda"
    output_of(*words)
    served = output_of(
        *words, TILESTITCH_NVRTC_LIBRARY="absent", TILESTITCH_SIMULATOR_DRIVER="14000"
    )
    assert "with 0 kernel(s) compiled" in served
    with pytest.raises(AssertionError, match="needs NVRTC"):
        output_of(*words, TILESTITCH_NVRTC_LIBRARY="absent", TILESTITCH_SIMULATOR_DRIVER="11080")
