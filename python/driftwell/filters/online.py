"""Filtering one row at a time."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import thread_count
from ..data.labels import entry_labels
from ..data.timeline import Clock, Timeline
from ..errors import NumericalError, warn_of
from ..model import Model
from ..model.learning import with_learning
from ..model.starts import Gaussian
from ..results.base import keeps_cov
from ..results.estimates import Forecast
from .batch import checked_method
from .default import HEIR, first_choice, gives_up, settled_choice
from .ending import Ending, opened, restored, with_prior
from .method import Method, Problem
from .schedule import Schedule
from .source import forecast
lazy from .checkpoint import Checkpoint, read, unusable, write

_LEAST_INHERITED = 200
"""The effective size below which particles do not take over."""


class OnlineFilter:
    """Takes rows as they arrive, and matches `filter` row for row under the same method.

    Args:
        model: The dynamics and the observations.
        prior: The state at `t0`.
        t0: A number, or a datetime with a `time_unit`.
        method: By default, that of `filter`. If a mixture cannot hold the belief, particles take over from that row.
        dt: The largest inner step. With none, the library chooses accurate ones.
        time_unit: The model's unit of time, such as `"1h"`, if times are datetimes.
        learn: A prior for each parameter to estimate along with the state, as in `filter`.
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
        learn: Mapping[str, Gaussian] | None = None,
        full_cov: bool = False,
        threads: int | None = None,
    ) -> None:
        checks.instance_of(model, "model", Model)
        model, self._prior, self._origin = with_prior(model, None, prior)
        model = with_learning(model, learn, self._origin.problem.model if self._origin else None)
        clock = Clock.of(t0, time_unit, "t0")
        schedule = Schedule(model, clock, checks.real_number(clock.numbers(t0, "t0"), "t0"))
        self._prepare(schedule, checked_method(method), keeps_cov(full_cov, model.dim), threads)
        self._dt = None if dt is None else clock.step(dt)
        # Otherwise the first row shows the shapes of the inputs and the data, and which causes are supplied.
        if not model.inputs and not model.causes and not model.has_likelihood:
            self._adopt(self._started({}, model.equations({}).outputs))

    def _prepare(self, schedule: Schedule, method: Method | None, with_cov: bool, threads: int | None) -> None:
        self._schedule, self._method, self._with_cov, self._threads = schedule, method, with_cov, thread_count(threads)
        self._has_events = bool(schedule.model.jumps.period) or "at" in schedule.model.jumps.triggers
        self._live: Ending | None = None
        self._core: Any = None
        self._quick: Any = lambda t, y, inputs: None

    @property
    def t(self) -> float:
        """The time of the belief, as a number."""
        return self._schedule.t0 if self._live is None else self._live.stream.time

    @property
    def log_likelihood(self) -> float:
        """Of all the rows so far."""
        return 0.0 if self._live is None else self._live.stream.log_likelihood

    @property
    def method(self) -> Method | None:
        """The one in use. A default that needs the shapes of the first row is None until then."""
        return self._method and settled_choice(self._method)

    def update(self, t: Any, y: Any, inputs: Mapping[str, Any] | None = None) -> Any:
        """Moves to time `t` and takes one row. Bad input leaves the filter as it was.

        Args:
            t: No earlier than the last.
            y: The row. NaN marks a missing entry, and None a missing row.
            inputs: Values that hold from `t` on; the first also hold before it. Those left out stay as they were.

        Returns:
            The row's `t`, `mean`, `std`, `cov`, `innovations`, `innovation_var` and `log_density`, and the unknown
            causes' `cause_mean` and `cause_std`. With `learn`, it has `learned` too.
        """
        try:
            if inputs is None and (estimate := self._quick(t, y, None)) is not None:
                return estimate
            return self._take(t, y, inputs)
        except NumericalError:
            if self._live is None or not gives_up(self._live.method):
                raise
        return self._hand_over(self._live, t, y, inputs)

    def forecast(self, times: Any, inputs: Mapping[str, Any] | None = None) -> Forecast:
        """The state and the outputs at later times. The filter itself does not move.

        Args:
            times: No earlier than the last update.
            inputs: As in `filter`. Until the first of `times`, and if left out, they keep their last values.
        """
        timeline = self._schedule.ahead(self.t, times, inputs)
        ending = self._started(timeline.inputs_at(0), 1) if self._live is None else self._snapshot(self._live)
        return forecast([ending], timeline, self._with_cov, self._threads, gives_up(ending.method))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, from which `load` goes on bit for bit. If that fails, an older file is left whole.

        Args:
            path: Of the file, which is a NumPy archive and holds no code.
        """
        if self._live is None:
            raise ValueError("The filter needs the shapes of its first row before it can be saved. Call update first.")
        state = self._core.while_idle(core.Stream.state)
        write(path, Checkpoint(self._live.problem, self._live.method, self._schedule, self._with_cov, state))

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: Model, *, threads: int | None = None) -> OnlineFilter:
        """The filter that `save` wrote, in this version of the library or an earlier one.

        Args:
            path: Of the checkpoint.
            model: The one that the filter ran, with the same parameters. Any other is refused.
            threads: By default, every core.
        """
        checks.instance_of(model, "model", Model)
        problem, method, schedule, with_cov, state = read(path, model)
        try:
            stream = restored(problem, method, state)
        except ValueError as error:
            raise unusable(path, str(error).rstrip(".")) from None
        loaded = cls.__new__(cls)
        loaded._prepare(schedule, method, with_cov, threads)
        loaded._adopt(Ending(problem, method, stream))
        return loaded

    def __repr__(self) -> str:
        return f"OnlineFilter({type(self._method).__name__ if self._method else 'default'}, t={self.t:g})"

    def _snapshot(self, live: Ending) -> Ending:
        return replace(live, stream=self._core.while_idle(core.Stream.copy))

    def _take(self, t: Any, y: Any, inputs: Mapping[str, Any] | None) -> Any:
        schedule = self._schedule
        time = checks.real_number(schedule.clock.numbers(t, "t"), "t")
        values = {name: checks.real_array(v, f"inputs[{name!r}]") for name, v in schedule.merged(inputs).items()}
        schedule.model.check_outputs(entry_labels(y))
        row = None if y is None else np.atleast_1d(checks.real_array(y, "y", missing=True))
        live = self._live or self._started(values, 1 if row is None else row.size)
        problem, known = live.problem, {name: value.shape for name, value in values.items()}
        if known != problem.known:
            raise ValueError(f"The inputs have the shapes {known}, but began as {problem.known}. Keep them the same.")
        row = np.full(problem.outputs, np.nan) if row is None else row
        if row.shape != (problem.outputs,):
            raise ValueError(f"y has shape {row.shape}, but a row has {problem.outputs} outputs.")
        held = _flattened(values)
        problem.equations.check_noise(np.array([time]), held[None], may_jump=live.method.takes_noise_jumps)
        live.stream.check(time, row)
        way = schedule.way_to(self.t, time, values, inputs or {}) if self._has_events else None
        if live is not self._live:
            self._adopt(live)
        if way is not None:
            self._core.run_through(way.native(), row)
            self._schedule = replace(schedule, has_fired_at=time) if not gives_up(live.method) else schedule
        estimate = self._core.update(time, row, held)
        fired = schedule.has_fired_at if way is None else time
        self._schedule = Schedule(
            schedule.model, schedule.clock, schedule.t0, {k: v.copy() for k, v in values.items()}, fired
        )
        return LearningEstimate(estimate, problem) if problem.equations.learned else estimate

    def _hand_over(self, live: Ending, t: Any, y: Any, inputs: Mapping[str, Any] | None) -> Any:
        """Particles take the row that a mixture gave up on. If they collapse, the mixture goes on as best it can."""
        live.stream.rewind()
        schedule, state = self._schedule, live.state()
        stream = opened(replace(live.problem, t0=self.t), HEIR, state["inputs"], live)
        stream.restore(stream.state() | {name: v for name, v in state.items() if not name.startswith("filter.")})
        warnings: list[str] = []
        self._adopt(Ending(live.problem, HEIR, stream), warnings.extend)
        try:
            estimate = self._take(t, y, inputs)
            if stream.state()["filter.effective"] >= _LEAST_INHERITED:
                self._adopt(Ending(live.problem, HEIR, stream))
                warn_of(warnings)
                return estimate
        except NumericalError, ValueError:
            pass
        self._schedule, method = schedule, settled_choice(live.method)
        self._adopt(Ending(live.problem, method, restored(live.problem, method, state)))
        return self._take(t, y, inputs)

    def _started(self, values: dict[str, Array], outputs: int) -> Ending:
        model, t0 = self._schedule.model, self._schedule.t0
        problem = Problem(
            model, self._prior, {name: value.shape for name, value in values.items()}, outputs, t0, self._dt
        )
        problem.opening = Timeline.of([t0], {name: value[None] for name, value in values.items()})
        method = self._method.for_problem(problem) if self._method else first_choice(problem)
        problem.outputs = method.row_length(problem.equations.outputs)
        stream = opened(problem, method, _flattened(values), self._origin)
        warn_of(method.warnings(problem))
        return Ending(problem, method, stream)

    def _adopt(self, live: Ending, warn: Any = warn_of) -> None:
        self._live, self._method = live, live.method
        self._core = core.Online(live.stream, self._with_cov, self._threads, warn)
        if self._schedule.clock.unit is None and not (self._has_events or live.problem.equations.learned):
            self._quick = self._core.update


def _flattened(values: dict[str, Array]) -> Array:
    return np.concatenate([[], *map(np.ravel, values.values())])


class LearningEstimate:
    """A row's estimate, with the learned parameters taken from among its causes."""

    def __init__(self, estimate: Any, problem: Problem) -> None:
        causes, self.learned = problem.named_causes(estimate.cause_mean, estimate.cause_std)
        count, self._estimate = sum(cause.mean.size for cause in causes.values()), estimate
        self.cause_mean, self.cause_std = estimate.cause_mean[:count], estimate.cause_std[:count]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_estimate"), name)

    def __repr__(self) -> str:
        return repr(self._estimate)
