"""Operators that are more than a formula: searches, transforms, loops, and views of bits."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, check, compiled, launched, long, whole_numbers
from torch.utils.checkpoint import checkpoint

import tilestitch

ODD = [0.0, -0.0, math.inf, -math.inf, math.nan]


def check_sizes(fn, make, *sizes, exact=False):
    """One graph serves them all."""
    fast = compiled(fn, dynamic=True)
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for size in sizes:
        arguments = make(size)
        assert_close(fast(*arguments), fn(*arguments), exact)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == before + 1


def check_gradients(fn, *arguments, **options):
    seen = []
    for function in (compiled(fn, **options), fn):
        result = function(*arguments)
        cotangent = torch.linspace(-1, 2, result.numel()).view(result.shape)
        leaves = [it for it in arguments if it.requires_grad]
        seen.append((result, torch.autograd.grad(result, leaves, cotangent)))
    assert_close(*seen)


def with_odd_numbers(*shape):
    x = whole_numbers(*shape)
    x.view(-1)[torch.randperm(shape[-1])[: len(ODD)]] = torch.tensor(ODD)
    return x


# --- Order ---


@pytest.mark.parametrize("length", [long(6), 300])
def test_medians_have_eagers_ties_and_nan(length):
    def fn(x):
        return x.median(1), x.nanmedian(1, True), x[1:].int().median(), x.kthvalue(5).values

    check(fn, lambda: (with_odd_numbers(3, length),), exact=True)


def test_the_median_of_a_selection_that_may_be_empty():
    fast = compiled(lambda x: x[x > 0].median())
    assert fast(torch.tensor([3.0, -1, 1, 2])) == 2
    assert fast(-torch.ones(4)).isnan()


@pytest.mark.long
def test_the_mode_is_the_least_of_the_most_frequent():
    check(lambda x: x.mode(0), lambda: (whole_numbers(12, 9) // 4,), exact=True)


def test_an_unsorted_topk_takes_the_same_elements():
    x = torch.randn(4, 50)
    assert_close(compiled(lambda x: x.topk(6, sorted=False))(x), x.topk(6), exact=True)


def test_long_rows_are_sorted_stably():
    def fn(x):
        return x.argsort(stable=True), x.topk(100).indices, x[:, :300].long().argsort(stable=True)

    x = with_odd_numbers(2, 9000) * torch.randint(1, 99, (9000,)) / 7
    x[:, :300] = whole_numbers(2, 300)
    expected = fn(x)[0], x.argsort(descending=True, stable=True)[:, :100], fn(x)[2]
    assert_close(compiled(fn)(x), expected, exact=True)


def searches(rows, x):
    return torch.searchsorted(rows, x), torch.bucketize(x.long(), rows[1], right=True)


def rows_and_values(length):
    return with_odd_numbers(2, length).sort().values, with_odd_numbers(2, 40).clamp(-99, 99)


def test_searches_have_eagers_ties_and_nan():
    check(searches, lambda: rows_and_values(21), exact=True)
    check(searches, lambda: (torch.ones(2, 0), torch.ones(2, 3)), exact=True)
    torch._dynamo.reset()
    check_sizes(searches, rows_and_values, 15, 16, 700, exact=True)


def test_distinct_elements_rows_and_runs():
    def fn(x):
        everything = {"return_inverse": True, "return_counts": True}
        rows = x.unique(dim=0, **everything)
        return x.unique(**everything), rows, x.unique_consecutive(**everything)

    check_sizes(fn, lambda rows: (whole_numbers(rows, 2) // 5,), 30, 7, exact=True)


# --- Random numbers ---


def test_multinomial_follows_its_weights():
    def fn(weights):
        once = torch.multinomial(weights.expand(4000, -1), 1)
        pairs = torch.multinomial(weights.expand(4000, -1), 2)
        return once[:, 0], torch.multinomial(weights, 4000, True), pairs

    fast, weights = compiled(fn), torch.tensor([0.0, 1, 0, 6, 3, 0])
    *draws, pairs = fast(weights)
    for drawn in (*draws, pairs[:, 0]):
        shares = drawn.bincount(minlength=6) / 4000
        assert shares.tolist() == pytest.approx((weights / 10).tolist(), abs=0.04)  # Five sigmas.
        assert not shares[weights == 0].any()
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert weights[pairs].all()
    for bad, message in (-weights, "negative"), (weights / 0, "NaN"), (weights * 0, "all zero"):
        with pytest.raises(tilestitch.UserError, match=message):
            fast(bad)


@pytest.mark.parametrize("refused_pass", [None, 0, long(1)])
def test_a_checkpoint_saves_a_key_for_its_dropout(refused_pass):
    passes = []

    def lowers(node):
        if "dropout" in str(node.target):
            passes.append(node)
            return len(passes) - 1 != refused_pass
        return True

    def fn(x):
        return checkpoint(lambda x: F.dropout(x.t(), 0.25), x, use_reentrant=False)

    x = torch.ones(20, 30, requires_grad=True)
    options = {} if refused_pass is None else {"fallback": "allow", "lower_operator": lowers}
    fast = compiled(fn, **options)
    y = fast(x)
    assert all(it.dtype != torch.bool for it in y.grad_fn.saved_tensors)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach().t())
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.09)
    assert not torch.equal(y, fast(x))


# --- Complex numbers ---


@pytest.mark.parametrize("length", [400, *map(long, (1, 7, 802, 1021, 6000, 1 << 16))])
def test_fourier_transforms(length):
    def fn(x):
        spectrum = torch.fft.rfft(x, norm="ortho")
        return spectrum, torch.fft.irfft(spectrum * 1j, length, norm="ortho")

    check(fn, lambda: (torch.randn(3, length),))


@pytest.mark.long
def test_transforms_of_a_symbolic_length():
    def fn(x):
        return torch.fft.fftn(x, dim=(0,), norm="ortho").real

    check_sizes(fn, lambda length: (torch.randn(length, 2),), 50, 3, 5003)


def test_a_long_transform_has_a_product_for_each_factor():
    fast, x = compiled(lambda x: torch.fft.rfft(x).abs()), torch.randn(32**3)
    assert launched(fast, x).count("matmul") == 3


def test_the_gradient_of_a_spectrogram():
    def fn(x, window):
        return torch.stft(x, 64, 16, window=window, return_complex=True)[..., :-1].abs() ** 2 / 64

    check_gradients(fn, torch.randn(2, 200, requires_grad=True), torch.hann_window(64))


def test_complex_arguments_and_views():
    def fn(x, z, w):
        pairs = torch.view_as_complex(x)
        turned = pairs * z / w + 1j
        return torch.view_as_real(turned), turned.conj(), turned.conj().imag, pairs[1], w.angle()

    def numbers():
        return torch.randn(4, 3, dtype=torch.cfloat)

    check(fn, lambda: (torch.randn(3, 4, 2), numbers().t().conj(), numbers()[:, 0]))


def test_pytorch_takes_the_complex_numbers_that_kernels_make():
    check(
        lambda x: torch.fft.fft(x).t().sqrt().abs(), lambda: (torch.randn(3, 8),), fallback="allow"
    )


# --- Bits ---


@pytest.mark.parametrize("dtype", [torch.float16, long(torch.bfloat16)])
def test_every_float_of_16_bits(dtype):
    def fn(bits, floats):
        return bits.view(dtype).float(), floats.view(torch.int16) + 0

    bits = torch.arange(-(2**15), 2**15).short()
    floats = bits.view(dtype).clone()
    check(fn, lambda: (bits, floats[~floats.isnan()]), exact=True)


def test_views_as_wider_and_narrower_dtypes():
    def fn(x):
        bits = (x + 1).view(torch.int32)
        halved = (bits - (1 << 23)).view(torch.float32)
        wider = halved.view(torch.float64).view(torch.int64) >> 3
        return halved * 3, wider, x.view(torch.uint8) + 1, bits[1:], bits.view(torch.int16)[1]

    check(fn, lambda: (torch.randn(3, 4),), exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, long(torch.float64), long(torch.float16)])
def test_the_parts_of_floats(dtype):
    def fn(x, exponents):
        return x.frexp(), x.nextafter(x[:, None]), x.ldexp(exponents[:, None])

    limits = torch.finfo(dtype)
    x = torch.tensor([*ODD, limits.tiny / 4, limits.tiny, -limits.max, 0.3, -7], dtype=dtype)
    check(fn, lambda: (x, torch.tensor([-300, -140, -20, 0, 3, 130, 250, 4000])), exact=True)


# --- Special functions ---


@pytest.mark.parametrize("dtype", [torch.float32, long(torch.float64)])
def test_special_functions(dtype):
    names = """erfcx erfinv ndtri i0 i0e i1 i1e modified_bessel_k0 scaled_modified_bessel_k1 digamma
        spherical_bessel_j0"""
    functions = [getattr(torch.special, it) for it in names.split()]
    functions += [lambda x: x.polygamma(3), lambda x: torch.special.zeta(x, 1.5)]
    sizes = torch.logspace(-6, 1.9, 300, dtype=dtype)
    x = torch.cat([sizes, -sizes, 1 - sizes[:150], torch.tensor([*ODD, 1, -1, -3])])
    results = compiled(lambda x: [it(x) for it in functions])(x)
    step = 100 * torch.finfo(dtype).eps
    for function, result in zip(functions, results, strict=True):
        exact = function(x.double()).to(dtype)
        floor = step if function is torch.special.digamma else 0  # It crosses zero.
        torch.testing.assert_close(result, exact, rtol=step, atol=floor, equal_nan=True)


@pytest.mark.long
def test_log_cumulative_sums_over_a_wide_range():
    check_sizes(lambda x: x.logcumsumexp(1), lambda n: (with_odd_numbers(2, n) * 90,), 9, 65)


# --- Layers and losses ---


@pytest.mark.parametrize(
    ("mode", "given"),
    [
        ("bilinear", {"size": (5, 40)}),
        long("bicubic", {"scale_factor": 0.3}),
        long("bicubic", {"size": (1, 9), "align_corners": True}),
    ],
)
def test_antialiased_resizing(mode, given):
    def fn(x):
        return F.interpolate(x, mode=mode, antialias=True, **given)

    check_gradients(fn, torch.randn(2, 3, 23, 17, requires_grad=True))


@pytest.mark.long
def test_antialiasing_of_symbolic_sizes():
    def fn(x):
        return F.interpolate(x, (8, 8), mode="bicubic", antialias=True)

    check_sizes(fn, lambda side: (torch.randn(1, 2, side, side + 3),), 30, 8, 4)


@pytest.mark.parametrize("mode", ["sum", long("mean"), long("max")])
def test_the_gradients_of_embedding_bags(mode):
    def fn(table, indices, offsets, weights):
        weights = weights if mode == "sum" else None
        return F.embedding_bag(
            indices, table, offsets, mode=mode, per_sample_weights=weights, padding_idx=2
        )

    table, weights = (
        torch.randn(6, 5, requires_grad=True),
        torch.rand(9, requires_grad=mode == "sum"),
    )
    indices, offsets = torch.tensor([1, 1, 2, 5, 2, 0, 3, 1, 4]), torch.tensor([0, 4, 4, 5, 9])
    check_gradients(fn, table, indices, offsets, weights)


@pytest.mark.parametrize("has_tensors", [True, long(False)])
def test_ctc_loss_and_its_gradient(has_tensors):
    """The targets repeat a label, are empty, and do not fit into their time."""
    lengths = [9, 7, 2, 0], [4, 0, 3, 0]
    targets = torch.tensor([[1, 1, 3, 2, 7], [7] * 5, [2, 3, 1, 7, 7], [7] * 5])
    given = [targets, *map(torch.tensor, lengths)] if has_tensors else [targets[targets < 7]]

    def fn(logits, targets, *tensors):
        scores = logits.log_softmax(-1)
        return F.ctc_loss(scores, targets, *(tensors or lengths), 0, "none", has_tensors)

    check_gradients(fn, torch.randn(9, 4, 5, requires_grad=True), *given)


@pytest.mark.parametrize("backend", ["tilestitch", "aot_eager"])
def test_the_mean_ctc_loss_of_listed_lengths(backend):
    def fn(logits, targets):
        return F.ctc_loss(logits.log_softmax(2), targets, (6, 6, 5), (3, 0, 1))

    arguments = torch.randn(6, 3, 4), torch.tensor([[1, 1, 2], [1, 2, 3], [1, 0, 0]])
    assert_close(torch.compile(fn, backend=backend, fullgraph=True)(*arguments), fn(*arguments))


def test_gradients_through_complex_scalars_and_squares():
    def fn(x):
        return (torch.exp(1j * x) ** 2 / 2j).real

    check_gradients(fn, torch.randn(9, requires_grad=True))


def test_results_that_are_finite_at_the_edge_of_the_range():
    def fn(x, angle):
        return torch.exp(torch.complex(x[:1], angle)).real / 1e37, x.polygamma(1)

    arguments = torch.tensor([89, math.inf]), torch.tensor([1.5])
    assert_close(compiled(fn)(*arguments), fn(*arguments))


def test_ctc_loss_checks_its_lengths():
    fast, scores = compiled(F.ctc_loss), torch.randn(4, 1, 3)
    for lengths, message in ((5, 2), "input length"), ((4, 3), "target lengths"):
        with pytest.raises(tilestitch.UserError, match=message):
            fast(scores, torch.tensor([[1, 2]]), *(torch.tensor([it]) for it in lengths))
