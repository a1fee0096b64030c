"""The precisions high and bf16, and AMX."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiled, error_of, launched
from torch import nn

import tilestitch

#: It runs the scalar model of AMX, on any CPU.
MODEL = "x86-64~amx-bf16~amx-int8"
FLAGS = Path("/proc/cpuinfo").read_text().split()

pytestmark = pytest.mark.skipif("sse2" not in FLAGS, reason="this CPU is no x86")
HAS_BF16 = "amx_bf16" in FLAGS or {"avx512_bf16", "sse4a"} <= set(FLAGS)
with_engines = pytest.mark.parametrize("target", [MODEL, "host"] if HAS_BF16 else [MODEL])
ERRORS = {"high": (1e-6, 1e-5), "bf16": (1e-3, 5e-3), "int8": (5e-3, 0.015), "int4": (0.05, 0.1)}


def check(layer, x, precision, **options):
    with torch.no_grad():
        fast = compiled(layer, precision=precision, **options)
        least, most = ERRORS[precision]
        assert least < error_of(fast(x), layer(x)) < most
        kernels = launched(fast, x)
    assert f" in {precision}" in kernels
    return kernels


@pytest.mark.parametrize("precision", ERRORS)
def test_each_precision_runs_on_amx(precision):
    model = nn.Sequential(nn.Conv2d(64, 96, 3, padding=1), nn.Flatten(2))
    kernels = check(model, torch.randn(1, 64, 9, 7), precision, target=MODEL, freeze=True)
    assert "engine=Amx" in kernels


@with_engines
@pytest.mark.parametrize("freeze", [False, True])
def test_a_linear_layer_in_bf16(target, freeze):
    check(nn.Linear(70, 300), torch.randn(150, 70), "bf16", target=target, freeze=freeze)


@with_engines
def test_attention_in_bf16(target):
    def attend(x):
        return F.scaled_dot_product_attention(*x, is_causal=True)

    check(attend, torch.randn(3, 2, 2, 45, 32), "bf16", target=target)


@pytest.mark.parametrize("how", ["precision", "autocast", "high"])
def test_training_runs_on_the_engine(how):
    layer, x = nn.Linear(200, 190), torch.randn(180, 200, requires_grad=True)
    precision = {"precision": "bf16", "autocast": "full", "high": "high"}[how]

    def gradients(run):
        with torch.autocast("cpu", enabled=how == "autocast" and run is not layer):
            loss = run(x).float().square().sum()
        return torch.autograd.grad(loss, [x, layer.weight])

    fast = compiled(layer, precision=precision, target=MODEL)
    for found, right in zip(gradients(fast), gradients(layer), strict=True):
        assert error_of(found, right) < (1e-5 if how == "high" else 1e-2)
    assert launched(gradients, fast).count("engine=Amx") == 3


@torch.no_grad()
def test_one_row_reads_half_the_bytes_on_any_cpu():
    layer, x = nn.Linear(256, 64), torch.randn(1, 256)
    fast = compiled(layer, precision="bf16", freeze=True, target="x86-64")
    assert 1e-3 < error_of(fast(x), layer(x)) < 3e-3
    with tilestitch.Profile() as profile:
        fast(x)
    assert sum(it.bytes for it in profile.kernels) < 0.6 * layer.weight.nbytes


@torch.no_grad()
@pytest.mark.parametrize("precision", ["high", "bf16"])
def test_without_an_engine_nothing_is_rounded_in_vain(precision):
    layer, x = nn.Linear(70, 300), torch.randn(150, 70)
    assert_close(compiled(layer, precision=precision, freeze=True, target="x86-64")(x), layer(x))


@torch.no_grad()
@pytest.mark.parametrize("precision", ["high", "bf16"])
def test_what_is_not_finite_reaches_its_own_row_alone(precision):
    layer, x = nn.Linear(70, 100), torch.randn(40, 70)
    x[3, 69], x[17, 0], x[39, 33] = torch.nan, torch.inf, -torch.inf
    fast = compiled(layer, precision=precision, freeze=True, target=MODEL)
    assert torch.equal(fast(x).isfinite(), layer(x).isfinite())
    assert "engine=Amx" in launched(fast, x)


@torch.no_grad()
@pytest.mark.parametrize(
    ("torchs", "variable", "ours"),
    [("high", "", "high"), ("medium", "", "bf16"), ("medium", "high", "high")],
)
def test_the_default_follows_pytorch(torchs, variable, ours, monkeypatch):
    monkeypatch.setenv("TILESTITCH_PRECISION", variable)
    fast, x = compiled(nn.Linear(70, 100), freeze=True, target=MODEL), torch.randn(40, 70)
    torch.set_float32_matmul_precision(torchs)
    try:
        assert f" in {ours}" in launched(fast, x)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.skipif("amx_bf16" not in FLAGS, reason="this CPU has no AMX")
@torch.no_grad()
@pytest.mark.parametrize("precision", ["high", "bf16"])
def test_the_model_of_amx_matches_the_hardware(precision):
    layer = nn.Linear(300, 100, bias=False)
    x = torch.randn(70, 300) * torch.logspace(-42, 36, 70)[:, None]
    results = []
    for target in ("host", MODEL):
        torch._dynamo.reset()
        fast = compiled(layer, precision=precision, freeze=True, target=target)
        assert "engine=Amx" in launched(fast, x)
        results.append(fast(x))
    assert_close(*results, exact=True)


@pytest.mark.parametrize("size", [(1, 28, 28), (2, 15, 22)])
def test_winograd_multiplies_small_tiles_in_bf16(size):
    model, x = nn.Conv2d(128, 160, 3, padding=1), torch.randn(size[0], 128, *size[1:])
    fast = compiled(model, precision="bf16", freeze=True)
    with torch.no_grad():
        assert error_of(fast(x), model(x)) < 0.005
        kernels = launched(fast, x)
    is_zen = HAS_BF16 and "amx_bf16" not in FLAGS
    assert any("matmul [16, " in it and "in bf16" in it for it in kernels.splitlines()) == is_zen
