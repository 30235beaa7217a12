"""The two ways of coupling an agent to its world, each as the equations of one Ozaki step.

Both descend free energy in the beliefs and the actions, with `B` the slope of the generalised outputs in the actions:

    d mu / dt = D mu - rate (de/dmu)' precision e,    d a / dt = -B' gain e_y - leak a.

A memory begins with the actions, the believed states, the believed causes and the free energy.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
lazy from scipy.linalg import block_diag

from .._support.checks import Array, Shape
from .._support.native import core
from .._tracing import Symbolic
from ..model.equations import Equations
from .beliefs import CAUSE_ORDERS, Beliefs, Errors, shift, smoothness

if TYPE_CHECKING:
    from .agent import Agent

SENSED_ORDERS = 2
"""With a second derivative from samples, most loops diverge."""
_PACE = 16
"""How many times a belief relaxes within the time scale of the noise."""
_FAINT = math.exp(-8)
"""The precision of SPM's prior on every belief."""


class Scheme(NamedTuple):
    """`core.AgentEquations`, and the size of their memory."""

    native: Any
    size: int

    def padded(self, memory: Array) -> Array:
        return np.pad(memory, (0, self.size - len(memory)))


def first_memory(agent: Agent, mean: Array, causes: Array) -> Array:
    """Its first entries. The actions start as near to zero as their ranges allow."""
    return np.concatenate([np.clip(0.0, *agent.ranges), mean, causes, [0.0]])


def _rates(beliefs: Beliefs, errors: Errors) -> Symbolic:
    """Each belief's is the inverse of its own curvature, which frees them from the units of the states and of time."""
    curvatures = np.sum(errors.slopes * (errors.precision @ errors.slopes), axis=0)
    return _PACE / beliefs.equations.kernels["noise"].time_scale / np.where(curvatures > 0, curvatures, np.inf)


def _descent(
    agent: Agent, beliefs: Beliefs, errors: Errors, reflex: Symbolic, rates: Any = 1.0
) -> tuple[Symbolic, Symbolic]:
    """The flow of `(mu, a)`, and its Jacobian in `(y, mu, a)`. The agent expects its senses to follow its actions."""
    scope, sensed, size = beliefs.scope, len(reflex), beliefs.mu.size
    gain = np.kron(smoothness(beliefs.equations, "obs_noise", sensed // len(agent.gains)), np.diag(agent.gains))
    weights = scope.lift(np.zeros((size + beliefs.actions.size, errors.values.size)))
    weights[:size], weights[size:, :sensed] = (rates * errors.slopes).T @ errors.precision, reflex.T @ gain
    slopes = scope.lift(np.zeros((errors.values.size, sensed + len(weights))))
    slopes[:sensed, :sensed], slopes[:sensed, sensed + size :] = np.eye(sensed), reflex
    slopes[:, sensed : sensed + size] = errors.slopes
    own = block_diag(beliefs.moves, -agent.leak * np.eye(beliefs.actions.size))
    flow = own @ scope.join(beliefs.mu, beliefs.actions) - weights @ errors.values
    return flow, np.pad(own, ((0, 0), (sensed, 0))) - weights @ slopes


def _scheme(beliefs: Beliefs, flow: Symbolic, jacobian: Symbolic, following: Any, change: Any, **groups: Any) -> Scheme:
    places = np.nonzero(jacobian.ids)
    field = beliefs.function(beliefs.scope.join(flow, jacobian[places]), **groups)
    finish = beliefs.function(beliefs.scope.join(*following), draws=change, **groups)
    return Scheme(core.AgentEquations(field, np.transpose(places).tolist(), finish), finish.results)


def sampled(agent: Agent, shapes: Mapping[str, Shape]) -> Scheme:
    """The agent sees only rows, followed by `B` if it has no reflex of its own. It steps up to the newest."""
    beliefs = Beliefs(agent.model, agent.order, agent.shapes, shapes)
    scope, outputs, interval = beliefs.scope, len(agent.gains), beliefs.interval
    y, last, age, has_last = scope.variable((4, outputs))
    unknown = scope.variable((SENSED_ORDERS * outputs, beliefs.actions.size * (agent.reflex is None)))
    reflex = unknown if agent.reflex is None else scope.lift(agent.reflex)
    memory = [beliefs.actions, beliefs.x[0], beliefs.v[0], scope.variable(), beliefs.x[1:], beliefs.v[1:]]
    groups = {"state": [*memory, last, age, has_last], "data": [y, unknown]}

    is_seen, waited = ~np.isnan(y), age + interval
    has_slope = is_seen & (has_last > 0) & (waited > 0)
    level, slope = np.where(is_seen, y, last), np.where(has_slope, beliefs.wrapped(y - last) / waited, 0)
    counted = np.where(scope.join(is_seen, has_slope), 1.0, 0.0)

    def errors_at(senses: Symbolic) -> tuple[Errors, Symbolic]:
        values, slopes, precision = beliefs.errors(senses.reshape(SENSED_ORDERS, outputs))
        flags = scope.join(counted, np.ones(values.size - counted.size))
        return Errors(flags * values, flags[:, None] * slopes, precision), flags

    senses = scope.join(level - interval * slope, slope)
    rates = _rates(beliefs, beliefs.errors(senses.reshape(SENSED_ORDERS, outputs)))
    flow, rows = _descent(agent, beliefs, errors_at(senses)[0], counted[:, None] * reflex, rates)
    moves = shift(SENSED_ORDERS, outputs)
    jacobian = scope.join(np.pad(moves, ((0, 0), (0, flow.size))), rows).reshape(-1, rows.shape[1])

    change = scope.variable(len(jacobian))
    x, v = beliefs.moved(change[senses.size :][: beliefs.mu.size])
    actions = np.clip(beliefs.actions + change[-beliefs.actions.size :], *agent.ranges)
    errors, flags = errors_at(scope.join(level, slope))
    energy_of = beliefs.function(errors.energy(flags), **groups)
    following = [actions, x[0], v[0], 0.0, x[1:], v[1:]]
    known = {"time": beliefs.t, "step": interval, "inputs": beliefs.known, "data": groups["data"]}
    following[3] = scope.call(energy_of, state=[*following, last, age, has_last], **known)
    following += [level, np.where(is_seen, 0, waited), np.where(is_seen, 1, has_last)]
    return _scheme(beliefs, scope.join(moves @ senses, flow), jacobian, following, change, **groups)


def joint(agent: Agent, shapes: Mapping[str, Shape], world: Equations) -> Scheme:
    """SPM's: the world and the agent step together. The memory goes on with the world's state and its outputs. Those
    and the free energy are from before the step."""
    beliefs = Beliefs(agent.model, agent.order, agent.shapes, shapes)
    scope, orders, actions, outputs = beliefs.scope, agent.order + 1, beliefs.actions, len(agent.gains)
    state, params = scope.variable(world.dim), scope.parameters(len(world.params))
    past, rows_taken = scope.variable((orders // 2, actions.size)), scope.variable()
    memory = [actions, beliefs.x[0], beliefs.v[0], scope.variable(), state, scope.variable(outputs)]
    groups = {"state": [*memory, beliefs.x[1:], beliefs.v[1:], past, rows_taken], "params": params}

    inputs = [beliefs.by_name[name] for name in world.inputs]
    f, g = (
        scope.call(world.functions[role], state=state, time=beliefs.t, inputs=inputs, params=params)
        for role in ("drift", "observe")
    )
    fx, fa, gx, ga = (scope.jacobian(values, variables) for values in (f, g) for variables in (state, actions))
    recent = scope.join(actions, np.where(rows_taken > 0, past, actions)).reshape(-1, actions.size)
    pushes, path, response, reflex = _derivatives(recent, rows_taken, orders, beliefs.interval), [state, f], fa, [ga]
    for k in range(1, orders):
        path.append(fx @ path[k] + fa @ pushes[k])
        reflex, response = [*reflex, gx @ response], fx @ response
    y = scope.lift([g, *(gx @ path[k] + ga @ pushes[k] for k in range(1, orders))])
    errors = beliefs.errors(y, like_spm=True)
    flow, rows = _descent(agent, beliefs, errors, scope.join(*reflex).reshape(y.size, -1))

    # SPM's Jacobian: the outputs move with the world's derivatives, each of which follows its own order.
    first, size = orders * world.dim, beliefs.mu.size
    jacobian = scope.lift(np.zeros((first + rows.shape[1],) * 2))
    jacobian[first + y.size :, first:], jacobian[: world.dim, -actions.size :] = rows, fa
    for k in range(orders):
        own = slice(k * world.dim, (k + 1) * world.dim)
        jacobian[own, own] = fx
        if k:
            jacobian[first + (k - 1) * outputs : first + k * outputs, own] = gx
    faint, mu = _FAINT * _faint_precision(beliefs), slice(first + y.size, first + y.size + size)
    centre = scope.join(np.zeros(beliefs.x.size), beliefs.goals, np.zeros(beliefs.v.size - beliefs.goals.size))
    flow = scope.join(*path[1:orders], np.zeros(world.dim), y[1:], np.zeros(outputs), flow)
    flow[mu], jacobian[mu, mu] = flow[mu] - faint @ (beliefs.mu - centre), jacobian[mu, mu] - faint

    change = scope.variable(flow.size)
    x, v = beliefs.moved(change[mu])
    following = [np.clip(actions + change[-actions.size :], *agent.ranges), x[0], v[0], errors.energy()]
    following += [np.clip(state + change[: world.dim], *world.bounds), g, x[1:], v[1:], recent[:-1], rows_taken + 1]
    return _scheme(beliefs, flow, jacobian, following, change, **groups)


def _derivatives(recent: Symbolic, rows_taken: Symbolic, orders: int, interval: Symbolic) -> Any:
    """Of the polynomial through SPM's window of actions, in which later ones repeat the newest."""

    def from_window(first: int) -> Symbolic:
        offsets = np.arange(first, first + orders)
        taylor = np.vander(offsets, increasing=True) / [math.factorial(k) for k in range(orders)]
        return np.linalg.inv(taylor) @ recent[np.maximum(-offsets, 0)]

    # SPM rounds the window's start towards zero, which moves an even one in the first rows.
    found = np.where(rows_taken < (orders - 1) / 2, from_window(-((orders - 1) // 2)), from_window(-(orders // 2)))
    return [found[k] / interval**k for k in range(orders)]


def _faint_precision(beliefs: Beliefs) -> Array:
    (orders, dim), causes = beliefs.x.shape, beliefs.v.shape[1]
    in_time = smoothness(beliefs.equations, "noise", orders)
    return block_diag(np.kron(in_time, np.eye(dim)), np.kron(in_time[:CAUSE_ORDERS, :CAUSE_ORDERS], np.eye(causes)))
