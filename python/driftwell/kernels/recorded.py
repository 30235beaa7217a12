"""A recorded signal, made smooth."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _checks, _resources
from .._checks import Array
from .._native import core
from ..timeline import Clock
from ._cells import NODES, TERMS, in_powers
from .base import MOST_DERIVATIVES
from .standard import Gaussian

_REACH = 9.0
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
        times, values = Clock().rising(self.times), _checks.real_array(self.values, "values")
        if len(times) < 2 or not np.diff(times).all():
            raise ValueError("Smoothed needs two or more times, all different. Average the rows that share a time.")
        if values.shape[:1] != times.shape or not values.size:
            raise ValueError(f"values has shape {values.shape}, but there are {len(times)} times. Give one row a time.")
        padded = np.concatenate([[2 * times[0] - times[1]], times, [2 * times[-1] - times[-2]]])
        object.__setattr__(self, "_edges", (padded[1:] + padded[:-1]) / 2)
        object.__setattr__(self, "times", _checks.frozen(times))
        object.__setattr__(self, "values", _checks.frozen(values))
        object.__setattr__(self, "sigma", _checks.positive(self.sigma, "sigma"))

    def __repr__(self) -> str:
        return f"Smoothed(values: {self.values.shape}, sigma={self.sigma:g})"

    def __call__(self, times: Any) -> Array:
        """The smooth signal, with one row a time."""
        return np.take(self.derivatives(times, 1), 0, axis=np.ndim(times))

    def derivatives(self, times: Any, count: int) -> Array:
        """The signal and its derivatives, shape `(*times.shape, count, *row.shape)`, as `zigzag` takes its `noise`."""
        from scipy.special import ndtr

        at, count = _checks.real_array(times, "times"), _checks.whole_number(count, "count", 1, MOST_DERIVATIVES)
        # The record is a sum of steps, and each is smoothed in closed form.
        levels = np.pad(self.values.reshape(len(self.times), -1), ((1, 1), (0, 0)))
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
        """The `core.Source` for those times."""
        cell = 2.5 * self.sigma
        first = math.floor((start - self._edges[0]) / cell)
        cells = math.floor((end - self._edges[0]) / cell + 1e-5) - first + 1
        _resources.require_memory(80 * cells * TERMS * self.values[0].size, "The smoothed record", "Raise sigma.")
        origin = self._edges[0] + first * cell
        values = self(origin + (np.arange(cells)[:, None] + (NODES + 1) / 2) * cell).reshape(cells, TERMS, -1)
        sizes = np.abs(values).max(axis=(0, 1)) + 1e-300
        table = in_powers(values / sizes, 1e-12) * sizes
        return core.table_source(origin, cell, table.shape[1], table.reshape(-1, table.shape[2]), False)
