"""`simulate`: checks a request, plans it as jobs and wraps what they return."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _checks
from .._checks import Array
from .._executor import MOST_PIECES, run_pieces
from .._native import core
from .._resources import progress_bar, require_memory, thread_count
from .._tracing import Scope
from ..distributions import Density, Gaussian, Samples, distribution
from ..errors import NumericalError, warn_of
from ..kernels.recorded import Smoothed
from ..model import Model
from ..results.base import keeps_cov
from ..results.paths import Paths
from ..timeline import Signal, Timeline
from .job import ADAPTIVE, Job, Outcome, assemble
from .landmarks import with_landmarks
from .step_size import choose_step

_METHODS = ("euler", "milstein", "heun", "srk", "rk4", ADAPTIVE)
_LOOKS_AT_TIME = 64
_AFFINE, _NOT_SMOOTH = 1, 3
_MOST_PATHS = 10**12
_MOST_WORK = 1e16
_LOST_ORDER = {
    ("milstein", "general"): "1/2, not 1, since the noises do not commute",
    ("heun", "general"): "1/2, not 1, since the noises do not commute",
    ("srk", "general"): "1/2, not 3/2, since the noise is neither additive nor diagonal",
    ("srk", "commutative"): "1/2, not 3/2, since the noise is neither additive nor diagonal",
}


def simulate(
    model: Model,
    x0: Any,
    times: Any,
    *,
    paths: int = 1,
    dt: float | None = None,
    tol: float | None = None,
    method: str | None = None,
    keep: str = "paths",
    stop: Callable[..., Any] | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    increments: Any = None,
    full_cov: bool = False,
    time_unit: Any = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Paths:
    """Simulates paths of a model, and their observations.

    Args:
        model: What to simulate.
        x0: The state at `times[0]`: a point, a `Gaussian`, or `Samples`, which the paths take in turn.
        times: When to save. Steps land exactly on each.
        paths: How many, at each value of a sweep.
        dt: The largest step. With none, the library chooses the step to meet `tol`.
        tol: For white noise, the bias in means and variances relative to the ensemble's spread (default 1e-2),
            and the same for rough coloured noise. For smooth noise or none, the local error relative to the size of
            each state (default 1e-8).
        method: For white noise, `"euler"` (the default with `dt`), `"milstein"`, `"heun"` or `"srk"`. Without it, also
            `"rk4"`, the default for rough coloured noise, and the adaptive `"dop853"`, the default otherwise.
        keep: `"paths"`, or `"moments"` to store nothing for each path.
        stop: A function of the state. A path ends when its value first reaches zero from below.
        seed: With `dt`, a path depends only on this and on its index. None draws a fresh one.
        params: Values of parameters, for this call.
        sweep: Values to run in turn, by parameter. Several parameters change together. All share their noise.
        inputs: Each known input, as an array with one row a time, a `Signal`, or a `generalised.Smoothed` record. A
            cause that is not given here is drawn from its prior.
        increments: Your own increments of standard Brownian motion, `(paths, steps, noises)`. With `dt`, there may be
            any whole number of them to a step.
        full_cov: Keep `cov` above 32 states too.
        time_unit: The model's unit of time, such as `"1h"`, if `times` are datetimes.
        threads: By default, every core; on an executor, one for each piece.
        executor: A `concurrent.futures` executor or a Dask client to share the work with.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    _checks.instance_of(model, "model", Model)
    model = model.for_call(params, stop=stop)
    given = model.given_inputs(inputs)
    records = {name: value for name, value in given.items() if isinstance(value, Smoothed)}
    if records and time_unit is not None:
        raise ValueError("A Smoothed input counts time in numbers, so times must be numbers too. Drop time_unit.")
    places = {name: Signal(record.times[:1], record.values[:1]) for name, record in records.items()}
    swept = _swept_values(model, sweep)
    values = len(next(iter(swept.values()), [0]))
    whole = Job(
        model=model,
        timeline=Timeline.of(times, given | places, time_unit),
        start=_checked_start(x0, model),
        seed=_checks.seed_value(seed),
        paths=range(_checks.whole_number(paths, "paths", 1, _MOST_PATHS)),
        values=range(values),
        swept=np.empty((values, 0)),
        swept_shapes={},
        keep=_checks.one_of(keep, "keep", ("paths", "moments")),
        full_cov=keeps_cov(full_cov, model.dim),
        threads=1 if threads is None and executor is not None else thread_count(threads),
        records=records,
    )
    jobs = list(_sweep_jobs(whole, swept))
    _require_room(jobs[0], values)
    for job in jobs:
        job.equations.check_covariances(job.timeline.knots, job.timeline.inputs, job.swept)
    _check_method(jobs[0], method, increments)
    if dt is None and increments is None:
        jobs = [
            replace(job, timeline=with_landmarks(job.timeline, job.forcing.system, job.swept, job.forcing.signals))
            for job in jobs
        ]
    if method == ADAPTIVE or (method is None and jobs[0].forcing.is_smooth):
        jobs, doubts = _with_tolerance(jobs, dt, tol), list[str]()
    else:
        jobs, doubts = _with_steps(jobs, method, dt, tol, increments)
    doubts += jobs[0].forcing.doubts()

    if executor is not None:
        jobs = [piece for job in jobs for piece in job.pieces(max(MOST_PIECES // len(jobs), 1))]
    with progress_bar(progress, "simulate") as report:
        try:
            outcome = assemble(jobs, run_pieces(jobs, executor, report))
        except NumericalError:  # Adaptive steps crawled. Sliding along jumps costs at every step, so it comes second.
            jobs = [replace(job, slides=True) for job in jobs]
            outcome = assemble(jobs, run_pieces(jobs, executor, report))
    warn_of([*doubts, *_breakdowns(outcome, whole)])
    return _wrapped(outcome, jobs[0], swept)


def _checked_start(x0: Any, model: Model) -> Gaussian | Samples:
    start = distribution(x0, "x0", model.dim, model.names)
    if isinstance(start, Density):
        raise TypeError("x0 is a Density, which needs a grid. Give a point, a Gaussian or Samples.")
    points = start.array if isinstance(start, Samples) else start.mean
    if ((points < model.bounds[0]) | (points > model.bounds[1])).any():
        raise ValueError(
            f"x0 lies outside the model's bounds, {model.bounds[0]} to {model.bounds[1]}. Start within them."
        )
    return start


def _swept_values(model: Model, sweep: Mapping[str, Any] | None) -> dict[str, Any]:
    _checks.instance_of(sweep, "sweep", Mapping, type(None))
    swept = {}
    for name, given in (sweep or {}).items():
        values = _checks.real_array(given, f"sweep[{name!r}]")
        if values.ndim == 0 or len(values) == 0:
            raise ValueError(f"sweep[{name!r}] has shape {values.shape}. Give a list of values, or use params for one.")
        model.with_params(**{name: np.asarray(given)[0]})
        swept[name] = np.asarray(given)
    if len({len(values) for values in swept.values()}) > 1:
        lengths = {name: len(values) for name, values in swept.items()}
        raise ValueError(
            f"The swept parameters change together, but have lengths {lengths}. For a grid, use np.meshgrid."
        )
    return swept


def _sweep_jobs(whole: Job, swept: dict[str, Any]) -> Iterator[Job]:
    """Swept values run side by side in one job's lanes, unless each needs a graph or a dense matrix of its own."""
    if not swept:
        yield whole
    elif swept.keys() & whole.model.structural_params() or any(values[0].size > 32 for values in swept.values()):
        for k in whole.values:
            model = whole.model.with_params(**{name: values[k] for name, values in swept.items()})
            yield replace(whole, model=model, values=range(k, k + 1), swept=whole.swept[:1])
    else:
        columns = np.hstack([values.reshape(len(values), -1) for values in swept.values()], dtype=float)
        yield replace(whole, swept=columns, swept_shapes={name: values.shape[1:] for name, values in swept.items()})


def _require_room(job: Job, values: int) -> None:
    dim, times = job.model.dim, len(job.timeline.times)
    if job.keep == "paths":
        size = 8.0 * values * len(job.paths) * (times * (dim + job.forcing.outputs) + 2)
        remedy = 'Use keep="moments", or fewer paths or saved times.'
        require_memory(size, f"Storing {values * len(job.paths):,} paths at {times:,} times", remedy)
    else:
        copies = 3 * values + math.log2(len(job.paths) / core.leaf_paths + 1) + 2 * job.threads
        require_memory(8.0 * copies * times * dim * (1 + dim**job.full_cov), "The moments", "Save fewer times.")


def _check_method(job: Job, method: Any, increments: Any) -> None:
    if method is not None:
        _checks.one_of(method, "method", _METHODS)
    if increments is not None and not job.forcing.is_white:
        raise ValueError(
            "increments are for White noise. To drive a model by your own record, use dw.generalised.Smoothed."
        )
    if (method == "rk4" and job.forcing.is_white) or (method == ADAPTIVE and not job.forcing.is_smooth):
        kind = "white noise" if job.forcing.is_white else "rough coloured noise"
        raise ValueError(f"method={method!r} cannot follow {kind}. Leave method out, and one that can is chosen.")


def _may_surprise(job: Job) -> bool:
    """Whether steps that grew long while nothing happened could pass over something: if the model has a clock, be it
    time or a state that nothing else moves, a threshold, or a stop."""
    functions, dim, scope = job.equations.functions, job.model.dim, Scope()
    if "stop" in functions or any(functions[role].uses(dim) for role in ("drift", "noise", "causes")):
        return True
    arguments = scope.variable(functions["drift"].arguments)
    drift = scope.call(functions["drift"], arguments)
    dependences = scope.graph.dependence_of_each(drift.ids, arguments.ids[:dim])
    return max(dependences) == _NOT_SMOOTH or (max(dependences) > _AFFINE and min(dependences) == 0)


def _with_tolerance(jobs: list[Job], dt: Any, tol: Any) -> list[Job]:
    first, timeline = jobs[0], jobs[0].timeline
    if not 1e-14 <= (tol := 1e-8 if tol is None else _checks.positive(tol, "tol")) <= 0.1:
        raise ValueError(f"tol must be from 1e-14 to 0.1 for adaptive steps, but is {tol:g}.")
    if dt is not None:
        dt = timeline.check_step(dt)
    elif _may_surprise(first):
        dt = float(np.ptp(timeline.knots)) / _LOOKS_AT_TIME or None
    return [replace(job, method=ADAPTIVE, dt=dt, tol=tol) for job in jobs]


def _with_steps(jobs: list[Job], method: Any, dt: Any, tol: Any, increments: Any) -> tuple[list[Job], list[str]]:
    """Gives the jobs their method and step, with any doubts about them."""
    first, timeline = jobs[0], jobs[0].timeline
    if tol is not None and (dt is not None or increments is not None):
        raise ValueError("tol chooses the fixed step, so it cannot go with dt or increments. Give only one.")
    dt = None if dt is None else timeline.check_step(dt)
    if increments is not None:
        increments, dt = _checked_increments(first, increments, dt)
    elif dt is not None:
        dt = timeline.check_step(min(dt, *(job.forcing.longest_step() for job in jobs)))
    if method is None and not first.forcing.is_white:
        method = "rk4"
    elif method is None and dt is not None:
        method = "euler"
    structure = ""
    if method not in ("euler", "rk4"):
        state = first.start.array[0] if isinstance(first.start, Samples) else first.start.mean
        held = np.r_[timeline.inputs[-1], first.swept[-1], np.full(first.forcing.signals, 0.7)]
        structure = core.noise_structure(first.forcing.system, state, timeline.knots[-1], held)
    doubts = []
    if method is None:
        method = "srk" if structure in ("additive", "separate") else "heun"
    elif (method, structure) in _LOST_ORDER:
        doubts.append(f"On this model {method!r} has strong order {_LOST_ORDER[method, structure]}.")
    jobs = [replace(job, method=method, increments=increments) for job in jobs]
    if dt is None:
        if not 1e-8 <= (tol := 1e-2 if tol is None else _checks.positive(tol, "tol")) <= 1:
            raise ValueError(f"tol must be from 1e-8 to 1 for white or rough noise, but is {tol:g}.")
        dt = min(choose_step(job, tol) for job in jobs)
    if (work := float(np.ptp(timeline.knots)) / dt * len(first.paths) * jobs[-1].values.stop) > _MOST_WORK:
        raise ValueError(
            f"The paths need {work:.2g} steps in all, and the limit is {_MOST_WORK:g}. Use fewer, or raise dt."
        )
    return [replace(job, dt=dt) for job in jobs], doubts


def _checked_increments(job: Job, given: Any, dt: float | None) -> tuple[Array, float]:
    increments, functions = _checks.real_array(given, "increments"), job.equations.functions
    noises = functions["noise"].arguments - functions["drift"].arguments
    if increments.ndim != 3 or increments.shape[::2] != (len(job.paths), noises) or increments.size == 0:
        raise ValueError(
            f"increments has shape {increments.shape}, but must be (paths, steps, noises), "
            f"which is ({len(job.paths)}, steps, {noises}) here."
        )
    dt = dt or float(np.ptp(job.timeline.knots)) / increments.shape[1]
    steps = core.total_steps(job.timeline.native(), dt)
    if steps == 0 or increments.shape[1] % steps:
        raise ValueError(
            f"These times take {steps} steps of at most {dt:g}, but increments has {increments.shape[1]}. "
            "Give the same whole number of increments for each step."
        )
    return increments, dt


def _breakdowns(outcome: Outcome, whole: Job) -> Iterator[str]:
    total = len(whole.paths) * len(whole.values)
    remedy = "The model may explode or leave its domain, or the step may be too large: try a smaller dt, or bounds."
    if outcome.failures == total:
        raise NumericalError(
            f"At t = {outcome.first_failure:.6g}, the state was no longer finite; no path survived. {remedy}"
        )
    if outcome.failures:
        yield (
            f"{outcome.failures:,} of {total:,} paths failed, the first by t = {outcome.first_failure:.6g}. "
            f"They are flagged in `failed` and left out of the moments. {remedy}"
        )
    elif "y" in outcome.arrays and not np.isfinite(outcome.arrays["y"].sum(axis=(0, 1, 3))[_has_interval(whole)]).all():
        yield "Some observations are not finite. Check the domain of observe."
    if not all(np.isfinite(scatter).all() for count, _, scatter in outcome.moments if count):
        yield "The states grew so large that their variance overflowed. Try a smaller dt, or other units."


def _has_interval(job: Job) -> Any:
    """Continuous observations are NaN by design at a row that ends no interval."""
    times = job.timeline.times
    return np.diff(times, prepend=times[0]) > 0 if job.equations.obs_white else slice(None)


def _wrapped(outcome: Outcome, job: Job, swept: dict[str, Any]) -> Paths:
    pick = slice(None) if swept else 0
    streamed = None
    if outcome.moments:
        count, mean, scatter = (np.array(part) for part in zip(*outcome.moments))
        mean[count == 0] = scatter[count == 0] = np.nan
        scatter /= np.maximum(count - 1, 1)[:, None, None]
        streamed = mean[pick], scatter.reshape(mean.shape + mean.shape[-1:] * job.full_cov)[pick]
    axis = next(iter(swept)) if len(swept) == 1 and next(iter(swept.values())).ndim == 1 else "sweep"
    axis = "sweep" if any(axis in taken for taken in Paths.axes.values()) else axis
    coords = {"time": job.timeline.labels, "state": job.model.names} | ({axis: swept.get(axis, swept)} if swept else {})
    arrays, causes = {name: array[pick] for name, array in outcome.arrays.items()}, {}
    if "y" in arrays and job.equations.causes:
        sizes = np.cumsum([job.equations.functions["observe"].results, *map(math.prod, job.equations.causes.values())])
        seen, *drawn = np.split(arrays.pop("y"), sizes[:-1], axis=-1)
        arrays |= {"y": seen} if seen.size else {}
        causes = {
            name: v.reshape(v.shape[:-1] + shape) for (name, shape), v in zip(job.equations.causes.items(), drawn)
        }
    return Paths(
        t=job.timeline.times,
        **arrays,
        causes=causes,
        failures=outcome.failures,
        seed=job.seed,
        method=job.method,
        dt=job.dt,
        _full_cov=job.full_cov,
        _streamed=streamed,
        coords_of=coords,
        leading=(axis,) if swept else (),
    )
