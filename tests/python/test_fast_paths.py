"""Each rewrite that exists for speed: that it happens, and that the answer stays."""

import json
import math
import re
import traceback

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, check, compiled, launched, whole_numbers
from torch import nn

import tilestitch
from tilestitch._torch.running import frozen
from tilestitch._torch.running.program import Program


def has(kernels, pattern):
    """Whether the line of one of the kernels starts so."""
    return re.search(f"^{pattern}", kernels, re.MULTILINE) is not None


def product(freeze):
    return "packed_matmul" if freeze else "matmul"


def largest_copy(kernels, doing="", n0=None):
    """The most elements that an elementwise kernel writes, among those that do this operation."""
    shapes = re.findall(rf"^elementwise (\[.*\]).*{doing}", kernels, re.MULTILINE)
    return max((math.prod(eval(shape, {"n0": n0})) for shape in shapes), default=0)


@pytest.mark.parametrize("queries", [1, 37])
@pytest.mark.parametrize(
    "mask_scores",
    [
        lambda scores, mask: scores,
        lambda scores, mask: scores * 0.3 + mask.float().log(),
        lambda scores, mask: (scores / 4).masked_fill(~mask, -torch.inf),
        lambda scores, mask: torch.where(mask, scores, -1e4),
    ],
)
def test_attention_that_is_spelled_out_is_found(mask_scores, queries):
    def fn(q, k, v, mask):
        return mask_scores(q @ k.transpose(-1, -2), mask).softmax(-1) @ v

    def arguments():
        mask = torch.rand(2, 1, queries, 75) < 0.6
        mask[1, :, 0] = False  # A query that sees nothing.
        k = torch.randn(2, 3, 75, 10)
        k[0, 0, 5], mask[0, :, :, 5] = torch.nan, False
        return torch.randn(2, 3, queries, 10), k, torch.randn(2, 3, 75, 21), mask

    kernels = launched(check, fn, arguments)
    config = "queries=" if queries == 1 else "tile="
    assert has(kernels, rf"attention \[6, {queries}, 21\] depth 10 \({config}")
    assert "matmul" not in kernels


def test_weights_that_are_returned_are_not_fused_away():
    def fn(q, k):
        weights = (q @ k.t()).softmax(-1)
        return weights @ k, weights

    assert "attention" not in launched(check, fn, lambda: (torch.randn(20, 8), torch.randn(30, 8)))


@pytest.mark.parametrize("symbolic", ["nothing", "length", "everything"])
def test_decoding_reads_shared_keys_once(symbolic):
    def fn(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def arguments():
        k, v, mask = *torch.randn(2, 2, 2, 301, 24), torch.randn(2, 6, 1, 301)
        for tensor, axis in [(k, 2), (v, 2), (mask, 3)] if symbolic == "length" else []:
            torch._dynamo.mark_dynamic(tensor, axis)
        return torch.randn(2, 6, 1, 24), k, v, mask

    kernels = launched(check, fn, arguments, dynamic=symbolic == "everything" or None)
    assert has(kernels, r"attention .*\(queries=3,")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 34, 5, 2, 2), nn.BatchNorm2d(34), nn.MaxPool2d(3, 1))
        self.wide = nn.Sequential(nn.Conv2d(34, 34, 3, padding=1), nn.SiLU())
        self.depthwise = nn.Conv2d(34, 34, 3, padding=2, dilation=2, groups=34)
        self.gate = nn.Conv2d(34, 34, 1)
        self.last = nn.Conv2d(68, 70, (3, 2), (3, 4), (0, 1))

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(self.wide(x)) + x
        y = y * self.gate(y.mean((2, 3), keepdim=True)).sigmoid()
        joined = torch.cat([y, x], 1)
        return (
            self.last(joined[:, :, 1:]),
            y.flatten(2).transpose(1, 2),
            F.interpolate(y, scale_factor=2),
        )


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("freeze", [False, True])
def test_convolutions_with_channels_last(freeze, dynamic):
    model = Residual().eval().requires_grad_(False)
    x = torch.randn(2, 3, 33, 41)
    kernels = launched(check, model, lambda: (x,), freeze=freeze, dynamic=dynamic)
    # The channels are the last axis of each product, and of the depthwise convolution.
    assert has(kernels, rf"{product(freeze)} \[.*, 34\] depth 75")
    assert has(kernels, rf"{product(freeze)} \[.*, 70\] depth 408")
    assert has(kernels, r"rows \[.*, 34\] of \[3, 3\], .*mul.*stencil=")
    # Only frozen weights get Winograd's algorithm, which is 36 products for the wide layer.
    assert has(kernels, r"packed_matmul \[36, .*, 34\] depth 34") == freeze
    assert has(kernels, r"matmul \[.*, 34\] depth 306") != freeze


@pytest.mark.parametrize("freeze", [False, True])
def test_images_of_symbolic_size_keep_their_channels_last(freeze):
    model = Residual().eval().requires_grad_(False)
    fast = compiled(model, dynamic=True, freeze=freeze)
    for shape in [(2, 3, 33, 41), (2, 3, 14, 15), (3, 3, 50, 22)]:
        x = torch.randn(shape)
        assert_close(fast(x), model(x))
    assert ("matmul [36, " if freeze else ", 34] depth 306") in launched(fast, x)


def test_a_pooling_turns_a_narrow_image_only_if_others_share_the_transpositions():
    def once(x):
        return F.max_pool2d(x, 3, 2, 1)

    def arguments():
        return (torch.randn(2, 32, 20, 20),)

    assert has(launched(check, once, arguments), r"rows \[64, 10, 10\]")
    assert has(launched(check, lambda x: once(once(x)), arguments), r"rows \[2, 10, 10, 32\]")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_transposes_go_by_tiles(dtype):
    def fn(x, y):
        return torch.where(x != 0, y.transpose(1, 2), x)

    def arguments():
        return whole_numbers(2, 70, 301, dtype=dtype), whole_numbers(2, 301, 70, dtype=dtype)

    assert "transposed" in launched(check, fn, arguments, exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_reductions_with_few_results_are_split(dynamic):
    def fn(x):
        return (
            x.sum(),
            x.amax(0),
            x.t().argmin(1),
            x.view(3, -1).sum(1),
            (x > 8).any(),
            x.long().prod(0),
        )

    kernels = launched(check, fn, lambda: (whole_numbers(80_001, 5),), exact=True, dynamic=dynamic)
    for reduction in ("add", "max", "min", "bit_or", "mul"):
        assert has(kernels, rf"rows \[.*\] of \[64\], reduce-{reduction} ")
    assert has(kernels, r"rows \[3, 64\] of")


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_with_few_rows_or_16_bit_weights(dtype, rows, freeze):
    layer = nn.Linear(50, 384, bias=False, dtype=dtype).requires_grad_(False)
    layer.weight.copy_(whole_numbers(384, 50))
    x = whole_numbers(rows, 50, dtype=dtype)
    kernels = launched(check, layer, lambda: (x,), exact=True, freeze=freeze)
    if rows == 1:  # One kernel sums along the weights as they are.
        assert re.fullmatch(r"rows \[384\] of \[50\].*", kernels)
    else:
        assert has(kernels, rf"{product(freeze)} \[{rows}, 384\]")
    assert largest_copy(kernels, doing="cast") < layer.weight.numel()


@pytest.mark.parametrize("is_training", [False, True])
def test_a_plain_graph_is_called_without_aot_autograds_wrappers(is_training, monkeypatch):
    run, is_wrapped = Program._run, []

    def spy(*arguments):
        is_wrapped.append(any("_aot_autograd" in it.filename for it in traceback.extract_stack()))
        return run(*arguments)

    monkeypatch.setattr(Program, "_run", spy)
    x = torch.ones(3, requires_grad=is_training)
    y = compiled(lambda x: (x * x).sum())(x)
    assert y == 3
    if is_training:
        y.backward()
        assert x.grad.tolist() == [2, 2, 2]
    assert is_wrapped == [False] * (1 + is_training)
    compiled(lambda x: x[1:].cos().add_(x[:1]), dynamic=True)(torch.ones(3))
    compiled(lambda x: x.add_(1) * 2)(torch.ones(3))
    assert not any(is_wrapped)
    compiled(lambda x: (x[1:], x * 2))(torch.ones(3))  # A view of an input needs the wrappers.
    assert is_wrapped[-1]


def test_a_stored_graph_spares_aot_autograd_and_tells_graphs_apart(monkeypatch):
    def run(fn, *args):
        torch._dynamo.reset()
        assert_close(compiled(fn)(*args), fn(*args), exact=True)

    def scaled(factor):
        return lambda x: (x * factor + torch.tensor([1.0, 2, 3])).t()

    x = whole_numbers(3, 3)
    for factor, argument in [(2, x), (3, x), (2, x.t()), (2, x.double()), (2, torch._neg_view(x))]:
        run(scaled(factor), argument)
    with torch.autocast("cpu"):
        run(torch.matmul, x, x)
    run(torch.matmul, x, x)
    monkeypatch.delattr("tilestitch._torch.backend.aot_autograd")
    run(torch.matmul, x, x)


def test_the_profile_counts_launches_and_work():
    fast, x = compiled(lambda x: (x @ x).softmax(-1)), torch.randn(64, 64)
    fast(x)
    with tilestitch.Profile() as profile:
        for _ in range(3):
            fast(x)
    fast(x)
    product, softmax = sorted(profile.kernels, key=lambda kernel: kernel.name)
    assert (product.launches, product.flops) == (3, 3 * 2 * 64**3)
    assert softmax.bytes == 3 * 2 * x.nbytes
    assert len(json.loads(profile.chrome_trace())["traceEvents"]) == 6
    assert product.name in str(profile)


def test_a_frozen_product_of_depth_one():
    layer = nn.Linear(1, 17).requires_grad_(False)
    kernels = launched(check, layer, lambda: (torch.randn(2, 1),), freeze=True)
    assert "packed_matmul [2, 17] depth 1" in kernels


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("depth", [33, 70])
def test_bfloat16_layers(depth, freeze):
    net = nn.Sequential(nn.Conv1d(6, depth, 3, padding=1), nn.Linear(depth, 75)).bfloat16()
    for weight in net.requires_grad_(False).parameters():
        weight.copy_(torch.randint(-1, 2, weight.shape))
    x = whole_numbers(2, 6, depth).bfloat16()
    kernels = launched(check, net, lambda: (x,), exact=True, freeze=freeze)
    assert has(kernels, rf"{product(freeze)} \[{2 * depth}, {depth}\] depth 18")
    # An engine that multiplies in pairs gets an odd depth padded.
    padded = depth + depth % 2 if "depth 18 in bf16" in kernels else depth
    assert has(kernels, rf"{product(freeze)} \[{2 * depth}, 75\] depth {padded}")
    assert not has(kernels, r"elementwise \[.*75.*\], cast")


def test_graphs_share_one_packed_copy_and_drop_it_when_it_is_stale():
    layer = nn.Linear(40, 70).requires_grad_(False)
    fast = compiled(layer, dynamic=False, freeze=True)
    tilestitch.repack()  # What earlier tests have left goes.
    for _ in range(2):
        for weight in layer.parameters():
            weight.copy_(whole_numbers(*weight.shape))
        for graphs, rows in enumerate((3, 9, 20), 1):
            x = whole_numbers(rows, 40)
            # Only the first graph packs, and the others have then let go of the stale copy.
            assert has(launched(fast, x), "elementwise") == (graphs == 1)
            assert sum(len(it._entries) for it in frozen._programs) == graphs
            assert_close(fast(x), layer(x), exact=True)


def masked_attention(q, k, v, mask):
    return (q @ k.transpose(-1, -2) + mask).softmax(-1) @ v


def padded_batch():
    q, k, v = torch.randn(3, 4, 2, 100, 20)
    lengths = torch.tensor([100, 49, 16, 0]).view(4, 1, 1, 1)
    mask = torch.ones(100, 100, dtype=torch.bool).tril() & (torch.arange(100) < lengths)
    return q, k, v, mask.float().log()


def test_keys_that_the_mask_hides_are_skipped():
    q, k, v, mask = padded_batch()
    expected = masked_attention(q, k, v, mask)
    # Whoever computes this hidden key's scores gets infinities, and then NaN.
    k[1, 0, 90] = torch.finfo(k.dtype).max
    assert masked_attention(q, k, v, mask)[1].isnan().any()
    assert_close(compiled(masked_attention)(q, k, v, mask), expected)


@pytest.mark.parametrize("spoiled", ["key", "value"])
def test_a_hidden_nan_still_spoils_the_result(spoiled):
    q, k, v, mask = padded_batch()
    {"key": k, "value": v}[spoiled][1, 0, 90, 19] = torch.nan
    assert has(launched(check, masked_attention, lambda: (q, k, v, mask)), "attention")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("freeze", [False, True])
def test_a_convolution_reads_its_windows_in_place(freeze, dtype):
    layer = nn.Conv2d(6, 21, (4, 3), stride=(2, 3), padding=2, dilation=(2, 1), dtype=dtype)
    for weight in layer.requires_grad_(False).parameters():
        weight.copy_(torch.randint(-1, 2, weight.shape))
    fast = compiled(layer, freeze=freeze)
    for batch in (3, 2, 5):
        x = whole_numbers(batch, 6, 19, 23).sign().to(dtype)
        assert_close(fast(x), layer(x), exact=True)
        kernels, windows, depth = launched(fast, x), batch * 9 * 9, 6 * 4 * 3
        assert has(kernels, rf"{product(freeze)} \[.*, 21\] depth {depth}")
        assert largest_copy(kernels, n0=batch) < windows * depth


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    ("make_layer", "kernel"),
    [
        (lambda: nn.Conv2d(48, 30, 3, padding=1, groups=6), r"{product} \[6, .*, 5\] depth 72"),
        (lambda: nn.Conv2d(48, 800, (3, 2), 3, groups=2), r"{product} \[2, .*, 400\] depth 144"),
        (lambda: nn.Conv2d(48, 16, 1, groups=4), r"{product} \[4, .*, 4\] depth 12"),
        (lambda: nn.Conv2d(48, 48, 5, padding=2, groups=48), r"rows \[.*, 48\] of \[5, 5\]"),
        (lambda: nn.ConvTranspose2d(48, 5, 3, stride=2), r".*matmul .* depth 48"),
        (lambda: nn.AvgPool2d(2, 2, 1), r"rows \[.*, 48\] of \[2, 2\]"),
        (lambda: nn.MaxPool2d(3, 2, 1), r"rows \[.*, 48\] of \[3, 3\]"),
    ],
    ids=["grouped", "strided", "pointwise", "depthwise", "transposed", "average", "max"],
)
def test_grouped_convolutions_and_pooling(make_layer, kernel, freeze):
    layer = make_layer().requires_grad_(False)
    for weight in layer.parameters():
        weight.copy_(whole_numbers(*weight.shape))
    fast = compiled(lambda x: layer(x.permute(0, 3, 1, 2)).relu(), freeze=freeze)
    for batch in (2, 3):
        x = whole_numbers(batch, 11, 21, 48)
        assert_close(fast(x), layer(x.permute(0, 3, 1, 2)).relu(), exact=True)
        assert has(launched(fast, x), kernel.format(product=product(freeze)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_deep_product_is_split(dynamic):
    def fn(a, b):
        return a @ b.t()

    a, b = whole_numbers(5, 9001), whole_numbers(7, 9001)
    fast = compiled(fn)
    for depth in (9001, 8200, 3) if dynamic else (9001,):
        assert_close(fast(a[:, :depth], b[:, :depth]), fn(a[:, :depth], b[:, :depth]), exact=True)
        assert "matmul [64, 5, 7]" in launched(fast, a[:, :depth], b[:, :depth])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_running_sums_go_along_the_vectors(dtype):
    def fn(x):
        return x.cumsum(1), x.cummax(1).values

    x = whole_numbers(3, 1001, dtype=dtype)
    kernels = launched(check, fn, lambda: (x,), exact=True)
    for scan in ("add", "max"):
        assert has(kernels, rf"rows \[3\] of \[1001\],.* reduce-{scan} .*\(along")


def test_a_running_product_keeps_its_order():
    x = torch.tensor([0.0, *[1e200] * 99], dtype=torch.float64)
    assert "reduce-mul (across" in launched(check, lambda x: x.cumprod(0), lambda: (x,), exact=True)


def test_a_weight_that_is_changed_and_wrapped_anew_is_packed_again():
    layer, x = nn.Linear(16, 16, bias=False), whole_numbers(4, 16)
    layer.weight = nn.Parameter(whole_numbers(16, 16), requires_grad=False)
    fast = compiled(layer, freeze=True)
    assert "packed_matmul" in launched(fast, x)
    layer.weight[1].add_(1)
    layer.weight = nn.Parameter(layer.weight.data, requires_grad=False)
    assert_close(fast(x), layer(x), exact=True)


def test_products_whose_symbolic_sizes_are_spelled_differently():
    layer = nn.Linear(80, 3).requires_grad_(False)
    assert "matmul [n0*n1, 3]" in launched(
        check,
        lambda x: layer(x.transpose(1, 2).flatten(2)),
        lambda: (torch.randn(2, 5, 3, 16),),
        dynamic=True,
    )
    q = torch.randn(2, 2, 5, 8)
    kernels = launched(check, lambda q: (q @ q.mT).softmax(-1) @ q, lambda: (q,), dynamic=True)
    assert has(kernels, "attention")


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_damaged_stored_graph_is_made_again(tmp_path, damage):
    def fn(x):
        return x * 3 + 1

    x = whole_numbers(5)
    compiled(fn, cache_dir=tmp_path)(x)
    (entry,) = tmp_path.glob("*.import")
    good = entry.read_bytes()
    middle = len(good) // 2
    rest = bytes([good[middle] ^ 1]) + good[middle + 1 :] if damage == "flip" else b""
    entry.write_bytes(good[:middle] + rest)
    torch._dynamo.reset()
    assert_close(compiled(fn, cache_dir=tmp_path)(x), fn(x), exact=True)
    assert entry.read_bytes() == good
