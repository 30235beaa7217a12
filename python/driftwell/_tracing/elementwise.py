"""Rules for elementwise functions: the tape's own operations, and the rest in terms of those."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._support.native import core
from .symbolic import RULES, Scope, Symbolic


def _primitive(name: str, boolean: bool = False) -> Callable[..., Any]:
    return lambda scope, *operands: scope.apply(name, *operands, boolean=boolean)


def _lifted(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda scope, *operands: formula(*map(scope.lift, operands))


def _keeping_booleans(name: str, on_booleans: str) -> Callable[..., Any]:
    def rule(scope: Scope, first: Any, second: Any) -> Symbolic:
        a, b = scope.lift(first), scope.lift(second)
        boolean = a.boolean and b.boolean
        return scope.apply(on_booleans if boolean else name, a, b, boolean=boolean)

    return rule


def _sqrt(scope: Scope, x: Any) -> Symbolic:
    return scope.apply("sqrt", scope.apply("maximum", x, 0) if scope.real_roots else x)


def _power(scope: Scope, base: Any, exponent: Any) -> Symbolic:
    if scope.real_roots:
        whole = scope.apply("equal", exponent, scope.apply("floor", exponent))
        base = scope.apply("where", whole, base, scope.apply("maximum", base, 0))
    return scope.apply("power", base, exponent)


def _where(scope: Scope, condition: Any, a: Any, b: Any) -> Symbolic:
    a, b = scope.lift(a), scope.lift(b)
    return scope.apply("where", condition, a, b, boolean=a.boolean and b.boolean)


def _clip(scope: Scope, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for operation, limits in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for limit in limits:
            a = a if limit is None else scope.apply(operation, a, limit)
    return a


def _truth(x: Symbolic) -> Symbolic:
    return x if x.boolean else x != 0


def _bitwise(name: str, logical: str) -> Callable[..., Any]:
    def rule(scope: Scope, *operands: Any) -> Any:
        values = [scope.lift(operand) for operand in operands]
        if all(value.boolean for value in values):
            return RULES[logical](scope, *values)
        reason = "it works on the bits of a number. For `&`, `|` and `~`, give comparisons, each in brackets"
        return scope.lift(getattr(np, name)(*(np.asarray(value.concrete(reason), int) for value in values)))

    return rule


def _nan_to_num(scope: Scope, x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x, largest = scope.lift(x), np.finfo(float).max
    finite = np.where(x == np.inf, largest if posinf is None else posinf, np.where(x != x, nan, x))
    result = np.where(x == -np.inf, -largest if neginf is None else neginf, finite)
    if not copy:
        x[...] = result
    return result


def _isclose(scope: Scope, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = scope.lift(a), scope.lift(b)
    return (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b))


def _math_isclose(scope: Scope, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = scope.lift(a), scope.lift(b)
    return (a == b) | (np.isfinite(a - b) & (abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)))


def _square_wave(scope: Scope, t: Any, duty: Any = 0.5) -> Any:
    return np.where(scope.lift(t) % math.tau < duty * math.tau, 1.0, -1.0)


def _sawtooth(scope: Scope, t: Any, width: Any = 1.0) -> Any:
    phase = scope.lift(t) % math.tau / math.tau
    return np.where(phase < width, 2 * phase / width - 1, (1 + width - 2 * phase) / (1 - width))


def _gamma(x: Symbolic) -> Any:
    sign = np.where(x == np.floor(x), np.nan, 1 - 2 * (np.floor(x) % 2))
    return np.where(x < 0, sign, 1.0) * np.exp(_gammaln(x))


def _expit(x: Symbolic) -> Any:
    small = np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def _logaddexp(a: Symbolic, b: Symbolic) -> Any:
    high, low = np.where(a < b, b, a), np.where(a < b, a, b)
    return np.where(np.isinf(low), high, high + np.log1p(np.exp(low - high)))


def _gammaln(x: Symbolic) -> Symbolic:
    return x.scope.apply("gammaln", x)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": lambda a, b: _truth(a) * _truth(b),
    "logical_or": lambda a, b: _truth(a) + _truth(b),
    "logical_xor": lambda a, b: _truth(a) != _truth(b),
    "logical_not": lambda a: a == 0,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "fmax": lambda a, b: np.where((a > b) | (b != b), a, b),
    "fmin": lambda a, b: np.where((a < b) | (b != b), a, b),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "floor_divide": lambda a, b: np.where(b == 0, a / b, np.rint((a - a % b) / b)),
    "fmod": lambda a, b: np.sign(a) * (abs(a) % abs(b)),
    "divmod": lambda a, b: (a // b, a % b),
    "copysign": lambda a, b: np.where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
    "heaviside": lambda x, middle: np.where(x == 0, middle, (np.sign(x) + 1) / 2),
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "sinc": lambda x: np.where(x == 0, 1.0, np.sin(math.pi * x) / (math.pi * x)),
    "expit": _expit,
    "log_expit": lambda x: -np.logaddexp(0.0, -x),
    "logit": lambda p: np.log(p / (1 - p)),
    "ndtr": lambda x: x.scope.apply("erfc", x * -math.sqrt(0.5)) / 2,
    "xlogy": lambda x, y: np.where(x == 0, 0.0, x * np.log(y)),
    "xlog1py": lambda x, y: np.where(x == 0, 0.0, x * np.log1p(y)),
    "exprel": lambda x: np.where(x == 0, 1.0, np.expm1(x) / x),
    "psi": lambda x: x.scope.apply("polygamma", 0, x),
    "gamma": _gamma,
    "loggamma": lambda x: np.where(x < 0, np.nan, _gammaln(x)),
    "softplus": lambda x: np.logaddexp(0.0, x),
    "betaln": lambda a, b: _gammaln(a) + _gammaln(b) - _gammaln(a + b),
    "math.dist": lambda a, b: np.linalg.norm(a - b),
    "math.log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "math.hypot": lambda *sides: functools.reduce(np.hypot, sides, 0.0),
    "math.remainder": lambda a, b: a - b * np.rint(a / b),
}

_SYNONYMS = {
    "fix": "trunc",
    "fabs": "absolute",
    "float_power": "power",
    "pow": "power",
    "conjugate": "positive",
    "real": "positive",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "lgamma": "gammaln",
    "around": "round",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}

RULES.update({name: _primitive(name) for name in core.operations})
RULES.update({name: _primitive(name, boolean=True) for name in ("less", "less_equal", "equal", "not_equal")})
RULES.update({name: _lifted(formula) for name, formula in _FORMULAS.items()})
RULES.update(
    add=_keeping_booleans("add", "maximum"),
    multiply=_keeping_booleans("multiply", "multiply"),
    maximum=_keeping_booleans("maximum", "maximum"),
    minimum=_keeping_booleans("minimum", "minimum"),
    sqrt=_sqrt,
    power=_power,
    where=_where,
    clip=_clip,
    nan_to_num=_nan_to_num,
    isclose=_isclose,
    invert=_bitwise("invert", "logical_not"),
    **{f"bitwise_{name}": _bitwise(f"bitwise_{name}", f"logical_{name}") for name in ("and", "or", "xor")},
    round=lambda scope, x, decimals=0: np.rint(scope.lift(x) * 10.0**decimals) / 10.0**decimals,
)
RULES.update({"math.isclose": _math_isclose, "scipy.signal.square": _square_wave, "scipy.signal.sawtooth": _sawtooth})
RULES.update({name: RULES[meaning] for name, meaning in _SYNONYMS.items()})
