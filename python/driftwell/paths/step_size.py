"""Searches for the longest fixed step that meets a tolerance."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._tracing import SMOOTH
from ..errors import NumericalError
from .job import Job
from .pilot import FEWEST_PATHS, MOST_PATHS, USUAL_PATHS, Error, pilot_job, screened, trial, worst_error

_FIRST_STEPS = 32
_MOST_STEPS = 1 << 27
_MANY_STEPS = 1e4
_RIVAL_COST = 4
_PILOT_OPERATIONS = 2e7


def _order(before: float, after: float, shrinkage: float) -> float:
    """The power of the step that an error followed from one trial to the next, or NaN if that cannot be told."""
    known = shrinkage > 2 and 0 < before < math.inf and 0 < after < math.inf
    return math.log(before / after, shrinkage) if known else math.nan


def _has_smooth_noise(job: Job) -> bool:
    """Without it, as where a square root meets zero, the weak order may be under 1."""
    return max(job.equations.dependences("noise")) <= SMOOTH


def _steps_tried(job: Job, tol: float) -> Iterator[float]:
    """Yields each step before its trial. The last keeps the bias in means and variances under `tol` spreads."""
    span, dim = job.timeline.span, job.model.dim
    pilot, equations = pilot_job(job), job.equations
    is_screened = False
    operations = equations.functions["drift"].size + equations.functions["noise"].size
    longest = min(float(np.diff(job.timeline.knots).max()), job.forcing.longest_step())
    dt, lost_before, lasted_before = min(span / _FIRST_STEPS, longest), math.inf, 0.0
    last, safe = (dt, Error(math.inf)), 0.0
    while (steps := span / dt) <= _MOST_STEPS:
        yield dt
        # The pilot is small beside the job, or quick in itself. The larger it is, the less it must allow for chance.
        quick = min(_PILOT_OPERATIONS / (steps * operations * len(pilot.swept)), USUAL_PATHS)
        count = int(max(quick, min(len(job.paths) // 32, MOST_PATHS // math.isqrt(dim)), 2 * FEWEST_PATHS))
        is_probe = lost_before == 1 and steps > 1e5  # a few paths show whether any survives yet
        outcome = trial(pilot, FEWEST_PATHS if is_probe else count, dt)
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
        if is_probe and lost < 1:
            lost_before = math.inf
            continue
        if lost == 1 or (lost > 0 and (steps < 1e4 or lost < 0.7 * lost_before)):
            dt, lost_before = dt / (8 if steps < 1e7 else 2), lost
            continue
        error = worst_error(pilot, outcome, dt, tol)
        excess, (dt_before, before), last = error.excess, last, (dt, error)
        if excess <= 1 or (dt <= safe and error.evident <= 1) or (lost > 0 and steps > 1e5):
            if is_screened or (harder := screened(pilot, job, dt)) is None:
                return
            pilot, is_screened = harder, True
            lost_before, last, safe = math.inf, (dt, Error(math.inf)), 0.0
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
