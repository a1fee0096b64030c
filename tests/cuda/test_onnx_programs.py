"""ONNX files on a GPU, against ONNX's reference implementation."""

import numpy as np
import pytest

import tilestitch

onnx = pytest.importorskip("onnx")
parser = pytest.importorskip("onnx.parser")
reference = pytest.importorskip("onnx.reference")


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def codes(*shape, dtype):
    return np.random.default_rng(shape).integers(256, size=shape).astype(dtype)


@pytest.fixture
def check(tmp_path):
    def compare(text, *calls, **weights):
        """Returns the names of the kernels that the calls launch."""
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> {text}')
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items()
        )
        onnx.save(model, tmp_path / "model.onnx")
        program = tilestitch.load(tmp_path / "model.onnx", target="cuda")
        with tilestitch.Profile() as profile:
            for inputs in calls:
                named = dict(zip((it.name for it in model.graph.input), inputs, strict=True))
                expected = reference.ReferenceEvaluator(model).run(None, named)
                for result, right in zip(program(*inputs), expected, strict=True):
                    slack = 1e-5 * np.abs(right).max(initial=0) if right.dtype.kind == "f" else 0
                    np.testing.assert_allclose(result, right, rtol=0, atol=slack, strict=True)
        return "\n".join(it.name for it in profile.kernels)

    return compare


def test_attention_with_a_past_serves_any_sizes(check):
    text = """g (float[1, 4, s, 8] q, float[1, 2, s, 8] new, float[1, 2, p, 8] past) => (y, k, v) {
        y, k, v = Attention(q, new, new, "", past, past)
    }"""
    steps = (19, 3), (1, 22)
    check(text, *[(floats(1, 4, s, 8), floats(1, 2, s, 8), floats(1, 2, p, 8)) for s, p in steps])


def test_the_host_reads_what_decides_a_loop_and_a_size(check):
    text = """g (float[n] x) => (y, places) {
        y = Loop(most, yes, x) <body = b (int64 i, bool c, float[n] a) => (bool d, float[n] b) {
            b = Sub(a, one)
            largest = ReduceMax<keepdims=0>(b)
            d = Greater(largest, one)
        }>
        kept = Relu(y)
        places = NonZero(kept)
    }"""
    calls = (np.float32([4.5, 1, 4.25]),), (np.float32([-1, -2]),)
    check(text, *calls, most=np.int64(99), yes=True, one=np.float32(1))


def test_each_value_of_an_axis_gets_a_graph_with_its_weights(check):
    text = """g (float[3, 4] x, int64[1] axis) => (y) {
        scaled = Mul(x, w)
        y = ReduceSum(scaled, axis)
    }"""
    check(text, *[(floats(3, 4), np.int64([it])) for it in (0, 1)], w=floats(4))


def test_products_of_bytes_are_exact_on_tensor_cores(check):
    text = """g (uint8[n, 300] x, uint8[1, 16, 5, 6] image) => (y, z) {
        y = MatMulInteger(x, w, zero)
        z = ConvInteger<pads=[1, 1, 1, 1]>(image, filters, zero)
    }"""
    kernels = check(
        text,
        (codes(9, 300, dtype=np.uint8), codes(1, 16, 5, 6, dtype=np.uint8)),
        w=codes(300, 40, dtype=np.int8),
        filters=codes(20, 16, 3, 3, dtype=np.int8),
        zero=np.uint8(7),
    )
    assert kernels.count(" in int8") == 2
