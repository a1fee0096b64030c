"""Tries an installed Tilestitch, with each library that brings its own LLVM imported first.

With --self-contained, it may load no system library but those of the C and C++ runtimes.
"""

import ctypes
import importlib
import importlib.util
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

GRAPH = """tilestitch graph 1
%0 = input() name="x" strides=[64, 1] : f32[64, 64]
%1 = matmul(%0, %0) : f32[64, 64]
%2 = tanh(%1) : f32[64, 64]
return(%2)
"""
HALF = """tilestitch graph 1
%0 = input() name="x" strides=[64, 1] : f16[64, 64]
%1 = tanh(%0) : f16[64, 64]
return(%1)
"""
LOOKUP = """tilestitch graph 1
%0 = input() name="table" strides=[1] : f32[4]
%1 = input() name="places" strides=[1] : i64[1000000]
%2 = gather(%0, %1) : f32[1000000]
return(%2)
"""
SYSTEM_ONLY = re.compile(r"/lib(LLVM|clang|tbb|fmt|xxhash|tomlplusplus|zstd)")


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def mapped_files() -> set[str]:
    return {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}


def use_other_compilers() -> None:
    for name in filter(is_installed, ("triton", "jax")):
        importlib.import_module(name)
        print(f"imported {name}")
    if "jax" in sys.modules:
        assert sys.modules["jax"].jit(lambda x: x * 2)(3) == 6


def compile_through_c(prefix: Path) -> None:
    library = ctypes.CDLL(f"{prefix}/lib/libtilestitch.so.1")
    library.tilestitch_last_error.restype = ctypes.c_char_p
    option, program = (ctypes.c_char_p * 2)(b"cache_dir", b"for_c"), ctypes.c_void_p()
    status = library.tilestitch_load(
        b"model.tsg", option, ctypes.c_size_t(1), ctypes.byref(program)
    )
    assert (status or library.tilestitch_preload(program)) == 0, library.tilestitch_last_error()
    assert any(Path("for_c").iterdir())
    assert library.tilestitch_load(b"absent.tsg", None, ctypes.c_size_t(0), ctypes.byref(program))
    assert b"absent.tsg" in library.tilestitch_last_error()


def fail_in_a_kernel(tilestitch: ModuleType) -> None:
    """A wheel has its own C++ runtime, whose exceptions must still reach Python."""
    Path("lookup.tsg").write_text(LOOKUP)
    try:
        tilestitch.load("lookup.tsg")(np.zeros(4, np.float32), np.arange(1_000_000))
    except tilestitch.BadIndexError:
        return
    raise AssertionError("an index outside the table raised no error")


def main() -> None:
    use_other_compilers()
    before = mapped_files()
    import tilestitch  # noqa: PLC0415 (it must come after the others)

    folder = Path(tilestitch.__file__).parent
    assert (folder / "_core.pyi").exists()
    assert (folder / "py.typed").exists()

    Path("model.tsg").write_text(GRAPH)
    subprocess.run(["tilestitch", "warm", "model.tsg"], check=True)
    x = np.linspace(-1, 1, 64 * 64, dtype=np.float32).reshape(64, 64)
    warmed = tilestitch.load("model.tsg", compile="error")
    for program in (warmed, tilestitch.load("model.tsg", cache_dir="empty")):
        (result,) = program(x)
        np.testing.assert_allclose(result, np.tanh(x @ x), atol=1e-5)
    assert tilestitch.stats()["kernels_compiled"] > 0
    if platform.machine() == "x86_64":  # Without F16C, a kernel calls functions to convert.
        Path("half.tsg").write_text(HALF)
        eye = np.eye(64, dtype=np.float16)
        (result,) = tilestitch.load("half.tsg", target="x86-64")(eye)
        np.testing.assert_array_equal(result, np.tanh(eye))
    fail_in_a_kernel(tilestitch)
    compile_through_c(tilestitch.c_prefix())
    if "--self-contained" in sys.argv:
        outside = [it for it in mapped_files() - before if not it.startswith(sys.prefix)]
        assert not any(map(SYSTEM_ONLY.search, outside)), outside

    if is_installed("torch"):
        torch = importlib.import_module("torch")
        model = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0)
        tokens = torch.randn(9, 2, 64)
        fast = torch.compile(model, backend="tilestitch", options={"fallback": "error"})
        torch.testing.assert_close(fast(tokens), model(tokens), rtol=1e-4, atol=1e-5)
        print(f"compiled a model with PyTorch {torch.__version__}")
    print(f"Tilestitch works with {os.confstr('CS_GNU_LIBC_VERSION')}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TILESTITCH_CACHE_DIR"] = scratch + "/cache"
        main()
