"""The options that steer which operators are compiled."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch._guards import CompileContext
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.importing.translation import translate
from tilestitch._torch.rules import has_rule


def may_recompile(settings: _core.Settings) -> bool:
    """Whether we may make Dynamo recompile. Past its limit it runs the function eagerly, so we use
    only the first quarter of that, and leave the rest for its own guards."""
    if not settings.allows_fallback:
        return True
    current = CompileContext.current_compile_id()
    earlier = None if current is None else current.frame_compile_id
    return earlier is not None and earlier < torch._dynamo.config.recompile_limit // 4


@dataclass(frozen=True)
class Lowering:
    lower_operator: Callable[[Node], bool] | None = None
    lower_subgraph: Callable[[list[Node]], bool] | None = None
    dumper: Callable[[str], str] | None = None

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Lowering":
        given = {it.name: options.pop(it.name, None) for it in fields(cls)}
        for name, value in given.items():
            if value is not None and not callable(value):
                raise _core.UserError(f"the option '{name}' must be a function, not {value!r}")
        return cls(**given)

    @property
    def has_predicates(self) -> bool:
        return self.lower_operator is not None or self.lower_subgraph is not None

    def label(self, text: str) -> str:
        assert self.dumper is not None
        label = self.dumper(text)
        return "subgraph" if label is None else str(label)

    def translate(
        self, module: GraphModule, weights: Collection[int], settings: _core.Settings
    ) -> Translation:
        min_ops = settings.min_ops
        refusals = dict.fromkeys(self._refused_nodes(module), _core.REFUSED_BY_USER)
        nodes = {node.name: node for node in module.graph.nodes}
        verdicts: dict[tuple[str, ...], bool] = {}

        def accepts(origins: Sequence[_core.Origin]) -> bool:
            names = tuple(origin.name for origin in origins)
            if self.lower_subgraph is not None and names not in verdicts:
                verdicts[names] = bool(self.lower_subgraph([nodes[name] for name in names]))
            return verdicts.get(names, True)

        while True:
            translation = translate(
                module, weights, refusals, may_recompile(settings), settings.allows_fallback
            )
            if self.lower_subgraph is None and min_ops <= 1:
                return translation
            found = _core.refuse_subgraphs(translation.graph, min_ops, accepts)
            more = {nodes[name]: why for name, why in found.items() if nodes[name] not in refusals}
            if not more:
                return translation
            refusals |= more

    def _refused_nodes(self, module: GraphModule) -> Iterator[Node]:
        if self.lower_operator is None:
            return
        for graph in [it.graph for it in module.modules() if isinstance(it, GraphModule)]:
            yield from (n for n in graph.nodes if has_rule(n.target) and not self.lower_operator(n))
