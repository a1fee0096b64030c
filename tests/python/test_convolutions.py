"""Convolutions, pooling and their gradients: their values, and the kernels that compute them."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilestitch


def compiled(fn, dynamic=False, **options):
    torch._dynamo.reset()
    options = {"fallback": "error", "tune": "off", **options}
    return torch.compile(fn, backend="tilestitch", fullgraph=True, dynamic=dynamic, options=options)


def with_gradients(net, call, x):
    x = x.detach().requires_grad_()
    y = call(x)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).reshape(y.shape)
    return y, *torch.autograd.grad((y * weights).sum(), [x, *net.parameters()])


def assert_near(results, expected):
    for result, right in zip(results, expected, strict=True):
        torch.testing.assert_close(
            result, right, rtol=0, atol=2e-5 * float(right.detach().abs().max())
        )


def random_convolution(seed):
    draw = random.Random(seed)
    axes = draw.choice([1, 2, 2, 2, 3])

    def each(*choices):
        return [draw.choice(choices) for _ in range(axes)]

    groups, inputs, outputs = draw.choice(
        [
            (1, 3, 20),
            (1, 16, 24),
            (1, 40, 5),
            (2, 18, 16),
            (4, 2, 3),
            (19, 1, 1),
            (32, 1, 1),
            (6, 1, 2),
        ]
    )
    window, steps, dilation = (
        each(1, 2, 3, 3, 5 if axes < 3 else 2),
        each(1, 1, 2, 2, 3),
        each(1, 1, 1, 2),
    )
    settings = {"stride": steps, "padding": each(0, 1, 2), "dilation": dilation, "groups": groups}
    kind = f"Conv{axes}d"
    if draw.random() < 0.35:
        kind = f"ConvTranspose{axes}d"
        settings["output_padding"] = [
            draw.randrange(max(it)) for it in zip(steps, dilation, strict=True)
        ]
    net = getattr(nn, kind)(groups * inputs, groups * outputs, window, **settings)
    plane = [
        (k - 1) * d + draw.choice([5, 8, 37] if axes < 3 else [5])
        for k, d in zip(window, dilation, strict=True)
    ]
    x = torch.randn(draw.choice([1, 2, 3]), groups * inputs, *plane)
    if draw.random() < 0.4:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return net, x, draw.random() < 0.2


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(it, marks=pytest.mark.long) for it in range(16, 160))]
)
def test_random_convolutions_and_their_gradients(seed):
    torch.manual_seed(seed)
    net, x, dynamic = random_convolution(seed)
    results = with_gradients(net, compiled(net, dynamic), x)
    expected = with_gradients(net.double(), net, x.double())
    assert_near(results, [it.float() for it in expected])


def kernels_of(call):
    call()
    with tilestitch.Profile() as profile:
        call()
    return [it.name for it in profile.kernels]


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, 1, 1),
        nn.GroupNorm(8, 32),
        nn.SiLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(32, 32, 3, 2, 1),
        nn.BatchNorm2d(32),
        nn.Conv2d(32, 32, 3, 1, 1, groups=32),
        nn.AdaptiveAvgPool2d(1),
    )


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_network_trains_with_its_channels_last(dynamic):
    torch.manual_seed(0)
    net, x = small_network(), torch.randn(4, 3, 20, 20)
    net[4].bias = None  # Before a batch norm its gradient would be rounding errors alone.
    call = compiled(net, dynamic)
    assert_near(with_gradients(net, call, x), with_gradients(net, net, x))
    if not dynamic:
        names = kernels_of(lambda: with_gradients(net, call, x))
        assert not [it for it in names if it.startswith("elementwise [4, 32, ")]


def test_saved_images_serve_a_second_backward_pass():
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 4, 1)
    )
    x, weights = torch.randn(3, 3, 6, 7), list(net.parameters())
    expected = torch.autograd.grad(net(x).square().sum(), weights)
    loss = compiled(net)(x).square().sum()
    for retains in (True, False):
        assert_near(torch.autograd.grad(loss, weights, retain_graph=retains), expected)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_a_stencil_pads_its_own_image(layout):
    x = torch.randn(2, 24, 37, 41).contiguous(memory_format=layout)
    x[0, 3, 0, 0], x[1, 5, 20, 40] = float("nan"), float("inf")
    for net in nn.Conv2d(24, 24, 5, 2, 2, groups=24), nn.MaxPool2d(3, 2, 1):
        call = compiled(net)
        torch.testing.assert_close(call(x), net(x), equal_nan=True)
        names = kernels_of(lambda call=call: call(x))
        assert sum("stencil=" in it for it in names) == 1
        assert not [it for it in names if "select" in it and "stencil=" not in it]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("window", [3, (1, 3)])
@torch.no_grad()
def test_frozen_groups_of_a_wide_image(layout, window):
    net = nn.Sequential(nn.Conv2d(256, 128, window, padding=1, groups=4), nn.ReLU())
    x = torch.randn(2, 256, 27, 30).contiguous(memory_format=layout)
    call = compiled(net, freeze=True)
    assert_near([call(x)], [net(x)])
    assert any("[36, 4, " in it for it in kernels_of(lambda: call(x))) == (window == 3)


@torch.no_grad()
def test_a_transposed_convolution_multiplies_no_infinity_by_a_tap_that_is_not_there():
    x, weight = torch.rand(1, 16, 6, 6), torch.rand(16, 16, 3, 3) + 0.1
    x[0, 0, 2, 3] = float("inf")
    result = compiled(F.conv_transpose2d)(x, weight, stride=2, padding=1, output_padding=1)
    assert result.isinf().sum() == 16 * 9
    assert not result.isnan().any()
