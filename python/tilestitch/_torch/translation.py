"""Translates a whole ATen graph: its inputs, its outputs, and what PyTorch must run in between."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import DType, Graph, Size, Type, Value
from tilestitch._torch import host
from tilestitch._torch.aliasing import base_of, covers, is_apart
from tilestitch._torch.dtypes import OF_SCALAR, OURS
from tilestitch._torch.importer import Importer, Unreadable, example_of, reads_a_scalar
from tilestitch._torch.rules import CannotLowerError, has_rule, our_dtype
from tilestitch._torch.symbols import SYMBOLIC, Source, Symbols, evaluated

aten = torch.ops.aten

_OPAQUE = Type(DType.f32, [], opaque=True)
_LARGEST_LITERAL = 4096
_NOT_READ = "its operand is only known to PyTorch"


@dataclass
class Translation:
    """A graph in the IR, and the Python side of calling it."""

    graph: Graph
    symbols: dict[str, Source] = field(default_factory=dict)
    #: The symbols that the graph itself uses.
    sizes: list[str] = field(default_factory=list)
    inputs: list[host.Fetch] = field(default_factory=list)
    externs: list[host.Extern] = field(default_factory=list)
    outputs: host.Fetch = field(default=host.Constant(()))
    assumes_offsets: bool = False
    #: The GPU that some of its tensors are on. It then computes them all.
    gpu: int | None = None


@dataclass(frozen=True)
class _ExternResult:
    kind: Type = _OPAQUE
    strides: list[Size] = field(default_factory=list)
    dtype: torch.dtype | None = None
    why_opaque: str = _NOT_READ
    #: The sizes that depend on data, and that this result is the first to have.
    reveals: list[Size] = field(default_factory=list)


def translate(
    module: GraphModule, weights: Collection[int], refusals: Mapping[Node, str]
) -> Translation:
    try:
        return _Translator(module, weights, refusals).run()
    except CannotLowerError as error:
        return _Translator(module, (), {}).leave_to_pytorch(str(error))


def _is_flat_list(example: Any) -> bool:
    if not isinstance(example, list | tuple):
        return False
    return not any(isinstance(it, list | tuple | dict) for it in example)


def _readers(node: Node, result: int) -> list[Node]:
    picks = [it for it in node.users if it.target is operator.getitem and it.args[1] == result]
    return [reader for pick in picks for reader in pick.users]


def _depends_on_memory(node: Node) -> bool:
    """Whether it would notice that an extern step gets copies, at a time of our choosing."""
    target = node.target
    return isinstance(target, torch._ops.OpOverload) and (
        target._schema.is_mutable or "as_strided" in target.name()
    )


def _communicates(node: Node) -> bool:
    return getattr(node.target, "namespace", None) in ("_c10d_functional", "_dtensor")


class _Translator(Importer):
    def __init__(
        self, module: GraphModule, weights: Collection[int], refusals: Mapping[Node, str]
    ) -> None:
        self._placeholders = list(module.graph.find_nodes(op="placeholder"))
        examples = [example_of(node) for node in self._placeholders]
        super().__init__(module, Symbols.of_arguments(examples), refusals)
        self._weights = weights
        self._result = Translation(
            self.graph, self.symbols.sources, list(self.symbols.sizes), gpu=self.gpu
        )
        #: The nodes that Python has without asking the program.
        self._given: dict[Node, host.Fetch] = {}
        #: The nodes that the program hands over as they are: extern results, and copies.
        self._held: dict[Node, Value] = {}
        self._externs: set[Node] = set()
        #: AOTAutograd ends a graph that updates its inputs with a copy into each.
        self._writes = list(module.graph.find_nodes(op="call_function", target=aten.copy_.default))
        #: For a given node, the updated input whose memory it shows.
        self._updated: dict[Node, Node] = {it.args[0]: it.args[0] for it in self._writes}
        self._seed: Value | None = None
        self._streams = 0

    def run(self) -> Translation:
        for position, node in enumerate(self._placeholders):
            self._add_given(node, host.Argument(position), weight=position in self._weights)
        self._add_outputs(self._add_nodes())
        return self._result

    def leave_to_pytorch(self, reason: str) -> Translation:
        whole = host.Extern(self._module, lambda frame: (frame.arguments, {}), False, [None])
        (result,) = self._call_pytorch(whole, "the whole graph", reason, [], [_ExternResult()])
        self.graph.add_output(result)
        self._result.outputs = host.Operand(0)
        return self._result

    # --- Inputs ---

    def given(self, node: Node) -> host.Fetch | None:
        return self._given.get(node)

    def assume_offsets(self) -> None:
        self._result.assumes_offsets = True

    def is_updated(self, node: Node) -> bool:
        return node in self._updated

    def add_view_of_input(self, node: Node, fetch: host.Fetch) -> Value:
        value = self._add_input(example_of(node), fetch)
        if (base := self.base_of(node)) in self._updated:
            self._updated[node] = self._updated[base]
        self._given[node] = fetch
        return value

    def random_key(self) -> Value:
        if self._seed is None:
            self._seed = self._add_scalar_input(DType.i64, host.Seed(self.gpu))
        self._streams += 1
        return _core.random_key(self._seed, self._streams)

    def _add_input(self, example: Any, fetch: host.Fetch, *, weight: bool = False) -> Value:
        """Feeds the program a tensor that Python makes at each call."""
        kind, strides = self.layout_of(example)
        self._result.inputs.append(fetch)
        value = self.graph.input(kind, strides, weight)
        return -value if example.is_neg() else value

    def _add_scalar_input(self, dtype: DType, fetch: host.Fetch) -> Value:
        self._result.inputs.append(fetch)
        return self.graph.input(Type(dtype, []), [], False)

    def _is_known_scalar(self, node: Node) -> bool:
        example = example_of(node)
        is_known = isinstance(example, SYMBOLIC) and self.symbols.knows(example)
        return is_known and not reads_a_scalar(node)

    def _may_lower(self, readers: Iterable[Node]) -> bool:
        """What only PyTorch reads goes unchecked: an effect token, for one, is really None."""
        return any(
            (has_rule(it.target) and not self._is_known_scalar(it))
            or it.target is aten.copy_.default
            for it in readers
        )

    def _add_given(self, node: Node, fetch: host.Fetch, *, weight: bool = False) -> None:
        self._given[node] = fetch
        example = example_of(node)
        try:
            if not self._may_lower(node.users):
                self._lowered[node] = Unreadable(_NOT_READ)
            elif isinstance(example, SYMBOLIC):
                self._lowered[node] = self._scalar(example, fetch)
            elif isinstance(example, int | float):
                self._lowered[node] = example
            else:
                self._lowered[node] = self._add_input(example, fetch, weight=weight)
        except CannotLowerError as error:
            self._lowered[node] = Unreadable(str(error))

    def _scalar(self, example: Any, fetch: host.Fetch) -> int | Size | Value:
        if example.node.expr.is_Integer:
            return int(example.node.expr)
        if (size := self.symbols.size(example)) is not None:
            return size
        dtype = OF_SCALAR[example.node.pytype]
        return self._add_scalar_input(our_dtype(dtype), host.scalar_tensor(fetch, dtype))

    def _add_attribute(self, node: Node, value: Any) -> None:
        if isinstance(value, GraphModule):
            self._given[node], self._lowered[node] = host.Constant(value), value
        elif self._is_small_literal(node, value):
            super()._add_attribute(node, value)
            self._given[node] = host.Constant(value)
        else:
            self._add_given(node, host.Constant(value))

    @staticmethod
    def _is_small_literal(node: Node, value: Any) -> bool:
        """What ``torch.tensor`` makes within the function cannot change afterwards."""
        is_literal = all(it.target is aten.lift_fresh_copy.default for it in node.users)
        is_readable = isinstance(value, torch.Tensor) and value.is_cpu and value.dtype in OURS
        return is_literal and is_readable and value.numel() <= _LARGEST_LITERAL

    # --- Calls ---

    def base_of(self, node: Node) -> Node:
        return base_of(node, lambda view: view not in self._externs and view not in self._given)

    def _add_call(self, node: Node) -> None:
        if self._is_known_scalar(node):
            self._add_given(node, evaluated(example_of(node)))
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
        content, example = self._lowered[source], example_of(node)
        if isinstance(content, Value) and isinstance(self._lowered[target], Value):
            shape = self.layout_of(example)[0].shape
            self._lowered[node] = _core.expand(_core.cast(content, our_dtype(example.dtype)), shape)
        elif any(reader.op != "output" for reader in node.users):
            raise CannotLowerError(f"{node.target}: {_NOT_READ}")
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
        extern = host.Extern(node.target, arguments, is_list, [it.dtype for it in results])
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
        if isinstance(example, torch.Tensor) and (example.is_neg() or example._is_zerotensor()):
            return _ExternResult(why_opaque="its operand is computed lazily")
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

    # --- Handing values to Python ---

    def _fetch(
        self, item: Any, operands: list[Value], keeps_alias: Callable[[Node], bool] = bool
    ) -> host.Fetch:
        """A recipe that gives ``item`` with eager's strides and aliasing. Extends ``operands``."""

        def handed_over(content: Any) -> host.Fetch:
            value = content.value if isinstance(content, Unreadable) else content
            if value is None:
                return host.Constant(None)
            operands.append(value)
            return host.Operand(len(operands) - 1)

        def scalar(content: Any) -> host.Fetch:
            content = self.graph.size_value(content) if isinstance(content, Size) else content
            if not isinstance(content, Value):
                return host.Constant(content)
            return host.item(handed_over(content))

        def size(it: Any) -> host.Fetch:
            if not isinstance(it, SYMBOLIC) or self.symbols.knows(it):
                return evaluated(it)
            if (measured := self.symbols.size(it)) is None:
                raise CannotLowerError(f"a view's size {it} is only known at run time")
            return scalar(measured)

        if not isinstance(item, Node):
            return host.Constant(item)
        if item in self._given:
            # Being an operand keeps kernels from overwriting the input before this is done.
            if item in self._updated and isinstance(self._lowered[self._updated[item]], Value):
                operands.append(self._lowered[self._updated[item]])
            return self._given[item]
        if item in self._externs:
            return host.nested(self._lowered[item], handed_over)
        example = example_of(item)
        if not isinstance(example, torch.Tensor):
            return scalar(self._lowered[item])
        base = self.base_of(item)
        if base is not item and keeps_alias(item):
            offset = example.storage_offset() - example_of(base).storage_offset()
            layout = (example.shape, example.stride(), offset)
            shape, strides, start = (host.nested(it, size) for it in layout)
            return host.Alias(self._fetch(base, operands), shape, strides, start, relative=True)
        if item not in self._held and self._lowered[item] is not None:
            self._held[item] = _core.copy(self._lowered[item], self.layout_of(example)[1])
        fetch = handed_over(self._held.get(item))
        is_away = self.gpu is not None and example.is_cpu and item in self._held
        return host.OnCpu(fetch) if is_away else fetch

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
            """A view that nothing else can see the base of is written straight into place."""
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
