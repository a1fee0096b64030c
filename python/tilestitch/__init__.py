"""A JIT compiler for tensor programs. Use it as ``torch.compile(model, backend="tilestitch")``."""

from pathlib import Path as _Path

from tilestitch import layout
from tilestitch._core import BadIndexError, CollectiveError, Error, InternalError, UserError
from tilestitch._core import stats as _stats
from tilestitch._explain import (
    Break,
    Collective,
    CompiledGraph,
    Explanation,
    Kernel,
    Origin,
    explain,
)
from tilestitch._generator import Conversation, Generator, export_generator, load_generator
from tilestitch._mesh import Mesh, ShardedTensor, distribute_tensor
from tilestitch._placements import Partial, Replicate, Shard, StridedShard
from tilestitch._profile import KernelTime, Profile, measure_limits
from tilestitch._quantize import QuantizationReport, QuantizedLayer, quantize
from tilestitch._saved import Program, ShardedProgram, export, load, load_sharded
from tilestitch._spmd import constrain, distribute_module, spmd

__all__ = [
    "BadIndexError",
    "Break",
    "Collective",
    "CollectiveError",
    "CompiledGraph",
    "Conversation",
    "Error",
    "Explanation",
    "Generator",
    "InternalError",
    "Kernel",
    "KernelTime",
    "Mesh",
    "Origin",
    "Partial",
    "Profile",
    "Program",
    "QuantizationReport",
    "QuantizedLayer",
    "Replicate",
    "Shard",
    "ShardedProgram",
    "ShardedTensor",
    "StridedShard",
    "UserError",
    "c_prefix",
    "constrain",
    "distribute_module",
    "distribute_tensor",
    "explain",
    "export",
    "export_generator",
    "layout",
    "load",
    "load_generator",
    "load_sharded",
    "measure_limits",
    "quantize",
    "repack",
    "spmd",
    "stats",
]

for _exception in (BadIndexError, CollectiveError, Error, InternalError, UserError):
    _exception.__module__ = __name__
Error.__doc__ = "The base of Tilestitch's exceptions."
UserError.__doc__ = "The caller's mistake: shapes that do not fit, a bad file or option."
BadIndexError.__doc__ = "An index in a tensor's data is outside the dimension that it selects from."
CollectiveError.__doc__ = "Another rank has failed, or has not arrived in time."
InternalError.__doc__ = "A fault in Tilestitch itself."


def c_prefix() -> _Path:
    """The folder with the C interface's ``include`` and ``lib``, for CMake and pkg-config."""
    return _Path(__file__).parent


def repack() -> None:
    """Has each frozen function or distributed module pack its weights again at its next call.

    Under ``torch.compile``, only a write that PyTorch knows nothing of needs it, such as one by
    another process. After ``distribute_module``, each write to a parameter does.
    """
    from tilestitch._torch.running.frozen import forget_all  # noqa: PLC0415 (importing torch is slow)

    forget_all()


def stats() -> dict[str, int]:
    """What this process has done so far.

    ``kernels_compiled`` includes tuning candidates, ``cache_hits`` counts kernels that were found
    already compiled, ``configs_measured`` the tile configurations timed, and ``fallback_ops`` the
    operators in compiled programs that PyTorch runs.
    """
    return _stats()
