"""Turns result files into one HTML page that works offline."""

import argparse
import json
import string
import sys
from pathlib import Path

from report import views
from report.fields import BadResultsError
from report.results import Run, read_runs

_ASSETS = Path(__file__).parent / "report" / "page"


def render(runs: list[Run]) -> str:
    from plotly.offline import get_plotlyjs  # noqa: PLC0415 (its absence has its own message)

    def asset(name: str) -> str:
        return (_ASSETS / name).read_text(encoding="utf-8")

    return string.Template(asset("page.html")).substitute(
        style=asset("page.css"),
        # Without "<", no name in the data can end its script element.
        data=json.dumps(views.machines(runs)).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script="\n".join(map(asset, ["drawing.js", "charts.js", "page.js"])),
    )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="JSON files, or folders of them")
    parser.add_argument("--output", "-o", type=Path, default=Path("dashboard.html"))
    given = parser.parse_args(arguments)
    try:
        if given.output.suffix != ".html":
            raise BadResultsError(f"{given.output}: the page's name must end in .html")
        given.output.write_text(render(read_runs(given.results)), encoding="utf-8")
    except ModuleNotFoundError:
        print("error: the charts need Plotly: pip install plotly", file=sys.stderr)
        return 2
    except (BadResultsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(given.output)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
