"""What a filtering method is given, and what it must provide."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array, Shape
from .._support.native import core
from ..data.timeline import Timeline
from ..model import Model
from ..model.equations import Equations
from ..model.learning import natural_moments
from ..model.starts import Density, Gaussian, Samples
from ..paths.starts import Start, resolved
from ..results.estimates import Cause

_SEED_STRIDE = 0xD1342543DE82EF95
"""Between series. It is large and odd, so that nearby seeds share no stream."""


@dataclass
class Problem:
    """A model and a prior, with the shapes of the data that will come.

    Attributes:
        known: The shapes of the inputs and supplied causes.
        outputs: The length of a row.
        timeline: Of a batch; a stream has none. A method may use it to check sizes, but must not let it change any
            row's result, or streaming would not match.
        opening: Of a stream: its first time and inputs.
        lag: How many later rows a smoother uses, if not all.
        whole: The prior with the hidden states of coloured noise and causes, if it has them.
        has_finer_kernels: Whether approximate Markov forms take more states than is usual.
        shown: The states and the entries of the unknown causes.
    """

    model: Model
    prior: Start
    known: dict[str, Shape]
    outputs: int
    t0: float
    dt: float | None
    smoothing: bool = False
    timeline: Timeline | None = None
    opening: Timeline | None = None
    lag: int | None = None
    whole: Gaussian | Samples | None = None
    has_finer_kernels: bool = False
    equations: Equations = field(init=False)
    shown: int = field(init=False)
    has_outputs: bool = field(init=False)

    def __post_init__(self) -> None:
        self.equations = equations = self.model.equations(self.known, self.outputs)
        if equations.outputs == 0:
            raise ValueError("The model has no observations. Give it observe and obs_noise, or a log_likelihood.")
        self.shown = (
            equations.dim + equations.functions["drift"].count("signals") if equations.causes else equations.dim
        )
        self.has_outputs = equations.functions["observe"].results > 0

    def __getstate__(self) -> dict[str, Any]:
        """Another process makes its own equations."""
        return vars(self) | {"equations": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def rows(self) -> int:
        return 0 if self.timeline is None else len(self.timeline.times)

    @property
    def kept_rows(self) -> int:
        """How many a smoother holds at once."""
        return self.smoothing * (self.rows if self.lag is None else min(self.rows, self.lag + 1))

    def bare(self) -> Problem:
        """Without its prior and its times."""
        return replace(self, prior="result", whole=None, timeline=None)

    def plan(self, kind: Callable[..., Any], system: Any, *options: Any) -> Any:
        """A compiled filter of that kind, which serves every prior and every value of the held parameters."""

        def build() -> Any:
            step = math.inf if self.dt is None else self.dt
            return kind(core.FilterSetup(system, self.model.dim, self.shown, step, self.smoothing), *options)

        return self.equations.cached((kind, system, self.dt, self.smoothing, options), build)

    def started(self, count: int | None = None, seed: int | None = None) -> Gaussian | Samples | Density:
        """The prior at the model's parameters. A method that draws says how many points it has, and its seed."""
        if not isinstance(self.prior, str):
            return self.prior
        timeline = self.timeline or self.opening
        assert timeline is not None
        return resolved(self.prior, self.model, "prior", timeline, count, seed)

    def require_flow(self, method: str) -> None:
        if described := self.model.jumps.described():
            others = "Particle" if self.equations.random_jumps else "Mixture, Kalman, EnsembleKalman or Particle"
            raise ValueError(f"{method} cannot take a model with {described}. Use {others}.")

    def require_known_noise(self, method: str) -> None:
        if self.equations.learns_noise:
            raise ValueError(f"{method} cannot learn the size of a noise. Use Mixture or Particle, or dw.fit.")

    def require_outputs(self, method: str) -> None:
        if families := self.equations.families:
            raise ValueError(
                f"{method} needs normal errors, but observe gives {families[0]}. Use Mixture, Particle or GridFilter."
            )
        if not self.has_outputs:
            raise ValueError(
                f"{method} needs observe and obs_noise. For a log_likelihood, use Mixture, Particle or GridFilter."
            )

    def beliefs(self, arrays: dict[str, Array]) -> dict[str, Any]:
        """The fields of `Beliefs` that come from a core's arrays."""
        dim = self.model.dim
        mean, std = arrays["mean"], arrays["std"]
        causes, learned = self.named_causes(mean[..., dim:], std[..., dim:])
        if self.shown > dim:
            mean, std = mean[..., :dim].copy(), std[..., :dim].copy()
        return {
            "mean": mean,
            "std": std,
            "causes": causes,
            "learned": learned,
            "predicted": arrays.get("predicted"),
            "_cov": arrays.get("cov"),
        }

    def named_causes(self, means: Array, stds: Array) -> tuple[dict[str, Cause], dict[str, Cause]]:
        """The model's own, and the learned parameters."""
        logs, found, end = self.equations.learned, (dict[str, Cause](), dict[str, Cause]()), 0
        for name, shape in self.equations.causes.items():
            entries = slice(end, end := end + math.prod(shape))
            mean, std = natural_moments(means[..., entries], stds[..., entries], logs.get(name, False))
            found[name in logs][name] = Cause(mean=mean, std=std)
        return found

    def row_shapes(self, with_cov: bool) -> dict[str, Shape]:
        """Of the arrays that every method fills."""
        shapes: dict[str, Shape] = {"mean": (self.shown,), "std": (self.shown,)}
        if with_cov:
            shapes["cov"] = (self.model.dim,) * 2
        if self.has_outputs:
            shapes["predicted"] = shapes["predicted_var"] = (self.outputs,)
        return shapes


class Method:
    """A way of filtering. Methods are immutable descriptions, so one can serve many calls."""

    has_normal_beliefs = True
    takes_noise_jumps = False
    """Whether it follows a Stratonovich diffusion over a jump."""

    @property
    def lag(self) -> int:
        """How many later rows a filter's estimates take from its smoother."""
        return 0

    def settled(self) -> Method:
        """With whatever is left to chance decided, so that every piece of a call agrees."""
        return self

    def for_series(self, number: int) -> Method:
        """The same method on the random stream of that series. The first keeps the seed itself."""
        return self

    def for_problem(self, problem: Problem) -> Method:
        """The method that does this one's work there."""
        return self

    def row_length(self, outputs: int) -> int:
        """How many entries a row of data has, for a model with that many outputs."""
        return outputs

    def for_likelihood(self) -> Method | None:
        """The method that gives this one's marginal likelihood, or None for the default."""
        return self

    def blank(self, problem: Problem) -> Start:
        """Any prior that it can take, for a filter whose state is about to be restored."""
        return Gaussian(np.clip(0.0, *problem.model.bounds), 0)

    def build(self, problem: Problem) -> Any:
        """The `core.Filter`, holding the prior. Refuses, by name, a problem that it cannot take."""
        raise NotImplementedError

    def warnings(self, problem: Problem) -> list[str]:
        """Those that are plain before any row is seen."""
        return []

    def second_opinion(
        self, problem: Problem, arrays: dict[str, Array], arrays_by: Callable[[Method], dict[str, Array]]
    ) -> str:
        """A warning, if the results of a batch do not stand when it is run again by another resolution."""
        return ""

    def extras(self, problem: Problem, values: Array) -> dict[str, Any]:
        """Names the core's extra results, which lie along the last axis."""
        return {}


class RandomMethod(Method):
    """A dataclass with a `seed`, which may be None."""

    seed: int | None
    has_normal_beliefs = False

    def settled(self) -> RandomMethod:
        return replace(self, seed=checks.seed_value(self.seed))  # type: ignore[type-var]

    def for_series(self, number: int) -> Method:
        assert self.seed is not None
        return replace(self, seed=(self.seed + number * _SEED_STRIDE) % 2**64) if number else self  # type: ignore[type-var]


def check_family(method: Any) -> None:
    r, s = checks.positive(method.r, "r"), checks.real_number(method.s, "s")
    if s >= r:
        raise ValueError(f"The (r, s) family needs s < r, but got r={r:g} and s={s:g}. Bayes' rule is r=1, s=0.")
