"""The operator behind ``tilestitch.constrain``."""

from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import Value
from tilestitch._torch.rules.registry import Call, rule


def _copy(x: torch.Tensor, _: str) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _backward(_: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
    return gradient, None


_library = torch.library.Library("tilestitch", "DEF")
_library.define("constrain(Tensor x, str placements) -> Tensor")
_library.impl("constrain", _copy, "CompositeExplicitAutograd")
torch.library.register_autograd("tilestitch::constrain", _backward, lib=_library)
constrain = torch.ops.tilestitch.constrain.default


@rule(constrain)
def _constrain(_: Call, x: Value, placements: str) -> Value:
    return _core.constrain(x, placements)
