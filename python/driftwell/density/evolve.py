"""The Fokker-Planck and replicator-mutator equations in time."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.executor import Progress
from .._support.pickling import Deferred
from .._support.resources import progress_bar, thread_count
from ..data.timeline import Timeline
from ..model import Model
from ..model.starts import Density, Gaussian, Samples
from ..paths.starts import Start, is_drawn, resolved, with_start
from ..results.density import Evolution
from .accuracy import Assessed, by_any_second_grid
from .box import Extent, extent_of_paths
from .calls import Sweep, asked_grid, search_for, solved, spatial_tolerance
from .frame import wall_functions
from .grid import Grid
from .setting import Setting, bytes_a_cell, check_model
from .transient import Stepping, Transient, no_report

_USUAL_TOL, _SHARE_OF_TIME = 1e-6, 0.01
"""Of time stepping on a given grid, and its share of the error on one that is chosen."""


def evolve(
    model: Model,
    initial: Any,
    times: Any,
    grid: Grid | None = None,
    *,
    fitness: Callable[..., Any] | None = None,
    normalise: bool = True,
    dt: Any = None,
    tol: float | None = None,
    spatial_tol: float | None = None,
    params: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    time_unit: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Evolution:
    """Evolves a density by the Fokker-Planck equation, or with a fitness by the replicator-mutator equation.

    Args:
        model: Its drift, white noise and events are the mutation.
        initial: The density at `times[0]`: a point, a `Gaussian`, `Samples` or a `Density`. A point, or a Gaussian's
            mean and covariance, may be functions of parameters.
        times: When to save the density.
        grid: The cells and the walls. By default they are chosen, with the model's bounds as reflecting walls.
        fitness: `f(x, t)`, or `f(x, z, t)`, where the other trait `z` is averaged over the normalised density.
        normalise: False leaves the growth from selection in `p`.
        dt: The largest step. Steps are stable and meet `tol` whatever it is.
        tol: The L1 error that time stepping may add over the whole run. By default it is 1e-6, or on a chosen grid a
            hundredth of `spatial_tol`.
        spatial_tol: The error that a chosen grid meets at every saved time after the first, by default 1e-3.
        params: Values of parameters, for this call. They may belong to the fitness, the start or the walls.
        sweep: Values to run side by side on one grid, by parameter. Several parameters change together.
        inputs: Each known input, as an array with one row a time or as a `Signal`.
        time_unit: The model's unit of time, such as `"1h"`, if `times` are datetimes.
        threads: By default, every core that the grid or the sweep can keep busy.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.

    Returns:
        An `Evolution`, whose arrays have the sweep on their first axis if there is one.

    Example:
        `evolve(Model(lambda x: -x, dim=1, noise=White(1.0)), 2.0, [0, 1]).mean[-1]` is `2 / e`.
    """
    checks.instance_of(model, "model", Model)
    checks.instance_of(normalise, "normalise", bool, np.bool_)
    checks.instance_of(grid, "grid", Grid, type(None))
    grid = asked_grid(model, grid)
    walls = wall_functions(grid) if grid.moves else {}
    model, start = with_start(model.without_start(), params, initial, "initial", fitness=fitness, **walls)
    timeline = model.timeline(times, model.given_inputs(inputs), time_unit)
    check_model(model, model.equations(timeline.shapes), grid, "evolve")
    runs, threads, wanted = Sweep(model, sweep), thread_count(threads), spatial_tolerance(grid, spatial_tol)
    usual = _USUAL_TOL if grid.shape else _SHARE_OF_TIME * wanted
    tol, step = usual if tol is None else checks.positive(tol, "tol"), np.inf if dt is None else timeline.check_step(dt)

    def extent_of(k: int) -> Extent:
        call = {"times": times, "inputs": inputs, "time_unit": time_unit}
        return extent_of_paths(runs.models[k], problems[k].start, timeline, problems[k].is_judged, call)

    with progress_bar(progress, "evolve") as report:
        each = max(threads // len(runs.models), 1)
        stepping = Stepping(tol, step, bool(normalise), each)
        problems = [
            Transient(own, _start_of(start, own, timeline, grid), timeline, grid, stepping) for own in runs.models
        ]
        reports = _reports(report, len(problems))
        for problem in problems if report else ():
            problem.progress = reports
        search = search_for(problems, model, bytes_a_cell(2 * len(timeline.times)), threads)
        found = solved(search, runs.models, timeline, grid, wanted, extent_of)
    return _wrapped(found, problems, runs, timeline)


def _start_of(start: Start, model: Model, timeline: Timeline, grid: Grid) -> Gaussian | Samples | Density:
    if isinstance(start, str) and (start != "function" or is_drawn(start, model)):
        raise TypeError("initial must be a point, a Gaussian, Samples or a Density, such as dw.Density(stationary.p).")
    found = resolved(start, model, "initial", timeline)
    if grid.shape is None:
        equations = model.equations(timeline.shapes)
        if isinstance(found, Density) and not callable(found.values):
            raise ValueError("initial is an array of a grid's shape, so give that Grid too. Or give a function.")
        is_point = isinstance(found, Gaussian) and not found.cov.any()
        if is_point and not (equations.functions["noise"].uses("draws") or equations.random_jumps):
            raise ValueError(
                "With no noise, a point stays a point and has no density. Start from a Gaussian, or use dw.simulate."
            )
    return found


def _reports(report: Progress, count: int) -> Callable[[], Progress]:
    """How many grids will be tried is not known, so each takes half of what is left of the bar."""
    runs = itertools.count()

    def following() -> Progress:
        done = next(runs)
        return report and (lambda part: report(1 - 0.5 ** ((done + part) / count)))

    return following


def _errors(found: list[Assessed], problems: list[Transient], runs: Sweep) -> Any:
    """A bound that spared the second resolution is often far too high, so that is run now."""
    errors = []
    for each, problem in zip(found, problems):
        problem.progress = no_report
        errors.append((by_any_second_grid(problem, each.solution) if each.is_bound else each).total)
    return runs.stacked(errors)


def _wrapped(found: list[Assessed], problems: list[Transient], runs: Sweep, timeline: Timeline) -> Evolution:
    grid, arrays = found[0].solution.grid, [each.solution.arrays for each in found]
    if frames := [problem.frame for problem in problems if problem.frame]:
        walls = np.array([frame.walls for frame in frames])
        unit, grid = grid, Grid(np.nanmin(walls), np.nanmax(walls), grid.shape, grid.walls)
        arrays = [frame.on_fixed_grid(own, unit, grid) for frame, own in zip(frames, arrays)]
    names = "p", "mean", "cov", "log_growth", "lost", "loss_rate"
    return Evolution(
        t=timeline.times,
        grid=grid,
        **{name: runs.stacked([own[name] for own in arrays]) for name in names},
        mass=runs.stacked([each.solution.survival * each.solution.growth for each in found]),
        _errors=Deferred(functools.partial(_errors, found, problems, runs)),
        steps=sum(each.solution.steps[0] for each in found),
        implicit_steps=sum(each.solution.steps[1] for each in found),
        _settings=tuple(Setting(model, grid, timeline) for model in runs.models),
        **runs.labels(time=timeline.labels),
    )
