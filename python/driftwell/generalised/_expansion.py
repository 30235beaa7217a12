"""A model in generalised coordinates, as expressions that the public functions build on."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._support import checks, resources
from .._support.checks import Array, Shape
from .._support.native import core
from .._tracing import Scope, Symbolic, require_room
from ..kernels import Kernel
from ..model import Model
from ..model.equations import Equations
from ..model.noise import Coloured

MOST_ORDERS = 60


def checked_order(order: Any, least: int = 1) -> int:
    return checks.whole_number(order, "order", least, MOST_ORDERS)


def is_exact(flow: Any) -> bool:
    return checks.one_of(flow, "flow", ("exact", "local")) == "exact"


def factorials(count: int) -> Array:
    return np.cumprod(np.maximum(np.arange(count, dtype=float), 1.0))


def checked_coords(coords: Any, dim: int | None, least: int = 2) -> Array:
    array = checks.real_array(coords, "coords")
    if array.ndim < 2 or array.shape[-1] != (dim or array.shape[-1]) or array.shape[-2] < least:
        raise ValueError(
            f"coords has shape {array.shape}. Give (..., order + 1, {dim or 'dim'}), with order at least {least - 1}."
        )
    checked_order(array.shape[-2] - 1, least - 1)
    return array


def prepared(model: Any, params: Any, inputs: Any, takes_causes: bool = False) -> tuple[Model, dict[str, Any]]:
    """The model with a call's parameters, and a value for each of its inputs and known causes."""
    checks.instance_of(model, "model", Model)
    given = model.given_inputs(inputs)
    for name in () if takes_causes else model.causes.keys() - given.keys():
        if name in model.added:
            raise ValueError("This needs one noise, not a sum. Give it a sum of kernels, or use dw.simulate.")
        raise ValueError(f"The cause {name!r} must be known here. Pass inputs={{{name!r}: value}}, or use dw.simulate.")
    return model.for_call(params), given


def _with_causes_as_states(equations: Equations) -> Equations:
    count = equations.functions["drift"].count("signals")
    return equations.with_constants(count, "signals", lambda causes: (causes, None))


class Expansion:
    """The variables `x` and `t` of one graph, with the model's functions of them.

    Unknown causes follow the states in `x`. They have no drift, so their noise is their own motion.

    Attributes:
        time: The value of `t`.
        inputs: Their values, flattened.
    """

    def __init__(self, model: Model, shapes: Mapping[str, Shape], time: float, inputs: Array) -> None:
        self.model, self.time, self.inputs = model, time, inputs
        self.equations = own = model.smooth_equations(shapes)
        if own.causes:
            self.equations = own.cached("causes as states", lambda: _with_causes_as_states(own))
            self.equations = self.equations.with_values(own.params, own.widths)
        self.dim = self.equations.dim

    @classmethod
    def at(cls, model: Any, t: Any, params: Any, inputs: Any, takes_causes: bool = False) -> Expansion:
        """At one time, with constant inputs."""
        model, given = prepared(model, params, inputs, takes_causes)
        values = {name: checks.real_array(value, f"inputs[{name!r}]") for name, value in given.items()}
        shapes, flat = {name: v.shape for name, v in values.items()}, np.concatenate([(), *values.values()], axis=None)
        expansion = cls(model, shapes, checks.real_number(t, "t"), flat)
        expansion.equations.check_noise(np.array([expansion.time]), flat[None])
        return expansion

    # The graph is made on demand, since a repeated call finds its tape already compiled.
    scope = functools.cached_property(lambda self: Scope())
    arguments = functools.cached_property(lambda self: self.scope.arguments(self.equations.functions["drift"]))
    x = functools.cached_property(lambda self: self.arguments["state"])
    t = functools.cached_property(lambda self: self.arguments["time"][0])

    def compiled(self, key: tuple[Any, ...], build: Callable[[], Any]) -> Any:
        """The `core.Tape` of the function from `build`, which `key`, the time, the inputs and the kernels decide."""
        widths = [float(width) for width in self.equations.widths.values()]
        return self.equations.cached((*key, self.time, self.inputs.tobytes(), *widths), lambda: core.Tape(build()))

    def map_rows(self, tape: Any, shape: Shape, threads: Any = None, **groups: Any) -> tuple[Array, int]:
        """A tape's results, with one row on the first axis, and the number of rows that are not finite."""
        resources.require_memory(8 * math.prod(shape), "The result", "Ask for fewer rows at a time, or a lower order.")
        results, groups = np.empty(shape), {"time": self.time, "inputs": self.inputs} | groups
        return results, tape.fill(results, resources.thread_count(threads), params=self.equations.params, **groups)

    def call(self, role: str, **changes: Any) -> Symbolic:
        return self.scope.call(self.equations.functions[role], **self.arguments | changes)

    def coords(self, order: int) -> Symbolic:
        """A generalised state whose first row is `x`."""
        return self.scope.join(self.x, self.scope.variable(order * self.dim)).reshape(order + 1, self.dim)

    def function(self, results: Any, **changes: Any) -> Any:
        """Of the drift's arguments, but for those groups."""
        return self.scope.function(results, **self.arguments | changes)

    def generalised(self, values: Symbolic, coords: Symbolic, count: int, exact: bool) -> Symbolic:
        ids = core.generalised(self.scope.graph, values.ids, coords.ids, int(self.t.ids), count, exact)
        return Symbolic(self.scope, ids).reshape(count, values.size)

    def generalised_jacobian(self, values: Symbolic, coords: Symbolic, count: int, exact: bool) -> Symbolic:
        require_room(count * values.size * coords.size)
        ids = core.generalised_jacobian(self.scope.graph, values.ids, coords.ids, int(self.t.ids), count, exact)
        return Symbolic(self.scope, ids).reshape(count, values.size, *coords.shape)

    def zigzag(self, noise: Any, exact: bool) -> Symbolic:
        drift, noise = self.call("drift"), self.scope.lift(noise)
        ids = core.zigzag(self.scope.graph, drift.ids, self.x.ids, int(self.t.ids), noise.ids, exact)
        return Symbolic(self.scope, ids).reshape(len(noise) + 1, self.dim)

    def cause_coords(self, causes: Any, leading: Shape, orders: int) -> Array:
        """From a call's `causes`, shape `(*leading, orders, entries)`. Derivatives that are left out are zero."""
        shapes = self.equations.causes
        checks.instance_of(causes, "causes", Mapping)
        if causes.keys() != shapes.keys():
            raise ValueError(
                f"causes has the names {list(causes)}, but the unknown causes are {list(shapes)}. Give each its "
                "derivatives there, or a constant in inputs."
            )
        found, end = np.zeros((*leading, orders, self.dim - self.model.dim)), 0
        for name, shape in shapes.items():
            given, size = checks.real_array(causes[name], f"causes[{name!r}]"), math.prod(shape)
            if given.ndim < 2 or given.shape[-1] != size or not given.size or given.shape[:-2] not in ((), leading):
                raise ValueError(
                    f"causes[{name!r}] has shape {given.shape}. Give (derivatives, {size}), perhaps after {leading}."
                )
            found[..., : given.shape[-2], end : (end := end + size)] = given[..., :orders, :]
        return found

    def kernel(self, purpose: str) -> Kernel:
        """Of the model's noise, which `purpose` needs to be coloured, with a constant covariance."""
        if not isinstance(self.model.noise, Coloured):
            found = "no noise" if self.model.noise is None else "white noise, which has no derivatives"
            raise ValueError(
                f"{purpose} needs coloured noise, but the model has {found}. "
                "Give it noise=dw.Coloured(cov, dw.kernels.Gaussian(sigma))."
            )
        if self.equations.functions["noise"].uses("time"):
            raise ValueError(f"{purpose} needs a noise whose cov does not depend on t. Use dw.simulate for this model.")
        return self.equations.kernels["noise"]

    def noise_root(self) -> Array:
        """A factor of the noise's covariance, at the time and the inputs."""
        size = 40.0 * self.equations.functions["noise"].count("draws") * self.dim
        resources.require_memory(size, "A factor of the noise's covariance", "Use fewer states.")
        return self.equations.jacobian("noise", "draws", time=self.time, inputs=self.inputs)[0]

    def evaluate(
        self, key: Any, build: Callable[[Symbolic], Symbolic], values: Array, shape: Shape, what: str
    ) -> Array:
        """`build(coords)`, which has that shape, at each generalised state in `values`. A key of None is not kept."""

        def function() -> Any:
            coords = self.coords(values.shape[-2] - 1)
            return self.function(build(coords), state=coords)

        rows = values.reshape(-1, math.prod(values.shape[-2:]))
        compiled = core.Tape(function()) if key is None else self.compiled((what, key, rows.shape[1]), function)
        found, failures = self.map_rows(compiled, (len(rows), *shape), state=rows)
        if failures:
            state = rows[np.isfinite(found.reshape(len(rows), -1)).all(axis=1).argmin(), : self.dim]
            raise ValueError(
                f"{what} is not finite at {failures} of {len(rows)} states, such as {state}. Check that the model's "
                "functions are defined and smooth there."
            )
        return found.reshape(values.shape[:-2] + shape)[()]
