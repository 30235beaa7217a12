"""Python code that the tape calls as it is."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array, Shape
from .symbolic import Symbolic, is_traced, symbols_in


class _Invocation:
    """One call site: rebuilds the function's arguments from the tape's numbers, for each lane of a block."""

    def __init__(self, function: Callable[..., Any], vectorised: bool, fixed: dict[Any, Any], shapes: dict[Any, Shape]):
        self.function, self.vectorised, self.fixed, self.shapes = function, vectorised, fixed, shapes
        self.shape: Shape = ()

    def call(self, values: dict[Any, Any]) -> Array:
        values = self.fixed | values
        positional = [values.pop(k) for k in range(sum(isinstance(key, int) for key in values))]
        return np.asarray(self.function(*positional, **values), dtype=float)

    def values_at(self, points: Array) -> Array:
        """Shape (points, *shape)."""
        # Each argument has the points along its last axis, as a vectorised function takes them.
        rows, columns, end = np.ascontiguousarray(points.T), {}, 0
        for key, shape in self.shapes.items():
            columns[key] = rows[end : (end := end + math.prod(shape))].reshape(*shape, len(points))
        if self.vectorised:
            values = self.call(columns)
            return values.transpose(-1, *range(values.ndim - 1)) if values.ndim else values
        return np.array(
            [self.call({key: part[..., k][()] for key, part in columns.items()}) for k in range(len(points))]
        )

    def __call__(self, points: Array) -> Array:
        if checks.is_finite(points):
            return self._checked(points)
        results = np.full((len(points), *self.shape), np.nan)
        alive = np.isfinite(points).all(axis=1)  # a failed path must not make the user's code raise
        if alive.any():
            results[alive] = self._checked(points[alive])
        return results

    def _checked(self, points: Array) -> Array:
        if (values := self.values_at(points)).shape != (len(points), *self.shape):
            raise ValueError(f"A callback returned shape {values.shape[1:]} after {self.shape}. Keep it the same.")
        return values


class callback:
    """Wraps a function that cannot be traced, so that it runs in Python as it is.

    It can be a whole model function or be called inside a traced one. It is far slower than traced code, its
    derivatives are finite differences, and it must give the same result for the same arguments.

    Args:
        function: Any function of numbers and arrays that returns numbers.
        vectorised: Call it once for many points, which then run along a last, extra axis of the arguments that
            vary (the state, time and inputs) and of the result.
    """

    def __init__(self, function: Callable[..., Any], *, vectorised: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"callback needs a function, but got {function!r:.60}.")
        functools.update_wrapper(self, function, updated=())
        self._function, self._vectorised = function, vectorised

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_traced((args, kwargs)):
            return self._function(*args, **kwargs)
        scope = next(symbols_in((args, kwargs))).scope
        fixed: dict[Any, Any] = dict(enumerate(args)) | kwargs
        varying: dict[Any, Symbolic] = {}
        for key, given in list(fixed.items()):
            value = scope.lift(given) if is_traced(given) and not isinstance(given, dict) else given
            if isinstance(value, Symbolic) and scope.parameters_behind(value) is None:
                varying[key] = value
                del fixed[key]
            else:
                fixed[key] = scope.plain(value, "it passes a changing value to a callback inside a dict. Pass it alone")
        site = _Invocation(self._function, self._vectorised, fixed, {key: v.shape for key, v in varying.items()})
        if not varying:
            return site.call({})
        arguments = scope.join(*varying.values())
        site.shape = site.values_at(scope.sample(arguments)[None]).shape[1:]
        return Symbolic(scope, scope.graph.callback(site, math.prod(site.shape), arguments.ids).reshape(site.shape))
