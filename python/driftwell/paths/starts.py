"""Starts and priors that hang on the model: functions of its parameters, and its stationary law."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from .._tracing import RNG, Scope, Symbolic
from .._tracing.noises import traced_root
from ..data.labels import check_order
from ..data.timeline import Timeline
from ..model import Model
from ..model.equations import START_ROLES
from ..model.starts import Density, Gaussian, Samples, distribution, is_deferred

type Start = Gaussian | Samples | Density | str
"""A string is `"stationary"` or `"diffuse"`, or `"function"` if the model has taken the start among its parts, or
`"result"` if a filter's earlier belief stands in for it."""


def with_start(
    model: Model, params: Mapping[str, Any] | None, start: Any, name: str, **functions: Any
) -> tuple[Model, Start]:
    """The model for a call, whose parameters include those of its start."""
    if not is_deferred(start):
        return model.for_call(params, **functions), distribution(start, name, model.dim, model.names)
    if isinstance(start, str):
        return model.for_call(params, **functions), checks.one_of(start, name, ("stationary", "diffuse"))
    parts = {"start": start}
    if isinstance(start, Gaussian):
        check_order(start._labels, model.names, name)
        parts = {"start.mean": as_function(start.mean), "start.cov": as_function(start.cov)}
    return model.without_start().for_call(params, **functions, **parts), "function"


def as_function(value: Any) -> Callable[..., Any]:
    return value if callable(value) else lambda: value


def is_drawn(start: Start, model: Model) -> bool:
    """Whether it is a function that takes `rng`."""
    return start == "function" and (part := model.part("start")) is not None and part.draws


def parameters_of(start: Start, model: Model) -> set[str]:
    """Those whose values it hangs on."""
    if start == "stationary":
        return set(model.params)
    parts = [model.part(role) for role in START_ROLES if start == "function"]
    return {name for part in parts if part for name in part.signature.names}


def resolved(
    start: Start, model: Model, name: str, timeline: Timeline, count: int | None = None, seed: int | None = None
) -> Gaussian | Samples | Density:
    """At the model's parameters, and the timeline's first inputs. One that must be drawn gives `count` samples."""
    if not isinstance(start, str):
        return start
    if start == "diffuse":
        raise ValueError(f'{name}="diffuse" has no finite spread, so only Kalman can take it. Give a wide Gaussian.')
    if start == "stationary":
        from .stationary import stationary_start

        return stationary_start(model, name, timeline, count, seed)
    model.equations(timeline.shapes)  # which traces again any function whose structure has changed
    if model.part("start") is None:
        found: Any = Gaussian(_evaluated(model, "start.mean")[0], _evaluated(model, "start.cov")[0])
    elif not is_drawn(start, model):
        found = _evaluated(model, "start")[0]
    elif count is None:
        raise ValueError(f"{name} draws from rng, which needs Particle or EnsembleKalman. Or give a Gaussian.")
    else:
        found = Samples(checks.real_array(_evaluated(model, "start", count, seed or 0), f"What {name} draws"))
    return distribution(found, name, model.dim, model.names)


def start_expressions(
    model: Model, scope: Scope, given: Mapping[str, Any], draw: float | None = None
) -> tuple[Symbolic, Symbolic, Symbolic]:
    """Of a start that is a function, with some parameters `given` as expressions: its mean, the columns of a factor
    of its covariance, and the uniforms that it draws, unless they are all `draw`."""
    values, dim = {**model.params, **given}, model.dim
    if (part := model.part("start")) is not None:
        uniforms = scope.variable(part.slots[RNG] if part.draws else 0)
        uniforms = uniforms if draw is None else scope.lift(np.full(uniforms.shape, draw))
        return part(scope, values | {RNG: uniforms}) + np.zeros(dim), scope.lift(np.zeros((dim, 0))), uniforms
    mean, cov = (model.part(role)(scope, values) for role in ("start.mean", "start.cov"))  # type: ignore[misc]
    root = traced_root(cov, checked=True)
    return mean + np.zeros(dim), scope.lift(root if root.ndim == 2 else np.diag(root + np.zeros(dim))), scope.join()


def _evaluated(model: Model, role: str, count: int = 1, seed: int = 0) -> Array:
    """One value for each of `count` paths."""
    scope, part = Scope(), model.part(role)
    assert part is not None
    uniforms = scope.variable(part.slots[RNG] if part.draws else 0)
    return drawn_by(part(scope, {**model.params, RNG: uniforms}), uniforms, count, seed)


def drawn_by(
    value: Symbolic, uniforms: Symbolic, count: int, seed: int, swept: tuple[Any, Array] | None = None
) -> Array:
    """A start's expression for each of `count` paths. `swept` holds any other variables, and their values."""
    require_memory(32.0 * count * (uniforms.size + value.size), "Drawing the starts", "Use fewer paths.")
    function = value.scope.function(value, state=uniforms, swept=swept and swept[0])
    rows = function(state=core.start_uniforms(seed, count, uniforms.size), **({"swept": swept[1]} if swept else {}))
    return rows.reshape(-1, *value.shape).repeat(count // len(rows), axis=0)
