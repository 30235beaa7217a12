"""The Kushner-Stratonovich equation on a grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..density.accuracy import RATIO
from ..density.grid import FEWEST_CELLS, Grid, require_fixed
from ..density.setting import check_grid, check_model, has_interface
from ..density.start import mass_cut_off, masses_of, pull_of
from ..errors import NumericalError
from ..model.starts import Density, moments_of
from .method import Method, Problem, check_family

__all__ = ["GridFilter"]

_MOST_CUT, _MOST_GAP = 0.02, 0.1
"""Of the prior beyond the grid, and between two resolutions in deviations."""
_WIDE, _SHARP = 2.5, 10
"""The cells in a deviation at which the eighth order leaves nothing to check, and the deviations in a box."""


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

    takes_noise_jumps = True

    def __post_init__(self) -> None:
        require_fixed(self.grid, "GridFilter")
        check_family(self)
        checks.positive(self.tol, "tol")

    def build(self, problem: Problem) -> Any:
        grid, equations = self.grid, problem.equations
        check_model(problem.model, equations, grid, "GridFilter")
        check_grid(problem.model, grid, 8 + 2 * problem.outputs + problem.rows + 2 * problem.kept_rows)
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
        timeline = problem.timeline or problem.opening
        assert timeline is not None
        masses = masses_of(problem.started(), "prior", grid, pull_of(equations, grid, problem.t0, timeline.inputs[0]))
        is_open, jumps = tuple(grid.is_open.ravel().tolist()), has_interface(equations, timeline)
        options = tuple(grid.native()), float(self.r), float(self.s), float(self.tol), is_open, jumps
        return problem.plan(core.GridPlan, equations.system, *options)(equations.params, masses)

    def second_opinion(
        self, problem: Problem, arrays: dict[str, Array], arrays_by: Callable[[Method], dict[str, Array]]
    ) -> str:
        """A coarser grid that agrees clears it. Failing that, a finer one decides."""
        assert problem.timeline is not None
        grid, is_later, gap = self.grid, problem.timeline.times > problem.t0, 0.0
        # A first row that is sharp beside the box makes up for what that cuts off a vague prior.
        if (is_later[0] or (arrays["std"][..., 0, :] > (grid.upper - grid.lower) / _SHARP).any()) and (
            cut := mass_cut_off(problem.started(), grid, problem.model.bounds).sum()
        ) > _MOST_CUT:
            return (
                f"The grid leaves out {min(cut, 1):.0%} of the prior. Widen it, or say that the walls are real with "
                'walls="reflecting".'
            )
        if not is_later.any() or (not grid.absorbs and (arrays["std"] > _WIDE * grid.spacing).all()):
            return ""
        periods = np.where([*map(grid.is_periodic, range(grid.dim))], grid.upper - grid.lower, np.inf)
        # How far a grid widens a narrow prior hangs on where its centres fall, so a coarser one may agree by chance.
        prior = problem.started()
        is_narrow = (
            not isinstance(prior, Density) and (moments_of(prior, "prior").matrix().diagonal() < grid.spacing**2).any()
        )
        for ratio in [RATIO] if is_narrow else [1 / RATIO, RATIO]:
            shape = np.rint(np.multiply(grid.shape, ratio)).clip(FEWEST_CELLS)
            try:
                other = arrays_by(replace(self, grid=replace(grid, shape=shape)))
            except NumericalError, ValueError:  # such as a prior that is an array of this grid's shape
                continue
            shifts = np.abs(other["mean"] - arrays["mean"])
            shifts = np.minimum(shifts, periods - shifts) * (arrays["std"] < periods / 5)
            gaps = (shifts + np.abs(other["std"] - arrays["std"])) / (arrays["std"] + grid.spacing / 10)
            if (gap := gaps[..., is_later, :].max()) < _MOST_GAP:
                return ""
        text = f"The grid is too coarse: a finer one moves the estimates by {gap:.1g} deviations. Use thrice the cells."
        return text if gap else ""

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
                # A circle is cut opposite its mean, so quantiles lie around that, even beyond the ends.
                turns, cut = 0 * levels, 0.0
                if grid.is_periodic(k):
                    turn, opposite = divmod(result.mean[*row, k] - edges[0] - np.ptp(edges) / 2, np.ptp(edges))
                    cut = np.interp(edges[0] + opposite, edges, below[row])
                    turns = turn + (levels + cut > 1)
                shares = levels + cut - (levels + cut > 1)
                found[:, *row, k] = np.interp(shares, below[row], edges) + turns * np.ptp(edges)
        return found
