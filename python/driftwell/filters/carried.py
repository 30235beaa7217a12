"""Carries unknown causes and coloured noise in the state, which leaves a system driven by white noise alone."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._support import covariance
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from .._tracing import Scope, Symbolic
from ..kernels import Custom, Kernel
from ..model.equations import Equations
from ..model.events import gives_state
from ..model.starts import Samples, moments_of

_MOST_MARKOV_ERROR = 0.02
_NOTHING = np.empty(0)


def _approximation(equations: Equations, exact: bool, finer: bool = False) -> tuple[int, float]:
    """The states of an approximate Markov form, and the share of an observation error's variance that stays white.

    A filter that is itself approximate must not trust the noise's finest detail. One that is exact takes as many
    states as it can afford, since a likelihood reads a kernel's width from that very detail.
    """
    noises = equations.dim * ("noise" in equations.kernels) + equations.outputs * ("obs_noise" in equations.kernels)
    count = noises + sum(map(math.prod, equations.causes.values()))
    order = min(max(96 // count, 4), 12) if exact and equations.is_linear else 4
    order *= 3 if finer else 1
    return order, 10.0 ** max(1 - order, -15)


def markov_warnings(equations: Equations, exact: bool = False) -> list[str]:
    """Of the user's own kernels, where the states that `Carried.of` gives them are too few."""
    if not equations.kernels:
        return []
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
    drift, rate, _, output = kernel.markov(min(order, kernel.most_markov_states))
    turn = np.linalg.qr(output[:, None], mode="complete")[0]
    turn *= np.sign(turn[:, 0] @ output)
    factor = covariance.factor(rate)
    return turn.T @ drift @ turn, turn.T @ factor[:, factor.any(axis=0)]


class _Form(NamedTuple):
    """The Markov form of `mean + factor @ w`, where `w` holds independent unit noises with one kernel.

    `factor` may be the vector of its diagonal. The arrays are numbers, or the expressions that stand for them.
    """

    drift: Any
    kick: Any
    factor: Any
    mean: Array

    @classmethod
    def of(cls, equations: Equations, role: str, order: int, mean: Array, factor: Array) -> _Form:
        kernel = equations.kernels[role]
        unit, width = kernel.unstretched()
        if unit is kernel and equations.widths:  # the widths of a sum's terms change its shape
            drift, kick = _output_first(kernel, order)
        else:
            drift, kick = equations.cached(("markov", role, order), lambda: _output_first(unit, order))
        return cls(drift / width, kick / math.sqrt(width), factor, mean)


class _Channel:
    """`states`, `drift` and `noise` have a row for each state of a form. The first row is the noise itself."""

    def __init__(self, scope: Scope, form: _Form, cause: Symbolic | None) -> None:
        drift, kick, factor, mean = form
        self.states = scope.variable((len(drift), len(mean)))
        if cause is not None:
            self.states[0] = cause
        self.normals = scope.variable((kick.shape[1], len(factor)))
        self.drift = _times(drift, np.vstack([self.states[0] - mean, self.states[1:]]))
        kicks = _times(kick, self.normals)
        self.noise = _times(factor, kicks.T).T if factor.ndim == 2 else kicks * factor


def _times(matrix: Any, columns: Any) -> Any:
    if not columns.size:
        return columns.scope.lift(np.zeros((len(matrix), columns.shape[1])))
    return np.stack([columns.scope.product(matrix, column) for column in columns.T], axis=1)


def _carrying_system(equations: Equations, forms: list[_Form], white_share: float, held: Any) -> Any:
    """The `core.System`. The forms' entries that are `held` follow the model's own coefficients among its `params`."""
    scope, kernels, functions = Scope(), equations.kernels, equations.functions
    arguments, added = scope.arguments(functions["drift"]), scope.parameters(int(held.sum()))
    numbers, channels, end = scope.lift(_entries(forms)), [], 0
    numbers[held] = added
    swept_factors, causes = swept_cause_factors(equations, arguments), arguments["signals"]
    for role, (*arrays, mean) in zip(_carried_roles(equations), forms):
        drift, kick, factor = (numbers[end : (end := end + a.size)].reshape(a.shape) for a in arrays)
        if role in equations.swept_widths:
            speed = float(equations.widths[role, 0]) / scope.call(equations.swept_widths[role], **arguments)
            drift, kick = drift * speed, kick * np.sqrt(speed)
        cause, causes = causes[: len(mean)] if causes.size else None, causes[len(mean) :]
        channels.append(_Channel(scope, _Form(drift, kick, swept_factors.get(role, factor), mean), cause))
    x, unused = arguments["state"], iter(channels[len(equations.causes) :])

    def call(role: str, **more: Any) -> Symbolic:
        return scope.call(functions[role], **arguments | more)

    def units(role: str) -> Symbolic:
        return scope.variable(functions[role].count("draws"))

    def coloured(role: str) -> Symbolic:
        values = units(role)
        values[equations.active_noises(role)] = next(unused).states[0]
        return call(role, draws=values)

    normals, errors, y = units("noise"), units("obs_noise"), scope.variable(equations.outputs)
    drift, noise = call("drift"), call("noise", draws=normals)
    seen, error = call("observe"), call("obs_noise", draws=errors)
    if "noise" in kernels:
        drift, noise = drift + coloured("noise"), scope.lift(np.zeros(x.size))
    if "obs_noise" in kernels:
        white = 0.0 if kernels["obs_noise"].is_markov else white_share
        seen = seen + math.sqrt(1 - white) * coloured("obs_noise")
        if equations.learns_noise:  # the share only keeps rows from being exact, so its size need not be learned
            error = call("obs_noise", draws=errors, signals=[form.mean for form in forms[: len(equations.causes)]])
        error = math.sqrt(white) * error if white else scope.lift(np.zeros(seen.size))

    def in_order(own: Any, part: str) -> Symbolic:
        rows = [getattr(channel, part) for channel in channels]
        return scope.join(own, *(row[0] for row in rows), *(row[1:] for row in rows))

    state = in_order(x, "states")

    def function(results: Symbolic, **more: Any) -> Any:
        return scope.function(
            results, **arguments | {"state": state, "params": [arguments["params"], added], "signals": None} | more
        )

    replaced = {
        "drift": function(in_order(drift, "drift")),
        "noise": function(in_order(noise, "noise"), draws=[normals, *(channel.normals for channel in channels)]),
        "observe": function(seen),
        "obs_noise": function(error, draws=errors),
    }
    if "log_likelihood" in functions:
        replaced["log_likelihood"] = function(call("log_likelihood", data=y), data=y)
    for role in equations.jump_roles:
        uniforms = units(role)
        results = call(role, draws=uniforms)
        replaced[role] = function(
            scope.join(results, state[x.size :]) if gives_state(role) else results, draws=uniforms
        )
    free = np.full(state.size - x.size, np.inf)
    lower, upper = np.r_[equations.bounds[0], -free], np.r_[equations.bounds[1], free]
    return equations.system_of(replaced, lower, upper, equations.periods)


def _carried_roles(equations: Equations) -> list[str]:
    coloured = [role for role in ("noise", "obs_noise") if role in equations.kernels]
    return [*(f"causes[{name!r}]" for name in equations.causes), *coloured]


def _entries(forms: list[_Form]) -> Array:
    return np.concatenate([array for form in forms for array in form[:3]], axis=None)


class Carried(NamedTuple):
    """The state is the model's, then each channel's noise (causes first), then the channels' other states.

    Attributes:
        system: The `core.System`, which takes those `params`.
        mean: The prior mean of the added states.
        factors: The blocks along the diagonal of a factor of their covariance. A diagonal block is a vector.
        roles: The noise or the cause that each block belongs to.
    """

    system: Any
    params: Array
    mean: Array
    factors: list[Array]
    roles: list[str]

    @classmethod
    def of(cls, equations: Equations, exact: bool = False, finer: bool = False) -> Carried:
        """`exact` says that the filter is exact on a linear model, and `finer` gives approximate forms more states."""
        if not equations.kernels or not (roles := _carried_roles(equations)):
            return cls(equations.system, equations.params, _NOTHING, [], [])
        order, white_share = _approximation(equations, exact, finer)
        forms = [_Form.of(equations, role, order, mean, factor) for role, mean, factor in cause_priors(equations)]
        for role in roles[len(forms) :]:
            count = len(equations.functions[role].used("draws"))
            forms.append(_Form.of(equations, role, order, np.zeros(count), np.ones(count)))
        entries = _entries(forms)
        # A form moves with its kernel's widths, and a cause's factor with its cov.
        moves = [
            moving for k in range(len(forms)) for moving in (*[bool(equations.widths)] * 2, k < len(equations.causes))
        ]
        held = (
            np.repeat(moves, [array.size for form in forms for array in form[:3]])
            & (entries != 0)
            & equations.is_shared
        )
        key = "carried", order, held.tobytes(), *(array.shape for form in forms for array in form)
        system = equations.cached(key, lambda: _carrying_system(equations, forms, white_share, held))
        blocks = [*range(len(forms)), *(k for k, form in enumerate(forms) for _ in form.drift[1:])]
        factors = [forms[k].factor for k in blocks]
        mean = np.concatenate([*(form.mean for form in forms), np.zeros(sum(map(len, factors[len(forms) :])))])
        params = np.concatenate((equations.params, entries[held]))
        return cls(system, params, mean, factors, [roles[k] for k in blocks])

    def extend(self, points: Array, factor: Array) -> tuple[Array, Array]:
        """Adds the carried states to points, and to a factor of a covariance or a vector of deviations."""
        if not self.factors or points.shape[1] == self.system.dim:
            return points, factor
        if points.shape[1] + len(self.mean) != self.system.dim:
            raise ValueError(
                "The prior is a result whose coloured noise or causes have other hidden states than here. Use the same "
                "model and method, or give dw.Gaussian(result.mean[-1], result.cov[-1]), which forgets the noise."
            )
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


def cause_priors(equations: Equations) -> Iterator[tuple[str, Array, Array]]:
    """Each unknown cause's role, its mean and a factor of its covariance, or the diagonal of a diagonal one."""
    if not equations.causes:
        return
    if equations.functions["causes"].uses("time", "inputs"):
        raise ValueError("To be estimated, a cause needs a cov that depends on parameters alone, not on t or inputs.")
    groups = {"swept": equations.swept} if equations.swept.size else {}
    mean, end = equations.evaluate("causes", **groups)[0], 0
    entries = equations.slopes("causes", "draws")[2](params=equations.params, signals=mean, **groups)[0]
    for role, factor in _cause_factors(equations, entries).items():
        yield role, mean[end : (end := end + len(factor))], factor


def swept_cause_factors(equations: Equations, arguments: dict[str, Symbolic]) -> dict[str, Symbolic]:
    """Those factors as expressions, if they depend on swept or learned parameters."""
    if not equations.functions["causes"].uses("swept", "signals"):
        return {}
    slopes, swept = equations.slopes("causes", "draws")[2], arguments["swept"]
    entries = swept.scope.call(
        slopes, **swept.scope.arguments(slopes) | {k: arguments[k] for k in ("swept", "params", "signals")}
    )
    return {role: swept.like(ids) for role, ids in _cause_factors(equations, entries.ids).items()}


def _cause_factors(equations: Equations, entries: Any) -> dict[str, Any]:
    """From the values or the nodes of the causes' slopes in their draws."""
    rows, columns, _ = equations.slopes("causes", "draws")
    factors, end = {}, 0
    for name, shape in equations.causes.items():
        first, end = end, end + math.prod(shape)
        own = (first <= rows) & (rows < end)
        places = (rows[own] - first, columns[own] - first)[: 1 + (rows[own] != columns[own]).any()]
        factor = factors[f"causes[{name!r}]"] = np.zeros((end - first,) * len(places), entries.dtype)
        factor[places] = entries[own]
    return factors
