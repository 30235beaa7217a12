"""Checks a user's grid, or searches for one: by widening, trimming and refining until the error is met."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.executor import run_pieces
from .._support.resources import available_memory
from ..errors import NumericalError
from .accuracy import RATIO, Assessed, OverBudget, Problem, Unconverged, by_any_second_grid, by_bound, by_second_grid
from .grid import Grid, spanning

_MOST_ERROR, _MOST_BOX_ERROR = 0.05, 1e-3
"""On a user's grid, without a warning. A Gaussian has the second where a wall is 3.5 deviations from its mean."""
_MOST_WORK = 1.5e10
"""Of one grid in a search, roughly in nanoseconds."""
_WORK_TO_ADVISE, _LEAST_WORK_TO_ADVISE = 10, 3e8
"""A better grid is tried out if it takes no more than so many times the user's own, or than the second."""
_SAFETY, _SHARE_OF_SPACING = 0.7, 0.7
"""The share of a tolerance that an estimate must meet, and the share of that which the spacing may take."""
_LOST = 0.05
"""With this error at a wall, a solution says nothing of the spacing that is needed."""
_FARTHEST_GUESS = 30
"""The factor in spacing beyond which an error is not extrapolated."""
_MOST_ROUNDS, _MOST_FAILURES, _HIGHEST_ORDER = 60, 4, 7


@dataclass
class Search:
    """Some problems that are to share a grid.

    Attributes:
        limits: How far each open wall may move, `(dim, 2)`. One that gets there reflects.
        bytes_a_cell: For all the problems together.
        kept: What the box must hold when it is trimmed, `(dim, 2)`. With None, it is never trimmed.
    """

    problems: Sequence[Problem]
    limits: Array
    bytes_a_cell: float
    threads: int
    kept: Array | None = None
    _has_grown: bool = field(default=False, init=False)

    def on_given(self, grid: Grid, shown: Callable[[Grid], str]) -> tuple[list[Assessed], list[str]]:
        """With the warnings. `shown` gives the words for a grid that is advised."""
        found = self._each(lambda problem, _: self._checked(problem, grid))
        spacing = max(each.late for each in found)
        if spacing <= _MOST_ERROR and all(each.solution.most_at_edges < _MOST_BOX_ERROR for each in found):
            return found, [each.solution.doubt for each in found]
        box = _box_error(found)
        # Less than the grid's own error may be no more than its ripples.
        crowded = np.argwhere(box > min(max(spacing / 2, _MOST_BOX_ERROR), _LOST))
        reasons = [
            f"Mass reached the {('lower', 'upper')[side]} edge of axis {k}, which stands for open space."
            for k, side in crowded
        ]
        reasons += ['If a wall is really there, say so with walls="reflecting".'] * bool(reasons)
        if doubts := [each.solution.doubt for each in found if each.solution.doubt]:
            return found, [*doubts, *reasons]
        if spacing > _MOST_ERROR:
            reasons.append(f"The grid is too coarse: the error of the density or of its exits may be {spacing:.1g}.")
        if reasons:
            reasons.append(f"Try {shown(self._advised(found))}.")
        return found, reasons

    def chosen(self, first: Grid, tol: float) -> tuple[list[Assessed], list[str]]:
        found, wanted = self._refined(self._first_solved(first, math.inf), _SAFETY * tol, _MOST_WORK, _judged_error)
        notes = [each.solution.doubt for each in found]
        error = max(float(each.total[each.solution.is_judged].max(initial=0)) for each in found)
        if wanted is None or error <= tol:
            return found, notes
        text = f"The grid reached an error of {error:.2g}, short of {tol:g}. {self.shortfall(wanted)}"
        if error > 1:
            raise ValueError(text)
        return found, [*notes, f"{text} Or accept this one, with spatial_tol={1.5 * error:.1g}."]

    def shortfall(self, wanted: Grid) -> str:
        """Why a grid is not tried, and what would fit."""
        size, most = wanted.size * self.bytes_a_cell, self.most_cells
        if wanted.size <= most:
            return f"It may need {wanted}, which would take long. Pass that grid to run it anyway."
        fitting = [max(int(n * (most / wanted.size) ** (1 / wanted.dim)), 4) for n in wanted.shape]
        return (
            f"It needs about {wanted}, which would take {size / 1e9:,.0f} GB of memory. A shape of {fitting} would "
            "fit. Save fewer times, keep to a narrower box, or use dw.simulate."
        )

    @property
    def most_cells(self) -> float:
        """With room for a second resolution."""
        return available_memory() / (2 * self.bytes_a_cell)

    def _each(self, work: Callable[[Problem, Any], Assessed]) -> list[Assessed]:
        return list(run_pieces(work, self.problems, None, None, self.threads))

    def _checked(self, problem: Problem, grid: Grid) -> Assessed:
        """A bound that is small spares a second resolution. A coarser one overstates, so a finer one confirms it."""
        found = by_bound(solution := problem.solve(grid))
        if found.late > _MOST_ERROR:
            found = by_any_second_grid(problem, solution)
        if found.late > _MOST_ERROR and grid.size * RATIO**grid.dim < self.most_cells:
            found = by_second_grid(problem, solution, found.gap) or found
        return found

    def _solved(self, grid: Grid, budget: float) -> list[Assessed]:
        def solved(problem: Problem, _: Any) -> Assessed:
            solution = problem.solve(grid, 2 * budget)
            is_lost = (solution.box[0].max(axis=0) * self._may_grow(grid)).max() > _LOST
            return by_bound(solution) if is_lost else by_any_second_grid(problem, solution)

        return self._each(solved)

    def _first_solved(self, grid: Grid, budget: float) -> list[Assessed]:
        """A solve may fail on a grid that is far too coarse."""
        for _ in range(_MOST_FAILURES):
            with contextlib.suppress(Unconverged):
                return self._solved(grid, budget)
            grid = replace(grid, shape=np.ceil(np.multiply(grid.shape, RATIO)))
        return self._solved(grid, budget)

    def _advised(self, found: list[Assessed]) -> Grid:
        budget = max(_WORK_TO_ADVISE * sum(each.solution.work for each in found), _LEAST_WORK_TO_ADVISE)
        try:
            better, wanted = self._refined(found, _MOST_BOX_ERROR, budget, lambda each: each.late / 10)
        except NumericalError, ValueError:
            return self._next(found, _MOST_BOX_ERROR, max(each.late for each in found) / 10, 2, False)
        return wanted or better[0].solution.grid

    def _refined(
        self, found: list[Assessed], tol: float, budget: float, error_of: Callable[[Assessed], float]
    ) -> tuple[list[Assessed], Grid | None]:
        """The best solutions, and unless they meet the tolerance the grid that might."""
        before: tuple[Grid, float] | None = None
        for _ in range(_MOST_ROUNDS):
            grid, error = found[0].solution.grid, max(map(error_of, found))
            box = (_box_error(found) * self._may_grow(grid)).sum()
            if error + box <= tol or (box <= tol and any(each.solution.doubt for each in found)):
                return found, None
            order, is_stuck = min(each.order for each in found), False
            if before and (ratio := (before[0].spacing / grid.spacing).max()) > 1.1 and before[1] < 0.5:
                seen = math.log(before[1] / (error + 1e-300)) / math.log(ratio)
                order, is_stuck = float(np.clip(seen, 1, _HIGHEST_ORDER)), seen < 1
            wanted = self._next(found, tol, error, order, is_stuck)
            # Finer cells need shorter steps too.
            finer = max((grid.spacing / wanted.spacing).max(), 1)
            work = sum(each.solution.work for each in found) * wanted.size / grid.size * finer
            if wanted.size > self.most_cells or work > budget:
                return found, self._next(found, tol, error, order, is_stuck, most=_FARTHEST_GUESS)
            try:
                found, before = self._first_solved(wanted, budget), (grid, error)
            except OverBudget:
                return found, self._next(found, tol, error, order, is_stuck, most=_FARTHEST_GUESS)
        raise NumericalError(
            "The density reaches the edge of every box that was tried, so it may spread or drift without limit. Give "
            "the model bounds, or give a Grid with walls."
        )

    def _may_grow(self, grid: Grid) -> Any:
        return grid.is_open & (grid.ends != self.limits)

    def _next(
        self, found: list[Assessed], tol: float, error: float, order: float, is_stuck: bool, most: float = 0
    ) -> Grid:
        """`most` is the largest factor by which to refine, if not the usual one."""
        grid, box = found[0].solution.grid, _box_error(found) * self._may_grow(found[0].solution.grid)
        ends, allowed = grid.ends, (1 - _SHARE_OF_SPACING) * tol / (2 * grid.dim)
        width, spacing = grid.upper - grid.lower, grid.spacing
        if box.max() > _LOST:
            ends = ends + (box > _LOST / 5) * width[:, None] * [-1, 1]
            # A box that may be trimmed again can afford to lose its resolution.
            stretch = np.ptp(ends, axis=1) / width / (1 if self.kept is not None else 2 if grid.dim == 1 else RATIO)
            spacing = spacing * np.maximum(stretch, 1) ** (not most)
        else:
            crowded = box > max(allowed, min(error / 10, _LOST / 5))
            ends = np.where(crowded, self._widened(found, allowed), self._trimmed(found, tol, error))
            spacing = np.minimum(
                spacing / self._refinement(found, tol, error, order, is_stuck, most),
                np.ptp(ends, axis=1) / _fewest(grid),
            )
        self._has_grown |= bool((np.ptp(ends, axis=1) > width).any())
        ends = ends.clip(self.limits[:, :1], self.limits[:, 1:])
        is_wall = (ends == self.limits) & self._may_grow(grid)
        walls = [tuple("reflecting" if new else wall for wall, new in zip(*row)) for row in zip(grid.walls, is_wall)]
        return spanning(ends, np.ceil(np.minimum(np.ptp(ends, axis=1) / spacing, 1e12) - 1e-9).clip(4), walls)

    def _refinement(
        self, found: list[Assessed], tol: float, error: float, order: float, is_stuck: bool, most: float
    ) -> Any:
        """For each axis, by its share in the error. If that has not helped, all axes are refined alike."""
        if error <= _SHARE_OF_SPACING * tol:
            return 1.0
        dim = found[0].solution.grid.dim
        shares = np.max([_blame(each) for each in found], axis=0) + 1e-300
        excess = 2 * error / tol * (1 if is_stuck else shares / shares.max())
        return np.clip(
            excess ** (1 / order), 1.2 if is_stuck else 1, most or (4 if dim == 1 else 2 if dim == 2 else RATIO)
        )

    def _widened(self, found: list[Assessed], allowed: float) -> Array:
        """The ends at which each tail would be small enough, if it goes on as it does."""
        grid = found[0].solution.grid
        ends = grid.ends
        reach = np.zeros(ends.shape)
        for each in found:
            (errors, powers), centres = each.solution.box, np.nan_to_num(each.solution.arrays["mean"])[..., None]
            factors = np.where(errors > allowed, np.clip((2 * errors / allowed) ** (1 / powers), 1.1, 4), 1)
            reach = np.maximum(reach, ((factors - 1) * np.abs(ends - centres)).max(axis=0))
        return ends + np.maximum(reach, 2 * grid.spacing[:, None]) * [-1, 1]

    def _trimmed(self, found: list[Assessed], tol: float, error: float) -> Array:
        """The ends without what is empty, if that is much. A rough solution's tails are ripples, and get a margin."""
        grid = found[0].solution.grid
        ends = grid.ends.copy()
        for k in range(grid.dim * (self.kept is not None and error > _SHARE_OF_SPACING * tol)):
            assert self.kept is not None
            level, is_rough = max(tol / 200, min(error, 1) / 200), error > 0.1
            along = np.vstack([each.solution.marginal(k) for each in found])
            below, above = along.cumsum(axis=1), along[:, ::-1].cumsum(axis=1)
            first, last = ((sums > level * sums[:, -1:]).any(axis=0).argmax() for sums in (below, above))
            held = ends[k] + grid.spacing[k] * np.array([first, -last])
            held += (np.ptp(held) * (0.5 if is_rough else 0.15) + 2 * grid.spacing[k]) * np.array([-1, 1])
            if is_rough:
                held = np.array([min(held[0], self.kept[k, 0]), max(held[1], self.kept[k, 1])])
            held = np.where(self._may_grow(grid)[k], held.clip(*ends[k]), ends[k])
            if np.ptp(held) < np.ptp(ends[k]) * (0.3 if self._has_grown else 0.6):
                ends[k] = held
        return ends


def _fewest(grid: Grid) -> Array:
    """Cells along each axis of a box that has been trimmed."""
    return np.minimum(grid.shape, fewest_cells(grid.dim))


def fewest_cells(dim: int) -> int:
    """Along each axis, for a search to start from."""
    return (64, 32, 20, 14)[dim - 1]


def _judged_error(found: Assessed) -> float:
    return float(found.spacing[found.solution.is_judged].max(initial=0))


def _box_error(found: list[Assessed]) -> Array:
    return np.max([each.solution.box[0].max(axis=0) for each in found], axis=0)


def _blame(found: Assessed) -> Array:
    """For each axis, a measure of the error that its spacing causes."""
    solution = found.solution
    narrowness = np.nan_to_num(solution.grid.spacing / np.maximum(solution.std, solution.grid.spacing))
    measures = solution.local_error + solution.arrays["subgrid"] + 0.01 * solution.survival[:, None] * narrowness**4
    return measures[solution.is_judged].max(axis=0, initial=0)
