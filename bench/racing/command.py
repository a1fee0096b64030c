"""Races Tilestitch against its peers, after checking each one's results against eager PyTorch.

The exit status is 1 if Tilestitch gave a wrong result or failed, or if nothing was timed.
"""

import argparse
import math
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

import torch

from racing import catalog, text
from racing.contenders import CONTENDERS, is_ours
from racing.record import Record
from racing.referee import Referee, Schedule
from racing.terms import PRECISIONS, Result, Rules

_DTYPES = ("float32", "bfloat16", "float16", *PRECISIONS)
_DEFAULT_DTYPES = {"cpu": ["float32"], "cuda": ["bfloat16", "float32"]}
_DEFAULT_CONTENDERS = {
    "cpu": ["inductor", "onnxruntime", "openvino", "tilestitch", "tilestitch-tuned"],
    "cuda": ["inductor", "tilestitch"],
}


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(given: str) -> list[str]:
        names = list(dict.fromkeys(given.split(",")))
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(known)}")
        return names

    return parse


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="race.py", description=__doc__)
    add, names = parser.add_argument, [*catalog.SUITES, *catalog.CATALOG]
    add("names", nargs="*", type=_some_of(names), help=f"some of {', '.join(names)}")
    add("--device", choices=list(_DEFAULT_DTYPES), default="cpu")
    add("--dtype", type=_some_of(_DTYPES), help=f"some of {','.join(_DTYPES)}")
    add("--tf32", action="store_true", help="let every contender multiply float32 as TF32")
    add("--with", dest="field", type=_some_of(CONTENDERS), help=f"some of {', '.join(CONTENDERS)}")
    add("--seconds", type=float, default=math.inf, help="a budget for the whole run")
    add("--rounds", type=int, default=9, help="the turns that each contender takes")
    add("--small", action="store_true", help="tiny sizes, to try the race itself")
    add("--no-warm", action="store_true", help="leave out the warm starts")
    add("--json", type=Path, help="the file for the results, rewritten after each heat")
    given = parser.parse_intermixed_args(arguments)
    if not given.seconds > 0:
        parser.error("--seconds must be positive")
    if given.rounds < 3:
        parser.error("--rounds must be at least 3, or the noise cannot be measured")
    if given.tf32 and given.device != "cuda":
        parser.error("--tf32 needs --device cuda")
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU")
    if given.json and (given.json.is_dir() or not given.json.parent.is_dir()):
        parser.error(f"--json: {given.json} is not a file in a folder that exists")
    return given


def _progress(record: Record, started: float) -> Callable[[str], None]:
    def show(step: str) -> None:
        heats = f"{len({it.heat for it in record.results})}/{len(record.heats)}"
        line = f"[{time.monotonic() - started:4.0f} s, {heats}] {step}" if step else ""
        if sys.stderr.isatty():
            print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)
        elif step and ": round " not in step:
            print(line, file=sys.stderr, flush=True)

    return show


def exit_status(record: Record) -> int:
    ours = [it.withdrawn for it in record.results if it.withdrawn and is_ours(it.contender)]
    return int(any(it.status in ("wrong", "failed") for it in ours) or not record.timed())


def main(started: float, arguments: list[str] | None = None) -> int:
    given = _parse(arguments)
    names = [name for group in given.names for name in group] or list(catalog.OFFLINE_SUITES)
    heats = catalog.heats(names, given.dtype or _DEFAULT_DTYPES[given.device])
    field = list(dict.fromkeys(["eager", *(given.field or _DEFAULT_CONTENDERS[given.device])]))
    schedule = Schedule(heats, field, given.rounds, started, given.seconds, not given.no_warm)
    # Being terminated, like Ctrl-C, should end the contenders and remove their caches.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="race-", ignore_cleanup_errors=True) as scratch:
        rules = Rules(given.device, given.small, given.tf32, Path(scratch))
        record = Record(rules, heats, given.json)
        progress = _progress(record, started)

        def announce(field: list[Result]) -> None:
            progress("")
            print(text.table(record, field), flush=True)

        try:
            Referee(rules, schedule, record, progress).run(announce)
            status = exit_status(record)
        except KeyboardInterrupt:
            record.notes.append("the race was interrupted")
            status = 130
        record.save()
    progress("")
    print(f"\n{text.summary(record)}")
    return status
