"""The path integral formulation: the Lagrangian, the action and the most likely path."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._support import checks, resources
from .._support.checks import Array
from .._support.native import core
from .._tracing import Signature, Symbolic, Traced
from ..data.timeline import Timeline
from ..errors import warn_of
from ..model import Model
from ..results.generalised import LeastAction, Zigzag
from ._expansion import Expansion, checked_coords, checked_order, is_exact, prepared

_MOST_COORDINATES = 1000
_FAR = 0.25


def lagrangian(
    model: Model,
    coords: Any,
    *,
    flow: str = "exact",
    t: float = 0.0,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Array:
    """The negative log density of a generalised state, up to a constant (2.32).

    It is `e' Sigma^-1 e / 2`, where `e = D'x - f(x)` is the generalised noise that the state implies.

    Args:
        model: With smooth coloured noise on every state.
        coords: Shape `(..., order + 1, dim)`.
        flow: `"exact"` or `"local"`.
        t: The time.
        params: Values of parameters, for this call.
        inputs: A constant value for each input and cause.

    Returns:
        Shape `(...)`.
    """
    expansion = Expansion.at(model, t, params, inputs)
    values, exact = checked_coords(coords, model.dim), is_exact(flow)
    return expansion.evaluate(exact, lambda x: _lagrangian(expansion, x, exact), values, (), "The Lagrangian")


def lagrangian_gradient(
    model: Model,
    coords: Any,
    *,
    flow: str = "exact",
    t: float = 0.0,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Array:
    """The exact gradient of `lagrangian`, which takes the same arguments. It has the shape of `coords`."""
    expansion = Expansion.at(model, t, params, inputs)
    values, exact = checked_coords(coords, model.dim), is_exact(flow)
    return expansion.evaluate(
        exact, lambda x: _gradient(expansion, x, exact), values, values.shape[-2:], "The gradient"
    )


def action(
    model: Model,
    path: Zigzag | Callable[..., Any],
    order: int | None = None,
    *,
    flow: str = "exact",
    t0: float | None = None,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Array:
    """The negative log probability of a path, up to a constant (2.34): the Lagrangian of its derivatives at `t0`.

    Args:
        model: With smooth coloured noise on every state.
        path: The result of `zigzag`, or a function of time in plain NumPy that returns the state.
        order: How many derivatives count. A function needs it; a zigzag's own is the default.
        flow: `"exact"` or `"local"`.
        t0: For a function, the time to expand it about (default 0).
        params: Values of parameters, for this call.
        inputs: A constant value for each input and cause.

    Returns:
        One number for a function, and one for each path of a zigzag.
    """
    if isinstance(path, Zigzag):
        if t0 not in (None, path.t0):
            raise ValueError(f"The zigzag is expanded about t0 = {path.t0:g}. Leave t0 out.")
        own = path.coords.shape[1] - 1
        coords, t0 = (
            path.coords[:, : 1 + checks.whole_number(own if order is None else order, "order", 1, own)],
            path.t0,
        )
    elif not callable(path):
        raise TypeError(
            f"path must be a zigzag or a function of time, but got {path!r:.60}. For coords, use lagrangian."
        )
    else:
        t0 = 0.0 if t0 is None else checks.real_number(t0, "t0")
        coords = _derivatives_of(path, Expansion.at(model, t0, params, inputs), checked_order(order))
    return lagrangian(model, coords, flow=flow, t=t0, params=params, inputs=inputs)


def least_action(
    model: Model,
    x0: Any,
    times: Any,
    *,
    order: int,
    rate: float,
    descend: str = "derivatives",
    flow: str = "exact",
    tol: float = 1e-7,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    time_unit: Any = None,
    progress: bool | None = None,
) -> LeastAction:
    """Follows the most likely path by a descent on the Lagrangian in a moving frame: `dx/dt = D x - rate grad L` (3.3).

    Args:
        model: With smooth coloured noise on every state.
        x0: The state at `times[0]`. Its derivatives start where the Lagrangian is zero.
        times: When to save.
        order: The highest derivative.
        rate: The paper's lambda. The distance from the most likely path falls like `1 / rate`.
        descend: What the gradient moves. `"derivatives"` leaves the state itself to follow its velocity. `"all"` is
            the equation as printed, which as `rate` grows tends to a path that runs at the wrong speed.
        flow: `"exact"` or `"local"`.
        tol: The local error of the Ozaki steps, relative to the state's size.
        params: Values of parameters, for this call.
        inputs: Each input and cause, as an array with one row a time or as a `Signal`.
        time_unit: The model's unit of time, such as `"1h"`, if `times` are datetimes.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    model, given = prepared(model, params, inputs)
    timeline, start = Timeline.of(times, given, time_unit), checks.per_component(x0, "x0", model.dim)
    order, exact, tol = checked_order(order), is_exact(flow), checks.positive(tol, "tol")
    if (rate := checks.real_number(rate, "rate")) < 0:
        raise ValueError(f"rate must be zero or more, but is {rate:g}.")
    if (order + 1) * model.dim > _MOST_COORDINATES:
        raise ValueError(
            f"An Ozaki step on {(order + 1) * model.dim:,} coordinates is too slow ({_MOST_COORDINATES:,} at most). "
            "Lower the order, or simulate the model without its noise, which gives the same path."
        )
    expansion = Expansion(model, timeline.shapes, float(timeline.knots[0]), timeline.inputs[0])
    expansion.equations.check_noise(timeline.knots, timeline.inputs)
    if not expansion.kernel("least_action").stationary:
        raise ValueError("least_action needs stationary noise, which a FourierSeries is not. Use another kernel.")

    scope, coords = expansion.scope, expansion.coords(order)
    pull = _gradient(expansion, coords, exact)
    if checks.one_of(descend, "descend", ("derivatives", "all")) == "derivatives":
        pull[0] = 0.0
    velocity = scope.join(coords[1:], np.zeros(model.dim)) - rate * pull.reshape(-1)
    field = expansion.function(
        scope.join(velocity, scope.jacobian(velocity, scope.join(coords, expansion.t))), state=coords
    )
    still = expansion.zigzag(np.zeros((order, model.dim)), exact)
    first = expansion.evaluate(None, lambda _: still, start[None], still.shape, "The drift or a derivative of it")

    path = np.empty((len(timeline.times), order + 1, model.dim))
    with resources.progress_bar(progress, "least_action") as report:
        steps = core.ozaki_path(
            field, expansion.equations.params, first, timeline.native(), model.dim, max(tol, 1e-13), path, report
        )
    along_path = expansion.function(
        scope.join(_lagrangian(expansion, coords, exact), expansion.call("drift")), state=coords
    )
    values, _ = expansion.map_rows(
        core.Tape(along_path),
        (len(path), 1 + model.dim),
        state=path.reshape(len(path), -1),
        time=timeline.times[:, None],
        inputs=timeline.saved_inputs,
    )
    gaps, speeds = np.linalg.norm(path[:, 1] - values[:, 1:], axis=0), np.linalg.norm(values[:, 1:], axis=0)
    # A switch of the inputs changes the drift at once, and the velocity only after it.
    steady = (timeline.inputs == timeline.inputs[0]).all()
    if steady and (gaps > _FAR * speeds + 1e-6 * np.ptp(path[:, 0], axis=0) / (timeline.span or 1)).any():
        warn_of([f"At rate={rate:g} the descent strays far from the most likely path. Raise rate."])
    return LeastAction(
        t=timeline.times,
        x=path[:, 0].copy(),
        coords=path,
        lagrangian=values[:, 0].copy(),
        steps=steps,
        coords_of={"time": timeline.labels, "state": model.names},
    )


def _derivatives_of(path: Callable[..., Any], expansion: Expansion, order: int) -> Array:
    signature = Signature.of(path, "path", (), has_state=True)
    name = signature.names[0] if signature.names else "t"
    traced = Traced(path, "path", signature, {name: ()}, signature.defaults)
    state = traced(expansion.scope, {**signature.defaults, name: expansion.t}).reshape(-1)
    if state.size != expansion.dim:
        raise ValueError(f"path returned shape {traced.shape}, but must return {expansion.dim} numbers, one a state.")
    motion = expansion.generalised(state, expansion.x[None], order + 1, exact=True)
    return expansion.evaluate(None, lambda _: motion, np.zeros((1, state.size)), motion.shape, "A derivative of path")


def _whitened(expansion: Expansion, coords: Symbolic, exact: bool) -> Symbolic:
    """The independent unit noises that would give these coordinates."""
    scope, order, kernel = expansion.scope, len(coords) - 1, expansion.kernel("The Lagrangian")
    if not expansion.noise_root().any(axis=0).all():
        raise ValueError(
            "The Lagrangian needs noise in every direction, but the noise's cov is singular. "
            "Give the states that have none a small variance."
        )
    in_time = kernel.root(order, expansion.time)
    if np.triu(in_time, 1).any() or not np.diagonal(in_time).all():
        raise ValueError(
            f"The first {order} derivatives of noise with the kernel {kernel!r} are dependent. Lower the order."
        )
    unit = scope.variable(expansion.dim)
    across = scope.jacobian(expansion.call("noise", draws=unit), unit)
    errors = coords[1:] - expansion.generalised(expansion.call("drift"), coords, order, exact)
    return _solve_lower(across, _solve_lower(scope.lift(in_time), errors).T).reshape(-1)


def _solve_lower(matrix: Symbolic, right: Symbolic) -> Symbolic:
    solved = right.copy()
    for i in range(len(matrix)):
        for j in np.flatnonzero(matrix.ids[i, :i]):
            solved[i] = solved[i] - matrix[i, int(j)] * solved[int(j)]
        solved[i] = solved[i] / matrix[i, i]
    return solved


def _lagrangian(expansion: Expansion, coords: Symbolic, exact: bool) -> Symbolic:
    noises = _whitened(expansion, coords, exact)
    return 0.5 * (noises * noises).sum()


def _gradient(expansion: Expansion, coords: Symbolic, exact: bool) -> Symbolic:
    return expansion.scope.jacobian(_lagrangian(expansion, coords, exact), coords)
