"""Calls whose parameters are new each time, and long runs whose parameters are held beside those that fold them."""

import itertools

import numpy as np
from statsmodels.tsa.statespace.structural import UnobservedComponents

import driftwell as dw
from harness import race
from suites.fitting import NILE

FACTORS = itertools.cycle(np.random.default_rng(0).uniform(0.8, 1.2, 100_003).tolist())
MATRIX = np.random.default_rng(1).normal(size=(30, 30)) / 6 - np.eye(30)


def changed(**values):
    return {name: value * next(FACTORS) for name, value in values.items()}


def nile():
    model = dw.Model(dim=1, noise=dw.White(lambda q=1469.0: q), obs_noise=dw.Independent(lambda r=15099.0: r))
    times, prior = np.arange(100.0), dw.Gaussian(0, 1e7)
    peer = UnobservedComponents(NILE, "local level", loglikelihood_burn=0)
    peer.initialize_known([0], [[1e7]])
    return race(
        "New parameters: filter, the Nile",
        lambda: dw.filter(model, times, NILE, prior=prior, params=changed(r=15099.0, q=1469.0)).log_likelihood,
        {"statsmodels loglike": lambda: peer.loglike(np.array([*changed(r=15099.0, q=1469.0).values()]))},
        goal=1,
    )


def short_calls():
    """The work itself takes about a microsecond a step or a row, so nearly all of this is the call."""
    seen, times = {"obs_noise": dw.Independent(1.0)}, np.array([0.0, 1.0])
    relaxing, chaotic = dw.models.ornstein_uhlenbeck(), dw.Model(lorenz, dim=3)
    observed, start = dw.models.ornstein_uhlenbeck(**seen), np.ones(3)
    matrices = {"A": MATRIX[:4, :4], "Q": np.eye(4) + 0.1}
    linear = dw.Model(lambda x, A: A @ x, dim=4, noise=dw.White(lambda Q: Q), params=matrices, **seen)
    smooth = dw.Model(lambda x: -x, dim=1, noise=dw.Coloured(1, dw.kernels.Gaussian(lambda width=1.0: width)), **seen)
    grid, prior = dw.Grid(-6, 6, 64), dw.Gaussian(0, 1)
    calls = {
        "simulate, 10 steps": lambda: dw.simulate(relaxing, 0, times, dt=0.1, seed=0, params=changed(rate=1, sigma=1)),
        "simulate, adaptive steps": lambda: dw.simulate(chaotic, start, times / 100, params=changed(rho=28, beta=2.6)),
        "filter, two matrices": lambda: dw.filter(
            linear, times, np.ones((2, 4)), prior=prior, params=changed(**matrices)
        ),
        "filter, a kernel's width": lambda: dw.filter(smooth, times, times, prior=prior, params=changed(width=1)),
        "filter, 100 particles": lambda: dw.filter(
            observed, times, times, prior=prior, method=dw.Particle(100, seed=0), params=changed(rate=1)
        ),
        "evolve, 64 cells": lambda: dw.evolve(relaxing, prior, times / 100, grid, params=changed(rate=1)),
    }
    return (race(f"New parameters: {work}", call, seconds=0.3) for work, call in calls.items())


def lorenz(x, sigma=10.0, rho=28.0, beta=8 / 3):
    return [sigma * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - beta * x[2]]


def long_runs():
    models = {
        "Lorenz-63": dw.Model(lorenz, dim=3, noise=dw.White(lambda q=1.0: q)),
        "a Hill term": dw.Model(lambda x, n=4, k=1.0: 2 / (1 + (x / k) ** n) - x, dim=1, noise=dw.White(0.01)),
        "a dense matrix, 30 states": dw.Model(lambda x, A=MATRIX: A @ np.tanh(x), dim=30, noise=dw.White(1.0)),
    }
    for name, model in models.items():

        def run(params, model=model):
            return dw.simulate(model, 1, [0, 1], paths=512, dt=1e-3, seed=0, threads=1, params=params)

        yield race(f"Every parameter held: {name}", lambda m=model: run(m.params), {"folded": lambda: run(None)})


def rows():
    yield nile()
    yield from short_calls()
    yield from long_runs()
