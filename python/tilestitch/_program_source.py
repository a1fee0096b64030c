"""Where a loaded program came from, so that another process can load the same one."""

import logging
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tilestitch import _core

_PATH_OPTIONS = ("cache_dir", "dump", "record")


class _LoadCall(NamedTuple):
    """The arguments of load(), with absolute paths: the next process may be in another folder."""

    #: Tells one call of load() from every other.
    token: bytes
    path: str
    options: dict[str, str]
    log: logging.Logger | None


class ProgramSource:
    """What the entry points of one loaded program share."""

    def __init__(self, call: _LoadCall) -> None:
        self._call = call
        self._loaded: _core.LoadedProgram | None = None
        self._digest = ""
        _alive[call.token] = self

    @staticmethod
    def load(
        path: str | os.PathLike[str], options: dict[str, str], log: logging.Logger | None
    ) -> "ProgramSource":
        options = _with_absolute_paths(options)
        loaded = _core.load(path, options, log)
        # The file's own link stays, because the weights may lie beside that.
        folder, name = os.path.split(os.fsdecode(path))
        place = os.path.join(os.path.realpath(folder), name)
        source = ProgramSource(_LoadCall(os.urandom(16), place, options, log))
        source._loaded = loaded
        return source

    def loaded(self) -> _core.LoadedProgram:
        if self._loaded is None:
            _, path, options, log = self._call
            loaded = _core.load(path, options, log)
            if loaded.content_digest() != self._digest:
                raise _core.UserError(
                    f"{path!r} or its weights have changed since the pickled program was loaded; "
                    "put the old files back, or call tilestitch.load for the new ones"
                )
            self._loaded = loaded
        return self._loaded

    def __reduce__(self) -> tuple[Any, ...]:
        self._digest = self._digest or self.loaded().content_digest()
        return _unpickle, (*self._call, self._digest)


#: A process that has the program already, as a forked one does, does not load it again.
_alive: "weakref.WeakValueDictionary[bytes, ProgramSource]" = weakref.WeakValueDictionary()


def _unpickle(
    token: bytes, path: str, options: dict[str, str], log: logging.Logger | None, digest: str
) -> ProgramSource:
    source = _alive.get(token) or ProgramSource(_LoadCall(token, path, options, log))
    source._digest = digest
    # An error here would kill a pool's worker and hang the pool, so the first use raises it.
    with suppress(_core.Error):
        source.loaded()
    return source


def _with_absolute_paths(options: dict[str, str]) -> dict[str, str]:
    def absolute(path: str) -> str:
        return path and str(Path(path).absolute())

    changed = {name: absolute(options[name]) for name in _PATH_OPTIONS if name in options}
    if "cache_layers" in options:
        changed["cache_layers"] = ":".join(map(absolute, options["cache_layers"].split(":")))
    return options | changed
