"""Estimates with their intervals, over the data and the truth, and the checks of a filter's innovations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array, deviations
from . import canvas
from .view import MOST_PANELS, View

_MOST_LAGS, _MOST_OUTPUTS = 40, 4


@dataclass
class Trace:
    """What one panel shows."""

    name: str
    mean: Array | None
    std: Array | None = None
    truth: Array | None = None
    data: Array | None = None
    edges: Array | None = None
    """Of the interval, `(2, times)`, if the belief's own quantiles are known."""

    def interval(self, width: float) -> Any:
        assert self.mean is not None and self.std is not None
        return self.mean + np.outer([-width, width], self.std) if self.edges is None else self.edges


def _column(values: Array | None, k: int) -> Any:
    return None if values is None else values[:, k]


def _output_spread(view: View) -> Array | None:
    """The deviation of the noise-free outputs by cubature, or for a forecast that of a future row."""
    result = view.result
    if view["predicted_cov"] is not None:
        return np.sqrt(np.diagonal(view["predicted_cov"], axis1=1, axis2=2))
    if (
        view["cov"] is None or view["fitted"] is None or result.causes or result.learned
    ):  # the causes' covariance is not kept
        return None
    scale = np.where(view["std"] > 0, view["std"], 1.0)[..., None]
    sizes, directions = np.linalg.eigh(view["cov"] / scale / scale.mT)
    offsets = scale * directions * np.sqrt(np.maximum(sizes, 0) * sizes.shape[-1])[:, None]
    points = [view["mean"] + sign * offset for offset in np.moveaxis(offsets, -1, 0) for sign in (1, -1)]
    with np.errstate(invalid="ignore"):
        return np.std([result._outputs_at(replace(result, mean=point, y=view["y"])) for point in points], axis=0)


def _cause_traces(view: View, truths: Mapping[str, Any]) -> Iterator[Trace]:
    causes = getattr(view.result, "causes", {})
    for name in truths:
        checks.one_of(name, "A key of true_causes", causes)
    for name, cause in causes.items():
        mean, std = view.pick(cause.mean), view.pick(cause.std)
        truth = view.aligned(truths.get(name), f"true_causes[{name!r}]", mean)
        for k in range(min(mean.shape[1], MOST_PANELS)):
            label = canvas.literal(name if mean.shape[1] == 1 else f"{name}[{k}]")
            yield Trace(label, mean[:, k], std[:, k], _column(truth, k))


def _traces(view: View, truth: Any, true_causes: Any, states: Any, outputs: Any, level: float) -> list[Trace]:
    mean, data = view["mean"], view["y"]
    true = view.aligned(truth, "truth", mean)
    everything = states is None and outputs is None
    shown = view.chosen("state", mean.shape[1], states if everything or states is not None else [])
    traces = {k: Trace(name, mean[:, k], view["std"][:, k], _column(true, k)) for k, name in shown.items()}
    if traces and hasattr(view.result, "_source"):
        edges = np.stack([view.pick(edge) for edge in view.result.quantile([(1 - level) / 2, (1 + level) / 2])])
        for k, trace in traces.items():
            trace.edges = edges[..., k]
    fitted = view["predicted" if data is None else "fitted"]
    seen, own_panels = data if fitted is None else fitted, []
    if seen is not None:
        for k, name in view.chosen("output", seen.shape[1], outputs, most=seen.shape[1]).items():
            # An output that is a state itself shares that state's panel.
            same = [] if fitted is None or data is None else np.flatnonzero((fitted[:, k] == mean.T).all(1)).tolist()
            if twin := next((traces[j] for j in same if j in traces and traces[j].data is None), None):
                twin.data = data[:, k]
            elif outputs is not None or (everything and shown.keys() >= set(same)):
                own_panels.append((k, name, view["std"][:, same[0]] if same else None))
    own_panels = own_panels[: _MOST_OUTPUTS if outputs is None else None]
    spread = _output_spread(view) if any(std is None for *_, std in own_panels) else None
    above = [
        Trace(name, _column(fitted, k), _column(spread, k) if std is None else std, data=_column(data, k))
        for k, name, std in own_panels
    ]
    return [*above, *traces.values(), *(_cause_traces(view, true_causes or {}) if everything or true_causes else ())]


def estimate(
    result: Any,
    ax: Any,
    *,
    truth: Any = None,
    true_causes: Mapping[str, Any] | None = None,
    states: Any = None,
    outputs: Any = None,
    level: float = 0.9,
    index: int = 0,
    label: str | None = None,
    **style: Any,
) -> Any:
    (view,), width = View.each(result, index), deviations(level)
    checks.instance_of(true_causes, "true_causes", Mapping, type(None))
    traces = _traces(view, truth, true_causes, states, outputs, level)
    axes, times = canvas.panels(ax, len(traces)), view.times
    shared = len(set(axes)) < len(axes)
    word = "mean" if not hasattr(result, "predicted") else "forecast" if view["y"] is None else "estimate"
    for panel, trace in zip(axes, traces):
        if trace.data is not None:
            canvas.dots(panel, times, trace.data, label="data")
        if trace.mean is not None:
            name = word if label is None else canvas.literal(label)
            name = name if not shared else trace.name if label is None else f"{name}: {trace.name}"
            colour = canvas.line(panel, times, trace.mean, label=name, **{"linewidth": 1.2} | style)
            if trace.std is not None:
                low, high = trace.interval(width)
                canvas.band(panel, times, low, high, colour, canvas.interval_label(level))
        if trace.truth is not None:
            canvas.line(panel, times, trace.truth, label="truth", **canvas.TRUTH)
        if ax is None:
            _look_past_vague_prior(panel, trace, width)
        if not panel.get_ylabel():
            panel.set_ylabel("value" if shared else trace.name)
    return canvas.finished(axes, view.time_label, view.title)


def derivative(result: Any, ax: Any, *, order: int = 0, states: Any = None, level: float = 0.9, **style: Any) -> Any:
    """One order of motion of a density over generalised states."""
    order = checks.whole_number(order, "order", 0, result.mean.shape[1] - 1)
    names = [name + "'" * order for name in View(result).names("state", result.mean.shape[-1])]
    moments = {"mean": result.mean[:, order], "std": result.std[:, order]}
    flat = SimpleNamespace(t=result.t, **moments, leading=(), coords_of=result.coords_of | {"state": names})
    return estimate(flat, ax, states=list(View(result).chosen("state", len(names), states)), level=level, **style)


def _look_past_vague_prior(ax: Any, trace: Trace, width: float) -> None:
    """The first few intervals may be a thousand times wider than the rest, which would flatten the picture."""
    if trace.mean is None or trace.std is None or not np.isfinite(trace.mean + trace.std).all():
        return
    edges = trace.interval(width)
    settled = edges[:, len(trace.mean) // 10 :].ravel()
    shown = np.concatenate([values for values in (settled, trace.mean, trace.truth, trace.data) if values is not None])
    least, most = np.nanmin(shown), np.nanmax(shown)
    if np.ptp(edges) > 2 * (most - least) > 0:
        ax.set_ylim(least - 0.2 * (most - least), most + 0.2 * (most - least), auto=None)


def autocorrelation(values: Array, lags: int) -> Array:
    """At lags 1 to `lags`, about zero, from the pairs in which neither is missing."""
    seen = np.isfinite(values)
    filled = np.where(seen, values, 0.0)
    pairs = np.array([np.count_nonzero(seen[k:] & seen[: len(seen) - k]) for k in range(lags + 1)])
    sums = np.array([filled[k:] @ filled[: len(seen) - k] for k in range(lags + 1)])
    with np.errstate(invalid="ignore", divide="ignore"):
        return (sums / pairs)[1:] / (sums[0] / pairs[0])


def innovations(result: Any, ax: Any, *, outputs: Any = None, level: float = 0.9, index: int = 0) -> Any:
    """For a right model, standardised innovations are independent standard normals. One `ax` gets the first panel."""
    (view,), width = View.each(result, index), deviations(level)
    if view["innovations"] is None:
        raise ValueError("A model with a log_likelihood has no innovations. Plot the result's log_density instead.")
    with np.errstate(invalid="ignore", divide="ignore"):
        scores = view["innovations"] / np.sqrt(view["innovation_var"])
    chosen = view.chosen("output", scores.shape[1], outputs)
    axes = canvas.panels(ax, 3, "squares")
    course, spread, memory = axes
    lags = min(_MOST_LAGS, len(scores) // 4)
    for number, (k, name) in enumerate(chosen.items()):
        canvas.dots(course, view.times, scores[:, k], color=f"C{number}", label=name)
        if spread is not course and (finite := scores[np.isfinite(scores[:, k]), k]).size:
            bins = int(np.clip(np.sqrt(finite.size), 5, 50))
            spread.hist(finite, bins, density=True, histtype="step", color=f"C{number}")
            memory.plot(np.arange(1, lags + 1), autocorrelation(scores[:, k], lags), ".-", color=f"C{number}")
    course.axhspan(-width, width, color="0.5", alpha=0.2, linewidth=0, label=canvas.interval_label(level))
    course.set(xlabel=view.time_label, ylabel="standardised innovation")
    if spread is not course:
        z = np.linspace(-4, 4, 161)
        spread.plot(z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi), **canvas.TRUTH)
        spread.set(xlabel="standardised innovation", ylabel="density (dashed: standard normal)")
        chance = width / np.sqrt(max(np.isfinite(scores[:, list(chosen)]).sum(axis=0).min(), 1))
        memory.axhspan(-chance, chance, color="0.5", alpha=0.2, linewidth=0)
        memory.set(xlabel="lag, in rows", ylabel="autocorrelation")
    return canvas.finished(axes, title=view.title)
