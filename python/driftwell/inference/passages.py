"""Times of first passage, as data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.pickling import WithFunctions
from ..data import dates
from ..density.grid import Grid


class Passages(WithFunctions):
    """Trials that each end when one state first meets a wall, as in a drift-diffusion model of decisions.

    It stands in place of `times, y` in `likelihood`, `fit` and `sample`, whose `prior` is then the start of a trial.

    Args:
        durations: How long each trial lasted: numbers, or timedeltas with the call's `time_unit`.
        exits: The wall by which it ended: 0 for the lower, 1 for the upper, and NaN if it had not ended by then.
        grid: A `Grid` of one axis, whose ends may be functions of `t` and parameters. It needs no shape, since the
            resolution is refined until the log-likelihood is accurate.
        params: For each parameter that is a condition of the experiment, its value in each trial.
        delay: A time that is added to every passage, or a function of parameters that gives it.
        lapse: The share of trials that end at a uniform time, up to the longest duration, and by either absorbing wall
            alike. It too may be a function of parameters.

    Example:
        `fit(model, Passages(times, choices, Grid(-1, 1, walls="absorbing")), prior=0.0, free=["drift"])`.
    """

    def __init__(
        self,
        durations: Any,
        exits: Any,
        grid: Grid,
        *,
        params: Mapping[str, Any] | None = None,
        delay: Any = 0,
        lapse: Any = 0,
    ) -> None:
        checks.instance_of(grid, "grid", Grid)
        checks.instance_of(params, "params", Mapping, type(None))
        if grid.dim != 1 or not grid.absorbs:
            raise ValueError(f'Passages needs a Grid of one axis with walls="absorbing" on some side, but got {grid}.')
        if not grid.moves and np.isinf([grid.lower, grid.upper]).any():
            raise ValueError("Passages needs a Grid with finite ends. Put an open one where the state never goes.")
        is_dated = dates.are_dates(durations)
        self.durations = (
            dates.instants(durations, "durations")
            if is_dated
            else checks.frozen(checks.real_array(durations, "durations"))
        )
        if is_dated and self.durations.dtype.kind != "m":
            raise TypeError("durations holds dates. Subtract the start of each trial from its end.")
        if self.durations.ndim != 1 or not len(self.durations):
            raise ValueError(f"durations has shape {self.durations.shape}. Give one number for each trial.")
        _check_aligned(
            {"durations": durations, "exits": exits, **{f"params[{k!r}]": v for k, v in (params or {}).items()}}
        )
        self.grid, self.exits = grid, checks.frozen(self._checked_exits(exits, grid))
        self.params = {name: self._condition(name, values) for name, values in (params or {}).items()}
        self.delay = delay if callable(delay) or dates.is_duration(delay) else checks.real_number(delay, "delay")
        self.lapse = lapse if callable(lapse) else checks.real_number(lapse, "lapse")
        if isinstance(self.delay, float) and self.delay < 0:
            raise ValueError(f"delay is {self.delay:g}, and must not be negative.")
        if not callable(self.lapse) and not 0 <= self.lapse < 1:
            raise ValueError(f"lapse is {self.lapse:g}. Give a share of the trials, from 0 up to but not including 1.")

    def __len__(self) -> int:
        return len(self.durations)

    def __repr__(self) -> str:
        return f"Passages({len(self):,} trials, {self.grid}{f', params={list(self.params)}' * bool(self.params)})"

    def _checked_exits(self, given: Any, grid: Grid) -> Array:
        exits = checks.real_array(given, "exits", missing=True)
        if exits.shape != (len(self),):
            raise ValueError(
                f"exits has shape {exits.shape}, but there are {len(self):,} durations. Give one for each."
            )
        if len(others := np.setdiff1d(exits[exits == exits], [0, 1])):
            raise ValueError(
                f"exits holds {others[0]:g}. Give 0 for the lower wall, 1 for the upper, and NaN for a trial that had "
                "not ended."
            )
        for side, word in enumerate(("lower", "upper")):
            if grid.walls[0][side] != "absorbing" and (exits == side).any():
                raise ValueError(
                    f"exits holds {side}, but the {word} wall does not absorb. Change the walls, or that code."
                )
        return exits

    def _condition(self, name: str, given: Any) -> Any:
        """Numbers, or text."""
        values = np.asarray(given)
        is_text = np.array([isinstance(value, str) for value in values.flat] if values.dtype.kind in "OTU" else [False])
        if is_text.any() and not is_text.all():
            raise ValueError(
                f"params[{name!r}] holds text, but {values.flat[is_text.argmin()]!r} too. Drop or label that trial."
            )
        if is_text.all():
            values = values.astype(str)
        else:
            values = checks.real_array(given, f"params[{name!r}]")
            values = values.astype(int) if np.asarray(given).dtype.kind in "iu" else values
        if values.shape[:1] != (len(self),):
            raise ValueError(
                f"params[{name!r}] has shape {values.shape}, but needs a value for each of {len(self):,} trials. For "
                "one that all share, use the params of the call."
            )
        return checks.frozen(values)


def _check_aligned(columns: dict[str, Any]) -> None:
    """Trials are matched by position, so pandas objects must agree on their order."""
    indexed = [(name, column.index) for name, column in columns.items() if hasattr(column, "iloc")]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise ValueError(
                f"{name} and {indexed[0][0]} have different indexes. Take both from one table, or pass arrays."
            )
