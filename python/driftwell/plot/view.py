"""One series or one swept value of a result, with the labels to draw it by."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from .._support import checks
from .._support.checks import Array
from ..data.layout import labels, named_labels
from .canvas import literal

MOST_PANELS = 6


@dataclass(frozen=True)
class View:
    result: Any
    index: int = 0

    @classmethod
    def each(cls, result: Any, index: int | None) -> list[View]:
        """The one at `index`, or with None all of them."""
        count = cls(result).members
        if index is None:
            return [cls(result, k) for k in range(count)]
        return [cls(result, checks.whole_number(index, "index", -count, count - 1) % count)]

    @property
    def members(self) -> int:
        return len(self.result.mean) if self.result.leading else 1

    def pick(self, values: Any) -> Any:
        return values[self.index] if self.result.leading and values is not None else values

    def __getitem__(self, name: str) -> Any:
        """An array without its leading axis, or None."""
        return self.pick(getattr(self.result, name, None))

    @property
    def title(self) -> str:
        if not self.result.leading:
            return ""
        along = list(named_labels(self.result, self.result.leading[0], self.members).items())
        values = {name: np.asarray(labels)[self.index] for name, labels in along[1:] or along}
        return literal(", ".join(f"{k} = {f'{v:.4g}' if isinstance(v, float) else v}" for k, v in values.items()))

    @property
    def times(self) -> Any:
        """Dates if the user gave dates, else numbers."""
        index = self.result.coords_of.get("time")
        index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
        if index is None or index.dtype.kind != "M":
            return self.result.t
        return index.to_numpy() if index.tz is None else index.floor("us", True).to_pydatetime()

    @property
    def time_label(self) -> str:
        name = getattr(self.result.coords_of.get("time"), "name", None)
        return "time" if name is None else literal(name)

    def moment(self, row: int) -> str:
        time = self.times[row]
        return f"{self.time_label} = {time:.4g}" if isinstance(time, float) else str(self.result.coords_of["time"][row])

    def nearest(self, time: Any) -> int:
        """The row nearest to a number, or to a date if the times are dates."""
        if isinstance(time, numbers.Real) or isinstance(self.times[0], float):
            return int(np.abs(self.result.t - checks.real_number(time, "time")).argmin())
        dates, date = pd.DatetimeIndex(self.times), pd.Timestamp(time)
        return int(abs(dates - (date if date.tz else date.tz_localize(dates.tz))).argmin())

    def names(self, axis: str, size: int) -> list[str]:
        return [str(name) for name in labels(self.result, axis, size)]

    def chosen(self, axis: str, size: int, wanted: Any, most: int = MOST_PANELS) -> dict[int, str]:
        """The position and the printable name of each entry that is wanted, by default the first few."""
        names, argument = self.names(axis, size), f"{axis}s"
        wanted = (
            range(min(size, most))
            if wanted is None
            else wanted
            if np.iterable(wanted) and not isinstance(wanted, str)
            else [wanted]
        )
        places = [
            checks.whole_number(entry, argument, -size, size - 1) % size
            if isinstance(entry, numbers.Real)
            else names.index(checks.one_of(entry, argument, names))
            for entry in wanted
        ]
        return {place: literal(names[place]) for place in places}

    def pair(self, size: int, wanted: Any) -> dict[int, str]:
        if len(states := self.chosen("state", size, wanted, most=2)) != 2:
            raise ValueError(f"This picture needs two different states, such as states=(0, 1); the model has {size}.")
        return states

    def aligned(self, given: Any, name: str, like: Array) -> Array | None:
        """Values to compare with, such as the truth: one row a time, for this series or for all."""
        if given is None:
            return None
        values = checks.real_array(given, name, missing=True)
        if self.result.leading and values.shape == (self.members, *like.shape):
            return values[self.index]
        if values.shape != like.shape and (values.shape, like.shape[1:]) != (like.shape[:1], (1,)):
            raise ValueError(
                f"{name} has shape {values.shape}, but needs {like.shape}: one row a time, as in run.x[0]."
            )
        return values.reshape(like.shape)
