"""DAPPER's twin experiments: no model noise, every state observed, 1,000 cycles."""

import numpy as np

import driftwell as dw


def lorenz63(x):
    return np.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def lorenz96(x):
    return (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + 8


SETUPS = {  # drift, prior, dt, steps a cycle, error variance, burn-in time
    63: (lorenz63, dw.Gaussian([1.509, -1.531, 25.46], 2), 0.01, 25, 2, 16),
    96: (lorenz96, dw.Gaussian(np.eye(40)[0], 0.001), 0.05, 1, 1, 20),
}


def experiment(system, seeds=5, cycles=1000):
    """The times, the true states and the data, the last two with one entry for each seed."""
    drift, prior, h, steps, variance, _ = SETUPS[system]
    rng = np.random.default_rng(system)
    x, truth = prior.mean[:, None] + np.sqrt(prior.cov) * rng.normal(size=(len(prior.mean), seeds)), []
    for _ in range(cycles * steps):
        k1 = drift(x)
        k2 = drift(x + h / 2 * k1)
        k3 = drift(x + h / 2 * k2)
        truth.append(x := x + h / 6 * (k1 + 2 * k2 + 2 * k3 + drift(x + h * k3)))
    states = np.transpose(truth[steps - 1 :: steps], (2, 0, 1))
    return h * steps * np.arange(1, cycles + 1), states, states + np.sqrt(variance) * rng.normal(size=states.shape)


EXPERIMENTS = {}


def scores(system, method, run=dw.filter, cycles=1000):
    """For each seed, the time average of the RMS error after the burn-in."""
    drift, prior, h, _, variance, burn_in = SETUPS[system]
    if system not in EXPERIMENTS:
        EXPERIMENTS[system] = experiment(system)
    times, truth, y = EXPERIMENTS[system]
    times, truth, y = times[:cycles], truth[:, :cycles], y[:, :cycles]
    model = dw.Model(drift, dim=truth.shape[-1], obs_noise=dw.Independent(variance))
    errors = run(model, times, y, prior=prior, t0=0, dt=h, method=method).mean - truth
    return np.sqrt((errors**2).mean(axis=-1))[:, times > burn_in].mean(axis=1)
