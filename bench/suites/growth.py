"""Each call at ten times the size. The rival is the small job, run ten times."""

import numpy as np

import driftwell as dw
from harness import race

ERRORS = dw.Independent(1.0)
WELL = dw.models.double_well(obs_noise=ERRORS)


def tenfold(work, job, size):
    small, large = job(size), job(10 * size)
    rival = {"ten small ones": lambda: [small() and None for _ in range(10)]}
    return race(f"{work}: {size:,} to {10 * size:,}", large, rival, seconds=0.3)


def filtering(model, rows, run=dw.filter, series=1, **options):
    times, prior = 0.05 * np.arange(rows), dw.Gaussian(1, 0.3)
    y = dw.simulate(model, prior, times, paths=series, dt=0.01, seed=0).y
    return lambda: run(model, times, y, prior=prior, threads=1, **options)


def ring(dim):
    return dw.models.lorenz96(dim, noise=dw.White(0.1), obs_noise=ERRORS)


def simulating(model, paths=1, saved=11, **options):
    times = np.linspace(0, 0.1 * (saved - 1), saved)
    return lambda: dw.simulate(model, dw.Gaussian(1, 0.3), times, paths=paths, seed=0, threads=1, **options)


def settling(cells):
    grid = dw.Grid(-3, 3, cells)
    return lambda: dw.stationary(WELL, grid)


def jobs():
    """The work, a function that prepares it at any size, and its small size."""
    rough = dw.models.double_well(noise=dw.Coloured(0.5, dw.kernels.Exponential(0.3)))
    local = dw.EnsembleKalman(20, localisation=4, seed=0)
    yield "simulate, states", lambda dim: simulating(ring(dim), 32, dt=0.01), 301
    yield "simulate with the default step, states", lambda dim: simulating(ring(dim), 32), 51
    yield "simulate with rough noise, saved times", lambda saved: simulating(rough, 32, saved), 1001
    yield "Kalman smooth, rows", lambda rows: filtering(WELL, rows, dw.smooth, method=dw.Kalman()), 2001
    yield "Mixture smooth, rows", lambda rows: filtering(WELL, rows, dw.smooth), 201
    yield "Kalman filter, series", lambda series: filtering(WELL, 50, series=series, method=dw.Kalman()), 51
    yield "Ensemble filter, members", lambda n: filtering(ring(10), 20, method=dw.EnsembleKalman(n)), 201
    yield "Ensemble filter, states", lambda n: filtering(ring(n), 10, method=dw.EnsembleKalman(20)), 301
    yield "Localised ensemble filter, states", lambda dim: filtering(ring(dim), 5, method=local), 201
    yield "Particle filter, particles", lambda size: filtering(WELL, 20, method=dw.Particle(size)), 20_001
    yield "Particle smooth, rows", lambda n: filtering(WELL, n, dw.smooth, method=dw.Particle(1000)), 101
    grid = dw.GridFilter(dw.Grid(-3, 3, 101))
    yield "Grid smooth, rows", lambda rows: filtering(WELL, rows, dw.smooth, method=grid), 101
    yield "stationary, cells on a line", settling, 5001


def rows():
    """A ratio of 1 or more says that time grows no faster than the job."""
    return (tenfold(*job) for job in jobs())
