"""The referee's handle on a runner.

Each has a process and caches of its own, so none inherits another's threads, heap or compiled code,
and a crash or a hang costs only that contender's heat.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

from racing.terms import Rules, WithdrawnError


class Entrant(Protocol):
    def ask(self, timeout: float, method: str, *arguments: Any) -> Any:
        """Calls a method of the `Runner`. Raises `WithdrawnError` or `TimeoutError`."""

    def close(self) -> None: ...


def _environment(home: Path) -> dict[str, str]:
    paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).resolve().parents[1])]
    inherited = {k: v for k, v in os.environ.items() if k != "TILESTITCH_CACHE_LAYERS"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "TMPDIR": str(home),
        "TILESTITCH_CACHE_DIR": str(home / "tilestitch"),
        "TILESTITCH_CACHE_SIZE": "0",  # Or a warm start could find its entries evicted.
        "TORCHINDUCTOR_CACHE_DIR": str(home / "inductor"),
        "TRITON_CACHE_DIR": str(home / "triton"),
        # If malloc hands large results back to the system, the race times page faults.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    }


class Process:
    def __init__(self, contender: str, rules: Rules) -> None:
        home = rules.scratch / contender
        home.mkdir(mode=0o700, exist_ok=True)
        self._log = home / "log"
        self._pipe, theirs = multiprocessing.Pipe()
        self._pipe.send((contender, rules))  # First, since the process may die at once.
        with theirs, self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "racing.worker", str(theirs.fileno())],
                env=_environment(home),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # So that the compilers it starts can be ended with it.
            )

    def ask(self, timeout: float, method: str, *arguments: Any) -> Any:
        try:
            self._pipe.send((method, arguments))
            is_answered = self._pipe.poll(max(timeout, 0))
            answer = self._pipe.recv() if is_answered else None
        except (EOFError, ConnectionError):
            log = self._log.read_text(errors="replace")[-4000:]
            raise WithdrawnError("failed", "its process died", log) from None
        if not is_answered:
            raise TimeoutError
        if isinstance(answer, WithdrawnError):
            raise answer
        return answer

    def close(self) -> None:
        self._pipe.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
