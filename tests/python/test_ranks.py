"""Ranks that are real processes, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RANKS = Path(__file__).with_name("ranks.py")
LAUNCHERS = {
    "torch": "PYTHON -m torch.distributed.run --standalone --local-addr 127.0.0.1"
    " --nproc-per-node {}",
    "mpi": "mpirun --allow-run-as-root --oversubscribe -n {} --mca btl self,tcp"
    " --mca btl_tcp_if_include lo PYTHON",
}
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def launch(tmp_path):
    def run(engine, count, *words, fails=False):
        start = [
            sys.executable if it == "PYTHON" else it
            for it in LAUNCHERS[engine].format(count).split()
        ]
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(
            [*start, *words],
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
    launch(engine, 2, RANKS, engine, "conversions", "disagreement", more)


@pytest.mark.parametrize(("engine", "more"), [("mpi", []), ("torch", ["traced_refusals"])])
def test_every_way_out_of_a_call_leaves_the_ranks_in_step_or_all_failed(launch, engine, more):
    cases = ["refusals", "failures_within_a_call", "skipped_requests", "interruptions"]
    launch(engine, 2, RANKS, engine, *cases, *more, "other_processes", "early_exit")


@pytest.mark.parametrize("engine", LAUNCHERS)
def test_a_failure_reaches_the_ranks_of_other_axes(launch, engine):
    launch(engine, 4, RANKS, engine, "failures_on_four")


@pytest.mark.parametrize("engine", LAUNCHERS)
def test_ctrl_c_ends_the_wait_for_a_mesh(launch, engine):
    printed = launch(engine, 2, RANKS, engine, "interrupted_rendezvous", fails=engine == "mpi")
    assert "both have answered" in printed


def test_the_thread_level_of_a_program_that_starts_mpi_is_kept(launch):
    launch("mpi", 2, RANKS, "mpi", "funneled")


@pytest.mark.parametrize(
    ("engine", "case", "cause"),
    [("mpi", "stuck", "timed out"), ("torch", "stuck", "timed out"), ("torch", "dead", "failed")],
)
def test_a_lost_rank_ends_the_others(launch, engine, case, cause):
    printed = launch(engine, 2, RANKS, engine, case, fails=True)
    assert f"rank 0 says: the all_gather that compares the ranks' calls {cause}" in printed


def test_the_tensor_parallel_example_has_two_all_reduces_a_layer(launch):
    printed = launch("torch", 2, EXAMPLES / "tensor_parallel.py")
    assert [line.split()[0] for line in printed.splitlines() if " bytes: " in line] == [
        "all_reduce"
    ] * 4


def test_the_training_example_follows_one_device(launch):
    printed = launch("torch", 4, EXAMPLES / "sharded_training.py")
    assert printed.count("as on one device") == 3
    plain, fully, _ = [it.split("; ")[1].split() for it in printed.splitlines() if "steps" in it]
    assert plain == ["all_reduce"] * 2
    assert set(fully) == {"all_gather", "all_reduce", "reduce_scatter"}
