"""How near tuned transformers come to this machine's limits, and what bfloat16 gains.

The limits are measured anew between the turns. The weights are random, so nothing is downloaded.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from decoding import SMOLLM2

import tilestitch

MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
#: The model's class and its config's, what differs from that config's defaults, and the input.
MODELS: dict[str, tuple[str, str, dict[str, Any], tuple[int, ...]]] = {
    "minilm": ("BertModel", "BertConfig", MINILM, (8, 64)),
    "bert-base": ("BertModel", "BertConfig", {}, (1, 128)),
    "gpt2": ("GPT2LMHeadModel", "GPT2Config", {}, (1, 128)),
    "smollm2-prefill": ("LlamaForCausalLM", "LlamaConfig", SMOLLM2, (1, 128)),
    "smollm2-token": ("LlamaForCausalLM", "LlamaConfig", SMOLLM2, (1, 1)),
    "vit-base": ("ViTModel", "ViTConfig", {}, (1, 3, 224, 224)),
}


def tuned(model: torch.nn.Module, x: torch.Tensor) -> Callable[[], object]:
    fast = torch.compile(model, backend="tilestitch", options={"tune": "full", "freeze": True})
    fast(x)
    return lambda: fast(x)


def seconds_of(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def report(name: str, rounds: int, with_bfloat16: bool) -> str:
    kind, config, changes, shape = MODELS[name]
    model = getattr(transformers, kind)(getattr(transformers, config)(use_cache=False, **changes))
    x = torch.randint(1000, 8000, shape) if len(shape) == 2 else torch.randn(shape)
    single = tuned(model.eval(), x)
    half = tuned(copy.deepcopy(model).bfloat16(), x) if with_bfloat16 else None
    with tilestitch.Profile() as profile:
        single()
    flops = sum(kernel.flops for kernel in profile.kernels)
    weights = sum(weight.nbytes for weight in model.parameters())
    turns = []
    for _ in range(rounds):
        limits, seconds = tilestitch.measure_limits(), seconds_of(single)
        shares = (flops / limits.flops_per_second, weights / limits.bytes_per_second)
        gain = seconds / seconds_of(half) if half else 1
        turns.append((seconds, *(floor / seconds for floor in shares), gain))
    seconds, peak, bandwidth, gain = map(statistics.median, zip(*turns, strict=True))
    line = f"{name:16} {1e3 * seconds:6.1f} ms, {peak:4.0%} of peak, {bandwidth:4.0%} of bandwidth"
    return line + (f"; bfloat16 is {gain:.2f}x as fast" if half else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bfloat16", nargs="*", default=["bert-base", "smollm2-token"])
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in given.models:
        torch.compiler.reset()
        print(report(name, given.rounds, name in given.bfloat16), flush=True)


if __name__ == "__main__":
    main()
