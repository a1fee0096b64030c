"""Times the prefill of a Llama-style model on one single-threaded rank, and on two.

python bench/sharding.py                                     # ranks in threads
mpirun -n 2 python bench/sharding.py                         # processes, on MPI
torchrun --standalone --nproc-per-node 2 bench/sharding.py   # processes, beside DTensor
"""

import argparse
import copy
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, parallel

import tilestitch

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from tensor_parallel import PLACEMENTS, llama

OPTIONS: dict[str, Any] = {"freeze": True, "threads": 1}


def race(contenders: dict[str, Callable[[], object]], rounds: int, prints: bool) -> None:
    """The first is the measure for the others."""

    def seconds_of(call: Callable[[], object]) -> float:
        if dist.is_initialized():
            dist.barrier()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    turns = [[seconds_of(it) for it in contenders.values()] for _ in range(rounds + 2)][2:]
    for i, name in enumerate(contenders) if prints else ():
        gain = statistics.median(turn[0] / turn[i] for turn in turns)
        print(f"{name}: {1e3 * statistics.median(turn[i] for turn in turns):.1f} ms, {gain:.2f}x")


def with_dtensor(model: Any, device_mesh: Any) -> Any:
    by_rows = parallel.RowwiseParallel()
    plan: dict[str, Any] = {"lm_head": parallel.ColwiseParallel(output_layouts=Shard(-1))}
    for name, _ in model.named_modules():
        if name.endswith("_proj"):
            plan[name] = (
                by_rows if name.endswith(("o_proj", "down_proj")) else parallel.ColwiseParallel()
            )
    return torch.compile(parallel.parallelize_module(copy.deepcopy(model), device_mesh, plan))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=21)
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    model, ids = llama(given.width, given.layers, 8192), torch.randint(8192, (1, given.tokens))
    device_mesh = init_device_mesh("cpu", (2,)) if "RANK" in os.environ else None
    mesh = tilestitch.Mesh.from_torch(device_mesh) if device_mesh else tilestitch.Mesh(2)
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        mesh = tilestitch.Mesh.from_mpi(2)
    one, two = (
        tilestitch.distribute_module(model, it, PLACEMENTS, **OPTIONS)
        for it in (tilestitch.Mesh(1), mesh)
    )
    expected = model(ids).logits
    torch.testing.assert_close(
        torch.from_numpy(two(ids).logits.full()), expected, rtol=0, atol=1e-4
    )
    is_first = 0 in mesh.local_ranks
    contenders: dict[str, Callable[[], object]] = {
        "one rank": lambda: is_first and one(ids),
        "two ranks": lambda: two(ids),
    }
    if device_mesh:
        peer = with_dtensor(model, device_mesh)
        torch.testing.assert_close(
            peer(ids).logits, expected.chunk(2, -1)[dist.get_rank()], rtol=0, atol=1e-4
        )
        contenders["DTensor with Inductor"] = lambda: peer(ids)
    race(contenders, given.rounds, is_first)
    if device_mesh:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
