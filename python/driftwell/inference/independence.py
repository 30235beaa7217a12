"""Metropolis-Hastings with proposals that do not depend on the chain (Tierney, 1994).

All of them are known beforehand, so they fill every lane, and they need no gradients. That is many times quicker than
NUTS if Student's law fits the posterior, which the importance weights show.
"""

import math
from typing import NamedTuple

import numpy as np

from .._support.checks import Array
from .._support.executor import Progress
from .objective import Objective

TAIL = 5
"""The degrees of freedom of the proposal."""
_ROUNDS, _POINTS_A_ROUND, _POINTS_A_DIMENSION = 3, 512, 40
_LEAST_EFFICIENCY, _AMPLE_EFFICIENCY = 0.3, 0.65
"""The effective share of the weights at which it is worth trying, and at which the proposal needs no more fitting."""
_MOST_WEIGHT = 40
"""Relative to the mean. A chain stays about that many steps at such a point, so a tail may be going unseen."""
_BATCH = 4096


class Student(NamedTuple):
    """The law of `centre + root @ t`."""

    centre: Array
    root: Array

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        normals = rng.standard_normal((count, len(self.centre)))
        return self.centre + normals @ self.root.T / np.sqrt(rng.chisquare(TAIL, (count, 1)) / TAIL)

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        squares = (np.linalg.solve(self.root, (points - self.centre).T) ** 2).sum(axis=0)
        return -(TAIL + len(self.centre)) / 2 * np.log1p(squares / TAIL)


def run_independent(
    objective: Objective, proposal: Student, chains: int, draws: int, seed: int, progress: Progress
) -> tuple[Array, Array] | None:
    """The points, `(chains, draws, size)`, and their costs. None if no such proposal fits."""
    rng, count = np.random.default_rng(seed), max(_POINTS_A_ROUND, _POINTS_A_DIMENSION * len(proposal.centre))
    for done in range(_ROUNDS + 1):
        points = proposal.drawn(count, rng)
        weights = _weights(proposal, points, objective.costs(points))
        efficiency = 1 / np.mean(weights**2)
        if not efficiency * count > 5 * len(proposal.centre):
            return None
        if efficiency > _AMPLE_EFFICIENCY or done == _ROUNDS:
            break
        cov = np.atleast_2d(np.cov(points.T, aweights=weights))
        proposal = Student(weights @ points / count, np.linalg.cholesky(0.9 * cov))
    if efficiency < _LEAST_EFFICIENCY:
        return None
    thinning = math.ceil(1.3 / efficiency)
    points = proposal.drawn(chains * (length := _MOST_WEIGHT + draws * thinning), rng)
    costs = np.empty(len(points))
    for first in range(0, len(points), _BATCH):
        costs[first : first + _BATCH] = objective.costs(points[first : first + _BATCH])
        if progress:
            progress(min(first + _BATCH, len(points)) / len(points))
    if not (weights := _weights(proposal, points, costs)).max() < _MOST_WEIGHT:
        return None
    kept, current = [], 0
    for k, (weight, bar) in enumerate(zip(own := weights.tolist(), rng.random(len(points)).tolist())):
        current = k if k % length == 0 or weight > bar * own[current] else current
        kept.append(current)
    rows = np.reshape(kept, (chains, length))[:, _MOST_WEIGHT::thinning]
    return points[rows], costs[rows]


@np.errstate(invalid="ignore")
def _weights(proposal: Student, points: Array, costs: Array) -> Array:
    """Their mean is 1."""
    logs = -costs - proposal.log_density(points)
    weights = np.exp(logs - logs.max())
    return weights / weights.mean()
