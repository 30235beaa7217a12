"""Tells the two kinds of data apart, for the calls that take either."""

from collections.abc import Callable
from typing import Any

from ..model import Model
from .maximum import Climb
from .parameters import Parameters
from .passages import Passages
from .setup import Setup
from .trials import TrialClimb, Trials


def estimation_of(
    model: Model, times: Any, y: Any, prior: Any, free: Any, method: Any, *options: Any
) -> Setup | Trials:
    """The `options` are those of `filter`, from `t0` to `executor`."""
    if not isinstance(times, Passages):
        return Setup.of(model, times, y, prior, free, method, *options)
    t0, dt, time_unit, inputs, params, threads, executor = options
    trials = Trials.of(
        model, times, prior, free, time_unit, params, threads, y=y, method=method, t0=t0, dt=dt, inputs=inputs
    )
    trials.executor = executor
    return trials


def climb_of(
    setup: Setup | Trials, parameters: Parameters, with_jacobian: bool, noise: float, tick: Callable[[], None] | None
) -> Climb | TrialClimb:
    if isinstance(setup, Trials):
        return TrialClimb(setup, parameters, with_jacobian, tick)
    return Climb(setup, parameters, with_jacobian, noise, tick)
