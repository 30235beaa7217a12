"""Pathwise derivatives, which ride along as further states: the tangents.

A step of the extended model is the derivative of the model's own step. Only the tangents that the graphs show to be
other than zero are carried.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from .._support import checks
from .._support.checks import Array, Shape
from .._support.resources import require_memory
from .._tracing import Scope, Symbolic, is_numeric
from ..model import Model
from ..model.equations import Equations
from ..model.events import gives_state
from ..model.model import MOST_STATES
from ..model.starts import Gaussian, Samples
from .starts import Start, drawn_by, parameters_of, start_expressions

START = "x0"
_INSTEAD = "Compare the means of two nearby values with sweep, which gives both the same noise."
WALLED = f"Some paths reach a bound or fail, and their sensitivity would be wrong. {_INSTEAD}"


class _Direction(NamedTuple):
    """An entry of the start or of the swept values, and the states that it reaches."""

    name: str
    entry: int
    states: Any


@dataclass(frozen=True, eq=False)
class _Factored(Gaussian):
    """It keeps its own factor, so that the model's states take the draws that they would take alone."""

    factor: Any = None

    def root(self) -> Array:
        return self.factor


@dataclass(frozen=True)
class Tangents:
    """`shapes` are those of the parameters, by name, and `from_start` pairs them with the states that they start."""

    dim: int
    shapes: dict[str, Shape]
    from_start: frozenset[tuple[str, int]]

    @classmethod
    def of(cls, model: Model, equations: Equations, start: Start, asked: Any) -> Tangents:
        if not isinstance(asked, str | list | tuple):
            raise TypeError(f'sensitivity must list names, such as ["sigma", "x0"], but got {asked!r:.60}.')
        known, shapes = model.params, dict[str, Shape]()
        for name in [asked] if isinstance(asked, str) else asked:
            if name == START and (START not in known or START not in parameters_of(start, model)):
                if START in known:
                    raise ValueError('"x0" in sensitivity could be the start or the parameter. Rename the parameter.')
                shapes[name] = (model.dim,)
                continue
            if not is_numeric(known[checks.one_of(name, "A name in sensitivity", [*known, START])]):
                raise TypeError(f"The parameter {name!r} is not a number, so it has no sensitivity.")
            if name in equations.structural or start == "stationary":
                cause = "the stationary start" if start == "stationary" else "a kernel, or the form of the graph,"
                raise ValueError(f"There is no sensitivity to {name!r}, since {cause} depends on it. {_INSTEAD}")
            shapes[name] = np.shape(known[name])
        pairs = []
        for name in shapes.keys() & parameters_of(start, model):
            scope = Scope()
            mean, root, _ = start_expressions(model, scope, {name: (variable := scope.variable(shapes[name]))})
            rows = scope.graph.links(np.c_[mean.ids, root.ids], variable.ids)[0] // (1 + root.shape[1])
            pairs += [(name, state) for state in rows.tolist()]
        return cls(model.dim, shapes, frozenset(pairs))

    def parameters(self, model: Model) -> dict[str, Shape]:
        return {name: shape for name, shape in self.shapes.items() if name in model.params}

    def directions(self, equations: Equations, swept: Mapping[str, Shape]) -> list[_Direction]:
        return equations.cached(
            ("directions", tuple(self.shapes), self.from_start), lambda: list(self._directions(equations, swept))
        )

    def _directions(self, equations: Equations, swept: Mapping[str, Shape]) -> Iterator[_Direction]:
        roles, dim = [role for role in equations.functions if _moves_state(role)], self.dim
        firsts = dict(zip(swept, np.cumsum([dim, *map(math.prod, swept.values())]).tolist()))
        edges = []
        for role in roles:
            values, arguments = equations.expressions(role)
            moving = values.scope.join(arguments["state"], arguments["swept"])
            edges.append(values.scope.graph.links(values.ids, moving.ids))
        rows, columns = map(np.concatenate, zip(*edges))
        links = sparse.csr_array((np.ones(len(rows)), (columns, rows)), shape=(dim + equations.swept.size,) * 2)
        total = dim
        for name, shape in self.shapes.items():
            for entry in range(firsts.get(name, 0), firsts.get(name, 0) + math.prod(shape)):
                sources = [entry, *(state for own, state in self.from_start if own == name)]
                states = np.flatnonzero(
                    np.isfinite(sparse.csgraph.dijkstra(links, indices=sources, min_only=True)[:dim])
                )
                if (total := total + len(states)) > MOST_STATES:
                    raise ValueError(f"The sensitivities need over {MOST_STATES:,} states. Ask for fewer parameters.")
                yield _Direction(name, entry, states)

    def extended(self, equations: Equations, swept: Mapping[str, Shape]) -> Equations:
        """A bound gives way to a tangent that turns NaN beyond it, since a wall's push has no derivative here."""
        directions = self.directions(equations, swept)
        return equations.cached(
            ("tangents", tuple(self.shapes), self.from_start), lambda: self._extended(equations, directions)
        )

    def _extended(self, equations: Equations, directions: list[_Direction]) -> Equations:
        dim, owners = self.dim, np.concatenate([direction.states for direction in directions])
        is_moved, (lower, upper) = np.isin(np.arange(dim), owners), equations.bounds

        def rewritten(role: str, function: Any) -> Any:
            scope = Scope()
            arguments, added = scope.arguments(function), scope.variable(len(owners))
            values, x = scope.call(function, **arguments), arguments["state"]
            moving, slopes, end = scope.join(x, arguments["swept"]), [], 0
            for name, entry, states in directions:
                speeds = scope.lift(np.zeros(moving.size))
                speeds[entry], speeds[states] = 1, added[end : (end := end + len(states))]
                _refuse_if_wrong(role, name, values, moving[speeds.ids != 0])
                if _moves_state(role):
                    slopes.append(values.like(scope.graph.derivative(values.ids[states], moving.ids, speeds.ids)))
            if role == ("step" if equations.jumps.period else "drift"):
                walled = np.flatnonzero(is_moved & (np.isfinite(lower) | np.isfinite(upper)))
                own = values if role == "step" else x
                for k in walled.tolist():
                    values[k] += np.where((own[k] < lower[k]) | (own[k] > upper[k]), np.nan, 0.0)
            return scope.function(scope.join(values, *slopes), **arguments | {"state": [x, added]})

        cleared = dim + np.flatnonzero(np.isin(owners, equations.jumps.totals))
        jumps = equations.jumps._replace(totals=(*equations.jumps.totals, *cleared.tolist()))
        extended = equations.extended(len(owners), rewritten, jumps=jumps)
        extended.bounds[0][:dim][is_moved], extended.bounds[1][:dim][is_moved] = -np.inf, np.inf
        return extended

    def is_walled(self, model: Model, extended: Equations) -> bool:
        return not np.array_equal(model.bounds, np.array(extended.bounds)[:, : self.dim])

    def start(self, model: Model, own: Gaussian | Samples, directions: list[_Direction], paths: int, seed: int) -> Any:
        """With the tangents after the states."""
        count, dim = sum(len(direction.states) for direction in directions), self.dim
        shifts = np.concatenate([direction.states == direction.entry for direction in directions])
        if self.from_start:
            return self._start_of_function(model, directions, shifts, paths, seed)
        if isinstance(own, Samples):
            return Samples(np.hstack([own.array, np.tile(shifts, (len(own.array), 1))]))
        root = own.root()
        require_memory(8.0 * (dim + count) ** root.ndim, "The start's covariance", "Give a diagonal one.")
        return _Factored(np.r_[own.mean, shifts], float(root.any()), np.pad(root, (0, count)))

    def _start_of_function(
        self, model: Model, directions: list[_Direction], shifts: Array, paths: int, seed: int
    ) -> Any:
        scope, shapes = Scope(), self.parameters(model)
        given = {name: scope.variable(shape) for name, shape in shapes.items()}
        mean, root, uniforms = start_expressions(model, scope, given)
        whole: Any = np.column_stack([mean, root])
        variables, rows = scope.join(*given.values()), list[Any]()
        counted = dict.fromkeys(given, 0)
        for name, _, states in directions:
            if name not in given:
                rows.append(np.zeros((len(states), whole.shape[1])))
                continue
            variable, counted[name] = given[name].reshape(-1)[counted[name]], counted[name] + 1
            _refuse_if_wrong("start", name, whole, variable)
            rows.append(scope.jacobian(whole[states], variable))
        values = np.concatenate([np.ravel(model.params[name]) for name in given])
        extended = scope.join(whole, *rows).reshape(-1, whole.shape[1])
        found = drawn_by(extended, uniforms, paths if uniforms.size else 1, seed, swept=(variables, values))
        found[:, self.dim :, 0] += shifts
        if uniforms.size:
            return Samples(found[..., 0])
        factor = np.pad(found[0, :, 1:], ((0, 0), (0, found.shape[1] - root.shape[1])))
        return _Factored(found[0, :, 0], float(factor.any()), factor)

    def named(self, directions: list[_Direction], added: Array) -> dict[str, Array]:
        """From the tangents along the last axis."""
        leading, found, end = added.shape[:-1], {}, 0
        for name, shape in self.shapes.items():
            require_memory(
                8.0 * math.prod(leading) * self.dim * math.prod(shape), "The sensitivities", "Save fewer times."
            )
            slopes = np.zeros((*leading, self.dim, math.prod(shape)))
            for k, direction in enumerate(each for each in directions if each.name == name):
                slopes[..., direction.states, k] = added[..., end : (end := end + len(direction.states))]
            found[name] = slopes.reshape(*leading, self.dim, *shape)
        return found


def _moves_state(role: str) -> bool:
    return role in ("drift", "noise") or gives_state(role)


def _refuse_if_wrong(role: str, name: str, values: Symbolic, moving: Symbolic) -> None:
    """A tangent sees neither a jump in a function, nor a change in when something happens."""
    graph = values.scope.graph
    if role.endswith(("stop", "when", "rate", "rates")) and graph.dependence(values.ids, moving.ids):
        raise ValueError(
            f"The sensitivity to {name!r} would be wrong: it reaches {role}, so it changes when paths stop or jump. "
            + _INSTEAD
        )
    if role == "causes" and graph.dependence(values.ids, moving.ids):
        raise ValueError(
            f"There is no sensitivity to {name!r} in the cov of a cause. Scale the cause in the drift instead."
        )
    if _moves_state(role) and graph.may_jump(values.ids, moving.ids):
        raise ValueError(
            f"The sensitivity to {name!r} would be wrong: in {role} it reaches a comparison, a rounding, or a Poisson, "
            f"binomial or gamma draw, whose jumps a derivative cannot see. {_INSTEAD} Or if it is only a kink, "
            "write it with np.maximum or abs."
        )
