"""Times, dates and known inputs, merged into the intervals that a solver steps through."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks
from ._checks import Array, Shape
from ._native import core


@dataclass(frozen=True, eq=False)
class Signal:
    """A known input on its own clock. A row holds from its time until the next; the first also holds before it.

    Attributes:
        times: Numbers or datetimes, like the times of the call.
        values: One row a time.
    """

    times: Any
    values: Any


def _are_dates(times: Any) -> bool:
    kind = getattr(getattr(times, "dtype", None), "kind", "O")
    if kind != "O":
        return kind in "mM"
    first = np.asarray(times, dtype=object).ravel()[:1]
    return any(isinstance(v, np.datetime64 | np.timedelta64) or hasattr(v, "year") or hasattr(v, "days") for v in first)


@dataclass(frozen=True)
class Clock:
    """Turns a user's times into numbers. Dates count `unit`s of elapsed time from `origin`."""

    unit: Any = None
    origin: Any = None

    @classmethod
    def of(cls, times: Any, time_unit: Any, name: str = "times") -> "Clock":
        """Dates count from the first of `times`, and durations from zero."""
        if not _are_dates(times):
            if time_unit is not None:
                raise ValueError(f"time_unit is for datetimes, but {name} holds none. Drop it, or use pd.to_datetime.")
            return cls()
        if time_unit is None:
            raise ValueError(f'{name} holds datetimes, so state the model\'s unit of time, such as time_unit="1h".')
        import pandas as pd

        try:
            unit = None if isinstance(time_unit, int | float) else pd.Timedelta(time_unit)
        except ValueError:
            unit = None
        if unit is None or not unit > pd.Timedelta(0):
            raise ValueError(
                f'time_unit must be a fixed, positive duration such as "1h" or "365.25D", not {time_unit!r}.'
            )
        index = cls._index(times)
        return cls(unit, pd.Timedelta(0) if index.dtype.kind == "m" or index.empty else index[0])

    @staticmethod
    def _index(times: Any) -> Any:
        import pandas as pd

        index = pd.Index(times.to_index() if hasattr(times, "to_index") else times if np.ndim(times) else [times])
        if isinstance(index, pd.PeriodIndex):
            return index.to_timestamp()
        if index.dtype.kind in "mM":
            return index
        return pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)

    def numbers(self, times: Any, name: str) -> Array:
        if self.unit is None:
            if _are_dates(times):
                raise TypeError(f"{name} holds datetimes, but this call counts time in numbers. Use one kind for both.")
            return _checks.real_array(times, name)
        if not _are_dates(times):
            raise TypeError(f"{name} must hold datetimes, as the call's other times do.")
        try:
            elapsed = (self._index(times) - self.origin) / self.unit
        except TypeError:
            raise TypeError(f"{name} and the call's other times must all have a time zone, or all have none.") from None
        return _checks.real_array(elapsed, name).reshape(np.shape(times))

    def rising(self, times: Any, name: str = "times") -> Array:
        """Times may repeat, but not fall."""
        numbers = self.numbers(times, name)
        if numbers.ndim != 1 or numbers.size == 0:
            raise ValueError(f"{name} has shape {numbers.shape}. Give a one-dimensional array, such as [0, 1, 2].")
        if (falls := numbers[1:] < numbers[:-1]).any():
            row = int(falls.argmax()) + 1
            raise ValueError(
                f"{name} falls at row {row}, from {numbers[row - 1]:g} to {numbers[row]:g}. Sort the rows by time."
            )
        return numbers

    def labels(self, times: Any) -> Any:
        """The index that results carry over to pandas and xarray, if the user's was more than numbers."""
        if hasattr(times, "to_index") or hasattr(times, "isna"):
            import pandas as pd

            return pd.Index(times.to_index() if hasattr(times, "to_index") else times)
        return None if self.unit is None else self._index(times)


def _input_rows(values: Any, name: str, count: int, hint: str) -> Array:
    rows = _checks.real_array(values, name)
    if rows.ndim == 0:
        return np.full(count, rows)
    if len(rows) != count:
        raise ValueError(f"{name} has shape {rows.shape}, but needs one row for each of {count} times. {hint}")
    return rows


@dataclass(frozen=True)
class Timeline:
    """Knots are the user's times, the start, and the switches of each input. Inputs are constant between knots."""

    times: Array
    labels: Any
    knots: Array
    rows: NDArray[np.int64]
    """The row of `times` at each knot, or -1."""
    inputs: Array
    """Shape (knots, entries): what holds from each knot on, in the order of `shapes`."""
    shapes: dict[str, Shape]

    @classmethod
    def of(
        cls, times: Any, inputs: Mapping[str, Any], time_unit: Any = None, t0: Any = None, clock: Clock | None = None
    ) -> "Timeline":
        """`inputs` comes from `Model.given_inputs`."""
        clock = clock or Clock.of(times, time_unit)
        numbers = clock.rising(times)
        start = numbers[0] if t0 is None else _checks.real_number(clock.numbers(t0, "t0"), "t0")
        if start > numbers[0]:
            raise ValueError(f"t0 is {start:g}, after the first time, {numbers[0]:g}. Give an earlier t0, or none.")
        signals = {}
        for name, given in inputs.items():
            label = f"inputs[{name!r}]"
            if isinstance(given, Signal):
                own = clock.rising(given.times, f"The times of {label}")
                signals[name] = own, _input_rows(given.values, label, len(own), "Put time on the first axis.")
            else:
                hint = "For an input on its own clock, use dw.Signal(times, values)."
                signals[name] = numbers, _input_rows(given, label, len(numbers), hint)

        knots, rows = numbers, np.arange(len(numbers))
        switches = [own[(own > start) & (own < numbers[-1])] for own, _ in signals.values() if own is not numbers]
        if switches or start < numbers[0]:
            extra = np.setdiff1d(np.concatenate([[start], *switches]), numbers)
            places = np.searchsorted(numbers, extra)
            knots, rows = np.insert(numbers, places, extra), np.insert(rows, places, -1)
        columns = [np.empty((len(knots), 0))]
        for own, values in signals.values():
            current = np.maximum.accumulate(rows) if own is numbers else np.searchsorted(own, knots, "right") - 1
            columns.append(values[np.maximum(current, 0)].reshape(len(knots), -1))
        shapes = {name: values.shape[1:] for name, (_, values) in signals.items()}
        return cls(numbers.copy(), clock.labels(times), knots, rows, np.hstack(columns), shapes)

    def native(self) -> Any:
        return core.Timeline(self.knots, self.rows, self.inputs)

    def check_step(self, dt: Any) -> float:
        step = _checks.positive(dt, "dt")
        if (count := (self.knots[-1] - self.knots[0]) / step) > core.most_steps:
            raise ValueError(f"dt={step:g} needs {count:.3g} steps, and the limit is {core.most_steps:.0e}. Raise dt.")
        return step
