"""What surrounds the solvers: starting up, handing results to pandas and xarray, and the progress bar."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import xarray as xr

import driftwell as dw
from harness import race

FIRST_RESULT = """
import numpy as np
import driftwell as dw

def lorenz(x, rho=28.0):
    return [10 * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]

model = dw.Model(lorenz, dim=3, noise=dw.White(1.0), observe=lambda x: x.sum(), obs_noise=dw.Independent(0.5))
run = dw.simulate(model, [1, 1, 25], np.linspace(0, 1, 51), paths=100, dt=1e-3, seed=0, threads=1)
dw.filter(model, run.t, run.y[0], prior=dw.Gaussian([0, 0, 20], 50.0), threads=1)
"""


def start_up():
    # An installed package has its bytecode, so both sides may cache theirs even where the environment forbids it.
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}

        def process(script):
            return lambda: subprocess.run([sys.executable, "-c", script], env=settings, check=True)

        work = "Start Python, import, build Lorenz-63, simulate and filter"
        return race(work, process(FIRST_RESULT), {"import numpy": process("import numpy")}, goal=0.5, seconds=5)


def rows():
    yield start_up()

    model = dw.models.lorenz63(noise=dw.White(1.0))

    def simulate(**options):
        with contextlib.redirect_stderr(io.StringIO()):
            return dw.simulate(model, [1, 1, 25], np.linspace(0, 5, 101), dt=1e-3, seed=0, threads=1, **options)

    yield race(
        "20,000 Lorenz-63 paths with a progress bar",
        lambda: simulate(paths=20_000, keep="moments", progress=True),
        {"no bar": lambda: simulate(paths=20_000, keep="moments", progress=False)},
        seconds=5,
    )

    run = simulate(paths=10_000)
    axes = {"path": np.arange(len(run.x)), "time": run.t}

    def plain_frame():
        index = pd.MultiIndex.from_product(axes.values(), names=axes)
        return pd.DataFrame(run.x.reshape(-1, 3), index, model.names, copy=True)

    def plain_dataset():
        arrays = {name: (dims, getattr(run, name)) for name, dims in run.axes.items() if getattr(run, name) is not None}
        return xr.Dataset(arrays, axes | {"state": list(model.names), "state2": list(model.names)})

    yield race("to_pandas, a million rows", run.to_pandas, {"pd.DataFrame": plain_frame})
    yield race("to_xarray, the same", run.to_xarray, {"xr.Dataset": plain_dataset})
