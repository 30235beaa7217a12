"""Likelihoods of small Gaussian filters as compiled rows, with sets, series and directions in SIMD lanes."""

import contextlib
import functools
from dataclasses import replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from .._tracing import Scope
from ..data.timeline import Timeline
from ..filters.carried import Carried, swept_cause_factors
from ..filters.kalman import Kalman
from ..kernels import Sum
from ..model.starts import Density, moments_of
from ..paths.starts import is_drawn, start_expressions
from .engine import Engine
from .setup import Setup

_MOST_STATES, _MOST_OUTPUTS = 16, 12
"""A row's graph grows with the cube of these, and past them differences of the general filter cost less."""
_MOST_LEVEL, _SPARE_LEVELS = 10, 5
"""Halvings of the step: at the start, and beyond what that needed."""
_MOST_KNOTS = 10_000_000


class Lanes(Engine):
    """It is exact for a linear model and for one with no noise. Otherwise it is a sigma-point or an extended filter."""

    has_gradients = True

    setup: Setup

    def __init__(self, setup: Setup) -> None:
        self.setup, self._size, self._level = setup, len(setup.parameters.start), 0
        self._most_level = _MOST_LEVEL
        self._threads = setup.threads
        self.is_exact = self._plan.is_certain or (setup.equations.is_linear and not setup.model.is_bounded)
        # Under a named filter the user's own step is tried as it is. That filter then checks the result.
        self.is_checked = setup.batches[0].is_default or setup.batches[0].problem.dt is None
        self.has_steps = self._plan.order > 0
        self.resolution = 1e-4 if self.has_steps else Engine.resolution

    @classmethod
    def of(cls, setup: Setup) -> Lanes | None:
        """None if the model does not suit them."""
        if not _suits(setup):
            return None
        lanes = cls(setup)
        return lanes if setup.batches[0].problem.has_outputs or lanes._plan.is_certain else None

    def settle(self, values: Array) -> float:
        """Makes the steps that suffice at those values the longest, so that they seldom change. Returns the value."""
        self._level, self._most_level = 0, _MOST_LEVEL
        vars(self).pop("stepping", None)
        found, _, self._level = self._evaluate(values[None], None, 0)
        self._most_level = self._level + _SPARE_LEVELS if found[0] > -np.inf else _MOST_LEVEL
        del self.stepping
        return found.item()

    def values(self, sets: Array, series: Any = None) -> Array:
        return self._evaluate(sets, series, 0)[0]

    def gradients(self, sets: Array) -> tuple[Array, Array]:
        return self._evaluate(sets, None, self._size)[:2]

    def _evaluate(self, sets: Array, series: Any, directions: int) -> tuple[Array, Array, int]:
        self.evaluations += len(sets)
        return self.native.evaluate(sets, series, directions, self.stepping, self._threads)

    @functools.cached_property
    def stepping(self) -> Any:
        batches = self.setup.batches
        if (dt := batches[0].problem.dt) is None:
            dt = _usual_interval([batch.timeline for batch in batches]) if self.has_steps else 1.0
        return core.Stepping(dt, self.is_checked, self._level, self._most_level)

    @functools.cached_property
    def native(self) -> Any:
        data = [(_at_each_step(batch.timeline).native(), batch.y) for batch in self.setup.batches]
        return core.LaneLikelihood(self._plan, self._carried.params, data, self.setup.own_values)

    @functools.cached_property
    def _carried(self) -> Carried:
        return Carried.of(self.setup.equations, exact=True)

    @functools.cached_property
    def _plan(self) -> Any:
        setup, carried = self.setup, self._carried
        prior, linearised = setup.batches[0].problem.prior, getattr(setup.method, "moments", "") == "linearised"

        def build() -> Any:
            return core.LanePlan(carried.system, None if prior == "stationary" else self._start(), linearised)

        if prior == "function":
            return build()
        normal = None if isinstance(prior, str) else moments_of(prior, "prior")
        numbers = [part.tobytes() for part in ([normal.mean, normal.cov] if normal else []) + carried.factors]
        return setup.equations.cached(("lanes", carried.system, linearised, *numbers), build)

    def _start(self) -> Any:
        """The function that gives the prior's mean, and then the columns of a factor of its covariance."""
        setup, carried, scope = self.setup, self._carried, Scope()
        arguments, prior = scope.arguments(setup.equations.functions["drift"]), setup.batches[0].problem.prior
        own, added = arguments["params"], scope.parameters(len(carried.params) - arguments["params"].size)
        if isinstance(prior, str):
            mean, root, _ = start_expressions(setup.model, scope, setup.swept_by_name(arguments["swept"]))
        else:
            normal = moments_of(prior, "prior")
            mean, root = scope.lift(normal.mean), scope.lift(normal.root())
        swept, size, columns, end = swept_cause_factors(setup.equations, arguments), carried.system.dim, [], 0
        for block in (root, *(scope.lift(swept.get(role, f)) for role, f in zip(carried.roles, carried.factors))):
            ids = block.ids if block.ndim == 2 else np.diag(block.ids)
            columns.append(root.like(np.pad(ids.T[ids.any(axis=0)], ((0, 0), (end, size - (end := end + len(ids)))))))
        groups = arguments | {"state": scope.variable(size), "params": [own, added], "signals": None}
        return scope.function(scope.join(mean, carried.mean, *columns), **groups)


def _suits(setup: Setup) -> bool:
    batch, equations, method = setup.batches[0], setup.equations, setup.method
    problem = batch.problem
    if isinstance(method, Kalman) and method != Kalman(moments=method.moments):
        return False
    if setup.inspected or equations.random_jumps or equations.periods.any() or problem.outputs > _MOST_OUTPUTS:
        return False
    if equations.dim > _MOST_STATES or any(function.is_opaque for function in equations.functions.values()):
        return False
    if (
        problem.prior in ("diffuse", "result")
        or isinstance(problem.prior, Density)
        or is_drawn(problem.prior, problem.model)
    ):
        return False
    if any(isinstance(equations.kernels[role], Sum) for role in equations.swept_widths):
        return False
    if problem.prior == "stationary" and (
        equations.kernels or equations.uses_time or problem.model.is_bounded or not equations.is_linear
    ):
        return False
    if (period := equations.jumps.period) and sum(each.timeline.span for each in setup.batches) > _MOST_KNOTS * period:
        return False

    def flow_may_jump() -> bool:
        drift, arguments = equations.expressions("drift")
        moving = drift.scope.join(arguments["state"], arguments["time"], arguments["signals"])
        return drift.scope.graph.may_jump(drift.ids, moving.ids)

    with contextlib.suppress(ValueError):  # the general filter says what is wrong with a kernel
        return Carried.of(equations, exact=True).system.dim <= _MOST_STATES and not equations.cached(
            "may jump", flow_may_jump
        )
    return False


def _usual_interval(timelines: list[Timeline]) -> float:
    """The median, unless a few long gaps would then take most of the steps."""
    intervals = np.concatenate([np.diff(timeline.knots) for timeline in timelines])
    intervals = intervals[intervals > 0]
    return max(float(np.median(intervals)), intervals.mean() / 2) * (1 + 1e-6) if intervals.size else 1.0


def _at_each_step(timeline: Timeline) -> Timeline:
    """In discrete time, with a knot for each period."""
    if not timeline.period:
        return timeline
    steps = np.rint((timeline.knots - timeline.knots[0]) / timeline.period)
    knots = timeline.knots[0] + timeline.period * steps
    lacking = np.setdiff1d(np.arange(steps[-1]), steps)
    return replace(timeline, knots=knots).with_knots(timeline.knots[0] + timeline.period * lacking)
