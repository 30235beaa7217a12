"""A model with its parameters filled in, in the form that the C++ cores take."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._support import checks, covariance
from .._support.checks import Array, Shape
from .._support.memo import Memo
from .._support.native import core
from .._support.resources import require_memory
from .._tracing import AFFINE, RNG, STATE, Draws, Law, Row, Scope, Symbolic, Traced
from .._tracing.noises import correlate, scale_noises, traced_root
from ..kernels import Kernel
from .events import Jumps, gives_state
from .noise import Coloured, Independent, Noise, White

_PARTNERS = {"log_likelihood": "y", "fitness": "z"}
START_ROLES = ("start", "start.mean", "start.cov")
"""Functions of the parameters alone, which no solver takes."""
WALL_ROLES, TRIAL_ROLES = ("lower", "upper"), ("delay", "lapse")
"""Functions of a grid, which take the time and the parameters, and of `Passages`, which take only the parameters."""
_NO_PARAMS = checks.frozen(np.empty(0))


class Outline(NamedTuple):
    """A model, but for its functions and parameters."""

    dim: int
    bounds: tuple[Array, Array]
    noises: dict[str, Noise]
    """By role: `"noise"`, `"obs_noise"`, then the causes."""
    causes: dict[str, Shape]
    obs_period: Any
    jumps: Jumps
    added: Mapping[str, str]
    """As in `Model`."""
    learned: Mapping[str, bool]
    """The parameters that are the last causes, and whether each of those holds a logarithm."""

    def partner_shape(self, role: Any, outputs: int | None = None) -> dict[str, Shape]:
        """Of the argument that a likelihood or a fitness takes beside the state."""
        return {_PARTNERS[role]: (self.dim if role == "fitness" else outputs or 1,)} if role in _PARTNERS else {}


class Shapes(NamedTuple):
    """Of what a call supplies."""

    inputs: dict[str, Shape]
    """The causes that it gives are among them."""
    swept: dict[str, Shape]
    outputs: int | None
    """The length of a row of data, which a `log_likelihood` needs."""


class Held(NamedTuple):
    """The variables that stand for coefficients, and by role the functions and the covariances' roots that use them."""

    params: Symbolic
    parts: dict[Any, Callable[[Scope, Mapping[str, Any]], Symbolic]]
    roots: dict[str, Symbolic]


def _vector(value: Symbolic, role: str, size: int | None) -> Symbolic:
    found = value.size
    if found != max(value.shape, default=1) or found != (size or found) or found == 0:
        wanted = (
            "a number or a vector"
            if size is None
            else "one number"
            if size == 1
            else f"{size} numbers, one a {'reaction' if role == 'rates' else 'state'}"
        )
        raise ValueError(f"{role} returned shape {value.shape}, but must return {wanted}.")
    return value.reshape(-1)


def _normal_laws(means: Symbolic, cov: Symbolic) -> tuple[tuple[Law, ...], Symbolic]:
    """For errors whose variance depends on the state, as if `observe` had returned their distribution."""
    if cov.shape not in ((), (1,), means.shape):
        raise ValueError(
            f"The cov of obs_noise depends on the state and has shape {cov.shape}. Return one variance, or one for "
            f"each of the {means.size} outputs. For correlated errors, write a log_likelihood."
        )
    return (Law("norm", ("loc", "scale"), means.size),), means.scope.join(means, np.sqrt(cov) + np.zeros(means.size))


def structural_params(parts: dict[Any, Traced]) -> set[str]:
    """The parameters that shape the graph or a kernel, so that lanes of one block cannot differ in them."""
    widths = [part for role, part in parts.items() if isinstance(role, tuple)]
    names = {name for part in parts.values() for name in part.structural}
    return names | {name for part in widths for name in part.signature.names}


class Equations:
    """Every function here takes the groups `state`, `time`, `inputs`, `swept`, `params` and `signals`, the last being
    the unknown causes. Only `params` and `kernels` hang on the values of held parameters. All else is shared between
    those values, and so is whatever is kept in `cached`.

    Attributes:
        functions: `"drift"` and `"observe"`; `"noise"`, `"obs_noise"` and `"causes"`, which also take `draws` of unit
            variance and are affine in them; and if the model has them `"log_likelihood"` and `"fitness"`, whose `y`
            and `z` are their `data`, and the call's other functions of the state, such as `"stop"`. Those of
            `jump_roles` take uniforms as their `draws`, and so does `"draw_row"`. That and `"log_likelihood"` come
            beside `"observe"` and `"obs_noise"` if the errors are not normal, or depend on the state.
        params: The values for that group.
        is_shared: Whether other values of parameters may share all but those.
        causes: The shapes of the unknown causes.
        random_jumps: What only members or particles can follow, for a message. It is empty if there is nothing.
        learns_noise: Whether a learned parameter sets the size or the width of a noise.
        uses_time: Whether the dynamics do.
        structural: The parameters that the functions looked at, when they were traced with these shapes.
        kernels: By role, as in `Outline.noises`, with their `widths` as numbers.
        swept: The values that the swept parameters had when these were made.
        swept_widths: By role, the function that gives a kernel's width from those. The kernel itself does not follow.
        cached: What solvers have compiled, by a key of their choice.
    """

    def __init__(
        self,
        outline: Outline,
        parts: dict[Any, Traced],
        params: dict[str, Any],
        shapes: Shapes,
        hold: Callable[[Scope], Held] | None = None,
    ) -> None:
        self.dim, self.bounds, self.inputs, self._noises = outline.dim, outline.bounds, shapes.inputs, outline.noises
        self.jumps, self.jump_roles = outline.jumps, dict(outline.jumps.roles(outline.dim))
        self.structural = structural_params(parts)
        self.noise, self.obs_noise = outline.noises.get("noise"), outline.noises.get("obs_noise")
        self.obs_white = isinstance(self.obs_noise, White)
        self.is_stratonovich = isinstance(self.noise, White) and self.noise.calculus == "stratonovich"
        self.causes = {name: shape for name, shape in outline.causes.items() if name not in shapes.inputs}
        self.params, self.is_shared, self.cached = _NO_PARAMS, hold is not None, Memo()
        self.functions: dict[str, Any] = {}
        self._covariances: list[tuple[str, Any, Shape]] = []

        scope = Scope()
        x, t, nothing = scope.variable(self.dim), scope.variable(), scope.join()
        held = hold(scope) if hold else Held(nothing, {}, {})
        values = {**params, STATE: x, "t": t}
        arguments: dict[str, Any] = {"state": x, "time": t} | ({"params": held.params} if hold else {})
        for group, own in (("inputs", shapes.inputs), ("swept", shapes.swept), ("signals", self.causes)):
            if variables := {name: scope.variable(shape) for name, shape in own.items()}:
                values, arguments[group] = values | variables, scope.join(*variables.values())
        noises, terms, self.added, self.learned = outline.noises, parts | held.parts, outline.added, outline.learned
        values |= {name: np.exp(values[name]) for name, is_log in self.learned.items() if is_log}

        def with_added(role: str, results: Symbolic) -> Symbolic:
            return sum((values[name] for name, to in self.added.items() if to == role), results)

        def define(role: str, results: Symbolic, draws: Any = None, data: Any = None) -> None:
            self.functions[role] = scope.function(results, **arguments, draws=draws, data=data)

        def zeros(size: int) -> Symbolic:
            return x.like(np.zeros(size, np.int32))  # node 0 is zero

        def correlated(role: str, normals: Symbolic) -> Symbolic:
            name = f"The cov of {role}"
            if role in held.roots:
                covariance.check_shape(held.roots[role].shape, name, normals.size)
                return correlate(held.roots[role], normals)
            cov = terms[role](scope, values) if role in parts else scope.lift(noises[role].cov)
            covariance.check_shape(cov.shape, name, normals.size)
            if role in parts and (constant := scope.graph.values(cov.ids)) is not None:
                covariance.check_stack(constant.reshape(1, *cov.shape), name)
            elif role in parts and not parts[role].params & {*self.learned}:
                self._covariances.append((name, scope.function(cov, **arguments), cov.shape))
            is_swept = "swept" in arguments and scope.graph.dependence(cov.ids, arguments["swept"].ids)
            return correlate(traced_root(cov, checked=bool(is_swept)), normals)

        def define_noise(role: str, size: int) -> None:
            if role in noises:
                normals = scope.variable(size)
                define(role, correlated(role, normals), normals)
            else:
                define(role, zeros(size))

        drift = _vector(terms["drift"](scope, values), "drift", self.dim) if "drift" in parts else zeros(self.dim)
        define("drift", with_added("drift", drift))
        if "diffusion" in parts:
            define("noise", *self._diffused(terms["diffusion"](scope, values)))
        else:
            define_noise("noise", self.dim)

        seen = x if self.obs_noise else nothing
        if "observe" in parts:
            seen = _vector(terms["observe"](scope, values), "observe", None)
        seen = with_added("observe", seen)
        laws = parts["observe"].laws if "observe" in parts else ()
        if laws and self.obs_noise:
            raise ValueError("observe returns distributions, which have errors of their own. Drop obs_noise.")
        if ("obs_noise" in parts and STATE in parts["obs_noise"].slots) or (
            "obs_noise" in parts
            and isinstance(self.obs_noise, Independent)
            and parts["obs_noise"].params & {*self.learned}
        ):
            laws, seen = _normal_laws(seen, terms["obs_noise"](scope, values))
        self.families = sorted({law.name for law in laws} - {"norm"})
        if laws:
            row = Row(laws, seen)
            (seen, deviations), errors = row.moments(), scope.variable(row.size)
            define("obs_noise", deviations * errors, errors)
            if self.families or self.functions["obs_noise"].uses("state", "signals"):
                y, rng = scope.variable(row.size), Draws(scope)
                define("log_likelihood", row.log_likelihood(y), data=y)
                define("draw_row", row.drawn(rng), rng.uniforms)
        else:
            define_noise("obs_noise", seen.size)
        self.outputs = shapes.outputs or seen.size
        define("observe", seen)
        self.periods = self._periods(outline.obs_period)

        drawn = draws = nothing
        for name, shape in self.causes.items():
            role, normals = f"causes[{name!r}]", scope.variable(math.prod(shape))
            drawn = scope.join(drawn, correlated(role, normals) + np.ravel(getattr(noises[role], "mean", 0)))
            draws = scope.join(draws, normals)
        define("causes", drawn, draws)

        for role, size in self.jump_roles.items():
            uniforms = scope.variable(parts[role].slots[RNG] if parts[role].draws else 0)
            drawing = values | {RNG: uniforms} if parts[role].draws else values
            define(role, _vector(terms[role](scope, drawing), role, size), uniforms)

        for role, term in terms.items():
            if isinstance(role, str) and role not in (*self.functions, *noises, "diffusion", *START_ROLES):
                more = {name: scope.variable(n) for name, n in outline.partner_shape(role, shapes.outputs).items()}
                define(role, _vector(term(scope, values | more), role, 1), data=scope.join(*more.values()))

        self.random_jumps = self._random_jumps()
        self.uses_time = any(self.functions[role].uses("time") for role in ("drift", "noise", "causes"))
        widths = {role: part for role, part in parts.items() if type(role) is tuple}
        self.widths = {role: part(scope, params).constants() for role, part in widths.items()}
        self.swept = np.concatenate([[], *(np.ravel(params[name]) for name in shapes.swept)])
        self.swept_widths = {
            role: scope.function(part(scope, values), **arguments)
            for (role, _), part in widths.items()
            if part.params & {*shapes.swept, *self.learned}
        }
        self.kernels = self._resolved_kernels()
        settings = (part for role, part in parts.items() if role in (*noises, "diffusion", *widths))
        self.learns_noise = any(part.params & {*self.learned} for part in settings)

    def with_values(self, params: Array, widths: dict[Any, Any]) -> Equations:
        """At other values of the coefficients, and of those of the kernels' widths that are held."""
        changed = object.__new__(Equations)
        changed.__dict__ = self.__dict__.copy()
        changed.params = params
        if widths:
            changed.widths = self.widths | widths
            changed.kernels = changed._resolved_kernels()
        return changed

    def extended(self, added: int, rewritten: Callable[[str, Any], Any], **changes: Any) -> Equations:
        """With more states after the model's own. `rewritten(role, function)` gives each function of them all."""
        changed, free = object.__new__(Equations), np.full(added, np.inf)
        vars(changed).update(
            vars(self),
            dim=self.dim + added,
            bounds=(np.r_[self.bounds[0], -free], np.r_[self.bounds[1], free]),
            functions={role: rewritten(role, function) for role, function in self.functions.items()},
            cached=Memo(),
        )
        vars(changed).update(changes)
        changed.jump_roles = dict(changed.jumps.roles(changed.dim))
        return changed

    def with_constants(
        self, count: int, group: str, fill: Callable[[Symbolic], tuple[Any, Any]], **changes: Any
    ) -> Equations:
        """With so many more states, which nothing moves. `fill(those)` gives the values that stand for one group of
        arguments, and the variables that the group has from now on, if any."""

        def rewritten(role: str, function: Any) -> Any:
            scope = Scope()
            arguments, state = scope.arguments(function), scope.variable(self.dim + count)
            values, variables = fill(constants := state[self.dim :])
            results = scope.call(function, **arguments | {"state": state[: self.dim], group: values})
            rest = constants if gives_state(role) else np.zeros(count * (role in ("drift", "noise")))
            return scope.function(scope.join(results, rest), **arguments | {"state": state, group: variables})

        return self.extended(count, rewritten, **changes)

    def _resolved_kernels(self) -> dict[str, Kernel]:
        kernels = {}
        for role, noise in self._noises.items():
            if isinstance(noise, Coloured):
                widths = {id(function): self.widths[role, k] for k, function in enumerate(noise.kernel.functions())}
                kernels[role] = noise.kernel.resolved(lambda function, widths=widths: widths[id(function)])  # type: ignore[misc]
        return kernels

    def _diffused(self, diffusion: Symbolic) -> tuple[Symbolic, Symbolic]:
        scope, shape = diffusion.scope, diffusion.shape or (1,)
        if shape[0] != self.dim or len(shape) > 2:
            raise ValueError(
                f"diffusion returned shape {diffusion.shape}. Return ({self.dim},) for an independent noise on each "
                f"state, or ({self.dim}, k) for k shared noises."
            )
        normals = scope.variable(shape[-1])
        if len(shape) == 2:
            return scope.product(diffusion, normals), normals
        return scale_noises(diffusion.reshape(-1), normals), normals

    def _periods(self, given: Any) -> Array:
        """Zero for an output that is not an angle."""
        if given is None:
            return np.zeros(self.outputs)
        periods = checks.per_component(checks.without_none(given, 0), "obs_period", self.outputs, infinite=True)
        if (periods < 0).any() or not self.functions["observe"].results:
            raise ValueError("obs_period needs observe or obs_noise, and positive periods (None for no period).")
        return np.where(np.isinf(periods), 0.0, periods)

    def evaluate(self, role: str, **groups: Any) -> Array:
        """One row of results a point. A group has a row a point or values for all, and is zero if it is left out."""
        return self.functions[role](params=self.params, **groups)

    def check_noise(self, times: Array, inputs: Array, swept: Array | None = None, may_jump: bool = False) -> None:
        """Checks the covariances that depend on time or on known values, at each time and each row of `swept`, and
        that a Stratonovich diffusion does not jump unless it may."""
        if self.is_stratonovich and not may_jump and (state := self.noise_jump(times, inputs, swept)) is not None:
            raise ValueError(
                f"The diffusion jumps at x = {np.array2string(state.ravel(), precision=6, threshold=8)}, and only a "
                "grid follows Stratonovich's calculus over a jump. Smooth it (tanh for sign), or use Ito's."
            )
        for name, function, shape in self._covariances:
            rows = np.arange(len(times) if function.uses("time", "inputs") else 1)
            values = np.empty((1, 0)) if swept is None else swept
            rows, values = np.tile(rows, len(values)), values.repeat(len(rows), axis=0)
            covs = function(time=times[rows, None], inputs=inputs[rows], swept=values, params=self.params)
            covariance.check_stack(covs.reshape(-1, *shape), name)

    def noise_jump(self, times: Array, inputs: Array, swept: Array | None = None) -> Array | None:
        """A state at which the diffusion jumps, if one is found."""
        jumps, swept = (
            self.cached("jumps", lambda: core.NoiseJumps(self.system)),
            np.empty((1, 0)) if swept is None else swept,
        )
        tried = {(0, 0), (len(times) // 2, len(swept) // 2), (len(times) - 1, len(swept) - 1)}
        found = (jumps.find(times[row], inputs[row], swept[value], self.params) for row, value in tried)
        return next((state for state in found if state is not None), None)

    def drift_and_diffusion(self, points: Array, **groups: Any) -> tuple[Array, Array]:
        """The Ito drift at each point, and the matrix D = G G' / 2."""
        function = self.cached("drift_and_diffusion", lambda: core.drift_and_diffusion(self.system))
        found = function(state=points, params=self.params, **groups)
        return found[:, : self.dim], found[:, self.dim :].reshape(-1, self.dim, self.dim)

    def expressions(self, role: str) -> tuple[Symbolic, dict[str, Symbolic]]:
        """A function's results in a new graph, and its arguments there."""
        scope = Scope()
        arguments = scope.arguments(self.functions[role])
        return scope.call(self.functions[role], **arguments), arguments

    def slopes(self, role: str, group: str) -> tuple[Any, Any, Any]:
        """The rows and columns of a function's derivatives in a group that are not always zero, and their function."""

        def build() -> tuple[Any, Any, Any]:
            values, arguments = self.expressions(role)
            rows, columns, entries = values.scope.sparse_jacobian(values, arguments[group])
            return rows, columns, values.scope.function(entries, **arguments)

        return self.cached(("slopes", role, group), build)

    def jacobian(self, role: str, group: str, count: int = 1, **groups: Any) -> Array:
        """At `count` points that are given as to `evaluate`, shape `(count, results, entries of the group)`."""
        shape = count, self.functions[role].results, self.functions[role].count(group)
        require_memory(8.0 * math.prod(shape), "The Jacobian", "Use fewer states, or fewer points at once.")
        rows, columns, entries = self.slopes(role, group)
        matrices = np.zeros(shape)
        matrices[:, rows, columns] = entries(params=self.params, **groups)
        return matrices

    @property
    def system(self) -> Any:
        """The `core.System`."""
        return self.cached("system", lambda: self.system_of(self.functions, *self.bounds, self.periods))

    def breakpoints(self, system: Any, other: Any, width: float | None = core.Breakpoints.usual_width) -> Any:
        """The `core.Breakpoints` of `system`, or of one that was made from it, and of a stop or a fitness. None unless
        they depend on time."""
        if not self.uses_time and not (other and other.uses("time")):
            return None
        return self.cached(("breakpoints", system, width), lambda: core.Breakpoints(system, other, width))

    def system_of(self, functions: dict[str, Any], lower: Array, upper: Array, periods: Array) -> Any:
        """A `core.System` with other functions, but this one's kinds of noise."""
        triggers, _, changes, period, totals = self.jumps
        events = [
            (kind, functions.get(f"events[{k}].{kind}"), functions[f"events[{k}].reset"])
            for k, kind in enumerate(triggers)
        ]
        return core.System(
            drift=functions["drift"],
            noise=functions["noise"],
            stratonovich=self.is_stratonovich,
            observe=functions["observe"],
            obs_noise=functions["obs_noise"],
            obs_white=self.obs_white,
            log_likelihood=functions.get("log_likelihood"),
            lower=lower,
            upper=upper,
            periods=periods,
            jumps=core.Jumps(events, functions.get("rates"), changes, functions.get("step"), period, totals),
            draw_row=functions.get("draw_row"),
        )

    def dependences(self, role: str) -> list[int]:
        """How each result of a function depends on the state: not at all (0), `AFFINE`, `SMOOTH` or worse."""

        def build() -> list[int]:
            values, arguments = self.expressions(role)
            return values.scope.graph.dependence_of_each(values.ids, arguments["state"].ids)

        return self.cached(("dependences", role), build)

    def active_noises(self, role: str) -> Any:
        """Which of its draws a function uses. One with no variance is not used, so it needs no draws and no states."""
        active = np.zeros(self.functions[role].count("draws"), bool)
        active[self.functions[role].used("draws")] = True
        return active

    @property
    def is_linear(self) -> bool:
        """Whether the drift and the outputs are affine in the state and the unknown causes, and the noise additive."""

        def is_affine(role: str) -> bool:
            values, arguments = self.expressions(role)
            unknown = values.scope.join(arguments["state"], arguments["signals"])
            return values.scope.graph.dependence(values.ids, unknown.ids) <= AFFINE

        is_additive = not (self.functions["noise"].uses("state") or "draw_row" in self.functions or self.learns_noise)
        roles = ("drift", "observe", *self.jump_roles)
        return is_additive and not self.random_jumps and self.cached("is_linear", lambda: all(map(is_affine, roles)))

    def _random_jumps(self) -> str:
        if self.jumps.are_unscheduled:
            return "reactions" if self.jumps.changes else "events at a threshold or a rate"
        return next((f"the draws of {role}" for role in self.jump_roles if self.functions[role].uses("draws")), "")

    @property
    def has_independent_errors(self) -> bool:
        """Whether no two outputs share an error."""
        columns = self.slopes("obs_noise", "draws")[1]
        return len(set(columns)) == len(columns)
