"""The grid from which a search starts. It need only be of about the right place and size."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._support.checks import Array
from .._tracing import Scope
from ..data.timeline import Timeline, spaced_rows
from ..errors import AccuracyWarning
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Density, Gaussian, Samples, moments_of
from ..paths.simulate import simulate
from .grid import Grid, spanning
from .refinement import fewest_cells
from .setting import has_interface
from .start import traced_density
from .zeros import DECADES, zeros_of

_PATHS, _MOST_POINTS, _LOOKS = 1000, 4e6, 17
_MARGIN = 0.45
"""Beyond the paths, as a share of their reach. A thousand reach 3.2 deviations, and the box then 4.6."""
_CELLS_A_DEVIATION, _MOST_FIRST_CELLS = 2.0, 60_000
_REACH, _MOST_WORK_OF_DRIFT, _MOST_HALVINGS = 5, 10, 60
"""A well's box in deviations, and the work of its drift over one, in units of the diffusion."""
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
    rows, equations = np.arange(len(timeline.times)), model.equations(timeline.shapes)
    if has_interface(equations, timeline):  # which no path can follow
        law = moments_of(start, "initial")
        drift, diffusion = equations.drift_and_diffusion(
            law.mean[None], time=timeline.knots[0], inputs=timeline.inputs[0]
        )
        reach = _REACH * np.sqrt((law.matrix() + 2 * timeline.span * diffusion[0]).diagonal()) + timeline.span * np.abs(
            drift[0]
        )
        return Extent(
            hull(law.mean + np.outer([-1, 1], reach)), np.full(model.dim, np.inf), law.mean[None], hull(law.mean[None])
        )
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
    found = Extent(ends, scale, x[:, spaced_rows(x.shape[1], _LOOKS)].reshape(-1, model.dim), kept)
    return _with_peaks(found, equations, timeline.inputs[-1], timeline.knots[-1])


def drawn_from(function: Callable[..., Any], *bounds: Array) -> Samples:
    """Scans every scale at once, on a lattice whose cells grow with their distance from zero."""
    count = round(_POINTS_SCANNED ** (1 / (dim := len(bounds[0]))))
    lower, upper = (np.arcsinh(np.clip(bound, -(10.0**DECADES), 10.0**DECADES) * 10.0**DECADES) for bound in bounds)
    faces = [np.sinh(np.linspace(low, high, count + 1)) / 10.0**DECADES for low, high in zip(lower, upper)]
    points = np.stack(np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in faces)), axis=-1).reshape(-1, dim)
    sizes = np.stack(np.meshgrid(*map(np.diff, faces)), axis=-1).reshape(-1, dim)
    values = traced_density(function, *bounds).evaluate("Density", state=points)[:, 0]
    masses = np.nan_to_num(values, posinf=0).clip(0) * sizes.prod(axis=1)
    is_far = (np.abs(points) > 10.0**DECADES / 10).any(axis=1)
    if not masses.sum() > 0 or masses[is_far].sum() > masses.sum() / 100:
        raise ValueError("initial has no mass that could be found, or it does not fall off. Give a Grid that holds it.")
    rng = np.random.default_rng(0)
    chosen = rng.choice(len(points), _PATHS, p=masses / masses.sum())
    return Samples(points[chosen] + sizes[chosen] * rng.uniform(-0.5, 0.5, (_PATHS, dim)))


def extent_of_wells(equations: Equations, inputs: Array) -> Extent:
    """Around the stable zeros of the drift, and the peaks of the fitness."""
    dim, (lower, upper) = equations.dim, equations.bounds
    x, slopes, is_stable = zeros_of(equations, equations.functions["drift"], inputs)
    if not len(x):
        origin = np.where(np.isfinite(lower), lower + 1, np.where(np.isfinite(upper), upper - 1, 0))
        middle = np.where(np.isfinite(upper - lower), np.nan_to_num(lower) / 2 + np.nan_to_num(upper) / 2, origin)
        found = Extent(
            middle[:, None] + [-1.0, 1.0], np.full(dim, np.inf), middle[None], np.tile([np.inf, -np.inf], (dim, 1))
        )
        return _with_peaks(found, equations, inputs)
    # With no stable zero, the density circles the nearest.
    kept = is_stable if is_stable.any() else np.abs(x).sum(axis=1).argmin(keepdims=True)
    x, slopes, unit = x[kept], slopes[kept], np.eye(dim)
    lyapunov = np.einsum("pij,kl->pikjl", slopes, unit) + np.einsum("ij,pkl->pikjl", unit, slopes)
    diffusion = np.nan_to_num(equations.drift_and_diffusion(x, inputs=inputs)[1])
    variances = np.linalg.pinv(lyapunov.reshape(len(x), dim**2, -1)) @ (2 * diffusion.reshape(len(x), -1, 1))
    deviations = np.sqrt(np.abs(variances[:, :: dim + 1, 0]))
    for k, _ in np.ndindex(dim, _MOST_HALVINGS):
        # A well that is flat at the bottom is far narrower than its slope there suggests.
        work = (
            np.abs(equations.evaluate("drift", state=x + deviations * unit[k], inputs=inputs)[:, k]) * deviations[:, k]
        )
        if (is_wide := (work > _MOST_WORK_OF_DRIFT * diffusion[:, k, k]) & (diffusion[:, k, k] > 0)).any():
            deviations[is_wide, k] /= 2
    ends = hull(np.vstack([x - _REACH * deviations, x + _REACH * deviations]))
    scale = np.where(deviations > 0, deviations, np.inf).min(axis=0)
    return _with_peaks(
        Extent(ends, scale, np.where(x == 0, deviations + (deviations == 0), x), hull(x)), equations, inputs
    )


def _with_peaks(extent: Extent, equations: Equations, inputs: Array, t: float = 0) -> Extent:
    """Selection may draw a population out of any tail, towards a peak that is as fit as where it lies."""
    if (fitness := equations.functions.get("fitness")) is None or fitness.is_opaque:
        return extent
    scope, partner = Scope(), np.median(extent.points, axis=0)
    arguments = scope.arguments(equations.functions["drift"])
    value = scope.call(fitness, **arguments | {"data": partner, "time": np.array([t])})
    x, _, is_peak = zeros_of(
        equations, scope.function(scope.jacobian(value, arguments["state"])[0], **arguments), inputs
    )
    heights = equations.evaluate("fitness", state=np.vstack([partner, x]), data=partner, time=t, inputs=inputs)[:, 0]
    x = x[is_peak & (heights[1:] >= heights[0])]
    if not len(x):
        return extent
    assert extent.kept is not None
    ends = hull(np.vstack([extent.ends.T, x]))
    ends += np.ptp(ends, axis=1, keepdims=True) * (ends != extent.ends) * [-0.25, 0.25]
    kept = np.column_stack([np.minimum(extent.kept[:, 0], x.min(axis=0)), np.maximum(extent.kept[:, 1], x.max(axis=0))])
    return extent._replace(ends=ends, kept=kept)
