"""Saves a generator and its tokenizer, for chat.py and generate.cpp, and prints a prompt's tokens.

python examples/export_smollm2.py chat.tsg "The capital of France is"
"""

import argparse
from pathlib import Path

import torch
import transformers

import tilestitch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--capacity", type=int, help="the most tokens in a text")
    given = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    tilestitch.export_generator(model, given.path, given.capacity)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    tokenizer.save_pretrained(given.path.with_suffix(".tokenizer"))
    print(*tokenizer.encode(given.prompt))


if __name__ == "__main__":
    main()
