"""Translates the nodes of an ATen graph into the IR, by the table of rules."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import Graph, Size, Type, Value
from tilestitch._torch import host
from tilestitch._torch.aliasing import base_of
from tilestitch._torch.rules import Call, CannotLowerError, find_rule, our_dtype
from tilestitch._torch.symbols import SYMBOLIC, Symbols

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = torch.__path__[0] + "/"


@dataclass(frozen=True)
class Unreadable:
    """Something that kernels cannot read."""

    reason: str
    #: How it travels from the extern step that made it, if one did.
    value: Value | None = None


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def origin_of(node: Node, prefix: str = "") -> _core.Origin:
    """Its location is the innermost line that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    paths = [path for path, _ in modules.values()]
    scope = re.sub(r"^[LG]\['(\w+)'\]", r"\1", paths[-1]).removeprefix("self.") if paths else ""
    location = ":".join(own[-1]) if own else ""
    return _core.Origin(str(node.target), prefix + node.name, scope, location)


class Importer:
    """By itself it takes only graphs that lower whole, such as the bodies of a cond."""

    def __init__(
        self, module: GraphModule, symbols: Symbols, refusals: Mapping[Node, str], prefix: str = ""
    ) -> None:
        self._module = module
        self._refusals = refusals
        self._prefix = prefix
        self.symbols = symbols
        self.graph = symbols.graph
        self.gpu = _first_gpu(module)
        #: What a rule sees of each node: a Value, a Size, a plain constant, or a list of those.
        self._lowered: dict[Node, Any] = {}

    # --- What rules ask for ---

    def lowered(self, node: Node) -> Any:
        content = self._lowered[node]
        for leaf in content if isinstance(content, list) else [content]:
            if isinstance(leaf, Unreadable):
                raise CannotLowerError(leaf.reason)
        return content

    def layout_of(self, example: Any) -> tuple[Type, list[Size]]:
        dtype = _dtype_of(example)
        if example.is_cuda and example.device.index != self.gpu:
            raise CannotLowerError(f"it is on {example.device}, and the graph on cuda:{self.gpu}")
        shape, strides = self.symbols.shape(example.shape), self.symbols.shape(example.stride())
        if shape is None or strides is None:
            raise CannotLowerError(f"the shape {list(example.shape)} is only known at run time")
        return Type(dtype, shape), strides

    def base_of(self, node: Node) -> Node:
        return base_of(node, lambda _: True)

    def given(self, node: Node) -> host.Fetch | None:
        """How Python gets the node without asking the program, if it can."""
        return None

    def add_view_of_input(self, node: Node, fetch: host.Fetch) -> Value:
        raise CannotLowerError("it looks at memory outside its operand")

    def assume_offsets(self) -> None:
        """Notes that the inputs must start where in their storage the examples do."""
        raise CannotLowerError("it looks at memory outside its operand")

    def is_updated(self, node: Node) -> bool:
        """Whether it is an input that the program writes to."""
        return False

    def random_key(self) -> Value:
        raise CannotLowerError("it draws random numbers")

    def body(self, call: Node, module: GraphModule, operands: Sequence[Any]) -> tuple[Graph, Any]:
        """A graph that takes the Values among ``operands``, and the results of ``module`` in it."""
        inner = Importer(
            module, self.symbols.nested(), self._refusals, f"{self._prefix}{call.name}."
        )
        placeholders = module.graph.find_nodes(op="placeholder")
        for node, outer in zip(placeholders, operands, strict=True):
            is_value = isinstance(outer, Value)
            inner._lowered[node] = inner.graph.input_for(outer) if is_value else outer
        return inner.graph, map_arg(inner._add_nodes(), inner.lowered)

    # --- The walk ---

    def _add_nodes(self) -> Any:
        """Returns the nodes that the graph returns."""
        *nodes, output = self._module.graph.nodes
        for node in nodes:
            if node.op == "get_attr":
                self._add_attribute(node, operator.attrgetter(str(node.target))(self._module))
            elif node.op != "placeholder":
                self.graph.set_origin(origin_of(node, self._prefix))
                self._add_call(node)
                self.graph.set_origin(None)
        return output.args[0]

    def _add_attribute(self, node: Node, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            _dtype_of(value)
            value = self.graph.constant(value.resolve_neg())
        self._lowered[node] = value

    def _add_call(self, node: Node) -> None:
        source = node.args[0] if node.target is operator.getitem else None
        if isinstance(source, Node) and isinstance(self._lowered[source], list):
            self._lowered[node] = self._lowered[source][node.args[1]]
            return
        try:
            self._lowered[node] = self._lower(node)
        except (CannotLowerError, _core.UserError) as error:
            self._cannot_lower(node, str(error))

    def _cannot_lower(self, node: Node, reason: str) -> None:
        raise CannotLowerError(f"its body has {node.target}: {reason}")

    def _lower(self, node: Node) -> Any:
        example = example_of(node)
        if isinstance(example, SYMBOLIC) and not reads_a_scalar(node) and not may_overflow(node):
            size = self.symbols.size(example)
            if size is not None:
                return size
        rule = find_rule(node.target)
        if node in self._refusals:
            raise CannotLowerError(self._refusals[node])
        is_list = isinstance(example, list | tuple)
        examples = example if is_list else [example]
        for position, each in enumerate(examples):
            if isinstance(each, torch.Tensor) and (
                position == 0 or Call(self, node).uses(position)
            ):
                _dtype_of(each)
        args, kwargs = map_arg((node.args, node.kwargs), self.lowered)
        result = rule(Call(self, node), args, kwargs)
        values = list(result) if isinstance(result, list | tuple) else [result]
        for value, each in zip(values, examples, strict=True):
            if value is not None and isinstance(each, torch.Tensor):
                kind = self.layout_of(each)[0]
                if not value.type.same_as(kind):
                    raise CannotLowerError(f"its lowering gives {value.type} instead of {kind}")
        return values if is_list else result


def reads_a_scalar(node: Node) -> bool:
    return node.target is torch.ops.aten._local_scalar_dense.default


def may_overflow(node: Node) -> bool:
    """Python's integers have no limit, and a product of two from the data can pass ours."""
    is_product = node.target is operator.mul and all(isinstance(it, Node) for it in node.args)
    factors = [example_of(it) for it in node.all_input_nodes]
    return (is_product or node.target is operator.pow) and all(map(free_unbacked_symbols, factors))


def _first_gpu(module: GraphModule) -> int | None:
    examples = pytree.tree_leaves([example_of(node) for node in module.graph.nodes])
    gpus = (it.device.index for it in examples if isinstance(it, torch.Tensor) and it.is_cuda)
    return next(gpus, None)


def _dtype_of(example: Any) -> _core.DType:
    if not isinstance(example, torch.Tensor):
        raise CannotLowerError(f"a {type(example).__name__} is only known at run time")
    if (
        not (example.is_cpu or example.is_cuda)
        or example.layout != torch.strided
        or example.is_nested
    ):
        raise CannotLowerError("only dense tensors on the CPU or on CUDA are supported")
    return our_dtype(example.dtype)
