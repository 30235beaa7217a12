"""What the package exports, documents and ships."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import driftwell as dw
from driftwell import plot
from driftwell._support.native import core
from driftwell.results.base import Result

pytestmark = pytest.mark.any_isa

ROOT = Path(__file__).parents[2]
PACKAGE = Path(dw.__file__).parent


def test_every_public_name_loads_and_is_in_the_reference():
    documented = re.findall(r"^::: driftwell\.(\w+)$", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(documented) == sorted(dw.__all__)
    assert [name for name in dw.__all__ if not getattr(dw, name).__doc__] == []
    with pytest.raises(AttributeError, match="simulat"):
        _ = dw.simulat


@pytest.mark.parametrize(
    "part", ["density", "filters", "filters.generalised", "filters.grid", "inference", "model.hierarchy"]
)
def test_all_that_a_part_exports_is_public(part):
    assert set(importlib.import_module(f"driftwell.{part}").__all__) <= set(dw.__all__)


def test_every_kind_of_result_has_a_picture():
    def leaves(kind):
        return [leaf for child in kind.__subclasses__() for leaf in leaves(child)] or [kind]

    for name in dw.__all__:
        getattr(dw, name)
    assert [kind for kind in leaves(Result) if not {base.__name__ for base in kind.__mro__} & plot._KINDS.keys()] == []


def test_the_stub_names_all_of_the_extension():
    nodes = ast.parse((PACKAGE / "_core.pyi").read_text(encoding="utf-8")).body
    names = {node.target.id for node in nodes if isinstance(node, ast.AnnAssign)}
    names |= {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    assert names == {name for name in dir(core) if not name.startswith("_")}, "Run python tools/write_stub.py"
    assert (PACKAGE / "py.typed").exists()


@pytest.mark.parametrize(
    ("file", "form"), [("pyproject.toml", 'version = "{}"'), ("CITATION.cff", "version: {}"), ("CHANGELOG.md", "## {}")]
)
def test_the_version_is_the_same_everywhere(file, form):
    assert form.format(dw.__version__) in (ROOT / file).read_text(encoding="utf-8").splitlines()
