"""Uses the C interface as CMake installs it, and as the wheel has it.

tests/serving/c_api_test.cpp checks what its functions do.
"""

import ctypes
import os
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from manual import BUILD, ROOT, blocks
from onnx_models import model_of, saved

import tilestitch

HEADER = (ROOT / "include/tilestitch/c_api.h").read_text()
MAJOR = re.search(r"#define TILESTITCH_ABI_MAJOR (\d+)", HEADER)[1]
MODEL = ROOT / "examples/softmax.tsg"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def run(*words, cwd=None, **variables):
    environment = os.environ | {name: str(it) for name, it in variables.items()}
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)


def must(*words, **more):
    done = run(*words, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["installed", "wheel"])
def prefix(request, tmp_path_factory):
    if request.param == "wheel":
        return tilestitch.c_prefix()
    folder = tmp_path_factory.mktemp("c")
    must("cmake", "--install", BUILD, "--component", "c", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.glob(f"lib*/libtilestitch.so.{MAJOR}")
    return path


def check_example(*command, model=MODEL, **variables):
    scores = np.array([[1, 2, 3, 4], [0, 0, 0, 0], [-1, 5, 0.5, 2]])
    lines = must(*command, model, *map(str, scores.flat), **variables).splitlines()
    assert lines[:2] == ["scores[rows, 4]", "chances[rows, 4]"]
    chances = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(np.array(lines[2:], float), chances.ravel(), atol=1e-6)
    failed = run(*command, "missing.tsg", "1", **variables)
    assert failed.returncode == 1
    assert "missing.tsg" in failed.stderr


def test_the_library_exports_the_headers_functions_and_nothing_else(library):
    declared = set(re.findall(r"^\w.* (tilestitch_\w+)\(", HEADER, re.M))
    assert "tilestitch_run" in declared
    exported = must("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    # GNU ld also lists the version itself.
    exported = [it.split("@@") for it in exported if not it.startswith("TILESTITCH_")]
    assert {it[0] for it in exported} == declared
    assert all(it[-1].startswith(f"TILESTITCH_{MAJOR}.") for it in exported)


def test_the_versions_agree(library):
    assert f"soname: [libtilestitch.so.{MAJOR}]" in must("readelf", "-d", library, LC_ALL="C")
    loaded = ctypes.CDLL(str(library))
    loaded.tilestitch_version.restype = ctypes.c_char_p
    assert loaded.tilestitch_abi_version() // 1000 == int(MAJOR)
    listed = must("pkg-config", "--modversion", library.parent / "pkgconfig/tilestitch.pc")
    assert loaded.tilestitch_version().decode() == listed.strip() == version("tilestitch")


def test_a_project_in_c_alone_builds_the_example(prefix, tmp_path):
    shutil.copy(ROOT / "examples/run_program.c", tmp_path)
    start = "cmake_minimum_required(VERSION 3.22)\nproject(user C)\n"
    start += "add_executable(app run_program.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + blocks("c", "cmake")[0])
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_FLAGS=" + " ".join(STRICT)]
    flags += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{it}=ON" for it in ("fmt", "TBB")]
    must("cmake", "-S", tmp_path, "-B", tmp_path, "-G", "Ninja", *flags)
    must("cmake", "--build", tmp_path)
    check_example(tmp_path / "app")


def test_the_manuals_example_builds_with_pkg_config(library, tmp_path):
    (tmp_path / "app.c").write_text(*blocks("c", "c"))
    shutil.copy(MODEL, tmp_path)
    (script,) = (it for it in blocks("c", "sh") if it.startswith("cc "))
    must("bash", "-ec", script, cwd=tmp_path, PKG_CONFIG_PATH=library.parent / "pkgconfig")
    assert must("./app", cwd=tmp_path) == "0.643914\n"


def test_the_example_in_lua_runs(library):
    check_example("luajit", ROOT / "examples/run_program.lua", LD_LIBRARY_PATH=library.parent)


def test_an_onnx_file_runs_from_another_language(library, tmp_path):
    model = model_of("m (float[rows, 4] scores) => (chances) { chances = Softmax(scores) }")
    check_example(
        "luajit",
        ROOT / "examples/run_program.lua",
        model=saved(model, tmp_path),
        LD_LIBRARY_PATH=library.parent,
    )


def test_the_wheel_brings_dlpacks_header():
    include = tilestitch.c_prefix() / "include"
    rule = must("cc", "-MM", "-I", include, ROOT / "examples/run_program.c")
    assert str(include / "dlpack/dlpack.h") in rule


def test_the_example_compiles_with_dlpack_1(tmp_path):
    header = Path(torch.__file__).parent / "include/ATen/dlpack.h"
    assert "#define DLPACK_MAJOR_VERSION 1" in header.read_text()
    (tmp_path / "dlpack").mkdir()
    shutil.copy(header, tmp_path / "dlpack")
    folders = ["-isystem", tmp_path, "-I", ROOT / "include"]
    must("cc", "-fsyntax-only", *STRICT, *folders, ROOT / "examples/run_program.c")
