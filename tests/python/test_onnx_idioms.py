"""What exporters spell out must fuse as the model's own operators would."""

import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import launched
from onnx_models import assert_same, check, floats, model_of, reference, saved
from torch import nn

import tilestitch

LOWEST = np.finfo(np.float32).min
HEADS = "float[b, 2, n, 8] q, float[b, 2, n, 8] k, float[b, 2, n, 8] v"
#: From `keys`, `q` and `mask` to `weights`.
SPELLINGS = {
    "bert": """scores = MatMul(q, keys) scaled = Div(scores, root) masked = Add(scaled, mask)
               weights = Softmax<axis=3>(masked)""",
    "pytorch": """a = Mul(q, half) b = Mul(keys, half) scores = MatMul(a, b)
                  masked = Add(scores, mask) shares = Softmax<axis=-1>(masked) bad = IsNaN(shares)
                  weights = Where(bad, zero, shares)""",
    "gpt2": """scores = MatMul(q, keys) scaled = Div(scores, root) shape = Shape<start=2>(scores)
               ones = Expand(yes, shape) causal = Trilu<upper=0>(ones)
               past = Where(causal, scaled, lowest) masked = Add(past, mask)
               weights = Softmax<axis=-1>(masked)""",
    "mpnet": """scores = MatMul(q, keys) bias = Sin(mask) biased = Add(scores, bias)
                masked = Add(biased, mask) weights = Softmax<axis=-1>(masked)""",
    "bart": """scores = MatMul(q, keys) masked = Add(scores, mask) shape = Shape(masked)
               rows = Flatten<axis=3>(masked) shares = Softmax<axis=-1>(rows)
               weights = Reshape(shares, shape)""",
}


def attention(spelling):
    return model_of(
        f"""m ({HEADS}, float[b, 1, 1, n] mask) => (y) {{
            keys = Transpose<perm=[0, 1, 3, 2]>(k) {SPELLINGS[spelling]} y = MatMul(weights, v)
        }}""",
        root=np.float32(8**0.5), half=np.float32(0.5), zero=np.float32(0), yes=True, lowest=LOWEST,
    )  # fmt: skip


def heads(hidden):
    mask = np.zeros((2, 1, 1, 20), np.float32)
    mask[1, ..., -7:] = hidden
    return [floats(2, 2, 20, 8, seed=seed) for seed in range(3)] + [mask]


def kinds(program, *inputs):
    return [it.split()[0] for it in launched(program, *inputs).splitlines()]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_is_one_kernel(spelling, tmp_path):
    program = check(attention(spelling), tmp_path, heads(LOWEST))
    assert [it for it in kinds(program, *heads(LOWEST)) if it != "elementwise"] == ["attention"]


def test_a_query_that_sees_no_key_gets_what_the_file_says(tmp_path):
    inputs = heads(-np.inf)
    inputs[3][0] = -np.inf
    assert np.isnan(check(attention("bert"), tmp_path, inputs)(*inputs)[0][0]).all()
    check(attention("pytorch"), tmp_path, inputs)
    subprocess.run(["tilestitch", "convert", "model.onnx", "model.tsg"], cwd=tmp_path, check=True)
    converted = tilestitch.load(tmp_path / "model.tsg")
    assert kinds(converted, *inputs) == ["attention"]
    assert_same(converted(*inputs), reference(tmp_path / "model.onnx", *inputs))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(32), nn.Linear(32, 96)
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x):
        q, k, v = self.mix(self.norm(x)).view(*x.shape[:2], 3, 2, 16).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.down(F.gelu(self.up(mixed)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_an_old_export_has_no_more_kernels_than_our_own(dtype, tmp_path):
    block, x = Block().eval().to(dtype), torch.randn(3, 24, 32).to(dtype)
    torch.onnx.export(
        block, (x[:2, :5],), tmp_path / "old.onnx", dynamo=False, opset_version=14,
        input_names=["x"], dynamic_axes={"x": [0, 1]},
    )  # fmt: skip
    tilestitch.export(block, (x,), tmp_path / "own.tsg")
    old, own = (tilestitch.load(tmp_path / it) for it in ("old.onnx", "own.tsg"))
    assert_same(old(x.numpy()), own(x.numpy()), 1e-5 if dtype == torch.float32 else 2e-3)
    assert kinds(old, x.numpy()).count("attention") == 1
    assert len(kinds(old, x.numpy())) <= len(kinds(own, x.numpy()))


def test_a_cast_to_16_bits_that_the_file_asks_for_still_rounds(tmp_path):
    text = "m (float[n] x) => (y) { narrow = Cast<to=10>(x) y = Cast<to=1>(narrow) }"
    (y,) = tilestitch.load(saved(model_of(text), tmp_path))(floats(9))
    assert y.tolist() == floats(9).astype(np.float16).tolist()


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("strides=[4], pads=[2, 2]", (16, 24, 8)),
        ("strides=[3], output_padding=[2], group=2", (16, 4, 6)),
        ("strides=[2, 1], pads=[1, 0, 0, 2]", (16, 16, 4, 3)),
        ("strides=[2, 2], pads=[1, 0, 1, 2], output_padding=[1, 1]", (16, 16, 3, 5)),
        ("strides=[2, 1], dilations=[1, 2], group=16", (16, 1, 4, 2)),
    ],
)
def test_transposed_convolutions(attributes, weight, tmp_path):
    places = len(weight) - 2
    text = f"m (float[b, 16{', ?' * places}] x) => (y) {{ y = ConvTranspose<{attributes}>(x, w) }}"
    calls = [[floats(2, 16, *[n] * places)] for n in (1, 7)]
    calls[1][0].flat[3] = np.inf
    check(model_of(text, w=floats(*weight)), tmp_path, *calls)


def test_equal_16_bit_elements_stay_equal_wherever_they_are_moved(tmp_path):
    text = """m (float16[1, 1, 9, 9] x) => (y) {
        heat = Sigmoid(x)
        peaks = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(heat)
        y = Equal(peaks, heat)
    }"""
    check(model_of(text), tmp_path, [floats(1, 1, 9, 9, dtype=np.float16)])


def test_a_division_outside_a_norm_stays_exact(tmp_path):
    text = "m (float[n] x, float[1] s) => (y) { root = Sqrt(s) y = Div(x, root) }"
    check(
        model_of(text),
        tmp_path,
        [41 * np.arange(9, dtype="f4"), np.array([1681], "f4")],
        tolerance=0,
    )
