"""The process around a runner. It calls the methods that come down a pipe, until that closes."""

import contextlib
import faulthandler
import sys
import traceback
from multiprocessing.connection import Connection

from racing.runner import Runner
from racing.terms import WithdrawnError


def serve(pipe: Connection) -> None:
    runner = Runner(*pipe.recv())
    while True:
        method, arguments = pipe.recv()
        try:
            answer = getattr(runner, method)(*arguments)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:240]
            answer = WithdrawnError("failed", reason, traceback.format_exc())
        pipe.send(answer)


if __name__ == "__main__":
    faulthandler.enable()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
