"""The tables and columns of Arrow and polars, read without importing either."""

from typing import Any

import numpy as np


def is_columnar(value: Any) -> bool:
    return type(value).__module__.startswith(("pyarrow.", "polars."))


def column_names(value: Any) -> list[str]:
    """Empty unless it is such a table."""
    return list(getattr(value, "column_names", None) or getattr(value, "columns", ())) if is_columnar(value) else []


def to_numpy(value: Any) -> Any:
    """Nulls become NaN. A table's own conversion would turn a column of dates into numbers."""
    if hasattr(value, "as_py"):
        return np.asarray(value.as_py())
    if not (names := column_names(value)):
        return np.asarray(value)
    columns = [np.asarray(value[names[k]] if hasattr(value, "get_column") else value[k]) for k in range(len(names))]
    if any(column.dtype.kind not in "biuf" for column in columns):
        columns = [np.fromiter(column, object) for column in columns]
    return np.column_stack(columns)


def time_zone(column: Any) -> str | None:
    """Of a column of datetimes, whose values in NumPy are then in UTC."""
    return getattr(getattr(column, "type", None), "tz", None) or getattr(
        getattr(column, "dtype", None), "time_zone", None
    )
