"""The package's imports point one way. Those in functions and for type checking count too."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2] / "python"
FILES = {
    ".".join(it.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): it
    for it in ROOT.rglob("tilestitch/**/*.py")
}


def imports_of(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (it.name for it in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for name in (f"{node.module}.{it.name}" for it in node.names):
                yield name if name in FILES or name == "tilestitch._core" else node.module


def test_no_modules_import_each_other_in_a_circle():
    imports = {module: set(imports_of(module)) & FILES.keys() for module in FILES}
    assert imports["tilestitch._torch.backend"]
    graphlib.TopologicalSorter(imports).prepare()


def test_each_part_of_the_front_end_imports_only_from_those_listed_before_it():
    parts = re.findall(r"^- (\w+):", FILES["tilestitch._torch"].read_text(), re.MULTILINE)
    ranks = {it: parts.index(it.split(".")[2]) for it in FILES if "._torch." in it}
    wrong = [(a, b) for a in ranks for b in imports_of(a) if ranks.get(b, 0) > ranks[a]]
    assert not wrong
