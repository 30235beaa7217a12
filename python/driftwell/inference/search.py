"""Minimises a negative log posterior that may be badly scaled, slightly noisy, and infinite in places.

Every step is measured in each parameter's own standard error, which is found by probing, so scales do not matter.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.checks import Array

_ROUNDS = 12
_STRIDE = 2.0
"""Along a logarithm."""
_MOST_STRIDES, _LONGEST_PLATEAU = 400, 16
_QUIET = 1e-10
"""Noise below this is rounding, which no difference here can feel."""
_SETTLED = 1e-7
"""A gain in log posterior that is not worth another step."""
Cost = Callable[[Array], float]


def _line(count: int) -> tuple[Array, Array]:
    """Offsets, and orthonormal rows that take from values there what no cubic fits."""
    places = np.linspace(-1, 1, count)
    return 0.01 * places, np.linalg.svd(np.vander(places, 4))[0][:, 4:].T


_LINES = _line(5), _line(9)


def _first_finite(*values: float) -> float:
    return next(filter(math.isfinite, values), 0.0)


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
    noise: float
    converged: bool


class Search:
    """`logarithmic` marks the entries that are logs, for which a step of 1 is large whatever their size."""

    def __init__(self, cost: Cost, start: Array, logarithmic: Any) -> None:
        self._cost, self._logarithmic, self._axes = cost, logarithmic, np.eye(len(start))
        self.point, self.value = start.copy(), cost(start)
        self._scales = np.where(logarithmic, 0.3, np.where(start != 0, 0.1 * np.abs(start), 1e-2))
        self._widest = np.where(logarithmic, 4.0, 1e9 * self._scales)
        self._flat, self._noise = np.zeros(len(start), bool), 0.0

    def approach(self) -> Array:
        """A point near the minimum."""
        self._scan(self._logarithmic)
        self._rescale()
        self._descend()
        return self.point

    def run(self) -> Minimum:
        self._scan(self._logarithmic)
        for _ in range(_ROUNDS):
            self._rescale()
            self._descend()
            self._rescale()
            minimum = self._polish()
            # A logarithm is on no plateau if its standard error is small and the cost is a parabola that far.
            is_clear = (self._scales < 1) & (minimum.hessian.diagonal() > self._bend / 2) & minimum.converged
            if not self._scan(self._logarithmic & ~is_clear) and minimum.converged:
                return minimum
        minimum = self._polish()
        minimum.converged = False
        return minimum

    @property
    def _step(self) -> float:
        """Of central differences, in units of the scales: as small as the noise allows."""
        return min(max(10 * math.sqrt(self._noise), 2e-3), 1.5)

    @property
    def _bend(self) -> float:
        """The curvature along each axis that the scales aim at. With 1, each is a standard error."""
        return max(1.0, 10 * self._noise)

    def _at(self, shift: Array) -> float:
        return self._cost(self.point + shift * self._scales)

    def _take(self, point: Array, value: float) -> None:
        if value < self.value:
            self.point, self.value = point, value

    def _scan(self, entries: Any) -> bool:
        """Strides along logarithms. A variance that is far too small lies on a plateau, where gradients stall.

        They take turns, and rise before any falls, or the first would make up for the others and strand them there.
        """
        start = self.point
        for stride in (_STRIDE, -_STRIDE):
            walks = [self._walk(stride * axis) for axis in self._axes[entries & (self.point == start)]]
            list(itertools.zip_longest(*walks))
        return self.point is not start

    def _walk(self, stride: Array) -> Iterator[None]:
        """Pauses after each gain. The best value may lie between a plateau and a wall, so there the stride halves."""
        slack, ahead, halvings, levels = 1e-2 + 3 * self._noise, stride, 0, 0
        for count in range(_MOST_STRIDES):
            value = self._cost(point := self.point + ahead)
            if value < self.value - slack:
                self._take(point, value)
                ahead, levels = stride, 0
                yield
            elif value <= self.value + slack and levels < _LONGEST_PLATEAU:
                ahead, levels = ahead + stride, levels + 1
            elif halvings < 3 and (0 < levels < _LONGEST_PLATEAU or (count == 0 and self._is_level(-stride, slack))):
                stride, halvings, levels = stride / 2, halvings + 1, levels + 1
                ahead = ahead - stride
            else:
                return

    def _is_level(self, step: Array, slack: float) -> bool:
        return abs(self._cost(self.point + step) - self.value) <= slack

    def _rescale(self) -> None:
        """The noise shows only once the scales are about right, and the scales must then rise above it."""
        for _ in range(3):
            wanted = self._bend
            for k in range(len(self.point)):
                self._rescale_axis(k)
            self._measure_noise()
            if 0.5 < self._bend / wanted < 2:
                return

    def _rescale_axis(self, k: int) -> None:
        for _ in range(30):
            rises = self._at(self._axes[k]) - self.value, self._at(-self._axes[k]) - self.value
            bend = (abs(sum(rises)) - 5 * self._noise) / self._bend  # what chance cannot account for
            is_widest = self._scales[k] >= self._widest[k]
            self._flat[k] = is_widest and abs(min(rises)) < 0.02 + 3 * self._noise
            if bend < 3 and is_widest:
                return
            change = min(max(bend**-0.5, 0.1), 30) if bend > 0 else 10
            self._scales[k] = min(self._scales[k] * change, self._widest[k])
            if 0.1 < bend < 10 and self._scales[k] < self._widest[k]:
                return

    def _measure_noise(self) -> None:
        """What a cubic cannot fit along a short line is noise, from random numbers or from adaptive steps."""
        for offsets, residuals in _LINES:
            line = np.array([self._at(offset * ~self._flat) - self.value for offset in offsets])
            if np.isfinite(line).all():
                self._noise = math.hypot(*residuals @ line) / math.sqrt(len(residuals))
                if self._noise < _QUIET:
                    return

    def _rises(self, step: float) -> list[float]:
        return [self._at(step * axis) - self.value for axis in self._axes]

    def _differences(self) -> tuple[Array, Array]:
        """The rises on either side along each axis. Where the filter breaks down on one side, the other serves."""
        pairs = zip(self._rises(self._step), self._rises(-self._step))
        return tuple(np.array([(_first_finite(up, -down), _first_finite(down, -up)) for up, down in pairs]).T)

    def _gradient(self) -> Array:
        """Forward differences cost half as much, and will do where only rounding disturbs them."""
        if self._noise < 100 * _QUIET:
            step = max(2 * math.sqrt(self._noise), 1e-5)
            if math.isfinite(sum(rises := self._rises(step))):
                return np.array(rises) / step
        up, down = self._differences()
        return (up - down) / (2 * self._step)

    def _descend(self) -> None:
        """BFGS from the Hessian that the scales aim at, with Powell's damping."""
        inverse, gradient, promised, reach = self._axes / self._bend, self._gradient(), 0.0, 1.0
        for _ in range(30 + 5 * len(self.point)):
            direction = -inverse @ gradient
            slope, longest = float(gradient @ direction), np.abs(direction * self._scales * self._logarithmic).max()
            # Long steps for small and falling gains lead out on to a plateau, too far to come back from.
            if -slope < (min(promised, 1e-3) if longest > 0.5 else _SETTLED) + self._noise:
                return
            promised = -slope
            # The reach grows by degrees, so that a step does not leap into another valley.
            length = math.hypot(*direction)
            if not (share := self._backtrack(direction, slope, 1 / max(1, longest / _STRIDE, length / reach))):
                return
            reach = max(reach, 4 * share * length)
            shift, expected, before, gradient = share * direction, -share * gradient, gradient, self._gradient()
            change = gradient - before
            bend, expected_bend = float(shift @ change), float(shift @ expected)
            if bend < 0.2 * expected_bend:
                change += (0.2 * expected_bend - bend) / (expected_bend - bend) * (expected - change)
                bend = 0.2 * expected_bend
            turn = self._axes - shift[:, None] * (change / bend)
            inverse = turn @ inverse @ turn.T + shift[:, None] * (shift / bend)

    def _backtrack(self, direction: Array, slope: float, share: float) -> float:
        """Moves by the first share of `direction` that gains enough, and returns it, or else 0."""
        for _ in range(10):
            point = self.point + share * direction * self._scales
            rise = (value := self._cost(point)) - self.value
            if rise < 1e-4 * share * slope:
                self._take(point, value)
                return share
            share *= max(share * slope / (2 * (share * slope - rise)), 0.1)  # the parabola's minimum
            if -share * slope < self._noise:
                break
        return 0.0

    def _polish(self) -> Minimum:
        """Newton steps on the finite-difference Hessian, in the directions that it resolves."""
        size, step = len(self.point), self._step
        resolution, axes = max(1e-4, 4 * self._noise / step**2), step * self._axes
        for _ in range(3):
            up, down = self._differences()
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
            if gain < _SETTLED + self._noise:
                break
        is_smooth = (self._scales > 1e-14 * np.abs(self.point)).all()  # a chaotic cost shrinks them to rounding
        converged = bool(is_smooth and gain < 1e-2 + 3 * self._noise and values[0] > -100 * resolution)
        return Minimum(
            self.point, self.value, self._scales.copy(), self._flat.copy(), hessian, resolution, self._noise, converged
        )
