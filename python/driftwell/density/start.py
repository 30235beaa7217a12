"""Turns a start or a prior into the mass of each cell."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from .. import _checks
from .._checks import Array
from ..distributions import Density, Gaussian, Samples
from ..model import Model
from .grid import Grid

_RESOLVED = 0.45
"""The least variance, in cells squared, at which a Gaussian's values at the centres have its moments."""


def masses_of(start: Gaussian | Samples | Density, name: str, grid: Grid) -> Array:
    """Shape `grid.shape`, summing to 1."""
    if isinstance(start, Density):
        masses = _tabulated(start, name, grid)
    elif isinstance(start, Samples):
        _require_inside(start.array, name, grid)
        masses = _deposited(_in_cells(start.array, grid), np.ones(len(start.array)), grid.shape, _wraps(grid))
    else:
        masses = _gaussian(start, name, grid)
    if not (top := masses.max()) > 0:
        raise ValueError(f"{name} has no mass on {grid}. Move or widen the grid.")
    masses = masses / top
    masses /= masses.sum()
    return masses


def _wraps(grid: Grid) -> list[bool]:
    return [grid.is_periodic(k) for k in range(grid.dim)]


def _in_cells(points: Array, grid: Grid) -> Array:
    return (points - grid.lower) / grid.spacing - 0.5


def _require_inside(points: Array, name: str, grid: Grid, axes: Array | bool = True) -> None:
    outside = (((points < grid.lower) | (points > grid.upper)) & ~np.array(_wraps(grid)) & axes).any(axis=1)
    if outside.any():
        raise ValueError(f"{name} has the point {points[outside.argmax()]}, which lies outside {grid}. Widen the grid.")


def _tabulated(start: Density, name: str, grid: Grid) -> Array:
    if callable(start.values):
        function = Model(dim=grid.dim, bounds=(grid.lower, grid.upper)).for_call(None, Density=start.values)
        points = np.column_stack([grid.points.reshape(-1, grid.dim), np.zeros(grid.size)])
        values = _checks.real_array(function.equations({}).functions["Density"](points).reshape(grid.shape), name)
    elif (values := start.values).shape != grid.shape:
        raise ValueError(f"{name} has shape {values.shape}, but the grid has {grid.shape}. Axis k is state k.")
    if values.min() < 0:
        raise ValueError(f"{name} has the negative value {values.min():g}. A density must be zero or more.")
    return values


def _deposited(points: Array, weights: Array, shape: tuple[int, ...], wraps: list[bool]) -> Array:
    """Shares each point among the centres around it, which keeps the mean. Points beyond a wall are dropped."""
    kept = ((np.abs(points + 0.5 - np.divide(shape, 2)) <= np.divide(shape, 2) + 1e-9) | wraps).all(axis=1)
    points, weights = points[kept], weights[kept]
    below = np.floor(points)
    masses = np.zeros(math.prod(shape))
    for corner in itertools.product((0, 1), repeat=len(shape)):
        shares = weights * np.where(corner, points - below, 1 - (points - below)).prod(axis=1)
        cells = np.ravel_multi_index(
            tuple((below + corner).astype(int).T), shape, tuple("wrap" if w else "clip" for w in wraps)
        )
        masses += np.bincount(cells, shares, len(masses))
    return masses.reshape(shape)


def _gaussian(start: Gaussian, name: str, grid: Grid) -> Array:
    mean, cov = _in_cells(start.mean, grid), start.matrix() / (grid.spacing * grid.spacing[:, None])
    variances, wraps = cov.diagonal(), _wraps(grid)
    if (varying := np.count_nonzero(variances)) < grid.dim:
        _require_inside(start.mean[None], name, grid, variances == 0)
    if np.count_nonzero(cov) > varying:
        return _gaussian_cells(mean, cov, grid.shape, wraps)
    lines = [
        _gaussian_cells(mean[k : k + 1], cov[k : k + 1, k : k + 1], (n,), [wraps[k]]) for k, n in enumerate(grid.shape)
    ]
    return functools.reduce(np.multiply.outer, lines)


def _gaussian_cells(mean: Array, cov: Array, shape: tuple[int, ...], wraps: list[bool]) -> Array:
    variances, directions = (cov[0], np.array([[1.0]])) if len(shape) == 1 else np.linalg.eigh(cov)
    if variances[0] < _RESOLVED:
        # Depositing adds a sixth of a cell squared on average, so that is taken off first.
        deviations = np.sqrt(np.maximum(variances - 1 / 6, 0))
        counts = [
            1 if d == 0 else int(np.clip(60 * d, 25, 4e6 ** (1 / np.count_nonzero(deviations)))) for d in deviations
        ]
        nodes = np.stack(np.meshgrid(*(np.linspace(-6, 6, n) * (n > 1) for n in counts)), -1).reshape(-1, len(shape))
        return _deposited(mean + nodes * deviations @ directions.T, np.exp(-(nodes**2).sum(axis=1) / 2), shape, wraps)

    precision = (directions / variances @ directions.T).tolist()
    turns = [min(math.ceil(8 * math.sqrt(cov[k, k]) / n), 50) if wraps[k] else 0 for k, n in enumerate(shape)]
    centre = [m % n if wrap else m for m, n, wrap in zip(mean.tolist(), shape, wraps)]
    masses = np.zeros(shape)
    for image in itertools.product(*(range(-count, count + 1) for count in turns)):
        gaps: list[Array] = []
        exponent: Any = 0.0
        for k, n in enumerate(shape):
            gap = (np.arange(float(n)) + (image[k] * n - centre[k])).reshape((n,) + (1,) * (len(shape) - k - 1))
            exponent = exponent - gap * sum(map(operator.mul, precision[k], gaps), precision[k][k] / 2 * gap)
            gaps.append(gap)
        masses += np.exp(exponent)
    return masses
