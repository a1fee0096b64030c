"""How each ATen operator becomes IR. Importing a module here registers its rules."""

from tilestitch._torch.rules import (
    elementwise,
    factories,
    indexing,
    neural,
    reductions,
    views,
    windows,
)
from tilestitch._torch.rules.registry import Call, CannotLowerError, find_rule, has_rule, our_dtype

__all__ = [
    "Call",
    "CannotLowerError",
    "elementwise",
    "factories",
    "find_rule",
    "has_rule",
    "indexing",
    "neural",
    "our_dtype",
    "reductions",
    "views",
    "windows",
]
