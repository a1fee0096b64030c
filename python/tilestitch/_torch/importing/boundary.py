"""What crosses between Python and a program: its inputs, and the values that it hands over."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._core import DType, Graph, Size, Type, Value
from tilestitch._torch.common import host
from tilestitch._torch.common.aliasing import base_of, is_literal, is_reinterpreted
from tilestitch._torch.common.complex import Complex
from tilestitch._torch.common.dtypes import OF_SCALAR, OURS, our_dtype
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.importing.importer import Importer, example_of, reads_a_scalar
from tilestitch._torch.rules import has_rule
from tilestitch._torch.rules.context import Unreadable
from tilestitch._torch.symbolic.formulas import SYMBOLIC
from tilestitch._torch.symbolic.sources import Source
from tilestitch._torch.symbolic.symbols import Symbols

aten = torch.ops.aten

_LARGEST_LITERAL = 4096
NOT_READ = "its operand is only known to PyTorch"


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
    #: If any tensor of the graph is on a GPU, that GPU, which then computes all of them.
    gpu: int | None = None


class Boundary(Importer):
    def __init__(self, module: GraphModule, refusals: Mapping[Node, str]) -> None:
        self._placeholders = list(module.graph.find_nodes(op="placeholder"))
        examples = [example_of(node) for node in self._placeholders]
        super().__init__(module, Symbols.of_arguments(module, examples), refusals)
        self._result = Translation(
            self.graph, self.symbols.sources, self.symbols.given, gpu=self.gpu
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

    def base_of(self, node: Node) -> Node:
        return base_of(node, lambda view: view not in self._externs and view not in self._given)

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

    def _add_seed(self) -> Value:
        return self._add_scalar_input(DType.i64, host.Seed(self.gpu))

    def _add_input(self, example: Any, fetch: host.Fetch, *, weight: bool = False) -> Value:
        """Feeds the program a tensor that Python makes at each call."""
        kind, strides = self.layout_of(example)
        self._result.inputs.append(fetch)
        value = self.graph.input(kind, strides, weight)
        return -value if example.is_neg() else value

    def _add_complex_input(self, example: Any, fetch: host.Fetch) -> Complex:
        z = Complex.unstacked(self._add_input(example, host.PartsOf(fetch)), -1)
        return z.conjugate() if example.is_conj() else z

    def _add_scalar_input(self, dtype: DType, fetch: host.Fetch) -> Value:
        self._result.inputs.append(fetch)
        return self.graph.input(Type(dtype, []), [], False)

    def _is_known_scalar(self, node: Node) -> bool:
        example = example_of(node)
        is_known = isinstance(example, SYMBOLIC) and self.symbols.knows(example)
        return is_known and not reads_a_scalar(node)

    def _may_lower(self, readers: Iterable[Node]) -> bool:
        """Whether a kernel may read the value. If none does, it need not be what its example is:
        an effect token, for one, is traced as a tensor but is None in a call."""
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
                self._lowered[node] = Unreadable(NOT_READ)
            elif isinstance(example, SYMBOLIC):
                self._lowered[node] = self._scalar(example, fetch)
            elif isinstance(example, int | float):
                self._lowered[node] = example
            elif isinstance(example, torch.Tensor) and example.is_complex():
                self._lowered[node] = self._add_complex_input(example, fetch)
            else:
                self._lowered[node] = self._add_input(example, fetch, weight=weight)
        except CannotLowerError as error:
            self._lowered[node] = Unreadable(str(error))

    def _scalar(self, example: Any, fetch: host.Fetch) -> int | Size | Value:
        if example.node.expr.is_Integer:
            return int(example.node.expr)
        if self.symbols.is_polynomial(example) and (size := self.symbols.size(example)):
            return size
        kind = example.node.pytype
        return self._add_scalar_input(our_dtype(OF_SCALAR[kind]), host.ScalarTensor(fetch, kind))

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
        is_readable = isinstance(value, torch.Tensor) and value.is_cpu and value.dtype in OURS
        return is_literal(node) and is_readable and value.numel() <= _LARGEST_LITERAL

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
                return self.symbols.evaluated(it)
            if (measured := self.symbols.size(it)) is None:
                raise CannotLowerError(f"a view's size {it} is only known at run time")
            return scalar(measured)

        if not isinstance(item, Node):
            return host.Constant(item)
        if item in self._given:
            # As an operand, the input is not overwritten by a kernel before Python has read it.
            if item in self._updated and isinstance(self._lowered[self._updated[item]], Value):
                operands.append(self._lowered[self._updated[item]])
            return self._given[item]
        if item in self._externs:
            return host.nested(self._lowered[item], handed_over)
        example = example_of(item)
        if not isinstance(example, torch.Tensor):
            return scalar(self._lowered[item])

        def reinterpreted(base: host.Fetch, offset: Any) -> host.Fetch:
            layout = (example.shape, example.stride(), offset)
            shape, strides, start = (host.nested(it, size) for it in layout)
            dtype = str(example.dtype).removeprefix("torch.")
            return host.Reinterpreted(
                base, shape, strides, start, dtype, example.is_conj(), example.is_neg()
            )

        base = self.base_of(item)
        if is_reinterpreted(example, example_of(base)):
            own, its = (it.storage_offset() * it.itemsize for it in (example, example_of(base)))
            return reinterpreted(self._fetch(base, operands), own - its)
        if base is not item and keeps_alias(item):
            offset = example.storage_offset() - example_of(base).storage_offset()
            layout = (example.shape, example.stride(), offset)
            shape, strides, start = (host.nested(it, size) for it in layout)
            return host.Alias(self._fetch(base, operands), shape, strides, start, relative=True)
        if item not in self._held and (content := self._lowered[item]) is not None:
            value = content.stacked(-1) if isinstance(content, Complex) else content
            self._held[item] = _core.copy(value, self.layout_of(example)[1])
        fetch = handed_over(self._held.get(item))
        fetch = reinterpreted(fetch, 0) if example.is_complex() else fetch
        needs_copy_to_cpu = self.gpu is not None and example.is_cpu and item in self._held
        return host.OnCpu(fetch) if needs_copy_to_cpu else fetch
