"""The values of a model's parameters: how they are stored, and which changes to them are allowed."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._support import checks
from .._tracing import Copier, Traced, is_numeric, same_value
from ..data.labels import axis_labels, check_order


def snapshot(value: Any) -> Any:
    """A copy that later changes to an object, such as a dict or a dataclass, do not reach."""
    is_frozen = type(value) is np.ndarray and not value.flags.writeable
    if is_frozen or type(value) in (float, int, object):  # a bare object is a sentinel
        return value
    try:
        return copy.deepcopy(value)
    except TypeError:  # it holds something such as a module or a lock, which is shared
        return Copier()(value)


def stored(name: str, value: Any, states: Sequence[str], *, is_used: bool = True) -> Any:
    """Numbers become a Python number or a read-only array, and other objects a snapshot."""
    if type(value) is float and not math.isnan(value):
        return value
    if hasattr(value, "to_numpy"):
        for labels in axis_labels(value) if is_used else ():
            check_order(labels, states, f"The parameter {name}")
        value = value.to_numpy()
    if not is_numeric(value):
        return checks.frozen(value) if type(value) is np.ndarray else snapshot(value)
    checks.real_array(value, f"The parameter {name}", infinite=True, missing=not is_used)
    return checks.frozen(np.asarray(value)) if np.ndim(value) else np.asarray(value).item()


def checked(params: Any, states: Sequence[str]) -> dict[str, Any]:
    if type(params) is not dict:
        checks.instance_of(params, "params", Mapping, type(None))
    return {name: stored(name, value, states) for name, value in (params or {}).items()}


def check_agreement(name: str, first: Any, second: Any) -> None:
    if not same_value(first, second):
        raise ValueError(
            f"The parameter {name!r} has two defaults, {first!r:.60} and {second!r:.60}. "
            "Make them agree, or rename one."
        )


def _shape(value: Any) -> checks.Shape | None:
    """Of a stored value, and None if it is not numbers."""
    return () if type(value) in (float, int) else np.shape(value) if is_numeric(value) else None


def keep_graphs(given: Mapping[str, Any], before: Mapping[str, Any], parts: Iterable[Traced]) -> bool:
    """Whether the given values only replace numbers by others of the same shape, which no trace has looked at."""
    for name, value in given.items():
        old = before.get(name)
        if not (type(value) is type(old) is float or _shape(old) == _shape(value) is not None):
            return False
    return not any(name in given for part in parts for name in part.structural)


def check_changes(
    given: Mapping[str, Any], before: Mapping[str, Any], used: Collection[str], structural: Callable[[], set[str]]
) -> None:
    """Each given value must be `used`, and keep the shape that it had unless it is one that shapes the graph."""
    for name, value in given.items():
        if name not in used:
            raise ValueError(
                f"No function has a parameter {name!r}; there are {sorted(used)}.{checks.suggestion(name, used)}"
            )
        shape = _shape(before.get(name))
        if shape is not None and _shape(value) != shape and name not in structural():
            raise ValueError(f"The parameter {name!r} must be numbers of shape {shape}, but got {value!r:.60}.")
