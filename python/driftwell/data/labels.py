"""What the labels of tables and xarray objects say. Entries are matched by position, so labels must not disagree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._support import checks, columnar
from .._support.checks import Array
from . import dates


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


def axis_labels(values: Any) -> list[tuple[Any, ...]]:
    """Along each axis of a labelled object, and none for a plain one."""
    if hasattr(values, "iloc"):
        return [tuple(axis) for axis in values.axes]
    if hasattr(values, "indexes") and hasattr(values, "ndim"):
        return [tuple(values.indexes.get(dim, ())) for dim in values.dims]
    return [(), tuple(names)] if (names := columnar.column_names(values)) else []


def entry_labels(values: Any) -> tuple[Any, ...]:
    """Along the last axis."""
    if hasattr(values, "iloc"):
        return tuple(values.axes[-1])
    if hasattr(values, "indexes") and hasattr(values, "ndim") and values.ndim:
        return tuple(values.indexes.get(values.dims[-1], ()))
    return tuple(columnar.column_names(values))


def check_order(labels: Sequence[Any], wanted: Sequence[Any], name: str, theirs: str = "the states are") -> None:
    if len(labels) == len(wanted) and list(labels) != list(wanted) and set(labels) == set(wanted):
        raise ValueError(f"{name} has the labels {list(labels)}, but {theirs} {list(wanted)}. Put them in that order.")


def _agreed(found: Sequence[tuple[str, Sequence[Any]]]) -> tuple[Any, ...]:
    """The first of some named labels, none of which may be in another order."""
    found = [(name, labels) for name, labels in found if len(labels)]
    for name, labels in found[1:]:
        check_order(labels, found[0][1], name, f"{found[0][0][0].lower()}{found[0][0][1:]} has")
    return tuple(found[0][1]) if found else ()


def shared_labels(owner: str, **parts: Any) -> tuple[Any, ...]:
    """Of vectors and matrices over one set of components, such as a mean and a covariance."""
    found = []
    for part, values in parts.items():
        axes = [labels for labels in axis_labels(values) if labels != tuple(range(len(labels)))]
        name = f"The {part} of {owner}"
        found += [(name if len(axes) == 1 else f"Axis {k} of the {part} of {owner}", axes[k]) for k in range(len(axes))]
    return _agreed(found)


def _holds_labelled(values: Any) -> bool:
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else ()
    return any(kind.__module__.startswith(("pandas", "xarray", "pyarrow", "polars")) for kind in kinds)


def row_labels(rows: Any, name: str) -> tuple[Any, ...]:
    """Of the entries in each row of a table, or of a list of labelled rows."""
    if _holds_labelled(rows):
        return _agreed([(f"{name}[{k}]", entry_labels(row)) for k, row in enumerate(rows)])
    return entry_labels(rows) if len(getattr(rows, "shape", ())) == 2 else ()


def _differing_dates(index: Any, times: Any, name: str) -> Any:
    """Which rows are labelled with another time. A period stands for any time within it."""
    own, given = dates.instants(index, f"The index of {name}"), dates.instants(times, "times")
    if own.dtype.kind != given.dtype.kind:
        return np.zeros(1, bool)
    for period in (index, dates.as_index(times)):
        if hasattr(period, "to_timestamp"):
            return own.tz_localize(None).to_period(period.freq) != given.tz_localize(None).to_period(period.freq)
    is_comparable = (getattr(own, "tz", None) is None) == (getattr(given, "tz", None) is None)
    return own != given if is_comparable else np.zeros(1, bool)


def _check_rows(index: Any, times: Any, name: str) -> None:
    if index is None or len(index) != len(times):
        return
    if index.nlevels == 1 and dates.are_dates(index) and dates.are_dates(times):
        given, differs = dates.as_index(times), _differing_dates(index, times, name)
    elif hasattr(times, "iloc") and not index.equals(times.index) and index.isin(times.index).all():
        given, differs = times.index, index != times.index
    elif _holds_times(index, times) and (given := dates.as_index(times)).isin(index).all():
        differs = index != given
    else:
        return
    if differs.any():
        row = int(differs.argmax())
        raise ValueError(
            f"Row {row} of {name} is labelled {index[row]}, but that of times is {given[row]}. Put them in the same "
            f"order, or pass {name}.to_numpy() to match the rows by position."
        )


def _output_labels(y: Any) -> Any:
    if len(getattr(y, "shape", ())) == 1:
        return None if getattr(y, "name", None) in (None, "") else [y.name]
    if hasattr(y, "indexes") and not hasattr(y, "iloc") and y.ndim:
        return y.indexes.get(y.dims[-1])
    return columnar.column_names(y) or getattr(y, "columns", None)


def observed(y: Any, times: Any) -> tuple[Array, dict[str, Any]]:
    """The data with their axes in order, and their labels along `"series"` and `"output"`."""
    labels: dict[str, Any] = {}
    if type(y) is not np.ndarray and _holds_labelled(y):  # of series, or of rows
        y = [part if getattr(part, "ndim", 2) < 2 else by_time(part, times, f"y[{k}]") for k, part in enumerate(y)]
        labels["output"] = row_labels(y, "y") or None
        y = [checks.real_array(np.nan if part is None else part, f"y[{k}]", missing=True) for k, part in enumerate(y)]
    elif type(y) not in (list, tuple, np.ndarray):
        y = by_time(y, times, "y", series=True)
        labels["output"] = _output_labels(y)
        if hasattr(y, "indexes") and not hasattr(y, "iloc") and y.ndim == 3:
            labels["series"] = y.indexes.get(y.dims[0])
    return checks.real_array(y, "y", missing=True), labels
