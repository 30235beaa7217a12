"""An agent's beliefs in generalised coordinates, and their prediction errors, as expressions."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import block_diag

from .._support.checks import Array, Shape
from .._support.native import core
from .._tracing import Scope, Symbolic
from ..model import Model
from ..model.equations import Equations

CAUSE_ORDERS = 2


def goal_of(cause: str) -> str:
    """Its name among a call's inputs."""
    return f"goal {cause}"


def named(values: Symbolic, shapes: Mapping[str, Shape]) -> dict[str, Symbolic]:
    end = 0
    return {name: values[end : (end := end + math.prod(shape))] for name, shape in shapes.items()}


def shift(orders: int, size: int) -> Array:
    """The matrix D, which takes each derivative to the one before."""
    return np.kron(np.eye(orders, k=1), np.eye(size))


def smoothness(equations: Equations, role: str, orders: int) -> Array:
    """The precision of a unit noise's first derivatives."""
    inverse = np.linalg.inv(equations.kernels[role].root(orders))
    return inverse.T @ inverse


def precisions(equations: Equations) -> dict[str, Array]:
    """Of each noise and cause at one time, by role."""
    roots = {}
    for role in ("obs_noise", "noise", "causes"):
        if equations.functions[role].uses("time", "inputs"):
            raise ValueError(f"An agent needs a cov of {role} that depends on parameters alone, not on t or inputs.")
        roots[role] = equations.jacobian(role, "draws")[0]
    causes, end = roots.pop("causes"), 0
    for name, shape in equations.causes.items():
        own = slice(end, end := end + math.prod(shape))
        roots[f"causes[{name!r}]"] = causes[own, own]
    for role, root in roots.items():
        if not root.diagonal().all():
            raise ValueError(f"An agent weighs errors by precisions, so the cov of {role} must not be singular.")
    return {role: (inverse := np.linalg.inv(root)).T @ inverse for role, root in roots.items()}


class Errors(NamedTuple):
    """Those of the senses, the motion and the causes, each order by order, and their slopes in the beliefs."""

    values: Symbolic
    slopes: Symbolic
    precision: Array

    def energy(self, counted: Any = 1.0) -> Symbolic:
        """Minus the log density of the errors that are `counted`."""
        logs = np.log(np.linalg.cholesky(self.precision).diagonal() / math.sqrt(2 * math.pi))
        return self.values @ (self.precision @ self.values) / 2 - np.sum(self.values.scope.lift(counted) * logs)


class Beliefs:
    """The variables of one graph.

    Attributes:
        x: The states and their derivatives, `(order + 1, dim)`. `v` holds those of the causes, and `mu` both.
        known: The call's inputs and goals, in the order of `shapes`.
        moves: The matrix D for `mu`.
    """

    def __init__(self, model: Model, order: int, actions: Mapping[str, Shape], shapes: Mapping[str, Shape]) -> None:
        self.model, self.scope = model, (scope := Scope())
        self.equations = model.smooth_equations({name: {**shapes, **actions}[name] for name in model.inputs})
        causes = self.equations.functions["drift"].count("signals")
        self.x, self.v = scope.variable((order + 1, model.dim)), scope.variable((CAUSE_ORDERS, causes))
        self.actions, self.known = (scope.variable(sum(map(math.prod, s.values()))) for s in (actions, shapes))
        self.t, self.interval, self.mu = scope.variable(), scope.variable(), scope.join(self.x, self.v)
        self.by_name = named(self.known, shapes) | named(self.actions, actions)
        self.goals = scope.join(*(self.by_name[goal_of(name)] for name in self.equations.causes))
        self.moves = block_diag(shift(order + 1, model.dim), shift(CAUSE_ORDERS, causes))

    def function(self, results: Any, **groups: Any) -> Any:
        return self.scope.function(results, time=self.t, step=self.interval, inputs=self.known, **groups)

    def wrapped(self, differences: Symbolic) -> Symbolic:
        """Of outputs, the short way round for angles."""
        periods = self.equations.periods
        return differences - periods * np.rint(differences / np.where(periods > 0, periods, 1))

    def moved(self, change: Symbolic) -> tuple[Symbolic, Symbolic]:
        """`x` and `v` after a change in `mu`."""
        x = self.x + change[: self.x.size].reshape(self.x.shape)
        x[0] = np.clip(x[0], *self.model.bounds)
        return x, self.v + change[self.x.size :].reshape(self.v.shape)

    def errors(self, y: Symbolic, like_spm: bool = False) -> Errors:
        """`y` holds the outputs and some derivatives. SPM gives the motion and the causes as many orders as the state,
        and keeps the slope of the motion's last error, which it takes to be zero."""
        scope, (orders, dim), equations = self.scope, self.x.shape, self.equations
        predicted, seeing = self._generalised("observe", len(y))
        rates, moving = self._generalised("drift", count := orders - (not like_spm))
        senses, motion, causes = y - predicted, self.x[1:] - rates[: orders - 1], self.v.copy()
        senses[0], causes[0] = self.wrapped(senses[0]), causes[0] - self.goals
        values = scope.join(senses, motion, np.zeros(dim * like_spm), causes)
        own = np.eye(self.mu.size)[self.x.size :]
        slopes = scope.join(-seeing, self.moves[: count * dim] - moving, own).reshape(values.size, -1)

        spatial = precisions(equations)
        blocks = [
            np.kron(smoothness(equations, r, n), spatial[r]) for r, n in (("obs_noise", len(y)), ("noise", count))
        ]
        whole, end = np.zeros(self.v.shape * 2), 0
        for role in list(spatial)[2:]:
            part = slice(end, end := end + len(spatial[role]))
            in_time = smoothness(equations, role, orders if like_spm else CAUSE_ORDERS)[:CAUSE_ORDERS, :CAUSE_ORDERS]
            whole[:, part, :, part] = np.einsum("ij,ab->iajb", in_time, spatial[role])
        return Errors(values, slopes, block_diag(*blocks, whole.reshape(self.v.size, self.v.size)))

    def _generalised(self, role: str, count: int) -> tuple[Symbolic, Symbolic]:
        """A function's local-linear flow, and the slopes of that in `mu`."""
        scope, (orders, dim) = self.scope, self.x.shape
        inputs = [self.by_name[name] for name in self.model.inputs]
        values = scope.call(
            self.equations.functions[role], state=self.x[0], time=self.t, inputs=inputs, signals=self.v[0]
        )
        coords = scope.lift(np.zeros((orders, dim + self.v.shape[1])))
        coords[:, :dim], coords[:CAUSE_ORDERS, dim:] = self.x, self.v
        given = scope.graph, values.ids, coords.ids, int(self.t.ids), count, False
        slopes = np.reshape(core.generalised_jacobian(*given), (-1, *coords.shape))
        columns = [part.reshape(len(slopes), -1) for part in (slopes[..., :dim], slopes[:, :CAUSE_ORDERS, dim:])]
        return Symbolic(scope, core.generalised(*given)).reshape(count, -1), Symbolic(scope, np.hstack(columns))
