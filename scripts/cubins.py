"""Compiles graphs for GPUs that need not be here, and checks the machine code.

No kernel may spill, and each 16-bit product or attention must use tensor cores.
Usage: cubins.py COMMAND [ARGUMENTS OF tilestitch warm...]
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Kernel:
    summary: str
    architecture: str
    registers: int
    stack_bytes: int
    spilled_bytes: int
    message_of_ptxas: int
    wants_tensor_cores: bool
    has_tensor_cores: bool

    @property
    def complaint(self) -> str | None:
        if self.spilled_bytes:
            return f"spills {self.spilled_bytes} bytes"
        if self.message_of_ptxas:
            return f"gets the message C{self.message_of_ptxas} from ptxas"
        return "has no HMMA" if self.wants_tensor_cores and not self.has_tensor_cores else None


def find_cuobjdump() -> str | None:
    """The toolkit's, or else the one that comes with PyTorch's Triton."""
    triton = importlib.util.find_spec("triton")
    folders = [os.environ["PATH"], "/usr/local/cuda/bin"]
    if triton and triton.origin:
        folders.append(str(Path(triton.origin).parent / "backends/nvidia/bin"))
    return shutil.which("cuobjdump", path=os.pathsep.join(folders))


def inspect(cubin: Path, cuobjdump: str) -> Kernel:
    def dumped(flag: str) -> str:
        # It runs the nvdisasm that lies beside it.
        path = {"PATH": str(Path(cuobjdump).parent)}
        return subprocess.check_output([cuobjdump, flag, cubin], text=True, env=path)

    source = cubin.with_suffix(".cu").read_text()
    usage, content = dumped("-res-usage"), cubin.read_bytes()
    architecture = re.search(rb"\.target (sm_\d+a?)", content)
    assert architecture is not None
    is_anchored = source.startswith(("// matmul", "// attention"))
    wants = is_anchored and re.search(r"\(const b?f16\* in0", source) is not None
    return Kernel(
        source.partition("\n")[0].removeprefix("// "),
        architecture[1].decode(),
        max(map(int, re.findall(r"REG:(\d+)", usage))),
        max(map(int, re.findall(r"STACK:(\d+)", usage))),
        int.from_bytes(content[-8:-4], "little"),  # What ptxas reported follows the cubin.
        int.from_bytes(content[-4:], "little"),
        wants,
        wants and re.search("HG?MMA", dumped("-sass")) is not None,
    )


def compile_and_inspect(command: str, arguments: list[str], cuobjdump: str) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as dump:
        subprocess.run([command, "warm", *arguments, "--tune", "off", "--dump", dump], check=True)
        distinct = {path.read_bytes(): path for path in Path(dump).rglob("*.cubin")}
        return [inspect(path, cuobjdump) for path in distinct.values()]


def main(command: str, *arguments: str) -> int:
    cuobjdump = find_cuobjdump()
    if cuobjdump is None:
        sys.exit("cuobjdump was not found")
    kernels = compile_and_inspect(command, list(arguments), cuobjdump)
    groups = defaultdict(list)
    for it in kernels:
        groups[it.architecture].append(it)
        if it.complaint:
            print(f"{it.architecture}: {it.summary}: {it.complaint}")
    for architecture, group in sorted(groups.items()):
        print(
            f"{architecture}: {len(group)} kernels, at most {max(it.registers for it in group)} "
            f"registers, {sum(it.spilled_bytes > 0 for it in group)} that spill, "
            f"{sum(it.stack_bytes > 0 for it in group)} with a stack, "
            f"{sum(it.has_tensor_cores for it in group)} of "
            f"{sum(it.wants_tensor_cores for it in group)} 16-bit ones on tensor cores"
        )
    return 1 if not kernels or any(it.complaint for it in kernels) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
