"""Fitted parameters, and the scores by which models and orders are chosen."""

from typing import Any

import numpy as np

from . import canvas
from .view import View

_MOST_PARAMETERS = 12


def parameters(result: Any, ax: Any, *, parameters: Any = None, level: float = 0.9) -> Any:
    """Each on a scale of its own, unless they share one `ax`. An interval with no end is noted, not drawn."""
    chosen = View(result).chosen("parameter", len(result.estimate), parameters, _MOST_PARAMETERS)
    lows, highs = result._limits(level)
    axes = canvas.panels(ax, len(chosen), "strips")
    for row, (panel, k) in enumerate(zip(axes, chosen)):
        panel.plot(result.estimate[k], -row, "o", color="C0")
        if np.isfinite([result.error[k], lows[k], highs[k]]).all():
            panel.plot([lows[k], highs[k]], [-row, -row], "|-", color="C0")
        else:
            panel.annotate("no interval", (result.estimate[k], -row), (8, 0), textcoords="offset points", va="center")
    for panel in set(axes):
        rows = [row for row, other in enumerate(axes) if other is panel]
        panel.set_yticks([-row for row in rows], [list(chosen.values())[row] for row in rows])
        panel.set_ylim(-rows[-1] - 0.5, -rows[0] + 0.5)
    axes[-1].set_xlabel(f"estimate and {canvas.interval_label(level)}")
    return canvas.finished(axes)


def evidence(result: Any, ax: Any) -> Any:
    (panel,), rows = canvas.panels(ax, 1), -np.arange(len(result.names))
    bars = panel.barh(rows, result.log_evidence - result.log_evidence.min())
    panel.bar_label(bars, [f" probability {chance:.3f}" for chance in result.probability])
    panel.set_yticks(rows, [canvas.literal(name) for name in result.names])
    panel.set(xlabel="log evidence, above that of the worst model", ylabel="model", xmargin=0.25)
    return panel


def orders(result: Any, ax: Any) -> Any:
    (panel,) = canvas.panels(ax, 1)
    panel.plot(result.orders, result.distance, "o-", label="tried")
    panel.axvline(result.order, label="chosen", **canvas.TRUTH)
    panel.set(xticks=result.orders, ylabel="distance from the Kalman smoother")
    return canvas.finished([panel], "order")
