"""The Kalman filter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from ..model.starts import Gaussian, moments_of
from .carried import Carried, markov_warnings
from .method import Method, Problem, check_family
from .mixture import Mixture

_MOST_STATES = 2000


@dataclass(frozen=True)
class Kalman(Method):
    """The square-root Kalman filter. It is exact for linear models, which it recognises, and is the default for those.

    Coloured noise and unknown causes are carried in the state. With `White` observation noise it is the Kalman-Bucy
    filter.

    Attributes:
        r: Scales the information that a row adds to the covariance. Bayes' rule is `r=1, s=0`.
        s: Below `r`. The mean's gain goes with `r - s`, which `dw.misspecified` tunes for a wrong model.
        moments: For a nonlinear model, `"cubature"` (sigma points) or `"linearised"` (the extended filter).
        gate: Skips each entry that lies more than so many deviations from its prediction, and reports those as
            `gated`, `(times, obs)`.
    """

    r: float = 1
    s: float = 0
    moments: str = "cubature"
    gate: float | None = None

    def __post_init__(self) -> None:
        check_family(self)
        checks.one_of(self.moments, "moments", ("cubature", "linearised"))
        if self.gate is not None:
            checks.positive(self.gate, "gate")

    def warnings(self, problem: Problem) -> list[str]:
        return markov_warnings(problem.equations, exact=True)

    def for_problem(self, problem: Problem) -> Method:
        """One Gaussian cannot learn the size of a noise, but a bank of them can."""
        return Mixture() if problem.equations.learns_noise and self == Kalman(moments=self.moments) else self

    def build(self, problem: Problem) -> Any:
        problem.require_known_noise("Kalman with r, s or a gate")
        problem.require_outputs("Kalman")
        if obstacle := problem.equations.random_jumps:
            other = ' Or give dw.reactions kind="langevin".' * bool(problem.model.jumps.changes)
            raise ValueError(f"Kalman cannot take {obstacle}. Use Particle, or leave method out.{other}")
        is_diffuse = problem.prior == "diffuse"
        if is_diffuse and not (
            problem.equations.is_linear and (self.r, self.s) == (1, 0) and not problem.model.is_bounded
        ):
            raise ValueError('prior="diffuse" needs a linear model with no bounds, r=1 and s=0. Give a wide Gaussian.')
        carried = Carried.of(problem.equations, exact=True, finer=problem.has_finer_kernels)
        size = problem.model.dim + len(carried.mean)
        if size + problem.outputs > 2 * _MOST_STATES or size > _MOST_STATES:
            raise ValueError(
                f"Kalman would carry {size:,} states and {problem.outputs:,} outputs, and its limits are "
                f"{_MOST_STATES:,} states and {2 * _MOST_STATES:,} together. Use EnsembleKalman."
            )
        matrices = 20 * (size + problem.outputs) ** 2 + 2 * problem.kept_rows * size * (size + 1)
        require_memory(8.0 * matrices, "The covariances", "Use EnsembleKalman, or smooth fewer rows at a time.")
        prior = (
            Gaussian(np.zeros(problem.model.dim), 0)
            if is_diffuse
            else moments_of(problem.whole or problem.started(), "prior")
        )
        mean, factor = carried.extend(prior.mean[None], prior.root())
        options = float(self.r), float(self.s), self.moments == "linearised", float(self.gate or np.inf)
        plan = problem.plan(core.KalmanPlan, carried.system, *options)
        flat = np.setdiff1d(np.arange(problem.model.dim), problem.model.jumps.totals).tolist() if is_diffuse else []
        return plan(carried.params, mean, factor, flat)

    def extras(self, problem: Problem, values: Array) -> dict[str, Any]:
        return {"gated": values.astype(bool)}
