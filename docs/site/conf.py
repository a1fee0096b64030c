"""Sphinx's configuration. scripts/site runs it, with the repository's root as the source folder."""

import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

import tilestitch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

project = html_title = "Tilestitch"
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc", "sphinx_external_toc"]
include_patterns = ["README.md", "docs/*.md", "docs/site/*.rst", "tests/*/README.md"]
external_toc_path = str(HERE / "navigation.yml")

html_theme = "furo"
html_show_copyright = False
highlight_language = "none"
smartquotes = False
myst_heading_anchors = 4
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

# Undocumented members are listed so that refuse_undocumented() gets to see them.
autodoc_default_options = {"members": True, "undoc-members": True, "member-order": "bysource"}
python_use_unqualified_type_names = True

breathe_projects = {project: ROOT / "build/site-work/xml"}
breathe_default_project = project
breathe_domain_by_file_pattern = {"*/c_api.h": "c"}
breathe_show_include = False
breathe_default_members = ("members",)

warn = getLogger(__name__).warning


def refuse_undocumented(_app: Sphinx, _kind: str, name: str, *rest: Any) -> None:
    if not any(rest[-1]):
        warn(f"{name} is public, but has no docstring")


def compare_with_public_api(_app: Sphinx, env: BuildEnvironment) -> None:
    objects = env.domains.python_domain.objects
    shown = {name.split(".")[1] for name, it in objects.items() if "." in name and not it.aliased}
    for name in shown ^ set(tilestitch.__all__):
        warn(f"tilestitch.{name} is in only one of __all__ and docs/site/python.rst")
    groups = re.findall(r"doxygengroup:: (\w+)", (HERE / "cpp.rst").read_text())
    for header in ROOT.glob("include/tilestitch/*.h"):
        is_shown = any(f"@addtogroup {it}\n" in header.read_text() for it in groups)
        if not is_shown and header.name not in ("tilestitch.h", "c_api.h"):
            warn(f"{header.name} needs an @addtogroup that docs/site/cpp.rst shows")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", refuse_undocumented)
    app.connect("env-check-consistency", compare_with_public_api)
