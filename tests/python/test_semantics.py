"""The corners in which compilers stop giving eager's answer."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, check, compiled, whole_numbers

import tilestitch

NAN, INF = float("nan"), float("inf")


def specials(*shape):
    values = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.5, -2.0, 1e30, 3.0, 3.0])
    return values[torch.randint(len(values), shape)]


def test_nan_and_infinity_survive():
    def fn(a, b):
        pairs = (a.maximum(b), a.minimum(b), a.fmin(b), a.clamp(-1, 2), a.relu(), a * 0, a - a)
        return *pairs, a.argmax(1), a.argmin(0), a.amax(0), a.max(1), a.sign(), a // b, a % b

    check(fn, lambda: (specials(40, 3), specials(40, 3)), exact=True)


def test_softmax_and_activations_far_from_zero():
    def fn(x):
        activations = (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.softplus(x))
        return *activations, x.softmax(1), x.log_softmax(0), x.logsumexp(1), x.sigmoid()

    check(fn, lambda: (torch.randn(21, 19) * 10.0 ** torch.randint(-6, 7, (21, 19)),))
    check(lambda x: (x.softmax(1), x.logsumexp(1)), lambda: (specials(60, 2),))


def test_attention_of_a_query_that_sees_nothing_is_zero():
    def arguments():
        mask = torch.rand(2, 1, 70, 70) < 0.5
        mask[1, :, 3] = False
        return *torch.randn(3, 2, 3, 70, 8), mask

    check(F.scaled_dot_product_attention, arguments)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_integers_wrap_and_divide_as_in_eager(dtype):
    def fn(a, b):
        quotients = (a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b)
        return *quotients, a * a * 29, -a, a >> 2, a**3, a.sum(0), a.cumsum(1), a.amin(1), a > 2.5

    check(
        fn,
        lambda: (whole_numbers(3, 37, dtype=dtype), whole_numbers(37, dtype=dtype) | 1),
        exact=True,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_round_where_eager_does(dtype):
    def fn(x, wide):
        return (x * x - x) * 0.3, x + 0.3, x / 3, x < 0.3, x.sum(1), wide - wide.to(dtype).float()

    check(fn, lambda: ((whole_numbers(4, 50) * 0.1).to(dtype), torch.randn(50) * 1e4), exact=True)


def test_scalars_outside_the_range_of_the_dtype():
    def fn(u, s):
        return u.clamp(max=256), u.clamp_min(-1), s.clamp(-128, 128), u < 300, s == 200, u + 300

    check(fn, lambda: (torch.arange(256).byte(), torch.arange(256).char()), exact=True)


def test_intermediates_are_as_wide_as_eagers():
    def fn(big, half, places):
        counts = torch.zeros(2, dtype=torch.bfloat16).scatter_add(
            0, places, (places + 1).bfloat16()
        )
        quotients = (half // 0.3, half.div(0.3, rounding_mode="trunc"))
        return counts, (big * 1e18).std(), (big.sign() * 1e5).mean(dtype=torch.half), *quotients

    check(fn, lambda: (torch.randn(640), torch.arange(900).half() / 7, torch.zeros(1000).long()))


def test_a_sum_of_one_negative_zero_is_positive():
    check(lambda x: (1 / x.sum(1), 1 / x.cumsum(1)), lambda: (-torch.zeros(3, 1),), exact=True)


def test_as_strided_counts_from_the_start_of_the_storage():
    def after_update(x):
        x[0] += 1
        return x.as_strided((2,), (1,), 5) * 2

    def into_fallback(x):
        return torch.special.bessel_j0(x.as_strided((4,), (1,), 2))

    for fn in (after_update, into_fallback):
        fast = compiled(fn, fallback="allow")
        for start in (4, 6):
            assert_close(fast(torch.arange(20.0)[start:][:8]), fn(torch.arange(20.0)[start:][:8]))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x == 1j,
        lambda x: x.round(decimals=400),
        lambda x: x.unfold(0, 4, 1).select_scatter(-x[:4], 0, 1),
    ],
)
def test_oddities_are_left_to_pytorch(fn):
    check(fn, lambda: (whole_numbers(9),), fallback="allow")


def test_a_mask_of_the_wrong_shape_is_refused():
    fast = compiled(lambda x, mask: x.index_put((mask,), x[0, 0]), fallback="allow")
    with pytest.raises(IndexError, match="mask"):
        fast(torch.ones(4, 3), torch.tensor([True]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_chains_of_shuffles(dynamic):
    def fn(x, image):
        for _ in range(16):
            x = x.t().reshape(x.shape) + 1
        halves = image.view(image.shape[0], image.shape[1] // 2, -1).cumsum(-1)
        return x, halves, F.pixel_unshuffle(F.pixel_shuffle(image, 2).transpose(1, 2), 2) * 2

    check(fn, lambda: (whole_numbers(77, 100), whole_numbers(8, 6, 5)), exact=True, dynamic=dynamic)


def test_inputs_of_any_strides():
    def arguments():
        memory = whole_numbers(400)
        return (
            memory[7:].as_strided((6, 9), (31, 3)),
            memory[:9].expand(6, 9),
            memory.unfold(0, 6, 45),
        )

    check(lambda a, b, c: (a + b, a @ c, c.t().sum(0), b.reshape(-1) * 2), arguments, exact=True)
    check(lambda x: x.amax(0) + x, lambda: (torch._neg_view(whole_numbers(4, 5)),), exact=True)


def test_offsets_beyond_32_bits():
    x = torch.empty(2**31 + 40, dtype=torch.int8).as_strided((2, 33), (2**31 + 3, 1))
    x.copy_(whole_numbers(2, 33))
    assert_close(compiled(lambda x: x.flip(0) - x)(x), x.flip(0) - x, exact=True)


def test_outputs_have_eagers_strides_and_aliasing():
    def fn(x, image):
        y = x * 2
        views = (y, y.t(), y[1:, ::2], x[2], (x + 1).t(), (x - 1).as_strided((2, 3), (1, 4), 2))
        return *views, x + 0, x.clone(), -x, -x, image.relu(), x.as_strided((2, 2), (1, 1), 0)

    def arguments():
        image = whole_numbers(2, 5, 4, 3).contiguous(memory_format=torch.channels_last)
        return whole_numbers(7, 6)[1:].t(), image

    check(fn, arguments, exact=True)


def test_updates_in_place_see_old_values():
    def fn(a, b, rows):
        old = a.clone()
        a[:, 2:] = old[:, :-2]
        a[1::2].mul_(b[0])
        b[rows] = old[:2]
        b[b > 5] = 0
        return old.index_add(0, rows, b[:2])

    check(
        fn, lambda: (whole_numbers(5, 21), whole_numbers(5, 21), torch.tensor([4, 1])), exact=True
    )


def test_inputs_that_overlap_only_in_a_later_call():
    def fn(target, source):
        target.mul_(2)
        return source + 1

    lenient, strict = compiled(fn, fallback="allow"), compiled(fn)
    for function in (lenient, strict):
        assert function(torch.ones(4), torch.ones(4)).tolist() == [2, 2, 2, 2]
    memory = torch.ones(6)
    assert lenient(memory[:4], memory[2:]).tolist() == [3, 3, 2, 2]
    with pytest.raises(tilestitch.UserError, match="overlap"):
        strict(memory[:4], memory[2:])


def test_empty_tensors():
    def fn(empty, x):
        return (
            empty.sum(0),
            empty.mean(0),
            empty.t() @ empty,
            torch.cat([empty, x]),
            empty.softmax(0),
        )

    check(fn, lambda: (torch.empty(0, 3), whole_numbers(2, 3)), exact=True)


def test_long_sums_and_variance_far_from_zero():
    x = torch.randn(3, 700_001) + 500
    assert_close(
        compiled(lambda x: (x.sum(), x.var(1)))(x),
        (x.double().sum().float(), x.double().var(1).float()),
    )


def test_symbolic_sizes_and_scalars():
    def fn(x, shift, scale):
        n = x.shape[0]
        return x[1:-1] * scale + shift, x[n // 2 :].sum(0) / n, torch.arange(n) - shift, n * 2

    fast = compiled(fn, dynamic=True)
    for rows, shift, scale in [(5, 3, 0.5), (12, -7, 2.5), (4, 2, -1.0)]:
        x = whole_numbers(rows, 9)
        assert_close(fast(x, shift, scale), fn(x, shift, scale))


@pytest.mark.long
def test_a_slice_of_pytorchs_operator_database():
    script = Path(__file__).parents[2] / "scripts" / "operators.py"
    command = [sys.executable, str(script), "--slice=60", "--samples=2"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("lowered  ") >= 30


def test_a_transposed_convolution_of_integers():
    def arguments():
        return whole_numbers(2, 4, 5, dtype=torch.long), whole_numbers(4, 3, 3, dtype=torch.long)

    check(lambda x, w: F.conv_transpose1d(x, w, stride=2, groups=2), arguments, exact=True)


def test_a_write_through_as_strided_follows_the_storage_offset():
    def fn(x):
        x.as_strided((2, 2), (3, 1), 4).add_(100)

    fast = compiled(fn, fallback="allow")
    for start in (0, 3):
        ours, eagers = torch.arange(12.0), torch.arange(12.0)
        fast(ours[start:][:9])
        fn(eagers[start:][:9])
        assert_close(ours, eagers)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_nan_at_any_place_spoils_just_its_own_extremes(dtype):
    x = torch.randn(150, 149).to(dtype).fill_diagonal_(NAN)
    check(
        lambda x: (x.amax(1), x.amin(1), x.t().contiguous().amax(0), x.max()),
        lambda: (x,),
        exact=True,
    )
