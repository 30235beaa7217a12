"""Settles how the paths are stepped: the method, and a fixed step or a tolerance."""

import math
from typing import Any

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..model.starts import Samples
from .job import Job

_LOOKS_AT_HIDDEN_CODE = 64
_IMPLICIT = "implicit_ri6"
_MOST_WORK = 1e16


def settle_steps(
    jobs: list[Job], method: Any, dt: Any, tol: Any, increments: Any, shares_step: bool = False
) -> list[str]:
    """Makes the jobs ready to run, and returns any warnings about their steps."""
    if _settle_jumps(jobs, method, dt, tol, increments):
        return []
    if method is not None or increments is not None:
        _check_method(jobs[0], method, increments)
    is_adaptive = method in core.adaptive_methods or (method is None and jobs[0].forcing.is_smooth)
    for job in jobs if dt is None and increments is None else ():
        # Adaptive steps look out for pulses themselves. Others have no error estimate to follow one by.
        width = None if is_adaptive else core.Breakpoints.fine_width
        if job.forcing.has_own_events and not is_adaptive:
            finder = job.equations.cached(
                ("jump breakpoints", job.forcing.system), job.forcing.plan(core.JumpPlans).breakpoints
            )
        else:
            finder = job.equations.breakpoints(job.forcing.system, job.forcing.stop, width)
        job.timeline = job.timeline.with_breakpoints(finder, job.equations.params, job.swept)
    if is_adaptive:
        _set_tolerance(jobs, method or "", dt, tol)
        return []
    return _set_steps(jobs, method, dt, tol, increments, shares_step)


def _settle_jumps(jobs: list[Job], method: Any, dt: Any, tol: Any, increments: Any) -> bool:
    """For models that move by steps or reactions alone. Returns False for any other."""
    first, jumps = jobs[0], jobs[0].model.jumps
    options = {"method": method, "dt": dt, "tol": tol, "increments": increments}
    if jumps.period:
        name, step, allowed, reason = "step", jumps.period, set(), "A model in discrete time takes its own steps"
    elif method == "tau":
        flows = not first.forcing.is_smooth or first.model.part("drift") or first.equations.causes or first.records
        if not jumps.changes or flows or jumps._replace(changes=()).are_unscheduled or first.model.noise:
            raise ValueError(
                'method="tau" is for a model from dw.reactions, with no drift, no noise and no events but those at '
                "given times. Leave method out."
            )
        if dt is None:
            raise ValueError('method="tau" needs dt, the length of a leap. Or leave method out, for the exact process.')
        name, step, allowed, reason = "tau", first.timeline.check_step(dt), {"method", "dt"}, "Leaps are sized by dt"
    elif jumps.changes and method in (None, "exact") and first.forcing.plan(core.NetworkPlan.suits):
        name, step, allowed, reason = "exact", None, {"method"}, 'Without method="tau", reactions are exact'
    else:
        return False
    if unused := [option for option, value in options.items() if value is not None and option not in allowed]:
        raise ValueError(f"{reason}, so {unused[0]} has no meaning. Leave it out.")
    for job in jobs:
        job.method, job.dt = name, step
    return True


def _check_method(job: Job, method: Any, increments: Any) -> None:
    if method is not None:
        checks.one_of(method, "method", (*core.fixed_step_methods, _IMPLICIT, *core.adaptive_methods))
    if method == _IMPLICIT and job.forcing.has_own_events:
        raise ValueError(f"method={method!r} cannot take events at a threshold or a rate. Leave method out.")
    if increments is not None and not job.forcing.is_white:
        raise ValueError(
            "increments are for White noise. To drive a model by your own record, use dw.generalised.Smoothed."
        )
    if method in core.adaptive_methods and not job.forcing.is_smooth:
        kind = "white noise" if job.forcing.is_white else "rough coloured noise"
        raise ValueError(f"method={method!r} cannot follow {kind}. Leave method out, and one that can is chosen.")


def _set_tolerance(jobs: list[Job], method: str, dt: Any, tol: Any) -> None:
    first, timeline = jobs[0], jobs[0].timeline
    if not 1e-14 <= (tol := 1e-8 if tol is None else checks.positive(tol, "tol")) <= 0.1:
        raise ValueError(f"tol must be from 1e-14 to 0.1 for adaptive steps, but is {tol:g}.")
    if dt is not None:
        dt = timeline.check_step(dt)
    elif any(function.is_opaque for function in first.equations.functions.values()):  # which cannot be enclosed
        dt = timeline.span / _LOOKS_AT_HIDDEN_CODE or None
    for job in jobs:
        job.method, job.dt, job.tol = method, dt, tol


def _set_steps(jobs: list[Job], method: Any, dt: Any, tol: Any, increments: Any, shares_step: bool) -> list[str]:
    """Gives the jobs their method and steps, and returns any warnings about them."""
    first, timeline = jobs[0], jobs[0].timeline
    if tol is not None and (dt is not None or increments is not None):
        raise ValueError("tol chooses the fixed step, so it cannot go with dt or increments. Give only one.")
    if method == _IMPLICIT and (dt is not None or increments is not None):
        raise ValueError(
            f"method={method!r} is right only at steps that it chooses. Drop dt and increments, or the method."
        )
    if method == _IMPLICIT and shares_step:
        raise ValueError(
            f'method={method!r} sizes each path\'s own steps, so it cannot take sampler="sobol". Drop one.'
        )
    dt = None if dt is None else timeline.check_step(dt)
    if increments is not None:
        increments, dt = _checked_increments(first, increments, dt)
    elif dt is not None and (longest := min([job.forcing.longest_step() for job in jobs])) < dt:
        dt = timeline.check_step(longest)
    if dt is None:
        _choose_steps(jobs, method, tol, shares_step=shares_step)
    else:
        for job in jobs:
            job.method, job.dt = method or ("euler" if first.forcing.is_white else "rk4"), dt
            job.increments = increments
    if (work := timeline.span / (first.dt or math.inf) * len(first.paths) * jobs[-1].values.stop) > _MOST_WORK:
        raise ValueError(
            f"The paths need {work:.2g} steps in all, and the limit is {_MOST_WORK:g}. Use fewer, or raise dt."
        )
    return [] if method in (None, "euler", "ri6", _IMPLICIT) or not first.forcing.is_white else _lost_order(first)


def _choose_steps(
    jobs: list[Job], method: str | None, tol: Any, needs_own_steps: bool = False, shares_step: bool = False
) -> None:
    """For white or rough noise. Jobs that share steps all take the shortest, so that they share their noise too."""
    if not 1e-8 <= (tol := 1e-2 if tol is None else checks.positive(tol, "tol")) <= 1:
        raise ValueError(f"tol must be from 1e-8 to 1 for white or rough noise, but is {tol:g}.")
    for job in jobs:
        request = method or "", tol, job.forcing.longest_step(), needs_own_steps, shares_step, job.threads
        choose, plans = (
            (core.choose_jump_steps, core.JumpPlans)
            if job.forcing.has_own_events
            else (core.choose_steps, core.WhitePlans)
        )
        job.method, dt, job.own_steps, bias, error = choose(job.forcing.plan(plans), job.ensemble(), *request)
        job.dt, job.bias = None if job.own_steps else dt, (bias, error)
    shortest = min(job.dt or math.inf for job in jobs)
    for job in jobs:
        job.dt = job.dt and shortest


def shorten_steps(jobs: list[Job], method: str | None, tol: Any, shares_step: bool) -> bool:
    """After paths have failed under a shared step that was chosen for others. Returns False if none was."""
    if not any(job.bias and job.dt for job in jobs):
        return False
    if not (shares_step or jobs[0].forcing.has_own_events) and all(
        job.forcing.plan(core.WhitePlans).allows_own_steps for job in jobs
    ):
        _choose_steps(jobs, method, tol, needs_own_steps=True)
        return True
    for job in jobs:
        job.dt = job.dt and job.dt / 4
    return True


def _lost_order(job: Job) -> list[str]:
    structure, start = _noise_structure(job), f"On this model {job.method!r} has strong order 1/2,"
    if job.method == "srk" and structure in ("general", "commutative"):
        return [f"{start} not 3/2, since the noise is neither additive nor diagonal."]
    return [f"{start} not 1, since the noises do not commute."] if structure == "general" else []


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
    if job.forcing.has_own_events:
        increments = increments.reshape(len(increments), steps, -1, noises).sum(axis=2)
    return increments, dt
