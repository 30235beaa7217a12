"""The transition density of a diffusion in one dimension, between many pairs of points at once.

In Lamperti's coordinate, u = integral of dx / g, the noise is 1, so equal cells suit every state, and the speed measure
carries any singularity at a root. Finite volumes then make the generator a symmetric tridiagonal matrix, whose
eigenvectors serve every interval. The error of the lattice in the tails is that of a free random walk, which is known.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate, linalg, special

from .._support.checks import Array
from .._support.ranges import unbounded, within
from ..errors import NumericalError

MOST_CELLS = 1200
_CELLS_A_DEVIATION, _FEWEST_A_DEVIATION, _MARGIN = 10, 3, 6
_FARTHEST = 5.5
"""In deviations. A longer move would be lost in rounding, so its Gaussian factor is taken out."""
_PLACES = np.linspace(-1, 1, 3001)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


class Diffusion:
    """`terms` gives the Ito drift and the variance of the noise at some states. The `bounds` reflect."""

    def __init__(self, terms: Callable[[Array], tuple[Array, Array]], bounds: tuple[float, float], seen: Array) -> None:
        lower, upper = bounds
        for root, is_root in zip((0.0, 1.0), terms(np.array([0.0, 1.0]))[1] == 0):
            lower, upper = (
                (root if is_root and lower < root < seen.min() else lower),
                (root if is_root and seen.max() < root < upper else upper),
            )
        self._bounds, self._terms = (lower, upper), terms
        free = self._free(seen)
        self._centre, self._size = float(np.median(free)), float(np.std(free)) or 1e-3 * abs(float(free[0])) or 1e-3
        # A logarithm comes near its bound within 40 units, and a plain state is followed far beyond the data.
        far = np.abs(free - self._centre).max() + (1e4 * self._size if np.isinf(self._bounds).all() else 40)
        self._reach = math.asinh(far / self._size)
        states, slopes = self._states(_PLACES)
        drift, variance = terms(states)
        is_bad = ~(np.isfinite(drift / variance) & (variance > 0) & (lower < states) & (states < upper))
        first, last = _PLACES.searchsorted([self._place(seen).min(), self._place(seen).max()])
        if is_bad[max(first - 2, 0) : last + 2].any():
            raise NumericalError("The noise vanishes, or the model is undefined, among the data.")
        kept = np.cumsum(is_bad) == np.cumsum(is_bad)[first]
        kept &= ~is_bad
        self._places, self._lamperti = _PLACES[kept], _integral(slopes / np.sqrt(variance), kept, first)
        self._potential = _integral(2 * drift / variance * slopes, kept, first)

    def log_densities(self, starts: Array, ends: Array, intervals: Array, cells: int | None) -> tuple[Array, int]:
        """With the number of cells, which nearby models should share."""
        u, v, deviations = self._lamperti(self._place(starts)), self._lamperti(self._place(ends)), np.sqrt(intervals)
        spread = float(np.std(np.r_[u, v])) + 1e-300
        table, margin = (
            self._lamperti(self._places),
            _MARGIN * min(deviations.max(), 2 * max(spread, np.median(deviations) / 20)),
        )
        low, high = max(min(u.min(), v.min()) - margin, table[0]), min(max(u.max(), v.max()) + margin, table[-1])
        lengths = (high - low) / min(float(np.quantile(deviations, 0.05)), max(spread, deviations.min() / 20))
        if not lengths * _FEWEST_A_DEVIATION < MOST_CELLS:
            raise NumericalError("The data span too many deviations of one step for a grid.")
        cells = cells or int(np.clip(lengths * _CELLS_A_DEVIATION, 30, MOST_CELLS))
        width = (high - low) / cells

        def place(at: Array) -> Array:
            guess = np.interp(at, table, self._places)
            return np.clip(guess - (self._lamperti(guess) - at) / self._lamperti(guess, 1), *self._places[[0, -1]])

        faces = place(low + width * np.arange(cells + 1))
        inner = faces[:-1, None] + np.diff(faces)[:, None] * (_NODES + 1) / 2
        weights = self._lamperti(inner, 1) * np.diff(faces)[:, None] * _WEIGHTS / 2
        masses = special.logsumexp(self._log_speed(inner), b=np.maximum(weights, 0), axis=1)
        flows = self._log_speed(faces[1:-1]) - math.log(2 * width)
        up, down = np.exp(flows - masses[:-1]), np.exp(flows - masses[1:])
        rates, vectors = linalg.eigh_tridiagonal(np.r_[up, 0] + np.r_[0, down], -np.sqrt(up * down))
        kept = rates * intervals.min() < 60
        rates, vectors = rates[kept], vectors[:, kept]

        pull = np.sign(v - u) * np.maximum(np.abs(v - u) - _FARTHEST * deviations, 0) / 2
        (rows, row_weights), (columns, column_weights) = (
            _neighbours((at - low) / width - 0.5, cells) for at in (u + pull, v - pull)
        )
        logs = np.empty((len(u), 3, 3))
        for part in np.array_split(np.arange(len(u)), math.ceil(len(u) / 500)):
            faded = vectors[rows[part]] * np.exp(-intervals[part, None, None] * rates)
            logs[part] = np.log(np.maximum(faded @ vectors[columns[part]].mT, 1e-14))
        gaps, steps = np.abs(rows[:, :, None] - columns[:, None]), (intervals / width**2)[:, None, None]
        logs -= np.log(special.ive(gaps, steps) * np.sqrt(2 * np.pi * steps)) + gaps**2 / (2 * steps)
        logs -= (masses[rows][:, :, None] + masses[columns][:, None]) / 2
        found = np.einsum("pi,pij,pj->p", row_weights, logs, column_weights)
        speeds = self._log_speed(np.array([self._place(starts), self._place(ends), place(u + pull), place(v - pull)]))
        found += (pull != 0) * (speeds[2] + speeds[3] - speeds[0] - speeds[1]) / 2
        found -= ((v - u) ** 2 - (v - u - 2 * pull) ** 2) / (2 * intervals)
        return found + speeds[1] - np.log(self._terms(ends)[1]) / 2, cells

    def log_stationary(self, states: Array) -> Array:
        logs = self._log_speed(self._places) + np.log(self._lamperti(self._places, 1))
        if max(logs[0], logs[-1]) > logs.max() - 5:
            raise NumericalError("The model has no stationary law.")
        total = special.logsumexp(logs) + math.log(_PLACES[1] - _PLACES[0])
        return self._log_speed(self._place(states)) - np.log(self._terms(states)[1]) / 2 - total

    def _log_speed(self, places: Array) -> Array:
        """The log density of the speed measure in Lamperti's coordinate."""
        variance = self._terms(self._states(places.ravel())[0])[1].reshape(places.shape)
        return self._potential(places) - np.log(variance) / 2

    def _free(self, states: Array) -> Array:
        return unbounded(states, *self._bounds)

    def _place(self, states: Array) -> Array:
        return np.arcsinh((self._free(states) - self._centre) / self._size) / self._reach

    def _states(self, places: Array) -> tuple[Array, Array]:
        """With their slopes."""
        states, log_slopes = within(self._centre + self._size * np.sinh(self._reach * places), *self._bounds)
        return states, np.exp(log_slopes) * self._size * self._reach * np.cosh(self._reach * places)


def _integral(values: Array, kept: Any, origin: Any) -> interpolate.CubicHermiteSpline:
    """It is summed outwards from the origin, since the ends may be vast."""
    places, values, origin = _PLACES[kept], values[kept], origin - int(kept.argmax())
    step, slopes = places[1] - places[0], np.gradient(values, edge_order=2)
    pieces = step * ((values[1:] + values[:-1]) / 2 - np.diff(slopes) / 12)
    sums = np.r_[-np.cumsum(pieces[:origin][::-1])[::-1], 0, np.cumsum(pieces[origin:])]
    return interpolate.CubicHermiteSpline(places, sums, values)


def _neighbours(at: Array, cells: int) -> tuple[Array, Array]:
    """The three nearest cells, and Lagrange's weights."""
    middle = np.clip(np.rint(at), 1, cells - 2).astype(int)
    off = at - middle
    return middle[:, None] + [-1, 0, 1], np.column_stack([off * (off - 1) / 2, 1 - off**2, off * (off + 1) / 2])
