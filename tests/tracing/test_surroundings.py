"""A model traces and runs whatever its file is called, and whatever has become of the interpreter around it."""

import io
import sys

import numpy as np
import pytest
import scipy.linalg

import driftwell as dw
from reliability.calls import run_script

pytestmark = pytest.mark.any_isa

SOURCE = """
import numpy as np

class Spring:
    def __call__(self, x):
        out = np.zeros(2)
        out[0], out[1] = x[1], -x[0]
        return out

spring = Spring()

def drift(x):
    out = np.zeros(2)
    out[:] = spring(x)
    return out
"""


def test_a_file_may_be_named_like_a_library(tmp_path):
    names = ["wave", "driftwell_models", "code", "turtle", "profile", "torch"]
    for name in names:
        (tmp_path / f"{name}.py").write_text(SOURCE)
    run_script(f"""
        import importlib
        sys.path.insert(0, {str(tmp_path)!r})
        for module in map(importlib.import_module, {names}):
            assert module.__file__.startswith(sys.path[0])
            for drift in (module.drift, module.spring, module.spring.__call__):
                assert dw.Model(drift, dim=2).drift([1, 2]).tolist() == [2, -1]
    """)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from Python 3.14 on.")
def test_an_annotation_need_not_exist_at_run_time():
    def drift(x: NDArray, rate: Rate = 2.0) -> NDArray:  # noqa: F821
        return -rate * x

    for function in (drift, dw.callback(drift)):
        assert dw.Model(function, dim=1).drift([1.0]) == -2


class Log:
    def __init__(self):
        self.text = ""

    def write(self, text):
        self.text += text

    def flush(self):
        pass


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize(("stream", "progress"), [(Log(), None), (Log(), True), (closed(), None), (None, None)])
def test_any_stderr_will_do(stream, progress, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    assert dw.simulate(dw.Model(lambda x: 1, dim=1), 0, [0, 2], progress=progress).x[0, 1] == pytest.approx(2)
    assert ("100%" in getattr(stream, "text", "")) == bool(progress)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "matrix",
    [
        lambda x: scipy.linalg.toeplitz(x),
        lambda x: scipy.linalg.toeplitz(x, r=[0.5, x[0], 2]),
        lambda x: scipy.linalg.hankel(x),
        lambda x: scipy.linalg.hankel(x, 2 * x),
        lambda x: scipy.linalg.circulant(x),
        lambda x: scipy.linalg.block_diag(x[0], np.outer(x[1:], [1, 2.5])),
        lambda x: np.diag(x.clip(0)) + np.diag(x.clip(max=1)),
    ],
)
def test_structured_matrices_trace_without_arrays_of_objects(matrix):
    x = np.array([0.5, -2.0, 3.0])
    assert dw.Model(lambda x: matrix(x) @ x, dim=3).drift(x) == pytest.approx(matrix(x) @ x)


@pytest.mark.parametrize(
    "line", ["lazy import math as m", "lazy import numpy as m", "lazy from scipy import special as m"]
)
def test_a_lazy_import_is_traced_like_any_other(line):
    namespace = {"__name__": "theirs"}
    exec(f"{line}\ndef drift(x): return m.expm1(x[0])", namespace)
    assert dw.Model(namespace["drift"], dim=1).jacobian([0.5]).item() == pytest.approx(np.exp(0.5))


def test_a_frozen_dict_may_hold_parameters_and_functions():
    table = frozendict(rate=2.0, bend=lambda value: np.sin(value))
    model = dw.Model(lambda x, settings=table: settings["rate"] * settings["bend"](x), dim=1)
    changed = model.with_params(settings=table | {"rate": 3.0})
    assert [each.drift([0.5]).item() for each in (model, changed)] == pytest.approx(np.sin(0.5) * np.array([2, 3]))
