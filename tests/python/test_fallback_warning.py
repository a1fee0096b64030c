"""What PyTorch runs in a compiled function is named once."""

import torch
from helpers import assert_close, compiled


def warnings_of(caplog):
    return [it.getMessage() for it in caplog.records if it.name == "tilestitch"]


def test_one_warning_names_each_operator_and_the_reason(caplog):
    def fn(x):
        y = torch.special.airy_ai(x) + x.igamma(x)
        return torch.special.airy_ai(y * 0.01)

    fast = compiled(fn, fallback="allow")
    for x in (torch.rand(4), torch.rand(4), torch.rand(5), torch.rand(2, 3)):
        assert_close(fast(x), fn(x))
    (warning,) = warnings_of(caplog)
    assert (
        warning.count("aten.special_airy_ai.default") == warning.count("aten.igamma.default") == 1
    )
    assert f"{__file__}:{fn.__code__.co_firstlineno + 1}: it has no lowering" in warning


def test_scalar_work_and_the_users_own_refusals_get_none(caplog):
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    x = torch.rand(4)
    compiled(lambda x: x * torch.special.airy_ai(x.sum()), fallback="allow")(x)
    compiled(lambda x: x.sin() + 1, fallback="allow", lower_operator=lambda _: False)(x)
    compiled(lambda x: x.sin() + 1, fallback="allow", min_ops=9)(x)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == before + 3
    assert not warnings_of(caplog)
