"""What the compiler does for decoding: long masked caches, and products side by side."""

import pytest
import torch
from helpers import assert_close, compiled, launched
from torch import nn
from torch.nn import functional

import tilestitch

CAPACITY = 700


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def attend(query, keys, values, first, end):
    places = torch.arange(keys.shape[-2])
    mask = ((places >= first) & (places < end))[:, None, None]
    return functional.scaled_dot_product_attention(
        query, keys.to(query.dtype), values.to(query.dtype), mask, enable_gqa=True
    )


def cache(batch=1, width=64, dtype=torch.float32):
    return torch.randn(batch, 6, 1, width), *torch.randn(2, batch, 2, CAPACITY, width).to(dtype)


def spans(*pairs):
    return torch.tensor(pairs).T[..., None].contiguous().unbind()


@pytest.mark.parametrize(
    ("width", "dtype"), [(64, torch.float32), (64, torch.bfloat16), (40, torch.float16)]
)
def test_any_part_of_a_cache_may_be_in_use(width, dtype):
    fast, operands = compiled(attend), cache(2, width, dtype)
    for span in (0, 1), (0, 64), (0, 65), (130, 391), (699, 700), (0, 700), (0, 0):
        arguments = *operands, *spans(span, (3, 300))
        assert_close(fast(*arguments), attend(*arguments))


def test_masked_keys_are_not_read():
    query, keys, values = cache()
    expected = attend(query, keys, values, *spans((128, 320)))
    for it in keys, values:
        it[:, :, :128] = it[:, :, 320:] = torch.nan
    assert_close(compiled(attend)(query, keys, values, *spans((128, 320))), expected)


def test_a_visible_nan_reaches_its_heads_alone():
    query, keys, values = cache()
    keys[0, 0, 200, 5] = torch.nan
    result = compiled(attend)(query, keys, values, *spans((0, 320)))
    assert result[0, :3].isnan().all()
    assert result[0, 3:].isfinite().all()


def test_keys_with_no_weight_may_fill_a_whole_part():
    query, keys, values = cache()
    query[..., 0], keys[:, :, 64:128, 0] = 1, -torch.inf
    arguments = query, keys, values, *spans((0, 200))
    assert_close(compiled(attend)(*arguments), attend(*arguments))


def test_the_lowest_float_hides_keys_only_beside_others():
    def spelled_out(query, keys, values, end):
        mask = torch.where(torch.arange(CAPACITY) < end, 0, torch.finfo(torch.float32).min)
        return (query[:, :2] @ keys.mT / 8 + mask).softmax(-1) @ values

    fast, operands = compiled(spelled_out), cache()
    for end in map(torch.tensor, (0, 1, 333)):
        assert_close(fast(*operands, end), spelled_out(*operands, end))


def test_a_long_context_is_split_and_a_16_bit_one_is_not_copied():
    fast, arguments = compiled(attend), (*cache(dtype=torch.bfloat16), *spans((0, 500)))
    assert "attention [2, 8, 3, 65]" in launched(fast, *arguments)
    with tilestitch.Profile() as profile:
        fast(*arguments)
    assert (
        sum(it.bytes for it in profile.kernels) < 1.5 * 2 * arguments[1].nbytes
    )  # A copy would make 5


def test_a_context_may_grow():
    def unmasked(query, keys, values):
        return functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True)

    fast, (query, keys, values) = compiled(unmasked), cache()
    for length in 2, 3, 63, 64, 257, 700:
        arguments = query, keys[:, :, :length].clone(), values[:, :, :length].clone()
        for it in arguments[1:]:
            torch._dynamo.mark_dynamic(it, 2)
        assert_close(fast(*arguments), unmasked(*arguments))


class Projections(nn.Module):
    def __init__(self, narrow):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(256, it) for it in (256, narrow, narrow))
        self.gate, self.up = nn.Linear(256, 512), nn.Linear(256, 512)

    def forward(self, x):
        query = self.query(x).softmax(-1)
        key, value = self.key(x).tanh(), self.value(x)
        return key, value, functional.silu(self.gate(query)) * self.up(query)


def launches_of(model, rows, folder):
    x = torch.randn(rows, 256)
    assert_close(compiled(model, freeze=True, dump=str(folder))(x), model(x))
    plan = max((it.read_text() for it in folder.rglob("*fuse.txt")), key=len)
    return [it for it in plan.splitlines() if it.startswith("  launch")]


@pytest.mark.parametrize("rows", [1, 8])
def test_products_of_one_activation_are_merged(rows, tmp_path):
    assert sum(" streams=" in it for it in launches_of(Projections(128), rows, tmp_path)) == 2


@pytest.mark.parametrize("rows", [1, 8])
def test_products_that_do_not_fill_their_panels_share_a_round(rows, tmp_path):
    launches = launches_of(Projections(130), rows, tmp_path)
    assert [" joined" in it for it in launches[:4]] == [False, True, True, False]
    assert all(" streams=" in it for it in launches[:3])
