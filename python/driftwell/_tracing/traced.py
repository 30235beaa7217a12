"""One function of the user's: what its arguments mean, its trace, and the check of that trace."""

import copy
import linecache
import math
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from .._support.checks import Array, Shape
from .._support.native import core
from ..errors import TraceError
from .callback import callback
from .copier import Copier, is_library
from .draws import RNG, Draws, FixedDraws
from .laws import Law, flattened
from .signature import STATE, Signature
from .stand_ins import StandIns
from .symbolic import Scope, Symbolic, Untraceable, evaluate_traced
from .values import is_numeric, same_value

_CALLBACK = "Or wrap the function in dw.callback, which runs it as it is, slowly."
_CHANGEABLE = (
    "gave two different results for the same arguments. It must not draw random numbers or keep state between calls: "
    "declare randomness with noise=dw.White(...), or take an argument rng in a step or a reset."
)
_TEST_UNIFORM = 0.37


class Traced:
    """A user's function as a graph, valid for any values of its parameters but the `structural` ones.

    Args:
        role: What the user calls the function, for messages.
        shapes: The arguments that vary while the model runs.
        params: Values for the other arguments.
        state_range: Where the state may be, for the test points.
        open_shapes: Arguments whose shapes are a guess until a call brings data.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        signature: Signature,
        shapes: Mapping[str, Shape],
        params: Mapping[str, Any],
        state_range: tuple[Array, Array] | None = None,
        open_shapes: Collection[str] = (),
    ) -> None:
        self.draws = RNG in shapes and RNG in signature.names
        """Whether it takes a generator. That argument of the graph holds the uniforms that it uses."""
        self.laws: tuple[Law, ...] = ()
        shapes = {name: shape for name, shape in shapes.items() if not (self.draws and name == RNG)}
        self.role, self.signature, self._range = role, signature, state_range
        self._graph: Any = None
        self.shape: Shape = ()
        self.structural: dict[str, Any] = {}
        self.slots: dict[str, Shape] = {}
        """The graph's arguments, of which `params` are the parameters."""
        self.params: set[str] = set()
        guessed = any(name in open_shapes for name in signature.names)
        try:
            self._trace(function, shapes, params)
        except TraceError as error:
            if not guessed or isinstance(error.__cause__, Untraceable):
                raise
        self._source = Copier()(function) if guessed or self.structural else None

    def fitted(self, shapes: Mapping[str, Shape], params: Mapping[str, Any]) -> Traced:
        """This trace if it holds for those shapes and values, or else a new one."""
        if (
            self._graph is not None
            and all(shapes.get(name, shape) == shape for name, shape in self.slots.items())
            and all(same_value(params[name], value) for name, value in self.structural.items())
        ):
            return self
        fresh = copy.copy(self)
        fresh._trace(self._source, shapes, params)
        return fresh

    def __call__(self, scope: Scope, values: Mapping[str, Any]) -> Symbolic:
        return self.finished(self._graph, None, scope, values)

    def hoisted(self, scope: Scope, values: Mapping[str, Any], fixed: Collection[str]) -> tuple[Symbolic, Any, Any]:
        """The largest terms that depend on the `fixed` parameters alone, the rest of the function, and which of those
        terms are exponents or conditions."""
        flags = [name in fixed for name, shape in self.slots.items() for _ in range(math.prod(shape))]
        head, tail, decides = core.hoist(self._graph, flags)
        return scope.call(head, state=[values[name] for name in self.slots]), tail, np.array(decides, bool)

    def finished(self, tail: Any, coefficients: Any, scope: Scope, values: Mapping[str, Any]) -> Symbolic:
        """The function's value, from the two results of `hoisted`."""
        result = scope.call(tail, state=[values[name] for name in self.slots], params=coefficients)
        return result.like(result.ids.reshape(self.shape))

    def _test_point(self, shapes: Mapping[str, Shape], number: int) -> dict[str, Any]:
        """Irregular values in (0, 1), where most functions are defined, then values of either sign."""
        point, offset = {}, 1 + 7 * number
        for name in (name for name in self.signature.names if name in shapes):
            count = math.prod(shapes[name])
            share = 0.1 + 0.8 * (np.arange(offset, offset + count) * 0.6180339887498949 % 1).reshape(shapes[name])
            offset += count
            point[name] = (share if number == 0 else 6 * share - 3)[()]
            if name == STATE and self._range is not None:
                low, high = self._range
                inside = np.where(np.isfinite(low), low + share * np.minimum(high - low, 1), high - share)
                point[name] = np.where((low < point[name]) & (point[name] < high), point[name], inside)
        return point

    def _trace(self, function: Any, shapes: Mapping[str, Shape], params: Mapping[str, Any]) -> None:
        given = {
            name: params[name]
            for name in self.signature.names
            if name not in shapes and not (self.draws and name == RNG)
        }
        if self.draws and isinstance(function, callback):
            raise TraceError(
                f"{self.role} is a callback, which cannot take rng. Draw outside it, and pass it the values."
            )
        # A callback gets its parameters exactly as the user gave them.
        symbolic = [] if isinstance(function, callback) else [name for name in given if is_numeric(given[name])]
        try:
            may_draw = self._record(function, shapes, given, symbolic)
        except TraceError:
            if not symbolic:
                raise
            may_draw = self._record(function, shapes, given, symbolic := [])
        if may_draw and not self._graph.is_opaque:  # A draw may count only away from the test points.
            first = self._graph.state()
            self._record(function, shapes, given, symbolic)
            if not same_value(first, self._graph.state()):
                raise TraceError(f"{self.role} {_CHANGEABLE}")
        if not self._graph.is_opaque or not isinstance(function, callback):
            self._verify(function, shapes, given)

    def _record(self, function: Any, shapes: Mapping[str, Shape], given: dict[str, Any], symbolic: list[str]) -> bool:
        """Returns whether the function may draw random numbers."""
        scope = Scope(real_roots=self.role == "diffusion")
        variables = {name: scope.variable(shapes[name], at) for name, at in self._test_point(shapes, 0).items()}
        variables |= {name: scope.variable(np.shape(given[name]), given[name], name) for name in symbolic}
        stand_ins = StandIns(scope)
        arguments = {name: stand_ins(given[name]) for name in given if name not in symbolic}
        arguments |= {name: variable.copy() for name, variable in variables.items()}
        rng = Draws(scope)
        try:
            with np.errstate(all="ignore"):
                returned = self.signature.call(stand_ins(function), arguments | {RNG: rng} if self.draws else arguments)
                result, self.laws = self._lifted(scope, returned)
            if scope.branch is not None:
                raise scope.branch
        except Exception as error:
            raise TraceError(self._explain(error, shapes)) from error
        if result.boolean and (self.role == "stop" or self.role.endswith(".when")):
            raise TraceError(
                f"{self.role} returned a comparison. Return a distance that rises through zero: x - 1 for x > 1."
            )
        variables |= {RNG: scope.join(*rng.uniforms)} if self.draws else {}
        self._graph, self.shape = scope.function(result, state=list(variables.values())), result.shape
        self.slots = {name: variable.shape for name, variable in variables.items()}
        self.params = set(symbolic)
        self.structural = {name: given[name] for name in given if name in scope.structural or name not in symbolic}
        return stand_ins.may_draw

    def _lifted(self, scope: Scope, returned: Any) -> tuple[Symbolic, tuple[Law, ...]]:
        return flattened(scope, returned) if self.role == "observe" else (scope.lift(returned), ())

    def _explain(self, error: Exception, shapes: Mapping[str, Shape]) -> str:
        frames = list(traceback.walk_tb(error.__traceback__))
        lines = [(f.f_code.co_filename, n) for f, n in frames if not is_library(f.f_globals)]
        place = ""
        if lines:
            file, number = lines[-1]
            place = f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'
        if isinstance(error, Untraceable):
            return f"{self.role} cannot be traced: {error}. {_CALLBACK}{place}"
        if any(f.f_globals.get("__name__", "").startswith("scipy.interpolate") for f, _ in frames):
            return (
                f"{self.role} cannot be traced: SciPy's interpolators need plain numbers (it raised {error!r}). Use "
                f"np.interp on a fine table, or give a function of time as an input. {_CALLBACK}{place}"
            )
        seen = ", ".join(f"{name.strip('<>')} {shapes[name]}" for name in self.signature.names if name in shapes)
        return (
            f"{self.role} raised {type(error).__name__}: {error}. It was traced with these shapes: {seen or 'none'}. "
            f"Check dim and that line, and use NumPy's functions there. {_CALLBACK}{place}"
        )

    def _verify(self, function: Any, shapes: Mapping[str, Shape], given: dict[str, Any]) -> None:
        """Compares the graph with the function itself, wherever that runs and is finite."""
        given = {name: np.array(v) if is_numeric(v) and np.ndim(v) else v for name, v in given.items()}

        def run(values: dict[str, Any]) -> Any:
            fresh = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in values.items()}
            with np.errstate(all="ignore"):  # catch_warnings would change the filters of every thread
                returned = self.signature.call(
                    function, fresh | {RNG: FixedDraws(_TEST_UNIFORM)} if self.draws else fresh
                )
                return np.asarray(self._lifted(Scope(), returned)[0].constants(), float).ravel()

        for number in range(2):
            values = given | self._test_point(shapes, number)
            values |= {RNG: np.full(self.slots[RNG], _TEST_UNIFORM)} if self.draws else {}
            try:
                expected, again = run(values), run(values)
            except Exception:  # the test point may lie outside the function's domain
                continue
            traced = evaluate_traced(self._graph, np.concatenate([[], *(np.ravel(values[n]) for n in self.slots)]))
            finite = np.isfinite(expected)
            scale = max(1.0, np.abs(expected[finite]).max(initial=0))
            if not np.array_equal(expected, again, equal_nan=True):
                raise TraceError(f"{self.role} {_CHANGEABLE}")
            allowed = 1e-5 * np.abs(expected[finite]) + 1e-9 * scale
            if traced.shape != expected.shape or not (np.abs(traced[finite] - expected[finite]) <= allowed).all():
                raise TraceError(
                    f"The trace of {self.role} gives {traced} where the function itself gives {expected}. It may "
                    f"write floats into an integer array, catch exceptions or inspect types; avoid those. {_CALLBACK}"
                )
