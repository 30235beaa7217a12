"""Times that steps must land on, because the model itself does something there.

An error estimate sees a model only at the stages of its steps. It can pass over a dose that lasts a moment, or meet a
daily cycle at the same hour every time, and find nothing wrong.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import Array
from .._native import core
from ..timeline import Timeline

_LOOKS = 1 << 14
_FEWEST_LOOKS = 64
_MOST_VALUES = 1 << 22
_MOST_OPERATIONS = 2e7
_CALLBACK_OPERATIONS = 1e4
_MOST_HALVINGS = 64
_MOST_ROUNDS = 4
_MOST_SWEPT = 1024


class _Terms:
    """A function of time and the known values, read along a timeline."""

    def __init__(self, function: Any, timeline: Timeline, swept: Array, sharers: int) -> None:
        self.function, self.timeline, self.swept = function, timeline, swept
        self.affordable = int(
            _MOST_OPERATIONS / sharers / (1 + function.size + _CALLBACK_OPERATIONS * function.is_opaque)
        )

    def __call__(self, times: Array) -> Array:
        held = self.timeline.inputs[np.searchsorted(self.timeline.knots, times, "right") - 1]
        values = self.function(np.column_stack([times, held, np.tile(self.swept, (len(times), 1))]))
        return np.nan_to_num(values, nan=0, posinf=0, neginf=0)

    def looks(self, known: Array) -> tuple[Array, Array]:
        """Irregular times, which no period can hide from, among the `known` ones; and the values there."""
        count, (start, end) = int(np.clip(self.affordable, _FEWEST_LOOKS, _LOOKS)), self.timeline.knots[[0, -1]]
        most = min(self.affordable, _MOST_VALUES // self.function.results)
        while True:
            places = np.arange(count)
            shares = (places + places**2 * 0.6180339887498949 % 1) / count
            times = np.union1d(np.r_[start + shares * (end - start), end], known)
            values = self(times)
            if (count := 4 * count) > most or not _has_lone_spikes(values[~np.isin(times, known)]):
                return times, values


def _has_lone_spikes(values: Array) -> bool:
    """Whether pulses show at single looks only, which means that others like them fell between the looks."""
    moves, least = np.diff(values, axis=0), np.ptp(values, axis=0) / 2
    rises, falls = moves > least, moves < -least
    spikes = ((rises[:-1] & falls[1:]) | (falls[:-1] & rises[1:])).sum(axis=0)
    return bool(((spikes > 0) & (spikes < len(values) / 8)).any())  # with more, it is a fast cycle that steps do see


def _switching_times(terms: _Terms) -> Array:
    """A time just before each switch and one just after. A switch that is found may reveal another close to it."""
    found, (times, values) = np.empty(0), terms.looks(terms.timeline.knots)
    least = max(abs(times[0]), 1e-4 * np.ptp(times))

    def rounding(at: Array) -> Array:
        return 3 * np.spacing(np.maximum(np.abs(at), least))

    for _ in range(_MOST_ROUNDS):
        changes = (values[1:] != values[:-1]).any(axis=1) & (np.diff(times) > 8 * rounding(times[1:]))
        if not changes.any():
            break
        low, high, before = times[:-1][changes], times[1:][changes], values[:-1][changes]
        for _ in range(min(_MOST_HALVINGS, 16 * terms.affordable // len(low))):
            if (high - low <= rounding(high)).all():
                break
            middle = (low + high) / 2
            same = (terms(middle) == before).all(axis=1)
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        # The margin keeps the rounded end of a step on its own side of the switch.
        found = np.r_[found, np.maximum(low - rounding(low), times[0]), np.minimum(high + rounding(high), times[-1])]
        times = np.union1d(times, found)
        values = terms(times)
    return found


def _swinging_times(terms: _Terms, switches: Array) -> Array:
    """Times between which no coefficient moves by much more than its range, nor rises and falls back unseen."""
    times, values = terms.looks(switches)
    moves = np.abs(np.diff(values, axis=0)) / (np.ptp(values, axis=0) + np.finfo(float).tiny)
    # The factor is irrational so that the times do not keep to one phase of a cycle.
    swings = np.floor(np.cumsum(moves.max(axis=1)) * 0.7 * np.sqrt(2))
    return times[1:][np.diff(swings, prepend=0) > 0]


def with_landmarks(timeline: Timeline, system: Any, swept: Array | None = None, signals: int = 0) -> Timeline:
    """Adds unsaved knots at the switches and swings of the terms that depend on time but not on the path.

    The system's held values are the timeline's inputs, a row of `swept`, then `signals` more.
    """
    functions, inputs = core.schedule(system, signals), timeline.inputs.shape[1]
    if functions is None or timeline.knots[-1] == timeline.knots[0]:
        return timeline
    rows = np.empty((1, 0)) if swept is None else swept
    if not any(function.uses(1 + inputs, rows.shape[1]) for function in functions):
        rows = rows[:1]
    rows, found = rows[:: math.ceil(len(rows) / _MOST_SWEPT)], []
    for row in rows:
        switches, coefficients = (_Terms(function, timeline, row, len(rows)) for function in functions)
        found.append(_switching_times(switches) if switches.function.results else np.empty(0))
        if coefficients.function.results:
            found.append(_swinging_times(coefficients, found[-1]))
    return with_knots(timeline, np.concatenate(found))


def with_knots(timeline: Timeline, times: Array) -> Timeline:
    """Adds unsaved knots, at those of some times within the timeline that it lacks."""
    extra = np.setdiff1d(times, timeline.knots)
    places = np.searchsorted(timeline.knots, extra)
    return replace(
        timeline,
        knots=np.insert(timeline.knots, places, extra),
        rows=np.insert(timeline.rows, places, -1),
        inputs=np.insert(timeline.inputs, places, timeline.inputs[places - 1], axis=0),
    )
