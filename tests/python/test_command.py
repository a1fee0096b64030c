"""The `tilestitch` command, in real processes."""

import json
import os
import random
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import long
from torch import nn
from torch.export import Dim

import tilestitch

GRAPH = """tilestitch graph 1
symbol rows = 8
%x = input() name="x" strides=[3, 1] : f32[rows, 3]
%sum = reduce(%x) axes=[1] with="add" : f32[rows, 1]
return(%sum)
"""
MANIFEST = """version = 1
[[graph]]
path = "mes modèles/a b.tsg"
dims = { rows = [1, "4..64"] }
targets = ["host"]
tune = "off"
"""


def command(*words, status=0):
    done = subprocess.run(["tilestitch", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def summary(*words):
    return json.loads(subprocess.check_output(["tilestitch", "warm", "--json", *words]))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model with packed weights, an input and its answer."""
    folder = tmp_path_factory.mktemp("model")
    model, x = nn.Sequential(nn.Linear(200, 300), nn.Softmax(-1)), torch.randn(250, 200)
    tilestitch.export(model, (x,), folder / "model.tsg", ({0: Dim("batch", max=999)},))
    np.save(folder / "x.npy", x.numpy())
    return folder, model(x).detach().numpy()


class Model:
    def __init__(self, folder, answer):
        self.path, self.answer = folder / "model.tsg", answer
        self.run = ["run", self.path, "--input", folder / "x.npy", "--output"]

    def check(self, *flags):
        printed = command(*self.run, "y.npy", *flags)
        np.testing.assert_allclose(np.load("y.npy"), self.answer, rtol=1e-4)
        return printed

    def start(self, output, *flags):
        return subprocess.Popen(
            ["tilestitch", *self.run, output, *flags], stdout=subprocess.PIPE, text=True
        )


@pytest.fixture
def model(saved):
    return Model(*saved)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TILESTITCH_TUNE")
    Path("sum.tsg").write_text(GRAPH)


def test_a_bundle_serves_elsewhere_with_other_threads_and_sizes(model):
    flags = [model.path, "--dim", "batch=1,64", "--target", "host,armv8-a,x86-64"]
    assert "lacks its plan" in command("warm", *flags, "--check", status=1)
    plans = summary(*flags, "--threads", "1", "--jobs", "2")["plans"]
    assert [it["sizes"]["batch"] for it in plans] == [1, 64] * 3
    untuned = [it for it in plans if not it["tuned"]]
    assert len(untuned) == 2
    assert all("untuned" in it["note"] for it in untuned)
    assert summary(*flags, "--threads", "1")["kernels_compiled"] == 0
    command("cache", "pack", "all.bundle")

    elsewhere = ["--cache-dir", "else where"]
    assert "lacks the kernel" in command(
        *model.run, "y.npy", "--compile", "error", *elsewhere, status=1
    )
    command("cache", "unpack", "all.bundle", *elsewhere)
    command("warm", *flags, "--check", *elsewhere)
    assert "batch=7" in command(
        "warm", model.path, "--dim", "batch=7", "--check", *elsewhere, status=1
    )
    for policy in ("error", "allow"):
        assert " 0 kernel(s) compiled" in model.check(
            "--compile", policy, "--threads", "2", *elsewhere
        )
    model.check("--compile", "error", "--cache-dir", "empty", "--cache-layers", "all.bundle")

    for it in Path("else where").glob("*.object"):
        it.unlink()
    assert "lacks the kernel packed_matmul" in command(
        "warm", *flags, "--check", *elsewhere, status=1
    )


def test_a_recorded_service_is_warmed_without_a_change(monkeypatch):
    code = """if True:
        import torch, tilestitch
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(90, 70), torch.nn.GELU())
        fn = lambda x: torch.igamma(torch.ones(70), model(x).exp()).sum(1)
        fast = torch.compile(fn, backend="tilestitch")
        for rows in (5, 40, 300):
            x = torch.randn(rows, 90, requires_grad=True)
            results = fast(x), fn(x)
            torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in results])
        print(tilestitch.stats()["kernels_compiled"])"""

    for script in ("a.py", "moved.py"):
        Path(script).write_text(code)
    with monkeypatch.context() as patch:
        for name, value in {"RECORD": "record", "CACHE_DIR": "other", "TUNE": "off"}.items():
            patch.setenv(f"TILESTITCH_{name}", value)
        runpy.run_path("a.py")
    assert len(summary("record", "--threads", "1")["plans"]) == 6
    variables = os.environ | {"TILESTITCH_COMPILE": "error"}
    assert int(subprocess.check_output([sys.executable, "moved.py"], env=variables)) == 0


def test_warming_resumes_after_ctrl_c(model):
    flags = [model.path, "--dim", "batch=50..350:100", "--tune", "quick"]
    process = subprocess.Popen(["tilestitch", "warm", *flags], stderr=subprocess.PIPE, text=True)
    assert "left" in next(line for line in process.stderr if line.startswith("[2/4]"))
    process.send_signal(signal.SIGINT)
    assert "goes on" in process.communicate()[1]
    assert process.returncode == 130
    plans = summary(*flags)["plans"]
    assert plans[0]["configs_measured"] == 0
    assert plans[-1]["configs_measured"] > 0


def test_a_budget_that_runs_out_still_warms_and_a_larger_one_goes_on(model):
    flags = [model.path, "--dim", "batch=300"]
    (plan,) = summary(*flags, "--budget", "0s")["plans"]
    assert (plan["configs_measured"], plan["note"]) == (0, "tuned until the time ran out")
    model.check("--compile", "error")
    assert "lacks tuning" in command("warm", *flags, "--tune", "full", "--check", status=1)
    assert summary(*flags, "--budget", "1s")["configs_measured"] > 0


def test_sixteen_processes_race_on_an_empty_cache(model):
    processes = [model.start(f"{i}.npy") for i in range(16)]
    compiled = [int(it.communicate()[0].split(" with ")[1].split()[0]) for it in processes]
    assert sum(compiled) == len(list(Path("cache").glob("*.object")))
    for i in range(16):
        np.testing.assert_allclose(np.load(f"{i}.npy"), model.answer, rtol=1e-4)


def test_processes_that_are_killed_at_random_leave_a_sound_cache(model):
    moments = random.Random(0)
    for _ in range(25):
        process = model.start("killed.npy")
        time.sleep(moments.uniform(0.02, 0.25))
        process.kill()
        process.communicate()
        command("cache", "verify")
        for it in Path("cache").glob("*.[pw]*"):
            it.unlink()
    model.check()


@pytest.mark.parametrize("damage", [long("truncate"), "flip"])
def test_every_kind_of_damaged_entry_is_rebuilt(model, damage):
    model.check()
    for kind in ("object", "tuning", "plan", "weights"):
        files = list(Path("cache").glob(f"*.{kind}"))
        for it in files:
            data = bytearray(it.read_bytes())
            data[len(data) // 2] ^= 0x40
            it.write_bytes(data if damage == "flip" else data[: len(data) // 2])
        assert files[0].name in command("cache", "verify", status=1)
        for it in Path("cache").glob("*.plan") if kind == "tuning" else ():
            it.unlink()
        model.check()
        command("cache", "verify", "--remove")
        assert list(Path("cache").glob(f"*.{kind}"))


def test_packed_weights_are_one_mapped_file(model):
    model.check()
    (file,) = Path("cache").glob("*.weights")
    program = tilestitch.load(model.path)
    with tilestitch.Profile() as profile:
        program.preload()
    assert not profile.kernels
    assert str(file.resolve()) in Path("/proc/self/maps").read_text()


def test_an_unusable_cache_costs_one_warning_but_stops_warming(model):
    Path("open").mkdir()
    Path("open").chmod(0o777)
    for folder, cause in [("sum.tsg/cache", "Not a directory"), ("open", "other users can write")]:
        printed = model.check("--cache-dir", folder, "--tune", "off")
        assert printed.count("warning") == 1
        assert cause in printed
        assert cause in command("warm", "sum.tsg", "--cache-dir", folder, status=1)
    assert not list(Path("open").iterdir())


def test_a_bad_bundle_unpacks_nothing():
    command("warm", "sum.tsg")
    command("cache", "pack", "good")
    good = Path("good").read_bytes()
    for content, cause in [
        (good[:-70], "cut short"),
        (good[:200] + bytes([good[200] ^ 1]) + good[201:], "damaged"),
        (good[:64] + b"../" + good[67:], "no cache entry's name"),
        (good.replace(b"bundle 1", b"bundle 2"), "format version 2"),
        (b"", "not a bundle"),
    ]:
        Path("bad").write_bytes(content)
        assert cause in command("cache", "unpack", "bad", "--cache-dir", "new/inner", status=1)
        assert not Path("new").exists()


def test_listing_and_pruning():
    command("warm", "sum.tsg", "--dim", "rows=5")
    assert "rows=5, warmed" in command("cache", "list")
    assert "2 entries" in command("info")
    Path("cache/notes.txt").write_text("mine")
    assert "now has 2 entries" in command("cache", "prune")
    assert "now has 0 entries" in command("cache", "prune", "--to", "0")
    assert Path("cache/notes.txt").exists()


def as_people_save_it(text):
    lines = [f"\t{line} # é\t" for line in text.splitlines()]
    return ("\ufeff# notes\r\n\r\n" + "\r\n\r\n".join(lines)).encode()


def test_files_as_people_save_them_read_like_clean_ones():
    Path("in/mes modèles").mkdir(parents=True)
    files = {Path("in/mes modèles/a b.tsg"): GRAPH, Path("in/all.toml"): MANIFEST}
    for file, text in files.items():
        file.write_text(text)
    assert [it["sizes"]["rows"] for it in summary("in/all.toml")["plans"]] == [1, 4, 16, 64]
    for file, text in files.items():
        file.write_bytes(as_people_save_it(text))
    assert "4 of 4" in command("warm", "in/all.toml", "--check")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.tsg", "(%x)", "(%y)", "a.tsg: line 4, column 15: %y is not defined"),
        ("a.tsg", 'name="x"', 'name="é" ?', "a.tsg: line 3, column 23: unexpected"),
        ("a.tsg", "graph 1", "graph 9", "line 1, column 18: the format version is 9"),
        (
            "a.toml",
            "version = 1",
            "version = 7",
            "a.toml: line 1, column 11: the format version is 7",
        ),
        ("a.toml", "4..64", "4..x", "a.toml: line 4, column 21: 'x' is not a size"),
        ("a.toml", "targets", "target", "a.toml: line 5, column 1: unknown key 'target'"),
        ("a.toml", '"host"', '"z80"', "line 5, column 12: unknown target 'z80'"),
        ("a.toml", '"off"', "off", "a.toml: line 6, column 8"),
    ],
)
def test_a_malformed_file_gets_its_place_and_cause(name, old, new, message):
    Path(name).write_text((GRAPH if name == "a.tsg" else MANIFEST).replace(old, new))
    assert message in command("warm", name, status=1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("warm sum.tsg --dim row=1", "no size named 'row'; the sizes are: rows"),
        ("warm sum.tsg --dim rows=9..2", "must go upwards"),
        ("warm sum.tsg --budget soon", "must be a time"),
        ("warm sum.tsg --tune hard", "off, quick, full"),
        ("run missing.tsg", "cannot read 'missing.tsg'"),
        ("run sum.tsg --entry other", "the entry points are: main"),
        ("run sum.tsg --input sum.tsg", "not a .npy file"),
    ],
)
def test_a_bad_argument_names_its_cause(words, cause):
    assert cause in command(*words.split(), status=1)


def test_run_takes_each_kind_of_input():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save("x.npy", np.asfortranarray(x))
    safetensors.numpy.save_file({"x": x}, "x.safetensors")
    for given in ("x.npy", "x=x.npy", "x.safetensors"):
        command("run", "sum.tsg", "--input", given, "--output", "y.safetensors")
        assert safetensors.numpy.load_file("y.safetensors")["output_0"].tolist() == [[3], [12]]
    printed = command(
        "run", "sum.tsg", "--dim", "rows=5", "--repeat", "3", "--profile", "--trace", "t.json"
    )
    assert all(it in printed for it in ("f32[5, 1]", "3 more call(s)", "GB/s"))
    assert len(json.loads(Path("t.json").read_text())["traceEvents"]) == 1


def test_explain_draws_names_as_text():
    name = r'"] <b>&amp;\N'
    Path("odd.tsg").write_text(
        GRAPH.replace('"x"', '"{}"'.format(name.replace("\\", r"\5c").replace('"', r"\22")))
    )
    assert "reduce-add" in command("explain", "odd.tsg", "--picture", "plan.svg")
    texts = [it.text for it in ElementTree.parse("plan.svg").findall(".//{*}text")]
    assert {name, "subgraph_0", "output_0"} <= set(texts)


def test_a_plan_without_its_kernels_does_not_hide_a_whole_one(model):
    command("warm", model.path, "--tune", "off")
    for it in Path("cache").glob("*.object"):
        it.unlink()
    command("warm", model.path, "--tune", "off", "--target", "x86-64,armv8-a")
    model.check("--compile", "error")


def test_a_list_of_targets_may_end_in_a_comma():
    assert len(summary("sum.tsg", "--tune", "off", "--target", "x86-64,")["plans"]) == 1
    assert "unknown target ''" in command("warm", "sum.tsg", "--target", "x86-64,,host", status=1)


def test_unpacking_keeps_what_is_tuned_better():
    command("warm", "sum.tsg", "--tune", "off", "--cache-dir", "other")
    command("cache", "pack", "bundle", "--cache-dir", "other")
    command("warm", "sum.tsg", "--tune", "full")
    command("cache", "unpack", "bundle")
    command("warm", "sum.tsg", "--tune", "full", "--check")


def test_sizes_follow_the_inputs_and_those_that_cannot_be_are_skipped(model):
    Path("two.tsg").write_text(
        GRAPH.replace("rows,", "2*rows,").replace(
            "%sum =", "%y = input() strides=[1] : i8[rows]\n%sum ="
        )
    )
    np.save("x.npy", np.ones((6, 3), np.float32))
    assert "f32[6, 1]" in command("run", "two.tsg", "--input", "x.npy")
    assert "the inputs have 3" in command(
        "run", "two.tsg", "--input", "x.npy", "--dim", "rows=4", status=1
    )
    assert "skipped" in command("warm", model.path, "--dim", "batch=1,1000")
    assert "weights" in command(*model.run, model.path.with_suffix(".safetensors"), status=1)
