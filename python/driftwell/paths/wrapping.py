"""Turns what the jobs return into `Paths`, and says what went wrong in them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._support import checks
from ..errors import NumericalError
from ..results.paths import Paths
from .job import Job, Outcome
from .replay import Replay
from .sweeps import sweep_axis


def breakdowns(outcome: Outcome, whole: Job) -> Iterator[str]:
    total = len(whole.paths) * len(whole.values)
    remedy = "The model may explode or leave its domain, or the step may be too large: try a smaller dt, or bounds."
    if whole.model.jumps.described():
        remedy += " Or look for an infinite rate, or a draw with invalid arguments such as a binomial of 2.5 trials."
    failures, first = outcome.tally[:2]
    if failures == total:
        raise NumericalError(f"At t = {first:.6g}, the state was no longer finite; no path survived. {remedy}")
    if failures:
        yield (
            f"{failures:,} of {total:,} paths failed, the first by t = {first:.6g}. "
            f"They are flagged in `failed` and left out of the moments. {remedy}"
        )
    elif "y" in outcome.arrays and not _is_observed(outcome.arrays["y"], whole):
        yield "Some observations are not finite. Check the domain of observe."
    if outcome.moments and not all(np.isfinite(scatter).all() for count, _, scatter in outcome.moments if count):
        yield "The states grew so large that their variance overflowed. Try a smaller dt, or other units."


def _is_observed(y: Any, job: Job) -> bool:
    """Whether all are finite, but for continuous ones at a row that ends no interval, which are NaN by design."""
    times = job.timeline.times
    return checks.is_finite(
        y.sum(axis=(0, 1, 3))[np.diff(times, prepend=times[0]) > 0] if job.equations.obs_white else y
    )


def _split_tangents(arrays: dict[str, Any], streamed: Any, job: Job, pick: Any) -> tuple[dict[str, Any], Any]:
    """Takes them out of the paths, or out of the moments, which it returns."""
    dim = job.model.dim
    if streamed:
        (mean, scatter), own = streamed, (..., *[slice(dim)] * (1 + job.full_cov))
        return job.tangents.named(job.directions, mean[..., dim:]), (mean[..., :dim].copy(), scatter[own].copy())
    whole, arrays["x"] = arrays["x"], arrays["x"][..., :dim].copy()
    return job.tangents.named(job.directions, whole[pick][..., dim:]), None


def wrapped(outcome: Outcome, jobs: list[Job], swept: dict[str, Any]) -> Paths:
    job = jobs[0]
    bias, bias_error = (job.bias and max(each.bias for each in jobs if each.bias)) or (None, None)
    pick = slice(None) if swept else 0
    streamed = None
    if outcome.moments:
        count, mean, scatter = (np.array(part) for part in zip(*outcome.moments))
        mean[count == 0] = scatter[count == 0] = np.nan
        scatter /= np.maximum(count - 1, 1)[:, None, None]
        streamed = mean[pick], scatter.reshape(mean.shape + mean.shape[-1:] * job.full_cov)[pick]
    sensitivity: dict[str, Any] = {}
    if job.tangents:
        sensitivity, streamed = _split_tangents(outcome.arrays, streamed, job, pick)
    coords = {"time": job.timeline.labels, "state": job.model.names}
    leading = sweep_axis(swept) if swept else {}
    counted = outcome.arrays.pop("counts", None)
    has_events = job.model.jumps.count_of_events and job.keep == "paths"
    arrays, causes = {name: array[pick] for name, array in outcome.arrays.items()}, {}
    if "y" in arrays and job.equations.causes:
        sizes = np.cumsum([job.equations.functions["observe"].results, *map(math.prod, job.equations.causes.values())])
        seen, *drawn = np.split(arrays.pop("y"), sizes[:-1], axis=-1)
        arrays |= {"y": seen} if seen.size else {}
        causes = {
            name: v.reshape(v.shape[:-1] + shape) for (name, shape), v in zip(job.equations.causes.items(), drawn)
        }
    return Paths(
        t=job.timeline.times,
        **arrays,
        causes=causes,
        sensitivity=sensitivity,
        failures=outcome.tally.failures,
        seed=job.seed,
        method=job.method or ("rodas4" if outcome.tally.implicit_steps else "dop853"),
        steps=outcome.tally.steps / (job.total * (len(next(iter(swept.values()))) if swept else 1)),
        dt=job.dt,
        bias=bias,
        bias_error=bias_error,
        _full_cov=job.full_cov,
        _streamed=streamed,
        _replay=Replay(jobs, bool(swept), counted) if has_events else None,
        coords_of=coords | leading,
        leading=tuple(leading),
    )
