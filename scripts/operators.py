"""Runs PyTorch's own operator database through the backend, and compares with eager.

It prints a line for each entry: lowered, fallback, skipped (PyTorch's front end cannot trace it, or
gets it wrong by itself), closer (a 16-bit result differs from eager's, but is no further from that
in float64) or WRONG. Random operators are left out.

With --decompositions it compiles nothing, and audits the decompositions that the backend opts into.
"""

import argparse
import contextlib
import logging
import os
import random
import re
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from audit import audit_decompositions, further_entries
from torch.testing._internal.common_methods_invocations import foreach_op_db, op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import tilestitch

#: Their results are random, or are memory that was never written.
UNREPEATABLE = re.compile(
    "bernoulli|cauchy|dropout|empty|^exponential|fractional|geometric|lowrank|multinomial|"
    r"normal\b|rand|resize|rrelu|uniform"
)
#: Which of several equal elements they take is not specified. Each has the position of its axis.
CHOOSERS = {"topk": 2, "kthvalue": 2, "mode": 1}


def run(entry: Any, sample: Any, backend: str | None) -> Any:
    torch._dynamo.reset()

    def call(*args: Any, **kwargs: Any) -> Any:
        return entry.op(*args, **kwargs)

    function: Callable[..., Any] = call
    if backend is not None:
        function = torch.compile(call, backend=backend, fullgraph=True)
    given = (sample.input, *sample.args), sample.kwargs
    args, kwargs = tree_map_only(torch.Tensor, torch.clone, given)
    result = function(*args, **kwargs)
    if entry.name not in CHOOSERS:
        return result
    dim = kwargs.get("dim", args[at] if len(args) > (at := CHOOSERS[entry.name]) else -1)
    x, (values, indices) = args[0], result
    chosen = x.gather(dim, indices if indices.dim() == x.dim() else indices.unsqueeze(dim))
    if entry.name == "topk" and len(args) > 4 and not args[4]:  # Then any order will do.
        return values.sort(dim).values, chosen.sort(dim).values, values == chosen
    return values, chosen


def failure(entry: Any, sample: Any, backend: str, expected: Any) -> str:
    # Sums in another order differ by more than the defaults allow for one operation.
    is_single = getattr(sample.input, "dtype", None) == torch.float32
    tolerance: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-4} if is_single else {}
    try:
        actual = run(entry, sample, backend)
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return ""


def is_closer(entry: Any, sample: Any) -> bool:
    """Some of eager's kernels round their intermediate values to 16 bits."""

    def widened(it: Any) -> Any:
        if isinstance(it, torch.dtype) and it.is_floating_point:
            return torch.float64
        return it.double() if isinstance(it, torch.Tensor) and it.is_floating_point() else it

    def elements(result: Any) -> torch.Tensor:
        return torch.cat([it.double().flatten() for it in tree_leaves(result)])

    exact = elements(run(entry, sample.transform(widened), None))
    ours, eagers = (elements(run(entry, sample, it)) - exact for it in ("tilestitch", None))
    is_finite = exact.isfinite()
    return bool(ours[is_finite].norm() <= eagers[is_finite].norm())


def is_gpu_broken(device: str) -> bool:
    """After a kernel's fault all work fails, which would look like PyTorch's own failure."""
    try:
        torch.zeros(1, device=device).item()
    except RuntimeError:
        return True
    return False


def keep(sample: Any, folder: Path) -> None:
    """The inputs, and then what is compiled for them."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.environ["TILESTITCH_DUMP"] = str(folder)
    with contextlib.suppress(Exception):  # Not every argument can be pickled.
        torch.save((sample.input, sample.args, sample.kwargs), folder / "inputs.pt")


def judge(
    entry: Any, dtype: torch.dtype, given: argparse.Namespace, evidence: Path | None
) -> tuple[str, str]:
    """The verdict on a few of an entry's samples, and what went wrong."""
    count, seed = given.samples, given.seed
    torch.manual_seed(seed)
    samples = list(entry.sample_inputs(given.device, dtype))
    verdict = "skipped"
    before = tilestitch.stats()["fallback_ops"]
    for sample in random.Random(seed).sample(samples, min(count, len(samples))):
        try:
            expected = run(entry, sample, None)
        except Exception:
            continue
        if evidence:
            keep(sample, evidence)
        if not (problem := failure(entry, sample, "tilestitch", expected)):
            verdict = "lowered" if tilestitch.stats()["fallback_ops"] == before else "fallback"
        elif is_gpu_broken(given.device):
            return "WRONG", problem
        elif not failure(entry, sample, "aot_eager", expected):
            if dtype.itemsize == 2 and problem.startswith("Assertion") and is_closer(entry, sample):
                return "closer", ""
            return "WRONG", f"{problem} on {sample.summary()}"
    return verdict, ""


def entries(database: list[Any], dtype: torch.dtype, device: str = "cpu") -> Iterator[Any]:
    for entry in database:
        if entry.supports_dtype(dtype, device) and not UNREPEATABLE.search(entry.name):
            yield entry


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to run (default: all)")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of the tensors")
    parser.add_argument("--samples", type=int, default=3, help="for each entry")
    parser.add_argument("--slice", type=int, help="run only this many entries, drawn by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--decompositions", action="store_true", help="audit those instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)

    dtype = getattr(torch, arguments.dtype)
    chosen = [*entries(op_db, dtype, arguments.device)]
    if arguments.decompositions:
        chosen += [*entries(foreach_op_db, dtype), *further_entries()]
    chosen = [it for it in chosen if not arguments.names or it.name in arguments.names]
    if arguments.slice:
        chosen = random.Random(arguments.seed).sample(chosen, min(arguments.slice, len(chosen)))
    if arguments.decompositions:
        return audit_decompositions(chosen, dtype, arguments.samples, arguments.seed)
    verdicts: Counter[str] = Counter()
    for entry in chosen:
        folder = os.environ.get("GPU_CHECK_EVIDENCE")
        evidence = Path(folder, entry.full_name) if folder else None
        verdict, detail = judge(entry, dtype, arguments, evidence)
        verdicts[verdict] += 1
        print(f"{verdict:9}{entry.full_name} {detail}", flush=True)
        if evidence and verdict != "WRONG":
            shutil.rmtree(evidence, ignore_errors=True)
        if is_gpu_broken(arguments.device):
            print("The GPU takes no more work, so the other entries were not run.")
            return 1
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["WRONG"] or not verdicts else 0


if __name__ == "__main__":
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        sys.exit(main())
