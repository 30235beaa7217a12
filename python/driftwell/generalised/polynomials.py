"""The zigzag method: sample paths as Taylor polynomials."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._tracing import Symbolic
from ..errors import NumericalError, warn_of
from ..model import Model
from ..model.starts import Gaussian, Samples, distribution, moments_of
from ..results.generalised import Zigzag
from ._expansion import Expansion, checked_order, is_exact
from ._trust import trusted_times

_CAUSE_STREAM = 0x9E3779B97F4A7C15
"""Is added to the seed, so that causes leave the noise's draws as they are."""


def zigzag(
    model: Model,
    x0: Any,
    order: int,
    *,
    paths: int = 1,
    flow: str = "exact",
    noise: Any = None,
    causes: Mapping[str, Any] | None = None,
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
        causes: The same for every unknown cause, shape `(paths, derivatives, components)`. By default they are drawn
            from their priors, which is how noise can multiply a state.
        seed: A path depends only on this and on its index. None draws a fresh one.
        tol: The error, relative to the distance moved, up to which a polynomial counts as `trusted`.
        t0: The time to expand about.
        params: Values of parameters, for this call.
        inputs: A constant value for each input, and for any cause that is known.
        threads: By default, every core.
    """
    expansion = Expansion.at(model, t0, params, inputs, True)
    order, exact, seed, dim = checked_order(order), is_exact(flow), checks.seed_value(seed), model.dim
    paths, tol = checks.whole_number(paths, "paths"), checks.positive(tol, "tol")
    drives: list[Any] = [] if model.noise is None else [(order * dim, seed, "process")]
    if noise is not None:
        given = _checked_noise(noise, paths, order, dim)
        paths, drives = len(given), [given.reshape(len(given), -1)]
    if causes is not None:
        given = expansion.cause_coords(causes, (paths := _count_of(causes, paths),), order + 1)
        drives.append(given.reshape(paths, -1))
    elif expansion.dim > dim:
        drives.append(((order + 1) * (expansion.dim - dim), (seed + _CAUSE_STREAM) % 2**64, "process"))
    points, normal = _starts(x0, model, paths, seed)
    drawn = noise is None, causes is None
    key = ("zigzag", order, exact, drawn, normal and (normal.mean.tobytes(), normal.cov.tobytes()))
    compiled = expansion.compiled(key, lambda: _solver(expansion, order, exact, *drawn, normal))
    shape = paths, order + 1, expansion.dim
    coords, failures = expansion.map_rows(compiled, shape, threads, state=points, draws=drives)
    if failures:
        checks.real_array(0 if noise is None else noise, "noise")
        cause = "The drift may be undefined or not smooth at the start, or the order too high for floating point."
        if failures == paths:
            raise NumericalError(f"At t = {t0:g}, the derivatives of the path are not finite. {cause}")
        warn_of([f"{failures:,} of {paths:,} paths have derivatives that are not finite. {cause}"])
    again = functools.partial(Expansion, expansion.model, expansion.equations.inputs, expansion.time, expansion.inputs)
    sizes = np.cumsum([dim, *map(math.prod, expansion.equations.causes.values())])
    states, *moving, _ = np.split(coords, sizes, axis=-1)
    return Zigzag(
        coords=states,
        cause_coords=dict(zip(expansion.equations.causes, moving)),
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


def _count_of(causes: Any, paths: int) -> int:
    """Of paths, if the causes say it and nothing else has."""
    checks.instance_of(causes, "causes", Mapping)
    return max((len(given) for given in causes.values() if np.ndim(given) == 3 and paths == 1), default=paths)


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


def _solver(
    expansion: Expansion, order: int, exact: bool, draws_noise: bool, draws_causes: bool, normal: Gaussian | None
) -> Any:
    """The coordinates, as a function of the start, the noise and the causes, or of the normal draws behind them."""
    scope, dim = expansion.scope, expansion.model.dim
    drive, is_quiet = scope.lift(np.zeros((order, expansion.dim))), draws_noise and expansion.model.noise is None
    source = scope.variable((order, dim * (not is_quiet)))
    if not draws_noise:
        drive[:, :dim] = source
    elif not is_quiet:
        root = expansion.kernel("zigzag").root(order, expansion.time)
        mixed = scope.lift([scope.product(root, column) for column in source.T])
        drive = scope.lift([expansion.call("noise", draws=row) for row in mixed.T])
    moving = scope.variable((order + 1, expansion.dim - dim))
    causes = _drawn_causes(expansion, moving) if draws_causes and moving.size else moving
    drive[:, dim:] = causes[1:]
    solve = expansion.function(expansion.zigzag(drive, exact), draws=[source, moving])
    start = draws = scope.variable(dim)
    if normal is not None:
        start = normal.mean + (root * draws if (root := normal.root()).ndim == 1 else scope.product(root, draws))
    given = expansion.arguments | {"state": [start, causes[0]], "draws": [source, moving]}
    return expansion.function(scope.call(solve, **given), state=draws, draws=[source, moving])


def _drawn_causes(expansion: Expansion, normals: Symbolic) -> Symbolic:
    """One derivative a row. The last, which only tells how far to trust a path, is zero if it does not exist."""
    equations, units, end = expansion.equations, expansion.scope.lift(np.zeros(normals.shape)), 0
    if equations.functions["causes"].uses("time"):
        raise ValueError("zigzag needs causes whose cov does not depend on t. Use dw.simulate for this model.")
    for name, shape in equations.causes.items():
        kernel, own = equations.kernels[f"causes[{name!r}]"], slice(end, end := end + math.prod(shape))
        count = len(normals) - (kernel.derivatives < len(normals) - 1)
        units[:count, own] = kernel.root(count, expansion.time) @ normals[:count, own]
    causes = expansion.scope.lift([expansion.call("causes", draws=row) for row in units])
    causes[1:] -= expansion.call("causes", draws=np.zeros(end))
    return causes
