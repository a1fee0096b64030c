"""What callers pass, as the extension takes it."""

from collections.abc import Mapping
from typing import Any


def as_array(value: Any) -> Any:
    if hasattr(value, "resolve_neg"):  # DLPack knows nothing of PyTorch's gradients and lazy signs.
        return value.detach().resolve_neg()
    if hasattr(value, "__dlpack__"):
        return value
    import numpy as np  # noqa: PLC0415 (a torch.compile user should not wait for it)

    return np.asarray(value) if isinstance(value, int | np.generic) else value


def option_texts(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in options.items() if value is not None}
