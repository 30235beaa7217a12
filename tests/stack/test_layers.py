"""Includes and imports run one way, down the table in the contributors' guide."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "driftwell"
pytestmark = pytest.mark.any_isa


def levels(column):
    """The row of the guide's map that names each folder or module."""
    text = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in text.split("## The map")[1].split("\n\n")[2].splitlines()[2:]]
    return {name: k for k, row in enumerate(rows) for name in re.findall(r"`(\w+)(?:/|\.py)`", row[column])}


def imported(path):
    """The package's files that a module imports as it loads."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.level and not node.is_lazy:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                places = (base / f"{alias.name}.py", base / alias.name / "__init__.py", base.with_suffix(".py"))
                yield next((place for place in places if place.exists()), base / "__init__.py")


IMPORTS = {path: set(imported(path)) for path in PACKAGE.rglob("*.py")}


def test_no_module_is_in_a_circle_of_imports():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) >= len(IMPORTS) > 100


def test_no_part_imports_a_later_one():
    rank = levels(3) | {"__init__": 99}

    def level(path):
        return rank[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]

    assert [(a.name, b.name) for a, others in IMPORTS.items() for b in others if level(b) > level(a)] == []


def test_no_part_includes_a_later_one():
    rank, wrong = levels(2), []
    for path in (ROOT / "cpp").rglob("*.?pp"):
        own = rank[path.relative_to(ROOT / "cpp").parts[0]]
        parts = re.findall(r'#include "(\w+)/', path.read_text(encoding="utf-8"))
        wrong += [(path.name, part) for part in parts if rank[part] > own]
    assert wrong == []
