"""Brownian increments from scrambled Sobol points (Owen, 1995).

A Brownian bridge gives the first coordinates, which are the most even, to the ends of the paths and then to the
middles of ever shorter spans (Moskowitz and Caflisch, 1996).
"""

import copy
import functools
import warnings
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.special import ndtri
lazy from scipy.stats import qmc

from .._support.checks import Array
from .._support.native import core
from .._support.pickling import Rebuilding
from .._support.resources import require_memory

_MOST_COORDINATES = 256
"""Later ones shape only fine detail, where Sobol's points are no more even than random ones."""
_GROUP = 128
"""Paths that share a stream of those random ones. No piece of a call cuts a group."""


@dataclass
class Sobol(Rebuilding):
    """`times` are the start and the end of each step."""

    times: Array
    noises: int
    active: Any
    """The noises that have any effect."""
    seed: int

    @classmethod
    def of(cls, knots: Array, dt: float, active: Any, seed: int) -> Sobol:
        counts = core.step_counts(np.diff(knots), dt)
        size = 50.0 * _GROUP * counts.sum() * len(active)
        require_memory(size, 'The increments of sampler="sobol"', "Raise dt, or leave sampler out.")
        times = np.interp(np.arange(counts.sum() + 1), np.r_[0, counts.cumsum()], knots - knots[0])
        return cls(times, len(active), np.flatnonzero(active), seed)

    @property
    def size(self) -> int:
        """Of one path's increments."""
        return (len(self.times) - 1) * self.noises

    @functools.cached_property
    def _engine(self) -> Any:
        return qmc.Sobol(min((len(self.times) - 1) * len(self.active), _MOST_COORDINATES), bits=32, rng=self.seed)

    @functools.cached_property
    def _spans(self) -> list[tuple[int, int, int]]:
        """The two known ends and the middle of each, longest first."""
        spans, waiting = [], deque([(0, len(self.times) - 1)])
        while waiting:
            left, right = waiting.popleft()
            if right - left > 1:
                spans.append((left, right, middle := (left + right) // 2))
                waiting += [(left, middle), (middle, right)]
        return spans

    def increments(self, paths: range) -> Array:
        """Shape `(paths, steps, noises)`."""
        engine, times, count = copy.deepcopy(self._engine), self.times, len(self.active)
        normals = np.empty(((len(times) - 1) * count, len(paths)))
        with warnings.catch_warnings(action="ignore"):  # a piece need not be a power of two
            normals[: engine.d] = ndtri(
                (engine.fast_forward(paths.start) if paths.start else engine).random(len(paths)).T + 2.0**-33
            )
        for first in range(0, len(paths), _GROUP):
            rest = normals[engine.d :, first : first + _GROUP]
            rest[:] = np.random.default_rng([self.seed, paths[first]]).standard_normal(rest.shape[::-1]).T
        levels, walk = normals.reshape(-1, count, len(paths)), np.zeros((len(times), count, len(paths)))
        walk[-1] = np.sqrt(times[-1] - times[0]) * levels[0]
        for (left, right, middle), draws in zip(self._spans, levels[1:]):
            share = (times[middle] - times[left]) / (times[right] - times[left])
            walk[middle] = (
                (1 - share) * walk[left] + share * walk[right] + np.sqrt(share * (times[right] - times[middle])) * draws
            )
        found = np.zeros((len(paths), len(times) - 1, self.noises))
        found[..., self.active] = np.diff(walk, axis=0).transpose(2, 0, 1)
        return found
