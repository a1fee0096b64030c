"""Maps, scans and gathers: that each takes as few passes as it should, and keeps its answer."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, check, compiled, launched, long, whole_numbers

import tilestitch


def check_one_kernel(fn, *arguments, **options):
    fast = compiled(fn, **options)
    assert_close(fast(*arguments), fn(*arguments))
    kernels = launched(fast, *arguments)
    assert len(kernels.splitlines()) == 1, kernels
    return kernels


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loss_does_not_store_the_scores_that_it_picks_from(dynamic):
    logits, labels = torch.randn(24, 1000), torch.randint(1000, (24,))
    fast = compiled(F.cross_entropy, dynamic=dynamic)
    assert_close(fast(logits, labels), F.cross_entropy(logits, labels))
    with tilestitch.Profile() as profile:
        fast(logits, labels)
    rows = max(profile.kernels, key=lambda it: it.bytes)
    assert rows.bytes < 1.1 * logits.nbytes


@pytest.mark.parametrize(
    ("fn", "is_bounded"),
    [
        (lambda x: (x - x.amax(1, True)).exp(), True),
        (lambda x: (x * 2).softmax(0), True),
        (lambda x: (x - x[:, :4].amax(1, True)).exp(), False),
        (lambda x: (x * 2 - (x * 3).amax(1, True)).exp(), False),
    ],
)
def test_exp_is_cheaper_only_below_a_peak_and_keeps_its_range(fn, is_bounded):
    x = torch.linspace(-300, 0, 37) * torch.linspace(-1, 1, 50)[:, None] - 90
    x[3, 5], x[4, 6] = -torch.inf, torch.nan
    (kernel,) = tilestitch.explain(fn, x).kernels
    assert ("exp_below_peak" in kernel.source) == is_bounded
    torch.testing.assert_close(compiled(fn)(x), fn(x), rtol=1e-5, atol=3e-45, equal_nan=True)


@pytest.mark.parametrize(
    ("fn", "is_hidden"), [(torch.sigmoid, True), (lambda x: x.exp() / (x.exp() + 1), False)]
)
def test_exp_is_cheaper_where_one_is_added_to_it(fn, is_hidden):
    x = torch.cat([torch.linspace(-110, 110, 441), torch.tensor([-1, 0, 1]) / 0])
    (kernel,) = tilestitch.explain(fn, x).kernels
    assert ("exp_beside_one" in kernel.source) == is_hidden
    torch.testing.assert_close(compiled(fn)(x), fn(x), rtol=1e-5, atol=3e-45, equal_nan=True)


def test_a_few_long_rows_of_a_softmax_stay_whole():
    check_one_kernel(lambda x: x.softmax(-1), torch.randn(3, 50257))


def test_a_long_row_of_a_softmax_waits_in_its_result():
    fn, x = lambda x: x.softmax(-1), torch.randn(4, 5003)
    check_one_kernel(fn, x)
    assert "&local0[" not in tilestitch.explain(fn, x).kernels[0].source


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: x.add_(y.softmax(-1)),
        lambda x, y: x.copy_((x * y).softmax(-1)),
        lambda x, y: (x.softmax(-1).flip(-1), y),
        lambda x, y: (x.softmax(-1) * y.softmax(-1), y.softmax(-1).half()),
    ],
)
def test_a_long_row_is_not_overwritten_before_its_last_use(fn):
    check(fn, lambda: (torch.randn(4, 5003), torch.randn(4, 5003)))


def test_a_shared_kernel_does_not_overwrite_the_input_that_it_updates():
    def fn(x, y, z):
        return *(z[k] + y[k].softmax(-1) for k in (1, 2, 3)), x.add_(y[0].softmax(-1))

    check(fn, lambda: (torch.randn(4, 5003), torch.randn(4, 4, 5003), torch.randn(4, 4, 5003)))


def test_a_costly_value_that_is_rolled_by_one_is_computed_once():
    def fn(x):
        y = x.tanh()
        return torch.cat([y[:, -1:], y[:, :-1]], 1)

    kernels = tilestitch.explain(fn, torch.randn(30, 100)).kernels
    assert sum(it.source.count("tanh(") for it in kernels) == 1


@pytest.mark.parametrize(
    "fn", [lambda x: x.flatten(1).T.sum(0), lambda x: x.permute(1, 2, 0).reshape(-1, 3).sum(0)]
)
def test_a_split_sum_of_planes_reads_along_them(fn):
    x = whole_numbers(3, 300, 400)
    assert_close(compiled(fn)(x), fn(x))
    assert "load_spaced" not in tilestitch.explain(fn, x).kernels[0].source


@pytest.mark.parametrize("shape", [(70001, 3), (2, 40003, 8), (1, 200003, 1)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_split_sum_with_a_remainder_stores_none_of_its_terms(shape, dynamic):
    def fn(x):
        return (x * x).sum(-2)

    x = whole_numbers(*shape)
    fast = compiled(fn, dynamic=dynamic)
    assert_close(fast(x), fn(x))
    with tilestitch.Profile() as profile:
        fast(x)
    assert sum(it.bytes for it in profile.kernels) < 1.2 * x.nbytes


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_scan_of_an_image_with_its_channels_last_reads_whole_vectors(axis):
    x = whole_numbers(2, 32, 20, 24).to(memory_format=torch.channels_last)
    fast = compiled(torch.cumsum)
    assert_close(fast(x, axis), x.cumsum(axis), exact=True)
    kernels = tilestitch.explain(lambda it: it.cumsum(axis), x).kernels
    assert not any("load_spaced" in it.source for it in kernels)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_takes_what_follows_it(axis):
    check_one_kernel(lambda x, y: (x.cumsum(axis) * y).relu(), *whole_numbers(2, 37, 70))


def test_a_scan_of_one_number_looks_up_a_new_place_in_each_lane():
    def fn(step, table):
        return table[step.expand(3, 50).cumsum(1)]

    check(fn, lambda: (torch.tensor([[1], [2], [0]]), torch.randn(101)), exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, long(torch.int64)])
def test_a_scatter_writes_straight_into_its_result(dtype):
    base, terms = whole_numbers(2, 6, 45, dtype=dtype)
    places = torch.randint(5, (6, 45))
    check_one_kernel(lambda x, i, y: x.scatter_add(1, i, y).flatten(), base, places, terms)


def test_a_scatter_that_is_returned_and_read_gives_both():
    def fn(x, places):
        moved = x.scatter(0, places, -x)
        return moved, moved.sum(), moved.view(4, 5).t().contiguous()

    check(fn, lambda: (whole_numbers(20), torch.randperm(20)), exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.roll((-3, 50, 1), (2, 3, -2)),
        lambda x: x.roll(7) + x.roll(0, 1),
        lambda x: F.pad(x, (3, 0, 1, 2), "reflect"),
        lambda x: F.pad(x[0], (-2, 36), "reflect"),
        long(lambda x: F.pad(x, (1, 2, 2, -1, 1, 1), "reflect")),
    ],
)
def test_rolls_and_reflections_look_nothing_up(fn, dynamic):
    assert "lookup" not in check_one_kernel(fn, torch.randn(2, 3, 5, 37), dynamic=dynamic)


def test_a_reflection_keeps_channels_last():
    image = torch.randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    check(lambda x: F.pad(x, [1] * 4, "reflect"), lambda: [image])


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [
        (131, 259, torch.float32),
        (1027, 29, torch.bfloat16),
        (7, 2500, torch.float64),
        long(258, 70, torch.bool),
    ],
)
def test_transposed_tiles_have_ragged_edges(rows, columns, dtype):
    x = whole_numbers(columns, rows, dtype=dtype)
    assert "transposed" in check_one_kernel(lambda x: x.t().contiguous(), x, tune="off")


def test_a_sum_that_is_split_twice_stores_none_of_its_terms():
    x, y = whole_numbers(2, 2, 8, 96, 96)
    fast = compiled(lambda x, y: (x - y).abs().sum())
    assert_close(fast(x, y), (x - y).abs().sum(), exact=True)
    with tilestitch.Profile() as profile:
        fast(x, y)
    assert sum(it.bytes for it in profile.kernels) < 2.1 * x.nbytes


@pytest.mark.parametrize(
    ("factor", "dtype", "order", "dynamic"),
    [
        (2, torch.float32, torch.contiguous_format, False),
        (4, torch.bfloat16, torch.contiguous_format, False),
        (2, torch.float64, torch.channels_last, False),
        (2, torch.float32, torch.contiguous_format, True),
    ],
)
def test_enlarging_by_a_power_of_two_looks_nothing_up(factor, dtype, order, dynamic):
    fn = torch.nn.Upsample(scale_factor=factor, mode="nearest-exact" if factor == 4 else "nearest")
    x = torch.randn(2, 5, 7, 21).to(dtype).contiguous(memory_format=order)
    kernels = check_one_kernel(fn, x, dynamic=dynamic)
    assert dynamic or "lookup" not in kernels


def test_repeated_elements_may_start_anywhere_in_a_vector():
    def fn(x, y):
        return torch.cat([y, x.repeat_interleave(4, 1)], 1), torch.cat(
            [x.repeat_interleave(2, 1), y], 1
        )

    check(fn, lambda: (torch.randn(3, 37), torch.randn(3, 6)), exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.uint8])
@pytest.mark.parametrize("mode", ["constant", "replicate"])
def test_padding_of_any_width_of_element(mode, dtype):
    check(
        lambda x: F.pad(x, (3, 2, 0, 1), mode),
        lambda: (whole_numbers(2, 3, 4, 29).abs().to(dtype),),
        exact=True,
    )


def test_a_bad_row_of_a_table_is_reported():
    fast, table = compiled(F.embedding), torch.randn(10, 40)
    assert_close(fast(torch.tensor([9, 0]), table), table[[9, 0]], exact=True)
    for bad in (10, -1):
        with pytest.raises(IndexError, match=str(bad)):
            fast(torch.tensor([3, bad]), table)


@torch.no_grad()
def test_the_phases_of_a_transposed_convolution_leave_through_a_tiled_transposition():
    layer, x = torch.nn.ConvTranspose2d(16, 32, 2, 2), torch.randn(2, 16, 16, 16)
    fast = compiled(layer, tune="off")
    assert_close(fast(x), layer(x))
    assert "transposed=" in tilestitch.explain(layer, x, options={"tune": "off"}).kernels[-1].config
