"""Choosing a model, an order and a sampling interval."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from ..data.timeline import Clock
from ..errors import AccuracyWarning, NumericalError, warn_of
from ..filters.calls import filter, smooth
from ..filters.generalised import MOST_ORDER, Generalised
from ..model import Model
from ..results.estimates import Posterior
from ..results.fits import Comparison, Fit, OrderChoice, fingerprint
from ..results.panels import PanelPosterior


def compare(candidates: Mapping[Any, Fit | Posterior | PanelPosterior]) -> Comparison:
    """Ranks models of the same data by their evidence.

    Args:
        candidates: By name, the result of `fit`, or of `filter` for a model with nothing to fit. A fit that did
            not converge comes last, with a warning.
    """
    checks.instance_of(candidates, "candidates", Mapping)
    scores, data = [], set()
    for name, result in candidates.items():
        checks.instance_of(result, f"candidates[{name!r}]", Fit, Posterior, PanelPosterior)
        total = evidence = float(np.sum(result.log_likelihood))
        if isinstance(result, Fit):
            evidence = result.log_evidence if result.converged else -math.inf
            data.add(result._fingerprint)
        else:
            data.add(fingerprint(each.y for each in ([result] if isinstance(result, Posterior) else result.values())))
        scores.append((total, evidence if math.isfinite(evidence) else -math.inf))
    if len(data) != 1:
        raise ValueError(
            "compare needs results for one and the same data. Evidence for different data is not comparable."
        )
    failed = [name for name, (_, evidence) in zip(candidates, scores) if evidence == -math.inf]
    if len(failed) == len(scores):
        raise ValueError(
            "No fit has converged, so none can win. Fit them again from other values, or with more starts."
        )
    warn_of([f"{', '.join(map(repr, failed))} did not converge, and cannot be ranked. Fit again."] if failed else [])
    order = np.argsort([-evidence for _, evidence in scores], kind="stable")
    likelihood, evidence = np.array(scores)[order].T
    weights, names = np.exp(evidence - evidence[0]), tuple(list(candidates)[k] for k in order)
    return Comparison(
        names=names,
        log_likelihood=likelihood,
        log_evidence=evidence,
        probability=weights / weights.sum(),
        coords_of={"model": names},
    )


def choose_order(
    model: Model,
    times: Any,
    y: Any,
    *,
    orders: Iterable[int] = range(1, 7),
    method: Generalised | None = None,
    **options: Any,
) -> OrderChoice:
    """The order of generalised filtering whose means lie nearest the default smoother's. It needs no true states.

    Free energy, which the paper advises, is reported too. It is no guide: it changes with the order mostly through the
    number of derivatives and their units.

    Args:
        orders: Those to try. The lowest within 2% of the best wins.
        method: A `Generalised` whose other settings to use. Without a numeric rate, every order does as well.
        **options: For `filter`, which needs `prior`.
    """
    checks.instance_of(method, "method", Generalised, type(None))
    if not np.iterable(orders):
        raise TypeError(f"orders must list those to try, such as range(1, 7), but got {orders!r:.60}.")
    tried = np.unique([checks.whole_number(order, "An entry of orders", 1, MOST_ORDER) for order in orders])
    methods = [replace(method or Generalised(1), order=order, obs_order=None, cause_order=None) for order in tried]
    if not methods:
        raise ValueError("orders is empty. Give some to try, such as range(1, 7).")
    reference = smooth(model, times, y, **options)
    settled = np.s_[..., len(reference.t) // 8 :, :]
    spread = np.sqrt(
        (reference.mean[settled].var(axis=-2, keepdims=True) + reference.std[settled] ** 2).mean(axis=-2, keepdims=True)
    )
    scores = np.full((len(methods), 2), np.inf)
    for row, candidate in zip(scores, methods):
        try:
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):  # a poor order is only scored
                result = filter(model, times, y, method=candidate, **options)
        except NumericalError:
            continue
        gaps = (result.mean - reference.mean)[settled] / spread
        row[:] = np.sqrt(np.mean(gaps**2)), result.free_energy[settled[:2]].mean()
    if np.isinf(scores[:, 0]).all():
        raise NumericalError("The generalised filter diverged at every order. Leave rate out.")
    best = int(tried[np.argmax(scores[:, 0] <= 1.02 * scores[:, 0].min())])
    return OrderChoice(
        order=best, orders=tried, distance=scores[:, 0], free_energy=scores[:, 1], coords_of={"order": tried}
    )


def _first_zero(times: Array, values: Array, name: str) -> float:
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if len(np.unique(times)) < 4 or np.ptp(values) == 0:
        raise ValueError(f"{name} has too few distinct values for an autocovariance. Give a longer series.")
    step = max(float(np.median(np.diff(np.unique(times)))), np.ptp(times) / (100 * len(times)))
    slots = np.rint((times - times[0]) / step).astype(int)
    # Sums of products over the pairs that exist at each lag, so that gaps add nothing.
    spectra = (
        np.fft.rfft(np.bincount(slots, weights), 2 * slots[-1] + 2) for weights in (values - values.mean(), None)
    )
    products, pairs = (np.fft.irfft(np.abs(spectrum) ** 2)[: slots[-1] + 1] for spectrum in spectra)
    lags = np.flatnonzero(pairs > 0.5)
    covariance = products[lags] / pairs[lags]
    k = int(np.argmax(covariance <= 0))  # the centred products sum to zero, so there is one
    return step * float(np.interp(0, covariance[[k, k - 1]], lags[[k, k - 1]]))


def sampling_interval(times: Any, y: Any, *, time_unit: Any = None) -> float:
    """The lag at which the data's autocovariance first reaches zero: the paper's advice for the sampling interval.

    With several outputs it is the shortest such lag. Times may be irregular, and entries missing.
    """
    numbers, rows = Clock.of(times, time_unit).rising(times), checks.real_array(y, "y", missing=True)
    if rows.ndim not in (1, 2) or len(rows) != len(numbers) or rows.size == 0:
        raise ValueError(
            f"y has shape {rows.shape}, but there are {len(numbers)} times. Give (times,) or (times, obs)."
        )
    return min(
        _first_zero(numbers, column, f"Column {k} of y") for k, column in enumerate(rows.reshape(len(rows), -1).T)
    )
