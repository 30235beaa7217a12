"""Covariances as expressions."""

from typing import Any

from .._support.covariance import factor
from .algebra import cholesky
from .symbolic import Symbolic

_NEGLIGIBLE = 1e-13
"""The share of a variance that may be left by rounding alone."""


def traced_root(cov: Symbolic) -> Any:
    """The deviations of a scalar or a vector, or the factor of a matrix."""
    if cov.ndim < 2:
        return cov.scope.apply("sqrt", cov)
    values = cov.constants()
    return cholesky(cov, _NEGLIGIBLE) if values is None else cov.scope.lift(factor(values))


def correlate(root: Symbolic, normals: Symbolic) -> Symbolic:
    """Turns independent unit noises into noises with the covariance that has that root."""
    return scale_noises(root, normals) if root.ndim < 2 else root.scope.product(root, normals)


def scale_noises(scales: Symbolic, normals: Symbolic) -> Symbolic:
    """Elementwise, leaving no trace of the noises whose scale is zero, so that they are never drawn."""
    ids = scales.ids if scales.ndim else scales.ids.repeat(normals.size)
    scaled = normals.scope.apply("multiply", scales.like(ids), normals)
    scaled.ids[ids == 0] = 0
    return scaled
