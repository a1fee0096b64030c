"""Translates an ATen graph into one that runs without PyTorch."""

import operator
from collections.abc import Callable, Collection
from typing import Any

from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._core import DType, Size, Type, Value
from tilestitch._torch.common.dtypes import OF_SCALAR, OURS
from tilestitch._torch.common.fallbacks import CannotLowerError, Fallback
from tilestitch._torch.importing.importer import Importer, origin_of
from tilestitch._torch.rules.context import Unreadable
from tilestitch._torch.symbolic.symbols import Symbols


class StandaloneImporter(Importer):
    def __init__(self, module: GraphModule, symbols: Symbols, updated: Collection[Node]) -> None:
        super().__init__(module, symbols, {})
        self.placeholders = list(module.graph.find_nodes(op="placeholder"))
        self.input_count = 0
        self._updated = updated
        self._refused: list[Fallback] = []

    def add_all(self, add_input: Callable[[Node], Any], what: str) -> Any:
        """Returns the nodes that the graph returns, or names every operator that needs PyTorch."""
        for node in self.placeholders:
            try:
                self._lowered[node] = add_input(node)
            except CannotLowerError as error:
                self._cannot_lower(node, str(error))
        self._add_preconditions()
        outputs = self._add_nodes()
        if self._refused:
            listed = "\n  ".join(map(str, self._refused))
            raise _core.UserError(f"{what} runs without PyTorch, which these need:\n  {listed}")
        return outputs

    def _add_preconditions(self) -> None:
        """Adds what a call must pass before it does anything."""

    def named_input(self, name: str, kind: Type, **marks: Size) -> Value:
        self.input_count += 1
        return self.graph.named_input(kind, {"name": name, **marks})

    def add_update(self, target: Node, source: Node) -> None:
        old = self._lowered[target]
        _core.update(old, self.written_over(self._lowered[source], old))

    def add_output(self, item: Any, name: str = "") -> None:
        content = self._lowered[item] if isinstance(item, Node) else item
        if isinstance(content, Size):
            content = self.graph.size_value(content)
        elif type(content) in OF_SCALAR:
            content = self.graph.literal(content, OURS[OF_SCALAR[type(content)]])
        if not isinstance(content, Value):
            raise _core.UserError(f"a {type(content).__name__} cannot be a result")
        self.graph.add_output(_core.named_output(content, name) if name else content)

    def is_updated(self, node: Node) -> bool:
        return node in self._updated

    def _add_seed(self) -> Value:
        return self.named_input("random_seed", Type(DType.i64, []), seed=Size(1))

    def _add_attribute(self, node: Node, value: Any) -> None:
        try:
            if isinstance(value, FakeTensor):
                raise CannotLowerError(
                    "it is a tensor without data, which an earlier trace has left"
                )
            super()._add_attribute(node, value)
        except CannotLowerError as error:
            self._cannot_lower(node, str(error))

    def _cannot_lower(self, node: Node, reason: str) -> None:
        """Notes the operator and goes on, so that the error can name them all. The reason is empty
        for one that fails only because an earlier one did."""
        if reason and node.target is not operator.getitem:
            self._refused.append(Fallback(str(node.target), reason, origin_of(node).location))
        self._lowered[node] = Unreadable("")
