"""Starts and priors. A plain number or vector is a point."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._support import checks, covariance
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from ..data.labels import check_order, entry_labels, row_labels, shared_labels


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A normal distribution.

    Attributes:
        mean: A vector, or one number for every component.
        cov: A scalar (times the identity), a vector (the diagonal) or a matrix. It may be singular.

    For a start or a prior, either may be a function of parameters.
    """

    mean: Any
    cov: Any
    _labels: tuple[Any, ...] = field(init=False, repr=False)
    _sized: dict[int, Gaussian] = field(init=False, repr=False, default_factory=dict)
    """The same with a mean of each size, for a prior that many quick calls share."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_labels", shared_labels("Gaussian", mean=self.mean, cov=self.cov))
        if not callable(self.mean):
            object.__setattr__(self, "mean", checks.frozen(checks.real_array(self.mean, "The mean of Gaussian")))
        if not callable(self.cov):
            object.__setattr__(self, "cov", covariance.checked(self.cov, "The cov of Gaussian"))

    def matrix(self) -> Array:
        """The covariance as a matrix, once `distribution` has given the mean its size."""
        return covariance.as_matrix(self.cov, len(self.mean))

    def root(self) -> Array:
        """A square factor of the covariance, or a vector of deviations if that is diagonal."""
        return covariance.factor(self.cov) if self.cov.ndim == 2 else np.sqrt(self.cov, out=np.empty(len(self.mean)))


@dataclass(frozen=True, eq=False)
class Samples:
    """Equally weighted points.

    Attributes:
        array: Shape `(count, dim)`, or `(count,)` for one state.
    """

    array: Any
    _labels: tuple[Any, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_labels", row_labels(self.array, "Samples"))
        array = checks.real_array(self.array, "Samples")
        if array.ndim not in (1, 2) or array.size == 0:
            raise ValueError(f"Samples has shape {array.shape}. Give an array of shape (count, dim).")
        object.__setattr__(self, "array", checks.frozen(array.reshape(len(array), -1)))


@dataclass(frozen=True, eq=False)
class Density:
    """A density on a grid, which is scaled to mass 1.

    Attributes:
        values: An array of the grid's shape, or a function of the state.
    """

    values: Array | Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.values):
            object.__setattr__(self, "values", checks.frozen(checks.real_array(self.values, "Density")))


_POINT = Gaussian(0.0, 0.0)


def _centred(normal: Gaussian, mean: Array) -> Gaussian:
    """A copy with another mean, which spares checking the covariance again."""
    moved = object.__new__(Gaussian)
    mean.setflags(write=False)
    vars(moved).update(vars(normal), mean=mean, _sized={})
    return moved


def is_deferred(start: Any) -> bool:
    """Whether it hangs on the model or its parameters."""
    if isinstance(start, Gaussian):
        return callable(start.mean) or callable(start.cov)
    return isinstance(start, str) or callable(start)


def distribution(value: Any, name: str, dim: int, states: Sequence[str] = ()) -> Gaussian | Samples | Density:
    """Checks a start or a prior against the model's states. A point becomes a Gaussian with no variance."""
    value = value.as_start() if hasattr(type(value), "as_start") else value
    if isinstance(value, Density):
        return value
    if type(value) in (float, int) and math.isfinite(value):
        return _centred(_POINT, np.array([value] * dim, float))
    if is_deferred(value):
        raise TypeError(f"{name} must be numbers here. Only simulate, the filters and fit take {value!r:.60}.")
    if labels := value._labels if isinstance(value, (Gaussian, Samples)) else entry_labels(value):
        check_order(labels, states, name)
    if isinstance(value, Samples):
        if value.array.shape[1] != dim:
            raise ValueError(
                f"{name} holds samples of shape {value.array.shape}, but dim is {dim}. Give (count, {dim})."
            )
        return value
    if isinstance(value, Gaussian):
        if dim not in value._sized:
            covariance.check_shape(value.cov.shape, f"The cov of {name}", dim)
            value._sized[dim] = _centred(value, checks.per_component(value.mean, f"The mean of {name}", dim))
        return value._sized[dim]
    point = checks.real_array(value, name)
    if point.shape not in ((), (dim,)):
        raise ValueError(
            f"{name} has shape {point.shape}, but dim is {dim}. Give a point of shape ({dim},), "
            f"or dw.Samples(array) with an array of shape (count, {dim})."
        )
    return _centred(_POINT, np.full(dim, point))


def drawable(start: Gaussian | Samples | Density, name: str, total: int) -> Any:
    """The `core.Start` that `total` paths are drawn from."""
    if isinstance(start, Samples):
        return core.Start(start.array, np.empty(0), total)
    normal = moments_of(start, name)
    return core.Start(
        normal.mean[None], normal.root() if normal.cov is not _POINT.cov and normal.cov.any() else np.empty(0), total
    )


def moments_of(start: Gaussian | Samples | Density, name: str) -> Gaussian:
    """The Gaussian with the same mean and covariance."""
    if isinstance(start, Density):
        raise TypeError(f"{name} is a Density, which needs a grid. Give a Gaussian or Samples here.")
    if isinstance(start, Gaussian):
        return start
    points = start.array
    require_memory(40.0 * points.shape[1] ** 2, f"The covariance of {name}", "Give a Gaussian with a diagonal cov.")
    return Gaussian(points.mean(axis=0), np.atleast_2d(np.cov(points.T)) if len(points) > 1 else 0.0)
