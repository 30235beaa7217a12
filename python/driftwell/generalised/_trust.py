"""How long a zigzag's polynomials can be trusted."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.native import core
from .._tracing import Symbolic
from ._expansion import Expansion, factorials

_TINY = 1e-300
_AGES = 1e30  # A polynomial that still solves its equation by then is exact.


def trusted_times(
    expand: Callable[[], Expansion], exact: bool, drawn: bool, tol: float, threads: Any, values: Array
) -> Array:
    expansion, order = expand(), values.shape[1] - 1
    key = (
        "trust",
        order,
        exact,
        drawn,
        tol,
        expansion.noise_root().tobytes() if drawn and expansion.equations.is_shared else b"",
    )
    compiled = expansion.compiled(key, lambda: _trust_function(expansion, order, exact, drawn, tol))
    rows = values.reshape(len(values), -1)
    times = np.nan_to_num(expansion.map_rows(compiled, (len(rows),), threads, state=rows)[0], nan=0.0, posinf=np.inf)
    compiled = expansion.compiled(("strays", order, exact, tol), lambda: _stray_function(expansion, order, exact, tol))

    def strays(some: Array, at: Array) -> Any:
        try:
            return expansion.map_rows(compiled, (len(some),), threads, state=some, step=at[:, None])[0] > 0
        except ArithmeticError, LookupError, ValueError:  # a callback was taken out of its domain
            return np.ones(len(some), bool)

    # The next two terms can vanish by chance. They then give no scale, so climb through all of them.
    paths, time = np.flatnonzero(times > _AGES), 1 / _AGES
    while paths.size and (time := 2 * time) < _AGES:
        wrong = strays(rows[paths], np.full(len(paths), time))
        times[paths[wrong]] = time
        paths = paths[~wrong]
    # Or they can be small, so shorten any time at which the equation is plainly not solved.
    paths, tried = np.arange(len(rows)), np.minimum(0.99 * times, _AGES)  # just short of any jump
    while paths.size:
        wrong = strays(rows, tried) & (tried > 0)
        paths, rows, tried = paths[wrong], rows[wrong], 0.7 * tried[wrong]
        tried[tried < _TINY] = 0.0
        times[paths] = tried
    return times


def _horner(terms: Any, time: Any) -> Any:
    value = terms[-1]
    for term in terms[:-1][::-1]:
        value = term + value * time
    return value


def _stray_function(expansion: Expansion, order: int, exact: bool, tol: float) -> Any:
    """Whether a polynomial's slope, at a given time, is too far from the drift and noise for an error within `tol`."""
    coords, time = expansion.coords(order), expansion.scope.variable(1)
    flow = expansion.generalised(expansion.call("drift"), coords, order, exact)
    state, slope, speed = (
        _horner(rows / factorials(len(rows))[:, None], time) for rows in (coords, flow, abs(coords[1:]))
    )
    later = expansion.call("drift", state=state, time=expansion.t + time[0])
    defect, moved = np.abs(slope - later) * time, speed * time
    distance = np.where(moved > 0, moved, np.abs(coords[0]))
    wrong = (defect > (order + 3) * tol * distance) | (np.isnan(later) & np.isfinite(state).all())
    return expansion.function(wrong.any(), state=coords, step=time)


def _trust_function(expansion: Expansion, order: int, exact: bool, drawn: bool, tol: float) -> Any:
    """Estimates the error of a polynomial by the exact series taken two orders further.

    That shows both the terms that were cut off and those that the local flow gets wrong.
    """
    scope, coords = expansion.scope, expansion.coords(order)
    noise = coords[1:] - expansion.generalised(expansion.call("drift"), coords, order, exact)
    padded = scope.join(noise, np.zeros(2 * expansion.dim)).reshape(order + 2, -1)
    traced = not expansion.equations.functions["drift"].is_opaque
    longer, weights = expansion.zigzag(padded, traced), 1 / factorials(order + 3)[:, None]
    first = order + 1 if exact else min(3, order + 1)
    gaps = np.abs(longer - scope.join(coords, np.zeros(2 * expansion.dim)).reshape(longer.shape)) * weights
    errors = {float(power): gaps[power] for power in range(first, order + 3)}
    for power, size in _unknown_noise(expansion, noise, drawn).items():
        errors[power] = errors.get(power, 0.0) + size / math.gamma(power + 1)
    time = _time_within(coords * weights[:-2], errors, tol)
    # The series knows nothing of what lies beyond a jump or a kink in the drift, or beyond a bound.
    walls = [(expansion.x - bound)[np.isfinite(bound)] for bound in expansion.equations.bounds]
    if (levels := scope.join(Symbolic(scope, core.switches(scope.graph, expansion.call("drift").ids)), *walls)).size:
        terms = np.abs(expansion.generalised(levels, coords, order + 1, traced)) * weights[:-2]
        # A polynomial's nearest zero is about where a later term first matches the constant one.
        reach = (terms[0] / terms[1:]) ** (1 / np.arange(1, order + 1)[:, None])
        time = np.minimum(time, np.where(terms[1:] > 0, reach, np.inf).min())
    return expansion.function(time, state=coords)


def _unknown_noise(expansion: Expansion, noise: Symbolic, drawn: bool) -> dict[float, Any]:
    """Typical sizes of the state's next derivatives that come from noise which the polynomials know nothing of."""
    order, kernel = len(noise), expansion.equations.kernels.get("noise")
    if kernel is None or order - 1 > kernel.derivatives:
        return {}
    count = int(min(order + 1, kernel.derivatives)) + 1
    deviations: Any = np.hypot.reduce(kernel.root(count, expansion.time), axis=1)
    if drawn:
        size = 2 * np.linalg.norm(expansion.noise_root(), axis=1)
    else:
        standard = noise / np.where(deviations > 0, deviations, np.inf)[:order, None]
        size = 2 * np.sqrt((standard * standard).mean(axis=0))
    if count == order:  # the last derivative wanders like Brownian motion
        return {order + 0.5: size * deviations[-1] * math.sqrt(2 * order / kernel.time_scale)}
    return {k + 1.0: size * deviations[k] for k in range(order, count)}


def _time_within(terms: Symbolic, by_power: dict[float, Any], tol: float) -> Symbolic:
    """When a term of the error reaches `tol` times the distance moved."""
    errors, powers = terms.scope.lift(list(by_power.values())), np.array(list(by_power))[:, None]
    first = math.ceil(min(by_power))
    log_errors = np.log(np.maximum(errors, _TINY) / tol)
    # Begin from the low terms one at a time; the polynomial itself then accounts for their cancelling.
    low = np.arange(1, first)[:, None, None]
    log_terms = np.log(np.maximum(np.abs(terms[1:first]), _TINY))[:, None]
    time = np.exp(((log_terms - log_errors) / (powers - low)).max(axis=0).min(axis=0))
    still = np.abs(terms[1:]).max(axis=0) == 0
    for _ in range(2):
        times = np.array([[0.3], [0.65], [1.0]]) * time
        moved = _horner(terms[1:], times) * times
        distance = np.where(still, np.abs(terms[0]), np.abs(moved).max(axis=0))
        shorter = np.exp(((np.log(np.maximum(distance, _TINY)) - log_errors) / powers).min(axis=0))
        time = np.where(still, shorter, np.minimum(time, shorter))
    return np.where(errors.max(axis=0) == 0, np.inf, time).min()
