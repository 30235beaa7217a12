"""The stationary density of a model in detailed balance, which weighs wells however high the barrier between them.

With no current, the gradient of log p is the force `inv(D) (a - div D)`. So if that force has no curl, the log density
is its integral along any path.
"""

from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from .._tracing import SMOOTH, Scope
from ..model.equations import Equations
from .grid import Grid

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_MOST_MISMATCH = 1e-5
"""Between the integrals along two paths."""


def in_detailed_balance(equations: Equations, grid: Grid, inputs: Array) -> Array | None:
    """The cells' masses, or None if the model has a current, or a noise that is singular or not smooth."""
    if max(equations.dependences("noise")) > SMOOTH:
        return None
    terms, dim = equations.cached("force", lambda: _drift_and_diffusion(equations)), grid.dim
    rises = np.zeros((dim, *grid.shape))
    """From each cell to the next along an axis."""
    for k, h in enumerate(grid.spacing):
        inner = (slice(None),) * k + (slice(None if grid.is_periodic(k) else -1),)
        for node, weight in zip(_NODES, _WEIGHTS):
            points = grid.points[inner] + np.eye(dim)[k] * h * (1 + node) / 2
            found = terms(state=points.reshape(-1, dim), inputs=inputs, params=equations.params)
            diffusion = found[:, dim:].reshape(-1, dim, dim)
            if not (np.linalg.det(diffusion) > 1e-12 * diffusion.diagonal(axis1=1, axis2=2).prod(axis=1)).all():
                return None
            rises[k][inner] += (
                h * weight / 2 * np.linalg.solve(diffusion, found[:, :dim, None])[:, k].reshape(points.shape[:-1])
            )

    logs = np.zeros(grid.shape)
    for k in range(dim):
        first = rises[k][(slice(None),) * (k + 1) + (slice(1),) * (dim - k - 1)]
        logs += first.cumsum(axis=k) - first
    for k in range(dim):
        mismatch = (np.roll(logs, -1, k) - logs - rises[k]).take(range(grid.shape[k] - (not grid.is_periodic(k))), k)
        if not np.abs(mismatch.cumsum(axis=k)).max() < _MOST_MISMATCH + 1e-13 * np.abs(logs).max():
            return None
    masses = np.exp(logs - logs.max()).ravel()
    return masses / masses.sum()


def _drift_and_diffusion(equations: Equations) -> Any:
    """The function that gives `a - div D`, and then D."""
    scope, dim = Scope(), equations.dim
    function = core.drift_and_diffusion(equations.system)
    arguments = scope.arguments(function)
    values = scope.call(function, **arguments)
    slopes = scope.jacobian(values[dim:], arguments["state"]).reshape(dim, dim, dim)
    divergence = sum(slopes[:, m, m] for m in range(dim))
    return scope.function(scope.join(values[:dim] - divergence, values[dim:]), **arguments)
