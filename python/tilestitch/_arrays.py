"""What callers pass, as the extension takes it."""

import copyreg
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from tilestitch import _core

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
        if not (value.is_cpu or value.is_cuda):
            return value  # It is refused later, by its name.
    if hasattr(value, "__dlpack__"):
        is_on_gpu = value.__dlpack_device__()[0] == _CUDA
        return _OnDefaultStream(value) if is_on_gpu else value
    import numpy as np  # noqa: PLC0415 (a torch.compile user should not wait for it)

    return np.asarray(value) if isinstance(value, int | np.generic) else value


def why_refused(value: Any) -> str:
    """The rest of a sentence about a value that gave no array: the cause, and what to do."""
    import numpy as np  # noqa: PLC0415

    if isinstance(value, _OnDefaultStream):
        value = value._array
    if isinstance(value, np.ndarray):
        dtype = value.dtype
        if dtype.kind == "O":
            return "is an array of Python objects; cast it to numbers with astype"
        if dtype.name == "bfloat16":
            return "is a NumPy array of bfloat16, which offers no DLPack; pass a PyTorch tensor"
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            return f"has the dtype {dtype}, which is not supported; cast it with astype"
        if not dtype.isnative:
            return f"is big-endian ('{dtype.str}'); convert it with astype('{dtype.name}')"
        return "has strides that are not whole elements, as a field of records has; pass a copy"
    if hasattr(value, "resolve_neg"):
        if not (value.is_cpu or value.is_cuda):
            return f"is on the device '{value.device}'; pass a tensor on the CPU or a CUDA GPU"
        if value.is_quantized or value.is_nested or str(value.layout) != "torch.strided":
            return "is a sparse, nested or quantised tensor; pass a dense one of plain numbers"
        return (
            f"is a {type(value).__name__} of {value.dtype} that offers no DLPack; pass a plain one"
        )
    if value is None:
        return "is None, but must be an array; what was None at export is no argument"
    if isinstance(value, Mapping):
        return "is a mapping, but must be an array; pass it with **, or in the order of the inputs"
    return f"is a {type(value).__name__}, not an array; make one with numpy.asarray(value, dtype)"


def _array_from_parts(parts: Any) -> Any:
    return _core.array_from_parts(parts)


# Results and state that NumPy cannot hold (bf16, or on a GPU) are pickled and copied like the rest.
_BF16, _HOST = 7, -1
copyreg.pickle(
    type(_array_from_parts((_BF16, [0], b"", _HOST))),
    lambda array: (_array_from_parts, (_core.parts_of_array(array),)),
)


def option_texts(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in options.items() if value is not None}
