"""What is known around a maximum: errors, intervals, profiles and the evidence."""

import functools
import math
from statistics import NormalDist
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from .._support.checks import Array
from .._support.ranges import unbounded, within
from .maximum import Maximum, minimum_of
from .modes import SCOUTS, log_mass, mode_from, modes_beside
from .objective import Minimum, Objective

_NEAR_BOUND = {True: 0.2, False: 0.5}
"""The standard error of a logarithm past which its bound shapes the likelihood, by whether the likelihood is cheap."""
_FARTHEST = 100
"""Along a logarithm. A profile that has not fallen by then reaches the bound."""


class Uncertainty:
    def __init__(self, maximum: Maximum, count: int) -> None:
        self._objective, self._minimum, self._offset, self._count = (
            maximum.objective,
            maximum.minimum,
            maximum.offset,
            count,
        )
        self._objective.tick, self._others = None, maximum.others
        scale, minimum = self._objective.scale, self._minimum
        self.parameters, self._is_cheap = scale.parameters, self._objective.engine.has_gradients
        expanded = scale.expanded(minimum.point[None])[0]
        self.estimate, self._log_prior, self._jacobian = expanded[:-2], expanded.item(-2), scale.jacobian(minimum.point)
        self.log_likelihood = self._offset - minimum.value - self._log_prior
        root, is_unknown = self._jacobian @ minimum.root, (self._jacobian[:, minimum.is_unknown] != 0).any(axis=1)
        is_unknown[scale.entries[minimum.is_unknown]] = True
        self.cov = np.where(is_unknown | is_unknown[:, None], np.nan, root @ root.T)
        self.error = np.where(is_unknown, np.inf, np.linalg.norm(root, axis=1))
        self._solved: dict[int, dict[float, tuple[float, Array]]] = {}

    def notes(self) -> list[str]:
        minimum, notes = self._minimum, list[str]()
        if not minimum.is_unknown.any():
            return notes
        labels = np.array(self.parameters.labels)[self._objective.scale.entries]
        if (edge := minimum.is_flat & self._objective.is_bounded).any():
            notes.append(
                f"The best {', '.join(labels[edge])} lies on a bound or is not identified, and has no standard error. "
                "Use interval() or profile()."
            )
        if (minimum.is_unknown & ~edge).any():
            notes.append(
                f"{', '.join(labels[minimum.is_unknown & ~edge])}: not identified by the data near these values. Fix "
                "one of them, give a prior, or start elsewhere."
            )
        return notes

    @property
    def _is_near_bound(self) -> Any:
        return self._objective.is_bounded & (self._minimum.errors > _NEAR_BOUND[self._is_cheap])

    def limits(self, level: float) -> tuple[Array, Array]:
        """Normal on the unbounded scale, or near a bound from the profile."""
        scale, minimum, reach = self._objective.scale, self._minimum, NormalDist().inv_cdf(0.5 + level / 2)
        ends = self.estimate + np.outer([-reach, reach], self.error)
        by_profile = self._is_near_bound & (minimum.converged and not self._objective.engine.is_noisy)
        for k in np.flatnonzero(scale.is_direct).tolist():
            frees = [
                self._crossing(k, side, reach) if by_profile[k] else minimum.point[k] + side * reach * minimum.errors[k]
                for side in (-1, 1)
            ]
            ends[:, scale.entries[k]] = self._value(k, np.array(frees))
        return ends[0], ends[1]

    def profile(self, entry: int, values: Array | None) -> tuple[Array, Array]:
        """The values, and the largest log-likelihood at each. With priors, it is shifted from the log posterior."""
        scale, parameters = self._objective.scale, self.parameters
        if entry not in scale.entries[scale.is_direct]:
            raise ValueError(f"{parameters.labels[entry]} is off the diagonal of a covariance, and has no profile.")
        k, lower, upper = int(scale.entries.searchsorted(entry)), parameters.lower[entry], parameters.upper[entry]
        if values is None:
            low, high = (end[entry] for end in self.limits(0.99))
            size = abs(self.estimate[entry]) or 1
            ends = np.nan_to_num(
                [low, high], neginf=self.estimate[entry] - 3 * size, posinf=self.estimate[entry] + 3 * size
            )
            values = np.linspace(ends[0], ends[1], 21 if self._is_cheap else 9)
        elif ((values < lower) | (values > upper)).any():
            raise ValueError(
                f"values must lie within the bounds of {parameters.labels[entry]}, {lower:g} to {upper:g}."
            )
        frees, centre = unbounded(values, lower, upper), self._minimum.point[k]
        frees = np.clip(frees, min(centre, 0) - 30, max(centre, 0) + 30) if self._objective.is_bounded[k] else frees
        for free in sorted(frees.tolist(), key=lambda free: abs(free - centre)):
            self._rise(k, free)
        return values, self.log_likelihood - np.array([self._rise(k, free) for free in frees.tolist()])

    @functools.cached_property
    def log_evidence(self) -> float:
        """An entry with no prior gets one with the information of one observation, or none if the data have none."""
        entries, is_unknown = self._objective.scale.entries, self._minimum.is_unknown
        has_prior, cov = self.parameters.has_prior[entries], self.cov[np.ix_(entries, entries)]

        def log_volume(kept: Any, factor: float) -> float:
            return float(np.linalg.slogdet(2 * np.pi * factor * cov[np.ix_(kept, kept)])[1] / 2)

        vague = log_volume(~is_unknown & ~has_prior, self._count)
        # A prior may have a corner or a pole at the mode, so a cheap likelihood is always integrated.
        is_skewed = (has_prior & (self._is_near_bound | is_unknown)).any() and self._minimum.converged
        mass = self._log_mass(has_prior, is_skewed or self._is_cheap) if has_prior.any() else None
        if mass is not None:
            return min(mass + self._offset - vague, self._ceiling)
        widths = (self.parameters.upper - self.parameters.lower)[entries]
        uniform = float(np.log(widths[is_unknown & np.isfinite(widths)]).sum())
        return min(self.log_likelihood + self._log_prior + uniform + log_volume(~is_unknown, 1) - vague, self._ceiling)

    @property
    def _ceiling(self) -> float:
        """No evidence exceeds the largest likelihood, which is known only if every prior is flat."""
        return math.inf if self.parameters.priors else self.log_likelihood

    def _log_mass(self, has_prior: Any, is_needed: bool) -> float | None:
        """Of the posterior, on the unbounded scale. None if it is not needed for one mode, and there is no other."""
        engine, scale, start = self._objective.engine, self._objective.scale, self._minimum.point
        if not is_needed and not self._minimum.is_clear:
            return None
        is_held = self._minimum.is_unknown & ~has_prior
        objective = Objective(engine, scale, True).holding(np.flatnonzero(is_held), start[is_held])
        # An entry with no prior has one about its estimate, so no other mode is looked for along it.
        scouts = np.where(has_prior, scale.scattered(start, SCOUTS[self._is_cheap], 1e-4), start)[:, ~is_held]
        starts = [other.point[~is_held] for other in self._others if other.converged]
        if engine.is_noisy:
            scouts = scouts[:0]
            if not (is_needed or starts):
                return None
        is_lost = (self._minimum.is_flat | (not self._minimum.converged)) & self._objective.is_bounded
        if (first := mode_from(objective, np.where(is_lost, np.clip(start, -5, 5), start)[~is_held])) is None:
            return None
        modes = modes_beside(objective, first, starts, scouts)
        if not is_needed and len(modes) == 1 and modes[0] is first:
            return None
        held = np.log(np.abs(self._jacobian[scale.entries, np.arange(len(start))][is_held]) + 1e-300).sum()
        return log_mass(objective, modes) - float(held)

    def _value(self, k: int, free: Array) -> Array:
        entry = self._objective.scale.entries[k]
        with np.errstate(all="ignore"):
            return within(free, self.parameters.lower[entry], self.parameters.upper[entry])[0]

    def _rise(self, k: int, free: float) -> float:
        """Of the least cost with coordinate `k` held there. The search starts from the nearest that is known."""
        minimum = self._minimum
        solved = self._solved.setdefault(k, {minimum.point.item(k): (0.0, np.delete(minimum.point, k))})
        if free not in solved:
            objective, start = (
                self._objective.holding([k], [free]),
                solved[min(solved, key=lambda known: abs(known - free))][1],
            )
            found: Minimum | None = minimum_of(objective, start) if start.size else None
            value = found.value if found else objective.costs(start[None]).item()
            solved[free] = value - minimum.value, found.point if found else start
        return solved[free][0]

    def _crossing(self, k: int, side: int, reach: float) -> float:
        """Where the profile has fallen by `reach` squared over two."""

        def excess(free: float) -> float:
            return math.sqrt(2 * min(max(self._rise(k, free), 0), 1e3)) - reach

        centre, size = self._minimum.point.item(k), min(self._minimum.errors.item(k), 1)
        near, far = centre, centre + side * reach * size
        while excess(far) < 0:
            if abs(far - centre) > _FARTHEST + abs(centre):
                return side * math.inf
            near, far = far, 2 * far - centre
        return brentq(excess, near, far, xtol=size * (1e-4 if self._is_cheap else 0.02))
