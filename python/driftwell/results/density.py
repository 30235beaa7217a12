"""The results of the calls on densities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._support.checks import Array
from ..data.layout import marginal
from .base import Result


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OnGrid(Result):
    """A density `p` at the cell centres of `grid`, axis k being state k, with its `mean` and `cov`.

    With absorbing walls, the moments are those of the survivors.
    """

    p: Array
    mean: Array
    cov: Array
    grid: Any
    _setting: Any

    @property
    def std(self) -> Array:
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    def marginal(self, axis: int | str | tuple[int | str, ...]) -> Array:
        """The density of one state, or of several in the order given, by number or by name."""
        return marginal(self, axis)

    def current(self) -> Array:
        """The probability current `drift p - div(D p)` at the cell centres, with the shape of `p` and then `dim`."""
        return self._setting.current(self.p.reshape(-1, *self.grid.shape)).reshape(*self.p.shape, self.grid.dim)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Stationary(OnGrid):
    """What `stationary` returns.

    Attributes:
        growth_rate: The mean fitness, less the rate of absorption.
        spatial_error: An estimate of the L1 error from the grid's spacing.
    """

    axes: ClassVar = {"mean": ("state",), "std": ("state",), "cov": ("state", "state2"), "growth_rate": ()}

    growth_rate: float
    spatial_error: float


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evolution(OnGrid):
    """What `evolve` returns. Every array has time on its first axis.

    Attributes:
        mass: The integral of `p`.
        log_growth: The integral over time of the mean fitness.
        lost: The mass absorbed so far by each wall, `(times, dim, 2)`, the lower wall first.
        loss_rate: Its rate, which is the density of the time of first passage through that wall.
        spatial_error: An estimate of the L1 error from the grid's spacing.
        steps: How many time steps were taken, and `implicit_steps` how many of them were implicit.
    """

    axes: ClassVar = {
        "mean": ("time", "state"),
        "std": ("time", "state"),
        "cov": ("time", "state", "state2"),
        **dict.fromkeys(("mass", "log_growth", "spatial_error"), ("time",)),
        **dict.fromkeys(("lost", "loss_rate"), ("time", "state", "side")),
    }

    t: Array
    mass: Array
    log_growth: Array
    lost: Array
    loss_rate: Array
    spatial_error: Array
    steps: int
    implicit_steps: int

    def fitness(self) -> Array:
        """The growth rate of each trait, `a(x) = E_z f(x, z, t)`, with the shape of `p`."""
        return self._setting.growth_rates(self.p)

    def energy(self) -> Array:
        """What selection runs down, by the steepest path in the Fisher-Rao metric, `(times,)`.

        It is `-E[f(x, z)] / 2` for a symmetric fitness, and `-E[f(x)]` for a local one.
        """
        return -self._average(self.fitness()) / (2 if self._setting.is_frequency_dependent else 1)

    def dissipation(self) -> Array:
        """The variance of `a(x)`, `(times,)`: the rate at which selection lowers the energy."""
        rates = self.fitness()
        return self._average((rates - self._average(rates).reshape(-1, *[1] * self.grid.dim)) ** 2)

    def velocity(self) -> Array:
        """The gradient field that moves mass as selection does, `-div(v p) = (a - E[a]) p`, shaped as `current()`."""
        return self._setting.velocity(self.p)

    def _average(self, values: Array) -> Array:
        return np.average(np.where(self.p > 0, values, 0), tuple(range(1, self.p.ndim)), self.p)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Tempering(Evolution):
    """What `temper` returns: the path from the prior, `p[0]`, to the posterior, `p[-1]`."""

    _transport: Callable[[Any], Array]

    @property
    def log_evidence(self) -> float:
        """The log of the likelihood's mean under the prior."""
        return float(self.log_growth[-1])

    def transport(self, samples: Any) -> Array:
        """Carries samples of the prior, `(count, dim)`, along `velocity` to samples of the posterior."""
        return self._transport(samples)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Shares(Result):
    """What `replicator` returns.

    Attributes:
        shares: Shape `(times, n)`.
        log_growth: The integral over time of the mean fitness.
    """

    axes: ClassVar = {"shares": ("time", "trait"), "log_growth": ("time",)}

    t: Array
    shares: Array
    log_growth: Array
