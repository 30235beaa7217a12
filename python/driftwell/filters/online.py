"""Filtering one row at a time."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory, thread_count
from ..data.labels import entry_labels
from ..data.timeline import Clock, Signal, Timeline, check_steps
from ..errors import warn_of
from ..model import Model
from ..paths.starts import with_start
from ..results.base import keeps_cov
from ..results.estimates import Forecast
from .batch import chosen_method, default_method
from .method import Method, Problem


class OnlineFilter:
    """Takes rows as they arrive, and matches `filter` row for row.

    Args:
        model: The dynamics and the observations.
        prior: The state at `t0`.
        t0: A number, or a datetime with a `time_unit`.
        method: By default `Kalman()`.
        dt: The largest inner step. With none, the library chooses accurate ones.
        time_unit: The model's unit of time, such as `"1h"`, if times are datetimes.
        full_cov: Keep `cov` above 32 states too.
        threads: For large ensembles and grids. By default, every core.
    """

    def __init__(
        self,
        model: Model,
        *,
        prior: Any,
        t0: Any,
        method: Method | None = None,
        dt: Any = None,
        time_unit: Any = None,
        full_cov: bool = False,
        threads: int | None = None,
    ) -> None:
        checks.instance_of(model, "model", Model)
        self._model, self._prior = with_start(model, None, prior, "prior")
        self._method, self._is_default = chosen_method(method), method is None
        self._has_schedule = bool(model.jumps.period) or "at" in model.jumps.triggers
        self._has_fired_at = -math.inf
        self._clock = Clock.of(t0, time_unit, "t0")
        self._t0 = checks.real_number(self._clock.numbers(t0, "t0"), "t0")
        self._dt = None if dt is None else self._clock.step(dt)
        self._with_cov, self._threads = keeps_cov(full_cov, model.dim), thread_count(threads)
        self._inputs: dict[str, Array] = {}
        self._core: Any = None
        self._quick: Any = lambda t, y, inputs: None
        # Otherwise the first row shows the shapes of the inputs and the data, and which causes are supplied.
        if not model.inputs and not model.causes and not model.has_likelihood:
            self._adopt(*self._started({}, model.equations({}).outputs))

    @property
    def t(self) -> float:
        """The time of the belief, as a number."""
        return self._t0 if self._core is None else self._core.time

    @property
    def log_likelihood(self) -> float:
        """Of all the rows so far."""
        return 0.0 if self._core is None else self._core.log_likelihood

    def update(self, t: Any, y: Any, inputs: Mapping[str, Any] | None = None) -> Any:
        """Moves to time `t` and takes one row. Bad input leaves the filter as it was.

        Args:
            t: No earlier than the last.
            y: The row. NaN marks a missing entry, and None a missing row.
            inputs: Values that hold from `t` on; the first also hold before it. Those left out stay as they were.

        Returns:
            The row's `t`, `mean`, `std`, `cov`, `innovations`, `innovation_var` and `log_density`, and the unknown
            causes' `cause_mean` and `cause_std`.
        """
        if inputs is None and (estimate := self._quick(t, y, None)) is not None:
            return estimate
        time = checks.real_number(self._clock.numbers(t, "t"), "t")
        values = {name: checks.real_array(v, f"inputs[{name!r}]") for name, v in self._merged(inputs).items()}
        self._model.check_outputs(entry_labels(y))
        row = None if y is None else np.atleast_1d(checks.real_array(y, "y", missing=True))
        problem, online = self._current(values, 1 if row is None else row.size)
        row = np.full(problem.outputs, np.nan) if row is None else row
        if row.shape != (problem.outputs,):
            raise ValueError(f"y has shape {row.shape}, but a row has {problem.outputs} outputs.")
        held = _flattened(values)
        problem.equations.check_noise(np.array([time]), held[None])
        if self._has_schedule and time >= self.t:
            online.run_through(self._way_to(time, values, inputs or {}).native(), row)
            self._has_fired_at = time
        estimate = online.update(time, row, held)
        self._adopt(problem, online)
        self._inputs = {name: value.copy() for name, value in values.items()}
        return estimate

    def forecast(self, times: Any, inputs: Mapping[str, Any] | None = None) -> Forecast:
        """The state and the outputs at later times. The filter itself does not move.

        Args:
            times: No earlier than the last update.
            inputs: As in `filter`. Until the first of `times`, and if left out, they keep their last values.
        """
        numbers = self._clock.rising(times)
        if numbers[0] < self.t:
            raise ValueError(
                f"times starts at {numbers[0]:g}, but the filter has reached {self.t:g}. Use smooth for the past."
            )
        signals = {}
        for name, given in self._merged(inputs).items():
            if isinstance(given, Signal):
                signals[name] = Signal(self._clock.rising(given.times), given.values)
            elif inputs is None or name not in inputs:
                signals[name] = Signal([self.t], given[None])
            else:
                rows = Timeline.of(numbers, {name: given})
                values = rows.inputs.reshape(len(numbers), *rows.shapes[name])
                first = self._inputs.get(name, values[0])
                before = np.nextafter(self.t, -math.inf) - 1e-3 * (numbers[-1] - self.t)
                signals[name] = Signal(
                    np.r_[before, numbers], np.concatenate([np.broadcast_to(first, values[:1].shape), values])
                )
        timeline = self._scheduled(
            Timeline.of(numbers, signals, t0=self.t, period=self._model.jumps.period), inputs or {}
        )
        problem, online = self._current({name: np.zeros(shape) for name, shape in timeline.shapes.items()}, 1)
        shapes = problem.row_shapes(self._with_cov) | {"log_density": ()}
        shapes |= {"predicted_cov": (problem.outputs,) * 2} if problem.has_outputs else {}
        shapes |= {"extras": (online.extras,)} if online.extras else {}
        require_memory(
            8.0 * len(numbers) * sum(map(math.prod, shapes.values())), "The forecast", "Ask for fewer times."
        )
        arrays = {name: np.empty((len(numbers), *shape)) for name, shape in shapes.items()}
        online.forecast(timeline.native(), arrays)
        return Forecast(
            t=timeline.times,
            **problem.beliefs(arrays),
            predicted_cov=arrays.get("predicted_cov"),
            extras=self._method.extras(problem, arrays["extras"]) if online.extras else {},
            coords_of={"time": self._clock.labels(times), "state": self._model.names},
        )

    def __repr__(self) -> str:
        return f"OnlineFilter({type(self._method).__name__}, t={self.t:g})"

    def _scheduled(self, timeline: Timeline, given: Mapping[str, Any]) -> Timeline:
        """With the events that have yet to fire. One that an input triggers needs that to be `given` anew."""
        ats = [None if isinstance(at, str) and at not in given else at for at in self._model.jumps.times]
        marked = timeline.with_events(ats, self._clock)

        def is_new(knot: int, event: int) -> bool:
            if isinstance(at := ats[event], str) and not isinstance(given[at], Signal):
                return bool(marked.rows[knot] >= 0)
            return bool(marked.knots[knot] > self._has_fired_at)

        return replace(marked, due=[due for due in marked.due if is_new(*due)])

    def _way_to(self, time: float, values: dict[str, Array], given: Mapping[str, Any]) -> Timeline:
        """From the last row to the next, which is itself left out."""
        check_steps(np.array([time]), self._t0, self._model.jumps.period, "t")
        rows = {name: np.stack([self._inputs.get(name, value), value]) for name, value in values.items()}
        timeline = Timeline.of([self.t, time], rows, period=self._model.jumps.period)
        marked = self._scheduled(timeline, given)
        last = len(marked.knots) - 1
        due = [
            (knot, event)
            for knot, event in marked.due
            if knot == last or not isinstance(self._model.jumps.times[event], str)
        ]
        return replace(marked, rows=np.full(last + 1, -1), due=due)

    def _merged(self, inputs: Any) -> dict[str, Any]:
        return self._model.given_inputs(
            self._inputs | dict(inputs) if hasattr(inputs, "keys") else inputs or self._inputs
        )

    def _started(self, values: dict[str, Array], outputs: int) -> tuple[Problem, Any]:
        known = {name: value.shape for name, value in values.items()}
        problem = Problem(self._model, self._prior, known, outputs, self._t0, self._dt)
        problem.opening = Timeline.of([self._t0], {name: value[None] for name, value in values.items()})
        self._method = default_method(problem) if self._is_default else self._method
        problem = replace(problem, outputs=self._method.row_length(problem.equations.outputs))
        prior = self._method.build(problem)
        warn_of(self._method.warnings(problem))
        return problem, core.Online(prior, self._t0, _flattened(values), self._with_cov, self._threads, warn_of)

    def _current(self, values: dict[str, Array], outputs: int) -> tuple[Problem, Any]:
        if self._core is None:
            return self._started(values, outputs)
        if (known := {name: value.shape for name, value in values.items()}) != self._problem.known:
            raise ValueError(
                f"The inputs have the shapes {known}, but began as {self._problem.known}. Keep them the same."
            )
        return self._problem, self._core

    def _adopt(self, problem: Problem, online: Any) -> None:
        self._problem: Problem = problem
        self._core = online
        if self._clock.unit is None and not self._has_schedule:
            self._quick = online.update


def _flattened(values: dict[str, Array]) -> Array:
    return np.concatenate([[], *map(np.ravel, values.values())])
