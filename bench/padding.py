"""Embeds batches of sentences with and without skip_padding, in turns.

The weights are random, so nothing is downloaded. If a share p of the positions is padding, skipping
it allows a gain of 1 / (1 - p). The last column is (gain - 1) / (allowed - 1).
"""

import argparse
import statistics
import time
from typing import Any

import torch
import transformers
from torch import Tensor

MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
#: The sizes that differ from BERT's, and the sentences in a batch.
MODELS: dict[str, tuple[dict[str, Any], int]] = {"minilm": (MINILM, 32), "bert": ({}, 4)}


def sentence_mask(batch: int, length: int) -> Tensor:
    """Lengths are log-normal, as those of sentences are, and fill about 60% of the batch."""
    quantiles = torch.special.ndtri((torch.randperm(batch) + 0.5) / batch)
    lengths = (0.56 * length * torch.exp(0.45 * quantiles)).clamp(min=1)
    return (torch.arange(length) < lengths[:, None]).long()


def embed(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    states, weights = model(ids, attention_mask=mask)[0], mask[..., None].float()
    return torch.div((states * weights).sum(1), weights.sum(1))


def race(name: str, flags: argparse.Namespace) -> str:
    sizes, batch = MODELS[name]
    model = transformers.AutoModel.from_config(transformers.BertConfig(**sizes)).eval()
    mask = sentence_mask(flags.batch or batch, flags.length)
    arguments = model, torch.randint(1000, 8000, mask.shape) * mask, mask
    options = {"freeze": True, "precision": flags.precision, "fallback": "error"}
    torch.compiler.reset()
    sides = [
        torch.compile(embed, backend="tilestitch", options=options | {"skip_padding": it})
        for it in (False, True)
    ]
    expected = embed(*arguments)
    errors = [float((it(*arguments) - expected).norm() / expected.norm()) for it in sides]
    seconds: list[list[float]] = [[], []]
    for _ in range(flags.turns):
        for side, times in zip(sides, seconds, strict=True):
            start = time.perf_counter()
            side(*arguments)
            times.append(time.perf_counter() - start)
    padded, packed = (1e3 * statistics.median(it) for it in seconds)
    gain = statistics.median(a / b for a, b in zip(*seconds, strict=True))
    allowed = mask.numel() / int(mask.sum())
    share = f"{(gain - 1) / (allowed - 1):.0%}" if allowed > 1 else "-"
    return (
        f"{name:8}{1 - 1 / allowed:8.0%}{padded:11.1f}{packed:11.1f}{errors[0]:14.1e}"
        f"{errors[1]:14.1e}{gain:7.2f}{allowed:9.2f}{share:>7}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--precision", default="full")
    parser.add_argument("--batch", type=int, help="by default 32 for minilm, and 4 for bert")
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--turns", type=int, default=30)
    flags = parser.parse_args()
    torch.manual_seed(0)
    print(
        "model    padding  padded ms  packed ms  padded error  packed error   gain  allowed  share"
    )
    with torch.no_grad():
        for name in flags.models:
            print(race(name, flags), flush=True)


if __name__ == "__main__":
    main()
