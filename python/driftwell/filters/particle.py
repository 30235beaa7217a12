"""The particle filter."""

from dataclasses import dataclass
from typing import Any

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from .carried import Carried, markov_warnings
from .method import Problem, RandomMethod

_LEARNING_JITTER = 0.2


@dataclass(frozen=True)
class Particle(RandomMethod):
    """The particle filter, for any likelihood. It reports `effective_size`, `(times,)`.

    It resamples when half the particles' worth is left, and proposes with an eye on a sharp row. Unless it jitters, its
    estimate of the likelihood is unbiased.

    Attributes:
        size: The number of particles.
        seed: None draws a fresh one.
        jitter: The width, from 0 to 1 deviations, of a kernel that parts the copies of a particle. It keeps the mean
            and the covariance of each peak. By default there is one only if the model has no noise at all, or
            learns parameters, which no noise parts.
    """

    size: int
    seed: int | None = None
    jitter: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checks.whole_number(self.size, "size", 2, 10**9))
        checks.seed_value(self.seed)
        if self.jitter is not None and not 0 <= checks.real_number(self.jitter, "jitter") <= 1:
            raise ValueError(f"jitter must be from 0 to 1, in deviations of the belief, but got {self.jitter:g}.")

    def warnings(self, problem: Problem) -> list[str]:
        return markov_warnings(problem.equations)

    def build(self, problem: Problem) -> Any:
        if "obs_noise" in problem.equations.kernels:
            raise ValueError(
                "Particle cannot take Coloured observation noise, which leaves no independent error to weigh the "
                "particles by. Use Mixture, Kalman, EnsembleKalman or Generalised."
            )
        carried = Carried.of(problem.equations)
        states = problem.model.dim + len(carried.mean)
        copies = 5 + problem.kept_rows
        require_memory(8.0 * self.size * copies * (states + 2), f"{self.size:,} particles", "Use fewer, or fewer rows.")
        matrices = 5 + self.size / core.cloud_group + problem.smoothing * 20 + problem.kept_rows
        size = 8.0 * (matrices * states**2 + 2 * problem.has_outputs * problem.outputs**2)
        require_memory(size, "The covariances of the particles", "For so many states or outputs, use EnsembleKalman.")
        assert self.seed is not None
        jitter = _LEARNING_JITTER if self.jitter is None and problem.equations.learned else self.jitter
        plan = problem.plan(core.ParticlePlan, carried.system, self.size, jitter and float(jitter))
        prior = problem.whole or problem.started(self.size, self.seed)
        return plan(carried.params, carried.start(prior, self.size), self.seed)

    def extras(self, problem: Problem, values: Array) -> dict[str, Any]:
        return {"effective_size": values[..., 0]}
