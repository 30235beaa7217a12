"""Smooth noise against purpose-built Numba, noise-free models against SciPy, and the zigzag against JAX."""

import importlib.util

import numpy as np
from scipy.integrate import solve_ivp

import driftwell as dw
from baselines import coloured
from harness import race


def lorenz(x):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


def lorenz96(x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


def driven_by(kernel):
    return dw.Model(lorenz, dim=3, noise=dw.Coloured(coloured.VARIANCE, kernel))


SMOOTH = driven_by(dw.kernels.Gaussian(coloured.SIGMA))
TOL = 6e-9


def ours(model, paths, tol=TOL, threads=1):
    return lambda: dw.simulate(model, coloured.START, [0, coloured.END], paths=paths, tol=tol, seed=0, threads=threads)


def smooth_noise(work, paths, goal=None, model=SMOOTH):
    """Each side's error is the RMS distance from its own paths, solved far more finely."""
    exact = ours(model, paths, 1e-13)().x[:, -1], coloured.lorenz(paths, steps=300)

    def error(result):
        gaps = result - exact[1] if isinstance(result, np.ndarray) else result.x[:, -1] - exact[0]
        return np.sqrt(np.mean(gaps**2))

    return race(work, ours(model, paths), {"Numba": lambda: coloured.lorenz(paths)}, goal=goal, error=error)


def no_noise(work, drift, start, end):
    model = dw.Model(drift, dim=len(start))

    def scipy(tol=1e-8):
        return solve_ivp(lambda t, x: drift(x), (0, end), start, "DOP853", rtol=tol, atol=tol).y[:, -1]

    exact = scipy(1e-13)
    return race(
        work,
        lambda: dw.simulate(model, start, [0, end], threads=1).x[0, -1],
        {"SciPy": scipy},
        error=lambda x: np.abs(x - exact).max(),
    )


def zigzag(paths, order, goal=None):
    noise = np.random.default_rng(0).standard_normal((paths, order, 3))
    rivals = {}
    if importlib.util.find_spec("jax"):
        from baselines import jets

        solve, held = jets.zigzag(lorenz, coloured.START), jets.on_device(noise)
        rivals["JAX jet"] = lambda: solve(held)

    def run():
        return dw.generalised.zigzag(SMOOTH, coloured.START, order, noise=noise, threads=1).coords

    for rival in rivals.values():
        np.testing.assert_allclose(run(), rival(), rtol=1e-6)
    work = f"Zigzag, order {order}, Lorenz-63, {paths:,} paths, noise given (a path)"
    return race(work, run, rivals, goal=goal if rivals else None, per=paths)


def rows():
    yield smooth_noise("Smooth noise, Lorenz-63, 1,000 paths", 1000, goal=2)
    for paths in (1, 30, 20_000):
        yield smooth_noise(f"The same, {paths:,} path{'s' * (paths > 1)}", paths)
    cauchy = driven_by(dw.kernels.Cauchy(2 * coloured.SIGMA))
    yield smooth_noise("1,000 paths with a Cauchy kernel (the rival's is Gaussian)", 1000, model=cauchy)
    short, long = (
        lambda end=end, paths=paths: dw.simulate(SMOOTH, coloured.START, [0, end], paths=paths, seed=0, threads=1)
        for end, paths in ((2, 3200), (200, 32))
    )
    yield race("32 paths, 100 times as long", long, {"3,200 short ones": short})
    yield race("Two threads against one", ours(SMOOTH, 20_000, threads=2), {"one": ours(SMOOTH, 20_000)}, goal=1.8)
    yield no_noise("No noise, Lorenz-63, one path", lorenz, coloured.START, 10)
    yield no_noise("No noise, Lorenz-96 with 200 states, one path", lorenz96, 8 + np.sin(np.arange(200.0)), 3)
    yield zigzag(10_000, 10, goal=2)
    yield zigzag(1000, 10)
    yield zigzag(200_000, 10)
    yield zigzag(10_000, 4)
