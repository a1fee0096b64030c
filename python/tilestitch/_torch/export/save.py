"""Translates what ``torch.export`` captures into graphs that need no PyTorch."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import DType, Type, Value
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.export.guards import stored_guards
from tilestitch._torch.export.results import names_of_results
from tilestitch._torch.export.sizes import DimNames, ExportedSizes, named_dims
from tilestitch._torch.export.ties import tensors_of, untied
from tilestitch._torch.importing.corrections import correct_interpolation
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.importing.importer import example_of
from tilestitch._torch.importing.recurrent import recurrences_as_loops
from tilestitch._torch.importing.standalone import StandaloneImporter
from tilestitch._torch.rules import has_rule
from tilestitch._torch.rules.context import Unreadable

_UPDATES = {
    OutputKind.BUFFER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
    OutputKind.PARAMETER_MUTATION,
}


@recurrences_as_loops()
def save(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, path: Any) -> None:
    if isinstance(module, Mapping | ExportedProgram):
        if args or kwargs or dynamic_shapes:
            raise _core.UserError("an exported program has its examples and its sizes already")
        programs = module if isinstance(module, Mapping) else {"main": module}
        entries = {name: _Exporter(_expect_exported(name, it), {}) for name, it in programs.items()}
    elif isinstance(module, torch.nn.Module):
        args, kwargs = _distinct_examples(args, kwargs)
        with torch.no_grad():
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        entries = {"main": _Exporter(program, named_dims(module, args, kwargs, dynamic_shapes))}
    else:
        kind = type(module).__name__
        raise _core.UserError(f"export takes a module or an exported program, not a {kind}")
    _share_by_name(entries.values())
    _core.save(path, [(name, it.graph, dict(it.held.values())) for name, it in entries.items()])


def _distinct_examples(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """PyTorch would take one tensor that is given twice for one input."""
    if not isinstance(args, torch.Tensor | tuple | list | None):
        kind = type(args).__name__
        raise _core.UserError(
            f"example_args must be a tuple, not a {kind}; see also example_kwargs"
        )
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args or ())
    copies = pytree.tree_map_only(
        torch.Tensor, lambda it: it.detach().clone(), (args, kwargs or {})
    )
    return copies[0], dict(copies[1])


def _share_by_name(entries: Collection["_Exporter"]) -> None:
    """Has entry points share equal tensors of one name, which torch.export.load has copied."""
    firsts: dict[str, torch.Tensor] = {}
    state = {name for entry in entries for name in entry.state}
    for entry in entries:
        for name, (position, tensor) in entry.held.items():
            first = firsts.setdefault(name, tensor)
            is_alike = first.dtype == tensor.dtype and first.shape == tensor.shape
            if is_alike and (
                first.is_set_to(tensor)
                or torch.allclose(first, tensor, rtol=0, atol=0, equal_nan=True)
            ):
                entry.held[name] = (position, first)
            elif name in state:
                raise _core.UserError(f"the entry points have different tensors named '{name}'")


def _expect_exported(name: str, program: Any) -> ExportedProgram:
    if not isinstance(program, ExportedProgram):
        raise _core.UserError(f"the entry point '{name}' must be what torch.export.export returns")
    return program


@correct_interpolation()
def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions().materialize()
    kept = {op: it for op, it in table.items() if not has_rule(op)}
    program = untied(program)
    # Tracing the guards would reduce an "or" to the example's case. stored_guards reads them.
    program._guards_code = []
    with torch.no_grad():
        decomposed: ExportedProgram = program.run_decompositions({**kept, **decompositions()})
    return decomposed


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


class _Exporter(StandaloneImporter):
    def __init__(self, captured: ExportedProgram, names: DimNames) -> None:
        self._program = _decomposed(captured)
        self._tensors = tensors_of(self._program) | tensors_of(captured)
        self._sizes = ExportedSizes(self._program, names)
        self._stored_guards = stored_guards(captured, self._program)
        updates = _updated_inputs(self._program)
        super().__init__(self._program.graph_module, self._sizes, updates.values())
        #: By name, the weights and the state, with their positions among the inputs.
        self.held: dict[str, tuple[int, torch.Tensor]] = {}
        self.state: set[str] = set()

        signature = self._program.graph_signature
        specs = dict(zip(self.placeholders, signature.input_specs, strict=True))
        outputs = self.add_all(lambda node: self._add_input(node, specs[node]), "a saved program")
        result_names = iter(names_of_results(captured.call_spec.out_spec))
        for position, (item, spec) in enumerate(zip(outputs, signature.output_specs, strict=True)):
            if position in updates:
                self.add_update(updates[position], item)
            elif spec.kind == OutputKind.USER_OUTPUT:
                name = next(result_names, "")
                if item is not None:
                    self.add_output(item, name)

    def _add_preconditions(self) -> None:
        self._sizes.add_guards(self._stored_guards)

    def _add_input(self, node: Node, spec: InputSpec) -> Any:
        example = example_of(node)
        if spec.kind == InputKind.TOKEN:
            return Unreadable("it has side effects")
        if spec.kind != InputKind.USER_INPUT:
            return self._add_held(node, str(spec.target))
        if isinstance(example, torch.Tensor):
            return self.named_input(node.name, self.type_of(example))
        example = getattr(spec.arg, "value", example)
        if isinstance(example, bool) or not isinstance(example, int | torch.SymInt):
            return example  # The graph holds for this one value, and does not read it.
        size = self.symbols.size(example)
        assert size is not None
        self.named_input(node.name, Type(DType.i64, []), size=size)
        return size

    def _add_held(self, node: Node, name: str) -> Value | None:
        if self.is_updated(node):
            self.state.add(name)
        elif not node.users:
            return None
        kind = self.type_of(example_of(node))
        tensor = self._tensors[name]
        if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            raise CannotLowerError(f"'{name}' has no data")
        self.held[name] = (self.input_count, tensor.detach().resolve_neg())
        return self.named_input(name, kind)
