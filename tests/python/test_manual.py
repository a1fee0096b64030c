"""Runs the Python and shell examples of the manual. test_package.py runs those in C++."""

import json
import os
import re
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from generators import features, tiny
from manual import PAGES, ROOT, blocks, pages_with, simulated_gpu
from onnx_models import floats, model_of, saved
from torch import nn
from torch.export import Dim

import tilestitch

#: These build or test the project, or take minutes.
FOR_DEVELOPERS = ("scripts/", "cmake ", "pip ", "python ", "ids=$(python", "ENDURANCE=", ". ~/")
FOR_DEVELOPERS += ("cc ",)  # test_c.py runs this one.
ON_A_SIMULATOR = """
import torch, tilestitch
model = torch.nn.Linear(4, 4)
model.cuda = lambda: model  # PyTorch cannot use the simulator.
tilestitch.export(model, (torch.ones(2, 4),), "model.tsg")
{}
torch.testing.assert_close(torch.from_numpy(program(x := torch.randn(2, 4))[0]), fast(x))
"""


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 8)

    def forward(self, input_ids, attention_mask):
        hidden = self.table(input_ids) * attention_mask[..., None]
        return {"last_hidden_state": hidden, "pooler_output": hidden[:, 0].tanh()}


def mlp():
    block = nn.Sequential(OrderedDict(up=nn.Linear(4, 8), act=nn.ReLU(), down=nn.Linear(8, 4)))
    return nn.Sequential(block)


def tokens():
    return torch.randint(9, (2, 5)), torch.ones(2, 5, dtype=torch.int64)


def for_python():
    import transformers  # noqa: PLC0415 (it is slow)

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    ids = tokens()[0][:1]
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    return {"model": model, "prompt": {"input_ids": ids, "max_new_tokens": 2}, "x": ids}


def for_onnx():
    text = """m (int64[batch, length] input_ids, int64[batch, length] attention_mask)
        => (last_hidden_state) {
            seen = Mul(input_ids, attention_mask) last_hidden_state = Gather(table, seen)
        }"""
    saved(model_of(text, table=floats(9, 8)), Path())
    return dict(zip(("ids", "mask"), tokens(), strict=True))


#: What the examples of a page take as given.
GIVEN = {
    "README": for_onnx,
    "onnx": for_onnx,
    "distributed": lambda: {"model": mlp()},
    "expansion": dict,
    "freezing": dict,
    "padding": lambda: dict(zip(("ids", "mask"), tokens(), strict=True), bert=Bert()),
    "generation": lambda: {
        "model": tiny("llama", vocab_size=4096),
        "whisper": tiny("whisper"),
        "features": features(1)[0],
    },
    "attention": dict,
    "convolutions": dict,
    "tuning": dict,
    "experts": dict,
    "numerics": dict,
    "precision": dict,
    "python": for_python,
    "quantized-models": dict,
    "quantize": dict,
    "saved": lambda: dict(zip(("ids", "mask"), tokens(), strict=True), bert=Bert(), Dim=Dim),
}


#: These have tests of their own.
TESTED_APART = ("cuda", "hopper", "generate-in-pytorch", "recipes", "tutorial", "walkthrough")


@pytest.mark.parametrize("page", [it for it in pages_with("python") if it not in TESTED_APART])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"torch": torch, "tilestitch": tilestitch, "Path": Path, **GIVEN[page]()}
    before = tilestitch.stats()
    for code in blocks(page, "python"):
        exec(compile(code, PAGES[page], "exec"), names)
    assert tilestitch.stats() != before


@pytest.mark.parametrize(("page", "architecture"), [("cuda", "80"), ("hopper", "90")])
def test_the_examples_for_gpus_run(page, architecture, tmp_path):
    if not (variables := simulated_gpu()):
        pytest.skip("there is no CUDA toolkit for the simulator")
    code = ON_A_SIMULATOR.format(*blocks(page, "python"))
    variables["TILESTITCH_SIMULATOR_ARCH"] = architecture
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | variables, check=True
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the commands name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path / "cache"))
    sizes = {0: Dim("batch"), 1: Dim("length", max=512)}
    Path("models").mkdir()
    for path in ("bert.tsg", "models/bert.tsg"):
        tilestitch.export(Bert(), tokens(), path, dynamic_shapes=(sizes, sizes))
    tilestitch.export(mlp(), (torch.ones(2, 4),), "model.tsg")
    for name, array in zip(("ids", "mask"), tokens(), strict=True):
        np.save(name, array)
    service = "import tilestitch, numpy\ntilestitch.load('bert.tsg')(*[numpy.load('mask.npy')] * 2)"
    for name in ("service", "service.py"):
        Path(name).write_text(f"#!{sys.executable}\n{service}")
        Path(name).chmod(0o755)
    return tmp_path


@pytest.mark.usefixtures("folder")
def test_commands_run():
    scripts = [it for page in pages_with("sh") if page != "tutorial" for it in blocks(page, "sh")]
    scripts = [it for it in scripts if not it.startswith(FOR_DEVELOPERS)]
    assert len(scripts) >= 4
    Path("manifest.toml").write_text(*blocks("command", "toml"))
    for script in [*scripts, "tilestitch warm manifest.toml --tune off"]:
        subprocess.run(["bash", "-ec", script], check=True)


def test_a_models_times_reach_the_dashboards_reader(folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from report import context, results  # noqa: PLC0415

    monkeypatch.setenv("BENCH_COMMIT", 'a "name"')
    words = "-m tilestitch run model.tsg --threads 1 --profile --json t.json"
    subprocess.run([sys.executable, *words.split()], check=True)
    run = results.read_run(folder / "t.json")
    (benchmark,) = run.benchmarks
    assert benchmark.name == "model/main/f32[2, 4]/host,threads=1,tune=off"
    assert len(benchmark.samples) == 9
    assert (run.commit, run.hardware) == ('a "name"', context.own_context()["hardware"])
    assert any("matmul" in it.name for it in benchmark.kernels)
    assert json.loads(Path("t.json").read_text())["tilestitch"]["limits"]["bytes_per_second"] > 0


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", PAGES[page].read_text(), flags=re.S)
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in titles]
