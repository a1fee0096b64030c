"""Lifts the tensors that a traced function closes over into inputs of its graph."""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from tilestitch._core import UserError
from tilestitch._mesh import ShardedTensor


class CaptureLifter(TorchFunctionMode):
    """Replaces each such tensor by a fake one, so that tracing never touches the real one."""

    def __init__(self, fakes: FakeTensorMode) -> None:
        super().__init__()
        self._fakes = fakes
        #: By the id of the real tensor. The caller adds those of the arguments.
        self.by_id: dict[int, torch.Tensor] = {}
        #: Every real tensor that was used, and those of them that became inputs.
        self.used: dict[int, torch.Tensor] = {}
        self.captures: list[torch.Tensor] = []
        self._made: list[weakref.ref[torch.Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # torch.cond traces its branches with Dynamo, which cannot follow this.
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        args, kwargs = pytree.tree_map(self.replace, (args, kwargs or {}))
        if getattr(func, "__self__", None) is torch.Tensor.data and func.__name__ == "__set__":
            args[0].detach().copy_(args[1].detach())
            return None
        result = func(*args, **kwargs)
        made = [it for it in pytree.tree_leaves(result) if isinstance(it, FakeTensor)]
        self._made += map(weakref.ref, made)
        return result

    def replace(self, value: Any) -> Any:
        if isinstance(value, ShardedTensor) or (
            isinstance(value, torch.Tensor) and hasattr(type(value), "device_mesh")
        ):
            raise UserError("a sharded function must take sharded tensors as arguments")
        if type(value) not in (
            torch.Tensor,
            torch.nn.Parameter,
        ) or torch._C._functorch.is_functorch_wrapped_tensor(value):
            return value
        self.used[id(value)] = value
        if id(value) not in self.by_id:
            self.by_id[id(value)] = self._new_input(value)
            self.captures.append(value)
        return self.by_id[id(value)]

    def _new_input(self, real: torch.Tensor) -> torch.Tensor:
        tracer: Any = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableFuncTorch(),
            proxy_tensor.disable_proxy_modes_tracing(),
            self._fakes,
        ):
            fake = torch.empty(
                real.shape, dtype=real.dtype, device="cpu", requires_grad=real.requires_grad
            )
        graph = tracer.graph
        first = next((it for it in graph.nodes if it.op != "placeholder"), None)
        with graph.inserting_before(first or graph._root):
            proxy = tracer.create_proxy("placeholder", f"captured_{len(self.captures)}", (), {})
        proxy_tensor.track_tensor_tree(fake, proxy, constant=None, tracer=tracer)
        return fake

    def expect_nothing_kept(self) -> None:
        """Refuses a function that stores tensors in Python objects: later calls would not."""
        inputs = {id(it) for it in self.by_id.values()}
        if any(it.grad is not None for it in self.by_id.values()):
            raise UserError(
                "the function leaves gradients in .grad: return them, or use and clear them"
            )

        def kept() -> list[torch.Tensor]:
            alive = [ref() for ref in self._made]
            return [it for it in alive if it is not None and id(it) not in inputs]

        if kept():
            gc.collect()
        if kept():
            raise UserError(
                f"the function has stored a new tensor of shape {list(kept()[0].shape)} in a Python"
                " object, where it has no data: return it, or update an older one in place"
            )
