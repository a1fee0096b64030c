"""PyTorch code for one device, run by the ranks of a mesh. PyTorch is imported at the first use."""
# ruff: noqa: PLC0415

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilestitch._mesh import Mesh, in_step
from tilestitch._placements import Placements, to_text

if TYPE_CHECKING:
    from tilestitch._torch.sharding.function import ShardedFunction
    from tilestitch._torch.sharding.module import ShardedModule


def spmd(
    fn: Callable[..., Any],
    mesh: Mesh,
    in_placements: Sequence[Any] = (),
    out_placements: Any = None,
    *,
    allow_partial: bool = False,
    dynamic: bool = False,
    **options: Any,
) -> "ShardedFunction":
    """Returns ``fn`` as a function of whole or sharded tensors, whose results are sharded.

    ``in_placements`` follows the arguments, and ``out_placements`` the results. Placements may
    stand for a whole list or dict of tensors. None replicates an argument, and leaves a result as
    is cheapest: reduced, unless ``allow_partial``. ``dynamic`` makes the sizes symbolic.
    """
    from tilestitch._torch.sharding.function import ShardedFunction

    return ShardedFunction(fn, mesh, in_placements, out_placements, allow_partial, dynamic, options)


def distribute_module(
    module: Any,
    mesh: Mesh,
    placements: Mapping[str, Placements] | Callable[[str, Any, Mesh], Any] | None = None,
    input_fn: Callable[[Any, tuple[Any, ...], Mesh], Any] | None = None,
    output_fn: Callable[[Any, Any, Mesh], Any] | None = None,
    **spmd_arguments: Any,
) -> "ShardedModule":
    """Copies the parameters and buffers to the ranks, and returns the module's call for them.

    ``placements`` maps patterns of their names, such as ``*.q_proj.weight``. It may also be a
    function that takes each submodule's name, the submodule and the mesh, and returns such a dict
    for that submodule. Other tensors are replicated. ``input_fn`` and ``output_fn`` may change the
    arguments and the results of each call.
    """
    from tilestitch._torch.sharding.module import ShardedModule

    with in_step(mesh, False):
        return ShardedModule(module, mesh, placements, input_fn, output_fn, spmd_arguments)


def constrain(tensor: Any, placements: Placements) -> Any:
    """Returns the same value. A sharded program gives it these placements at this point."""
    from tilestitch._torch.rules import sharding

    return sharding.constrain(tensor, to_text(placements))
