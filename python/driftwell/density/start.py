"""Turns a start or a prior into the mass of each cell."""

import functools
import itertools
import math

import numpy as np

from .._support import checks
from .._support.checks import Array
from ..model import Model
from ..model.starts import Density, Gaussian, Samples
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
        found = function.equations({}).evaluate("Density", state=grid.points.reshape(-1, grid.dim))
        values = checks.real_array(found.reshape(grid.shape), name)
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
    """In units of cells, where the first centre is 0."""
    cov, wraps = start.cov, _wraps(grid)
    variances = (cov.diagonal() if cov.ndim == 2 else cov) / (grid.spacing * grid.spacing)
    if (varying := np.count_nonzero(variances)) < grid.dim:
        _require_inside(start.mean[None], name, grid, variances == 0)
    mean = _in_cells(start.mean, grid).tolist()
    if cov.ndim < 2 or np.count_nonzero(cov) <= varying:
        lines = map(_gaussian_line, mean, variances.tolist(), grid.shape, wraps)
        return functools.reduce(np.multiply.outer, lines)
    cov = start.matrix() / np.outer(grid.spacing, grid.spacing)
    principal, directions = np.linalg.eigh(cov)
    if principal[0] < _RESOLVED:
        return _narrow_gaussian(mean, principal, directions, grid.shape, wraps)
    precision, masses = directions / principal @ directions.T, np.zeros(grid.shape)
    for image in itertools.product(*map(_images, mean, variances, grid.shape, wraps)):
        gaps, pairs = np.ix_(*image), itertools.combinations_with_replacement(range(grid.dim), 2)
        masses += np.exp(sum(-(0.5 if k == m else 1) * precision[k, m] * gaps[k] * gaps[m] for k, m in pairs))
    return masses


def _images(mean: float, variance: float, cells: int, wraps: bool) -> list[Array]:
    """The centres' distances from the mean and, on a periodic axis, from each of its images that is near enough."""
    turns, centre = (min(math.ceil(8 * math.sqrt(variance) / cells), 50), mean % cells) if wraps else (0, mean)
    return [np.arange(float(cells)) + (turn * cells - centre) for turn in range(-turns, turns + 1)]


def _gaussian_line(mean: float, variance: float, cells: int, wraps: bool) -> Array:
    if variance < _RESOLVED:
        return _narrow_gaussian([mean], np.array([variance]), np.eye(1), (cells,), [wraps])
    images = (np.exp(gaps * gaps * (-0.5 / variance)) for gaps in _images(mean, variance, cells, wraps))
    return functools.reduce(np.add, images)


def _narrow_gaussian(
    mean: list[float], variances: Array, directions: Array, shape: tuple[int, ...], wraps: list[bool]
) -> Array:
    """Deposits a lattice of nodes. That adds a sixth of a cell squared on average, which is taken off first."""
    deviations = np.sqrt(np.maximum(variances - 1 / 6, 0))
    counts = [1 if d == 0 else int(np.clip(60 * d, 25, 4e6 ** (1 / np.count_nonzero(deviations)))) for d in deviations]
    nodes = np.stack(np.meshgrid(*(np.linspace(-6, 6, n) * (n > 1) for n in counts)), -1).reshape(-1, len(shape))
    return _deposited(mean + nodes * deviations @ directions.T, np.exp(-(nodes**2).sum(axis=1) / 2), shape, wraps)
