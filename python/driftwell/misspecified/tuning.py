"""Choosing (r, s) from observations alone."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._tracing import AFFINE
from ..data.timeline import Timeline
from ..errors import warn_of
from ..filters import Kalman, filter
from ..model import Model
from ..model.noise import Independent, White
from ..model.starts import Gaussian, distribution, moments_of
from .empirical import EmpiricalTuning, pooled_drift, searched
from .moments import LinearSystem
from .optimum import Optimum, optimal

_VAGUE = 1e10


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Tuning(Optimum):
    """What `tune` returns: the `Optimum` for the missing drift that the data show.

    Attributes:
        b: That drift, `(dim,)`.
        b_std: Its standard error. It is huge along any direction that the outputs cannot show.
    """

    b: Array
    b_std: Array

    @property
    def method(self) -> Kalman:
        """The tuned filter."""
        return Kalman(self.r, self.s)


def _matrices(model: Model) -> list[Array] | None:
    """G, the drift at 0, H, the outputs at 0, Sigma, and the covariance of the observation noise. None unless the model
    is linear, with constant coefficients."""
    is_white = isinstance(model.noise, White) and isinstance(model.obs_noise, White | Independent)
    if model.inputs or model.causes or model.jumps.described() or not is_white:
        return None
    equations, found = model.smooth_equations({}), []
    for role in ("drift", "observe", "noise", "obs_noise"):
        function, is_noise = equations.functions[role], "noise" in role
        if function.uses("time") or max(equations.dependences(role)) > (0 if is_noise else AFFINE):
            return None
        slopes = equations.jacobian(role, "draws" if is_noise else "state")[0]
        found += [slopes @ slopes.T] if is_noise else [slopes, equations.evaluate(role)[0]]
    return found


def tune(
    model: Model, times: Any, y: Any, *, prior: Any, t0: Any = None, time_unit: Any = None, inputs: Any = None
) -> Tuning | EmpiricalTuning:
    """Picks (r, s) for a model that may lack a constant drift, from the data alone.

    A missing drift `b` shifts the Kalman filter's innovations in proportion. Regressing them on that response gives
    `b`, which is done here by carrying it as a constant state. For a linear model with constant coefficients, `optimal`
    then gives the pair. For any other, the pair is searched for, with the smoothed states standing for the true ones.

    The arguments are those of `filter`. Several series are taken to share one `b`.
    """
    checks.instance_of(model, "model", Model)
    if inputs is not None or (matrices := _matrices(model)) is None:
        return searched(model, times, y, {"prior": prior, "t0": t0, "time_unit": time_unit, "inputs": inputs})
    G, shift, H, offset, Sigma, noise = matrices
    n, knots = model.dim, Timeline.of(times, {}, time_unit, t0).knots
    if knots[-1] == knots[0]:
        raise ValueError("tune needs data over a span of time, but all the times are equal.")
    interval = (knots[-1] - knots[0]) / (len(knots) - 1)
    Xi = noise if isinstance(model.obs_noise, White) else noise * interval
    start = moments_of(distribution(prior, "prior", n, model.names), "prior")

    steady = LinearSystem.of(G, H, Sigma, Xi, 0).steady_cov(1).diagonal()
    vague = _VAGUE * (steady + Sigma.diagonal() * interval) / interval**2
    extended = Model(
        lambda x: np.concatenate([G @ x[:n] + shift + x[n:], np.zeros(n)]),
        dim=2 * n,
        noise=White(np.pad(Sigma, (0, n))),
        observe=lambda x: H @ x[:n] + offset,
        obs_noise=type(model.obs_noise)(noise),  # type: ignore[call-arg]
    )
    cov = np.pad(start.matrix(), (0, n)) + np.diag(np.r_[np.zeros(n), vague])
    run = filter(extended, times, y, prior=Gaussian(np.pad(start.mean, (0, n)), cov), t0=t0, time_unit=time_unit)
    b, b_std = pooled_drift(run.mean[..., n:], run.std[..., n:])

    symbols = (G, H, Sigma, Xi, b)
    best = optimal(*([value.item() for value in symbols] if H.size == 1 else symbols))
    if np.abs(np.linalg.eigvals(np.atleast_2d(best.rate))).max() * interval > 0.5:
        warn_of(["The rows are far apart beside the tuned filter's memory, so this continuous-time optimum is rough."])
    return Tuning(**{f.name: getattr(best, f.name) for f in fields(best)}, b=b, b_std=b_std)
