"""Turns a start or a prior into the mass of each cell, and of each absorbing wall."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Density, Gaussian, Samples
from .grid import Grid

_RESOLVED = 0.45
"""The least variance, in cells squared, at which a Gaussian's values at the centres have its moments."""
_CELLS_AROUND = 30_000
"""Of the wider box in which a function's mass beyond the grid is looked for."""

type Pull = Callable[[int, Array], float]
"""The drift over the diffusion along an axis, at a place. Both count in cells, from the first centre."""


def pull_of(equations: Equations, grid: Grid, t: float, inputs: Array) -> Pull:
    def pull(axis: int, place: Array) -> float:
        point = grid.lower + (place + 0.5) * grid.spacing
        drift, diffusion = equations.drift_and_diffusion(point[None], time=t, inputs=inputs)
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(drift[0, axis] * grid.spacing[axis] / diffusion[0, axis, axis]).clip(-700, 700))

    return pull


def masses_of(start: Gaussian | Samples | Density, name: str, grid: Grid, pull: Pull) -> Array:
    """Those of the cells in C order, and then of the faces of each absorbing wall. They sum to 1."""
    absorbs = [(low == "absorbing", high == "absorbing") for low, high in grid.walls]
    lattice = _Lattice(grid.shape, [grid.is_periodic(k) for k in range(grid.dim)], absorbs, pull)
    if isinstance(start, Density):
        masses = lattice.padded(tabulated(start, name, grid))
    elif isinstance(start, Samples):
        _require_inside(start.array, name, grid)
        masses = lattice.deposited(_in_cells(start.array, grid), np.ones(len(start.array)))
    else:
        masses = _gaussian(start, name, grid, lattice)
    if not (top := masses.max()) > 0:
        raise ValueError(f"{name} has no mass on {grid}. Move or widen the grid.")
    masses = lattice.flattened(masses / top)
    masses /= masses.sum()
    return masses


def mass_cut_off(start: Gaussian | Samples | Density, grid: Grid, bounds: tuple[Array, Array]) -> Array:
    """The share of a start that lies beyond each open wall, `(dim, 2)`. A flat density is taken to end there."""
    cut, is_open = np.zeros((grid.dim, 2)), grid.is_open & np.not_equal(grid.ends, np.transpose(bounds))
    if isinstance(start, Gaussian):
        variances = (start.cov.diagonal() if start.cov.ndim == 2 else start.cov + 0 * start.mean).tolist()
        for k, (mean, variance, (low, high)) in enumerate(zip(start.mean.tolist(), variances, grid.ends.tolist())):
            if variance:
                cut[k] = [math.erfc(gap / math.sqrt(2 * variance)) / 2 for gap in (mean - low, high - mean)]
    elif isinstance(start, Density) and callable(start.values) and is_open.any():
        third, width = max(round(_CELLS_AROUND ** (1 / grid.dim) / 3), 4), grid.upper - grid.lower
        wider = Grid(
            grid.lower - width * is_open[:, 0], grid.upper + width * is_open[:, 1], third * (1 + is_open.sum(1))
        )
        masses = np.nan_to_num(_cell_values(start.values, wider), posinf=0).clip(0)
        masses *= ((bounds[0] <= wider.points) & (wider.points <= bounds[1])).all(axis=-1)
        if np.ptp(masses[masses > 0] if masses.any() else 0) > 0 or not masses.all():
            for k in range(grid.dim):
                along = np.moveaxis(masses, k, 0)
                cut[k] = np.array([along[:third].sum(), along[-third:].sum()]) / (masses.sum() or 1)
    return cut * is_open


def tabulated(start: Density, name: str, grid: Grid) -> Array:
    if callable(start.values):
        values = checks.real_array(_cell_values(start.values, grid), name)
    elif (values := start.values).shape != grid.shape:
        raise ValueError(f"{name} has shape {values.shape}, but the grid has {grid.shape}. Axis k is state k.")
    if values.min() < 0:
        raise ValueError(f"{name} has the negative value {values.min():g}. A density must be zero or more.")
    return values


def traced_density(function: Callable[..., Any], lower: Array, upper: Array) -> Equations:
    """With that function in the role `"Density"`."""
    return Model(dim=len(lower), bounds=(lower, upper)).for_call(None, Density=function).equations({})


def _cell_values(function: Callable[..., Any], grid: Grid) -> Array:
    """At the centres, but for cells that hold an edge or a spike, which get their mean."""
    equations = traced_density(function, grid.lower, grid.upper)
    values = equations.evaluate("Density", state=grid.points.reshape(-1, grid.dim)).reshape(grid.shape)
    size = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    rough = core.cell_means(grid.native(), equations.system, equations.functions["Density"], size)
    values[*rough[:, :-1].astype(int).T] = np.where(rough[:, -1] < -1e-9 * size, rough[:, -1], rough[:, -1].clip(0))
    return values


def _in_cells(points: Array, grid: Grid) -> Array:
    return (points - grid.lower) / grid.spacing - 0.5


def _require_inside(points: Array, name: str, grid: Grid, axes: Array | bool = True) -> None:
    has_walls = np.array([not grid.is_periodic(k) for k in range(grid.dim)])
    outside = (((points < grid.lower) | (points > grid.upper)) & has_walls & axes).any(axis=1)
    if outside.any():
        raise ValueError(f"{name} has the point {points[outside.argmax()]}, which lies outside {grid}. Widen the grid.")


@dataclass
class _Lattice:
    """The centres, counted from 0, with one more beyond each absorbing wall for what that takes."""

    shape: tuple[int, ...]
    wraps: list[bool]
    absorbs: list[tuple[bool, bool]]
    pull: Pull

    def along(self, axis: int, place: Array) -> _Lattice:
        """One axis of it, through a place."""
        inside = np.clip(place, 0, np.subtract(self.shape, 1))

        def pull(_: int, at: Array) -> float:
            return self.pull(axis, np.where(np.arange(len(place)) == axis, at, inside))

        return _Lattice((self.shape[axis],), [self.wraps[axis]], [self.absorbs[axis]], pull)

    def padded(self, cells: Array) -> Array:
        return np.pad(cells, np.array(self.absorbs, int)) if any(map(any, self.absorbs)) else cells

    def flattened(self, masses: Array) -> Array:
        walls = []
        for k, (low, high) in enumerate(self.absorbs):
            # What lies beyond two walls goes to the first.
            for end in [0] * low + [-1] * high:
                face = masses.take([end], k)
                for m in range(k + 1, len(self.shape)):
                    face = np.add.reduceat(face, [0, *np.arange(1, self.shape[m]) + self.absorbs[m][0]], axis=m)
                walls.append(face.ravel())
            masses = masses[(slice(None),) * k + (slice(low, low + self.shape[k]),)]
        return np.concatenate([masses.ravel(), *walls]) if walls else masses.ravel()

    def deposited(self, points: Array, weights: Array) -> Array:
        """Shares each point among the centres around it, which keeps the mean. Points beyond a wall are dropped."""
        half = np.divide(self.shape, 2)
        kept = ((np.abs(points + 0.5 - half) <= half + 1e-9) | self.wraps).all(axis=1)
        points, weights = self._shared_with_walls(points[kept]), weights[kept]
        shape = tuple(n + sum(pair) for n, pair in zip(self.shape, self.absorbs))
        below, masses = np.floor(points), np.zeros(math.prod(shape))
        modes: Any = tuple("wrap" if wraps else "clip" for wraps in self.wraps)
        for corner in itertools.product((0, 1), repeat=len(shape)):
            shares = weights * np.where(corner, points - below, 1 - (points - below)).prod(axis=1)
            cells = np.ravel_multi_index(tuple((below + corner).astype(int).T), shape, modes)
            masses += np.bincount(cells, shares, len(masses))
        return masses.reshape(shape)

    def _shared_with_walls(self, points: Array) -> Array:
        """Places in the padded lattice: between a wall and the first centre, each gets its chance to be met first."""
        moved, last = points.copy(), np.subtract(self.shape, 1)
        for k, side in np.argwhere(self.absorbs).tolist():
            inward, end = 1 - 2 * side, side * last[k]
            if (is_near := inward * (points[:, k] - end) < 0).any():
                distances = (inward * (points[is_near, k] - end) + 0.5).clip(0)
                pull = inward * self.pull(k, points[is_near].mean(axis=0).clip(0, last)) or 1e-9
                moved[is_near, k] = end - inward * (1 - np.expm1(-pull * distances) / np.expm1(-pull / 2))
        return moved + [low for low, _ in self.absorbs]


def _gaussian(start: Gaussian, name: str, grid: Grid, lattice: _Lattice) -> Array:
    cov = start.cov
    variances = (cov.diagonal() if cov.ndim == 2 else cov) / (grid.spacing * grid.spacing)
    if (varying := np.count_nonzero(variances)) < grid.dim:
        _require_inside(start.mean[None], name, grid, variances == 0)
    mean = _in_cells(start.mean, grid)
    if cov.ndim < 2 or np.count_nonzero(cov) <= varying:
        lines = (_gaussian_line(mean, k, variance, lattice) for k, variance in enumerate(variances.tolist()))
        return functools.reduce(np.multiply.outer, lines)
    cov = start.matrix() / np.outer(grid.spacing, grid.spacing)
    principal, directions = np.linalg.eigh(cov)
    if principal[0] < _RESOLVED:
        return _narrow_gaussian(mean, principal, directions, lattice)
    precision, masses = directions / principal @ directions.T, np.zeros(grid.shape)
    for image in itertools.product(*map(_images, mean, variances, grid.shape, lattice.wraps)):
        gaps, pairs = np.ix_(*image), itertools.combinations_with_replacement(range(grid.dim), 2)
        masses += np.exp(sum(-(0.5 if k == m else 1) * precision[k, m] * gaps[k] * gaps[m] for k, m in pairs))
    return lattice.padded(masses)


def _images(mean: float, variance: float, cells: int, wraps: bool) -> list[Array]:
    """The centres' distances from the mean and, on a periodic axis, from each of its images that is near enough."""
    turns, centre = (min(math.ceil(8 * math.sqrt(variance) / cells), 50), mean % cells) if wraps else (0, mean)
    return [np.arange(float(cells)) + (turn * cells - centre) for turn in range(-turns, turns + 1)]


def _gaussian_line(mean: Array, axis: int, variance: float, lattice: _Lattice) -> Array:
    if variance < _RESOLVED:
        return _narrow_gaussian(mean[[axis]], np.array([variance]), np.eye(1), lattice.along(axis, mean))
    distances = _images(mean.item(axis), variance, lattice.shape[axis], lattice.wraps[axis])
    values = functools.reduce(np.add, (np.exp(gaps * gaps * (-0.5 / variance)) for gaps in distances))
    return lattice.along(axis, mean).padded(values) if any(lattice.absorbs[axis]) else values


def _narrow_gaussian(mean: Array, variances: Array, directions: Array, lattice: _Lattice) -> Array:
    """Deposits a lattice of nodes. That adds a sixth of a cell squared on average, which is taken off first."""
    deviations = np.sqrt(np.maximum(variances - 1 / 6, 0))
    counts = [1 if d == 0 else int(np.clip(60 * d, 25, 4e5 ** (1 / np.count_nonzero(deviations)))) for d in deviations]
    nodes = np.stack(np.meshgrid(*(np.linspace(-6, 6, n) * (n > 1) for n in counts)), -1).reshape(-1, len(mean))
    return lattice.deposited(mean + nodes * deviations @ directions.T, np.exp(-(nodes**2).sum(axis=1) / 2))
