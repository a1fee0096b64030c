"""Dynamic sizes in ONNX files, and the calls that need a graph of their own."""

import logging
import subprocess

import numpy as np
import pytest
from onnx_models import assert_same, check, floats, model_of, reference, saved

import tilestitch


def ints(*values):
    return np.array(values, np.int64)


@pytest.fixture
def graphs_made(caplog):
    """Counts the graphs that were made for a call."""
    caplog.set_level(logging.INFO, "tilestitch")
    return lambda: sum("needs graph number" in it for it in caplog.messages)


def test_arithmetic_on_shapes_becomes_symbolic(tmp_path, graphs_made):
    model = model_of(
        """m (float[batch, length, 12] x) => (y, z) {
            shape = Shape(x)
            front = Slice(shape, zero, two)
            heads = Concat<axis=0>(front, three, minus_one)
            y = Reshape(x, heads)
            length = Gather(shape, one)
            real = Cast<to=1>(length)
            scaled = Mul(real, factor)
            rounded = Floor(scaled)
            count = Cast<to=7>(rounded)
            z = ConstantOfShape(count)
        }""",
        zero=ints(0), one=ints(1), two=ints(2), three=ints(3), minus_one=ints(-1),
        factor=np.float32(1.5),
    )  # fmt: skip
    program = check(model, tmp_path, [floats(2, 5, 12)])
    assert program.outputs == {"y": "f32[batch, length, 3, 4]", "z": "f32[floor_div(3*length, 2)]"}
    compiled = tilestitch.stats()["kernels_compiled"]
    for x in (floats(1, 1, 12), floats(7, 130, 12)):
        assert_same(program(x), reference(tmp_path / "model.onnx", x))
    assert (tilestitch.stats()["kernels_compiled"], graphs_made()) == (compiled, 0)


def test_the_operators_tell_which_sizes_are_equal(tmp_path, graphs_made):
    model = model_of(
        """m (float[?, ?] past, float[?, ?] fresh, float[?, total] mask, float[?, n] v) => (y, z) {
            all = Concat<axis=1>(past, fresh)
            y = Mul(all, mask)
            z = MatMul(v, w)
        }""",
        w=floats(6, 3),
    )
    calls = [(floats(2, n), floats(2, 3), floats(2, n + 3), floats(n, 6)) for n in (0, 1, 40)]
    program = check(model, tmp_path, *calls)
    assert program.inputs["mask"] == "f32[fresh_0, fresh_1 + past_1]"
    assert program.inputs["v"] == "f32[v_0, 6]"
    assert graphs_made() == 0


def test_a_size_of_one_still_broadcasts(tmp_path, graphs_made):
    model = model_of("m (float[n, 4] a, float[n, 4] b) => (y) { y = Add(a, b) }")
    calls = [(floats(m, 4), floats(n, 4)) for m, n in [(3, 3), (1, 5), (1, 9), (6, 1), (1, 1)]]
    program = check(model, tmp_path, *calls)
    assert graphs_made() == 2
    with pytest.raises(tilestitch.UserError, match=r"'y' \(Add\): the sizes 2 and 3 differ"):
        program(floats(2, 4), floats(3, 4))
    with pytest.raises(tilestitch.UserError, match=r"'b' is f32\[2, 5\], but must be f32\[n, 4\]"):
        program(floats(2, 4), floats(2, 5))


def test_a_sequence_beyond_the_table_of_positions_is_refused(tmp_path):
    model = model_of(
        """m (float[length, 4] x) => (y) {
            length = Shape<end=1>(x)
            positions = Slice(table, zero, length)
            y = Add(x, positions)
        }""",
        table=floats(20, 4), zero=ints(0),
    )  # fmt: skip
    program = check(model, tmp_path, [floats(1, 4)], [floats(20, 4)])
    with pytest.raises(tilestitch.UserError, match="the sizes 21 and 20 differ"):
        program(floats(21, 4))


def test_the_guessed_sizes_give_way_to_the_model(tmp_path, graphs_made):
    model = model_of(
        """m (float[batch, channels, samples] x, float[batch, 1, long] v) => (y, z) {
            features = Conv<strides=[2], pads=[1, 1]>(x, w)
            y = Add(features, positions)
            z = Conv(v, wide)
        }""",
        w=floats(4, 3, 3), positions=floats(4, 150), wide=floats(2, 1, 400),
    )  # fmt: skip
    check(model, tmp_path, *[(floats(2, 3, n), floats(2, 1, 2 * n)) for n in (300, 299)])
    assert graphs_made() == 0


def test_strides_do_not_shrink_the_guessed_sizes_to_nothing(tmp_path, graphs_made):
    text = "m (float[1, 1, samples] x) => (y) { y = Conv<strides=[320]>(x, w) }"
    check(model_of(text, w=floats(4, 1, 400)), tmp_path, [floats(1, 1, 400)], [floats(1, 1, 3000)])
    assert graphs_made() == 0


def test_sizes_that_depend_on_data_are_measured(tmp_path, graphs_made):
    model = model_of(
        """m (float[n] x, int64[2] shape, int64[1] start) => (found, counted, y, z) {
            above = Greater(x, zero)
            found = NonZero(above)
            peak = ReduceMax<keepdims=0>(x)
            counted = Range(zero, peak, step)
            y = Reshape(x, shape)
            z = Slice(x, start, end)
        }""",
        zero=np.float32(0), step=np.float32(0.25), end=ints(2**63 - 1),
    )  # fmt: skip
    program = check(
        model,
        tmp_path,
        (floats(12), ints(3, -1), ints(-5)),
        (-np.abs(floats(6)), ints(0, 1), ints(2**63 - 1)),
    )
    assert graphs_made() == 0
    with pytest.raises(tilestitch.UserError, match="depend on data, differ"):
        program(floats(12), ints(5, 2), ints(0))
    with pytest.raises(tilestitch.UserError, match="is negative"):
        program(floats(12), ints(-3, -4), ints(0))


AXIS_AS_INPUT = (
    "m (float[n, k] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }"
)


def test_an_input_may_be_an_axis(tmp_path, graphs_made):
    calls = [(floats(n, 4), ints(axis)) for n in (2, 9) for axis in (0, -1)]
    program = check(model_of(AXIS_AS_INPUT), tmp_path, *calls)
    assert graphs_made() == 2
    assert program.inputs == {"x": "f32[n, k]", "axes": "i64[1]"}
    with pytest.raises(tilestitch.UserError, match="no axis 2 among 2"):
        program(floats(2, 4), ints(2))
    done = subprocess.run(
        ["tilestitch", "warm", tmp_path / "model.onnx"], capture_output=True, text=True
    )
    assert "the value of the input 'axes' decides the graph" in done.stderr


def test_an_input_may_have_no_shape(tmp_path, graphs_made):
    model = model_of("m (float[] x) => (y) { y = Softmax(x) }")
    check(model, tmp_path, [floats(3)], [floats(2, 5)], [floats(4, 7)])
    assert graphs_made() == 2


def test_a_branch_on_a_size_may_change_the_rank(tmp_path):
    model = model_of(
        """m (float[n, k] x) => (y) {
            k = Shape<start=1>(x)
            is_one = Equal(k, one)
            y = If(is_one) <
                then_branch = a () => (u) { u = Squeeze(x, one) },
                else_branch = b () => (v) { v = Identity(x) }
            >
        }""",
        one=ints(1),
    )
    check(model, tmp_path, [floats(3, 4)], [floats(3, 1)], [floats(5, 2)])


def test_an_axis_that_is_computed_from_data_is_refused(tmp_path):
    model = model_of(
        """m (float[2, 500] x) => (y) {
            flat = Flatten<axis=0>(x)
            axis = ArgMax<axis=1, keepdims=0>(flat)
            y = ReduceSum(x, axis)
        }"""
    )
    with pytest.raises(tilestitch.UserError, match=r"ReduceSum.*depends on the data in 'x'"):
        tilestitch.load(saved(model, tmp_path))


def test_a_measured_size_broadcasts_with_a_given_one(tmp_path):
    model = model_of("m (float[n, 3] x, int64[2] shape) => (y) { y = Expand(x, shape) }")
    calls = [(floats(n, 3), ints(*shape)) for n, shape in [(4, (4, 1)), (4, (1, 3)), (1, (5, 3))]]
    with pytest.raises(tilestitch.UserError, match="neither 1 nor n"):
        check(model, tmp_path, *calls)(floats(4, 3), ints(2, 3))


def test_no_kernel_reads_a_measured_tensor_before_its_size_is_checked(tmp_path):
    model = model_of(
        """m (float[n] x) => (y) {
            found = NonZero(x) picked = Gather(x, found) y = MatMul(picked, w)
        }""",
        w=floats(3, 2),
    )
    with pytest.raises(tilestitch.UserError, match="depend on data, differ"):
        check(model, tmp_path, [floats(3)])(floats(2))
