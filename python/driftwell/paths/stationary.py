"""A model's stationary law as a start: exact if the model is linear, and otherwise where its paths settle."""

import contextlib

import numpy as np
lazy from scipy import linalg

from .._support.checks import Array
from .._tracing import AFFINE
from ..data.timeline import Signal, Timeline
from ..errors import NumericalError
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Gaussian, Samples
from .simulate import simulate

_SCOUTS, _USUAL_SAMPLES, _MOST_DOUBLINGS, _MOST_STEPS = 2048, 20_000, 40, 2e5
_BY_CHANCE = 3.5
_TRIAL_STARTS = ((-1, 1), (1, 3), (0.25, 0.75), (-1, 0), (-100, -70))


def stationary_start(
    model: Model, name: str, timeline: Timeline, count: int | None, seed: int | None
) -> Gaussian | Samples:
    """The inputs keep their first values, events at given times are left out, and totals start at zero."""
    equations = model.equations(timeline.shapes)
    moving = [
        "drift",
        "noise",
        *(role for role in equations.jump_roles if role.endswith(("step", "rates", "rate", "when"))),
    ]
    if any(equations.functions[role].uses("time") for role in moving):
        raise ValueError(f'{name}="stationary" needs dynamics that do not depend on t. Give that part as an input.')
    if equations.causes or "noise" in equations.kernels:
        raise ValueError(
            f'{name}="stationary" cannot take coloured noise, unknown causes or learn, which it would leave unrelated '
            "to the state. Start from a point some time scales earlier."
        )
    role = "step" if model.jumps.period else "drift"
    is_linear = max(equations.dependences(role)) <= AFFINE and not equations.functions["noise"].uses("state")
    is_free = not model._is_bounded and not model.jumps.are_unscheduled
    if is_linear and is_free and not equations.functions[role].uses("draws"):
        return _linear_law(equations, role, name, timeline.inputs[0])
    return _settled(model, name, timeline, count or _USUAL_SAMPLES, seed or 0)


def _linear_law(equations: Equations, role: str, name: str, inputs: Array) -> Gaussian:
    kept = np.setdiff1d(np.arange(equations.dim), equations.jumps.totals)
    matrix = equations.jacobian(role, "state", inputs=inputs)[0][np.ix_(kept, kept)]
    offset, noise = (
        equations.evaluate(role, inputs=inputs)[0][kept],
        equations.jacobian("noise", "draws", inputs=inputs)[0][kept],
    )
    roots = np.linalg.eigvals(matrix)
    growth = np.abs(roots).max() - 1 if role == "step" else roots.real.max() / (np.abs(roots).max() or 1)
    if growth > -1e-12:
        raise ValueError(
            f'{name}="stationary" needs a stable model, and this one has no stationary law. Try "diffuse".'
        )
    mean, cov = np.zeros(equations.dim), np.zeros((equations.dim,) * 2)
    mean[kept] = np.linalg.solve(np.eye(len(kept)) * (role == "step") - matrix, offset)
    if role == "step":
        solved = linalg.solve_discrete_lyapunov(matrix, noise @ noise.T)
    else:
        solved = linalg.solve_continuous_lyapunov(matrix, -noise @ noise.T)
    cov[np.ix_(kept, kept)] = (solved + solved.T) / 2
    return Gaussian(mean, cov)


def _settled(model: Model, name: str, timeline: Timeline, count: int, seed: int) -> Samples:
    """The model's domain is not known, so several pairs of starts are tried."""
    equations, (lower, upper) = model.equations(timeline.shapes), model.bounds
    unit = np.minimum((upper - lower) / 4, 1)
    origin = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper - 4, 0))
    thresholds = [role for role in equations.jump_roles if role.endswith(".when")]
    for pair in _TRIAL_STARTS[bool(model.jumps.changes) :]:
        starts = origin + np.outer(pair, unit)
        levels = [equations.evaluate(role, state=starts, inputs=timeline.inputs[0]) for role in thresholds]
        if not model.holds(starts) or any((level >= 0).any() for level in levels):
            continue
        with contextlib.suppress(NumericalError):
            if (found := _agreed(model.without_timed_events(), timeline, starts, count, seed)) is not None:
                return found
            break
    raise NumericalError(
        f'{name}="stationary" found no one law that paths settle to from starts near 1. The model may grow, keep a '
        "total, have several resting states or need bounds: start from a point some time scales earlier."
    )


def _agreed(model: Model, timeline: Timeline, starts: Array, count: int, seed: int) -> Samples | None:
    """Two ensembles start apart, and run for longer and longer until they agree with each other and their past."""
    inputs = {name: Signal([0], values[None]) for name, values in timeline.inputs_at(0).items()}

    def moved(points: Array, span: float, paths: int, stream: int) -> tuple[Array, float]:
        run = simulate(model, Samples(points), [0, span], paths=paths, seed=stream, inputs=inputs, progress=False)
        assert run.x is not None and run.failed is not None
        ends = run.x[:, 1][~run.failed]
        ends[:, list(model.jumps.totals)] = 0
        return ends, run.steps

    ensembles, span = [starts[:1], starts[1:]], model.jumps.period or _time_scale(model, timeline)
    for doubling in range(_MOST_DOUBLINGS):
        (first, steps), (second, _) = (moved(ensembles[k], span, _SCOUTS, 2 * doubling + k) for k in range(2))
        if doubling and _agree(first, second) and _agree(first, ensembles[0]) and _agree(second, ensembles[1]):
            return Samples(moved(np.vstack([first, second]), 2 * span, count, (seed + 2**63) % 2**64)[0])
        if steps > _MOST_STEPS:
            break
        ensembles, span = [first, second], 2 * span
    return None


def _time_scale(model: Model, timeline: Timeline) -> float:
    """Too short a one costs only a few doublings."""
    equations, point = model.equations(timeline.shapes), np.clip(np.ones(model.dim), *model.bounds)
    roles = [role for role in ("drift", *equations.jump_roles) if role.endswith(("drift", "rates", "rate"))]
    slopes = [
        equations.slopes(role, "state")[2](params=equations.params, state=point, inputs=timeline.inputs[0])
        for role in roles
    ]
    rate = np.abs(np.nan_to_num(np.concatenate(slopes, axis=None), posinf=0, neginf=0)).max(initial=0)
    return 1 / rate if rate else 1.0


def _agree(first: Array, second: Array) -> bool:
    centre = first.mean(axis=0)
    pairs = [(first, second), (np.abs(first - centre), np.abs(second - centre))]
    limit = _BY_CHANCE + np.sqrt(np.log(first.shape[1]))
    return all(
        (
            np.abs(a.mean(axis=0) - b.mean(axis=0))
            <= limit * np.sqrt((a.var(axis=0) + b.var(axis=0)) / _SCOUTS) + 1e-7 * np.abs(centre) + 1e-12
        ).all()
        for a, b in pairs
    )
