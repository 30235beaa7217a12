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
from .grid import Grid

_WORKING_BYTES = 170
"""What a cell takes while it is stepped."""


def check_fit(model: Model, equations: Equations, grid: Grid, who: str, saved: float) -> None:
    """Refuses a model that has no density of its own on this grid, and a grid that would not fit in memory."""
    checks.instance_of(grid, "grid", Grid)
    if grid.dim != model.dim:
        raise ValueError(
            f"The grid has {grid.dim} axes, but dim is {model.dim}. Give the grid one axis for each state."
        )
    if "noise" in equations.kernels or equations.causes:
        raise ValueError(
            f"{who} cannot take Coloured noise, unknown causes or learn, under which the state alone is not Markov. "
            "Add the noise to the model as a state of its own, or use dw.simulate or another filter."
        )
    size = float(grid.size) * (_WORKING_BYTES + 8 * saved)
    require_memory(size, f"A grid of shape {grid.shape}", "Use fewer cells, or save fewer times.")
    for k, (low, h, n) in enumerate(zip(grid.lower.tolist(), grid.spacing.tolist(), grid.shape)):
        first, last, lower, upper = low + 0.5 * h, low + (n - 0.5) * h, model.bounds[0][k], model.bounds[1][k]
        if first < lower or last > upper:
            raise ValueError(
                f"The grid's cells run from {first:g} to {last:g} in {model.names[k]}, past the model's bounds, "
                f"{lower:g} to {upper:g}. End the grid at the bound, and give it a wall there."
            )


@dataclass(frozen=True)
class Setting:
    """A model with its fitness, a grid, and the times with their inputs."""

    model: Model
    grid: Grid
    timeline: Timeline

    @classmethod
    def of(cls, model: Model, grid: Grid, timeline: Timeline, who: str) -> Setting:
        equations = model.smooth_equations(timeline.shapes)
        check_fit(model, equations, grid, who, len(timeline.times))
        equations.check_noise(timeline.knots, timeline.inputs)
        return cls(model, grid, timeline)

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
        equations, axes = self.equations, self.grid.native()
        plan = equations.cached(("density", *axes), lambda: core.DensityPlan(axes, equations.system))
        return core.DensityStepper(plan, equations.params, self.fitness)

    def current(self, p: Array) -> Array:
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
    shapes |= dict.fromkeys(("mean", "spatial_error", "unresolved"), (dim,))
    shapes |= dict.fromkeys(("lost", "loss_rate", "edge_mass"), (dim, 2))
    return {name: np.zeros((rows, *shape)) for name, shape in shapes.items()}
