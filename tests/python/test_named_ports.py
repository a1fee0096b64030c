"""Saved programs take their inputs by name, and name their results as the model does."""

import copy
import pickle
import subprocess
from collections import namedtuple

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import assert_close
from torch.utils._pytree import tree_map
from transformers.modeling_outputs import SequenceClassifierOutput

import tilestitch
from tilestitch import Mesh, Replicate, Shard, UserError

Pair = namedtuple("Pair", ["low", "high"])
X, BIAS = np.linspace(-1, 1, 4 * 256, dtype=np.float32).reshape(4, 256), np.ones(256, np.float32)
NAMES = ["logits", "hidden_states.0", "hidden_states.1"]


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(256, 256)

    def forward(self, x, bias):
        return SequenceClassifierOutput(logits=self.linear(x) + bias, hidden_states=(x, -x))


class Returning(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, state, out):
        return self.fn(state, out)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("named") / "model.tsg"
    tilestitch.export(Classifier(), (torch.tensor(X), torch.tensor(BIAS)), path)
    return path


def test_inputs_and_results_go_by_name_or_by_position(path):
    program = tilestitch.load(path)
    assert path.read_text().startswith("tilestitch graph 1\n")
    assert list(program.outputs) == NAMES
    assert program.outputs["output_0"] == program.outputs["logits"] == "f32[4, 256]"
    logits, same, negated = program(X, BIAS)
    assert_close((same, negated), (X, -X))
    for results in (program(bias=BIAS, x=X), program(X, bias=BIAS)):
        assert isinstance(results, tuple)
        for it in (results, pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
            assert_close([it["logits"], it[0], it["output_0"], it[:1][0]], [logits] * 4)
            assert_close(copy.copy(it)["hidden_states.1"], negated)
    assert all(name in it for name in ("logits", "output_2") for it in (results, program.outputs))
    assert "loss" not in results
    assert_close(tree_map(np.negative, results)["hidden_states.1"], X)
    out = tuple(np.empty_like(X) for _ in NAMES)
    assert program(x=X, bias=BIAS, out=out)["logits"] is out[0]


def test_a_bad_name_gets_the_right_ones(path):
    program = tilestitch.load(path)
    for args, kwargs, cause in [
        ((X,), {"offset": BIAS}, "there is no input 'offset'"),
        ((), {"bias": BIAS}, "the input 'x' is missing"),
        ((X, BIAS), {"x": X}, "the input 'x' is given twice"),
    ]:
        with pytest.raises(UserError, match=f"{cause}; the inputs are: x, bias"):
            program(*args, **kwargs)
    with pytest.raises(UserError, match=f"no result 'loss'; the results are: {', '.join(NAMES)}"):
        program(X, BIAS)["loss"]
    with pytest.raises(KeyError):
        program.outputs["output_3"]


@pytest.mark.parametrize(
    ("fn", "names"),
    [
        (lambda a, b: (a - b, a), ["output_0", "output_1"]),
        (
            lambda a, b: {'a "b"\n': a - b, "no": None, "p": Pair(a, a)},
            ['a "b"\n', "p.low", "p.high"],
        ),
        (
            lambda a, b: (a - b, {"x": [a]}, a.max(0)),
            ["output_0", "1.x.0", "2.values", "2.indices"],
        ),
        (lambda a, b: {"output_1": a - b, "a": {"b": a}, "a.b": b}, [f"output_{i}" for i in "012"]),
    ],
)
def test_containers_name_their_items_and_inputs_may_be_named_like_keywords(fn, names, tmp_path):
    tilestitch.export(Returning(fn), (torch.tensor(X), torch.tensor(BIAS)), tmp_path / "a.tsg")
    program = tilestitch.load(tmp_path / "a.tsg")
    assert list(program.outputs) == names
    assert_close(program(state=X, out=BIAS)[names[0]], X - BIAS)
    out = program(X, BIAS)
    assert program(X, BIAS, state=program.new_state(), out=out)[0] is out[0]


def test_two_results_cannot_share_a_name(path, tmp_path):
    (tmp_path / "a.tsg").write_text(path.read_text().replace("hidden_states.1", "logits"))
    with pytest.raises(UserError, match="two results have the name 'logits'"):
        tilestitch.load(tmp_path / "a.tsg")


def test_the_command_shows_the_names_and_writes_the_numbered_ones_too(path, tmp_path):
    file = tmp_path / "results.safetensors"
    shown = subprocess.check_output(["tilestitch", "run", path, "--output", file], text=True)
    assert shown.startswith("logits: f32[4, 256]")
    written = safetensors.numpy.load_file(file)
    assert len(written) == 2 * len(NAMES)
    assert_close([written[it] for it in NAMES], [written[f"output_{i}"] for i in range(3)])
    assert b"returns logits: f32[4, 256]" in subprocess.check_output(
        ["tilestitch", "explain", path]
    )


def test_a_sharded_program_goes_by_the_same_names(path):
    placements = {"x": Shard(0), "logits": Replicate(), "output_2": Shard(1)}
    results = tilestitch.load_sharded(path, Mesh(2), placements)(bias=BIAS, x=X)
    assert [list(results[it].placements) for it in NAMES[::2]] == [[Replicate()], [Shard(1)]]
    assert_close(np.asarray(results["logits"].full()), tilestitch.load(path)(X, BIAS)[0])


def test_a_quantised_copy_keeps_the_names(path, tmp_path):
    small = tmp_path / "small.tsg"
    report = tilestitch.quantize(path, small, "int8", samples=[{"bias": BIAS, "x": X}])
    assert [it.precision for it in report.layers] == ["int8"]
    logits = [tilestitch.load(it)(x=X, bias=BIAS)["logits"] for it in (path, small)]
    np.testing.assert_allclose(*logits, atol=0.03)
