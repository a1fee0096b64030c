"""What a trace assumes of a graph's symbols, so that another process can assume the same."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree as pytree

from tilestitch._torch.symbolic.formulas import SYMBOLIC


class Assumptions:
    """It is made before AOTAutograd traces the graph, which may add to Dynamo's guards."""

    def __init__(self, module: GraphModule, arguments: Sequence[Any]) -> None:
        self._integers: list[Any] = [it for it in arguments if isinstance(it, torch.SymInt)]
        self.has_symbols = bool(self._integers)
        if self.has_symbols:
            self._environment = self._integers[0].node.shape_env
            self._old_guards = len(self._environment.guards)
        inputs = module.graph.find_nodes(op="placeholder")
        self._inputs = [it.meta.get("example_value") for it in inputs]
        examples = pytree.tree_leaves([it.meta.get("example_value") for it in module.graph.nodes])
        used = free_symbols([it for it in examples if isinstance(it, (torch.Tensor, *SYMBOLIC))])
        given = {it.node.expr for it in self._integers if it.node.hint is not None}
        #: Whether every symbol is an argument. Only those can be named in another process.
        self.are_complete = all(it in given for it in used)

    def before(self) -> list[str]:
        """What the trace starts from, for a key."""
        if not self.has_symbols:
            return []
        known = self._environment
        tensors = [it for it in self._inputs if isinstance(it, torch.Tensor)]
        facts = [
            *[(it.shape, it.stride(), it.storage_offset()) for it in tensors],
            *[guard.expr for guard in known.guards],
            *known.var_to_range.items(),
            *known.replacements.items(),
            _config.backed_size_oblivious,
        ]
        return [*map(str, facts)]

    def added(self) -> str | None:
        """After the trace, a condition on the integer arguments that includes its guards."""
        if not self.has_symbols:
            return None
        condition: str | None = self._environment.produce_guards_expression(
            self._integers, guards=self._environment.guards[self._old_guards :], ignore_static=False
        )
        return condition

    def adopt(self, condition: str | None) -> bool:
        """Whether such a condition holds. Evaluating it adds its guards to Dynamo's."""
        return condition is None or bool(
            self._environment.evaluate_guards_expression(condition, self._integers)
        )
