"""The method that a call gets if it names none."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._support.checks import Array
from ..errors import NumericalError
from ..paths.starts import is_drawn
from .carried import Carried
from .kalman import Kalman
from .method import Method, Problem
from .mixture import Mixture
from .particle import Particle

_KALMAN, _PARTICLES = Kalman(), Particle(10_000, seed=0)
_MIXTURES = {
    (is_exact, strict): Mixture(1e-4 if is_exact else 2e-3, _gives_up=strict)
    for is_exact in (0, 1)
    for strict in (False, True)
}
"""A kernel that has no exact Markov form is itself off by more than a tight tolerance would gain."""
HEIR = Particle(40_000, seed=0)
"""Takes over a stream, whose error cannot be measured by a second run."""
_MOST_WEIGHED = 12
"""States. With more, particles would do worse than a mixture that is short of components."""
_WANTED_ERROR, _DOUBTFUL_ERROR = 0.04, 0.1
"""In deviations, as a root mean square over rows and states."""
_WANTED_VARIANCE = 0.15**2 / 50
"""Of the log-likelihood, for each row."""
_MOST_PARTICLES, _MOST_WORK, _MOST_KEPT = 1_000_000, 1e8, 1e8
"""The last two count a state of a particle in a row."""


class Run(NamedTuple):
    """What a method made of some series."""

    method: Method
    arrays: dict[str, Array]
    warning: str
    stream: object = None
    """If there was one series, and it ran in this process."""
    work: int = 0
    """Counted from the operations, in about tenths of a millisecond."""


def first_choice(problem: Problem) -> Method:
    """A mixture that particles could replace gives up, with a NumericalError, where it cannot hold the belief."""
    equations = problem.equations
    if equations.random_jumps or is_drawn(problem.prior, problem.model):
        return _PARTICLES
    # An angle may be any number of turns from its prediction, and each is a peak.
    is_linear = (
        equations.is_linear and problem.has_outputs and not (problem.model.is_bounded or equations.periods.any())
    )
    if is_linear or problem.prior == "diffuse":
        return _KALMAN
    has_errors = "log_likelihood" in equations.functions or equations.functions["obs_noise"].uses("draws")
    may_weigh = has_errors and "obs_noise" not in equations.kernels
    strict = may_weigh and problem.model.dim + len(Carried.of(equations).mean) <= _MOST_WEIGHED
    return _MIXTURES[all(kernel.is_markov for kernel in equations.kernels.values()), strict]


def gives_up(method: Method) -> bool:
    return isinstance(method, Mixture) and method._gives_up


def settled_choice(method: Method) -> Method:
    """The same method as a user would name it."""
    return replace(method, _gives_up=False) if isinstance(method, Mixture) and method._gives_up else method


def run_default(run: Callable[[Method], Run], first: Method, problem: Problem, series: int) -> Run:
    """If a mixture gives up, particles take over. If those collapse, the mixture does what it can, and warns."""
    if isinstance(first, Particle):
        return _enough_particles(run, first, problem, series)
    if not gives_up(first):
        return run(first)
    with suppress(NumericalError):
        return run(first)
    found = None
    with suppress(NumericalError, ValueError):
        found = _enough_particles(run, _PARTICLES, problem, series)
        if np.min(found.arrays["extras"]) >= 100:
            return found
    try:
        return run(settled_choice(first))
    except NumericalError:
        if found is None:
            raise
        return found


def _enough_particles(run: Callable[[Method], Run], method: Particle, problem: Problem, series: int) -> Run:
    """The error is measured against a run with a quarter as many, on another seed."""
    numbers = problem.model.dim * max(problem.rows, 1)
    most = min(
        _MOST_PARTICLES, _MOST_WORK / numbers / series, _MOST_KEPT / problem.model.dim / max(problem.kept_rows, 1)
    )
    found = run(method)
    if problem.rows == 0 or "mean" not in found.arrays:
        return found
    error = math.inf
    with suppress(NumericalError):
        error = _error(found, run(Particle(method.size // 4, seed=method.size)), 4)
    while True:
        variance = float(np.mean(1 / found.arrays["extras"])) - 1 / method.size
        growth = max((error / _WANTED_ERROR) ** 2, variance / _WANTED_VARIANCE)
        size = int(min(method.size * min(max(1.5 * growth, 3), 10), most) // 1000 * 1000)
        # More particles cannot mend data that the model could not have given.
        if growth <= 1 or "contradict" in found.warning or size < 2 * method.size:
            break
        before, ratio, method = found, size / method.size, replace(method, size=size, seed=size)
        found = run(method)
        error = _error(found, before, ratio)
    if error < _DOUBTFUL_ERROR:
        return found
    doubt = (
        f"With {method.size:,} particles the estimates are still off by about {error:.2g} of their deviations. "
        "Give more, as method=dw.Particle(size), or use another method."
    )
    return found._replace(warning=f"{found.warning} {doubt}".strip())


def _error(fine: Run, coarse: Run, ratio: float) -> float:
    """Of the finer run's means and deviations, which has `ratio` times the particles."""
    spread = np.maximum(fine.arrays["std"], coarse.arrays["std"])
    # A state that is all but certain is judged by its usual spread.
    spread = (
        np.maximum(spread, 0.1 * np.median(spread, axis=-2, keepdims=True)) + 1e-12 * abs(fine.arrays["mean"]) + 1e-300
    )
    squares = [np.mean(((fine.arrays[name] - coarse.arrays[name]) / spread) ** 2) for name in ("mean", "std")]
    # Two runs may agree by chance, but no mean is better than its effective sample allows.
    return math.sqrt(max(max(squares) / (1 + ratio), float(np.mean(1 / fine.arrays["extras"]))))
