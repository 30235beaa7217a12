"""Which values go into a graph, and when two values are the same."""

import types
from typing import Any

import numpy as np

_ATOMS = (str, bytes, int, float, complex, type, np.generic, np.dtype, set, frozenset, types.NoneType)
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc)


def is_numeric(value: Any) -> bool:
    """Whether a parameter's value goes into the graph. Flags, text and other objects steer the trace instead."""
    if type(value) in (list, tuple):  # a named tuple would lose its names
        return bool(value) and all(map(is_numeric, value)) and len({np.shape(item) for item in value}) == 1
    return isinstance(value, int | float | np.number | np.ndarray) and np.asarray(value).dtype.kind in "iuf"


def _contents(value: Any) -> Any:
    """All that a copy of an object would be made from."""
    _, *parts = value.__reduce_ex__(4)
    return [list(part) if hasattr(part, "__next__") else part for part in parts]


def same_value(a: Any, b: Any, seen: dict[tuple[int, int], Any] | None = None) -> bool:
    """Objects are compared by all that they hold: their own `==` may skip a field, or fail on an array."""
    if a is b:
        return True
    if is_numeric(a) and is_numeric(b):
        return np.array_equal(a, b, equal_nan=True)
    if type(a) is not type(b) or isinstance(a, _CODE) or type(a) is object:
        return False
    if isinstance(a, _ATOMS):
        return bool(a == b)
    seen = {} if seen is None else seen
    if (id(a), id(b)) in seen:  # it holds itself
        return True
    seen[id(a), id(b)] = a, b  # kept, so that the ids are not reused
    if type(a) in (dict, frozendict):
        return same_value([*a.items()], [*b.items()], seen)
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(same_value(x, y, seen) for x, y in zip(a, b))
    try:
        return same_value(_contents(a), _contents(b), seen)
    except TypeError:  # it cannot be taken apart
        return False
