"""What PyTorch's users rely on: its switches, its views, its errors and its allocator."""

import pytest
import torch

import tilestitch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch needs a real GPU")


def compiled(fn):
    return torch.compile(fn, backend="tilestitch", options={"fallback": "error"})


@pytest.fixture
def _restore_determinism():
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_restore_determinism")
def test_deterministic_algorithms_add_in_order_and_measure_nothing(device, monkeypatch):
    monkeypatch.delenv("TILESTITCH_TUNE")

    def fn(total, ids, terms):
        return total.index_add(0, ids, terms)

    arguments = torch.zeros(3, 4), torch.randint(3, (2000,)), torch.randn(2000, 4)
    there = [it.to(device) for it in arguments]
    fast = compiled(fn)
    fast(*there)
    torch.use_deterministic_algorithms(True)
    assert torch.equal(fast(*there).cpu(), fn(*arguments))
    square = torch.ones(32, 32, device=device)
    assert tilestitch.explain(torch.mm, square, square).kernels[0].configs_measured == 0


def test_views_need_not_be_aligned_or_dense(device):
    def fn(x, y):
        x += y.t()
        return x.sum(1)

    ours, y = torch.randn(9, 10, device=device), torch.randn(17, 8, device=device)[1::2]
    theirs = ours.clone()
    results = compiled(fn)(ours[1:, 1:9], y), fn(theirs[1:, 1:9], y)
    torch.testing.assert_close((results[0], ours), (results[1], theirs))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x, at: x[at], "index -7"),
        (lambda x, at: x.index_put((at,), x[:2], accumulate=True), "index -7"),
        (lambda x, at: x[:2] // (at + 7), "division by zero"),
    ],
)
def test_a_fault_is_an_exception_after_which_the_gpu_works(device, fn, message):
    x, good, bad = (torch.tensor(it, device=device) for it in ([5, 6, 7], [2, 0], [2, -7]))
    fast = compiled(fn)
    with pytest.raises(tilestitch.UserError, match=message):
        fast(x, bad)
    assert torch.equal(fast(x, good), fn(x, good))


@needs_gpu
def test_results_and_temporaries_are_pytorchs_memory():
    fast, x = compiled(lambda x: x.softmax(1).sum(0)), torch.randn(512, 1024, device="cuda")
    fast(x)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = fast(x)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert torch.cuda.memory_allocated() == before + result.nbytes
    del result
    assert torch.cuda.memory_allocated() == before
