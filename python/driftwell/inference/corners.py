"""Minima at a corner or on a step of the cost, where its curvature at a point says nothing of the errors."""

import numpy as np
lazy from scipy.optimize import minimize

from .._support.checks import Array
from .objective import Minimum, Objective
from .stencil import derivatives, offsets, scaled_by_diagonal

_PROBE = 0.1
"""In standard errors. A smooth cost is nearly quadratic that far."""
_RISE, _MOST_TRIALS = 1.0, 40
_LEAST_CURVATURE = 1e-2


def rounded(objective: Objective, minimum: Minimum) -> Minimum:
    """If the minimum is at a corner, with the curvature of a parabola through where the cost has risen by 1."""
    if not objective.engine.has_gradients and not objective.engine.setup.has_corners:
        return minimum
    with np.errstate(all="ignore"):
        if not _is_at_corner(objective, minimum) or (steps := _reaches(objective, minimum)) is None:
            return minimum
        if not minimum.is_clear:
            minimum = _without_slopes(objective, minimum, steps)
            steps = steps if (nearer := _reaches(objective, minimum)) is None else nearer
        rises = objective.costs(minimum.point + steps * offsets(len(steps))) - minimum.value
    if not np.isfinite(rises).all() or rises.min() < -_RISE / 10:
        return minimum._replace(converged=False)
    scaled, divisors = scaled_by_diagonal(derivatives(rises, steps)[1])
    curvatures, axes = np.linalg.eigh(scaled)
    if curvatures[0] < _LEAST_CURVATURE:
        return minimum._replace(converged=minimum.converged and not minimum.is_clear)
    none = np.zeros(len(steps), bool)
    return Minimum(minimum.point, minimum.value, axes / np.sqrt(curvatures) / divisors[:, None], none, none, True)


def _is_at_corner(objective: Objective, minimum: Minimum) -> bool:
    if not minimum.is_clear or minimum.root.shape[1] < len(minimum.point):
        return objective.engine.setup.has_corners
    if not (objective.engine.setup.has_corners or objective.scale.parameters.priors):
        return False
    shifts = np.diag(_PROBE / np.linalg.norm(np.linalg.inv(minimum.root), axis=0))
    ahead, behind = np.split(objective.costs(minimum.point + np.vstack([shifts, -shifts])) - minimum.value, 2)
    return bool((np.abs(np.log((ahead + behind) / _PROBE**2)) > 0.7).any())


def _reaches(objective: Objective, minimum: Minimum) -> Array | None:
    """How far each coordinate must move for the cost to rise by 1, as the mean of both ways. None if it never does."""
    point = minimum.point
    ways = np.vstack([np.eye(len(point)), -np.eye(len(point))])
    steps = np.tile(0.01 * np.where(objective.is_bounded | (point == 0), 1, np.abs(point)), 2)
    short, long = np.zeros(len(steps)), np.full(len(steps), np.inf)
    for _ in range(_MOST_TRIALS):
        is_far = objective.costs(point + steps[:, None] * ways) > minimum.value + _RISE
        short, long = np.where(is_far, short, steps), np.where(is_far, steps, long)
        if ((found := long.reshape(2, -1).mean(axis=0)) < 1.05 * short.reshape(2, -1).mean(axis=0)).all():
            return found
        steps = np.where(np.isinf(long), 4 * short, np.where(short, np.sqrt(short * long), long / 4))
    return None


def _without_slopes(objective: Objective, minimum: Minimum, steps: Array) -> Minimum:
    """Newton's method stalls on straight pieces, so the simplex method ends the search."""
    found = minimize(
        lambda shift: objective.costs((minimum.point + steps * shift)[None]).item(),
        np.zeros(len(steps)),
        method="Nelder-Mead",
        options={"initial_simplex": np.eye(len(steps) + 1, len(steps), -1), "xatol": 1e-3, "fatol": 1e-4},
    )
    return minimum._replace(point=minimum.point + steps * found.x, value=float(found.fun))
