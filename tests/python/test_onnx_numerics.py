"""ONNX's operators for signals and statistics, at sizes that vary, against NumPy."""

import numpy as np
import pytest
from onnx_models import assert_same, check, floats, model_of, saved

import tilestitch


def load(folder, text, opset=21, **weights):
    return tilestitch.load(saved(model_of(text, opset, **weights), folder), tune="off")


def test_a_mel_spectrogram(tmp_path):
    model = model_of(
        """g (float[n,t,1] x) => (y) {
          window = HannWindow (length)
          spectrum = STFT (x, step, window, length)
          power = ReduceSumSquare <keepdims = 0> (spectrum, last)
          bank = MelWeightMatrix (bands, length, rate, low, high)
          y = MatMul (power, bank) }""",
        length=400,
        step=160,
        last=[-1],
        bands=40,
        rate=16000,
        low=np.float32(20),
        high=np.float32(7600),
    )
    check(model, tmp_path, (floats(2, 1500, 1),), (floats(1, 400, 1),), tolerance=1e-4)


def test_transforms_of_any_length(tmp_path):
    program = load(
        tmp_path,
        """g (float[n,t,1] x) => (spectrum, again) {
          spectrum = DFT <onesided = 1> (x)
          length = Shape <start = 1, end = 2> (x)
          again = DFT <onesided = 1, inverse = 1> (spectrum, length) }""",
    )
    for x in floats(3, 50, 1), floats(1, 1021, 1), floats(1, 8193, 1):
        right = np.fft.rfft(x.astype(float), axis=1)
        spectrum, again = program(x)
        assert_same([spectrum, again], [np.dstack([right.real, right.imag]).astype("f"), x])
        assert not spectrum[:, 0, 1].any()


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", ["n,2,t,4", "n,2,t,4"]),
        ("oi,...i->...o", ["5,4", "n,t,4"]),
        ("ij,kl,jk", ["n,4", "5,t", "4,5"]),
        ("iij,jxk->kj", ["t,t,n", "n,3,2"]),
        ("...a,...B", ["n,1,3", "t,2"]),
        ("ij,ij->i", ["n,1", "1,t"]),
    ],
)
def test_einsum(tmp_path, equation, shapes):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float[{shape}] {name}" for shape, name in zip(shapes, names, strict=True))
    node = f'y = Einsum <equation = "{equation}"> ({", ".join(names)})'
    program = load(tmp_path, f"g ({inputs}) => (y) {{ {node} }}")
    for sizes in {"n": 3, "t": 7}, {"n": 1, "t": 2}:
        operands = [floats(*(int(sizes.get(it, it)) for it in s.split(","))) for s in shapes]
        assert_same(program(*operands), [np.einsum(equation, *operands)])


def test_determinants_need_pivots(tmp_path):
    program = load(tmp_path, "g (double[n,m,m] x) => (y) { y = Det (x) }")
    awkward = np.array(
        [[[0, 1, 0], [0, 0, 2], [3, 0, 0]], [[0, 1, 2], [0, 3, 4], [0, 5, 6]]], float
    )
    for x in floats(4, 9, 9, dtype=float), awkward:
        assert_same(program(x), [np.linalg.det(x)], 1e-12)


def test_unique_rows(tmp_path):
    program = load(tmp_path, "g (float[n,m] x) => (a,b,c,d) { a,b,c,d = Unique <axis = 0> (x) }")
    for x in floats(40, 3).round() + 0, floats(1, 2):
        assert_same(program(x), np.unique(x, True, True, True, axis=0))


def test_log_cum_sum_exp_over_a_wide_range(tmp_path):
    program = load(tmp_path, "g (float[n,m] x) => (y) { y = LogCumSumExp <axis = 1> (x) }", 29)
    for x in floats(3, 65) * 300, np.array([[-np.inf, -np.inf, 1, np.inf, np.inf]], "f"):
        assert_same(program(x), [np.logaddexp.accumulate(x, axis=1)])


def test_multinomial_follows_its_probabilities(tmp_path):
    node = "y = Multinomial <sample_size = 20000, seed = 1.0> (x)"
    program = load(tmp_path, f"g (float[n,c] x) => (y) {{ {node} }}")
    (samples,) = program(np.array([[-np.inf, 5, 5 + np.log(3), -np.inf]], "f"))
    assert samples.dtype == np.int32
    assert set(samples[0]) == {1, 2}
    assert np.mean(samples == 2) == pytest.approx(0.75, abs=0.015)  # Five standard deviations.


def test_a_reversed_sequence_must_fit(tmp_path):
    model = model_of("g (float[t,n] x, int64[n] l) => (y) { y = ReverseSequence (x, l) }")
    program = check(model, tmp_path, (floats(5, 3), np.array([5, 1, 3])))
    with pytest.raises(tilestitch.UserError, match="length of a sequence"):
        program(floats(5, 3), np.array([5, -1, 3]))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('Einsum <equation = "ij,jk"> (x)', "a term for each"),
        ('Einsum <equation = "i"> (x)', "does not suit"),
        ('Einsum <equation = "i1"> (x)', "only letters"),
        ('Einsum <equation = "ij->ii"> (x)', "repeats a letter"),
        ("Det (x)", "differ"),
        ("DFT (x)", "size 1 or 2"),
        ("BitCast <to = 7> (x)", "number of bits"),
    ],
)
def test_malformed_nodes_are_refused(tmp_path, node, message):
    with pytest.raises(tilestitch.UserError, match=message):
        load(tmp_path, f"g (float[2,3] x) => (y) {{ y = {node} }}", 26)(floats(2, 3))
