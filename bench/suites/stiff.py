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


def rows():
    for name in rivals.PROBLEMS:
        for paths in (1000, 13):
            yield ensemble(name, paths)
