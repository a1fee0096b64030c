"""What Tilestitch says and does with a version of PyTorch that it does not support."""

import importlib
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from tilestitch._torch_version import NEWEST, OLDEST, REQUIREMENT, check_torch_version

ROOT = Path(__file__).parents[2]
RANGE = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)

WITHOUT_A_PRIVATE_NAME = """
import torch, tilestitch
torch.compiler.list_backends()  # PyTorch's own modules import the name first.
torch.__version__ = "3.0.0"
del torch._prims_common.get_computation_dtype
model, x = torch.nn.Linear(2, 2), torch.ones(2)
for entrance in (
    lambda: torch.compile(model, backend="tilestitch"),
    lambda: tilestitch.explain(model, x),
    lambda: tilestitch.export(model, (x,), "model.tsg"),
    lambda: tilestitch.distribute_module(model, tilestitch.Mesh(2), {}),
):
    try:
        entrance()
    except ImportError as error:
        print(error)
"""


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    return lambda version: monkeypatch.setattr(torch, "__version__", version)


def test_the_package_the_manual_and_the_tests_agree_on_the_range():
    assert f'torch = ["{REQUIREMENT}"]' in (ROOT / "pyproject.toml").read_text()
    assert f"| PyTorch | {RANGE} |" in (ROOT / "docs/install.md").read_text()
    assert "torch~={}.{}.0".format(*NEWEST) in (ROOT / "scripts/requirements.txt").read_text()


@pytest.mark.parametrize("version", ["{}.{}.0".format(*OLDEST), "{}.{}.9+cpu".format(*NEWEST)])
def test_a_supported_version_passes_in_silence(pretend, version):
    pretend(version)
    finders = [*sys.meta_path]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_torch_version()
    assert sys.meta_path == finders


@pytest.mark.parametrize(
    "version", ["2.9.1", f"{NEWEST[0]}.{NEWEST[1] + 1}.0a0+git1234", "3.0.0.dev20300101+cpu"]
)
def test_another_version_gets_a_warning(pretend, version):
    pretend(version)
    with pytest.warns(UserWarning, match=re.escape(f"{RANGE}, but this is {version}")):
        check_torch_version()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import torch._gone", "but this is 3.0.0, .*torch._gone"),
        ("import torch; torch._C._gone", "but this is 3.0.0, .*_gone"),
        ("import another_library", "^No module named 'another_library'$"),
    ],
)
def test_only_what_pytorch_lacks_is_blamed_on_it(pretend, monkeypatch, tmp_path, source, message):
    front_end = importlib.import_module("tilestitch._torch")
    monkeypatch.setattr(front_end, "__path__", [str(tmp_path)])
    (tmp_path / "part.py").write_text(source)
    pretend("3.0.0")
    with pytest.warns(UserWarning, match="untested"):
        check_torch_version()
    with pytest.raises(ImportError, match=message):
        importlib.import_module("tilestitch._torch.part")


def test_each_entrance_names_the_versions_when_a_private_name_is_gone(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_PRIVATE_NAME], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("which is untested") == 1
    errors = done.stdout.splitlines()
    assert len(errors) == 4
    for error in errors:
        assert error.count(f"{RANGE}, but this is 3.0.0") == 1
        assert "get_computation_dtype" in error
