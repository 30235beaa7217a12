"""Small, valid uses of the calls that build on others, or that involve pandas, xarray, Matplotlib or an executor."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import driftwell as dw
from reliability.calls import LINE, PRIOR, SMOOTH, TIMES, WHITE, Y, gen, kernels, run, theory

DATES = pd.date_range("2024-03-31", periods=len(TIMES), freq="h", tz="Europe/Berlin")
DRIVEN = dw.Model(lambda x, u: u - x, dim=2, inputs=["u"], noise=dw.White(1.0), obs_noise=dw.Independent(0.5))
CAUSED = dw.Model(lambda x, v: v - x, dim=2, causes={"v": SMOOTH.noise}, obs_noise=dw.Independent(0.5))
_DATA = {"times": TIMES, "y": Y, "prior": PRIOR}
_COORDS = np.ones((3, 2))


@functools.cache
def _result(name):
    return dw.filter(CAUSED, **_DATA) if name == "causes" else run(name)


def _plot(name, usual=None):
    def draw(kind=usual, **options):
        ax = _result(name).plot(kind, **{"ax": Figure().add_subplot()} | options)
        return np.array([*ax.get_xlim(), *ax.get_ylim()])

    return draw


def _dated(times, y, u, **options):
    return dw.filter(DRIVEN, times, y, prior=PRIOR, inputs={"u": u}, **options)


def _with_kernel(kernel):
    return lambda **options: kernel(**options).covariance(2)


CALLS = {
    "pandas": (
        _dated,
        {
            "times": DATES,
            "y": pd.DataFrame(Y, DATES),
            "u": pd.Series(TIMES, DATES),
            "t0": DATES[0] - pd.Timedelta("1h"),
            "time_unit": "1h",
        },
    ),
    "xarray": (
        functools.partial(_dated, time_unit="1h"),
        {
            "times": xr.DataArray(DATES.tz_localize(None), dims="time"),
            "y": xr.DataArray(Y.T, dims=("output", "time")),
            "u": xr.DataArray(TIMES, dims="time"),
        },
    ),
    "to_pandas": (lambda quantity: _result("filter").to_pandas(quantity).to_numpy(), {"quantity": "mean"}),
    "executor": (
        functools.partial(dw.simulate, WHITE, 0, TIMES, dt=0.1, seed=0),
        {"executor": ThreadPoolExecutor(1), "paths": 3, "threads": 1, "sweep": {"rate": [1.0, 2.0]}},
    ),
    "executor, series": (
        functools.partial(dw.filter, WHITE, TIMES, prior=PRIOR),
        {"y": np.stack([Y, -Y]), "executor": ThreadPoolExecutor(1), "threads": 1},
    ),
    "plot of paths": (
        _plot("simulate"),
        {"kind": "paths", "ax": Figure().add_subplot(), "states": ["x1"], "paths": 2, "level": 0.9, "index": 0},
    ),
    "plot of a phase": (_plot("filter", "phase"), {"states": ["x1", "x0"], "truth": Y, "paths": 1}),
    "plot of an estimate": (
        _plot("causes"),
        {"truth": Y, "true_causes": {"v": TIMES}, "states": ["x0"], "outputs": ["y1"], "level": 0.9, "index": 0},
    ),
    "plot of innovations": (_plot("filter", "innovations"), {"outputs": ["y1"], "level": 0.9, "index": 0}),
    "plot of a density": (_plot("evolve"), {"states": ["x0"], "time": 0.5, "truth": TIMES, "index": 0}),
    "plot of a fit": (_plot("fit"), {"parameters": ["rate"], "level": 0.9}),
    "plot of a zigzag": (
        lambda unordered_times, **options: _plot("zigzag")(times=unordered_times, **options),
        {"unordered_times": TIMES / 100, "states": ["x0"], "paths": 1},
    ),
    "interval": (lambda level: np.array(_result("fit").interval(level)["rate"]), {"level": 0.9}),
    "compare": (lambda candidates: dw.compare(candidates), {"candidates": {"only": dw.filter(WHITE, **_DATA)}}),
    "choose_order": (
        lambda **options: dw.choose_order(**options).distance,
        _DATA | {"model": SMOOTH, "orders": [1, 2], "method": dw.Generalised(1)},
    ),
    "sampling_interval": (dw.sampling_interval, {"times": TIMES, "y": Y}),
    "tune": (theory.tune, {"model": LINE, "times": TIMES / 4, "y": 0 * TIMES, "prior": PRIOR, "t0": -0.01}),
    "stack": (
        lambda **options: dw.stack(**options).drift(np.ones(3)),
        {"upper": dw.Model(lambda x: -x, dim=1), "lower": CAUSED, "cause": "v"},
    ),
    "Custom": (_with_kernel(kernels.Custom), {"function": lambda h: 1 / np.cosh(h), "scale": 0.5}),
    "FourierSeries": (_with_kernel(kernels.FourierSeries), {"frequencies": TIMES, "weights": 1 + TIMES}),
    "Smoothed": (lambda **options: gen.Smoothed(**options)(TIMES), {"times": TIMES, "values": Y, "sigma": 0.2}),
    "action": (gen.action, {"model": SMOOTH, "path": lambda t: [t, t * t], "order": 2, "t0": 0.5}),
    "linear_density": (gen.linear_density, {"model": SMOOTH, "x0": np.ones(2), "times": TIMES, "order": 2}),
    "transport": (functools.partial(gen.transport, _COORDS), {"cov": np.eye(6), "times": TIMES, "t0": 0.0}),
}
"""As in `calls`, but too slow to repeat often, or not meant for threads."""
