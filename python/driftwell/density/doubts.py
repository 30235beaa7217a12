"""Whether a grid was good enough, and which one would be."""

import math
from collections.abc import Iterator

import numpy as np

from .._checks import Array
from .grid import Grid, describe

_MOST_ERROR, _GOOD_ERROR = 0.05, 1e-3
_MOST_AT_WALL = 1e-3
"""Of the density at an open wall times the deviation. A Gaussian has this 3.5 deviations from its mean."""


def grid_error(
    grid: Grid, p: Array, stepping: Array, unresolved: Array, survival: Array, growth: Array | float = 1
) -> Array:
    """The estimated L1 error that each axis's spacing causes, `(times, dim)`.

    It adds what the differences have built up, the aliasing of features under a cell wide, and the second-order
    error of a density that slopes at a wall.
    """
    error = stepping + survival[:, None] * unresolved**4
    for k in (k for k in range(grid.dim) if not grid.is_periodic(k)):
        edges = np.moveaxis(p, k + 1, 1)
        slopes = (np.abs(edges[:, 0] - edges[:, 1]) + np.abs(edges[:, -1] - edges[:, -2])).reshape(len(p), -1)
        error[:, k] += slopes.sum(axis=1) * (grid.cell_volume / 12) / np.maximum(growth, 1e-300)
    return error


def grid_doubts(grid: Grid, error: Array, edge_mass: Array, mean: Array, std: Array) -> Iterator[str]:
    """`error` has an entry for each axis, and the other arrays a row for each time."""
    lower, upper, refinement = grid.lower.copy(), grid.upper.copy(), np.ones(grid.dim)
    reasons = []
    crowding = (edge_mass * np.maximum(std / grid.spacing, 1)[..., None]).max(axis=0)
    # Less than the grid's own error may be no more than its ripples.
    for k, side in np.argwhere(crowding > np.clip(error.sum() / 2, _MOST_AT_WALL, 0.02)):
        if grid.walls[k][side] is None:
            reach = 6 * std[:, k] + (grid.upper[k] - grid.lower[k]) / 4
            if side:
                upper[k] = max((mean[:, k] + reach).max(), upper[k] + reach.min() / 2)
            else:
                lower[k] = min((mean[:, k] - reach).min(), lower[k] - reach.min() / 2)
            reasons.append(
                f"Mass reached the {('lower', 'upper')[side]} edge of axis {k}, which stands for open space."
            )
    if reasons:
        reasons.append('If a wall is really there, say so with walls="reflecting".')
    if error.sum() > _MOST_ERROR:
        refinement = np.clip((np.minimum(error, 2) * grid.dim / _GOOD_ERROR) ** 0.25, 1, 8)
        reasons.append(f"The grid is too coarse for the density: its L1 error may be {min(error.sum(), 2):.1g}.")
    if reasons:
        shape = [math.ceil(n) for n in refinement * (upper - lower) / grid.spacing - 1e-9]
        yield f"{' '.join(reasons)} Try {describe(lower, upper, shape, grid.walls)}."
