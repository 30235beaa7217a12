"""The inputs and the events that lie ahead of a filter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from ..data.timeline import Clock, Signal, Timeline, check_steps
from ..model import Model


@dataclass(frozen=True)
class Schedule:
    """`inputs` holds the values that are in force, and the events up to `has_fired_at` have fired."""

    model: Model
    clock: Clock
    t0: float
    inputs: Mapping[str, Array] = field(default_factory=dict)
    has_fired_at: float = -math.inf

    def merged(self, inputs: Any) -> dict[str, Any]:
        return self.model.given_inputs(
            {**self.inputs, **dict(inputs)} if hasattr(inputs, "keys") else inputs or self.inputs
        )

    def way_to(self, now: float, time: float, values: dict[str, Array], given: Mapping[str, Any]) -> Timeline:
        """From the last row to the next, which is itself left out."""
        check_steps(np.array([time]), self.t0, self.model.jumps.period, "t")
        rows = {name: np.stack([self.inputs.get(name, value), value]) for name, value in values.items()}
        marked = self._with_events(Timeline.of([now, time], rows, period=self.model.jumps.period), given)
        last = len(marked.knots) - 1
        due = [
            (knot, event)
            for knot, event in marked.due
            if knot == last or not isinstance(self.model.jumps.times[event], str)
        ]
        return replace(marked, rows=np.full(last + 1, -1), due=due)

    def ahead(self, now: float, times: Any, inputs: Mapping[str, Any] | None) -> Timeline:
        """Of a forecast."""
        numbers = self.clock.rising(times)
        if numbers[0] < now:
            raise ValueError(
                f"times starts at {numbers[0]:g}, but the filter has reached {now:g}. Use smooth for the past."
            )
        signals = {}
        for name, given in self.merged(inputs).items():
            if isinstance(given, Signal):
                signals[name] = Signal(self.clock.rising(given.times), given.values)
            elif inputs is None or name not in inputs:
                signals[name] = Signal([now], given[None])
            else:
                rows = Timeline.of(numbers, {name: given})
                values = rows.inputs.reshape(len(numbers), *rows.shapes[name])
                first = self.inputs.get(name, values[0])
                before = np.nextafter(now, -math.inf) - 1e-3 * (numbers[-1] - now)
                signals[name] = Signal(
                    np.r_[before, numbers], np.concatenate([np.broadcast_to(first, values[:1].shape), values])
                )
        timeline = self._with_events(
            Timeline.of(numbers, signals, t0=now, period=self.model.jumps.period), inputs or {}
        )
        return replace(timeline, labels=self.clock.labels(times))

    def _with_events(self, timeline: Timeline, given: Mapping[str, Any]) -> Timeline:
        """Those that have yet to fire. One that an input triggers needs that to be `given` anew."""
        if not self.model.jumps.times:
            return timeline
        ats = [None if isinstance(at, str) and at not in given else at for at in self.model.jumps.times]
        marked = timeline.with_events(ats, self.clock)

        def is_new(knot: int, event: int) -> bool:
            if isinstance(at := ats[event], str) and not isinstance(given[at], Signal):
                return bool(marked.rows[knot] >= 0)
            return bool(marked.knots[knot] > self.has_fired_at)

        return replace(marked, due=[due for due in marked.due if is_new(*due)])
