"""Sizes, numbers and branches that depend on data."""

import pytest
import torch
from helpers import assert_close, check, compiled, layout, whole_numbers

import tilestitch


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x.nonzero(), torch.where(x > 0), x.masked_select(x[0] > 0)),
        lambda x: (x[x > 0].exp().sum(), x[x[:, 0] > 0] @ x.t(), x[:, x[1] > 0][1:, 1:]),
        lambda x: x.index_put((x > 0,), x[x > 0].cumsum(0)),
        lambda x: x.masked_scatter(x > 0, x.t() * 2),
        lambda x: x.repeat_interleave(x[:, 0].long().abs(), 0),
        lambda x: (x * x[0, 0].item(), x.long().sum().item() - 3, (x.sum() > 0).item()),
        lambda x: x[: x[0, 0].long().item()] + 1,
        lambda x: x[x[0, 0].long().item() // 3],
    ],
)
def test_one_program_serves_all_data(fn, dynamic):
    fast = compiled(fn, dynamic=dynamic)
    for x in (whole_numbers(5, 7), whole_numbers(5, 7), torch.zeros(5, 7), -torch.ones(5, 7)):
        assert_close(fast(x), fn(x))
        assert layout(fast(x)) == layout(fn(x))


def test_what_the_data_does_not_allow_raises():
    first = compiled(lambda x: x[x > 0][0] * 2)
    with pytest.raises(RuntimeError):
        first(-torch.ones(3))
    assert first(torch.tensor([-1.0, 4, 5])) == 8
    pick = compiled(lambda x, i: x[i.item()] * 2)
    for index in (3, -4):
        with pytest.raises((RuntimeError, IndexError)):
            pick(torch.ones(3), torch.tensor(index))

    def checked(x):
        torch._assert_async(x.sum() > 0, "the sum must be positive")
        return x.log()

    with pytest.raises(tilestitch.UserError, match="must be positive"):
        compiled(checked)(-torch.ones(2))


@pytest.mark.parametrize("dynamic", [False, True])
def test_cond_and_while_loop(dynamic):
    def fn(x, weight):
        def grow(count, y):
            y = torch.cond(count % 2 == 0, lambda y: y @ weight.t(), lambda y: y + x, (y,))
            return count + 1, y

        start = (torch.zeros((), dtype=torch.long), x.clone())
        return torch.while_loop(lambda count, y: count < x[0, 0], grow, start)

    fast = compiled(fn, dynamic=dynamic)
    for turns in (3, 0, 4):
        x, weight = whole_numbers(turns + 2, 7), whole_numbers(7, 7)
        x[0, 0] = turns
        count, y = torch.tensor(0), x
        for _ in range(turns):
            count, y = count + 1, y @ weight.t() if count % 2 == 0 else y + x
        assert_close(fast(x, weight), (count, y), exact=True)


def test_gradients_pass_through_masks_and_cond():
    def fn(x):
        return x[x > 0].square().sum() + torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).sum()

    x = torch.randn(4, 5, requires_grad=True)
    expected = torch.where(x > 0, 2 * x, 0) + (x.cos() if x.sum() > 0 else -x.sin())
    assert_close(torch.autograd.grad(compiled(fn)(x), x)[0], expected)


def test_sorting_and_running_extremes():
    def fn(x):
        return (
            x.sort(dim=1, stable=True, descending=True),
            x.topk(3, 0).values,
            x.cummax(1),
            x.cummin(0),
        )

    def arguments():
        x = whole_numbers(6, 300)
        x[torch.rand(x.shape) < 0.01] = float("nan")
        return (x,)

    check(fn, arguments, exact=True)


def test_one_selected_value_fills_a_whole_mask():
    fast = compiled(lambda x, y: x.index_put((x > 0,), y[y > 0]))
    x = torch.tensor([1.0, -1, 1])
    assert fast(x, torch.tensor([5.0, -1, -1])).tolist() == [5, -1, 5]
    assert fast(x, torch.tensor([5.0, -1, 6])).tolist() == [5, -1, 6]
    with pytest.raises(tilestitch.UserError, match="number of values"):
        fast(x, torch.ones(3))


@pytest.mark.parametrize(
    ("fn", "good", "bad", "message"),
    [
        (lambda x: x[x > 0].max(), 1, -1, "zero elements"),
        (lambda x: x[x > 0].argmin(), 1, -1, "assertion failed"),
        (lambda x: x ** x[0].item(), 2, -1, "negative powers"),
        (lambda x: x * (x[0].item() * x[1].item() / 7), 7, 10**10, "64 bits"),
        (lambda x: x * 0 + x[0].item(), -5, -(2**63), "negative"),
    ],
)
def test_a_number_that_does_not_fit_raises(fn, good, bad, message):
    fast = compiled(fn)
    assert_close(fast(torch.tensor([good] * 2)), fn(torch.tensor([good] * 2)))
    with pytest.raises(tilestitch.UserError, match=message):
        fast(torch.tensor([bad] * 2))
