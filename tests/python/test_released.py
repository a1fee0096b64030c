"""Today's code keeps the names of earlier releases, and opens the files that they wrote."""

import inspect
import json
import logging
import os
import shutil
import subprocess
from pathlib import Path

import interface
import numpy as np
import pytest
import torch
from helpers import assert_close, compiled
from manual import BUILD
from models import service
from releases import RELEASES, fields_of

import tilestitch
from report.results import read_run

PROGRAMS = sorted({it.stem for release in RELEASES for it in release.glob("programs/*.tsg")})


@pytest.fixture(params=RELEASES, ids=lambda it: it.name, autouse=True)
def _copy_of_a_release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    # A cache that others can write to is not read, and a checkout may allow that.
    subprocess.run(["chmod", "-R", "go-w", "."], check=True)


def stored(name):
    return json.loads(Path(f"{name}.json").read_text())


def command(words, status=0, **variables):
    done = subprocess.run(
        ["tilestitch", *words.split()], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    assert "warning" not in done.stderr
    return done.stderr if status else done.stdout


def entries_in(folder):
    return {it.name: it.read_bytes() for it in Path(folder).glob("*.*")}


def repeat_calls(name, **options):
    program = tilestitch.load(f"programs/{name}.tsg", **options)
    state, calls = program.new_state(), sorted(Path("calls").glob(f"{name}.*"))
    assert calls
    for call in calls:
        entry, arrays = program.entry(call.name.split(".")[2]), np.load(call)
        assert [*entry.inputs, *entry.outputs] == arrays.files
        results = entry(*(arrays[it] for it in entry.inputs), state=state)
        assert_close(list(results), [arrays[it] for it in entry.outputs])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_saved_program_gives_the_answers_that_it_gave(name):
    if not Path(f"programs/{name}.tsg").exists():
        pytest.skip("a later release added it")
    repeat_calls(name)


def test_a_saved_program_keeps_its_sizes_its_guards_and_its_attention_kernels():
    program = tilestitch.load("programs/encoder.tsg")
    assert program.inputs == dict.fromkeys(["ids", "mask"], "i64[batch, length]")
    with pytest.raises(tilestitch.UserError, match="length <= 512"):
        program(*np.ones((2, 1, 513), np.int64))
    with tilestitch.Profile() as profile:
        program(*np.ones((2, 2, 7), np.int64))
    assert sum(it.launches for it in profile.kernels if it.name.startswith("attention")) == 2


def test_a_saved_convolution_still_runs_with_its_channels_last():
    kernels = command("explain programs/convnet.tsg")
    assert ", 16] depth 27" in kernels
    assert ", 16] of [3, 3]" in kernels  # The depthwise one.


@pytest.mark.parametrize(("name", "source"), [("manifest", "manifest.toml"), ("record", "record")])
def test_warming_makes_the_same_plans_and_reports_the_same_fields(name, source):
    def plans(summary):
        keys = ("graph", "entry", "sizes", "target", "tuned")
        return [[it[key] for key in keys] for it in summary["plans"]]

    old, new = stored(f"warm-{name}"), json.loads(command(f"warm {source} --json"))
    assert (new["version"], plans(new)) == (old["version"], plans(old))
    assert fields_of(new) >= fields_of(old)
    if name == "manifest":
        assert (
            json.loads(command(f"warm {source} --json --check")).items()
            >= stored("warm-check").items()
        )


def test_benchmarks_are_read_and_written_with_the_same_fields():
    for name in ("run", "race"):
        rows = [it for it in stored(name)["benchmarks"] if it["run_type"] == "iteration"]
        benchmarks = read_run(Path(f"{name}.json")).benchmarks
        assert [it.name for it in benchmarks for _ in it.samples] == [it["name"] for it in rows]
        assert benchmarks[-1].kernels[0].flops == stored(name)["tilestitch"]["kernels"][0]["flops"]
    command("run programs/layer.tsg --profile --repeat 3 --json today.json")
    assert fields_of(stored("today")) >= fields_of(stored("run"))


def test_a_cache_is_listed_verified_and_packed_whole():
    old = entries_in("cache")
    assert {Path(it).suffix for it in old} >= {".object", ".tuning", ".plan", ".import"}
    listed = command("cache list --cache-dir cache")
    assert all(it in listed for it in [*old, "tune full, 1 thread(s), rows=4096"])
    assert f"{len(old)} entries checked, 0 damaged" in command("cache verify --cache-dir cache")
    command("cache pack new.bundle --cache-dir cache")
    command("cache unpack new.bundle --cache-dir unpacked")
    assert entries_in("unpacked") == old


def test_a_bundle_unpacks_whole_and_spares_what_is_tuned_better():
    command("cache unpack all.bundle --cache-dir unpacked")
    bundled, before = entries_in("unpacked"), entries_in("cache")
    assert len(bundled) == int(Path("all.bundle").read_bytes().split()[3])
    assert all(it in Path("all.bundle").read_bytes() for it in bundled.values())
    differing = [it for it in bundled.keys() & before.keys() if bundled[it] != before[it]]
    assert sorted(Path(it).suffix for it in differing) == [".plan", ".tuning"]
    # To keep the cache's two, it must read the level of tuning from each.
    command("cache unpack all.bundle --cache-dir cache")
    assert entries_in("cache") == bundled | before


@pytest.mark.parametrize("old", [{"cache_dir": "cache"}, {"cache_layers": "all.bundle:cache"}])
def test_programs_run_on_old_entries_without_a_warning(old, caplog, capfd):
    with caplog.at_level(logging.WARNING, "tilestitch"):
        repeat_calls("layer", **old)
        x, weight = torch.randn(5, 8), torch.randn(8, 6, requires_grad=True)
        losses = compiled(service, **old)(x, weight), service(x, weight)
        assert_close(*[(it, torch.autograd.grad(it, weight)) for it in losses])
    assert (caplog.messages, capfd.readouterr().err) == ([], "")


def signature_from(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None"))


def takes_every_call(new, old):
    """Whether the parameters `new` take each call that `old` took, with the same meaning."""
    new, old = (list(signature_from(it).parameters.values()) for it in (new, old))
    by_name = {it.name: it for it in new if it.kind != it.POSITIONAL_ONLY}
    kept = []
    for position, it in enumerate(old):
        if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            if not (now := next((each for each in new if each.kind == it.kind), None)):
                return False
            if it.kind == it.VAR_POSITIONAL and new.index(now) != position:
                return False
        else:
            now = (
                by_name.get(it.name)
                if it.kind == it.KEYWORD_ONLY
                else dict(enumerate(new)).get(position)
            )
            if now is None or now.kind not in (it.kind, it.POSITIONAL_OR_KEYWORD):
                return False
            if it.kind != it.POSITIONAL_ONLY and now.name != it.name:
                return False
            if it.default not in (it.empty, now.default):
                return False
        kept.append(now)
    added = [
        it for it in new if it not in kept and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    ]
    return all(it.default is not it.empty for it in added)


def test_python_names_take_the_calls_that_they_took():
    old, new = stored("interface"), interface.listing()
    assert new["python"].keys() >= old["python"].keys()
    for name, parameters in old["python"].items():
        assert parameters is None or takes_every_call(new["python"][name], parameters), name
    for name, bases in old["exceptions"].items():
        assert set(new["exceptions"][name]) >= set(bases), name
    assert set(new["stats"]) >= set(old["stats"])


def test_the_comparison_of_parameters_tells_what_breaks_a_caller():
    old = "a, b=1, *, c=2, **more"
    for new in (old, "a=0, b=1, d=3, *, c=2, e=4, **options", "a, b=1, c=2, **more"):
        assert takes_every_call(new, old), new
    for new in (
        "x, b=1, *, c=2, **more",
        "a, d=3, b=1, *, c=2, **more",
        "a, *, b=1, c=2, **more",
        "a, /, b=1, *, c=2, **more",
        "a, b=1, *, c=3, **more",
        "a, b=1, *, c=2, d, **more",
        "a, b=1, *, c=2",
    ):
        assert not takes_every_call(new, old), new


def test_the_command_has_the_subcommands_and_flags_that_it_had():
    today = interface.flags()
    for subcommand, flags in stored("interface")["command"].items():
        assert set(today[subcommand]) >= set(flags), subcommand


def test_options_take_their_values_as_keywords_flags_and_variables():
    check = "warm programs/layer.tsg --check --cache-dir empty"
    for name, values in stored("options")["choices"].items():
        variable = f"TILESTITCH_{name.upper()}"
        for value in values:
            flag = f"--{name.replace('_', '-')} {value}"
            for words, variables in [(f"{check} {flag}", {}), (check, {variable: value})]:
                # It fails for lack of a plan, and says nothing of the option.
                assert command(words, status=1, **variables) == ""
        # A loaded program is frozen whatever the variable says, and listing needs no target.
        reader = check if name == "target" else "cache list"
        assert "'nonsense'" in command(reader, status=1, **{variable: "nonsense"})
        assert tilestitch.load("programs/layer.tsg", **{name: values[0]}).entries == ["main"]


def test_options_that_name_folders_are_followed():
    names = stored("options")["folders"]
    command("run programs/layer.tsg", **{f"TILESTITCH_{it.upper()}": f"a-{it}" for it in names})
    repeat_calls("layer", **{it: f"b-{it}" for it in names})
    assert all(os.listdir(f"{way}-{it}") for way in "ab" for it in names)
    assert "all.bundle has" in command("cache list", TILESTITCH_CACHE_LAYERS="all.bundle")


def test_the_other_variables_are_read():
    for name in stored("options")["libraries"]:
        variables = os.environ | {f"TILESTITCH_{name}_LIBRARY": "libm.so.6"}
        shown = subprocess.run(["tilestitch", "info"], env=variables, capture_output=True).stdout
        assert b"libm.so" in shown, name
    refusal = command("run programs/layer.tsg", status=1, TILESTITCH_GUARD_PAGES="nonsense")
    assert "before, after" in refusal


def test_cmake_declares_the_options_that_it_declared():
    cache = (BUILD / "CMakeCache.txt").read_text()
    for name, kind in stored("options")["cmake"].items():
        assert f"\n{name}:{kind}=" in cache
    assert "TILESTITCH_LLVM-STRINGS:INTERNAL=shared;static;none" in cache
