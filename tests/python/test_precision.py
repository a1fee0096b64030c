"""The precisions int8 and int4: what runs in integers, how wrong it is, and what it keeps."""

import logging
import re
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from helpers import assert_close, compiled, error_of, launched, whole_numbers
from torch import nn

import tilestitch

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="this CPU has no engine for int8",
)


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def integer_products(kernels):
    return [it for it in kernels.splitlines() if re.search(" in int[48]", it)]


def check_quantized(model, x, most_error=0.015, **options):
    """Rounding both operands of random data costs about 0.9%."""
    fast = compiled(model, precision="int8", **options)
    assert 1e-3 < error_of(fast(x), model(x)) < most_error
    return launched(fast, x)


@pytest.mark.parametrize("target", ["host", "x86-64-v3"])
@pytest.mark.parametrize("shape", [(1, 64), (3, 7, 200), (70, 1024)])
def test_a_linear_layer(shape, target):
    kernels = check_quantized(nn.Linear(shape[-1], 105), torch.randn(shape), target=target)
    assert len(integer_products(kernels)) == 1


@pytest.mark.parametrize(
    "multiply",
    [
        lambda layer, x: layer(x.transpose(1, 2)),
        lambda layer, x: layer(x[:, 1:, None].expand(-1, -1, 3, -1)),
        lambda layer, x: torch.einsum("bsd,ed->bse", x, layer.weight),
        lambda layer, x: layer.weight @ x,
        lambda layer, x: layer.weight[8:] @ x[0],
    ],
    ids=["transposed", "expanded", "einsum", "weights on the left", "sliced weights"],
)
def test_products_in_other_spellings(multiply):
    layer = nn.Linear(64, 112).requires_grad_(False)
    fast = compiled(lambda x: multiply(layer, x), precision="int8")
    for batch in (2, 3):
        x = torch.randn(batch, 64, 64)
        assert error_of(fast(x), multiply(layer, x)) < 0.015
        assert len(integer_products(launched(fast, x))) == 1


@pytest.mark.parametrize("channels", [1, 32, 64])
def test_the_end_of_a_sequence_does_not_change_its_start(channels):
    layer, x = nn.Conv1d(channels, 160, 128 // channels), torch.randn(1, channels, 200)
    assert integer_products(check_quantized(layer, x))
    fast = compiled(layer, precision="int8")
    before = fast(x)
    x[..., -1] *= 1000
    assert torch.equal(fast(x)[..., :-1], before[..., :-1])


@pytest.mark.parametrize("target", ["host", "x86-64-v3"])
@pytest.mark.parametrize("rows", [1, 50])
def test_four_bit_weights(rows, target):
    layer, x = nn.Linear(1000, 300), torch.randn(rows, 1000)
    fast = compiled(layer, precision="int4", target=target)
    assert 0.05 < error_of(fast(x), layer(x)) < 0.09
    with tilestitch.Profile() as profile:
        fast(x)
    (product,) = [it for it in profile.kernels if " in int4" in it.name]
    assert rows > 1 or product.bytes < layer.weight.nbytes / 6


@pytest.mark.parametrize(
    ("precision", "rows", "least", "most"),
    [("int8", 5000, 1e-3, 0.01), ("int4", 5000, 0.05, 0.09), ("int4", 30000, 1e-3, 0.01)],
    ids=["int8", "int4", "a vocabulary keeps 8 bits"],
)
def test_embedding_tables(precision, rows, least, most):
    table, ids = nn.Embedding(rows, 100), torch.randint(rows, (3, 7))
    fast = compiled(table, precision=precision)
    assert least < error_of(fast(ids), table(ids)) < most
    with pytest.raises(IndexError):
        fast(ids + rows)


def test_tables_of_masks_and_frequencies_keep_their_bits():
    model = nn.Module()
    model.mask = nn.Buffer(torch.full((4096, 128), -torch.inf).triu(1))
    model.frequencies = nn.Buffer(torch.rand(1, 64))
    model.forward = lambda at: (
        model.mask[at].softmax(-1),
        model.mask.index_select(0, at),
        at[:, None].float() @ model.frequencies,
    )
    at = torch.tensor([3, 90, 4000])
    assert_close(compiled(model, precision="int4")(at), model(at))


def test_sixteen_bit_models_keep_their_dtype():
    layer, x = nn.Linear(128, 96).bfloat16(), torch.randn(9, 128).bfloat16()
    assert integer_products(check_quantized(layer, x))
    assert compiled(layer, precision="int8")(x).dtype == torch.bfloat16


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x + 30, lambda x: x.index_fill(1, torch.tensor(7), 300)],
    ids=["mean", "outlier"],
)
def test_the_rotation_tames_a_mean_and_an_outlier(spoil):
    check_quantized(nn.Linear(256, 96, bias=False), spoil(torch.randn(20, 256)))


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: nn.Conv2d(64, 50, 3, padding=1),
        lambda: nn.Conv2d(80, 48, (3, 2), stride=(2, 1), dilation=(1, 2)),
        lambda: nn.Conv2d(3, 64, 7, stride=2, padding=3),
        lambda: nn.Conv2d(64, 128, 1, stride=2),
        lambda: nn.Conv2d(5, 160, 4, stride=4),
        lambda: nn.Conv2d(192, 150, 3, padding=1, groups=3),
    ],
    ids=["plain", "padded channels", "few channels", "pointwise", "patches", "grouped"],
)
def test_convolutions(make_layer):
    layer = make_layer()
    fast = compiled(layer, precision="int8")
    for shape in [(2, 12, 13), (3, 17, 9)]:  # The second compiles for symbolic sizes.
        x = torch.randn(shape[0], layer.in_channels, *shape[1:])
        assert error_of(fast(x), layer(x)) < 0.02
        assert len(integer_products(launched(fast, x))) == 1


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(nn.Linear(96, 150), (4, 96)), (nn.Conv2d(64, 50, 3), (4, 64, 5, 5))],
    ids=["rows", "images"],
)
def test_an_answer_does_not_depend_on_the_rest_of_its_batch(layer, shape):
    fast, x = compiled(layer, precision="int8"), torch.randn(shape)
    alone = fast(x)[0]
    assert integer_products(launched(fast, x))
    for spoiler in (1e30, torch.inf, -torch.inf, torch.nan):
        x[1].view(-1)[40] = spoiler
        result = fast(x)
        assert torch.equal(result[0], alone)
        # What is not finite in eager's result is not in ours.
        assert not (result.isfinite() & ~layer(x).isfinite()).any()


def test_a_weight_that_is_not_finite_spoils_only_its_column():
    layer = nn.Linear(64, 100)
    layer.weight[3, 9], layer.weight[5, 0] = torch.nan, torch.inf
    x = torch.randn(6, 64)
    fast = compiled(layer, precision="int8")
    assert torch.equal(fast(x).isfinite(), layer(x).isfinite())
    assert integer_products(launched(fast, x))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e15])
def test_rows_of_any_magnitude(scale):
    layer, x = nn.Linear(64, 100, bias=False), torch.randn(5, 64)
    result = compiled(layer, precision="int8")(x * scale)
    assert 1e-3 < error_of(result / scale, layer(x)) < 0.015 if scale else not result.any()


def test_what_would_not_gain_stays_in_full_precision():
    def fn(x, y):
        return narrow(x), shallow(x[:, :40]), wide(x.double()), x @ y

    narrow, shallow, wide = nn.Linear(64, 10), nn.Linear(40, 400), nn.Linear(64, 128).double()
    x, y = torch.randn(12, 64), torch.randn(64, 64)
    # That target has no engine for bf16, which they would get instead.
    assert_close(compiled(fn, precision="int8", target="x86-64-v3")(x, y), fn(x, y))


def test_a_transformer_quantises_in_the_kernels_that_make_its_activations():
    config = transformers.BertConfig(
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=256,
        vocab_size=99,
    )
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    ids = torch.randint(99, (2, 11))
    fast = compiled(model, precision="int8")
    assert error_of(fast(ids)[0], model(ids)[0]) < 0.01
    with tilestitch.Profile() as profile:
        fast(ids)

    def launches(word):
        return sum(it.launches for it in profile.kernels if word in it.name)

    # Queries, keys and values are one product.
    assert launches("matmul") == launches(" in int8") == 8
    # Only attention's result has a kernel to itself.
    assert (launches("hadamard"), launches(", hadamard")) == (8, 2)


def test_the_profile_holds_integer_products_against_their_own_peak():
    fast, x = compiled(nn.Linear(64, 128), precision="int8"), torch.randn(4, 64)
    with tilestitch.Profile() as profile:
        fast(x)
    assert re.search(r"and [1-9]\d* GOP/s in int8", str(profile))


def test_changed_weights_are_quantised_again():
    layer, x = nn.Linear(64, 128), torch.randn(4, 64)
    fast = compiled(layer, precision="int8")
    fast(x)
    layer.weight.mul_(-3)
    assert 1e-3 < error_of(fast(x), layer(x)) < 0.015


def test_tuning_keeps_the_answer():
    model = nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 512))
    before = tilestitch.stats()["configs_measured"]
    check_quantized(model, torch.randn(256, 512), tune="quick")
    assert tilestitch.stats()["configs_measured"] > before


def test_precisions_do_not_share_plans_or_packed_weights(tmp_path):
    layer, x, path = nn.Linear(64, 128), torch.randn(4, 64), tmp_path / "layer.tsg"
    tilestitch.export(layer, (x,), path)
    errors = [
        error_of(torch.from_numpy(tilestitch.load(path, precision=it)(x)[0]), layer(x))
        for it in ("full", "int8", "full", "int8")
    ]
    assert errors[0] == errors[2] < 1e-6 < errors[1] == errors[3] < 0.015


def test_a_loaded_program_lets_go_of_the_original_weights(tmp_path):
    layer, x, path = nn.Linear(1024, 2048), torch.randn(4, 1024), tmp_path / "layer.tsg"
    tilestitch.export(layer, (x,), path)
    program = tilestitch.load(path, precision="int8")
    assert error_of(torch.from_numpy(program(x)[0]), layer(x)) < 0.015
    mapping = re.escape(str(path.with_suffix(".safetensors")))
    found = re.search(rf"{mapping}\n.*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text(), re.S)
    assert 1024 * int(found[1]) < layer.weight.nbytes / 3


def test_a_record_is_warmed_at_its_precision(tmp_path):
    layer, x = nn.Linear(64, 128), torch.randn(4, 64)
    expected = compiled(layer, precision="int8", record=tmp_path / "record")(x)
    cache = tmp_path / "cache"
    subprocess.run(["tilestitch", "warm", tmp_path / "record", "--cache-dir", cache], check=True)
    torch._dynamo.reset()
    warmed = compiled(layer, precision="int8", cache_dir=cache, compile="error")
    assert_close(warmed(x), expected)


class Bytes(nn.Module):
    def __init__(self, depth, columns):
        super().__init__()
        self.weight = nn.Buffer(torch.randint(-128, 128, (columns, depth), dtype=torch.int8))

    def forward(self, x):
        return (
            x @ self.weight.t().float()
            if x.is_floating_point()
            else torch._int_mm(x, self.weight.t())
        )


@pytest.mark.parametrize("target", ["host", "x86-64-v3", "x86-64"])
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_products_of_bytes_are_exact_and_run_on_the_engine(dtype, freeze, target):
    layer = Bytes(67, 21)
    fast = compiled(layer, freeze=freeze, target=target)
    for rows in (1, 19, 30):
        x = torch.randint(256, (rows, 67)).to(dtype)
        assert torch.equal(fast(x), x.int() @ layer.weight.t().int())
        has_engine = target != "x86-64" and (freeze or rows > 1)
        assert bool(integer_products(launched(fast, x))) == has_engine


def test_a_saved_product_of_bytes_runs_on_the_engine(tmp_path):
    layer, x = Bytes(64, 32), torch.randint(256, (5, 64)).to(torch.int8)
    tilestitch.export(layer, (x,), tmp_path / "bytes.tsg")
    program = tilestitch.load(tmp_path / "bytes.tsg")
    assert torch.equal(torch.from_numpy(program(x)[0]), layer(x))
    assert integer_products(launched(program, x))


def test_one_row_reads_frozen_bytes_as_they_are():
    layer, x = Bytes(256, 64), whole_numbers(1, 256)
    with tilestitch.Profile() as profile:
        assert torch.equal(compiled(layer, freeze=True)(x), layer(x))
    assert sum(it.bytes for it in profile.kernels) < 2 * layer.weight.nbytes


def test_a_flag_for_int8_beats_a_manifest_that_does_not_freeze(tmp_path):
    tilestitch.export(nn.Linear(64, 128), (torch.randn(4, 64),), tmp_path / "layer.tsg")
    manifest = tmp_path / "layer.toml"
    manifest.write_text('version = 1\n[[graph]]\npath = "layer.tsg"\nfreeze = false\n')
    cache = tmp_path / "cache"
    command = ["tilestitch", "warm", manifest, "--precision", "int8", "--cache-dir", cache]
    subprocess.run(command, check=True)
    program = tilestitch.load(
        tmp_path / "layer.tsg", precision="int8", cache_dir=cache, compile="error"
    )
    assert integer_products(launched(program, torch.randn(4, 64)))


def test_bad_options_are_refused():
    layer, x = nn.Linear(64, 128), torch.randn(4, 64)
    with pytest.raises(Exception, match="'int3', but must be one of: full, high, bf16, int8, int4"):
        compiled(layer, precision="int3")(x)
    with pytest.raises(Exception, match="'freeze' cannot be false"):
        compiled(layer, precision="int8", freeze=False)(x)


@pytest.mark.parametrize("cause", ["no_grad", "inference mode", "no engine"])
def test_a_warning_tells_why_nothing_is_quantised(cause, caplog):
    with torch.inference_mode(cause == "inference mode"):
        layer = nn.Linear(64, 128)
    x, target = torch.randn(12, 64), "x86-64" if cause == "no engine" else "host"
    with torch.set_grad_enabled(cause == "no_grad"), caplog.at_level(logging.WARNING):
        assert_close(compiled(layer, precision="int8", target=target)(x), layer(x))
    assert cause in caplog.text
