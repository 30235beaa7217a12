"""`filter` and `smooth`."""

from collections.abc import Mapping
from typing import Any

from .._support import checks
from .._support.resources import progress_bar
from ..model import Model
from ..results.estimates import Posterior
from .batch import Batch
from .method import Method
from .source import posterior


def filter(
    model: Model,
    times: Any,
    y: Any,
    *,
    prior: Any,
    method: Method | None = None,
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    full_cov: bool = False,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Posterior:
    """Estimates the state at each time from the rows up to that time.

    Args:
        model: The dynamics and the observations.
        times: Numbers or datetimes. They may repeat, but not fall.
        y: `(times, obs)`, or `(times,)` for one output, or `(series, times, obs)`. NaN marks a missing entry.
        prior: The state at `t0`: a point, a `Gaussian`, `Samples`, or for a grid a `Density`. Or a function of
            parameters and `rng`, `"stationary"`, `"diffuse"`, or an earlier result.
        method: By default `Kalman()` for a linear Gaussian model and `Mixture()` for others, or enough seeded particles
            where a mixture cannot hold the belief. The result's `method` says which.
        t0: By default the first time, or the last of a result that is the prior and ends before it.
        dt: The largest inner step, as a number or a duration. With none, the library chooses accurate ones.
        time_unit: The model's unit of time, such as `"1h"`, if `times` are datetimes.
        inputs: Each known input, as an array with one row a time or as a `Signal`.
        params: Values of parameters, for this call.
        full_cov: Keep `cov` above 32 states too.
        threads: By default, every core; on an executor, one for each piece.
        executor: A `concurrent.futures` executor or a Dask client to share many series with.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    batch = Batch.of(model, times, y, prior, method, t0, dt, time_unit, inputs, params, threads, executor)
    with progress_bar(progress, "filter") as report:
        return posterior(batch, full_cov, executor, report)


def smooth(
    model: Model,
    times: Any,
    y: Any,
    *,
    prior: Any,
    method: Method | None = None,
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    full_cov: bool = False,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    lag: int | None = None,
) -> Posterior:
    """Estimates the state at each time from all the rows. It takes the arguments of `filter`.

    The innovations and the log-likelihood are still the filter's.

    Args:
        lag: Use only so many later rows for each time. Memory then does not grow with the series.
    """
    batch = Batch.of(model, times, y, prior, method, t0, dt, time_unit, inputs, params, threads, executor)
    batch.problem.smoothing, batch.problem.lag = True, None if lag is None else checks.whole_number(lag, "lag", 0)
    with progress_bar(progress, "smooth") as report:
        return posterior(batch, full_cov, executor, report)
