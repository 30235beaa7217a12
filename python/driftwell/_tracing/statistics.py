"""The densities of `scipy.stats` that likelihoods are usually written with. SciPy's own code branches on its data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .symbolic import RULES, Scope, Symbolic, Untraceable, is_traced


def _special(name: str) -> Callable[..., Any]:
    return lambda first, *rest: RULES[name](first.scope, first, *rest)


_gammaln, _betaln, _xlogy, _xlog1py = map(_special, ("gammaln", "betaln", "xlogy", "xlog1py"))
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _within(inside: Any, value: Any) -> Any:
    return np.where(inside, value, -np.inf)


def _binomial(k: Any, n: Any, p: Any) -> Any:
    ways = _gammaln(n + 1) - _gammaln(k + 1) - _gammaln(n - k + 1)
    return _within(k <= n, ways + _xlogy(k, p) + _xlog1py(n - k, -p))


_LOG_DENSITIES: dict[str, Callable[..., Any]] = {
    "norm": lambda x: -x * x / 2 - _LOG_ROOT_TWO_PI,
    "laplace": lambda x: -abs(x) - math.log(2),
    "cauchy": lambda x: -np.log1p(x * x) - math.log(math.pi),
    "t": lambda x, df: -(df + 1) / 2 * np.log1p(x * x / df) - np.log(df) / 2 - _betaln(df / 2, 0.5),
    "uniform": lambda x: _within((x >= 0) & (x <= 1), 0.0),
    "expon": lambda x: _within(x >= 0, -x),
    "gamma": lambda x, a: _within(x >= 0, _xlogy(a - 1, x) - x - _gammaln(a)),
    "beta": lambda x, a, b: _within((x >= 0) & (x <= 1), _xlogy(a - 1, x) + _xlog1py(b - 1, -x) - _betaln(a, b)),
    "lognorm": lambda x, s: _within(x > 0, -((np.log(x) / s) ** 2) / 2 - np.log(s * x) - _LOG_ROOT_TWO_PI),
}
"""At location 0 and scale 1. The other arguments have SciPy's names."""
_LOG_MASSES: dict[str, Callable[..., Any]] = {
    "poisson": lambda k, mu: _xlogy(k, mu) - mu - _gammaln(k + 1),
    "bernoulli": lambda k, p: _binomial(k, k.scope.lift(1), p),
    "binom": _binomial,
    "nbinom": lambda k, n, p: _gammaln(k + n) - _gammaln(k + 1) - _gammaln(n) + _xlogy(n, p) + _xlog1py(k, -p),
}


class Distribution:
    """Stands for one of SciPy's distributions, which calling it freezes at some arguments."""

    def __init__(self, scope: Scope, original: Any, *args: Any, **kwargs: Any) -> None:
        self._scope, self._original, self._args, self._kwargs = scope, original, args, kwargs

    def __call__(self, *args: Any, **kwargs: Any) -> Distribution:
        return Distribution(self._scope, self._original, *args, **kwargs)

    def __getattr__(self, method: str) -> Any:
        found = getattr(self._original, method)
        return functools.partial(self._evaluate, method) if callable(found) else found

    def frozen(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        return self._original, self._args, self._kwargs

    def _evaluate(self, method: str, *args: Any, **kwargs: Any) -> Any:
        args, kwargs, name = (*args, *self._args), kwargs | self._kwargs, self._original.name
        if not is_traced((args, kwargs)):
            return getattr(self._original, method)(*args, **kwargs)
        names = ["k" if name in _LOG_MASSES else "x", *argument_names(self._original)]
        given = {key: self._scope.lift(value) for key, value in (dict(zip(names, args)) | kwargs).items()}
        x = self._scope.lift(given.pop(names[0], 0))
        if method in (("logpdf", "pdf") if name in _LOG_DENSITIES else ("logpmf", "pmf") * (name in _LOG_MASSES)):
            log = log_density(name, x, given)
            return log if method.startswith("log") else np.exp(log)
        if name != "norm" or method not in ("cdf", "sf"):
            raise Untraceable(f"scipy.stats.{name}.{method} has no traced form. Write its formula with NumPy")
        scale = self._scope.lift(given.get("scale", 1))
        score = (x - given.get("loc", 0)) / scale
        return np.where(scale > 0, _special("ndtr")(score if method == "cdf" else -score), np.nan)


def argument_names(original: Any) -> list[str]:
    """Of one of SciPy's distributions, in order."""
    return [*(original.shapes.split(", ") if original.shapes else []), "loc", "scale"]


def log_density(name: str, x: Symbolic, arguments: dict[str, Any]) -> Any:
    """Or the log of the mass. It is NaN at invalid arguments."""
    given = dict(arguments)
    x, scale = x - given.pop("loc", 0), given.pop("scale", 1)
    valid = x.scope.lift(scale > 0)
    for shape, value in given.items():
        valid = valid & (value >= 0 if shape in ("mu", "p") or name == "binom" else value > 0)
        valid = valid & (value <= 1) if shape == "p" else valid
    if name in _LOG_DENSITIES:
        log = _LOG_DENSITIES[name](x / scale, **given) - np.log(scale)
    else:
        log = _within((x >= 0) & (x == np.floor(x)), _LOG_MASSES[name](x, **given))
    return np.where(valid, log, np.nan)
