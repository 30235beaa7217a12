"""The zeros of a vector field, wherever they lie and whatever the units."""

from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from .._tracing import AFFINE, Scope
from ..model.equations import Equations

DECADES = 6
"""To either side of 1, over which anything is sought."""
_STARTS_AN_AXIS, _NEWTON_STEPS, _MOST_ZEROS = 2000, 60, 2000


def zeros_of(equations: Equations, field: Any, inputs: Array) -> tuple[Array, Array, Any]:
    """Those within the bounds, with the field's Jacobian at each and whether it is stable.

    Newton's method starts at distances of every size: first from the origin, and then from among what that found.
    """
    dim, (lower, upper), scope = equations.dim, equations.bounds, Scope()
    arguments = scope.arguments(field)
    values = scope.call(field, **arguments)
    tape = core.Tape(scope.function(scope.join(values, scope.jacobian(values, arguments["state"])), **arguments))
    is_affine = scope.graph.dependence(values.ids, arguments["state"].ids) <= AFFINE
    rng, count = np.random.default_rng(0), 1 if is_affine else _STARTS_AN_AXIS * dim
    known = {"params": equations.params} | ({"inputs": inputs} if len(inputs) else {})

    def newton(centre: Array) -> Array:
        """Rows of a zero and then the Jacobian."""
        x = centre + 10.0 ** rng.uniform(-DECADES, DECADES, (count, 1)) * rng.standard_normal((count, dim))
        x, found = (
            np.where(x < lower, 2 * lower - x, np.where(x > upper, 2 * upper - x, x)),
            [np.empty((0, dim + dim**2))],
        )
        x = np.where(np.isfinite(upper - lower), lower + (upper - lower) * rng.random(x.shape), x)
        for _ in range(_NEWTON_STEPS):
            tape.fill(terms := np.empty((len(x), dim + dim**2)), 1, state=x, **known)
            is_sound = np.isfinite(terms).all(axis=1) & (
                np.abs(np.linalg.det(terms[:, dim:].reshape(-1, dim, dim))) > 1e-300
            )
            x, terms = x[is_sound], terms[is_sound]
            steps = np.linalg.solve(terms[:, dim:].reshape(-1, dim, dim), terms[:, :dim, None])[..., 0]
            is_zero = (np.abs(steps) <= 1e-9 * np.abs(x) + 1e-15).all(axis=1)
            found.append(np.hstack([x, terms[:, dim:]])[is_zero & ((lower <= x) & (x <= upper)).all(axis=1)])
            if not len(x := (x - steps)[~is_zero]):
                break
        return np.vstack(found)

    with np.errstate(all="ignore"):
        rows = newton(np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0)))
        if len(rows) and not is_affine:
            rows = np.vstack([rows, newton(np.median(rows[:, :dim], axis=0))])
    rows = rows[np.unique(rows[:, :dim].astype(np.float32).round(12), axis=0, return_index=True)[1]]
    rows = rows[np.argsort(np.abs(rows[:, :dim]).sum(axis=1))[:_MOST_ZEROS]]
    slopes = rows[:, dim:].reshape(-1, dim, dim)
    return rows[:, :dim], slopes, (np.linalg.eigvals(slopes).real < 0).all(axis=1)
