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
        ("serving/a.cpp", '"frontends/cpp/tracer/trace.h"', "not above it"),
        ("driver/a.cpp", '"tests/support/data.h"', "not above it"),
        ("include/tilestitch/a.h", '"base/sym.h"', "is public"),
        ("codegen/a.cpp", "<llvm/IR/Module.h>", "may not include"),
    ],
)
def test_a_wrong_include_is_found(file, header, fault, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    [found] = faults_in(tmp_path)
    assert fault in found
