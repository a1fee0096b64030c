"""Threads, forks, signals and exits, around work that is in flight."""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_close, compiled, long

import tilestitch
from tilestitch._torch.running import frozen

SQUARE = """tilestitch graph 1
%x = input() name="x" strides=[SIZE, 1] : f32[SIZE, SIZE]
%y = matmul(%x, %x) : f32[SIZE, SIZE]
return(%y)
"""
#: It loops for as long as its argument's memory holds true.
SPIN = """tilestitch graph 1
%x = input() name="x" strides=[] : bool[]
while_loop(%x) body=(
  %x = input() strides=[] : bool[]
  return()
) test=(
  %x = input() strides=[] : bool[]
  return(%x)
)
return()
"""
WORKERS = """
import sys, threading, time, numpy as np, tilestitch
def call():
    program = tilestitch.load("64.tsg")
    while True:
        program(np.ones((64, 64), "f4"))
def tune():
    tilestitch.load("512.tsg", tune="full")(np.ones((512, 512), "f4"))
for work in (call, call, tune):
    threading.Thread(target=work, daemon=True).start()
while tilestitch.stats()["kernels_compiled"] < 4:
    time.sleep(0.01)
sys.exit(7)
"""
BOUND = """
import os, sys, numpy as np, torch, tilestitch
def widest():
    return max(len(os.sched_getaffinity(int(it))) for it in os.listdir("/proc/self/task")
               if it not in others)
assert len(os.sched_getaffinity(0)) == 1
others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
program = tilestitch.load("512.tsg")
for _ in range(2000):
    program(np.ones((512, 512), "f4"))
    if widest() > 1:
        break
assert widest() == int(sys.argv[1])
assert len(os.sched_getaffinity(0)) == 1
"""
CAPPED = """
import resource, numpy as np, tilestitch
x = np.zeros((32768, 1024), "f4")
tilestitch.load("64.tsg", threads=1).preload()
program = tilestitch.load("large.tsg", tune="quick", threads=1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2 * x.nbytes,) * 2)
for _ in range(2):
    assert program(x)[0].min() == 1
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path))
    Path("spin.tsg").write_text(SPIN)
    for size in ("64", "512"):
        Path(f"{size}.tsg").write_text(SQUARE.replace("SIZE", size))


def squares_rightly(program, size):
    return (program(np.ones((size, size), "f4"))[0] == size).all()


def interrupt_when(condition):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.

    def watch():
        while not condition():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


def test_16_threads_may_race_to_a_first_call():
    layer = torch.nn.Linear(64, 96).requires_grad_(False)
    fast = compiled(layer, freeze=True)
    start = threading.Barrier(16)

    # Whatever the backend, Dynamo traces again for each thread that has found its cache empty.
    @torch._dynamo.config.patch(recompile_limit=16)
    def call(seed):
        x = torch.full((32, 64), seed / 16)
        start.wait()
        for _ in range(50):
            assert_close(fast(x), layer(x))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(16)))


def test_python_goes_on_while_a_program_runs():
    program, flag = tilestitch.load("spin.tsg"), np.array(True)
    program.preload()
    thread = threading.Thread(target=program, args=(flag,))
    thread.start()
    time.sleep(0.2)
    was_running = thread.is_alive()
    flag[()] = False
    thread.join()
    assert was_running


def test_python_goes_on_while_a_program_compiles():
    compiled_before = tilestitch.stats()["kernels_compiled"]
    with ThreadPoolExecutor(1) as pool, open("claims", "w") as claims:
        fcntl.lockf(claims, fcntl.LOCK_EX)  # Compiling waits for this, but only for a minute.
        answer = pool.submit(squares_rightly, tilestitch.load("64.tsg"), 64)
        time.sleep(0.5)
        assert tilestitch.stats()["kernels_compiled"] == compiled_before
    assert answer.result()


def test_ctrl_c_stops_tuning_and_the_next_call_is_right():
    program = tilestitch.load("512.tsg", tune="full")
    compiled_before = tilestitch.stats()["kernels_compiled"]
    interrupt_when(lambda: tilestitch.stats()["kernels_compiled"] > compiled_before)
    with pytest.raises(KeyboardInterrupt):
        squares_rightly(program, 512)
    assert not list(Path().glob("*.tuning"))
    assert squares_rightly(program, 512)


def test_ctrl_c_stops_an_endless_loop():
    program, start = tilestitch.load("spin.tsg"), time.monotonic()
    interrupt_when(lambda: time.monotonic() > start + 0.5)
    with pytest.raises(KeyboardInterrupt):
        program(np.array(True))


def test_ctrl_c_stops_a_call_of_many_kernels():
    matrix, steps = "f32[2048, 2048]", 5000  # All of it would take minutes.
    lines = [f"%{i + 1} = matmul(%{i}, %0) : {matrix}" for i in range(steps)]
    first = f"tilestitch graph 1\n%0 = input() strides=[2048, 1] : {matrix}"
    Path("chain.tsg").write_text("\n".join([first, *lines, f"return(%{steps})"]))
    program = tilestitch.load("chain.tsg")
    program.preload()
    start = time.monotonic()
    interrupt_when(lambda: time.monotonic() > start + 0.3)
    with pytest.raises(KeyboardInterrupt), tilestitch.Profile() as profile:
        program(np.eye(2048, dtype="f4"))
    assert sum(it.launches for it in profile.kernels) < steps


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("variable", ["OMP_PROC_BIND", long("GOMP_CPU_AFFINITY")])
def test_workers_do_not_inherit_the_core_that_openmp_binds_the_main_thread_to(variable):
    cpus = sorted(os.sched_getaffinity(0))
    value = "true" if variable == "OMP_PROC_BIND" else " ".join(map(str, cpus))
    done = subprocess.run(
        [sys.executable, "-c", BOUND, str(len(cpus))],
        env=os.environ | {variable: value},
        capture_output=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_call_that_fits_in_memory_runs_although_tuning_would_not():
    large = "f32[32768, 1024]"
    Path("large.tsg").write_text(
        f"tilestitch graph 1\n%x = input() strides=[1024, 1] : {large}\n"
        f"%y = exp(%x) : {large}\nreturn(%y)"
    )
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"not tuned, for lack of memory") == 1
    # The untuned plan that it has left does not keep a process with room from tuning.
    measured = tilestitch.stats()["configs_measured"]
    tilestitch.load("large.tsg", tune="quick", threads=1).preload()
    assert tilestitch.stats()["configs_measured"] > measured


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_calls_and_compiles():
    program = tilestitch.load("512.tsg")
    assert squares_rightly(program, 512)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)
            fresh = tilestitch.load("64.tsg")
            os._exit(0 if squares_rightly(program, 512) and squares_rightly(fresh, 64) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_packs_weights_although_its_parent_was_doing_so():
    layer, x = torch.nn.Linear(8, 8).requires_grad_(False), torch.ones(4, 8)
    fast = compiled(layer, freeze=True)
    fast(x)
    layer.weight.fill_(1)
    layer.bias.zero_()
    with ThreadPoolExecutor(1) as packer:
        packer.submit(frozen._preparing.acquire).result()
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                os._exit(0 if fast(x).tolist() == [[8] * 8] * 4 else 1)
            finally:
                os._exit(2)
        packer.submit(frozen._preparing.release).result()
    assert os.waitpid(child, 0)[1] == 0


def test_the_exit_is_clean_with_work_in_flight():
    done = subprocess.run([sys.executable, "-c", WORKERS], capture_output=True, timeout=300)
    assert (done.returncode, done.stderr) == (7, b"")


def test_a_flood_of_shapes_gets_one_warning_and_few_versions(caplog, monkeypatch):
    monkeypatch.setattr(tilestitch._core, "MOST_VERSIONS", 4)
    traces = []
    twice = tilestitch.spmd(lambda x, _: traces.append(1) or x + x, tilestitch.Mesh((1,)), [])
    with caplog.at_level(logging.WARNING, "tilestitch"):
        for size in [*range(2, 42), 41, 38, 2, 38]:
            result = twice(torch.ones(2), torch.ones(3, size))
            assert torch.from_dlpack(result.full()).tolist() == [2, 2]
    assert len(traces) == 41
    assert len(caplog.messages) == 1
    assert "dim 1 of argument 1 keeps changing" in caplog.messages[0]


def test_a_flood_of_shapes_compiles_twice_under_torch_compile():
    fast = compiled(lambda x: x.sin() * 2)
    before = tilestitch.stats()["kernels_compiled"]
    for size in range(2, 300):
        x = torch.randn(size, 3)
        assert_close(fast(x), x.sin() * 2)
    assert tilestitch.stats()["kernels_compiled"] - before == 2
