"""Every snippet of the manual and every example runs, as a user would run it, without a doubtful result."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.any_isa

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = {path: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("examples/*.py"))}
# A module that other examples import runs with them.
EXAMPLES = [path for path in SCRIPTS if not any(f"from {path.stem} import" in text for text in SCRIPTS.values())]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
RUNNER = """
import runpy, sys, warnings
import driftwell
warnings.simplefilter("error", driftwell.AccuracyWarning)
sys.argv.pop(0)
sys.path.insert(0, "examples")
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def snippets(page):
    """The page's Python blocks as one script, each on its own line numbers so that a traceback points into the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + textwrap.dedent(block[2])
    return script


def run(script, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    settings = os.environ | {"MPLBACKEND": "Agg"}
    command = [sys.executable, "-c", RUNNER, script]
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_the_snippets_of_a_page_run_in_order(page, tmp_path):
    (script := tmp_path / f"{page.name}.py").write_text(snippets(page), encoding="utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_shows_something(example, tmp_path):
    assert run(example, tmp_path) or [*tmp_path.glob("*.png"), *tmp_path.glob("*.gif")]


@pytest.mark.skipif(not all(map(find_spec, ("pymc", "numpyro"))), reason="needs PyMC and NumPyro")
def test_the_recipes_for_other_samplers_give_the_same_posterior(tmp_path):
    """They are fenced as `py`, so that the page runs without those packages."""
    text = (ROOT / "docs/posteriors.md").read_text(encoding="utf-8")
    (page := tmp_path / "page.md").write_text(text.replace("```py\n", "```python\n"), encoding="utf-8")
    check = """
logs = np.log(chains.values.reshape(-1, 2))
for draws in (from_emcee, from_pymc, from_numpyro):
    assert (abs(np.log(draws).mean(axis=0) - logs.mean(axis=0)) < 0.25 * logs.std(axis=0)).all()
"""
    (script := tmp_path / "page.py").write_text(snippets(page) + check, encoding="utf-8")
    run(script, tmp_path)


def test_a_failing_snippet_is_reported_at_its_line(tmp_path):
    (page := tmp_path / "page.md").write_text("```python\na = 0\n```\n\n- Text\n\n  ```python\n  1 / a\n  ```\n")
    (script := tmp_path / "page.py").write_text(snippets(page))
    with pytest.raises(AssertionError, match=r"(?s)line 8.*ZeroDivisionError"):
        run(script, tmp_path)
