"""The built-in stationary kernels. Each width is a number, or a function of the model's parameters."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from . import _markov
from ._markov import Markov
from .base import Stretched

_LARGEST_NU = 20.5


@dataclass(frozen=True)
class Gaussian(Stretched):
    """`exp(-h^2 / (4 sigma^2))`: white noise convolved with a Gaussian of width `sigma`."""

    sigma: Any
    _width_name = "sigma"
    most_markov_states = 40

    @property
    def time_scale(self) -> float:
        return math.sqrt(2) * self._width

    def intensity(self) -> float:
        return 2 * math.sqrt(math.pi) * self._width

    def _slopes(self, h: Array, count: int) -> Array:
        h = np.clip(h, -40, 40)
        slopes = [np.exp(-h * h / 2)]
        for n in range(1, count):  # Hermite's recurrence
            slopes.append(-h * slopes[-1] - (n - 1) * slopes[max(n - 2, 0)])
        return np.stack(slopes, axis=-1)

    def _unit_markov(self, order: int) -> Markov:
        return _gaussian_markov(order)


@functools.cache
def _gaussian_markov(order: int) -> Markov:
    """Truncates the Taylor series of the spectrum's reciprocal, then stretches time to restore the intensity."""
    powers = np.arange(order + 1)
    log_factors = -np.cumsum(np.log(np.maximum(2 * powers, 1)))

    def log_spectrum(omega: Array) -> Any:
        return -np.logaddexp.reduce(2 * np.log(np.abs(omega))[:, None] * powers + log_factors, axis=1)

    F, Q, P, c = _markov.all_pole_spectrum(log_spectrum, order)
    stretch = math.sqrt(2 * math.pi) / (-2 * c @ np.linalg.solve(F, c))
    return F / stretch, Q / stretch, P, c


@dataclass(frozen=True)
class Cauchy(Stretched):
    """`1 / (1 + (h / scale)^2)`: smooth noise with a long memory."""

    scale: Any

    @property
    def time_scale(self) -> float:
        return self._width

    @property
    def radius(self) -> float:
        return self._width

    def intensity(self) -> float:
        return math.pi * self._width

    def _slopes(self, h: Array, count: int) -> Array:
        pole = 1 / (1 + 1j * h)
        slopes = [pole]
        for n in range(1, count):
            slopes.append(-1j * n * pole * slopes[-1])
        return np.stack(slopes, axis=-1).real

    def _unit_markov(self, order: int) -> Markov:
        return _cauchy_markov(order)


@functools.cache
def _cauchy_markov(order: int) -> Markov:
    return _markov.fitted(Cauchy(1.0), order)


@dataclass(frozen=True)
class Matern(Stretched):
    """A polynomial in `r = sqrt(2 nu) |h| / scale` times `exp(-r)`. The noise has `nu - 1/2` derivatives.

    Attributes:
        nu: 0.5, 1.5, 2.5 and so on. 1.5 gives `(1 + r) exp(-r)`, and 2.5 gives `(1 + r + r^2 / 3) exp(-r)`.
        scale: The width.
    """

    nu: float
    scale: Any

    def __post_init__(self) -> None:
        nu = checks.real_number(self.nu, "nu")
        if nu % 1 != 0.5 or not 0 < nu <= _LARGEST_NU:
            raise ValueError(
                f"nu must be a half-integer from 0.5 to {_LARGEST_NU}, such as 1.5 or 2.5, but is {nu:g}. "
                "The limit of large nu is Gaussian(scale / sqrt(2))."
            )
        object.__setattr__(self, "nu", nu)
        super().__post_init__()

    @property
    def derivatives(self) -> int:
        return int(self.nu)

    @property
    def is_markov(self) -> bool:
        return True

    @property
    def time_scale(self) -> float:
        return self._width

    def intensity(self) -> float:
        return self._width * math.sqrt(2 * math.pi / self.nu) * math.gamma(self.nu + 0.5) / math.gamma(self.nu)

    def _slopes(self, h: Array, count: int) -> Array:
        rate = math.sqrt(2 * self.nu)
        r = np.minimum(rate * np.abs(h), 1e3)[..., None]
        polynomials = np.polynomial.polynomial.polyval(r, _matern_polynomials(self.derivatives, count), tensor=False)
        return polynomials * np.exp(-r) * np.where(h < 0, -rate, rate)[..., None] ** np.arange(count)

    def _unit_markov(self, order: int) -> Markov:
        return _matern_markov(self.derivatives)


@functools.cache
def _matern_polynomials(p: int, count: int) -> Array:
    """Column n times exp(-r) is the nth derivative in r. Whole numbers keep the zeros of the odd ones exact."""
    terms = [math.comb(p, k) * 2**k * math.factorial(2 * p - k) for k in range(p + 1)]
    columns = []
    for _ in range(count):
        columns.append([term / math.factorial(2 * p) for term in terms])
        terms = [(k + 1) * following - term for k, (term, following) in enumerate(zip(terms, [*terms[1:], 0]))]
    return np.array(columns).T


@functools.cache
def _matern_markov(p: int) -> Markov:
    F, Q, P, c = _markov.all_pole([math.comb(p + 1, k) for k in range(p + 2)])
    return F * math.sqrt(2 * p + 1), Q * math.sqrt(2 * p + 1), P, c


@dataclass(frozen=True)
class Exponential(Matern):
    """`exp(-|h| / scale)`: Ornstein-Uhlenbeck noise, which is continuous but has no derivative."""

    nu: float = field(default=0.5, init=False, repr=False)
    scale: Any
