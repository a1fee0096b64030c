"""Collectives on ``torch.distributed``."""

import itertools
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from tilestitch import _core

# PyTorch has renamed these two.
_MOVES = {
    "all_gather": getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor,
    "reduce_scatter": getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor,
    "all_to_all": dist.all_to_all_single,
}


def _in_time(wait: Callable[[timedelta], object], seconds: float) -> bool:
    start = time.monotonic()
    try:
        wait(timedelta(seconds=seconds))
    except RuntimeError:
        if time.monotonic() - start < 0.99 * seconds:
            raise
        return False
    return True


class _Engine:
    """The C++ side calls its methods. It asks for no reduction but the sum."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group = group

    def start(self, kind: str, operand: Any, result: Any) -> Any:
        source, target = torch.from_numpy(operand), torch.from_numpy(result)
        if kind == "all_reduce":
            return dist.all_reduce(target.copy_(source), group=self._group, async_op=True)
        return _MOVES[kind](target, source, group=self._group, async_op=True)

    def finish(self, work: Any, seconds: float) -> bool:
        return _in_time(work.wait, seconds)


class StoreEngine:
    """For the hosts of GPUs, whose process group may know only NCCL. They only gather."""

    def __init__(self, store: Any, member: int, size: int) -> None:
        meshes = store.add(f"tilestitch/meshes/{member}", 1)
        self._store = torch._C._distributed_c10d.PrefixStore(f"tilestitch/{meshes}", store)
        self._member, self._size = member, size
        self._counter = itertools.count()

    def start(self, kind: str, operand: Any, result: Any) -> Any:
        assert kind == "all_gather"
        name = next(self._counter)
        self._store.set(f"{name}/{self._member}", operand.tobytes())
        return name, result

    def finish(self, work: Any, seconds: float) -> bool:
        name, result = work
        keys = [f"{name}/{member}" for member in range(self._size)]
        if not _in_time(lambda limit: self._store.wait(keys, limit), seconds):
            return False
        result.data[:] = b"".join(map(self._store.get, keys))
        if self._store.add(f"{name}/readers", 1) == self._size:
            for key in [*keys, f"{name}/readers"]:
                self._store.delete_key(key)
        return True


def _engine_for(group: dist.ProcessGroup, is_cuda: bool) -> _Engine | StoreEngine:
    if not is_cuda:
        return _Engine(group)
    store = dist.distributed_c10d._get_process_group_store(group)
    return StoreEngine(store, group.rank(), group.size())


def mesh_of(device_mesh: Any) -> _core.Mesh:
    kind = device_mesh.device_type
    if kind not in ("cpu", "cuda"):
        raise _core.UserError(f"the mesh is for '{kind}', but must be for 'cpu' or 'cuda'")
    shape, ranks = list(device_mesh.mesh.shape), device_mesh.mesh.flatten().tolist()
    names = list(device_mesh.mesh_dim_names or ())
    coordinate = device_mesh.get_coordinate()
    if coordinate is None:
        return _core.Mesh.of_groups(shape, names, ranks, None, [])
    groups = [device_mesh.get_group(axis) for axis in range(len(shape))]
    for axis, group in enumerate(groups):
        line = device_mesh.mesh[(*coordinate[:axis], slice(None), *coordinate[axis + 1 :])].tolist()
        if line != dist.get_process_group_ranks(group):
            raise _core.UserError(
                f"the ranks {line} along mesh axis {axis} must be in ascending order"
            )
    engines = [_engine_for(group, kind == "cuda") for group in groups]
    mesh = _core.Mesh.of_groups(shape, names, ranks, ranks.index(dist.get_rank()), engines)
    return mesh.on_cuda([torch.cuda.current_device()]) if kind == "cuda" else mesh
