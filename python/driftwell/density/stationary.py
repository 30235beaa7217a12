"""The density that the dynamics settle to, as the solution of a linear system or an eigenproblem."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.resources import thread_count
from ..data.timeline import Signal, Timeline
from ..model import Model
from ..results.density import Stationary
from ._sparse import bytes_to_solve
from .accuracy import Solution
from .balance import Balance
from .box import Extent, extent_of_wells
from .calls import Sweep, asked_grid, search_for, solved, spatial_tolerance
from .grid import Grid
from .setting import Setting, check_model, history, wall_powers

_WORK_A_CELL = (3e3, 1e4, 4e4, 1e5)
"""Of the factors and the Krylov solves, roughly in nanoseconds, by the number of axes."""
_WORK_A_SWEEP = 6
"""With the solve that goes with it, beside the sweep alone."""
_MOST_AT_PASS = 0.03
"""Enough to widen the box by a step."""
_RESOLVED = 0.05
"""With more mass than this in features a cell wide, it may be the grid that parts the wells."""


def stationary(
    model: Model,
    grid: Grid | None = None,
    *,
    fitness: Callable[..., Any] | None = None,
    spatial_tol: float | None = None,
    params: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> Stationary:
    """Solves for the density that `evolve` settles to, and the rate at which its mass then grows.

    With absorbing walls it is the density of the survivors, and the rate is negative.

    Args:
        model: Its drift, white noise and jumps are the mutation. Neither they nor the fitness may depend on time.
        grid: The cells and the walls. By default they are chosen, with the model's bounds as reflecting walls.
        fitness: `f(x)` or `f(x, z)`. Of several equilibria, this finds the one that a flat start reaches.
        spatial_tol: The error that a chosen grid meets, by default 1e-3.
        params: Values of parameters, for this call.
        sweep: Values to solve side by side on one grid, by parameter. Several parameters change together.
        inputs: One constant value for each known input.
        threads: How many swept values to solve at once. By default, one for each core.

    Returns:
        A `Stationary`, whose arrays have the sweep on their first axis if there is one.

    Example:
        `stationary(Model(lambda x: -x, dim=1, noise=White(2.0))).std` is 1.
    """
    checks.instance_of(model, "model", Model)
    checks.instance_of(grid, "grid", Grid, type(None))
    model, grid = model.for_call(params, fitness=fitness), asked_grid(model, grid)
    constants = {name: Signal([0], [value]) for name, value in model.given_inputs(inputs).items()}
    timeline, runs = Timeline.of([0], constants), Sweep(model, sweep)
    for own in runs.models:
        _check_steady(own, timeline, grid)

    def extent_of(k: int) -> Extent:
        return extent_of_wells(runs.models[k].equations(timeline.shapes), timeline.inputs[0])

    problems = [_Steady(own, timeline) for own in runs.models]
    search = search_for(problems, model, bytes_to_solve(model.dim), thread_count(threads))
    found = solved(search, runs.models, timeline, grid, spatial_tolerance(grid, spatial_tol), extent_of)
    arrays, grid = [each.solution.arrays for each in found], found[0].solution.grid
    return Stationary(
        **{name: runs.stacked([own[name][0] for own in arrays]) for name in ("p", "mean", "cov")},
        growth_rate=runs.stacked([own["growth_rate"].item() for own in arrays]),
        spatial_error=runs.stacked([each.total.item() for each in found]),
        grid=grid,
        _settings=tuple(Setting(own, grid, timeline) for own in runs.models),
        **runs.labels(),
    )


def _check_steady(model: Model, timeline: Timeline, grid: Grid) -> None:
    equations = model.equations(timeline.shapes)
    check_model(model, equations, grid, "stationary")
    equations.check_noise(timeline.knots, timeline.inputs, may_jump=True)
    timed = [role for role, function in equations.functions.items() if function.uses("time") and "obs" not in role]
    timed += ["grid"] * grid.moves + ["model's events"] * ("at" in model.jumps.triggers or bool(model.jumps.totals))
    if timed := [role for role in timed if role not in ("log_likelihood", "draw_row")]:
        raise ValueError(f"The {timed[0]} depends on time, so no density is stationary. Use dw.evolve.")
    if not (equations.functions["noise"].uses("draws") or model.jumps.triggers):
        raise ValueError("stationary needs noise: without it, the density settles on points or curves. Use dw.evolve.")


@dataclass
class _Steady:
    model: Model
    timeline: Timeline

    def solve(self, grid: Grid, most_work: float = math.inf) -> Solution:
        setting = Setting(self.model, grid, self.timeline)
        balance, out = Balance(setting), history(grid, 1)
        masses, doubt = balance.solve()
        escape = balance.escape_rate(masses)
        rate = float(balance.growth(masses) @ masses) - escape
        masses, *described = balance.stepper.describe(masses.reshape(grid.shape), balance.held, balance.relaxation)
        for name, values in zip(("mean", "cov", "edge_mass", "unresolved", "subgrid"), described):
            out[name].flat = values
        out["p"][0], out["loss_rate"][0], out["growth_rate"] = masses / grid.cell_volume, escape, np.array(rate)
        # A wall that is as crowded as a pass diverts the flow that sets the wells' shares.
        edges = out["edge_mass"]
        out["edge_mass"] = np.maximum(edges, np.minimum(edges / balance.pass_level, _MOST_AT_PASS / max(grid.shape)))
        return Solution(
            grid=grid,
            arrays=out,
            is_judged=np.ones(1, bool),
            elapsed=np.zeros(1),
            cut=np.zeros((grid.dim, 2)),
            unseen=math.inf,
            work=_WORK_A_SWEEP * balance.stepper.work + _WORK_A_CELL[grid.dim - 1] * grid.size,
            wall_powers=functools.partial(wall_powers, setting.equations, grid, self.timeline),
            doubt=doubt if out["unresolved"].max() < _RESOLVED else "",
        )
