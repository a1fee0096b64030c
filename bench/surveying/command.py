"""Times random problems from every kernel family against their floors, eager and ONNX Runtime.

The exit status is 1 if Tilestitch gave a wrong result or failed, or if nothing was timed.
"""

import argparse
import contextlib
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

import tilestitch
from surveying import families, summary, timing
from surveying.families import FAMILIES, GROUPS, Name
from surveying.trial import Trials


def _choice(given: str) -> list[str] | Name:
    if given in GROUPS or given in FAMILIES:
        return list(GROUPS.get(given, [given]))
    if (parts := re.fullmatch(r"(.+)\.(\d+)\.(\d+)", given)) and parts[1] in FAMILIES:
        return Name(parts[1], int(parts[2]), int(parts[3]))
    raise argparse.ArgumentTypeError(f"'{given}' is no group, family or problem: see --help")


def _option(given: str) -> tuple[str, Any]:
    name, equals, value = given.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{given}' is not NAME=VALUE")
    with contextlib.suppress(ValueError):
        return name, json.loads(value)
    return name, value


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="survey.py", description=__doc__)
    add, known = parser.add_argument, ", ".join([*GROUPS, *FAMILIES])
    add("names", nargs="*", type=_choice, help=f"problems such as softmax.7.2, or of {known}")
    add("--seed", type=int, default=0)
    add("--count", type=int, default=300, help="the problems to draw from the families")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--cpu-time", action="store_true", help="one thread and its CPU time, for a busy machine")
    add("--option", type=_option, action="append", default=[], help="Tilestitch's, as NAME=VALUE")
    add("--versus", type=_option, action="append", help="also time Tilestitch with this option")
    add("--explain", action="store_true", help="print the kernels of each problem")
    add("--rounds", type=int, default=5, help="the turns that each contender takes")
    add("--scale", type=float, default=1, help="multiplies the work of every problem")
    add("--worst", type=int, default=20, help="the problems to list at the end")
    add("--json", type=Path, help="the file for the results")
    given = parser.parse_intermixed_args(arguments)
    for name in ("count", "threads", "rounds", "scale"):
        if not getattr(given, name) > 0:
            parser.error(f"--{name} must be positive")
    if given.seed < 0:
        parser.error("--seed must not be negative")
    if given.json and (given.json.is_dir() or not given.json.parent.is_dir()):
        parser.error(f"--json: {given.json} is not a file in a folder that exists")
    return given


def _problems(given: argparse.Namespace) -> list[Name]:
    chosen = given.names or [list(FAMILIES)]
    drawn = list(dict.fromkeys(name for it in chosen if isinstance(it, list) for name in it))
    named = [it for it in chosen if isinstance(it, Name)]
    return named + families.names(drawn, given.seed, given.count if drawn else 0)


def _explain(name: Name, trials: Trials) -> None:
    problem, _ = families.draw(name, trials.scale)
    for contender, options in trials.ours.items():
        for kernel in tilestitch.explain(problem, *problem.inputs, options=options).kernels:
            print(f"    {contender}: {kernel.summary}  {kernel.config}")


@torch.no_grad()
def main(arguments: list[str] | None = None) -> int:
    given = _parse(arguments)
    torch.set_num_threads(1 if given.cpu_time else given.threads)
    timing.keep_freed_memory()
    ours = {"tilestitch": {"fallback": "error"} | dict(given.option)}
    if given.versus:
        ours["tilestitch-versus"] = ours["tilestitch"] | dict(given.versus)
    peak = tilestitch.measure_limits().flops_per_second
    with tempfile.TemporaryDirectory(prefix="survey-") as scratch:
        trials = Trials(ours, given.rounds, given.cpu_time, given.scale, peak, Path(scratch))
        with contextlib.suppress(KeyboardInterrupt):  # What was measured is still summed up.
            for name in _problems(given):
                if timed := trials.run(name):
                    print(summary.line(timed), flush=True)
                    if given.explain:
                        _explain(name, trials)
    print(summary.text(trials.timed, trials.untimed, given.worst))
    if given.json:
        settings = [f"seed {given.seed}", f"threads {torch.get_num_threads()}"]
        settings += [f"{name}={value}" for name, value in given.option]
        settings += ["CPU time"] * given.cpu_time + [f"scale {given.scale}"] * (given.scale != 1)
        document = summary.document(trials.timed, trials.untimed, ", ".join(settings))
        given.json.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
    is_faulty = any(it.name.partition("/")[2] in ours for it in trials.untimed)
    return int(is_faulty or not trials.timed)
