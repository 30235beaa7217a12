"""Covariances as users give them: a scalar (times the identity), a vector (the diagonal) or a matrix."""

from typing import Any

import numpy as np

from .._tracing import Symbolic
from . import checks
from .checks import Array, Shape
from .native import core

_ROUNDING = 1e-6  # admits matrices that were computed in single precision
_NEGLIGIBLE = 1e-13


def _correlation(matrix: Array) -> tuple[Array, Array]:
    """Scaling to a unit diagonal makes every test here independent of the components' units."""
    scale = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    divisor = np.where(scale > 0, scale, 1.0)
    return matrix / divisor[..., None, :] / divisor[..., None], scale


def check_stack(stack: Array, name: str) -> None:
    """Checks a covariance for each entry of the first axis."""
    variances = np.diagonal(stack, axis1=1, axis2=2) if stack.ndim == 3 else stack
    if not checks.is_finite(stack):
        raise ValueError(f"{name} is not finite. Check the parameters and inputs that it depends on.")
    if np.count_nonzero(variances < 0):
        raise ValueError(f"{name} has the negative variance {variances.min():g}. Variances must be zero or more.")
    if stack.ndim < 3:
        return
    correlation, scale = _correlation(stack)
    if np.abs(correlation - correlation.mT).max() > _ROUNDING:
        raise ValueError(f"{name} is not symmetric. Give the covariance, not its root: for a factor L, pass L @ L.T.")
    if (stack[scale == 0] != 0).any() or np.linalg.eigvalsh(correlation).min() < -_ROUNDING:
        raise ValueError(f"{name} is not positive semi-definite. Check that no correlation in it exceeds 1.")


def check_shape(shape: Shape, name: str, size: int | None = None) -> None:
    if len(shape) > 2 or 0 in shape or len({*shape, *([] if size is None else [size])}) > 1:
        wanted = "a vector of variances or a square matrix" if size is None else f"shape ({size},) or ({size}, {size})"
        raise ValueError(f"{name} has shape {shape}. Give one variance, or {wanted}.")


def checked(value: Any, name: str) -> Array:
    cov = checks.real_array(value, name)
    check_shape(cov.shape, name)
    check_stack(cov[None], name)
    return checks.frozen(cov)


def as_matrix(cov: Array, size: int) -> Array:
    return (cov + cov.T) / 2 if cov.ndim == 2 else np.eye(size) * cov


def factor(matrix: Array) -> Array:
    """A square L with L L' = matrix. It is Cholesky's unless the matrix is singular, when the last columns are zero.

    Eigenvectors would do too, but LAPACK chooses their signs by the processor, and they decide random draws.
    """
    symmetric = (matrix + matrix.T) / 2
    columns = core.pivoted_root(symmetric, _NEGLIGIBLE * len(matrix)).T
    active = np.diagonal(symmetric) > 0
    root = np.zeros_like(matrix)
    if columns.shape[1] == active.sum():
        correlation, scale = _correlation(symmetric[np.ix_(active, active)])
        root[np.ix_(active, active)] = scale[:, None] * np.linalg.cholesky(correlation)
    else:
        root[:, : columns.shape[1]] = columns
    return root


def _traced_factor(matrix: Symbolic) -> Any:
    """Cholesky's, with a zero column wherever a pivot vanishes."""
    root = np.zeros_like(matrix)
    for j in range(len(matrix)):
        column = matrix[j:, j] - root[j:, :j] @ root[j, :j]
        root[j:, j] = np.where(column[0] > _NEGLIGIBLE * matrix[j, j], column / np.sqrt(column[0]), 0.0)
    return root


def correlate(cov: Symbolic, normals: Symbolic) -> Symbolic:
    """Turns independent unit noises into noises with that covariance."""
    if cov.ndim < 2:
        return scale_noises(cov.scope.apply("sqrt", cov), normals)
    values = cov.constants()
    return cov.scope.product(_traced_factor(cov) if values is None else factor(values), normals)


def scale_noises(scales: Symbolic, normals: Symbolic) -> Symbolic:
    """Elementwise, leaving no trace of the noises whose scale is zero, so that they are never drawn."""
    ids = scales.ids if scales.ndim else scales.ids.repeat(normals.size)
    scaled = normals.scope.apply("multiply", scales.like(ids), normals)
    scaled.ids[ids == 0] = 0
    return scaled
