"""Ranks that are real processes, on loopback."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from generators import tiny
from helpers import long

import tilestitch

RANKS = Path(__file__).with_name("ranks.py")
LAUNCHERS = {
    "forks": "PYTHON FORKED_RANKS {count} {imports}",
    "torchrun": "PYTHON -m torch.distributed.run --standalone --local-addr 127.0.0.1"
    " --nproc-per-node {count}",
    "mpirun": "mpirun --allow-run-as-root --oversubscribe -n {count} --mca btl self,tcp"
    " --mca btl_tcp_if_include lo PYTHON",
}
PATHS = {"PYTHON": sys.executable, "FORKED_RANKS": RANKS.with_name("forked_ranks.py")}
#: Each engine with its cheapest launcher.
ENGINES = {"torch": "forks", "mpi": "mpirun"}
#: What ranks import when they trace.
TRACERS = "torch._dynamo,torch.distributed.tensor"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def launch(tmp_path):
    def run(engine, count, *words, fails=False, imports="torch", launcher=None):
        start = LAUNCHERS[launcher or ENGINES[engine]].format(count=count, imports=imports)
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(
            [*(PATHS.get(it, it) for it in start.split()), *words],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(("engine", "more"), [("mpi", "outside"), ("torch", "pytorchs_own")])
def test_conversions_and_ranks_that_disagree(launch, engine, more):
    launch(engine, 2, RANKS, engine, "conversions", "disagreement", more, imports=TRACERS)


@pytest.mark.parametrize(("engine", "more"), [("mpi", []), ("torch", ["traced_refusals"])])
def test_every_way_out_of_a_call_leaves_the_ranks_in_step_or_all_failed(launch, engine, more):
    cases = ["refusals", "failures_within_a_call", "skipped_requests", "interruptions"]
    launch(
        engine, 2, RANKS, engine, *cases, *more, "other_processes", "early_exit", imports=TRACERS
    )


@pytest.mark.parametrize("engine", ["mpi", long("torch")])
def test_a_failure_reaches_the_ranks_of_other_axes(launch, engine):
    launch(engine, 4, RANKS, engine, "failures_on_four")


@pytest.mark.parametrize("engine", ENGINES)
def test_ctrl_c_ends_the_wait_for_a_mesh(launch, engine):
    printed = launch(engine, 2, RANKS, engine, "interrupted_rendezvous", fails=engine == "mpi")
    assert "both have answered" in printed


@pytest.mark.parametrize("engine", ["mpi", long("torch")])
def test_processes_generate_the_tokens_of_one(launch, engine, tmp_path):
    tilestitch.export_generator(tiny("llama", num_hidden_layers=1), tmp_path / "model.tsg", 32)
    launch(engine, 2, RANKS, engine, "generation")


def test_the_thread_level_of_a_program_that_starts_mpi_is_kept(launch):
    launch("mpi", 2, RANKS, "mpi", "funneled")


@pytest.mark.parametrize(
    ("engine", "launcher", "case", "cause"),
    [
        ("mpi", "mpirun", "stuck", "timed out"),
        ("torch", "forks", "stuck", "timed out"),
        ("torch", "torchrun", "dead", "failed"),
    ],
)
def test_a_lost_rank_ends_the_others(launch, engine, launcher, case, cause):
    printed = launch(engine, 2, RANKS, engine, case, fails=True, launcher=launcher)
    assert f"rank 0 says: the all_gather that compares the ranks' calls {cause}" in printed


@pytest.fixture(params=["threads", long("torchrun")])
def run_example(request, launch, capsys):
    def run(name, ranks):
        if request.param == "torchrun":
            return launch("torch", ranks, EXAMPLES / name, launcher="torchrun")
        with torch.enable_grad():  # An example may turn it off for good.
            runpy.run_path(EXAMPLES / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_tensor_parallel_example_has_two_all_reduces_a_layer(run_example):
    printed = run_example("tensor_parallel.py", 2)
    kinds = [line.split()[0] for line in printed.splitlines() if " bytes: " in line]
    assert kinds == ["all_reduce"] * 4


def test_the_training_example_follows_one_device(run_example):
    printed = run_example("sharded_training.py", 4)
    assert printed.count("as on one device") == 3
    plain, fully, _ = [it.split("; ")[1].split() for it in printed.splitlines() if "steps" in it]
    assert plain == ["all_reduce"] * 2
    assert set(fully) == {"all_gather", "all_reduce", "reduce_scatter"}
