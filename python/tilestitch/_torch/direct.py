"""Graphs that need none of AOTAutograd's wrappers when they run.

Those are inference graphs of constant sizes that lower whole, update no input, and return only new
tensors. They are called directly. They are also kept on disk, so a later process skips AOTAutograd.
"""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType, ViewAndMutationMeta
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._torch import host
from tilestitch._torch.translation import Translation

_KIND = "import"
_HEADER = "tilestitch import 1"
#: Operators are told apart by their names, so they must be code that the key's versions cover.
_TRUSTED_MODULES = {"_operator", "builtins", "math", "torch"}
#: What decompositions and PyTorch's choice of attention look at, beside Dynamo's global state.
_SWITCHES = (
    torch.is_inference_mode_enabled,
    torch.backends.cuda.flash_sdp_enabled,
    torch.backends.cuda.math_sdp_enabled,
    torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed,
    torch._C._get_mkldnn_enabled,
)


@dataclass(frozen=True)
class DirectGraph:
    graph: _core.Graph
    #: For each input, its position among the arguments.
    positions: list[int]


def has_plain_arguments(arguments: Sequence[Any]) -> bool:
    mode = TracingContext.get().fake_mode
    has_symbols = mode is not None and mode.shape_env is not None and mode.shape_env.var_to_range
    return not has_symbols and all(
        type(it) in (torch.Tensor, torch.nn.Parameter)
        and it.layout == torch.strided
        and not torch._C._functorch.is_functorch_wrapped_tensor(it)
        for it in arguments
    )


def as_direct(translation: Translation, facts: ViewAndMutationMeta) -> DirectGraph | None:
    positions = [it.position for it in translation.inputs if isinstance(it, host.Argument)]
    is_direct = (
        translation.returns_outputs
        and not translation.externs
        and not translation.assumes_offsets
        and len(positions) == len(translation.inputs)
        and not facts.tokens
        and facts.grad_enabled_mutation is None
        and not any(it.mutates_data or it.mutates_metadata for it in facts.input_info)
        and all(it.output_type == OutputType.non_alias for it in facts.output_info)
    )
    return DirectGraph(translation.graph, positions) if is_direct else None


@functools.cache
def _own_code() -> str:
    files = [Path(_core.__file__), *sorted(Path(__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _is_told_by_name(node: Node) -> bool:
    target = node.target
    if node.op != "call_function":
        return node.op in ("placeholder", "call_method", "output")
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target).startswith("aten.")
    is_higher_order = isinstance(target, torch._ops.HigherOrderOperator)
    # A wrapper that took a function's name has the globals of its own module.
    module = getattr(target, "__globals__", {}).get("__name__", getattr(target, "__module__", ""))
    follows_config = str(module).startswith(("torch._dynamo", "torch._numpy"))
    return (
        not (is_higher_order or follows_config)
        and str(module).partition(".")[0] in _TRUSTED_MODULES
    )


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    layout = (tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.storage_offset())
    return type(tensor), *layout, tensor.requires_grad, tensor.is_neg(), tensor.is_inference()


class StoredGraph:
    """The place in the cache for what one Dynamo graph translates to."""

    def __init__(
        self, module: GraphModule, arguments: Sequence[Any], settings: _core.Settings
    ) -> None:
        self._cache = _core.DiskCache(settings)
        self._key: str | None = None
        nodes = module.graph.nodes
        if not all(map(_is_told_by_name, nodes)):
            return
        state = json.loads(str(torch._C._dynamo.guards.GlobalStateGuard().__getstate__()))
        state.pop("num_threads", None)
        notes = ("stack_trace", "tensor_dict")
        self._key = ascii(
            [
                (_own_code(), torch.__version__, torch.version.git_version),
                (state, [switch() for switch in _SWITCHES], module.code),
                [_describe(it) for it in arguments],
                [getattr(node.meta.get("example_value"), "dtype", None) for node in nodes],
                [node.meta.get(note) for node in nodes for note in notes],
                [[path for path, _ in n.meta.get("nn_module_stack", {}).values()] for n in nodes],
            ]
        )

    def load(self) -> DirectGraph | None:
        entry = self._cache.read(self._key, _KIND) if self._key else None
        if entry is None or not entry.startswith(_HEADER + "\n"):
            return None
        _, positions, text = entry.split("\n", 2)
        return DirectGraph(_core.Graph.parse(text), json.loads(positions))

    def save(self, direct: DirectGraph) -> None:
        if self._key:
            self._cache.write(self._key, _KIND, f"{_HEADER}\n{direct.positions}\n{direct.graph}")
