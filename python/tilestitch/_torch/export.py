"""Translates what ``torch.export`` captures into graphs that need no PyTorch."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import Node

from tilestitch import _core
from tilestitch._core import DType, Size, Type, Value
from tilestitch._torch.decompositions import decompositions
from tilestitch._torch.export_sizes import ExportedSizes
from tilestitch._torch.importer import Importer, Unreadable, example_of, origin_of
from tilestitch._torch.rules import CannotLowerError, has_rule

_UPDATES = {
    OutputKind.BUFFER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
    OutputKind.PARAMETER_MUTATION,
}


def save(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, path: Any) -> None:
    if isinstance(module, Mapping | ExportedProgram):
        if args or kwargs or dynamic_shapes:
            raise _core.UserError("an exported program has its examples and its sizes already")
        programs = module if isinstance(module, Mapping) else {"main": module}
        exporters = {
            name: _Exporter(_expect_exported(name, it), None) for name, it in programs.items()
        }
    elif isinstance(module, torch.nn.Module):
        args = (args,) if isinstance(args, torch.Tensor) else tuple(args or ())
        with torch.no_grad():
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        exporters = {"main": _Exporter(program, dynamic_shapes)}
    else:
        kind = type(module).__name__
        raise _core.UserError(f"export takes a module or an exported program, not a {kind}")
    _core.save(path, [(name, it.graph, it.held) for name, it in exporters.items()])


def _expect_exported(name: str, program: Any) -> ExportedProgram:
    if not isinstance(program, ExportedProgram):
        raise _core.UserError(f"the entry point '{name}' must be what torch.export.export returns")
    return program


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions().materialize()
    kept = {op: it for op, it in table.items() if not has_rule(op)}
    with torch.no_grad():
        return program.run_decompositions({**kept, **decompositions()})


def _updated_inputs(program: ExportedProgram) -> dict[int, Node]:
    """By the position of an output, the input whose new value it is."""
    signature = program.graph_signature
    specs = zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True)
    inputs = {(it.kind == InputKind.USER_INPUT, it.target or node.name): node for node, it in specs}
    return {
        position: inputs[it.kind == OutputKind.USER_INPUT_MUTATION, str(it.target)]
        for position, it in enumerate(signature.output_specs)
        if it.kind in _UPDATES
    }


class _Exporter(Importer):
    def __init__(self, captured: ExportedProgram, dynamic_shapes: Any) -> None:
        self._program = _decomposed(captured)
        self._sizes = ExportedSizes(self._program, captured, dynamic_shapes)
        super().__init__(self._program.graph_module, self._sizes.symbols, {})
        #: By position among the inputs, the weights and the state.
        self.held: dict[int, torch.Tensor] = {}
        self._input_count = 0
        self._updated = _updated_inputs(self._program)
        self._refused: list[str] = []
        self._seed: Value | None = None
        self._streams = 0
        self._translate()

    def _translate(self) -> None:
        signature = self._program.graph_signature
        placeholders = self._module.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, signature.input_specs, strict=True):
            try:
                self._lowered[node] = self._add_input(node, spec)
            except CannotLowerError as error:
                self._refused.append(f"the input '{spec.target or node.name}': {error}")
                self._lowered[node] = Unreadable("")
        outputs = self._add_nodes()
        if self._refused:
            listed = "\n  ".join(self._refused)
            raise _core.UserError(
                f"a saved program runs without PyTorch, which these need:\n  {listed}"
            )
        for position, (item, spec) in enumerate(zip(outputs, signature.output_specs, strict=True)):
            content = self._lowered[item] if isinstance(item, Node) else item
            if position in self._updated:
                target = self._lowered[self._updated[position]]
                _core.update(target, _core.expand(_core.cast(content, target.dtype), target.shape))
            elif spec.kind == OutputKind.USER_OUTPUT and content is not None:
                self.graph.add_output(self._as_value(content))
        self._sizes.add_guards()

    def _add_input(self, node: Node, spec: InputSpec) -> Any:
        example = example_of(node)
        if spec.kind == InputKind.TOKEN:
            return Unreadable("it has side effects")
        if spec.kind != InputKind.USER_INPUT:
            return self._add_held(node, str(spec.target))
        if isinstance(example, torch.Tensor):
            return self._named_input(node.name, self.layout_of(example)[0])
        example = getattr(spec.arg, "value", example)
        if isinstance(example, bool) or not isinstance(example, int | torch.SymInt):
            return example  # The graph holds for this one value, and does not read it.
        size = self.symbols.size(example)
        assert size is not None
        self._named_input(node.name, Type(DType.i64, []), size=size)
        return size

    def _add_held(self, node: Node, name: str) -> Value | None:
        if not node.users and not self.is_updated(node):
            return None
        kind = self.layout_of(example_of(node))[0]
        known = (
            self._program.state_dict
            if name in self._program.state_dict
            else self._program.constants
        )
        tensor = known[name]
        if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            raise CannotLowerError("it has no data")
        self.held[self._input_count] = tensor.detach().resolve_neg()
        return self._named_input(name, kind)

    def _named_input(self, name: str, kind: Type, **marks: Size) -> Value:
        self._input_count += 1
        return self.graph.named_input(kind, {"name": name, **marks})

    def _as_value(self, content: Any) -> Value:
        if isinstance(content, Value):
            return content
        if isinstance(content, Size):
            return self.graph.size_value(content)
        if not isinstance(content, int | float):
            raise _core.UserError(f"a saved program cannot return a {type(content).__name__}")
        dtypes = {bool: DType.bool, int: DType.i64, float: DType.f64}
        return self.graph.literal(content, dtypes[type(content)])

    def is_updated(self, node: Node) -> bool:
        return node in self._updated.values()

    def random_key(self) -> Value:
        if self._seed is None:
            self._seed = self._named_input("random_seed", Type(DType.i64, []), seed=Size(1))
        self._streams += 1
        return _core.random_key(self._seed, self._streams)

    def _cannot_lower(self, node: Node, reason: str) -> None:
        """It goes on, to name them all. One that only follows from another has no reason."""
        if reason and node.target is not operator.getitem:
            origin = origin_of(node)
            place = f" at {origin.location}" if origin.location else ""
            self._refused.append(f"{node.target}{place}: {reason}")
        self._lowered[node] = Unreadable("")
