"""`sample`: draws from the posterior of the parameters."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.executor import Progress
from .._support.native import core
from .._support.resources import progress_bar, require_memory
from ..errors import warn_of
from ..filters.method import Method
from ..model import Model
from ..results.chains import Chains
from .constraints import constrained
from .data import climb_of, estimation_of
from .diagnostics import diagnostics
from .independence import Student, run_independent
from .lanes import Lanes
from .maximum import Maximum
from .metropolis import run_metropolis
from .objective import Minimum
from .predictive import Predictive
from .setup import Setup
from .trials import TrialLikelihood, Trials

_WANTED_NOISE = 0.9
"""The deviation of a log-likelihood at which particle MCMC costs least (Doucet, Pitt, Deligiannidis and Kohn, 2015)."""
_NUTS_WARMUP, _METROPOLIS_WARMUP = 500, 300
_RIVAL_MODE = 5
"""A mode whose log density is within this of the best gets a chain."""
_CHECKED_DRAWS, _MOST_ERROR = 40, 0.15
"""The latter is the deviation over the posterior of the difference from a finer likelihood."""
_MOST_R_HAT, _LEAST_SIZE, _MOST_DIVERGENT = 1.05, 100, 0.005


class _Drawn(NamedTuple):
    points: Array
    costs: Array
    method: str
    divergences: int = 0


def sample(
    model: Model,
    times: Any,
    y: Any = None,
    *,
    prior: Any,
    free: Mapping[str, Any],
    method: Method | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    sampler: str | None = None,
    warmup: int | None = None,
    acceptance: float = 0.8,
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Chains:
    """Draws the free parameters from their posterior, with the states integrated out.

    Where the likelihood has quick exact gradients it takes NUTS, unless independent proposals fit the posterior, which
    is quicker still. It takes particle MCMC where only particles can give the likelihood, and otherwise Metropolis
    steps. The arguments not listed are those of `filter`.

    Args:
        free: A proper prior for each parameter, by name: a frozen `scipy.stats` distribution, a `Gaussian`, or two
            finite bounds for a uniform one.
        method: The filter that gives the likelihood, as in `fit`.
        draws: How many each chain keeps.
        chains: They start at scattered points about the mode.
        seed: None draws a fresh one.
        sampler: `"nuts"` asks for NUTS even where independent proposals would do.
        warmup: How many steps each chain takes first, to tune itself. By default 500 for NUTS, and otherwise 300.
        acceptance: What NUTS tunes its step to. Raise it if there are divergences.

    Returns:
        `Chains`.
    """
    draws, chains = checks.whole_number(draws, "draws", 4, 10**9), checks.whole_number(chains, "chains", 1, 10_000)
    warmup, seed = (
        warmup if warmup is None else checks.whole_number(warmup, "warmup", 0, 10**9),
        checks.seed_value(seed),
    )
    if sampler is not None:
        checks.one_of(sampler, "sampler", ["nuts"])
    if not 0 < checks.real_number(acceptance, "acceptance") < 1:
        raise ValueError(f"acceptance must lie between 0 and 1, such as 0.95, but got {acceptance:g}.")
    setup = estimation_of(model, times, y, prior, free, method, t0, dt, time_unit, inputs, params, threads, executor)
    setup.seed = seed
    if not (has_prior := setup.parameters.has_prior).all():
        name = next(name for name, place in setup.parameters.places.items() if not has_prior[place].all())
        raise ValueError(
            f"sample needs a proper prior on each free parameter, and {name!r} has none. Give free a dict, such as "
            f"{{{name!r}: scipy.stats.lognorm(1)}} or {{{name!r}: (0, 10)}}."
        )
    parameters = constrained(setup)
    size = 200.0 * chains * (draws + (warmup or _NUTS_WARMUP)) * (len(parameters.start) + 3)
    require_memory(size, "The draws", "Use fewer draws or chains.")
    with progress_bar(progress, "sample") as report:
        climb = climb_of(setup, parameters, True, _WANTED_NOISE, None)
        maximum = climb.maximum(3 if isinstance(setup, Trials) or (Lanes.of(setup) and not setup.is_random) else 1)
        drawn = _chains(maximum, _Plan(chains, draws, warmup, float(acceptance), sampler == "nuts", seed, report))
    setup.executor, engine = None, maximum.objective.engine
    values = maximum.objective.scale.values(drawn.points.reshape(chains * draws, -1)).reshape(chains, draws, -1)
    r_hat, sizes = diagnostics(values)
    notes = [*_doubts(parameters.labels, r_hat, sizes, drawn, maximum.minimum.noise), *maximum.notes]
    warn_of(notes)
    return Chains(
        draws=parameters.named(values),
        values=values,
        ess=parameters.named(sizes),
        r_hat=parameters.named(r_hat),
        log_density=-drawn.costs,
        divergences=drawn.divergences,
        method=drawn.method,
        seed=seed,
        notes=tuple(dict.fromkeys(filter(None, notes))),
        _predictive=Predictive(setup, getattr(engine, "method", setup.method), values)
        if isinstance(setup, Setup)
        else None,
        coords_of={"parameter_component": parameters.labels},
    )


class _Plan(NamedTuple):
    chains: int
    draws: int
    warmup: int | None
    acceptance: float
    needs_nuts: bool
    seed: int
    progress: Progress


def _chains(maximum: Maximum, plan: _Plan) -> _Drawn:
    objective, centre, root = maximum.objective, maximum.minimum.point, _whole_root(maximum.minimum)
    if isinstance(objective.engine, Lanes) and not objective.engine.setup.has_steps:
        drawn = _by_lanes(maximum, objective.engine, root, plan)
        if maximum.reference is None:
            return drawn
        objective, points = copy.copy(objective), drawn.points.reshape(-1, len(centre))
        objective.engine, some = maximum.reference, np.linspace(0, len(points) - 1, _CHECKED_DRAWS).astype(int)
        with np.errstate(invalid="ignore"):
            if np.std(objective.costs(points[some]) - drawn.costs.ravel()[some]) < _MOST_ERROR:
                return drawn
        cov = 0.9 * np.atleast_2d(np.cov(points.T)) + 0.1 * root @ root.T
        starts, centre, root = drawn.points[:, -1], points.mean(axis=0), np.linalg.cholesky(cov)
    elif isinstance(objective.engine, TrialLikelihood) and (independent := _independent(maximum, root, plan)):
        return independent
    else:
        starts = _starts(maximum, root, plan)
    if plan.needs_nuts:
        raise ValueError('sampler="nuts" needs a continuous likelihood with quick exact gradients. Leave sampler out.')
    warmup = _METROPOLIS_WARMUP if plan.warmup is None else plan.warmup
    points, costs = run_metropolis(objective, starts, centre, root, warmup, plan.draws, plan.seed, plan.progress)
    return _Drawn(points, costs, "particle" if objective.engine.is_noisy else "metropolis")


def _independent(maximum: Maximum, root: Array, plan: _Plan) -> _Drawn | None:
    if plan.needs_nuts or not maximum.minimum.is_clear or len(_modes(maximum, root)) > 1:
        return None
    proposal = Student(maximum.minimum.point, root)
    found = run_independent(maximum.objective, proposal, plan.chains, plan.draws, plan.seed, plan.progress)
    return found and _Drawn(*found, "independence")


def _by_lanes(maximum: Maximum, lanes: Lanes, root: Array, plan: _Plan) -> _Drawn:
    objective, centre = maximum.objective, maximum.minimum.point
    lanes.settle(maximum.values)
    if independent := _independent(maximum, root, plan):
        return independent
    starts = np.linalg.solve(root, (_starts(maximum, root, plan) - centre).T).T
    density = lanes.native, lanes.stepping, lanes.setup.threads, *objective.scale.tapes, centre, root
    warmup = _NUTS_WARMUP if plan.warmup is None else plan.warmup
    arguments: Any = *density, starts, warmup, plan.draws, plan.acceptance, plan.seed, plan.progress
    rows = core.run_nuts(*arguments).reshape(plan.chains, plan.draws, -1)
    return _Drawn(centre + rows[..., :-3] @ root.T, -rows[..., -3], "nuts", int(rows[..., -1].sum()))


def _modes(maximum: Maximum, root: Array) -> list[Array]:
    """The best, and any distinct ones that rival it."""
    best, rivals = maximum.minimum, []
    for mode in maximum.others:
        is_apart = np.linalg.norm(np.linalg.solve(root, mode.point - best.point)) > 1
        rivals += [mode.point] * bool(is_apart and mode.converged and mode.value < best.value + _RIVAL_MODE)
    return [best.point, *rivals]


def _whole_root(mode: Minimum) -> Array:
    """Of the covariance about the mode, with a guess where the curvature gives none."""
    is_lacking = mode.root.shape[1] < len(mode.point)
    errors = np.linalg.norm(mode.root, axis=1)
    guesses = np.where(mode.is_unknown, np.maximum(errors, 1), 0.1 * errors + 1e-150) * is_lacking
    return np.linalg.qr(np.hstack([mode.root, np.diag(guesses)]).T, mode="r").T


def _starts(maximum: Maximum, root: Array, plan: _Plan) -> Array:
    """Wider than the posterior, and at each rival mode, so that R-hat can show a failure to mix."""
    modes, rng = np.resize(_modes(maximum, root), (plan.chains, len(root))), np.random.default_rng([plan.seed, 1])
    shifts = 1.5 * rng.standard_normal(modes.shape) @ root.T
    for _ in range(10):
        is_far = maximum.objective.costs(modes + shifts) > maximum.minimum.value + _RIVAL_MODE + 5 * len(root)
        if not is_far.any():
            break
        shifts[is_far] /= 2
    return modes + shifts * ~is_far[:, None]


def _doubts(labels: list[str], r_hat: Array, sizes: Array, drawn: _Drawn, noise: float) -> Iterator[str]:
    remedy = (
        f"The log-likelihood jumps by {noise:.2g} between seeds, so use more particles."
        if noise > 1.5
        else "Take more draws."
    )
    if r_hat.max() > _MOST_R_HAT:
        yield (
            f"The chains disagree on {labels[r_hat.argmax()]}, whose R-hat is {r_hat.max():.3g}. {remedy} If they sit "
            "at different modes, narrow the priors."
        )
    elif sizes.min() < min(_LEAST_SIZE, 0.1 * drawn.costs.size):
        yield f"The draws of {labels[sizes.argmin()]} are worth only {sizes.min():.0f} independent ones. {remedy}"
    if drawn.divergences > _MOST_DIVERGENT * drawn.costs.size:
        yield (
            f"{drawn.divergences:,} of {drawn.costs.size:,} trajectories diverged, so part of the posterior may have "
            "been missed. Use acceptance=0.95, or give priors that keep to where the model is valid."
        )
