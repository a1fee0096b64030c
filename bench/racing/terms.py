"""What the referee and the runners tell each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

#: These race as dtypes do, but each contender gets the float32 model and lowers it in its own way.
PRECISIONS = ("high", "bf16", "int8", "int4")


@dataclass(frozen=True)
class Rules:
    """The same for every contender."""

    device: str
    small: bool
    tf32: bool
    #: For caches, logs and exported models. It is empty when the race starts.
    scratch: Path


@dataclass(frozen=True)
class Heat:
    """One workload in one dtype."""

    workload: str
    dtype: str

    @property
    def precision(self) -> str:
        return self.dtype if self.dtype in PRECISIONS else "full"

    @property
    def given_dtype(self) -> str:
        """Of the model and the inputs that contenders get."""
        return "float32" if self.dtype in PRECISIONS else self.dtype

    def __str__(self) -> str:
        return f"{self.workload}/{self.dtype}"


@dataclass(frozen=True)
class Lap:
    """The mean time of some calls in a row."""

    calls: int
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class KernelTime:
    """The numbers are sums over the kernel's launches in one call."""

    name: str
    launches: float
    seconds: float
    flops: float
    bytes: float


@dataclass(frozen=True)
class Landscape:
    kernel: str
    best: str
    #: By config. None marks one that the tuner rejected.
    seconds: dict[str, float | None]


@dataclass(frozen=True)
class Limits:
    bytes_per_second: float
    #: By dtype.
    flops_per_second: dict[str, float]


@dataclass(frozen=True)
class Check:
    error: float
    allowed: float
    #: Of the inputs and the results: the least that a kernel can move.
    bytes: int


Status = Literal["skipped", "wrong", "failed", "out of time"]


class WithdrawnError(Exception):
    """A contender gets no time in this heat."""

    def __init__(self, status: Status, reason: str, detail: str = "") -> None:
        super().__init__(status, reason, detail)
        self.status, self.reason, self.detail = status, reason, detail


@dataclass
class Result:
    """Of one contender in one heat."""

    heat: Heat
    contender: str
    withdrawn: WithdrawnError | None = None
    check: Check | None = None
    laps: list[Lap] = field(default_factory=list)
    cold_seconds: float | None = None
    warm_seconds: float | None = None
    kernels: list[KernelTime] = field(default_factory=list)
    landscapes: list[Landscape] = field(default_factory=list)
