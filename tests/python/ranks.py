"""What the tests run in each process, under torchrun or mpirun: python ranks.py ENGINE CASE..."""

import ctypes
import gc
import itertools
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilestitch
from tilestitch import CollectiveError, Mesh, Partial, Replicate, Shard, ShardedTensor, UserError

IDENTITY = """tilestitch graph 1
symbol n = 5
guard n <= 500000
%x = input() name="x" strides=[3, 1] : {}[n, 3]
return(%x)"""
LOOKUP = """tilestitch graph 1
symbol n = 4
%ids = input() name="ids" strides=[1] : i64[n]
%table = input() name="table" strides=[1] : f32[3]
%found = gather(%table, %ids) : f32[n]
return(%found)"""
IS_MPI = sys.argv[1] == "mpi"
RANK = int(os.environ["OMPI_COMM_WORLD_RANK" if IS_MPI else "RANK"])


def mesh_of(shape, names=None):
    if IS_MPI:
        return Mesh.from_mpi(shape, names or ())
    from torch.distributed import init_device_mesh  # noqa: PLC0415

    return Mesh.from_torch(init_device_mesh("cpu", shape, mesh_dim_names=names))


def load(text, mesh, placements, **options):
    """Programs are written by hand, so that MPI's processes need not import PyTorch."""
    with tempfile.NamedTemporaryFile("w", suffix=".tsg") as file:
        print(text, file=file, flush=True)
        return tilestitch.load_sharded(file.name, mesh, placements, **options)


def identity(mesh, dtype, source, target, **options):
    return load(IDENTITY.format(dtype), mesh, {"x": source, "output_0": target}, **options)


def lookup(mesh):
    program = load(LOOKUP, mesh, {"ids": Shard(0), "output_0": Replicate()})
    return lambda ids: program(np.asarray(ids), np.array([5, 6, 7], np.float32))[0].local()


def request(number):
    return np.full((4, 3), number, np.float32)


def pass_together(name, ranks=2):
    """A barrier that calls no engine."""
    Path(f"{name}-{RANK}").touch()
    while not all(Path(f"{name}-{it}").exists() for it in range(ranks)):
        time.sleep(0.01)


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
    with pytest.raises(UserError, match=r"(?s)disagree.*rank 0.*f32\[4, 3\].*rank 1.*f32\[5, 3\]"):
        program(np.ones((4 + RANK, 3), np.float32))
    x = np.ones((4, 3), np.float32)
    with pytest.raises(UserError, match="disagree"):
        identity(mesh, "f32", Shard(RANK), Replicate())(x)
    assert program(x)[0].local().shape == (4, 3)


def expect_each_refused(good, mistakes):
    """Rank 1 alone makes each mistake, and the request after it is not mixed with that one."""
    for number, (mistake, kind, words) in enumerate(mistakes):
        with pytest.raises(kind if RANK == 1 else UserError, match=words) as error:
            mistake() if RANK == 1 else good(request(-1))
        assert ("rank 1 has refused" in str(error.value)) == (RANK != 1)
        np.testing.assert_array_equal(good(request(number)), request(number))


def refusals():
    mesh, x = mesh_of((2,)), request(-1)
    program = identity(mesh, "f32", Shard(0), Replicate())
    elsewhere = tilestitch.distribute_tensor(x, Mesh(2), Shard(0))
    expect_each_refused(
        lambda x: program(x)[0].local(),
        [
            (lambda: program(np.ones((500_001, 3), np.float32)), UserError, "500000"),
            (lambda: program(x.astype(np.int64)), UserError, "i64"),
            (lambda: program(x, x), UserError, "2"),
            (lambda: program(x, stat={}), TypeError, "stat"),
            (lambda: program("text"), UserError, "input 0"),
            (lambda: program(x, state={"total": x}), UserError, "total"),
            (lambda: program(elsewhere), UserError, "another mesh"),
        ],
    )
    part = tilestitch.distribute_tensor(x, mesh, Shard(0))
    expect_each_refused(
        lambda x: tilestitch.distribute_tensor(x, mesh, Shard(0)).full(),
        [(lambda: part.full(timeout="soon"), UserError, "soon")],
    )
    with pytest.raises(UserError, match="must agree in dim 1"):
        ShardedTensor.from_local(np.ones((2, 1 + RANK)), mesh, Shard(0))
    with pytest.raises(UserError, match="dim 5"):
        tilestitch.distribute_tensor(x, mesh, Shard(5))
    np.testing.assert_array_equal(part.full(), x)


def traced_refusals():
    import torch  # noqa: PLC0415

    def function(x, fails_with=None):
        if fails_with:
            raise fails_with("while tracing")
        return x + 0

    def prepare(module, args, mesh):
        return args if len(args) == 1 else 1 / 0

    mesh, x = mesh_of((2,)), request(-1)
    sharded = tilestitch.spmd(function, mesh, Shard(0), Replicate())
    expect_each_refused(
        lambda x: sharded(x).local(),
        [
            (lambda: sharded(x, ValueError), ValueError, "while tracing"),
            (lambda: sharded(x, MemoryError), MemoryError, "while tracing"),
            (lambda: sharded(x, set()), TypeError, "unhashable"),
        ],
    )
    module = tilestitch.distribute_module(
        torch.nn.Identity(), mesh, input_fn=prepare, in_placements=Shard(0)
    )
    expect_each_refused(
        lambda x: module(x).full(), [(lambda: module(x, x), ZeroDivisionError, "by zero")]
    )
    kind, words = (KeyboardInterrupt, "tracing") if RANK else (CollectiveError, "interrupted")
    with pytest.raises(kind, match=words):
        sharded(x, KeyboardInterrupt if RANK else None)
    pass_together("traced")


def failures_within_a_call():
    for size in (4, 2_000_000):  # The second is too much for shared memory.
        look_up = lookup(mesh_of((2,)))
        ids = np.zeros(size, np.int64)
        assert (look_up(ids) == 5).all()
        ids[-1] = 99
        with pytest.raises(IndexError if RANK else CollectiveError, match="index 99"):
            look_up(ids)
        with pytest.raises(CollectiveError, match=r"new mesh.*index 99"):
            look_up([0, 1])
        pass_together(f"failed-{size}")
    if not IS_MPI:
        total = sys.modules["torch"].ones(1)
        sys.modules["torch"].distributed.all_reduce(total)
        assert total == 2


def skipped_requests():
    mesh = mesh_of((2,))
    program = identity(mesh, "f32", None, Replicate())

    def serve(rows):
        program(ShardedTensor.from_local(np.ones((rows, 3), np.float32), mesh, Shard(0), (4, 3)))

    if RANK == 1:
        with pytest.raises(UserError, match="does not fit"):
            serve(3)
    with pytest.raises(CollectiveError, match="different requests"):
        serve(2)

    program = identity(mesh_of((2,)), "f32", Shard(0), Replicate())
    (y,) = program(request(1))
    with pytest.raises(UserError, match="disagree"):
        program(request(2)) if RANK else y.full()
    with pytest.raises(CollectiveError, match="different kinds"):
        program(request(2 + RANK))


def interrupt(wait):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A launcher may have it ignored.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        wait()


def interruptions():
    program = identity(mesh_of((2,)), "f32", Shard(0), Replicate())
    program(request(0))
    if RANK == 0:
        interrupt(lambda: program(request(1)))
    pass_together("interrupted")
    with pytest.raises(CollectiveError, match="rank 0 has stopped: it was interrupted"):
        program(request(2 - RANK))


def interrupted_rendezvous():
    mesh_of((2,))
    if RANK == 0:
        interrupt(lambda: mesh_of((2,)))
    pass_together("left")
    os.environ["TILESTITCH_TIMEOUT"] = "1"
    if RANK == 1:
        with pytest.raises(CollectiveError, match="timed out" if IS_MPI else "interrupted"):
            mesh_of((2,))
    pass_together("answered")
    print("both have answered", flush=True)


def other_processes():
    mesh = mesh_of((2,))
    program = identity(mesh, "f32", Shard(0), Replicate())
    program(request(0))
    with pytest.raises(TypeError, match="have each process make its own"):
        pickle.dumps(mesh)
    if os.fork() == 0:
        signal.alarm(60)
        with pytest.raises(UserError, match="forked child"):
            program(request(1))
        del mesh, program
        gc.collect()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    np.testing.assert_array_equal(program(request(2))[0].local(), request(2))


def early_exit():
    program = identity(mesh_of((2,)), "f32", Shard(0), Replicate())
    program(request(0))
    if RANK == 0:
        with pytest.raises(CollectiveError, match="another rank has ended"):
            program(request(1))


def funneled():
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    mpi.MPI_Init_thread(None, None, 1, ctypes.byref(ctypes.c_int()))
    program = identity(mesh_of((2,)), "f32", Shard(0), Replicate())
    with ThreadPoolExecutor(1) as pool:
        for call in (pool.submit(program, request(0)), pool.submit(mesh_of, (2,))):
            with pytest.raises(UserError, match=r"MPI_THREAD_FUNNELED.*MPI_THREAD_SERIALIZED"):
                call.result()
    np.testing.assert_array_equal(program(request(1))[0].local(), request(1))
    if RANK == 0:
        with pytest.raises(CollectiveError, match="another rank has ended"):
            program(request(2))
    mpi.MPI_Finalize()
    with pytest.raises(UserError, match="finalised"):
        program(request(3))


def failures_on_four():
    """The first and the last rank share no axis."""
    mesh, x = mesh_of((2, 2), ("across", "within")), request(-1)
    program = identity(mesh, "f32", (Shard(0), Shard(0)), (Replicate(), Replicate()))
    expect_each_refused(lambda x: program(x)[0].local(), [(lambda: program(x, x), UserError, "2")])
    look_up = lookup(mesh["within"])
    assert look_up([0, 2]).tolist() == [5, 7]
    pass_together("within", 4)
    with pytest.raises(IndexError if RANK == 3 else CollectiveError, match="index 99"):
        look_up([0, 99]) if RANK >= 2 else program(x)

    look_up = lookup(mesh_of((4,)))
    assert look_up([0, 1, 2, 0]).tolist() == [5, 6, 7, 5]
    with pytest.raises(IndexError if RANK == 3 else CollectiveError, match="index 99"):
        look_up([0, 1, 2, 99])

    program = identity(mesh_of((4,)), "f32", Shard(0), Replicate())
    program(x)
    pass_together("last", 4)
    if RANK != 3:
        with pytest.raises(CollectiveError, match=r"has ended|by peer"):
            program(x)


def cut_link():
    """For scripts/two-hosts, which cuts the link once the calls are running."""
    program = identity(mesh_of((4,)), "f32", Shard(0), Replicate(), timeout=10)
    program.explain()
    pass_together("compiled", 4)
    for number in itertools.count():
        try:
            np.testing.assert_array_equal(program(request(number))[0].local(), request(number))
        except CollectiveError as error:
            Path(f"rank-{RANK}").write_text(f"rank {RANK} at call {number}: {error}\n")
            pass_together("reported", 4)  # The launcher ends them all when one has ended.
            raise
        Path("running").touch()


def lose_a_rank(vanish):
    program = identity(mesh_of((2,)), "f32", Shard(0), Replicate(), timeout=2)
    x = np.ones((4, 3), np.float32)
    program.explain()
    mesh_of((2,))  # Both have compiled.
    program(x)
    if RANK == 1:
        vanish()
    with pytest.raises(CollectiveError, match="all_gather") as error:
        program(x)
    with pytest.raises(CollectiveError, match="earlier error"):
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


def generation():
    """With the generator that the test has left in the current folder."""
    mesh, prompts = mesh_of((2,)), [[5, 6, 7], [3], [4, 9]]
    alone, sharded = (tilestitch.load_generator("model.tsg", it) for it in (None, mesh))
    assert list(sharded.generate(prompts, 6)) == list(alone.generate(prompts, 6))
    with pytest.raises(UserError, match="the cache is full"):
        sharded.generate([[1] * sharded.capacity])
    drawn = list(sharded.generate(prompts, 6, seed=RANK))
    assert drawn == list(alone.generate(prompts, 6, seed=0))


for case in sys.argv[2:]:
    globals()[case]()
if not IS_MPI:
    sys.modules["torch"].distributed.destroy_process_group()
