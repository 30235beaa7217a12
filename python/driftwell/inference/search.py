"""Minimises a smooth cost that may be badly scaled, infinite in places, and level over many orders of magnitude.

SciPy's trust-region Newton method (More and Sorensen, 1983) does the descent. What is added here gives it scales, and
walks off the plateaus on which any gradient vanishes, as where a variance is far too small.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
lazy from scipy.optimize import minimize

from .._support.checks import Array
from .objective import Minimum, Objective, Quadratic
from .stencil import scaled_by_diagonal

_ROUNDS, _MOST_STEPS = 12, 150
_NEAR_ZERO = 1e-3
_NEAR = 1.0
"""A gain within which Newton's steps need no trust region."""
_LONGEST_WALK = 1000
"""Along a logarithm. It spans every float."""
_LEAST_CURVATURE = 1e-4
"""Of the Hessian with a unit diagonal. Less is not told from none."""
_FIRST_REACH = 30
"""In standard errors, near the minimum."""
_USUAL_COST = 20
"""Of one observation. Costs far beyond it are compressed."""
_INCREDIBLE = 1e12
"""A Newton step that promises so many times the whole cost comes from derivatives that rounding has spoilt."""
_PLATEAU_ERROR = 3
"""A coordinate may be on a plateau if its standard error is so many times its natural size."""


class _Settled(Exception):
    pass


def minimise(objective: Objective, start: Array) -> Minimum | None:
    """None if the cost is not finite at the start."""
    with np.errstate(all="ignore"):
        search = _Search(objective, start)
        # A start of exactly zero may be singular, as where it makes a covariance so.
        has_begun = search.move_to(start, math.inf) or (
            not start.all() and search.move_to(np.where(start, start, _NEAR_ZERO), math.inf)
        )
        return search.run() if has_begun else None


class _Search:
    best: Quadratic

    def __init__(self, objective: Objective, start: Array) -> None:
        self._objective, self._is_log = objective, objective.is_bounded
        self._resolution = objective.engine.resolution
        self._knee = _USUAL_COST * (objective.engine.setup.observations + 5)
        self._least_sizes = np.where(self._is_log | (start == 0), 1, np.abs(start))
        self._widths = 0.01 * self._least_sizes

    def run(self) -> Minimum:
        for _ in range(_ROUNDS):
            before = self.best.value
            for near in (_NEAR, self._resolution):
                if self._gain > near:
                    self._descend(near)
                if self._polish():
                    break
            minimum = self._examined()
            is_done = minimum.converged or self.best.value > before - 1e-2
            if not any(self._walk(direction) for direction in self._doubtful_directions(minimum)) and is_done:
                return minimum
        return self._examined()._replace(converged=False)

    def move_to(self, point: Array, limit: float) -> bool:
        """If the cost there is under the limit. Sets the Newton step, and the gain that it promises."""
        if (found := self._objective.expansion(point, self._widths, limit)) is None:
            return False
        scaled, divisors = scaled_by_diagonal(found.hessian)
        if not np.isfinite(scaled).all():
            return False
        curvatures, axes = np.linalg.eigh(scaled)
        positive, slopes = np.maximum(np.abs(curvatures), _LEAST_CURVATURE**2), (found.gradient / divisors) @ axes
        gain = float(slopes @ (slopes / positive)) / 2
        if limit < math.inf and not gain < _INCREDIBLE * (abs(found.value) + self._knee):
            return False
        self.best, self._gain, self._newton = found, gain, -(axes @ (slopes / positive)) / divisors
        self._curvatures, self._positive, self._axes, self._divisors = curvatures, positive, axes, divisors
        self._widths = np.minimum(1 / self._divisors, self._sizes)
        return True

    @property
    def _sizes(self) -> Array:
        """A change that is large for each coordinate."""
        return np.where(self._is_log, 1, np.maximum(np.abs(self.best.point), self._least_sizes))

    def _descend(self, near: float) -> None:
        """Until Newton's step promises less than `near`."""
        origin, units = self.best.point, self._units()
        seen: dict[bytes, tuple[float, Array, Array]] = {}

        def expanded(shift: Array) -> tuple[float, Array, Array]:
            if (key := shift.tobytes()) not in seen:
                step = origin + shift * units - self.best.point
                if not seen or self.move_to(self.best.point + step, self.best.value):
                    if self._gain < near:
                        raise _Settled
                    seen[key] = self._compressed(units)
                elif -step @ self.best.gradient < self._resolution:
                    raise _Settled
                else:
                    seen[key] = math.inf, np.ones(len(shift)), np.eye(len(shift))
            return seen[key]

        with contextlib.suppress(_Settled, ValueError):  # SciPy refuses a model that has overflowed
            minimize(
                lambda shift: expanded(shift)[0],
                np.zeros(len(origin)),
                method="trust-exact",
                jac=lambda shift: expanded(shift)[1],
                hess=lambda shift: expanded(shift)[2],
                options={"gtol": 0, "maxiter": _MOST_STEPS},
            )

    def _units(self) -> Array:
        """Of the trust region. Newton's step along an axis sets one only if the gain that it promises is credible."""
        _, value, gradient, hessian = self.best
        steps, most = np.abs(gradient) / hessian.diagonal(), abs(value) + self._knee
        steps = np.where((steps > 0) & (steps * np.abs(gradient) < 3 * most), np.minimum(steps, 1e9 * self._sizes), 0)
        errors = _FIRST_REACH * math.sqrt(1 + min(self._gain, most)) * self._widths
        return np.where(self._is_log, 1, np.maximum(np.minimum(self._sizes / 2, errors), steps))

    def _compressed(self, units: Array) -> tuple[float, Array, Array]:
        """The arcsinh of the cost, with every curvature made positive.

        Far from the minimum a cost may grow exponentially along a logarithm, where each Newton step gains only half of
        it. Its arcsinh is straight there, so the trust region grows.
        """
        ratio = self.best.value / self._knee
        slope = 1 / math.hypot(1, ratio)
        root = self._axes * np.sqrt(slope * self._positive) * (units * self._divisors)[:, None]
        gradient, hessian = slope * units * self.best.gradient, root @ root.T
        if ratio > 3 and self._gain < 0.7 * self.best.value:
            hessian -= 0.999 / (2 * slope * self._gain) * gradient * gradient[:, None]
        return self._knee * math.asinh(ratio), gradient, hessian + 1e-12 * np.abs(gradient).max() * np.eye(len(units))

    def _polish(self) -> bool:
        """Takes Newton's steps while they close in, and says whether they have. They may gain less than the jumps of an
        adaptive filter, so they are taken on trust."""
        wanted = self._resolution * (1e-4 if self._objective.engine.has_gradients else 1)
        while _NEAR > (before := self._gain) > wanted and (np.abs(self._newton) < 1.5 * self._sizes).all():
            has_moved = self.move_to(self.best.point + self._newton, self.best.value + 30 * self._resolution)
            if not has_moved or self._gain > (0.6 if before > self._resolution else 0.1) * before:
                break
        return self._gain < self._resolution

    def _examined(self) -> Minimum:
        point, value, gradient, hessian = self.best
        bends = hessian.diagonal() * self._sizes**2
        # Towards a bound the cost falls as an exponential, whose slope is as large as its curvature.
        is_edge = self._is_log & (bends > -0.5) & (bends < 0.1) & (np.abs(gradient) > bends / 2)
        is_flat = is_edge | (np.abs(bends) < 1e-6)
        root, is_unknown, least = np.zeros((len(point), 0)), is_flat.copy(), 1.0
        if (kept := ~is_flat).any():
            scaled, divisors = scaled_by_diagonal(hessian[kept][:, kept])
            curvatures, axes = np.linalg.eigh(scaled)
            is_resolved, least = curvatures > _LEAST_CURVATURE, curvatures[0]
            is_unknown[kept] = (axes[:, ~is_resolved] ** 2).sum(axis=1) > 1e-2
            root = np.zeros((len(point), is_resolved.sum()))
            root[kept] = axes[:, is_resolved] / np.sqrt(curvatures[is_resolved]) / divisors[:, None]
        # A chaotic cost shrinks the standard errors to rounding.
        is_smooth = (self._widths > 1e-14 * np.abs(point)).all()
        converged = bool(is_smooth and self._gain < 1e-2 + 10 * self._resolution and least > -0.03)
        return Minimum(point, value, root, is_unknown, is_flat, converged)

    def _doubtful_directions(self, minimum: Minimum) -> Iterator[Array]:
        """In which each coordinate is a logarithm, or changes by a factor. Products of powers are then constant."""
        point = minimum.point
        sizes = np.where(self._is_log | (point == 0), 1, point)
        axes = np.eye(len(point))[minimum.errors > _PLATEAU_ERROR * np.abs(sizes)]
        ridges = self._axes.T[self._curvatures < _LEAST_CURVATURE]
        ridges = np.where(np.abs(ridges) > 1e-2, ridges, 0) / self._divisors / sizes
        for direction in (*axes, *ridges):
            yield from (sign * direction / np.abs(direction).max() for sign in (1, -1))

    def _walk(self, direction: Array) -> bool:
        """Doubles its stride while the cost is level, and then bisects, since a valley may lie just before a wall."""
        (point, value), slack = self.best[:2], 1e-3 + 3 * self._resolution
        level, wall, length = 0.0, math.inf, 1.0
        while wall - level > 0.2 and length < _LONGEST_WALK:
            trial = np.where(
                self._is_log | (point == 0), point + length * direction, point * np.exp(length * direction)
            )
            rise = self._objective.costs(trial[None]).item() - value
            if rise < -slack:
                self._least_sizes = np.where(
                    self._is_log | (trial == 0), 1, np.minimum(self._least_sizes, np.abs(trial))
                )
                self._widths = np.minimum(self._widths, self._least_sizes)
                return self.move_to(trial, math.inf)
            level, wall = (length, wall) if rise <= slack else (level, length)
            length = 2 * length if wall == math.inf else (level + wall) / 2
        return False
