"""Which problems there are. A name such as `softmax.7.2` is all that it takes to draw one again."""

import random
from collections.abc import Callable
from typing import NamedTuple

import torch

from racing.workload import cast, randomized
from surveying import loops, products, windows
from surveying.dice import Dice, Problem

GROUPS: dict[str, dict[str, Callable[[Dice], Problem]]] = {
    "loops": {
        "broadcast": loops.broadcast,
        "rearrangement": loops.rearrangement,
        "transpose": loops.transpose,
        "reduction": loops.reduction,
        "softmax": loops.softmax,
        "norm": loops.norm,
        "loss": loops.loss,
        "scan": loops.scan,
        "gather": loops.gather,
    },
    "products": {
        "product": products.product,
        "batched": products.batched,
        "linear": products.linear,
        "attention": products.attention,
    },
    "windows": {
        "dense": windows.dense,
        "grouped": windows.grouped,
        "depthwise": windows.depthwise,
        "first-layer": windows.first_layer,
        "transposed": windows.transposed,
        "conv1d": windows.one_dimensional,
        "pooling": windows.pooling,
        "resizing": windows.resizing,
    },
}
FAMILIES = {name: draw for group in GROUPS.values() for name, draw in group.items()}


class Name(NamedTuple):
    family: str
    seed: int
    number: int

    def __str__(self) -> str:
        return f"{self.family}.{self.seed}.{self.number}"


def names(families: list[str], seed: int, count: int) -> list[Name]:
    """The families take turns, so a run that is cut short has seen them all."""
    return [Name(families[i % len(families)], seed, i // len(families)) for i in range(count)]


def draw(name: Name, scale: float = 1) -> tuple[Problem, str]:
    """A problem and its dtype."""
    source = random.Random(str(name))
    torch.manual_seed(source.getrandbits(32))
    (dtype,) = source.choices(["float32", "bfloat16", "float16"], [88, 8, 4])
    if dtype != "float32" and name.family not in GROUPS["loops"]:
        scale /= 8  # On most CPUs, eager takes seconds for a large product of these.
    problem = FAMILIES[name.family](Dice(source, scale))
    randomized(problem).to(getattr(torch, dtype))
    problem.inputs = cast(problem.inputs, getattr(torch, dtype))
    return problem, dtype
