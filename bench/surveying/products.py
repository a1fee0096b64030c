"""Matrix products and attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from surveying.dice import Dice, Problem, Shape


def _product(dice: Dice, batch: Shape, rows: int, columns: int, depth: int) -> Problem:
    left, right = (*batch, rows, depth), (*batch, depth, columns)
    return dice.pick(
        Problem("a @ b", torch.matmul, left, right),
        Problem("a @ b.mT", lambda a, b: a @ b.transpose(-1, -2), left, (*batch, columns, depth)),
        Problem("a.mT @ b", lambda a, b: a.transpose(-1, -2) @ b, (*batch, depth, rows), right),
    )


def product(dice: Dice) -> Problem:
    def size() -> int:
        return dice.pick(dice.width(), dice.width(), dice.length(), dice.between(1, 4096))

    return _product(dice, (), *dice.shape(size, size, size, most=1e9))


def batched(dice: Dice) -> Problem:
    def size() -> int:
        return dice.pick(dice.between(2, 32), dice.length(512), dice.pick(16, 32, 64, 128))

    batch, *sizes = dice.shape(lambda: dice.between(2, 4096), size, size, size, most=2e8)
    return _product(dice, (batch,), *sizes)


def linear(dice: Dice) -> Problem:
    def tokens() -> int:
        return dice.pick(1, dice.between(2, 16), dice.length(), dice.length())

    def outputs() -> int:
        return dice.pick(2, 10, 1000) if dice.chance(0.15) else dice.width()

    rows, columns, depth = dice.shape(tokens, outputs, dice.width, most=1e9)
    layers = tuple(nn.Linear(depth, columns, bias=dice.chance(0.7)) for _ in range(2))
    (name, act), x, text = dice.activation(0.6), (rows, depth), f"to {columns}"
    return dice.pick(
        *2 * [Problem(f"{text} {name}", lambda m, x: act(m(x)), x, layers=layers[:1])],
        Problem(
            f"{text} residual", lambda m, x, y: m(x) + y, x, (rows, columns), layers=layers[:1]
        ),
        Problem(f"{text} gated {name}", lambda g, m, x: act(g(x)) * m(x), x, layers=layers),
    )


def attention(dice: Dice) -> Problem:
    kind = dice.pick("full", "causal", "masked", "cross", "decoding")

    def draw() -> Shape:
        keys = dice.pick(dice.length(), dice.length(), 49, 77, 197)
        queries = {"cross": dice.length(), "decoding": 1}.get(kind, keys)
        width = dice.pick(32, 40, 64, 64, 64, 80, 96, 128)
        return dice.batch(), dice.pick(4, 6, 8, 12, 16, 32), queries, keys, width

    most = 2e7 if kind == "decoding" else 5e8
    batch, heads, queries, keys, width = dice.sizes(draw, most)
    sharing = dice.pick(1, 2) if kind in ("causal", "decoding") else 1
    is_projected = kind != "decoding" and dice.chance(0.5)

    def operand(heads: int, length: int) -> Tensor:
        if is_projected:
            return torch.randn(batch, length, heads, width).transpose(1, 2)
        return torch.randn(batch, heads, length, width)

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=kind == "causal", enable_gqa=sharing > 1
        )

    inputs = [operand(heads, queries), *(operand(heads // sharing, keys) for _ in range(2))]
    if kind == "masked":
        inputs.append(torch.arange(keys) <= torch.randint(keys // 2, keys, (batch, 1, 1, 1)))
    return Problem(kind, attend, *inputs)
