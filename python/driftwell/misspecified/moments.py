"""The bias, variance and mean squared error of a filter (Lemmas 4.4 and 4.5)."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
lazy from scipy.integrate import solve_ivp
lazy from scipy.linalg import solve_continuous_are, solve_continuous_lyapunov

from .._support import checks, covariance
from .._support.checks import Array
from ..data.timeline import Clock
from ..errors import NumericalError
from ..filters.method import check_family
from ..results.base import Result

# In older SciPy, LSODA keeps its state in globals and refuses a second problem at once.
_LSODA = threading.Lock()


@contextlib.contextmanager
def within_floats() -> Iterator[None]:
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except FloatingPointError, OverflowError, ZeroDivisionError:
        raise ValueError(
            "G, H, Sigma, Xi, b, r and s are too large or too far apart for floating point. Check their units."
        ) from None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ErrorMoments(Result):
    """The error is the filter's mean less the truth. A scalar system gives numbers in place of vectors and matrices.

    Attributes:
        cov: The covariance that the filter reports, C.
        bias: The error's mean.
        variance: The error's covariance, P.
        mse: The mean squared error, `trace(variance) + |bias|^2`.
        rate: The matrix `A = G - (r - s) C H' Xi^-1 H` that the error follows.
        r: With `s`, the filter.
        t: The times of a transient, and None for a steady state.
    """

    cov: Any
    bias: Any
    variance: Any
    mse: Any
    rate: Any
    r: float
    s: float
    t: Array | None = None
    _system: LinearSystem


def _square(value: Any, name: str, size: int) -> Array:
    cov = covariance.checked(value, name)
    covariance.check_shape(cov.shape, name, size)
    return covariance.as_matrix(cov, size)


@dataclass(frozen=True)
class LinearSystem:
    """The paper's symbols as matrices, with `S = H' Xi^-1 H`."""

    G: Array
    S: Array
    Sigma: Array
    b: Array
    is_scalar: bool

    @classmethod
    def of(cls, G: Any, H: Any, Sigma: Any, Xi: Any, b: Any) -> LinearSystem:
        is_scalar = all(np.ndim(value) == 0 for value in (G, H, Sigma, Xi, b))
        G, H = np.atleast_2d(checks.real_array(G, "G")), checks.real_array(H, "H")
        n = len(G)
        H = H * np.eye(n) if H.ndim == 0 else np.atleast_2d(H)
        if G.shape != (n, n) or H.shape[1:] != (n,):
            raise ValueError(f"G has shape {G.shape} and H has {H.shape}. Give (states, states) and (outputs, states).")
        root = covariance.factor(_square(Xi, "Xi", len(H)))
        if not root.any(axis=0).all():
            raise ValueError("Xi is singular. Give observation noise with a positive variance in every direction.")
        if not H.any():
            raise ValueError("H is zero, so nothing is observed. Give the outputs' dependence on the state.")
        whitened = np.linalg.solve(root, H)
        return cls(G, whitened.T @ whitened, _square(Sigma, "Sigma", n), checks.per_component(b, "b", n), is_scalar)

    def steady_cov(self, r: float) -> Array:
        """Solves (4.17)."""
        if len(self.G) == 1:
            root = np.sqrt(self.G**2 + r * self.S * self.Sigma)
            return self.Sigma / (root - self.G) if self.G < 0 else (self.G + root) / (r * self.S)
        unit = np.sqrt(self.Sigma.max() / (r * self.S.max())) or 1.0  # SciPy's balancing has a limited range
        try:
            root = covariance.factor(r * unit * self.S)
            return unit * solve_continuous_are(self.G.T, root, self.Sigma / unit, np.eye(len(self.G)))
        except np.linalg.LinAlgError:
            raise ValueError("The filter has no steady state: H must see every mode that G does not damp.") from None

    def steady_error(self, cov: Array, gain: float) -> tuple[Array, Any, Array] | None:
        """The rate, bias and variance for `gain = r - s`, or None if the error grows."""
        rate = self.G - gain * cov @ self.S
        source = self.Sigma + gain**2 * cov @ self.S @ cov
        if np.linalg.eigvals(rate).real.max() >= 0:
            return None
        if len(rate) == 1:
            return rate, self.b / rate[0], source / (-2 * rate)
        # SciPy does not balance this one, so each state is counted in its own deviations.
        units = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1.0))
        scaled, squares = rate * units / units[:, None], np.outer(units, units)
        variance = squares * solve_continuous_lyapunov(scaled, -source / squares)
        return rate, units * np.linalg.solve(scaled, self.b / units), variance

    def moments(self, cov: Array, rate: Array, bias: Array, variance: Array, **about: Any) -> ErrorMoments:
        mse = np.trace(variance, axis1=-2, axis2=-1) + (bias**2).sum(axis=-1)
        values: dict[str, Any] = {"cov": cov, "bias": bias, "variance": variance, "rate": rate}
        if self.is_scalar:
            values = {name: value.reshape(np.shape(mse))[()] for name, value in values.items()}
        return ErrorMoments(**values, mse=mse, **about, _system=self)


@within_floats()
def steady_state(G: Any, H: Any, Sigma: Any, Xi: Any, b: Any, r: float = 1, s: float = 0) -> ErrorMoments:
    """The error that the (r, s) filter settles to (Lemma 4.5), for scalars or matrices.

    Raises:
        ValueError: If the error does not settle, because `r - s` is too small to hold an unstable signal.
    """
    check_family(SimpleNamespace(r=r, s=s))
    system = LinearSystem.of(G, H, Sigma, Xi, b)
    cov = system.steady_cov(r)
    if (error := system.steady_error(cov, r - s)) is None:
        raise ValueError(f"With r={r:g} and s={s:g} the error is unstable, so it has no steady state. Lower s.")
    return system.moments(cov, *error, r=float(r), s=float(s))


@within_floats()
def transient(
    G: Any,
    H: Any,
    Sigma: Any,
    Xi: Any,
    b: Any,
    r: float,
    s: float,
    times: Any,
    *,
    cov: Any = None,
    bias: Any = 0.0,
    variance: Any = None,
) -> ErrorMoments:
    """The error over time (Lemma 4.4), with time on the first axis of every result.

    The system's symbols are those of `steady_state`. At `times[0]` the filter's covariance is `cov`, by default its
    steady one, and the error has the mean `bias` and the covariance `variance`, by default equal to `cov`.
    """
    check_family(SimpleNamespace(r=r, s=s))
    system, numbers = LinearSystem.of(G, H, Sigma, Xi, b), Clock().rising(times)
    G, S, Sigma, n = system.G, system.S, system.Sigma, len(system.G)
    first = system.steady_cov(r) if cov is None else _square(cov, "cov", n)
    spread = first if variance is None else _square(variance, "variance", n)
    start = np.vstack([first, spread, checks.per_component(bias, "bias", n)])

    def change(flat: Array) -> Array:
        C, P, e = np.split(flat.reshape(-1, n), [n, 2 * n])
        A, learnt = G - (r - s) * C @ S, C @ S @ C
        parts = [
            G @ C + C @ G.T + Sigma - r * learnt,
            A @ P + P @ A.T + Sigma + (r - s) ** 2 * learnt,
            e @ A.T - system.b,
        ]
        return np.vstack(parts).ravel()

    distinct, places = np.unique(numbers, return_inverse=True)
    path = start[None]
    if len(distinct) > 1:
        span = distinct[-1] - distinct[0]
        fastest = np.abs(np.linalg.eigvals(G)).max() + max(r, r - s) * np.sqrt(np.trace(S @ Sigma) / r)
        checks.check_turns(fastest, span, "The fastest rate", "End earlier, or use steady_state.")
        lasting = (first + spread).diagonal() / (1 + r * span * (S * first).diagonal())  # a vague start is soon gone
        size = np.sqrt(lasting + Sigma.diagonal() * span) + np.abs(start[-1]) + np.abs(system.b) * span
        size = np.where(size > 0, size, size.max() or 1)
        floor = 1e-18 * np.vstack([np.outer(size, size)] * 2 + [size]).ravel()
        with _LSODA, np.errstate(over="ignore", invalid="ignore"):
            shares = (distinct - distinct[0]) / span  # the solver's first step depends on the unit of time
            solved = solve_ivp(
                lambda _, flat: span * change(flat), (0, 1), start.ravel(), "LSODA", shares, rtol=1e-11, atol=floor
            )
        if not solved.success or not np.isfinite(solved.y).all():
            raise NumericalError("The error's moments overflowed, as the filter is unstable. Lower s, or end earlier.")
        path = solved.y.T.reshape(len(distinct), -1, n)
    C, P, e = np.split(path[places], [n, 2 * n], axis=1)
    return system.moments(C, G - (r - s) * C @ S, e[:, 0], P, r=float(r), s=float(s), t=numbers.copy())
