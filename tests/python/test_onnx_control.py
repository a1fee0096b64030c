"""If, Loop, Scan and sequences."""

import re

import numpy as np
import onnx
import pytest
import torch
from onnx_models import assert_same, check, floats, model_of, reference, saved

import tilestitch

YES, NO = np.array(True), np.array(False)


def count(number):
    return np.array(number, np.int64)


def test_nested_bodies_read_values_and_weights_from_around_them(tmp_path):
    model = model_of(
        """g (float[n, 40] x, int64 times) => (y, rows) {
            turned = Transpose(w)
            y, rows = Loop(times, "", x) <body = outer (int64 i, bool c, float[n, 40] a)
                                                    => (bool d, float[n, 40] b, float[n, 40] row) {
                d = Identity(c)
                rest = Mod(i, two)
                is_odd = Cast<to = 9>(rest)
                b = If(is_odd) <
                    then_branch = odd () => (float[n, 40] t) { p = MatMul(a, turned) t = Tanh(p) },
                    else_branch = even () => (float[n, 40] e) {
                        e = Loop(i, "", a) <body = inner (int64 j, bool f, float[n, 40] u)
                                                    => (bool h, float[n, 40] v) {
                            h = Identity(f)
                            q = MatMul(u, w)
                            v = Add(q, x)
                        }>
                    }>
                row = Sub(b, a)
            }>
        }""",
        w=floats(40, 40) / 8,
        two=count(2),
    )
    for freeze in True, False:
        calls = (floats(3, 40), count(6)), (floats(1, 40), count(1))
        check(model, tmp_path, *calls, freeze=freeze)


COUNTDOWN = """g (float[n] x, int64[1] most, bool[1] starts) => (y, rows, numbers) {
    y, rows, numbers = Loop(most, starts, x) <body = b (int64[1] i, bool[1] c, float[n] a)
                                => (bool[1] d, float[n] b, float[n] row, int64[1] number) {
        b = Sub(a, one)
        largest = ReduceMax(b)
        d = Greater(largest, one)
        row = Neg(a)
        number = Identity(i)
    }>
}"""


def test_a_loop_that_stops_early_has_as_many_rows_as_iterations(tmp_path):
    # The first run has room for 1,024 rows.
    calls = [(np.float32([1, it]), count([2**62]), YES[None]) for it in (0, 5, 1025, 1026, 3000)]
    calls.append((np.float32([9, 8, 7]), count([3]), YES[None]))
    program = check(model_of(COUNTDOWN, one=np.float32(1)), tmp_path, *calls)
    x = floats(2)
    for most, starts in (5, NO), (0, YES), (-3, YES):
        y, rows, numbers = program(x, count([most]), starts[None])
        np.testing.assert_array_equal(y, x)
        assert (rows.shape, numbers.shape) == ((0, 2), (0, 1))


def test_carried_values_may_change_places_and_leave_the_inputs_alone(tmp_path):
    model = model_of(
        """g (float[4, 3] x, float[4, 3] y, int64 times) => (p, q, r, s) {
            p, q, r, s = Loop(times, "", x, y, x, y) <body = b (int64 i, bool c, float[4, 3] a,
                float[4, 3] b, float[4, 3] table, float[4, 3] same) => (bool d, float[4, 3] e,
                float[4, 3] f, float[4, 3] written, float[4, 3] kept) {
                d = Identity(c)
                e = Identity(b)
                place = Reshape(i, square)
                last = Gather(table, minus_one)
                row = Add(last, last)
                written = ScatterND(table, place, row)
                both = Add(a, table)
                f = Mul(both, written)
                kept = Identity(same)
            }>
        }""",
        square=np.int64([1, 1]),
        minus_one=np.int64([-1]),
    )
    x, y = floats(4, 3), floats(4, 3, seed=1)
    check(model, tmp_path, *[(x, y, count(it)) for it in (0, 1, 4)])
    assert_same([x, y], [floats(4, 3), floats(4, 3, seed=1)], tolerance=0)


def test_an_iteration_writes_its_row_in_place(tmp_path):
    model = model_of(
        """g (float[77, 3] x) => (y) {
            y = Scan(x) <num_scan_inputs = 1, body = b (float[3] a) => (float[3] b) { b = Neg(a) }>
        }"""
    )
    check(model, tmp_path, (floats(77, 3),), dump=tmp_path / "dump")
    iteration = max((tmp_path / "dump").rglob("*fuse.txt")).read_text()
    stack = re.search(r"(b\d+): input f32\[77, 3\]", iteration)[1]
    assert f"update {stack} from {stack}" in iteration


def test_a_branch_that_is_not_taken_may_misuse_its_weights(tmp_path):
    model = model_of(
        """g (bool divides) => (y) {
            y = If(divides) <then_branch = a () => (int64[200] q) { q = Div(w, w) },
                             else_branch = b () => (int64[200] r) { r = Neg(w) }>
        }""",
        w=np.arange(200),
    )
    program = tilestitch.load(saved(model, tmp_path), tune="off")
    assert_same(program(NO), [-np.arange(200)])
    with pytest.raises(tilestitch.UserError, match="division by zero"):
        program(YES)


def test_a_body_may_measure_other_sizes_at_each_iteration(tmp_path):
    model = model_of(
        """g (float[n] x, int64 times) => (sums) {
            sums = Loop(times, "") <body = b (int64 i, bool c) => (bool d, float sum) {
                d = Identity(c)
                end = Unsqueeze(i, zero)
                front = Slice(x, zero, end)
                squares = Mul(front, front)
                sum = ReduceSum<keepdims = 0>(squares)
            }>
        }""",
        zero=np.int64([0]),
    )
    check(model, tmp_path, (floats(300), count(310)), (floats(2), count(2)))


GROWING = """g (float[n] x, int64 times) => (y) {
    y = Loop(times, yes, x) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] b) {
        b = Concat<axis = 0>(a, x)
        sum = ReduceSum<keepdims = 0>(b)
        d = %s
    }>
}"""


def test_a_value_that_grows_is_unrolled_for_each_count(tmp_path):
    model = model_of(GROWING % "Identity(c)", yes=YES)
    check(model, tmp_path, *[(floats(2), count(it)) for it in (0, 3)])


def test_a_value_cannot_grow_until_the_data_says_stop(tmp_path):
    model = model_of(GROWING % "Less(sum, nine)", yes=YES, nine=np.float32(9))
    with pytest.raises(tilestitch.UserError, match=r"an iteration takes|depends on the data"):
        tilestitch.load(saved(model, tmp_path), tune="off")(floats(500), count(30))


def test_a_loop_may_fill_a_sequence(tmp_path):
    model = model_of(
        """g (float[n, 3] x) => (y, second, length) {
            rows = SplitToSequence<keepdims = 0>(x)
            times = SequenceLength(rows)
            empty = SequenceEmpty()
            all = Loop(times, "", empty) <body = b (int64 i, bool c, seq(float[3]) old)
                                                    => (bool d, seq(float[3]) new) {
                d = Identity(c)
                row = SequenceAt(rows, i)
                doubled = Add(row, row)
                new = SequenceInsert(old, doubled, zero)
            }>
            fewer = SequenceErase(all)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(fewer)
            second = SequenceAt(all, one)
            length = SequenceLength(fewer)
        }""",
        zero=count(0),
        one=count(1),
    )
    check(model, tmp_path, (floats(2, 3),), (floats(4, 3),))


def test_scans_run_along_any_axis_in_either_direction(tmp_path):
    model = model_of(
        """g (float[3] start, float[3, n] x, float[n, 3] y) => (last, sums, products) {
            last, sums, products = Scan(start, x, y) <num_scan_inputs = 2,
                scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1, 0], scan_output_directions = [1, 0],
                body = b (float[3] old, float[3] a, float[3] b)
                        => (float[3] new, float[3] sum, float[3] product) {
                    product = Mul(a, b)
                    new = Add(old, product)
                    sum = Identity(new)
                }>
        }"""
    )
    program = check(model, tmp_path, *[(floats(3), floats(3, n), floats(n, 3)) for n in (1, 7)])
    last, sums, products = program(floats(3), floats(3, 0), floats(0, 3))
    np.testing.assert_array_equal(last, floats(3))
    assert (sums.shape, products.shape) == ((3, 0), (0, 3))


def test_each_iteration_draws_other_random_numbers(tmp_path):
    model = model_of(
        """g (float[500] x) => (total, rows) {
            total, rows = Loop("", yes, x) <body = b (int64 i, bool c, float[500] old)
                                            => (bool d, float[500] new, float[500] row) {
                row = RandomUniformLike(old)
                new = Add(old, row)
                least = ReduceMin<keepdims = 0>(new)
                d = Less(least, limit)
            }>
        }""",
        yes=YES,
        limit=np.float32(600),
    )
    total, rows = tilestitch.load(saved(model, tmp_path), tune="off")(np.zeros(500, np.float32))
    assert len(np.unique(rows, axis=0)) == len(rows) > 1024
    np.testing.assert_allclose(total, rows.sum(0), rtol=1e-5)


@torch.jit.script_if_tracing
def settle(x, weight):
    state = torch.zeros_like(x[0])
    states = torch.zeros_like(x)
    for i in range(x.size(0)):
        state = torch.tanh(state @ weight + x[i])
        if state.sum() > 0:
            state = -state
        states[i] = state
    while bool(state.abs().max() > 0.01):
        state = state / 2
    return states, state


class Settling(torch.nn.Linear):
    def forward(self, x):
        return settle(x, self.weight)


@pytest.mark.filterwarnings("ignore")
def test_loops_from_torchscript(tmp_path):
    torch.manual_seed(0)
    path = tmp_path / "scripted.onnx"
    module = Settling(6, 6)
    axes = {"x": {0: "time"}}
    torch.onnx.export(
        module, (torch.ones(3, 2, 6),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    check(onnx.load(path), tmp_path, (floats(5, 2, 6),), (floats(12, 2, 6),))


def merged_decoder():
    """As in Optimum's files, both branches read the same weights, and one ignores the past."""

    def branch(name, keys):
        return f"""{name} () => (float[n, 256] {name}_y, float[?, 256] {name}_keys) {{
            {name}_x = Gather(table, tokens)
            {name}_new = MatMul({name}_x, w)
            {name}_keys = {keys}
            {name}_turned = Transpose({name}_keys)
            {name}_scores = MatMul({name}_x, {name}_turned)
            {name}_shares = Softmax({name}_scores)
            {name}_y = MatMul({name}_shares, {name}_keys)
        }}"""

    return model_of(
        f"""g (int64[n] tokens, float[m, 256] past, bool[1] use_cache_branch) => (y, present) {{
            y, present = If(use_cache_branch) <
                then_branch = {branch("later", "Concat<axis = 0>(past, later_new)")},
                else_branch = {branch("first", "Identity(first_new)")}>
        }}""",
        table=floats(50, 256) / 4,
        w=floats(256, 256) / 16,
    )


def test_branches_may_give_different_sizes(tmp_path):
    calls = [
        (np.int64([3, 1, 4]), floats(0, 256), NO[None]),
        (np.int64([3, 1, 4]), floats(1, 256), NO[None]),
        (np.int64([5]), floats(3, 256), YES[None]),
        (np.int64([9, 2]), floats(4, 256), YES[None]),
    ]
    check(merged_decoder(), tmp_path, *calls)


def test_branches_share_packed_weights(tmp_path):
    path = saved(merged_decoder(), tmp_path)
    program = tilestitch.load(path, tune="off", dump=tmp_path / "dump")
    program(np.int64([5]), floats(3, 256), YES[None])
    main = max((tmp_path / "dump").rglob("*freeze.tsg")).read_text()
    assert main.count("packed_matmul(") == 2
    inputs = [it for it in main.splitlines() if it.startswith("%") and "input()" in it]
    assert len(inputs) == 3 + 2 + 1  # The arguments, the weights, and one set of panels.


def test_precision_reaches_the_weights_in_a_body(tmp_path):
    path = saved(merged_decoder(), tmp_path)
    inputs = np.int64([5, 6]), floats(3, 256), YES[None]
    _, keys = tilestitch.load(path, tune="off", precision="int8")(*inputs)
    _, right = reference(path, *inputs)
    assert 1e-4 < np.abs(keys - right).max() / np.abs(right[3:]).max() < 0.05


def test_a_loop_without_a_first_condition_obeys_its_bodys(tmp_path):
    model = model_of(
        """m (float x) => (y) {
            y = Loop("", "", x) <body = b (int64 i, bool go, float a) => (bool more, float twice) {
                twice = Add(a, a)
                more = Less(twice, limit)
            }>
        }""",
        limit=np.float32(10),
    )
    check(model, tmp_path, [np.array(1, "f4")], [np.array(30, "f4")])


def test_a_branch_may_measure_the_size_of_its_result(tmp_path):
    model = model_of(
        """m (float[n] x, bool c) => (y) {
            y = If(c) <
                then_branch = t () => (u) { above = Greater(x, zero) u = Compress(x, above) },
                else_branch = e () => (v) { v = Neg(x) }
            >
        }""",
        zero=np.float32(0),
    )
    calls = [(x, np.array(c)) for x in (floats(400), -np.ones(3, "f4")) for c in (True, False)]
    assert "measured" in check(model, tmp_path, *calls).outputs["y"]
