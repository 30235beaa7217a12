"""A model on a grid: the checks that every call shares, and what results compute on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from ..data.timeline import Timeline
from ..model import Model
from ..model.equations import Equations
from .geometry import velocity_field
from .grid import MOST_AXES, Grid

_WORKING_BYTES = 170
"""What a cell takes while it is stepped."""


def check_model(model: Model, equations: Equations, grid: Grid | None, who: str) -> None:
    """Refuses a model that has no density of its own on such a grid."""
    checks.instance_of(grid, "grid", Grid, type(None))
    if model.dim > MOST_AXES:
        raise ValueError(f"{who} takes up to {MOST_AXES} states, but dim is {model.dim}. Use dw.simulate.")
    if grid is not None and grid.dim != model.dim:
        raise ValueError(
            f"The grid has {grid.dim} axes, but dim is {model.dim}. Give the grid one axis for each state."
        )
    if "noise" in equations.kernels or equations.causes:
        raise ValueError(
            f"{who} cannot take Coloured noise, unknown causes or learn, under which the state alone is not Markov. "
            "Add the noise to the model as a state of its own, or use dw.simulate or another filter."
        )
    jumps = model.jumps
    for is_given, what, remedy in (
        (jumps.period, "a step", "Use dw.simulate, or another filter."),
        (jumps.changes, "reactions", 'Give dw.reactions kind="langevin", or use dw.simulate or Particle.'),
        ("when" in jumps.triggers, "events at a threshold", "Use an absorbing wall, or dw.simulate or Particle."),
    ):
        if is_given:
            raise ValueError(f"{who} cannot take a model with {what}. {remedy}")


def bytes_a_cell(saved: float) -> float:
    return _WORKING_BYTES + 8 * saved


def check_grid(model: Model, grid: Grid, saved: float) -> None:
    """Refuses a grid that would not fit in memory with so many saved copies, or that passes the model's bounds."""
    require_memory(
        grid.size * bytes_a_cell(saved), f"A grid of shape {grid.shape}", "Use fewer cells, or save fewer times."
    )
    for k, (low, h, n) in enumerate(zip(grid.lower.tolist(), grid.spacing.tolist(), grid.shape)):
        first, last, lower, upper = low + 0.5 * h, low + (n - 0.5) * h, model.bounds[0][k], model.bounds[1][k]
        if first < lower or last > upper:
            raise ValueError(
                f"The grid's cells run from {first:g} to {last:g} in {model.names[k]}, past the model's bounds, "
                f"{lower:g} to {upper:g}. End the grid at the bound, and give it a wall there."
            )


def has_interface(equations: Equations, timeline: Timeline) -> bool:
    """Whether a Stratonovich diffusion jumps."""
    return equations.is_stratonovich and equations.noise_jump(timeline.knots, timeline.inputs) is not None


def plan_of(equations: Equations, grid: Grid, timeline: Timeline) -> Any:
    axes, jumps = grid.native(), has_interface(equations, timeline)
    return equations.cached(
        ("density", jumps, *axes),
        lambda: core.DensityPlan(axes, equations.system, equations.functions.get("fitness"), jumps),
    )


def stepper_of(equations: Equations, grid: Grid, timeline: Timeline) -> Any:
    return core.DensityStepper(plan_of(equations, grid, timeline), equations.params)


@dataclass(frozen=True)
class Setting:
    """A model with its fitness, a grid, and the times with their inputs."""

    model: Model
    grid: Grid
    timeline: Timeline

    @property
    def equations(self) -> Equations:
        return self.model.equations(self.timeline.shapes)

    @property
    def fitness(self) -> Any:
        return self.equations.functions.get("fitness")

    @property
    def rows(self) -> Iterator[tuple[float, Array]]:
        """Each saved time, with the inputs that hold at it."""
        return zip(self.timeline.times, self.timeline.saved_inputs)

    def stepper(self) -> Any:
        return stepper_of(self.equations, self.grid, self.timeline)

    def current(self, p: Array) -> Array:
        p = p.reshape(-1, *self.grid.shape)
        stepper, out = self.stepper(), np.empty((*p.shape, self.grid.dim))
        for row, (t, held) in enumerate(self.rows):
            for k, h in enumerate(self.grid.spacing):
                out[row, ..., k] = h * stepper.current(k, p[row], t, held)
        return out

    def growth_rates(self, p: Array) -> Array:
        if self.fitness is None:
            raise ValueError("This needs selection. Call evolve with a fitness.")
        stepper = self.stepper()
        return np.array([stepper.growth(density, t, held) for density, (t, held) in zip(p, self.rows)])

    @property
    def is_frequency_dependent(self) -> bool:
        return self.fitness.uses("data")

    def velocity(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.array([velocity_field(self.grid, *pair) for pair in zip(np.log(p), self.growth_rates(p))])


def history(grid: Grid, rows: int) -> dict[str, Array]:
    """The arrays that the core fills."""
    dim = grid.dim
    shapes = {"p": grid.shape, "cov": (dim, dim), "log_survival": (), "log_growth": ()}
    shapes |= dict.fromkeys(("mean", "truncation", "subgrid", "unresolved"), (dim,))
    shapes |= dict.fromkeys(("lost", "loss_rate", "edge_mass"), (dim, 2))
    return {name: np.zeros((rows, *shape)) for name, shape in shapes.items()}


def wall_cells(grid: Grid) -> int:
    """How many cells have a face on an absorbing wall, counted once for each."""
    return sum(pair.count("absorbing") * grid.size // n for pair, n in zip(grid.walls, grid.shape))


def wall_powers(equations: Equations, grid: Grid, timeline: Timeline) -> Array:
    """The power of the distance as which a density goes at each reflecting wall where the noise dies, `(dim, 2)`.

    It is infinite where the diffusion does not die linearly, and NaN at any other wall.
    """
    powers = np.full((grid.dim, 2), np.nan)
    for k, side in np.ndindex(powers.shape) if equations.functions["noise"].uses("state") else ():
        points, inward = (
            np.tile(grid.lower + 0.61 * (grid.upper - grid.lower), (3, 1)),
            (1 - 2 * side) * grid.spacing[k],
        )
        points[:, k] = grid.ends[k, side] + inward * np.arange(3)
        drift, diffusion = equations.drift_and_diffusion(points, time=timeline.knots[0], inputs=timeline.inputs[0])
        on, near, far = diffusion[:, k, k]
        if grid.walls[k][side] in (None, "reflecting") and on < 1e-9 * near:
            powers[k, side] = drift[0, k] * inward / near - 1 if 1.5 * near < far < 2.5 * near else np.inf
    return powers
