"""The Fisher-Rao geometry of densities, and the flow that does what selection does."""

from typing import Any

import numpy as np
lazy from scipy import sparse

from .._support import checks
from .._support.checks import Array
from ._sparse import approximate_inverse, generator, krylov_solve
from .grid import Grid, require_fixed


def _on_grid(grid: Grid, **arrays: Any) -> list[Array]:
    require_fixed(grid, "The Fisher-Rao geometry")
    checked = [checks.real_array(values, name) for name, values in arrays.items()]
    for name, values in zip(arrays, checked):
        if values.shape[-grid.dim :] != grid.shape:
            raise ValueError(f"{name} has shape {values.shape}, which must end in the grid's, {grid.shape}.")
        if name in ("p", "q") and values.min() < 0:
            raise ValueError(f"{name} has the negative value {values.min():g}. A density must be zero or more.")
    return checked


def integral(grid: Grid, values: Array) -> Array:
    return values.sum(axis=tuple(range(-grid.dim, 0))) * grid.cell_volume


def fisher_rao(p: Any, first: Any, second: Any, grid: Grid) -> Array:
    """The Fisher-Rao metric at `p`: the integral of `first * second / p`, over the cells where `p` is positive.

    Args:
        p: A density, `(..., *grid.shape)`.
        first: A change of the density, such as its rate in time.
        second: Another.
        grid: Where they live.
    """
    p, first, second = _on_grid(grid, p=p, first=first, second=second)
    return integral(grid, first / np.where(p > 0, p, np.inf) * second)


def fisher_rao_distance(p: Any, q: Any, grid: Grid) -> Array:
    """The length of the shortest path between two densities of mass 1, `2 arccos(integral of sqrt(p q))`."""
    p, q = _on_grid(grid, p=p, q=q)
    chord = np.sqrt(integral(grid, (np.sqrt(p) - np.sqrt(q)) ** 2))
    return 4 * np.arcsin(np.minimum(chord / 2, 1))


def velocity_field(grid: Grid, log_p: Array, growth: Array) -> Array:
    """The gradient field v with `-div(v p) = (a - E[a]) p`, to second order, shape `(*shape, dim)`.

    Each cell's equation is divided by its own density, so the tails are as accurate as the bulk.
    """
    log_p = np.maximum(log_p - log_p.max(), -1e4)
    weights = np.exp(log_p)
    growth = np.where(np.isfinite(growth), growth, 0)
    source = (growth - np.average(growth, weights=weights)).ravel()

    def toward(values: Array, k: int, shift: int, at_wall: float) -> Array:
        gaps = np.roll(values, -shift, k) - values
        if not grid.is_periodic(k):
            np.moveaxis(gaps, k, 0)[-1 if shift > 0 else 0] = at_wall
        return gaps

    rates = [
        [np.exp(np.minimum(toward(log_p, k, shift, -np.inf) / 2, 300)) / h**2 for shift in (1, -1)]
        for k, h in enumerate(grid.spacing)
    ]
    # The potential is pinned at the mode. The slight decay fixes it, too, where the density is zero.
    matrix = -generator(grid, rates).T
    decay = np.where(log_p.ravel() > -1e4, 1e-13, 1) * matrix.diagonal() + 1e-300
    decay[log_p.argmax()] = matrix.diagonal()[log_p.argmax()]
    rows = sparse.diags_array(1 / (matrix.diagonal() + decay))
    matrix = rows @ (matrix + sparse.diags_array(decay))
    potential = krylov_solve(matrix.__matmul__, approximate_inverse(grid, matrix), rows @ source, 1e-9).reshape(
        grid.shape
    )
    slopes = [(toward(potential, k, 1, 0) - toward(potential, k, -1, 0)) / (2 * h) for k, h in enumerate(grid.spacing)]
    return np.stack(slopes, axis=-1)
