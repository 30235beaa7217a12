"""Gradients and Hessians by central differences, for many points at once."""

import functools
from typing import Any

import numpy as np

from .._support.checks import Array


@functools.cache
def offsets(size: int) -> Array:
    """Along each axis and each pair of axes, and then their negatives."""
    axes, (rows, columns) = np.eye(size), np.triu_indices(size, 1)
    ahead = np.vstack([axes, axes[rows] + axes[columns]])
    return np.vstack([ahead, -ahead])


def derivatives(rises: Array, steps: Array) -> tuple[Array, Array]:
    """From the rise at each of `steps * offsets`. Leading axes are kept."""
    size, (ahead, behind) = steps.shape[-1], np.split(rises, 2, axis=-1)
    bends, (rows, columns), axes = ahead + behind, np.triu_indices(size, 1), np.arange(size)
    hessian = np.empty((*steps.shape, size))
    hessian[..., axes, axes] = bends[..., :size]
    crossed = (bends[..., size:] - bends[..., rows] - bends[..., columns]) / 2
    hessian[..., rows, columns] = hessian[..., columns, rows] = crossed
    return (ahead - behind)[..., :size] / (2 * steps), hessian / steps[..., None] / steps[..., None, :]


def scaled_by_diagonal(hessian: Array) -> tuple[Array, Any]:
    """Its entries are then at most about 1, whatever the units. With the divisors."""
    sizes = np.abs(hessian)
    divisors = np.sqrt((sizes * (sizes / np.maximum(np.maximum(sizes, sizes.diagonal()), 1e-300))).max(axis=1)) + 1e-150
    return hessian / divisors / divisors[:, None], divisors
