"""Metropolis-Hastings for likelihoods that are costly, or known only by unbiased estimates.

A chain keeps the estimate at its current point, so its law is the exact posterior even with particles (Andrieu, Doucet
and Holenstein, 2010). Steps mix a random walk with independent draws from Student's law, and warm-up fits both.
"""

import math
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.executor import Progress
from .independence import Student
from .objective import Objective

_WINDOW_ENDS = (0.2, 0.5, 1)
_TRUST = 5
"""A window's moments lean on the earlier ones, as if those came from so many moves a dimension."""
_WALK_ACCEPTANCE = 0.25


def run_metropolis(
    objective: Objective,
    starts: Array,
    centre: Array,
    root: Array,
    warmup: int,
    draws: int,
    seed: int,
    progress: Progress,
) -> tuple[Array, Array]:
    """The points, `(chains, draws, size)`, and their costs. The posterior is roughly `centre + root @ normals`."""
    rng, (chains, size) = np.random.default_rng(seed), starts.shape
    points, costs = np.empty((warmup + draws, chains, size)), np.empty((warmup + draws, chains))
    current, cost = starts.copy(), objective.costs(starts)
    stride, share, first = 2.38 / math.sqrt(size), 0.5, 0
    tried, accepted = np.zeros(2), np.zeros(2)

    for k in range(warmup + draws):
        is_independent: Any = rng.random(chains) < share
        proposal = Student(centre, root)
        shifts = rng.standard_normal((chains, size)) @ root.T
        trials = np.where(is_independent[:, None], proposal.drawn(chains, rng), current + stride * shifts)
        trial_costs = objective.costs(trials)
        with np.errstate(invalid="ignore"):
            gains = cost - trial_costs + is_independent * (proposal.log_density(current) - proposal.log_density(trials))
        moves = np.log(rng.random(chains)) < gains
        current[moves], cost[moves] = trials[moves], trial_costs[moves]
        points[k], costs[k] = current, cost
        tried += np.bincount(is_independent, minlength=2)
        accepted += np.bincount(is_independent, moves, minlength=2)
        if k + 1 in (int(end * warmup) for end in _WINDOW_ENDS):
            window, weight = points[first : k + 1].reshape(-1, size), accepted.sum() / (accepted.sum() + _TRUST * size)
            gaps, shift = window - window.mean(axis=0), window.mean(axis=0) - centre
            cov = weight * gaps.T @ gaps / len(gaps) + (1 - weight) * (root @ root.T + weight * np.outer(shift, shift))
            centre, root = centre + weight * shift, np.linalg.cholesky(cov)
            walks, leaps = (accepted + 1) / (tried + 4)
            stride = min(stride * math.sqrt(walks / _WALK_ACCEPTANCE), 2.38 / math.sqrt(size))
            # An independent draw that is accepted is worth about as many steps of the walk as there are dimensions.
            share, first = float(np.clip(leaps * size / (leaps * size + walks / 2), 0.2, 0.9)), k + 1
            tried[:] = accepted[:] = 0
        if progress:
            progress((k + 1) / (warmup + draws))
    return points[warmup:].swapaxes(0, 1), costs[warmup:].T
