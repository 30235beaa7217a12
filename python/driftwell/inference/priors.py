"""Priors on free parameters, as expressions, so that they have exact gradients and run at the speed of a tape."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
lazy from scipy.interpolate import CubicSpline
lazy from scipy.special import ndtr, ndtri

from .._support import covariance
from .._support.checks import Array, Shape
from .._support.ranges import unbounded, within
from .._tracing import Symbolic
from ..model.starts import Gaussian, distribution

_NEAR_MEDIAN, _ALL_SIZES = np.sinh(np.linspace(-24, 24, 481)), np.linspace(-700, 700, 351)
"""A spline's first knots: in quartiles, and along a logarithm, where a vague prior may change shape anywhere."""
_SPLINE_ERROR, _MOST_HALVINGS, _MOST_KNOTS = 1e-7, 30, 20_000
_LEAST_LOG_DENSITY = -1e8
_NEWER_NAMES = {"ppf": "icdf", "sf": "ccdf"}


class Prior(Protocol):
    @property
    def support(self) -> tuple[Array, Array]: ...

    def quantiles(self, levels: Array) -> Array:
        """Of each entry by itself."""

    def log_density(self, values: Symbolic, free: Symbolic, lower: Array, upper: Array) -> Any:
        """Of the values, which are `free` on the unbounded scale, and are confined to a part of the support."""


def prior_of(given: Any, name: str, shape: Shape) -> Prior | None:
    """None if what is given is no distribution."""
    kind, size = type(given).__name__, math.prod(shape)
    if kind == "multivariate_normal_frozen":
        given = Gaussian(given.mean, given.cov)
    if isinstance(given, Gaussian):
        normal = distribution(given, f"the prior of {name}", size)
        assert isinstance(normal, Gaussian)
        if not covariance.factor(normal.matrix()).any(axis=0).all():
            raise ValueError(f"The prior of {name} is singular. Give it some variance, or leave it out of free.")
        return _Normal(normal.mean, np.linalg.cholesky(normal.matrix()))
    if kind in ("wishart_frozen", "invwishart_frozen"):
        if shape != (given.dim,) * 2 or size == 1:
            raise ValueError(f"The prior of {name} is for matrices of size {given.dim}, but {name} has shape {shape}.")
        return Wishart(given, is_inverse=kind.startswith("inv"))
    if not type(given).__module__.startswith("scipy.stats"):
        return None
    if not hasattr(given, "support") or not hasattr(given, "logpdf") or hasattr(getattr(given, "dist", 0), "logpmf"):
        raise TypeError(
            f"The prior of {name} must be a continuous law of one number, a multivariate normal or a Wishart or "
            f"inverse Wishart law, but got {given!r:.60}."
        )
    if callable(given):
        raise TypeError(
            f"The prior of {name} is not frozen. Give it its arguments, as in scipy.stats.gamma(2, scale=3)."
        )
    ends = np.array(given.support(), float)
    if np.isnan(ends).any() or ends.shape[1:] not in ((), (1,), shape):
        raise ValueError(f"The prior of {name} has invalid arguments, or ones that do not have its shape, {shape}.")
    return _Independent(given, shape)


@dataclass(frozen=True)
class _Normal:
    mean: Array
    root: Array

    @property
    def support(self) -> tuple[Array, Array]:
        return np.full(len(self.mean), -np.inf), np.full(len(self.mean), np.inf)

    def quantiles(self, levels: Array) -> Array:
        return self.mean + np.linalg.norm(self.root, axis=1) * ndtri(levels)

    def log_density(self, values: Symbolic, free: Symbolic, lower: Array, upper: Array) -> Any:
        whitened, deviations = np.linalg.inv(self.root) @ (values - self.mean), np.linalg.norm(self.root, axis=1)
        masses = ndtr((self.mean - lower) / deviations) - ndtr((self.mean - upper) / deviations)
        return -np.sum(whitened**2) / 2 - np.log(math.sqrt(2 * math.pi) * self.root.diagonal() * masses).sum()


@dataclass(frozen=True)
class Wishart:
    law: Any
    is_inverse: bool

    @property
    def support(self) -> tuple[Array, Array]:
        return np.full(self.law.dim**2, -np.inf), np.full(self.law.dim**2, np.inf)

    def quantiles(self, levels: Array) -> Array:
        """Only the size of the matrix varies."""
        typical = self.law.scale * self.law.df ** (-1 if self.is_inverse else 1)
        return typical.ravel() * levels[..., :1] / (1 - levels[..., :1])

    def log_density(self, values: Symbolic, free: Symbolic, lower: Array, upper: Array) -> Any:
        dim, df, scale = self.law.dim, self.law.df, self.law.scale

        def kernel(matrix: Any) -> Any:
            log_det = 2 * np.sum(np.log(np.diag(np.linalg.cholesky(matrix))))
            if self.is_inverse:
                return -((df + dim + 1) * log_det + np.sum(scale * np.linalg.inv(matrix))) / 2
            return ((df - dim - 1) * log_det - np.sum(np.linalg.inv(scale) * matrix)) / 2

        return kernel(values.reshape(dim, dim)) + float(self.law.logpdf(scale) - kernel(scale))


@dataclass(frozen=True)
class _Independent:
    """Any of SciPy's laws, by a cubic spline through its log density on the unbounded scale."""

    law: Any
    shape: Shape

    def _each(self, method: str, points: Array) -> Array:
        """`points` has the entries along its last axis."""
        function = getattr(self.law, method, None) or getattr(self.law, _NEWER_NAMES[method])
        return np.reshape(function(points.reshape(points.shape[:-1] + self.shape)), points.shape)

    @property
    def support(self) -> tuple[Array, Array]:
        lower, upper = (np.ravel(end + np.zeros(self.shape)) for end in self.law.support())
        return lower, upper

    def quantiles(self, levels: Array) -> Array:
        return self._each("ppf", levels)

    @np.errstate(all="ignore")
    def log_density(self, values: Symbolic, free: Symbolic, lower: Array, upper: Array) -> Any:
        (below, above), (after, beyond) = (self._each(tail, np.array([lower, upper])) for tail in ("cdf", "sf"))
        masses = np.where(below > 0.5, after - beyond, above - below)
        if not masses.all():
            raise ValueError("A prior has no mass where the model is valid, as at positive variances. Move it there.")
        low, centres, high = unbounded(self.quantiles(below + np.outer([0.25, 0.5, 0.75], masses)), lower, upper)
        total = -np.log(masses).sum()
        for k, ends in enumerate(zip(lower.tolist(), upper.tolist())):
            knots = centres[k] + (high[k] - low[k]) / 2 * _NEAR_MEDIAN
            knots = np.r_[knots, _ALL_SIZES] if np.isfinite(ends).any() else knots
            total += _evaluated(_fitted_spline(functools.partial(self._tabulated, k, *ends), knots), free[k])
        return total

    def _tabulated(self, entry: int, lower: float, upper: float, free: Array) -> tuple[Array, Array]:
        """Those of the points that have a density, moved to where floats lie, and its log there."""
        points = within(free, lower, upper)[0]
        points = points[np.minimum(points - lower, upper - points) > 1e-9 * np.abs(points) + 1e-300]
        logs = self._each("logpdf", np.repeat(points[:, None], math.prod(self.shape), axis=1))[:, entry]
        kept = np.isfinite(logs) & (logs > _LEAST_LOG_DENSITY)
        return unbounded(points[kept], lower, upper), logs[kept]


def _fitted_spline(tabulated: Callable[[Array], tuple[Array, Array]], first: Array) -> Any:
    """Halves each piece until the spline is right at its middle."""
    knots, values = tabulated(first)
    for _ in range(_MOST_HALVINGS):
        order = knots.argsort()
        order = order[np.diff(knots[order], prepend=-np.inf) > 1e-13 * np.abs(knots[order])]
        knots, values = knots[order], values[order]
        spline, (middles, wanted) = CubicSpline(knots, values), tabulated((knots[:-1] + knots[1:]) / 2)
        is_off = np.abs(spline(middles) - wanted) > _SPLINE_ERROR * (1 + np.abs(wanted))
        if not is_off.any() or len(knots) > _MOST_KNOTS:
            break
        knots, values = np.r_[knots, middles[is_off]], np.r_[values, wanted[is_off]]
    return spline


def _evaluated(spline: Any, place: Symbolic) -> Any:
    """It goes on straight where its knots end."""
    knots = spline.x
    pieces, inside = np.arange(len(knots) - 1.0), np.clip(place, knots[0], knots[-1])
    piece = np.floor(np.interp(inside, knots[:-1], pieces))
    first, a, b, c, d = (np.interp(piece, pieces, table) for table in (knots[:-1], *spline.c))
    offset = inside - first
    return ((a * offset + b) * offset + c) * offset + d + c * (place - inside)
