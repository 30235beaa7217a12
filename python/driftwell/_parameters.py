"""The values of a model's parameters: how they are stored, and which changes to them are allowed."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from . import _checks
from ._tracing import is_numeric, same_value


def _stored(name: str, value: Any) -> Any:
    """Numbers become a Python number or a read-only array. Anything else stays as it is."""
    if type(value) is float and not math.isnan(value):
        return value
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if not is_numeric(value):
        return value
    _checks.real_array(value, f"The parameter {name}", infinite=True)
    return _checks.frozen(np.asarray(value)) if np.ndim(value) else np.asarray(value).item()


def checked(params: Any) -> dict[str, Any]:
    _checks.instance_of(params, "params", Mapping, type(None))
    return {name: _stored(name, value) for name, value in (params or {}).items()}


def add_default(defaults: dict[str, Any], name: str, default: Any) -> None:
    value = _stored(name, default)
    if not same_value(defaults.setdefault(name, value), value):
        raise ValueError(
            f"The parameter {name!r} has two defaults, {defaults[name]!r} and {value!r}. "
            "Make them agree, or rename one."
        )


def _shape(value: Any) -> _checks.Shape | None:
    """Of a stored value, and None if it is not numbers."""
    return () if type(value) is float else np.shape(value) if is_numeric(value) else None


def check_changes(
    given: Mapping[str, Any], before: Mapping[str, Any], used: Collection[str], structural: Callable[[], set[str]]
) -> None:
    """Each given value must be `used`, and keep the shape that it had unless it is one that shapes the graph."""
    for name, value in given.items():
        if name not in used:
            raise ValueError(
                f"No function has a parameter {name!r}; there are {sorted(used)}.{_checks.suggestion(name, used)}"
            )
        shape = _shape(before.get(name))
        if shape is not None and _shape(value) != shape and name not in structural():
            raise ValueError(f"The parameter {name!r} must be numbers of shape {shape}, but got {value!r:.60}.")
