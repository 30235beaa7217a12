"""A model with its parameters filled in, in the form that the C++ cores take."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._support import checks, covariance
from .._support.checks import Array, Shape
from .._support.native import core
from .._support.resources import require_memory
from .._tracing import AFFINE, STATE, Scope, Symbolic, Traced
from ..kernels import Kernel
from .noise import Coloured, White

if TYPE_CHECKING:
    from .model import Model


def _vector(value: Symbolic, role: str, size: int | None) -> Symbolic:
    found = value.size
    if found != max(value.shape, default=1) or found != (size or found) or found == 0:
        wanted = (
            "a number or a vector" if size is None else "one number" if size == 1 else f"{size} numbers, one a state"
        )
        raise ValueError(f"{role} returned shape {value.shape}, but must return {wanted}.")
    return value.reshape(-1)


def structural_params(parts: dict[Any, Traced]) -> set[str]:
    """The parameters that shape the graph or a kernel, so that lanes of one block cannot differ in them."""
    widths = [part for role, part in parts.items() if isinstance(role, tuple)]
    names = {name for part in parts.values() for name in part.structural}
    return names | {name for part in widths for name in part.signature.names}


class Equations:
    """Every function here takes `(x, t, u)`, flattened, and some take more after that.

    `u` holds the known values, then the causes that are left unknown.

    Attributes:
        functions: `"drift"` and `"observe"`; `"noise"`, `"obs_noise"` and `"causes"`, which also take independent
            noises of unit variance and are affine in them; and if the model has them `"log_likelihood"` (also takes
            `y`), `"fitness"` (also takes `z`) and the call's other functions of the state, such as `"stop"`.
        known: The shapes of the inputs, supplied causes and swept parameters.
        causes: The shapes of the unknown causes.
        structural: The parameters that the functions looked at, when they were traced with these shapes.
        kernels: By role, as in `Model.noises`, with their widths as numbers.
    """

    def __init__(
        self,
        model: Model,
        params: dict[str, Any],
        parts: dict[Any, Traced],
        known: dict[str, Shape],
        outputs: int | None,
    ) -> None:
        self.dim, self.bounds, self.known = model.dim, model.bounds, known
        self.structural = structural_params(parts)
        self.noise, self.obs_noise = model.noise, model.obs_noise
        self.obs_white = isinstance(model.obs_noise, White)
        self.causes = {name: model.cause_shape(name) for name in model.causes if name not in known}
        self.functions: dict[str, Any] = {}
        self.kernels: dict[str, Kernel] = {}
        self._covariances: list[tuple[str, Any, Shape]] = []
        self._dependences: dict[str, list[int]] = {}

        scope = Scope()
        x, t = scope.variable(self.dim), scope.variable()
        held = {name: scope.variable(shape) for name, shape in (known | self.causes).items()}
        values = {**params, STATE: x, "t": t, **held}
        noises, arguments, nothing = model.noises(), scope.join(x, t, *held.values()), x.like(())

        def define(role: str, results: Symbolic, more: Symbolic = nothing) -> None:
            self.functions[role] = scope.graph.function(np.concatenate((arguments.ids, more.ids)), results.ids)

        def zeros(size: int) -> Symbolic:
            return x.like(np.zeros(size, np.int32))  # node 0 is zero

        def correlated(role: str, normals: Symbolic) -> Symbolic:
            cov = parts[role](scope, values) if role in parts else scope.lift(noises[role].cov)
            name = f"The cov of {role}"
            covariance.check_shape(cov.shape, name, normals.size)
            if role in parts and (constant := scope.graph.values(cov.ids)) is not None:
                covariance.check_stack(constant.reshape(1, *cov.shape), name)
            elif role in parts:
                self._covariances.append((name, scope.function([t, *(held[n] for n in known)], cov), cov.shape))
            return covariance.correlate(cov, normals)

        def define_noise(role: str, size: int) -> None:
            if role in noises:
                normals = scope.variable(size)
                define(role, correlated(role, normals), normals)
            else:
                define(role, zeros(size))

        drift = _vector(parts["drift"](scope, values), "drift", self.dim) if "drift" in parts else zeros(self.dim)
        define("drift", drift)
        if "diffusion" in parts:
            define("noise", *self._diffused(parts["diffusion"](scope, values)))
        else:
            define_noise("noise", self.dim)

        seen = x if self.obs_noise else nothing
        if "observe" in parts:
            seen = _vector(parts["observe"](scope, values), "observe", None)
        self.outputs = outputs or seen.size
        define("observe", seen)
        define_noise("obs_noise", seen.size)
        self.periods = self._periods(model.obs_period)

        drawn = draws = nothing
        for name, shape in self.causes.items():
            normals = scope.variable(math.prod(shape))
            drawn = scope.join(drawn, correlated(f"causes[{name!r}]", normals) + model.causes[name].mean.ravel())
            draws = scope.join(draws, normals)
        define("causes", drawn, draws)

        for role, part in parts.items():
            if isinstance(role, str) and role not in self.functions and role not in noises and role != "diffusion":
                more = {name: scope.variable(shape) for name, shape in model.partner_shape(role, outputs).items()}
                define(role, _vector(part(scope, values | more), role, 1), *more.values())

        for role, noise in noises.items():
            if isinstance(noise, Coloured):
                widths = {
                    id(f): parts[role, k](scope, values).constants() for k, f in enumerate(noise.kernel.functions())
                }
                self.kernels[role] = noise.kernel.resolved(lambda function, widths=widths: widths[id(function)])  # type: ignore[misc]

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
        return covariance.scale_noises(diffusion.reshape(-1), normals), normals

    def _periods(self, given: Any) -> Array:
        """Zero for an output that is not an angle."""
        if given is None:
            return np.zeros(self.outputs)
        periods = checks.per_component(checks.without_none(given, 0), "obs_period", self.outputs, infinite=True)
        if (periods < 0).any() or not self.functions["observe"].results:
            raise ValueError("obs_period needs observe or obs_noise, and positive periods (None for no period).")
        return np.where(np.isinf(periods), 0.0, periods)

    @property
    def held(self) -> int:
        """The length of `u`."""
        return sum(map(math.prod, (self.known | self.causes).values()))

    def check_covariances(self, times: Array, inputs: Array, swept: Array | None = None) -> None:
        """Checks the covariances that depend on time or on known values, at each time and each row of `swept`."""
        for name, function, shape in self._covariances:
            rows = np.column_stack([times, inputs])
            if not function.uses(0, rows.shape[1]):
                rows = rows[:1]
            if swept is not None:
                rows = np.hstack([np.tile(rows, (len(swept), 1)), np.repeat(swept, len(rows), axis=0)])
            covariance.check_stack(function(rows).reshape(-1, *shape), name)

    @functools.cached_property
    def _drift_slopes(self) -> tuple[Any, Any, Any]:
        scope = Scope()
        x, rest = scope.variable(self.dim), scope.variable(1 + self.held)
        rows, columns, entries = scope.sparse_jacobian(scope.call(self.functions["drift"], x, rest), x)
        return rows, columns, scope.function([x, rest], entries)

    def drift_jacobian(self, points: Array) -> Array:
        """At rows of `(x, t, u)`, shape `(points, dim, dim)`."""
        require_memory(8.0 * len(points) * self.dim**2, "The Jacobian", "Use fewer states, or fewer points at once.")
        rows, columns, entries = self._drift_slopes
        matrices = np.zeros((len(points), self.dim, self.dim))
        matrices[:, rows, columns] = entries(points)
        return matrices

    @functools.cached_property
    def system(self) -> Any:
        """The `core.System`."""
        return self.system_of(self.functions, *self.bounds, self.periods)

    def system_of(self, functions: dict[str, Any], lower: Array, upper: Array, periods: Array) -> Any:
        """A `core.System` with other functions, but this one's kinds of noise."""
        return core.System(
            drift=functions["drift"],
            noise=functions["noise"],
            stratonovich=isinstance(self.noise, White) and self.noise.calculus == "stratonovich",
            observe=functions["observe"],
            obs_noise=functions["obs_noise"],
            obs_white=self.obs_white,
            log_likelihood=functions.get("log_likelihood"),
            lower=lower,
            upper=upper,
            periods=periods,
        )

    def dependences(self, role: str) -> list[int]:
        """How each result of a function depends on the state: not at all (0), `AFFINE`, `SMOOTH` or worse."""
        if role not in self._dependences:
            scope, function = Scope(), self.functions[role]
            arguments = scope.variable(function.arguments)
            values = scope.call(function, arguments)
            self._dependences[role] = scope.graph.dependence_of_each(values.ids, arguments.ids[: self.dim])
        return self._dependences[role]

    def noises_of(self, role: str) -> int:
        """How many unit noises a function takes."""
        return self.functions[role].arguments - self.functions["drift"].arguments

    def active_noises(self, role: str) -> Any:
        """Which of them it uses. One with no variance is not used, so it needs no draws and no states."""
        scope, function = Scope(), self.functions[role]
        arguments = scope.variable(function.arguments)
        used = scope.graph.variables_in(scope.call(function, arguments).ids)
        return np.isin(arguments.ids[self.functions["drift"].arguments :], used)

    @property
    def is_linear(self) -> bool:
        """Whether the drift and the outputs are affine in the state and the unknown causes, and the noise additive."""
        scope = Scope()
        x, causes = scope.variable(self.dim), scope.variable(sum(map(math.prod, self.causes.values())))
        arguments = x, scope.variable(1 + self.held - causes.size), causes
        values = scope.join(*(scope.call(self.functions[role], *arguments) for role in ("drift", "observe")))
        affine = scope.graph.dependence(values.ids, scope.join(x, causes).ids) <= AFFINE
        return affine and not self.functions["noise"].uses(0, self.dim)

    @property
    def has_independent_errors(self) -> bool:
        """Whether no two outputs share an error."""
        scope, function = Scope(), self.functions["obs_noise"]
        others = scope.variable(self.functions["drift"].arguments)
        errors = scope.call(function, others, scope.variable(self.noises_of("obs_noise")))
        used = np.concatenate([scope.graph.variables_in(error) for error in errors.ids[:, None]])
        used = used[used > others.ids[-1]]
        return len(set(used)) == len(used)
