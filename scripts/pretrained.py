"""Runs pretrained models through the backend with fallback="error", and compares with eager.

It downloads them from the Hugging Face hub by name.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import tilestitch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def compiled(
    function: Callable[..., Any], dynamic: bool | None = None, fullgraph: bool = True
) -> Callable[..., Any]:
    options: dict[str, Any] = {"fallback": "error"}
    return torch.compile(
        function, backend="tilestitch", fullgraph=fullgraph, dynamic=dynamic, options=options
    )


def load(kind: str, name: str) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(1000, 8000, shape)


def compare(kind: str, name: str, **inputs: Any) -> str:
    model = load(kind, name)
    expected = model(**inputs)[0]
    error = (compiled(model)(**inputs)[0] - expected).abs().max() / expected.abs().max()
    assert error < 1e-4, f"the error is {error:.1e} of the largest output"
    return f"error {error:.1e} of the largest output"


def generate() -> str:
    model = load("AutoModelForCausalLM", SMOLLM2)
    prompt = load_tokenizer()("The three laws of motion say that", return_tensors="pt")
    settings = {"max_new_tokens": 32, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**prompt, **settings)
    model.forward = compiled(model.forward)
    assert torch.equal(model.generate(**prompt, **settings), expected), "the tokens differ"
    return f"eager's {expected.shape[1] - prompt.input_ids.shape[1]} greedy tokens"


def train(attention: str) -> str:
    """The gradients of one step on a padded batch."""
    model = load("AutoModelForCausalLM", SMOLLM2)
    ids = tokens(2, 150)
    mask = torch.arange(150) < torch.tensor([[150], [110]])

    def gradients(run: Callable[..., Any]) -> torch.Tensor:
        with torch.enable_grad():
            logits = run(input_ids=ids, attention_mask=mask, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits[:, :-1].mT, ids[:, 1:])
        return torch.cat([it.flatten() for it in torch.autograd.grad(loss, [*model.parameters()])])

    expected = gradients(model)
    model.set_attn_implementation(attention)
    # For FlexAttention the model makes its mask in ways that break the graph.
    fast = compiled(model, fullgraph=attention != "flex_attention")
    error = (gradients(fast) - expected).abs().max() / expected.abs().max()
    assert error < 1e-4, f"the error is {error:.1e} of the largest gradient"
    return f"error {error:.1e} of the largest gradient"


def load_tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(SMOLLM2)


def seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def lengths() -> str:
    """One program for all lengths, against one compiled for each."""
    model = load("AutoModel", MINILM)
    general = compiled(lambda x: model(x)[0])
    for length in (40, 90):
        general(tokens(4, length))
    before = tilestitch.stats()["kernels_compiled"]
    for length in range(10, 260, 5):
        x = tokens(4, length)
        torch.testing.assert_close(general(x), model(x)[0], rtol=1e-4, atol=1e-4)
    assert tilestitch.stats()["kernels_compiled"] == before, "a new length compiled a kernel"
    special = compiled(lambda x: model(x)[0], dynamic=False)
    ratios = []
    for length in (15, 50, 128, 255):
        x = tokens(4, length)
        special(x)
        turns = [seconds(general, x) / seconds(special, x) for _ in range(41)]
        ratios.append(f"{statistics.median(turns):.2f} at {length}")
    return f"50 lengths compiled nothing; time over the static program's: {', '.join(ratios)}"


CHECKS: dict[str, Callable[[], str]] = {
    "gpt2": lambda: compare(
        "AutoModelForCausalLM", "openai-community/gpt2", input_ids=tokens(2, 33)
    ),
    "t5": lambda: compare(
        "AutoModelForSeq2SeqLM",
        "google-t5/t5-small",
        input_ids=tokens(2, 33),
        decoder_input_ids=tokens(2, 9),
    ),
    "vit": lambda: compare(
        "AutoModelForImageClassification",
        "google/vit-base-patch16-224",
        pixel_values=torch.randn(1, 3, 224, 224),
    ),
    "resnet": lambda: compare(
        "AutoModelForImageClassification",
        "microsoft/resnet-50",
        pixel_values=torch.randn(2, 3, 224, 224),
    ),
    "whisper": lambda: compare(
        "AutoModelForSpeechSeq2Seq",
        "openai/whisper-tiny",
        input_features=torch.randn(1, 80, 3000),
        decoder_input_ids=tokens(1, 9),
    ),
    "generate": generate,
    "train": lambda: train("sdpa"),
    "train-flex": lambda: train("flex_attention"),
    "lengths": lengths,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CHECKS)} (default: all)")
    names = parser.parse_args().names or list(CHECKS)
    if unknown := set(names) - set(CHECKS):
        parser.error(f"there is no check '{unknown.pop()}'")
    failures = 0
    for name in names:
        torch.manual_seed(0)
        torch.compiler.reset()
        try:
            with torch.no_grad():
                print(f"{name}: {CHECKS[name]()}", flush=True)
        except Exception as error:
            print(f"{name}: FAILED: {error}", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
