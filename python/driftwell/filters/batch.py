"""`filter` and `smooth`: a whole series at once, or many."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.executor import MOST_PIECES, Progress, run_pieces
from .._support.native import core
from .._support.resources import progress_bar, require_memory, thread_count
from ..data.labels import observed
from ..data.timeline import Timeline
from ..errors import warn_of
from ..model import Model
from ..paths.starts import with_start
from ..results.base import keeps_cov
from ..results.estimates import Ending, Posterior
from .kalman import Kalman
from .method import Method, Problem, RandomMethod
from .particle import Particle

_DEFAULT, _PARTICLES = Kalman(), Particle(10_000, seed=0)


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
            parameters and `rng`, `"stationary"` or `"diffuse"`.
        method: By default `Kalman()`, or `Particle(10_000, seed=0)` for draws, jumps and observations that are not
            normal.
        t0: By default the first time.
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
    return batch.posterior(full_cov, executor, progress)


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
) -> Posterior:
    """Estimates the state at each time from all the rows. It takes the arguments of `filter`.

    The innovations and the log-likelihood are still the filter's.
    """
    batch = Batch.of(model, times, y, prior, method, t0, dt, time_unit, inputs, params, threads, executor)
    batch.problem.smoothing = True
    return batch.posterior(full_cov, executor, progress)


def chosen_method(method: Any) -> Method:
    if method is not None and not isinstance(method, Method):
        raise TypeError(f"method must be a filter, such as dw.Kalman() or dw.Particle(1000), but got {method!r:.60}.")
    return (method or _DEFAULT).settled()


def default_method(problem: Problem) -> Method:
    return _PARTICLES if problem.needs_particles else _DEFAULT


def _checked_rows(rows: Array, times: int, outputs: int | None) -> Array:
    """Shape (series, times, outputs). A model with a log_likelihood takes rows of any length."""
    shaped = rows.reshape(1, -1, 1) if rows.ndim == 1 else rows[None] if rows.ndim == 2 else rows
    if shaped.ndim == 3 and shaped.shape[1:] == (times, outputs or shaped.shape[2]) and shaped.size:
        return shaped
    width = outputs or "obs"
    if rows.ndim == 2 and rows.shape[1] == times and outputs in (None, len(rows)):
        remedy = "Pass y.T." + " For several series, pass y[..., None]." * (outputs is None)
    elif rows.ndim == 2 and rows.shape[1] == times and outputs == 1:
        remedy = "For several series, pass y[..., None]."
    else:
        remedy = f"Give ({times}, {width}), or (series, {times}, {width})."
    raise ValueError(
        f"y has shape {rows.shape} but there are {times} times{f' and {outputs} outputs' * bool(outputs)}. {remedy}"
    )


@dataclass
class _Outputs:
    """The outputs at a result's means, evaluated only if they are asked for."""

    function: Any
    params: Array
    inputs: Array

    def __call__(self, result: Posterior) -> Array:
        leading = result.mean.shape[:-1]
        groups = {"state": [result.mean], "time": [result.t[:, None]], "inputs": [self.inputs]}
        groups["signals"] = [cause.mean for cause in result.causes.values()]
        rows = {
            group: [
                np.broadcast_to(part, leading + part.shape[-1:]).reshape(math.prod(leading), -1)
                for part in parts
                if part.size
            ]
            for group, parts in groups.items()
        }
        return self.function(params=self.params, **rows).reshape(*leading, -1)


@dataclass
class Batch:
    """Some series with all that it takes to filter them, anywhere."""

    problem: Problem
    timeline: Timeline
    method: Method
    y: Array
    many: bool
    labels: dict[str, Any]
    threads: int
    kept: Mapping[str, Any]
    """The shape of a row of each array to fill, beside the log densities."""

    @classmethod
    def of(
        cls,
        model: Model,
        times: Any,
        y: Any,
        prior: Any,
        method: Any = None,
        t0: Any = None,
        dt: Any = None,
        time_unit: Any = None,
        inputs: Any = None,
        params: Any = None,
        threads: Any = None,
        executor: Any = None,
    ) -> "Batch":
        checks.instance_of(model, "model", Model)
        model, prior = with_start(model, params, prior, "prior")
        timeline = model.timeline(times, model.given_inputs(inputs), time_unit, t0)
        y, labels = observed(y, times)
        model.check_outputs(labels.get("output"))
        given, method = method, chosen_method(method)
        outputs = None if model.has_likelihood else method.row_length(model.equations(timeline.shapes).outputs) or None
        rows = _checked_rows(y, len(timeline.times), outputs)
        step = None if dt is None else timeline.check_step(dt)
        problem = Problem(model, prior, timeline.shapes, rows.shape[2], timeline.knots[0], step, False, timeline)
        problem.equations.check_noise(timeline.knots, timeline.inputs)
        threads = 1 if threads is None and executor is not None else thread_count(threads)
        method = default_method(problem) if given is None else method
        return cls(problem, timeline, method, rows, y.ndim == 3, labels, threads, {})

    def with_model(self, model: Model) -> "Batch":
        """The same data, for the model with other values of its parameters."""
        problem = replace(self.problem, model=model)
        problem.equations.check_noise(self.timeline.knots, self.timeline.inputs)
        return replace(self, problem=problem)

    def run(self, executor: Any, progress: Progress) -> tuple[dict[str, Array], str]:
        """The arrays, and any warning about them."""
        prior = self.method.build(self.problem)
        arrays = self._allocated(prior)
        if executor is None:
            timeline, smoothing = self.timeline.native(), self.problem.smoothing
            warning = core.run_filter(prior, timeline, self.y, arrays, smoothing, self.threads, progress)
            if self.kept and not self.many and isinstance(self.method, RandomMethod):
                arrays["cloud"] = prior.cloud()
            return arrays, warning
        pieces, warning, end = np.array_split(self.y, min(len(self.y), MOST_PIECES)), "", 0
        for part, more in run_pieces(replace(self, y=self.y[:0])._run_piece, pieces, executor, progress):
            rows = slice(end, end := end + len(part["log_density"]))
            for name, values in part.items():
                arrays[name][rows] = values
            warning = warning or more
        return arrays, warning

    def _run_piece(self, y: Array, progress: Progress) -> tuple[dict[str, Array], str]:
        return replace(self, y=y).run(None, progress)

    def _allocated(self, prior: Any) -> dict[str, Array]:
        """One series has no axis of its own."""
        leading, shapes = self.y.shape[not self.many : 2], {**self.kept, "log_density": ()}
        if self.kept and prior.extras:
            shapes["extras"] = (prior.extras,)
        size = 8.0 * math.prod(leading) * sum(map(math.prod, shapes.values()))
        require_memory(size, "The results", "Filter fewer series or rows at a time, or use OnlineFilter.")
        return {name: np.empty(leading + shape) for name, shape in shapes.items()}

    def posterior(self, full_cov: bool, executor: Any, progress: bool | None) -> Posterior:
        problem, timeline = self.problem, self.timeline
        self.kept = problem.row_shapes(keeps_cov(full_cov, problem.model.dim))
        with progress_bar(progress, "smooth" if problem.smoothing else "filter") as report:
            arrays, warning = self.run(executor, report)
        warn_of([*self.method.warnings(problem), warning])
        totals = np.add.reduce(arrays["log_density"], -1)
        hides_states = bool(problem.equations.kernels)
        is_whole = not hides_states and ("cloud" in arrays or not isinstance(self.method, RandomMethod))
        outputs = _Outputs(problem.equations.functions["observe"], problem.equations.params, timeline.saved_inputs)
        return Posterior(
            t=timeline.times,
            **problem.beliefs(arrays),
            extras=self.method.extras(problem, arrays["extras"]) if "extras" in arrays else {},
            y=(self.y if self.many else self.y[0]).copy(),
            innovation_var=arrays.get("predicted_var"),
            log_density=arrays["log_density"],
            log_likelihood=totals if self.many else float(totals),
            _ending=Ending(problem.equations.jumps.totals, arrays.get("cloud")) if is_whole and not self.many else None,
            _periods=problem.equations.periods,
            _outputs_at=outputs if problem.has_outputs else None,
            coords_of={"time": timeline.labels, "state": problem.model.names} | self.labels,
            leading=("series",) * self.many,
        )
