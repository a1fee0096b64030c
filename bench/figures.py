"""Measures the manual's figures, and writes its tables and its picture from what was measured."""

import argparse

from publishing import measurements, pages, picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = list(measurements.COMMANDS)
    parser.add_argument(
        "--measure", nargs="*", choices=parts, help="first measure these parts again, or all"
    )
    parser.add_argument("--llama", help="the folder with llama-bench and llama-simple")
    parser.add_argument("--gguf", help="the folder with Q8_0.gguf and Q4_0.gguf")
    given = parser.parse_args()
    if given.measure is not None:
        chosen = given.measure or parts
        if "generation" in chosen and not (given.llama and given.gguf):
            parser.error("measuring generation needs --llama and --gguf")
        measurements.measure(chosen, LLAMA=given.llama, GGUF=given.gguf)
    for path, text in pages.rewritten().items():
        path.write_text(text)
    picture.draw(measurements.ROOT / "docs/speed-and-error.svg")


if __name__ == "__main__":
    main()
