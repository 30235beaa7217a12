"""The unbounded scale on which parameters are searched for and sampled."""

import functools
from typing import Any

import numpy as np
lazy from scipy.special import ndtri
lazy from scipy.stats import qmc

from .._support.checks import Array
from .._support.memo import Memo
from .._support.native import core
from .._support.pickling import Rebuilding
from .._support.ranges import unbounded, within
from .._tracing import Scope, Symbolic
from .parameters import Parameters

_TAPES = Memo()
"""Of scales with no priors, which many quick fits share."""


class Scale(Rebuilding):
    """A *point* has a coordinate for each entry, but for those above the diagonal of a covariance matrix.

    Such a matrix has the logs of its variances. Its correlations are those of `T T'`, where `T` has ones on its
    diagonal and free coordinates below, so every point gives a covariance.

    Attributes:
        entries: The entry that each coordinate stands for.
        is_bounded: Whether each coordinate is a logarithm or a log ratio, for which a step of 1 is large.
        is_direct: Whether it gives its entry by itself.
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, kept = parameters, np.ones(len(parameters.start), bool)
        is_direct = kept.copy()
        for numbers in parameters.matrix_entries():
            kept[numbers], is_direct[numbers] = np.tri(len(numbers)), np.eye(len(numbers))
        self.entries = np.flatnonzero(kept)
        self.is_direct = is_direct[kept]
        self.is_bounded = (np.isfinite(parameters.lower) | np.isfinite(parameters.upper))[kept] | ~self.is_direct

    def point(self, values: Array) -> Array:
        """The nearest to those values. One on a bound moves a little way in."""
        lower, upper = self.parameters.lower, self.parameters.upper
        if ((values <= lower) | (values >= upper)).any():
            inside = np.clip(values, lower, upper)
            margin = 1e-3 * np.where(np.isfinite(upper - lower), upper - lower, np.where(inside, np.abs(inside), 1))
            values = inside + margin * (inside == lower) - margin * (inside == upper)
        free = unbounded(values, lower, upper)
        for numbers in self.parameters.matrix_entries():
            deviations, unit = np.sqrt(values[numbers].diagonal()), np.eye(len(numbers))
            correlation = np.where(unit, 1, values[numbers] / np.outer(deviations, deviations))
            root = np.linalg.cholesky(correlation + max(1e-6 - np.linalg.eigvalsh(correlation)[0], 0) * 1e3 * unit)
            free[numbers] = np.where(unit, free[numbers], root / root.diagonal()[:, None])
        return free[self.entries]

    def values(self, points: Array) -> Array:
        return self.expanded(np.atleast_2d(points))[:, :-2].reshape(*points.shape[:-1], -1)

    def expanded(self, points: Array) -> Array:
        """For each point: the values, their log prior, and the log of the Jacobian's determinant."""
        found = np.empty((len(points), len(self.parameters.start) + 2))
        self.tapes[0].fill(found, 1, state=points)
        return found

    def pulled_back(self, points: Array, slopes: Array) -> Array:
        """The gradient at each point, from that in the results of `expanded`."""
        found = np.empty((len(slopes), len(self.entries)))
        self.tapes[1].fill(found, 1, state=[points, slopes])
        return found

    def jacobian(self, point: Array) -> Array:
        """Shape `(entries, coordinates)`."""
        size = len(self.parameters.start)
        return self.pulled_back(point[None], np.eye(size, size + 2))

    @np.errstate(all="ignore")
    def scattered(self, start: Array, count: int, tail: float = 0.02) -> Array:
        """Points spread over each entry's prior or range but for a `tail` at each end, or else about `start`."""
        parameters = self.parameters
        levels = tail + (1 - 2 * tail) * qmc.Halton(len(parameters.start), rng=0).random(count)
        points = start + ndtri(levels[:, self.entries]) * np.where(self.is_bounded, 1.5, np.where(start, abs(start), 1))
        is_finite = np.isfinite(parameters.upper - parameters.lower)
        values = self.values(points)
        values[:, is_finite] = (1 - levels[:, is_finite]) * parameters.lower[is_finite] + (levels * parameters.upper)[
            :, is_finite
        ]
        for name, prior in parameters.priors.items():
            values[:, parameters.places[name]] = prior.quantiles(levels[:, parameters.places[name]])
        # A vague prior's quantiles may lie beyond the floats.
        return np.array([self.point(row) for row in np.where(np.isfinite(values), values, self.values(points))])

    def expressions(self, point: Symbolic) -> tuple[Symbolic, Symbolic, Any]:
        """The values, each entry's own coordinate, and the log of the Jacobian's determinant."""
        parameters, scope = self.parameters, point.scope
        free = scope.lift(np.zeros(len(parameters.start)))
        free[self.entries] = point
        pairs = list(map(within, free, parameters.lower.tolist(), parameters.upper.tolist()))
        values, log_jacobian = scope.join(*(value for value, _ in pairs)), sum(slope for _, slope in pairs)
        for numbers in parameters.matrix_entries():
            size, variances = len(numbers), values[numbers.diagonal()]
            root = np.tril(free[numbers], -1) + np.eye(size)
            squares = np.sum(root * root, axis=1)
            root = root * np.sqrt(variances / squares)[:, None]
            below = np.tril(root @ root.T, -1)
            values[numbers] = below + below.T + np.diag(variances)
            log_jacobian += np.sum((size - 1) * np.log(variances) - (size + 1) * np.log(squares)) / 2
        return values, free, log_jacobian

    @functools.cached_property
    def tapes(self) -> tuple[Any, Any]:
        parameters = self.parameters
        if parameters.priors:
            return self._built()
        return _TAPES(
            (parameters.lower.tobytes(), parameters.upper.tobytes(), self.is_direct.tobytes(), self.entries.tobytes()),
            self._built,
        )

    def _built(self) -> tuple[Any, Any]:
        parameters, scope = self.parameters, Scope()
        point = scope.variable(len(self.entries))
        values, free, log_jacobian = self.expressions(point)
        widths, log_prior = parameters.upper - parameters.lower, 0.0
        for name, prior in parameters.priors.items():
            own = parameters.places[name]
            log_prior += prior.log_density(values[own], free[own], parameters.lower[own], parameters.upper[own])
            widths[own] = 1
        results = scope.join(values, log_prior - float(np.log(widths[np.isfinite(widths)]).sum()), log_jacobian)
        slopes = scope.variable(results.size)
        gradient = scope.jacobian(np.sum(slopes * results), point)
        return core.Tape(scope.function(results, state=point)), core.Tape(
            scope.function(gradient, state=[point, slopes])
        )
