"""What a problem is, and the random choices that the families share."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from racing.workload import Function, Tensors

T = TypeVar("T")
Shape = tuple[int, ...]

ACTIVATIONS: dict[str, Function] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu-tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "hardswish": F.hardswish,
    "relu6": F.relu6,
    "leaky-relu": F.leaky_relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
_WIDTHS = (64, 128, 192, 256, 320, 384, 512, 576, 640, 768, 896, 1024, 1280, 1536, 2048, 3072, 4096)
_CHANNELS = (16, 24, 32, 40, 48, 64, 72, 80, 96, 128, 144, 160, 192, 256, 320, 384, 512, 672, 960)
_SIDES = (7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, 128, 160, 224, 256)


class Problem(nn.Module):
    """`function(*layers, *inputs)`. The layers hold the weights, which a peer may pack."""

    def __init__(
        self,
        text: str,
        function: Function,
        *inputs: Tensor | Shape,
        layers: tuple[nn.Module, ...] = (),
        reads_all: bool = True,
    ) -> None:
        super().__init__()
        self.text, self.function, self.layers = text, function, nn.ModuleList(layers)
        self.inputs: Tensors = tuple(torch.randn(x) if isinstance(x, tuple) else x for x in inputs)
        #: Otherwise it need only read as much as it writes.
        self.reads_all = reads_all

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*self.layers, *inputs)


@dataclass
class Dice:
    source: random.Random
    #: Multiplies the work of every problem.
    scale: float = 1

    def pick(self, *choices: T) -> T:
        return self.source.choice(choices)

    def one_of(self, table: dict[str, T]) -> tuple[str, T]:
        return self.pick(*table.items())

    def chance(self, probability: float) -> bool:
        return self.source.random() < probability

    def between(self, low: float, high: float) -> int:
        """Each order of magnitude is as likely."""
        return max(1, round(math.exp(self.source.uniform(math.log(low), math.log(high)))))

    def _mostly(self, usual: Shape) -> int:
        return self.between(usual[0] / 2, usual[-1]) if self.chance(0.2) else self.pick(*usual)

    def width(self) -> int:
        return self._mostly(_WIDTHS)

    def channels(self) -> int:
        return self._mostly(_CHANNELS)

    def side(self) -> int:
        return self._mostly(_SIDES)

    def batch(self) -> int:
        return self.pick(1, 1, 1, 1, 2, 3, 4, 8, 16, 32)

    def length(self, most: int = 2048) -> int:
        """Tokens are as often any number as a power of two."""
        drawn = self.between(8, most)
        return drawn if self.chance(0.5) else 1 << drawn.bit_length() - 1

    def sized(self, draw: Callable[[], T], work: Callable[[T], float], most: float) -> T:
        """Draws many, and takes the nearest to a random amount of work. One in 16 is tiny."""
        low, high = (most / 2048, most / 64) if self.chance(1 / 16) else (most / 64, most)
        wanted = self.between(low * self.scale, high * self.scale)
        return min((draw() for _ in range(64)), key=lambda it: abs(math.log(work(it) / wanted)))

    def sizes(self, draw: Callable[[], Shape], most: float = 4e6) -> Shape:
        """Their product is the work."""
        return self.sized(draw, math.prod, most)

    def shape(self, *axes: Callable[[], int], most: float = 4e6) -> Shape:
        return self.sizes(lambda: tuple(axis() for axis in axes), most)

    def tokens(self) -> Shape:
        return self.shape(self.batch, self.length, self.width)

    def heads(self) -> Shape:
        counts, widths = (2, 4, 6, 8, 9, 12, 16, 32), (32, 40, 64, 64, 64, 80, 96, 128)
        return self.shape(
            self.batch, lambda: self.pick(*counts), self.length, lambda: self.pick(*widths)
        )

    def plane(self) -> Shape:
        side = self.side()
        return side, self.pick(side, side, side, side * 4 // 3)

    def image(self) -> Tensor:
        return self.laid_out(self.sizes(lambda: (self.batch(), self.channels(), *self.plane())))

    def laid_out(self, shape: Shape) -> Tensor:
        is_last = len(shape) == 4 and self.chance(0.3)
        layout = torch.channels_last if is_last else torch.contiguous_format
        return torch.randn(shape).contiguous(memory_format=layout)

    def activation(self, chance: float = 1) -> tuple[str, Function]:
        return self.one_of(ACTIVATIONS) if self.chance(chance) else ("", lambda x: x)
