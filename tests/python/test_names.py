"""The names that users give stay plain text in all that is written out."""

import json
import os
import re
import runpy
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn
from torch.export import Dim

import tilestitch

MARKUP = '-../Mine "] */ {} {0} %s%n <b>&amp; \\N é \\'
RAW = "Mine\n\x1b[2J\x00\x7f\x9b\ufffe" + os.fsdecode(b"\xff\xed\xa0\x80\xc3")
RAW_SHOWN = r"Mine\0a\1b[2J\00\7f\c2\9b\ef\bf\be\ff\ed\a0\80\c3"
GRAPH = """tilestitch graph 1
entry NAME
symbol ROWS = 2
symbol COLUMNS = 3
%x = input() name=NAME strides=[COLUMNS, 1] : f32[ROWS, COLUMNS]
%turned = permute(%x) axes=[1, 0] : f32[COLUMNS, ROWS]
%flat = reshape(%turned) : f32[ROWS*COLUMNS]
%sums = scan(%flat) axis=0 with="add" : f32[ROWS*COLUMNS] @ NAME NAME NAME NAME
return(%sums)
"""
PRINTING = pytest.mark.parametrize(
    ("words", "status"), [("explain a.tsg", 0), ("warm a.tsg", 0), ("run a.tsg --entry other", 1)]
)


def write_graph(name, path="a.tsg", rows="Mine0", columns="Mine1"):
    quoted = '"' + "".join(f"\\{byte:02x}" for byte in os.fsencode(name)) + '"'
    text = GRAPH.replace("NAME", quoted).replace("ROWS", rows).replace("COLUMNS", columns)
    Path(path).write_text(text)


def command(*words, status=0):
    done = subprocess.run(["tilestitch", *words], capture_output=True)
    assert done.returncode == status, done.stdout + done.stderr
    return os.fsdecode(done.stdout + done.stderr)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("target", "ending"), [("host", "cpp"), ("sm_90", "cu")])
def test_generated_source_has_no_names(target, ending):
    if ending == "cu" and re.search("NVRTC +not found", command("info")):
        pytest.skip("it needs NVRTC")
    write_graph(MARKUP + RAW)
    command("explain", "a.tsg", "--target", target, "--dump", "dump", "--cache-dir", "cache")
    sources = [it.read_bytes() for it in Path("dump").glob(f"*/*.{ending}")]
    assert sources
    assert not any(b"Mine" in it for it in sources)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [("n1", "n0"), ("int", "i0"), ("first", "j0"), ("min", "mod"), ("true", "e"), ("a" * 999, "_")],
    ids=lambda it: it[:8],
)
def test_sizes_may_have_the_names_of_other_things(rows, columns):
    write_graph("x", rows=rows, columns=columns)
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    assert tilestitch.load("a.tsg", record="record")(x)[0].tolist() == x.T.cumsum().tolist()
    plans = json.loads(subprocess.check_output(["tilestitch", "warm", "--json", "record"]))["plans"]
    assert [it["sizes"] for it in plans] == [{rows: 5, columns: 7}]


@pytest.mark.parametrize(
    ("name", "shown"),
    [(MARKUP, MARKUP), (RAW, RAW_SHOWN), ("é" * 9999, "é" * 200), ("\udc80" * 99999, r"\80" * 200)],
    ids=["markup", "raw", "long", "long and raw"],
)
def test_a_picture_is_well_formed(name, shown):
    write_graph(name)
    command("explain", "a.tsg", "--picture=-%s {}.svg")
    assert shown in [it.text for it in ElementTree.parse("-%s {}.svg").findall(".//{*}text")]


def test_json_is_well_formed():
    path = os.fsdecode(b'"{}\\\n\xff.tsg')
    write_graph(MARKUP + RAW, path)
    command("run", path, "--repeat", "1", "--trace", "trace.json", "--json", "times.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {"Mine" in it["name"] for it in events} == {False}
    (times,) = json.loads(Path("times.json").read_text())["benchmarks"]
    assert times["name"].startswith(f'"{{}}\\\n\ufffd/{MARKUP}Mine\n\x1b[2J\x00')
    warmed = subprocess.check_output(["tilestitch", "warm", "--json", path]).decode()
    assert json.loads(warmed)["plans"][0]["entry"].startswith(MARKUP + "Mine\n")


@PRINTING
def test_markup_is_printed_as_it_is(words, status):
    write_graph(MARKUP, rows="a", columns="b")
    printed = command(*words.split(), status=status)
    assert printed.count(MARKUP) == printed.count("Mine") > 0


@PRINTING
def test_a_terminal_gets_no_control_characters(words, status):
    write_graph(RAW.replace("\x00", ""))
    printed = command(*words.split(), status=status)
    assert r"\1b[2J" in printed
    assert printed.replace("\n", "").isprintable()


def test_names_choose_no_files(tmp_path):
    Path("in").mkdir()
    write_graph("../Mine", "in/a.tsg")
    folder = os.fsdecode(b"-{} %s\n\xff")
    command("run", "in/a.tsg", *(f"--{it}={folder}" for it in ("dump", "record", "cache-dir")))
    assert {it.name for it in tmp_path.iterdir()} == {"in", folder}
    made = list(Path(folder).rglob("*"))
    assert {".tsg", ".toml", ".cpp"} <= {it.suffix for it in made}
    assert not any("Mine" in it.name for it in made)


def test_an_option_may_name_any_folder():
    folder = Path(os.fsdecode(b"cache\xff"))
    write_graph("x")
    tilestitch.load("a.tsg", cache_dir=folder)(np.ones((2, 3), "f4"))
    assert list(folder.glob("*.object"))


def test_a_file_may_have_the_longest_name():
    write_graph("x")
    command("run", "a.tsg", "--output", "y" * 251 + ".npy")
    assert np.load("y" * 251 + ".npy").shape == (6,)


def test_an_exported_program_keeps_its_names():
    name, path = MARKUP.replace(".", ""), Path(os.fsdecode(b'-"{} %s\n\xff.tsg'))
    model, x = nn.Sequential(), torch.randn(5, 6, 3)
    model.add_module("it's <b>&{} %s é", nn.Linear(3, 2))
    sizes = ({0: Dim("nan"), 1: Dim("Inf")},)
    tilestitch.export(model, (x,), path, sizes)
    torch.testing.assert_close(torch.from_numpy(tilestitch.load(path)(x[1:])[0]), model(x[1:]))
    weights = safetensors.numpy.load(path.with_suffix(".safetensors").read_bytes())
    assert weights.keys() == model.state_dict().keys()
    tilestitch.export({name: torch.export.export(model, (x,))}, path)
    assert tilestitch.load(path).entries == [name]


def test_an_origin_has_the_path_of_its_source():
    source = Path('a", line 1, {} %s \\ é', "model.py").absolute()
    source.parent.mkdir()
    source.write_text("def twice(x):\n    return x + x\n")
    explained = tilestitch.explain(runpy.run_path(str(source))["twice"], torch.ones(3))
    assert explained.kernels[0].origins[0].location == f"{source}:2"


def test_an_error_about_any_path_is_a_user_error():
    with pytest.raises(tilestitch.UserError, match="cannot read 'Mine"):
        tilestitch.load("Mine\udcff.tsg")
