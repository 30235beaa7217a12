"""The likelihood of `Passages`, and the search for its maximum."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import thread_count
from .._tracing import AFFINE, Scope
from ..data import dates
from ..data.timeline import Clock, Timeline, spaced_rows
from ..density.box import drawn_from
from ..density.frame import wall_functions, walls_at
from ..density.grid import Grid
from ..density.start import traced_density
from ..density.transient import Stepping, Transient
from ..errors import NumericalError
from ..model import Model
from ..model.equations import TRIAL_ROLES, WALL_ROLES
from ..model.starts import Density, Gaussian
from ..paths.starts import Start, as_function, is_drawn, resolved, start_expressions, with_start
from .engine import Engine
from .estimation import Estimation
from .maximum import Maximum, ranked
from .objective import Objective
from .parameters import Parameters
from .passages import Passages
from .scale import Scale
from .search import minimise

_MOST_ERROR, _ERROR_IN_TAILS = 0.02, 0.005
"""In the log-likelihood, and in that for each unit by which trials lie in the tails, as when far from the maximum."""
_FINEST_LEVEL = 4
_MOST_SHRINKINGS, _EARLY = 16, 4
"""The time mesh's scale is quartered until it is so many times under the time in which a wall is first felt."""
_CELLS_AT_FIRST, _MOST_HIDDEN = 64, 0.003
"""Of an even grid as fine as the first level, and the error that features within its cells may cause."""
_MOST_BREAKPOINTS, _OTHER_STARTS = 400, 32


@dataclass(kw_only=True)
class Trials(Estimation):
    """Its parts are the distinct conditions.

    Attributes:
        conditions: The number of each trial's.
        exits: With 2 for a trial that had not ended.
    """

    traced: Model
    begins: Start
    grid: Grid
    durations: Array
    exits: Any
    conditions: Any
    threads: int

    @classmethod
    def of(
        cls,
        model: Model,
        data: Passages,
        prior: Any,
        free: Any,
        time_unit: Any,
        params: Any,
        threads: Any,
        **others: Any,
    ) -> Trials:
        """The `others` are the arguments that only series take."""
        checks.instance_of(model, "model", Model)
        for name in (name for name, value in others.items() if value is not None):
            raise TypeError(f"Passages stands in place of times and y, and takes no {name}. Leave it out.")
        clock = Clock.of(data.durations, time_unit, "durations")
        if (durations := clock.numbers(data.durations, "durations")).min() < 0 or not durations.any():
            raise ValueError(f"durations holds {durations.min():g}. Count each from the start of its trial.")
        if dates.is_duration(delay := data.delay):
            delay = clock.step(delay)
        codes = [np.unique(values, axis=0, return_inverse=True)[1].ravel() for values in data.params.values()]
        _, firsts, conditions = np.unique(
            np.array([0 * durations, *codes]).T, axis=0, return_index=True, return_inverse=True
        )
        own = {name: values[firsts] for name, values in data.params.items()}
        checks.instance_of(params, "params", Mapping, type(None))
        for name in own.keys() & (params or {}).keys():
            raise ValueError(f"The trials give {name!r}, and so does params. Drop one or the other.")
        functions = wall_functions(data.grid) | {"delay": as_function(delay), "lapse": as_function(data.lapse)}
        first = {name: values[0].item() if values.ndim == 1 else values[0] for name, values in own.items()}
        traced, start = with_start(model.without_start(), {**(params or {}), **first}, prior, "prior", **functions)
        trials = cls(
            parameters=Parameters.of(traced, free),
            own=own,
            defaults={name: model.params[name] for name in own if name in model.params},
            traced=traced,
            begins=start,
            grid=data.grid,
            durations=durations,
            exits=np.nan_to_num(data.exits, nan=2).astype(int),
            conditions=conditions.ravel(),
            threads=thread_count(threads),
        )
        trials._check()
        return trials

    def _check(self) -> None:
        model, start = self.traced, self.begins
        if (
            model.dim != 1
            or model.inputs
            or model.jumps.described()
            or model.equations({}).kernels.keys() - {"obs_noise"}
        ):
            raise ValueError(
                "Passages needs a model of one state, with White noise and no inputs, events or steps. Write what "
                "changes within a trial as a function of t, and what differs between trials as its params."
            )
        between = walls_at(model.equations({}), np.zeros(1)) @ [[0.61], [0.39]]
        if model.equations({}).drift_and_diffusion(between)[1].item() == 0:
            raise ValueError("Passages needs noise from t = 0 on. Give the model White noise that starts above zero.")
        is_law = isinstance(start, Gaussian) or (isinstance(start, Density) and callable(start.values))
        if not is_law and (start != "function" or is_drawn(start, model)):
            raise TypeError("For Passages, prior must be a point, a Gaussian, or a Density that is a function.")
        for name in self.own.keys() & self.parameters.shapes.keys():
            raise ValueError(f"The trials give {name!r}, so it cannot be free. Drop one or the other.")
        for name in self.inspected & self.parameters.shapes.keys():
            raise ValueError(
                f"The model branches on {name!r}, which is free. Write np.where(condition, a, b) for `if`."
            )
        model.equations({}).check_noise(self.timeline.knots, self.timeline.inputs)

    @property
    def model(self) -> Model:
        return self.traced

    @property
    def start(self) -> Start:
        return self.begins

    @property
    def timeline(self) -> Timeline:
        return Timeline.of([0.0, self.durations.max()], {})

    @property
    def data(self) -> Iterable[Array]:
        return [np.where(self.exits == 2, np.pi, 2.0 * self.exits - 1)[:, None] * self.durations[:, None]]

    @property
    def series(self) -> int:
        return int(self.conditions.max()) + 1

    @functools.cached_property
    def inspected(self) -> set[str]:
        texts = {name for name, values in self.own.items() if values.dtype.kind == "U"}
        return self.model.inspected & self.shapes.keys() | texts

    @functools.cached_property
    def own_values(self) -> Array:
        """Text counts as zero."""
        columns = (values if values.dtype.kind != "U" else np.zeros(values.shape) for values in self.own.values())
        return np.hstack([np.empty((self.series, 0)), *(values.reshape(self.series, -1) for values in columns)])

    @property
    def given_model(self) -> Model:
        return super().given_model.without_start()

    def model_at(self, values: Array, condition: int, names: Iterable[str] | None = None) -> Model:
        """With a set of the free parameters, and the values of a condition, or only with those `names`."""
        own = {
            name: column[condition].item() if column.ndim == 1 else column[condition]
            for name, column in self.own.items()
        }
        given = self.parameters.named(values) | own
        return self.model.for_call(given if names is None else {name: given[name] for name in names})


class TrialLikelihood(Engine):
    """Each set is solved at finer levels until its error is small. Its decisions are that, and the mesh's scale."""

    setup: Trials
    is_smooth, resolution = True, 1e-4

    def __init__(self, setup: Trials) -> None:
        self.setup, self._absorbs = setup, [wall == "absorbing" for wall in setup.grid.walls[0]]
        self.least_level = self._level_that_sees()

    def values(self, sets: Array, series: Any = None) -> Array:
        return self._refined(sets)[0][:, 0]

    def centred(self, centre: Array) -> tuple[float, Any]:
        found, decisions = self._refined(centre[None])
        return found.item(0), decisions[0]

    def nearby(self, decisions: Any, sets: Array) -> Array:
        return self._at(decisions, sets, self._absorbs)[:, 0]

    def notes(self, values: Array) -> Iterator[str]:
        """The doubts about one set."""
        ((value, error, depth, _),), (decisions,) = self._refined(values[None])
        if error > 5 * (_MOST_ERROR + _ERROR_IN_TAILS * depth) or self.least_level > _FINEST_LEVEL:
            yield (
                f"The finest grid leaves an error of {max(error, 0.1):.1g} or more in the log-likelihood. The noise "
                "may be very weak, at first or beside the drift, or the model may have very narrow features."
            )
        is_open = self.setup.grid.is_open.any()
        if is_open and abs(self._at(decisions, values[None], [True, True])[0, 0] - value) > 5 * _MOST_ERROR:
            yield 'Trials reach the open end of the grid. Move it further out, or make it "reflecting".'

    def _refined(self, sets: Array) -> tuple[Array, Any]:
        found, decisions = np.empty((len(sets), 4)), np.tile([min(self.least_level, _FINEST_LEVEL), 0], (len(sets), 1))
        is_open = np.ones(len(sets), bool)
        while is_open.any():
            level, shrinkings = decisions[is_open.argmax()]
            rows = np.flatnonzero(is_open & (decisions == (level, shrinkings)).all(axis=1))
            found[rows] = self._at((level, shrinkings), sets[rows], self._absorbs)
            values, errors, depths, earliest = found[rows].T
            wanted = np.log(self._scale / np.fmax(earliest / _EARLY, 1e-300).clip(max=self._scale * 4)) // np.log(4) + 1
            wanted = np.nan_to_num(wanted).clip(shrinkings, _MOST_SHRINKINGS).astype(int)
            is_rough = (errors > _MOST_ERROR + _ERROR_IN_TAILS * depths) & (level < _FINEST_LEVEL)
            is_open[rows] = np.isfinite(values) & ((wanted > shrinkings) | is_rough)
            decisions[rows] += is_open[rows, None] * np.column_stack([wanted == shrinkings, wanted - shrinkings])
        return found, decisions

    def _at(self, decisions: Any, sets: Array, absorbs: list[bool]) -> Array:
        """For each set: the value, its error, the depth in the tails, and when a wall is first felt."""
        self.evaluations += len(sets)
        options = int(decisions[0]), self._scale / 4.0 ** decisions[1], absorbs, self.setup.threads
        found = np.array([native(sets, *options) for native in self._natives])
        return np.column_stack([found[..., :3].sum(axis=0), found[..., 3].min(axis=0)])

    @functools.cached_property
    def _scale(self) -> float:
        """The first steps are a fraction of the time over which the fastest trials end."""
        fastest, early, longest = np.quantile(self.setup.durations, [0, 0.1, 1])
        return float(np.clip((early - fastest or fastest) / 2, longest * 1e-6, longest / 30))

    @functools.cached_property
    def _natives(self) -> list[Any]:
        """Conditions share one, unless the model looks at their values."""
        setup = self.setup
        keys = [repr([setup.own[name][k] for name in setup.inspected]) for k in range(setup.series)]
        groups = np.unique(keys, return_inverse=True)[1]
        return [self._native(np.flatnonzero(groups == group)) for group in range(groups.max() + 1)]

    def _native(self, members: Any) -> Any:
        setup, model = self.setup, self.setup.model_at(self.setup.parameters.start, members[0], self.setup.inspected)
        equations, scope = setup.swept_equations(model), Scope()
        arguments = scope.arguments(equations.functions["drift"])
        ends, others = (
            [scope.call(equations.functions[role], **arguments) for role in roles]
            for roles in (WALL_ROLES, TRIAL_ROLES)
        )
        mean, variance, log_start = self._start(model, scope, arguments)
        walls = scope.function(scope.join(*ends), **arguments)
        start = scope.function(scope.join(mean, variance, *others), **arguments)

        is_swept = np.repeat(
            [name not in setup.inspected for name in setup.own], [values[0].size for values in setup.own.values()]
        )
        values = setup.own_values[members][:, is_swept.astype(bool)]
        swept = np.hstack([np.tile(setup.parameters.start, (len(members), 1)), values])
        knots = setup.timeline.with_breakpoints(
            equations.breakpoints(equations.system, walls), equations.params, swept
        ).knots
        knots = np.r_[knots[:-1][np.diff(knots) > 1e-7 * knots[-1]], knots[-1]]  # one for each switch
        knots[0] = 0

        trials = np.flatnonzero(np.isin(setup.conditions, members))
        trials = trials[np.lexsort((setup.durations[trials], setup.conditions[trials]))]
        lasts = np.cumsum(np.bincount(setup.conditions[trials])[members])
        plan = equations.system, walls, start, None if log_start is None else scope.function(log_start, **arguments)
        data = values, lasts, setup.durations[trials], setup.exits[trials], sum(self._absorbs)
        return core.Trials(*plan, equations.params, knots[spaced_rows(len(knots), _MOST_BREAKPOINTS)], *data)

    def _start(self, model: Model, scope: Scope, arguments: dict[str, Any]) -> tuple[Any, Any, Any]:
        """Its mean and variance, and unless it is a point its log density."""
        start, x = self.setup.start, arguments["state"]
        if isinstance(start, Density):
            lower, upper = walls_at(model.equations({}), np.zeros(1)).T
            points, function = drawn_from(start.values, lower, upper).array, traced_density(start.values, lower, upper)  # type: ignore[arg-type]
            values = scope.call(function.functions["Density"], state=x, time=arguments["time"])
            return points.mean(), points.var(), np.log(values)
        if isinstance(start, Gaussian):
            mean, variance, is_point = start.mean, start.matrix().item(), not start.cov.any()
        else:
            mean, root, _ = start_expressions(model, scope, self.setup.swept_by_name(arguments["swept"]))
            variance, is_point = np.sum(root**2) if root.size else 0.0, not root.size
        return mean, variance, None if is_point else -((x - mean) ** 2) / (2 * variance + 1e-200)

    def _level_that_sees(self) -> int:
        """The first at which no feature of the model hides between the nodes, as two levels would not show."""
        setup = self.setup
        if max(setup.equations.dependences("drift") + setup.equations.dependences("noise")) <= AFFINE:
            return 0
        model, timeline = setup.model_at(setup.parameters.start, 0), setup.timeline
        grid, stepping = (
            Grid(*[*wall_functions(setup.grid).values(), None, setup.grid.walls]),
            Stepping(1e-3, np.inf, True, 1),
        )
        problem = Transient(model, resolved(setup.start, model, "prior", timeline), timeline, grid, stepping)
        for level in range(_FINEST_LEVEL + 1):
            if problem.solve(Grid(0, 1, _CELLS_AT_FIRST << level, grid.walls)).arrays["subgrid"].max() < _MOST_HIDDEN:
                return level
        return _FINEST_LEVEL + 1


class TrialClimb:
    """As `Climb` is for series."""

    def __init__(
        self, setup: Trials, parameters: Parameters, with_jacobian: bool, tick: Callable[[], None] | None
    ) -> None:
        self._engine = TrialLikelihood(setup)
        self._objective = Objective(self._engine, Scale(parameters), with_jacobian, tick)

    @property
    def evaluations(self) -> int:
        return self._engine.evaluations

    def maximum(self, starts: int) -> Maximum:
        objective, engine, scale = self._objective, self._engine, self._objective.scale
        first = scale.point(scale.parameters.start)
        minima = [
            minimise(objective, point) for point in (first, *(scale.scattered(first, starts - 1) if starts > 1 else ()))
        ]
        if not any(minima):  # as where the delay starts above the fastest trial
            others = np.vstack([scale.scattered(first, _OTHER_STARTS), first - np.log(10) * np.diag(scale.is_bounded)])
            minima = [minimise(objective, others[objective.costs(others).argmin()])]
        if not (found := ranked(minima)):
            raise NumericalError(
                "The trials are impossible at the starting values. The start must lie between the walls, the noise "
                f"must be positive there, and the delay under {engine.setup.durations.min():g}, the fastest trial, "
                "unless there are lapses."
            )
        best = found[0]
        if not best.converged:  # it may lie just where the level changes
            engine.least_level = min(engine.centred(scale.values(best.point))[1][0] + 1, _FINEST_LEVEL)
            best = minimise(objective, best.point) or best
        return Maximum(objective, best, others=found[1:], notes=[*engine.notes(scale.values(best.point))])
