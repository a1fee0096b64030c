"""What ``tilestitch.distribute_module`` returns."""

import fnmatch
import glob
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._mesh import Mesh, OnMesh, ShardedTensor, collective, distribute_named
from tilestitch._placements import Placements
from tilestitch._torch.sharding.function import ShardedFunction


def _patterns(module: nn.Module, mesh: Mesh, placements: Any) -> Mapping[str, Placements]:
    if not callable(placements):
        return placements or {}
    return {
        f"{glob.escape(name)}.{pattern}".removeprefix("."): it
        for name, submodule in module.named_modules()
        for pattern, it in (placements(name, submodule, mesh) or {}).items()
    }


def _distribute(
    module: nn.Module, mesh: Mesh, patterns: Mapping[str, Placements]
) -> dict[str, ShardedTensor]:
    """A tied tensor is there once, under its first name, and any of its names may place it."""
    names: dict[torch.Tensor, list[str]] = {}
    for name, tensor in [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]:
        names.setdefault(tensor, []).append(name)
    unused, sharded = set(patterns), {}
    for tensor, aliases in names.items():
        matching = [it for it in patterns if any(fnmatch.fnmatchcase(name, it) for name in aliases)]
        unused.difference_update(matching)
        sharded[aliases[0]] = distribute_named(
            tensor, mesh, patterns[matching[0]] if matching else None, f"'{aliases[0]}'"
        )
    if unused:
        raise _core.UserError(f"no tensor has a name that matches '{min(unused)}'")
    return sharded


class _Call(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, tensors: dict[str, torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
        afterwards = dict(tensors)
        results = torch.func.functional_call(self.module, afterwards, args, kwargs)
        for name, old in tensors.items():
            if afterwards[name] is not old:  # The module has bound the name to a new tensor.
                if (afterwards[name].shape, afterwards[name].dtype) != (old.shape, old.dtype):
                    raise _core.UserError(f"the module gives '{name}' another shape or dtype")
                results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
                old.detach().copy_(afterwards[name].detach())
        return results


class ShardedModule(OnMesh):
    _instead_of_pickling = "pickle the plain module, and call distribute_module where it is to run"

    def __init__(
        self,
        module: nn.Module,
        mesh: Mesh,
        placements: Any,
        input_fn: Callable[..., Any] | None,
        output_fn: Callable[..., Any] | None,
        given: dict[str, Any],
    ) -> None:
        self._module, self._mesh = module, mesh
        self._input_fn, self._output_fn = input_fn, output_fn
        #: By name, the parameters and the buffers.
        self.tensors = types.MappingProxyType(
            _distribute(module, mesh, _patterns(module, mesh, placements))
        )
        layouts = given.pop("in_placements", ()), given.pop("out_placements", None)
        flags = given.pop("allow_partial", False), given.pop("dynamic", False)
        parameters = dict(module.named_parameters()).keys()  # Buffers change in training.
        self._function = ShardedFunction(
            _Call(module), mesh, *layouts, *flags, given, self.tensors, parameters
        )
        self._timeout = self._function._timeout

    @collective
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = self._function(*self._arguments(args), **kwargs)
        return self._output_fn(self._module, results, self._mesh) if self._output_fn else results

    def _report(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _core.Report:
        return self._function._report(self._arguments(args), kwargs)

    def _arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        changed = self._input_fn(self._module, args, self._mesh) if self._input_fn else args
        return changed if isinstance(changed, tuple) else (changed,)
