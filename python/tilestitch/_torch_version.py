"""The versions of PyTorch that the front end is known to work with, and what happens with others.

It imports private names of PyTorch, which any release may move. Another version often works all the
same, so it gets a warning, and an error only where such a name is really gone.
"""

import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

import torch

#: A test compares these with pyproject.toml and docs/install.md.
OLDEST, NEWEST = (2, 11), (2, 16)
REQUIREMENT = f"torch>={OLDEST[0]}.{OLDEST[1]},<{NEWEST[0]}.{NEWEST[1] + 1}"


def _mismatch() -> str:
    return (
        f"Tilestitch supports PyTorch {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, but this"
        f" is {torch.__version__}"
    )


class _ExplainingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except (ImportError, AttributeError) as error:
            if isinstance(error, ImportError) and (error.name or "").split(".")[0] != "torch":
                raise
            raise ImportError(
                f"{_mismatch()}, which lacks something that Tilestitch needs ({error})."
                f" Run: pip install '{REQUIREMENT}'"
            ) from error


class _FrontEndFinder:
    """Explains each import as it fails. Trying all at once would stop features that still work."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("tilestitch._torch."):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _ExplainingLoader(name, spec.loader.path)
        return spec


def check_torch_version() -> None:
    major, minor = torch.__version__.split(".")[:2]
    if OLDEST <= (int(major), int(minor)) <= NEWEST:
        return
    sys.meta_path.insert(0, _FrontEndFinder)
    warnings.warn(
        f"{_mismatch()}, which is untested and may fail. For a tested one, run:"
        f" pip install '{REQUIREMENT}'",
        stacklevel=2,
    )
