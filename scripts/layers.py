"""Checks that each file includes only from its own layer and those above it.

The order is that of the table of layers in docs/architecture.md, so that the two cannot part.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

#: Outside headers that slow a build or must not be needed for one, and who may include them.
CONFINED = {
    ("llvm/", "clang/"): {"runtime/linker.cpp", "runtime/cpu.cpp", "codegen/clang.cpp"},
    ("oneapi/", "tbb/"): {"runtime/threads.cpp"},
    ("cuda", "nvrtc", "nccl", "cublas", "mpi."): set(),
}


def layers_in(root: Path) -> list[str]:
    table = (root / "docs/architecture.md").read_text().partition("## Layers")[2].partition("##")[0]
    return re.findall(r"^\| `([\w/]+/)` \|", table, re.MULTILINE)


def faults_in(root: Path) -> Iterator[str]:
    layers = layers_in(root)
    public = {it.as_posix().rpartition("/include/")[2]: it for it in root.glob("*/include/**/*.h")}

    def position_of(path: str) -> int:
        return next((i for i, it in enumerate(layers) if path.startswith(it)), len(layers))

    for layer in layers:
        for file in sorted([*(root / layer).rglob("*.h"), *(root / layer).rglob("*.cpp")]):
            name = file.relative_to(root).as_posix()
            for mark, header in re.findall(r'^#include ([<"])(.*)[>"]', file.read_text(), re.M):
                path = public[header].relative_to(root).as_posix() if header in public else header
                is_ours = mark == '"' or header in public
                if is_ours and position_of(path) > position_of(name):
                    yield f"{name} includes {header}, which is not above it"
                if is_ours and "/include/" in name and header not in public:
                    yield f"{name} is public, but includes the internal {header}"
                for prefixes, users in CONFINED.items():
                    if header.startswith(prefixes) and name not in users:
                        yield f"{name} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(sys.argv[1]))) or None)
