"""Ensembles against purpose-built Numba."""

from functools import partial

import numpy as np

import driftwell as dw
from baselines import ensembles
from harness import race, rms_from

DT = 1e-3
MODELS = {
    "ou": (dw.Model(lambda x: -x, dim=1, noise=dw.White(0.25)), 1.0),
    "gbm": (dw.Model(lambda x: 0.05 * x, dim=1, noise=dw.White(diffusion=lambda x: 0.2 * x)), 1.0),
    "lorenz63": (
        dw.Model(
            lambda x: [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]],
            dim=3,
            noise=dw.White(1.0),
        ),
        1.0,
    ),
    "pendulum": (dw.Model(lambda x: [x[1], -np.sin(x[0]) - 0.1 * x[1]], dim=2, noise=dw.White([0, 0.25])), [1, 0]),
    "lorenz96": (
        dw.Model(lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8, dim=40, noise=dw.White(0.25)),
        8.0,
    ),
}


def ours(name, paths, steps, saved=2, threads=1, **options):
    model, start = MODELS[name]
    times = np.linspace(0, steps * DT, saved)
    return lambda: dw.simulate(model, start, times, paths=paths, dt=DT, seed=0, threads=threads, **options)


def numba(name, paths, steps):
    rng = np.random.default_rng(0)
    kernels = {"Numba": ensembles.PATH_MAJOR.get(name), "Numba, blocked": ensembles.BLOCKED.get(name)}
    return {label: lambda k=kernel: k(rng, paths, steps, DT) for label, kernel in kernels.items() if kernel}


def against_numba(work, name, paths, steps, goal=None, **options):
    return race(work, ours(name, paths, steps, **options), numba(name, paths, steps), goal=goal, per=paths * steps)


def runge_kutta(dim, paths=2048, steps=200):
    model = dw.Model(lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8, dim=dim)
    starts = np.random.default_rng(dim).normal(8, 1, (paths, dim))
    rival = partial(ensembles.lorenz96_rk4, starts, steps, DT)
    options = {"paths": paths, "method": "rk4", "dt": DT, "threads": 1}
    return race(
        f"RK4, lorenz96, {dim} states, {paths:,} paths",
        lambda: dw.simulate(model, dw.Samples(starts), [0, steps * DT], **options).x[:, -1],
        {"Numba, blocked": rival},
        goal=1.5,
        error=rms_from(ensembles.lorenz96_rk4(starts, 4 * steps, DT / 4)),
        per=paths * steps,
    )


def rows():
    """Times are for one step of one path."""
    goal = 4.5 if dw.build_info()["isa"] == "avx512" else 4
    for name, (model, _) in MODELS.items():
        yield against_numba(f"Euler, {name}, 20,000 paths", name, 20_000, 50 if model.dim > 3 else 500, goal)
    for name, (model, _) in MODELS.items():
        yield against_numba(f"Euler, {name}, one path", name, 1, 4_000_000 // model.dim, 1.2)
    for paths in (2, 3, 13, 1000):
        yield against_numba(f"Euler, lorenz63, {paths:,} paths", "lorenz63", paths, 1_000_000 // paths, 1.2)
    for paths, steps in ((1, 1_000_000), (1000, 1000)):
        run = ours("lorenz63", paths, steps, saved=steps + 1)
        rival = {"Numba": partial(ensembles.lorenz63_stored, np.random.default_rng(0), paths, steps, DT)}
        yield race(f"The same, {paths:,} stored at every step", run, rival, goal=1.2, per=paths * steps)
    yield against_numba("The same, moments at every step", "lorenz63", 4000, 500, saved=501, keep="moments")
    for method in ("milstein", "heun", "srk"):
        yield against_numba(f"{method}, gbm (the rival is Euler)", "gbm", 20_000, 200, method=method)
    yield from map(runge_kutta, (16, 40))
    one, two = (ours("lorenz63", 100_000, 500, threads=threads) for threads in (1, 2))
    yield race("Two threads, lorenz63", two, {"one thread": one}, goal=1.8, per=5e7)
