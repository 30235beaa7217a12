"""The results of the calls on densities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._support.checks import Array
from .._support.pickling import Deferred
from ..data.layout import marginal
from .base import Result


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OnGrid(Result):
    """A density `p` at the cell centres of `grid`, axis k being state k, with its `mean` and `cov`.

    With absorbing walls, the moments are those of the survivors. On a periodic axis they are circular. A sweep adds a
    first axis to every array.
    """

    p: Array
    mean: Array
    cov: Array
    grid: Any
    _settings: Any

    @property
    def std(self) -> Array:
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    def marginal(self, axis: int | str | tuple[int | str, ...]) -> Array:
        """The density of one state, or of several in the order given, by number or by name."""
        return marginal(self, axis)

    def current(self) -> Array:
        """The probability current `drift p - div(D p)` at the cell centres, with the shape of `p` and then `dim`."""
        return self._from_each("current").reshape(*self.p.shape, self.grid.dim)

    def _from_each(self, quantity: str) -> Array:
        """What each swept value's setting makes of its density."""
        found = [getattr(own, quantity)(p) for own, p in zip(self._settings, self.p if self.leading else [self.p])]
        return np.array(found) if self.leading else found[0]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Stationary(OnGrid):
    """What `stationary` returns.

    Attributes:
        growth_rate: The mean fitness, less the rate of absorption.
        spatial_error: An estimate of the grid's error: in L1 for `p`, and relative for the rate of absorption.
    """

    axes: ClassVar = {
        "mean": ("state",),
        "std": ("state",),
        "cov": ("state", "state2"),
        "growth_rate": (),
        "spatial_error": (),
    }

    growth_rate: Any
    spatial_error: Any


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evolution(OnGrid):
    """What `evolve` returns. Every array has time on its first axis.

    Attributes:
        mass: The integral of `p`.
        log_growth: The integral over time of the mean fitness.
        lost: The mass absorbed so far by each wall, `(times, dim, 2)`, the lower wall first.
        loss_rate: Its rate, which is the density of the time of first passage through that wall.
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
    steps: int
    implicit_steps: int
    _errors: Deferred[Array]

    @property
    def spatial_error(self) -> Array:
        """The grid's estimated error: in L1 for `p`, and for `lost` and `loss_rate` beside their largest values."""
        return self._errors.value

    def fitness(self) -> Array:
        """The growth rate of each trait, `a(x) = E_z f(x, z, t)`, with the shape of `p`."""
        return self._from_each("growth_rates")

    def energy(self) -> Array:
        """What selection runs down, by the steepest path in the Fisher-Rao metric, `(times,)`.

        It is `-E[f(x, z)] / 2` for a symmetric fitness, and `-E[f(x)]` for a local one.
        """
        return -self._average(self.fitness()) / (2 if self._settings[0].is_frequency_dependent else 1)

    def dissipation(self) -> Array:
        """The variance of `a(x)`, `(times,)`: the rate at which selection lowers the energy."""
        rates = self.fitness()
        return self._average((rates - self._average(rates)[..., *[None] * self.grid.dim]) ** 2)

    def velocity(self) -> Array:
        """The gradient field that moves mass as selection does, `-div(v p) = (a - E[a]) p`, shaped as `current()`."""
        return self._from_each("velocity")

    def _average(self, values: Array) -> Array:
        return np.average(np.where(self.p > 0, values, 0), tuple(range(-self.grid.dim, 0)), self.p)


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
