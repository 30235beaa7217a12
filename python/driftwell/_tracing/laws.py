"""Outputs that `observe` gives as frozen `scipy.stats` distributions. Its trace is that of their arguments."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .draws import Draws
from .statistics import Distribution, argument_names, log_density
from .symbolic import Scope, Symbolic, Untraceable


class _Family(NamedTuple):
    """At location 0 and scale 1, as functions of SciPy's other arguments. A law with no mean has its centre."""

    moments: Callable[..., tuple[Any, Any]]
    draw: Callable[..., Any]


_FAMILIES = {
    "norm": _Family(lambda: (0, 1), lambda rng, size: rng.standard_normal(size)),
    "t": _Family(lambda df: (0, np.where(df > 2, df / (df - 2), np.inf)), lambda rng, size, df: rng.standard_t(df)),
    "cauchy": _Family(lambda: (0, np.inf), lambda rng, size: np.tan(np.pi * (rng.random(size) - 0.5))),
    "laplace": _Family(lambda: (0, 2), lambda rng, size: np.log(rng.random(size) / rng.random(size))),
    "uniform": _Family(lambda: (0.5, 1 / 12), lambda rng, size: rng.random(size)),
    "expon": _Family(lambda: (1, 1), lambda rng, size: rng.standard_exponential(size)),
    "lognorm": _Family(
        lambda s: (np.exp(s * s / 2), np.expm1(s * s) * np.exp(s * s)), lambda rng, size, s: rng.lognormal(0, s)
    ),
    "gamma": _Family(lambda a: (a, a), lambda rng, size, a: rng.standard_gamma(a)),
    "beta": _Family(
        lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))), lambda rng, size, a, b: rng.beta(a, b)
    ),
    "poisson": _Family(lambda mu: (mu, mu), lambda rng, size, mu: rng.poisson(mu)),
    "bernoulli": _Family(lambda p: (p, p * (1 - p)), lambda rng, size, p: rng.binomial(1, p)),
    "binom": _Family(lambda n, p: (n * p, n * p * (1 - p)), lambda rng, size, n, p: rng.binomial(n, p)),
    "nbinom": _Family(
        lambda n, p: (n * (1 - p) / p, n * (1 - p) / (p * p)), lambda rng, size, n, p: rng.negative_binomial(n, p)
    ),
}


class Law(NamedTuple):
    """`size` independent outputs of one family, whose given `arguments` each take as many entries of the trace."""

    name: str
    arguments: tuple[str, ...]
    size: int


def _frozen(value: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    if isinstance(value, Distribution):
        return value.frozen()
    is_frozen = type(value).__module__.startswith("scipy.stats") and hasattr(value, "dist")
    return (value.dist, value.args, value.kwds) if is_frozen else None


def flattened(scope: Scope, outputs: Any) -> tuple[Symbolic, tuple[Law, ...]]:
    """The arguments of the distributions that `observe` returned. Plain values come back with no laws."""
    found = [_frozen(item) for item in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    if not any(found):
        return scope.lift(outputs), ()
    laws, columns = [], []
    for frozen in found:
        if frozen is None:
            raise Untraceable("it mixes distributions and plain values. Give each output one, such as stats.norm")
        original, args, kwargs = frozen
        if (name := getattr(original, "name", type(original).__name__)) not in _FAMILIES:
            raise Untraceable(f"scipy.stats.{name} is not one of {', '.join(_FAMILIES)}. Write a log_likelihood")
        names = argument_names(original)
        given = dict(zip(names, args)) | kwargs
        if not set(names[:-2]) <= given.keys() <= set(names) or len(args) > len(names):
            raise TypeError(f"{name} takes the arguments {', '.join(names)}")
        given.setdefault("loc", 0.0)
        ids = np.broadcast_arrays(*(scope.lift(value).ids for value in given.values()))
        if ids[0].ndim > 1:
            raise ValueError(f"The arguments of {name} have shape {ids[0].shape}, and must be numbers or vectors")
        laws.append(Law(name, tuple(given), ids[0].size))
        columns += [Symbolic(scope, column) for column in ids]
    return scope.join(*columns), tuple(laws)


class Row:
    """The outputs of some laws, given the entries of their trace."""

    def __init__(self, laws: tuple[Law, ...], entries: Symbolic) -> None:
        self._laws, self._entries, self._scope = laws, entries, entries.scope
        self.size = sum(law.size for law in laws)
        self.is_normal = all(law.name == "norm" for law in laws)

    def _each(self) -> Iterator[tuple[Law, Any, Any, dict[str, Symbolic]]]:
        """With its location, its scale and its other arguments."""
        end = 0
        for law in self._laws:
            given = {name: self._entries[end : (end := end + law.size)] for name in law.arguments}
            yield law, given.pop("loc"), given.pop("scale", self._scope.lift(np.ones(law.size))), given

    def moments(self) -> tuple[Symbolic, Symbolic]:
        """The means and the deviations."""
        means, deviations = [], []
        for law, loc, scale, shapes in self._each():
            mean, variance = _FAMILIES[law.name].moments(**shapes)
            means.append(loc + scale * mean if np.ndim(mean) or mean else loc)
            deviations.append(np.where(scale >= 0, scale, np.nan) * np.sqrt(variance))
        return self._scope.join(*means), self._scope.join(*deviations)

    def log_likelihood(self, y: Symbolic) -> Symbolic:
        """Missing entries are left out."""
        terms, end = [], 0
        for law, loc, scale, shapes in self._each():
            own = y[end : (end := end + law.size)]
            terms.append(
                np.where(np.isnan(own), 0.0, log_density(law.name, own, shapes | {"loc": loc, "scale": scale}))
            )
        return self._scope.join(np.sum(self._scope.join(*terms)))

    def drawn(self, rng: Draws) -> Symbolic:
        return self._scope.join(
            *(
                loc + scale * _FAMILIES[law.name].draw(rng, law.size, **shapes)
                for law, loc, scale, shapes in self._each()
            )
        )
