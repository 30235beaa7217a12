"""Panels, labels and bands: what every picture is made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy import matplotlib.pyplot as plt

from .._support import checks
from .._support.checks import Array

TRUTH: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
_MOST_LEGEND_ENTRIES, _MOST_BAND_POINTS = 14, 10_000


def literal(text: Any) -> str:
    """A user's text, safe from Matplotlib, which reads `$..$` as mathematics and hides labels that begin with `_`."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def panels(ax: Any, count: int, layout: str = "stacked") -> list[Any]:
    """The `Axes` of each panel. They are all the same one if the user gave only one."""
    if not count:
        raise ValueError("There is nothing to draw. Name at least one of this result's states, outputs or parameters.")
    if ax is None:
        shape, size = {
            "stacked": ((count, 1), (8, 2.2 + 1.3 * count)),
            "strips": ((count, 1), (6, 0.5 + 0.7 * count)),
            "rows": ((count, 1), (6, 0.5 + 1.6 * count)),
            "squares": ((1, count), (1.8 + 4 * count, 4.4)),
        }[layout]
        _, axes = plt.subplots(*shape, figsize=size, sharex=layout == "stacked", squeeze=False, layout="constrained")
        return list(axes.flat)
    given = list(np.ravel(ax))
    if not all(hasattr(entry, "fill_between") for entry in given):
        raise TypeError(f"ax must be a Matplotlib Axes, or several, but got {ax!r:.60}.")
    if len(given) not in (1, count):
        raise ValueError(f"ax has {len(given)} entries, but this picture has {count} panels. Give one, or {count}.")
    return given if len(given) == count else given * count


def finished(axes: Sequence[Any], xlabel: str | None = None, title: str = "", *, always_explain: bool = False) -> Any:
    """Adds the shared labels and the legends, and returns what `plot` does."""
    distinct, explained = list(dict.fromkeys(axes)), set[str]()
    for ax in distinct:
        handles, names = ax.get_legend_handles_labels()
        entries = {name: handle for name, handle in zip(names, handles) if name not in explained}
        if (always_explain or len(set(names)) > 1) and 0 < len(entries) <= _MOST_LEGEND_ENTRIES:
            # "best" searches through every point, which takes seconds on an ensemble.
            crowded = sum(len(line.get_xdata()) for line in ax.lines) > 50_000
            columns = max(min(len(entries), 64 // (max(map(len, entries)) + 4)), 1) if xlabel else 1
            place = "upper right" if crowded else "best"
            ax.legend(entries.values(), entries, fontsize="small", ncols=columns, loc=place).set_in_layout(False)
            explained |= entries.keys()
        if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, locator.tz))
        if (
            xlabel
            and not ax.get_xlabel()
            and (ax is distinct[-1] or not ax.get_shared_x_axes().joined(ax, distinct[-1]))
        ):
            ax.set_xlabel(xlabel)
    if title:
        distinct[0].set_title(title)
    return distinct[0] if len(distinct) == 1 else np.array(distinct)


def path_count(paths: Any, least: int = 1) -> int:
    return checks.whole_number(paths, "paths", least, 10**12)


def interval_label(level: float) -> str:
    return f"{100 * level:g}% interval"


def band(ax: Any, times: Any, low: Array, high: Array, colour: Any, label: str | None = None) -> None:
    if len(low) == 1:
        ax.vlines(times, low, high, color=colour, alpha=0.25, linewidth=8, label=label)
        return
    if len(low) > _MOST_BAND_POINTS:  # a million corners take many seconds to fill, so runs of rows share an envelope
        starts = np.linspace(0, len(low) - 1, _MOST_BAND_POINTS).astype(int)
        times, low, high = times[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    ax.fill_between(times, low, high, color=colour, alpha=0.25, linewidth=0, label=label)


def line(ax: Any, times: Any, values: Array, **style: Any) -> Any:
    """Returns its colour. A single time would draw nothing without a marker."""
    return ax.plot(times, values, **{"marker": "o" if len(values) == 1 else None} | style)[0].get_color()


def dots(ax: Any, times: Any, values: Array, **style: Any) -> None:
    size = float(np.clip(60 / np.sqrt(len(values)), 1.5, 5))
    ax.plot(
        times, values, **{"marker": ".", "linestyle": "", "markersize": size, "color": "0.35", "zorder": 1.5} | style
    )
