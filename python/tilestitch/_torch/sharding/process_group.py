"""Collectives on ``torch.distributed``."""

import contextlib
import ctypes
import itertools
import os
import time
import weakref
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from tilestitch import _core

_NOTICE_BYTES = 1024


class Engine:
    """One rank's end of a group, as the C++ side calls it. The only reduction is the sum."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def start(self, kind: str, operand: Any, result: Any) -> Any:
        source, target = torch.from_numpy(operand), torch.from_numpy(result)
        group = self._group
        if kind == "all_gather":
            return group.allgather([[*target.chunk(group.size())]], [source]), None, None
        if kind == "all_to_all":
            return group.alltoall_base(target, source, [], []), None, None
        # Gloo's reduce-scatter is also an all-reduce and a slice, but it ignores time limits.
        own = source.chunk(group.size())[group.rank()] if kind == "reduce_scatter" else source
        return group.allreduce([source]), own, target

    def finish(self, transfer: Any, seconds: float) -> bool:
        """Whether it has ended within so many seconds. If not, it goes on."""
        work, own, target = transfer
        try:
            work.wait(timedelta(seconds=seconds))
        except RuntimeError:  # It has failed, or the time is over.
            self.expect_no_notice()
            if not work.is_completed():
                return False
            work.wait()
        if target is not None:
            target.copy_(own)
        return True

    def abandon(self, notice: bytes) -> None:
        """Tells the other ranks, if it can, that this one has failed."""

    def expect_no_notice(self) -> None:
        """Raises RuntimeError with what another rank has told."""


class _GlooEngine(Engine):
    """It has connections of its own, so a failure leaves nothing in the program's process group."""

    def __init__(self, store: Any, member: int, size: int) -> None:
        group: Any = dist.ProcessGroupGloo(PrefixStore("gloo", store), member, size)
        self._held: list[Any] = [group]
        weakref.finalize(self, _disconnect, self._held, os.getpid())
        super().__init__(weakref.proxy(group))
        peers = [it for it in range(size) if it != member]
        # A peer that fails sends its reason, which Gloo receives into these in the background.
        self._notices = {
            it: torch.zeros(_NOTICE_BYTES, dtype=torch.uint8, device="cpu") for it in peers
        }
        self._held += [group.recv([notice], it, 0) for it, notice in self._notices.items()]

    def abandon(self, notice: bytes) -> None:
        padded = bytearray(notice[: _NOTICE_BYTES - 1].ljust(_NOTICE_BYTES, b"\0"))
        padded[-1] = 1
        text, sends = torch.frombuffer(padded, dtype=torch.uint8), []
        for peer in self._notices:
            with contextlib.suppress(RuntimeError):  # It has left already.
                sends.append(self._group.send([text], peer, 0))
        for send in sends:
            with contextlib.suppress(RuntimeError):
                send.wait(timedelta(seconds=0.1))
        # Gloo cannot cancel a collective, but ends them all when a receive times out.
        for peer in self._notices:
            with contextlib.suppress(RuntimeError):
                self._group.recv([text], peer, 1).wait(timedelta(milliseconds=1))

    def expect_no_notice(self) -> None:
        for notice in self._notices.values():
            if notice[-1]:
                raise RuntimeError(bytes(notice.tolist()).split(b"\0")[0].decode(errors="replace"))


def _disconnect(held: list[Any], process: int) -> None:
    """Gloo's threads need the GIL to let go of a tensor, so they must end before Python does."""
    if os.getpid() == process:
        held.clear()
    else:  # A forked child would wait for threads that it lacks, so it never frees the group.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


class StoreEngine(Engine):
    """It only gathers: for ranks that have yet to connect, and for the hosts of GPUs."""

    def __init__(self, store: Any, member: int, size: int) -> None:
        meshes = store.add(f"tilestitch/meshes/{member}", 1)
        self.store: Any = PrefixStore(f"tilestitch/{meshes}", store)
        self.member, self.size = member, size
        self._steps = itertools.count()
        weakref.finalize(self, _announce_exit, self.store, self._steps, member, os.getpid())

    def start(self, kind: str, operand: Any, result: Any) -> Any:
        assert kind == "all_gather"
        step = next(self._steps)
        self.store.set(f"{step}/{self.member}", operand.tobytes())
        return step, result

    def finish(self, transfer: Any, seconds: float) -> bool:
        step, result = transfer
        keys = [f"{step}/{member}" for member in range(self.size)]
        # The store's own wait would log every time that it runs out.
        start = time.monotonic()
        while not self.store.check(keys):
            if (waited := time.monotonic() - start) > seconds:
                self.expect_no_notice()
                return False
            time.sleep(waited / 4)
        operands = [*map(self.store.get, keys)]
        if not all(operands):
            self.expect_no_notice()
            raise RuntimeError("another rank has ended")
        result.data[:] = b"".join(operands)
        if self.store.add(f"{step}/readers", 1) == self.size:
            for key in [*keys, f"{step}/readers"]:
                self.store.delete_key(key)
        return True

    def abandon(self, notice: bytes) -> None:
        with contextlib.suppress(RuntimeError):  # The store has gone, for the others too.
            self.store.set("notice", notice)

    def expect_no_notice(self) -> None:
        if self.store.check(["notice"]):
            raise RuntimeError(self.store.get("notice").decode(errors="replace"))


def _announce_exit(store: Any, steps: Iterator[int], member: int, process: int) -> None:
    """Whoever waits for this rank's next operand gets an empty one."""
    if os.getpid() == process:
        with contextlib.suppress(RuntimeError):
            store.set(f"{next(steps)}/{member}", b"")


def _engines_for(groups: list[dist.ProcessGroup], is_cuda: bool) -> Sequence[Engine]:
    if not is_cuda and not all("gloo" in dist.get_backend_config(it) for it in groups):
        return [*map(Engine, groups)]
    store_of = dist.distributed_c10d._get_process_group_store
    hosts = [StoreEngine(store_of(it), it.rank(), it.size()) for it in groups]
    if is_cuda:  # Their process groups may know only NCCL.
        return hosts
    # Wait here for all ranks to arrive: Ctrl-C cannot interrupt Gloo's own wait.
    _core.meet([it.size for it in hosts], hosts, dist.get_rank())
    return [_GlooEngine(it.store, it.member, it.size) for it in hosts]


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
    engines = _engines_for(groups, kind == "cuda")
    mesh = _core.Mesh.of_groups(shape, names, ranks, ranks.index(dist.get_rank()), engines)
    return mesh.on_cuda([torch.cuda.current_device()]) if kind == "cuda" else mesh
