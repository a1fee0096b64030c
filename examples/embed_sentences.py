"""Embeds sentences with MiniLM through torch.compile, and compares that with eager PyTorch."""

import functools
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

import tilestitch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sleeps on the warm windowsill.",
    "A kitten is napping in the sun by the window.",
    "Interest rates rose again this quarter.",
    "The central bank has made borrowing more expensive.",
]
TOLERANCE = 1e-4
TURNS = 7
#: Beyond either of these, the machine is too busy for a speed-up to be printed.
MOST_SPREAD, LEAST_RUNNING = 1.5, 0.85


class Embedder(torch.nn.Module):
    """The mean of the tokens' vectors, scaled to length 1."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        vectors = self.encoder(tokens, attention_mask=mask).last_hidden_state
        mean: torch.Tensor = (vectors * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return mean / mean.square().sum(1, keepdim=True).sqrt()


def load(sentences: list[str]) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """The encoder, the sentences' tokens, and their mask."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        encoder = transformers.AutoModel.from_pretrained(MODEL)
    except OSError as error:
        print(f"Cannot load {MODEL} from the model hub: {str(error).splitlines()[0]}")
        print("Using RANDOM weights instead, so the similarities mean nothing.\n")
        return random_stand_in(sentences)
    batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    return encoder, batch["input_ids"], batch["attention_mask"]


def random_stand_in(sentences: list[str]) -> tuple[Any, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    rows = [
        torch.tensor([101, *(1000 + zlib.crc32(word.encode()) % 20000 for word in text.split())])
        for text in sentences
    ]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)[:, :512]
    return transformers.BertModel(config), tokens, (tokens != 0).long()


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Turn(NamedTuple):
    #: Of the best call, since other work on the machine can only add time.
    seconds: float
    #: The part of the turn in which this thread had a core.
    running: float


def take_turn(call: Callable[[], object]) -> Turn:
    time.sleep(0.2)  # The other contender's threads spin for a while before they sleep.
    start = time.thread_time()
    times = [seconds(call) for _ in range(10)]
    return Turn(min(times), (time.thread_time() - start) / sum(times))


def describe_race(pairs: list[tuple[Turn, Turn]]) -> str:
    """Each pair has a turn of eager PyTorch and the next of Tilestitch, which met the same load."""
    ratios = [eager.seconds / ours.seconds for eager, ours in pairs]
    is_busy = max(ratios) > MOST_SPREAD * min(ratios)
    lines = []
    for name, turns in zip(("Eager PyTorch", "Tilestitch"), zip(*pairs, strict=True), strict=True):
        ms = [1e3 * it.seconds for it in turns]
        lines.append(f"{name}: {statistics.median(ms):.2f} ms ({min(ms):.2f} to {max(ms):.2f})")
        # A steady load leaves no spread, but can slow one contender far more than the other.
        is_busy |= statistics.median(it.running for it in turns) < LEAST_RUNNING
    verdict = "unknown" if is_busy else f"{statistics.median(ratios):.2f}x"
    spread = f"{min(ratios):.2f}x to {max(ratios):.2f}x in {len(pairs)} pairs of turns"
    lines.append(f"Speed-up: {verdict} ({spread})")
    if is_busy:
        lines.append("The machine is too busy for these times to count. Try again when it is idle.")
    return "\n".join(lines)


@torch.no_grad()
def main(sentences: list[str]) -> int:
    transformers.logging.disable_progress_bar()
    encoder, tokens, mask = load(sentences)
    model = Embedder(encoder).eval()
    compiled = torch.compile(model, backend="tilestitch", options={"freeze": True})

    first_call = seconds(lambda: compiled(tokens, mask))
    vectors, expected = compiled(tokens, mask), model(tokens, mask)
    error = float((vectors - expected).norm() / expected.norm())
    eager, ours = (functools.partial(it, tokens, mask) for it in (model, compiled))
    pairs = [(take_turn(eager), take_turn(ours)) for _ in range(TURNS)]

    print("Similarities:")
    for row, sentence in zip((vectors @ vectors.T).tolist(), sentences, strict=True):
        print(*(f"{value:6.2f}" for value in row), "", sentence)
    stats = tilestitch.stats()
    print(f"\nError against eager PyTorch: {error:.1e}")
    print(f"Compile time: {first_call:.1f} s, with PyTorch's tracing")
    print(
        f"Kernels compiled: {stats['kernels_compiled']}, found in the cache: {stats['cache_hits']}"
    )
    print(f"Configs measured: {stats['configs_measured']}")
    print(f"Operators left to PyTorch: {stats['fallback_ops']}")
    print(describe_race(pairs))
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or SENTENCES))
