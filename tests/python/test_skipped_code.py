"""``explain`` tells of the code that Dynamo never hands to a back end."""

import pytest
import torch
from torch import nn

import tilestitch

REMEDY = "torch._dynamo.config.allow_rnn = True"


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.LSTM(4, 4)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)[0]
        return x + 1


@pytest.fixture(autouse=True)
def _dynamos_default():
    with torch._dynamo.config.patch(allow_rnn=False), torch.no_grad():
        yield


@pytest.mark.parametrize(
    "wrap", [lambda it: it, lambda it: it.forward, lambda it: nn.Sequential(nn.ReLU(), it)]
)
def test_a_whole_lstm_is_named_with_the_remedy(wrap):
    explanation = tilestitch.explain(wrap(nn.LSTM(4, 4)), torch.ones(3, 2, 4))
    (only,) = explanation.breaks
    assert REMEDY in only.reason
    assert "_dynamo" not in only.origin.location
    assert str(explanation).startswith("no graph was captured")


def test_a_function_that_dynamo_has_given_up_on_is_named_each_time():
    model, x = Stacked(), torch.ones(3, 2, 4)
    torch.compile(model, backend="tilestitch", options={"fallback": "error"})(x)
    for _ in range(2):
        (only,) = tilestitch.explain(model, x).breaks
        assert REMEDY in only.reason
        assert only.reason.endswith("skips all of forward()")
        assert only.origin.location == f"{__file__}:{Stacked.forward.__code__.co_firstlineno + 2}"
    assert not tilestitch.explain(lambda x: x + 1, x).breaks

    with torch._dynamo.config.patch(allow_rnn=True):
        mended = tilestitch.explain(model, x)
    assert mended.kernels
    assert not mended.breaks


def test_a_skipped_function_is_named_although_what_it_calls_is_compiled():
    def step(x):
        return x + 1

    def count_up(x):
        for _ in range(2):
            x = step(x) if x.sum() > 0 else x
        return x

    explanation = tilestitch.explain(count_up, torch.ones(3))
    assert explanation.kernels
    (only,) = explanation.breaks
    assert only.reason.startswith("Data-dependent branching")
    assert only.reason.endswith("skips all of count_up()")


def test_the_recompile_limit_hides_no_function():
    def step(x):
        return x + 1

    fast = torch.compile(step, backend="tilestitch", dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=1):
        fast(torch.ones(3)), fast(torch.ones(4))
    assert tilestitch.explain(step, torch.ones(4)).kernels


def test_without_a_graph_or_a_break_the_likely_causes_are_listed():
    assert "no operation on tensors" in str(tilestitch.explain(lambda x: x, torch.ones(3)))
    model = Stacked()
    del model.layers[0]
    model.compile(backend="tilestitch")
    assert "compile() was called already" in str(tilestitch.explain(model, torch.ones(3)))
