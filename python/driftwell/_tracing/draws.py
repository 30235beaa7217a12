"""What a traced function gets as `rng`: NumPy's `Generator`, with each draw an exact function of uniforms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._support.checks import Shape
from .noises import traced_root
from .symbolic import RULES, Scope, Symbolic, Untraceable, as_indices

RNG = "rng"
_METHODS = (
    *("beta", "binomial", "choice", "exponential", "gamma", "lognormal", "multinomial", "multivariate_normal"),
    *("negative_binomial", "normal", "poisson", "random", "standard_exponential", "standard_gamma", "standard_normal"),
    *("standard_t", "uniform"),
)


def _shape(size: Any) -> Shape:
    return () if size is None else tuple(np.atleast_1d(as_indices(size)).tolist())


def _if_valid(is_valid: Any, value: Any) -> Any:
    return np.where(is_valid, value, np.nan)


class Draws:
    """Invalid arguments give NaN, where NumPy raises.

    Attributes:
        uniforms: All that the draws so far have taken.
    """

    def __init__(self, scope: Scope, source: Callable[[Shape], Symbolic] | None = None) -> None:
        self._scope, self._source = scope, source or (lambda shape: scope.variable(shape, np.full(shape, 0.5)))
        self.uniforms: list[Symbolic] = []

    def __getattr__(self, name: str) -> Any:
        raise Untraceable(f"rng.{name} has no traced form. There are {', '.join(_METHODS)}")

    def _arguments(self, size: Any, *given: Any) -> list[Symbolic]:
        lifted = [self._scope.lift(value).astype(float) for value in given]
        shape = np.broadcast_shapes(*(value.shape for value in lifted)) if size is None else _shape(size)
        return [value.like(np.broadcast_to(value.ids, shape)) for value in lifted]

    def _sampled(self, law: str, size: Any, *given: Any) -> Symbolic:
        arguments = self._arguments(size, *given)
        ids = [value.ids for value in (*arguments, self.random(arguments[0].shape))]
        return Symbolic(self._scope, self._scope.graph.draw(law, ids).reshape(arguments[0].shape))

    def random(self, size: Any = None) -> Any:
        self.uniforms.append(self._source(_shape(size)))
        return self.uniforms[-1].copy()

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low, high = self._arguments(size, low, high)
        return low + (high - low) * self.random(low.shape)

    def standard_exponential(self, size: Any = None) -> Any:
        return -np.log(self.random(size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        (scale,) = self._arguments(size, scale)
        return _if_valid(scale >= 0, scale * self.standard_exponential(scale.shape))

    def standard_normal(self, size: Any = None) -> Any:
        count = math.prod(shape := _shape(size))
        pairs = (count + 1) // 2  # by Box and Muller
        radius, angle = np.sqrt(2 * self.standard_exponential(pairs)), 2 * np.pi * self.random(pairs)
        return self._scope.join(radius * np.cos(angle), radius * np.sin(angle))[:count].reshape(shape)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = self._arguments(size, loc, scale)
        return loc + _if_valid(scale >= 0, scale) * self.standard_normal(loc.shape)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        mean, cov = self._scope.lift(mean), self._scope.lift(cov)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"mean and cov have shapes {mean.shape} and {cov.shape}, and must be (n,) and (n, n)")
        root, normals = traced_root(cov), self.standard_normal((*_shape(size), mean.size))
        return mean + (normals @ root.T if root.ndim == 2 else normals * root)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return np.exp(self._sampled("log_gamma", size, shape))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        shape, scale = self._arguments(size, shape, scale)
        return _if_valid(scale >= 0, scale) * self.standard_gamma(shape)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        first, second = (self._sampled("log_gamma", None, shape) for shape in self._arguments(size, a, b))
        return RULES["expit"](self._scope, first - second)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        (df,) = self._arguments(size, df)
        return self.standard_normal(df.shape) * np.sqrt(df / 2) * np.exp(-self._sampled("log_gamma", None, df / 2) / 2)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._sampled("poisson", size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._sampled("binomial", size, n, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        n, p = self._arguments(size, n, p)
        return self.poisson(self.gamma(n, (1 - p) / p))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """As in NumPy, the last entry takes what is left."""
        chances = self._scope.lift(pvals)
        left, rest = self._arguments(size, n, chances[..., 0])[0], self._scope.lift(1.0)
        counts = []
        for k in range(chances.shape[-1] - 1):
            chance = chances[..., k]
            share = np.where(chance < rest, chance / rest, _if_valid(chance < rest + 1e-12, 1.0))
            counts.append(self.binomial(left, share))
            left, rest = left - counts[-1], rest - chance
        return np.stack([*counts, left], axis=-1)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if not replace:
            raise Untraceable("rng.choice has no traced form without replacement. Use rng.multinomial")
        items = self._scope.lift(np.arange(as_indices(a)) if np.ndim(a) == 0 else a)
        chances = self._scope.lift(np.full(len(items), 1 / len(items)) if p is None else p)
        if chances.shape != items.shape[:1]:
            raise ValueError(f"p has shape {chances.shape}, but there are {len(items)} items to choose from")
        sums, pick = np.cumsum(chances), self.random(size)
        pick, chosen = (pick * sums[-1]).reshape(pick.shape + (1,) * (items.ndim - 1)), items[-1]
        for k in range(len(items) - 2, -1, -1):
            chosen = np.where(pick < sums[k], items[k], chosen)
        return _if_valid((abs(sums[-1] - 1) < 1e-8) & np.all(chances >= 0), chosen + 0 * pick)


class FixedDraws:
    """Gives plain numbers, with every uniform at one value, to check a trace against."""

    def __init__(self, uniform: float) -> None:
        self._uniform = uniform

    def __getattr__(self, name: str) -> Any:
        def draw(*args: Any, **kwargs: Any) -> Any:
            scope = Scope()
            drawn = getattr(Draws(scope, lambda shape: scope.lift(np.full(shape, self._uniform))), name)(
                *args, **kwargs
            )
            return scope.function(drawn)()[0].reshape(drawn.shape)[()]

        return draw
