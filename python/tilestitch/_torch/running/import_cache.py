"""Keeps direct graphs in the disk cache, so that a later process skips AOTAutograd."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._torch.common import host
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.importing.lowering import may_recompile
from tilestitch._torch.rules.experts import GROUPED_FALLBACK
from tilestitch._torch.running.direct import Backward, Direct
from tilestitch._torch.running.overlap import are_apart
from tilestitch._torch.symbolic import sources
from tilestitch._torch.symbolic.assumptions import Assumptions
from tilestitch._torch.symbolic.formulas import FUNCTIONS, Formula

_HEADER = "tilestitch import 3\n"
_RECORDS = {
    kind.__name__: kind
    for kind in (
        Direct,
        Backward,
        Translation,
        Formula,
        host.Alias,
        host.Argument,
        host.Constant,
        host.Items,
        host.OnCpu,
        host.Operand,
        host.PartsOf,
        host.Reinterpreted,
        host.ScalarTensor,
        host.Seed,
        sources.Derived,
        sources.Evaluated,
        sources.Given,
        sources.PositivePart,
    )
}
#: What formulas call.
_CALLABLES: list[Any] = [*FUNCTIONS, bool, int, float]
_FUNCTION_NAMES = {it: f"{it.__module__}.{it.__name__}" for it in _CALLABLES}
_MAKERS: dict[str, Callable[..., Any]] = {
    **_RECORDS,
    "Graph": _core.Graph.parse,
    "Symbol": sympy.Symbol,
    "Function": {name: it for it, name in _FUNCTION_NAMES.items()}.__getitem__,
}
#: The key has only the names of the functions that a graph calls. That is enough for these
#: modules, whose code the versions in the key pin down.
_TRUSTED_MODULES = {"_operator", "builtins", "math", "torch"}
#: What decompositions and PyTorch's choice of attention look at, beside Dynamo's global state.
_SWITCHES = (
    torch.is_inference_mode_enabled,
    torch.backends.cuda.flash_sdp_enabled,
    torch.backends.cuda.math_sdp_enabled,
    torch.backends.cuda.mem_efficient_sdp_enabled,
    torch.backends.cuda.cudnn_sdp_enabled,
    torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed,
    torch._C._get_mkldnn_enabled,
    torch.backends.cpu.get_cpu_capability,  # The layout of packed int4 weights follows it.
    lambda: torch._functorch.config.activation_memory_budget,
    lambda: torch._functorch.config.backward_pass_autocast,
)


def _encode(value: Any) -> Any:
    if isinstance(value, _core.Graph):
        return {"record": "Graph", "fields": [str(value)]}
    if isinstance(value, sympy.Symbol):
        return {"record": "Symbol", "fields": [value.name]}
    if not dataclasses.is_dataclass(value) and value in _FUNCTION_NAMES:
        return {"record": "Function", "fields": [_FUNCTION_NAMES[value]]}
    if type(value) not in _RECORDS.values():
        raise TypeError(f"a {type(value).__name__} is not stored")
    fields = [getattr(value, it.name) for it in dataclasses.fields(value)]
    return {"record": type(value).__name__, "fields": fields}


def _decode(entry: dict[str, Any]) -> Any:
    return _MAKERS[entry["record"]](*entry["fields"]) if "record" in entry else entry


@functools.cache
def _own_code() -> str:
    files = [Path(_core.__file__), *sorted(Path(__file__).parents[1].rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _is_identified_by_name(node: Node) -> bool:
    target = node.target
    if node.op != "call_function":
        return node.op in ("placeholder", "call_method", "output")
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target).startswith(("aten.", GROUPED_FALLBACK))
    is_higher_order = isinstance(target, torch._ops.HigherOrderOperator)
    # A wrapper that took a function's name has the globals of its own module.
    module = getattr(target, "__globals__", {}).get("__name__", getattr(target, "__module__", ""))
    follows_config = str(module).startswith(("torch._dynamo", "torch._numpy"))
    return (
        not (is_higher_order or follows_config)
        and str(module).partition(".")[0] in _TRUSTED_MODULES
    )


def _describe(tensor: torch.Tensor | torch.SymInt) -> tuple[Any, ...]:
    if isinstance(tensor, torch.SymInt):
        return str(tensor), tensor.node.hint
    layout = (tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.storage_offset())
    return (
        type(tensor),
        *layout,
        tensor.requires_grad,
        tensor.is_leaf,
        tensor.is_neg(),
        tensor.is_conj(),
        tensor.is_inference(),
    )


class StoredGraph:
    """The place in the cache for what one Dynamo graph translates to."""

    def __init__(
        self, module: GraphModule, arguments: Sequence[Any], settings: _core.Settings
    ) -> None:
        self._cache = _core.DiskCache(settings)
        self._key: str | None = None
        self._arguments = arguments
        self._assumptions = Assumptions(module, arguments)
        nodes = module.graph.nodes
        # AOTAutograd may trace such hooks into the graph.
        has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        if (
            has_hooks
            or not self._assumptions.are_complete
            or not all(map(_is_identified_by_name, nodes))
        ):
            return
        state = json.loads(str(torch._C._dynamo.guards.GlobalStateGuard().__getstate__()))
        state.pop("num_threads", None)
        notes = ("stack_trace", "tensor_dict")
        self._key = ascii(
            [
                (_own_code(), torch.__version__, torch.version.git_version),
                (state, [switch() for switch in _SWITCHES], module.code),
                settings.skip_padding,  # With it, a graph for training is marked as such.
                [_describe(it) for it in arguments],
                self._assumptions.before(),
                self._assumptions.has_symbols and may_recompile(settings),
                [getattr(node.meta.get("example_value"), "dtype", None) for node in nodes],
                [node.meta.get(note) for node in nodes for note in notes],
                [[path for path, _ in n.meta.get("nn_module_stack", {}).values()] for n in nodes],
            ]
        )

    @property
    def takes_backward(self) -> bool:
        return self._key is not None and not self._assumptions.has_symbols

    def load(self) -> Direct | None:
        entry = self._cache.read_import(self._key) if self._key else None
        if entry is None or not entry.startswith(_HEADER):
            return None
        direct: Direct
        direct, guards = json.loads(entry.removeprefix(_HEADER), object_hook=_decode)
        holds = are_apart(self._arguments, direct.updated) and self._assumptions.adopt(guards)
        return direct if holds else None

    def save(self, direct: Direct) -> None:
        if self._key is None:
            return
        try:
            text = json.dumps([direct, self._assumptions.added()], default=_encode)
        except TypeError:  # It holds a tensor or a function of this process.
            return
        self._cache.write_import(self._key, _HEADER + text)
