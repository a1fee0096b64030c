"""Symbolic sizes that are equal only by a guard, or that are no polynomials."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiled, long
from torch import nn, sym_int
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import sym_or
from transformers import LlamaConfig, LlamaForCausalLM

import tilestitch


class Calls(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *inputs):
        return self.fn(*inputs)


@pytest.fixture
def saved(tmp_path):
    def save(fn, *examples, dims=None, through_file=False):
        dims = dims or [dict.fromkeys(range(it.dim()), Dim.AUTO) for it in examples]
        program = torch.export.export(Calls(fn), examples, dynamic_shapes=(tuple(dims),))
        if through_file:
            torch.export.save(program, tmp_path / "model.pt2")
            program = torch.export.load(tmp_path / "model.pt2")
        tilestitch.export(program, tmp_path / "model.tsg")
        loaded = tilestitch.load(tmp_path / "model.tsg")
        return lambda *inputs: tuple(map(torch.from_dlpack, loaded(*inputs)))

    return save


def ramp(length):
    return torch.arange(float(length))


def graphs_traced():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def halves(x):
    even, odd, half = x[::2], x[1::2], x.shape[0] // 2
    written = x.clone()
    written[::2] = odd
    return (
        torch.where(even > 3, odd, x[:half]),
        torch.stack([even, odd]),
        (even[:, None] * odd) @ even,
        F.layer_norm(even, (half,), odd),
        torch.cond(x.sum() > 100, lambda: x[::2] * 2, lambda: x[1::2] * 3),
        written,
    )


def test_sizes_that_a_guard_makes_equal(saved):
    fast, program = compiled(halves, dynamic=True), saved(halves, ramp(12))
    for length in (12, 20):
        assert_close(fast(ramp(length)), halves(ramp(length)))
        assert_close(program(ramp(length)), halves(ramp(length)))
    with pytest.raises(tilestitch.UserError, match=r"the program needs .*, but inputs_0_0=13"):
        program(ramp(13))


def attend(q, k, v):
    return (F.scaled_dot_product_attention(q, k, v),)


def heads(*lengths):
    return [torch.randn(1, 2, length, 8) for length in lengths]


def test_keys_and_values_that_pytorch_never_compares(saved):
    fast, before = compiled(attend), graphs_traced()
    dims = [{2: Dim(name)} for name in ("queries", "keys", "values")]
    program = saved(attend, *heads(5, 5, 5), dims=dims)
    for lengths in [(3, 5, 5), (6, 6, 6), (4, 9, 9)]:
        inputs = heads(*lengths)
        assert_close(program(*inputs), attend(*inputs))
    for length in (5, 6, 9):
        inputs = heads(3, length, length)
        assert_close(fast(*inputs), attend(*inputs))
    assert graphs_traced() - before == 2
    with pytest.raises(tilestitch.UserError, match=r"needs inputs_1_2 == inputs_2_2"):
        program(*heads(3, 5, 6))
    with pytest.raises(RuntimeError):
        fast(*heads(3, 5, 6))


def test_a_stored_import_is_not_taken_for_other_sizes():
    for lengths in [(3, 5, 5), (3, 5, 5), (3, 6, 6)]:
        for dynamic in (False, True):
            torch._dynamo.reset()
            inputs = heads(*lengths)
            assert_close(compiled(attend, dynamic=dynamic)(*inputs), attend(*inputs))


def through_floats(n):
    return (
        sym_int(n * 0.5),
        math.floor(n * 0.7),  # It is 62 for 90.
        math.ceil(n / 7) * 7,
        math.ceil(n * 0.1 * 3),
        math.trunc((20 - n) / 3) + n,
        round(n / 4),
        sym_int(torch.sym_sqrt(n)),
        2 ** math.ceil(n / 40),
    )


def through_integers(n):
    return (
        torch.sym_ite(n > 15, n - 3, n + 4) + torch.sym_max(n - 20, 5),
        -(n // -3) + n % -5 + 9,
        200 // (n - 3) + n**2 % 17 + abs(n - 15) + 2,
        (1 << (n % 5 + 2)) + (n >> 1) + ((n + 7) & -8) + (n | 3),
    )


@pytest.mark.parametrize("sizes_of", [through_floats, through_integers])
def test_sizes_are_what_python_computes(sizes_of, saved):
    def fn(x):
        return tuple(x[1].expand(size) + 1 for size in sizes_of(x.shape[0]))

    fast, program, before = compiled(fn, dynamic=True), saved(fn, ramp(12)), graphs_traced()
    for length in range(8, 200):
        expected = list(sizes_of(length))
        assert [*map(len, fast(ramp(length)))] == expected
        assert [*map(len, program(ramp(length)))] == expected
    assert graphs_traced() - before == 1


def test_a_power_of_a_size_may_pass_64_bits():
    def fn(x):
        n = x.shape[0]
        part = x[: 2 ** (n % 3)]
        sizes = 2**n % 7 + 2, torch.sym_min(2**n, 600)
        return x * (2**n % 7), part[::2] + part.sum(), *[x[1].expand(it) + 1 for it in sizes]

    fast = compiled(fn, dynamic=True)
    for length in (8, 71):
        assert_close(fast(ramp(length)), fn(ramp(length)))


def test_a_branch_that_is_not_taken_may_divide_by_zero():
    def fn(x):
        def scaled(x):
            return x * math.ceil(100 / (x.shape[0] - 5))

        return torch.cond(x.sum() > 20, scaled, lambda x: x * 2, (x,))

    fast = compiled(fn, dynamic=True)
    assert_close(fast(ramp(9)), ramp(9) * 25)
    assert_close(fast(ramp(5)), ramp(5) * 2)
    with pytest.raises(tilestitch.UserError, match="division by zero"):
        fast(ramp(5) + 9)


def test_numbers_from_sizes_round_as_in_python(saved):
    def fn(x):
        n = x.shape[0]
        numbers = round(n * 0.025, 1), round(n * -0.005, 2), round(n * 2.5, -1), n * 0.7 // 2
        return tuple(x[1].double() * it for it in numbers)

    program = saved(fn, ramp(12))
    for length in range(2, 200):
        assert_close(program(ramp(length)), fn(ramp(length)), exact=True)


@pytest.mark.parametrize(("mode", "factor"), [("nearest", 0.7), ("linear", 1.5)])
def test_interpolation_and_its_gradient(mode, factor, saved):
    def fn(x):
        return (F.interpolate(x[None, None].sin(), scale_factor=factor, mode=mode),)

    fast, program = compiled(fn, dynamic=True), saved(fn, ramp(12))
    for length in (12, 15, 90):
        x = ramp(length).requires_grad_()
        assert_close(program(x.detach()), fn(x))
        assert_close(*[(y, torch.autograd.grad(y.square().sum(), x)) for (y,) in (fast(x), fn(x))])


@pytest.mark.parametrize("through_file", [False, True])
def test_a_saved_program_refuses_sizes_that_take_another_path(through_file, saved):
    def fn(x):
        n = x.shape[0]
        y = x + 1 if n * 0.3 > 2.5 else x - 1
        return (y * 2 if sym_or(n % 3 == 0, n % 5 == 0) else y,)

    program = saved(fn, ramp(12), through_file=through_file)
    for length in (9, 10):
        assert_close(program(ramp(length)), fn(ramp(length)))
    for length in (6, 11):
        with pytest.raises(tilestitch.UserError, match=r"the program needs .*inputs_0_0"):
            program(ramp(length))


def test_inputs_whose_sizes_follow_from_another(saved):
    def fn(x, odd, scaled):
        return x + odd[1::2], x[: sym_int(x.shape[0] * 0.7)] * scaled

    program = saved(fn, ramp(12), ramp(25), ramp(8))
    assert_close(program(ramp(90), ramp(181), ramp(62)), fn(ramp(90), ramp(181), ramp(62)))
    for lengths in [(90, 181, 63), (90, 183, 62)]:
        with pytest.raises(tilestitch.UserError, match=r"needs|must be"):
            program(*map(ramp, lengths))


def test_sizes_from_data_that_an_assertion_makes_equal(saved):
    def fn(x):
        a, b = x[x >= 2], x[x >= 3]
        torch._check(a.shape[0] == b.shape[0] + 1)
        torch._check(a.shape[0] % 2 == 0)
        torch._check(a.shape[0] >= 4)
        return a[1:] * b, a[::2] + a[1::2], x.new_ones(math.ceil(a.shape[0] / 3))

    for run in (compiled(fn), saved(fn, ramp(12))):
        assert_close(run(ramp(12)), fn(ramp(12)))
        with pytest.raises(tilestitch.UserError):
            run(ramp(12) + 1)


def test_branches_of_different_sizes(saved):
    def fn(x):
        return (torch.cond(x.sum() > 100, lambda: x[x > 2] * 2, lambda: x.repeat(2)) + 1,)

    for run in (compiled(fn, dynamic=True), saved(fn, ramp(12))):
        assert_close(run(ramp(12)), (ramp(12).repeat(2) + 1,))
        assert_close(run(ramp(20)), (ramp(20)[3:] * 2 + 1,))


def test_a_loop_that_carries_an_integer(saved):
    def fn(x):
        start = (0, x.clone())
        count, y = torch.while_loop(lambda i, y: i < y.shape[0], lambda i, y: (i + 2, y + i), start)
        return (y * count,)

    for run in (compiled(fn, dynamic=True), saved(fn, ramp(4))):
        assert_close(run(ramp(4)), ((ramp(4) + 2) * 4,))
        assert_close(run(ramp(5)), ((ramp(5) + 6) * 6,))


def test_a_symbolic_beta_of_zero_hides_nan():
    fast = compiled(lambda bias, a, beta: torch.addmm(bias, a, a, beta=beta), dynamic=True)
    bias, a = torch.tensor([math.nan, 1, 2]), torch.randn(3, 3)
    for beta in (-2, 3, 0):
        assert_close(fast(bias, a, beta), torch.addmm(bias, a, a, beta=beta))


def test_a_blur_whose_groups_are_its_inputs_channels():
    def blur(x):
        return F.conv1d(x, x.new_ones(x.shape[1], 1, 3), groups=x.shape[1])

    fast = compiled(blur, dynamic=True)
    for x in (torch.randn(2, 3, 9), torch.randn(2, 4, 7)):
        assert_close(fast(x), blur(x))


def test_integer_arguments_of_either_sign_and_symbolic_windows():
    def fn(x, shift, stride):
        padded = F.pad(x, (shift, 1))[None, None]
        weight, padding = x[None, None, :3], x.shape[0] // 4
        return (
            F.conv1d(padded, weight, stride=stride, padding=padding),
            F.conv_transpose1d(padded, weight, padding=padding),
        )

    fast = compiled(fn, dynamic=True)
    for arguments in [(ramp(12), -2, 2), (ramp(17), -3, 2), (ramp(17), 4, 3)]:
        assert_close(fast(*arguments), fn(*arguments))


def one_group_per_sample(x):
    return F.conv1d(x.reshape(1, -1, 8), x[:, :, :3], groups=x.shape[0])


@pytest.mark.parametrize("trains", [False, True])
def test_an_integer_that_keeps_changing_is_left_to_pytorch(trains):
    fast, before = compiled(one_group_per_sample, dynamic=True, fallback="allow"), graphs_traced()
    for batch in range(2, 13):
        x = torch.randn(batch, 1, 8, requires_grad=trains)
        results = fast(x), one_group_per_sample(x)
        assert_close(*results)
        if trains:
            assert_close(*[torch.autograd.grad(it.sum(), x) for it in results])
    assert graphs_traced() - before == 3


def test_export_names_the_operator_that_would_fix_a_size(saved):
    with pytest.raises(tilestitch.UserError, match=r"aten.convolution.* must be constant"):
        saved(one_group_per_sample, torch.ones(4, 1, 8), dims=[{0: Dim("batch", min=2, max=64)}])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 3, padding=1)
        self.grow = nn.ConvTranspose2d(4, 4, 2, stride=2)
        self.up = nn.Conv2d(8, 2, 3, padding=1)

    def forward(self, x):
        top = self.down(x).relu()
        middle = F.max_pool2d(top, 2)
        middle = middle + self.grow(F.avg_pool2d(middle, 2))
        return (self.up(torch.cat([top, F.interpolate(middle, scale_factor=2.0)], 1)),)


@torch.no_grad()
def test_skip_connections(saved):
    model = UNet()
    fast, program = compiled(model, dynamic=True), saved(model, torch.randn(2, 3, 16, 24))
    for x in (torch.randn(2, 3, 16, 24), torch.randn(4, 3, 20, 12)):
        assert_close(fast(x), model(x))
        assert_close(program(x), model(x))
    with pytest.raises(tilestitch.UserError, match="the program needs"):
        program(torch.randn(2, 3, 18, 24))


@pytest.mark.parametrize("cache", [None, long("static")])
def test_generate_lowers_whole(cache):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 32}
    model = LlamaForCausalLM(LlamaConfig(num_attention_heads=2, num_key_value_heads=1, **sizes))

    def logits():
        wishes = {"min_new_tokens": 5, "max_new_tokens": 5, "cache_implementation": cache}
        wishes |= {"return_dict_in_generate": True, "output_logits": True}
        return model.eval().generate(torch.tensor([[3, 4, 5]]), **wishes).logits

    expected = logits()
    model.forward = compiled(model.forward)
    assert_close(logits(), expected)


class Tied(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        memory = torch.ones(4)
        self.register_buffer("first", first(memory))
        self.register_buffer("second", second(memory))

    def forward(self, x):
        self.first.add_(x)
        return self.second.mul_(2) + self.first.sum()


@pytest.mark.parametrize(
    "views",
    [
        (lambda it: it,) * 2,
        (lambda it: it, lambda it: it[:]),
        (lambda it: it[:2], lambda it: it[2:]),
    ],
)
def test_buffers_that_share_memory(views, tmp_path):
    tilestitch.export(Tied(*views), (torch.ones(1),), tmp_path / "model.tsg")
    program, model = tilestitch.load(tmp_path / "model.tsg"), Tied(*views)
    state = program.new_state()
    for _ in range(2):
        assert program(torch.ones(1), state=state)[0].tolist() == model(torch.ones(1)).tolist()


def test_buffers_that_overlap_in_part_are_refused_by_name(tmp_path):
    with pytest.raises(tilestitch.UserError, match=r"'first' .* overlaps 'second'"):
        tilestitch.export(Tied(lambda it: it, lambda it: it[1:]), (ramp(1),), tmp_path / "m.tsg")
