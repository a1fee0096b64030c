"""Quantised ONNX files: that they give the right answers, and reach the engines for integers."""

from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx.reference
import pytest
from onnx_models import assert_same, check, floats, model_of, reference, saved
from onnxruntime import quantization

import tilestitch

HAS_AVX2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
needs_avx2 = pytest.mark.skipif(not HAS_AVX2, reason="it names the engines of AVX2")
#: ONNX Runtime's sums of larger weights saturate on some CPUs.
SMALL = {np.int8: (-64, 64), np.uint8: (0, 128)}


def codes(*shape, dtype=np.uint8, within=None, seed=0):
    least, most = within or (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    numbers = np.random.default_rng([seed, *shape]).integers(least, most, shape, endpoint=True)
    return numbers.astype(dtype)


def scales(*shape, around=0.02):
    return np.float32(around * (1 + np.abs(floats(*shape))))


def kernels_of(program, *inputs):
    with tilestitch.Profile() as profile:
        program(*inputs)
    return profile.kernels


def products_in_int8(program, *inputs):
    return sum(it.launches for it in kernels_of(program, *inputs) if " in int8" in it.name)


def bytes_moved(program, *inputs):
    return sum(it.bytes for it in kernels_of(program, *inputs))


def assert_same_codes(result, expected):
    """A value halfway between two codes may round the other way."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    steps = np.abs(result.astype(int) - expected)
    assert steps.max() <= 1
    assert steps.mean() < 0.01


# --- From floats to codes, and back ---


@pytest.mark.parametrize(
    ("dtype", "attributes", "shape"),
    [
        (np.int8, "axis=-2", (6,)),
        (np.uint16, "axis=0", ()),
        (np.int16, "axis=1, block_size=4", (2, 2, 20)),
        (ml_dtypes.int4, "axis=2, block_size=5", (2, 6, 4)),
        (ml_dtypes.uint4, "axis=2", (20,)),
        (ml_dtypes.int2, "axis=1", (6,)),
        (ml_dtypes.uint2, "axis=0, block_size=2", (1, 6, 20)),
    ],
)
def test_codes_of_each_width_are_made_moved_and_read(tmp_path, dtype, attributes, shape):
    model = model_of(
        f"""g (float[2, 6, 20] x) => (float[2, 6, 20] y, float[2, 6, 20] z) {{
            q = QuantizeLinear<{attributes}>(x, scale, zero)
            flat = Flatten(q)
            back = Reshape(flat, shape)
            y = DequantizeLinear<{attributes}>(back, scale, zero)
            z = DequantizeLinear<{attributes}>(stored, scale, zero)
        }}""",
        opset=25,
        scale=scales(*shape, around=2.0 ** (1 - ml_dtypes.iinfo(dtype).bits)),
        zero=codes(*shape, dtype=dtype),
        stored=codes(2, 6, 20, dtype=dtype),
        shape=[2, 6, 20],
    )
    x = floats(2, 6, 20)
    expected = onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})
    assert_same(tilestitch.load(saved(model, tmp_path), tune="off")(x), expected, 0)


def test_dynamic_quantization_spans_the_whole_tensor_at_any_size(tmp_path):
    model = model_of(
        "g (float[b, n, 40] x) => (uint8[b, n, 40] y, float s, uint8 z)"
        "{ y, s, z = DynamicQuantizeLinear(x) }"
    )
    inputs = floats(2, 7, 40), np.abs(floats(1, 1, 40)), -np.abs(floats(3, 50, 40))
    check(model, tmp_path, *[(it,) for it in inputs], (0 * inputs[0],), tolerance=0)


# --- Exact products ---


@needs_avx2
@pytest.mark.parametrize(
    ("left", "right", "within", "zeros", "engine"),
    [
        (np.uint8, np.int8, (-64, 64), (), "Maddubs"),
        (np.uint8, np.int8, (-64, 65), (21,), "Madd"),
        (np.int8, np.uint8, (0, 128), (21,), "Maddubs"),
        (np.uint8, np.uint8, (0, 255), (), "Madd"),
    ],
)
def test_integer_products_are_exact_on_an_engine(tmp_path, left, right, within, zeros, engine):
    """The sums are too large for f32, and those of the first columns for vpmaddubsw."""
    name = np.dtype(left).name
    w, zero = codes(2101, 21, dtype=right, within=within), codes(*zeros, dtype=right)
    w[:, :2] = within
    model = model_of(
        f"g ({name}[b, n, 2101] x, {name} z) => (int32[b, n, 21] y)"
        "{ y = MatMulInteger(x, w, z, zero) }",
        w=w,
        zero=zero,
    )
    program = tilestitch.load(saved(model, tmp_path), tune="off", target="x86-64-v3")
    for rows in (2, 9), (1, 1):
        x, z = codes(*rows, 2101, dtype=left), np.array(3, left)
        x[0, 0] = np.iinfo(left).max
        assert_same(program(x, z), [(x.astype(np.int32) - z) @ (w.astype(np.int32) - zero)])
    assert any(f"engine={engine})" in it.name for it in kernels_of(program, x, z))


def test_integer_products_are_exact_without_an_engine(tmp_path):
    model = model_of(
        """g (uint8[b, n, k] x, uint8[b, k, 5] w, uint8[b, n, 1] xz, uint8[b, 1, 5] wz)
           => (int32[b, n, 5] y) { y = MatMulInteger(x, w, xz, wz) }"""
    )
    x, w = codes(2, 3, 901, within=(200, 255)), codes(2, 901, 5, within=(200, 255))
    xz, wz = codes(2, 3, 1, within=(0, 9)), codes(2, 1, 5, within=(0, 9))
    results = tilestitch.load(saved(model, tmp_path), tune="off")(x, w, xz, wz)
    assert_same(results, [(x.astype(np.int32) - xz) @ (w.astype(np.int32) - wz)])


@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (64, 2)])
def test_an_integer_convolution_pads_with_the_zero_point_of_each_call(tmp_path, channels, groups):
    model = model_of(
        f"""g (uint8[b, {channels}, h, 6] x, uint8 z) => (int32[b, 18, h, 3] y) {{
            y = ConvInteger<pads=[1, 1, 1, 1], strides=[1, 2], group={groups}>(x, w, z, zero)
        }}""",
        w=codes(18, 32, 3, 3),
        zero=np.uint8(99),
    )
    calls = [
        (codes(b, channels, h, 6), np.array(z, np.uint8)) for b, h, z in [(2, 5, 7), (1, 3, 200)]
    ]
    program = check(model, tmp_path, *calls)
    if HAS_AVX2 and groups == 1:
        assert products_in_int8(program, *calls[0]) == 1


# --- ONNX Runtime's own operators ---


def test_products_with_float_results(tmp_path):
    model = model_of(
        """g (float[n, 64] x, uint8[n, 64] q) => (float[n, 24] a, float[n, 24] b, float[n, 24] c) {
            a = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, bias)
            b = com.microsoft.MatMulIntegerToFloat(q, w, qs, ws, qz, wz, bias)
            c = com.microsoft.QGemm<transB=1, alpha=0.5>(q, qs, qz, turned, ws, wz, whole)
        }""",
        w=codes(64, 24, dtype=np.int8, within=SMALL[np.int8]),
        turned=codes(24, 64, dtype=np.int8, within=SMALL[np.int8]),
        ws=scales(24),
        wz=codes(24, dtype=np.int8, within=(-9, 9)),
        qs=scales(),
        qz=np.uint8(77),
        bias=floats(24),
        whole=codes(24, dtype=np.int32, within=(-9000, 9000)),
    )
    calls = [(floats(n, 64), codes(n, 64)) for n in (9, 1)]
    program = check(model, tmp_path, *calls)
    assert not HAS_AVX2 or products_in_int8(program, *calls[0]) == 3


def test_operators_that_quantise_their_results(tmp_path):
    nodes = [
        "QLinearAdd(x, s, z, other, t, u, wide, z)",
        "QLinearMul(x, s, z, other, t, u, wide, z)",
        "QLinearSigmoid(x, s, z, fine, none)",
        "QLinearLeakyRelu<alpha=0.3>(x, s, z, t, u)",
        "QLinearSoftmax<axis=1, opset=13>(x, s, z, fine, none)",
        "QLinearSoftmax<axis=2, opset=11>(x, s, z, fine, none)",
        "QLinearWhere(mask, x, s, z, other, t, u, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x, t, u)",
        "QLinearAveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x, s, z, t, u)",
        "QLinearAveragePool<kernel_shape=[2, 2], channels_last=1>(x, s, z, t, u)",
        "QLinearGlobalAveragePool<channels_last=1>(x, s, z, t, u)",
    ]
    outputs = ", ".join(f"uint8[?, ?, ?, ?] y{i}" for i in range(len(nodes)))
    body = "\n".join(f"y{i} = com.microsoft.{it}" for i, it in enumerate(nodes))
    numbers = {"s": 0.0213, "t": 0.0171, "wide": 0.0437, "fine": 1 / 256}
    model = model_of(
        f"g (uint8[n, 4, 5, 6] x) => ({outputs}) {{ {body} }}",
        **{name: np.float32(it) for name, it in numbers.items()},
        **{name: np.uint8(it) for name, it in {"z": 120, "u": 99, "none": 0}.items()},
        other=codes(5, 6),
        mask=floats(6) > 0,
    )
    path, x = saved(model, tmp_path), codes(9, 4, 5, 6)
    for result, expected in zip(
        tilestitch.load(path, tune="off")(x), reference(path, x), strict=True
    ):
        assert_same_codes(result, expected)


@pytest.mark.parametrize(
    ("bits", "depth", "block", "zeros"),
    [(4, 384, 128, "packed"), (4, 256, 32, ""), (8, 256, 64, "packed"), (4, 70, 16, "floats")],
)
def test_weights_in_blocks_stay_small(tmp_path, bits, depth, block, zeros):
    blocks, columns = -(-depth // block), 200
    model = model_of(
        f"""g (float[n, {depth}] x) => (float[n, {columns}] y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>(
                x, w, scale, {zeros or '""'}, "", bias)
        }}""",
        w=codes(columns, blocks, block * bits // 8),
        scale=scales(columns, blocks),
        packed=codes(columns, -(-blocks * bits // 8)),
        floats=8 + floats(columns, blocks),
        bias=floats(columns),
    )
    program = check(model, tmp_path, (floats(19, depth),), (floats(1, depth),))
    if block % 32 == 0:  # Each 32 weights get 8 bytes beside their codes.
        assert bytes_moved(program, floats(1, depth)) < depth * columns * (bits + 3) / 8


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4])
def test_a_table_in_blocks_decodes_only_the_rows_that_are_read(tmp_path, dtype):
    in_each = 2 if dtype == np.uint8 else 1
    model = model_of(
        """g (int64[b, n] rows) => (float[b, n, 96] y) {
            y = com.microsoft.GatherBlockQuantized<block_size=32>(table, rows, scale, zero)
        }""",
        table=codes(500, 96 // in_each, dtype=dtype),
        scale=scales(500, 3),
        zero=codes(500, -(-3 // in_each), dtype=dtype),
    )
    rows = np.array([[0, 499, -1], [7, -500, 8]])
    program = check(model, tmp_path, (rows,), (np.array([[3, 500, -501]]),))
    names = [it.name for it in kernels_of(program, rows)]
    assert any("lookup" in it and "shift_right" in it for it in names)
    assert not any("500" in it or str(500 * 96) in it for it in names)


# --- What ONNX Runtime's quantiser makes ---


def conv_net():
    return model_of(
        """g (float[b, 16, 8, 8] x) => (float[b, 40] y) {
            a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)
            r = Relu(a)
            c = Conv(r, w2)
            sum = Add(c, r)
            pooled = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(sum)
            flat = Flatten(pooled)
            hidden = Gemm<transB=1>(flat, w3, b3)
            y = MatMul(hidden, w4)
        }""",
        w1=floats(32, 16, 3, 3) / 12,
        b1=floats(32),
        w2=floats(32, 32, 1, 1) / 6,
        w3=floats(48, 512) / 23,
        b3=floats(48),
        w4=floats(48, 40) / 7,
    )


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_network_runs_on_the_engine(tmp_path, form):
    plain, path = saved(conv_net(), tmp_path), tmp_path / "quantized.onnx"
    kind = quantization.QuantType
    if form == "dynamic":
        quantization.quantize_dynamic(plain, path, weight_type=kind.QUInt8)
    else:
        samples = iter([{"x": floats(8, 16, 8, 8)}])
        quantization.quantize_static(
            plain,
            path,
            SimpleNamespace(get_next=lambda: next(samples, None)),
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=kind.QUInt8,
        )
    program = tilestitch.load(path, tune="off")
    for x in floats(5, 16, 8, 8), floats(1, 16, 8, 8):
        (expected,), (unquantized,) = reference(path, x), reference(plain, x)
        # A rounding between the layers may fall the other way, but hardly any does.
        assert np.linalg.norm(program(x)[0] - expected) < np.linalg.norm(unquantized - expected) / 4
    assert not HAS_AVX2 or products_in_int8(program, x) == 4


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("DequantizeLinear(q, one, signed)", "zero point of int8 does not suit codes of uint8"),
        ("DequantizeLinear(q, three)", "the sizes 3 and 8 differ"),
        ("DequantizeLinear<block_size=-2>(q, three)", "a block cannot have -2 codes"),
        ("DequantizeLinear(x, one)", "must have integers of at most 32 bits, not float"),
        ("QuantizeLinear<output_dtype=17>(x, one)", "cannot quantise to the type float8e4m3fn"),
        ("MatMulInteger(q, q, q)", "the sizes 8 and 1 differ"),
        ("com.microsoft.QLinearSigmoid(q, three, zero, one)", "one scale and one zero point"),
        ("com.microsoft.MatMulNBits<K=8, N=8, bits=3, block_size=16>(x, q, one)", "2, 4 or 8 bits"),
        ("com.microsoft.MatMulNBits<K=8, N=9, block_size=16>(x, q, one)", "cannot take the shape"),
        ("Pack<radix=3, group_size=99>(q)", "cannot have 99 codes of radix 3"),
    ],
)
def test_a_malformed_node_is_refused(tmp_path, node, message):
    model = model_of(
        f"g (float[8, 8] x, uint8[8, 8] q) => (float[8, 8] y) {{ y = {node} }}",
        one=np.float32(1),
        three=scales(3),
        zero=np.uint8(1),
        signed=np.int8(1),
    )
    with pytest.raises(tilestitch.UserError, match=message):
        tilestitch.load(saved(model, tmp_path))
