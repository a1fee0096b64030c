"""Generates with a pretrained model, against the memory's bandwidth and beside llama.cpp.

Each round times everything once, so that all contenders meet the same neighbours. The figures are
medians over the rounds, and a ratio is the median of each round's own.
"""

import argparse
import collections
import functools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

import tilestitch
from report.context import own_context, standard_context

SHORT, LONG = 128, 1024
STEPS = 48
BATCH = 8
#: llama.cpp's formats of the same sizes.
PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
START, STORED_START = "first token, ms", "first token from a quantised file, ms"

Figures = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Footprint:
    """The elements that a step of decoding must read."""

    layers: int
    vocabulary: int
    cached_for_each_token: int

    @classmethod
    def of(cls, model: Any) -> "Footprint":
        config, head = model.config, model.get_output_embeddings().weight
        tables = head, model.get_input_embeddings().weight
        layers = sum(it.numel() for it in model.parameters() if all(it is not t for t in tables))
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        return cls(layers, head.numel(), 2 * config.num_hidden_layers * heads * width)

    def bytes(self, precision: str, tokens: int) -> float:
        each = {"full": 4, "bf16": 2, "int8": 1, "int4": 4.5 / 8}[precision]
        cache = tokens * self.cached_for_each_token * (4 if precision == "full" else 2)
        return self.layers * each + self.vocabulary * max(each, 1) + cache


def speeds(generator: tilestitch.Generator, length: int, batch: int = 1) -> tuple[float, float]:
    """The tokens a second of reading the prompts, and of decoding."""
    prompts = [[*range(500 + row, 500 + row + length)] for row in range(batch)]
    start = time.perf_counter()
    ends = [time.perf_counter() for _ in generator.generate(prompts, STEPS + 1, stop=[])]
    return batch * length / (ends[0] - start), batch * STEPS / (ends[-1] - ends[0])


def ours(generator: tilestitch.Generator, bytes_at: Callable[[int], float]) -> Figures:
    bandwidth = tilestitch.measure_limits().bytes_per_second
    yield "bandwidth, GB/s", bandwidth / 1e9
    for name, length in ("decoding", 1), (f"decoding after {LONG}", LONG):
        prompt, decoding = speeds(generator, length)
        yield name, decoding
        yield f"{name}, % of bandwidth", 100 * decoding * bytes_at(length + STEPS // 2) / bandwidth
    yield f"prompt of {LONG}", prompt
    yield f"prompt of {SHORT}", statistics.median(first_token(generator) for _ in range(3))
    single, many = (speeds(generator, 1, batch)[1] for batch in (1, BATCH))
    yield f"batch of {BATCH}", many
    yield f"batch of {BATCH}, times batch of 1", many / single


def first_token(generator: tilestitch.Generator) -> float:
    start = time.perf_counter()
    next(iter(generator.generate([[*range(500, 500 + SHORT)]], 1)))
    return SHORT / (time.perf_counter() - start)


def theirs(llama: Path, model: Path, threads: int) -> Figures:
    for flags in f"-p {SHORT},{LONG} -n {STEPS}", f"-p 0 -n {STEPS} -d {LONG}":
        line: list[Any] = [
            llama / "llama-bench",
            "-m",
            model,
            *f"{flags} -t {threads} -r 1 -o json".split(),
        ]
        for it in json.loads(subprocess.check_output(line, stderr=subprocess.DEVNULL)):
            decoding = f"decoding after {LONG}" if it["n_depth"] else "decoding"
            yield f"prompt of {it['n_prompt']}" if it["n_prompt"] else decoding, it["avg_ts"]


def milliseconds_to_output(line: list[Any], **variables: str) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | variables
    ) as process:
        assert process.stdout is not None
        process.stdout.read(1)
        elapsed = time.perf_counter() - start
        process.communicate()
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, line)
    return 1e3 * elapsed


def milliseconds_to_first_token(generate: Path, saved: Path, precision: str) -> float:
    line = [generate, saved, "1", "504", "3575", "282"]
    return milliseconds_to_output(line, TILESTITCH_PRECISION=precision, TILESTITCH_COMPILE="error")


@functools.cache
def stored_in(precision: str, saved: Path) -> Path:
    """A file with quantised weights, as llama.cpp's are. It is warmed."""
    small = saved.with_suffix(f".{precision}.tsg")
    tilestitch.quantize(saved, small, precision=precision)
    generator = tilestitch.load_generator(small, precision=precision)
    generator.preload()
    speeds(generator, 3)
    return small


def one_round(
    given: argparse.Namespace, precision: str, generator: tilestitch.Generator, size: Footprint
) -> Figures:
    own = dict(ours(generator, lambda tokens: size.bytes(precision, tokens)))
    if given.generate:
        own[START] = milliseconds_to_first_token(given.generate, given.saved, precision)
    if given.generate and precision in PEERS:
        small = stored_in(precision, given.saved)
        own[STORED_START] = milliseconds_to_first_token(given.generate, small, precision)
    yield from own.items()
    if not given.llama or precision not in PEERS:
        return
    threads, model = len(os.sched_getaffinity(0)), given.gguf / f"{PEERS[precision]}.gguf"
    peer = dict(theirs(given.llama, model, threads))
    if given.generate:
        line = [given.llama / "llama-simple", "-m", model, "-n", "1", "The capital of"]
        peer[START] = milliseconds_to_output(line, OMP_THREAD_LIMIT=str(threads))
        yield f"{STORED_START}, ours over llama.cpp", own[STORED_START] / peer[START]
    for name, figure in peer.items():
        yield f"{name}, llama.cpp", figure
        yield f"{name}, ours over llama.cpp", own[name] / figure


def race(given: argparse.Namespace) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype="float32")
    if not given.saved.exists():
        tilestitch.export_generator(model, given.saved, capacity=2 * LONG)
    size = Footprint.of(model)
    del model
    generators = {
        it: tilestitch.load_generator(given.saved, precision=it) for it in given.precision
    }
    for generator in generators.values():
        generator.preload()
        speeds(generator, SHORT, BATCH)
        speeds(generator, 1)
    figures = collections.defaultdict[str, dict[str, list[float]]](dict)
    for _ in range(given.rounds):
        for precision, generator in generators.items():
            for name, figure in one_round(given, precision, generator, size):
                figures[name].setdefault(precision, []).append(figure)
    print(f"{'tokens a second, unless it says otherwise':58}", *(f"{it:>8}" for it in generators))
    for name, row in sorted(figures.items()):
        cells = (
            f"{statistics.median(row[it]):8.2f}" if it in row else 8 * " " for it in generators
        )
        print(f"{name:58}", *cells)
    if given.json:
        document = {
            "context": standard_context("bench/generation.py") | own_context(),
            "benchmarks": [],
            "tilestitch": {"generation": {"model": given.model, "figures": figures}},
        }
        given.json.write_text(json.dumps(document, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--saved", type=Path, help="where the exported model is, or is to be kept")
    parser.add_argument("--precision", nargs="+", default=["full", "bf16", "int8", "int4"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--generate", type=Path, help="the built examples/generate, to time starts")
    parser.add_argument("--llama", type=Path, help="the folder with llama-bench and llama-simple")
    parser.add_argument("--gguf", type=Path, default=Path(), help="has Q8_0.gguf and Q4_0.gguf")
    parser.add_argument("--json", type=Path, help="the file for each round's figures")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        given.saved = given.saved or Path(folder) / "generator.tsg"
        # A cache of the default size would not hold the weights of all precisions.
        os.environ.setdefault("TILESTITCH_CACHE_DIR", folder)
        os.environ.setdefault("TILESTITCH_CACHE_SIZE", "0")
        race(given)


if __name__ == "__main__":
    main()
