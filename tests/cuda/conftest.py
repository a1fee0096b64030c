"""These tests run in a process of their own: on a GPU, or else on the simulator."""

import contextlib
import ctypes
import logging
import os
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPU_TESTS_BUILD", ROOT / "build/release"))
EVIDENCE = os.environ.get("GPU_CHECK_EVIDENCE")
SIMULATED = {
    "CUDA": "libcuda.so.1",
    "NCCL": "libsimulated_nccl.so",
    "CUBLASLT": "libsimulated_cublaslt.so",
}
# With pytest's handlers on this logger, PyTorch would log thousands of lines as it traces.
logging.getLogger("torch.__trace").addHandler = lambda _: None


@pytest.fixture(scope="session", autouse=True)
def _gpu(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILESTITCH_TUNE", "off")
        if EVIDENCE:
            patch.setenv("TILESTITCH_DUMP", EVIDENCE)
        if not torch.cuda.is_available():
            # PyTorch cannot use the simulator, so its tensors stay on the host and are copied.
            patch.setenv("TILESTITCH_TARGET", "cuda")
            for name, file in SIMULATED.items():
                path = BUILD / "tests/simulator/lib" / file
                if not path.exists():
                    pytest.skip("there is no GPU, nor the CUDA toolkit that the simulator needs")
                patch.setenv(f"TILESTITCH_{name}_LIBRARY", str(path))
        yield


@pytest.fixture(autouse=True)
def _fresh_start():
    torch._dynamo.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """For scripts/gpu-check, a test that fails leaves the tensors that it has named."""
    if EVIDENCE and call.excinfo:
        frames = [it for it in call.excinfo.traceback if it.path == item.path]
        variables = {
            name: value for it in frames for name, value in it.locals.items() if name.isidentifier()
        }
        for name, value in variables.items():
            held = value.state_dict() if isinstance(value, torch.nn.Module) else value
            if tensors := [it for it in tree_leaves(held) if isinstance(it, torch.Tensor)]:
                with contextlib.suppress(Exception):  # After a fault, a GPU cannot be read.
                    torch.save([it.cpu() for it in tensors], Path(EVIDENCE, f"{name}.pt"))
    return (yield)


@pytest.fixture
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def command():
    return str(BUILD / "tools/tilestitch")


class _Counters(ctypes.Structure):
    """The start of what tests/simulator/control.h declares, and room for the rest."""

    _fields_ = (
        ("kernel_launches", ctypes.c_uint64),
        ("graph_launches", ctypes.c_uint64),
        ("live_bytes", ctypes.c_uint64),
        ("others", ctypes.c_uint64 * 32),
    )


@pytest.fixture
def counters():
    """A function that reads the simulator's."""
    if torch.cuda.is_available():
        pytest.skip("it needs the simulator")
    driver = ctypes.CDLL(os.environ["TILESTITCH_CUDA_LIBRARY"])

    def read():
        driver.simulator_read_counters(ctypes.byref(now := _Counters()))
        return now

    return read
