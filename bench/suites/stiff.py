"""Stiff ensembles against purpose-built Numba, at the same tolerance. Errors are relative, against SciPy's Radau."""

import numpy as np

import driftwell as dw
from baselines import stiff as rivals
from harness import race


def ensemble(name, paths):
    problem = drift, _, start, end, limits, _ = rivals.PROBLEMS[name]
    model = dw.Model(lambda x, p=limits[0]: drift(x, p), dim=len(start))
    solve, values, exact = rivals.rodas4(*problem), np.linspace(*limits, paths), rivals.reference(*problem)
    return race(
        f"{name}, {paths:,} values of a rate",
        lambda: dw.simulate(model, start, [0, end], sweep={"p": values}, tol=1e-6, threads=1).x[0, 0, 1],
        {"Numba, Rodas4": lambda: solve(values, 1e-6)[0][0]},
        goal=3 if paths >= 1000 else None,
        error=lambda found: np.abs(found / exact - 1).max(),
        seconds=0.5,
    )


def fast_and_slow(paths, rate=1e5):
    """A double well behind a fast noisy state. Explicit steps of 0.2 / rate leave 1% in that state's variance."""
    model = dw.Model(lambda x: [x[1] - x[0] ** 3, rate * (x[0] - x[1])], dim=2, noise=dw.White([1, 2 * rate]))

    def run(**steps):
        return dw.simulate(model, [1, 0], [0, 1], paths=paths, seed=0, threads=1, **steps)

    explicit = {"our explicit steps": lambda: run(method="ri6", dt=0.2 / rate)}
    return race(f"Fast and slow states under noise, {paths:,} paths", run, explicit, seconds=0.5)


def rows():
    yield fast_and_slow(301)
    for name in rivals.PROBLEMS:
        for paths in (1000, 13):
            yield ensemble(name, paths)
