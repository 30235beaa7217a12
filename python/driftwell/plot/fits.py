"""Fitted parameters, and the scores by which models and orders are chosen."""

from typing import Any

import numpy as np

from .._support.checks import deviations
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


def profile(result: Any, ax: Any, *, level: float = 0.9) -> Any:
    (panel,), order = canvas.panels(ax, 1), result.values.argsort()
    panel.plot(result.values[order], result.log_likelihood[order], "o-", label="profile")
    panel.axhline(result._peak - deviations(level) ** 2 / 2, label=canvas.interval_label(level), **canvas.TRUTH)
    panel.set_ylabel("log-likelihood")
    return canvas.finished([panel], canvas.literal(result.name))


def marginals(result: Any, ax: Any, *, parameters: Any = None) -> Any:
    """A histogram for each chain, so that one that has strayed stands out."""
    chosen = View(result).chosen("parameter_component", result.values.shape[-1], parameters, _MOST_PARAMETERS)
    axes = canvas.panels(ax, len(chosen), "rows")
    for panel, (k, name) in zip(axes, chosen.items()):
        panel.hist(result.values[..., k].T, 40, density=True, histtype="step")
        panel.set(xlabel=name, ylabel="density")
    return canvas.finished(axes)


def trace(result: Any, ax: Any, *, parameters: Any = None) -> Any:
    chosen = View(result).chosen("parameter_component", result.values.shape[-1], parameters, _MOST_PARAMETERS)
    axes = canvas.panels(ax, len(chosen))
    for panel, (k, name) in zip(axes, chosen.items()):
        panel.plot(result.values[..., k].T, linewidth=0.5)
        panel.set_ylabel(name)
    return canvas.finished(axes, "draw")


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
