"""The Fokker-Planck and replicator-mutator equations in time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.ndimage import zoom

from .._support import checks
from .._support.checks import Array
from .._support.resources import progress_bar, thread_count
from ..data.timeline import Timeline
from ..errors import NumericalError, warn_of
from ..model import Model
from ..model.starts import Density, distribution
from ..results.density import Evolution
from .diagnostics import grid_error, grid_warnings
from .grid import Grid
from .roughness import drift_error, may_hide
from .setting import Setting, history
from .start import masses_of

_SAFE_ADVANTAGE = 10
"""Selection that can magnify a tail by more e-folds than this is checked on a second grid."""


def evolve(
    model: Model,
    initial: Any,
    times: Any,
    grid: Grid,
    *,
    fitness: Callable[..., Any] | None = None,
    normalise: bool = True,
    dt: Any = None,
    tol: float = 1e-6,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    time_unit: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Evolution:
    """Evolves a density by the Fokker-Planck equation, or with a fitness by the replicator-mutator equation.

    Args:
        model: Its drift and white noise are the mutation.
        initial: The density at `times[0]`: a point, a `Gaussian`, `Samples` or a `Density`.
        times: When to save the density.
        grid: The cells and the walls.
        fitness: `f(x, t)`, or `f(x, z, t)`, where the other trait `z` is averaged over the normalised density.
        normalise: False leaves the growth from selection in `p`.
        dt: The largest step. Steps are stable and meet `tol` whatever it is.
        tol: The L1 error that time stepping may add over the whole run.
        params: Values of parameters, the fitness's included, for this call.
        inputs: Each known input, as an array with one row a time or as a `Signal`.
        time_unit: The model's unit of time, such as `"1h"`, if `times` are datetimes.
        threads: By default, every core that the grid can keep busy.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    checks.instance_of(model, "model", Model)
    checks.instance_of(normalise, "normalise", bool, np.bool_)
    model = model.for_call(params, fitness=fitness)
    timeline = Timeline.of(times, model.given_inputs(inputs), time_unit)
    step = np.inf if dt is None else timeline.check_step(dt)
    tol, threads = checks.positive(tol, "tol"), thread_count(threads)
    setting = Setting.of(model, grid, timeline, "evolve")
    if dt is None:
        equations = setting.equations
        timeline = timeline.with_breakpoints(equations.breakpoints(equations.system, setting.fitness), equations.params)
    initial = distribution(initial, "initial", model.dim, model.names)
    start = masses_of(initial, "initial", grid)

    stepper, out = setting.stepper(), history(grid, len(timeline.times))
    with progress_bar(progress, "evolve") as report:
        steps, implicit, log_advantage = stepper.evolve(
            start, timeline.native(), tol, step, bool(normalise), threads, report, out
        )

    survival = np.exp(out["log_survival"])
    growth = None if normalise else np.exp(out["log_growth"])
    error = grid_error(grid, out["p"], out["spatial_error"], out["unresolved"], survival, growth)
    if log_advantage > _SAFE_ADVANTAGE:
        error += survival[:, None] * _tail_error(setting, initial, timeline, step, threads, out)
    if timeline.span and may_hide(setting):
        error[1:] += survival[1:, None] * drift_error(setting, stepper, out["p"])
    result = Evolution(
        t=timeline.times,
        grid=grid,
        **{name: out[name] for name in ("p", "mean", "cov", "log_growth", "lost", "loss_rate")},  # type: ignore[arg-type]
        mass=survival if growth is None else survival * growth,
        spatial_error=error.sum(axis=1),
        steps=steps,
        implicit_steps=implicit,
        _setting=setting,
        coords_of={"time": timeline.labels, "state": model.names},
    )
    # A point start is narrower than any cell at first, and a flat one touches the walls: neither is the grid's fault.
    first, last = timeline.times[0], timeline.times[-1]
    if last > first:
        late = error[timeline.times.searchsorted((first + last) / 2) :].max(axis=0)
        warn_of(grid_warnings(grid, late, out["edge_mass"][1:], result.mean[1:], result.std[1:]))
    return result


def _tail_error(
    setting: Setting, initial: Any, timeline: Timeline, step: float, threads: int, out: dict[str, Array]
) -> Array:
    """How far the moments move, in deviations, on a coarser grid, `(times, dim)`.

    A population that has grown out of a badly resolved tail looks perfectly smooth, so only a second run can tell.
    """
    grid = setting.grid
    coarse = replace(grid, shape=[max(4, round(0.8 * n)) for n in grid.shape])
    if isinstance(initial, Density) and not callable(initial.values):
        logs = np.log(np.maximum(initial.values / initial.values.max(), 1e-300))
        initial = Density(
            np.exp(zoom(logs, np.divide(coarse.shape, grid.shape), order=1, mode="nearest", grid_mode=True))
        )
    other = history(coarse, len(timeline.times))
    try:
        start = masses_of(initial, "initial", coarse)
        replace(setting, grid=coarse).stepper().evolve(start, timeline.native(), 1e-3, step, True, threads, None, other)
    except ValueError, NumericalError:  # its centres miss the start, or hit a singularity
        return np.zeros_like(out["mean"])
    std, other_std = (np.sqrt(np.diagonal(run["cov"], axis1=1, axis2=2)) for run in (out, other))
    gap = (np.abs(out["mean"] - other["mean"]) + np.abs(std - other_std)) / (std + grid.spacing)
    # Most of the gap is the coarser grid's own error.
    return np.minimum(gap / 2, 2)
