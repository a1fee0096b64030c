"""Traces a function on the global shapes of its arguments, into a graph for every rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.traceback import preserve_node_meta

from tilestitch._core import Size, Value
from tilestitch._torch.decompositions import decompositions
from tilestitch._torch.importer import example_of
from tilestitch._torch.standalone import StandaloneImporter
from tilestitch._torch.symbols import Symbols

aten = torch.ops.aten


@dataclass(frozen=True)
class Slot:
    """One tensor that the function takes."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    requires_grad: bool
    is_weight: bool


def _example(slot: Slot, shapes: ShapeEnv | None) -> torch.Tensor:
    def size_of(axis: int, size: int) -> Any:
        if shapes is None or slot.is_weight or size < 2:
            return size
        source = ConstantSource(f"{slot.name}_{axis}")
        symbol = shapes.create_symbol(size, source, DimDynamic.DUCK)
        return shapes.create_symintnode(symbol, hint=size, source=source)

    shape = [size_of(*it) for it in enumerate(slot.shape)]
    return torch.empty(shape, dtype=slot.dtype, device="cpu").requires_grad_(slot.requires_grad)


def _lift_captures(module: GraphModule) -> list[torch.Tensor]:
    """Makes the tensors that the function closes over its last arguments."""
    captured: dict[int, tuple[torch.Tensor, Node]] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        tensor = getattr(module, str(node.target))
        if not isinstance(tensor, torch.Tensor):
            continue
        if id(tensor) not in captured:
            first = next(it for it in module.graph.nodes if it.op != "placeholder")
            with module.graph.inserting_before(first):
                captured[id(tensor)] = (
                    tensor,
                    module.graph.placeholder(f"captured_{len(captured)}"),
                )
            captured[id(tensor)][1].meta["val"] = example_of(node)
        node.replace_all_uses_with(captured[id(tensor)][1])
        module.graph.erase_node(node)
    return [tensor for tensor, _ in captured.values()]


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
    """Its inputs are the slots, then the captured tensors, and then perhaps a seed."""

    def __init__(self, fn: Callable[..., list[Any]], slots: Sequence[Slot], dynamic: bool) -> None:
        self._shapes = ShapeEnv()
        mode = FakeTensorMode(
            allow_non_fake_inputs=True, shape_env=self._shapes, static_shapes=True
        )
        with mode:
            examples = [_example(it, self._shapes if dynamic else None) for it in slots]
        module = make_fx(fn, decompositions(), "symbolic", True, record_stack_traces=True)(
            *examples
        )
        self.captures = _lift_captures(module)
        module = _without_mutation(module)
        writes = list(module.graph.find_nodes(op="call_function", target=aten.copy_.default))
        updates = {it.args[0]: it.args[1] for it in writes}
        for write in writes:
            write.replace_all_uses_with(write.args[1])
            module.graph.erase_node(write)

        super().__init__(module, Symbols.of_arguments(examples), updates.keys())
        self._slots = dict(zip(self.placeholders, slots, strict=False))
        #: The positions of the inputs that a call writes to.
        self.written = [i for i, node in enumerate(self.placeholders) if node in updates]
        for item in self.add_all(self._add_input, "a sharded function"):
            self.add_output(item)
        for target, source in updates.items():
            self.add_update(target, source)
        sizes = [size for it in examples for size in it.shape]
        self._guards = (
            self._shapes.produce_guards_expression(sizes, ignore_static=False) if dynamic else None
        )

    def _add_input(self, node: Node) -> Value:
        slot = self._slots.get(node)
        marks = {"weight": Size(1)} if slot and slot.is_weight else {}
        return self.named_input(
            slot.name if slot else node.name, self.layout_of(example_of(node))[0], **marks
        )

    def sizes_for(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int] | None:
        """The symbols' values, if the trace holds for these shapes."""
        if self._guards is None:
            return {}
        if not self._shapes.evaluate_guards_expression(
            self._guards, [n for it in shapes for n in it]
        ):
            return None
        shaped = [torch.empty(it, device="meta") for it in shapes]
        return {name: read(shaped) for name, read in self.symbols.sources.items()}
