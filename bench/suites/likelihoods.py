"""Likelihoods, gradients, posteriors and pathwise derivatives. It pins itself to one core, for the sake of JAX."""

import functools
import os
import time
from importlib.util import find_spec

import numpy as np
from scipy import stats

import driftwell as dw
from baselines import likelihood_numba as by_numba
from baselines.likelihood_numba import THETA, H, data, skew
from driftwell.inference.diagnostics import diagnostics
from harness import Row, race

CORES = os.sched_getaffinity(0)
os.sched_setaffinity(0, [min(CORES)])

import jax  # noqa: E402

from baselines import likelihood_jax as by_jax  # noqa: E402

SEEN = {"noise": dw.White(lambda q=0.5: q), "observe": lambda x: x[0], "obs_noise": dw.Independent(lambda r=0.2: r)}
OPTIONS = {"prior": dw.Gaussian(0, 1), "threads": 1}


def linear(n):
    return dw.Model(lambda x, a=1.0: skew(n) @ x - a * x, dim=n, **SEEN), {}


CASES = {"1 state": linear(1), "2 states": linear(2), "4 states": linear(4)}
CASES["van der Pol"] = (
    dw.Model(lambda x, a=1.0: [x[1], a * (1 - x[0] ** 2) * x[1] - x[0]], dim=2, **SEEN),
    {"method": dw.Kalman(moments="linearised"), "dt": H},
)


def compiled(function, *arguments):
    run, arguments = jax.jit(function), [jax.numpy.array(argument) for argument in arguments]
    return lambda: jax.block_until_ready(run(*arguments))


def likelihoods(name):
    (model, options), numba, scan = CASES[name], by_numba.FILTERS[name], by_jax.FILTERS[name]
    y, many = data(1000), data(100_000).reshape(1000, 100)
    sets = THETA * np.random.default_rng(0).uniform(0.8, 1.2, (256, 3))
    ll = dw.likelihood(model, H * np.arange(1000), y, free=list("aqr"), **OPTIONS, **options)
    summed = dw.likelihood(model, H * np.arange(100), many[..., None], free=list("aqr"), **OPTIONS, **options)
    exact = numba(THETA, y)
    yield race(
        f"{name}: one set",
        lambda: ll(THETA),
        {"Numba": lambda: numba(THETA, y)},
        goal=0.7,
        error=lambda found: abs(found - exact),
        seconds=0.5,
    )
    rivals = {"Numba": lambda: [numba(row, y) for row in sets], "JAX": compiled(jax.vmap(scan, (0, None)), sets, y)}
    yield race(f"{name}: 256 sets", lambda: ll(sets), rivals, goal=5, seconds=0.5)
    rivals = {
        "Numba": lambda: [numba(THETA, row) for row in many],
        "JAX": compiled(jax.vmap(scan, (None, 0)), THETA, many),
    }
    yield race(f"{name}: 1,000 series of 100 rows", lambda: summed(THETA), rivals, goal=2, seconds=0.5)
    rivals = {
        "JAX": compiled(jax.value_and_grad(scan), THETA, y),
        "JAX, forward": compiled(by_jax.forward(scan), THETA, y),
    }
    yield race(f"{name}: with its gradient", lambda: ll.value_and_grad(THETA), rivals, goal=3, seconds=0.5)


def seconds_an_effective_draw(run):
    """Of the worst parameter."""
    size, best = diagnostics(run())[1].min(), np.inf
    for _ in range(3):
        start = time.perf_counter()
        run()
        best = min(best, time.perf_counter() - start)
    return float(best / size)


def posterior(name, count):
    """Our time is the whole call's, with its search and warm-up. NumPyro's leaves out its compiling and warm-up."""
    (model, options), y, free = CASES[name], data(count), dict.fromkeys("aqr", stats.lognorm(1))
    ours = seconds_an_effective_draw(
        lambda: dw.sample(model, H * np.arange(count), y, free=free, seed=0, **OPTIONS, **options).values
    )
    chains = [by_jax.nuts(by_jax.FILTERS[name], jax.numpy.array(y), forward, 2000) for forward in (False, True)]
    theirs = min(seconds_an_effective_draw(lambda chain=chain: chain()[None]) for chain in chains)
    return Row(f"{name}, {count:,} rows: an effective draw", ours, "NumPyro", theirs, 3 if model.dim == 1 else 5)


def irregular(states):
    from celerite2 import GaussianProcess, terms

    rng = np.random.default_rng(0)
    times, y = np.cumsum(rng.exponential(H, 1000)), rng.normal(size=1000)
    if states == 1:
        model, term = CASES["1 state"][0], lambda: terms.RealTerm(a=0.25, c=1.0)
    else:
        spring = {"noise": dw.White(lambda q=0.5: [0, q])}
        model = dw.Model(lambda x, a=1.0: [x[1], -4 * x[0] - a * x[1]], dim=2, **SEEN | spring)
        term = functools.partial(terms.SHOTerm, sigma=0.25, w0=2.0, Q=2.0)
    process = GaussianProcess(term())

    def celerite():
        process.kernel = term()
        process.compute(times, diag=0.2, check_sorted=False)
        return process.log_likelihood(y)

    ll, exact = dw.likelihood(model, times, y, prior="stationary", free=list("aqr"), threads=1), celerite()
    work = f"Irregular times, {states} state{'s' * (states > 1)}"
    return race(work, lambda: ll(THETA), {"celerite2": celerite}, goal=1, error=lambda found: abs(found - exact))


def derivatives():
    def lorenz(x, sigma=10.0, rho=28.0, beta=8 / 3):
        return [sigma * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - beta * x[2]]

    model = dw.Model(lorenz, dim=3, noise=dw.White(1.0))
    options = {"paths": 1000, "dt": 1e-3, "seed": 0, "threads": 1, "sensitivity": list(model.params)}
    mean = functools.partial(by_jax.lorenz_mean, key=jax.random.key(0), paths=1000, steps=1000, h=1e-3)
    theta = list(model.params.values())
    rivals = {"JAX": compiled(jax.grad(mean), theta), "JAX, forward": compiled(jax.jacfwd(mean), theta)}
    work = "Pathwise derivatives of Lorenz-63 in three parameters, a step"
    return race(work, lambda: dw.simulate(model, [1, 1, 25], [0, 1], **options), rivals, goal=10, per=1e6)


def rows():
    for name in CASES:
        yield from likelihoods(name)
    yield from map(irregular, (1, 2) if find_spec("celerite2") else ())
    for name in CASES:
        yield posterior(name, 100)
    yield posterior("2 states", 1000)
    yield derivatives()
    os.sched_setaffinity(0, CORES)
