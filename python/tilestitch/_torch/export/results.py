"""The names that a model gives its results."""

import re
from collections.abc import Iterator

from torch.utils._pytree import TreeSpec


def _keys_of(spec: TreeSpec) -> list[str] | None:
    """What a container calls its items. Each kind keeps that in another place."""
    context = spec.context
    places = [
        getattr(context, "_fields", None),  # A namedtuple.
        *(context if isinstance(context, list) and spec.type is not dict else ()),  # A dataclass.
        context,  # A dict, or a ModelOutput.
        getattr(spec.type, "__match_args__", None),  # What torch.max returns.
    ]
    for keys in places:
        if isinstance(keys, list | tuple) and len(keys) == spec.num_children:
            return [str(it) for it in keys]
    return None


def _names(spec: TreeSpec, path: list[str], has_key: bool) -> Iterator[str]:
    if spec.is_leaf():
        yield ".".join(path) if has_key else ""
    keys = _keys_of(spec)
    for i, child in enumerate(spec.children()):
        yield from _names(child, [*path, keys[i] if keys else str(i)], has_key or bool(keys))


def names_of_results(spec: TreeSpec | None) -> list[str]:
    """For each leaf the keys that lead to it, such as "hidden_states.0".

    It is empty where only positions lead there, or where the name could mean another result.
    """
    names = [] if spec is None else list(_names(spec, [], False))
    return ["" if names.count(it) > 1 or re.fullmatch(r"output_\d+", it) else it for it in names]
