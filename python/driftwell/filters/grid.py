"""The Kushner-Stratonovich equation on a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..density.grid import Grid
from ..density.setting import check_fit
from ..density.start import masses_of
from ..model.starts import Density
from .method import Method, Problem, check_family

__all__ = ["GridFilter"]


@dataclass(frozen=True)
class GridFilter(Method):
    """The exact nonlinear filter, as replicator-mutator dynamics on a grid of one to four dimensions.

    It reports `p`, `(times, *shape)`, the `grid`, and `atoms`, `(times, dim, 2)`: the mass that has stuck to each
    absorbing wall. Atoms keep their likelihood and count in the moments.

    Attributes:
        grid: The cells and the walls.
        r: Scales the information that a row adds. Bayes' rule is `r=1, s=0`, and a `log_likelihood` needs that.
        s: Below `r`. The mean's gain goes with `r - s`.
        tol: The L1 error that time stepping may add between two rows.
    """

    grid: Grid
    r: float = 1
    s: float = 0
    tol: float = 1e-7

    def __post_init__(self) -> None:
        checks.instance_of(self.grid, "grid", Grid)
        check_family(self)
        checks.positive(self.tol, "tol")

    def build(self, problem: Problem) -> Any:
        grid, equations = self.grid, problem.equations
        problem.require_flow("GridFilter")
        check_fit(
            problem.model,
            equations,
            grid,
            "GridFilter",
            8 + 2 * problem.outputs + problem.rows + 2 * problem.kept_rows,
        )
        if "obs_noise" in equations.kernels or not (
            equations.functions["obs_noise"].uses("draws")
            or equations.obs_noise
            or "log_likelihood" in equations.functions
        ):
            raise ValueError(
                "GridFilter needs Independent or White observation noise, or a log_likelihood, to weigh the cells by. "
                "For Coloured noise or none, use Kalman."
            )
        if (self.r, self.s) != (1, 0):
            problem.require_outputs("GridFilter with r and s other than 1 and 0")
            if "log_likelihood" in equations.functions:
                raise ValueError("GridFilter needs r=1 and s=0 for errors that depend on the state. Or use Kalman.")
        masses, is_open = (
            masses_of(problem.started(), "prior", grid),
            tuple(side is None for pair in grid.walls for side in pair),
        )
        options = tuple(grid.native()), float(self.r), float(self.s), float(self.tol), is_open
        return problem.plan(core.GridPlan, equations.system, *options)(equations.params, masses)

    def extras(self, problem: Problem, values: Array) -> dict[str, Any]:
        grid, rows = self.grid, values.shape[:-1]
        p, atoms = values[..., : grid.size], values[..., grid.size :]
        return {"p": p.reshape(rows + grid.shape), "atoms": atoms.reshape(*rows, grid.dim, 2), "grid": grid}

    def blank(self, problem: Problem) -> Density:
        return Density(np.ones(self.grid.shape))

    def quantiles(self, result: Any, levels: Array) -> Array:
        """Mass is spread evenly within a cell."""
        grid, found = self.grid, np.empty((len(levels), *result.mean.shape))
        volume = np.prod((grid.upper - grid.lower) / grid.shape)
        for k in range(grid.dim):
            masses = volume * result.p.sum(axis=tuple(j - grid.dim for j in range(grid.dim) if j != k))
            stuck = result.atoms[..., k, :]
            # What has stuck to the walls of other axes is taken to lie like the rest along this one.
            masses *= (1 - stuck.sum(-1, keepdims=True)) / masses.sum(-1, keepdims=True).clip(1e-300)
            below = np.concatenate([stuck[..., :1], masses], axis=-1).cumsum(-1)
            edges = np.linspace(grid.lower[k], grid.upper[k], grid.shape[k] + 1)
            for row in np.ndindex(below.shape[:-1]):
                found[:, *row, k] = np.interp(levels, below[row], edges)
        return found
