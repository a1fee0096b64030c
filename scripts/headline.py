"""Draws docs/headline.svg from the tables of docs/performance.md. It needs matplotlib."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
PEERS = ("eager", "Inductor", "Inductor+", "ONNX Runtime", "OpenVINO")
COLOURS = {"default": "#7fb2e5", "tuned": "#1f5fa8", "Inductor": "#b0b0b0"}


def table_under(heading: str) -> dict[str, dict[str, float]]:
    """By row and column. Of columns with one name, the first counts."""
    text = (DOCS / "performance.md").read_text().partition(f"# {heading}\n")[2]
    lines = next(it for it in text.split("\n\n") if it.startswith("|")).splitlines()
    names, _, *rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {
        row[0]: {
            name: float(row[names.index(name)])
            for name in names[1:]
            if row[names.index(name)] != "n/a"
        }
        for row in rows
    }


def draw_bars(axes: Any, title: str, rows: dict[str, dict[str, float]], label: str) -> None:
    for place, name in enumerate(next(iter(rows.values()))):
        positions = [i + 0.4 * place - 0.2 for i in range(len(rows))]
        values = [it[name] for it in rows.values()]
        legend = name if name == "Inductor" else f"Tilestitch, {name}"
        bars = axes.barh(positions, values, 0.38, color=COLOURS[name], label=legend)
        axes.bar_label(bars, fmt=label, padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.12, y=0.02)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, frameon=False)


def main() -> None:
    speed = {
        model: {
            ours: min(times[it] for it in PEERS if it in times) / times[ours]
            for ours in ("default", "tuned")
        }
        for model, times in table_under("Models").items()
    }
    starts = {
        model: {it: seconds[it] for it in ("default", "Inductor")}
        for model, seconds in table_under("Start-up").items()
    }
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilestitch"})
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    draw_bars(left, "Speed over the fastest peer (higher is better)", speed, "{:.2f}x")
    left.axvline(1, color="#444444", linewidth=0.8, zorder=0)
    draw_bars(right, "Seconds to the first result (lower is better)", starts, "{:g}")
    left.invert_yaxis()
    figure.savefig(DOCS / "headline.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
