"""What a rule may ask about the graph that is being imported."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._core import Size, Type, Value
from tilestitch._torch.common import host
from tilestitch._torch.common.aliasing import base_of
from tilestitch._torch.common.dtypes import our_dtype
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.symbolic.symbols import Symbols
from tilestitch._torch.symbolic.unification import conformed


@dataclass(frozen=True)
class Unreadable:
    """Something that kernels cannot read."""

    reason: str
    #: How it travels from the extern step that made it, if one did.
    value: Value | None = None


class Context(ABC):
    """The importers derive from it. Its own answers are those for a graph that takes no tensors
    from Python, such as the body of a cond."""

    def __init__(self, symbols: Symbols, gpu: int | None) -> None:
        self.symbols = symbols
        self.graph = symbols.graph
        self.gpu = gpu
        #: Whether a rule may leave to PyTorch what it would lower badly.
        self.may_fall_back = False
        #: What a rule sees of each node: a Value, a Size, a plain constant, or a list of those.
        self._lowered: dict[Node, Any] = {}
        self._seed: Value | None = None
        self._streams = 0

    def lowered(self, node: Node) -> Any:
        content = self._lowered[node]
        for leaf in content if isinstance(content, list) else [content]:
            if isinstance(leaf, Unreadable):
                raise CannotLowerError(leaf.reason)
        return content

    def type_of(self, example: Any) -> Type:
        readable_dtype(example)
        return self.type_of_parts(example)

    def type_of_parts(self, example: Any) -> Type:
        """Of a real tensor, or of either part of a complex one."""
        dtype = dtype_of_parts(example)
        if example.is_cuda and example.device.index != self.gpu:
            raise CannotLowerError(f"it is on {example.device}, and the graph on cuda:{self.gpu}")
        if (shape := self.symbols.shape(example.shape)) is None:
            raise CannotLowerError(f"the shape {list(example.shape)} is only known at run time")
        return Type(dtype, shape)

    def layout_of(self, example: Any) -> tuple[Type, list[Size]]:
        """A complex tensor has its parts along a further axis."""
        kind = self.type_of_parts(example)
        if (strides := self.symbols.shape(example.stride())) is None:
            raise CannotLowerError(f"the strides {example.stride()} are only known at run time")
        if not example.is_complex():
            return kind, strides
        parts = Type(dtype_of_parts(example), [*kind.shape, 2])
        return parts, [*(it * 2 for it in strides), Size(1)]

    def conformed(self, x: Value, shape: Sequence[Size]) -> Value:
        """``x`` with exactly these sizes, which PyTorch knows to equal its own."""
        return conformed(self.symbols, x, shape)

    def written_over(self, source: Value, target: Value) -> Value:
        """What ``target`` holds once ``source`` is copied into it."""
        last = target.shape[target.rank - source.rank :]
        shape = [a if a.same_as(Size(1)) else b for a, b in zip(source.shape, last, strict=False)]
        source = self.conformed(source, shape)
        return _core.expand(_core.cast(source, target.dtype), target.shape)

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
        """Each call gives the key of another stream of random numbers."""
        if self._seed is None:
            self._seed = self._add_seed()
        self._streams += 1
        return _core.random_key(self._seed, self._streams)

    def _add_seed(self) -> Value:
        raise CannotLowerError("it draws random numbers")

    @abstractmethod
    def body(
        self, call: Node, module: GraphModule, operands: Sequence[Any]
    ) -> tuple["Context", Any]:
        """Imports ``module`` into a new graph, which takes the Values among ``operands``.

        Returns the context of that graph, and the module's results.
        """


def readable_dtype(example: Any) -> _core.DType:
    dtype_of_parts(example)
    return our_dtype(example.dtype)


def dtype_of_parts(example: Any) -> _core.DType:
    if not isinstance(example, torch.Tensor):
        raise CannotLowerError(f"a {type(example).__name__} is only known at run time")
    if (
        not (example.is_cpu or example.is_cuda)
        or example.layout != torch.strided
        or example.is_nested
    ):
        raise CannotLowerError("only dense tensors on the CPU or on CUDA are supported")
    return our_dtype(example.dtype.to_real())
