"""What the tests run in each process, under torchrun or mpirun: python ranks.py ENGINE CASE..."""

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tilestitch
from tilestitch import Mesh, Partial, Replicate, Shard, ShardedTensor

IDENTITY = """tilestitch graph 1
symbol n = 5
%x = input() name="x" strides=[3, 1] : {}[n, 3]
return(%x)"""
IS_MPI = sys.argv[1] == "mpi"
RANK = int(os.environ["OMPI_COMM_WORLD_RANK" if IS_MPI else "RANK"])


def mesh_of(shape):
    if IS_MPI:
        return Mesh.from_mpi(shape)
    from torch.distributed import init_device_mesh  # noqa: PLC0415

    return Mesh.from_torch(init_device_mesh("cpu", shape))


def identity(mesh, dtype, source, target, **options):
    """Written by hand, so that MPI's processes need not import PyTorch."""
    path = f"{dtype}-{RANK}.tsg"
    Path(path).write_text(IDENTITY.format(dtype))
    return tilestitch.load_sharded(path, mesh, {"x": source, "output_0": target}, **options)


def conversions():
    mesh = mesh_of((2,))
    kinds = [Replicate(), Shard(0), Shard(1), Partial()]
    for source, target in itertools.product(kinds, kinds):
        program = identity(mesh, "f32", source, target)
        for rows in (5, 1, 400_001):  # The last is too much for shared memory.
            x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
            (y,) = program(x)
            assert y.placements == (target,)
            np.testing.assert_array_equal(y.full(), x)
    own = np.array([[RANK, 1 - RANK, np.nan if RANK else 5]] * 2, np.float32)
    peaks = ShardedTensor.from_local(own, mesh, Partial("max"))
    np.testing.assert_array_equal(
        identity(mesh, "f32", None, Shard(0))(peaks)[0].local(), [[1, 1, np.nan]]
    )
    counts = ShardedTensor.from_local(np.full((1, 3), 100, np.int8), mesh, Partial())
    assert identity(mesh, "i8", None, Replicate())(counts)[0].local().tolist() == [[-56] * 3]
    assert ShardedTensor.from_local(np.ones((1 + 3 * RANK, 2)), mesh, Shard(0)).local().shape == (
        3 - RANK,
        2,
    )


def disagreement():
    mesh = mesh_of((2,))
    program = identity(mesh, "f32", Shard(0), Replicate())
    with pytest.raises(
        tilestitch.UserError, match=r"(?s)disagree.*rank 0.*f32\[4, 3\].*rank 1.*f32\[5, 3\]"
    ):
        program(np.ones((4 + RANK, 3), np.float32))
    x = np.ones((4, 3), np.float32)
    with pytest.raises(tilestitch.UserError, match="disagree"):
        identity(mesh, "f32", Shard(RANK), Replicate())(x)
    assert program(x)[0].local().shape == (4, 3)


def lose_a_rank(vanish):
    program = identity(mesh_of((2,)), "f32", Shard(0), Replicate(), timeout=2)
    x = np.ones((4, 3), np.float32)
    program.explain()
    mesh_of((2,))  # Both have compiled.
    program(x)
    if RANK == 1:
        vanish()
    with pytest.raises(tilestitch.CollectiveError, match="all_gather") as error:
        program(x)
    with pytest.raises(tilestitch.CollectiveError, match="earlier error"):
        program(x)
    print(f"rank 0 says: {error.value}", flush=True)
    os._exit(3)


def stuck():
    lose_a_rank(lambda: time.sleep(60))


def dead():
    lose_a_rank(lambda: os._exit(0))


def outside():
    mesh = Mesh.from_mpi((1,), ranks=[1])
    (y,) = identity(mesh, "f32", Shard(0), Replicate())(np.ones((4, 3), np.float32))
    assert (y.shape, y.local().shape) == ((4, 3), (4, 3) if RANK else (0,))


def pytorchs_own():
    import torch  # noqa: PLC0415
    from torch import nn  # noqa: PLC0415
    from torch.distributed import init_device_mesh, tensor  # noqa: PLC0415
    from torch.distributed.tensor import parallel  # noqa: PLC0415

    def model():
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(8, 600), nn.GELU(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 4)
        )

    def compiled(module):
        return torch.compile(module, backend="tilestitch", options={"fallback": "error"})

    def losses(module, x, mean=lambda loss: loss):
        optimizer, seen = torch.optim.SGD(module.parameters(), 0.1), []
        for _ in range(4):
            optimizer.zero_grad()
            loss = module(x).square().mean()
            loss.backward()
            optimizer.step()
            seen.append(mean(loss.detach()))
        return seen

    def mean_of_ranks(loss):
        torch.distributed.all_reduce(loss)
        return loss / 2

    device_mesh = init_device_mesh("cpu", (2,))
    alone, x = model(), torch.randn(6, 8)
    expected = losses(alone, x)
    split = parallel.parallelize_module(
        model(), device_mesh, {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    )
    with tilestitch.Profile() as profile:
        torch.testing.assert_close(losses(compiled(split), x), expected)
    assert any("[6, 300]" in it.name for it in profile.kernels)
    copies = nn.parallel.DistributedDataParallel(model(), bucket_cap_mb=1)
    torch.testing.assert_close(losses(compiled(copies), x.chunk(2)[RANK], mean_of_ranks), expected)

    given = tensor.distribute_tensor(x[:5], device_mesh, [tensor.Shard(0)])
    total = tilestitch.spmd(lambda x: x.t() @ x, Mesh.from_torch(device_mesh))(given)
    torch.testing.assert_close(torch.from_dlpack(total.local()), x[:5].t() @ x[:5])


for case in sys.argv[2:]:
    globals()[case]()
if not IS_MPI:
    sys.modules["torch"].distributed.destroy_process_group()
