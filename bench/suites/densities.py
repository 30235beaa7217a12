"""The Fokker-Planck and replicator-mutator equations. The error is the L1 distance from the exact density."""

import importlib.util
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.integrate import solve_ivp

import driftwell as dw
from baselines import densities as rivals
from harness import race

PROBLEMS = {"P1": rivals.P1, "P2": rivals.P2, "P3": rivals.P3, "P4": rivals.P4}


def ours(problem, cells, threads=1, **options):
    model = dw.Model(lambda x: problem.A @ x, dim=problem.dim, noise=dw.White(problem.Sigma))
    grid = dw.Grid([-problem.half_width] * problem.dim, problem.half_width, cells)
    start = dw.Gaussian(problem.mean, problem.var)
    return lambda: dw.evolve(model, start, [0, problem.T], grid, threads=threads, **options).p[-1]


def eighth_order(problem, cells, steps=None):
    steps = steps or rivals.stable_steps(problem, cells, 8, 4)
    return {"Numba, order 8": partial(rivals.numba_explicit, problem, cells, steps, 8, 4, "limit")}


def fewest_steps(solve, error, tol):
    """The rival with the fewest steps that meet `tol`, to within 5%."""
    steps = 4
    with np.errstate(all="ignore"):
        while not error(solve(steps)) <= tol:
            steps = int(1.05 * steps) + 1
            if steps > 20_000:
                raise RuntimeError(f"The rival's grid cannot meet {tol:g}.")
    return partial(solve, steps)


def stiff(work, problem, cells, tol):
    rival = fewest_steps(lambda steps: rivals.scipy_crank_nicolson(problem, cells, steps, 4), problem.error, tol)
    run = ours(problem, cells, tol=tol)
    return race(f"Stiff: {work}, to {tol:g}", run, {"SciPy, Crank-Nicolson": rival}, error=problem.error)


def non_local(cells=96, r=1.5, s=-0.8, y=(1.0, -0.5)):
    def rates(_, state):
        return [(r - s) * state[1] * (1 - state[0]), 0.5 - r * state[1] ** 2]

    share, variance = solve_ivp(rates, (0, 1), [0, 0.5], rtol=1e-12, atol=1e-14).y[:, -1]
    model, grid = dw.Model(dim=2, noise=dw.White(0.5)), dw.Grid([-6, -6], 6, cells)
    exact = np.exp(-((grid.points - share * np.array(y)) ** 2).sum(axis=-1) / (2 * variance)) / (2 * np.pi * variance)

    def fitness(x, z):
        return -r / 2 * (x - y) @ (x - y) + s * (x - y) @ (z - y)

    def error(p):
        return np.abs(p - exact).sum() * grid.cell_volume

    return race(
        f"Non-local fitness (3.5), {cells}^2, to 1e-6",
        lambda: dw.evolve(model, dw.Gaussian(0, 0.5), [0, 1], grid, fitness=fitness, threads=1).p[-1],
        {"Numba, Strang": fewest_steps(lambda steps: rivals.numba_selection(cells, steps, r, s, y), error, 1e-6)},
        error=error,
    )


def chosen_grids():
    """No rival searches, so these stand alone."""
    well = dw.Model(lambda x: x - x**3, dim=1, noise=dw.White(0.4))
    swing = dw.Model(lambda x: [x[1], x[0] - x[0] ** 3 - x[1] / 2], dim=2, noise=dw.White([0, 0.5]))
    yield race("evolve with no grid, double well from a point", lambda: dw.evolve(well, -1.0, [0, 1, 5], threads=1))
    yield race("The same, with inertia", lambda: dw.evolve(swing, [-1, 0], [0, 1, 5], threads=1))
    yield race("stationary with no grid, the same", lambda: dw.stationary(swing, threads=1))


def rows():
    for name, cells in (("P2", 128), ("P3", 48), ("P4", 128)):
        problem = PROBLEMS[name]
        work = f"Fokker-Planck {name}, {cells}^{problem.dim}"
        yield race(work, ours(problem, cells), eighth_order(problem, cells), goal=2, error=problem.error)

    for name, problem in PROBLEMS.items():
        cells, steps = rivals.EIGHTH_ORDER[name]
        work, run = f"{name} to an error of {problem.tol:g}", ours(problem, cells, tol=problem.tol / 2)
        yield race(work, run, eighth_order(problem, cells, steps), goal=2, error=problem.error, seconds=0.5)
        if importlib.util.find_spec("pde"):
            peer = {"py-pde": rivals.py_pde(problem, rivals.SECOND_ORDER[name])}
            yield race(work, run, peer, goal=100, error=problem.error, seconds=0.5)

    yield from chosen_grids()
    yield stiff("P1 on 2,000 cells until time 5", replace(rivals.P1, T=5), 2000, 1e-4)
    plane = rivals.Problem([[-1, 0], [0, -300]], [[0.5, 0], [0, 150]], [1, 0.5], 0.2, 4, 2, 1e-4)
    yield stiff("rates 1 and 300, 64^2", plane, 64, 1e-3)
    yield non_local()

    large = replace(rivals.P3, T=0.25)
    yield race("P3 at 96^3, two threads", ours(large, 96, threads=2), {"one thread": ours(large, 96)}, goal=1.8)
