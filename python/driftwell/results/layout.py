"""A result seen as arrays with named axes, which is all that conversions and plots need to know of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import Axes, Result


@dataclass(frozen=True)
class Quantity:
    """One array of a result. Its axes follow the result's leading ones, and its values may be costly to make."""

    axes: Axes
    get: Callable[[], Any]


def quantities(result: Result) -> dict[str, Quantity]:
    """All that the result may hold. A value is None where it does not."""
    return {name: Quantity(axes, get) for name, axes, get in _entries(result)}


def _entries(result: Result) -> Iterator[tuple[str, Axes, Any]]:
    def padded(known: Axes, values: Any, name: str) -> Axes:
        count = values.ndim - len(result.leading)
        return (*known, f"{name}_component", *(f"{name}_component{k}" for k in range(2, count)))[:count]

    for name, axes in result.axes.items():
        yield name, axes, lambda name=name: getattr(result, name, None)
    for name, cause in getattr(result, "causes", {}).items():
        if isinstance(cause, np.ndarray):
            yield f"cause_{name}", padded(("path", "time"), cause, name), cause.view
        else:
            yield f"cause_{name}_mean", padded(("time",), cause.mean, name), cause.mean.view
            yield f"cause_{name}_std", padded(("time",), cause.std, name), cause.std.view
    for name, values in getattr(result, "extras", {}).items():
        if name not in result.axes and isinstance(values, np.ndarray):
            yield name, padded(("time",), values, name), values.view


def labels(result: Result, axis: str, size: int) -> Any:
    """What stands along an axis: an index, names, numbers, or a mapping from each swept parameter to its values."""
    axis = axis if axis in result.coords_of else axis.removesuffix("2")
    if (given := result.coords_of.get(axis)) is not None:
        return given
    if axis == "time":
        return result.t  # type: ignore[attr-defined]
    letter = {"state": "x", "output": "y"}.get(axis)
    return [f"{letter}{k}" for k in range(size)] if letter else np.arange(size)


def named_labels(result: Result, axis: str, size: int) -> dict[str, Any]:
    """The labels along an axis, as one or more flat sequences by name."""
    along = labels(result, axis, size)
    if not isinstance(along, Mapping):
        return {axis: along}
    return {axis: np.arange(size)} | {name: values for name, values in along.items() if np.ndim(values) == 1}
