"""Whether a grid was good enough, and which one would be."""

import math
from collections.abc import Iterator

import numpy as np

from .._support.checks import Array
from .grid import Grid, describe

_MOST_ERROR, _GOOD_ERROR = 0.05, 1e-3
_MOST_AT_WALL = 1e-3
"""Of the density at an open wall times the deviation. A Gaussian has this 3.5 deviations from its mean."""
_OUTERMOST, _NEXT = np.array([[0, -1], [1, -2]])


def grid_error(
    grid: Grid, p: Array, stepping: Array, unresolved: Array, survival: Array, growth: Array | None = None
) -> Array:
    """The estimated L1 error that each axis's spacing causes, `(times, dim)`.

    It adds what the differences have built up, the aliasing of features under a cell wide, and the second-order
    error of a density that slopes at a wall. `growth` is what `p` has been scaled by, if anything.
    """
    error = stepping + survival[:, None] * unresolved**4
    weight = grid.cell_volume / 12 / (1.0 if growth is None else np.maximum(growth, 1e-300))
    for k in range(grid.dim):
        if not grid.is_periodic(k):
            changes = p.take(_OUTERMOST, k + 1) - p.take(_NEXT, k + 1)
            error[:, k] += np.abs(changes).reshape(len(p), -1).sum(axis=1) * weight
    return error


def grid_warnings(grid: Grid, error: Array, edge_mass: Array, mean: Array, std: Array) -> Iterator[str]:
    """`error` has an entry for each axis, and the other arrays a row for each time."""
    total, crowding = float(error.sum()), (edge_mass * np.maximum(std / grid.spacing, 1.0)[..., None]).max(axis=0)
    # Less than the grid's own error may be no more than its ripples.
    crowded = (crowding > min(max(total / 2, _MOST_AT_WALL), 0.02)).nonzero()
    if total <= _MOST_ERROR and not len(crowded[0]):
        return
    lower, upper, refinement, reasons = grid.lower.copy(), grid.upper.copy(), np.ones(grid.dim), []
    for k, side in zip(*crowded):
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
    if total > _MOST_ERROR:
        refinement = np.clip((np.minimum(error, 2) * grid.dim / _GOOD_ERROR) ** 0.25, 1, 8)
        reasons.append(f"The grid is too coarse for the density: its L1 error may be {min(total, 2):.1g}.")
    if reasons:
        shape = [math.ceil(n) for n in refinement * (upper - lower) / grid.spacing - 1e-9]
        yield f"{' '.join(reasons)} Try {describe(lower, upper, shape, grid.walls)}."
