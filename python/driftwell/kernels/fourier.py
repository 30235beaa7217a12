"""A non-stationary noise: the random Fourier series of the paper's Example 4.1.1."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .._support import checks
from .._support.checks import Array
from .base import Kernel


@dataclass(frozen=True, eq=False)
class FourierSeries(Kernel):
    """`w(t) = sum_i sqrt(weights[i]) xi_i cos(frequencies[i] t)`, with independent standard normal `xi_i`.

    It can be simulated, expanded and analysed, but not filtered. Call it as `kernel(h, t)` for `E[w(t) w(t + h)]`.

    Attributes:
        frequencies: Angular frequencies, zero or more.
        weights: Each term's share of the variance at `t = 0`, which is 1. They are equal by default, and then
            `Coloured(len(frequencies), kernel)` is the paper's example.
    """

    frequencies: Any
    weights: Any = None
    stationary = False

    def __post_init__(self) -> None:
        frequencies = np.atleast_1d(checks.real_array(self.frequencies, "frequencies"))
        if frequencies.ndim != 1 or not frequencies.size or (frequencies < 0).any():
            raise ValueError(f"frequencies must be a list of numbers, zero or more, but got {self.frequencies!r:.60}.")
        weights = checks.per_component(1.0 if self.weights is None else self.weights, "weights", len(frequencies))
        if (weights < 0).any() or not weights.any():
            raise ValueError(f"weights are variances: none may be negative, nor all zero, but got {weights!r:.60}.")
        object.__setattr__(self, "frequencies", checks.frozen(frequencies))
        object.__setattr__(self, "weights", checks.frozen(weights / weights.sum()))

    @property
    def time_scale(self) -> float:
        return 1 / float(self.frequencies.max() or 1)

    def __call__(self, h: Any, t: float = 0.0) -> Array:
        return self.autocovariance(1, h, t)[..., 0, 0][()]

    def intensity(self) -> NoReturn:
        raise ValueError("A FourierSeries is not stationary, so it has no intensity. Use a stationary kernel.")

    def markov(self, order: int = 4) -> NoReturn:
        raise ValueError("A FourierSeries is not stationary, so it has no Markov form. Use a stationary kernel.")

    def _scaled(self, count: int, lag: Array, t: float) -> Array:
        def terms(time: Any) -> Array:
            turned = np.exp(1j * np.multiply.outer(time, self.frequencies))[..., None, :]
            k = np.arange(count)[:, None]
            return (turned * np.array([1, 1j, -1, -1j])[k % 4]).real * (self.frequencies * self.time_scale) ** k

        return (terms(t) * self.weights) @ terms(t + lag).mT
