"""What every kernel offers, and sums of kernels."""

import copy
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._support import checks, covariance
from .._support.checks import Array
from . import _markov
from ._markov import Markov

MOST_DERIVATIVES = 64
Resolver = Callable[[Callable[..., Any]], Any]


class Kernel:
    """The correlation of a noise with itself a time `h` later. Call it on lags for its values.

    Kernels add, and numbers weight them: `0.8 * Gaussian(1) + 0.2 * Exponential(5)`. See `Sum`.
    """

    __array_ufunc__ = None
    stationary: ClassVar[bool] = True
    most_markov_states = _markov.MOST_STATES
    _remedy: ClassVar[str] = "Lower the order, or use a smoother kernel, such as Gaussian or a Matern with a larger nu."

    @property
    def derivatives(self) -> float:
        """How many times the noise can be differentiated: 0 for rough noise, and infinite for smooth."""
        return math.inf

    @property
    def is_markov(self) -> bool:
        """Whether `markov` is exact."""
        return False

    @property
    def time_scale(self) -> float:
        """Roughly the shortest time over which the noise changes by its own size."""
        raise NotImplementedError

    @property
    def radius(self) -> float:
        """The radius of convergence of the kernel's Taylor series at lag 0."""
        return math.inf if self.derivatives == math.inf else 0.0

    def __call__(self, h: Any) -> Array:
        return self._slopes(checks.real_array(h, "h") / self.time_scale, 1)[..., 0][()]

    def autocovariance(self, count: int, lag: Any, t: float = 0.0) -> Array:
        """`E[w^(i)(t) w^(j)(t + lag)]` for the first `count` derivatives, shape `(*lag.shape, count, count)`."""
        scaled = self._scaled(self._count(count), checks.real_array(lag, "lag"), checks.real_number(t, "t"))
        with np.errstate(over="ignore", invalid="ignore"):
            rates = self._rates(count)
            values = scaled * rates * rates[:, None]
        return self._in_range(values, rates**2 if rates[-1] < 1 else 1.0, count)

    def covariance(self, count: int, t: float = 0.0) -> Array:
        """Of the first `count` derivatives, at unit variance. Only a non-stationary kernel depends on `t`."""
        return self.autocovariance(count, 0.0, t)

    def root(self, count: int, t: float = 0.0) -> Array:
        """A factor `L` with `L L' = covariance(count)`, lower triangular unless that is singular.

        The derivatives are scaled to unit variance first, so its accuracy does not depend on the width.
        """
        scaled = covariance.factor(self._scaled(self._count(count), np.zeros(()), checks.real_number(t, "t")))
        with np.errstate(over="ignore", invalid="ignore"):
            rates = self._rates(count)
            return self._in_range(rates[:, None] * scaled, rates, count)

    def intensity(self) -> float:
        """The integral over all lags: white noise of `cov * intensity()` has the same effect over long times."""
        raise NotImplementedError

    def markov(self, order: int = 4) -> Markov:
        """A linear system whose output has this correlation: exactly if `is_markov`, and otherwise nearly.

        Args:
            order: The number of states of an approximation, from 1 to 12, or to 40 for a `Gaussian`. An exact form has
                as many as it needs.

        Returns:
            `(F, Q, P, c)`: `ds = F s dt + Q^(1/2) dW` has the stationary covariance `P`, which is the identity, and
            the output `c @ s` has unit variance.
        """
        raise NotImplementedError

    def markov_error(self, order: int = 4) -> float:
        """The largest difference between the correlation of `markov(order)` and this one."""
        if self.is_markov:
            return 0.0
        lags = self.time_scale * np.sinh(np.linspace(0, 8, 400))
        return float(np.abs(_markov.correlation(self.markov(order), lags) - self(lags)).max())

    def functions(self) -> Iterator[Callable[..., Any]]:
        """The settings that are functions of the model's parameters."""
        return iter(())

    def resolved(self, value_of: Resolver) -> Kernel:
        """A copy with each of `functions()` replaced by its value."""
        return self

    def unstretched(self) -> tuple[Kernel, float]:
        """A kernel of the same shape, and by how much this one is wider. The shape is all that costs to work with."""
        return self, 1.0

    def shares(self) -> list[tuple[float, Kernel]]:
        """The independent noises that add up to this one, each with its share of the variance."""
        return [(1.0, self)]

    def __add__(self, other: Any) -> Sum:
        return Sum([self, other]) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: Any) -> Kernel:
        return self if type(other) is int and other == 0 else NotImplemented

    def __mul__(self, weight: Any) -> Sum:
        return Sum([self], [weight]) if isinstance(weight, numbers.Real) else NotImplemented

    __rmul__ = __mul__

    def _slopes(self, h: Array, count: int) -> Array:
        """The kernel and its derivatives along a new last axis, with time counted in `time_scale`s."""
        raise NotImplementedError

    def _scaled(self, count: int, lag: Array, t: float) -> Array:
        """The autocovariance (2.6), with the derivatives taken in `time_scale`s."""
        k = np.arange(count)
        return self._slopes(lag / self.time_scale, 2 * count - 1)[..., k[:, None] + k] * (-1.0) ** k[:, None] + 0.0

    def _rates(self, count: int) -> Array:
        return self.time_scale ** -np.arange(count, dtype=float)

    def _count(self, count: Any) -> int:
        count = checks.whole_number(count, "count", 1, MOST_DERIVATIVES)
        if count - 1 > self.derivatives:
            raise ValueError(
                f"Noise with the kernel {self!r} has {self.derivatives:g} derivatives, but {count - 1} are needed. "
                + self._remedy
            )
        return count

    def _in_range(self, values: Array, smallest: Any, count: int) -> Array:
        if not np.isfinite(values).all() or np.min(smallest) < 1e-300:
            raise ValueError(
                f"Derivative {count - 1} of noise with the kernel {self!r} is beyond the range of floating point. "
                "Lower the order, or measure time in a unit nearer to the kernel's width."
            )
        return values


class Stretched(Kernel):
    """A fixed shape, stretched in time by a width that is a number or a function of parameters."""

    _width_name: ClassVar[str] = "scale"

    def __post_init__(self) -> None:
        self._set_width(getattr(self, self._width_name))

    def _set_width(self, width: Any) -> None:
        name = f"The {self._width_name} of {type(self).__name__}"
        object.__setattr__(self, self._width_name, width if callable(width) else checks.positive(width, name))

    @property
    def _width(self) -> float:
        if callable(width := getattr(self, self._width_name)):
            raise ValueError(
                f"The {self._width_name} of this {type(self).__name__} kernel is a function of parameters, which only "
                "a Model can supply. Give a number to use the kernel on its own."
            )
        return width

    def functions(self) -> Iterator[Callable[..., Any]]:
        return filter(callable, [getattr(self, self._width_name)])

    def resolved(self, value_of: Resolver) -> Kernel:
        if not callable(width := getattr(self, self._width_name)):
            return self
        changed = copy.copy(self)
        changed._set_width(value_of(width))
        return changed

    def unstretched(self) -> tuple[Kernel, float]:
        unit = copy.copy(self)
        unit._set_width(1.0)
        return unit, self._width

    def markov(self, order: int = 4) -> Markov:
        F, Q, P, c = self._unit_markov(checks.whole_number(order, "order", 1, self.most_markov_states))
        return F / self.time_scale, Q / self.time_scale, P.copy(), c.copy()

    def _unit_markov(self, order: int) -> Markov:
        """With time counted in `time_scale`s."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Sum(Kernel):
    """The kernel of a sum of independent noises, also written `3 * first + second`.

    A kernel is a correlation, 1 at lag 0, so the weights only set each term's share of the variance: that example is
    three quarters `first`. The variance itself is the `cov` of `Coloured`.

    Attributes:
        terms: Stationary kernels.
        weights: A positive number for each. They are equal by default.
    """

    terms: Sequence[Kernel]
    weights: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.terms, Sequence) or not self.terms or not all(isinstance(k, Kernel) for k in self.terms):
            raise TypeError(f"terms must be a list of kernels, but got {self.terms!r:.60}.")
        if not all(term.stationary for term in self.terms):
            raise ValueError("Only stationary kernels can be added. Bring a FourierSeries in as a separate cause.")
        weights = checks.per_component(1.0 if self.weights is None else self.weights, "weights", len(self.terms))
        if (weights <= 0).any():
            raise ValueError(
                f"A kernel's weight must be positive, or it is no covariance, but one is {weights.min():g}."
            )
        pairs = [
            (float(weight * inner), part)
            for weight, term in zip(weights, self.terms)
            for inner, part in (zip(term.weights, term.terms) if isinstance(term, Sum) else [(1.0, term)])
        ]
        object.__setattr__(self, "weights", tuple(weight for weight, _ in pairs))
        object.__setattr__(self, "terms", tuple(part for _, part in pairs))

    def __repr__(self) -> str:
        return " + ".join(
            f"{weight / sum(self.weights):.4g} * {term!r}" for weight, term in zip(self.weights, self.terms)
        )

    def shares(self) -> list[tuple[float, Kernel]]:
        if len(self.terms) == 1 and self.weights[0] != 1:
            raise ValueError(
                f"A kernel is 1 at lag 0, so it cannot be multiplied by {self.weights[0]:g} except in a sum. "
                "Put that factor in the cov of Coloured."
            )
        return [(weight / sum(self.weights), term) for weight, term in zip(self.weights, self.terms)]

    @property
    def derivatives(self) -> float:
        return min(term.derivatives for term in self.terms)

    @property
    def is_markov(self) -> bool:
        return all(term.is_markov for term in self.terms)

    @property
    def time_scale(self) -> float:
        return min(term.time_scale for term in self.terms)

    @property
    def radius(self) -> float:
        return min(term.radius for term in self.terms)

    def intensity(self) -> float:
        return sum(share * term.intensity() for share, term in self.shares())

    def markov(self, order: int = 4) -> Markov:
        return _markov.side_by_side([(share, term.markov(order)) for share, term in self.shares()])

    def markov_error(self, order: int = 4) -> float:
        return sum(share * term.markov_error(order) for share, term in self.shares())

    def functions(self) -> Iterator[Callable[..., Any]]:
        return (function for _, term in self.shares() for function in term.functions())

    def resolved(self, value_of: Resolver) -> Kernel:
        return Sum([term.resolved(value_of) for term in self.terms], self.weights)

    def _slopes(self, h: Array, count: int) -> Array:
        total = np.zeros((*h.shape, count))
        for share, term in self.shares():
            ratio = self.time_scale / term.time_scale
            total += share * term._slopes(h * ratio, count) * ratio ** np.arange(count)
        return total
