"""White-noise ensembles against purpose-built Numba."""

import numpy as np

import driftwell as dw
from baselines import ensembles
from harness import race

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


def rows():
    """Times are for one step of one path."""
    goal = 3 if dw.build_info()["isa"] == "avx512" else 2
    for name, (model, _) in MODELS.items():
        yield against_numba(f"Euler, {name}, 20,000 paths", name, 20_000, 50 if model.dim > 3 else 500, goal)
    for name, (model, _) in MODELS.items():
        yield against_numba(f"Euler, {name}, one path", name, 1, 4_000_000 // model.dim, 1)
    for paths in (2, 3, 13, 1000):
        yield against_numba(f"Euler, lorenz63, {paths:,} paths", "lorenz63", paths, 1_000_000 // paths)
    for paths, steps in ((1, 1_000_000), (1000, 1000)):
        work = f"The same, {paths:,} stored at every step (the rival stores none)"
        yield against_numba(work, "lorenz63", paths, steps, saved=steps + 1)
    yield against_numba("The same, moments at every step", "lorenz63", 4000, 500, saved=501, keep="moments")
    for method in ("milstein", "heun", "srk"):
        yield against_numba(f"{method}, gbm (the rival is Euler)", "gbm", 20_000, 200, method=method)
    one, two = (ours("lorenz63", 100_000, 500, threads=threads) for threads in (1, 2))
    yield race("Two threads, lorenz63", two, {"one thread": one}, goal=1.8, per=5e7)
