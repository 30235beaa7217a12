"""The zigzag method: sample paths as Taylor polynomials."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..errors import NumericalError, warn_of
from ..model import Model
from ..model.starts import Gaussian, Samples, distribution, moments_of
from ..results.generalised import Zigzag
from ._expansion import Expansion, checked_order, is_exact
from ._trust import trusted_times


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
        x0: The state at `t0`: a point, a `Gaussian`, or `Samples`, which are taken as in `simulate`.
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
    order, exact, seed, dim = checked_order(order), is_exact(flow), checks.seed_value(seed), model.dim
    paths, tol = checks.whole_number(paths, "paths"), checks.positive(tol, "tol")
    drives: list[Any] = [] if model.noise is None else [(order * dim, seed, "process")]
    if noise is not None:
        given = _checked_noise(noise, paths, order, dim)
        paths, drives = len(given), [given.reshape(len(given), -1)]
    points, normal = _starts(x0, model, paths, seed)
    key = ("zigzag", order, exact, noise is None, normal and (normal.mean.tobytes(), normal.cov.tobytes()))
    compiled = expansion.compiled(key, lambda: _solver(expansion, order, exact, noise is None, normal))
    coords, failures = expansion.map_rows(compiled, (paths, order + 1, dim), threads, state=points, draws=drives)
    if failures:
        checks.real_array(0 if noise is None else noise, "noise")
        cause = "The drift may be undefined or not smooth at the start, or the order too high for floating point."
        if failures == paths:
            raise NumericalError(f"At t = {t0:g}, the derivatives of the path are not finite. {cause}")
        warn_of([f"{failures:,} of {paths:,} paths have derivatives that are not finite. {cause}"])
    again = functools.partial(Expansion, expansion.model, expansion.equations.inputs, expansion.time, expansion.inputs)
    return Zigzag(
        coords=coords,
        t0=float(t0),
        flow=flow,
        seed=seed,
        _trust=functools.partial(trusted_times, again, exact, noise is None, tol, threads),
        coords_of={"state": model.names},
    )


def _checked_noise(noise: Any, paths: int, order: int, dim: int) -> Array:
    # An array of floats is searched for NaNs only if some turn up in the result.
    plain = type(noise) is np.ndarray and noise.dtype == float
    given = noise if plain else checks.real_array(noise, "noise")
    if given.shape[1:] != (order, dim) or not given.size or paths not in (1, len(given)):
        raise ValueError(
            f"noise has shape {given.shape}, but must be (paths, order, dim), which is "
            f"({'paths' if paths == 1 else paths}, {order}, {dim}) here: the noise, then its derivatives."
        )
    return given


def _starts(x0: Any, model: Model, paths: int, seed: int) -> tuple[Any, Gaussian | None]:
    """The paths' starts; or normal draws, and the distribution that they are to be given."""
    dim = model.dim
    if type(x0) in (list, np.ndarray) and np.shape(x0) == (dim,):
        return checks.real_array(x0, "x0")[None], None
    start = distribution(x0, "x0", dim, model.names)
    if isinstance(start, Samples):
        return start.array[core.chosen_samples(len(start.array), paths, seed)], None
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
            root = expansion.kernel("zigzag").root(order, expansion.time)
            mixed = scope.lift([scope.product(root, column) for column in source.T])
            drive = scope.lift([expansion.call("noise", draws=row) for row in mixed.T])
    solve = expansion.function(expansion.zigzag(drive, exact), draws=source)
    if normal is None:
        return solve
    draws, root = scope.variable(expansion.dim), normal.root()
    start = normal.mean + (root * draws if root.ndim == 1 else scope.product(root, draws))
    return expansion.function(
        scope.call(solve, **expansion.arguments | {"state": start, "draws": source}), state=draws, draws=source
    )
