"""The adaptive mixture filter."""

from dataclasses import dataclass, field
from typing import Any

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from .carried import Carried, markov_warnings
from .method import Method, Problem

_MOST_STATES, _MOST_COMPONENTS = 2000, 2000


@dataclass(frozen=True)
class Mixture(Method):
    """A weighted sum of bent Gaussians, and the default for nonlinear models. It draws nothing.

    A component splits where the model bends too much across it, and components that have become alike merge. It reports
    their number after each row as `components`, `(times,)`.

    Attributes:
        tol: Governs splits, merges and steps. The default gives errors of a few hundredths of a deviation, and each
            tenth divides them by two or three.
        budget: The most components. By default 256, or fewer past about 10 states.
    """

    tol: float = 1e-4
    budget: int | None = None
    _gives_up: bool = field(default=False, repr=False, compare=False, kw_only=True)
    """Whether a belief that it cannot hold is an error, so that another method can take over."""

    has_normal_beliefs = False

    def __post_init__(self) -> None:
        if not 1e-10 <= checks.real_number(self.tol, "tol") < 1:
            raise ValueError(f"tol must be at least 1e-10 and under 1, but got {self.tol:g}. The default is 1e-4.")
        if self.budget is not None:
            object.__setattr__(self, "budget", checks.whole_number(self.budget, "budget", 1, _MOST_COMPONENTS))

    def warnings(self, problem: Problem) -> list[str]:
        return markov_warnings(problem.equations, exact=True)

    def build(self, problem: Problem) -> Any:
        if obstacle := problem.equations.random_jumps:
            raise ValueError(f"Mixture cannot take {obstacle}. Use Particle, or leave method out.")
        carried = Carried.of(problem.equations, exact=True, finer=problem.has_finer_kernels)
        size = problem.model.dim + len(carried.mean)
        if max(size, problem.outputs) > _MOST_STATES:
            raise ValueError(
                f"Mixture would carry {size:,} states and {problem.outputs:,} outputs, and its limit is "
                f"{_MOST_STATES:,} of each. Use EnsembleKalman."
            )
        each = 60 * (size + problem.outputs) ** 2 + 4 * problem.kept_rows * size**2
        require_memory(8.0 * each * (self.budget or 1), "The components", "Lower the budget, or smooth fewer rows.")
        plan = problem.plan(core.MixturePlan, carried.system, float(self.tol), self.budget or 0, self._gives_up)
        return plan(carried.params, carried.start(problem.whole or problem.started(), 1))

    def extras(self, problem: Problem, values: Array) -> dict[str, Any]:
        return {"components": values[..., 0].astype(int)}
