"""Nonlinear filtering problems with vague priors, sparse rows and gaps, for the tests and the benchmarks.

data/nonlinear.npz holds each one's rows, and what a large bootstrap filter makes of them. tools/write_references.py
writes it. Run this to compare the default filter with that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

import driftwell as dw

REFERENCES = Path(__file__).parent / "data/nonlinear.npz"
ROWS, AHEAD = 50, 5


@dataclass(frozen=True)
class Case:
    """Functions take the state and the time, and return tuples. `noise` gives each state's own deviation.

    With no `substeps`, the drift is a map. The errors' `law` is "norm" or "t" with the scale `error`, "poisson", or
    "volatility", which is normal with the output as its deviation.
    """

    drift: Callable
    noise: Callable
    observe: Callable
    error: float
    mean: tuple
    variance: tuple
    interval: float
    substeps: int
    law: str = "norm"
    period: float | None = None
    lower: float | None = None

    @property
    def times(self):
        return self.interval * np.arange(ROWS + AHEAD)

    @property
    def prior(self):
        return dw.Gaussian(self.mean, self.variance)

    def model(self):
        dim = len(self.mean)
        laws = {
            "t": lambda x, t: stats.t(4, np.array(self.observe(x, t)), self.error),
            "poisson": lambda x, t: stats.poisson(np.array(self.observe(x, t))),
            "volatility": lambda x, t: stats.norm(0, np.array(self.observe(x, t))),
        }
        seen = (
            {"observe": laws[self.law]}
            if self.law in laws
            else {"observe": self.observe, "obs_noise": dw.Independent(self.error**2), "obs_period": self.period}
        )
        if self.substeps:
            return dw.Model(
                self.drift, dim=dim, noise=dw.White(diffusion=self.noise), bounds=(self.lower, None), **seen
            )
        return dw.Model(step=self.drift, dim=dim, noise=dw.Independent(np.square(self.noise(None, 0))), **seen)


def first(x, t):
    return (x[0],)


def lorenz(x, t):
    return 10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]


def epidemic(x, t):
    """The susceptible share's log, the infected share's, and that of the contact rate."""
    return -np.exp(x[2] + x[1]), np.exp(x[2] + x[0]) - 0.4, -0.05 * x[2]


def ranges(x, t):
    return np.hypot(x[0], x[1]), np.hypot(x[0] - 8, x[1] - 1)


CASES = {
    "double well": Case(lambda x, t: (x[0] - x[0] ** 3,), lambda x, t: (0.7,), first, 0.8, (0,), (2,), 1, 40),
    "double well, seen squared": Case(
        lambda x, t: (x[0] - x[0] ** 3 + 0.1,),
        lambda x, t: (0.5,),
        lambda x, t: (x[0] ** 2,),
        0.3,
        (0.2,),
        (1,),
        0.5,
        20,
    ),
    "sine drift": Case(lambda x, t: (-1.5 * np.sin(x[0]),), lambda x, t: (1.1,), first, 1.5, (0,), (9,), 1, 16),
    "cubic sensor": Case(
        lambda x, t: (-0.3 * x[0],), lambda x, t: (0.8,), lambda x, t: (x[0] ** 3,), 0.7, (0,), (4,), 0.5, 6
    ),
    "saturating sensor": Case(
        lambda x, t: (-0.2 * x[0],), lambda x, t: (1.0,), lambda x, t: (np.tanh(x[0]),), 0.15, (0,), (9,), 1, 6
    ),
    "pendulum over the top": Case(
        lambda x, t: (x[1], -np.sin(x[0]) - 0.05 * x[1]),
        lambda x, t: (0.0, 0.35),
        lambda x, t: (np.sin(x[0]),),
        0.2,
        (2.5, 0),
        (0.5, 0.3),
        0.5,
        8,
    ),
    "forced Duffing": Case(
        lambda x, t: (x[1], x[0] - x[0] ** 3 - 0.25 * x[1] + 0.3 * np.cos(t)),
        lambda x, t: (0.0, 0.15),
        first,
        0.4,
        (0, 0),
        (1, 1),
        1.5,
        30,
    ),
    "van der Pol": Case(
        lambda x, t: (x[1], 2 * (1 - x[0] ** 2) * x[1] - x[0]),
        lambda x, t: (0.0, 0.3),
        first,
        0.5,
        (0, 0),
        (2, 2),
        1.3,
        60,
    ),
    "FitzHugh-Nagumo": Case(
        lambda x, t: (x[0] - x[0] ** 3 / 3 - x[1] + 0.33, 0.08 * (x[0] + 0.7 - 0.8 * x[1])),
        lambda x, t: (0.15, 0.02),
        first,
        0.5,
        (0, 0),
        (1, 0.3),
        4,
        40,
    ),
    "predator and prey": Case(
        lambda x, t: (1 - np.exp(x[1]), np.exp(x[0]) - 1),
        lambda x, t: (0.1, 0.1),
        lambda x, t: (np.exp(x[1]),),
        0.3,
        (0, 0),
        (0.5, 0.5),
        1,
        16,
    ),
    "Lorenz-63": Case(lorenz, lambda x, t: (1.0, 1.0, 1.0), first, 2, (0, 0, 25), (60, 60, 60), 0.25, 40),
    "Rossler": Case(
        lambda x, t: (-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)),
        lambda x, t: (0.2, 0.2, 0.005),
        first,
        1,
        (0, -5, 0.1),
        (2, 2, 0.0004),
        1,
        40,
    ),
    "bearings only": Case(
        lambda x, t: (x[2], x[3], 0 * x[0], 0 * x[0]),
        lambda x, t: (0.0, 0.0, 0.03, 0.03),
        lambda x, t: (np.arctan2(x[1] - 3 * np.sin(0.3 * t), x[0] - 0.5 * t),),
        0.1,
        (12, 12, 0.2, 0),
        (9, 9, 0.04, 0.04),
        1,
        2,
        period=2 * np.pi,
    ),
    "two ranges": Case(
        lambda x, t: (-0.05 * (x[0] - 4), -0.05 * (x[1] - 2)),
        lambda x, t: (0.5, 0.5),
        ranges,
        0.4,
        (4, 1),
        (16, 16),
        1,
        2,
    ),
    "phase": Case(
        lambda x, t: (1 + 0.7 * np.sin(x[0]),),
        lambda x, t: (0.3,),
        lambda x, t: (np.cos(x[0]),),
        0.4,
        (0,),
        (3,),
        1,
        12,
    ),
    "heading": Case(
        lambda x, t: (x[1], -0.3 * x[1]), lambda x, t: (0.1, 0.3), first, 0.4, (0, 0), (2, 0.3), 1, 6, period=2 * np.pi
    ),
    "unknown frequency": Case(
        lambda x, t: (x[1], -np.exp(x[2]) * x[0] - 0.2 * x[1], 0 * x[0]),
        lambda x, t: (0.0, 0.4, 0.03),
        first,
        0.4,
        (0, 0, 0),
        (1, 1, 0.5),
        1,
        16,
    ),
    "logistic growth": Case(
        lambda x, t: (0.6 * x[0] * (1 - x[0] / 10),), lambda x, t: (0.25 * x[0],), first, 2, (2,), (2,), 1, 60, lower=0
    ),
    "square-root rate": Case(
        lambda x, t: (0.5 * (1 - x[0]),),
        lambda x, t: (0.5 * np.sqrt(np.maximum(x[0], 0)),),
        lambda x, t: (np.exp(-x[0]),),
        0.1,
        (1,),
        (0.5,),
        0.5,
        40,
        lower=0,
    ),
    "epidemic in counts": Case(
        epidemic,
        lambda x, t: (0.0, 0.1, 0.05),
        lambda x, t: (500 * np.exp(x[1]),),
        0,
        (0, -6, -0.3),
        (1e-4, 1, 0.1),
        1,
        6,
        "poisson",
    ),
    "stochastic volatility": Case(
        lambda x, t: (-0.1 * x[0],),
        lambda x, t: (0.5,),
        lambda x, t: (np.exp(x[0] / 2),),
        0,
        (0,),
        (4,),
        1,
        4,
        "volatility",
    ),
    "outliers": Case(
        lambda x, t: (x[1], -np.sin(x[0]) - 0.3 * x[1]),
        lambda x, t: (0.0, 0.4),
        first,
        0.2,
        (0, 0),
        (2, 1),
        0.7,
        8,
        "t",
    ),
    "Kitagawa's map": Case(
        lambda x, t: (x[0] / 2 + 25 * x[0] / (1 + x[0] ** 2) + 8 * np.cos(1.2 * t),),
        lambda x, t: (10**0.5,),
        lambda x, t: (x[0] ** 2 / 20,),
        1,
        (0,),
        (10,),
        1,
        0,
    ),
    "Ricker's map": Case(
        lambda x, t: (x[0] + 2.6 - np.exp(x[0]),),
        lambda x, t: (0.3,),
        lambda x, t: (10 * np.exp(x[0]),),
        0,
        (0,),
        (1,),
        1,
        0,
        "poisson",
    ),
}


def rows_of(name):
    with np.load(REFERENCES) as stored:
        return stored[f"{name}/y"]


def errors(name, method=None):
    """The RMS errors of the filtered, smoothed and forecast means and deviations, in the reference's deviations; that
    of the log-likelihood; and the filter's result."""
    case, y = CASES[name], rows_of(name)
    given = {"model": case.model(), "times": case.times[:ROWS], "y": y, "prior": case.prior, "method": method}
    filtered = dw.filter(**given)
    results = {"filtered": filtered, "smoothed": dw.smooth(**given), "forecast": filtered.forecast(case.times[ROWS:])}
    found = {}
    with np.load(REFERENCES) as stored:
        for kind, result in results.items():
            mean, std = stored[f"{name}/{kind}"]
            found[kind] = [np.sqrt(np.mean((miss / std) ** 2)) for miss in (result.mean - mean, result.std - std)]
        return found, filtered.log_likelihood - float(stored[f"{name}/log_likelihood"]), filtered


if __name__ == "__main__":
    print("| Model | Filtered | Smoothed | Forecast | Log-likelihood | Components |\n" + "| --- " * 6 + "|")
    for name in CASES:
        found, miss, post = errors(name)
        size = f"{post.components.mean():.0f}" if "components" in post.extras else str(post.method)
        print("|", name, *(f"| {mean:.3f}, {std:.3f}" for mean, std in found.values()), f"| {miss:+.2f} | {size} |")
