"""Decodes with SmolLM2's architecture and a full KV cache, against the memory's bandwidth.

The weights are random, so nothing is downloaded.
"""

import argparse
import statistics
import time
from typing import Any

import torch
import transformers

import tilestitch

SMOLLM2: dict[str, Any] = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


class Decoder:
    """Each step reads the whole cache, and writes its last place."""

    def __init__(self, model: Any, batch: int, length: int) -> None:
        self.model = model
        self.tokens = torch.randint(1000, 8000, (batch, 1))
        self.length = length
        self.cache: Any = transformers.StaticCache(model.config, max_cache_len=length)
        shape = (batch, model.config.num_key_value_heads, length - 1, model.config.head_dim)
        for layer in range(model.config.num_hidden_layers):
            self.cache.update(*torch.randn(2, *shape, dtype=model.dtype), layer)

    def bytes_read(self) -> int:
        cached = sum(layer.keys.nbytes + layer.values.nbytes for layer in self.cache.layers)
        return int(cached + sum(weight.nbytes for weight in self.model.parameters()))

    def step(self, forward: Any) -> tuple[torch.Tensor, float]:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(self.length - 1)
        start = time.perf_counter()
        logits = forward(self.tokens, past_key_values=self.cache).logits
        return logits, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", action="store_true", help="print each kernel's time too")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    model: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMOLLM2))
    model.eval()
    options: dict[str, Any] = {"freeze": True, "tune": "full", "fallback": "error"}
    fast = torch.compile(
        model, backend="tilestitch", fullgraph=True, dynamic=False, options=options
    )
    for batch in arguments.batch:
        decoder = Decoder(model, batch, arguments.length)
        torch.testing.assert_close(
            decoder.step(fast)[0], decoder.step(model)[0], rtol=1e-4, atol=1e-4
        )
        turns = []
        for _ in range(arguments.rounds):
            floor = decoder.bytes_read() / tilestitch.measure_limits().bytes_per_second
            whole = statistics.median(decoder.step(fast)[1] for _ in range(9))
            with tilestitch.Profile() as profile:
                decoder.step(fast)
            kernels = sum(it.seconds for it in profile.kernels)
            turns.append((whole, floor / whole, floor / kernels))
        seconds, share, in_kernels = map(statistics.median, zip(*turns, strict=True))
        print(
            f"batch {batch}: {seconds * 1e3:.1f} ms for {decoder.bytes_read() / 1e6:.0f} MB, "
            f"{share:.0%} of the bandwidth, and {in_kernels:.0%} within kernels"
        )
        if arguments.profile:
            print(profile)


if __name__ == "__main__":
    main()
