"""The zigzag method, and how long its polynomials can be trusted."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import _checks
from .._checks import Array
from .._native import core
from .._tracing import Symbolic
from ..distributions import Gaussian, Samples, distribution, moments_of
from ..errors import NumericalError, warn_of
from ..model import Model
from ..results.generalised import Zigzag
from ._expansion import Expansion, checked_order, factorials, is_exact, map_rows

_TINY = 1e-300
_AGES = 1e30  # A polynomial that still solves its equation by then is exact.


def zigzag(
    model: Model,
    x0: Any,
    order: int,
    *,
    paths: int = 1,
    flow: str = "exact",
    noise: Any = None,
    seed: int | None = None,
    tol: float = 1e-2,
    t0: float = 0.0,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> Zigzag:
    """Expands sample paths as Taylor polynomials, by solving (3.1) for one derivative after another.

    Args:
        model: With smooth coloured noise, or none.
        x0: The state at `t0`: a point, a `Gaussian`, or `Samples`, which the paths take in turn.
        order: The degree of the polynomials.
        paths: How many. With `noise`, its first axis says so instead.
        flow: `"exact"`, or `"local"` for the linearised zigzag, which is exact to second order only.
        noise: The noise and its derivatives at `t0`, shape `(paths, order, dim)`, in place of a draw.
        seed: A path depends only on this and on its index. None draws a fresh one.
        tol: The error, relative to the distance moved, up to which a polynomial counts as `trusted`.
        t0: The time to expand about.
        params: Values of parameters, for this call.
        inputs: A constant value for each input and cause.
        threads: By default, every core.
    """
    expansion = Expansion.at(model, t0, params, inputs)
    order, exact, seed, dim = checked_order(order), is_exact(flow), _checks.seed_value(seed), model.dim
    paths, tol = _checks.whole_number(paths, "paths"), _checks.positive(tol, "tol")
    drives: list[Any] = [] if model.noise is None else [(order * dim, seed, "process")]
    if noise is not None:
        given = _checked_noise(noise, paths, order, dim)
        paths, drives = len(given), [given.reshape(len(given), -1)]
    points, normal = _starts(x0, dim, paths, seed)
    key = ("zigzag", order, exact, noise is None, normal and (normal.mean.tobytes(), normal.cov.tobytes()))
    compiled = expansion.compiled(key, lambda: _solver(expansion, order, exact, noise is None, normal))
    coords, failures = map_rows(compiled, [points, *drives, expansion.held], (paths, order + 1, dim), threads)
    if failures:
        _checks.real_array(0 if noise is None else noise, "noise")
        cause = "The drift may be undefined or not smooth at the start, or the order too high for floating point."
        if failures == paths:
            raise NumericalError(f"At t = {t0:g}, the derivatives of the path are not finite. {cause}")
        warn_of([f"{failures:,} of {paths:,} paths have derivatives that are not finite. {cause}"])
    again = functools.partial(Expansion, expansion.model, expansion.equations.known)
    return Zigzag(
        coords=coords,
        t0=float(t0),
        flow=flow,
        seed=seed,
        _trust=functools.partial(_trusted, again, expansion.held, exact, noise is None, tol, threads),
        coords_of={"state": model.names},
    )


def _checked_noise(noise: Any, paths: int, order: int, dim: int) -> Array:
    # An array of floats is searched for NaNs only if some turn up in the result.
    plain = type(noise) is np.ndarray and noise.dtype == float
    given = noise if plain else _checks.real_array(noise, "noise")
    if given.shape[1:] != (order, dim) or not given.size or paths not in (1, len(given)):
        raise ValueError(
            f"noise has shape {given.shape}, but must be (paths, order, dim), which is "
            f"({'paths' if paths == 1 else paths}, {order}, {dim}) here: the noise, then its derivatives."
        )
    return given


def _starts(x0: Any, dim: int, paths: int, seed: int) -> tuple[Any, Gaussian | None]:
    """The paths' starts; or normal draws, and the distribution that they are to be given."""
    if np.shape(x0) == (dim,):
        return _checks.real_array(x0, "x0")[None], None
    start = distribution(x0, "x0", dim)
    if isinstance(start, Samples):
        return np.resize(start.array, (paths, dim)), None
    normal = moments_of(start, "x0")
    return ((dim, seed, "start"), normal) if normal.cov.any() else (normal.mean[None], None)


def _solver(expansion: Expansion, order: int, exact: bool, drawn: bool, normal: Gaussian | None) -> Any:
    """The coordinates, as a function of the start and the noise, or of the normal draws behind them."""
    scope = expansion.scope
    if drawn and expansion.model.noise is None:
        source, drive = scope.variable(0), scope.lift(np.zeros((order, expansion.dim)))
    else:
        source = drive = scope.variable((order, expansion.dim))
        if drawn:
            root = expansion.kernel("zigzag").root(order, expansion.held[0, 0])
            mixed = scope.lift([scope.product(root, column) for column in source.T])
            drive = scope.lift([expansion.call("noise", row) for row in mixed.T])
    solve = expansion.function([expansion.x, source], expansion.zigzag(drive, exact))
    if normal is None:
        return solve
    draws, root = scope.variable(expansion.dim), normal.root()
    start = normal.mean + (root * draws if root.ndim == 1 else scope.product(root, draws))
    return expansion.function([draws, source], scope.call(solve, start, source, expansion.t, expansion.u))


def _trusted(
    expand: Callable[[], Expansion], held: Array, exact: bool, drawn: bool, tol: float, threads: Any, values: Array
) -> Array:
    expansion, order = expand(), values.shape[1] - 1
    expansion.held = held
    key = ("trust", order, exact, drawn, tol)
    compiled = expansion.compiled(key, lambda: _trust_function(expansion, order, exact, drawn, tol))
    rows = values.reshape(len(values), -1)
    times = np.nan_to_num(map_rows(compiled, [rows, held], (len(rows),), threads)[0], nan=0.0, posinf=np.inf)
    if expansion.equations.functions["drift"].is_opaque:
        return times
    # The next two terms can be small by chance, so shorten any time at which the equation is plainly not solved.
    strays = expansion.compiled(("strays", order, exact, tol), lambda: _stray_function(expansion, order, exact, tol))
    paths, tried = np.arange(len(rows)), np.minimum(0.99 * times, _AGES)[:, None]  # just short of any jump
    while (wrong := map_rows(strays, [rows, tried, held], (len(rows),), threads)[0] > 0).any():
        paths, rows, tried = paths[wrong], rows[wrong], 0.7 * tried[wrong]
        tried[tried < _TINY] = 0.0
        times[paths] = tried[:, 0]
    return times


def _stray_function(expansion: Expansion, order: int, exact: bool, tol: float) -> Any:
    """Whether a polynomial's slope, at a given time, is too far from the drift and noise for an error within `tol`."""
    scope, coords, time = expansion.scope, expansion.coords(order), expansion.scope.variable(1)
    drift = expansion.call("drift")
    noise = coords[1:] - expansion.generalised(drift, coords, order, exact)

    def at_time(derivatives: Any) -> Any:
        value = derivatives[-1]
        for k in range(len(derivatives) - 1, 0, -1):
            value = derivatives[k - 1] + value * (time / k)
        return value

    later = scope.call(expansion.function([expansion.x], drift), at_time(coords), expansion.t + time[0], expansion.u)
    defect = np.abs(at_time(coords[1:] - noise) - later) * time
    moved = at_time(np.abs(coords[1:])) * time
    distance = np.where(moved > 0, moved, np.abs(coords[0]))
    return expansion.function([coords, time], np.where(defect > (order + 3) * tol * distance, 1.0, 0.0).max())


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
    walls = [(expansion.x - bound)[np.isfinite(bound)] for bound in expansion.model.bounds]
    if (levels := scope.join(Symbolic(scope, core.switches(scope.graph, expansion.call("drift").ids)), *walls)).size:
        terms = np.abs(expansion.generalised(levels, coords, order + 1, traced)) * weights[:-2]
        # A polynomial's nearest zero is about where a later term first matches the constant one.
        reach = (terms[0] / terms[1:]) ** (1 / np.arange(1, order + 1)[:, None])
        time = np.minimum(time, np.where(terms[1:] > 0, reach, np.inf).min())
    return expansion.function([coords], time)


def _unknown_noise(expansion: Expansion, noise: Symbolic, drawn: bool) -> dict[float, Any]:
    """Typical sizes of the state's next derivatives that come from noise which the polynomials know nothing of."""
    order, kernel = len(noise), expansion.equations.kernels.get("noise")
    if kernel is None or order - 1 > kernel.derivatives:
        return {}
    count = int(min(order + 1, kernel.derivatives)) + 1
    deviations = np.hypot.reduce(kernel.root(count, expansion.held[0, 0]), axis=1)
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
        times, moved = np.array([[0.3], [0.65], [1.0]]) * time, 0.0
        for term in terms[:0:-1]:
            moved = (moved + term) * times
        distance = np.where(still, np.abs(terms[0]), np.abs(moved).max(axis=0))
        shorter = np.exp(((np.log(np.maximum(distance, _TINY)) - log_errors) / powers).min(axis=0))
        time = np.where(still, shorter, np.minimum(time, shorter))
    return np.where(errors.max(axis=0) == 0, np.inf, time).min()
