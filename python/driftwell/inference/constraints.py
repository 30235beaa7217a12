"""Reads the free parameters' ranges from the model's graphs, by evaluating those at trial values. No filter runs.

A parameter is bounded at 0 or at 1 if the model is invalid just beyond, as for a variance, a chance or a correlation.
One with no prior also keeps its sign if nothing else depends on that, as for a deviation, or if zero is a pole.
"""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from .._tracing import Scope
from ..model import Model
from ..paths.starts import start_expressions
from .estimation import Estimation
from .parameters import Parameters
from .priors import Wishart

_STATES = 6
_ANY, _NEAR_ONE = 0.37, 1e-4
_FACTORS = np.array([1, 0.5, 2, -1, -0.5, -2, 0, -1e-6])
_VALUES = np.array([_ANY, -_ANY, 1 - _NEAR_ONE, 1 + _NEAR_ONE, _NEAR_ONE - 1, -1 - _NEAR_ONE])
"""The trials of an entry: its start times each factor, and then these."""


def constrained(setup: Estimation) -> Parameters:
    parameters = setup.parameters
    key = "constraints", parameters.given.tobytes(), setup.equations.params.tobytes()
    is_alone = setup.inspected or setup.start == "function"
    matrices, hard, soft = _read(setup) if is_alone else setup.equations.cached(key, lambda: _read(setup))
    is_open = ~(parameters.has_prior | np.isfinite(parameters.lower) | np.isfinite(parameters.upper))
    lower, upper = np.where(is_open, soft, hard)
    lower, upper = np.maximum(lower, parameters.lower), np.minimum(upper, parameters.upper)
    if (lower >= upper).any():
        k = int((lower >= upper).argmax())
        raise ValueError(
            f"{parameters.labels[k]} has no valid value within its bounds or its prior: the model needs it between "
            f"{hard[0, k]:g} and {hard[1, k]:g}. Give a range that overlaps that."
        )
    has_range = np.isfinite(parameters.lower) | np.isfinite(parameters.upper)
    matrices = [
        name for name in matrices if not has_range[parameters.places[name]].any() and name not in parameters.priors
    ]
    matrices += [name for name, prior in parameters.priors.items() if isinstance(prior, Wishart)]
    found = replace(parameters, lower=lower, upper=upper, matrices=tuple(matrices))
    for numbers in found.matrix_entries():
        lower[numbers], upper[numbers] = np.where(np.eye(len(numbers)), 0, -np.inf), np.inf
    return found


def covariance_matrices(setup: Estimation) -> list[str]:
    """The square parameters that must stay symmetric."""
    parameters, found = setup.parameters, []
    for name, shape in parameters.shapes.items():
        if len(shape) != 2 or not 1 < shape[0] == shape[1]:
            continue
        trials, own = np.tile(parameters.given, (2, 1)), parameters.places[name]
        trials[:, own] = np.eye(shape[0]).ravel() + _ANY
        trials[1, own.start + 1] = 0
        symmetric, skew = _features(setup, trials)[0]
        found += [name] * bool(_is_broken(symmetric, skew))
    return found


def _is_broken(usual: Array, tried: Array) -> Any:
    """Whether some term is undefined at all the states at which it was finite. Their axes are the last two."""
    was_finite = np.isfinite(usual)
    return (was_finite.any(axis=-2) & (np.isnan(tried) | ~was_finite).all(axis=-2)).any(axis=-1)


def _read(setup: Estimation) -> tuple[list[str], Array, Array]:
    """The covariance matrices, and the bounds of each entry without and with those that only keep a sign."""
    start = setup.parameters.given
    hard, soft = np.empty((2, 2, len(start)))
    for k, value in enumerate(np.where(start, start, _ANY)):
        trials = np.tile(np.where(start, start, 1e-9), (len(_FACTORS) + len(_VALUES), 1))
        trials[:, k] = np.r_[value * _FACTORS, _VALUES]
        hard[:, k], soft[:, k] = _range(value, *_features(setup, trials))
    return covariance_matrices(setup), hard, soft


def _range(value: float, features: Array, noises: slice) -> tuple[Array, Array]:
    broken = _is_broken(features[0], features)
    usual, negative, zero = features[[0, 1, 2, 8]], features[[3, 4, 5, 9]], features[6]

    def same(a: Array, b: Array) -> Any:
        with np.errstate(invalid="ignore"):
            return (a == b) | (np.abs(a - b) <= 1e-12 * np.abs(a)) | (np.isnan(a) & np.isnan(b))

    hard = np.array([-np.inf, np.inf])
    if abs(value) < 1:
        hard = np.where(broken[[13, 11]] & ~broken[[12, 10]], [-1, 1], hard)
    signed = np.where([value > 0, value < 0], 0, hard)
    if broken[3] and broken[7]:
        return signed, signed
    moves = ~same(usual, zero).all(axis=(0, 1))
    is_even = same(usual, negative).all()
    # The root of a negative number is zero inside a diffusion.
    is_cut_off = moves[noises].sum() == moves.sum() and same(negative, zero).all()
    has_pole = (np.isfinite(features[0]) & np.isinf(zero)).any()
    return hard, signed if moves.any() and (is_even or is_cut_off or has_pole) else hard


def _features(setup: Estimation, trials: Array) -> tuple[Array, slice]:
    """Shape `(trials, states, terms)`, and which terms are the variances of noises."""
    if not setup.inspected:
        return _evaluated(setup, setup.model, trials)
    usual, noises = _evaluated(setup, setup.model, trials)
    found = np.full(usual.shape, np.nan)
    for row, trial in zip(found, trials):
        named = setup.parameters.named(trial)
        with contextlib.suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
            model = setup.model.for_call({name: named[name] for name in setup.inspected & named.keys()})
            row[:] = _evaluated(setup, model, trial[None])[0][0]
    return found, noises


def _evaluated(setup: Estimation, model: Model, trials: Array) -> tuple[Array, slice]:
    equations, is_function = setup.swept_equations(model), setup.start == "function"
    tape, noises = equations.cached(("features", is_function), lambda: _tape(setup, model, is_function))
    is_swept = np.repeat(
        [name not in setup.inspected for name in setup.shapes], [int(np.prod(s)) for s in setup.shapes.values()]
    )
    swept = np.hstack([trials, np.tile(setup.own_values[0], (len(trials), 1))])[:, is_swept]
    found = np.empty((len(trials) * _STATES, tape.results))
    groups = {name: np.tile(rows, (len(trials), 1)) for name, rows in _test_points(setup).items() if rows.size}
    tape.fill(found, 1, swept=swept.repeat(_STATES, axis=0), params=equations.params, **groups)
    return found.reshape(len(trials), _STATES, -1), noises


def _irregular(*shape: int) -> Array:
    return 0.1 + 0.8 * (np.arange(1, np.prod(shape) + 1) * 0.6180339887498949 % 1).reshape(shape)


def _test_points(setup: Estimation) -> dict[str, Array]:
    """States that are small, of either sign and whole, at the data's own times and inputs and at others."""
    y, (lower, upper) = next(iter(setup.data)), setup.model.bounds
    shares, timeline = _irregular(_STATES, setup.model.dim), setup.timeline
    states = np.vstack([shares[:2], 6 * shares[2:4] - 3, np.ceil(5 * shares[4:])])
    inside = np.where(np.isfinite(lower), lower + shares * np.minimum(upper - lower, 1), upper - shares)
    knots, is_own = np.linspace(0, len(timeline.knots) - 1, _STATES).astype(int), np.arange(_STATES)[:, None] % 2
    rows = y.reshape(-1, y.shape[-1])
    return {
        "state": np.where((lower < states) & (states < upper), states, inside),
        "time": timeline.knots[knots, None] + (1 - is_own) * _ANY,
        "inputs": np.where(is_own, timeline.inputs[knots], _irregular(_STATES, timeline.inputs.shape[1])),
        "signals": _irregular(_STATES, setup.equations.functions["drift"].count("signals")),
        "data": np.tile(np.fmax.reduce(rows), (_STATES, 1)),
    }


def _tape(setup: Estimation, model: Model, has_start: bool) -> tuple[Any, slice]:
    """All that the likelihood hangs on, as terms that do not change with the sign of a noise."""
    equations, scope = setup.swept_equations(model), Scope()
    arguments, data = scope.arguments(equations.functions["drift"]), scope.variable(next(iter(setup.data)).shape[-1])
    variances, terms = [], [np.sqrt(scope.call(width, **arguments)) for width in equations.swept_widths.values()]

    def projected(root: Any) -> Any:
        return np.sum((_irregular(2, len(root)) @ root) ** 2, axis=1) if root.size else []

    for role, function in equations.functions.items():
        draws, more = scope.variable(function.count("draws")), {"data": data} if function.count("data") else {}
        if role in ("noise", "obs_noise", "causes"):
            values = scope.call(function, **arguments | {"draws": draws})
            weighted = scope.product(_irregular(2, values.size), values)
            variances.append(np.sum(scope.jacobian(weighted, draws) ** 2, axis=1) if draws.size else [])
        else:
            values = scope.call(function, **arguments | more | {"draws": np.full(draws.size, _ANY)})
            terms.append(np.sqrt(values) if role.endswith(("rate", "rates", "delay", "lapse")) else values)
            terms.append(np.sqrt(1 - values) if role == "lapse" else [])
    if has_start:
        given = setup.swept_by_name(arguments["swept"])
        mean, root, _ = start_expressions(model, scope, given, draw=_ANY)
        terms += [mean, projected(root)]
    noises = scope.join(*variances)
    return core.Tape(scope.function(scope.join(noises, *terms), **arguments | {"data": data})), slice(noises.size)
