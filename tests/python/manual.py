"""The examples that the manual shows."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def simulated_gpu():
    """The variables that load the simulator, or None if it was not built."""
    driver = BUILD / "tests/simulator/lib/libcuda.so.1"
    return {"TILESTITCH_CUDA_LIBRARY": str(driver)} if driver.exists() else None
