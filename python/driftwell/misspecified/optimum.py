"""The pairs (r, s) with the least error, and the one whose covariance is honest (Lemmas 4.6 and 4.7)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq, minimize_scalar

from .._support import checks
from .._support.checks import Array
from ..results.base import Result
from .moments import LinearSystem, within_floats

_LOG_RANGE = 12.0
"""A numerical search keeps r within this many e-folds of 1."""
_NEARLY_LEAST, _NEAR_LIMIT = 1e-4, 1e-3


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Optimum(Result):
    """What `optimal` returns.

    Attributes:
        r: With `s`, a pair with the least mean squared error.
        mse: That error.
        cov: The covariance that the filter then reports.
        rate: The error's rate, A*.
        calibrated: Whether `cov` (its trace, for matrices) equals `mse`. If not, no best pair achieves that.
        attained: False if the error only keeps falling as `r` goes to 0 or to infinity. The pair is then the one
            nearest `r = 1` whose error is within 0.1% of that limit.
    """

    r: float
    s: float
    mse: float
    cov: Any
    rate: Any
    calibrated: bool
    attained: bool
    _system: LinearSystem

    def s_for(self, r: Any) -> Any:
        """The best `s` for each `r`: the curve (4.26). For a scalar system, every pair on it has the least error."""
        values = checks.real_array(r, "r")
        if (values <= 0).any():
            raise ValueError(f"r must be positive, but has the value {values.min():g}.")
        return (values - np.vectorize(lambda each: _best_gain(self._system, each)[0])(values))[()]

    def r_for(self, s: float) -> tuple[float, ...]:
        """The values of `r` that are best with this `s`, rising: two between the `s_bounds`, and one above them."""
        G, k, A = self._scalars()
        discriminant = (G + A) ** 2 + 4 * k * checks.real_number(s, "s")
        if discriminant < 0:
            return ()
        roots = sorted({(G - A + sign * math.sqrt(discriminant)) / 2 for sign in (-1, 1)})
        return tuple((root**2 - G**2) / k for root in roots if root > abs(G) * (1 + 1e-12) + 1e-14 * abs(A))

    @property
    def s_bounds(self) -> tuple[float, float]:
        """The infimum of `s` along the curve, and its limit as `r` tends to 0."""
        G, k, A = self._scalars()
        upper = (abs(G) - G) * (A + abs(G)) / k + 0.0
        return (-((G + A) ** 2) / (4 * k) if abs(G) < (G - A) / 2 else upper), upper

    def _scalars(self) -> tuple[float, float, float]:
        system = self._system
        if len(system.G) > 1 or not system.Sigma.any():
            raise ValueError("This closed form is for one state with Sigma > 0. Otherwise, use s_for.")
        return system.G.item(), (system.S * system.Sigma).item(), _best_rate(system)


@within_floats()
def optimal(G: Any, H: Any, Sigma: Any, Xi: Any, b: Any) -> Optimum:
    """The pair (r, s) with the least steady mean squared error, and if possible a covariance equal to it.

    For one state this is in closed form. For several it is a numerical search.
    """
    system = LinearSystem.of(G, H, Sigma, Xi, b)
    if not system.Sigma.any() and not (len(system.G) == 1 and system.G > 0):
        raise ValueError("Sigma is zero, so the filter's covariance and gain die away. Give the signal some noise.")
    r, calibrated, attained = (*_scalar_choice(system), True) if len(system.G) == 1 else _searched_choice(system)
    gain, cov = _best_gain(system, r)[0], system.steady_cov(r)
    error = system.steady_error(cov, gain)
    assert error is not None
    found = system.moments(cov, *error, r=r, s=r - gain)
    return Optimum(
        r=r,
        s=r - gain,
        mse=float(found.mse),
        cov=found.cov,
        rate=found.rate,
        calibrated=calibrated,
        attained=attained,
        _system=system,
    )


def _best_rate(system: LinearSystem) -> float:
    """The negative root of `A^3 - (G^2 + S Sigma) A + 4 S b^2`, which (4.24) writes out.

    The cubic is concave and rising to the left of it, so Newton's method converges from there.
    """
    p, q = (system.G**2 + system.S * system.Sigma).item(), 4 * (system.S * system.b**2).item()
    rate = -(math.sqrt(p) + math.cbrt(q))
    while (better := rate - (rate**3 - p * rate + q) / (3 * rate**2 - p)) > rate:
        rate = better
    return rate


def _mse(system: LinearSystem, cov: Array, gain: float) -> float:
    error = system.steady_error(cov, gain)
    return math.inf if error is None else float(np.trace(error[2]) + error[1] @ error[1])


def _minimum(cost: Any, trials: Array) -> tuple[float, float]:
    """The best of `trials`, refined between its neighbours."""
    best = int(np.argmin([cost(trial) for trial in trials]))
    bounds = trials[max(best - 1, 0)], trials[min(best + 1, len(trials) - 1)]
    found = minimize_scalar(lambda x: min(math.log(cost(x)), 1e3), bounds=bounds, options={"xatol": 1e-7})
    return float(found.x), math.exp(found.fun)


def _best_gain(system: LinearSystem, r: float) -> tuple[float, float]:
    """The best `r - s`, and its error."""
    cov = system.steady_cov(r)
    if len(cov) == 1:
        gain = ((system.G - _best_rate(system)) / (cov * system.S)).item()
        return gain, _mse(system, cov, gain)
    # A gain of r is always stable, and one near the root of r is usually best.
    trials = np.arange(min(math.log(r), 0) - 3, max(math.log(r), 0) + 12, 0.75)
    log_gain, mse = _minimum(lambda x: _mse(system, cov, math.exp(x)), trials)
    return math.exp(log_gain), mse


def _scalar_choice(system: LinearSystem) -> tuple[float, bool]:
    G, S, Sigma = system.G.item(), system.S.item(), system.Sigma.item()
    mse = _best_gain(system, 1)[1]
    # A stable signal's covariance stays below Sigma / (2 |G|). If the error is larger, come close to that.
    calibrated = 2 * G * mse + Sigma > 0
    cov = mse if calibrated else 0.99 * Sigma / (-2 * G)
    return (2 * G * cov + Sigma) / (S * cov**2), calibrated


def _searched_choice(system: LinearSystem) -> tuple[float, bool, bool]:
    """r, whether it is calibrated, and whether it attains the least error."""

    def least(log_r: float) -> float:
        return _best_gain(system, math.exp(log_r))[1]

    def excess(log_r: float) -> float:
        return float(np.trace(system.steady_cov(math.exp(log_r)))) - least(log_r)

    log_r, mse = _minimum(least, np.linspace(-_LOG_RANGE, _LOG_RANGE, 13))
    if excess(-_LOG_RANGE) > 0 > excess(_LOG_RANGE):
        honest = brentq(excess, -_LOG_RANGE, _LOG_RANGE, xtol=1e-10)
        if least(honest) <= mse * (1 + _NEARLY_LEAST):
            return math.exp(honest), True, True
    end = math.copysign(_LOG_RANGE, log_r)
    if least(end) > mse * (1 + 1e-6):
        return math.exp(log_r), False, True
    allowed = mse * (1 + _NEAR_LIMIT)
    nearest = 0.0 if least(0) <= allowed else brentq(lambda x: least(x) - allowed, 0, log_r, xtol=1e-6)
    return math.exp(nearest), False, False
