"""Correlations in time, for coloured noise."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _checks
from ._checks import Array


class Kernel:
    """The correlation of a noise with itself a time `h` later."""

    def functions(self) -> Iterator[Callable[..., Any]]:
        """The settings that are functions of the model's parameters."""
        raise NotImplementedError

    def resolved(self, value_of: Callable[[Callable[..., Any]], Any]) -> "Kernel":
        """A copy with each of `functions()` replaced by its value."""
        raise NotImplementedError

    def covariance(self, count: int) -> Array:
        """Of the first `count` derivatives, at unit variance."""
        raise NotImplementedError


@dataclass(frozen=True)
class Gaussian(Kernel):
    """`exp(-h^2 / (4 sigma^2))`: white noise convolved with a Gaussian of width `sigma`."""

    sigma: Any

    def __post_init__(self) -> None:
        if not callable(self.sigma):
            object.__setattr__(self, "sigma", _checks.positive(self.sigma, "sigma"))

    def __call__(self, h: Any) -> Array:
        return np.exp(-np.square(h) / (4 * self.sigma**2))

    def functions(self) -> Iterator[Callable[..., Any]]:
        return filter(callable, [self.sigma])

    def resolved(self, value_of: Callable[[Callable[..., Any]], Any]) -> "Gaussian":
        return replace(self, sigma=value_of(self.sigma)) if callable(self.sigma) else self

    def covariance(self, count: int) -> Array:
        moments = [math.prod(range(1, n, 2)) / (2 * self.sigma**2) ** (n // 2) * (n % 2 == 0) for n in range(2 * count)]
        return np.array([[(-1) ** (abs(i - j) // 2) * moments[i + j] for j in range(count)] for i in range(count)])
