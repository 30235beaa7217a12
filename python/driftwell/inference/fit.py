"""`fit`: the maximum of the marginal likelihood, and what is known around it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._support import checks
from .._support.executor import Progress
from .._support.resources import progress_bar
from ..errors import warn_of
from ..filters.method import Method
from ..model import Model
from ..results.fits import Fit, fingerprint
from .constraints import constrained
from .data import climb_of, estimation_of
from .effects import RandomEffects
from .estimation import Estimation
from .maximum import Climb
from .parameters import Parameters
from .setup import Setup
from .uncertainty import Uncertainty

_WANTED_NOISE, _MOST_NOISE = 0.35, 1.2
"""The deviation of a random filter's log-likelihood: that which the default aims at, and that which may hide a peak."""
_MOST_STARTS, _MOST_EFFECTS = 1000, 12


def fit(
    model: Model,
    times: Any,
    y: Any = None,
    *,
    prior: Any,
    free: Any,
    method: Method | None = None,
    starts: int = 1,
    random: Sequence[str] = (),
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Finds the parameters with the largest marginal likelihood, summed over series, times their priors.

    The search is local, and starts from the model's values. The arguments not listed are those of `filter`. A
    `Panel` or `Passages` may stand in place of `times, y`.

    Args:
        free: The names of the parameters to fit, or a dict from each name to its bounds `(low, high)`, its prior, or
            None. A prior is a `Gaussian` or a frozen `scipy.stats` distribution. Variances, deviations, widths,
            chances, correlations and covariance matrices stay valid by themselves.
        method: The filter that gives the likelihood. By default it is the exact one, as nearly as can be checked.
            `Generalised` with a numeric rate is fitted by the default's, since its own gives far too small errors.
        starts: How many searches to run. The others start across the priors or the bounds, or about the first.
        random: The parameters of which each series draws its own value, from a normal law around the fitted one. Its
            deviation is fitted too. They are free, whether or not `free` lists them.

    Returns:
        A `Fit`.
    """
    names = list(dict.fromkeys([random] if isinstance(random, str) else random or ()))
    if names:
        given = free if isinstance(free, Mapping) else dict.fromkeys([free] if isinstance(free, str) else free)
        free = dict(given) | {name: None for name in names if name not in given}
    starts = checks.whole_number(starts, "starts", 1, _MOST_STARTS)
    setup = estimation_of(model, times, y, prior, free, method, t0, dt, time_unit, inputs, params, threads, executor)
    if setup.observations == 0:
        raise ValueError("Every entry of y is missing, so there is nothing to fit.")
    parameters = constrained(setup)
    _check_effects(setup, parameters, names)
    with progress_bar(progress, "fit") as report:
        climb = climb_of(setup, parameters, False, _WANTED_NOISE, ticker(report))
        maximum = climb.with_effects(names, starts) if names and isinstance(climb, Climb) else climb.maximum(starts)
    setup.executor = None
    minimum, engine, known = maximum.minimum, maximum.objective.engine, Uncertainty(maximum, setup.observations)

    notes = [*known.notes(), *maximum.notes]
    if minimum.noise > _MOST_NOISE:
        notes.insert(
            0,
            f"The log-likelihood jumps by about {minimum.noise:.2g} between seeds, which may hide its maximum. "
            "Use more particles or members, or another method.",
        )
    if not minimum.converged:
        notes.insert(0, "The search did not converge. Start nearer, or give bounds, priors or more starts.")
    warn_of(notes)
    values, effects = known.parameters.named(known.estimate), {}
    if isinstance(engine, RandomEffects):
        shifts = np.zeros((setup.series, len(parameters.start)))
        shifts[:, engine.entries] = engine.means(known.estimate)
        effects = {name: parameters.named(shifts)[name] for name in names}
    fitted = {name: values[name] for name in parameters.shapes}
    return Fit(
        params=fitted,
        std=known.parameters.named(known.error),
        spread={name: values[f"spread[{name}]"] for name in names},
        effects=effects,
        estimate=known.estimate,
        error=known.error,
        cov=known.cov,
        log_likelihood=known.log_likelihood,
        converged=minimum.converged,
        notes=tuple(dict.fromkeys(filter(None, notes))),
        evaluations=climb.evaluations,
        observations=setup.observations,
        model=setup.given_model.for_call(fitted),
        _uncertainty=known,
        _fingerprint=fingerprint(setup.data),
        coords_of={"parameter": known.parameters.labels} | ({"series": setup.labels} if names else {}),
    )


def ticker(progress: Progress) -> Callable[[], None] | None:
    """The amount of work is unknown, so the bar closes in on its end."""
    count = 0

    def tick() -> None:
        nonlocal count
        assert progress is not None
        progress(1 - math.exp(-(count := count + 1) / 40))

    return progress and tick


def _check_effects(setup: Estimation, parameters: Parameters, names: list[str]) -> None:
    if not names:
        return
    if setup.series < 2 or not isinstance(setup, Setup):
        raise ValueError("random needs several series. Give a dw.Panel, or y of shape (series, times, obs).")
    if setup.is_random:
        raise ValueError(
            "random needs a likelihood with no noise, which particles and ensembles cannot give. Make each effect a "
            "constant state, and draw it in a prior that takes rng."
        )
    for name in set(names) & set(parameters.matrices):
        raise ValueError(
            f"{name} is a covariance matrix, so it cannot be drawn from a normal law. Drop it from random."
        )
    if (count := sum(math.prod(parameters.shapes[name]) for name in names)) > _MOST_EFFECTS:
        raise ValueError(f"random has {count} entries, and the limit is {_MOST_EFFECTS}. Let the series share some.")
