"""Choosing (r, s) where there is no theory: by running the filters against the smoothed states."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize

from .._support.checks import Array
from ..errors import NumericalError
from ..filters import Kalman, smooth
from ..filters.batch import Batch
from ..model import Model
from ..model.learning import Learned
from ..results.base import Result

_MISSING = "missing drift"
_HONESTY = 0.05
"""The weight of the squared log of the claimed over the true error, beside the log of the error itself."""
_CALIBRATED, _LOG_RANGE = 0.1, 9


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class EmpiricalTuning(Result):
    """What `tune` returns for a model that is not linear, or has inputs or coloured noise.

    Attributes:
        r: With `s`, the pair.
        mse: Its mean squared error over these data, summed over the states.
        cov: The mean of the covariances that it reports.
        calibrated: Whether the trace of that is within 10% of `mse`.
        b: The missing drift, `(dim,)`.
        b_std: Its standard error.
    """

    r: float
    s: float
    mse: float
    cov: Array
    calibrated: bool
    b: Array
    b_std: Array
    _tried: list[tuple[float, float, float]]

    @property
    def method(self) -> Kalman:
        """The tuned filter."""
        return Kalman(self.r, self.s)


def pooled_drift(means: Array, stds: Array) -> tuple[Array, Array]:
    """The one that all series share, and its standard error, from each one's last estimate."""
    size = means.shape[-1]
    weights = np.maximum(stds[..., -1, :].reshape(-1, size), 1e-150) ** -2
    return np.average(means[..., -1, :].reshape(-1, size), axis=0, weights=weights), weights.sum(axis=0) ** -0.5


def searched(model: Model, times: Any, y: Any, options: dict[str, Any]) -> EmpiricalTuning:
    """A filter's squared error is its squared distance from the smoothed mean, plus the smoothed variance."""
    if model.jumps.period:
        raise ValueError("tune looks for a missing drift, which a model in discrete time cannot have. Use dw.fit.")
    prior, t0, time_unit, inputs = options.values()
    batches = Batch.each(model, times, y, prior, Kalman(), t0, None, time_unit, inputs, None, None, None)
    batch, dim = batches[0], model.dim
    if len(batches) > 1 or len(batch.timeline.times) < 8 or not batch.timeline.span:
        raise ValueError("tune needs 8 or more rows over a span of time, as arrays. Give times and y.")
    batch.kept, settled = batch.problem.row_shapes(True), np.s_[..., len(batch.timeline.times) // 8 :, :]

    def filtered(r: float, s: float) -> tuple[Array, Array]:
        arrays = replace(batch, method=Kalman(r, s)).run().arrays
        return arrays["mean"][..., :dim], arrays["cov"][*settled, :].reshape(-1, dim, dim).mean(axis=0)

    # The missing drift may be as large as all the motion that Bayes' rule finds.
    means, cov = filtered(1, 0)
    steps = np.diff(means[settled], axis=-2).reshape(-1, dim)
    variances = ((steps**2).mean(axis=0) + cov.diagonal() / len(steps)) * (means.shape[-2] / batch.timeline.span) ** 2
    extended = model.learning({_MISSING: Learned.of(np.zeros(dim), variances, False)}, added={_MISSING: "drift"})
    truth, tried = smooth(extended, times, y, **options), list[tuple[float, float, float]]()

    def errors(point: Array) -> tuple[float, Array]:
        mean, cov = filtered(r := math.exp(point[0]), s := r - math.exp(point[1]))
        tried.append((r, s, float(((mean - truth.mean) ** 2 + truth.std**2)[settled].sum(axis=-1).mean())))
        return tried[-1][2], cov

    def cost(point: Array) -> float:
        try:
            mse, cov = errors(point)
        except NumericalError:
            return math.inf
        return math.log(mse) + _HONESTY * math.log(cov.trace() / mse) ** 2

    simplex = {"initial_simplex": [[0, 0], [-1, 0], [0, 1]], "xatol": 0.02, "fatol": 1e-3}
    best = minimize(cost, [0, 0], method="Nelder-Mead", bounds=[(-_LOG_RANGE, _LOG_RANGE)] * 2, options=simplex).x
    (mse, cov), (r, gain), drift = errors(best), np.exp(best).tolist(), truth.learned[_MISSING]
    b, b_std = pooled_drift(drift.mean, drift.std)
    return EmpiricalTuning(
        r=r,
        s=r - gain,
        mse=mse,
        cov=cov,
        calibrated=bool(abs(cov.trace() / mse - 1) < _CALIBRATED),
        b=b,
        b_std=b_std,
        _tried=tried,
    )
