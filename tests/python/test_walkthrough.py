"""The excerpts in docs/walkthrough.md are what the compiler dumps for the page's example."""

import re

import pytest
import torch
from manual import PAGES, blocks

PAGE = PAGES["walkthrough"].read_text()


def excerpts():
    """Each block after the example, with the file that the prose before it names last."""
    _, _, *rest = re.split(r"^```.*\n", PAGE, flags=re.M)
    for prose, excerpt in zip(rest[:-1:2], rest[1::2], strict=True):
        yield re.findall(r"`([^`]+\.(?:tsg|txt|cpp))`", prose)[-1], excerpt


def without_origins(text):
    return "".join(line.partition(" @ ")[0].rstrip() + "\n" for line in text.splitlines())


def is_excerpt_of(text, excerpt):
    pieces = map(re.escape, excerpt.split("...\n"))
    return re.search("^" + "(?:.*\n)*?".join(pieces), text, re.M) is not None


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="the target needs AVX2"
)
def test_the_excerpts_are_in_the_dump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("walkthrough", "python"), {})
    shown = list(excerpts())
    assert shown
    for name, excerpt in shown:
        dumped = [without_origins(it.read_text()) for it in tmp_path.glob(f"dump/*/{name}")]
        assert any(is_excerpt_of(it, excerpt) for it in dumped), "\n".join([name, excerpt, *dumped])
