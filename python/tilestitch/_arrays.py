"""What callers pass, as the extension takes it."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

_CUDA = 2


class _OnDefaultStream:
    """Has the array's library make the default stream, which we use, wait for its own."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        # PyTorch hands over only what is on its current GPU.
        is_torch = hasattr(self._array, "resolve_neg")
        with sys.modules["torch"].cuda.device_of(self._array) if is_torch else nullcontext():
            return self._array.__dlpack__(**{**options, "stream": 1})


def as_array(value: Any) -> Any:
    if hasattr(value, "resolve_neg"):
        # DLPack knows nothing of PyTorch's gradients, lazy signs and zeros without memory.
        value = value.detach().clone() if value._is_zerotensor() else value.detach().resolve_neg()
    if hasattr(value, "__dlpack__"):
        is_on_gpu = value.__dlpack_device__()[0] == _CUDA
        return _OnDefaultStream(value) if is_on_gpu else value
    import numpy as np  # noqa: PLC0415 (a torch.compile user should not wait for it)

    return np.asarray(value) if isinstance(value, int | np.generic) else value


def option_texts(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in options.items() if value is not None}
