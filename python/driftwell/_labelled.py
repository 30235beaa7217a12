"""What the labels of pandas and xarray objects say. Rows are matched by position, so labels must not disagree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _checks, _dates


def by_time(values: Any, times: Any, name: str, *, series: bool = False) -> Any:
    """With the axis of time first, or second if `series` allows three axes. A Dataset's variables become columns."""
    if type(values).__name__ == "Dataset" and hasattr(values, "to_dataarray"):
        values = values.to_dataarray().transpose(..., "variable")
    if hasattr(values, "iloc"):
        _check_rows(values.index, times, name)
    elif hasattr(values, "indexes"):
        candidates = (*getattr(times, "dims", ()), getattr(times, "name", None), "time")
        if (dim := next((dim for dim in candidates if dim in values.dims), None)) is not None:
            others = [other for other in values.dims if other != dim]
            ahead = int(series and len(others) == 2)
            values = values.transpose(*others[:ahead], dim, *others[ahead:])
            _check_rows(values.indexes.get(dim), times, name)
    return values


def _holds_times(index: Any, times: Any) -> bool:
    """Whether labels that are among the times are meant as times. Row numbers may be there by chance."""
    is_count = index.dtype.kind in "iu" and index.name is None
    return not is_count and index.nlevels == 1 and np.ndim(times) == 1 and not hasattr(times, "iloc")


def entry_labels(values: Any) -> tuple[Any, ...]:
    """Along the last axis of a pandas or xarray object."""
    if hasattr(values, "iloc"):
        return tuple(values.axes[-1])
    return (
        tuple(values.indexes.get(values.dims[-1], ()))
        if getattr(values, "dims", ()) and hasattr(values, "ndim")
        else ()
    )


def check_order(labels: Sequence[Any], states: Sequence[str], name: str) -> None:
    if list(labels) != list(states) and len(labels) == len(states) and set(labels) == set(states):
        raise ValueError(
            f"{name} has the labels {list(labels)}, but the states are {list(states)}. Put them in that order."
        )


def _check_rows(index: Any, times: Any, name: str) -> None:
    if index is None or len(index) != len(times):
        return
    if index.dtype.kind == "M" and _dates.are_dates(times):
        own, given = _dates.instants(index, f"The index of {name}"), _dates.instants(times, "times")
        comparable = given.dtype.kind == "M" and (own.tz is None) == (given.tz is None)
        differs = own != given if comparable else np.zeros(1, bool)
    elif hasattr(times, "iloc") and not index.equals(times.index) and index.isin(times.index).all():
        own, given, differs = index, times.index, index != times.index
    elif _holds_times(index, times) and (given := _dates.as_index(times)).isin(index).all():
        own, differs = index, index != given
    else:
        return
    if differs.any():
        row = int(differs.argmax())
        raise ValueError(
            f"Row {row} of {name} is labelled {own[row]}, but that of times is {given[row]}. Put them in the same "
            f"order, or pass {name}.to_numpy() to match the rows by position."
        )


def observed(y: Any, times: Any, states: Sequence[str] = ()) -> tuple[Any, dict[str, Any]]:
    """The data with their axes in order, and their labels along `"series"` and `"output"`.

    `states` names the outputs, if they are the states themselves.
    """
    if isinstance(y, list | tuple):
        return _checks.real_array(y, "y", missing=True), {}
    y = by_time(y, times, "y", series=True)
    labels: dict[str, Any] = {"output": getattr(y, "columns", None)}
    if getattr(y, "ndim", None) == 1:
        labels["output"] = None if getattr(y, "name", None) is None else [y.name]
    elif hasattr(y, "indexes") and not hasattr(y, "iloc") and y.ndim:
        labels = {"output": y.indexes.get(y.dims[-1]), "series": y.indexes.get(y.dims[0]) if y.ndim == 3 else None}
    check_order([] if labels["output"] is None else labels["output"], states, "y")
    return y, labels
