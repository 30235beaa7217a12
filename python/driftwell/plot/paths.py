"""Ensembles over time and in the phase plane, their stopping times, and the paths of generalised coordinates."""

from typing import Any

import numpy as np
from matplotlib import colormaps

from .._support import checks
from .._support.checks import Array, deviations
from . import canvas
from .view import View

_MOST_NAMED_VALUES = 8
_FEWEST_FOR_QUANTILES = 20


def _colours(views: list[View]) -> list[dict[str, Any]]:
    """A style for each swept value. Many values share a colour scale, with a few of them in the legend."""
    if len(views) == 1:
        return [{}]
    named = np.linspace(0, len(views) - 1, _MOST_NAMED_VALUES).round()
    shades = colormaps["viridis"](np.linspace(0, 0.9, len(views)))
    return [{"color": shades[k], "label": view.title if k in named else None} for k, view in enumerate(views)]


def _survivors(view: View) -> Array | None:
    return None if view["x"] is None else view["x"][~view["failed"]] if view["failed"].any() else view["x"]


def ensemble(
    result: Any,
    ax: Any,
    *,
    states: Any = None,
    paths: int | None = None,
    level: float = 0.9,
    index: int | None = None,
    **style: Any,
) -> Any:
    """The band holds `level` of the stored paths, or with only moments or few paths, that of a normal distribution."""
    views, width = View.each(result, index), deviations(level)
    chosen = views[0].chosen("state", result.mean.shape[-1], states)
    count = (8 if len(views) == 1 else 0) if paths is None else canvas.path_count(paths, 0)
    axes, times = canvas.panels(ax, len(chosen)), views[0].times
    shared = len(set(axes)) < len(axes)
    for view, look in zip(views, _colours(views)):
        x = _survivors(view)
        for number, (panel, (k, name)) in enumerate(zip(axes, chosen.items())):
            mean, std, alone = view["mean"][:, k], view["std"][:, k], x is not None and len(x) == 1
            dashes = {"linestyle": ("-", "--", ":", "-.")[number % 4]} if shared and look else {}
            label = name if shared else "path" if alone else "mean"
            named = {"label": f"{name}, {look['label']}"} if dashes and look["label"] else {}
            colour = canvas.line(panel, times, mean, **{"label": label} | look | dashes | named | style)
            panel.set_ylabel("value" if shared else name)
            if alone or len(views) > _MOST_NAMED_VALUES:
                continue
            if x is not None and len(x) >= _FEWEST_FOR_QUANTILES:
                low, high = np.quantile(x[..., k], [(1 - level) / 2, (1 + level) / 2], axis=0)
            else:
                low, high = mean - width * std, mean + width * std
            canvas.band(panel, times, low, high, colour, None if look else canvas.interval_label(level))
            if x is not None and count and len(x):
                panel.plot(times, x[:count, :, k].T, color=colour, linewidth=0.5, alpha=0.5)
    return canvas.finished(axes, views[0].time_label, views[0].title if len(views) == 1 else "")


def phase(
    result: Any,
    ax: Any,
    *,
    states: Any = None,
    truth: Any = None,
    paths: int = 8,
    index: int | None = None,
    **style: Any,
) -> Any:
    """One state against another: some paths if there are any, or else the mean. A dot marks each start."""
    views, count = View.each(result, index), canvas.path_count(paths)
    curves = [view["mean"] if view["x"] is None else view["x"] for view in views]
    curves = [curve.reshape(-1, *curve.shape[-2:])[:count] for curve in curves]
    (across, xlabel), (up, ylabel) = views[0].pair(curves[0].shape[-1], states).items()
    truths = [view.aligned(truth, "truth", curves[0][0]) for view in views]
    (panel,) = canvas.panels(ax, 1, "squares")
    for group, true, look in zip(curves, truths, _colours(views)):
        for curve in group:
            settings = {"linewidth": 0.8, "label": None if true is None else "estimate"} | look | style
            colour = canvas.line(panel, curve[:, across], curve[:, up], **settings)
            panel.plot(curve[0, across], curve[0, up], "o", color=colour, markersize=4)
        if true is not None:
            panel.plot(true[:, across], true[:, up], label="truth", **canvas.TRUTH | {"linewidth": 0.6})
    panel.set(xlabel=xlabel, ylabel=ylabel)
    return canvas.finished([panel], title=views[0].title if len(views) == 1 else "")


def survival(result: Any, ax: Any, *, index: int | None = None, **style: Any) -> Any:
    """The share of paths that have not yet met `stop`."""
    if result.stop_time is None:
        raise ValueError('Stopping times are not stored with keep="moments". Simulate with keep="paths".')
    views, (panel,) = View.each(result, index), canvas.panels(ax, 1)
    for view, look in zip(views, _colours(views)):
        stops = np.sort(view["stop_time"][~view["failed"]])
        times = np.r_[result.t[0], stops[np.isfinite(stops)], result.t[-1]]
        left = 1 - np.searchsorted(stops, times, "right") / (len(stops) or np.nan)
        panel.step(times, left, where="post", **look | style)
    panel.set(ylabel="share not yet stopped", ylim=(0, 1.03))
    return canvas.finished([panel], "time", views[0].title if len(views) == 1 else "")


def loops(result: Any, ax: Any, *, states: Any = None, paths: int = 8, index: int = 0, **style: Any) -> Any:
    """Some closed loops: the world's states, and then the actions."""
    (view,), count = View.each(result, index), canvas.path_count(paths)
    x = view["x"][:count]
    shown = [(name, x[..., k]) for k, name in view.chosen("state", x.shape[-1], states).items()]
    for name, values in result.actions.items():
        entries = view.pick(values)[:count].reshape(*x.shape[:2], -1)
        shown.append((canvas.literal(name), entries.transpose(0, 2, 1).reshape(-1, x.shape[1])))
    axes = canvas.panels(ax, len(shown))
    for number, (panel, (name, values)) in enumerate(zip(axes, shown)):
        held = {"drawstyle": "steps-post"} if number >= len(shown) - len(result.actions) else {}
        panel.plot(view.times, values.T, **{"color": f"C{number}", "linewidth": 0.8} | held | style)
        panel.set_ylabel(name)
    return canvas.finished(axes, view.time_label, view.title)


def curves(view: View, ax: Any, times: Any, x: Array, states: Any, style: dict[str, Any]) -> Any:
    """`x` has shape (curves, times, dim)."""
    chosen = view.chosen("state", x.shape[-1], states)
    axes = canvas.panels(ax, len(chosen))
    shared = len(set(axes)) < len(axes)
    for panel, (k, name) in zip(axes, chosen.items()):
        look = {"linewidth": 1.5 if len(x) == 1 else 0.8, "label": name if shared else None} | style
        look["color"] = canvas.line(panel, times, x[0, :, k], **look)
        panel.plot(times, x[1:, :, k].T, **look)
        panel.set_ylabel("value" if shared else name)
    return canvas.finished(axes, view.time_label)


def zigzag(result: Any, ax: Any, *, times: Any = None, states: Any = None, paths: int = 20, **style: Any) -> Any:
    """By default, for as long as all the polynomials can be trusted."""
    if times is None:
        span = result.trusted.min()
        times = result.t0 + np.linspace(0, 0.999 * span if np.isfinite(span) else 1.0, 200)
    if (times := checks.real_array(times, "times")).ndim != 1 or not times.size:
        raise ValueError(f"times has shape {times.shape}. Give a one-dimensional array, such as [0, 0.1, 0.2].")
    x = result(times)[: canvas.path_count(paths)]
    return curves(View(result), ax, times, x, states, style)


def most_likely(result: Any, ax: Any, *, states: Any = None, **style: Any) -> Any:
    return curves(View(result), ax, View(result).times, result.x[None], states, style)
