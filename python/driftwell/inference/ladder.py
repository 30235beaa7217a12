"""The likelihoods that suit a model, from a rough and quick one to a finer one than usual."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

from .._support.checks import Array
from ..errors import NumericalError
from ..filters.kalman import Kalman
from ..filters.method import Method
from ..filters.mixture import Mixture
from .engine import Engine
from .lanes import Lanes
from .runs import Runs
from .setup import Setup
from .transitions import Transitions

type Rung = Callable[[Array], Engine | None]
"""Takes the best values so far, and gives None if it cannot be had."""


def budgeted_runs(setup: Setup, method: Method, values: Array, **options: bool) -> Runs:
    """The first run sets the budget of later ones, and refuses a model that the method cannot take."""
    runs = Runs(setup, method, **options)
    with contextlib.suppress(NumericalError):
        runs.check(values)
    runs.is_budgeted = True
    return runs


def ladder(setup: Setup, start: Array) -> list[Rung]:
    """For a method that is not a particle filter."""
    method, is_default = setup.method, setup.batches[0].is_default
    is_gaussian, lanes = isinstance(method, Kalman | Mixture), _useful_lanes(setup, start)
    rungs: list[Rung] = [lambda _: lanes] if lanes else []
    if transitions := Transitions.of(setup, start):
        return [*rungs, lambda _: transitions]
    if not lanes and isinstance(method, Mixture) and method.budget != 1:
        rungs.append(lambda values: budgeted_runs(setup, replace(method, budget=1), values))
    is_exact = lanes is not None and lanes.is_exact and is_gaussian
    if not (is_exact and lanes and not lanes.has_steps):
        rungs.append(lambda values: budgeted_runs(setup, method, values))
    elif not is_default:
        budgeted_runs(setup, method, start)
    if is_gaussian and not all(kernel.is_markov for kernel in setup.equations.kernels.values()):
        rungs.append(lambda values: _finer(setup, method, values))
    elif isinstance(method, Mixture) and is_default and not is_exact:
        rungs.append(lambda values: _finer(setup, replace(method, tol=method.tol / 10), values))
    return rungs


def _useful_lanes(setup: Setup, start: Array) -> Lanes | None:
    """Outputs whose mean ignores the state, as in stochastic volatility, tell a Gaussian filter nothing."""
    lanes = Lanes.of(setup)
    is_useful = lanes and (lanes.is_exact or setup.equations.functions["observe"].uses("state", "signals"))
    return lanes if lanes and is_useful and lanes.settle(start) > -math.inf else None


def _finer(setup: Setup, method: Method, values: Array) -> Runs | None:
    """None if it would pass a limit on states or memory."""
    with contextlib.suppress(ValueError):
        return budgeted_runs(setup, method, values, finer_kernels=True)
    return None
