"""Covariances as users give them: a scalar (times the identity), a vector (the diagonal) or a matrix."""

from typing import Any

import numpy as np

from . import checks
from .checks import Array, Shape
from .native import core

ROUNDING = 1e-6  # admits matrices that were computed in single precision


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
    if np.abs(correlation - correlation.mT).max() > ROUNDING:
        raise ValueError(f"{name} is not symmetric. Give the covariance, not its root: for a factor L, pass L @ L.T.")
    if (stack[scale == 0] != 0).any() or np.linalg.eigvalsh(correlation).min() < -ROUNDING:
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
    """A square L with L L' = matrix. It is Cholesky's unless the matrix is singular, when the last columns are zero."""
    return core.covariance_factor(matrix)[0]


def checked_factor(matrix: Array, role: str) -> Array:
    """The same, for the finite cov of a noise that may be invalid."""
    root, is_definite = core.covariance_factor(matrix)
    if not (is_definite and root.diagonal().all() and (matrix == matrix.T).all()):
        check_stack(matrix[None], f"The cov of {role}")
    return root
