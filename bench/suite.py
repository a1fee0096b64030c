"""Runs the Google Benchmark suite, and adds the commit and the hardware to its JSON.

Other flags, such as --benchmark_filter=gemm, are passed on.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from report.context import own_context


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable", type=Path, help="build/release/bench/tilestitch_bench")
    parser.add_argument("--json", type=Path, required=True, help="the file for the results")
    given, flags = parser.parse_known_args(arguments)
    if not given.executable.is_file():
        parser.error(f"{given.executable} is not built")
    if given.json.is_dir() or not given.json.parent.is_dir():
        parser.error(f"--json: {given.json} is not a file in a folder that exists")
    context = own_context()
    with tempfile.NamedTemporaryFile() as raw:
        # The file gets every repetition, for the noise, and the terminal only their summary.
        defaults = ["--benchmark_repetitions=5", "--benchmark_display_aggregates_only=true"]
        output = [f"--benchmark_out={raw.name}", "--benchmark_out_format=json"]
        status = subprocess.run([given.executable.resolve(), *defaults, *flags, *output]).returncode
        written = Path(raw.name).read_text()
    if status != 0 or not written:
        print(f"error: {given.executable} gave no results (status {status})", file=sys.stderr)
        return 1
    document = json.loads(written)
    document["context"] |= context
    given.json.write_text(json.dumps(document, indent=1) + "\n")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
