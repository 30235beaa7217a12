"""Rules for linear algebra."""

import math
from typing import Any

import numpy as np

from .symbolic import Scope, Symbolic, Untraceable, rule


@rule("norm")
def _norm(scope: Scope, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    values = scope.lift(x)
    if ord not in (None, "fro") and (np.size(axis) if axis is not None else values.ndim) > 1:
        raise Untraceable("only the Frobenius norm of a matrix has a traced form. Write this one with sums")
    if ord in (None, "fro", 2):
        return np.sqrt(np.sum(values * values, axis, keepdims=keepdims))
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(values), axis, keepdims=keepdims)
    return np.sum(abs(values) ** ord if ord else values != 0, axis, keepdims=keepdims) ** (1 / (ord or 1))


@rule("matmul")
def _matmul(scope: Scope, first: Any, second: Any) -> Any:
    a, b = scope.lift(first), scope.lift(second)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not fit in a matrix product")
    if a.boolean and b.boolean:
        return _matmul(scope, a.astype(float), b) != 0
    if b.ndim == 1:
        return scope.product(a.reshape(math.prod(a.shape[:-1]), len(b)), b).reshape(a.shape[:-1])
    if a.ndim == 1:
        return _matmul(scope, np.swapaxes(b, -1, -2), a)
    if b.ndim > 2:
        return np.sum(a[..., None] * b[..., None, :, :], axis=-2)
    if b.constants() is not None and a.ndim == 2:
        return np.stack([_matmul(scope, b.T, row) for row in a])
    return np.stack([_matmul(scope, a, column) for column in b.T], axis=-1)


@rule("dot")
def _dot(scope: Scope, first: Any, second: Any) -> Any:
    a, b = scope.lift(first), scope.lift(second)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return _matmul(scope, a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


def _side(scope: Scope, a: Any) -> int:
    if (shape := scope.lift(a).shape) != (len(a), len(a)):
        raise Untraceable(f"it factors an array of shape {shape}. Give one square matrix at a time")
    return len(a)


def _eliminate(scope: Scope, a: Any, b: Any) -> tuple[Any, Any]:
    """The solution of a x = b and the determinant, by Gauss-Jordan elimination with partial pivoting."""
    size = _side(scope, a)
    rows = list(np.column_stack([scope.lift(a), scope.lift(b)]))
    determinant: Any = scope.lift(1.0)
    for k in range(size):
        for i in range(k + 1, size):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = np.where(swap, rows[i], rows[k]), np.where(swap, -rows[k], rows[i])
        # After a zero pivot the rows are NaN, but the matrix is known to be singular.
        determinant, pivot_row = np.where(determinant == 0, 0.0, determinant * rows[k][k]), rows[k] / rows[k][k]
        rows = [pivot_row if i == k else row - row[k] * pivot_row for i, row in enumerate(rows)]
    return np.stack(rows)[:, size:].reshape(scope.lift(b).shape), determinant


@rule("solve")
def _solve(scope: Scope, a: Any, b: Any) -> Any:
    if (matrix := scope.lift(a).constants()) is not None:
        return _matmul(scope, np.linalg.inv(matrix), b)
    return _eliminate(scope, a, b)[0]


rule("inv")(lambda scope, a: _eliminate(scope, a, np.eye(len(a)))[0])
rule("det")(lambda scope, a: _eliminate(scope, a, np.zeros(len(a)))[1])


def cholesky(matrix: Symbolic, negligible: float = 0.0) -> Any:
    """The lower factor. A column is zero where none of its variance is left, or no more than a `negligible` share."""
    root = np.zeros_like(matrix)
    for j in range(len(matrix)):
        column = matrix[j:, j] - root[j:, :j] @ root[j, :j]
        # As an equality, this is not taken for a jump.
        is_spent = (np.maximum(column[0] - negligible * matrix[j, j], 0) if negligible else column[0]) == 0
        root[j:, j] = np.where(is_spent, 0.0, column / np.sqrt(column[0]))
    return root


@rule("numpy.linalg.cholesky")
def _cholesky(scope: Scope, a: Any, *, upper: bool = False) -> Any:
    """Where NumPy would refuse a singular matrix, a state with no variance left gets a column of zeros."""
    _side(scope, a)
    return cholesky(scope.lift(a).T).T if upper else cholesky(scope.lift(a))
