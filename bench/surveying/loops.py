"""Problems that move memory: maps, reductions, scans and gathers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from racing.workload import Function
from surveying.dice import Dice, Problem, Shape


def _any_tensor(dice: Dice) -> Tensor:
    def narrow() -> Shape:  # Points, boxes and a router's scores.
        return dice.shape(lambda: dice.between(1e3, 1e6), lambda: dice.pick(2, 3, 4, 8, 10, 21))

    if dice.chance(0.35):
        return dice.image()
    return torch.randn(dice.pick(dice.tokens, dice.tokens, dice.heads, narrow)())


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def _rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def broadcast(dice: Dice) -> Problem:
    x, (name, act) = _any_tensor(dice), dice.activation(0.7)
    other = tuple(dice.pick(1, size) for size in x.shape)
    formulas: dict[str, tuple[Function, tuple[Tensor | Shape, ...]]] = {
        "bias": (lambda x, b: act(x + b), (other,)),
        "affine": (lambda x, a, b: act(x * a + b), (other, other)),
        "gate": (lambda x, g: x * act(g), (torch.randn_like(x),)),
        "residual": (lambda x, g, y: act(x * g + y), (other, torch.randn_like(x))),
        "mask": (lambda x, m: act(x).masked_fill(m, 0), (torch.rand(other) < 0.3,)),
    }
    kind, (function, others) = dice.one_of(formulas)
    return Problem(f"{kind} {name}", function, x, *others)


def rearrangement(dice: Dice) -> Problem:
    """Slices, concats and padding, within a map."""
    name, act = dice.activation(0.7)
    kind = dice.pick("rope", "rope-pairs", "glu", "concat", "pad", "roll", "subsample")
    if kind.startswith("rope"):
        *_, length, width = shape = dice.heads()
        table = (length, width if kind == "rope" else width // 2)
        return Problem(kind, _rotate if kind == "rope" else _rotate_pairs, shape, table, table)
    if kind == "glu":
        *rows, width = dice.tokens()
        half = width // 2
        return Problem(
            f"glu {name}", lambda x: act(x[..., :half]) * x[..., half:], (*rows, 2 * half)
        )
    x = dice.image()
    if kind == "concat":
        parts = [torch.randn_like(x[:, : dice.channels()]) for _ in range(dice.pick(1, 1, 2, 3))]
        return Problem(f"concat {name}", lambda *xs: act(torch.cat(xs, 1)), x, *parts)
    if kind == "pad":
        mode, edge = dice.pick("constant", "reflect", "replicate"), dice.pick(1, 2, 3)
        return Problem(f"pad {mode} {edge} {name}", lambda x: F.pad(act(x), [edge] * 4, mode), x)
    if kind == "roll":
        return Problem(f"roll {name}", lambda x: act(x.roll((-3, -3), (2, 3))), x)
    return Problem(f"subsample {name}", lambda x: act(x[..., ::2, ::2]).contiguous(), x)


def transpose(dice: Dice) -> Problem:
    name, act = dice.activation(0.3)
    orders: dict[str, tuple[Shape, Shape]] = {
        "matrix": (dice.shape(dice.width, dice.width), (1, 0)),
        "tokens": (dice.tokens(), (0, 2, 1)),
        "heads": (dice.heads(), (0, 2, 1, 3)),
        "keys": (dice.heads(), (0, 1, 3, 2)),
        "to-channels-last": (tuple(dice.image().shape), (0, 2, 3, 1)),
        "to-channels-first": (tuple(dice.image().permute(0, 2, 3, 1).shape), (0, 3, 1, 2)),
        "pixel-shuffle": ((dice.batch(), dice.pick(3, 16, 64), 2, 2, 32, 40), (0, 1, 4, 2, 5, 3)),
    }
    kind, (shape, order) = dice.one_of(orders)
    if dice.chance(0.5):
        return Problem(f"{kind} {name}", lambda x: act(x.permute(order)).contiguous(), shape)
    turned = tuple(shape[axis] for axis in order)
    return Problem(f"{kind} add {name}", lambda x, y: act(y + x.permute(order)), shape, turned)


def reduction(dice: Dice) -> Problem:
    x = _any_tensor(dice)
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    axes = tuple(axis for axis in long if dice.chance(0.4)) or (dice.pick(*long),)
    formulas: dict[str, Function] = {
        "sum": lambda x: x.sum(axes),
        "mean": lambda x: x.mean(axes),
        "max": lambda x: x.amax(axes),
        "variance": lambda x: x.var(axes),
        "norm": lambda x: torch.linalg.vector_norm(x, dim=axes),
        "logsumexp": lambda x: x.logsumexp(axes),
    }
    if dice.chance(0.12):
        return Problem(f"argmax over {axes[-1]}", lambda x: x.argmax(axes[-1]), x)
    if dice.chance(0.12):
        return Problem(f"dot over {axes}", lambda x, y: (x * y).sum(axes), x, torch.rand_like(x))
    kind, function = dice.one_of(formulas)
    return Problem(f"{kind} over {axes}", function, x.add_(0.5))  # Sums should not cancel.


def _logits(dice: Dice) -> Shape:
    classes = (2, 8, 10, 64, 100, 1000, 1000, 8192, 30522, 32000, 50257, 151936)
    return dice.shape(lambda: dice.between(1, 1e5), lambda: dice.pick(*classes))


def _pixel_logits(dice: Dice) -> Shape:
    return dice.shape(dice.batch, lambda: dice.pick(2, 19, 21, 80, 150), dice.side, dice.side)


def softmax(dice: Dice) -> Problem:
    kind, function = dice.one_of({"softmax": torch.softmax, "log-softmax": torch.log_softmax})
    if dice.chance(0.2):
        return Problem(f"{kind} over 1", lambda x: function(x, 1), _pixel_logits(dice))
    if dice.chance(0.5):
        return Problem(kind, lambda x: function(x, -1), _logits(dice))
    scores = dice.shape(dice.batch, lambda: dice.pick(4, 8, 12), dice.length, dice.length)
    mask = (scores[0], 1, 1, scores[-1])
    return Problem("masked softmax", lambda x, mask: (x / 8 + mask).softmax(-1), scores, mask)


def _rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def norm(dice: Dice) -> Problem:
    if dice.chance(0.55):
        shape = dice.pick(dice.tokens, dice.tokens, dice.heads)()
        gain, layer = shape[-1:], nn.LayerNorm(shape[-1])
        return dice.pick(
            Problem("layer", lambda m, x: m(x), shape, layers=(layer,)),
            Problem("residual layer", lambda m, x, y: m(x + y), shape, shape, layers=(layer,)),
            Problem("rms", _rms_norm, shape, gain),
            Problem("residual rms", lambda x, y, g: _rms_norm(x + y, g), shape, shape, gain),
            Problem("l2", lambda x: F.normalize(x, dim=-1), shape),
        )
    x, (name, act) = dice.image(), dice.activation(0.6)
    channels = x.shape[1]
    if dice.chance(0.2):
        return Problem(
            "layer over 1",
            lambda m, x: m(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
            x,
            layers=(nn.LayerNorm(channels),),
        )
    groups = next(it for it in (32, 8, 4, 1) if channels % it == 0)
    layers: dict[str, nn.Module] = {
        f"{groups} groups": nn.GroupNorm(groups, channels),
        "instance": nn.InstanceNorm2d(channels, affine=True),
        "batch": nn.BatchNorm2d(channels),
    }
    kind, chosen = dice.one_of(layers)
    return Problem(f"{kind} {name}", lambda m, x: act(m(x)), x, layers=(chosen,))


def loss(dice: Dice) -> Problem:
    if dice.chance(0.5):
        rows, classes, *plane = shape = dice.pick(_logits, _logits, _pixel_logits)(dice)
        labels, smoothing = torch.randint(classes, (rows, *plane)), dice.pick(0.0, 0.0, 0.1)
        return Problem(
            f"cross-entropy, smoothed by {smoothing}",
            lambda x, y: F.cross_entropy(x, y, label_smoothing=smoothing),
            shape,
            labels,
        )
    formulas: dict[str, Function] = {
        "mse": F.mse_loss,
        "l1": lambda x, y: (x - y).abs().mean(),
        "binary cross-entropy": F.binary_cross_entropy_with_logits,
        "distillation": lambda x, y: -(y.softmax(-1) * x.log_softmax(-1)).sum(-1).mean(),
        "cosine": lambda x, y: 1 - F.cosine_similarity(x, y, -1).mean(),
    }
    x = _any_tensor(dice)
    return Problem(*dice.one_of(formulas), x, torch.rand_like(x))


def scan(dice: Dice) -> Problem:
    if dice.chance(0.25):
        return Problem("cumsum of softmax", lambda x: x.softmax(-1).cumsum(-1), _logits(dice))
    if dice.chance(0.25):
        mask = torch.randint(2, dice.shape(lambda: dice.between(8, 512), dice.length))
        return Problem("positions", lambda mask: mask.cumsum(-1) * mask, mask)
    x = _any_tensor(dice)
    axis = dice.pick(*(axis for axis, size in enumerate(x.shape) if size > 1))
    return Problem(f"cumsum over {axis}", lambda x: x.cumsum(axis), x)


def gather(dice: Dice) -> Problem:
    batch, length, width = shape = dice.tokens()
    entries = dice.between(100, max(100, 1e7 * dice.scale / width))
    table, ids = nn.Embedding(entries, width), torch.randint(entries, (batch, length))
    rows, columns = torch.randperm(length), torch.randint(width, shape)
    return dice.pick(
        Problem("embedding", lambda m, i: m(i), ids, layers=(table,), reads_all=False),
        Problem(
            "embedding plus positions",
            lambda m, i, positions: m(i) * 8 + positions,
            ids,
            shape[1:],
            layers=(table,),
            reads_all=False,
        ),
        Problem(
            "pooled embedding", lambda m, i: m(i).mean(1), ids, layers=(table,), reads_all=False
        ),
        Problem("rows", lambda x, i: x.index_select(1, i), shape, rows),
        Problem("columns", lambda x, i: x.index_select(2, i), shape, torch.randperm(width)),
        Problem("elements", lambda x, i: x.gather(2, i), shape, columns),
        Problem("scatter-add", lambda x, i, y: x.scatter_add(2, i, y), shape, columns, shape),
    )
