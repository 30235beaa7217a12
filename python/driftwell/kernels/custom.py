"""A user's own stationary kernel."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._support import covariance
from .._support.checks import Array
from .._support.native import core
from .._tracing import STATE, Scope, Signature, Symbolic, Traced
from . import _markov
from ._markov import Markov
from .base import Stretched

_TERMS = 41
# Just right of zero, so that `abs` takes its positive branch. A power of two keeps `sqrt(h**2)` exact.
_NEAR_ZERO = 2.0**-200


class Shape:
    """A traced correlation function, with lags counted in `unit`s. Kernels of any width share it and its caches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"Custom needs a function of the lag, such as lambda h: 1 / np.cosh(h); got {function!r:.60}."
            )
        signature = Signature.of(function, "the kernel", (), has_state=True)
        if unknown := [name for name in signature.names if name != STATE and name not in signature.defaults]:
            raise ValueError(
                f"The kernel's function has an argument {unknown[0]!r} with no default. It must take the lag alone; "
                "for a width that depends on parameters, use Custom(function, scale=lambda width: width)."
            )
        traced = Traced(function, "The kernel", signature, {STATE: ()}, signature.defaults)
        if math.prod(traced.shape) != 1:
            raise ValueError(f"The kernel returned shape {traced.shape}, but must return one number for one lag.")
        scope = Scope()
        h = scope.variable()
        self.function = scope.function(traced(scope, {STATE: h, **signature.defaults}), state=h)
        self.cache: dict[Any, Any] = {}
        self.unit = 1.0
        self.unit = self._find_unit()
        self._check()

    def __call__(self, h: Any) -> Array:
        lags = np.maximum(np.abs(h), _NEAR_ZERO) * self.unit
        values = self.function(state=lags.reshape(-1, 1)).reshape(lags.shape)
        # Far out, a decaying factor can underflow while a growing one overflows.
        return np.where(np.isnan(values) & (np.abs(h) > 100), 0.0, values)

    def _find_unit(self) -> float:
        """The power of two at which the correlation first falls below 0.7, or halfway to its least value."""
        lags = 2.0 ** np.arange(-150, 150)
        values = self(lags)
        if not abs(values[0] - 1) < 1e-9:
            raise ValueError(
                f"A kernel must be 1 at lag 0, but this one is {values[0]:g}. Divide by that, and put the variance "
                "in the cov of Coloured."
            )
        if (beyond := np.abs(values) > 1 + 1e-9).any():
            raise ValueError(f"The kernel is not a covariance: it exceeds 1 in size at lag {lags[beyond][0]:g}.")
        level = max(0.7, (1 + np.nanmin(values)) / 2)
        if level > 1 - 1e-9:
            raise ValueError("The kernel is constant. For a constant offset, use FourierSeries([0]).")
        return float(lags[np.argmax(~(values > level))])

    def _check(self) -> None:
        """Bochner's condition, on grids of three spacings."""
        lags = np.linspace(0.05, 8, 24)[:, None] * self.unit
        behind = self.function(state=-lags)
        if not np.allclose(behind, self.function(state=lags), rtol=0, atol=1e-9, equal_nan=True):
            raise ValueError("The kernel is not a covariance: it differs between h and -h. Write it with np.abs(h).")
        k = np.arange(160)
        for spacing in (0.043, 0.31, 1.7):
            values = self(k * spacing)
            if not np.isfinite(values).all():
                lag = k[~np.isfinite(values)][0] * spacing * self.unit
                raise ValueError(f"The kernel is not a covariance: it is not finite at lag {lag:g}.")
            if (least := np.linalg.eigvalsh(values[np.abs(k[:, None] - k)])[0]) < -1e-9:
                raise ValueError(
                    f"The kernel is not a covariance: on times {spacing * self.unit:.3g} apart it gives a combination "
                    f"the variance {least:.2g}. Its Fourier transform must not be negative; sums and products of "
                    "valid kernels are valid."
                )

    def series(self, h: Array, count: int) -> Array:
        """Taylor coefficients at lags of zero or more."""
        if ("series", count) not in self.cache:
            scope = Scope()
            lag = scope.variable(1)
            curve = scope.join(lag, self.unit, np.zeros(count))[:count, None]
            terms = core.taylor(scope.graph, scope.call(self.function, state=lag).ids, curve.ids)
            self.cache["series", count] = scope.function(Symbolic(scope, terms), state=lag)
        lags = np.maximum(h, _NEAR_ZERO) * self.unit
        return self.cache["series", count](state=lags.reshape(-1, 1)).reshape(*lags.shape, count)

    @functools.cached_property
    def at_zero(self) -> Array:
        """The Taylor series at lag 0, up to the first term that an even, smooth function cannot have."""
        if self.function.is_opaque:
            return np.ones(1)
        terms, nearby = self.series(np.array([0, 2.0**-20]), _TERMS)
        for k in range(1, _TERMS):
            # A term that jumps between two tiny lags comes from a fractional power, or from rounding in 0 / 0.
            before = max(np.abs(terms[max(k - 2, 0) : k]).max(), 1e-6**k)
            size = max(before, abs(terms[k + k % 2]))
            if not abs(terms[k] - nearby[k]) < 0.02 * size or (k % 2 and abs(terms[k]) > 1e-7 * before):
                return terms[:k]
        return terms

    @functools.cached_property
    def intensity(self) -> float:
        """Under smooth windows of growing length, which also sum an oscillating tail; a power law is extrapolated."""
        nodes, weights = np.polynomial.legendre.leggauss(12)
        edges = np.concatenate([[0], 2.0 ** np.arange(-30, 0), np.arange(1, 16385)])
        lengths = np.diff(edges)[:, None]
        lags = edges[:-1, None] + lengths * (nodes + 1) / 2
        areas = self(lags) * weights * lengths
        first, second, third = (float((areas * np.exp(-((lags / end) ** 8))).sum()) for end in (2500, 5000, 10000))
        if abs(third - second) < 1e-10:
            return max(third, 0.0)
        ratio = (third - second) / (second - first)
        return third + (third - second) * ratio / (1 - ratio) if ratio < 0.99 else math.inf


@dataclass(frozen=True)
class Custom(Stretched):
    """Your own stationary kernel, `function(h / scale)`. It is traced like a drift, and checked to be a covariance.

    Attributes:
        function: Of one lag, in plain NumPy. It must be even, and 1 at lag 0.
        scale: The width: a number, or a function of the model's parameters.
    """

    function: Callable[..., Any]
    scale: Any = 1.0
    _shape: Shape = field(init=False, repr=False, compare=False)
    _remedy = (
        "Lower the order. If the kernel is smoother than that, write it without dw.callback, and without a quotient "
        "or a root that is singular at lag 0."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_shape", Shape(self.function))

    def __repr__(self) -> str:
        return f"Custom({getattr(self.function, '__name__', 'function')}, scale={self.scale!r})"

    @property
    def derivatives(self) -> float:
        terms = len(self._shape.at_zero)
        return math.inf if terms == _TERMS else (terms - 1) // 2

    @property
    def time_scale(self) -> float:
        return self._width * self._shape.unit

    @property
    def radius(self) -> float:
        """Estimated from the first 40 Taylor coefficients, whose ratios tend to it like 1 / k."""
        if self.derivatives < math.inf:
            return 0.0
        terms = np.abs(self._shape.at_zero)
        early, late = (terms[18] / terms[20]) ** 0.5, (terms[38] / terms[40]) ** 0.5
        return math.inf if not late < 1.2 * early else self.time_scale * (2 * late - early)

    def intensity(self) -> float:
        return self._shape.intensity * self.time_scale

    def _slopes(self, h: Array, count: int) -> Array:
        if count == 1:
            return self._shape(h)[..., None]
        k = np.arange(count)
        signs = np.where(k % 2, np.sign(h)[..., None], 1.0)
        return self._shape.series(np.abs(h), count) * signs * np.cumprod(np.maximum(k, 1.0))

    def _count(self, count: Any) -> int:
        count = super()._count(count)
        covariance.check_stack(
            self._scaled(count, np.zeros(()), 0.0)[None], "The covariance of the kernel's derivatives"
        )
        return count

    def markov_error(self, order: int = 4) -> float:
        cache = self._shape.cache
        if ("error", order) not in cache:
            cache["error", order] = super().markov_error(order)
        return cache["error", order]

    def _unit_markov(self, order: int) -> Markov:
        cache = self._shape.cache
        if ("markov", order) not in cache:
            cache["markov", order] = _markov.fitted(self, order)
        return cache["markov", order]
