"""Loaded programs and their state in copies, pickles and other processes."""

import copy
import multiprocessing
import operator
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tilestitch

X = np.float32([1, 2, 3])


class Total(nn.Module):
    def __init__(self, scale, dtype=torch.float32):
        super().__init__()
        self.scale = nn.Parameter(torch.full((3,), scale))
        self.register_buffer("total", torch.zeros(3, dtype=dtype))

    def forward(self, x):
        return self.total.add_(x * self.scale).float() + 0


class Scale(nn.Linear):
    def __init__(self, scale):
        super().__init__(3, 3, bias=False)
        self.weight.data = scale * torch.eye(3)


def export(**modules):
    entries = {name: torch.export.export(it, (torch.ones(3),)) for name, it in modules.items()}
    tilestitch.export(entries, "m.tsg")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_calls_the_same_entry_with_the_same_options(method):
    export(main=Scale(2), other=Scale(5))
    program = tilestitch.load("m.tsg", cache_dir="own").entry("other")
    os.mkdir("elsewhere")
    with multiprocessing.get_context(method).Pool(1, os.chdir, ["elsewhere"]) as pool:
        assert pool.apply_async(program, [X]).get(120)[0].tolist() == [5, 10, 15]
    assert list(Path("own").glob("*.object"))


def test_a_copy_outlives_the_files_and_another_process_never_runs_other_weights():
    export(main=Scale(2))
    program = tilestitch.load("m.tsg")
    export(main=Scale(7))
    for twin in (
        copy.copy(program),
        copy.deepcopy([program])[0],
        pickle.loads(pickle.dumps(program)),
    ):
        assert twin(X)[0].tolist() == [2, 4, 6]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        with pytest.raises(tilestitch.UserError, match="have changed since"):
            pool.apply_async(program, [X]).get(120)
        os.remove("m.tsg")
        with pytest.raises(tilestitch.UserError, match=r"cannot read .*m\.tsg"):
            pool.apply_async(operator.attrgetter("inputs"), [program]).get(120)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_copied_state_goes_on_by_itself(dtype, duplicate):
    export(main=Total(2.0, dtype))
    program = tilestitch.load("m.tsg")
    state = program.new_state()
    program(X, state=state)
    twin, twins_state = duplicate((program, state))
    assert twin(3 * X, state=twins_state)[0].tolist() == [8, 16, 24]
    assert program(X, state=state)[0].tolist() == [4, 8, 12]
