"""`filter` and `smooth`."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

from .._support import checks
from .._support.executor import MOST_PIECES, Progress, run_pieces, share_of
from .._support.resources import progress_bar
from ..data.panel import Panel, naming_series
from ..errors import warn_of
from ..model import Model
from ..model.starts import Gaussian
from ..results.estimates import Posterior
from ..results.panels import PanelPosterior
from .batch import Batch
from .method import Method
from .source import posterior


def filter(
    model: Model,
    times: Any,
    y: Any = None,
    *,
    prior: Any,
    method: Method | None = None,
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    learn: Mapping[str, Gaussian] | None = None,
    full_cov: bool = False,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Any:
    """Estimates the state at each time from the rows up to that time.

    Args:
        model: The dynamics and the observations.
        times: Numbers or datetimes. They may repeat, but not fall. Or a `Panel`, in place of `y` too.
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
        learn: A `Gaussian` prior for each parameter to estimate along with the state. For a variance or a kernel's
            width, the prior is the lognormal law with that mean and variance.
        full_cov: Keep `cov` above 32 states too.
        threads: By default, every core; on an executor, one for each piece.
        executor: A `concurrent.futures` executor or a Dask client to share many series with.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.

    Returns:
        A `Posterior`, or for a panel a `PanelPosterior`, which holds one for each series.
    """
    batches = Batch.each(model, times, y, prior, method, t0, dt, time_unit, inputs, params, threads, executor, learn)
    with progress_bar(progress, "filter") as report:
        return _result(times, batches, full_cov, executor, report)


def smooth(
    model: Model,
    times: Any,
    y: Any = None,
    *,
    prior: Any,
    method: Method | None = None,
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    learn: Mapping[str, Gaussian] | None = None,
    full_cov: bool = False,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    lag: int | None = None,
) -> Any:
    """Estimates the state at each time from all the rows. It takes the arguments of `filter`.

    The innovations and the log-likelihood are still the filter's.

    Args:
        lag: Use only so many later rows for each time. Memory then does not grow with the series.
    """
    batches = Batch.each(model, times, y, prior, method, t0, dt, time_unit, inputs, params, threads, executor, learn)
    lag = None if lag is None else checks.whole_number(lag, "lag", 0)
    for batch in batches:
        batch.problem.smoothing, batch.problem.lag = True, lag
    with progress_bar(progress, "smooth") as report:
        return _result(times, batches, full_cov, executor, report)


def _result(data: Any, batches: list[Batch], full_cov: bool, executor: Any, progress: Progress) -> Any:
    if not isinstance(data, Panel):
        result, warnings = posterior(batches[0], full_cov, executor, progress)
        warn_of(warnings)
        return result
    threads = 1 if executor is not None or len(batches) < batches[0].threads else batches[0].threads
    size = math.ceil(len(batches) / MOST_PIECES)
    pieces = [batches[k : k + size] for k in range(0, len(batches), size)]
    work = functools.partial(_filter_series, data.labels, full_cov, threads > 1)
    found = list(itertools.chain.from_iterable(run_pieces(work, pieces, executor, progress, threads)))
    doubts = [(label, " ".join(warnings).strip()) for label, (_, warnings) in zip(data.labels, found)]
    if doubts := [pair for pair in doubts if pair[1]]:
        others = f" and {len(doubts) - 1:,} more" * (len(doubts) > 1)
        warn_of([f"In series {doubts[0][0]!r}{others}: {doubts[0][1]}"])
    return PanelPosterior(data.by, dict(zip(data.labels, (result for result, _ in found))))


def _filter_series(
    labels: tuple[Any, ...], full_cov: bool, has_one_thread: bool, batches: list[Batch], progress: Progress
) -> list[tuple[Posterior, list[str]]]:
    found = []
    for done, batch in enumerate(batches):
        batch.threads = 1 if has_one_thread else batch.threads
        with naming_series(labels[batch.first_series]):
            found.append(posterior(batch, full_cov, None, share_of(progress, done, len(batches))))
    return found
