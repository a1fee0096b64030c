"""The small models that a release saves. Between them they use nearly every primitive."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim


class Encoder(nn.Module):
    """Attends twice: with a softmax that is spelled out, and with PyTorch's operator."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(20, 16), nn.LayerNorm(16)
        self.project, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, ids, mask):
        x = self.norm(self.table(ids))
        q, k, v = self.project(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2) / 8**0.5 + (mask[:, None, None] - 1) * 1e4
        v = F.scaled_dot_product_attention(q, k, scores.softmax(-1) @ v, is_causal=True)
        return x + F.gelu(self.out(v.transpose(1, 2).flatten(2)))


class Convnet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 3, stride=2, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=16),
            nn.Conv2d(16, 4, 1),
        )
        self.layers[1].running_var.uniform_(0.5, 2)

    def forward(self, image):
        return self.layers(image)


class Layer(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


class Remember(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Buffer(torch.randn(6, 4))
        self.count = nn.Buffer(torch.zeros(1, dtype=torch.int64))

    def forward(self, row):
        self.rows.index_copy_(0, self.count, row[None])
        return self.count.add_(1) * 1


class Recall(nn.Module):
    def __init__(self, memory):
        super().__init__()
        self.rows = memory.rows

    def forward(self, query, count):
        return self.rows[:count] @ query


class Control(nn.Module):
    def forward(self, x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        (grown,) = torch.while_loop(lambda z: z.abs().sum() < 50, lambda z: (z * 2,), (y,))
        return grown, x[x > 0.25]


class Primitives(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow = nn.Parameter(torch.randint(-3, 4, (4, 4)).bfloat16())

    def forward(self, x, n):
        unary = """abs acos asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor lgamma log
            log10 log1p log2 neg round sin sinh sqrt tan tanh trunc"""
        binary = "atan2 copysign fmod maximum minimum pow"
        y = x.flip(1) + 1
        floats = [getattr(x, name)() for name in unary.split()]
        floats += [getattr(x, name)(y) for name in binary.split()]
        floats += [y.acosh(), x.cumsum(1), x.sort(1).values, x.scatter_add(1, n, y)]
        floats += [
            x * torch.tensor([1.0, 2, 3, 5]) + (torch.rand_like(x) < 1),
            (n.bfloat16() @ self.narrow).float(),
        ]
        bits = [~n, n & 1, n | 4, n ^ 2, n << 2, n >> 1, n // 2, x.topk(4).indices]
        tests = [n == 1, n != 2, n < 2, n <= torch.arange(4)]
        return torch.stack(floats), torch.stack(bits).int(), torch.stack(tests)


def programs():
    """For each file, its entry points as (module, dynamic shapes), and its calls in order."""
    torch.manual_seed(0)
    sizes, memory = {0: Dim("batch"), 1: Dim("length", max=512)}, Remember()
    image = {0: Dim("batch"), 2: Dim.AUTO, 3: Dim.AUTO}

    def tokens(batch, length):
        mask = torch.arange(length) < torch.linspace(length, 2, batch)[:, None]
        return "main", torch.randint(20, (batch, length)), mask.long()

    return {
        "encoder": ({"main": (Encoder(), (sizes, sizes))}, [tokens(2, 7), tokens(3, 19)]),
        "convnet": (
            {"main": (Convnet().eval(), (image,))},
            [("main", torch.randn(2, 3, 12, 16)), ("main", torch.randn(1, 3, 21, 14))],
        ),
        "memory": (
            {"remember": (memory, None), "recall": (Recall(memory), (None, Dim.DYNAMIC))},
            [
                ("remember", torch.randn(4)),
                ("recall", torch.randn(4), 3),
                ("remember", torch.randn(4)),
                ("recall", torch.randn(4), 5),
            ],
        ),
        "control": (
            {"main": (Control(), ({0: Dim("size", min=2)},))},
            [("main", torch.rand(6)), ("main", torch.rand(9) - 0.7)],
        ),
        "primitives": (
            {"main": (Primitives(), None)},
            [("main", 0.1 + 0.8 * torch.rand(2, 4), torch.randint(4, (2, 4)))],
        ),
        "layer": (
            {"main": (Layer(64, 64), ({0: Dim("rows")},))},
            [("main", torch.randn(5, 64))],
        ),
    }


def service(x, weight):
    """For torch.compile, which stores its forward and backward graphs."""
    return (x @ weight).softmax(-1).square().sum()
