"""Kalman, ensemble and particle filters against statsmodels and purpose-built Numba."""

import numpy as np
from scipy import linalg
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import driftwell as dw
from baselines import filters as rival
from harness import race


def kalman(dim, outputs, count=5000, missing=0.0, irregular=False, smoothing=False, goal=2):
    rng = np.random.default_rng(dim)
    a, h = rng.normal(size=(dim, dim)) / np.sqrt(4 * dim) - np.eye(dim), rng.normal(size=(outputs, dim))
    spans = rng.uniform(0.1, 0.3, count) if irregular else np.full(count, 0.2)
    times, y = (
        np.r_[0, np.cumsum(spans[:-1])] if irregular else 0.2 * np.arange(count),
        rng.normal(size=(count, outputs)),
    )
    y[rng.random(y.shape) < missing] = np.nan
    model = dw.Model(
        lambda x: a @ x, dim=dim, noise=dw.White(1.0), observe=lambda x: h @ x, obs_noise=dw.Independent(1.0)
    )
    run = dw.smooth if smoothing else dw.filter

    def statsmodels():
        """Discretising is part of the job, since statsmodels takes no continuous model."""
        steady = linalg.solve_continuous_lyapunov(a, -np.eye(dim))
        flow = linalg.expm(a * spans[: count if irregular else 1, None, None])
        peer = KalmanSmoother(outputs, dim, design=h, obs_cov=np.eye(outputs), selection=np.eye(dim))
        peer.bind(y)
        peer["transition"] = flow.transpose(1, 2, 0)
        peer["state_cov"] = (steady - flow @ steady @ flow.mT).transpose(1, 2, 0)
        peer.initialize_known(np.zeros(dim), np.eye(dim))
        return peer.smooth().smoothed_state.T if smoothing else peer.filter().filtered_state.T

    reference = statsmodels()
    notes = ", 10% missing" * bool(missing) + ", irregular times" * irregular + f", {count} rows" * (count < 1000)
    return race(
        f"Kalman {run.__name__}, {dim} states, {outputs} outputs{notes}",
        lambda: run(model, times, y, prior=dw.Gaussian(0, 1), threads=1).mean,
        {"statsmodels": statsmodels},
        goal=goal,
        error=lambda mean: np.abs(mean - reference).max(),
        per=count,
    )


def ensemble(drift, start, size, dt, steps, variance, inflation, cycles=1000, goal=2):
    truth, y = rival.twin_experiment(start, cycles, dt, steps, variance, seed=0)
    members = start + 0.1 * np.random.default_rng(1).normal(size=(size, len(start)))
    model = dw.Model(drift, dim=len(start), obs_noise=dw.Independent(variance))
    times, method = dt * steps * np.arange(1, cycles + 1), dw.EnsembleKalman(size, inflation=inflation)
    return race(
        f"Ensemble filter, {drift.__name__}, {len(start)} states, {size} members",
        lambda: dw.filter(model, times, y, prior=dw.Samples(members), t0=0, dt=dt, method=method, threads=1).mean,
        {"Numba": lambda: rival.etkf(members.T.copy(), y, dt, steps, variance, inflation)},
        goal=goal,
        error=lambda mean: np.sqrt(((mean - truth) ** 2).mean(axis=1)).mean(),
        per=cycles,
    )


def lorenz63(x):
    return [10 * (x[1] - x[0]), 28 * x[0] - x[1] - x[0] * x[2], x[0] * x[1] - 8 / 3 * x[2]]


def lorenz96(x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


def volatility(size, count, dt=None, threads=1):
    rate, variance = -np.log(rival.MEMORY), rival.SHOCK**2 / (1 - rival.MEMORY**2)
    model = dw.Model(
        lambda x: rate * (rival.LEVEL - x),
        dim=1,
        noise=dw.White(2 * rate * variance),
        log_likelihood=lambda x, y: -0.5 * (x + y**2 * np.exp(-x) + np.log(2 * np.pi)),
    )
    prior, times, rng = dw.Gaussian(rival.LEVEL, variance), np.arange(count), np.random.default_rng(0)
    y = np.exp(dw.simulate(model, prior, times, dt=1, seed=0).x[0, :, 0] / 2) * rng.normal(size=count)
    options = {"prior": prior, "method": dw.Particle(size, seed=0), "dt": dt, "threads": threads}
    return (lambda: dw.filter(model, times, y, **options).log_likelihood), (lambda n=size: rival.volatility(y, n, rng))


def particle(size, dt, goal=None):
    ours, numba = volatility(size, 300, dt)
    reference = numba(300_000)
    work = f"Particle filter, {size:,} particles, " + ("one step a row" if dt else "default steps")
    return race(work, ours, {"Numba": numba}, goal=goal, error=lambda total: abs(total - reference), per=300 * size)


def streaming(count=20_000):
    model = dw.Model(
        lambda x: [x[1], -x[0]], dim=2, noise=dw.White(1.0), observe=lambda x: x[0], obs_noise=dw.Independent(1.0)
    )
    rows, vector = list(enumerate(np.random.default_rng(0).normal(size=(count, 1)))), np.ones(2)

    def ours():
        online = dw.OnlineFilter(model, prior=dw.Gaussian(0, 1), t0=0)
        for t, y in rows:
            online.update(t, y)

    def dots():
        for _ in rows:
            np.dot(vector, vector)

    return race("Streaming update, 2 states", ours, {"a bare np.dot": dots}, goal=0.2, per=count)


def rows():
    """Times are for one row, and for particles also for one particle."""
    for dim, outputs in ((1, 1), (4, 2), (20, 10)):
        yield kalman(dim, outputs)
    yield kalman(1, 1, count=100, goal=None)
    for dim, outputs in ((1, 1), (4, 2), (20, 10), (50, 7)):
        yield kalman(dim, outputs, 2000, missing=0.1, goal=None)
    for dim, outputs in ((4, 2), (20, 10)):
        yield kalman(dim, outputs, 2000, irregular=True, goal=None)
        yield kalman(dim, outputs, 2000, smoothing=True, goal=None)
    yield streaming()
    yield ensemble(lorenz63, np.array([1.509, -1.531, 25.46]), 10, 0.01, 25, 2.0, 1.02)
    settled = rival.twin_experiment(np.eye(40)[0], 1, 0.05, 400, 1.0, 0)[0][0]
    yield ensemble(lorenz96, settled, 24, 0.05, 1, 1.0, 1.013)
    yield ensemble(lorenz96, np.resize(settled, 200), 101, 0.05, 1, 1.0, 1.03, cycles=50, goal=None)
    yield particle(10_000, 1, goal=2)
    yield particle(10_000, None, goal=2)
    yield particle(333, 1)
    for count in (50, 300):
        one, two = (volatility(200_000, count, 1, threads)[0] for threads in (1, 2))
        yield race(f"Two threads, 200,000 particles, {count} rows", two, {"one thread": one}, goal=1.8, per=2e5 * count)
