"""The bar appears on long work that someone can watch, and nowhere else."""

import io
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import driftwell as dw
from driftwell._support import resources

MODEL = dw.models.ornstein_uhlenbeck(obs_noise=dw.Independent(1.0))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, work):
    monkeypatch.setattr(sys, "stderr", stream)
    work()
    return stream.getvalue()


def quick(**options):
    return dw.simulate(MODEL, 0, [0, 1], paths=3000, dt=0.1, seed=0, **options)


@pytest.fixture
def long_work(monkeypatch):
    """A call that outlasts the quiet period, however fast the machine is."""
    monkeypatch.setattr(resources, "_QUIET_SECONDS", 0.05)
    slow = dw.Model(dw.callback(lambda x: time.sleep(0.002) or -x), dim=1, noise=dw.White(1.0))
    return lambda **options: dw.simulate(slow, 0, [0, 1], dt=0.005, **options)


def test_long_work_shows_a_bar_in_a_terminal(monkeypatch, long_work):
    assert "simulate:" in shown(monkeypatch, Terminal(), long_work)


def test_long_work_shows_a_bar_in_a_notebook_though_it_is_no_terminal(monkeypatch, long_work):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    assert "simulate:" in shown(monkeypatch, io.StringIO(), long_work)


def test_a_pipe_a_quick_call_and_progress_false_show_nothing(monkeypatch, long_work):
    assert shown(monkeypatch, Terminal(), lambda: long_work(progress=False)) == ""
    assert shown(monkeypatch, io.StringIO(), long_work) == ""
    monkeypatch.undo()
    assert shown(monkeypatch, Terminal(), quick) == ""


def test_a_bar_that_is_asked_for_ends_full_and_changes_nothing(capsys):
    with ThreadPoolExecutor(2) as pool:
        run = quick(progress=True, executor=pool)
    np.testing.assert_array_equal(run.x, quick().x)
    dw.smooth(MODEL, run.t, run.y[:3], prior=0, progress=True)
    bars = capsys.readouterr().err
    assert "simulate: 100%" in bars and "smooth: 100%" in bars


def test_a_first_result_imports_nothing_heavy():
    script = """
import sys
import driftwell as dw
model = dw.models.ornstein_uhlenbeck(obs_noise=dw.Independent(1.0))
run = dw.simulate(model, 0, [0, 1], paths=10)
dw.filter(model, run.t, run.y[0], prior=0)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "driftwell.models" in loaded
    assert not {"scipy", "pandas", "xarray", "matplotlib", "dask", "tqdm", "psutil", "cloudpickle"} & set(loaded)
