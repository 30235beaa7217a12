"""The error of a solution on a grid: from its spacing, from features within cells, and from the edges of its box."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from .._support.checks import Array
from ..errors import NumericalError
from .grid import Grid, resampled

RATIO = 1.5
"""Between the spacings of two resolutions."""
_MOST_GAIN = 8
"""By which an error of high order is trusted to fall over that ratio. The eighth order gives 25."""
_NARROWEST = 0.6
"""A deviation, in cells, below which a density is a spike whatever two grids agree on."""
_STEEP = -0.25
"""A power of the distance from a wall, below which the density counts as infinite there."""
_OFF_IF_POWER, _OFF_IF_FLAT, _OFF_IF_INFINITE = 0.05, 0.4, 0.25
"""The share by which a first cell may be wrong: where the density vanishes as a power, where it may vanish faster, and
where it is infinite. The last is for cells as wide as a deviation, and falls with them."""
_ALIASING = 4
"""Times the square of the unresolved mass, this is about the error of a Gaussian of one to three cells."""
_FALL_OF_GAPS = 0.25, 0.85
"""The range that it is believed in."""
_POOLED = 6
"""Beside a singular wall, so many cells hold means that no polynomial follows, and are compared by their sum."""
_MOST_WORK_TO_CHECK, _SPARE_WORK = 30, 3e8
_STEEPEST_TAIL, _NEGLIGIBLE = 16.0, 1e-10
_LARGEST = 2
_OUTERMOST, _NEXT = np.array([[0, -1], [1, -2]])


@dataclass(kw_only=True)
class Solution:
    """A density at some times, which are the rows.

    Attributes:
        arrays: As `history` makes them.
        is_judged: The rows that a grid must resolve. A start that is narrower than a cell is not among them.
        elapsed: The time of each row since the first.
        cut: The share of the start that lies beyond each wall.
        opening: The error in each row from how a narrow start was put on the grid, which two grids may share.
        unseen: An L1 error that the core's own measures leave out. Infinite if they bound nothing.
        work: Roughly in nanoseconds.
        wall_powers: Gives those of the density, at walls where the noise dies.
        growth: What `p` has been scaled by.
        doubt: A warning that no finer grid would settle.
    """

    grid: Grid
    arrays: dict[str, Array]
    is_judged: Any
    elapsed: Array
    cut: Array
    opening: Array | float = 0.0
    unseen: float
    work: float
    wall_powers: Callable[[], Array]
    growth: Array | float = 1.0
    steps: tuple[int, int] = (0, 0)
    doubt: str = ""

    @property
    def span(self) -> float:
        return self.elapsed.item(-1)

    @functools.cached_property
    def survival(self) -> Array:
        return np.exp(self.arrays["log_survival"])

    @functools.cached_property
    def std(self) -> Array:
        return np.sqrt(self.arrays["cov"].diagonal(axis1=1, axis2=2))

    @property
    def masses(self) -> Array:
        return (self.arrays["p"].T * (self.grid.cell_volume / np.maximum(self.growth, 1e-300))).T

    def marginal(self, axis: int) -> Array:
        sums = np.einsum(self.arrays["p"], [*range(self.grid.dim + 1)], [0, axis + 1])
        return (sums.T * (self.grid.cell_volume / np.maximum(self.growth, 1e-300))).T

    @functools.cached_property
    def at_walls(self) -> Array:
        """The error of second order where the density slopes at a wall, `(rows, dim, 2)`."""
        grid, p = self.grid, self.arrays["p"]
        errors = np.zeros((len(p), grid.dim, 2))
        for k in range(grid.dim):
            if not grid.is_periodic(k):
                changes = np.abs(p.take(_OUTERMOST, k + 1) - p.take(_NEXT, k + 1))
                errors[:, k] = np.einsum(changes, [*range(grid.dim + 1)], [0, k + 1])
        return (errors.T * (grid.cell_volume / 12 / np.maximum(self.growth, 1e-300))).T

    @functools.cached_property
    def local_error(self) -> Array:
        """What the run itself saw, `(rows, dim)`: truncation, aliasing, and the slopes at walls."""
        aliasing = self.survival[:, None] * self.arrays["unresolved"] ** 4
        return self.arrays["truncation"] + aliasing + self.at_walls.sum(axis=2)

    @functools.cached_property
    def powers(self) -> Array:
        return self.wall_powers()

    @property
    def is_infinite(self) -> Any:
        """At each wall. The cells beside it then hold the density's means."""
        return self.powers < _STEEP

    @property
    def least_error(self) -> Array:
        """Of what two grids may agree on, by chance or because neither resolves it."""
        is_spike = (self.std < _NARROWEST * self.grid.spacing).any(axis=1)
        aliasing = (_ALIASING * self.arrays["unresolved"] ** 2) @ ~self.is_infinite.any(axis=1)
        at_walls = (self.at_walls * ~self.is_infinite).sum(axis=(1, 2))
        # Where the noise dies, the density has no smooth continuation, so its first cells are always somewhat off.
        for k, side in np.argwhere(self.powers == self.powers).tolist():
            first = self.marginal(k)[:, -side]
            if self.is_infinite[k, side]:
                at_walls += (
                    _OFF_IF_INFINITE
                    * first
                    * np.nan_to_num(self.grid.spacing[k] / np.maximum(self.std[:, k], self.grid.spacing[k]))
                )
            else:
                at_walls += 2 * self.at_walls[:, k, side] + first * (
                    _OFF_IF_FLAT if np.isinf(self.powers[k, side]) else _OFF_IF_POWER
                )
        return np.maximum(self.survival * np.max([is_spike, aliasing, self.opening + 0 * aliasing], axis=0), at_walls)

    @functools.cached_property
    def bound(self) -> Array:
        """On the error from the spacing in each row. It carries on from earlier rows."""
        return np.maximum.accumulate(self.local_error.sum(axis=1)) + self.unseen

    @functools.cached_property
    def box(self) -> tuple[Array, Array]:
        """For each open wall, `(rows, dim, 2)`: the L1 error that it causes, and the power by which its tail falls."""
        grid, edges = self.grid, self.arrays["edge_mass"] * self.grid.is_open
        if self.span:
            edges[0] = 0  # a flat start touches the walls through no fault of the grid
        errors, powers = 2 * edges, np.full(edges.shape, _STEEPEST_TAIL)
        for k, most in enumerate(edges.max(axis=(0, 2)).tolist()):
            if most * (n := grid.shape[k]) < _NEGLIGIBLE:
                continue
            along = self.marginal(k) + 1e-300
            centres = np.fmax((self.arrays["mean"][:, k, None] - grid.lower[k]) / grid.spacing[k], 0)
            # The mass beyond a distance r goes as r to the minus this power, which makes it r p(r) over the power.
            half_way = along[
                np.arange(len(along))[:, None], np.minimum(np.add(centres, [0, n]) // 2, n - 1).astype(int)
            ]
            powers[:, k] = np.minimum(np.maximum(np.log2(half_way / along[:, :: n - 1]) - 1, 0.5), _STEEPEST_TAIL)
            errors[:, k] *= np.maximum(np.abs([0, n] - centres) / powers[:, k], 1)
        return np.minimum(errors + 2 * self.cut, _LARGEST), powers

    @property
    def most_at_edges(self) -> float:
        """A bound on the errors of `box`, which is far quicker."""
        return 4 * max(self.grid.shape) * self.arrays["edge_mass"][bool(self.span) :].max() + 2 * self.cut.max()


class Problem(Protocol):
    def solve(self, grid: Grid, most_work: float = math.inf) -> Solution: ...


class OverBudget(NumericalError):
    """A solve that was given up as too long."""


class Unconverged(NumericalError):
    """A solve that a finer grid may mend."""


@dataclass
class Assessed:
    """A solution with the error from its spacing in each row: in the density, and in what the walls absorb."""

    solution: Solution
    density: Array
    exits: Array
    order: float = 2
    """Of that error in the spacing, as far as can be told."""
    is_bound: bool = False
    gap: float = math.inf
    """The largest from a second grid."""

    @property
    def spacing(self) -> Array:
        hidden = self.solution.arrays["subgrid"].sum(axis=1)
        return np.minimum(np.maximum(self.density, self.exits) + hidden, _LARGEST)

    @functools.cached_property
    def late(self) -> float:
        """A narrow start is unresolved at first on most grids, so a user's is judged by the later rows."""
        is_judged, elapsed, span = self.solution.is_judged, self.solution.elapsed, self.solution.span
        density = self.spacing[is_judged & (elapsed >= span / 2)].max(initial=0)
        return float(max(density, min(self.exits[elapsed >= span / 50].max(), _LARGEST)))

    @property
    def total(self) -> Array:
        return np.minimum(self.spacing + self.solution.box[0].sum(axis=(1, 2)), _LARGEST)


def by_bound(solution: Solution) -> Assessed:
    return Assessed(solution, solution.bound, np.zeros(len(solution.bound)), is_bound=True)


def by_any_second_grid(problem: Problem, solution: Solution) -> Assessed:
    """A coarser one, if that can be had."""
    found = by_second_grid(problem, solution, None) or by_second_grid(problem, solution, math.inf)
    return found or Assessed(solution, np.full(len(solution.elapsed), float(_LARGEST)), 0 * solution.elapsed)


def by_second_grid(problem: Problem, solution: Solution, coarser_gap: float | None) -> Assessed | None:
    """From a coarser grid, whose gap is at least half the error. Or, given that gap, from a finer one: the gaps to
    ever finer grids add up to the error, and the first two show how fast they fall.

    None if there is no solution on that grid: its centres may miss the start, or hit a singularity.
    """
    is_finer = coarser_gap is not None
    grid = solution.grid
    shape = [math.ceil(n * RATIO) if is_finer else math.floor(n / RATIO) for n in grid.shape]
    try:
        other = problem.solve(replace(grid, shape=shape), _MOST_WORK_TO_CHECK * solution.work + _SPARE_WORK)
    except NumericalError, ValueError:
        return None
    density, exits = _gaps(*((other, solution) if is_finer else (solution, other)))
    factor, order, gap = 2.0, 2.0, float(np.maximum(density, exits)[solution.elapsed >= solution.span / 2].max())
    if coarser_gap is not None:
        factor = 1 / (1 - np.clip(gap / (coarser_gap + 1e-300), *_FALL_OF_GAPS))
    if not is_finer and solution.is_judged.any():
        # The fall of the run's own measures suggests the order. Only where they bound the error is that relied on.
        coarse, fine = (each.local_error[solution.is_judged].sum(axis=1).max() + 1e-300 for each in (other, solution))
        order = float(np.clip(math.log(coarse / fine) / math.log(RATIO), 2, 7))
        if math.isfinite(solution.unseen + other.unseen):
            factor /= np.clip((coarse + other.unseen) / (fine + solution.unseen) / 3, 1, _MOST_GAIN)
    return Assessed(solution, np.maximum(factor * density, solution.least_error), factor * exits, order, gap=gap)


def _gaps(fine: Solution, coarse: Solution) -> tuple[Array, Array]:
    """In each row: of the density with its moments and its growth, and of the exits beside their own size."""
    grid, (first, second) = fine.grid, (fine.arrays, coarse.arrays)
    masses = resampled(fine.masses, grid, coarse.grid) - coarse.masses
    for k, side in np.argwhere(fine.is_infinite).tolist():
        beside = np.moveaxis(masses, k + 1, 0)[:: 1 - 2 * side][: min(_POOLED, coarse.grid.shape[k] // 4)]
        beside[:] = beside.mean(axis=0)
    shifts = np.abs(first["mean"] - second["mean"])
    for k in filter(grid.is_periodic, range(grid.dim)):
        period = grid.upper[k] - grid.lower[k]
        shifts[:, k] = np.minimum(shifts[:, k], period - shifts[:, k]) * (fine.std[:, k] < period / 5)
        shifts[:, k] -= np.abs(fine.std - coarse.std)[:, k] * (fine.std[:, k] >= period / 5)
    moments = np.nan_to_num((shifts + np.abs(fine.std - coarse.std)) / (fine.std + 1e-3 * grid.spacing)).max(axis=1)
    growth = np.abs(first["log_growth"] - second["log_growth"]) / np.maximum(np.abs(first["log_growth"]), 1)
    density = np.maximum(
        np.abs(masses).reshape(len(masses), -1).sum(axis=1), fine.survival * np.maximum(moments / 2, growth)
    )

    exits = np.zeros(len(density))
    if grid.absorbs and fine.is_judged.any():
        lost = np.maximum(first["lost"][-1], second["lost"][-1])
        lost = lost + min(1e-7, 1e-3 * lost.sum()) + 1e-13 * bool(fine.span)
        rate = np.maximum(first["loss_rate"], second["loss_rate"])[fine.is_judged].max(axis=0)
        for name, size in (("lost", lost), ("loss_rate", np.maximum(rate, lost / (fine.span or 1)))):
            gap = np.abs(first[name] - second[name]) / (size + 1e-300)
            exits = np.maximum(exits, gap.max(axis=(1, 2)) * fine.is_judged)
    return density, exits
