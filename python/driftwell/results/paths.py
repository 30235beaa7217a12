"""The result of `simulate`."""

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .._support.checks import Array
from .._support.resources import require_memory
from .base import Result, full_covariance


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Paths(Result):
    """An ensemble of paths. A sweep puts its axis first in every array but `t`.

    Attributes:
        t: The saved times.
        x: The states, `(paths, times, dim)`. A failed path is NaN from its failure on. None with `keep="moments"`,
            as are the next three.
        y: The observations, `(paths, times, obs)`, or None if the model has none.
        failed: Whether each path left the finite numbers.
        stop_time: When each path met `stop`; infinite if it never did.
        causes: Each cause that was drawn, `(paths, times, *shape)`.
        sensitivity: By name, each path's derivative in that parameter: shaped like `x`, followed by the parameter's own
            axes. With `keep="moments"` it is the derivative of `mean`.
        failures: How many paths failed. The moments leave them out at every time.
        seed: Gives these paths again.
        method: The method that was used.
        steps: How many a path took on average, rejected ones included.
        dt: The largest step that was allowed, or None if each path sized its own.
        bias: If the library chose the steps for white or rough noise, the largest bias that it measured in means,
            variances and stopping, relative to the spread. `bias_error` is its standard error.
    """

    axes: ClassVar = {
        "x": ("path", "time", "state"),
        "y": ("path", "time", "output"),
        "mean": ("time", "state"),
        "std": ("time", "state"),
        "cov": ("time", "state", "state2"),
        "event_counts": ("path", "time", "event"),
        "failed": ("path",),
        "stop_time": ("path",),
    }

    t: Array
    x: Array | None = None
    y: Array | None = None
    failed: NDArray[np.bool_] | None = None
    stop_time: Array | None = None
    causes: dict[str, Array] = field(default_factory=dict)
    sensitivity: dict[str, Array] = field(default_factory=dict)
    failures: int
    seed: int
    method: str
    steps: float
    dt: float | None
    bias: float | None
    bias_error: float | None
    _full_cov: bool
    _streamed: tuple[Array, Array] | None = None
    _replay: Any = None

    @functools.cached_property
    def event_counts(self) -> NDArray[np.int64] | None:
        """How often each event has fired so far, `(paths, times, events)`, with any reactions last. None if the model
        has neither, and with `keep="moments"`. For reactions, the first use runs the paths again."""
        return self._replay and self._replay.counts()

    @functools.cached_property
    def event_times(self) -> Any:
        """A record array with a row for each firing, by path and then by time. Its columns are `path`, `event` and
        `time`, after `sweep` if there is one. The first use runs the paths again."""
        return self._replay and self._replay.table()

    @functools.cached_property
    def mean(self) -> Array:
        """Shape `(times, dim)`."""
        return self._streamed[0] if self._streamed else self._over_paths(lambda x: x[0] + (x - x[0]).mean(axis=0))

    @functools.cached_property
    def std(self) -> Array:
        """The sample deviation, `(times, dim)`, with divisor `paths - 1`. It is zero for one path."""
        if not self._streamed:
            return self._over_paths(lambda x: (x - x[0]).std(axis=0, ddof=min(len(x) - 1, 1)))
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1) if self._full_cov else self._streamed[1])

    @functools.cached_property
    def cov(self) -> Array:
        """The sample covariance, `(times, dim, dim)`. Above 32 states it needs `full_cov=True`."""
        if self._streamed or not self._full_cov:
            return full_covariance(self._streamed[1] if self._streamed and self._full_cov else None)
        require_memory(16.0 * self.mean.size * self.mean.shape[-1], "cov", "Use std, or save fewer times.")
        return self._over_paths(_covariance)

    def _over_paths(self, statistic: Any) -> Array:
        assert self.x is not None and self.failed is not None
        groups = zip(self.x, self.failed) if self.leading else [(self.x, self.failed)]
        values = np.array(
            [statistic(x[~bad] if 0 < bad.sum() < len(x) else x * np.nan if bad.any() else x) for x, bad in groups]
        )
        return values if self.leading else values[0]


def _covariance(x: Array) -> Array:
    centred = x - x[0]
    centred -= centred.mean(axis=0)
    return centred.transpose(1, 2, 0) @ centred.transpose(1, 0, 2) / max(len(x) - 1, 1)
