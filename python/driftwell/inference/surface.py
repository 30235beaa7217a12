"""Minimises a cost that is known only with noise, by quadratic surfaces fitted through independent estimates.

Each round spreads points over the region that the last surface put within a few units of the minimum, and fits all
that lie there. The errors include those of the surface itself (Ionides, Breto, Park, Smith and King, 2017).
"""

import math
from typing import NamedTuple

import numpy as np

from .._support.checks import Array
from .objective import Minimum, Objective

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 14
_REPEATS, _POINTS_A_TERM, _FEWEST_POINTS = 8, 4, 24
_RISE = 1.5
"""Of the cost at the edge of the region, beside twice the noise."""
_MISFIT = 0.2
"""The share of a larger rise that a quadratic is expected to miss."""
_MOST_GROWTH = 2.5
_WIDEST_LOG = 2.0
"""The largest radius of the region along a logarithm."""
_SETTLED, _MOST_GAIN = 0.02, 0.5
"""What a step may still promise: to stop early, as a share of the rise, and to count as converged."""
_BENDING_STEPS = 6


def noise_at(objective: Objective, point: Array) -> tuple[float, float]:
    """The cost from the mean of several likelihoods, and the deviation of one."""
    costs = objective.costs(np.tile(point, (_REPEATS, 1)))
    finite = costs[np.isfinite(costs)]
    if len(finite) < 2:
        return math.inf, math.inf
    return -float(np.logaddexp.reduce(-finite) - math.log(_REPEATS)), float(finite.std(ddof=1))


class _Region(NamedTuple):
    """The image of the unit ball under `centre + shape @ u + bend * u[0]**2`. The first axis is the longest, and it
    bends to follow a curved ridge, which a quadratic would take for a peak."""

    centre: Array
    shape: Array
    bend: Array

    def points(self, places: Array) -> Array:
        return self.centre + places @ self.shape.T + self.bend * places[..., :1] ** 2

    def places(self, points: Array) -> Array:
        straight = np.linalg.solve(self.shape, (points - self.centre).T).T
        return straight - np.linalg.solve(self.shape, self.bend) * straight[:, :1] ** 2

    def slopes(self, place: Array) -> Array:
        return self.shape + 2 * place[0] * np.outer(self.bend, np.arange(len(place)) == 0)

    def moved(self, step: Array, stretch: Array, widest: Array) -> _Region:
        """No axis is then longer than `widest` allows."""
        axes, lengths, _ = np.linalg.svd(self.slopes(step) @ stretch / widest[:, None])
        shape = widest[:, None] * axes * np.minimum(lengths, 1)
        bend = np.linalg.solve(shape, self.bend) * np.linalg.solve(self.slopes(step), shape[:, 0])[0] ** 2
        return _Region(self.points(step), shape, shape[:, 1:] @ bend[1:])


class _Surface(NamedTuple):
    """A quadratic in a region's own coordinates. `cov` is that of its gradient."""

    region: _Region
    gradient: Array
    hessian: Array
    cov: Array


def minimise_noisy(objective: Objective, start: Array) -> Minimum | None:
    """None if the cost is not finite at the start."""
    if (noise := noise_at(objective, start)[1]) == math.inf:
        return None
    size, is_log, rng, rise = len(start), objective.is_bounded, np.random.default_rng(0), _RISE + 2 * noise
    sizes = np.where(is_log | (start == 0), 1, np.abs(start))
    region, points, costs = _Region(start, np.diag(0.2 * sizes), 0 * start), np.empty((0, size)), np.empty(0)
    count, surface = max(_POINTS_A_TERM * (size + 1) * (size + 2) // 2, _FEWEST_POINTS) // 2, None
    for done in range(_MOST_ROUNDS):
        drawn = rng.standard_normal((count, size))
        drawn *= rng.random((count, 1)) ** (0.5 / size) / np.linalg.norm(drawn, axis=1, keepdims=True)
        fresh = region.points(np.vstack([drawn, -drawn, np.zeros((2, size))]))
        points, costs = np.vstack([points, fresh]), np.append(costs, objective.costs(fresh))
        is_near = (np.linalg.norm(region.places(points), axis=1) < 1.2) & np.isfinite(costs)
        if is_near.sum() < count:
            region = region.moved(0 * start, np.eye(size) / _MOST_GROWTH, 1e3 * sizes)
            continue
        surface = _fitted(region, points[is_near], costs[is_near], noise, rise)
        curvatures, axes = np.linalg.eigh(surface.hessian)
        floored = np.maximum(curvatures, 2 * rise / _MOST_GROWTH**2)
        step = -axes @ (surface.gradient @ axes / floored)
        step /= max(np.linalg.norm(step), 1)
        gain = -float(surface.gradient @ step) / 2
        stretch = axes * np.maximum(np.sqrt(2 * rise / floored), 0.5 / _MOST_GROWTH)
        region = surface.region.moved(step, stretch, np.where(is_log, _WIDEST_LOG, 1e3 * sizes))
        change = np.linalg.svd(np.linalg.solve(surface.region.slopes(step), region.shape), compute_uv=False)
        if gain < _SETTLED * rise and change.max() < 1.3 and change.min() > 0.6 and done + 1 >= _FEWEST_ROUNDS:
            break
    if surface is None:
        return None
    is_resolved, slopes = curvatures > 0.05 * rise, surface.region.slopes(step)
    inverse = axes[:, is_resolved] / curvatures[is_resolved]
    whole = np.diag(1 / curvatures[is_resolved]) + inverse.T @ surface.cov @ inverse
    root = slopes @ axes[:, is_resolved] @ np.linalg.cholesky(whole)
    is_unknown = np.linalg.norm(slopes @ axes[:, ~is_resolved], axis=1) > 0.5 * np.linalg.norm(slopes, axis=1)
    value, last = noise_at(objective, region.centre)
    converged = gain < _MOST_GAIN and value < costs.min() + rise + 3 * noise
    return Minimum(
        region.centre, value, root, is_unknown, is_unknown & is_log, bool(converged), math.hypot(last, noise) / 2**0.5
    )


def _fitted(region: _Region, points: Array, costs: Array, noise: float, rise: float) -> _Surface:
    """By weighted least squares, with Gauss-Newton steps for the bend."""
    size, (rows, columns) = points.shape[1], np.triu_indices(points.shape[1])
    excess = np.maximum(costs - np.quantile(costs, 0.2) - rise - noise, 0)
    errors, hessian = np.hypot(noise, _MISFIT * (1 + excess)), np.zeros((size, size))
    gradient, terms = np.zeros(size), 1 + size + len(rows)
    for _ in range(_BENDING_STEPS):
        places = region.places(points)
        bending = -((gradient + places @ hessian) * places[:, :1] ** 2)[:, 1:]
        design = np.column_stack([np.ones(len(places)), places, places[:, rows] * places[:, columns], bending])
        # The last rows keep each step of the bend within about a radius.
        solver = np.linalg.pinv(np.vstack([design / errors[:, None], 2 * np.eye(size - 1, design.shape[1], terms)]))
        coefficients = solver[:, : len(costs)] @ (costs / errors)
        gradient, hessian[:] = coefficients[1 : size + 1], 0
        hessian[rows, columns] = coefficients[size + 1 : terms]
        hessian += hessian.T
        region = region._replace(bend=region.bend + region.shape[:, 1:] @ coefficients[terms:])
    misses, slopes = (costs - design @ coefficients) / errors, solver[1 : size + 1]
    return _Surface(
        region, gradient, hessian, misses @ misses / max(len(costs) - len(coefficients), 1) * slopes @ slopes.T
    )
