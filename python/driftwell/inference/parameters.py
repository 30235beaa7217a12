"""The free parameters as one vector, with their bounds and priors, and the unbounded scale that they are fitted on."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import checks, covariance
from .._support.checks import Array, Shape
from .._tracing import is_numeric
from ..model import Model
from ..model.starts import Gaussian, distribution

_MOST = 200


@dataclass(frozen=True)
class Parameters:
    """An entry with one bound is fitted as the log of its distance from it, and one with two as their log ratio."""

    shapes: dict[str, Shape]
    start: Array
    lower: Array
    upper: Array
    priors: list[tuple[slice, Array, Array]]
    """The entries that each covers, its mean and the Cholesky factor of its covariance."""

    @classmethod
    def of(cls, model: Model, free: Any) -> "Parameters":
        asked = dict(free) if isinstance(free, Mapping) else dict.fromkeys([free] if isinstance(free, str) else free)
        if not asked:
            raise ValueError(f"free names no parameter. The model has {list(model.params)}.")
        shapes, columns, priors, end = {}, [], [], 0
        for name, given in asked.items():
            start = model.params[checks.one_of(name, "A name in free", model.params)]
            if not is_numeric(start):
                raise TypeError(f"The parameter {name!r} is {start!r:.40}, and only numbers can be fitted.")
            shapes[name], start = np.shape(start), checks.real_array(start, f"The start of {name}").ravel()
            entries = slice(end, end := end + start.size)
            if isinstance(given, Gaussian):
                prior = distribution(given, f"the prior of {name}", start.size)
                assert isinstance(prior, Gaussian)
                if not covariance.factor(prior.matrix()).any(axis=0).all():
                    raise ValueError(
                        f"The prior of {name} is singular. Give it some variance, or leave it out of free."
                    )
                priors.append((entries, prior.mean, np.linalg.cholesky(prior.matrix())))
            columns.append([start, *_bounds(name, None if isinstance(given, Gaussian) else given, start)])
        if end > _MOST:
            raise ValueError(f"free has {end:,} entries, and the limit is {_MOST}. Fix some, or tie them together.")
        return cls(shapes, *np.hstack(columns), priors)  # type: ignore[call-arg]

    def labels(self) -> list[str]:
        return [f"{name}{list(place) or ''}" for name, shape in self.shapes.items() for place in np.ndindex(shape)]

    def named(self, vector: Array) -> dict[str, Any]:
        named, end = {}, 0
        for name, shape in self.shapes.items():
            part = vector[end : (end := end + math.prod(shape))]
            named[name] = part.reshape(shape) if shape else part.item()
        return named

    def kept_positive(self, entries: Any) -> "Parameters":
        return replace(self, lower=np.where(entries, 0.0, self.lower))

    @property
    def is_bounded(self) -> Any:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    @property
    def has_prior(self) -> Any:
        """Gaussian, or uniform between two bounds."""
        covered = np.isfinite(self.upper - self.lower)
        for entries, _, _ in self.priors:
            covered[entries] = True
        return covered

    @functools.cached_property
    def _kinds(self) -> Any:
        return np.isfinite(self.lower) + 2 * np.isfinite(self.upper)

    def _by_bounds(self, neither: Any, lower: Any, upper: Any, both: Any) -> Array:
        return self._kinds.choose((neither, lower, upper, both))

    @np.errstate(all="ignore")
    def values(self, free: Array) -> Array:
        falling = np.exp(-free)
        between = self.lower + (self.upper - self.lower) / (1.0 + falling)
        return self._by_bounds(free, self.lower + np.exp(free), self.upper - falling, between)

    @np.errstate(all="ignore")
    def unbounded(self, values: Array) -> Array:
        above, below = np.log(np.maximum(values - self.lower, 1e-300)), np.log(np.maximum(self.upper - values, 1e-300))
        return self._by_bounds(values, above, -below, above - below)

    @np.errstate(all="ignore")
    def slopes(self, free: Array) -> Array:
        """Of `values`."""
        return self._by_bounds(1.0, np.exp(free), np.exp(-free), (self.upper - self.lower) / (2 + 2 * np.cosh(free)))

    @functools.cached_property
    def _log_peak(self) -> float:
        """The log prior where each Gaussian is at its mean."""
        widths = [self.upper - self.lower, *(np.sqrt(2 * np.pi) * root.diagonal() for *_, root in self.priors)]
        return -sum(float(np.log(width[np.isfinite(width)]).sum()) for width in widths)

    def log_prior(self, values: Array) -> float:
        total = self._log_peak
        for entries, mean, root in self.priors:
            whitened = np.linalg.solve(root, values[entries] - mean)
            total -= float(whitened @ whitened) / 2
        return total


def _bounds(name: str, given: Any, start: Array) -> tuple[Array, Array]:
    if given is not None and (not isinstance(given, tuple | list | np.ndarray) or len(given) != 2):
        raise TypeError(f"free[{name!r}] must be bounds (low, high), a Gaussian prior or None, but got {given!r:.60}.")
    lower, upper = (
        checks.per_component(
            checks.without_none(np.ravel(side) if np.ndim(side) else side, end),
            f"A bound of {name}",
            start.size,
            infinite=True,
        )
        for side, end in zip((None, None) if given is None else given, (-np.inf, np.inf))
    )
    if (lower >= upper).any() or ((start < lower) | (start > upper)).any():
        raise ValueError(
            f"{name} starts at {start.squeeze()}, which is not within its bounds, "
            f"{lower.squeeze()} to {upper.squeeze()}. "
            "Give low < high, and a start between them through params."
        )
    return lower, upper
