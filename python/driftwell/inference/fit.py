"""`fit`: the maximum of the marginal likelihood, and what its curvature says."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.executor import Progress
from .._support.resources import progress_bar
from ..errors import NumericalError, warn_of
from ..filters.batch import Batch, Request, checked_method
from ..filters.default import settled_choice
from ..filters.method import Method
from ..filters.mixture import Mixture
from ..model import Model
from ..results.fits import Fit, fingerprint
from .parameters import Parameters
from .search import Cost, Minimum, Search

_MOST_NOISE = 0.5
"""In the log-likelihood. It is what a standard error's distance from the maximum costs."""
_MOST_SEED_NOISE, _SEEDS = 1.0, 12
"""Across seeds, part of the noise is common to all values. Twelve seeds give a deviation to about a fifth."""
_MOST_REPLAYS, _LEAST_GAIN = 6, 0.05
"""A mixture's search ends once a fresh set of decisions gains less than this in log-likelihood."""


class _Likelihood:
    """Of the free parameters' values. The search comes back to some, and a seeded filter gives the same again."""

    def __init__(self, batch: Batch, parameters: Parameters, executor: Any, progress: Progress) -> None:
        self._batch, self._parameters, self._executor, self._progress = batch, parameters, executor, progress
        self._found: dict[bytes, tuple[float, str]] = {}
        self._request: Request | None = None
        self.evaluations = 0

    def use(self, method: Method, deciding_at: Array | None = None) -> None:
        """A mixture's likelihood jumps where a split or a merge changes, so it can replay those of one point."""
        self._batch, self._found, self._request = replace(self._batch, method=method), {}, None
        if deciding_at is not None:
            self.evaluations += 1
            run = self._batch.with_model(self.model(deciding_at)).run(self._executor, None, Request(scripts=[]))
            self._request = Request(scripts=list(run.arrays["scripts"]))

    def model(self, values: Array) -> Model:
        return self._batch.problem.model.for_call(self._parameters.named(values))

    def __call__(self, values: Array) -> tuple[float, str]:
        """The log-likelihood, and any warning about it."""
        if (key := values.tobytes()) not in self._found:
            self.evaluations += 1
            if self._progress:  # the number of runs is unknown, so the bar closes in on its end
                self._progress(1 - math.exp(-self.evaluations / (50 * len(values))))
            run = self._batch.with_model(self.model(values)).run(self._executor, None, self._request)
            self._found[key] = float(run.arrays["log_density"].sum()), run.warning
        return self._found[key]

    def noise(self, values: Array) -> float:
        """The deviation of the log-likelihood across seeds. One seed can give a smooth peak far from the true one."""
        batch, totals = self._batch.with_model(self.model(values)), []
        for method in batch.method.reseeded(_SEEDS):
            self.evaluations += 1
            try:
                totals.append(replace(batch, method=method).run(self._executor).arrays["log_density"].sum())
            except NumericalError:
                return math.inf
        return float(np.std(totals, ddof=1)) if totals else 0.0

    @np.errstate(all="ignore")
    def tried(self, values: Array) -> float:
        """Minus infinity where the model is invalid or the filter breaks down."""
        try:
            total = self(values)[0] if checks.is_finite(values) else math.nan
        except (NumericalError, ValueError):
            return -math.inf
        return total if math.isfinite(total) else -math.inf


def fit(
    model: Model,
    times: Any,
    y: Any,
    *,
    prior: Any,
    free: Any,
    method: Method | None = None,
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

    The search is local, and starts from the model's values. The arguments not listed are those of `filter`.

    Args:
        free: The names of the parameters to fit, or a dict from each name to its bounds `(low, high)`, its `Gaussian`
            prior, or None. Variances, deviations and widths stay positive by themselves.
        method: The filter that gives the likelihood. A random one keeps its seed throughout. `Generalised` is fitted by
            the default's likelihood, since free energy gives errors that are far too small.
    """
    method = checked_method(method)
    method = method and method.for_likelihood()
    batch = Batch.of(model, times, y, prior, method, t0, dt, time_unit, inputs, params, threads, executor)
    batch.method = settled_choice(batch.method)
    parameters, count = Parameters.of(batch.problem.model, free), int(np.isfinite(batch.y).sum())
    if count == 0:
        raise ValueError("Every entry of y is missing, so there is nothing to fit.")
    with progress_bar(progress, "fit") as report:
        likelihood = _Likelihood(batch, parameters, executor, report)
        parameters, start = _starting_point(parameters, likelihood)

        def cost(point: Array) -> float:
            values = parameters.values(point)
            total = likelihood.tried(values)
            return -total - parameters.log_prior(values) if total > -math.inf else math.inf

        if isinstance(batch.method, Mixture):
            minimum = _search_mixture(batch.method, likelihood, parameters, cost, start)
        else:
            minimum = Search(cost, start, parameters.is_bounded).run()
        values = parameters.values(minimum.point)
        log_likelihood, warning = likelihood(values)
        seed_noise = likelihood.noise(values)

    cov, error, notes = _uncertainty(parameters, minimum)
    if seed_noise > _MOST_SEED_NOISE or minimum.noise > _MOST_NOISE:
        noise, between = max((seed_noise, "seeds"), (minimum.noise, "nearby values"))
        notes.insert(
            0,
            f"The log-likelihood jumps by about {noise:.2g} between {between}, which may hide its maximum. "
            "Use more particles or members, or another method.",
        )
    if not minimum.converged:
        notes.insert(0, "The search did not converge. Start nearer, or give bounds or priors.")
    model = likelihood.model(values)
    notes += [*batch.method.warnings(batch.with_model(model).problem), warning]
    warn_of(notes)
    return Fit(
        params=parameters.named(values),
        std=parameters.named(error),
        estimate=values,
        error=error,
        cov=cov,
        log_likelihood=log_likelihood,
        log_evidence=log_likelihood + _occam_factor(parameters, values, cov, count),
        converged=minimum.converged,
        notes=tuple(filter(None, notes)),
        evaluations=likelihood.evaluations,
        observations=count,
        model=model,
        _parameters=parameters,
        _fingerprint=fingerprint(batch.y),
        coords_of={"parameter": parameters.labels()},
    )


def _search_mixture(
    method: Mixture, likelihood: _Likelihood, parameters: Parameters, cost: Cost, point: Array
) -> Minimum:
    """One component finds the neighbourhood cheaply. Each search after that replays the decisions at its start."""
    value = cost(point)
    likelihood.use(replace(method, budget=1))
    if math.isfinite(cost(point)):
        rough = Search(cost, point, parameters.is_bounded).approach()
        likelihood.use(method)
        point, value = min((point, value), (rough, cost(rough)), key=lambda pair: pair[1])
    best = None
    for _ in range(_MOST_REPLAYS):
        likelihood.use(method, parameters.values(point))
        minimum = Search(cost, point, parameters.is_bounded).run()
        promised = value - minimum.value
        likelihood.use(method)
        if promised < _LEAST_GAIN and math.isfinite(cost(minimum.point)):
            return minimum
        # Far from where they were made, the decisions may promise more than there is.
        steps = (point + share * (minimum.point - point) for share in (1, 0.5, 0.2, 0.05))
        better = next((step for step in steps if cost(step) < value + _LEAST_GAIN), None)
        best = replace(
            minimum, point=point if better is None else better, converged=minimum.converged and promised < 0.5
        )
        if better is None:
            break
        point, value = better, cost(better)
    assert best is not None
    return best


def _starting_point(parameters: Parameters, likelihood: _Likelihood) -> tuple[Parameters, Array]:
    """Bounds at zero each entry whose negative is invalid (a variance) or no different (a deviation)."""
    start, width = parameters.start, parameters.upper - parameters.lower
    margin = 1e-3 * np.where(np.isfinite(width), width, np.where(start != 0, np.abs(start), 1))
    start = start + margin * (start == parameters.lower) - margin * (start == parameters.upper)
    typical, positive = np.where(start == 0, 1, start), np.zeros(len(start), bool)

    def tried(k: int, factor: float) -> float:
        return likelihood.tried(np.where(np.arange(len(start)) == k, factor * typical, start + 1e-6 * (start == 0)))

    for k in np.flatnonzero(~parameters.is_bounded & (start >= 0)).tolist():
        if (mirrored := tried(k, -1)) == -math.inf:
            positive[k] = tried(k, -1e-6) == -math.inf < max(tried(k, 1), tried(k, 1e-6))
        else:
            positive[k] = mirrored == tried(k, 1)
    parameters, start = parameters.kept_positive(positive), np.where(positive, typical, start)
    point = parameters.unbounded(start)
    try:
        likelihood(parameters.values(point))
    except NumericalError as error:
        raise NumericalError(f"The filter breaks down at the starting values, so change them. {error}") from None
    return parameters, point


def _uncertainty(parameters: Parameters, minimum: Minimum) -> tuple[Array, Array, list[str]]:
    """The covariance, the standard errors, and a note on each entry that has none."""
    values, vectors = np.linalg.eigh(minimum.hessian)
    resolved = values > minimum.resolution
    unknown = minimum.flat | ((vectors[:, ~resolved] ** 2).sum(axis=1) > 1e-2)
    root = (
        (minimum.scales * parameters.slopes(minimum.point))[:, None] * vectors[:, resolved] / np.sqrt(values[resolved])
    )
    cov = np.where(unknown | unknown[:, None], np.nan, root @ root.T)
    labels, notes = np.array(parameters.labels()), []
    if (edge := minimum.flat & parameters.is_bounded).any():
        notes.append(f"The best {', '.join(labels[edge])} lies on a bound or is not identified, and has no error bar.")
    if (unknown & ~edge).any():
        notes.append(
            f"{', '.join(labels[unknown & ~edge])}: not identified by the data near these values. Fix one of them, "
            "give a prior, or start elsewhere."
        )
    return cov, np.where(unknown, np.inf, np.sqrt(np.diag(cov))), notes


def _occam_factor(parameters: Parameters, values: Array, cov: Array, count: int) -> float:
    """The log of the prior's mass under the posterior's peak. An entry that the data say nothing of costs nothing."""
    known, widths = np.isfinite(np.diag(cov)), parameters.upper - parameters.lower
    vague = known & ~parameters.has_prior

    def log_volume(entries: Any, scale: float) -> float:
        return float(np.linalg.slogdet(2 * np.pi * scale * cov[np.ix_(entries, entries)])[1] / 2)

    uniform = np.log(widths[~known & np.isfinite(widths)]).sum()
    return parameters.log_prior(values) + float(uniform) + log_volume(known, 1) - log_volume(vague, count)
