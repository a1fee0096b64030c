"""Times each stage of a saved program at one size and at ten times that, in CPU time.

A stage whose cost is linear takes ten times as long. It exits with 1 if one grows much faster.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

import tilestitch

Lines = list[str]
Seconds = dict[str, float]
WEIGHT_SHAPE = (32, 32)
MOST_GROWTH = 25
#: Shorter stages are mostly noise, or the step from one cache level to the next.
FEWEST_SECONDS = 0.02


def matrix(name: str, rows: int | str, columns: int, attributes: str = "") -> str:
    return f"%{name} = input() {attributes} strides=[{columns}, 1] : f32[{rows}, {columns}]"


def names(stem: str, count: int) -> str:
    return ", ".join(f"%{stem}{i}" for i in range(count))


def concat_of(widths: list[int]) -> Lines:
    parts = [matrix(f"x{i}", 8, width) for i, width in enumerate(widths)]
    whole = f"%y = concat({names('x', len(widths))}) axis=1 : f32[8, {sum(widths)}]"
    return [*parts, whole, "return(%y)"]


def steps(count: int) -> Lines:
    lines = [matrix("x", 4 * count, 32), matrix("w", 32, 32), matrix("h0", 4, 32)]
    for i in range(count):
        lines += [
            f"%x{i} = slice(%x) starts=[{4 * i}, 0] steps=[1, 1] : f32[4, 32]",
            f"%p{i} = matmul(%h{i}, %w) : f32[4, 32]",
            f"%s{i} = add(%p{i}, %x{i}) : f32[4, 32]",
            f"%h{i + 1} = tanh(%s{i}) : f32[4, 32]",
        ]
    return [
        *lines,
        f"%y = concat({names('h', count + 1)}) axis=0 : f32[{4 * count + 4}, 32]",
        "return(%y)",
    ]


def inputs(count: int) -> Lines:
    lines = [matrix(f"x{i}", 4, 32) for i in range(count)]
    lines += [
        f"%x{count + i} = add(%x{2 * i}, %x{2 * i + 1}) : f32[4, 32]" for i in range(count - 1)
    ]
    return [*lines, f"return(%x{2 * count - 2})"]


def outputs(count: int) -> Lines:
    lines = [matrix("x", count, 32)]
    for i in range(count):
        lines += [
            f"%x{i} = slice(%x) starts=[{i}, 0] steps=[1, 1] : f32[1, 32]",
            f"%y{i} = exp(%x{i}) : f32[1, 32]",
        ]
    return [*lines, f"return({names('y', count)})"]


def states(count: int) -> Lines:
    lines = [matrix("x", 4, 32)]
    lines += [matrix(f"s{i}", 4, 32, f'name="s{i}" state=1 zeros=1') for i in range(count)]
    lines += [f"%n{i} = add(%s{i}, %x) : f32[4, 32]" for i in range(count)]
    return [*lines, *(f"update(%s{i}, %n{i})" for i in range(count)), "return()"]


def weights(count: int) -> Lines:
    lines = [matrix("h0", 4, WEIGHT_SHAPE[0])]
    for i in range(count):
        lines += [
            matrix(f"w{i}", *WEIGHT_SHAPE, f'name="w{i}" weight=1'),
            f'%h{i + 1} = matmul(%h{i}, %w{i}) : f32[4, 32] @ "matmul" "layer{i}" "" ""',
        ]
    return [*lines, f"return(%h{count})"]


GRAPHS: dict[str, Callable[[int], Lines]] = {
    "equal-parts": lambda count: concat_of([5] * count),
    "unequal-parts": lambda count: concat_of([1 + i % 200 for i in range(count)]),
    "steps": steps,
    "inputs": inputs,
    "outputs": outputs,
    "states": states,
    "weights": weights,
}


@contextmanager
def stage(seconds: Seconds, name: str) -> Iterator[None]:
    def now() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = now()
    yield
    seconds[name] = now() - start


def write_graph(folder: Path, lines: Lines) -> Path:
    path = folder / "graph.tsg"
    path.write_text("\n".join(["tilestitch graph 1", *lines]))
    count = sum("weight=1" in line for line in lines)
    tensors = {f"w{i}": np.eye(*WEIGHT_SHAPE, dtype="f4") for i in range(count)}
    safetensors.numpy.save_file(tensors, path.with_suffix(".safetensors"))
    return path


def time_graph(lines: Lines, folder: Path) -> Seconds:
    path, seconds = write_graph(folder, lines), Seconds()
    with stage(seconds, "load"):
        program = tilestitch.load(path, tune="off", threads=1, cache_dir=str(folder / "cache"))
    with stage(seconds, "compile"):
        program.preload()
    with stage(seconds, "from the cache"):
        program = tilestitch.load(path, compile="error", cache_dir=str(folder / "cache"))
        program.preload()
    shapes = [it.removeprefix("f32[")[:-1].split(",") for it in program.inputs.values()]
    arrays = [np.ones([int(size) for size in shape], "f4") for shape in shapes]
    with stage(seconds, "first call"):
        state = program.new_state()
        program(*arrays, state=state)
    with stage(seconds, "ten calls"):
        for _ in range(10):
            program(*arrays, state=state)
    return seconds


def time_plans(count: int, folder: Path) -> Seconds:
    lines = ["symbol n = 4", *(matrix(f"x{i}", "n", 3 + i) for i in range(8))]
    lines += [f'%y{i} = reduce(%x{i}) axes=[1] with="add" : f32[n, 1]' for i in range(8)]
    path, seconds = write_graph(folder, [*lines, f"return({names('y', 8)})"]), Seconds()
    cache, bundle = str(folder / "cache"), str(folder / "plans.bundle")
    warm = ["warm", str(path), "--dim", f"n=101..{100 + count}:1", "--tune", "off"]
    for name, words in {
        "warm": warm,
        "check": [*warm, "--check"],
        "pack": ["cache", "pack", bundle],
    }.items():
        with stage(seconds, name):
            subprocess.run(
                ["tilestitch", *words, "--cache-dir", cache], check=True, capture_output=True
            )
    with stage(seconds, "preload"):
        tilestitch.load(path, compile="error", cache_dir=cache).preload()
    with stage(seconds, "preload from a bundle"):
        empty = str(folder / "empty")
        program = tilestitch.load(path, compile="error", cache_dir=empty, cache_layers=bundle)
        program.preload()
    arrays = [np.ones((101, 3 + i), "f4") for i in range(8)]
    with stage(seconds, "1,000 calls"):
        for _ in range(1000):
            program(*arrays)
    return seconds


def time_case(name: str, count: int) -> Seconds:
    with tempfile.TemporaryDirectory() as folder:
        if name == "plans":
            return time_plans(count, Path(folder))
        return time_graph(GRAPHS[name](count), Path(folder))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*GRAPHS, "plans"])
    parser.add_argument("--count", type=int, default=300, help="the smaller size")
    arguments = parser.parse_args()
    status = 0
    for name in arguments.cases:
        few, many = time_case(name, arguments.count), time_case(name, 10 * arguments.count)
        for step, seconds in many.items():
            is_steep = seconds > max(MOST_GROWTH * few[step], FEWEST_SECONDS)
            status |= is_steep
            times = f"{few[step] * 1e3:9.1f} ms {seconds * 1e3:9.1f} ms"
            print(f"{name:14}{step:22}{times}{'  too steep' if is_steep else ''}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
