"""The results of filtering, smoothing and forecasting."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._support.checks import Array
from ..model.starts import Density, Gaussian, Samples
from .base import Result, full_covariance


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Cause:
    """The estimate of an unknown cause: its `mean` and `std`, each `(times, components)`."""

    mean: Array
    std: Array

    def __repr__(self) -> str:
        return f"Cause(mean: {self.mean.shape}, std: {self.std.shape})"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Beliefs(Result):
    """A belief about the state at each time.

    Attributes:
        t: The times, as numbers.
        mean: Shape `(times, dim)`, as is `std`.
        causes: Each unknown cause's estimate.
        predicted: The outputs' mean before the row was seen, `(times, obs)`. None for a model with a `log_likelihood`,
            as is all else that concerns outputs.
        extras: What only this method reports. Each entry is an attribute too.
    """

    t: Array
    mean: Array
    std: Array
    causes: dict[str, Cause]
    predicted: Array | None
    extras: dict[str, Any] = field(default_factory=dict)
    _cov: Array | None

    @property
    def cov(self) -> Array:
        """Shape `(times, dim, dim)`. Above 32 states it needs `full_cov=True`."""
        return full_covariance(self._cov)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("extras", ()):
            return self.extras[name]
        return object.__getattribute__(self, name)


class Ending(NamedTuple):
    """What a result needs to be a start: the states that its last row cleared, and any weighted points."""

    totals: tuple[int, ...]
    cloud: Array | None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Posterior(Beliefs):
    """What `filter` and `smooth` return. Many series put their axis first in every array but `t`.

    Attributes:
        y: The data, `(times, obs)`.
        innovation_var: The variance of each entry of `y` given the rows before it.
        log_density: The log predictive density of each row.
        log_likelihood: Their sum.
    """

    axes: ClassVar = {
        "mean": ("time", "state"),
        "std": ("time", "state"),
        "cov": ("time", "state", "state2"),
        **dict.fromkeys(("y", "fitted", "predicted", "innovations", "innovation_var"), ("time", "output")),
        "log_density": ("time",),
        "log_likelihood": (),
    }

    y: Array
    innovation_var: Array | None
    log_density: Array
    log_likelihood: Any
    _ending: Ending | None = None
    _periods: Array
    _outputs_at: Callable[["Posterior"], Array] | None

    def as_start(self) -> Gaussian | Samples | Density:
        """The belief after the last row, in its own shape. A call takes this if the result is its start or prior."""
        if self._ending is None or not np.isfinite(self.std[-1]).all():
            raise ValueError(
                "This result cannot be a start: it holds many series, a diffuse belief, or the hidden states of "
                "coloured noise or causes. Use OnlineFilter, which can go on and forecast."
            )
        kept = ~np.isin(np.arange(self.mean.shape[1]), self._ending.totals)
        if (cloud := self._ending.cloud) is not None:
            ends = cloud[:, -1].cumsum()
            return Samples(kept * cloud[ends.searchsorted(ends[-1] * (np.arange(len(ends)) + 0.5) / len(ends)), :-1])
        if "p" in self.extras:
            return Density(self.extras["p"][-1])
        return Gaussian(kept * self.mean[-1], np.outer(kept, kept) * self.cov[-1])

    @functools.cached_property
    def innovations(self) -> Array | None:
        """`y - predicted`, the short way round for angles, and NaN where `y` is."""
        if self.predicted is None:
            return None
        gaps = self.y - self.predicted
        periods = np.pad(self._periods, (0, gaps.shape[-1] - len(self._periods)))  # measured derivatives have none
        return gaps - periods * np.rint(gaps / np.where(periods > 0, periods, np.inf))

    @functools.cached_property
    def fitted(self) -> Array | None:
        """The outputs at `mean`, `(times, obs)`."""
        return self._outputs_at and self._outputs_at(self)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Forecast(Beliefs):
    """What `OnlineFilter.forecast` returns.

    Attributes:
        predicted_cov: The covariance of a row at each time, errors included, `(times, obs, obs)`.
    """

    axes: ClassVar = {
        "mean": ("time", "state"),
        "std": ("time", "state"),
        "cov": ("time", "state", "state2"),
        "predicted": ("time", "output"),
        "predicted_cov": ("time", "output", "output2"),
    }

    predicted_cov: Array | None
