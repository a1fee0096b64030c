"""Translates a whole ATen graph: its calls, what PyTorch must run between them, and its outputs."""

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import DType, Size, Type, Value
from tilestitch._torch.common import host
from tilestitch._torch.common.aliasing import covers, is_apart
from tilestitch._torch.common.fallbacks import CannotLowerError, Fallback
from tilestitch._torch.common.lazy import is_lazy
from tilestitch._torch.importing.boundary import NOT_READ, Boundary, Translation
from tilestitch._torch.importing.heads import specialise_shared_heads, specialise_widths_on_gpu
from tilestitch._torch.importing.importer import example_of, origin_of
from tilestitch._torch.rules.context import Unreadable

aten = torch.ops.aten

_OPAQUE = Type(DType.f32, [], opaque=True)


@dataclass(frozen=True)
class _ExternResult:
    kind: Type = _OPAQUE
    strides: list[Size] = field(default_factory=list)
    dtype: torch.dtype | None = None
    why_opaque: str = NOT_READ
    #: The sizes that depend on data, and that this result is the first to have.
    reveals: list[Size] = field(default_factory=list)


def translate(
    module: GraphModule,
    weights: Collection[int],
    refusals: Mapping[Node, str],
    may_recompile: bool = False,
    may_fall_back: bool = False,
) -> Translation:
    try:
        return _Translator(module, refusals).run(weights, may_recompile, may_fall_back)
    except CannotLowerError as error:
        return _Translator(module, {}).leave_to_pytorch(str(error))


def _is_flat_list(example: Any) -> bool:
    if not isinstance(example, list | tuple):
        return False
    return not any(isinstance(it, list | tuple | dict) for it in example)


def _readers(node: Node, result: int) -> list[Node]:
    picks = [it for it in node.users if it.target is operator.getitem and it.args[1] == result]
    return [reader for pick in picks for reader in pick.users]


def _depends_on_memory(node: Node) -> bool:
    """Whether it writes to its operands or looks at their storage. An extern step gets copies."""
    target = node.target
    return isinstance(target, torch._ops.OpOverload) and (
        target._schema.is_mutable or "as_strided" in target.name()
    )


def _communicates(node: Node) -> bool:
    return getattr(node.target, "namespace", None) in ("_c10d_functional", "_dtensor")


def _works_on_tensors(node: Node) -> bool:
    """Scalars, views and the picking of results cost PyTorch next to nothing."""

    def tensors(nodes: Iterable[Node]) -> list[torch.Tensor]:
        examples = pytree.tree_leaves([*map(example_of, nodes)])
        return [it for it in examples if isinstance(it, torch.Tensor)]

    if node.target is operator.getitem or getattr(node.target, "is_view", False):
        return False
    is_large = (
        not statically_known_true(it.numel() <= 1) for it in tensors([node, *node.all_input_nodes])
    )
    return bool(tensors([node])) and any(is_large)


def _first_location(module: GraphModule) -> str:
    return next(filter(None, (origin_of(node).location for node in module.graph.nodes)), "")


class _Translator(Boundary):
    def run(
        self, weights: Collection[int], may_recompile: bool, may_fall_back: bool
    ) -> Translation:
        self.symbols.may_recompile, self.may_fall_back = may_recompile, may_fall_back
        specialise_shared_heads(self._module, self.symbols)
        specialise_widths_on_gpu(self._module, self.symbols)
        for position, node in enumerate(self._placeholders):
            self._add_given(node, host.Argument(position), weight=position in weights)
        self._add_outputs(self._add_nodes())
        return self._result

    def leave_to_pytorch(self, reason: str) -> Translation:
        fallback = Fallback("the whole graph", reason, _first_location(self._module))
        whole = host.Extern(
            self._module, lambda frame: (frame.arguments, {}), False, [None], fallback
        )
        (result,) = self._call_pytorch(whole, fallback.operator, reason, [], [_ExternResult()])
        self.graph.add_output(result)
        self._result.outputs = host.Operand(0)
        return self._result

    # --- Calls ---

    def _add_call(self, node: Node) -> None:
        if self._is_known_scalar(node):
            self._add_given(node, self.symbols.evaluated(example_of(node)))
        elif node.target is aten.copy_.default:
            self.graph.set_origin(None)
            self._add_write(node)
        else:
            super()._add_call(node)
            if node.target is operator.getitem and node.args[0] in self._externs:
                self._externs.add(node)

    def _add_write(self, node: Node) -> None:
        """The write itself waits for the end. Until then, the node stands for the new value."""
        target, source = node.args[:2]
        if not (isinstance(target, Node) and isinstance(source, Node) and target in self._given):
            raise CannotLowerError(f"{node.target}: it writes to something other than an input")
        content = self._lowered[source]
        if isinstance(content, Value) and isinstance(self._lowered[target], Value):
            self._lowered[node] = self.written_over(content, self._lowered[target])
        elif any(reader.op != "output" for reader in node.users):
            raise CannotLowerError(f"{node.target}: {NOT_READ}")
        else:
            self._lowered[node] = None

    def _cannot_lower(self, node: Node, reason: str) -> None:
        if _depends_on_memory(node):
            raise CannotLowerError(f"{node.target}: {reason}")
        operands: list[Value] = []
        arguments = host.nested((node.args, node.kwargs), lambda it: self._fetch(it, operands))
        example = example_of(node)
        is_list = _is_flat_list(example)
        results = (
            [self._result_of(each, _readers(node, i)) for i, each in enumerate(example)]
            if is_list
            else [self._result_of(example, node.users)]
        )
        assert callable(node.target)
        is_slow = node not in self._refusals and _works_on_tensors(node) and not _communicates(node)
        fallback = Fallback(str(node.target), reason, origin_of(node).location) if is_slow else None
        extern = host.Extern(
            node.target, arguments, is_list, [it.dtype for it in results], fallback
        )
        values = self._call_pytorch(extern, str(node.target), reason, operands, results)
        if _communicates(node):
            self.graph.mark_communication("wait_tensor" in str(node.target))
        contents = [
            Unreadable(result.why_opaque, value) if result.kind.opaque else value
            for value, result in zip(values, results, strict=True)
        ]
        self._externs.add(node)
        self._lowered[node] = contents if is_list else contents[0]

    def _result_of(self, example: Any, readers: Iterable[Node]) -> _ExternResult:
        if not self._may_lower(readers):
            return _ExternResult()
        if isinstance(example, torch.Tensor) and is_lazy(example):
            return _ExternResult(why_opaque="its operand is computed lazily")
        if isinstance(example, torch.Tensor) and example.is_complex():
            return _ExternResult()
        try:
            with self.symbols.revealed_by(example) as reveals:
                kind, strides = self.layout_of(example)
        except CannotLowerError as error:
            return _ExternResult(why_opaque=str(error))
        return _ExternResult(kind, strides, example.dtype, reveals=reveals)

    def _call_pytorch(
        self,
        extern: host.Extern,
        name: str,
        reason: str,
        operands: list[Value],
        results: list[_ExternResult],
    ) -> list[Value]:
        self._result.externs.append(extern)
        callee = len(self._result.externs) - 1
        kinds, strides = [it.kind for it in results], [it.strides for it in results]
        binds = [size for it in results for size in it.reveals]
        return self.graph.external(callee, name, reason, operands, kinds, strides, binds)

    # --- Writes and outputs ---

    def _can_update(self, write: Node) -> bool:
        target, example = write.args[0], example_of(write)
        assert isinstance(target, Node)
        is_lowered = all(isinstance(self._lowered[it], Value) for it in (target, write))
        return is_lowered and is_apart(example) and not example_of(target).is_neg()

    def _add_writes(self, operands: list[Value]) -> list[tuple[host.Fetch, host.Fetch]]:
        """Returns the targets and sources of the writes that Python must do after the call."""
        if all(map(self._can_update, self._writes)):
            for write in self._writes:
                _core.update(self._lowered[write.args[0]], self._lowered[write])
            return []
        return [(self._given[it.args[0]], self._fetch(it.args[1], operands)) for it in self._writes]

    def _add_outputs(self, outputs: Any) -> None:
        operands: list[Value] = []
        writes = self._add_writes(operands)
        self._updated.clear()
        self._given.update({write: self._given[write.args[0]] for write in self._writes})
        distinct = {node for node in pytree.tree_leaves(outputs) if isinstance(node, Node)}
        sharers = Counter(map(self.base_of, distinct))

        def keeps_alias(view: Node) -> bool:
            """Not if only this output can see the base: kernels then write the view directly."""
            base = self.base_of(view)
            is_private = sharers[base] == 1 and not (
                base in self._given or base in self._externs or base in self._held
            )
            return not (is_private and covers(example_of(view), example_of(base)))

        fetches = [self._fetch(it, operands, keeps_alias) for it in outputs]
        results = host.nested(fetches, lambda fetch: fetch)
        self._result.outputs = host.after_writes(writes, results) if writes else results
        for value in operands:
            self.graph.add_output(value)
