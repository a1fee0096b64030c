"""``python -m tilestitch`` is the ``tilestitch`` command."""

import os
import signal
import sys

from tilestitch import _core


def main() -> None:
    # Python's own handlers would wait until the command returns.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    sys.exit(_core.command([os.fsencode(it) for it in sys.argv[1:]]))


if __name__ == "__main__":
    main()
