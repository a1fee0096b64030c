"""The option `precision` on a GPU, and weights that are stored small."""

import pytest
import torch
from torch import nn

import tilestitch

#: The least and the most that one product of random numbers is off by.
ERRORS = {"high": (0, 5e-6), "bf16": (1e-3, 4e-3), "int8": (4e-3, 0.015), "int4": (0.05, 0.09)}


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def compiled(fn, **options):
    return torch.compile(fn, backend="tilestitch", options={"fallback": "error", **options})


def error_and_kernels(fast, model, *arguments):
    expected = model(*arguments).float()
    fast(*arguments)  # The weights are prepared here.
    with tilestitch.Profile() as profile:
        result = torch.as_tensor(fast(*arguments))
    return float((result - expected).norm() / expected.norm()), profile.kernels


def check(model, arguments, precision, **options):
    """Returns the one kernel that has that precision."""
    fast = compiled(model, precision=precision, freeze=True, **options)
    error, kernels = error_and_kernels(fast, model, *arguments)
    least, most = ERRORS[precision]
    assert least < error < most
    (product,) = [it for it in kernels if f" in {precision}" in it.name]
    return product


@pytest.mark.parametrize("precision", ERRORS)
def test_many_rows_are_tiled(precision, device):
    layer, x = nn.Linear(200, 136, device=device), torch.randn(70, 200, device=device)
    assert "block=" in check(layer, (x,), precision).name


@pytest.mark.parametrize(("precision", "bits"), [("int8", 8), ("int4", 4.5)])
def test_one_row_streams_its_weights(precision, bits, device):
    layer, x = nn.Linear(1024, 256, device=device), torch.randn(1, 1024, device=device)
    product = check(layer, (x,), precision)
    assert "streamed=" in product.name
    assert product.bytes < 1.1 * layer.weight.numel() * bits / 8


def test_tf32_takes_one_product_even_under_high(device):
    layer, x = nn.Linear(64, 128, device=device), torch.randn(70, 64, device=device)
    error, _ = error_and_kernels(compiled(layer, precision="high", tf32=True), layer, x)
    assert 1e-4 < error < 1e-3


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_reads_windows_of_bytes(groups, device):
    layer = nn.Conv2d(64 * groups, 50 * groups, 3, padding=1, groups=groups, device=device)
    check(layer, (torch.randn(2, 64 * groups, 5, 6, device=device),), "int8")


def test_an_embedding_table_is_quantised(device):
    table, ids = nn.Embedding(4096, 64, device=device), torch.randint(4096, (7,), device=device)
    error, _ = error_and_kernels(compiled(table, precision="int4"), table, ids)
    assert ERRORS["int4"][0] < error < ERRORS["int4"][1]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 128, 96))

    def forward(self, x, chosen):
        return x[:, None] @ self.table[chosen]


@pytest.mark.parametrize(("precision", "rows"), [("int8", 2), ("int4", 20)])
def test_experts_are_read_as_integers(precision, rows, device):
    arguments = torch.randn(rows, 128, device=device), torch.randint(4, (rows,), device=device)
    assert "routed among 4" in check(Experts().to(device), arguments, precision).name


def test_frozen_experts_are_halved(device):
    model, chosen = Experts().to(device), torch.tensor([3, 1], device=device)
    fast = compiled(model, precision="bf16", freeze=True)
    error, _ = error_and_kernels(fast, model, torch.randn(2, 128, device=device), chosen)
    assert ERRORS["bf16"][0] < error < ERRORS["bf16"][1]


def test_a_file_that_was_stored_small_runs_on_its_integers(tmp_path):
    layer, x = nn.Linear(128, 96), torch.randn(5, 128)
    tilestitch.export(layer, (x,), tmp_path / "model.tsg")
    tilestitch.quantize(tmp_path / "model.tsg", tmp_path / "small.tsg", "int4")
    program = tilestitch.load(tmp_path / "small.tsg", target="cuda")
    error, kernels = error_and_kernels(lambda it: program(it)[0], layer, x)
    assert ERRORS["int4"][0] < error < ERRORS["int4"][1]
    assert any(" in int4" in it.name for it in kernels)


def test_the_floats_of_quantised_weights_take_no_memory_on_the_gpu(tmp_path, counters):
    layer, x = nn.Linear(256, 256), torch.randn(1, 256)
    tilestitch.export(layer, (x,), tmp_path / "model.tsg")
    before = counters().live_bytes
    program = tilestitch.load(tmp_path / "model.tsg", target="cuda", precision="int8")
    program(x)
    assert layer.weight.numel() < counters().live_bytes - before < layer.weight.nbytes / 3


class ComesQuantized(nn.Module):
    """Its weights are bytes, with a scale for each 32."""

    def __init__(self):
        super().__init__()
        self.codes = nn.Buffer(torch.randint(-128, 128, (96, 8, 32), dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(96, 8, 1))

    def forward(self, x):
        return x @ (self.codes.float() * self.scales).flatten(1).t()


@pytest.mark.parametrize("rows", [1, 9])
def test_weights_that_come_quantised_stay_small(rows, device):
    model, x = ComesQuantized().to(device), torch.randn(rows, 256, device=device)
    error, kernels = error_and_kernels(compiled(model, freeze=True), model, x)
    assert error < 1e-6
    assert sum(it.bytes for it in kernels) < 2 * model.codes.numel()
