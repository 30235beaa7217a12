"""Measures a step's error, from pilot paths that take whole and half steps on the same Brownian path."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._support.checks import Array
from .._support.native import core
from ..data.timeline import Timeline, spaced_rows
from ..model.starts import Samples
from .job import Job, Outcome

_CHECKS = 12
FEWEST_PATHS = 8
USUAL_PATHS = 512
MOST_PATHS = 8192
_MOST_SCREENED = 4096
_MOST_SCREENED_VALUES = 1 << 16
# Shares of the span. The saved times alone may all find a cycle at one phase, or a spread that has died away.
_EXTRA_CHECKS = np.array([0.1459, 0.382, 0.7082])
# Halving the step removes only part of the bias: three quarters at weak order 2, and under a third at order 1/2.
_SHARE_OF_TOL = 0.3


def _saving(timeline: Timeline, times: Array) -> Timeline:
    """Saves those of its knots, and no others."""
    is_saved = np.isin(timeline.knots, times) & (np.diff(timeline.knots, prepend=-np.inf) > 0)
    return replace(timeline, rows=np.where(is_saved, np.cumsum(is_saved) - 1, -1), times=timeline.knots[is_saved])


def pilot_job(job: Job) -> Job:
    """Saves a few times, early ones among them since the spread is then small, at values that span the sweep."""
    saved = job.timeline.times
    extra, count = saved[0] + np.ptp(saved) * _EXTRA_CHECKS, len(saved)
    checked = np.r_[spaced_rows(count, _CHECKS), np.geomspace(1, count, _CHECKS).round().astype(int) - 1]
    timeline = _saving(job.timeline.with_knots(extra), np.r_[saved[checked], extra])
    ranked = np.argsort(job.swept[:, :8], axis=0)[spaced_rows(len(job.swept), 9)]
    swept = job.swept[np.unique(ranked)] if ranked.size else job.swept
    start = _mixed(job.start.array) if isinstance(job.start, Samples) else job.start
    rounds = len(start.array) * MOST_PATHS if isinstance(start, Samples) else job.total  # so they go in turn
    return replace(job, timeline=timeline, start=start, swept=swept, seed=0, total=rounds)


def _mixed(points: Array) -> Samples:
    """The two most outlying starts, which may need the shortest steps, then the others in no order."""
    offsets = np.abs(points - np.median(points, axis=0))
    ranked = np.argsort(-(offsets / (offsets.mean(axis=0) + 1e-300)).max(axis=1))
    return Samples(points[np.r_[ranked[:2], np.random.default_rng(0).permutation(ranked[2:])[:MOST_PATHS]]])


def trial(pilot: Job, count: int, dt: float) -> Outcome:
    """The states hold the fine, the coarse and the drawn copies, then whether and how long each path has run."""
    job = replace(pilot, paths=range(count))
    ensemble = job.ensemble()
    scheme = core.white_scheme(pilot.forcing.plan(core.pilot_plan, pilot.method), ensemble, dt, None)
    return job.store(scheme, ensemble, 0, None)


def _hardest_values(pilot: Job, swept: Array, dt: float) -> Array:
    """The swept values at which whole and half steps differ most. A resonance can lie anywhere in a sweep."""
    swept, dim = swept[spaced_rows(len(swept), _MOST_SCREENED)], pilot.model.dim
    states = trial(replace(pilot, swept=swept), 1, dt).arrays["x"][:, 0]
    fine, drawn = states[..., :dim], states[..., 2 * dim : 3 * dim]
    with np.errstate(all="ignore"):
        gaps = (np.abs(drawn - fine).max(axis=1) / (np.ptp(fine, axis=1) + 1e-300)).max(axis=1)
    return swept[np.argsort(gaps)[-3:]]  # a NaN sorts last


def _hardest_times(pilot: Job, saved: Array, dt: float) -> Array:
    """Saved times at which whole and half steps differ far more than at the pilot's. A rate may be high but briefly."""
    dim, checked = pilot.model.dim, pilot.timeline.times
    if not any(pilot.equations.functions[role].uses("time", "inputs") for role in ("drift", "noise")):
        return saved[:0]
    some = saved[spaced_rows(len(saved), _MOST_SCREENED_VALUES // (dim * len(pilot.swept)))]
    if not (unchecked := np.setdiff1d(some, checked)).size:
        return unchecked
    timeline = _saving(pilot.timeline, np.r_[checked, unchecked])
    states = trial(replace(pilot, timeline=timeline), 2 * FEWEST_PATHS, dt).arrays["x"]
    fine, drawn = states[..., :dim], states[..., 2 * dim : 3 * dim]
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(drawn - fine).mean(axis=1) / fine.std(axis=1), posinf=0).max(axis=(0, 2))
    worst = np.argsort(gaps)[-3:]
    return timeline.times[worst[gaps[worst] > 2 * gaps[np.isin(timeline.times, checked)].max()]]


def screened(pilot: Job, job: Job, dt: float) -> Job | None:
    """A pilot for the hardest of the values and times that this one leaves out, if there are any."""
    harder = (
        pilot if len(pilot.swept) == len(job.swept) else replace(pilot, swept=_hardest_values(pilot, job.swept, dt))
    )
    if (times := _hardest_times(harder, job.timeline.times, dt)).size:
        harder = replace(harder, timeline=_saving(pilot.timeline, np.r_[pilot.timeline.times, times]))
    return None if harder is pilot else harder


class Error(NamedTuple):
    """What a trial shows, in multiples of the error that is allowed."""

    excess: float
    evident: float = math.inf
    """The bias that chance cannot explain."""
    scatter: float = math.inf
    """How far single paths part."""


def _error_of(fine: Array, coarse: Array, drawn: Array, tol: float) -> Error:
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
    return Error(*np.nan_to_num([min(certain, max(evident, recent)), evident, scatter], nan=1e9).tolist())


def _bend_of_stop(pilot: Job, states: Array, swept: Array, dt: float) -> float:
    """The mean square of the stop's second difference over its first, across one step's noise, close to its zero."""
    equations, timeline = pilot.equations, pilot.timeline
    noise, states = equations.functions["noise"], states[:USUAL_PATHS].reshape(-1, states.shape[-1])
    x, times = states[:, : equations.dim], timeline.knots[0] + states[:, -1]
    inputs = timeline.inputs[np.searchsorted(timeline.knots, times, "right") - 1]
    others = {"time": times[:, None], "inputs": inputs, "swept": swept, "signals": np.ones(noise.count("signals"))}
    level, bends, slopes = equations.evaluate("stop", state=x, **others), np.zeros(1), np.zeros(1)
    for normals in np.random.default_rng(0).normal(size=(4, len(x), noise.count("draws"))):
        move = equations.evaluate("noise", state=x, draws=normals * math.sqrt(dt), **others)
        ahead, behind = (equations.evaluate("stop", state=point, **others) - level for point in (x + move, x - move))
        bends, slopes = bends + (ahead + behind) ** 2, slopes + (ahead - behind) ** 2
    ratios = np.divide(bends, slopes)[level**2 < slopes / 8]
    return float(np.minimum(ratios[np.isfinite(ratios)], 4).sum() / max(len(ratios), 1))


def _passage_error(pilot: Job, states: Array, swept: Array, dt: float, tol: float) -> Error:
    """The bridge treats the stop as flat, so a passage must take many steps, and each must see little of a bend."""
    share = dt / states[:, -1, -1].mean()
    bend = _bend_of_stop(pilot, states, swept, dt) if pilot.forcing.is_white else 0.0
    # However sharp the bend, the crossings that are missed or made up fall like the root of the step.
    return Error(max(share / (2 * tol), min(bend / (6 * tol), share / (2 * tol) ** 2)) ** 2)


def worst_error(pilot: Job, outcome: Outcome, dt: float, tol: float) -> Error:
    dim, bounds, errors = pilot.model.dim, pilot.equations.bounds, [Error(0.0)]
    for states, bad, swept in zip(outcome.arrays["x"], outcome.arrays["failed"], pilot.swept):
        if (kept := states[~bad]).size:
            fine, coarse, drawn = (np.clip(kept[..., k * dim : (k + 1) * dim], *bounds) for k in range(3))
            with np.errstate(all="ignore"):
                errors.append(_error_of(fine, coarse, drawn, tol))
                if pilot.forcing.stop is not None:
                    errors.append(_passage_error(pilot, kept, swept, dt, tol))
    return max(errors)
