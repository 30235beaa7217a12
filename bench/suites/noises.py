"""Rough and Markov noise, the default step and first passage, against plain NumPy."""

import itertools

import numpy as np
from scipy import linalg

import driftwell as dw
from baselines.cubature import rk4
from harness import race

END = 4.0
CIR = dw.Model(lambda x: 0.5 * (0.04 - x), dim=1, noise=dw.White(diffusion=np.sqrt), bounds=(0, None))


def markov(nu, paths, dt=0.02, scale=0.5):
    """`dx/dt = w - x` for Matern noise. NumPy draws the noise exactly, and takes RK4 steps along its chords."""
    size, rate = round(nu + 0.5), np.sqrt(2 * nu) / scale
    whole = np.eye(size + 1, k=1)
    whole[0, 0], whole[-1, 1:] = -1, -np.poly([-rate] * size)[:0:-1]
    steady = linalg.solve_continuous_lyapunov(whole, -np.diag(np.eye(size + 1)[-1]))
    steady /= steady[1, 1]
    flow, start = linalg.expm(END * whole), linalg.block_diag(0, steady[1:, 1:])
    exact = (steady + flow @ (start - steady) @ flow.T)[0, 0]
    model = dw.Model(lambda x: -x, dim=1, noise=dw.Coloured(1.0, dw.kernels.Matern(nu, scale)))

    def numpy():
        rng, step, cov = np.random.default_rng(0), linalg.expm(dt * whole[1:, 1:]), steady[1:, 1:]
        kick = np.linalg.cholesky(cov - step @ cov @ step.T)
        x, w = np.zeros(paths), np.linalg.cholesky(cov) @ rng.standard_normal((size, paths))
        for _ in range(round(END / dt)):
            before, w = w[0], step @ w + kick @ rng.standard_normal((size, paths))
            x = rk4(lambda x, push=(before + w[0]) / 2: push - x, x, dt)
        return x

    return race(
        f"Matern {nu} noise, {paths:,} paths, dt given",
        lambda: dw.simulate(model, 0, [0, END], paths=paths, dt=dt, seed=0, threads=1).x[:, -1, 0],
        {"NumPy": numpy},
        error=lambda x: abs(x.var() / exact - 1),
        seconds=0.3,
    )


def choosing(work, model, start, paths, repeated=False, **options):
    """What choosing costs: the rival is the same call, told the method and the step, and so has the same error."""
    # A request that differs from the last, if only by rounding, is chosen for afresh.
    ends = itertools.cycle([END] if repeated else [END, END * (1 + 1e-12)])

    def run(end, **chosen):
        return dw.simulate(model, start, np.linspace(0, end, 21), paths=paths, seed=0, threads=1, **options, **chosen)

    found = run(END)
    told = {"its step given": lambda: run(END, method=found.method, dt=found.dt)}
    work = f"Default step, {work}, {paths:,} path{'s' * (paths > 1)}" + ", repeated" * repeated
    return race(work, lambda: run(next(ends)), told, goal=0.7, seconds=0.3)


def first_passage(paths, dt=0.01):
    """Brownian motion with a drift of 1 reaches 1 after a mean time of 1. Both sides test the bridge between steps."""
    model = dw.Model(lambda x: 1.0, dim=1, noise=dw.White(0.5))

    def numpy():
        rng, x, t, times = np.random.default_rng(0), np.zeros(paths), 0.0, []
        while len(x):
            after, t = x + dt + np.sqrt(0.5 * dt) * rng.standard_normal(len(x)), t + dt
            going = 2 * (1 - x) * (1 - after) > 0.5 * dt * rng.standard_exponential(len(x))
            times.append(np.full(len(x) - going.sum(), t - dt / 2))
            x = after[going]
        return np.concatenate(times)

    def ours():
        return dw.simulate(model, 0, [0, 50], paths=paths, dt=dt, stop=lambda x: x[0] - 1, seed=0, threads=1).stop_time

    return race(
        f"First passage, {paths:,} paths", ours, {"NumPy": numpy}, error=lambda t: abs(t.mean() - 1), seconds=0.3
    )


def rows():
    """Times are for one call. Errors are relative, in the final variance or the mean time, and mostly chance."""
    for nu, paths in ((0.5, 101), (0.5, 20_001), (2.5, 20_001)):
        yield markov(nu, paths)
    well, rough = dw.models.double_well(), dw.Coloured(0.5, dw.kernels.Exponential(0.3))
    for paths in (1, 20_001):
        yield choosing("double well", well, 1, paths)
    yield choosing("double well", well, 1, 1, repeated=True)
    yield choosing("Cox-Ingersoll-Ross", CIR, 0.04, 20_001)
    yield choosing("Lorenz-96", dw.models.lorenz96(noise=dw.White(0.25)), dw.Gaussian(2, 4), 301)
    yield choosing("van der Pol, rough noise", dw.models.van_der_pol(noise=rough), [2, 0], 3001)
    yield choosing("escape from a well", well, -1, 3001, stop=lambda x: x[0])
    for paths in (101, 50_001):
        yield first_passage(paths)
