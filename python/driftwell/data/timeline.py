"""Times, dates and known inputs, merged into the intervals that a solver steps through."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support import checks
from .._support.checks import Array, Shape
from .._support.native import core
from . import dates
from .labels import by_time

_OFF_STEP = 1e-6
"""Within this share of a period, a time is that of a step."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A known input on its own clock. A row holds from its time until the next; the first also holds before it.

    Attributes:
        times: Numbers or datetimes, like the times of the call.
        values: One row a time.
    """

    times: Any
    values: Any


@dataclass(frozen=True)
class Clock:
    """Turns a user's times into numbers. Dates count `unit`s of elapsed time from `origin`."""

    unit: Any = None
    origin: Any = None

    @classmethod
    def of(cls, times: Any, time_unit: Any, name: str = "times") -> Clock:
        """Dates count from the first of `times`, and durations from zero."""
        if not dates.are_dates(times):
            if time_unit is not None:
                raise ValueError(
                    f"time_unit is for datetimes, but {name} holds none: {np.ravel(times)[-2:].tolist()!r:.80} are its "
                    "last entries. Drop time_unit, or convert them with pd.to_datetime, stating their format or unit."
                )
            return _NUMBERS
        if time_unit is None:
            raise ValueError(f'{name} holds datetimes, so state the model\'s unit of time, such as time_unit="1h".')
        unit, index = dates.duration(time_unit, "time_unit"), dates.instants(times, name)
        if index.empty:
            raise ValueError(f"{name} is empty. Give at least one time.")
        return cls(unit, 0 * unit if index.dtype.kind == "m" else index[0])

    def numbers(self, times: Any, name: str) -> Array:
        if self.unit is None:
            if dates.are_dates(times):
                raise TypeError(f"{name} holds datetimes, but this call counts time in numbers. Use one kind for both.")
            return checks.real_array(times, name)
        if not dates.are_dates(times):
            raise TypeError(f"{name} must hold datetimes, as the call's other times do. Use pd.to_datetime.")
        index = dates.instants(times, name)
        try:
            elapsed = dates.elapsed(index, self.origin, self.unit)
        except TypeError:
            raise TypeError(
                f"{name} holds times like {index[0]!r}, but the call's others are like {self.origin!r}. "
                "They must be of one kind, and all have a time zone or all have none."
            ) from None
        return checks.real_array(elapsed, name).reshape(np.shape(times))

    def rising(self, times: Any, name: str = "times") -> Array:
        """Times may repeat, but not fall."""
        numbers = self.numbers(times, name)
        if numbers.ndim != 1 or numbers.size == 0:
            raise ValueError(f"{name} has shape {numbers.shape}. Give a one-dimensional array, such as [0, 1, 2].")
        if not core.is_sorted(numbers):
            row, remedy = int((numbers[1:] < numbers[:-1]).argmax()) + 1, "Sort the rows by time."
            before, after = (f"{number:.12g}" for number in numbers[row - 1 : row + 1])
            if self.unit is not None:
                before, after = dates.instants(times, name)[row - 1 : row + 1]
                remedy += " If the clocks went back, give the times their zone with tz_localize."
            raise ValueError(f"{name} falls at row {row}, from {before} to {after}. {remedy}")
        size = max(-numbers.item(0), numbers.item(-1))
        if size > 2**53 and self.unit is None and np.asarray(times).dtype.kind in "iu":
            gaps = np.diff(np.asarray(times))
            if (np.abs(np.diff(numbers) - gaps) > 1e-3 * np.abs(gaps)).any():
                raise ValueError(
                    f"{name} holds integers near {numbers[0]:.3g}, too large for floats to keep their gaps. "
                    "Subtract the first, or convert them with pd.to_datetime."
                )
        if size > 1e7 and dates.spell_dates(times, numbers):
            raise ValueError(
                f"{name} looks like dates written as integers, such as {numbers[0]:.0f}. Convert them with "
                'pd.to_datetime(times, format="%Y%m%d"), or pass them as floats if they are plain numbers.'
            )
        return numbers

    def step(self, dt: Any) -> float:
        """From a number of units, or a duration."""
        if not dates.is_duration(dt):
            return checks.positive(dt, "dt")
        if self.unit is None:
            raise TypeError(f"dt must be a number, as the times are, but got {dt!r:.60}. A duration needs datetimes.")
        return dates.duration(dt, "dt") / self.unit

    def labels(self, times: Any) -> Any:
        """The index that results carry over to pandas and xarray, if the user's was more than numbers."""
        if self.unit is None:
            return dates.as_index(times) if hasattr(times, "dims") or hasattr(times, "isna") else None
        index = dates.as_index(times)
        return index if index.dtype.name.startswith("period") else dates.instants(index, "times")


_NUMBERS = Clock()


def split_by_name(values: Any, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """Along the last axis, which holds their entries in order."""
    parts = np.split(values, np.cumsum([*map(math.prod, shapes.values())], dtype=int), axis=-1)
    return {name: part.reshape(part.shape[:-1] + shape) for (name, shape), part in zip(shapes.items(), parts)}


def spaced_rows(count: int, most: int) -> NDArray[np.int64]:
    """Up to `most` of `count` rows, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def check_steps(times: Array, start: float, period: float, name: str) -> None:
    """Refuses times that lie between the steps of a model in discrete time."""
    if not period:
        return
    steps = (times - start) / period
    if (off := np.abs(steps - np.rint(steps)) > _OFF_STEP + 4 * np.spacing(np.abs(times)) / period).any():
        raise ValueError(
            f"{name} holds {times[off][0]:.12g}, which is {steps[off][0]:.9g} steps of {period:.9g} after the start, "
            f"{start:.12g}. A model in discrete time has no state between its steps: change that time, or the period."
        )
    if (most := steps.max(initial=0)) > core.most_steps:
        raise ValueError(f"{name} needs {most:.3g} steps, and the limit is {core.most_steps:.0e}. Check the period.")


def _snapped(times: Array, marks: Array, near: float) -> Array:
    """Moves each time to one of the rising `marks`, if that is near."""
    nearest = marks[np.minimum(marks.searchsorted(times - near), len(marks) - 1)]
    return np.where(np.abs(nearest - times) <= near, nearest, times)


def _input_rows(values: Any, times: Any, name: str, hint: str) -> Array:
    rows, count = checks.real_array(by_time(values, times, name), name), len(times)
    if rows.ndim == 0:
        return np.full(count, rows)
    if len(rows) != count:
        raise ValueError(f"{name} has shape {rows.shape}, but needs one row for each of {count} times. {hint}")
    return rows


@dataclass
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
    clock: Clock = _NUMBERS
    period: float = 0
    """If it is not zero, every knot is a whole number of these from the first."""
    signals: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)
    """The times and the rows of each input."""
    due: Sequence[tuple[int, int]] = ()
    """The events that fire, as (knot, event) in rising order."""

    @classmethod
    def of(
        cls, times: Any, inputs: Mapping[str, Any], time_unit: Any = None, t0: Any = None, period: float = 0
    ) -> Timeline:
        """`inputs` comes from `Model.given_inputs`. With a `period`, an input switches at the next step."""
        if type(times) is list and {*map(type, times)} <= {int, float}:  # each reader would convert it again
            times = np.array(times)
        clock = Clock.of(times, time_unit)
        numbers = clock.rising(times).copy()
        if t0 is None and not inputs and not period:
            return cls(
                numbers, clock.labels(times), numbers, np.arange(len(numbers)), np.empty((len(numbers), 0)), {}, clock
            )
        start = numbers[0] if t0 is None else checks.real_number(clock.numbers(t0, "t0"), "t0")
        if start > numbers[0]:
            raise ValueError(f"t0 is {start:g}, after the first time, {numbers[0]:g}. Give an earlier t0, or none.")
        check_steps(numbers, start, period, "times")
        signals, exact = {}, {}
        for name, given in inputs.items():
            label = f"inputs[{name!r}]"
            if isinstance(given, Signal):
                own = clock.rising(given.times, f"The times of {label}")
                signals[name] = own, _input_rows(given.values, given.times, label, "Put time on the first axis.")
                if period:
                    exact[name] = signals[name]
                    steps = np.ceil((own - start) / period - _OFF_STEP)
                    signals[name] = _snapped(start + period * steps, numbers, _OFF_STEP * period), signals[name][1]
            else:
                hint = "For an input on its own clock, use dw.Signal(times, values)."
                signals[name] = numbers, _input_rows(given, times, label, hint)

        knots, rows = numbers, np.arange(len(numbers))
        switches = [own[(own > start) & (own < numbers[-1])] for own, _ in signals.values() if own is not numbers]
        if switches or start < numbers[0]:
            extra = np.unique(np.concatenate([[start], *switches]))
            knots = np.concatenate((numbers, extra[numbers[numbers.searchsorted(extra)] != extra]))
            order = knots.argsort(kind="stable")
            knots, rows = knots[order], np.where(order < len(numbers), order, -1)
        columns = [np.empty((len(knots), 0))]
        for own, values in signals.values():
            current = np.maximum.accumulate(rows) if own is numbers else np.searchsorted(own, knots, "right") - 1
            columns.append(values[np.maximum(current, 0)].reshape(len(knots), -1))
        shapes = {name: values.shape[1:] for name, (_, values) in signals.items()}
        return cls(
            numbers,
            clock.labels(times),
            knots,
            rows,
            np.concatenate(columns, axis=1),
            shapes,
            clock,
            period,
            signals | exact,
        )

    @property
    def span(self) -> float:
        return self.knots.item(-1) - self.knots.item(0)

    @property
    def saved_inputs(self) -> Array:
        """What holds from each of `times` on."""
        return self.inputs if self.knots is self.times else self.inputs.compress(self.rows >= 0, axis=0)

    def inputs_at(self, knot: int) -> dict[str, Array]:
        return split_by_name(self.inputs[knot], self.shapes)

    def with_events(self, ats: Sequence[Any], clock: Clock | None = None) -> Timeline:
        """Marks where each event is due, given its `at`. `clock` reads dates, if the timeline's own does not."""
        if not any(at is not None for at in ats):
            return self
        start, end = self.knots[0], self.knots[-1]
        # A time that differs from a row's by rounding alone is that row's.
        near = max(16 * np.spacing(max(abs(start), abs(end))), _OFF_STEP * self.period)
        timed = {}
        for event, at in enumerate(ats):
            if isinstance(at, str) and self.signals[at][0] is not self.times:
                own, values = self.signals[at]
                if (np.diff(own) == 0).any():
                    raise ValueError(
                        f"The times of inputs[{at!r}] repeat, and an event fires at each. Add up such rows."
                    )
                timed[event] = own[values.reshape(len(own), -1).any(axis=1)]
            elif at is not None and not isinstance(at, str):
                timed[event] = np.ravel((clock or self.clock).numbers(at, f"events[{event}].at"))
        for event, times in timed.items():
            times = _snapped(times, self.knots, near)
            timed[event] = times[(start <= times) & (times <= end)]
            check_steps(timed[event], start, self.period, f"events[{event}].at")
        marked = self.with_knots(np.concatenate([[], *timed.values()]))
        knots = {event: marked.knots.searchsorted(times) for event, times in timed.items()}
        for event, at in enumerate(ats):
            if isinstance(at, str) and event not in timed:
                knots[event] = np.flatnonzero(marked.rows >= 0)[
                    self.signals[at][1].reshape(len(self.times), -1).any(axis=1)
                ]
        return replace(marked, due=sorted((knot, event) for event, own in knots.items() for knot in own.tolist()))

    def with_knots(self, times: Array) -> Timeline:
        """Adds unsaved knots, at those of some times within the timeline that it lacks."""
        extra = np.setdiff1d(times, self.knots)
        places = np.searchsorted(self.knots, extra)
        return replace(
            self,
            knots=np.insert(self.knots, places, extra),
            rows=np.insert(self.rows, places, -1),
            inputs=np.insert(self.inputs, places, self.inputs[places - 1], axis=0),
            due=[(knot + int(places.searchsorted(knot, "right")), event) for knot, event in self.due],
        )

    def since(self, time: float, knot: int) -> Timeline:
        """From a time on, at or before that knot. The earlier knots' rows and events are left out."""
        done = int(np.count_nonzero(self.rows[:knot] >= 0))
        return replace(
            self,
            times=self.times[done:],
            knots=np.r_[time, self.knots[knot:]],
            rows=np.r_[-1, np.maximum(self.rows[knot:] - done, -1)],
            inputs=np.vstack([self.inputs[max(knot - 1, 0)], self.inputs[knot:]]),
            due=[(at - knot + 1, event) for at, event in self.due if at >= knot],
        )

    def with_breakpoints(self, finder: Any, params: Array, swept: Array | None = None) -> Timeline:
        """Adds knots where a system does something by the clock that step control could pass over.

        `finder` is its `core.Breakpoints`, or None if it does not depend on time.
        """
        if finder is None:
            return self
        found = finder.along(self.native(), np.empty((1, 0)) if swept is None else swept, params)
        return self.with_knots(found) if len(found) else self

    def native(self) -> Any:
        return core.Timeline(self.knots, self.rows, self.inputs, self.due)

    def check_step(self, dt: Any) -> float:
        step = self.clock.step(dt)
        if (count := self.span / step) > core.most_steps:
            raise ValueError(f"dt={step:g} needs {count:.3g} steps, and the limit is {core.most_steps:.0e}. Raise dt.")
        return step
