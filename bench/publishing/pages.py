"""Puts the tables into the pages, between `<!-- figures: NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

from publishing.measurements import ROOT
from publishing.tables import BLOCKS

_PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")
_MARKED = re.compile(r"<!-- figures: (.+?) -->.*?<!-- end -->", re.S)


def _filled(marked: re.Match[str]) -> str:
    return f"<!-- figures: {marked[1]} -->\n\n{BLOCKS[marked[1]]()}\n\n<!-- end -->"


def rewritten() -> dict[Path, str]:
    return {it: _MARKED.sub(_filled, it.read_text()) for it in _PAGES}
