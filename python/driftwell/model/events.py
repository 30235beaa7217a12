"""What moves a model's state at an instant: events, reactions, discrete steps and totals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from .._support import checks
from ..data import dates

Changes = tuple[tuple[tuple[int, float], ...], ...]
"""For each reaction, the states that it changes, and by how much."""


@dataclass(frozen=True, eq=False)
class Event:
    """A sudden change of the state, with exactly one trigger.

    Attributes:
        reset: A model function that returns the new state. It may take `rng`, which stands for a NumPy `Generator`.
        at: The times at which it fires, the first time of a call included. A row at such a time sees the state after
            it. Or the name of an input: it then fires at each row of that input which is not zero.
        when: A model function. It fires when that reaches zero from below.
        rate: A model function, or a number. It fires as a point process of that intensity.

    Example:
        `Event(lambda x, dose: x + dose, at="dose")`, or `Event(lambda x: 0 * x, when=lambda x: x[0] - 1)`.
    """

    reset: Callable[..., Any]
    _: KW_ONLY
    at: Any = None
    when: Callable[..., Any] | None = None
    rate: Callable[..., Any] | float | None = None

    def __post_init__(self) -> None:
        if sum(trigger is not None for trigger in (self.at, self.when, self.rate)) != 1:
            raise ValueError("An Event needs exactly one of at, when and rate. For two triggers, give two events.")
        if self.rate is not None and not callable(self.rate):
            if (rate := checks.real_number(self.rate, "The rate of an Event")) < 0:
                raise ValueError(f"The rate of an Event is {rate:g}, and must not be negative.")
            object.__setattr__(self, "rate", lambda: rate)
        if self.at is not None and not isinstance(self.at, str):
            if dates.are_dates(self.at):
                times = dates.instants(self.at, "at")
            elif (times := checks.frozen(np.atleast_1d(checks.real_array(self.at, "at")))).ndim > 1:
                raise ValueError(f"at has shape {times.shape}. Give a list of times, or the name of an input.")
            object.__setattr__(self, "at", times)

    @property
    def trigger(self) -> str:
        return "at" if self.at is not None else "when" if self.when is not None else "rate"


class Reactions(NamedTuple):
    """How `dw.reactions` hands a network to a model, among its events."""

    changes: Changes
    rates: Callable[..., Any]


class Jumps(NamedTuple):
    """All of that, but for the functions."""

    triggers: tuple[str, ...] = ()
    times: tuple[Any, ...] = ()
    """For each event, its `at`."""
    changes: Changes = ()
    period: float = 0
    """Zero in continuous time."""
    totals: tuple[int, ...] = ()

    @classmethod
    def of(cls, events: Any, step: Any, period: Any, totals: Any, names: Sequence[str]) -> tuple[Jumps, dict[str, Any]]:
        """From a model's arguments, with the functions by role."""
        if not isinstance(events, Event | list | tuple):
            raise TypeError(f"events must be a list of dw.Event, but got {events!r:.60}.")
        given = [events] if isinstance(events, Event) else list(events)
        network = next((event for event in given if isinstance(event, Reactions)), Reactions((), None))  # type: ignore[arg-type]
        own = [event for event in given if event is not network]
        functions = {"step": step, "rates": network.rates}
        for k, event in enumerate(own):
            checks.instance_of(event, f"events[{k}]", Event)
            if step is not None and event.trigger != "at":
                remedy = "np.where" if event.trigger == "when" else "rng.poisson or rng.binomial"
                raise ValueError(f"A model in discrete time takes no Event({event.trigger}=...). Use {remedy} in step.")
            functions |= {f"events[{k}].when": event.when, f"events[{k}].rate": event.rate}
            functions[f"events[{k}].reset"] = event.reset
        if step is None and period is not None:
            raise ValueError("period is the length of a step. Give step in place of drift, or drop period.")
        length = 0 if step is None else 1.0 if period is None else checks.positive(period, "period")
        triggers, times = tuple(event.trigger for event in own), tuple(event.at for event in own)
        return cls(triggers, times, network.changes, length, _state_numbers(totals, names)), functions

    @property
    def count_of_events(self) -> int:
        return len(self.triggers) + len(self.changes)

    @property
    def are_unscheduled(self) -> bool:
        """Whether any fires at times of a path's own."""
        return bool(self.changes) or any(trigger != "at" for trigger in self.triggers)

    def described(self) -> str:
        """For a message. It is empty if the model only flows."""
        kinds = {"a step": self.period, "events": self.triggers, "reactions": self.changes, "totals": self.totals}
        return " and ".join(name for name, given in kinds.items() if given)

    def roles(self, dim: int) -> Iterator[tuple[str, int]]:
        """Each function's role, and the number of its results."""
        yield from [("step", dim)] * bool(self.period) + [("rates", len(self.changes))] * bool(self.changes)
        for k, trigger in enumerate(self.triggers):
            yield from [(f"events[{k}].{trigger}", 1)] * (trigger != "at") + [(f"events[{k}].reset", dim)]


def gives_state(role: Any) -> bool:
    """Whether a function of that role returns a new state, and so may draw."""
    return role in ("step", "start") or (isinstance(role, str) and role.endswith(".reset"))


def _state_numbers(totals: Any, names: Sequence[str]) -> tuple[int, ...]:
    numbers = [
        names.index(checks.one_of(total, "A name in totals", names))
        if isinstance(total, str)
        else checks.whole_number(total, "An index in totals", -len(names), len(names) - 1) % len(names)
        for total in ([totals] if np.ndim(totals) == 0 else totals)
    ]
    return tuple(sorted(set(numbers)))
