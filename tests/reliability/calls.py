"""One small, valid use of every public call, and the means to run a script in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import driftwell as dw

gen, kernels, theory = dw.generalised, dw.kernels, dw.misspecified


def spring(x, rate=1.0):
    return [x[1] - rate * x[0], -x[0] - x[1]]


WHITE = dw.Model(spring, dim=2, noise=dw.White(1.0), obs_noise=dw.Independent(0.5))
SMOOTH = dw.Model(
    spring, dim=2, noise=dw.Coloured(1.0, kernels.Gaussian(0.5)), obs_noise=dw.Coloured(0.1, kernels.Gaussian(0.5))
)
LINE = dw.Model(lambda x, rate=1.0: -rate * x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(0.5))
GRID = dw.Grid(-6, 6, 64)
TIMES = np.linspace(0, 1, 9)
Y = np.column_stack([np.cos(TIMES), -np.sin(TIMES)]) / 2
PRIOR = dw.Gaussian(0, 1.0)
BELL = np.exp(-(GRID.axes[0] ** 2) / 2) / np.sqrt(2 * np.pi)

_PATHS = {"x0": np.ones(2), "times": TIMES, "paths": 3, "seed": 0, "threads": 1, "params": {"rate": 2.0}}
_DATA = {"model": WHITE, "times": TIMES, "y": Y, "prior": PRIOR, "params": {"rate": 2.0}, "threads": 1}
_COORDS = {"model": SMOOTH, "coords": np.ones((3, 2)), "t": 0.0, "flow": "exact", "params": {"rate": 2.0}}
ROOM = dw.Model(lambda x, heat, rate=1.0: heat - rate * x, dim=1, inputs=["heat"], obs_noise=dw.Independent(0.1))
_MIND = dw.Model(lambda x, v: v - x, dim=1, causes={"v": SMOOTH.noise}, noise=SMOOTH.noise, obs_noise=SMOOTH.obs_noise)
_AGENT = {"model": _MIND, "actions": {"heat": (-2, 2)}, "gain": 1.0, "reflex": np.array([[0.0], [1.0]])}
_SYSTEM = {"G": -1.0, "H": 1.0, "Sigma": 1.0, "Xi": 1.0, "b": 0.5}


def _filtering(method, **changes):
    return lambda **options: dw.filter(**_DATA | changes, method=method(**options))


def _online(model, prior, t0, dt, t, y, times):
    online = dw.OnlineFilter(model, prior=prior, t0=t0, dt=dt)
    online.update(t, y)
    return online.forecast(times)


def _acting(prior, t0, **row):
    return dw.OnlineAgent(dw.Agent(**_AGENT), prior=prior, t0=t0).update(**row)["heat"]


def _driven_by(kernel):
    return lambda **options: dw.simulate(
        dw.Model(dim=1, noise=dw.Coloured(1.0, kernel(**options))), 0, TIMES, seed=0, dt=0.1
    )


def _started_from(start):
    return lambda **options: dw.simulate(WHITE, start(**options), TIMES, dt=0.1, seed=0)


def _with_noise(role, noise):
    return lambda cov: dw.simulate(dw.Model(dim=2, **{role: noise(cov)}), 0, TIMES, dt=0.1, seed=0)


def _with_signal(times, values):
    model = dw.Model(lambda x, u: u - x, dim=1, inputs=["u"])
    return dw.simulate(model, 0, TIMES, inputs={"u": dw.Signal(times, values)})


CALLS = {
    "Model": (
        lambda **options: dw.Model(**options).drift(np.ones(2)),
        {"drift": spring, "dim": 2, "params": {"rate": 2.0}},
    ),
    "White": (_with_noise("noise", dw.White), {"cov": np.eye(2)}),
    "Coloured": (_with_noise("noise", lambda cov: dw.Coloured(cov, kernels.Gaussian(1))), {"cov": np.eye(2)}),
    "Independent": (_with_noise("obs_noise", dw.Independent), {"cov": np.eye(2)}),
    "Gaussian": (_started_from(dw.Gaussian), {"mean": np.ones(2), "cov": np.eye(2)}),
    "Samples": (_started_from(dw.Samples), {"array": Y}),
    "Signal": (_with_signal, {"times": TIMES, "values": Y[:, 0]}),
    "kernels.Gaussian": (_driven_by(kernels.Gaussian), {"sigma": 0.5}),
    "kernels.Cauchy": (_driven_by(kernels.Cauchy), {"scale": 0.5}),
    "kernels.Matern": (_driven_by(kernels.Matern), {"nu": 1.5, "scale": 0.5}),
    "simulate": (dw.simulate, _PATHS | {"model": WHITE, "dt": 0.05, "method": "heun", "keep": "paths"}),
    "simulate, chosen step": (dw.simulate, _PATHS | {"model": WHITE, "tol": 0.05, "keep": "moments"}),
    "simulate, adaptive": (dw.simulate, _PATHS | {"model": SMOOTH, "tol": 1e-6, "dt": 0.5}),
    "Grid": (
        lambda **options: dw.evolve(LINE, PRIOR, [0, 0.1], dw.Grid(**options)),
        {"lower": -6.0, "upper": 6.0, "shape": 64, "walls": "reflecting"},
    ),
    "Density": (lambda values: dw.evolve(LINE, dw.Density(values), [0, 0.1], GRID), {"values": BELL}),
    "evolve": (
        dw.evolve,
        {
            "model": LINE,
            "initial": PRIOR,
            "times": TIMES,
            "grid": GRID,
            "dt": 0.1,
            "tol": 1e-4,
            "threads": 1,
            "params": {"rate": 2.0},
        },
    ),
    "Passages": (
        lambda **options: dw.likelihood(LINE, dw.Passages(**options), prior=0.0, free=["rate"])([[1.0], [2.0]]),
        {
            "durations": TIMES + 0.5,
            "exits": np.arange(9.0) % 2,
            "grid": dw.Grid(-1, 1, walls="absorbing"),
            "delay": 0.1,
            "lapse": 0.1,
        },
    ),
    "stationary": (dw.stationary, {"model": LINE, "grid": GRID, "params": {"rate": 2.0}}),
    "temper": (dw.temper, {"prior": PRIOR, "log_likelihood": lambda x: -(x[0] ** 2), "grid": GRID, "times": TIMES}),
    "replicator": (dw.replicator, {"payoff": np.eye(2), "shares": np.array([0.4, 0.6]), "times": TIMES, "tol": 1e-6}),
    "fisher_rao_distance": (dw.fisher_rao_distance, {"p": BELL, "q": np.roll(BELL, 2), "grid": GRID}),
    "filter": (dw.filter, _DATA | {"t0": -1.0, "dt": 0.1, "method": dw.Kalman()}),
    "smooth": (dw.smooth, _DATA | {"t0": -1.0, "dt": 0.1}),
    "filter, learning": (dw.filter, _DATA | {"learn": {"rate": dw.Gaussian(1, 0.1)}}),
    "Kalman": (_filtering(dw.Kalman), {"r": 1.0, "s": 0.0, "moments": "cubature"}),
    "EnsembleKalman": (_filtering(dw.EnsembleKalman), {"size": 20, "update": "sqrt", "inflation": 1.0, "seed": 0}),
    "Particle": (_filtering(dw.Particle, dt=0.1), {"size": 200, "seed": 0}),
    "GridFilter": (_filtering(dw.GridFilter, model=LINE, y=Y[:, 0]), {"grid": GRID, "r": 1.0, "tol": 1e-4}),
    "Generalised": (
        _filtering(dw.Generalised, model=SMOOTH),
        {"order": 3, "obs_order": 2, "rate": 1.0, "flow": "local", "lookahead": 1, "substeps": 2},
    ),
    "Generalised, with memory": (_filtering(dw.Generalised, model=SMOOTH), {"order": 3, "window": 2, "lookahead": 1}),
    "Agent": (
        lambda **options: dw.act(dw.Agent(**options), ROOM, 0, TIMES, prior=0, seed=0),
        _AGENT | {"order": 2, "leak": 0.1},
    ),
    "act": (
        lambda **options: dw.act(dw.Agent(**_AGENT), **options),
        {"world": ROOM, "prior": PRIOR, "dt": 0.1, "goals": {"v": 2.0}, "coupling": "sampled"} | _PATHS | {"x0": 1.0},
    ),
    "OnlineAgent": (_acting, {"prior": PRIOR, "t0": -2.0, "t": -1.0, "y": Y[0, :1], "goals": {"v": 2.0}}),
    "OnlineFilter": (
        _online,
        {"model": WHITE, "prior": PRIOR, "t0": -2.0, "dt": 0.1, "t": -1.0, "y": Y[0], "times": TIMES},
    ),
    "fit": (dw.fit, _DATA | {"free": ["rate"]}),
    "likelihood": (lambda **options: dw.likelihood(**options).value_and_grad([2.0])[1], _DATA | {"free": ["rate"]}),
    "sample": (
        lambda **options: dw.sample(**options).values,
        _DATA | {"free": {"rate": dw.Gaussian(2, 0.1)}, "draws": 400, "chains": 4, "seed": 0, "acceptance": 0.8},
    ),
    "steady_state": (theory.steady_state, _SYSTEM | {"r": 1.0, "s": 0.0}),
    "optimal": (theory.optimal, _SYSTEM),
    "transient": (theory.transient, _SYSTEM | {"r": 1.0, "s": 0.0, "times": TIMES}),
    "covariance": (gen.covariance, {"kernel": kernels.Gaussian(0.5), "count": 3}),
    "embed": (gen.embed, {"times": TIMES, "y": Y, "order": 2, "lookahead": 1}),
    "flow": (gen.flow, _COORDS),
    "lagrangian": (gen.lagrangian, _COORDS),
    "zigzag": (
        gen.zigzag,
        {"model": SMOOTH, "x0": np.ones(2), "order": 3, "paths": 2, "seed": 0, "tol": 0.01, "threads": 1},
    ),
    "least_action": (
        gen.least_action,
        {"model": SMOOTH, "x0": np.ones(2), "times": TIMES, "order": 3, "rate": 1000.0, "tol": 1e-5},
    ),
    "linear_moments": (gen.linear_moments, {"model": SMOOTH, "x0": np.ones(2), "times": TIMES / 4, "order": 8}),
    "linear_moments, exact": (gen.linear_moments, {"model": SMOOTH, "x0": np.ones(2), "times": TIMES}),
}
"""By name, a function and its arguments."""


def run(name, **changes):
    function, arguments = CALLS[name]
    return function(**arguments | changes)


def numbers(result):
    """The main numbers of any result, as one vector."""
    if isinstance(result, np.ndarray | float):
        return np.ravel(result)
    fields = [getattr(result, name, None) for name in ("mean", "x", "p", "shares", "coords", "mse", "log_likelihood")]
    return np.concatenate([np.ravel(field) for field in fields if field is not None])


def run_script(script, timeout=300):
    """What the script prints. It sees the names of this module."""
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", "from reliability.calls import *\n" + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
