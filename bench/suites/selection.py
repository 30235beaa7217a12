"""Stationary densities, tempering and discrete traits, against SciPy and NumPy."""

import numpy as np
from scipy.integrate import solve_ivp

import driftwell as dw
from baselines import grids
from harness import race


def l1_from(exact, grid):
    exact = exact / (exact.sum() * grid.cell_volume)
    return lambda p: np.abs(p - exact).sum() * grid.cell_volume


def wells(shape, order):
    """A double well on each axis, stirred along the contours, which leaves Boltzmann's density as it is."""
    dim = len(shape)
    stirring = np.eye(dim) + np.eye(dim, k=1) / 2 - np.eye(dim, k=-1) / 2

    def drift(x):
        return stirring @ (x - x**3)

    model, grid = dw.Model(drift, dim=dim, noise=dw.White(1.0)), dw.Grid([-2.8] * dim, 2.8, shape)
    return race(
        f"stationary, stirred wells, {' x '.join(map(str, shape))}",
        lambda: dw.stationary(model, grid).p,
        {f"SciPy, order {order}": lambda: grids.stationary(grid, drift, 1.0, order)},
        error=l1_from(np.exp((grid.points**2 - grid.points**4 / 2).sum(axis=-1)), grid),
        seconds=0.3,
    )


def balance(shape):
    """Mutation against selection for an optimum, whose balance is a Gaussian."""

    def fitness(x):
        return -(x**2).sum(axis=0)

    model, grid = dw.Model(dim=len(shape), noise=dw.White(0.5)), dw.Grid([-5] * len(shape), 5, shape)
    return race(
        f"stationary with a fitness, {' x '.join(map(str, shape))}",
        lambda: dw.stationary(model, grid, fitness=fitness).p,
        {"SciPy, order 8": lambda: grids.fittest(grid, np.zeros_like, 0.5, fitness, 8)},
        error=l1_from(np.exp(-(grid.points**2).sum(axis=-1)), grid),
        seconds=0.3,
    )


def tempering(shape):
    def log_likelihood(x):
        return -2 * (x[-1] - np.sin(2 * x[0])) ** 2

    grid = dw.Grid([-6] * len(shape), 6, shape)

    def numpy():
        x = np.moveaxis(grid.points, -1, 0).reshape(grid.dim, -1)
        p = np.exp(np.linspace(0, 1, 11)[:, None] * log_likelihood(x) - (x**2).sum(axis=0) / 2)
        p /= p.sum(axis=1, keepdims=True)
        moments = [np.cov(x, aweights=row, ddof=0) for row in p]
        return p[-1].reshape(shape) / grid.cell_volume + 0 * moments[-1].sum()

    return race(
        f"temper, {' x '.join(map(str, shape))}",
        lambda: dw.temper(dw.Gaussian(0, 1), log_likelihood, grid).p[-1],
        {"NumPy": numpy},
        error=l1_from(numpy(), grid),
        seconds=0.3,
    )


def traits(count, mutating):
    rng, times = np.random.default_rng(count), np.linspace(0, 20, 41)
    payoff, start = rng.normal(size=(count, count)), rng.dirichlet(np.full(count, 5))
    payoff -= payoff.T
    rates = 0.01 * (np.full((count, count), 1 / count) - np.eye(count)) if mutating else None

    def change(_, x):
        fitness = payoff @ x
        return x * (fitness - fitness @ x) + (x @ rates if mutating else 0)

    def scipy(tol=1e-9):
        return solve_ivp(change, times[[0, -1]], start, "DOP853", times, rtol=tol, atol=1e-30).y.T

    exact = scipy(1e-13)
    return race(
        f"replicator, {count} traits" + ", with mutation" * mutating,
        lambda: dw.replicator(payoff, start, times, mutation=rates, tol=1e-6).shares,
        {"SciPy": scipy},
        error=lambda shares: np.abs(shares - exact).sum(axis=1).max(),
        seconds=0.3,
    )


def rows():
    """Times are for one call. Errors are L1 distances from the exact density or shares."""
    for shape, order in (((201,), 8), ((75, 71), 8), ((23, 21, 22), 4)):
        yield wells(shape, order)
    for shape in ((201,), (61, 57)):
        yield balance(shape)
    for shape in ((301,), (201, 191)):
        yield tempering(shape)
    for count, mutating in ((3, False), (501, False), (501, True)):
        yield traits(count, mutating)
