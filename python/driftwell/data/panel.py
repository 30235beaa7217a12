"""Many series in one long table, each with its own times, inputs and parameters."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._support import checks, columnar
from .._support.checks import Array
from ..errors import NumericalError
from . import dates


class Series(NamedTuple):
    times: Any
    y: Array
    inputs: dict[str, Any]
    params: dict[str, Any]


class Panel:
    """A long table, which stands in place of `times, y` in every call that takes data.

    Rows may come in any order. Those of one series and one time keep theirs.

    Args:
        table: From pandas, polars or Arrow, or a dict of columns.
        by: The column that tells the series apart, or a list of such columns.
        time: The column of times, as numbers or datetimes.
        y: The column of the output, or a list of them. A null is a missing entry.
        inputs: The columns that are inputs of the model, under the model's names.
        params: The columns that are parameters of the model. Each must be constant within a series.

    Attributes:
        labels: Those of the series, in the order in which they first appear.
    """

    def __init__(
        self,
        table: Any,
        *,
        by: str | Sequence[str],
        time: str,
        y: str | Sequence[str],
        inputs: str | Sequence[str] = (),
        params: str | Sequence[str] = (),
    ) -> None:
        self.by, self.outputs = _names(by), _names(y)
        if not self.by or not self.outputs:
            raise ValueError("by and y must each name at least one column.")
        wanted = (*self.by, time, *self.outputs, *_names(inputs), *_names(params))
        columns = _columns(table, wanted)
        self.labels, numbers = _groups([columns[name] for name in self.by], self.by)
        times, ranks = _times(columns[time], time)
        order = np.lexsort((ranks, numbers))
        self._ends = np.bincount(numbers).cumsum().tolist()
        self._times = times[order]

        def numeric(name: str, missing: bool = False) -> Array:
            return checks.real_array(columns[name], f"The column {name!r}", missing=missing)[order]

        self._y = np.column_stack([numeric(name, missing=True) for name in self.outputs])
        self._inputs = {name: numeric(name) for name in _names(inputs)}
        self.params = {name: self._constant(numeric(name, missing=True), name) for name in _names(params)}

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Panel({len(self):,} series, {len(self._y):,} rows, y={list(self.outputs)})"

    def series(self, inputs: Any, params: Any) -> Iterator[Series]:
        """Each with the `inputs` of a call, which all share."""
        inputs = {} if inputs is None else dict(inputs)
        for kind, own, given in (("inputs", self._inputs, inputs), ("params", self.params, params or {})):
            for name in own.keys() & given.keys():
                raise ValueError(f"{name!r} is in both the panel and {kind}. Give it once.")
        for name, given in inputs.items():
            if np.ndim(given):
                raise ValueError(
                    f"inputs[{name!r}] has rows, but each series has times of its own. Make it a column of the panel, "
                    "or give a dw.Signal."
                )
        for k, rows in enumerate(map(slice, [0, *self._ends], self._ends)):
            own = {name: values[rows] for name, values in self._inputs.items()}
            fixed = {name: values[k].tolist() for name, values in self.params.items()}
            yield Series(self._times[rows], self._y[rows], inputs | own, fixed)

    def _constant(self, values: Array, name: str) -> Array:
        """One for each series. It is enough that one row has it."""
        starts = [0, *self._ends[:-1]]
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        if (differs := (low != high).reshape(len(low), -1).any(axis=1)).any():
            k = int(differs.argmax())
            found = "is missing" if np.isnan(low[k]).any() else f"runs from {low[k]} to {high[k]}"
            raise ValueError(
                f"The parameter {name!r} {found} in series {self.labels[k]!r}. Give each series one value, or list "
                "the column under inputs."
            )
        return low


@contextlib.contextmanager
def naming_series(label: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, NumericalError) as error:
        error.args = (f"In series {label!r}: {error}",)
        raise


def _names(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _columns(table: Any, wanted: Sequence[Any]) -> dict[Any, Any]:
    if hasattr(table, "reset_index") and any(name not in getattr(table, "columns", ()) for name in wanted):
        table = table.reset_index()
    known = list(table if isinstance(table, Mapping) else columnar.column_names(table) or getattr(table, "columns", []))
    if not known:
        raise TypeError(f"table must come from pandas, polars or Arrow, or be a dict of columns; got {table!r:.60}.")
    for name in wanted:
        if known.count(name) != 1:
            found = "two columns" if name in known else "no column"
            raise ValueError(
                f"The table has {found} {name!r}; it has {known}.{checks.suggestion(name, [*map(str, known)])}"
            )
    columns = {name: table[name] for name in wanted}
    lengths = {name: len(column) if np.ndim(column) else 0 for name, column in columns.items()}
    if len(set(lengths.values())) > 1 or not any(lengths.values()):
        raise ValueError(f"The columns have the lengths {lengths}. Give each the same rows, and at least one.")
    return columns


def _groups(columns: list[Any], names: Sequence[str]) -> tuple[tuple[Any, ...], Any]:
    """The distinct labels, and the number of each row's."""
    lists = []
    for name, column in zip(names, columns):
        convert = next((way for way in ("to_pylist", "to_list", "tolist") if hasattr(column, way)), None)
        lists.append(list(column) if convert is None else getattr(column, convert)())
        if any(label is None or type(label).__name__ == "NAType" or label != label for label in set(lists[-1])):
            raise ValueError(
                f"The column {name!r} has missing labels. Drop those rows, or say which series each is in."
            )
    numbers: dict[Any, int] = {}
    found = [numbers.setdefault(label, len(numbers)) for label in (lists[0] if len(lists) == 1 else zip(*lists))]
    return tuple(numbers), np.array(found)


def _times(column: Any, name: str) -> tuple[Any, Any]:
    """In a form that can be indexed, and as what to sort by."""
    label = f"The column {name!r}"
    if dates.are_dates(column):
        return dates.as_index(column).rename(name), dates.instants(column, label).argsort(kind="stable").argsort()
    numbers, given = checks.real_array(column, label), np.asarray(column)
    return (given, given) if given.dtype.kind in "iu" else (numbers, numbers)
