"""The negative log posterior on the unbounded scale."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._support import checks
from .._support.checks import Array
from .engine import Engine
from .scale import Scale
from .stencil import derivatives, offsets

_GRADIENT_STEP, _VALUE_STEP = 1e-5, 0.1
"""Of differences of exact gradients and of values, in standard errors."""


class Quadratic(NamedTuple):
    point: Array
    value: float
    gradient: Array
    hessian: Array


class Minimum(NamedTuple):
    """What a search found.

    Attributes:
        root: A factor of the inverse Hessian, with a column for each direction in which the cost curves.
        is_unknown: Whether each coordinate has a share in any other direction.
        is_flat: Whether the cost barely changes along that coordinate by itself.
        noise: The deviation of one estimate of the cost.
    """

    point: Array
    value: float
    root: Array
    is_unknown: Any
    is_flat: Any
    converged: bool
    noise: float = 0.0

    @property
    def is_clear(self) -> bool:
        return self.converged and not self.is_unknown.any()

    @property
    def errors(self) -> Array:
        return np.where(self.is_unknown, np.inf, np.linalg.norm(self.root, axis=1))


class Objective:
    """`with_jacobian` makes it that of the density of the points, and not of the values.

    Attributes:
        tick: Is called before each batch of work.
    """

    def __init__(
        self, engine: Engine, scale: Scale, with_jacobian: bool, tick: Callable[[], None] | None = None
    ) -> None:
        self.engine, self.scale, self.tick, self.is_bounded = engine, scale, tick, scale.is_bounded
        self.weights = np.array([1.0, with_jacobian])
        """Of the log prior and the log Jacobian."""
        self._held: tuple[Any, Any] | None = None

    def holding(self, coordinates: Any, values: Any) -> Objective:
        """As a function of the other coordinates. These must rise."""
        other = copy.copy(self)
        other._held, other.is_bounded = (np.asarray(coordinates), values), np.delete(self.is_bounded, coordinates)
        return other

    def costs(self, points: Array) -> Array:
        """Infinite where the model is invalid."""
        sets, extra = self._sets(points)
        return _or_infinite(-self.engine.values(sets) - extra)

    def gradients(self, points: Array) -> tuple[Array, Array]:
        """With the costs before them. The engine must have exact ones."""
        sets, extra = self._sets(points)
        slopes = np.empty((len(points), sets.shape[1] + 2))
        values, slopes[:, :-2] = self.engine.gradients(sets)
        slopes[:, -2:] = self.weights
        found = self.scale.pulled_back(self._whole(points), slopes)
        return _or_infinite(-values - extra), -(found if self._held is None else np.delete(found, self._held[0], 1))

    def expansion(self, point: Array, widths: Array, limit: float = math.inf) -> Quadratic | None:
        """None unless the cost is under `limit`. The `widths` are about standard errors, or less."""
        if self.engine.has_gradients:
            return self._from_gradients(point, np.maximum(_GRADIENT_STEP * widths, 1e-12 * np.abs(point)), limit)
        sets, extra = self._sets(point[None])
        total, decisions = self.engine.centred(sets[0])
        if not (value := -total - extra.item()) < limit:
            return None
        length = max(_VALUE_STEP, 5 * math.sqrt(self.engine.resolution))
        for share in (1, 0.3, 0.03):
            steps = np.maximum(share * length * widths, 1e-8 * np.abs(point))
            sets, extra = self._sets(point + steps * offsets(len(point)))
            if checks.is_finite(rises := -self.engine.nearby(decisions, sets) - extra - value):
                return Quadratic(point, value, *derivatives(rises, steps))
        return None

    def _from_gradients(self, point: Array, steps: Array, limit: float) -> Quadratic | None:
        costs, gradients = self.gradients(point + np.eye(len(point) + 1, len(point), -1) * steps)
        if not (costs[0] < limit and checks.is_finite(costs) and checks.is_finite(gradients)):
            return None
        hessian = (gradients[1:] - gradients[0]) / steps[:, None]
        return Quadratic(point, costs.item(0), gradients[0], (hessian + hessian.T) / 2)

    def _whole(self, points: Array) -> Array:
        if self._held is None:
            return points
        coordinates, values = self._held
        return np.insert(points, coordinates - np.arange(len(coordinates)), values, axis=1)

    def _sets(self, points: Array) -> tuple[Array, Array]:
        if self.tick:
            self.tick()
        found = self.scale.expanded(self._whole(points))
        return found[:, :-2], found[:, -2] + found[:, -1] if self.weights[1] else found[:, -2]


def _or_infinite(costs: Array) -> Array:
    return costs if checks.is_finite(costs) else np.where(np.isfinite(costs), costs, np.inf)
