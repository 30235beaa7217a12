"""Bayes' rule as selection: the path from a prior to a posterior."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
lazy from scipy.ndimage import map_coordinates

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..model import Model
from ..results.density import Tempering
from .evolve import evolve
from .geometry import velocity_field
from .grid import Grid, require_fixed

_ARC = 0.15
"""The Fisher-Rao length of one step of the transport."""


def temper(
    prior: Any,
    log_likelihood: Callable[..., Any],
    grid: Grid,
    *,
    times: Any = None,
    params: Mapping[str, Any] | None = None,
) -> Tempering:
    """Moves from a prior to its posterior along `p_t ~ prior * likelihood^t`, the replicator equation's path.

    Args:
        prior: A `Gaussian`, `Samples` or a `Density`.
        log_likelihood: A function of the state. It may be minus infinity.
        grid: The cells.
        times: The powers to save, rising from 0 to 1. By default, eleven even ones.
        params: Values of the log-likelihood's parameters.
    """
    require_fixed(grid, "temper")
    if not callable(log_likelihood):
        raise TypeError(f"log_likelihood must be a function of the state, but got {log_likelihood!r:.60}.")
    powers = np.linspace(0, 1, 11) if times is None else checks.real_array(times, "times")
    if powers.ndim != 1 or powers.size < 2 or (powers[0], powers[-1]) != (0, 1):
        raise ValueError(f"times must rise from 0, the prior, to 1, the posterior, but got {powers!r:.60}.")
    model = Model(dim=grid.dim, bounds=(grid.lower, grid.upper)).for_call(params, fitness=log_likelihood)
    if model.smooth_equations({}).functions["fitness"].uses("time", "data"):
        raise ValueError("log_likelihood must depend on the state alone, not on t or z. Use dw.evolve with a fitness.")
    path = evolve(model, prior, powers, grid)
    transport = _Transport(grid, path.p[0], path._settings[0].growth_rates(path.p[:1])[0])
    return Tempering(**{field.name: getattr(path, field.name) for field in fields(path)}, _transport=transport)


@dataclass(frozen=True)
class _Transport:
    grid: Grid
    prior: Array
    log_likelihood: Array

    def __call__(self, samples: Any) -> Array:
        given = checks.real_array(samples, "samples")
        grid = self.grid
        if given.shape[1:] != (grid.dim,) and (given.ndim, grid.dim) != (1, 1):
            raise ValueError(f"samples has shape {given.shape}. Give an array of shape (count, {grid.dim}).")
        times = [0.0]
        while times[-1] < 1:
            times.append(min(times[-1] + _ARC / max(self._speed(times[-1]), 1), 1))
        field = functools.lru_cache(1)(lambda t: velocity_field(grid, *self._log_density(t)))
        x = core.follow(lambda at: self._at(field(at[0]), at[1].reshape(-1, grid.dim)), given, np.array(times))
        x = x.reshape(-1, grid.dim)
        wrapped = grid.lower + (x - grid.lower) % (grid.upper - grid.lower)
        return np.where([grid.is_periodic(k) for k in range(grid.dim)], wrapped, x).reshape(given.shape)

    def _log_density(self, t: float) -> tuple[Array, Array]:
        """Up to a constant, and its rate of change."""
        growth = self.log_likelihood
        if not np.isfinite(growth[self.prior > 0]).all():
            raise ValueError("The likelihood is zero where the prior is not, and no smooth flow can empty a region.")
        growth = np.where(self.prior > 0, growth, 0)
        with np.errstate(divide="ignore"):
            return np.log(self.prior) + t * growth, growth

    def _speed(self, t: float) -> float:
        """Of the path, in the Fisher-Rao metric."""
        log_p, growth = self._log_density(t)
        weights = np.exp(log_p - log_p.max())
        variance = np.average((growth - np.average(growth, weights=weights)) ** 2, weights=weights)
        return float(np.sqrt(variance))

    def _at(self, field: Array, x: Array) -> Array:
        grid = self.grid
        cells = ((x - grid.lower) / grid.spacing - 0.5).T
        cells = [c if grid.is_periodic(k) else np.clip(c, 0, grid.shape[k] - 1) for k, c in enumerate(cells)]
        return np.stack([map_coordinates(field[..., k], cells, order=1, mode="grid-wrap") for k in range(grid.dim)], -1)
