"""Translates an ATen graph into the IR. Whatever has no rule becomes an extern step."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import DType, Graph, Size, Type, Value
from tilestitch._torch import host
from tilestitch._torch.aliasing import base_of, covers
from tilestitch._torch.rules import Call, CannotLowerError, find_rule, has_rule, our_dtype
from tilestitch._torch.symbols import SYMBOLIC, Source, Symbols, evaluated

aten = torch.ops.aten

_OPAQUE = Type(DType.f32, [], opaque=True)
_NOT_READ = "its operand is only known to PyTorch"
_SCALAR_DTYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}


@dataclass
class Translation:
    """A graph in the IR, and the Python side of calling it."""

    graph: Graph
    symbols: dict[str, Source]
    #: The symbols that the graph itself uses.
    sizes: list[str]
    inputs: list[host.Fetch] = field(default_factory=list)
    externs: list[host.Extern] = field(default_factory=list)
    outputs: host.Fetch = field(default=host.constant(()))


@dataclass(frozen=True)
class _Unreadable:
    """Something that kernels cannot read."""

    reason: str
    #: How it travels from the extern step that made it, if one did.
    value: Value | None = None


@dataclass(frozen=True)
class _ExternResult:
    kind: Type = _OPAQUE
    strides: list[Size] = field(default_factory=list)
    dtype: torch.dtype | None = None
    why_opaque: str = _NOT_READ


def _is_flat_list(example: Any) -> bool:
    if not isinstance(example, list | tuple):
        return False
    return not any(isinstance(it, list | tuple | dict) for it in example)


def _readers(node: Node, result: int) -> list[Node]:
    picks = [it for it in node.users if it.target is operator.getitem and it.args[1] == result]
    return [reader for pick in picks for reader in pick.users]


def _may_lower(readers: Iterable[Node]) -> bool:
    """What only PyTorch reads goes unchecked: an effect token, for one, is really None."""
    return any(has_rule(reader.target) for reader in readers)


def _example(node: Node) -> Any:
    return node.meta.get("val")


def _depends_on_memory(node: Node) -> bool:
    """Whether it would notice that an extern step gets copies, at a time of our choosing."""
    target = node.target
    return isinstance(target, torch._ops.OpOverload) and (
        target._schema.is_mutable or "as_strided" in target.name()
    )


def translate(module: GraphModule, weights: Collection[int]) -> Translation:
    try:
        return Importer(module, weights).run()
    except CannotLowerError as error:
        return Importer(module, ()).leave_to_pytorch(str(error))


class Importer:
    def __init__(self, module: GraphModule, weights: Collection[int]) -> None:
        self._module = module
        self._weights = weights
        self._placeholders = list(module.graph.find_nodes(op="placeholder"))
        self.graph = Graph()
        self.symbols = Symbols(self.graph, [_example(node) for node in self._placeholders])
        self._result = Translation(self.graph, self.symbols.sources, list(self.symbols.sizes))
        #: What a rule sees of each node: a Value, a Size, a plain constant, or a list of those.
        self._lowered: dict[Node, Any] = {}
        #: The nodes that Python has without asking the program.
        self._given: dict[Node, host.Fetch] = {}
        #: The nodes that the program hands over as they are: extern results, and copies.
        self._held: dict[Node, Value] = {}
        self._externs: set[Node] = set()

    def run(self) -> Translation:
        nodes = list(self._module.graph.nodes)
        for position, node in enumerate(self._placeholders):
            self._add_given(node, host.argument(position), weight=position in self._weights)
        for node in nodes[:-1]:
            if node.op == "get_attr":
                self._add_attribute(node)
            elif node.op != "placeholder":
                self._add_call(node)
        self._add_outputs(nodes[-1].args[0])
        return self._result

    # --- Inputs ---

    def _add_input(self, example: Any, fetch: host.Fetch, *, weight: bool = False) -> Value:
        """Feeds the program a tensor that Python makes at each call."""
        kind, strides = self.layout_of(example)
        self._result.inputs.append(fetch)
        value = self.graph.input(kind, strides, weight)
        return -value if example.is_neg() else value

    def add_view_of_input(self, node: Node, fetch: host.Fetch) -> Value:
        self._given[node] = fetch
        return self._add_input(_example(node), fetch)

    def given(self, node: Node) -> host.Fetch | None:
        return self._given.get(node)

    def layout_of(self, example: Any) -> tuple[Type, list[Size]]:
        if not isinstance(example, torch.Tensor):
            raise CannotLowerError(f"a {type(example).__name__} is only known at run time")
        if example.device.type != "cpu" or example.layout != torch.strided or example.is_nested:
            raise CannotLowerError("only dense tensors on the CPU are supported")
        shape, strides = self.symbols.shape(example.shape), self.symbols.shape(example.stride())
        if shape is None or strides is None:
            raise CannotLowerError(f"the shape {list(example.shape)} is only known at run time")
        return Type(our_dtype(example.dtype), shape), strides

    def _add_given(self, node: Node, fetch: host.Fetch, *, weight: bool = False) -> None:
        self._given[node] = fetch
        example = _example(node)
        try:
            if not _may_lower(node.users):
                self._lowered[node] = _Unreadable(_NOT_READ)
            elif isinstance(example, SYMBOLIC):
                self._lowered[node] = self._scalar(example, fetch)
            elif isinstance(example, int | float):
                self._lowered[node] = example
            else:
                self._lowered[node] = self._add_input(example, fetch, weight=weight)
        except CannotLowerError as error:
            self._lowered[node] = _Unreadable(str(error))

    def _scalar(self, example: Any, fetch: host.Fetch) -> int | Size | Value:
        if example.node.expr.is_Integer:
            return int(example.node.expr)
        if (size := self.symbols.size(example)) is not None:
            return size
        dtype = _SCALAR_DTYPES[example.node.pytype]
        self._result.inputs.append(host.scalar_tensor(fetch, dtype))
        return self.graph.input(Type(our_dtype(dtype), []), [], False)

    def _add_attribute(self, node: Node) -> None:
        value = operator.attrgetter(str(node.target))(self._module)
        self._add_given(node, host.constant(value))

    # --- Calls ---

    def base_of(self, node: Node) -> Node:
        return base_of(node, lambda view: view not in self._externs and view not in self._given)

    def lowered(self, node: Node) -> Any:
        content = self._lowered[node]
        for leaf in content if isinstance(content, list) else [content]:
            if isinstance(leaf, _Unreadable):
                raise CannotLowerError(leaf.reason)
        return content

    def _add_call(self, node: Node) -> None:
        example = _example(node)
        source = node.args[0] if node.target is operator.getitem else None
        if isinstance(example, SYMBOLIC) and self.symbols.knows(example):
            self._add_given(node, evaluated(example))
        elif isinstance(source, Node) and isinstance(self._lowered[source], list):
            self._lowered[node] = self._lowered[source][node.args[1]]
            if source in self._externs:
                self._externs.add(node)
        else:
            try:
                self._lowered[node] = self._apply_rule(node)
            except (CannotLowerError, _core.UserError) as error:
                self._add_extern(node, str(error))

    def _apply_rule(self, node: Node) -> Any:
        rule = find_rule(node.target)
        example = _example(node)
        examples = example if isinstance(example, list | tuple) else [example]
        kinds = [None if each is None else self.layout_of(each)[0] for each in examples]
        args, kwargs = map_arg((node.args, node.kwargs), self.lowered)
        result = rule(Call(self, node), args, kwargs)
        values = list(result) if isinstance(result, list | tuple) else [result]
        for value, kind in zip(values, kinds, strict=True):
            if value is not None and kind is not None and not value.type.same_as(kind):
                raise CannotLowerError(f"its lowering gives {value.type} instead of {kind}")
        return values if isinstance(example, list | tuple) else result

    def _add_extern(self, node: Node, reason: str) -> None:
        if _depends_on_memory(node):
            raise CannotLowerError(f"{node.target}: {reason}")
        operands: list[Value] = []
        arguments = host.nested((node.args, node.kwargs), lambda it: self._fetch(it, operands))
        example = _example(node)
        is_list = _is_flat_list(example)
        results = (
            [self._result_of(each, _readers(node, i)) for i, each in enumerate(example)]
            if is_list
            else [self._result_of(example, node.users)]
        )
        assert callable(node.target)
        extern = host.Extern(node.target, arguments, is_list, [it.dtype for it in results])
        values = self._call_pytorch(extern, str(node.target), reason, operands, results)
        contents = [
            _Unreadable(result.why_opaque, value) if result.kind.opaque else value
            for value, result in zip(values, results, strict=True)
        ]
        self._externs.add(node)
        self._lowered[node] = contents if is_list else contents[0]

    def _result_of(self, example: Any, readers: Iterable[Node]) -> _ExternResult:
        try:
            kind, strides = self.layout_of(example)
        except CannotLowerError as error:
            return _ExternResult(why_opaque=str(error))
        if example.is_neg() or example._is_zerotensor():
            return _ExternResult(why_opaque="its operand is computed lazily")
        return (
            _ExternResult(kind, strides, example.dtype) if _may_lower(readers) else _ExternResult()
        )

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
        return self.graph.external(callee, name, reason, operands, kinds, strides)

    def leave_to_pytorch(self, reason: str) -> Translation:
        whole = host.Extern(self._module, lambda frame: (frame.arguments, {}), False, [None])
        (result,) = self._call_pytorch(whole, "the whole graph", reason, [], [_ExternResult()])
        self.graph.add_output(result)
        self._result.outputs = host.operand(0)
        return self._result

    # --- Handing values to Python ---

    def _fetch(
        self, item: Any, operands: list[Value], keeps_alias: Callable[[Node], bool] = bool
    ) -> host.Fetch:
        """A recipe that gives ``item`` with eager's strides and aliasing. Extends ``operands``."""
        if not isinstance(item, Node):
            return host.constant(item)
        if item in self._given:
            return self._given[item]
        base = self.base_of(item)
        if base is not item and keeps_alias(item):
            view = _example(item)
            offset = view.storage_offset() - _example(base).storage_offset()
            layout = (host.nested(it, evaluated) for it in (view.shape, view.stride(), offset))
            return host.alias(self._fetch(base, operands), *layout, relative=True)

        def handed_over(content: Any) -> host.Fetch:
            value = content.value if isinstance(content, _Unreadable) else content
            if value is None:
                return host.constant(None)
            operands.append(value)
            return host.operand(len(operands) - 1)

        if item in self._externs:
            return host.nested(self._lowered[item], handed_over)
        if item not in self._held and self._lowered[item] is not None:
            self._held[item] = _core.copy(self._lowered[item], self.layout_of(_example(item))[1])
        return handed_over(self._held.get(item))

    def _add_outputs(self, outputs: Any) -> None:
        distinct = {node for node in pytree.tree_leaves(outputs) if isinstance(node, Node)}
        sharers = Counter(map(self.base_of, distinct))

        def keeps_alias(view: Node) -> bool:
            """A view that nothing else can see the base of is written straight into place."""
            base = self.base_of(view)
            is_private = sharers[base] == 1 and not (
                base in self._given or base in self._externs or base in self._held
            )
            return not (is_private and covers(_example(view), _example(base)))

        operands: list[Value] = []
        self._result.outputs = host.nested(
            outputs, lambda it: self._fetch(it, operands, keeps_alias)
        )
        for value in operands:
            self.graph.add_output(value)
