"""Operators whose decompositions in PyTorch differ from its eager kernels."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, check, compiled, long

import tilestitch

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("mode", "dynamic"), [("bilinear", True), ("nearest", False), ("bicubic", False)]
)
def test_sampling_with_numbers_that_are_not_finite(mode, dynamic):
    def arguments():
        image, grid = torch.randn(2, 3, 4, 5), torch.randn(2, 6, 7, 2)
        image[0, 0, 0, 0] = NAN
        grid[1, 0, :4, 0] = torch.tensor([NAN, INF, -INF, 1001.25])
        return image, grid

    def sample(image, grid):
        ways = [("zeros", False), ("border", True), ("reflection", False), ("reflection", True)]
        return [F.grid_sample(image, grid, mode, *it) for it in ways]

    check(sample, arguments, dynamic=dynamic)


class Enlarge(torch.nn.Module):
    def forward(self, x):
        return F.interpolate(x, (7, 9), mode="bilinear")


@pytest.mark.parametrize("dynamic", [long(False), True])
def test_a_scale_that_keeps_or_doubles_a_size(dynamic):
    def fn(images):
        ways = [("bilinear", 1.05), ("nearest", 1.05), ("nearest", 2.05)]
        return [F.interpolate(images, scale_factor=scale, mode=mode) for mode, scale in ways]

    fast = compiled(fn, dynamic=dynamic)
    # At 1.05, the height and the width of a result add up to 128 for 113, and to 129 for 114.
    batches = [torch.randn(2, 4, 10, width) for width in (12, 113, 114)]
    for images in (*batches, batches[-1].contiguous(memory_format=torch.channels_last)):
        assert_close(fast(images), fn(images))


def test_interpolation_keeps_an_infinity(tmp_path):
    x = torch.randn(1, 2, 4, 5)
    x[0, 0, 2, 2] = -INF
    expected = Enlarge()(x)
    assert expected.isinf().any()
    assert_close(compiled(Enlarge())(x), expected)
    tilestitch.export(Enlarge(), (x,), tmp_path / "a.tsg")
    assert_close(torch.from_dlpack(tilestitch.load(tmp_path / "a.tsg")(x)[0]), expected)
    sharded = tilestitch.spmd(Enlarge(), tilestitch.Mesh(1))
    assert_close(torch.from_dlpack(sharded(x).full()), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gradients_at_nan_and_at_a_threshold(dtype):
    def each(x):
        zeros = torch.zeros_like(x[0])
        return torch.stack(
            [
                F.elu(x[0]),
                F.hardswish(x[1]),
                F.hardtanh(x[2], -0.3, 0.3),
                F.threshold(x[3], 0.3, 5),
                F.smooth_l1_loss(x[4], zeros, reduction="none", beta=0.3),
            ]
        )

    x = torch.tensor([NAN, 0.3, -0.3, INF, -INF, 3, -3, 0], dtype=dtype).repeat(5, 8)
    x.requires_grad_()
    ours, eagers = (torch.autograd.grad(it(x).sum(), x)[0] for it in (compiled(each), each))
    torch.testing.assert_close(ours, eagers, equal_nan=True)


@pytest.mark.parametrize("shape", [(5,), (4, 5), (4, 5, 2, 3)])
def test_a_cotangent_that_is_not_finite_reaches_only_the_target(shape):
    x, weight = torch.randn(shape, requires_grad=True), torch.rand(5)
    target = torch.randint(5, (*shape[:1], *shape[2:]) if len(shape) > 1 else ())

    def loss(x):
        return F.nll_loss(x, target, weight, ignore_index=2)

    for cotangent in (torch.tensor(INF), torch.tensor(0.5)):
        assert_close(*[torch.autograd.grad(it(x), x, cotangent) for it in (compiled(loss), loss)])


def test_results_have_eagers_strides():
    norm = torch.nn.BatchNorm1d(4).eval().requires_grad_(False)

    def fn(image, rows):
        return (
            F.channel_shuffle(image, 2),
            F.logsigmoid(image),
            torch.xlogy(image, torch.ones(image.shape)),
            norm(rows),
            F.interpolate(rows, scale_factor=2),
            torch.view_copy(rows, [-1]),
        )

    def arguments():
        image = torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last)
        return image, torch.randn(2, 6, 4).transpose(1, 2)

    check(fn, arguments)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False)])
@torch.no_grad()
def test_norms_stay_whole_in_inference(dtype, dynamic):
    def fn(x, weight, bias):
        return (
            F.batch_norm(x, bias, weight.abs(), weight, bias),
            F.batch_norm(x[:, :, 0, 0].contiguous(), bias, weight.abs()),
            F.group_norm(x, 2, weight, bias),
            F.group_norm(x, 3, None, bias),
        )

    seen = set()
    fast = compiled(fn, dynamic=dynamic, lower_operator=lambda it: seen.add(str(it.target)) or True)
    x, weight, bias = (torch.randn(it, dtype=dtype) for it in [(2, 6, 4, 5), 6, 6])
    for image in (x, x.contiguous(memory_format=torch.channels_last)):
        ours, eagers = fast(image, weight, bias), fn(image, weight, bias)
        torch.testing.assert_close(ours, eagers, check_stride=True)
    assert {"aten.native_group_norm.default"} < {it for it in seen if "norm" in it}
    assert "aten.rsqrt.default" not in seen


@pytest.mark.long
def test_a_slice_of_the_audit():
    script = Path(__file__).parents[2] / "scripts" / "operators.py"
    command = [sys.executable, str(script), "--decompositions", "--slice=150", "--dtype=bfloat16"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
