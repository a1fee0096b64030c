"""Models that come quantised: that they agree with eager, and that their weights stay small."""

import os
import subprocess
import sys
from itertools import product

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # It defines PT2E's operators.
from helpers import assert_close, compiled, error_of, launched, long, whole_numbers
from torch import nn
from torch.nn import functional
from torchao import quantization as ao
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import tilestitch

aten = torch.ops.aten
pt2e = torch.ops.quantized_decomposed

HAS_ENGINE = torch.backends.cpu.get_cpu_capability().startswith("AVX")
SIGNED, UNSIGNED = (-128, 127, torch.int8), (0, 255, torch.uint8)


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def codes(*shape, dtype=torch.int8):
    return torch.randint(256, shape).to(dtype)


def bytes_moved(run, *args):
    with tilestitch.Profile() as profile:
        run(*args)
    return sum(it.bytes for it in profile.kernels)


def loaded(model, x, folder):
    """Returns the saved model as a function, and the size of its weights' file."""
    tilestitch.export(model, (x,), folder / "model.tsg")
    program = tilestitch.load(folder / "model.tsg")
    state, size = program.new_state(), (folder / "model.safetensors").stat().st_size
    return lambda x: torch.as_tensor(program(x, state=state)[0]), size


# --- PT2E's operators ---


def per_tensor(x):
    fixed = pt2e.quantize_per_tensor(x, 0.1, 3, *SIGNED)
    results = [fixed, pt2e.dequantize_per_tensor(fixed, 0.1, 3, *SIGNED, out_dtype=x.dtype)]
    for choose in pt2e.choose_qparams.tensor, pt2e.choose_qparams_symmetric.tensor:
        chosen = choose(x, 0, 255, 1e-4, torch.uint8)
        q = pt2e.quantize_per_tensor.tensor(x, *chosen, *UNSIGNED)
        results += [*chosen, q, pt2e.dequantize_per_tensor.tensor(q, *chosen, *UNSIGNED)]
    ends = torch.tensor(5), torch.tensor(200), torch.uint8
    q = pt2e.quantize_per_tensor.tensor2(x, *chosen, *ends)
    return *results, q, pt2e.dequantize_per_tensor.tensor2(q, *chosen, *ends)


def per_channel(x):
    results = []
    for axis, dtype in enumerate((torch.float32, torch.float64)):
        zeros = torch.arange(x.shape[axis]) % 7
        scales = ((zeros + 1).double() * 0.05).to(dtype)
        q = pt2e.quantize_per_channel(x, scales, zeros, axis, *SIGNED)
        back = [pt2e.dequantize_per_channel(q, scales, it, axis, *SIGNED) for it in (zeros, None)]
        results += [q, *back]
    return results


def per_token(x):
    results = []
    for choose in pt2e.choose_qparams_per_token, pt2e.choose_qparams_per_token_asymmetric:
        chosen = choose(x, torch.int8)
        q = pt2e.quantize_per_token(x, *chosen, *SIGNED)
        results += [q, pt2e.dequantize_per_token(q, *chosen, *SIGNED, x.dtype)]
    return results


def per_group(x):
    zeros = (torch.arange(x.numel() // 16) % 7).reshape(len(x), -1)
    scales = (zeros + 1) * 0.05
    q = pt2e.quantize_per_channel_group(x, scales, zeros, -8, 7, torch.int8, 16)
    return q, pt2e.dequantize_per_channel_group(q, scales, zeros, -8, 7, torch.int8, 16, x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, long(torch.bfloat16), long(torch.float16)])
@pytest.mark.parametrize("fn", [per_tensor, per_channel, per_token, per_group])
def test_pt2e_rounds_exactly_as_in_eager(fn, dtype):
    # Many of these lie halfway between two codes, and some beyond the last.
    x = (torch.randint(-300, 400, (24, 64)) * 0.05).to(dtype)
    x[0], x[1] = 0, x[1] / 100
    assert_close(compiled(fn)(x), fn(x), exact=True)


# --- Products of dequantised bytes ---


class Layer(nn.Module):
    """Its scales are powers of two, so that eager's sums are exact too."""

    def __init__(self, multiply, *shape, dtype=torch.int8, axis=0):
        super().__init__()
        self.multiply, self.axis = multiply, axis
        self.range = SIGNED if dtype == torch.int8 else UNSIGNED
        self.register_buffer("weight", codes(*shape, dtype=dtype))
        self.register_buffer("scales", 0.5 ** torch.randint(4, (shape[axis],)))
        self.register_buffer("zeros", codes(shape[axis], dtype=dtype).long())

    def forward(self, x):
        weight = pt2e.dequantize_per_channel(
            self.weight, self.scales, self.zeros, self.axis, *self.range
        )
        return self.multiply(x, weight)


def of_bytes(multiply, zero=5, **options):
    def fn(x, weight):
        ends = SIGNED if x.dtype == torch.int8 else UNSIGNED
        return multiply(pt2e.dequantize_per_tensor(x, 0.25, zero, *ends), weight, **options)

    return fn


def check_exact(layer, x, in_integers, **options):
    fast = compiled(layer, **{"freeze": True} | options)
    assert_close(fast(x), layer(x), exact=True)
    assert (" in int8" in launched(fast, x)) == (in_integers and HAS_ENGINE)


@pytest.mark.parametrize(
    ("left", "right", "options"),
    [
        (torch.uint8, torch.int8, {"dynamic": True}),
        (torch.int8, torch.uint8, {"freeze": False}),
        (torch.int8, torch.int8, {"target": "x86-64-v3"} if HAS_ENGINE else {}),
    ],
)
def test_a_product_of_dequantised_bytes_runs_on_the_engine(left, right, options):
    layer = Layer(of_bytes(functional.linear), 21, 67, dtype=right)
    check_exact(layer, codes(3, 5, 67, dtype=left), True, **options)


def test_each_token_may_have_its_own_scale_and_zero_point():
    def multiply(x, weight):
        zeros = x[..., :1].long()
        floats = pt2e.dequantize_per_token(x, 1.0 + (zeros & 1), zeros, *SIGNED, torch.float32)
        return functional.linear(floats, weight)

    check_exact(Layer(multiply, 21, 40), codes(3, 5, 40), True)


def test_scales_that_vary_along_the_depth_stay_inside_the_sum():
    check_exact(Layer(of_bytes(functional.linear), 21, 12, axis=1), codes(9, 12), False)


def test_a_batch_that_is_not_contiguous_shares_its_weights():
    multiply = of_bytes(
        lambda x, weight: torch.bmm(x.transpose(0, 1), weight.t().expand(5, -1, -1))
    )
    check_exact(Layer(multiply, 21, 40), codes(3, 5, 40), True)


@pytest.mark.parametrize(
    ("dtype", "channels", "options", "in_integers"),
    [
        (torch.uint8, 8, {"padding": 1}, True),
        (torch.int8, 8, {"padding": (2, 1), "stride": 2, "dilation": (1, 2)}, True),
        (torch.int8, 8, {"padding": 1, "zero": 130}, False),  # No code stands for the padding.
        (torch.uint8, 3, {"padding": 1}, False),
        (torch.uint8, 4, {"padding": 1, "groups": 2}, False),
    ],
)
def test_a_convolution_pads_with_its_zero_point(dtype, channels, options, in_integers):
    layer = Layer(of_bytes(functional.conv2d, **options), 20, channels, 3, 3)
    x = codes(2, channels * options.get("groups", 1), 9, 10, dtype=dtype)
    check_exact(layer, x, in_integers)


def test_a_mask_of_bytes_loses_no_digits():
    layer = Layer(None, 16, 64, dtype=torch.uint8)
    layer.weight.copy_(torch.eye(16, 64))
    layer.forward = lambda x: x @ layer.weight.float().t()
    check_exact(layer, torch.randn(4, 64), False)


@pytest.mark.parametrize("zero", [1, torch.full((40,), 0.5)], ids=["constant", "tensor"])
def test_small_unsigned_codes_lose_no_digits(zero):
    layer, x = Layer(None, 4096, 40, dtype=torch.uint8), torch.rand(3, 4096)
    layer.weight.copy_(torch.randint(3, (4096, 40)))
    layer.forward = lambda x: x @ (layer.weight.float() - zero)
    assert error_of(compiled(layer)(x), layer(x)) < 1e-5


def test_winograd_leaves_quantised_filters_alone():
    layer = Layer(lambda x, weight: functional.conv2d(x, weight, padding=1), 64, 64, 3, 3)
    check_exact(layer, whole_numbers(1, 64, 28, 28), False)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_model_from_pt2e(is_dynamic, tmp_path):
    model = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.Flatten(), nn.Linear(8 * 6 * 6, 200))
    x = torch.randn(8, 4, 6, 6)
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    quantizer = x86.X86InductorQuantizer().set_global(config)
    observed = prepare_pt2e(torch.export.export(model.eval(), (x,)).module(), quantizer)
    observed(x)
    quantized = convert_pt2e(observed)
    saved, size = loaded(quantized, x, tmp_path)
    assert size < model[2].weight.nbytes / 3
    expected = quantized(x)
    for run in compiled(quantized, freeze=True), saved:
        # A rounding between the layers may fall the other way, but hardly any does.
        assert (run(x) - expected).norm() < (model(x) - expected).norm() / 10
        assert launched(run, x).count(" in int8") == HAS_ENGINE * (1 if is_dynamic else 2)


# --- torchao's configs ---

#: Without it, torchao changes Inductor's settings for the whole process.
QUIET = {"set_inductor_config": False}
CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig(**QUIET),
    "dynamic int8": ao.Int8DynamicActivationInt8WeightConfig(**QUIET),
    "intx by rows": ao.IntxWeightOnlyConfig(mapping_type=ao.MappingType.ASYMMETRIC),
    "intx by groups": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "int4": PrototypeInt4WeightOnlyConfig(group_size=32, **QUIET),
}


def quantized_linear(config, dtype=torch.float32):
    """Its columns fill some of PyTorch's blocks of int4 weights, and a part of one."""
    model = nn.Sequential(nn.Linear(1024, 528, dtype=dtype))
    ao.quantize_(model, CONFIGS[config])
    return model, 1024 * 528


@pytest.mark.parametrize("config", CONFIGS)
def test_torchao_compiles_and_exports(config, tmp_path):
    (model, count), x = quantized_linear(config), torch.randn(9, 1024)
    saved, size = loaded(model, x, tmp_path)
    assert size < count * (1 if config == "int4" else 1.5)
    for run in compiled(model), saved:
        assert_close(run(x), model(x))


@pytest.mark.parametrize(
    ("config", "rows"),
    [("int8", 5), ("intx by rows", 5), *product(["intx by groups", "int4"], [1, 5])],
)
def test_frozen_weights_stay_small(config, rows):
    (model, count), x = quantized_linear(config), torch.randn(rows, 1024)
    fast = compiled(model, freeze=True)
    assert_close(fast(x), model(x))
    assert bytes_moved(fast, x) < count * (1 if config == "int4" else 1.75)


@pytest.mark.parametrize(
    ("config", "rows"), [("int8", 3), ("int8", 9), *product(["intx by groups", "int4"], [1, 9])]
)
def test_so_do_those_of_a_model_in_bf16(config, rows):
    model, count = quantized_linear(config, torch.bfloat16)
    fast, x = compiled(model, freeze=True), torch.randn(rows, 1024, dtype=torch.bfloat16)
    expected = model(x).float()
    assert (fast(x) - expected).norm() < expected.norm() * torch.finfo(torch.bfloat16).eps
    assert bytes_moved(fast, x) < count * 1.5


class Decoder(nn.Module):
    """Its head is tied to its table, and it has state."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(1000, 64), nn.Linear(64, 1000, bias=False)
        ao.quantize_(self.table, CONFIGS["intx by groups"], lambda *_: True)
        self.head.weight = self.table.weight
        self.register_buffer("state", torch.zeros(1, 64))

    def forward(self, token):
        return self.head(self.state.add_(self.table(token)))


@pytest.mark.parametrize("way", ["frozen", "not frozen", "saved"])
def test_a_decoder_never_dequantises_its_whole_table(way, tmp_path):
    model, eager, token = Decoder(), Decoder(), torch.tensor([7])
    eager.table.weight = eager.head.weight = model.table.weight
    if way == "saved":
        run, size = loaded(model, token, tmp_path)
        assert size < 1.5 * 64_000
    else:
        run = compiled(model, freeze=way == "frozen")
    for step in range(3):
        assert_close(run(token + step), eager(token + step))
    assert bytes_moved(run, token) < 3 * 64_000
    with pytest.raises((IndexError, tilestitch.Error), match="out of"):
        run(token + 1000)


def test_the_operator_for_int8_weights():
    arguments = whole_numbers(3, 64), codes(24, 64), whole_numbers(24)
    fn = aten._weight_int8pack_mm
    assert_close(compiled(lambda *it: fn(*it))(*arguments), fn(*arguments), exact=True)


INT4_SCRIPT = """
import torch
multiply = lambda *it: torch.ops.aten._weight_int4pack_mm_for_cpu(it[0], it[1], 32, it[2])
packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (112, 64)).int(), 1)
arguments = torch.randint(9, (2, 64)).float(), packed, torch.randint(9, (2, 112, 2)).float()
fast = torch.compile(multiply, backend="tilestitch", options={"fallback": "error"})
assert torch.equal(fast(*arguments), multiply(*arguments))
"""


@pytest.mark.long
def test_int4_follows_the_layout_of_each_cpu():
    """The processes share a cache, where each must not find another's graph."""
    for capability in torch.backends.cpu.get_cpu_capability().lower(), "avx2", "default":
        environment = os.environ | {"ATEN_CPU_CAPABILITY": capability}
        subprocess.run([sys.executable, "-c", INT4_SCRIPT], env=environment, check=True)
