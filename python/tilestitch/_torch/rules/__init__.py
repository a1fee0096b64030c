"""How each ATen operator becomes IR. Importing a module here registers its rules."""

from tilestitch._torch.rules import (  # noqa: F401
    control,
    elementwise,
    experts,
    factories,
    indexing,
    neural,
    quantized,
    random,
    recurrent,
    reductions,
    scalars,
    selection,
    sharding,
    views,
    windows,
)
from tilestitch._torch.rules.registry import Call, find_rule, has_rule

__all__ = ["Call", "find_rule", "has_rule"]
