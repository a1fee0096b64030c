"""How each ATen operator becomes IR. Importing a module here registers its rules."""

from tilestitch._torch.rules import (  # noqa: F401
    antialiasing,
    attention,
    bags,
    bits,
    complex,
    control,
    ctc,
    elementwise,
    experts,
    factories,
    flex,
    indexing,
    neural,
    ordering,
    quantized,
    random,
    recurrent,
    reductions,
    scalars,
    selection,
    sharding,
    special,
    views,
    windows,
)
from tilestitch._torch.rules.registry import Call, find_rule, has_rule

__all__ = ["Call", "find_rule", "has_rule"]
