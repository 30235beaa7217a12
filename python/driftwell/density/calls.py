"""What `evolve` and `stationary` share: sweeps, the search for a grid, and the stacking of results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._support import checks
from ..data.timeline import Timeline, spaced_rows
from ..errors import warn_of
from ..model import Model
from ..paths.sweeps import sweep_axis, swept_values
from .accuracy import Assessed, Problem
from .box import Extent, first_grid, joined
from .grid import MOST_AXES, Grid
from .refinement import Search
from .setting import check_grid

_MOST_PILOTS = 9
_USUAL_TOL = 1e-3


class Sweep:
    """The model at each swept value, or just the model."""

    def __init__(self, model: Model, sweep: Mapping[str, Any] | None) -> None:
        swept = {} if sweep is None else swept_values(model, sweep)
        self.models = [model.for_call(dict(zip(swept, values))) for values in zip(*swept.values())] or [model]
        self.axis = sweep_axis(swept) if swept else {}

    def stacked(self, values: Sequence[Any]) -> Any:
        return np.array(values) if self.axis else values[0]

    def labels(self, **others: Any) -> dict[str, Any]:
        """The fields of a result that name its axes."""
        return {"coords_of": others | {"state": self.models[0].names} | self.axis, "leading": tuple(self.axis)}


def asked_grid(model: Model, grid: Grid | None) -> Grid:
    return Grid(np.full(min(model.dim, MOST_AXES), -np.inf), np.inf) if grid is None else grid


def spatial_tolerance(grid: Grid, given: Any) -> float:
    if given is not None and grid.shape is not None:
        raise ValueError("spatial_tol is for a grid that the library chooses. Drop it, or leave out the Grid's shape.")
    return _USUAL_TOL if given is None else checks.positive(given, "spatial_tol")


def solved(
    search: Search, models: list[Model], timeline: Timeline, grid: Grid, tol: float, extent_of: Callable[[int], Extent]
) -> list[Assessed]:
    """On the user's grid, or on one that is chosen. It warns of what falls short."""
    if grid.moves:
        unit = Grid(0, 1, grid.shape or 64, grid.walls)
        search.limits = np.array([[0.0, 1.0]])
        found, notes = search.on_given(unit, _with_more_cells) if grid.shape else search.chosen(unit, tol)
    elif grid.shape:
        check_grid(models[0], grid, len(models) * len(timeline.times))
        found, notes = search.on_given(grid, repr)
    else:
        pilots = spaced_rows(len(models), _MOST_PILOTS).tolist()
        extent, equations = joined([*map(extent_of, pilots)]), [models[k].equations(timeline.shapes) for k in pilots]
        first, least, search.limits = first_grid(grid, extent, equations, timeline)
        check_grid(models[0], first, 0)
        search.kept = extent.kept
        if extent.kept is None and least.size > search.most_cells:
            raise ValueError(f"This density is too narrow for its range. {search.shortfall(least)}")
        found, notes = search.chosen(first, tol)
    warn_of(notes)
    return found


def _with_more_cells(grid: Grid) -> str:
    return f"{grid.shape[0]} cells, with any open end further out" if grid.is_open.any() else f"{grid.shape[0]} cells"


def search_for(problems: Sequence[Problem], model: Model, bytes_a_cell: float, threads: int) -> Search:
    return Search(problems, np.array(model.bounds).T, len(problems) * bytes_a_cell, threads)
