"""The results of `dw.generalised`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._support import checks, resources
from .._support.checks import Array
from ..errors import NumericalError, warn_of
from .base import Result, full_covariance


def taylor_matrix(elapsed: Array, count: int) -> Array:
    """`exp(t D)` of (1.14) for each elapsed time, on new last axes `(count, count)`."""
    k = np.arange(count)
    terms = np.cumprod(np.where(k > 0, elapsed[..., None] / np.maximum(k, 1), 1.0), axis=-1)
    return np.triu(terms[..., np.abs(k - k[:, None])])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Zigzag(Result):
    """Taylor polynomials of paths. Call it on times for their values, shape `(paths, times, dim)`.

    Attributes:
        coords: The derivatives at `t0`, shape `(paths, order + 1, dim)`.
        cause_coords: By name, those of each unknown cause, `(paths, order + 1, components)`.
        t0: The time that the polynomials are expanded about.
        flow: `"exact"` or `"local"`.
        seed: Gives these paths again.
    """

    axes: ClassVar = {"coords": ("path", "order", "state"), "trusted": ("path",), "radius": ("path",)}

    coords: Array
    cause_coords: dict[str, Array]
    t0: float
    flow: str
    seed: int
    _trust: Callable[[Array], Array]

    @functools.cached_property
    def trusted(self) -> Array:
        """For each path, an estimate of how long after `t0` its error stays below `tol` times the distance moved."""
        return self._trust(np.concatenate([self.coords, *self.cause_coords.values()], axis=-1))

    @functools.cached_property
    def radius(self) -> Array | None:
        """For each path, the radius of convergence that its coefficients suggest. None below order 4."""
        order = self.coords.shape[1] - 1
        if order < 4:
            return None
        sizes = np.abs(self.coords) * taylor_matrix(np.ones(()), order + 1)[0, :, None]
        # Neighbouring orders are taken together, since every other coefficient may vanish.
        middle, last = np.array([0, 1])[:, None, None] + order // 2 - 1, np.array([[0], [1]]) + order - 1
        with np.errstate(divide="ignore", invalid="ignore"):
            radii = (sizes[:, middle[..., 0]] / sizes[:, None, last[:, 0]]) ** (1 / (last - middle))
        radii = np.fmax.reduce(radii, axis=1)
        return np.where(radii > 0, radii, np.inf).min(axis=(1, 2))

    def __call__(self, times: Any, derivative: int = 0) -> Array:
        """The polynomials, or that derivative of them. It warns of times beyond `trusted`."""
        paths, count, dim = self.coords.shape
        elapsed = checks.real_array(times, "times") - self.t0
        derivative = checks.whole_number(derivative, "derivative", 0, count - 1)
        resources.require_memory(8 * paths * elapsed.size * dim, "The values", "Ask for fewer times at once.")
        with np.errstate(over="ignore", invalid="ignore"):
            values = taylor_matrix(elapsed.ravel(), count)[:, derivative] @ self.coords
        longest = np.abs(elapsed).max(initial=0)
        if not np.isfinite(values).all() and np.isfinite(self.coords).all():
            raise NumericalError(f"At {longest:g} from t0, the polynomials overflowed. Use dw.simulate for long times.")
        if longest > 0 and (beyond := int((self.trusted < longest).sum())):
            warn_of(
                [
                    f"{beyond:,} of {paths:,} polynomials were evaluated {longest:.3g} from t0, beyond the time they "
                    f"can be trusted for (as little as {self.trusted.min():.3g}; see `trusted`). Use shorter times, or "
                    "dw.simulate, which is accurate for all time."
                ]
            )
        return values.reshape(paths, *elapsed.shape, dim)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LeastAction(Result):
    """The most likely path, as the descent on the Lagrangian finds it.

    Attributes:
        t: The times.
        x: The path, `(times, dim)`.
        coords: The generalised state, `(times, order + 1, dim)`.
        lagrangian: Its Lagrangian, `(times,)`, which is zero on the most likely path itself.
        steps: How many Ozaki steps it took.
    """

    axes: ClassVar = {"x": ("time", "state"), "coords": ("time", "order", "state"), "lagrangian": ("time",)}

    t: Array
    x: Array
    coords: Array
    lagrangian: Array
    steps: int


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LinearMoments(Result):
    """The Gaussian process that solves a linear model.

    Attributes:
        t: The times.
        mean: Shape `(times, dim)`.
        std: Shape `(times, dim)`.
    """

    axes: ClassVar = {"mean": ("time", "state"), "std": ("time", "state"), "cov": ("time", "state", "state2")}

    t: Array
    mean: Array
    std: Array
    _cov: Array | None
    _autocov: Callable[[], Array]

    @property
    def cov(self) -> Array:
        """Shape `(times, dim, dim)`. Above 32 states it needs `full_cov=True`."""
        return full_covariance(self._cov)

    @functools.cached_property
    def autocov(self) -> Array:
        """Entry `[i, j]` is the covariance of `x(t[i])` with `x(t[j])`: `(times, times, dim, dim)`, made on demand."""
        resources.require_memory(40 * self.mean.size**2, "The autocovariance", "Ask for fewer times.")
        return self._autocov()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GeneralisedDensity(Result):
    """A Gaussian density over generalised states, at each time.

    Attributes:
        t: The times.
        mean: Shape `(times, order + 1, dim)`.
        cov: Shape `(times, order + 1, dim, order + 1, dim)`.
    """

    axes: ClassVar = {
        "mean": ("time", "order", "state"),
        "std": ("time", "order", "state"),
        "cov": ("time", "order", "state", "order2", "state2"),
    }

    t: Array
    mean: Array
    cov: Array

    @functools.cached_property
    def std(self) -> Array:
        """Shape `(times, order + 1, dim)`."""
        return np.sqrt(np.maximum(np.einsum("tkiki->tki", self.cov), 0))
