"""What the command and the library write, and whose cache entries they read."""

import itertools
import json
import os
import resource
import stat
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import tilestitch

GRAPH = """tilestitch graph 1
%x = input() name="x" strides=[1] : f32[4]
%y = neg(%x) : f32[4]
return(%y)
"""
#: The words before a path, a name for it, and how its content starts.
WRITERS = [
    ("run a.tsg --trace", "out.json", b"{"),
    ("run a.tsg --json", "out.json", b"{"),
    ("run a.tsg --output", "out.npy", b"\x93NUMPY"),
    ("run a.tsg --output", "out.safetensors", b"x\0\0\0"),
    ("explain a.tsg --picture", "out.dot", b"digraph"),
    ("explain a.tsg --picture", "out.svg", b"<?xml"),
    ("cache pack", "out.bundle", b"tilestitch bundle"),
]
OTHER = 65534
each_writer = pytest.mark.parametrize(("words", "name", "start"), WRITERS)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acts as two users")


def command(words, status=0, **how):
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how
    done = subprocess.run(["tilestitch", *words.split()], timeout=120, **how)
    assert done.returncode == status, done.stderr
    return ((done.stdout or b"") + done.stderr).decode(errors="replace")


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def no_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


def as_other_user(work):
    """What `work` returns in a forked child, as text."""
    ours, theirs = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setgid(OTHER)
            os.setuid(OTHER)
            os.write(theirs, str(work()).encode())
        except Exception as error:
            os.write(theirs, str(error).encode())
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours) as answer:
        text = answer.read()
    os.waitpid(child, 0)
    return text


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch):
    # Other users cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("TILESTITCH_CACHE_DIR", f"{folder}/cache")
        umask = os.umask(0o022)
        Path("a.tsg").write_text(GRAPH)
        command("warm a.tsg")
        yield
        os.umask(umask)


def export_layer(path="m.tsg"):
    layer = nn.Linear(200, 300)
    tilestitch.export(layer, (torch.ones(4, 200),), path)
    return layer(torch.ones(4, 200)).detach().numpy()


def answer_of(program):
    return program(np.ones((4, 200), np.float32))[0]


@each_writer
def test_a_pipe_is_written_into(words, name, start):
    os.mkfifo(name)
    with open(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        command(f"{words} {name}")
        assert reader.read().startswith(start)
    assert Path(name).is_fifo()


@each_writer
def test_links_are_followed_and_the_mode_is_kept(words, name, start):
    os.mkdir("far")
    os.symlink("far/link", name)
    os.symlink("real", "far/link")
    for mode in (0o644, 0o600):
        command(f"{words} {name}")
        assert Path("far/real").read_bytes().startswith(start)
        assert (Path(name).is_symlink(), mode_of(name)) == (True, mode)
        Path("far/real").write_text("old")
        os.chmod("far/real", 0o600)
    assert sorted(os.listdir("far")) == ["link", "real"]


@each_writer
@pytest.mark.parametrize("has_hard_link", [False, True])
def test_a_full_disk_is_an_error_and_leaves_the_old_file(words, name, start, has_hard_link):
    Path(name).write_text("old")
    if has_hard_link:
        os.link(name, "twin")
    before = sorted(os.listdir())
    assert "error" in command(f"{words} {name}", status=1, preexec_fn=no_room)
    assert (Path(name).read_text(), sorted(os.listdir())) == ("old", before)


def test_hard_links_get_a_new_report():
    Path("t.json").write_text("old" * 9999)
    os.link("t.json", "twin")
    command("run a.tsg --trace t.json")
    assert json.loads(Path("twin").read_text())["traceEvents"]


def test_standard_output_as_a_file_keeps_its_place_and_gets_nothing_else():
    os.symlink("/proc/self/fd/1", "stdout")
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        assert "first result" in command("run a.tsg --trace stdout", stdout=log)
    earlier, trace = Path("log").read_text().split("\n", 1)
    assert earlier == "earlier"
    assert json.loads(trace)["traceEvents"]
    piped = subprocess.check_output(["tilestitch", "run", "a.tsg", "--output", "stdout"])
    assert safetensors.numpy.load(piped)["output_0"].shape == (4,)


@pytest.mark.parametrize(
    "words", ["warm a.tsg --json", "cache list", "cache verify", "info", "explain a.tsg", "--help"]
)
def test_a_failed_standard_output_is_an_error(words):
    with open("out", "w") as out:
        assert "File too large" in command(words, status=1, stdout=out, preexec_fn=no_room)
    assert "standard output" in command(words, status=1, preexec_fn=lambda: os.close(1))


def test_results_are_saved_even_if_standard_output_is_closed():
    np.save("x.npy", np.float32([1, 2, 3, 4]))
    command("run a.tsg --input x.npy --output y.npy", status=1, preexec_fn=lambda: os.close(1))
    assert np.load("y.npy").tolist() == [-1, -2, -3, -4]


def test_no_output_replaces_what_the_command_reads_or_another_output():
    export_layer()
    np.save("x.npy", np.ones((4, 200), np.float32))
    os.symlink("m.safetensors", "link.svg")
    os.link("m.tsg", "twin")
    before = {it: it.read_bytes() for it in Path().glob("*.*")}
    for words, cause in [
        ("run m.tsg --trace m.safetensors", "the program's weights"),
        ("run m.tsg --json twin", "the program's graph"),
        ("run m.tsg --input input=x.npy --json ./x.npy", "an input"),
        ("run m.tsg --trace new.json --json cache/../new.json", "where --trace goes"),
        ("explain m.tsg --picture link.svg", "the program's weights"),
        ("cache pack m.safetensors", "a program's graph or weights"),
        ("cache pack m.tsg", "a program's graph or weights"),
    ]:
        assert cause in command(words, status=1)
    assert before == {it: it.read_bytes() for it in Path().glob("*.*")}


def test_export_through_a_link_replaces_both_files_and_spares_a_running_program():
    os.mkdir("v1")
    old = export_layer("v1/m.tsg")
    os.chmod("v1/m.safetensors", 0o600)
    os.link("v1/m.safetensors", "backup")
    os.symlink("v1/m.tsg", "latest.tsg")
    running = tilestitch.load("latest.tsg")
    new = export_layer("latest.tsg")
    assert (Path("latest.tsg").is_symlink(), mode_of("v1/m.safetensors")) == (True, 0o600)
    np.testing.assert_allclose(answer_of(tilestitch.load("v1/m.tsg")), new, atol=1e-5)
    np.testing.assert_allclose(answer_of(running), old, atol=1e-5)


def test_export_through_a_link_never_pairs_a_new_graph_with_old_weights():
    os.mkdir("v1")
    export_layer("v1/m.tsg")
    os.symlink("v1/m.tsg", "latest.tsg")
    Path("latest.safetensors").write_bytes(Path("v1/m.safetensors").read_bytes())
    with pytest.raises(tilestitch.UserError, match="keep its old weights"):
        export_layer("latest.tsg")


def test_results_may_replace_an_input():
    np.save("x.npy", np.ones(4, np.float32))
    command("run a.tsg --input x.npy --output x.npy")
    assert np.load("x.npy").tolist() == [-1] * 4


def test_export_spares_the_weights_of_another_format():
    torch.save({}, "model.pt")
    Path("model.safetensors").write_text("theirs")
    with pytest.raises(tilestitch.UserError, match="belongs to something else"):
        export_layer("model.pt")
    assert Path("model.safetensors").read_text() == "theirs"


@needs_root
def test_the_owner_is_kept_and_a_read_only_file_is_refused():
    Path("theirs.json").touch()
    os.chown("theirs.json", OTHER, OTHER)
    command("run a.tsg --trace theirs.json")
    assert (Path("theirs.json").stat().st_uid, Path("theirs.json").stat().st_gid) == (OTHER, OTHER)

    def trace_to(name):
        return as_other_user(
            lambda: tilestitch._core.command([b"run", b"a.tsg", b"--trace", name.encode()])
        )

    os.chmod("cache", 0o755)
    os.mkdir("open")
    os.chmod("open", 0o777)
    for name, mode, status in [("a.json", 0o666, 0), ("open/a", 0o666, 0), ("open/b", 0o644, 1)]:
        Path(name).touch()
        os.chmod(name, mode)
        assert trace_to(name) == str(status)
        after = Path(name).stat()
        assert (after.st_uid, mode_of(name), after.st_size == 0) == (0, mode, bool(status))


def serve(**options):
    """Whether the other user's first call succeeds without compiling, and the warnings."""

    def call():
        warnings = []
        log = type("Log", (), {"debug": print, "info": print})()
        log.warning = lambda _, text: warnings.append(text)
        answer_of(tilestitch.load("m.tsg", compile="error", log=log, **options))
        return f"served {warnings}"

    return as_other_user(call)


@needs_root
def test_a_cache_that_root_warmed_serves_another_user_or_says_why_not():
    export_layer()
    os.mkdir("image")
    command("warm m.tsg --cache-dir image")
    command("cache pack all --with-weights --cache-dir image")
    os.mkdir("unpacked")
    command("cache unpack all --cache-dir unpacked")
    assert serve(cache_dir="image") == serve(cache_dir="unpacked") == "served []"

    for it in Path("image").iterdir():  # As an earlier release left them.
        it.chmod(0o600)
    assert "chmod -R a+rX" in serve(cache_dir="image")
    command("warm m.tsg --cache-dir private")
    assert "chmod -R a+rX" in serve(cache_dir="private")


def test_private_weights_stay_private_when_packed():
    export_layer()
    answer_of(tilestitch.load("m.tsg", cache_dir="own"))
    os.chmod("m.safetensors", 0o600)
    command("warm m.tsg")
    assert [mode_of(it) for it in Path().glob("*/*.weights")] == [0o600, 0o600]
    command("cache pack all.bundle --with-weights")
    assert mode_of("all.bundle") == 0o600


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda it: it.chmod(0o664), "other users can write"),
        pytest.param(lambda it: os.chown(it, OTHER, -1), "belongs to user", marks=needs_root),
    ],
)
def test_entries_that_others_can_write_are_not_run(spoil, cause):
    for it in Path("cache").glob("*.*"):
        spoil(it)
    assert cause in command("run a.tsg --compile error", status=1).split("error:")[1]
    assert cause in command("cache verify", status=1)
    assert cause in command("cache pack laundered", status=1)
    printed = command("run a.tsg")
    assert printed.count("warning") == 1
    assert "1 kernel(s) compiled" in printed


def test_an_entry_that_vanishes_is_not_damaged():
    entries = list(Path("cache").glob("*.*"))
    # These are damaged. As the newest they are read first, which gives the others time to vanish.
    for i in range(3000):
        Path(f"cache/{i:032x}.object").touch()
    done = threading.Event()

    def churn():
        for entry in itertools.cycle(entries):
            entry.rename("aside")
            done.wait(0.002)
            os.rename("aside", entry)
            if done.is_set():
                return

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(20):
            assert " 3000 damaged" in command("cache verify", status=1)
    finally:
        done.set()
        thread.join()


def test_a_relative_xdg_cache_home_is_ignored(monkeypatch):
    monkeypatch.delenv("TILESTITCH_CACHE_DIR")
    monkeypatch.setenv("HOME", os.getcwd())
    for root, expected in [("here", ".cache"), (os.path.abspath("there"), "there")]:
        monkeypatch.setenv("XDG_CACHE_HOME", root)
        command("warm a.tsg")
        assert list(Path(expected, "tilestitch").glob("*.object"))
    assert not Path("here").exists()
