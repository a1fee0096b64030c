"""The backward pass sees the random numbers that the forward pass drew, however little is saved."""

import functools

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiled
from torch.utils.checkpoint import checkpoint


@torch.library.custom_op("tilestitch_test::noise", mutates_args=[])
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


@torch.library.custom_op(
    "tilestitch_test::tagged_noise", mutates_args=[], tags=[torch.Tag.nondeterministic_seeded]
)
def tagged_noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


@torch.library.custom_op("tilestitch_test::repeated", mutates_args=[])
def repeated(x: torch.Tensor) -> torch.Tensor:
    return x.repeat(100)


noise.register_fake(torch.empty_like)
tagged_noise.register_fake(torch.empty_like)
repeated.register_fake(lambda x: x.new_empty(len(x) * 100))
repeated.register_autograd(lambda _, gradient: gradient.view(100, -1).sum(0))


def draws(x):
    """Each result is x times its own gradient."""
    plain = x.detach()
    factors = [
        torch.rand_like(plain),
        torch.randn_like(plain),
        torch.randint_like(plain, 9),
        torch.bernoulli(plain / 2),
        torch.normal(plain, plain),
        plain.clone().uniform_(),
        plain.clone().exponential_(),
        torch.randperm(len(x)),
        torch.poisson(plain),
        torch.multinomial(plain, len(x)),
        tagged_noise(plain),
    ]
    return F.dropout(x, 0.5), -F.rrelu(-x, training=True), *[x * it for it in factors]


def check_gradient(fn, **options):
    x = torch.ones(64, requires_grad=True)
    y = compiled(lambda x: sum(fn(x)), **options)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach())
    assert y.std() > 0


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize("budget", [0.0, 0.01, 1.0])
def test_no_operator_draws_again(budget, is_checkpointed):
    fn = functools.partial(checkpoint, draws, use_reentrant=False) if is_checkpointed else draws
    with torch._functorch.config.patch(activation_memory_budget=budget):
        check_gradient(fn, fallback="allow")


def test_a_budget_saves_the_result_of_a_custom_operator():
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        check_gradient(lambda x: [x * noise(x.detach())], fallback="allow")


def test_a_checkpoint_frees_the_result_of_a_custom_operator():
    def fn(x):
        return checkpoint(lambda x: repeated(x).sin().sum(), x, use_reentrant=False)

    x = torch.randn(8, requires_grad=True)
    y = compiled(fn, fallback="allow")(x)
    assert [it.numel() for it in y.grad_fn.saved_tensors] == [8]
    assert_close(torch.autograd.grad(y, x)[0], torch.autograd.grad(fn(x), x)[0])


def test_a_budget_for_a_region_draws_nothing_again():
    def fn(x):
        return F.dropout(x, 0.5) * torch.rand_like(x)

    def budgeted(x):
        with torch.autograd.graph.region_activation_memory_budget(0.0):
            return fn(x)

    x = torch.ones(64, requires_grad=True)
    y = compiled(budgeted)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach())


def test_the_last_draw_of_a_checkpoint_is_kept_for_the_next():
    def fn(x):
        factor = checkpoint(lambda x: torch.rand_like(x), x, use_reentrant=False)
        return [checkpoint(torch.mul, x, factor, use_reentrant=False)]

    with torch._functorch.config.patch(activation_memory_budget=0.0):
        check_gradient(fn, fallback="allow")


def test_a_budget_of_zero_saves_only_the_input_and_the_mask():
    x = torch.ones(64, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        y = compiled(lambda x: F.dropout((x.sin().view(8, 8) @ x.view(8, 8)).sin(), 0.5))(x)
    saved = [it.dtype for it in y.grad_fn.saved_tensors if it.numel() == 64]
    assert saved == [torch.float32, torch.bool]


def test_a_branch_that_draws_is_not_differentiated():
    def fn(x):
        return torch.cond(x.sum() > 0, lambda x: F.dropout(x, 0.5), lambda x: x * 2, (x,))

    with pytest.raises(Exception, match="draw them outside its body"):
        compiled(fn, fallback="allow")(torch.ones(64, requires_grad=True))


def test_a_branch_with_a_random_operator_out_of_training_is_differentiated():
    def fn(x):
        return torch.cond(x.sum() > 0, lambda x: F.rrelu(x) * x, lambda x: x * 2, (x,))

    x = torch.linspace(-1, 2, 9, requires_grad=True)
    results = compiled(fn, fallback="allow")(x), F.rrelu(x) * x
    assert_close(*[torch.autograd.grad(it.sum(), x)[0] for it in results])
