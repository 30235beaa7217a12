"""Walls that move, as a change of coordinate: `u = (x - lower) / (upper - lower)` stays between 0 and 1."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._tracing import Scope, Symbolic
from ..data.timeline import Timeline
from ..model.equations import WALL_ROLES, Equations
from ..paths.starts import as_function
from .grid import Grid, resampled, spanning

_CLOSED = 1e-6
"""Walls have met once they are this share of their first distance apart."""
_INSTANT = 1e-9
"""Of a run's length. Walls that move within it jump."""


def wall_functions(grid: Grid) -> dict[str, Callable[..., Any]]:
    """By role, with a fixed end as a function too."""
    return {role: as_function(getattr(grid, role)) for role in WALL_ROLES}


def walls_at(equations: Equations, times: Array, **groups: Any) -> Array:
    """Shape `(times, 2)`."""
    return np.hstack([equations.evaluate(role, time=times[:, None], **groups) for role in WALL_ROLES])


class Frame:
    """The model in that coordinate. Its last event moves the density when the walls jump, or meet.

    Attributes:
        walls: At each saved time, and NaN once they have met.
    """

    def __init__(self, equations: Equations, timeline: Timeline, grid: Grid) -> None:
        self._given, self._start, self._instant = equations, timeline.knots.item(0), _INSTANT * timeline.span
        self._absorbs = grid.absorbs
        self.first = low, high = walls_at(equations, timeline.knots[:1])[0]
        if not (low < high and np.isfinite(high - low)):
            raise ValueError(f"The walls start at {low:g} and {high:g}. Give finite ones, with lower < upper at first.")
        if equations.jumps.totals:
            raise ValueError("A total cannot have walls that move. Give the Grid fixed ends.")
        self._least = _CLOSED * (high - low)
        self._event = len(equations.jumps.triggers)
        framed = equations.cached(("frame", self._start, self._instant), self._framed)
        self.equations = framed.with_values(equations.params, {})
        self.walls = self._open_walls(timeline.times)

    def with_jumps(self, timeline: Timeline) -> Timeline:
        """Its breakpoints lie just either side of each."""
        walls = self._open_walls(timeline.knots)
        is_closed = np.isnan(walls[:, 0])
        if is_closed.any() and not self._absorbs:
            raise ValueError(
                f"The walls meet by t = {timeline.knots[is_closed][0]:g}, and neither absorbs. Give "
                'walls="absorbing", or end earlier.'
            )
        has_moved = np.abs(np.diff(walls, axis=0)).max(axis=1) > self._least
        jumps = (has_moved & (np.diff(timeline.knots) < self._instant)) | np.diff(is_closed)
        due = [(knot + 1, self._event) for knot in np.flatnonzero(jumps).tolist()]
        return replace(timeline, due=sorted([*timeline.due, *due]))

    def on_fixed_grid(self, arrays: dict[str, Array], grid: Grid, fixed: Grid) -> dict[str, Array]:
        """From a run on `grid`, which spans 0 to 1."""
        p, widths = np.zeros((len(self.walls), *fixed.shape)), np.diff(self.walls)
        for row in np.flatnonzero(arrays["p"].any(axis=1)):
            masses = arrays["p"][row] * grid.cell_volume
            moved = resampled(masses, spanning(self.walls[row], grid.shape), fixed).clip(0)
            p[row] = moved * masses.sum() / moved.sum() / fixed.cell_volume
        mean = self.walls[:, :1] + widths * arrays["mean"]
        return arrays | {"p": p, "mean": mean, "cov": widths[..., None] ** 2 * arrays["cov"]}

    def _open_walls(self, times: Array) -> Array:
        walls = walls_at(self._given, times)
        walls[~np.logical_and.accumulate(walls[:, 1] - walls[:, 0] > self._least)] = np.nan
        return walls

    def _framed(self) -> Equations:
        given = self._given
        jumps = given.jumps._replace(triggers=(*given.jumps.triggers, "at"), times=(*given.jumps.times, None))
        unbounded = np.full(1, -np.inf), np.full(1, np.inf)
        framed = given.extended(0, self._rewritten, jumps=jumps, bounds=unbounded, uses_time=True)
        framed.functions[f"events[{self._event}].reset"] = self._wall_jump()
        return framed

    def _walls(self, scope: Scope, shared: dict[str, Any], t: Any) -> tuple[Symbolic, Symbolic]:
        """The lower wall, and the width."""
        low, high = (scope.call(self._given.functions[role], **shared | {"time": scope.lift(t)}) for role in WALL_ROLES)
        return low, high - low

    def _is_open(self, scope: Scope, shared: dict[str, Any], width: Symbolic) -> Symbolic:
        return width > _CLOSED * self._walls(scope, shared, self._start)[1]

    def _rewritten(self, role: str, function: Any) -> Any:
        scope = Scope()
        arguments = scope.arguments(function)
        shared = {name: values for name, values in arguments.items() if name not in ("draws", "data")}
        u, t = arguments["state"], arguments["time"]
        low, width = self._walls(scope, shared, t)
        x, (lower, upper) = low + width * u, self._given.bounds
        given = {"state": np.clip(x, lower, upper) if np.isfinite(np.r_[lower, upper]).any() else x}
        given |= {"data": low + width * arguments["data"]} if role == "fitness" else {}
        values: Any = scope.call(function, **arguments | given)
        if role == "drift":
            values = (values - scope.jacobian(x, t)[0]) / width
        elif role == "noise":
            values = values * np.where(self._is_open(scope, shared, width), 1 / width, 0)
        elif role.endswith(".reset"):
            values = (values - low) / width
        if role in ("drift", "fitness") or role.endswith(".rate"):
            values = np.where(self._is_open(scope, shared, width), values, 0)
        return scope.function(values, **arguments)

    def _wall_jump(self) -> Any:
        scope = Scope()
        shared = scope.arguments(self._given.functions["drift"])
        (low, width), before = (self._walls(scope, shared, shared["time"] - lag) for lag in (0, self._instant))
        x, meeting = before[0] + before[1] * shared["state"], low + width / 2
        is_above = np.where(meeting == meeting, x > meeting, shared["state"] > 0.5)
        moved = np.where(self._is_open(scope, shared, width), (x - low) / width, np.where(is_above, 2.0, -1.0))
        return scope.function(moved, **shared)
