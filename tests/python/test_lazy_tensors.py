"""Zeros that have no memory, and views whose sign or conjugation is still to be applied."""

import pytest
import torch
from helpers import assert_close, compiled

import tilestitch

zeros = torch._efficientzerotensor


@pytest.mark.parametrize("dynamic", [False, True])
def test_zeros_without_memory_are_read_as_zeros(dynamic):
    fast = compiled(lambda x: x.sum(0) + 1, dynamic=dynamic)
    for x in (torch.ones(3, 4), zeros((3, 4)), zeros((4, 8))[1:, ::2], torch.ones(3, 4)):
        assert_close(fast(x), x.clone().sum(0) + 1)


def test_zeros_without_memory_get_a_gradient():
    x = zeros(5).requires_grad_()
    compiled(lambda x: x.exp() * 3)(x).sum().backward()
    assert_close(x.grad, torch.full([5], 3.0))


@pytest.mark.parametrize("dynamic", [False, True])
def test_lazy_tangents(dynamic):
    fast, x = compiled(torch.sin, dynamic=dynamic), torch.randn(5, requires_grad=True)
    for tangent in (torch._neg_view(torch.randn(5)), zeros(5)):
        assert_close(torch.autograd.grad(fast(x), x, tangent)[0], tangent.clone() * x.cos())


def test_the_parts_of_a_conjugate():
    z = torch.randn(6, dtype=torch.complex64)
    assert_close(compiled(lambda x: x + 1)(z.conj().imag), 1 - z.imag)
    fast = compiled(lambda z: (z.imag + 1, z.conj().imag + 1), fallback="allow")
    for it in (z, z.conj()):
        assert_close(fast(it), (1 + it.imag, 1 - it.imag))


def test_an_operator_may_return_a_lazy_tensor_unannounced():
    with torch.library._scoped_library("tilestitch_lazy", "DEF") as library:
        library.define("both(Tensor x) -> (Tensor, Tensor)")
        library.impl("both", lambda x: (torch._neg_view(x.clone()), zeros(x.shape)), "CPU")
        library.impl("both", lambda x: (x.clone(), x.clone()), "Meta")
        fast = compiled(lambda x: torch.add(*torch.ops.tilestitch_lazy.both(x)), fallback="allow")
        assert_close(fast(torch.ones(4)), -torch.ones(4))


def test_a_saved_program_takes_zeros_without_memory(tmp_path):
    tilestitch.export(torch.nn.Sigmoid(), (torch.ones(3),), tmp_path / "a.tsg")
    assert tilestitch.load(tmp_path / "a.tsg")(zeros(3))[0].tolist() == [0.5] * 3


def test_a_tensor_whose_memory_was_freed_is_refused():
    fast, x = compiled(lambda x: x + 1), torch.ones(8)
    fast(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(tilestitch.UserError, match="no memory"):
        fast(x)
