"""What ``tilestitch.spmd`` returns."""

import itertools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.dlpack import from_dlpack

from tilestitch import _core
from tilestitch._arrays import option_texts
from tilestitch._mesh import Mesh, OnMesh, ShardedTensor, as_operand, collective, in_step, inner_of
from tilestitch._placements import is_placement, to_text
from tilestitch._torch.common.dtypes import TORCH
from tilestitch._torch.running.frozen import Repacks
from tilestitch._torch.sharding.trace import ShardedTrace, Slot
from tilestitch._torch.symbolic.formulas import SYMBOLIC

_COMPUTED = (torch.Tensor, *SYMBOLIC)


def _per_leaf(spec: Any, tree: Any, axes: int, what: str) -> list[str]:
    """The text of placements for each leaf of ``tree``, on a mesh of so many axes."""
    is_listed = isinstance(spec, list | tuple) and len(spec) > 0 and all(map(is_placement, spec))
    if (
        spec is None
        or is_placement(spec)
        or (is_listed and (len(spec) == axes or pytree.tree_is_leaf(tree)))
    ):
        return [to_text(spec)] * len(pytree.tree_leaves(tree))
    if isinstance(spec, Mapping) and isinstance(tree, Mapping) and spec.keys() <= tree.keys():
        return [text for key in tree for text in _per_leaf(spec.get(key), tree[key], axes, what)]
    parts = (
        list(tree.values())
        if isinstance(tree, Mapping)
        else tree
        if isinstance(tree, list | tuple)
        else [tree]
    )
    if not isinstance(spec, list | tuple) or len(spec) != len(parts):
        raise _core.UserError(f"{what} has {spec!r} where there are {len(parts)} value(s)")
    return [
        text
        for each, part in zip(spec, parts, strict=True)
        for text in _per_leaf(each, part, axes, what)
    ]


def _as_tensor(leaf: Any, mesh: Mesh) -> Any:
    leaf = as_operand(leaf, mesh)
    is_foreign = hasattr(leaf, "__dlpack__") and not isinstance(leaf, torch.Tensor)
    return from_dlpack(leaf) if is_foreign else leaf


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | ShardedTensor)


def _placeholder_for(result: Any) -> Any:
    """`...` for a result that each call computes, and any other as it is."""
    if not isinstance(result, (*_COMPUTED, int, float, str, type(None))):
        kind = type(result).__name__
        hint = ": pass use_cache=False" if kind.endswith("Cache") else ""
        raise _core.UserError(f"a sharded function cannot return a {kind}{hint}")
    return ... if isinstance(result, _COMPUTED) else result


def _dtype_of(tensor: Any) -> torch.dtype:
    return tensor.dtype if isinstance(tensor, torch.Tensor) else TORCH[tensor._inner.dtype()]


def _traits_of(leaves: list[Any]) -> dict[str, str]:
    traits: dict[str, str] = {}
    for i, leaf in enumerate(leaves):
        if _is_tensor(leaf):
            traits |= {f"dim {dim} of argument {i}": str(it) for dim, it in enumerate(leaf.shape)}
        else:
            traits[f"argument {i}"] = ascii(leaf)
    return traits


@dataclass
class _Version:
    trace: ShardedTrace
    distribution: _core.Distribution
    graph: _core.ShardedGraph
    #: The leaves of the result, with `...` for each tensor.
    leaves: list[Any]
    structure: pytree.TreeSpec
    last_use: int = 0


class ShardedFunction(OnMesh):
    _instead_of_pickling = "pickle the plain function, and call spmd where it is to run"

    def __init__(
        self,
        fn: Callable[..., Any],
        mesh: Mesh,
        in_placements: Sequence[Any],
        out_placements: Any,
        allow_partial: bool,
        dynamic: bool,
        options: Mapping[str, Any],
        weights: Mapping[str, ShardedTensor] | None = None,
        frozen_names: Collection[str] = (),
    ) -> None:
        """With ``weights``, ``fn`` takes them first. The option ``freeze`` packs those named."""
        with in_step(mesh, False):
            followed = {"deterministic": torch.are_deterministic_algorithms_enabled() or None}
            self._settings = _core.Settings(option_texts({**followed, **options}))
        self._fn, self._mesh, self._weights = fn, mesh, weights
        self._in_placements, self._out_placements = in_placements, out_placements
        self._allow_partial, self._dynamic = allow_partial, dynamic
        self._timeout = self._settings.timeout
        self._frozen, self._frozen_names = _core.FrozenWeights(), frozen_names
        self._repacks = Repacks.count
        #: Those of one key differ in their guards. The most recently used comes last.
        self._versions: dict[Any, list[_Version]] = {}
        self._uses = itertools.count()
        self._recompiles = _core.RecompileMonitor("pass tensors, and set dynamic=True")
        self._compiling = threading.RLock()

    @collective
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        version, tensors, sizes = self._prepare(args, kwargs)
        inputs = [*map(inner_of, [*tensors, *version.trace.captures])]
        if len(inputs) < version.trace.input_count:
            inputs.append(torch.empty((), dtype=torch.int64, device="cpu").random_())
        results = map(ShardedTensor, version.graph.run(inputs, version.trace.written, sizes))
        leaves = [next(results) if it is ... else it for it in version.leaves]
        return pytree.tree_unflatten(leaves, version.structure)

    def _report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _core.Report:
        return self._prepare(args, kwargs)[0].graph.report()

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Version, list[Any], dict[str, int]]:
        leaves, structure = pytree.tree_flatten((args, kwargs))
        leaves = [_as_tensor(it, self._mesh) for it in leaves]
        tensors = [*filter(_is_tensor, leaves), *(self._weights or {}).values()]
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        modules = self._fn.modules() if isinstance(self._fn, torch.nn.Module) else ()
        modes = torch.is_grad_enabled(), autocast, *[it.training for it in modules]
        key = (structure, modes, tuple(map(self._cache_key_of, leaves)))
        with self._compiling:
            if self._settings.freeze and self._repacks != Repacks.count:
                self._forget_packed_weights()
            # The lookup also refuses an unhashable argument, which could change in place.
            versions = self._versions.get(key, [])
            for position, version in reversed([*enumerate(versions)]):
                if (sizes := version.trace.sizes_for(tensors)) is not None:
                    versions.append(versions.pop(position))
                    version.last_use = next(self._uses)
                    return version, tensors, sizes
            version = self._compile(leaves, structure, args)
            self._keep(key, version)
            self._recompiles.note(_traits_of(leaves))
        return version, tensors, version.trace.sizes_for(tensors) or {}

    def _keep(self, key: Any, version: _Version) -> None:
        version.last_use = next(self._uses)
        self._versions.setdefault(key, []).append(version)
        if sum(map(len, self._versions.values())) > _core.MOST_VERSIONS:
            oldest, versions = min(self._versions.items(), key=lambda it: it[1][0].last_use)
            del versions[0]
            if not versions:
                del self._versions[oldest]

    def _forget_packed_weights(self) -> None:
        """A graph packs only at its first run, so each is made anew."""
        repacks, self._frozen = Repacks.count, _core.FrozenWeights()
        for it in itertools.chain(*self._versions.values()):
            it.graph = self._graph_of(it.trace, it.distribution)
        self._repacks = repacks

    def _graph_of(self, trace: ShardedTrace, layout: _core.Distribution) -> _core.ShardedGraph:
        mesh = self._mesh._inner
        return _core.ShardedGraph(trace.graph, mesh, layout, self._settings, self._frozen)

    def _cache_key_of(self, leaf: Any) -> Any:
        if not _is_tensor(leaf):
            return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf
        shape = tuple(min(size, 2) if self._dynamic else size for size in leaf.shape)
        placements = leaf._inner.placements() if isinstance(leaf, ShardedTensor) else None
        return _dtype_of(leaf), shape, leaf.requires_grad, placements

    def _compile(
        self, leaves: list[Any], structure: pytree.TreeSpec, args: tuple[Any, ...]
    ) -> _Version:
        wanted = _per_leaf(
            self._in_placements or None, args, len(self._mesh.shape), "in_placements"
        )
        wanted += [""] * (len(leaves) - len(wanted))
        slots = [
            Slot(f"argument_{i}", it, _dtype_of(it), False)
            for i, it in enumerate(leaves)
            if _is_tensor(it)
        ]
        texts = [text for text, it in zip(wanted, leaves, strict=True) if _is_tensor(it)]
        slots += [
            Slot(name, it, _dtype_of(it), name in self._frozen_names)
            for name, it in (self._weights or {}).items()
        ]
        placed = [
            (
                it.name,
                it.given._inner.placements() if isinstance(it.given, ShardedTensor) else texts[i],
            )
            for i, it in enumerate(slots)
        ]
        returned: list[Any] = []

        def flat(*examples: torch.Tensor) -> list[Any]:
            given = iter(examples)
            before = [next(given) if _is_tensor(it) else it for it in leaves]
            args, kwargs = pytree.tree_unflatten(before, structure)
            held = () if self._weights is None else (dict(zip(self._weights, given, strict=True)),)
            result = self._fn(*held, *args, **kwargs)
            if [*map(id, pytree.tree_leaves((args, kwargs)))] != [*map(id, before)]:
                raise _core.UserError(
                    "the function changes a list or a dict that it takes: update tensors in place"
                )
            returned.append(pytree.tree_map(_placeholder_for, result))
            return [it for it in pytree.tree_leaves(result) if isinstance(it, _COMPUTED)]

        trace = ShardedTrace(flat, slots, self._dynamic)
        if self._settings.freeze and any(
            slots[i].is_weight for i in trace.written if i < len(slots)
        ):
            raise _core.UserError("the module updates a parameter, and so cannot be frozen")
        results, nesting = pytree.tree_flatten(returned[0])
        texts = _per_leaf(
            self._out_placements, returned[0], len(self._mesh.shape), "out_placements"
        )
        outputs = [text for text, it in zip(texts, results, strict=True) if it is ...]
        distribution = _core.Distribution([], outputs, placed, self._allow_partial)
        return _Version(trace, distribution, self._graph_of(trace, distribution), results, nesting)
