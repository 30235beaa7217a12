"""Carries unknown causes and coloured noise in the state, which leaves a system driven by white noise alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import covariance
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from .._tracing import Scope, Symbolic
from ..kernels import Custom, Kernel
from ..model.equations import Equations
from ..model.starts import Samples, moments_of
from .method import Problem

_MOST_MARKOV_ERROR = 0.02


def _approximation(equations: Equations, exact: bool) -> tuple[int, float]:
    """The states of an approximate Markov form, and the share of an observation error's variance that stays white.

    A filter that is itself approximate must not trust the noise's finest detail. One that is exact takes as many
    states as it can afford, since a likelihood reads a kernel's width from that very detail.
    """
    noises = equations.dim * ("noise" in equations.kernels) + equations.outputs * ("obs_noise" in equations.kernels)
    count = noises + sum(map(math.prod, equations.causes.values()))
    order = min(max(96 // count, 4), 12) if exact and equations.is_linear else 4
    return order, 10.0 ** (1 - order)


def markov_warnings(equations: Equations, exact: bool = False) -> list[str]:
    """Of the user's own kernels, where the states that `Carried.of` gives them are too few."""
    customs = [part for kernel in equations.kernels.values() for _, part in kernel.shares() if isinstance(part, Custom)]
    return [
        f"The filter carries {part!r} by a Markov form whose correlation is off by {error:.2g}. Write the kernel as a "
        "sum of the ready ones, or add its dynamics to the model as states."
        for part in customs
        if (error := part.markov_error(_approximation(equations, exact)[0])) > _MOST_MARKOV_ERROR
    ]


def _output_first(kernel: Kernel, order: int) -> tuple[Array, Array]:
    """The drift and the noise's factor of the kernel's Markov form, turned so that its output is its first state.
    Its stationary covariance is the identity."""
    drift, rate, _, output = kernel.markov(order)
    turn = np.linalg.qr(output[:, None], mode="complete")[0]
    turn *= np.sign(turn[:, 0] @ output)
    factor = covariance.factor(rate)
    return turn.T @ drift @ turn, turn.T @ factor[:, factor.any(axis=0)]


class _Channel:
    """The Markov form of `mean + factor @ w`, where `w` holds independent unit noises with one kernel.

    `factor` may be the vector of its diagonal. `states`, `drift` and `noise` have a row for each state of the
    form. The first row is the noise itself.
    """

    def __init__(self, scope: Scope, order: int, kernel: Kernel, mean: Array, factor: Array) -> None:
        drift, kick = _output_first(kernel, order)
        self.mean, self.factor = mean, factor
        self.states, self.normals = (
            scope.variable((len(drift), len(mean))),
            scope.variable((kick.shape[1], len(factor))),
        )
        self.drift = drift @ np.vstack([self.states[0] - mean, self.states[1:]])
        self.noise = kick @ self.normals @ factor.T if factor.ndim == 2 else kick @ self.normals * factor


@dataclass(frozen=True)
class Carried:
    """The state is the model's, then each channel's noise (causes first), then the channels' other states.

    Attributes:
        mean: The prior mean of the added states.
        factors: The blocks along the diagonal of a factor of their covariance. A diagonal block is a vector.
    """

    system: Any
    mean: Array
    factors: list[Array]

    @classmethod
    def of(cls, equations: Equations, exact: bool = False) -> "Carried":
        """`exact` says that the filter is exact on a linear model."""
        kernels, functions = equations.kernels, equations.functions
        if not equations.causes and not kernels.keys() & {"noise", "obs_noise"}:
            return cls(equations.system, np.empty(0), [])
        scope, (order, white_share) = Scope(), _approximation(equations, exact)
        channels = [_Channel(scope, order, *prior) for prior in cause_priors(equations)]
        causes = scope.join(*(channel.states[0] for channel in channels))
        x, t, known = scope.variable(equations.dim), scope.variable(), scope.variable(equations.held - causes.size)

        def call(role: str, *more: Any) -> Symbolic:
            return scope.call(functions[role], x, t, known, causes, *more)

        def units(role: str) -> Symbolic:
            return scope.variable(equations.noises_of(role))

        def coloured(role: str) -> Symbolic:
            values, used = units(role), equations.active_noises(role)
            channels.append(_Channel(scope, order, kernels[role], np.zeros(used.sum()), np.ones(used.sum())))
            values[used] = channels[-1].states[0]
            return call(role, values)

        normals, errors, y = units("noise"), units("obs_noise"), scope.variable(equations.outputs)
        drift, noise, seen, error = call("drift"), call("noise", normals), call("observe"), call("obs_noise", errors)
        if "noise" in kernels:
            drift, noise = drift + coloured("noise"), scope.lift(np.zeros(x.size))
        if "obs_noise" in kernels:
            white = 0.0 if kernels["obs_noise"].is_markov else white_share
            seen = seen + math.sqrt(1 - white) * coloured("obs_noise")
            error = math.sqrt(white) * error if white else scope.lift(np.zeros(seen.size))

        def in_order(own: Any, part: str) -> Symbolic:
            rows = [getattr(channel, part) for channel in channels]
            return scope.join(own, *(row[0] for row in rows), *(row[1:] for row in rows))

        state = in_order(x, "states")
        free = np.full(state.size - x.size, np.inf)
        replaced = {
            "drift": scope.function([state, t, known], in_order(drift, "drift")),
            "noise": scope.function(
                [state, t, known, normals, *(c.normals for c in channels)], in_order(noise, "noise")
            ),
            "observe": scope.function([state, t, known], seen),
            "obs_noise": scope.function([state, t, known, errors], error),
        }
        if "log_likelihood" in functions:
            replaced["log_likelihood"] = scope.function([state, t, known, y], call("log_likelihood", y))
        lower, upper = np.r_[equations.bounds[0], -free], np.r_[equations.bounds[1], free]
        system = equations.system_of(replaced, lower, upper, equations.periods)
        mean = np.concatenate([channel.mean for channel in channels])
        factors = [c.factor for c in channels] + [c.factor for c in channels for _ in range(len(c.states) - 1)]
        return cls(system, np.pad(mean, (0, len(free) - len(mean))), factors)

    def setup(self, problem: Problem) -> Any:
        dt = math.inf if problem.dt is None else problem.dt
        return core.FilterSetup(self.system, problem.model.dim, problem.shown, dt, problem.smoothing)

    def extend(self, points: Array, factor: Array) -> tuple[Array, Array]:
        """Adds the carried states to points, and to a factor of a covariance or a vector of deviations."""
        if not self.factors:
            return points, factor
        blocks, size = [factor, *self.factors], len(factor) + len(self.mean)
        points = np.hstack([points, np.tile(self.mean, (len(points), 1))])
        if all(block.ndim == 1 for block in blocks):
            return points, np.concatenate(blocks)
        require_memory(24.0 * size**2, "The prior's covariance", "Give the prior and the causes diagonal ones.")
        whole, end = np.zeros((size, size)), 0
        for block in blocks:
            own = slice(end, end := end + len(block))
            whole[own, own] = block if block.ndim == 2 else np.diag(block)
        return points, whole

    def start(self, prior: Any, count: int) -> Any:
        """The `core.Start` of `count` members."""
        if isinstance(prior, Samples):
            return core.Start(*self.extend(prior.array, np.zeros(prior.array.shape[1])), count)
        normal = moments_of(prior, "prior")
        return core.Start(*self.extend(normal.mean[None], normal.root()), count)


def cause_priors(equations: Equations) -> Iterator[tuple[Kernel, Array, Array]]:
    """Each unknown cause's kernel, its mean and a factor of its covariance, or the diagonal of a diagonal one."""
    function, others = equations.functions["causes"], equations.functions["drift"].arguments
    if function.uses(0, others):
        raise ValueError("To be estimated, a cause needs a cov that depends on parameters alone, not on t or inputs.")
    scope, end = Scope(), 0
    units = scope.variable(function.results)
    mean = scope.call(function, np.zeros(function.arguments)).constants()
    rows, columns, entries = scope.sparse_jacobian(scope.call(function, np.zeros(others), units), units)
    for name, shape in equations.causes.items():
        first, end = end, end + math.prod(shape)
        own = (first <= rows) & (rows < end)
        places = (rows[own] - first, columns[own] - first)[: 1 + (rows[own] != columns[own]).any()]
        factor = np.zeros((end - first,) * len(places))
        factor[places] = entries.constants()[own]
        yield equations.kernels[f"causes[{name!r}]"], mean[first:end], factor
