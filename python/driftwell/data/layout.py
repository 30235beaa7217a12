"""A result seen as arrays with named axes, which is all that conversions and plots need to know of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from .._support import checks

type Axes = tuple[str, ...]

_CELL = "cell"
_EXTRAS: dict[str, Axes] = {
    "atoms": ("time", "state", "side"),
    "gated": ("time", "output"),
    "coords": ("time", "order", "state"),
    "coords_std": ("time", "order", "state"),
    "coords_cov": ("time", "coordinate", "coordinate2"),
}
"""Axes that have a meaning, among those of the arrays that only one filtering method reports."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Labelled:
    """The axes of a result's arrays."""

    axes: ClassVar[dict[str, Axes]] = {}
    """The axes of each attribute that `to_xarray` exports, after the `leading` ones."""

    coords_of: dict[str, Any] = field(default_factory=dict)
    """Labels along an axis, such as the user's time index under `"time"` and the model's names under `"state"`. An
    axis along which several parameters change has a mapping from each name to its values."""
    leading: Axes = ()
    """Axes that come first in every array, such as a sweep's or `"series"`."""


def public_fields(result: Labelled) -> dict[str, Any]:
    return {f.name: getattr(result, f.name) for f in fields(result) if not f.name.startswith("_")}


@dataclass(frozen=True)
class Quantity:
    """One array of a result. Its axes follow the result's leading ones, and its values may be costly to make."""

    axes: Axes
    get: Callable[[], Any]


def quantities(result: Labelled) -> dict[str, Quantity]:
    """All that the result may hold. A value is None where it does not."""
    return {name: Quantity(axes, get) for name, axes, get in _entries(result)}


def _state_axes(result: Labelled) -> dict[str, Axes]:
    """A result that declares no axes holds numbers, and vectors and matrices over the states, perhaps at each time."""
    held = {name: value for name, value in public_fields(result).items() if isinstance(value, np.ndarray | float)}
    axes = ("time", "state", "state2")[held.pop("t", None) is None :]
    return {name: axes[: np.ndim(value)] for name, value in held.items()}


def _entries(result: Labelled) -> Iterator[tuple[str, Axes, Any]]:
    def padded(known: Axes, values: Any, name: str) -> Axes:
        count = values.ndim - len(result.leading)
        return (*known, f"{name}_component", *(f"{name}_component{k}" for k in range(2, count)))[:count]

    extras = getattr(result, "extras", {})
    declared = (result.axes or _state_axes(result)) | {name: axes for name, axes in _EXTRAS.items() if name in extras}
    if (grid := getattr(result, "grid", None)) is not None:
        cells = tuple(f"{_CELL}{k}" for k in range(grid.dim))
        declared = declared | {"p": ("time", *cells)} if hasattr(result, "t") else {"p": cells} | declared
    for name, axes in declared.items():
        yield name, axes, lambda name=name: getattr(result, name, None)
    for name, cause in getattr(result, "causes", {}).items():
        if isinstance(cause, np.ndarray):
            yield f"cause_{name}", padded(("path", "time"), cause, name), cause.view
        else:
            yield f"cause_{name}_mean", padded(("time",), cause.mean, name), cause.mean.view
            yield f"cause_{name}_std", padded(("time",), cause.std, name), cause.std.view
    for name, learned in getattr(result, "learned", {}).items():
        yield f"learned_{name}_mean", padded(("time",), learned.mean, name), learned.mean.view
        yield f"learned_{name}_std", padded(("time",), learned.std, name), learned.std.view
    for name, values in getattr(result, "actions", {}).items():
        yield f"action_{name}", padded(("path", "time"), values, name), values.view
    for name, values in getattr(result, "sensitivity", {}).items():
        known = ("path", "time", "state")[getattr(result, "x", None) is None :]
        yield f"sensitivity_{name}", padded(known, values, name), values.view
    for name, values in extras.items():
        if name not in declared and isinstance(values, np.ndarray):
            yield name, padded(("time",), values, name), values.view


def gridded_state(result: Labelled, axis: str) -> int | None:
    """The state that an axis of a grid stands for."""
    return int(axis[-1]) if axis[:-1] == _CELL and hasattr(result, "grid") else None


def labels(result: Labelled, axis: str, size: int) -> Any:
    """What stands along an axis: an index, names, numbers, or a mapping from each swept parameter to its values."""
    if (state := gridded_state(result, axis)) is not None:
        return result.grid.axes[state]  # type: ignore[attr-defined]
    axis = axis if axis in result.coords_of else axis.removesuffix("2")
    if (given := result.coords_of.get(axis)) is not None:
        return given
    if axis == "time":
        return result.t  # type: ignore[attr-defined]
    if axis == "side":
        return ["lower", "upper"]
    letter = {"state": "x", "output": "y"}.get(axis)
    return [f"{letter}{k}" for k in range(size)] if letter else np.arange(size)


def named_labels(result: Labelled, axis: str, size: int) -> dict[str, Any]:
    """The labels along an axis, as one or more flat sequences by name."""
    along = labels(result, axis, size)
    if not isinstance(along, Mapping):
        state = gridded_state(result, axis)
        return {axis if state is None else result.coords_of["state"][state]: along}
    return {axis: np.arange(size)} | {name: values for name, values in along.items() if np.ndim(values) == 1}


def marginal(result: Any, axis: int | str | tuple[int | str, ...]) -> Any:
    """Of a result with a density `p` on a `grid`: that of one state, or of several in the order given."""
    dim, names = result.grid.dim, result.coords_of["state"]
    kept = [
        names.index(checks.one_of(k, "axis", names))
        if isinstance(k, str)
        else checks.whole_number(k, "axis", -dim, dim - 1) % dim
        for k in (axis if isinstance(axis, tuple | list) else [axis])
    ]
    if len(set(kept)) < len(kept):
        raise ValueError(f"axis names a state twice: {axis}.")
    return np.einsum(result.p, [..., *range(dim)], [..., *kept]) * np.delete(result.grid.spacing, kept).prod()  # type: ignore[arg-type, unused-ignore]
