"""Settles how the paths are stepped: the method, and a fixed step or a tolerance."""

from typing import Any

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._tracing import AFFINE, SMOOTH
from ..model.starts import Samples
from .job import Job
from .step_size import choose_step

_LOOKS_AT_TIME = 64
_MOST_WORK = 1e16


def settle_steps(jobs: list[Job], method: Any, dt: Any, tol: Any, increments: Any) -> list[str]:
    """Makes the jobs ready to run, and returns any warnings about their steps."""
    if method is not None or increments is not None:
        _check_method(jobs[0], method, increments)
    for job in jobs if dt is None and increments is None else ():
        finder = job.equations.breakpoints(job.forcing.system)
        job.timeline = job.timeline.with_breakpoints(finder, job.equations.params, job.swept)
    if method in core.adaptive_methods or (method is None and jobs[0].forcing.is_smooth):
        _set_tolerance(jobs, method or "dop853", dt, tol)
        return []
    return _set_steps(jobs, method, dt, tol, increments)


def _check_method(job: Job, method: Any, increments: Any) -> None:
    if method is not None:
        checks.one_of(method, "method", core.fixed_step_methods + core.adaptive_methods)
    if increments is not None and not job.forcing.is_white:
        raise ValueError(
            "increments are for White noise. To drive a model by your own record, use dw.generalised.Smoothed."
        )
    if method in core.adaptive_methods and not job.forcing.is_smooth:
        kind = "white noise" if job.forcing.is_white else "rough coloured noise"
        raise ValueError(f"method={method!r} cannot follow {kind}. Leave method out, and one that can is chosen.")


def _may_surprise(job: Job) -> bool:
    """Whether steps that grew long while nothing happened could pass over something: if the model has a clock, be it
    time or a state that nothing else moves, a threshold, or a stop."""
    if "stop" in job.equations.functions or job.equations.uses_time:
        return True
    dependences = job.equations.dependences("drift")
    return max(dependences) > SMOOTH or (max(dependences) > AFFINE and min(dependences) == 0)


def _set_tolerance(jobs: list[Job], method: str, dt: Any, tol: Any) -> None:
    first, timeline = jobs[0], jobs[0].timeline
    if not 1e-14 <= (tol := 1e-8 if tol is None else checks.positive(tol, "tol")) <= 0.1:
        raise ValueError(f"tol must be from 1e-14 to 0.1 for adaptive steps, but is {tol:g}.")
    if dt is not None:
        dt = timeline.check_step(dt)
    elif _may_surprise(first):
        dt = timeline.span / _LOOKS_AT_TIME or None
    for job in jobs:
        job.method, job.dt, job.tol = method, dt, tol


def _set_steps(jobs: list[Job], method: Any, dt: Any, tol: Any, increments: Any) -> list[str]:
    """Gives the jobs their method and step, and returns any warnings about them."""
    first, timeline = jobs[0], jobs[0].timeline
    if tol is not None and (dt is not None or increments is not None):
        raise ValueError("tol chooses the fixed step, so it cannot go with dt or increments. Give only one.")
    dt = None if dt is None else timeline.check_step(dt)
    if increments is not None:
        increments, dt = _checked_increments(first, increments, dt)
    elif dt is not None and (longest := min([job.forcing.longest_step() for job in jobs])) < dt:
        dt = timeline.check_step(longest)
    if method is None and not first.forcing.is_white:
        method = "rk4"
    elif method is None and dt is not None:
        method = "euler"
    structure = ""
    if method != "euler" and (method != "rk4" or first.forcing.is_white):
        structure = _noise_structure(first)
    warnings, rivals = [], []
    if method is None:  # Under weak noise the drift's error counts most, and that of rk4 is the least.
        method, rivals = "srk" if structure in ("additive", "separate") else "heun", ["rk4"]
    elif method == "srk" and structure in ("general", "commutative"):
        warnings.append(
            f"On this model {method!r} has strong order 1/2, not 3/2, since the noise is neither additive nor diagonal."
        )
    elif structure == "general":
        warnings.append(f"On this model {method!r} has strong order 1/2, not 1, since the noises do not commute.")
    if dt is None:
        if not 1e-8 <= (tol := 1e-2 if tol is None else checks.positive(tol, "tol")) <= 1:
            raise ValueError(f"tol must be from 1e-8 to 1 for white or rough noise, but is {tol:g}.")
        method, dt = choose_step(jobs, [method, *rivals], tol)
    if (work := timeline.span / dt * len(first.paths) * jobs[-1].values.stop) > _MOST_WORK:
        raise ValueError(
            f"The paths need {work:.2g} steps in all, and the limit is {_MOST_WORK:g}. Use fewer, or raise dt."
        )
    for job in jobs:
        job.method, job.dt, job.increments = method, dt, increments
    return warnings


def _noise_structure(job: Job) -> str:
    """`"additive"`, `"separate"`, `"commutative"` or `"general"`, in rising order of difficulty."""
    system, timeline = job.forcing.system, job.timeline
    structure = job.equations.cached(("structure", system), lambda: core.noise_structure(system))
    if structure != "general":
        return structure
    state = job.start.array[0] if isinstance(job.start, Samples) else job.start.mean
    point = state, timeline.knots[-1], timeline.inputs[-1], job.swept[-1], job.equations.params
    return "commutative" if core.noises_commute(system, *point) else structure


def _checked_increments(job: Job, given: Any, dt: float | None) -> tuple[Array, float]:
    increments, noises = checks.real_array(given, "increments"), job.equations.functions["noise"].count("draws")
    if increments.ndim != 3 or increments.shape[::2] != (len(job.paths), noises) or increments.size == 0:
        raise ValueError(
            f"increments has shape {increments.shape}, but must be (paths, steps, noises), "
            f"which is ({len(job.paths)}, steps, {noises}) here."
        )
    dt = dt or job.timeline.span / increments.shape[1]
    steps = core.total_steps(job.timeline.native(), dt)
    if steps == 0 or increments.shape[1] % steps:
        raise ValueError(
            f"These times take {steps} steps of at most {dt:g}, but increments has {increments.shape[1]}. "
            "Give the same whole number of increments for each step."
        )
    return increments, dt
