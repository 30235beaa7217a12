"""The results of filtering, smoothing and forecasting."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from .._support import checks
from .._support.checks import Array
from ..model.starts import Density, Gaussian, Samples
from .base import Result, full_covariance


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Cause:
    """The estimate of an unknown cause or a learned parameter: its `mean` and `std`, each `(times, components)`."""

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
        learned: The same for each parameter in `learn`.
        predicted: The outputs' mean before the row was seen, `(times, obs)`. None for a model with a `log_likelihood`,
            as is all else that concerns outputs.
        method: The one that gave it, such as what the default chose.
        extras: What only this method reports. Each entry is an attribute too.
    """

    t: Array
    mean: Array
    std: Array
    causes: dict[str, Cause]
    learned: dict[str, Cause] = field(default_factory=dict)
    predicted: Array | None
    extras: dict[str, Any] = field(default_factory=dict)
    method: Any
    _cov: Array | None
    _source: Any

    def quantile(self, levels: Any) -> Array:
        """Quantiles of each state, from the belief itself. Unless that is normal or on a grid, the filter runs again.

        Args:
            levels: A number or a list of them, between 0 and 1.

        Returns:
            Shape `(levels, times, dim)`, or `(times, dim)` for one number. Many series come after the levels.
        """
        given = checks.real_array(levels, "levels")
        if given.ndim > 1 or not given.size or not ((given > 0) & (given < 1)).all():
            raise ValueError(f"levels must lie between 0 and 1, such as [0.05, 0.95], but got {levels!r:.60}.")
        return self._source.quantiles(self, given.ravel()).reshape(given.shape + self.mean.shape)

    def sample(self, count: int, seed: int | None = None) -> Array:
        """Joint paths from a smoother or a forecast, which runs again to draw them.

        Args:
            count: How many.
            seed: None draws a fresh one.

        Returns:
            Shape `(count, times, dim)`. Many series come first.
        """
        return self._source.paths(
            checks.whole_number(count, "count"), checks.seed_value(seed), isinstance(self, Forecast)
        )

    @property
    def cov(self) -> Array:
        """Shape `(times, dim, dim)`. Above 32 states it needs `full_cov=True`."""
        return full_covariance(self._cov)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("extras", ()):
            return self.extras[name]
        return object.__getattribute__(self, name)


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
    _periods: Array
    _outputs_at: Callable[[Posterior], Array] | None

    def forecast(self, times: Any, inputs: Mapping[str, Any] | None = None) -> Forecast:
        """The state and the outputs at later times, from the whole belief after the last row.

        Args:
            times: No earlier than the last row.
            inputs: As in `filter`. Until the first of `times`, and if left out, they keep their last values.
        """
        return self._source.forecast(self, times, inputs)

    def as_start(self) -> Gaussian | Samples | Density:
        """The belief after the last row, in its own shape. A call takes this if the result is its start."""
        return self._source.as_start()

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
    """What `forecast` returns, of a result or of an `OnlineFilter`.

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
