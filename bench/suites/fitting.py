"""Whole fits, with their standard errors, against statsmodels. The error is the shortfall in log-likelihood."""

from pathlib import Path

import numpy as np
from statsmodels.tsa.statespace.structural import UnobservedComponents

import driftwell as dw
from harness import race

NILE = np.loadtxt(Path(__file__).parents[2] / "examples/data/nile.csv", delimiter=",", skiprows=1)[:, 1]


def against(work, model, y, variance, start, **components):
    peer, times = UnobservedComponents(y, loglikelihood_burn=0, **components), np.arange(len(y))
    peer.initialize_known([0], [[variance]])

    def statsmodels():
        result = peer.fit(start, disp=False, cov_type="approx")
        return result.llf + 0 * result.bse[0]

    def ours():
        return dw.fit(
            model, times, y, prior=dw.Gaussian(0, variance), free=list(model.params), threads=1
        ).log_likelihood

    best = max(ours(), statsmodels())
    return race(
        f"{work}, {len(y):,} rows",
        ours,
        {"statsmodels": statsmodels},
        goal=3 if len(y) < 1000 else None,
        error=lambda found: best - found,
    )


def level(y):
    model = dw.Model(dim=1, noise=dw.White(lambda q=150.0: q), obs_noise=dw.Independent(lambda r=1500.0: r))
    return against("Two variances", model, y, 1e7, [1500, 150], level="local level")


def relaxation(count):
    """At even times an Ornstein-Uhlenbeck process is an autoregression. Both sides start from the same one."""
    model = dw.models.ornstein_uhlenbeck(obs_noise=dw.Independent(0.5), rate=0.1)
    y = dw.simulate(model, 0, np.arange(count), seed=0).y[0, :, 0]
    y[np.random.default_rng(0).random(count) < 0.1] = np.nan
    model = dw.Model(
        lambda x, rate=0.5: -rate * x, dim=1, noise=dw.White(lambda q=2.0: q), obs_noise=dw.Independent(lambda r=1.0: r)
    )
    start = [1, 2 * (1 - np.exp(-1)), np.exp(-0.5)]
    return against("A rate and two variances, 10% missing", model, y, 5, start, irregular=True, autoregressive=1)


def rows():
    rng = np.random.default_rng(0)
    yield level(NILE)
    yield level(40 * rng.normal(size=20_000).cumsum() + 120 * rng.normal(size=20_000))
    for count in (301, 5001):
        yield relaxation(count)
