"""The progress line, on a pseudo-terminal.

No test needs a slow compiler. Each locks the cache's claims, so that a compilation waits as it
would for another process, and lets go when it has seen what it is waiting for.
"""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time

import pytest
from manual import ROOT

MODEL = ROOT / "examples/softmax.tsg"
ERASE = "\x1b[J"
#: What is drawn below the cursor, which then goes back to where it was.
DRAWING = re.compile("\x1bD\x1b\\[A\x1b7\x1b\\[B\r(.*?)\x1b8")
LINE = r"tilestitch \(\d+ s[^)]*\): "
#: More than the line waits before it appears.
LONG_ENOUGH = 3
LOAD = f"""
import contextlib, logging, os, select, sys, threading, time, numpy, tilestitch
def call(**options):
    tilestitch.load({str(MODEL)!r}, **options)(numpy.ones((2, 4), "f"))
def meanwhile():
    thread = threading.Thread(target=call)
    thread.start()
    input()
    return thread
"""


@pytest.fixture(autouse=True)
def claims(tmp_path, monkeypatch):
    """Closing it lets the compilations go on."""
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")
    with (tmp_path / "claims").open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield file


class Terminal:
    """Runs a program whose standard error is a terminal."""

    def __init__(self, command, columns, variables):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
        self.process = subprocess.Popen(command, env=os.environ | variables, bufsize=0, **pipes)
        os.close(theirs)
        self.text = ""

    def _read(self):
        assert select.select([self._ours], [], [], 600)[0], self.text
        with contextlib.suppress(OSError):  # The program has ended.
            self.text += os.read(self._ours, 1 << 16).decode()
            return True
        return False

    def wait_for(self, pattern):
        start = len(self.text)
        while not re.search(pattern, self.text[start:]):
            assert self._read(), self.text

    def go_on(self):
        self.process.stdin.write(b"\n")

    def screen(self):
        """What is left to see when the program has ended."""
        while self._read():
            pass
        assert self.process.wait() == 0, self.text
        assert not DRAWING.search(self.text.rpartition(ERASE)[2])
        return DRAWING.sub("", self.text).replace(ERASE, "").replace("\r\n", "\n")

    def close(self):
        with self.process:
            self.process.kill()
        os.close(self._ours)


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda command, columns=200, **variables: stack.enter_context(
            contextlib.closing(Terminal(command, columns, variables))
        )


def python(code):
    return [sys.executable, "-c", LOAD + code]


def test_each_entrance_shows_a_line_that_counts_the_time_and_is_erased(start, claims):
    expected = {
        start(python("call()")): "compiling 1 kernel",
        start(["tilestitch", "run", MODEL]): "compiling 1 kernel",
        start(["tilestitch", "warm", MODEL], columns=400): r"\[1/1\] 0%: .*: compiling 1 kernel",
    }
    for terminal, doing in expected.items():
        terminal.wait_for(rf"(?s)\((\d+) s\): {doing}.*\((?!\1 )\d+ s\): {doing}")
    claims.close()
    assert [it.screen() for it in expected] == ["", "", ""]


def test_it_is_silent_off_a_terminal_and_when_told_to_be(start, claims):
    code = "print(flush=True)\ncall()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    quiet = "logging.getLogger('tilestitch').setLevel(logging.ERROR)\n"
    terminals = [start(python(code), TERM="dumb"), start(python(quiet + code))]
    with subprocess.Popen(python(code), **pipes) as piped:
        for process in (piped, *(it.process for it in terminals)):
            process.stdout.readline()
        time.sleep(LONG_ENOUGH)
        claims.close()
        assert piped.communicate() == (b"", b"")
    assert [(it.screen(), it.text) for it in terminals] == [("", ""), ("", "")]


def test_threads_share_one_line_which_fits_the_terminal(start, claims):
    terminal = start(python("for _ in 'abc': threading.Thread(target=call).start()"), columns=30)
    terminal.wait_for(LINE + "compiling")
    claims.close()
    assert terminal.screen() == ""
    assert max(map(len, DRAWING.findall(terminal.text))) == 29


def test_messages_stay_whole_and_the_line_comes_back(start, claims):
    code = """
meanwhile()
logging.basicConfig(level=logging.INFO, format="%(message).4s")
tilestitch.load(sys.argv[1], cache_dir="/dev/null/cache").preload()
"""
    terminal = start([*python(code), MODEL])
    terminal.wait_for(LINE)
    terminal.go_on()
    terminal.wait_for(rf"(?s)\n.*{LINE}")
    claims.close()
    rows = terminal.screen().splitlines()
    assert len(rows) >= 3  # A warning about the cache, and a compilation's start and end.
    assert all(len(it) == 4 for it in rows)


def test_the_hosts_unfinished_line_is_left_alone(start, claims):
    terminal = start(python("os.write(2, b'Once upon')\ncall()\nos.write(2, b' a time')"))
    terminal.wait_for(LINE)
    claims.close()
    assert terminal.screen() == "Once upon a time"


def test_a_forked_child_has_a_line_of_its_own(start, claims):
    code = """
meanwhile()
if os.fork() == 0:
    with contextlib.closing(tilestitch._core.Activity("the child's work")):
        input()
    os._exit(0)
assert os.wait()[1] == 0
"""
    terminal = start(python(code), PYTHONWARNINGS="ignore")
    terminal.wait_for(LINE)
    terminal.go_on()
    terminal.wait_for(LINE + "the child's work\x1b")
    terminal.go_on()
    claims.close()
    assert terminal.screen() == ""


def test_an_exit_during_a_compilation_erases_the_line(start):
    terminal = start(python("threading.Thread(target=call, daemon=True).start()\ninput()"))
    terminal.wait_for(LINE)
    terminal.go_on()
    assert terminal.screen() == ""


def test_torch_compile_shows_its_tracing_and_then_its_kernels(start, claims):
    code = """
import torch

@torch.compiler.assume_constant_result
def holds_dynamo_up():
    return len(input())

def model(x):
    return (x + 1).det() + holds_dynamo_up()

torch.compile(model, backend="tilestitch")(torch.ones(2, 2))
"""
    terminal = start(python(code))
    terminal.wait_for(LINE + "tracing model\x1b")
    terminal.go_on()
    terminal.wait_for(LINE + "compiling")
    claims.close()
    assert "tracing model: lowering" in terminal.text
    warning = terminal.screen()
    assert warning.startswith("this is not compiled")
    assert f"{ERASE}this is not compiled" in terminal.text
    assert not re.search(LINE, warning)


def test_short_activities_add_up_to_one_wait(start):
    code = """
while not select.select([0], [], [], 0)[0]:
    activity = tilestitch._core.Activity("one of many")
    time.sleep(0.05)
    activity.close()
"""
    terminal = start(python(code))
    terminal.wait_for(LINE + "one of many")
    terminal.go_on()
    assert terminal.screen() == ""
