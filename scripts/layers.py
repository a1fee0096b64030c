"""Checks that each file includes only from its own layer and those above it.

The order is that of the table of layers in docs/architecture.md, so that the two cannot part.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

#: Outside headers that slow a build or must not be needed for one, and who may include them.
CONFINED = {
    ("llvm/", "clang/"): {
        "runtime/cpu/linker.cpp",
        "runtime/cpu/detect.cpp",
        "codegen/cpu/clang.cpp",
        "codegen/cpu/without_polly.cpp",
    },
    ("oneapi/", "tbb/"): {"runtime/cpu/threads.cpp"},
    ("cuda", "nvrtc", "nccl", "cublas", "mpi."): set(),
}


def layers_in(root: Path) -> list[tuple[str, str]]:
    """Each folder, with the text that names the public headers that it implements."""
    table = (root / "docs/architecture.md").read_text().partition("## Layers")[2].partition("##")[0]
    return re.findall(r"^\| `([\w/]+/)` \|.*\|(.*)\|$", table, re.MULTILINE)


def faults_in(root: Path) -> Iterator[str]:
    layers = layers_in(root)

    def position_of(path: str) -> int:
        if not path.startswith("tilestitch/"):
            return next((i for i, (it, _) in enumerate(layers) if path.startswith(it)), len(layers))
        names = (f"`{path.removeprefix('tilestitch/')}`", "all the others")
        return next(i for i, (_, it) in enumerate(layers) if names[0] in it or names[1] in it)

    for folder in ["include/", *dict(layers)]:
        for file in sorted([*(root / folder).rglob("*.h"), *(root / folder).rglob("*.cpp")]):
            name = file.relative_to(root).as_posix().removeprefix("include/")
            for mark, header in re.findall(r'^#include ([<"])(.*)[>"]', file.read_text(), re.M):
                is_public = header.startswith("tilestitch/")
                if folder == "include/" and mark == '"' and not is_public:
                    yield f"{name} is public, but includes the internal {header}"
                elif (mark == '"' or is_public) and position_of(header) > position_of(name):
                    yield f"{name} includes {header}, which is not above it"
                for prefixes, users in CONFINED.items():
                    if header.startswith(prefixes) and name not in users:
                        yield f"{name} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(sys.argv[1]))) or None)
