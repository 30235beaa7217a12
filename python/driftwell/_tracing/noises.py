"""Covariances as expressions."""

from typing import Any

import numpy as np

from .._support.covariance import ROUNDING, factor
from .algebra import cholesky
from .symbolic import Symbolic

_NEGLIGIBLE = 1e-13
"""The share of a variance that may be left by rounding alone."""


def traced_root(cov: Symbolic, *, checked: bool = False) -> Any:
    """The deviations of a scalar or a vector, or the factor of a matrix. If that is `checked`, it holds a NaN where
    the matrix is no covariance."""
    if cov.ndim < 2:
        return cov.scope.apply("sqrt", cov)
    if (values := cov.constants()) is not None:
        return cov.scope.lift(factor(values))
    root = cholesky(cov, _NEGLIGIBLE)
    if checked:
        deviations, k = np.sqrt(np.diag(cov)), int(np.argmax(root.ids.diagonal() != 0))
        is_valid = np.all(np.abs(root @ root.T - cov) <= ROUNDING * np.outer(deviations, deviations))
        root[k, k] = np.where(is_valid, root[k, k], np.nan)
    return root


def correlate(root: Symbolic, normals: Symbolic) -> Symbolic:
    """Turns independent unit noises into noises with the covariance that has that root."""
    return scale_noises(root, normals) if root.ndim < 2 else root.scope.product(root, normals)


def scale_noises(scales: Symbolic, normals: Symbolic) -> Symbolic:
    """Elementwise, leaving no trace of the noises whose scale is zero, so that they are never drawn."""
    ids = scales.ids if scales.ndim else scales.ids.repeat(normals.size)
    scaled = normals.scope.apply("multiply", scales.like(ids), normals)
    scaled.ids[ids == 0] = 0
    return scaled
