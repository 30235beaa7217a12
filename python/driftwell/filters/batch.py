"""A whole series at once, or many."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.executor import MOST_PIECES, Progress, run_pieces
from .._support.native import core
from .._support.resources import require_memory, thread_count
from ..data import dates
from ..data.labels import observed
from ..data.panel import Panel, naming_series
from ..data.timeline import Timeline
from ..model import Model
from ..model.learning import with_learning
from ..paths.starts import Start
from ..results.estimates import Posterior
from .default import Run, first_choice, gives_up, run_default
from .ending import Ending, opened, with_prior
from .method import Method, Problem, RandomMethod


class Request(NamedTuple):
    """What a run is for, beyond moments.

    Attributes:
        levels: Of quantiles.
        draws: How many paths a smoother draws. They hang on the `seed`, and on the number of the first `series`.
        scripts: An adaptive filter's decisions in each series, to be replayed. If it is empty, they are recorded.
        most_work: Past this, in the units of `Run.work`, the run raises a `NumericalError`.
    """

    levels: tuple[float, ...] = ()
    draws: int = 0
    seed: int = 0
    series: int = 0
    scripts: Any = None
    most_work: int | None = None


_MOMENTS = Request()


def checked_method(method: Any) -> Method | None:
    if method is not None and not isinstance(method, Method):
        raise TypeError(f"method must be a filter, such as dw.Kalman() or dw.Particle(1000), but got {method!r:.60}.")
    return method and method.settled()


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


def _last_time(result: Posterior, timeline: Timeline) -> Any:
    """Of a result that the timeline goes on from, or None if that counts time otherwise or starts earlier."""
    clock = result._source.batches[0].timeline.clock
    if (clock.unit is None) != (timeline.clock.unit is None):
        return None
    time = result.t[-1] if clock.unit is None else dates.instants(result.coords_of["time"], "prior")[-1]
    return time if timeline.clock.numbers(time, "The last time of prior") <= timeline.times[0] else None


@dataclass
class Batch:
    """Some series with all that it takes to filter them, anywhere.

    Attributes:
        kept: The shape of a row of each array to fill, beside the log densities.
        origin: A belief that stands in for the prior. If the batch `goes_on`, that run itself is continued.
        is_default: Whether the method is only the default's first choice.
        first_series: The number of its first series in the whole call, which decides their random streams.
    """

    problem: Problem
    timeline: Timeline
    method: Method
    y: Array
    many: bool
    labels: dict[str, Any]
    threads: int
    kept: Mapping[str, Any]
    origin: Ending | None = None
    goes_on: bool = False
    is_default: bool = False
    first_series: int = 0

    @classmethod
    def each(
        cls,
        model: Model,
        times: Any,
        y: Any,
        prior: Any,
        method: Any,
        t0: Any,
        dt: Any,
        time_unit: Any,
        inputs: Any,
        params: Any,
        threads: Any,
        executor: Any,
        learn: Any = None,
    ) -> list[Batch]:
        """From the arguments of `filter`: one batch, or one for each series of a `Panel`."""
        checks.instance_of(model, "model", Model)
        model, start, origin = with_prior(model, params, prior)
        model = with_learning(model, learn, origin.problem.model if origin else None)
        threads = 1 if threads is None and executor is not None else thread_count(threads)
        shared = prior, start, origin, checked_method(method), t0, dt, time_unit, threads
        if not isinstance(times, Panel):
            if y is None:
                raise TypeError("y is missing. Give times and y, or a dw.Panel in place of both.")
            return [cls._of(model, times, y, inputs, *shared)]
        if y is not None:
            raise TypeError("A Panel stands in place of both times and y. Leave y out.")
        for name in times.params.keys() & model.learned.keys():
            raise ValueError(
                f"The panel gives {name!r} for each series, so it cannot be learned. Drop one or the other."
            )
        batches = []
        for number, series in enumerate(times.series(inputs, params)):
            with naming_series(times.labels[number]):
                batch = cls._of(model.for_call(series.params), series.times, series.y, series.inputs, *shared)
            batch.first_series, batch.labels = number, {"output": times.outputs}
            batches.append(batch)
        model.check_outputs(times.outputs)
        return batches

    @classmethod
    def _of(
        cls,
        model: Model,
        times: Any,
        y: Any,
        inputs: Any,
        result: Any,
        prior: Start,
        origin: Ending | None,
        method: Method | None,
        t0: Any,
        dt: Any,
        time_unit: Any,
        threads: int,
    ) -> Batch:
        given = model.given_inputs(inputs)
        timeline = model.timeline(times, given, time_unit, t0)
        if origin is not None and (ended := _last_time(result, timeline)) is not None:
            timeline = model.timeline(times, given, time_unit, ended) if t0 is None else timeline
            if timeline.clock.numbers(ended, "prior") == timeline.knots[0]:
                ats = model.jumps.times
                timeline.due = [due for due in timeline.due if due[0] > 0 or isinstance(ats[due[1]], str)]
        y, labels = observed(y, times)
        model.check_outputs(labels.get("output"))
        outputs = None if model.has_likelihood else model.equations(timeline.shapes).outputs
        outputs = (method.row_length(outputs) if method and outputs else outputs) or None
        rows = _checked_rows(y, len(timeline.times), outputs)
        step = None if dt is None else timeline.check_step(dt)
        problem = Problem(model, prior, timeline.shapes, rows.shape[2], timeline.knots[0], step, False, timeline)
        problem.equations.check_noise(
            timeline.knots, timeline.inputs, may_jump=bool(method and method.takes_noise_jumps)
        )
        chosen = method.for_problem(problem) if method else first_choice(problem)
        if chosen.lag:
            problem.smoothing, problem.lag = True, chosen.lag
        return cls(problem, timeline, chosen, rows, y.ndim == 3, labels, threads, {}, origin, False, method is None)

    def with_model(self, model: Model) -> Batch:
        """The same data, for the model with other values of its parameters."""
        problem = replace(self.problem, model=model)
        problem.equations.check_noise(self.timeline.knots, self.timeline.inputs, may_jump=self.method.takes_noise_jumps)
        return replace(self, problem=problem)

    def chosen_run(self, executor: Any = None, progress: Progress = None) -> Run:
        """Settles what the default has left open."""
        if not self.is_default or (self.goes_on and not gives_up(self.method)):
            return self.run(executor, progress)

        def run_by(method: Method) -> Run:
            self.method = method
            return self.run(executor, progress)

        run = run_default(run_by, self.method, self.problem, len(self.y))
        self.method, self.is_default = run.method, False
        return run

    def run(self, executor: Any = None, progress: Progress = None, request: Request | None = None) -> Run:
        """The arrays have `scripts` among them if those were recorded."""
        stream, request = self._stream(), request or _MOMENTS
        arrays = self._allocated(stream)
        if request.scripts is not None:
            arrays["scripts"] = np.empty(len(self.y), object)
        if executor is not None or (len(self.y) > 1 and isinstance(self.method, RandomMethod)):
            return self._run_in_pieces(arrays, executor, progress, request)
        problem, asked = self.problem, None if request is _MOMENTS else core.Asked(*request[:4])
        lag = min(problem.rows, problem.rows if problem.lag is None else problem.lag) if problem.smoothing else None
        options = lag, asked, request.scripts, self.threads, request.most_work, progress
        warning, recorded, work = core.run_filter(stream, self.timeline.native(), self.y, arrays, *options)
        for series, script in enumerate(recorded):
            arrays["scripts"][series] = script
        return Run(self.method, arrays, warning, stream if len(self.y) == 1 else None, work)

    def part(self, series: range) -> Batch:
        return replace(self, y=self.y[series.start : series.stop], first_series=self.first_series + series.start)

    def _run_in_pieces(self, arrays: dict[str, Array], executor: Any, progress: Progress, request: Request) -> Run:
        """On this machine, each series of a random method is a piece, since it starts from its own draws."""
        count, scripts = len(self.y), request.scripts
        size = 1 if executor is None else math.ceil(count / MOST_PIECES)
        pieces = [
            (
                self.y[k : k + size],
                k,
                request._replace(series=request.series + k, scripts=scripts and scripts[k:][:size]),
            )
            for k in range(0, count, size)
        ]
        is_shared = executor is None and count >= self.threads
        work = functools.partial(_run_piece, replace(self, y=self.y[:0], threads=1 if is_shared else self.threads))
        warning, end, total = "", 0, 0
        for part, more, _, done in run_pieces(work, pieces, executor, progress, self.threads if is_shared else 1):
            rows = slice(end, end := end + len(part["log_density"]))
            for name, values in part.items():
                arrays[name][rows] = values
            warning, total = warning or more, total + done
        return Run(self.method, arrays, warning, None, total)

    def _stream(self) -> Any:
        if self.goes_on and self.origin and type(self.origin.method) is type(self.method):
            return self.origin.resumed(self.problem, self.method)
        return opened(self.problem, self.method.for_series(self.first_series), self.timeline.inputs[0], self.origin)

    def _allocated(self, stream: Any) -> dict[str, Array]:
        """One series has no axis of its own."""
        leading, shapes = self.y.shape[not self.many : 2], {**self.kept, "log_density": ()}
        if "mean" in self.kept and stream.extras:
            shapes["extras"] = (stream.extras,)
        size = 8.0 * math.prod(leading) * sum(map(math.prod, shapes.values()))
        require_memory(size, "The results", "Ask for fewer series, rows or paths at a time, or use OnlineFilter.")
        return {name: np.empty(leading + shape) for name, shape in shapes.items()}


def _run_piece(batch: Batch, piece: tuple[Array, int, Request], progress: Progress) -> tuple[Any, ...]:
    y, first, request = piece
    return (
        replace(batch, y=y, first_series=batch.first_series + first)
        .run(None, progress, request)
        ._replace(stream=None)[1:]
    )
