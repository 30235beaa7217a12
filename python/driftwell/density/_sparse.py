"""Three-point operators on a grid as sparse matrices, and the solves that use them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator, gmres, splu

from .._support.checks import Array
from .._support.resources import require_memory
from .grid import Grid

_REMEDY = "Use fewer cells, or dw.evolve, which needs far less."


def generator(grid: Grid, rates: list[Any]) -> Any:
    """The matrix of a walk that leaves each cell up and down axis k at `rates[k]`, acting on masses.

    A step through a wall that is not periodic is lost.
    """
    cells = np.arange(grid.size).reshape(grid.shape)
    rows, columns, values = [cells.ravel()], [cells.ravel()], [-sum(np.ravel(up + down) for up, down in rates)]
    for k, pair in enumerate(rates):
        for rate, shift in zip(pair, (1, -1)):
            inner = slice(None) if grid.is_periodic(k) else slice(None, -1) if shift > 0 else slice(1, None)
            for collected, array in (
                (rows, np.roll(cells, -shift, k)),
                (columns, cells),
                (values, np.reshape(rate, grid.shape)),
            ):
                collected.append(np.moveaxis(array, k, 0)[inner].ravel())
    return sparse.csc_array((np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))), (grid.size,) * 2)


def factors_cheaply(grid: Grid) -> bool:
    """The cost of LU goes with the cube of a cut across the grid."""
    return grid.size / max(grid.shape) <= 600


def bytes_to_solve(dim: int, cut: float = 600) -> float:
    """For each cell, as measured: matrices, SuperLU's work and Krylov vectors, and then the fill of LU across a cut."""
    return 1400 if dim == 1 else 1000 + (80 * math.log2(cut) if dim == 2 else 10 * cut)


def require_room_to_solve(grid: Grid) -> None:
    each = bytes_to_solve(grid.dim, grid.size / max(grid.shape) if factors_cheaply(grid) else 1)
    require_memory(float(grid.size) * each, f"Solving on a grid of shape {grid.shape}", _REMEDY)


def approximate_inverse(grid: Grid, matrix: Any) -> Callable[[Array], Array]:
    """Exact where LU is cheap, and otherwise a symmetric Gauss-Seidel sweep."""

    def factored(part: Any, order: str) -> Any:
        try:
            return splu(sparse.csc_array(part), order, diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
        except (MemoryError, RuntimeError, SystemError) as error:  # SuperLU reserves far more addresses than it uses
            if "singular" in str(error):
                raise
            raise ValueError(
                f"Solving on a grid of shape {grid.shape} needs more memory than is free. {_REMEDY}"
            ) from error

    if factors_cheaply(grid):
        return factored(matrix, "MMD_AT_PLUS_A")
    down, up, diagonal = (
        factored(sparse.tril(matrix), "NATURAL"),
        factored(sparse.triu(matrix), "NATURAL"),
        matrix.diagonal(),
    )
    return lambda right: up(diagonal * down(right))


def krylov_solve(apply: Callable[[Array], Array], inverse: Callable[[Array], Array], right: Array, tol: float) -> Array:
    """GMRES, preconditioned on the right so that `tol` is about the true residual."""
    operator = LinearOperator((len(right),) * 2, lambda v: apply(inverse(v)), dtype=float)
    return inverse(gmres(operator, right, rtol=tol, restart=int(np.clip(3e7 / len(right), 20, 200)), maxiter=8)[0])
