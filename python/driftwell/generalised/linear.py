"""The linear equation dx/dt = A x + b + w, whose solution is a Gaussian process."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks, covariance, resources
from .._support.checks import Array
from .._tracing import AFFINE
from ..data.timeline import Clock, Timeline
from ..errors import NumericalError
from ..model import Model
from ..model.noise import White
from ..model.starts import Gaussian, distribution, moments_of
from ..results.base import keeps_cov
from ..results.generalised import GeneralisedDensity, LinearMoments, taylor_matrix
from ._expansion import Expansion, checked_coords, checked_order
from ._response import Response


def linear_moments(
    model: Model,
    x0: Any,
    times: Any,
    order: int | None = None,
    *,
    t0: float | None = None,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    full_cov: bool = False,
) -> LinearMoments:
    """The mean, covariance and autocovariance of a model whose drift is `A x + b`.

    Args:
        model: Linear, with constant coefficients and additive noise.
        x0: The state at `t0`: a point, a `Gaussian`, or `Samples`, of which the mean and covariance count.
        times: Rising.
        order: For the moments of the zigzag polynomial of that order (Proposition 2.2.1). None gives those of the
            solution itself, at any time and for any kernel or white noise.
        t0: When `x0` holds; by default `times[0]`.
        params: Values of parameters, for this call.
        inputs: A constant value for each input and cause.
        full_cov: Keep `cov` above 32 states too.
    """
    times, t0 = _checked_times(times, t0)
    linear = _Linear(model, t0, params, inputs)
    start = moments_of(distribution(x0, "x0", model.dim, model.names), "x0")
    resources.require_memory(80 * len(times) * model.dim**2, "The covariances", "Ask for fewer times.")
    with np.errstate(over="ignore", invalid="ignore"):
        if order is None:
            kernel = linear.expansion.equations.kernels.get("noise")
            response = Response(linear.A, linear.b, linear.noise_cov, kernel, start, times, t0)
            mean, cov, autocov = response.mean(), response.cov(), response.autocov
        else:
            centre, factor = linear.coords(start, checked_order(order))
            weights = taylor_matrix(times - t0, len(centre))[:, 0]
            mean, roots = weights @ centre, np.tensordot(weights, factor, 1)
            cov, autocov = roots @ roots.mT, functools.partial(_products, roots)
    _require_finite(times, mean, cov)
    return LinearMoments(
        t=times,
        mean=mean,
        std=np.sqrt(np.maximum(np.diagonal(cov, axis1=1, axis2=2), 0)),
        _cov=cov if keeps_cov(full_cov, model.dim) else None,
        _autocov=autocov,
        coords_of={"state": model.names},
    )


def linear_radius(
    model: Model, *, params: Mapping[str, Any] | None = None, inputs: Mapping[str, Any] | None = None
) -> float:
    """The time `R / lambda` within which Theorem 2.2.10 shows that the moments converge as the order grows.

    `2 R` is the kernel's radius of convergence, and `lambda` is the largest of 1 and the absolute row and column sums
    of `A`. The bound is cautious, and its 1 makes it depend on the unit of time: the series in fact converge up to `R`.
    """
    linear = _Linear(model, 0.0, params, inputs)
    if model.noise is None:
        return np.inf
    sizes = np.abs(linear.A)
    return float(linear.expansion.kernel("linear_radius").radius / 2 / max(1, *sizes.sum(axis=0), *sizes.sum(axis=1)))


def linear_density(
    model: Model,
    x0: Any,
    times: Any,
    order: int,
    *,
    t0: float | None = None,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> GeneralisedDensity:
    """The Gaussian density of a linear model's generalised state: (2.14) at `t0`, then carried along by (2.27).

    The arguments are those of `linear_moments`.
    """
    times, t0 = _checked_times(times, t0)
    linear = _Linear(model, t0, params, inputs)
    mean, factor = linear.coords(moments_of(distribution(x0, "x0", model.dim, model.names), "x0"), checked_order(order))
    return _transported(mean, np.tensordot(factor, factor, (2, 2)), times, t0, {"state": model.names})


def transport(mean: Any, cov: Any, times: Any, *, t0: float = 0.0) -> GeneralisedDensity:
    """Carries any Gaussian density of generalised states along `dx/dt = D x`, by (2.27).

    Args:
        mean: At `t0`, shape `(order + 1, dim)`.
        cov: Shape `(order + 1, dim, order + 1, dim)`, or a scalar, vector or matrix for the state stacked by order.
        times: Rising; they may lie before `t0`.
        t0: When `mean` and `cov` hold.
    """
    centre, spread = checked_coords(mean, None, least=1), checks.real_array(cov, "cov")
    if centre.ndim != 2:
        raise ValueError(f"mean has shape {centre.shape}. Give one generalised state, (order + 1, dim).")
    spread = spread.reshape(centre.size, -1) if spread.shape == centre.shape * 2 else spread
    covariance.check_shape(spread.shape, "cov", centre.size)
    matrix = covariance.as_matrix(covariance.checked(spread, "cov"), centre.size)
    return _transported(
        centre, matrix.reshape(centre.shape * 2), Clock().rising(times), checks.real_number(t0, "t0"), {}
    )


def _transported(mean: Array, cov: Array, times: Array, t0: float, labels: dict[str, Any]) -> GeneralisedDensity:
    resources.require_memory(16 * len(times) * cov.size, "The covariances", "Ask for fewer times, or a lower order.")
    with np.errstate(over="ignore", invalid="ignore"):
        shift = taylor_matrix(times - t0, len(mean))
        means, covs = shift @ mean, np.einsum("tka,tlb,aibj->tkilj", shift, shift, cov, optimize=True)
    _require_finite(times, means, covs)
    return GeneralisedDensity(t=times, mean=means, cov=covs, coords_of=labels)


def _products(roots: Array) -> Array:
    return np.tensordot(roots, roots, (2, 2)).transpose(0, 2, 1, 3)


def _checked_times(times: Any, t0: Any) -> tuple[Array, float]:
    timeline = Timeline.of(Clock().rising(times), {}, t0=t0)
    return timeline.times, float(timeline.knots[0])


def _require_finite(times: Array, *arrays: Array) -> None:
    finite = np.all([np.isfinite(array.reshape(len(times), -1)).all(axis=1) for array in arrays], axis=0)
    if not finite.all():
        raise NumericalError(f"At t = {times[finite.argmin()]:.6g}, the moments overflowed. Use shorter times.")


class _Linear:
    """The coefficients of a model, which must be linear."""

    def __init__(self, model: Model, t0: float, params: Any, inputs: Any) -> None:
        self.expansion = expansion = Expansion.at(model, t0, params, inputs)
        functions, dim = expansion.equations.functions, model.dim
        if max(expansion.equations.dependences("drift")) > AFFINE:
            raise ValueError("The drift is not linear in the state. Use dw.simulate, or zigzag, for this model.")
        if functions["drift"].uses("time") or functions["noise"].uses("state", "time"):
            culprit = "drift depends on t" if functions["drift"].uses("time") else "noise depends on t or on the state"
            raise ValueError(f"The model's coefficients must be constant, but its {culprit}. Use dw.simulate.")
        resources.require_memory(48.0 * dim**2, "The coefficients", "Use fewer states, or dw.simulate.")
        self.A = expansion.equations.jacobian("drift", "state", inputs=expansion.inputs)[0]
        self.b = expansion.equations.evaluate("drift", inputs=expansion.inputs)[0]
        self.root = expansion.noise_root()
        self.noise_cov = self.root @ self.root.T

    def coords(self, start: Gaussian, order: int) -> tuple[Array, Array]:
        """The mean of the generalised state (2.14), and a factor of its covariance, `(order + 1, dim, sources)`."""
        expansion, dim = self.expansion, len(self.A)
        if isinstance(expansion.model.noise, White):
            raise ValueError("White noise has no derivatives, so there is no finite order. Use order=None.")
        in_time = np.zeros((order, 0))
        if expansion.model.noise is not None:
            in_time = expansion.kernel("A finite order").root(order, expansion.time)
        resources.require_memory(16 * ((order + 1) * dim) ** 2, "The generalised covariance", "Lower the order.")
        means = [start.mean]
        factors = [np.hstack([covariance.factor(start.matrix()), np.kron(0 * in_time[:1], self.root)])]
        for k in range(order):
            means.append(self.A @ means[-1] + self.b * (k == 0))
            factors.append(self.A @ factors[-1])
            factors[-1][:, dim:] += np.kron(in_time[k : k + 1], self.root)
        return np.array(means), np.array(factors)
