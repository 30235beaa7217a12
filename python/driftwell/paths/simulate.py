"""`simulate`: checks a request, and runs it as jobs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.executor import Progress
from .._support.native import core
from .._support.resources import progress_bar, require_memory, thread_count
from ..data.timeline import Signal, Timeline
from ..errors import NumericalError, warn_of
from ..kernels.recorded import Smoothed
from ..model import Model
from ..model.starts import Density, Gaussian, Samples
from ..results.base import keeps_cov
from ..results.paths import Paths
from .job import Job, Outcome, run_jobs
from .sensitivity import WALLED, Tangents
from .starts import Start, parameters_of, resolved, with_start
from .stepping import settle_steps, shorten_steps
from .sweeps import swept_values
from .wrapping import breakdowns, wrapped
lazy from .sobol import Sobol

_MOST_PATHS = 10**12
_SHARE_STILL_LOST = 0.7


def simulate(
    model: Model,
    x0: Any,
    times: Any,
    *,
    paths: int = 1,
    dt: Any = None,
    tol: float | None = None,
    method: str | None = None,
    keep: str = "paths",
    stop: Callable[..., Any] | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    increments: Any = None,
    sampler: str = "random",
    sensitivity: Sequence[str] = (),
    full_cov: bool = False,
    time_unit: Any = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Paths:
    """Simulates paths of a model, and their observations.

    Args:
        model: What to simulate.
        x0: The state at `times[0]`: a point, a `Gaussian`, or `Samples`. Whole rounds of paths take the
            samples in turn, and those left over take a stratified draw. Or a function of parameters and `rng`, or
            `"stationary"`.
        times: When to save. Steps land exactly on each.
        paths: How many, at each value of a sweep.
        dt: The largest step, as a number or a duration. With none, the library chooses the step to meet `tol`.
        tol: For white noise, the bias in means and variances relative to the ensemble's spread (default 1e-2),
            and the same for rough coloured noise. For smooth noise or none, the local error relative to the size of
            each state (default 1e-8).
        method: For white noise, `"ri6"` (the default), `"implicit_ri6"`, `"euler"` (the default with `dt`),
            `"milstein"`, `"heun"`, `"srk"` or `"rk4"`, which is the default for rough coloured noise. Smooth noise or
            none takes the adaptive `"dop853"`, and `"rodas4"` where it is stiff. Reactions are `"exact"`, or leap
            by `"tau"` with a `dt`.
        keep: `"paths"`, or `"moments"` to store nothing for each path.
        stop: A function of the state. A path ends when its value first reaches zero from below.
        seed: With `dt`, a path depends only on this and on its index. None draws a fresh one.
        params: Values of parameters, for this call.
        sweep: Values to run in turn, by parameter. Several parameters change together. All share their noise.
        inputs: Each known input, as an array with one row a time, a `Signal`, or a `generalised.Smoothed` record. A
            cause that is not given here is drawn from its prior.
        increments: Your own increments of standard Brownian motion, `(paths, steps, noises)`. With `dt`, there may be
            any whole number of them to a step.
        sampler: `"antithetic"` gives each odd path the negatives of the normal draws of the one before it. `"sobol"`
            spreads white noise evenly over the paths, best if they are a power of two. Both leave means unbiased.
        sensitivity: The parameters in which to differentiate each path, with `"x0"` for the start.
        full_cov: Keep `cov` above 32 states too.
        time_unit: The model's unit of time, such as `"1h"`, if `times` are datetimes.
        threads: By default, every core; on an executor, one for each piece.
        executor: A `concurrent.futures` executor or a Dask client to share the work with.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    checks.instance_of(model, "model", Model)
    model, start = with_start(model, params, x0, "x0", stop=stop)
    given = model.given_inputs(inputs)
    records = _taken_records(given, time_unit)
    swept = {} if sweep is None else swept_values(model, sweep)
    values = len(next(iter(swept.values()))) if swept else 1
    paths = checks.whole_number(paths, "paths", 1, _MOST_PATHS)
    timeline, seed = model.timeline(times, given, time_unit), checks.seed_value(seed)
    whole = Job(
        model=model,
        timeline=timeline,
        start=_checked_start(start, model, timeline, paths, seed),
        seed=seed,
        paths=range(paths),
        total=paths,
        values=range(values),
        swept=np.empty((values, 0)),
        swept_shapes={},
        keep=checks.one_of(keep, "keep", ("paths", "moments")),
        full_cov=keeps_cov(full_cov, model.dim),
        threads=1 if threads is None and executor is not None else thread_count(threads),
        records=records,
        counts=bool(model.jumps.triggers) and not model.jumps.changes,
        is_antithetic=checks.one_of(sampler, "sampler", ("random", "antithetic", "sobol")) == "antithetic",
    ).bound()
    jobs = list(_sweep_jobs(whole, swept, start)) if swept else [whole]
    if sensitivity is not None and len(sensitivity):
        jobs = [_with_tangents(job, start, sensitivity) for job in jobs]
    if sampler != "random":
        _check_sampler(whole, sampler, increments)
    _require_room(jobs[0], values)
    for job in jobs:
        job.equations.check_noise(job.timeline.knots, job.timeline.inputs, job.swept)
    warnings = settle_steps(jobs, method, dt, tol, increments, shares_step=sampler == "sobol")
    is_walled = jobs[0].tangents and jobs[0].tangents.is_walled(model, jobs[0].equations)
    if records or whole.equations.kernels:
        warnings += jobs[0].forcing.warnings()

    with progress_bar(progress, "simulate") as report:
        try:
            outcome = _run(jobs, sampler, executor, report)
        except NumericalError as error:
            if is_walled:
                raise ValueError(WALLED) from error
            # Adaptive steps may have crawled. Sliding along jumps costs at every step, so it comes second.
            tol = jobs[0].tol
            if tol is None or not jobs[0].forcing.plan(core.AdaptivePlan, jobs[0].method, tol, None).may_slide:
                raise
            jobs = [replace(job, slides=True) for job in jobs]
            outcome = _run(jobs, sampler, executor, report)
        if is_walled and (
            outcome.tally.failures
            or not model.holds(outcome.arrays.get("x", np.empty((0, model.dim)))[..., : model.dim])
        ):
            raise ValueError(WALLED)
        lost = math.inf
        # Shorter steps save the paths that a chosen step lost, unless the model itself explodes.
        while 0 < outcome.tally.failures < _SHARE_STILL_LOST * lost and shorten_steps(
            jobs, method, tol, sampler == "sobol"
        ):
            lost, outcome = outcome.tally.failures, _run(jobs, sampler, executor, report)
    warn_of([*warnings, *breakdowns(outcome, whole)])
    return wrapped(outcome, jobs, swept)


def _run(jobs: list[Job], sampler: str, executor: Any, progress: Progress) -> Outcome:
    for job in jobs if sampler == "sobol" and jobs[0].timeline.span else ():
        assert job.dt is not None
        job.sobol = Sobol.of(job.timeline.knots, job.dt, job.equations.active_noises("noise"), job.seed)
    return run_jobs(jobs, executor, progress)


def _check_sampler(job: Job, sampler: str, increments: Any) -> None:
    if increments is not None:
        raise ValueError("sampler makes the noise, so it cannot go with increments. Give only one.")
    has_noise = job.equations.active_noises("noise").any()
    if sampler == "sobol" and not (job.forcing.is_white and has_noise):
        raise ValueError(
            'sampler="sobol" is for White noise, which this model lacks. Try "antithetic", or leave it out.'
        )
    if sampler == "sobol" and job.total > 2**32:
        raise ValueError('sampler="sobol" has 2**32 points, so that is the limit of paths. Use fewer.')
    if not (has_noise or job.equations.causes or (isinstance(job.start, Gaussian) and job.start.cov.any())):
        raise ValueError(
            'sampler="antithetic" pairs the draws of a noise or a Gaussian start, and there are none. Leave it out.'
        )


def _with_tangents(job: Job, start: Start, asked: Any) -> Job:
    """Their parameters join the swept ones, so that the graphs hold them as variables."""
    tangents = Tangents.of(job.model, job.equations, start, asked)
    added = {name: shape for name, shape in tangents.parameters(job.model).items() if name not in job.swept_shapes}
    values = np.concatenate([[], *(np.ravel(job.model.params[name]) for name in added)])
    swept = np.hstack([job.swept, np.tile(values, (len(job.swept), 1))])
    job = replace(job, tangents=tangents, swept=swept, swept_shapes=job.swept_shapes | added).bound()
    job.start = tangents.start(job.model, job.start, job.directions, job.total, job.seed)
    return job


def _taken_records(given: dict[str, Any], time_unit: Any) -> dict[str, Smoothed]:
    """The smooth inputs. Each leaves a stand-in of its shape in `given`."""
    records = {}
    for name, value in given.items():
        if isinstance(value, Smoothed):
            if time_unit is not None:
                raise ValueError(
                    "A Smoothed input counts time in numbers, so times must be numbers too. Drop time_unit."
                )
            records[name], given[name] = value, Signal(value.times[:1], value.values[:1])
    return records


def _checked_start(given: Start, model: Model, timeline: Timeline, paths: int, seed: int) -> Gaussian | Samples:
    start = resolved(given, model, "x0", timeline, paths, seed)
    if isinstance(start, Density):
        raise TypeError("x0 is a Density, which needs a grid. Give a point, a Gaussian or Samples.")
    points = start.array if isinstance(start, Samples) else start.mean
    if not model.holds(points):
        raise ValueError(
            f"x0 lies outside the model's bounds, {model.bounds[0]} to {model.bounds[1]}. Start within them."
        )
    return start


def _sweep_jobs(whole: Job, swept: dict[str, Any], start: Start) -> Iterator[Job]:
    """Swept values run side by side in one job's lanes, unless each needs a graph, a start or a dense matrix."""
    if swept.keys() & (whole.equations.structural | parameters_of(start, whole.model)) or any(
        values[0].size > 32 for values in swept.values()
    ):
        for k in whole.values:
            model = whole.model.with_params(**{name: values[k] for name, values in swept.items()})
            own = _checked_start(start, model, whole.timeline, whole.total, whole.seed)
            yield replace(whole, model=model, start=own, values=range(k, k + 1), swept=whole.swept[:1]).bound()
    else:
        columns = np.hstack([values.reshape(len(values), -1) for values in swept.values()], dtype=float)
        yield replace(
            whole, swept=columns, swept_shapes={name: values.shape[1:] for name, values in swept.items()}
        ).bound()


def _require_room(job: Job, values: int) -> None:
    dim, times = job.equations.dim, len(job.timeline.times)
    if job.keep == "paths":
        size = (
            8.0
            * values
            * len(job.paths)
            * (times * (dim + job.forcing.outputs + job.counts * job.model.jumps.count_of_events) + 2)
        )
        remedy = 'Use keep="moments", or fewer paths or saved times.'
        require_memory(size, "Storing {:,} paths at {:,} times", remedy, values * len(job.paths), times)
    else:
        copies = 3 * values + math.log2(len(job.paths) / core.leaf_paths + 1) + 2 * job.threads
        require_memory(8.0 * copies * times * dim * (1 + dim**job.full_cov), "The moments", "Save fewer times.")
