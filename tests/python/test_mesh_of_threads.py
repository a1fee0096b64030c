"""Ranks that are threads, around Ctrl-C, copies and pickles."""

import copy
import os
import pickle
import signal
import threading

import numpy as np
import pytest
import torch

import tilestitch
from tilestitch import Mesh, Replicate, Shard, ShardedTensor

#: Each rank loops for as long as its own flag holds true, and they then add up `x`.
SPIN = """tilestitch graph 1
%flag = input() name="flag" strides=[] : bool[]
%x = input() name="x" strides=[1] : f32[2]
%end, %y = while_loop(%flag, %x) body=(
  %flag = input() strides=[] : bool[]
  %x = input() strides=[1] : f32[2]
  return(%flag, %x)
) test=(
  %flag = input() strides=[] : bool[]
  %x = input() strides=[1] : f32[2]
  return(%flag)
) : bool[], f32[2]
return(%y)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "spin.tsg").write_text(SPIN)
    return tmp_path / "spin.tsg"


@pytest.mark.parametrize("spinning", [(True, True), (False, True)])
def test_ctrl_c_stops_every_rank_and_the_next_call_is_right(path, spinning):
    mesh, x = Mesh(2), np.array([1, 2], "f4")
    program = tilestitch.load_sharded(path, mesh, {})
    program(np.array(False), x)
    flags = ShardedTensor.from_local([*map(np.array, spinning)], mesh, Replicate(), ())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program(flags, x)
    assert program(np.array(False), x)[0].full().tolist() == [1, 2]


def test_a_mesh_of_threads_is_pickled():
    mesh = Mesh((2, 2), ("dp", "tp"), ranks=[3, 2, 1, 0])
    twin = pickle.loads(pickle.dumps(mesh))
    assert (twin.shape, twin.names, twin.ranks) == ((2, 2), ("dp", "tp"), (3, 2, 1, 0))
    assert tilestitch.distribute_tensor(np.arange(4), twin["tp"], Shard(0)).local(2).tolist() == [
        2,
        3,
    ]
    assert copy.deepcopy(mesh) is mesh


def test_what_lies_on_a_mesh_says_what_to_pickle_in_its_place(path):
    mesh = Mesh(2)
    for held, advice in [
        (tilestitch.distribute_tensor(np.arange(4), mesh), r"full\(\)"),
        (tilestitch.load_sharded(path, mesh, {}), "load_sharded"),
        (tilestitch.spmd(torch.relu, mesh), "call spmd"),
        (tilestitch.distribute_module(torch.nn.ReLU(), mesh), "distribute_module"),
    ]:
        with pytest.raises(TypeError, match=advice):
            pickle.dumps(held)
        assert vars(copy.copy(held)) == vars(held)
