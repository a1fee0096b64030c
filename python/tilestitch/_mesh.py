"""Ranks, and tensors that are spread over them.

Where ranks are processes, all must make the same calls in the same order.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar, cast

from tilestitch import _core
from tilestitch._arrays import as_array, option_texts
from tilestitch._placements import Placement, Placements, from_text, to_text

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _shape(given: int | Sequence[int]) -> list[int]:
    return [given] if isinstance(given, int) else list(given)


def _on(device: str, inner: _core.Mesh) -> _core.Mesh:
    if device not in ("cpu", "cuda"):
        raise _core.UserError(f"the device is '{device}', but a mesh must be on 'cpu' or 'cuda'")
    return inner.on_cuda([]) if device == "cuda" else inner


def in_step(mesh: "Mesh", is_collective: bool, timeout: int | None = None) -> _core.ShardedCall:
    """A block that, however it fails, leaves the ranks all in step or the mesh failed for all."""
    if not isinstance(mesh, Mesh):
        raise _core.UserError(f"the mesh is a {type(mesh).__name__}; see Mesh.from_torch")
    return _core.ShardedCall(mesh._inner, is_collective, timeout)


def collective(method: _Method) -> _Method:
    """Keeps a method of an OnMesh in step, even if its arguments do not fit its signature."""

    @functools.wraps(method)
    def call(self: "OnMesh", /, *args: Any, **kwargs: Any) -> Any:
        with in_step(self._mesh, True, self._timeout):
            return method(self, *args, **kwargs)

    return cast(_Method, call)


class OnMesh:
    """What the ranks of a mesh hold together, and so cannot go to another process."""

    _mesh: "Mesh"
    _timeout: int | None = None
    _instead_of_pickling: ClassVar[str]

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"cannot pickle or deep-copy a {type(self).__name__}, since the ranks of its mesh hold"
            f" it together: {self._instead_of_pickling}"
        )


class Mesh:
    """An array of ranks. These are threads of this process, unless a ``from_`` method made it."""

    def __init__(
        self,
        shape: int | Sequence[int],
        names: Sequence[str] = (),
        *,
        device: str = "cpu",
        ranks: Sequence[int] = (),
    ) -> None:
        inner = _core.Mesh(_shape(shape), [names] if isinstance(names, str) else names, ranks)
        self._inner = _on(device, inner)

    @classmethod
    def _of(cls, inner: _core.Mesh) -> "Mesh":
        mesh = cls.__new__(cls)
        mesh._inner = inner
        return mesh

    @classmethod
    def from_torch(cls, device_mesh: Any) -> "Mesh":
        """One process for each rank, on the process groups of a ``DeviceMesh``."""
        from tilestitch._torch.sharding.process_group import mesh_of  # noqa: PLC0415 (it needs torch)

        return cls._of(mesh_of(device_mesh))

    @classmethod
    def from_mpi(
        cls,
        shape: int | Sequence[int] | None = None,
        names: Sequence[str] = (),
        *,
        device: str = "cpu",
        ranks: Sequence[int] = (),
    ) -> "Mesh":
        """The processes of ``mpirun``: by default all of them, along one axis."""
        sizes = _shape(shape or len(ranks) or _core.Mesh.mpi_size())
        return cls._of(_on(device, _core.Mesh.from_mpi(sizes, names, ranks)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of ranks along each axis."""
        return tuple(self._inner.shape())

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the axes."""
        return tuple(self._inner.names())

    @property
    def ranks(self) -> tuple[int, ...]:
        """The numbers of all ranks, in row-major order."""
        return tuple(self._inner.ranks())

    @property
    def local_ranks(self) -> tuple[int, ...]:
        """The ranks in this process: all, one, or none."""
        return tuple(self._inner.local_ranks())

    def device(self, rank: int) -> str:
        """Where a rank of this process computes: "cpu", or such as "cuda:0"."""
        return self._inner.device(rank)

    def coordinate(self, rank: int) -> tuple[int, ...] | None:
        """A rank's index along each axis, or None for a rank outside the mesh."""
        return tuple(self._inner.coordinate(rank)) or None

    def __getitem__(self, names: str | tuple[str, ...]) -> "Mesh":
        """The ranks that differ from this process's first only along the named axes."""
        return self._of(self._inner.sub([names] if isinstance(names, str) else names))

    def __copy__(self) -> "Mesh":
        return self

    def __deepcopy__(self, memo: Any) -> "Mesh":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._inner.are_threads():
            raise TypeError(
                "cannot pickle a mesh of processes: have each process make its own, with"
                " Mesh.from_torch or Mesh.from_mpi"
            )
        devices = [*map(self.device, self.ranks)]
        gpus = [int(it.removeprefix("cuda:")) for it in devices if it != "cpu"]
        return _mesh_of_threads, (self.shape, self.names, self.ranks, gpus)

    def __repr__(self) -> str:
        return f"Mesh({self.shape}, {self.names})"


def _mesh_of_threads(
    shape: Sequence[int], names: Sequence[str], ranks: Sequence[int], gpus: Sequence[int]
) -> Mesh:
    inner = _core.Mesh(shape, names, ranks)
    return Mesh._of(inner.on_cuda(gpus) if gpus else inner)


class ShardedTensor(OnMesh):
    """A tensor of which each rank has a part.

    :func:`distribute_tensor` and :meth:`from_local` make one, and sharded functions return them.
    """

    _instead_of_pickling = "keep what its full() or local() gives, and distribute that again"

    def __init__(self, inner: _core.ShardedTensor, requires_grad: bool = False) -> None:
        self._inner = inner
        #: Whether a sharded function sees it as a tensor that it can differentiate by.
        self.requires_grad = requires_grad

    @classmethod
    def from_local(
        cls, local: Any, mesh: Mesh, placements: Placements, shape: Sequence[int] | None = None
    ) -> "ShardedTensor":
        """Keeps this rank's array, or a list with that of each rank in this process.

        Without a global ``shape``, the ranks add theirs up.
        """
        with in_step(mesh, shape is None):
            arrays = [*map(as_array, local if isinstance(local, list | tuple) else [local])]
            text = to_text(placements)
            return cls(_core.ShardedTensor.from_local(arrays, mesh._inner, text, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole tensor."""
        return tuple(self._inner.shape())

    @property
    def mesh(self) -> Mesh:
        """The ranks that hold it."""
        return Mesh._of(self._inner.mesh())

    _mesh = mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        """How it is distributed along each mesh axis."""
        return from_text(self._inner.placements())

    def local(self, rank: int | None = None) -> Any:
        """One rank's part, without a copy. The default is this process's first rank."""
        return self._inner.local(rank)

    @collective
    def full(self, timeout: int | None = None) -> Any:
        """A copy of the whole tensor, in every process."""
        return self._inner.full(option_texts({"timeout": timeout}))

    def __repr__(self) -> str:
        kind = f"{self._inner.dtype().name}{list(self.shape)}"
        return f"ShardedTensor({kind}, {self._inner.placements()}, {self.mesh})"


def as_operand(value: Any, mesh: Mesh) -> Any:
    """A DTensor becomes a ShardedTensor on the same memory."""
    if not hasattr(value, "device_mesh"):
        return value
    theirs = value.device_mesh.mesh
    if (tuple(theirs.shape), tuple(theirs.flatten().tolist())) != (mesh.shape, mesh.ranks):
        raise _core.UserError(f"a DTensor lies on the ranks {theirs.tolist()}, and not on {mesh}")
    local = value.detach().to_local()
    local = local.wait() if hasattr(local, "wait") else local
    tensor = ShardedTensor.from_local(local, mesh, value.placements, value.shape)
    tensor.requires_grad = value.requires_grad
    return tensor


def inner_of(operand: Any) -> Any:
    return operand._inner if isinstance(operand, ShardedTensor) else as_array(operand)


def distribute_named(whole: Any, mesh: Mesh, placements: Placements, name: str) -> ShardedTensor:
    if isinstance(whole, ShardedTensor) or hasattr(whole, "device_mesh"):
        if any(it != "R" for it in to_text(whole.placements).split(",")):
            raise _core.UserError(f"{name} is sharded already: distribute what its full() gives")
        whole = as_operand(whole, mesh).local()
    inner = _core.distribute_tensor(as_array(whole), mesh._inner, to_text(placements), name)
    return ShardedTensor(inner, getattr(whole, "requires_grad", False))


def distribute_tensor(tensor: Any, mesh: Mesh, placements: Placements = None) -> ShardedTensor:
    """Each rank copies its part of the tensor, which every process must have."""
    with in_step(mesh, False):
        return distribute_named(tensor, mesh, placements, "the tensor")
