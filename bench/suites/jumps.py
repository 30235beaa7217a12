"""Reactions, jumps and counts against purpose-built Numba. Errors are relative, and mostly chance."""

import os

import numpy as np
from scipy import sparse, stats

import driftwell as dw
from baselines import jumps as rivals
from harness import race

RNG = np.random.default_rng(0)
GENE = dw.reactions([[1, 0], [-1, 0], [0, 1], [0, -1]], lambda x: [10, x[0], 5 * x[0], 0.2 * x[1]])
EPIDEMIC = dw.reactions([[-1, 1], [0, -1]], lambda x: [3e-5 * x[0] * x[1], 0.1 * x[1]])
MERTON = dw.Model(
    lambda x: 0.05 * x,
    dim=1,
    noise=dw.White(diffusion=lambda x: 0.2 * x),
    events=[dw.Event(lambda x, rng: x * rng.lognormal(-0.1, 0.15), rate=3)],
)


def paths_row(work, model, start, end, paths, rival, state, exact, goal, **options):
    return race(
        f"{work}, {paths:,} path{'s' * (paths > 1)}",
        lambda: dw.simulate(model, start, [0, end], paths=paths, seed=0, threads=1, **options).mean[1, state],
        {"Numba": lambda: rival(paths, RNG)[0]},
        goal=goal,
        error=lambda mean: abs(mean / exact - 1),
        seconds=0.5,
    )


def ring(species, paths=8):
    """Ten molecules a site hop round a ring, for about 1e5 events a path."""
    changes = sparse.eye(species, k=1) + sparse.eye(species, k=1 - species) - sparse.eye(species)
    model = dw.reactions(changes, lambda x: x)
    return lambda: dw.simulate(model, 10, [0, 1e4 / species], paths=paths, seed=0, threads=1)


def sir(x, rng, beta=3.8):
    infected = rng.binomial(x[0], -np.expm1(-beta * x[1] / 38_000 / 7))
    recovered = rng.binomial(x[1], -np.expm1(-2 / 7))
    return [x[0] - infected, x[1] + infected - recovered, x[2] + recovered]


def pypomp_filter(weeks, cases, start, size):
    """With its fast binomials, which are approximate, and in float64."""
    os.environ["PJRT_NPROC"] = "1"  # one thread against one
    import jax
    import jax.numpy as jnp
    import pandas as pd
    import pypomp

    jax.config.update("jax_enable_x64", True)

    def rinit(theta_, key, covars, t0):
        return dict(zip(("S", "I", "H"), map(float, start)))

    def rproc(X_, theta_, key, covars, t, dt):
        first, second = jax.random.split(key)
        infected = pypomp.random.fast_binomial(first, X_["S"], -jnp.expm1(-theta_["beta"] * X_["I"] / 38_000 * dt))
        recovered = pypomp.random.fast_binomial(second, X_["I"], -jnp.expm1(-2 * dt))
        return {"S": X_["S"] - infected, "I": X_["I"] + infected - recovered, "H": X_["H"] + recovered}

    def dmeas(Y_, X_, theta_, covars, t):
        return jax.scipy.stats.nbinom.logpmf(Y_["cases"], 10, 10 / (10 + 0.06 * X_["H"] + 1e-9))

    table, theta = pd.DataFrame({"cases": cases}, index=weeks.astype(float)), pypomp.PompParameters({"beta": 3.8})
    model = pypomp.Pomp(table, theta, ["S", "I", "H"], 0.0, rinit, rproc, dmeas=dmeas, nstep=7, accumvars=["H"])

    def run():
        model.pfilter(size, key=jax.random.key(0))
        return float(np.ravel(model.results_history[-1].logLiks)[0])

    return run


def particles(size, rival="Numba"):
    model = dw.Model(
        step=sir, period=1 / 7, dim=3, observe=lambda x: stats.nbinom(10, 10 / (10 + 0.06 * x[2] + 1e-9)), totals=[2]
    )
    start, weeks, method = [22_800, 20, 0], np.arange(1, 43), dw.Particle(size, seed=0)
    cases = dw.simulate(model, start, np.r_[0, weeks], seed=2).y[0, 1:, 0]
    exact = dw.filter(model, weeks, cases, prior=start, t0=0, method=dw.Particle(200_000, seed=1)).log_likelihood

    def numba():
        return rivals.bootstrap(cases, size, RNG, np.array(start[:2]))

    return race(
        f"Binomial steps, {size:,} particles",
        lambda: dw.filter(model, weeks, cases, prior=start, t0=0, method=method, threads=1).log_likelihood,
        {rival: numba if rival == "Numba" else pypomp_filter(weeks, cases, start, size)},
        goal=2 if rival == "Numba" else 10,
        error=lambda found: abs(found / exact - 1),
        seconds=0.5,
    )


def rows():
    for paths in (2000, 13, 1):
        yield paths_row("Gillespie, a gene", GENE, 0, 50, paths, rivals.gene, 1, 250, 3 if paths > 100 else None)
    yield paths_row("Gillespie, an epidemic", EPIDEMIC, [9990, 10], 250, 500, rivals.epidemic, 0, 594.5, 3)
    yield race("Gillespie, 20,000 reactions", ring(20_000), {"200 reactions, as many events": ring(200)}, seconds=0.5)
    for paths in (40_000, 300):
        yield paths_row("Merton", MERTON, 1, 1, paths, rivals.merton, 0, 0.8148, 2, dt=1 / 250)
    for size in (10_000, 500):
        yield particles(size)
    yield particles(10_000, "pypomp")
