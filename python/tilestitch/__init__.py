"""A JIT compiler for tensor programs. Use it as ``torch.compile(model, backend="tilestitch")``."""

from tilestitch._core import BadIndexError, Error, InternalError, UserError
from tilestitch._core import stats as _stats
from tilestitch._explain import Break, CompiledGraph, Explanation, Kernel, Origin, explain
from tilestitch._profile import KernelTime, Profile, measure_limits
from tilestitch._saved import Program, export, load

__all__ = [
    "BadIndexError",
    "Break",
    "CompiledGraph",
    "Error",
    "Explanation",
    "InternalError",
    "Kernel",
    "KernelTime",
    "Origin",
    "Profile",
    "Program",
    "UserError",
    "explain",
    "export",
    "load",
    "measure_limits",
    "stats",
]

for _exception in (BadIndexError, Error, InternalError, UserError):
    _exception.__module__ = __name__


def stats() -> dict[str, int]:
    """What this process has done so far.

    ``kernels_compiled`` includes tuning candidates, ``cache_hits`` counts kernels that were found
    already compiled, ``configs_measured`` the tile configurations timed, and ``fallback_ops`` the
    operators in compiled programs that PyTorch runs.
    """
    return _stats()
