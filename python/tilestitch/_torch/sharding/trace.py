"""Traces a function on the global shapes of its arguments, into a graph for every rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv
from torch.fx.traceback import preserve_node_meta

from tilestitch._core import Size, UserError, Value
from tilestitch._torch.common.aliasing import is_literal
from tilestitch._torch.importing.corrections import correct_interpolation
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.importing.importer import example_of
from tilestitch._torch.importing.standalone import StandaloneImporter
from tilestitch._torch.sharding.captures import CaptureLifter
from tilestitch._torch.symbolic.symbols import Symbols

aten = torch.ops.aten


@dataclass(frozen=True)
class Slot:
    """One tensor that the function takes."""

    name: str
    #: Whole or sharded. Only its type and its identity count.
    given: Any
    dtype: torch.dtype
    is_weight: bool


def _example(slot: Slot, shapes: ShapeEnv | None) -> torch.Tensor:
    def size_of(axis: int, size: int) -> Any:
        if shapes is None or slot.is_weight or size < 2:
            return size
        source = ConstantSource(f"{slot.name}_{axis}")
        symbol = shapes.create_symbol(size, source, DimDynamic.DUCK)
        return shapes.create_symintnode(symbol, hint=size, source=source)

    shape = [size_of(*it) for it in enumerate(slot.given.shape)]
    return torch.empty(shape, dtype=slot.dtype, device="cpu").requires_grad_(
        slot.given.requires_grad
    )


def _remove_profiler_ranges(module: GraphModule) -> None:
    for node in reversed(module.graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":
            module.graph.erase_node(node)


def _expect_no_baked_tensors(module: GraphModule) -> None:
    """A captured tensor that was not lifted would be a constant, with its present elements."""
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(getattr(module, str(node.target)), torch.Tensor) and not is_literal(node):
            raise UserError(
                "a branch or a loop closes over a tensor from outside the sharded function:"
                " pass a clone of it among the operands"
            )


def _without_mutation(module: GraphModule) -> GraphModule:
    """Only a copy into each updated input remains, at the end."""
    schemas = [getattr(node.target, "_schema", None) for node in module.graph.nodes]
    if not any(it is not None and it.is_mutable for it in schemas):
        return module
    inputs = [example_of(it).detach() for it in module.graph.find_nodes(op="placeholder")]
    functional = torch.func.functionalize(lambda *args: Interpreter(module).run(*args))
    with torch.no_grad(), preserve_node_meta():
        traced: GraphModule = make_fx(functional, decompositions(), "symbolic", True)(*inputs)
    return traced


class ShardedTrace(StandaloneImporter):
    """Its inputs are the arguments, then the captured tensors, and then perhaps a seed."""

    def __init__(self, fn: Callable[..., list[Any]], slots: Sequence[Slot], dynamic: bool) -> None:
        self._shapes = ShapeEnv()
        mode = FakeTensorMode(
            allow_non_fake_inputs=True, shape_env=self._shapes, static_shapes=True
        )
        with mode:
            by_id = {id(it.given): _example(it, self._shapes if dynamic else None) for it in slots}
        examples = [by_id[id(it.given)] for it in slots]
        lifter = CaptureLifter(mode)

        def traced(*inputs: torch.Tensor) -> list[Any]:
            lifter.by_id |= {id(it.given): fake for it, fake in zip(slots, inputs, strict=True)}
            with lifter, correct_interpolation():
                return [*map(lifter.replace, fn(*inputs))]

        try:
            module = make_fx(traced, decompositions(), "symbolic", True, record_stack_traces=True)(
                *examples
            )
        except GuardOnDataDependentSymNode as error:
            raise UserError(
                "the function's path depends on the values in a tensor: use torch.cond"
            ) from error
        lifter.expect_nothing_kept()
        self.captures = lifter.captures
        self._used = lifter.used
        self._aliases = self._aliases_among([it.given for it in slots])
        _expect_no_baked_tensors(module)
        _remove_profiler_ranges(module)
        module = _without_mutation(module)
        writes = list(module.graph.find_nodes(op="call_function", target=aten.copy_.default))
        updates = {it.args[0]: it.args[1] for it in writes}
        for write in writes:
            write.replace_all_uses_with(write.args[1])
            module.graph.erase_node(write)

        super().__init__(module, Symbols.of_arguments(module, examples), updates.keys())
        self._weights = {
            node for node, it in zip(self.placeholders, slots, strict=False) if it.is_weight
        }
        self._names = dict(zip(self.placeholders, [it.name for it in slots], strict=False))
        #: The positions of the inputs that a call writes to.
        self.written = [i for i, node in enumerate(self.placeholders) if node in updates]
        for item in self.add_all(self._add_input, "a sharded function"):
            self.add_output(item)
        for target, source in updates.items():
            self.add_update(target, source)
        sizes: list[Any] = [size for it in examples for size in it.shape]
        self._guards = (
            self._shapes.produce_guards_expression(sizes, ignore_static=False) if dynamic else None
        )

    def _add_input(self, node: Node) -> Value:
        marks = {"weight": Size(1)} if node in self._weights else {}
        return self.named_input(
            self._names.get(node, node.name), self.layout_of(example_of(node))[0], **marks
        )

    def _aliases_among(self, tensors: Sequence[Any]) -> list[int]:
        """A number for each tensor, equal for those that are the same object, and negative for a
        captured one. A trace holds for only one such pattern, as gradients depend on it."""
        firsts = {key: -key for key in self._used}
        return [firsts.setdefault(id(it), position) for position, it in enumerate(tensors)]

    def sizes_for(self, tensors: Sequence[Any]) -> dict[str, int] | None:
        """The symbols' values, if the trace holds for these arguments."""
        if self._aliases_among(tensors) != self._aliases:
            return None
        if self._guards is None:
            return {}
        shapes = [it.shape for it in tensors]
        if not self._shapes.evaluate_guards_expression(
            self._guards, [n for it in shapes for n in it]
        ):
            return None
        shaped = [torch.empty(it, device="meta") for it in shapes]
        return {name: read(shaped) for name, read in self.symbols.sources.items()}
