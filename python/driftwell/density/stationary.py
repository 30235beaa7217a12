"""The density that the dynamics settle to, as the solution of a linear system or an eigenproblem."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._support import checks
from ..data.timeline import Signal, Timeline
from ..errors import warn_of
from ..model import Model
from ..results.density import Stationary
from .balance import Balance
from .diagnostics import grid_error, grid_warnings
from .grid import Grid
from .roughness import drift_error, may_hide
from .setting import Setting


def stationary(
    model: Model,
    grid: Grid,
    *,
    fitness: Callable[..., Any] | None = None,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Stationary:
    """Solves for the density that `evolve` settles to, and the rate at which its mass then grows.

    With absorbing walls it is the density of the survivors, and the rate is negative.

    Args:
        model: Its drift and white noise are the mutation. Neither they nor the fitness may depend on time.
        grid: The cells and the walls.
        fitness: `f(x)` or `f(x, z)`. Of several equilibria, this finds the one that a flat start reaches.
        params: Values of parameters, for this call.
        inputs: One constant value for each known input.
    """
    checks.instance_of(model, "model", Model)
    model = model.for_call(params, fitness=fitness)
    constants = {name: Signal([0], [value]) for name, value in model.given_inputs(inputs).items()}
    setting = Setting.of(model, grid, Timeline.of([0], constants), "stationary")
    for role in ("drift", "noise", "fitness"):
        if role in setting.equations.functions and setting.equations.functions[role].uses("time"):
            raise ValueError(f"The {role} depends on time, so no density is stationary. Use dw.evolve.")
    if not setting.equations.functions["noise"].uses("draws"):
        raise ValueError("stationary needs noise: without it, the density settles on points or curves. Use dw.evolve.")

    balance = Balance(setting)
    masses, warnings = balance.solve()
    rate = float(balance.change(masses).sum())
    masses, mean, cov, edges, found = balance.stepper.describe(masses.reshape(grid.shape))
    unresolved, error_rate, healing_rate = found.reshape(-1, 3).T
    p, cov = masses / grid.cell_volume, cov.reshape(grid.dim, grid.dim)
    # Along an axis with no noise of its own, errors are mixed away by the others.
    stepping = error_rate / np.maximum(healing_rate, healing_rate.mean() + 1e-300)
    error = grid_error(grid, p[None], stepping[None], unresolved[None], np.ones(1))[0]
    if may_hide(setting):
        error += drift_error(setting, balance.stepper, p[None])
    warn_of(
        [*warnings, *grid_warnings(grid, error, edges.reshape(1, -1, 2), mean[None], np.sqrt(cov.diagonal())[None])]
    )
    return Stationary(
        p=p,
        mean=mean,
        cov=cov,
        growth_rate=rate if fitness is not None or grid.absorbs else 0.0,
        spatial_error=float(error.sum()),
        grid=grid,
        _setting=setting,
        coords_of={"state": model.names},
    )
