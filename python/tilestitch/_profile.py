"""Where the time of compiled programs goes."""

import sys
from dataclasses import dataclass

from tilestitch import _core


@dataclass(frozen=True)
class KernelTime:
    """One kernel's totals over all its launches in a :class:`Profile`."""

    #: A few words on what the kernel computes.
    name: str
    #: How often it ran.
    launches: int
    #: How long it ran.
    seconds: float
    #: The operations of its matrix products and attention.
    flops: float
    #: The least that it had to read and write.
    bytes: float


def measure_limits() -> _core.Limits:
    """Measures this machine's peak rates, which no kernel can beat.

    The result has ``flops_per_second`` and ``bytes_per_second``. It also has
    ``bf16_flops_per_second`` and ``int8_ops_per_second``, which are 0 without an engine for those.
    """
    torch = sys.modules.get("torch")
    return _core.measure_limits(torch.get_num_threads() if torch else 0)


class Profile:
    """Times each kernel that any thread launches within a ``with`` block. Print it for a table."""

    def __init__(self) -> None:
        self._recorded = _core.Profile()
        self._recorded.stop()

    def __enter__(self) -> "Profile":
        self._recorded = _core.Profile()
        return self

    def __exit__(self, *_: object) -> None:
        self._recorded.stop()

    @property
    def kernels(self) -> list[KernelTime]:
        """The kernels that ran, the costliest first."""
        kernels = self._recorded.kernels()
        return [KernelTime(k.name, k.launches, k.seconds, k.flops, k.bytes) for k in kernels]

    def chrome_trace(self) -> str:
        """The launches as JSON for Perfetto or ``chrome://tracing``."""
        return self._recorded.chrome_trace()

    def __str__(self) -> str:
        return self._recorded.table(measure_limits())
