"""Finds the modes of a posterior, and integrates over them all."""

from typing import Any

import numpy as np
lazy from scipy import stats

from .._support.checks import Array
from .corners import rounded
from .maximum import minimum_of
from .objective import Minimum, Objective

# These three are by whether the likelihood is cheap.
SCOUTS = {True: 256, False: 16}
_IMPORTANCE_POINTS = {True: 4096, False: 256}
_PATIENCE = {True: 8, False: 1}
"""How many searches in a row may find nothing new."""
_STOPS = np.linspace(0, 1, 7)[1:-1, None]
"""Along the line from a point to a mode, where a ridge between them is looked for."""
_NEGLIGIBLE = 12
"""The log of a mode's mass below the best, past which it is left out."""
_TAIL = 4
"""The degrees of freedom of the proposal."""


def mode_from(objective: Objective, start: Array) -> Minimum | None:
    """None unless the cost curves in every direction there."""
    mode = minimum_of(objective, start)
    mode = rounded(objective, mode) if mode and not objective.engine.is_noisy else mode
    return None if mode is None or mode.is_unknown.any() or mode.root.shape[1] < len(mode.point) else mode


def modes_beside(objective: Objective, first: Minimum, starts: list[Array], scouts: Array) -> list[Minimum]:
    """With `first`. Searches run from all `starts`, and from each scout that a ridge parts from every known mode."""
    modes = [first]

    def search(start: Array) -> Minimum | None:
        """Gives a mode only if it is new."""
        mode = mode_from(objective, start)
        if mode is None or any(np.linalg.norm(_standardised(mode.point[None], known)) < 1 for known in modes):
            return None
        modes.append(mode)
        return mode

    for start in starts:
        search(start)
    if len(scouts):
        costs = objective.costs(scouts)
        waiting = np.argsort(costs)[: np.isfinite(costs).sum()]
        unasked, misses = [*modes], 0
        while misses < _PATIENCE[objective.engine.has_gradients]:
            while unasked and len(waiting):
                waiting = waiting[~_descends(objective, scouts[waiting], costs[waiting], unasked.pop())]
            if not len(waiting):
                break
            found, waiting = search(scouts[waiting[0]]), waiting[1:]
            unasked, misses = ([found], 0) if found else ([], misses + 1)
    masses = np.array([_log_width(mode) - mode.value for mode in modes])
    return [mode for mode, mass in zip(modes, masses, strict=True) if mass > masses.max() - _NEGLIGIBLE]


def log_mass(objective: Objective, modes: list[Minimum]) -> float:
    """By importance sampling from a mixture of Student's laws, one about each mode."""
    size = len(modes[0].point)
    levels = stats.qmc.Sobol(size + 1, rng=0).random(_IMPORTANCE_POINTS[objective.engine.has_gradients])
    draws = stats.norm.ppf(levels[:, 1:]) / np.sqrt(stats.chi2.ppf(levels[:, :1], _TAIL) / _TAIL)
    student = stats.multivariate_t(np.zeros(size), df=_TAIL)
    points = np.vstack([mode.point + draws @ mode.root.T for mode in modes])
    proposal = np.logaddexp.reduce([student.logpdf(_standardised(points, mode)) - _log_width(mode) for mode in modes])
    # The same draws integrate the normal approximation, whose mass is 1, so a normal posterior has no error.
    unit = np.logaddexp.reduce(stats.norm.logpdf(draws).sum(axis=1) - student.logpdf(draws))
    return float(np.logaddexp.reduce(-objective.costs(points) - proposal) - unit)


def _standardised(points: Array, mode: Minimum) -> Array:
    return np.linalg.solve(mode.root, (points - mode.point).T).T


def _log_width(mode: Minimum) -> float:
    return float(np.linalg.slogdet(mode.root)[1])


def _descends(objective: Objective, points: Array, costs: Array, mode: Minimum) -> Any:
    """Whether the cost falls all the way along the line from each point to the mode."""
    stops = points[:, None] + _STOPS * (mode.point - points)[:, None]
    between = objective.costs(stops.reshape(-1, points.shape[1])).reshape(len(points), -1)
    heights = np.column_stack([costs, between, np.full(len(points), mode.value)])
    return (heights[:, 1:] <= heights[:, :-1]).all(axis=1)
