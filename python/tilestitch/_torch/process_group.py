"""Collectives on ``torch.distributed``."""

import time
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
        start = time.monotonic()
        try:
            work.wait(timedelta(seconds=seconds))
        except RuntimeError:
            if time.monotonic() - start < 0.99 * seconds:
                raise
            return False
        return True


def mesh_of(device_mesh: Any) -> _core.Mesh:
    if device_mesh.device_type != "cpu":
        raise _core.UserError(f"the mesh is for '{device_mesh.device_type}', but must be for 'cpu'")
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
    return _core.Mesh.of_groups(
        shape, names, ranks, ranks.index(dist.get_rank()), [*map(_Engine, groups)]
    )
