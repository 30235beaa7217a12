"""A filter that has taken some rows, from which others start."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from ..model import Model
from ..model.starts import Density, Gaussian, Samples, distribution
from ..paths.starts import Start, with_start
from ..results.estimates import Posterior
from .method import Method, Problem
from .mixture import Mixture

_DRAWS = 40_000
"""That stand for a mixture."""
_NOT_A_START = "This result cannot be a start: it {}. Use its forecast, or OnlineFilter, which can go on."


@dataclass
class Ending:
    """It never changes. `stream` is a `core.Stream`, or its state."""

    problem: Problem
    method: Method
    stream: Any

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stream": self.state()}

    def state(self) -> dict[str, Array]:
        return self.stream if isinstance(self.stream, dict) else self.stream.state()

    def resumed(self, problem: Problem, method: Method) -> Any:
        """A stream that goes on from here. The problem may differ in whether it smooths."""
        if not isinstance(self.stream, dict) and method is self.method and problem.smoothing == self.problem.smoothing:
            return self.stream.copy()
        return restored(problem, method, self.state())

    def belief(self) -> Gaussian | Samples | Density:
        """Over the hidden states too, with the totals cleared."""
        stream, totals = self.resumed(self.problem, self.method), self.problem.equations.jumps.totals
        state = stream.state()
        if "filter.mean" in state:
            if np.size(state.get("filter.flat", ())):
                raise ValueError(_NOT_A_START.format("is still diffuse"))
            kept = ~np.isin(np.arange(len(state["filter.mean"])), totals)
            root = state["filter.root"] * kept
            return Gaussian(state["filter.mean"][:, 0] * kept, root.T @ root)
        if "filter.cells" in state:
            return Density(state["filter.cells"].reshape(self.method.grid.shape).clip(0))  # type: ignore[attr-defined]
        cloud = stream.cloud(_DRAWS)
        if not cloud.size:
            raise ValueError(_NOT_A_START.format("holds generalised coordinates"))
        cloud[:, list(totals)], ends = 0, cloud[:, -1].cumsum()
        return Samples(cloud[ends.searchsorted(ends[-1] * (np.arange(len(ends)) + 0.5) / len(ends)), :-1])

    def as_prior(self, problem: Problem) -> Problem:
        """The problem with this belief as its prior."""
        whole, dim = self.belief(), self.problem.model.dim
        if isinstance(whole, Density):
            return replace(problem, prior=whole)
        own = (
            Samples(whole.array[:, :dim])
            if isinstance(whole, Samples)
            else Gaussian(whole.mean[:dim], whole.cov[:dim, :dim])
        )
        prior = distribution(own, "prior", problem.model.dim, problem.model.names)
        return replace(
            problem, prior=prior, whole=whole if self.problem.equations.kernels and problem.equations.kernels else None
        )


def restored(problem: Problem, method: Method, state: dict[str, Array]) -> Any:
    blank = replace(problem, prior=method.blank(problem), whole=None)
    stream = core.Stream(method.build(blank), 0.0, np.zeros(problem.equations.functions["drift"].count("inputs")))
    stream.restore(state)
    return stream


def opened(problem: Problem, method: Method, inputs: Array, origin: Ending | None) -> Any:
    """A `core.Stream` at the problem's first time, from its prior or else from an earlier belief."""
    if origin is None:
        return core.Stream(method.build(problem), problem.t0, inputs)
    is_mixture = isinstance(method, Mixture) and isinstance(origin.method, Mixture)
    if not (is_mixture and _has_same_graphs(problem, origin.problem)):
        return core.Stream(method.build(origin.as_prior(problem)), problem.t0, inputs)
    # Samples would only approximate the components.
    stream = core.Stream(method.build(replace(problem, prior=method.blank(problem))), problem.t0, inputs)
    state = origin.state()
    kept = ("filter.components", "filter.weights", "filter.needs_truncating", "holds_totals")
    stream.restore(stream.state() | {name: state[name] for name in kept})
    return stream


def _has_same_graphs(problem: Problem, other: Problem) -> bool:
    """If so, a mixture orders its states alike, and extends them alike beyond their bounds."""
    return problem.equations.functions is other.equations.functions or (
        problem.model.dim == other.model.dim <= core.all_bent
        and not (problem.equations.kernels or other.equations.kernels)
        and not (problem.model.is_bounded or other.model.is_bounded)
    )


def with_prior(model: Model, params: Any, prior: Any) -> tuple[Model, Start, Ending | None]:
    """As `with_start`. If the prior is a filter's result, its ending stands in for it."""
    if not isinstance(prior, Posterior):
        return *with_start(model, params, prior, "prior"), None
    return model.for_call(params), "result", prior._source.only_ending()
