"""Results, and the runs behind them. Quantiles and paths are found when they are asked for, by running again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.executor import Progress
from ..data.timeline import Timeline
from ..errors import warn_of
from ..model.starts import Density, Gaussian, Samples
from ..results.base import keeps_cov
from ..results.estimates import Forecast, Posterior
from .batch import Batch, Request
from .default import Run, settled_choice
from .ending import Ending
from .method import Method
from .schedule import Schedule

_CHECKED_SERIES = 4


@dataclass
class _Outputs:
    """The outputs at a result's means, evaluated only if they are asked for."""

    function: Any
    params: Array
    inputs: Array
    errors: list[str]
    """The causes that are terms of the observation noise."""
    logs: Mapping[str, bool]

    def __call__(self, result: Posterior) -> Array:
        leading = result.mean.shape[:-1]
        groups = {"state": [result.mean], "time": [result.t[:, None]], "inputs": [self.inputs]}
        groups["signals"] = [cause.mean * (name not in self.errors) for name, cause in result.causes.items()]
        groups["signals"] += [
            np.log(each.mean) if self.logs[name] else each.mean for name, each in result.learned.items()
        ]
        rows = {
            group: [
                np.broadcast_to(part, leading + part.shape[-1:]).reshape(math.prod(leading), -1)
                for part in parts
                if part.size
            ]
            for group, parts in groups.items()
        }
        return self.function(params=self.params, **rows).reshape(*leading, -1)


@dataclass
class Source:
    """One batch, or for a forecast of many series a batch each. `stream` is where a lone series ended."""

    batches: list[Batch]
    is_stacked: bool = False
    stream: Any = None
    is_default: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stream": None}

    def quantiles(self, result: Any, levels: Array) -> Array:
        problem = self.batches[0].problem
        if hasattr(method := self.batches[0].method, "quantiles"):
            return method.quantiles(result, levels)
        if method.has_normal_beliefs:
            widths = np.array([NormalDist().inv_cdf(level) for level in levels]).reshape(-1, *[1] * result.mean.ndim)
            return np.clip(result.mean + widths * np.where(widths == 0, 0, result.std), *problem.model.bounds)
        found = self._again({"quantiles": (len(levels), problem.shown)}, Request(levels=tuple(levels)))
        return np.moveaxis(found[..., : problem.model.dim], -2, 0).copy()

    def paths(self, count: int, seed: int, is_forecast: bool) -> Array:
        problem = self.batches[0].problem
        if not is_forecast and (not problem.smoothing or problem.lag is not None):
            raise ValueError("Joint paths need all the rows. Call sample on the result of dw.smooth, with no lag.")
        found = self._again({"draws": (count, problem.model.dim)}, Request(draws=count, seed=seed))
        return np.moveaxis(found, -2, -3).copy()

    def _again(self, kept: dict[str, Any], request: Request) -> Array:
        found = []
        for series, batch in enumerate(self.batches):
            problem = replace(batch.problem, smoothing=True) if request.draws else batch.problem
            run = replace(batch, problem=problem, kept=kept).run(
                request=request._replace(series=series + batch.first_series)
            )
            found.append(run.arrays[next(iter(kept))])
        return np.stack(found) if self.is_stacked else found[0]

    def endings(self) -> list[Ending]:
        (batch,) = self.batches
        problem = batch.problem.bare()
        if self.stream is not None:
            return [Ending(problem, batch.method, self.stream)]
        problem.smoothing, problem.lag = False, None
        plain = replace(batch, problem=replace(batch.problem, smoothing=False, lag=None), kept={}, many=False)
        return [Ending(problem, batch.method, plain.part(range(k, k + 1)).run().stream) for k in range(len(batch.y))]

    def only_ending(self) -> Ending:
        if self.is_stacked or self.batches[0].many:
            raise ValueError("This result cannot be a start: it holds many series. Filter one, or use its forecast.")
        return self.endings()[0]

    def as_start(self) -> Gaussian | Samples | Density:
        ending = self.only_ending()
        if ending.problem.equations.kernels:
            raise ValueError(
                "This result holds the hidden states of coloured noise or causes, which only a filter can start from. "
                "For paths, use result.forecast(times).sample(count)."
            )
        return ending.belief()

    def forecast(self, result: Posterior, times: Any, inputs: Mapping[str, Any] | None) -> Forecast:
        batch = self.batches[0]
        timeline, now = batch.timeline, batch.timeline.knots.item(-1)
        schedule = Schedule(batch.problem.model, timeline.clock, batch.problem.t0, timeline.inputs_at(-1), now)
        ahead = schedule.ahead(now, times, inputs)
        labels = {name: values for name, values in result.coords_of.items() if name != "time"}
        return forecast(self.endings(), ahead, "cov" in batch.kept, batch.threads, self.is_default, batch.many, labels)


def _fields(batch: Batch, run: Run, labels: Mapping[str, Any], many: bool) -> dict[str, Any]:
    """Those of `Beliefs`, but for its source."""
    problem, arrays = batch.problem, run.arrays
    return {
        "t": batch.timeline.times,
        **problem.beliefs(arrays),
        "method": settled_choice(run.method),
        "extras": run.method.extras(problem, arrays["extras"]) if "extras" in arrays else {},
        "coords_of": {"time": batch.timeline.labels, "state": problem.model.names, **labels},
        "leading": ("series",) * many,
    }


def posterior(batch: Batch, full_cov: bool, executor: Any, progress: Progress) -> tuple[Posterior, list[str]]:
    """With its warnings."""
    problem, is_default = batch.problem, batch.is_default
    batch.kept, batch.y = problem.row_shapes(keeps_cov(full_cov, problem.model.dim)), batch.y.copy()
    run = batch.chosen_run(executor, progress)
    totals = np.add.reduce(run.arrays["log_density"], -1)
    equations, errors = problem.equations, [name for name, to in problem.model.added.items() if to == "observe"]
    outputs = _Outputs(
        equations.functions["observe"], equations.params, batch.timeline.saved_inputs, errors, equations.learned
    )
    result = Posterior(
        **_fields(batch, run, batch.labels, batch.many),
        y=batch.y if batch.many else batch.y[0],
        innovation_var=run.arrays.get("predicted_var"),
        log_density=run.arrays["log_density"],
        log_likelihood=totals if batch.many else float(totals),
        _source=Source([batch], False, None if batch.many else run.stream, is_default),
        _periods=problem.equations.periods,
        _outputs_at=outputs if problem.has_outputs else None,
    )
    return result, [*run.method.warnings(problem), run.warning or _second_opinion(batch, run)]


def _second_opinion(batch: Batch, run: Run) -> str:
    """On the first few series."""

    def arrays_by(method: Method) -> dict[str, Array]:
        return replace(batch.part(range(_CHECKED_SERIES)), method=method).run().arrays

    own = {name: values[:_CHECKED_SERIES] for name, values in run.arrays.items()} if batch.many else run.arrays
    return run.method.second_opinion(batch.problem, own, arrays_by) if batch.origin is None else ""


def forecast(
    endings: list[Ending],
    timeline: Timeline,
    with_cov: bool,
    threads: int,
    is_default: bool,
    many: bool = False,
    labels: Mapping[str, Any] | None = None,
) -> Forecast:
    """Filters rows that are all missing."""
    before = endings[0].problem
    if timeline.shapes != before.known:
        raise ValueError(
            f"The inputs have the shapes {timeline.shapes}, but began as {before.known}. Keep them the same."
        )
    problem = replace(before, t0=timeline.knots.item(0), timeline=timeline, smoothing=False, lag=None)
    kept = problem.row_shapes(with_cov) | ({"predicted_cov": (problem.outputs,) * 2} if problem.has_outputs else {})
    rows = np.full((1, len(timeline.times), problem.outputs), np.nan)
    batches = [
        Batch(problem, timeline, ending.method, rows, False, {}, threads, kept, ending, True, is_default)
        for ending in endings
    ]
    runs = [batch.chosen_run() for batch in batches]
    warn_of(run.warning for run in runs)
    run = runs[0]
    if many:
        # Each series may have been taken over by another method.
        names = run.arrays.keys() - {"extras"} if len({type(run.method) for run in runs}) > 1 else run.arrays
        run = run._replace(arrays={name: np.stack([each.arrays[name] for each in runs]) for name in names})
    return Forecast(
        **_fields(batches[0], run, labels or {}, many),
        predicted_cov=run.arrays.get("predicted_cov"),
        _source=Source(batches, many),
    )
