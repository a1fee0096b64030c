"""Convolutions, pooling and resizing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch.nn.functional as F
from torch import nn

from surveying.dice import Dice, Problem, Shape


@dataclass(frozen=True)
class _Convolution:
    shape: Shape
    outputs: int
    window: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    is_transposed: bool = False

    def multiplications(self) -> float:
        taps = self.window if self.is_transposed else self.window / self.stride
        return math.prod(self.shape) * self.outputs / self.groups * taps ** (len(self.shape) - 2)

    def layer(self, bias: bool) -> nn.Module:
        kind: Callable[..., nn.Module] = nn.Conv1d if len(self.shape) == 3 else nn.Conv2d
        if self.is_transposed:
            kind = nn.ConvTranspose1d if len(self.shape) == 3 else nn.ConvTranspose2d
        padding = (self.dilation * (self.window - 1) + 2 - self.stride) // 2
        sizes = (self.shape[1], self.outputs, self.window, self.stride, max(padding, 0))
        return kind(*sizes, groups=self.groups, dilation=self.dilation, bias=bias)


def _convolution(dice: Dice, draw: Callable[[], _Convolution], most: float = 1e9) -> Problem:
    it = dice.sized(draw, _Convolution.multiplications, most)
    (name, act), is_normed = dice.activation(0.7), dice.chance(0.5)
    norm = (nn.BatchNorm1d if len(it.shape) == 3 else nn.BatchNorm2d)(it.outputs)
    layer = nn.Sequential(it.layer(bias=False), norm) if is_normed else it.layer(bias=True)
    settings = {"stride": it.stride, "groups": it.groups, "dilation": it.dilation}
    words = [f"to {it.outputs} window {it.window}"]
    words += [f"{key} {value}" for key, value in settings.items() if value > 1]
    words += ["transposed" * it.is_transposed, "norm" * is_normed, name]
    return Problem(
        " ".join(words), lambda m, x: act(m(x)), dice.laid_out(it.shape), layers=(layer,)
    )


def dense(dice: Dice) -> Problem:
    window, stride = dice.pick(1, 1, 3, 3, 3, 5), dice.pick(1, 1, 1, 2)
    dilation = dice.pick(1, 1, 1, 1, 2) if (window, stride) == (3, 1) else 1

    def draw() -> _Convolution:
        shape = (dice.batch(), dice.channels(), *dice.plane())
        return _Convolution(shape, dice.channels(), window, stride, dilation=dilation)

    return _convolution(dice, draw)


def grouped(dice: Dice) -> Problem:
    window, stride = dice.pick(1, 3, 3, 3), dice.pick(1, 1, 2)

    def draw() -> _Convolution:
        groups = dice.pick(2, 3, 4, 8, 13, 16, 32)
        channels = groups * dice.pick(4, 8, 16, 24, 32, 64)
        shape = (dice.batch(), channels, *dice.plane())
        return _Convolution(shape, channels, window, stride, groups)

    return _convolution(dice, draw, 5e8)


def depthwise(dice: Dice) -> Problem:
    window, stride = dice.pick(3, 3, 3, 5, 5, 7), dice.pick(1, 1, 2)

    def draw() -> _Convolution:
        channels = dice.channels()
        shape = (dice.batch(), channels, *dice.plane())
        return _Convolution(shape, channels, window, stride, channels)

    return _convolution(dice, draw, 3e6 * (window / stride) ** 2)


def first_layer(dice: Dice) -> Problem:
    window, stride = dice.pick((3, 1), (3, 2), (3, 2), (5, 1), (7, 2), (4, 4), (14, 14), (16, 16))

    def draw() -> _Convolution:
        side = dice.pick(28, 32, 96, 128, 224, 224, 299, 384)
        outputs = dice.pick(192, 384, 768) if stride > 4 else dice.pick(16, 24, 32, 64, 96)
        shape = (dice.batch(), dice.pick(1, 3, 3, 3, 4), side, side)
        return _Convolution(shape, outputs, window, stride)

    return _convolution(dice, draw, 3e8)


def transposed(dice: Dice) -> Problem:
    window, stride = dice.pick((2, 2), (3, 2), (4, 2), (4, 2), (3, 1))

    def draw() -> _Convolution:
        shape = (dice.batch(), dice.channels(), *dice.plane())
        outputs = 3 if dice.chance(0.1) else dice.channels()
        return _Convolution(shape, outputs, window, stride, is_transposed=True)

    return _convolution(dice, draw)


def one_dimensional(dice: Dice) -> Problem:
    kind = dice.pick("dense", "dense", "dilated", "depthwise", "waveform", "transposed")

    def draw() -> _Convolution:
        batch, channels, length = shape = (dice.batch(), dice.channels(), dice.length(4096))
        outputs = dice.channels()
        return {
            "dense": _Convolution(shape, outputs, dice.pick(1, 3, 5, 9), dice.pick(1, 1, 2)),
            "dilated": _Convolution(shape, channels, dice.pick(3, 7), dilation=dice.pick(3, 5)),
            "depthwise": _Convolution(shape, channels, dice.pick(4, 15, 31), groups=channels),
            "waveform": _Convolution((batch, 1, 16 * length), outputs, 10, 5),
            "transposed": _Convolution(shape, outputs, 16, 8, is_transposed=True),
        }[kind]

    return _convolution(dice, draw, 3e7 if kind in ("depthwise", "waveform") else 1e9)


def pooling(dice: Dice) -> Problem:
    window = dice.pick((2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
    side, text = dice.pick(1, 1, 2, 7), "window {} stride {} padding {}".format(*window)
    layers: dict[str, nn.Module] = {
        f"max {text}": nn.MaxPool2d(*window),
        f"average {text}": nn.AvgPool2d(*window),
        f"adaptive to {side}": nn.AdaptiveAvgPool2d(side),
    }
    kind, layer = dice.one_of(layers)
    return Problem(kind, lambda m, x: m(x), dice.image(), layers=(layer,))


def resizing(dice: Dice) -> Problem:
    mode = dice.pick("nearest", "nearest", "bilinear", "bilinear", "bicubic")
    factor = dice.pick(2, 2, 2, 4, 0.5, 1.37)

    def draw() -> Shape:
        return dice.batch(), 3 if dice.chance(0.2) else dice.channels(), *dice.plane()

    shape = dice.sizes(draw, 4e6 / max(factor, 1) ** 2)
    size = [int(side * factor) for side in shape[2:]]
    return Problem(
        f"{mode} by {factor}", lambda x: F.interpolate(x, size, mode=mode), dice.laid_out(shape)
    )
