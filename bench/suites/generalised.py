"""The generalised filters, their growth with order and dimension, and agents."""

import functools
import json
from pathlib import Path

import numpy as np
from stored_cases import FAMILIES, load

import driftwell as dw
from baselines import generalised as rival
from harness import race

DATA = Path(__file__).parents[2] / "examples/data"
CASE, CONFIG = dict(np.load(DATA / "cases/A32_low.npz")), json.loads((DATA / "cases/A32_low.json").read_text())
SPM_LIKE = {"rate": 1, "lookahead": "centred", "substeps": 1}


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


def stored(name):
    case = load(name)
    model, prior = case.model(), case.prior()

    def run(method):
        return lambda: dw.filter(model, case.t, case.y, prior=prior, method=method, threads=1).mean

    rivals = {"our Kalman": run(dw.Kalman())}
    return race(f"With memory, case {name}", run(dw.Generalised()), rivals, error=case.rmse, per=len(case.t))


def agents(label, pull, rows=200):
    """On a pendulum. The agent believes in a spring with that pull."""
    noise = dw.Coloured(1 / 16, dw.kernels.Gaussian(0.5))
    goal = {"v": dw.Coloured(1 / 64, noise.kernel, mean=1.0)}
    mind = dw.Model(
        lambda x, v: [x[1], pull(v - x[0]) / 8 - x[1] / 2], dim=2, causes=goal, noise=noise, obs_noise=noise
    )
    world = dw.Model(
        lambda x, a: [x[1], a - np.sin(x[0]) / 4 - x[1] / 8], dim=2, inputs=["a"], obs_noise=dw.Independent(1e-4)
    )
    agent, times = dw.Agent(mind, actions={"a": (-1, 1)}, gain=16, reflex=[[0], [0], [0], [1]]), np.arange(rows) / 4
    record = list(zip(times.tolist(), dw.act(agent, world, 0, times, prior=0, seed=0).y[0]))

    def online():
        robot = dw.OnlineAgent(agent, prior=0, t0=0)
        return [robot.update(t, y) for t, y in record]

    yield race(f"OnlineAgent, {label} model", online, per=rows)
    loops = functools.partial(dw.act, agent, world, 0, times, prior=0, paths=256, seed=0, threads=1)
    yield race(f"One of 256 closed loops, {label} model", loops, per=256 * rows)


def rows():
    """Times are for one row, and errors are RMSEs."""
    yield lorenz("Lorenz, order 5, SPM's settings", dw.Generalised(5, **SPM_LIKE), 5, goal=10)
    for order in (3, 8):
        yield lorenz(f"The same, order {order}", dw.Generalised(order, **SPM_LIKE), order)
    yield from map(stored, FAMILIES)
    for dim in (5, 10, 20, 40):
        yield ring(dim)
    yield from agents("a linear", np.positive)
    yield from agents("a nonlinear", np.sin)
