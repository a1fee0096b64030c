"""What a contender is given to run."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

Tensors = tuple[Tensor, ...]
Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Workload:
    module: nn.Module
    #: Draws new inputs each time.
    draw: Callable[[], Tensors]
    #: Then the module gives a loss, and a call also computes its gradients.
    trains: bool = False

    def call(self, function: Function, inputs: Tensors) -> Tensors:
        """`function` is the module, or what a contender has made of it."""
        result = function(*inputs)
        if not self.trains:
            return (result,)
        return (result.detach(), *torch.autograd.grad(result, list(self.module.parameters())))

    def in_float32(self) -> "Workload":
        return replace(self, module=copy.deepcopy(self.module).float())


def cast(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    return tuple(it.to(dtype) if it.is_floating_point() else it for it in tensors)


def normal(*shapes: tuple[int, ...]) -> Callable[[], Tensors]:
    return lambda: tuple(torch.randn(shape) for shape in shapes)


@torch.no_grad()
def randomized(module: nn.Module) -> nn.Module:
    """Gives every weight a say in the result, so that the check notices one that is ignored."""
    for part in module.modules():
        if isinstance(part, nn.Conv2d):
            nn.init.kaiming_normal_(part.weight)  # By default the image fades in a few layers.
        elif isinstance(part, nn.Embedding):
            part.weight.normal_(std=0.05)
        elif isinstance(part, nn.LayerNorm | nn.RMSNorm | nn.BatchNorm2d):
            for vector in (*part.parameters(), *part.buffers()):
                if vector.is_floating_point():
                    vector += 0.4 * torch.rand_like(vector) - 0.2
    return module.eval()
