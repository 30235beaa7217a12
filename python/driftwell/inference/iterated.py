"""Iterated filtering (IF2: Ionides, Nguyen, Atchade, Stoev and King, 2015).

Each particle carries its own parameters as further states, which take a small random step at every row. Each pass over
the data starts from the swarm that the last one left, with shorter steps, so the swarm closes in on the maximum.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from .._tracing import Draws, Law, Row, Scope
from ..errors import NumericalError
from ..filters.batch import Batch
from ..filters.carried import Carried
from ..model.equations import Equations
from ..model.starts import Samples, moments_of
from ..paths.starts import start_expressions
from .objective import Objective
from .setup import Setup
from .surface import noise_at

_FIRST_WIDTHS, _LAST_WIDTH, _PASSES = (0.6, 0.3, 0.3, 0.2, 0.2, 0.2), 0.05, 20
"""Of the walk over a whole pass, along a logarithm or as a share of a parameter's size. Each cycle cools anew."""
_LEAST_GAIN = 1.0


def iterated_filtering(objective: Objective, start: Array, size: int, seed: int) -> tuple[Array, float]:
    """The best of the start and the swarm's mean after each cycle, with the noise of the cost there."""
    best, (cost, noise) = start, noise_at(objective, start)
    if not _may_differ_between_particles(_setup_of(objective)):
        return best, noise
    sizes = np.where(objective.is_bounded | (start == 0), 1, np.abs(start) / 2)
    filtered, rng, is_stalled = _SwarmFilter(objective, sizes, size), np.random.default_rng(seed), False
    for width in _FIRST_WIDTHS:
        swarm = np.tile(best, (size, 1))
        for cooled in np.geomspace(width, _LAST_WIDTH, _PASSES):
            swarm = _after_pass(objective, filtered, swarm, cooled, rng)
        found, its_noise = noise_at(objective, point := swarm.mean(axis=0))
        was_stalled, is_stalled = is_stalled, not found < cost - _LEAST_GAIN
        if found < cost:
            best, cost, noise = point, found, its_noise
        if is_stalled and (was_stalled or noise < 1):
            break
    return best, noise


def _setup_of(objective: Objective) -> Setup:
    assert isinstance(objective.engine.setup, Setup)
    return objective.engine.setup


def _may_differ_between_particles(setup: Setup) -> bool:
    equations = setup.equations
    shared = ["causes", *["obs_noise"] * equations.obs_white]
    is_fixed = setup.inspected or equations.swept_widths or setup.batches[0].origin
    return not (is_fixed or any(equations.functions[role].uses("swept") for role in shared))


def _after_pass(
    objective: Objective, filtered: _SwarmFilter, swarm: Array, width: float, rng: np.random.Generator
) -> Array:
    if objective.tick:
        objective.tick()
    batches = _setup_of(objective).batches
    rows = sum(batch.y.shape[0] * batch.y.shape[1] for batch in batches)
    # A parameter of the prior alone is selected by the first rows, so it takes its whole step before them.
    moved = swarm + width * filtered.sizes * rng.standard_normal(swarm.shape) * np.where(filtered.walks, 0.3, 1)
    try:
        for batch in batches:
            for k in range(len(batch.y)):
                moved = filtered(batch.part(range(k, k + 1)), moved, width / math.sqrt(rows), rng)
    except NumericalError, ValueError:  # some particle's values were invalid, or none could give a row
        return swarm
    logs = objective.scale.expanded(moved)[:, -2:] @ objective.weights
    return _resampled(moved, np.exp(np.nan_to_num(logs - np.nanmax(logs), nan=-np.inf)), rng)


def _resampled(points: Array, weights: Array, rng: np.random.Generator) -> Array:
    ends = weights.cumsum()
    return points[ends.searchsorted(ends[-1] * (np.arange(len(ends)) + rng.random()) / len(ends))]


class _SwarmFilter:
    """Its state is the model's, the swept values, the point that gives them, and the length of its steps."""

    def __init__(self, objective: Objective, sizes: Array, count: int) -> None:
        self._scale, self._setup, self.sizes = objective.scale, _setup_of(objective), sizes
        own, problem = self._setup.equations, self._setup.batches[0].problem
        self._point = slice(own.dim + own.swept.size, own.dim + own.swept.size + len(sizes))
        used = {k for function in own.functions.values() for k in function.used("swept")}
        self.walks = np.isin(self._scale.entries, list(used))
        equations = self._extended(own, sizes * self.walks)
        self._carried, self._event = Carried.of(equations), len(own.jumps.triggers)
        step = math.inf if problem.dt is None else problem.dt
        self._plan = core.ParticlePlan(
            core.FilterSetup(self._carried.system, own.dim, own.dim, step, False), count, 0.0
        )
        self._start = _start_function(self._setup) if problem.prior == "function" else None

    def __call__(self, batch: Batch, swarm: Array, step: float, rng: np.random.Generator) -> Array:
        """The swarm after one series."""
        count, timeline = len(swarm), batch.timeline
        swept = np.hstack([self._scale.values(swarm), np.tile(self._setup.own_values[batch.first_series], (count, 1))])
        states = np.clip(self._drawn_states(batch, swept, rng), *batch.problem.model.bounds)
        start = self._carried.start(Samples(np.hstack([states, swept, swarm, np.full((count, 1), step)])), count)
        stream = core.Stream(
            self._plan(self._carried.params, start, int(rng.integers(2**63))), timeline.knots[0], timeline.inputs[0]
        )
        due = sorted([*timeline.due, *((knot, self._event) for knot in np.flatnonzero(timeline.rows >= 0).tolist())])
        arrays = {"log_density": np.empty(len(timeline.times))}
        core.run_filter(
            stream, replace(timeline, due=due).native(), batch.y, arrays, None, None, None, batch.threads, None, None
        )
        cloud = stream.cloud(count)
        return _resampled(cloud[:, self._point], cloud[:, -1], rng)

    def _drawn_states(self, batch: Batch, swept: Array, rng: np.random.Generator) -> Array:
        count, dim = len(swept), batch.problem.model.dim
        if self._start is not None:
            normals, uniforms = rng.standard_normal((count, dim)), rng.random((count, self._start.count("draws")))
            return self._start(swept=swept, state=normals, draws=uniforms)
        centre = swept[:, : len(self._setup.parameters.start)].mean(axis=0)
        prior = self._setup.batch_at(min(batch.first_series, len(self._setup.batches) - 1), centre).problem.started(
            count, 0
        )
        if isinstance(prior, Samples):
            return rng.choice(prior.array, count)
        normal, draws = moments_of(prior, "prior"), rng.standard_normal((count, dim))
        return normal.mean + (draws @ root.T if (root := normal.root()).ndim == 2 else draws * root)

    def _extended(self, own: Equations, sizes: Array) -> Equations:
        dim, point = own.dim, self._point
        jumps = own.jumps._replace(triggers=(*own.jumps.triggers, "at"), times=(*own.jumps.times, None))
        equations = own.with_constants(
            point.stop + 1 - dim, "swept", lambda added: (added[: own.swept.size], None), jumps=jumps, swept=np.empty(0)
        )
        scope = Scope()
        arguments, rng = scope.arguments(equations.functions["drift"]), Draws(scope)
        state = arguments["state"].copy()
        state[point] += state[-1] * sizes * rng.standard_normal(len(sizes))
        values = self._scale.expressions(state[point])[0]
        state[dim : dim + values.size] = values
        reset = scope.function(state, **arguments | {"draws": rng.uniforms})
        equations.functions[f"events[{len(own.jumps.triggers)}].reset"] = reset
        if "log_likelihood" not in own.functions and own.functions["obs_noise"].uses("swept"):
            equations.functions["log_likelihood"] = _normal_likelihood(equations)
        return equations


def _normal_likelihood(equations: Equations) -> Any:
    """For errors whose size differs between particles. The search leaves their correlations to the surface."""
    errors, arguments = equations.expressions("obs_noise")
    scope, draws = errors.scope, arguments.pop("draws")
    deviations = np.sqrt(np.sum(scope.jacobian(errors, draws) ** 2, axis=1))
    means, y = scope.call(equations.functions["observe"], **arguments), scope.variable(errors.size)
    row = Row((Law("norm", ("loc", "scale"), errors.size),), scope.join(means, deviations))
    return scope.function(row.log_likelihood(y), **arguments | {"data": y})


def _start_function(setup: Setup) -> Any:
    """Of the swept values, of normals as its state, and of uniforms."""
    scope = Scope()
    swept, normals = scope.variable(setup.equations.swept.size), scope.variable(setup.model.dim)
    mean, root, uniforms = start_expressions(setup.model, scope, setup.swept_by_name(swept))
    return scope.function(
        mean + scope.product(root, normals[: root.shape[1]]), state=normals, swept=swept, draws=uniforms
    )
