"""Chooses the step for white noise, from pilot paths that take whole and half steps on the same Brownian path."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._checks import Array
from .._native import core
from .._tracing import SMOOTH, Scope
from ..distributions import Samples
from ..errors import NumericalError
from .job import Job, Outcome
from .landmarks import with_knots

_FIRST_STEPS = 32
_MOST_STEPS = 1 << 27
_MANY_STEPS = 1e4
_RIVAL_COST = 4
_CHECKS = 12
_PILOT_OPERATIONS = 2e7
_FEWEST_PATHS = 8
_USUAL_PATHS = 512
_MOST_PATHS = 8192
_MOST_SCREENED = 4096
# Shares of the span. The saved times alone may all find a cycle at one phase, or a spread that has died away.
_EXTRA_CHECKS = np.array([0.1459, 0.382, 0.7082])
# Halving the step removes only part of the bias: three quarters at weak order 2, and under a third at order 1/2.
_SHARE_OF_TOL = 0.3


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round()


def _pilot_job(job: Job) -> Job:
    """Saves a few times, early ones among them since the spread is then small, at values that span the sweep."""
    saved = job.timeline.times
    extra, count = saved[0] + np.ptp(saved) * _EXTRA_CHECKS, len(saved)
    checked = np.unique(np.r_[_spaced(count, _CHECKS), np.geomspace(1, count, _CHECKS).round() - 1]).astype(int)
    timeline = with_knots(job.timeline, extra)
    is_checked = np.isin(timeline.rows, checked) | np.isin(timeline.knots, extra)
    rows = np.where(is_checked, np.cumsum(is_checked) - 1, -1)
    ranked = np.argsort(job.swept[:, :8], axis=0)[_spaced(len(job.swept), 9).astype(int)]
    swept = job.swept[np.unique(ranked)] if ranked.size else job.swept
    timeline = replace(timeline, rows=rows, times=timeline.knots[is_checked])
    start = _mixed(job.start.array[: len(job.paths)]) if isinstance(job.start, Samples) else job.start
    return replace(job, timeline=timeline, start=start, swept=swept, seed=0)


def _mixed(points: Array) -> Samples:
    """The two most outlying starts, which may need the shortest steps, then the others in no order."""
    offsets = np.abs(points - np.median(points, axis=0))
    ranked = np.argsort(-(offsets / (offsets.mean(axis=0) + 1e-300)).max(axis=1))
    return Samples(points[np.r_[ranked[:2], np.random.default_rng(0).permutation(ranked[2:])[:_MOST_PATHS]]])


def _trial(pilot: Job, count: int, dt: float) -> Outcome:
    """The states hold the fine, the coarse and the drawn copies, then whether and how long each path has run."""
    trial = replace(pilot, paths=range(count))
    ensemble = trial.ensemble()
    scheme = core.pilot_scheme(pilot.forcing.system, ensemble, pilot.method, dt, pilot.forcing.stop)
    return trial.store(scheme, ensemble, 0, None)


def _hardest_values(pilot: Job, swept: Array, dt: float) -> Array:
    """The swept values at which whole and half steps differ most. A resonance can lie anywhere in a sweep."""
    swept, dim = swept[_spaced(len(swept), _MOST_SCREENED).astype(int)], pilot.model.dim
    states = _trial(replace(pilot, swept=swept), 1, dt).arrays["x"][:, 0]
    fine, drawn = states[..., :dim], states[..., 2 * dim : 3 * dim]
    with np.errstate(all="ignore"):
        gaps = (np.abs(drawn - fine).max(axis=1) / (np.ptp(fine, axis=1) + 1e-300)).max(axis=1)
    return swept[np.argsort(gaps)[-3:]]  # a NaN sorts last


class _Error(NamedTuple):
    """What a trial shows, in multiples of the error that is allowed."""

    excess: float
    evident: float = math.inf
    """The bias that chance cannot explain."""
    scatter: float = math.inf
    """How far single paths part."""


def _error_of(fine: Array, coarse: Array, drawn: Array, tol: float) -> _Error:
    """Each argument is (paths, times, dim)."""
    size = np.abs(fine).max(axis=(0, 1)) + 1e-150
    fine, coarse, drawn = fine / size, coarse / size, drawn / size
    spread = fine.std(axis=0)
    widest = np.maximum.accumulate(spread)
    # A state that no noise reaches is measured against how far it travels.
    travel = np.ptp(fine.mean(axis=0), axis=0)
    floor = np.where(widest > 1e-13, 1e-3 * widest + 1e-6 * travel, 1e-2 * travel) + 1e-10
    scale = np.maximum(spread, floor)
    squares = [((states - states.mean(axis=0)) / scale) ** 2 for states in (coarse, fine)]
    gaps = np.stack([(coarse - fine) / scale, squares[0] - squares[1]])
    bias, noise = np.abs(gaps.mean(axis=1)), gaps.std(axis=1) / math.sqrt(len(fine))
    certain = (bias + 2 * noise).max() / (_SHARE_OF_TOL * tol)
    # In chaos the two copies part whatever the step. It then has to do that no bias shows, and that recent steps agree.
    evident = (bias - (1 + math.sqrt(2 * math.log(bias.size))) * noise).max() / (_SHARE_OF_TOL * tol)
    recent = np.sqrt((((drawn - fine) / scale) ** 2).mean(axis=0)).max() / (_SHARE_OF_TOL * tol)
    scatter = noise.max() * math.sqrt(len(fine)) / (_SHARE_OF_TOL * tol)
    return _Error(*np.nan_to_num([min(certain, max(evident, recent)), evident, scatter], nan=1e9).tolist())


def _bend_of_stop(pilot: Job, states: Array, swept: Array, dt: float) -> float:
    """The mean square of the stop's second difference over its first, across one step's noise, close to its zero."""
    functions, timeline, dim = pilot.equations.functions, pilot.timeline, pilot.model.dim
    stop, noise, states = functions["stop"], functions["noise"], states[:_USUAL_PATHS].reshape(-1, states.shape[-1])
    times = timeline.knots[0] + states[:, -1]
    inputs = timeline.inputs[np.searchsorted(timeline.knots, times, "right") - 1]
    others = np.r_[swept, np.ones(pilot.equations.held - inputs.shape[1] - len(swept))]
    rows = np.column_stack([states[:, :dim], times, inputs, np.tile(others, (len(times), 1))])
    level, bends, slopes = stop(rows), 0.0, 0.0
    for normals in np.random.default_rng(0).normal(size=(4, len(rows), noise.arguments - stop.arguments)):
        move = np.pad(noise(np.hstack([rows, normals * math.sqrt(dt)])), ((0, 0), (0, stop.arguments - dim)))
        ahead, behind = stop(rows + move) - level, stop(rows - move) - level
        bends, slopes = bends + (ahead + behind) ** 2, slopes + (ahead - behind) ** 2
    ratios = np.divide(bends, slopes)[level**2 < slopes / 8]
    return float(np.minimum(ratios[np.isfinite(ratios)], 4).sum() / max(len(ratios), 1))


def _passage_error(pilot: Job, states: Array, swept: Array, dt: float, tol: float) -> _Error:
    """The bridge treats the stop as flat, so a passage must take many steps, and each must see little of a bend."""
    share = dt / states[:, -1, -1].mean()
    bend = _bend_of_stop(pilot, states, swept, dt) if pilot.forcing.is_white else 0.0
    # However sharp the bend, the crossings that are missed or made up fall like the root of the step.
    return _Error(max(share / (2 * tol), min(bend / (6 * tol), share / (2 * tol) ** 2)) ** 2)


def _worst_error(pilot: Job, outcome: Outcome, dt: float, tol: float) -> _Error:
    dim, bounds, errors = pilot.model.dim, pilot.equations.bounds, [_Error(0.0)]
    for states, bad, swept in zip(outcome.arrays["x"], outcome.arrays["failed"], pilot.swept):
        if (kept := states[~bad]).size:
            fine, coarse, drawn = (np.clip(kept[..., k * dim : (k + 1) * dim], *bounds) for k in range(3))
            with np.errstate(all="ignore"):
                errors.append(_error_of(fine, coarse, drawn, tol))
                if pilot.forcing.stop is not None:
                    errors.append(_passage_error(pilot, kept, swept, dt, tol))
    return max(errors)


def _order(before: float, after: float, shrinkage: float) -> float:
    """The power of the step that an error followed from one trial to the next, or NaN if that cannot be told."""
    known = shrinkage > 2 and 0 < before < math.inf and 0 < after < math.inf
    return math.log(before / after, shrinkage) if known else math.nan


def _has_smooth_noise(job: Job) -> bool:
    """Without it, as where a square root meets zero, the weak order may be under 1."""
    scope, noise = Scope(), job.equations.functions["noise"]
    arguments = scope.variable(noise.arguments)
    return scope.graph.dependence(scope.call(noise, arguments).ids, arguments.ids[: job.model.dim]) <= SMOOTH


def _steps_tried(job: Job, tol: float) -> Iterator[float]:
    """Yields each step before its trial. The last keeps the bias in means and variances under `tol` spreads."""
    span, dim = job.timeline.span, job.model.dim
    pilot, equations = _pilot_job(job), job.equations
    is_screened = len(pilot.swept) == len(job.swept)
    operations = equations.functions["drift"].size + equations.functions["noise"].size
    longest = min(float(np.diff(job.timeline.knots).max()), job.forcing.longest_step())
    dt, lost_before, lasted_before = min(span / _FIRST_STEPS, longest), math.inf, 0.0
    last, safe = (dt, _Error(math.inf)), 0.0
    while (steps := span / dt) <= _MOST_STEPS:
        yield dt
        # The pilot is small beside the job, or quick in itself. The larger it is, the less it must allow for chance.
        quick = min(_PILOT_OPERATIONS / (steps * operations * len(pilot.swept)), _USUAL_PATHS)
        count = int(max(quick, min(len(job.paths) // 32, _MOST_PATHS // math.isqrt(dim)), 2 * _FEWEST_PATHS))
        is_scout = lost_before == 1 and steps > 1e5  # a few paths show whether any survives yet
        outcome = _trial(pilot, _FEWEST_PATHS if is_scout else count, dt)
        failed = outcome.arrays["failed"]
        # Paths fail because the step is unstable, which a smaller one cures, or because the model itself explodes.
        lost = failed.mean()
        lasted = outcome.first_failure - float(job.timeline.knots[0])
        is_settled = lasted > 2e5 * dt and abs(lasted - lasted_before) < 0.03 * lasted
        lasted_before = lasted
        if lost == 1 and (is_settled or steps > 1e7):
            raise NumericalError(
                f"At t = {outcome.first_failure:.6g}, every trial path had failed, even with a step of {dt:.3g}. "
                "The model explodes, leaves its domain or is extremely stiff: check it, or give bounds, a stop or dt."
            )
        if is_scout and lost < 1:
            lost_before = math.inf
            continue
        if lost == 1 or (lost > 0 and (steps < 1e4 or lost < 0.7 * lost_before)):
            dt, lost_before = dt / (8 if steps < 1e7 else 2), lost
            continue
        error = _worst_error(pilot, outcome, dt, tol)
        excess, (dt_before, before), last = error.excess, last, (dt, error)
        if excess <= 1 or (dt <= safe and error.evident <= 1) or (lost > 0 and steps > 1e5):
            if is_screened:
                return
            pilot, is_screened = replace(pilot, swept=_hardest_values(pilot, job.swept, dt)), True
            lost_before, last, safe = math.inf, (dt, _Error(math.inf)), 0.0
            continue
        if steps * min(math.sqrt(excess), 32) > _MOST_STEPS:  # even at the best order, the limit would not do
            break
        parting = _order(before.scatter, error.scatter, dt_before / dt)
        if error.evident <= 1 and 0.3 < parting < 0.7 and _has_smooth_noise(job):
            # At a reflecting bound, say, paths part like the root of the step, so chance hides ever more of the bias.
            # That falls at least like the step itself, from the most that it can be now.
            safe = max(safe, dt / excess)
        shorter = dt * float(np.clip(0.85 / math.sqrt(excess), 1 / 8, 0.7))
        dt = max(shorter, safe) if safe < dt else shorter
    raise NumericalError(
        f"No step above {span / _MOST_STEPS:.3g} met tol={tol:g} between t = {job.timeline.knots[0]:g} and "
        f"{job.timeline.knots[-1]:g}. Raise tol, shorten the times, or choose dt yourself."
    )


def choose_step(jobs: list[Job], methods: Sequence[str], tol: float) -> tuple[str, float]:
    """A method and a step that meet `tol` in every job.

    The first method is preferred. Where it needs many steps and the noise is smooth, the others search too, always the
    one with the cheapest trial next, and one wins if it gets by with far fewer.
    """
    if (span := jobs[0].timeline.span) == 0:
        return methods[0], 1.0
    if not all(map(_has_smooth_noise, jobs)):
        methods = methods[:1]

    def search(method: str) -> Iterator[float]:
        tried = (dt for job in jobs for dt in _steps_tried(replace(job, method=method), tol))
        return itertools.accumulate(tried, min)

    def merit(method: str) -> float:
        return steps[method] if method == methods[0] else min(steps[method] / _RIVAL_COST, span / _MANY_STEPS)

    searches, steps = {method: search(method) for method in methods}, dict.fromkeys(methods, math.inf)
    while True:
        method = max(steps, key=merit)
        try:
            steps[method] = next(searches[method])
        except StopIteration:
            return method, steps[method]
        except NumericalError:
            del steps[method]
            if not steps:
                raise
