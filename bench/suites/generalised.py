"""The generalised filter against NumPy, and its growth with order and dimension."""

import json
from pathlib import Path

import numpy as np

import driftwell as dw
from baselines import generalised as rival
from harness import race

DATA = Path(__file__).parents[2] / "examples/data"
CASE, CONFIG = dict(np.load(DATA / "cases/A32_low.npz")), json.loads((DATA / "cases/A32_low.json").read_text())
SPM_LIKE = {"rate": 1, "lookahead": "centred", "substeps": 1, "errors": "laplace"}


def lorenz(work, method, order=None, goal=None):
    noise, errors = (
        dw.Coloured(CONFIG[key]["variance"], dw.kernels.Gaussian(CONFIG[key]["sigma"]))
        for key in ("state_noise", "obs_noise")
    )
    model, prior = (
        dw.models.spm_lorenz(noise=noise, observe=np.sum, obs_noise=errors),
        dw.Gaussian(CONFIG["x0_filter"], 100),
    )
    return race(
        work,
        lambda: dw.filter(model, CASE["t"], CASE["y"], prior=prior, method=method, threads=1).mean,
        order and {"NumPy": lambda: rival.lorenz(CASE["y"], CONFIG, order)[0]},
        goal=goal,
        error=lambda mean: np.sqrt(np.mean((mean - CASE["x"])[CONFIG["burn_in"] :] ** 2)),
        per=len(CASE["t"]),
    )


def ring(dim, count=200):
    noise = dw.Coloured(0.1, dw.kernels.Gaussian(0.02))
    model, times = dw.models.lorenz96(dim, noise=noise, obs_noise=noise), 0.02 * np.arange(count)
    y, method = dw.simulate(model, dw.Gaussian(2, 4), times, seed=0).y[0], dw.Generalised(3, **SPM_LIKE)
    work = f"Lorenz-96, {dim} states, order 3"
    return race(work, lambda: dw.filter(model, times, y, prior=dw.Gaussian(2, 4), method=method, threads=1), per=count)


def rows():
    """Times are for one row, and errors are RMSEs."""
    yield lorenz("Lorenz, order 5, SPM's settings", dw.Generalised(5, **SPM_LIKE), 5, goal=10)
    for order in (3, 8):
        yield lorenz(f"The same, order {order}", dw.Generalised(order, **SPM_LIKE), order)
    yield lorenz("The same data, with memory", dw.Generalised(5))
    yield lorenz("The same data, Kalman", dw.Kalman())
    for dim in (5, 10, 20, 40):
        yield ring(dim)
