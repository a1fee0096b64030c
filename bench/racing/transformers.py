"""Transformers in the shapes of BERT, ViT, GPT-2 and Llama, with random weights."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from racing.workload import Tensors, Workload, normal, randomized


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    hidden: int
    #: Tokens, or an image model's classes.
    vocabulary: int
    #: Only a Llama shares keys between heads.
    kv_heads: int = 0


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The rotary embedding of positions."""
    real, imaginary = x.chunk(2, -1)
    return torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)


def _by_head(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, 2, (heads, -1)).transpose(1, 2)


def _by_token(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class _Block(nn.Module):
    def __init__(self, shape: Shape, norm_first: bool, causal: bool = False) -> None:
        super().__init__()
        width, hidden = shape.width, shape.hidden
        self.heads, self.norm_first, self.causal = shape.heads, norm_first, causal
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (_by_head(it, self.heads) for it in self.qkv(x).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal)
        result: Tensor = self.out(_by_token(mixed))
        return result

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.norm1(x), mask)
            result: Tensor = x + self.mlp(self.norm2(x))
        else:
            x = self.norm1(x + self.attend(x, mask))
            result = self.norm2(x + self.mlp(x))
        return result


class _Bert(nn.Module):
    def __init__(self, shape: Shape, tokens: int) -> None:
        super().__init__()
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.places = nn.Embedding(tokens, shape.width)
        self.norm = nn.LayerNorm(shape.width)
        self.blocks = nn.ModuleList(_Block(shape, norm_first=False) for _ in range(shape.layers))

    def forward(self, ids: Tensor, is_word: Tensor) -> Tensor:
        x: Tensor = self.norm(self.words(ids) + self.places.weight)
        for block in self.blocks:
            x = block(x, is_word[:, None, None, :])
        return x


def bert(shape: Shape, batch: int, tokens: int) -> Workload:
    def draw() -> Tensors:
        lengths = torch.randint(tokens // 2, tokens + 1, (batch, 1))
        return torch.randint(shape.vocabulary, (batch, tokens)), torch.arange(tokens) < lengths

    return Workload(randomized(_Bert(shape, tokens)), draw)


class _Vit(nn.Module):
    def __init__(self, shape: Shape, side: int, patch: int = 16) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, shape.width, patch, stride=patch)
        self.summary = nn.Embedding(1, shape.width)
        self.places = nn.Embedding(1 + (side // patch) ** 2, shape.width)
        self.blocks = nn.Sequential(*(_Block(shape, norm_first=True) for _ in range(shape.layers)))
        self.head = nn.Sequential(
            nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.vocabulary)
        )

    def forward(self, images: Tensor) -> Tensor:
        x: Tensor = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.summary.weight.expand(x.shape[0], 1, -1), x], 1) + self.places.weight
        logits: Tensor = self.head(self.blocks(x)[:, 0])
        return logits


def vit(shape: Shape, batch: int, side: int) -> Workload:
    return Workload(randomized(_Vit(shape, side)), normal((batch, 3, side, side)))


class _GptLoss(nn.Module):
    def __init__(self, shape: Shape, tokens: int) -> None:
        super().__init__()
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.places = nn.Embedding(tokens, shape.width)
        blocks = (_Block(shape, norm_first=True, causal=True) for _ in range(shape.layers))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(shape.width))

    def forward(self, ids: Tensor, labels: Tensor) -> Tensor:
        logits = F.linear(self.blocks(self.words(ids) + self.places.weight), self.words.weight)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def gpt_training(shape: Shape, batch: int, tokens: int) -> Workload:
    def draw() -> Tensors:
        return tuple(torch.randint(shape.vocabulary, (batch, tokens)) for _ in range(2))

    return Workload(randomized(_GptLoss(shape, tokens)), draw, trains=True)


class _LlamaBlock(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, shape: Shape, cache: tuple[int, int] | None) -> None:
        super().__init__()
        width, head = shape.width, shape.width // shape.heads
        self.heads = [shape.heads, shape.kv_heads, shape.kv_heads]
        self.qkv = nn.Linear(width, head * sum(self.heads), bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.gate = nn.Linear(width, shape.hidden, bias=False)
        self.up = nn.Linear(width, shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, width, bias=False)
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        if cache:
            for name in ("keys", "values"):
                self.register_buffer(name, torch.randn(cache[0], shape.kv_heads, cache[1], head))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, place: Tensor | None) -> Tensor:
        group = q.shape[1] // k.shape[1]
        if place is None:
            k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)
        self.keys[:, :, place], self.values[:, :, place] = k, v
        is_past = torch.arange(self.keys.shape[2], device=q.device) <= place
        # The heads of a group pose as tokens, since eager has no fast masked attention for groups.
        rows = q.reshape(q.shape[0], -1, group, q.shape[3])
        mask = is_past[None, None, None]
        return F.scaled_dot_product_attention(rows, self.keys, self.values, mask).reshape(q.shape)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, place: Tensor | None) -> Tensor:
        q, k, v = _by_head(self.qkv(self.norm1(x)), sum(self.heads)).split(self.heads, 1)
        x = x + self.out(_by_token(self.attend(rotate(q, cos, sin), rotate(k, cos, sin), v, place)))
        normed = self.norm2(x)
        return torch.add(x, self.down(F.silu(self.gate(normed)) * self.up(normed)))


class _Llama(nn.Module):
    """Gives the logits of the next token: after a prompt, or after one token at `place`."""

    cos: Tensor
    sin: Tensor

    def __init__(self, shape: Shape, batch: int, tokens: int, has_cache: bool) -> None:
        super().__init__()
        pairs = shape.width // shape.heads // 2
        angles = torch.arange(tokens)[:, None] * 10000 ** (-torch.arange(pairs) / pairs)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        cache = (batch, tokens) if has_cache else None
        self.blocks = nn.ModuleList(_LlamaBlock(shape, cache) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, 1e-5)

    def forward(self, ids: Tensor, place: Tensor | None = None) -> Tensor:
        cos, sin = (self.cos, self.sin) if place is None else (self.cos[place], self.sin[place])
        x = self.words(ids)
        for block in self.blocks:
            x = block(x, cos, sin, place)
        return F.linear(self.norm(x[:, -1]), self.words.weight)


def llama_prefill(shape: Shape, batch: int, tokens: int) -> Workload:
    return Workload(
        randomized(_Llama(shape, batch, tokens, has_cache=False)),
        lambda: (torch.randint(shape.vocabulary, (batch, tokens)),),
    )


def llama_token(shape: Shape, batch: int, tokens: int) -> Workload:
    def draw() -> Tensors:
        return torch.randint(shape.vocabulary, (batch, 1)), torch.randint(tokens - 8, tokens, (1,))

    return Workload(randomized(_Llama(shape, batch, tokens, has_cache=True)), draw)
