"""A recorded signal, made smooth."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy.special import ndtr

from .._support import checks, resources
from .._support.checks import Array
from .._support.native import core
from ..data.timeline import Clock
from ._cells import NODES, TERMS, TO_CHEBYSHEV, in_powers
from .base import MOST_DERIVATIVES
from .standard import Gaussian

_REACH = 9.0
_CELL = 2.5
_BATCH = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Smoothed:
    """A record convolved with a Gaussian of width `sigma` and unit area (1.25), which makes it analytic.

    Give it to `simulate` as an input or a cause, or call it on times. Each sample stands for the times nearest to it,
    and beyond its ends the record is zero. White noise smoothed in this way has the kernel `Gaussian(sigma)`.

    Attributes:
        times: Strictly rising numbers, which may be irregular.
        values: One row a time.
        sigma: The width.
    """

    times: Any
    values: Any
    sigma: float
    _edges: Array = field(init=False)

    def __post_init__(self) -> None:
        times, values = Clock().rising(self.times), checks.real_array(self.values, "values")
        if len(times) < 2 or not np.diff(times).all():
            raise ValueError("Smoothed needs two or more times, all different. Average the rows that share a time.")
        if values.shape[:1] != times.shape or not values.size:
            raise ValueError(f"values has shape {values.shape}, but there are {len(times)} times. Give one row a time.")
        padded = np.concatenate([[2 * times[0] - times[1]], times, [2 * times[-1] - times[-2]]])
        object.__setattr__(self, "_edges", (padded[1:] + padded[:-1]) / 2)
        object.__setattr__(self, "times", checks.frozen(times))
        object.__setattr__(self, "values", checks.frozen(values))
        object.__setattr__(self, "sigma", checks.positive(self.sigma, "sigma"))

    def __repr__(self) -> str:
        return f"Smoothed(values: {self.values.shape}, sigma={self.sigma:g})"

    def __call__(self, times: Any) -> Array:
        """The smooth signal, with one row a time."""
        return np.take(self.derivatives(times, 1), 0, axis=np.ndim(times))

    def derivatives(self, times: Any, count: int) -> Array:
        """The signal and its derivatives, shape `(*times.shape, count, *row.shape)`, as `zigzag` takes its `noise`."""
        at, count = checks.real_array(times, "times"), checks.whole_number(count, "count", 1, MOST_DERIVATIVES)
        # The record is a sum of steps, and each is smoothed in closed form.
        levels = self._levels()
        jumps, flat = np.diff(levels, axis=0, append=levels[-1:]), at.ravel()
        first, last = (np.searchsorted(self._edges, flat + side * _REACH * self.sigma) for side in (-1, 1))
        window = np.arange((last - first).max(initial=0))
        results = np.zeros((len(flat), count, levels.shape[1]))
        results[:, 0] = levels[first]
        batch = max(_BATCH // (len(window) * (count + levels.shape[1]) + 1), 1)
        for begin in range(0, len(flat), batch):
            part = slice(begin, begin + batch)
            near = np.minimum(first[part, None] + window, len(self._edges))
            distance = (flat[part, None] - self._edges.take(near, mode="clip")) / self.sigma
            weights = ndtr(distance)[:, None]
            if count > 1:
                bell = Gaussian(1.0)._slopes(distance, count - 1).mT / math.sqrt(2 * math.pi)
                weights = np.concatenate([weights, bell / self.sigma ** np.arange(1, count)[:, None]], axis=1)
            results[part] += weights @ jumps[near]
        return results.reshape(*at.shape, count, *self.values.shape[1:])

    def covers(self, start: float, end: float) -> bool:
        slack = (self._edges[-1] - self._edges[0]) / len(self.times)
        return bool(self._edges[0] - slack <= start and end <= self._edges[-1] + slack)

    def source(self, start: float, end: float) -> Any:
        """The `core.Source` for those times.

        The steps in a cell act on the cells nearby only through their Chebyshev moments, so the cost is a few dozen
        operations a sample however many samples a width holds.
        """
        cell, reach = _CELL * self.sigma, math.ceil(_REACH / _CELL)
        places = (self._edges - self._edges[0]) / cell
        first = math.floor((start - self._edges[0]) / cell)
        cells = math.floor((end - self._edges[0]) / cell + 1e-5) - first + 1
        resources.require_memory(40 * cells * TERMS * self.values[0].size, "The smoothed record", "Raise sigma.")
        levels = self._levels()
        bounds = np.searchsorted(places, np.arange(first - reach, first + cells + reach + 1))
        jumps, place = np.diff(levels[bounds[0] : bounds[-1] + 1], axis=0), places[bounds[0] : bounds[-1]]
        filled, twice = np.flatnonzero(np.diff(bounds)), (4 * (place % 1) - 2)[:, None]
        moments = np.zeros((len(bounds) - 1, TERMS, levels.shape[1]))
        lower, term = twice / 2 * jumps, jumps
        for k in range(TERMS if len(filled) else 0):
            moments[filled, k] = np.add.reduceat(term, bounds[filled] - bounds[0])
            lower, term = term, twice * term - lower
        values = np.repeat(levels[bounds[:cells], None], TERMS, axis=1)
        for k in range(2 * reach + 1):
            steps = ndtr(_CELL * (reach - k + (NODES[:, None] - NODES) / 2))
            values += steps @ TO_CHEBYSHEV.T @ moments[k : k + cells]
        sizes = np.maximum(np.abs(values).max(axis=(0, 1)), 1e-2 * np.abs(levels).max(axis=0)) + 1e-300
        table = in_powers(values / sizes, 1e-12) * sizes
        origin = self._edges[0] + first * cell
        return core.table_source(origin, cell, table.shape[1], table.reshape(-1, table.shape[2]), False)

    def _levels(self) -> Array:
        """The record before each edge, and after the last."""
        return np.pad(self.values.reshape(len(self.times), -1), ((1, 1), (0, 0)))
