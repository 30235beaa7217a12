"""Minimises a negative log posterior that may be badly scaled, slightly noisy, and infinite in places.

Every step is measured in each parameter's own standard error, which is found by probing, so scales do not matter.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Array

_ROUNDS = 12
Cost = Callable[[Array], float]


@dataclass
class Minimum:
    """`hessian` is in units of `scales`. Flat entries are those along which the cost alone barely changes."""

    point: Array
    value: float
    scales: Array
    flat: Any
    hessian: Array
    resolution: float
    """The smallest curvature that can be told from none."""
    converged: bool


class Search:
    """`logarithmic` marks the entries that are logs, for which a step of 1 is large whatever their size."""

    def __init__(self, cost: Cost, start: Array, logarithmic: Any) -> None:
        self._cost, self._logarithmic = cost, logarithmic
        self.point, self.value = start.copy(), cost(start)
        self._scales = np.where(logarithmic, 0.3, np.where(start != 0, 0.1 * np.abs(start), 1e-2))
        self._widest = np.where(logarithmic, 4.0, 1e9 * self._scales)
        self._flat, self._noise = np.zeros(len(start), bool), 0.0

    def run(self) -> Minimum:
        for _ in range(_ROUNDS):
            self._scan()
            self._rescale()
            self._descend()
            self._rescale()
            minimum = self._polish()
            if minimum.converged and not self._scan():
                return minimum
        minimum = self._polish()
        minimum.converged = False
        return minimum

    @property
    def _step(self) -> float:
        """Of finite differences, in standard errors: as small as the noise allows."""
        return float(np.clip(10 * math.sqrt(self._noise), 2e-3, 1.5))

    def _at(self, shift: Array) -> float:
        return self._cost(self.point + shift * self._scales)

    def _take(self, point: Array, value: float) -> None:
        if value < self.value:
            self.point, self.value = point, value

    def _scan(self) -> bool:
        """Strides along each logarithm. A variance that is far too small lies on a plateau, where gradients stall."""
        before, slack = self.value, 1e-2 + 3 * self._noise
        for k, sign in itertools.product(np.flatnonzero(self._logarithmic), (1, -1)):
            reached, stride = self.point, sign * 2 * np.eye(len(self.point))[k]
            for _ in range(16):
                value = self._cost(reached + stride)
                if value <= self.value + slack:
                    reached = reached + stride
                    if value < self.value - slack:
                        self._take(reached, value)
                elif abs(stride[k]) > 0.25:  # the best value may lie between the plateau and the wall
                    stride = stride / 2
                else:
                    break
        return self.value < before

    def _rescale(self) -> None:
        for k, axis in enumerate(np.eye(len(self.point))):
            for _ in range(30):
                rises = self._at(axis) - self.value, self._at(-axis) - self.value
                bend = abs(sum(rises))
                self._flat[k] = self._scales[k] >= self._widest[k] and abs(min(rises)) < 0.02 + 3 * self._noise
                if 0.3 < bend < 3 or (bend < 3 and self._scales[k] >= self._widest[k]):
                    break
                change = np.clip(bend**-0.5 if bend > 0 else 30, 0.1, 30)
                self._scales[k] = min(self._scales[k] * change, self._widest[k])
        # What a polynomial cannot fit along a short line is noise, from random numbers or from adaptive steps.
        offsets = np.linspace(-0.01, 0.01, 7)
        line = np.array([self._at(offset * ~self._flat) - self.value for offset in offsets])
        if np.isfinite(line).all():
            self._noise = float(np.std(line - np.polyval(np.polyfit(offsets, line, 3), offsets), ddof=4))

    def _differences(self, centre: Array, value: float) -> tuple[Array, Array]:
        """The rises on either side along each axis. Where the filter breaks down on one side, the other serves."""
        steps = self._step * np.eye(len(centre))
        up, down = (np.array([self._at(centre + sign * step) - value for step in steps]) for sign in (1, -1))
        up, down = np.where(np.isfinite(up), up, -down), np.where(np.isfinite(down), down, -up)
        return np.nan_to_num(up, posinf=0, neginf=0), np.nan_to_num(down, posinf=0, neginf=0)

    def _descend(self) -> None:
        from scipy.optimize import minimize

        # A line search cannot interpolate an infinity, so breakdowns look like a high plain.
        plain = self.value + 10 + abs(self.value)

        def with_gradient(shift: Array) -> tuple[float, Array]:
            if not (value := self._at(shift)) < plain:
                return plain, np.zeros_like(shift)
            up, down = self._differences(shift, value)
            return value, (up - down) / (2 * self._step)

        options = {
            "gtol": 1e-2 + 3 * self._noise / self._step,
            "maxiter": 30 + 5 * len(self.point),
            "maxls": 10,
            "ftol": 0,
        }
        found = minimize(with_gradient, np.zeros_like(self.point), jac=True, method="L-BFGS-B", options=options)
        self._take(self.point + found.x * self._scales, self._at(found.x))

    def _polish(self) -> Minimum:
        """Newton steps on the finite-difference Hessian, in the directions that it resolves."""
        size, step = len(self.point), self._step
        resolution, axes = max(1e-4, 4 * self._noise / step**2), step * np.eye(size)
        for _ in range(3):
            up, down = self._differences(np.zeros(size), self.value)
            hessian = np.diag(up + down)
            for i, j in itertools.combinations(range(size), 2):
                both = self._at(axes[i] + axes[j]) + self._at(-axes[i] - axes[j]) - 2 * self.value
                hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2 if math.isfinite(both) else 0
            hessian *= np.outer(~self._flat, ~self._flat) / step**2
            values, vectors = np.linalg.eigh(hessian)
            slopes = vectors.T @ ((up - down) / (2 * step) * ~self._flat)
            newton = -slopes / np.maximum(np.abs(values), 10 * resolution)
            gain = -slopes @ newton / 2
            for share in (1, 0.25, 0.05):
                shift = share * vectors @ newton
                if (value := self._at(shift)) < self.value:
                    self._take(self.point + shift * self._scales, value)
                    break
            if gain < 1e-7 + self._noise:
                break
        converged = bool(gain < 1e-2 + 3 * self._noise and values[0] > -100 * resolution)
        return Minimum(self.point, self.value, self._scales.copy(), self._flat.copy(), hessian, resolution, converged)
