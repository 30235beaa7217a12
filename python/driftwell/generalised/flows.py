"""A model's functions in generalised coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._tracing import Symbolic
from ..model import Model
from ._expansion import Expansion, checked_coords, is_exact


def flow(
    model: Model,
    coords: Any,
    *,
    flow: str = "exact",
    of: str = "drift",
    t: float = 0.0,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    causes: Mapping[str, Any] | None = None,
) -> Array:
    """The time derivatives of the drift, or of the outputs, along a path with the derivatives `coords`.

    Args:
        model: The model.
        coords: Shape `(..., order + 1, dim)`.
        flow: `"exact"` (1.9), or `"local"` (1.10), which drops the function's second and higher derivatives.
        of: `"drift"` or `"observe"`.
        t: The time.
        params: Other values of the model's parameters.
        inputs: A constant value for each input, and for any cause.
        causes: For each other cause, its value and derivatives, shape `(..., derivatives, components)`.

    Returns:
        Shape `(..., order, dim)` for the drift, and `(..., order + 1, obs)` for the outputs.
    """
    return _lifted(Expansion.at(model, t, params, inputs, True), coords, causes, flow, of, jacobian=False)


def flow_jacobian(
    model: Model,
    coords: Any,
    *,
    flow: str = "exact",
    of: str = "drift",
    t: float = 0.0,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    causes: Mapping[str, Any] | None = None,
) -> Array:
    """The derivative of `flow` in `coords`, which adds the axes `(order + 1, dim)`. It takes the same arguments.

    For `flow="local"` it is (3.28): the function's own Jacobian at every order, and nothing between orders.
    """
    return _lifted(Expansion.at(model, t, params, inputs, True), coords, causes, flow, of, jacobian=True)


def _lifted(expansion: Expansion, coords: Any, causes: Any, flow: str, of: str, jacobian: bool) -> Array:
    of_drift, dim = checks.one_of(of, "of", ("drift", "observe")) == "drift", expansion.model.dim
    values, exact = checked_coords(coords, dim, 1 + of_drift), is_exact(flow)
    count, size = values.shape[-2] - of_drift, dim if of_drift else expansion.equations.functions[of].results
    if not size:
        raise ValueError("The model has no outputs. Give it observe or obs_noise.")
    shape = count, size, *values.shape[-2:] * jacobian
    if causes is not None or expansion.dim > dim:
        moving = expansion.cause_coords({} if causes is None else causes, values.shape[:-2], values.shape[-2])
        values = np.concatenate([values, moving], axis=-1)

    def build(symbols: Symbolic) -> Symbolic:
        given = expansion.call(of)[:size], symbols, count, exact
        return expansion.generalised_jacobian(*given)[..., :dim] if jacobian else expansion.generalised(*given)

    return expansion.evaluate((of, exact, jacobian), build, values, shape, "The generalised flow")
