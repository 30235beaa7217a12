"""The grid from which a search starts. It need only be of about the right place and size."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._support.checks import Array
from ..data.timeline import Timeline, spaced_rows
from ..errors import AccuracyWarning
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Density, Gaussian, Samples
from ..paths.simulate import simulate
from .grid import Grid, spanning
from .refinement import fewest_cells
from .start import traced_density

_PATHS, _MOST_POINTS, _LOOKS = 1000, 4e6, 17
_MARGIN = 0.45
"""Beyond the paths, as a share of their reach. A thousand reach 3.2 deviations, and the box then 4.6."""
_CELLS_A_DEVIATION, _MOST_FIRST_CELLS = 2.0, 60_000
_ROOTS_TRIED, _NEWTON_STEPS, _DECADES = 240, 60, 6
_POINTS_SCANNED = 300_000


class Extent(NamedTuple):
    """Where a density is thought to lie.

    Attributes:
        ends: Shape `(dim, 2)`.
        scale: The width of its narrowest feature along each axis. Infinite if that is not known.
        points: Some states that it visits.
        kept: If the ends may be far too wide, what they must hold all the same.
    """

    ends: Array
    scale: Array
    points: Array
    kept: Array | None = None


def hull(points: Array) -> Array:
    return np.column_stack([points.min(axis=0), points.max(axis=0)])


def joined(extents: list[Extent]) -> Extent:
    ends, scales, points, kept = zip(*extents)
    held = None if kept[0] is None else np.column_stack([np.min(kept, axis=0)[:, 0], np.max(kept, axis=0)[:, 1]])
    return Extent(hull(np.hstack(ends).T), np.min(scales, axis=0), np.vstack(points), held)


def first_grid(asked: Grid, extent: Extent, equations: list[Equations], timeline: Timeline) -> tuple[Grid, Grid, Array]:
    """A grid to start from, the least that would resolve the density, and how far each open wall may move."""
    given = asked.ends
    natural = np.array([_natural_bounds(each, extent, timeline) for each in equations])
    bounds = np.column_stack([natural[..., 0].min(axis=0), natural[..., 1].max(axis=0)])
    limits, ends = np.where(np.isfinite(given), given, bounds), extent.ends.copy()
    size = np.abs(ends).max(axis=1, keepdims=True)
    ends += (np.ptp(ends, axis=1, keepdims=True) <= 1e-12 * size) * np.where(size, size / 8, 1) * [-1, 1]
    width = np.ptp(ends, axis=1, keepdims=True)
    is_near = np.isfinite(given) | ((limits - ends) * [-1, 1] < width / 2)
    ends = np.where(is_near, limits, ends)
    ends = np.where(is_near | (ends[:, :1] < ends[:, 1:]), ends, ends[:, ::-1] + width * [-1, 1])
    walls = [
        tuple("reflecting" if new else old for old, new in zip(*row))
        for row in zip(asked.walls, is_near & np.isinf(given))
    ]
    least = np.minimum(np.ptp(ends, axis=1) / extent.scale, 1e12)
    shape = np.maximum(_CELLS_A_DEVIATION * least, fewest := fewest_cells(asked.dim))
    shape = np.maximum(shape * min(_MOST_FIRST_CELLS / shape.prod(), 1) ** (1 / asked.dim), fewest)
    return spanning(ends, np.ceil(shape), walls), spanning(ends, np.ceil(np.maximum(least, 4)), walls), limits


def _natural_bounds(equations: Equations, extent: Extent, timeline: Timeline) -> Array:
    """The model's own, or 0 and 1 where it cannot pass those: it is undefined beyond, or nothing carries it over."""
    bounds, points = np.column_stack(equations.bounds), extent.points[spaced_rows(len(extent.points), 60)]
    knots = np.resize(spaced_rows(len(timeline.knots), 7), len(points))
    known = {"time": timeline.knots[knots, None], "inputs": timeline.inputs[knots]}
    usual = equations.drift_and_diffusion(points, **known)[1].diagonal(axis1=1, axis2=2)
    for k, side, level in ((k, side, level) for k in range(equations.dim) for side, level in ((0, 0), (1, 1), (1, 0))):
        inward = 1 - 2 * side
        depth = inward * (extent.points[:, k] - level)
        if inward * (level - bounds[k, side]) <= 0 or not depth.min() > -0.01 * depth.max():
            continue
        at, beyond = (
            np.where(np.arange(equations.dim) == k, level - inward * gap, points) for gap in (0, 1e-3 * depth.max())
        )
        drift, diffusion = equations.drift_and_diffusion(at, **known)
        is_held = inward * drift[:, k] >= 0 if usual[:, k].any() else drift[:, k] == 0
        is_undefined = np.isnan(equations.drift_and_diffusion(beyond, **known)[0][:, k]).all()
        moves = usual[:, k].any() or equations.drift_and_diffusion(points, **known)[0][:, k].any()
        if is_undefined or (moves and is_held.all() and not diffusion[:, k, k].any()):
            bounds[k, side] = level
    return bounds


def extent_of_paths(
    model: Model, start: Gaussian | Samples | Density, timeline: Timeline, is_judged: Any, call: Mapping[str, Any]
) -> Extent:
    """`call` holds the user's times, inputs and unit of time."""
    start = drawn_from(start.values, *model.bounds) if isinstance(start, Density) else start  # type: ignore[arg-type]
    rows = np.arange(len(timeline.times))
    if not (timeline.shapes or model.jumps.described()):
        # The density may stray between the saved times.
        saved = timeline.times[rows := np.union1d(spaced_rows(len(rows), _LOOKS), rows[:2])]
        times = np.union1d(saved, np.linspace(saved[0], saved[-1], _LOOKS))
        call, is_judged, rows = {"times": times}, is_judged[rows], times.searchsorted(saved)
    paths = int(np.clip(_MOST_POINTS / len(call["times"]), 100, _PATHS))
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        run = simulate(model, start, **call, paths=paths, seed=0, tol=0.05, threads=1, progress=False)
    assert run.x is not None and run.failed is not None
    x = run.x[~run.failed]
    low, lower, middle, upper, high = np.sort(x, axis=0)[(np.array([0, 0.25, 0.5, 0.75, 1]) * (len(x) - 1)).astype(int)]
    ends = np.column_stack(
        [(low - _MARGIN * (middle - low)).min(axis=0), (high + _MARGIN * (high - middle)).max(axis=0)]
    )
    if isinstance(start, Gaussian):  # an event may move it at once
        ends = np.column_stack([np.minimum(ends[:, 0], start.mean), np.maximum(ends[:, 1], start.mean)])
    scale = np.full(model.dim, np.inf)
    for row in rows[is_judged][spaced_rows(is_judged.sum(), _LOOKS)]:
        # The spread of each state given the others, which a heavy tail does not inflate.
        deviations = x[:, row].std(axis=0)
        varies = deviations > 1e-9 * np.ptp(ends, axis=1)
        scaled = (x[:, row] - x[:, row].mean(axis=0))[:, varies] / deviations[varies]
        shares = np.linalg.inv(scaled.T @ scaled / len(x) + 1e-8 * np.eye(varies.sum())).diagonal() ** -0.5
        robust = np.clip((upper - lower)[row] / 1.35, deviations / 100, deviations)
        scale[varies] = np.minimum(scale[varies], shares * robust[varies])
    # Paths know nothing of selection, which may hold the density in.
    kept = hull(x[:, 0]) if model.part("fitness") else None
    return Extent(ends, scale, x[:, spaced_rows(x.shape[1], _LOOKS)].reshape(-1, model.dim), kept)


def drawn_from(function: Callable[..., Any], *bounds: Array) -> Samples:
    """Scans every scale at once, on a lattice whose cells grow with their distance from zero."""
    count = round(_POINTS_SCANNED ** (1 / (dim := len(bounds[0]))))
    lower, upper = (np.arcsinh(np.clip(bound, -(10.0**_DECADES), 10.0**_DECADES) * 10.0**_DECADES) for bound in bounds)
    faces = [np.sinh(np.linspace(low, high, count + 1)) / 10.0**_DECADES for low, high in zip(lower, upper)]
    points = np.stack(np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in faces)), axis=-1).reshape(-1, dim)
    sizes = np.stack(np.meshgrid(*map(np.diff, faces)), axis=-1).reshape(-1, dim)
    values = traced_density(function, *bounds).evaluate("Density", state=points)[:, 0]
    masses = np.nan_to_num(values, posinf=0).clip(0) * sizes.prod(axis=1)
    is_far = (np.abs(points) > 10.0**_DECADES / 10).any(axis=1)
    if not masses.sum() > 0 or masses[is_far].sum() > masses.sum() / 100:
        raise ValueError("initial has no mass that could be found, or it does not fall off. Give a Grid that holds it.")
    rng = np.random.default_rng(0)
    chosen = rng.choice(len(points), _PATHS, p=masses / masses.sum())
    return Samples(points[chosen] + sizes[chosen] * rng.uniform(-0.5, 0.5, (_PATHS, dim)))


def extent_of_wells(equations: Equations, inputs: Array) -> Extent:
    """Around the stable zeros of the drift, which Newton's method seeks from starts of every size."""
    dim, (lower, upper) = equations.dim, equations.bounds
    rng = np.random.default_rng(0)
    x = 10.0 ** rng.uniform(-_DECADES, _DECADES, (_ROOTS_TRIED, 1)) * rng.standard_normal((_ROOTS_TRIED, dim))
    origin = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0))
    x = np.where(np.isfinite(upper - lower), origin + np.nan_to_num(upper - lower) * rng.random(x.shape), x)
    x = np.where(x < lower, origin + np.abs(x), np.where(x > upper, origin - np.abs(x), x))
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            drift, slopes = (
                equations.evaluate("drift", state=x, inputs=inputs),
                equations.jacobian("drift", "state", len(x), state=x, inputs=inputs),
            )
            is_sound = (
                np.isfinite(drift).all(axis=1)
                & (np.abs(np.linalg.det(slopes)) > 1e-300)
                & np.isfinite(slopes).all(axis=(1, 2))
            )
            x, slopes = x[is_sound], slopes[is_sound]
            steps = np.linalg.solve(slopes, drift[is_sound, :, None])[..., 0]
            is_root = (np.abs(steps) <= 1e-9 * np.abs(x) + 1e-15).all(axis=1)
            if is_root.all():
                break
            x = x - steps * ~is_root[:, None]
    is_root &= ((lower <= x) & (x <= upper)).all(axis=1)
    is_stable = is_root & (np.linalg.eigvals(slopes).real < 0).all(axis=1)
    if not is_root.any():
        middle = np.where(
            np.isfinite(upper - lower),
            origin + np.nan_to_num(upper - lower) / 2,
            origin + np.isfinite(lower) - np.isfinite(upper),
        )
        return Extent(
            middle[:, None] + [-1.0, 1.0], np.full(dim, np.inf), middle[None], np.tile([np.inf, -np.inf], (dim, 1))
        )
    # With no stable zero, the density circles the nearest.
    kept = is_stable if is_stable.any() else np.where(is_root, np.abs(x).sum(axis=1), np.inf).argmin(keepdims=True)
    x, slopes, unit = x[kept], slopes[kept], np.eye(dim)
    lyapunov = (np.einsum("pij,kl->pikjl", slopes, unit) + np.einsum("ij,pkl->pikjl", unit, slopes)).reshape(
        len(x), dim**2, -1
    )
    diffusion = np.nan_to_num(equations.drift_and_diffusion(x, inputs=inputs)[1]).reshape(len(x), -1, 1)
    deviations = np.sqrt(np.abs(np.linalg.pinv(lyapunov) @ (2 * diffusion))[:, :: dim + 1, 0])
    ends = np.column_stack([(x - 5 * deviations).min(axis=0), (x + 5 * deviations).max(axis=0)])
    return Extent(
        ends,
        np.where(deviations > 0, deviations, np.inf).min(axis=0),
        np.where(x == 0, deviations + (deviations == 0), x),
        hull(x),
    )
