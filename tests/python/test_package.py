"""Installs the CMake package, and builds the manual's C++ examples against it, outside the tree."""

import os
import re
import shutil
import subprocess

import pytest
import torch
from generators import tiny
from manual import BUILD, ROOT, blocks, pages_with, simulated_gpu
from releases import RELEASES

import tilestitch

#: What the examples of a page take as given.
GIVEN = {
    "cpp": "const ts::Tensor x = ones({2, 3}), w = ones({3, 4}), b = ones({4});",
    "cuda": "const ts::Tensor x = ones({4}); const auto f = [](ts::Value it) { return it + 1; };",
    "distributed": """const ts::Tensor x = ones({2, 4}), up = ones({4, 6}), down = ones({6, 4});
        const auto mlp = [](ts::Value a, ts::Value b, ts::Value c) {
          return ts::matmul(ts::relu(ts::matmul(a, b)), c);
        };""",
    "saved": """const ts::Tensor x = ones({2, 4}), w = ones({4, 4});
        const auto mlp = [&](ts::Value it) { return ts::matmul(it, w); };""",
    "tracing": """const ts::Tensor example = ones({3, 4}), other = ones({4, 5}), x = other;
        const auto model = [](ts::Value it) { return ts::silu(it); };""",
}
PROGRAM = """#include <tilestitch/tilestitch.h>
#include <iostream>
namespace ts = tilestitch;
ts::Tensor ones(const ts::Sizes& shape) {{
  return ts::Tensor::from(shape, std::vector<float>(ts::Tensor::empty(shape).numel(), 1));
}}
int main(int, char** argv) {{
{}
  return 2;
}}
"""


def run(*words, cwd=None, **variables):
    environment = os.environ | variables
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)


def must(*words, **more):
    done = run(*words, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def examples_of(page):
    code = re.sub(r"^(#include|namespace).*\n", "", "\n".join(blocks(page, "cpp")), flags=re.M)
    return f'if (argv[1] == std::string("{page}")) {{\n{GIVEN.get(page, "")}\n{code}return 0;\n}}'


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    must("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def project(prefix, tmp_path_factory):
    folder = shutil.copytree(ROOT / "tests/package", tmp_path_factory.mktemp("user") / "project")
    (folder / "app.cpp").write_text(PROGRAM.format("\n".join(map(examples_of, pages_with("cpp")))))
    (folder / "link_app.cmake").write_text(blocks("install", "cmake")[0])
    for release in RELEASES:
        (folder / f"released_{release.name}").mkdir()
        shutil.copy(release / "program.cpp", folder / f"released_{release.name}")
    must("cmake", "-S", folder, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    must("cmake", "--build", folder)
    return folder


def test_public_headers_include_only_each_other_dlpack_and_the_standard_library(prefix):
    text = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    included = set(re.findall(r'#include [<"](.*)[>"]', text))
    assert "tilestitch/tensor.h" in included
    foreign = {it for it in included if "." in it and not (prefix / "include" / it).exists()}
    assert foreign == {"dlpack/dlpack.h", "stddef.h", "stdint.h"}  # Those of c_api.h.
    assert "tilestitch/c_api.h" not in included


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_the_manuals_examples_run(project, page, tmp_path):
    variables, launcher = {}, []
    if page == "cuda" and not (variables := simulated_gpu()):
        pytest.skip("there is no CUDA toolkit for the simulator")
    if page == "generation":
        tilestitch.export_generator(tiny("llama", vocab_size=4096), tmp_path / "chat.tsg")
    if page == "distributed":
        launcher = "mpirun --allow-run-as-root --oversubscribe -n 2 --mca btl self,tcp".split()  # noqa: SIM905
        launcher += ["--mca", "btl_tcp_if_include", "lo"]
    must(*launcher, project / "app", page, cwd=tmp_path, **variables)


@pytest.mark.parametrize("release", [it.name for it in RELEASES])
def test_a_program_for_an_earlier_release_runs_through_both_targets(project, release, tmp_path):
    compiled = [
        int(must(project / f"released_{release}_{target}", cwd=tmp_path).split()[-1])
        for target in ("tilestitch", "runtime")
    ]
    assert compiled[0] > compiled[1] == 0  # The second finds the cache that the first has left.


def test_the_runtime_serves_a_bundle_without_clang(prefix, project, tmp_path):
    assert "clang" in must("ldd", project / "app")
    assert "clang" not in must("ldd", project / "server")
    layer = torch.nn.Linear(2, 3, bias=False)
    layer.weight.data = torch.arange(6.0).reshape(3, 2)
    tilestitch.export(layer, (torch.ones(1, 2),), model := tmp_path / "model.tsg")
    command, bundle = prefix / "bin/tilestitch", tmp_path / "model.bundle"
    must(command, "warm", model, "--cache-dir", tmp_path / "warm")
    must(command, "cache", "pack", bundle, "--cache-dir", tmp_path / "warm")

    cold = {"TILESTITCH_CACHE_DIR": str(tmp_path / "cold")}
    served = must(project / "server", model, TILESTITCH_CACHE_LAYERS=str(bundle), **cold)
    assert served.split() == ["2", "8", "14"]
    assert "tilestitch::runtime has no compiler" in run(project / "server", model, **cold).stderr
