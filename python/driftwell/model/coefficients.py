"""Parameters whose values change from call to call, without anything being compiled again.

A *coefficient* is a largest term of a model's functions that depends on its parameters alone: `r / K`, the root of a
variance, a kernel's width. Those that depend on a *held* parameter are computed here in one small tape, and the solvers
take them as their `params`. The others are folded into the graph as constants.

A few values give a simpler graph: a zero, which drops a noise or an entry of a matrix, a whole exponent, or the
condition of a `where`. Those are folded too, and each pattern of them has its own equations. So a model gives the same
result, up to rounding, whether a value came from its definition or from `with_params`.
"""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .._support import checks, covariance
from .._support.checks import Array, Shape
from .._support.memo import Memo
from .._support.native import core
from .._tracing import STATE, Scope, Symbolic, Traced
from .equations import Equations, Held, Outline, Shapes

_MOST_COEFFICIENTS = 1 << 14
"""Each takes a register in every lane. With more, the model is folded anew for each value."""
_LARGEST_SIMPLE_POWER = 16


class _Term(NamedTuple):
    """The coefficients of one function."""

    tail: Any
    """The rest of the function. None if there is no rest: they are then a width, or the root of a covariance."""
    shape: Shape
    constants: Array
    varies: Any
    place: slice
    """Of those that vary, among all the model's."""


class Coefficients:
    """The equations of all models that differ only in the values of the `held` parameters.

    Args:
        outline: What they share beside their functions.
        parts: Their traced functions, by role.
        params: The values of any one of them.
        shapes: Of a call's arguments.
        held: The parameters whose values differ.
    """

    def __init__(
        self, outline: Outline, parts: dict[Any, Traced], params: dict[str, Any], shapes: Shapes, held: Collection[str]
    ) -> None:
        self._parts, self._outline, self._shapes = parts, outline, shapes
        self._names = sorted(name for name in held if name not in shapes.swept)
        self._are_numbers = not any(np.ndim(params[name]) for name in self._names)
        self._terms: dict[Any, _Term] = {}
        self._plans = Memo()
        self._tape: Any = None
        is_structural = any(name in part.structural for name in self._names for part in parts.values())
        if not is_structural and sum(np.size(params[name]) for name in self._names) <= _MOST_COEFFICIENTS:
            self._hoist(params)

    def _hoist(self, params: dict[str, Any]) -> None:
        scope, blocks, decides = Scope(), [], []
        variables = {name: scope.variable(np.shape(params[name])) for name in self._names}
        held, end = scope.join(*variables.values()), 0
        for role, part in self._parts.items():
            if not variables.keys() & part.params:
                continue
            fixed = part.params - self._shapes.swept.keys()
            others = {name: scope.variable(shape) for name, shape in part.slots.items() if name not in fixed}
            values = params | variables | others
            if (value := self._setting(role, part, scope, values, scope.join(*others.values()))) is not None:
                tail, deciding, varies = None, np.zeros(value.size, bool), np.ones(value.size, bool)
            else:
                value, tail, deciding = part.hoisted(scope, values, fixed)
                varies = np.array(scope.graph.dependence_of_each(value.ids, held.ids)) > 0
            flat, constants = value.reshape(-1), np.zeros(value.size)
            constants[~varies] = flat[~varies].constants()
            self._terms[role] = _Term(tail, value.shape, constants, varies, slice(end, end := end + int(varies.sum())))
            blocks.append(flat[varies])
            decides.append(deciding[varies])
        if end <= _MOST_COEFFICIENTS:
            self._tape = core.Tape(scope.function(scope.join(*blocks), state=held))
            self._decides = np.flatnonzero(np.concatenate([[], *decides]))
            settings = {role: term for role, term in self._terms.items() if term.tail is None}
            self._widths = {role: term for role, term in settings.items() if type(role) is tuple}
            self._matrices = {role: t for role, t in settings.items() if len(t.shape) == 2 and type(role) is str}

    def _setting(self, role: Any, part: Traced, scope: Scope, values: dict[str, Any], others: Symbolic) -> Any:
        """A width, or a covariance that needs nothing but parameters. Variances come as their roots."""
        if type(role) is tuple:
            return part(scope, values)
        if role not in self._outline.noises or len(part.shape) > 2 or len(set(part.shape)) > 1:
            return None
        if STATE in part.slots:
            return None
        cov = part(scope, values)
        if scope.graph.dependence(cov.ids, others.ids):
            return None
        return cov if cov.ndim == 2 else scope.apply("sqrt", cov)

    def equations(self, params: dict[str, Any]) -> Equations | None:
        """At those values. None if they must all be folded, as when one is invalid and needs an error message."""
        if self._tape is None:
            return None
        given = [params[name] for name in self._names]
        values = self._tape.at(np.array(given, float) if self._are_numbers else np.concatenate(given, axis=None))
        if not checks.is_finite(values):
            return None
        for role, term in self._matrices.items():
            values[term.place] = covariance.checked_factor(values[term.place].reshape(term.shape), role).ravel()
        simple = np.logical_not(values)
        if len(self._decides):
            doubled = 2 * values[self._decides]
            simple[self._decides] = (doubled == np.rint(doubled)) & (np.abs(doubled) <= 2 * _LARGEST_SIMPLE_POWER)
        key = simple.tobytes(), values[simple].tobytes() if len(self._decides) else b""
        plan, kept = self._plans.get(key) or self._plans(key, lambda: self._plan(params, values, simple))
        widths = self._widths and {role: values[term.place].reshape(term.shape) for role, term in self._widths.items()}
        return plan.with_values(values if kept is None else values[kept], widths)

    def _plan(self, params: dict[str, Any], values: Array, simple: Any) -> tuple[Equations, Any]:
        """The equations for one pattern of simple values, and which coefficients they take if not all."""
        kept = ~simple
        for term in self._widths.values():
            kept[term.place] = False

        def hold(scope: Scope) -> Held:
            coefficients, held = scope.lift(values), Held(scope.parameters(int(kept.sum())), {}, {})
            coefficients[kept] = held.params
            for role, term in self._terms.items():
                own = scope.lift(term.constants)
                own[term.varies] = coefficients[term.place]
                if term.tail is not None:
                    held.parts[role] = functools.partial(self._parts[role].finished, term.tail, own)
                elif role not in self._widths:
                    held.roots[role] = own.reshape(term.shape)
            return held

        plan = Equations(self._outline, self._parts, params, self._shapes, hold)
        return plan, None if kept.all() else np.flatnonzero(kept)
