"""Models and sizes that nothing was tuned to, beside diffrax and plain NumPy."""

import os

import numpy as np

import driftwell as dw
from baselines.cubature import Cubature
from harness import race

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1")
import diffrax
import jax
import lineax

jax.config.update("jax_enable_x64", True)
DT, SIGMA = 0.01, 0.3


def network(dim):
    weights = np.random.default_rng(dim).normal(size=(dim, dim)) / np.sqrt(dim)
    return dim, lambda x, xp=np: weights @ xp.tanh(x) - x


def kuramoto(x, xp=np):
    return 1 + xp.sin(x[None] - x[:, None]).mean(axis=1)


def repressilator(x, xp=np):
    return 10 / (1 + xp.abs(xp.roll(x, 1, 0)) ** 2.4) - x


def morris_lecar(x, xp=np):
    v, w = x
    opening = (1 + xp.tanh((v - 0.1) / 0.145)) / 2
    current = 0.1 - (1 + xp.tanh((v + 0.01) / 0.15)) / 2 * (v - 1) - 2 * w * (v + 0.7) - (v + 0.5) / 2
    return xp.stack([current, (opening - w) * xp.cosh(xp.clip(v - 0.1, -1, 1) / 0.29) / 3])


MODELS = {
    "Morris-Lecar": (2, morris_lecar),
    "repressilator": (3, repressilator),
    "Kuramoto, 7 phases": (7, kuramoto),
    "dense network, 50": network(50),
    "dense network, 500": network(500),
}


def with_numpy(dim, drift, paths, steps):
    rng, x = np.random.default_rng(0), np.full((dim, paths), 0.1)
    for _ in range(steps):
        x = x + DT * drift(x) + SIGMA * np.sqrt(DT) * rng.standard_normal(x.shape)
    return x


def with_diffrax(dim, drift, paths, steps):
    def solve(key):
        noise = diffrax.UnsafeBrownianPath((dim,), key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x, jax.numpy)), diffrax.ControlTerm(lambda t, x, _: diagonal, noise)
        )
        options = {"adjoint": diffrax.ForwardMode(), "max_steps": steps + 1}
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0, steps * DT, DT, jax.numpy.full(dim, 0.1), **options).ys

    diagonal = lineax.DiagonalLinearOperator(jax.numpy.full(dim, SIGMA))
    compiled, keys = jax.jit(jax.vmap(solve)), jax.random.split(jax.random.key(0), paths)
    return lambda: compiled(keys).block_until_ready()


def ensemble(name, paths, steps):
    dim, drift = MODELS[name]
    model = dw.Model(lambda x: drift(x), dim=dim, noise=dw.White(SIGMA**2))
    rivals = {"NumPy": lambda: with_numpy(dim, drift, paths, steps), "diffrax": with_diffrax(dim, drift, paths, steps)}

    def ours():
        return dw.simulate(model, 0.1, [0, steps * DT], paths=paths, dt=DT, seed=0, threads=1)

    return race(f"Euler, {name}, {paths:,} paths", ours, rivals, goal=2, per=paths * steps, seconds=0.5)


def extended_with_numpy(weights, y):
    """An extended Kalman filter for the network, with one Euler step a row."""
    identity = np.eye(len(weights))
    mean, cov = np.zeros(len(weights)), identity
    for row in y:
        gain = np.linalg.solve(cov + identity, cov).T
        mean, cov = mean + gain @ (row - mean), cov - gain @ cov
        flow = identity + 0.1 * (weights / np.cosh(mean) ** 2 - identity)
        mean, cov = mean + 0.1 * (weights @ np.tanh(mean) - mean), flow @ cov @ flow.T + 0.1 * SIGMA**2 * identity
    return mean


def cubature_with_numpy(weights, y):
    identity = np.eye(len(weights))
    peer = Cubature(lambda x: weights @ np.tanh(x) - x, SIGMA**2 * identity, lambda x: x, identity, 0 * y[0], identity)
    for row in y:
        peer.update(row)
        peer.predict(0.1)


def nonlinear_kalman(dim, rows, moments):
    weights = np.random.default_rng(dim).normal(size=(dim, dim)) / np.sqrt(dim)
    model = dw.Model(
        lambda x: weights @ np.tanh(x) - x, dim=dim, noise=dw.White(SIGMA**2), obs_noise=dw.Independent(1.0)
    )
    times, method = 0.1 * np.arange(rows), dw.Kalman(moments=moments)
    y = dw.simulate(model, 0.1, times, dt=0.1, seed=0).y[0]
    rivals = {
        "cubature": {"NumPy, one RK4 step": lambda: cubature_with_numpy(weights, y)},
        "linearised": {"NumPy, one Euler step": lambda: extended_with_numpy(weights, y)},
    }
    return race(
        f"Kalman, {moments}, dense network, {dim}",
        lambda: dw.filter(model, times, y, prior=dw.Gaussian(0, 1), method=method, threads=1),
        rivals[moments],
        per=rows,
        seconds=0.5,
    )


def tracing(work, dim, drift):
    return race(f"Tracing {work}", lambda: dw.Model(drift, dim=dim, noise=dw.White(1.0)), seconds=0.3)


def rows():
    """Times are for one step of one path, one row, or one call."""
    for name, (dim, _) in MODELS.items():
        yield ensemble(name, 3001 if dim < 50 else 301, max(1000 // dim, 20))
        yield ensemble(name, 1, 100_000 // dim)
    for dim, count in ((3, 1000), (50, 100), (200, 10)):
        for moments in ("cubature", "linearised"):
            yield nonlinear_kalman(dim, count, moments)
    yield tracing("Morris-Lecar", 2, lambda x: morris_lecar(x))
    yield tracing("Lorenz-96, 1,000 states", 1000, lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8)
    yield tracing(
        "the same, in a loop",
        1000,
        lambda x: [(x[(k + 1) % 1000] - x[k - 2]) * x[k - 1] - x[k] + 8 for k in range(1000)],
    )
    yield tracing("a dense network, 500 states", 500, lambda x: MODELS["dense network, 500"][1](x))
    small = dw.models.ornstein_uhlenbeck(obs_noise=dw.Independent(1.0))
    for work, call in {
        "simulate, 10 steps": lambda: dw.simulate(small, 0, [0, 1], dt=0.1, seed=0),
        "simulate, choosing its step": lambda: dw.simulate(small, 0, [0, 1], seed=0),
        "filter, 2 rows": lambda: dw.filter(small, [0, 1], [0, 1], prior=0),
        "with_params": lambda: small.with_params(rate=2),
    }.items():
        yield race(f"The smallest call: {work}", call, seconds=0.2)
