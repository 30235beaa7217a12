"""Densities on a grid as heat maps, curves and animations, and the shares of discrete traits."""

from typing import Any

import numpy as np
from matplotlib import colormaps
lazy from matplotlib.animation import FuncAnimation

from .._support import checks
from .._support.checks import Array
from ..data.layout import marginal
from ..data.timeline import spaced_rows
from . import canvas
from .view import View

_MOST_CURVES, _MOST_FRAMES = 8, 200


def _marginal(view: View, states: Any, most: int = 2) -> tuple[dict[int, str], Array]:
    """The states to show, and their density at each time."""
    if "p" not in getattr(view.result, "extras", ["p"]):
        raise ValueError("Only GridFilter keeps the density. Filter with it, or plot the estimate.")
    chosen = view.chosen("state", view.result.grid.dim, states, most)
    if not 1 <= len(chosen) <= most:
        raise ValueError(f"This picture shows at most {most} states, and at least one, but states names {len(chosen)}.")
    return chosen, view.pick(marginal(view.result, tuple(chosen)))


def _typical_peak(p: Array) -> float:
    """A point start is far higher than all that follows, and would leave the rest blank."""
    peaks = p.reshape(len(p), -1).max(axis=1)
    return float(min(peaks.max(), 1.5 * np.quantile(peaks, 0.75, method="lower"))) or 1.0


def _heat_map(ax: Any, across: Any, up: Array, p: Array, top: float, cmap: Any) -> Any:
    mesh = ax.pcolormesh(across, up, p.T, shading="nearest", cmap=cmap, vmin=0, vmax=top, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="density", extend="max" if p.max() > top else "neither")
    return mesh


def _snapshot(view: View, ax: Any, chosen: dict[int, str], p: Array, top: float, cmap: Any) -> tuple[Any, Any]:
    """The panel, and a function that shows another density on it."""
    (panel,), names = canvas.panels(ax, 1, "stacked" if len(chosen) == 1 else "squares"), list(chosen.values())
    centres = [view.result.grid.axes[k] for k in chosen]
    panel.set(xlabel=names[0], ylabel=[*names, "density"][1])
    if len(chosen) == 1:
        return panel, panel.plot(centres[0], p)[0].set_ydata
    mesh = _heat_map(panel, centres[0], centres[1], p, top, cmap)
    return panel, lambda values: mesh.set_array(values.T)


def stationary(result: Any, ax: Any, *, states: Any = None, cmap: Any = "Blues") -> Any:
    chosen, p = _marginal(view := View(result), states)
    return _snapshot(view, ax, chosen, p, p.max(), cmap)[0]


def heat_map(
    result: Any,
    ax: Any,
    *,
    states: Any = None,
    time: Any = None,
    truth: Any = None,
    index: int = 0,
    cmap: Any = "Blues",
) -> Any:
    """One state against time, or two states at one time: the nearest to `time`, by default the last."""
    (view,) = View.each(result, index)
    (chosen, p), true = _marginal(view, states), view.aligned(truth, "truth", view["mean"])
    if time is not None or len(chosen) == 2 or len(p) == 1:
        row = -1 if time is None else view.nearest(time)
        panel, _ = _snapshot(view, ax, chosen, p[row], p[row].max() or 1.0, cmap)
        if true is not None:
            panel.plot(*[*true[row, list(chosen)], 0][:2], "kx", label="truth", clip_on=False)
        return canvas.finished([panel], title=", ".join(filter(None, [view.title, view.moment(row)])))
    ((k, name),), (panel,) = chosen.items(), canvas.panels(ax, 1)
    _heat_map(panel, view.times, result.grid.axes[k], p, _typical_peak(p), cmap)
    panel.plot(view.times, view["mean"][:, k], color="C1", linewidth=1.2, label="mean")
    if true is not None:
        panel.plot(view.times, true[:, k], label="truth", **canvas.TRUTH)
    panel.set(ylabel=name, xlim=(view.times[0], view.times[-1]))
    return canvas.finished([panel], view.time_label, view.title, always_explain=True)


def curves(result: Any, ax: Any, *, states: Any = None, index: int = 0) -> Any:
    """The density of one state at a few times."""
    (view,) = View.each(result, index)
    chosen, p = _marginal(view, states, most=1)
    ((k, name),), (panel,), rows = chosen.items(), canvas.panels(ax, 1), spaced_rows(len(p), _MOST_CURVES)
    for row, colour in zip(rows, colormaps["viridis"](np.linspace(0, 0.9, len(rows)))):
        panel.plot(result.grid.axes[k], p[row], color=colour, label=view.moment(row))
    panel.set(xlabel=name, ylabel="density", ylim=(0, 1.05 * max(_typical_peak(p[rows]), p[-1].max())))
    return canvas.finished([panel], title=view.title)


def animation(result: Any, ax: Any, *, states: Any = None, index: int = 0, fps: float = 15, cmap: Any = "Blues") -> Any:
    """Save it with `.save("density.gif")`, or show it in a notebook with `HTML(_.to_jshtml())`."""
    (view,), interval = View.each(result, index), 1000 / checks.positive(fps, "fps")
    chosen, p = _marginal(view, states)
    panel, show = _snapshot(view, ax, chosen, p[0], _typical_peak(p), cmap)
    if len(chosen) == 1:
        panel.set_ylim(0, 1.05 * _typical_peak(p))

    def frame(row: int) -> list[Any]:
        show(p[row])
        return [panel.set_title(view.moment(row))]

    return FuncAnimation(panel.figure, frame, spaced_rows(len(p), _MOST_FRAMES).tolist(), interval=interval)


def exits(result: Any, ax: Any) -> Any:
    """The mass that each absorbing wall has taken."""
    if not result.grid.absorbs:
        raise ValueError('No wall of this grid absorbs. Give the Grid walls="absorbing".')
    view, (panel,) = View(result), canvas.panels(ax, 1)
    for k, name in view.chosen("state", result.grid.dim, None).items():
        for side, (word, wall) in enumerate(zip(("lower", "upper"), result.grid.walls[k])):
            if wall == "absorbing":
                canvas.line(panel, view.times, result.lost[:, k, side], label=f"{word} wall of {name}")
    panel.set_ylabel("mass absorbed")
    return canvas.finished([panel], view.time_label, always_explain=True)


def shares(result: Any, ax: Any, **style: Any) -> Any:
    view, (panel,), count = View(result), canvas.panels(ax, 1), result.shares.shape[1]
    for k, name in view.chosen("trait", count, None, most=count).items():
        canvas.line(panel, view.times, result.shares[:, k], **{"label": f"trait {name}"} | style)
    panel.set(ylabel="share", ylim=(-0.02, 1.02))
    return canvas.finished([panel], view.time_label)
