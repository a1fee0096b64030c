import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import tilestitch
from tilestitch import Mesh, Shard, _core
from tilestitch._torch.sharding.process_group import StoreEngine

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="it needs two GPUs")


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.total.add_(self.linear(x).sum(0))
        return self.total * 2


class Attention(nn.Module):
    def forward(self, x, weight):
        heads = (x @ weight).unflatten(-1, (4, 64)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads)


@pytest.fixture
def counter(tmp_path):
    model = Counter().requires_grad_(False)
    tilestitch.export(model, (torch.ones(3, 8),), tmp_path / "model.tsg")
    return model, tmp_path / "model.tsg"


def run(*words, **variables):
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)


def test_a_saved_program_keeps_its_state_on_the_gpu(counter):
    model, path = counter
    program = tilestitch.load(path, target="cuda")
    state = program.new_state()
    assert state["total"].__dlpack_device__() == (2, 0)
    for x in torch.randn(2, 3, 8):
        (result,) = program(x, state=state)
        np.testing.assert_allclose(result, model(x), rtol=1e-5, atol=1e-5)


def test_arrays_on_a_gpu_give_results_there(counter):
    model, path = counter
    x = torch.randn(3, 8)
    there = tilestitch.distribute_tensor(x, Mesh(1, device="cuda")).local()
    program, result = tilestitch.load(path, target="cuda"), np.empty(8, np.float32)
    assert program(there, state=program.new_state())[0].__dlpack_device__() == (2, 0)
    program(there, state=program.new_state(), out=(result,))
    np.testing.assert_allclose(result, model(x), rtol=1e-5, atol=1e-5)


def test_what_is_warmed_without_a_gpu_runs_without_nvrtc(counter, command, tmp_path):
    listed = run(command, "info").stdout
    target = listed[listed.index("(sm_") + 1 :].partition(")")[0]
    cache = {"TILESTITCH_CACHE_DIR": str(tmp_path / "cache"), "TILESTITCH_DUMP": ""}
    warmed = run(
        command, "warm", counter[1], "--target", target, "--tune", "full", "--json",
        TILESTITCH_CUDA_LIBRARY="absent", **cache,
    )  # fmt: skip
    assert json.loads(warmed.stdout)["plans"][0]["tuned"] is False
    words = command, "run", counter[1], "--target", "cuda"
    served = run(*words, TILESTITCH_NVRTC_LIBRARY="absent", **cache)
    assert "with 0 kernel(s) compiled" in served.stdout, served.stderr


@pytest.mark.parametrize(("library", "name"), [("CUDA", "NVIDIA's driver"), ("NVRTC", "NVRTC")])
def test_a_missing_library_is_named(counter, command, tmp_path, library, name):
    variables = {f"TILESTITCH_{library}_LIBRARY": "absent", "TILESTITCH_CACHE_DIR": str(tmp_path)}
    refused = run(command, "run", counter[1], "--target", "cuda", **variables)
    assert refused.returncode != 0
    assert f"needs {name}, which was not found" in refused.stderr


def test_half_precision_has_tensor_cores_and_no_spills_on_three_architectures(command, tmp_path):
    arguments = torch.ones(8, 512, 256).half(), torch.ones(256, 256).half()
    tilestitch.export(Attention(), arguments, path := tmp_path / "model.tsg")
    targets = "--target", "sm_80,sm_90,sm_100"
    checked = run(sys.executable, SCRIPTS / "cubins.py", command, path, *targets)
    if "cuobjdump was not found" in checked.stderr:
        pytest.skip("cuobjdump is not installed")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert checked.stdout.count("2 of 2 16-bit ones on tensor cores") == 3


def on_host(array):
    """PyTorch cannot read the simulator's memory."""
    return tilestitch.distribute_tensor(array, Mesh(1)).local()


@needs_two_gpus
def test_a_module_is_sharded_over_gpus():
    def mlp(x, up, down):
        return (x @ up).relu() @ down

    arguments = torch.randn(4, 8), torch.randn(8, 11), torch.randn(11, 8)
    mesh = Mesh(2, device="cuda")
    result = tilestitch.spmd(mlp, mesh, in_placements=[None, Shard(1), Shard(0)])(*arguments)
    assert [mesh.device(1), result.local(1).__dlpack_device__()] == ["cuda:1", (2, 1)]
    np.testing.assert_allclose(on_host(result.full()), mlp(*arguments), rtol=1e-5, atol=1e-5)


@needs_two_gpus
def test_ranks_find_each_other_through_a_store(counter):
    model, path = counter
    store, x = dist.HashStore(), torch.randn(3, 8)

    def rank(member):
        hosts = _core.Mesh.of_groups([2], [], [0, 1], member, [StoreEngine(store, member, 2)])
        mesh = Mesh._of(hosts.on_cuda([]))
        program = tilestitch.load_sharded(path, mesh, {"linear.weight": Shard(1)})
        assert "along mesh axis 0" in program.explain()
        return mesh.device(member), program(x, state=program.new_state())[0].full()

    with ThreadPoolExecutor(2) as pool:
        devices, results = zip(*pool.map(rank, range(2)), strict=True)
    assert devices == ("cuda:0", "cuda:1")
    expected = model(x)
    for result in results:
        np.testing.assert_allclose(on_host(result), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("precision", ["full", pytest.param("bf16", marks=pytest.mark.long)])
def test_a_generator_gives_the_tokens_of_the_host(tmp_path, precision):
    import transformers  # noqa: PLC0415 (it is slow)

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=40, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    tilestitch.export_generator(transformers.LlamaForCausalLM(config), tmp_path / "chat.tsg", 16)
    host, gpu = (
        tilestitch.load_generator(tmp_path / "chat.tsg", target=it, precision=precision)
        for it in ("host", "cuda")
    )
    for prompts in ([[5, 6, 7]], [[5, 6, 7], [3]]):
        assert list(gpu.generate(prompts, 4, stop=[])) == list(host.generate(prompts, 4, stop=[]))
