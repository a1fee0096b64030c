import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
faults_in = runpy.run_path(ROOT / "scripts/layers.py")["faults_in"]


@pytest.mark.parametrize(
    ("file", "header", "fault"),
    [
        ("base/a.cpp", '"runtime/plan.h"', "not above it"),
        ("base/a.cpp", "<tilestitch/jit.h>", "not above it"),
        ("compiler/ir/a.h", '"compiler/ops/views.h"', "not above it"),
        ("api/a.cpp", '"tests/support/data.h"', "not above it"),
        ("api/include/tilestitch/a.h", '"base/sym.h"', "is public"),
        ("codegen/a.cpp", "<llvm/IR/Module.h>", "may not include"),
    ],
)
def test_a_wrong_include_is_found(file, header, fault, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for name, text in (("api/include/tilestitch/jit.h", ""), (file, f"#include {header}\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    [found] = faults_in(tmp_path)
    assert fault in found
