"""Serves MiniLM to concurrent callers with mixed lengths, beside ONNX Runtime.

Needs onnx, onnxscript and onnxruntime. The weights are random, so nothing is downloaded.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import onnxruntime
import torch
import transformers

Server = Callable[[torch.Tensor], torch.Tensor]
LENGTHS = range(8, 129)


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes: dict[str, Any] = {
            "hidden_size": 384,
            "num_hidden_layers": 6,
            "intermediate_size": 1536,
        }
        self.model = transformers.BertModel(transformers.BertConfig(**sizes))

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(tokens).last_hidden_state


def request(length: int) -> torch.Tensor:
    return torch.randint(1000, 8000, (1, length))


def with_tilestitch(model: Encoder, threads: int) -> Server:
    options: dict[str, Any] = {"freeze": True, "fallback": "error", "threads": threads}
    fast = torch.compile(model, backend="tilestitch", fullgraph=True, options=options)
    example = request(64)
    torch._dynamo.mark_dynamic(example, 1)
    fast(example)
    return fast


def with_onnxruntime(path: str, threads: int) -> Server:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    return lambda tokens: torch.from_numpy(session.run(None, {"tokens": tokens.numpy()})[0])


def serve(server: Server, requests: list[torch.Tensor], callers: int) -> tuple[float, list[float]]:
    """Requests a second, and the latency of each."""

    def timed(tokens: torch.Tensor) -> float:
        start = time.perf_counter()
        server(tokens)
        return time.perf_counter() - start

    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        latencies = list(pool.map(timed, requests))
    return len(requests) / (time.perf_counter() - start), latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    model = Encoder().eval().requires_grad_(False)
    requests = [request(n) for n in random.Random(0).choices(LENGTHS, k=100)]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        shapes = {"tokens": {1: torch.export.Dim("length", max=512)}}
        torch.onnx.export(model, (request(64),), path, dynamic_shapes=shapes, verbose=False)
        for callers in arguments.callers:
            threads = max(torch.get_num_threads() // callers, 1)
            servers = {
                "tilestitch": with_tilestitch(model, threads),
                "onnxruntime": with_onnxruntime(path, threads),
            }
            for server in servers.values():
                torch.testing.assert_close(
                    server(requests[0]), model(requests[0]), rtol=1e-4, atol=1e-4
                )
            turns: dict[str, list[tuple[float, list[float]]]] = {name: [] for name in servers}
            for _ in range(arguments.rounds):
                for name, server in servers.items():
                    time.sleep(0.25)  # The other's idle threads spin for a while.
                    turns[name].append(serve(server, requests, callers))
            for name, results in turns.items():
                rate = statistics.median(rate for rate, _ in results)
                slow = statistics.quantiles([t for _, times in results for t in times], n=100)[-1]
                print(f"{callers} caller(s), {name}: {rate:.0f} a second, p99 {slow * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
