"""The error of the (r, s) filters: as a map of all the pairs, and over time for one."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, NullFormatter

from .._support import checks
from .._support.checks import Array
from . import canvas

_CELLS, _COLOUR_RANGE = 60, 30


def _steady_errors(system: Any, r: Array, s: Array) -> Array:
    """Shape (s, r), and NaN where the filter is undefined or unstable."""
    errors = np.full((len(s), len(r)), np.nan)
    for column, information in enumerate(r):
        cov = system.steady_cov(information)
        for row in np.flatnonzero(s < information):
            if (error := system.steady_error(cov, information - s[row])) is not None:
                errors[row, column] = system.moments(cov, *error, r=information, s=s[row]).mse
    return errors


def _rising(values: Any, name: str) -> Array:
    array = checks.real_array(values, name)
    if array.ndim != 1 or len(array) < 2 or (np.diff(array) <= 0).any():
        raise ValueError(f"{name} must be two or more rising values, such as np.linspace(0.1, 2, 50).")
    return array


def error_map(result: Any, ax: Any, *, r: Any = None, s: Any = None, cmap: Any = "viridis") -> Any:
    """The steady mean squared error. Blank pairs are unstable, or have `s >= r`."""
    r = np.linspace(0.02, 2, _CELLS) * max(result.r, 1) if r is None else _rising(r, "r")
    checks.positive(r[0], "The least r")
    best = result.s_for(r) if hasattr(result, "s_for") else None
    marked = np.r_[0, result.s, [] if best is None else best]
    margin = 0.3 * max(np.ptp(marked), r[-1])
    s = np.linspace(marked.min() - margin, marked.max() + margin, _CELLS) if s is None else _rising(s, "s")
    errors = _steady_errors(result._system, r, s)
    if not (errors > 0).any():
        raise ValueError("No filter in this range of r and s has a finite, positive error. Give lower values of s.")
    least, most = errors[errors > 0].min(), np.nanmax(errors)
    (panel,), scale = canvas.panels(ax, 1, "squares"), LogNorm(least, min(most, _COLOUR_RANGE * least))
    mesh = panel.pcolormesh(r, s, errors, norm=scale, cmap=cmap, shading="nearest", rasterized=True)
    ticks = {"ticks": LogLocator(subs=(1, 2, 5)), "format": "%g", "extend": "max"}
    bar = panel.figure.colorbar(mesh, ax=panel, label="mean squared error", **ticks)
    bar.minorformatter = NullFormatter()
    if best is not None:
        panel.plot(r, best, color="C3", label="best s for each r")
    panel.plot(1, 0, "ws", markeredgecolor="black", label="Bayes' rule")
    panel.plot(result.r, result.s, "wo", markeredgecolor="black", label=f"r = {result.r:.3g}, s = {result.s:.3g}")
    panel.set(xlabel="r", ylabel="s", xlim=(r[0], r[-1]), ylim=(s[0], s[-1]))
    return canvas.finished([panel])


def tried_pairs(result: Any, ax: Any, *, cmap: Any = "viridis") -> Any:
    """Those that a search ran, by their mean squared error."""
    (panel,), (r, s, errors) = canvas.panels(ax, 1, "squares"), np.transpose(result._tried)
    panel.figure.colorbar(panel.scatter(r, s, c=errors, norm="log", cmap=cmap), ax=panel, label="mean squared error")
    panel.plot(result.r, result.s, "C3x")
    panel.set(xlabel="r", ylabel="s", xscale="log")
    return canvas.finished([panel])


def error(result: Any, ax: Any) -> Any:
    """A transient's error, against the variance that the filter claims."""
    (panel,), count = canvas.panels(ax, 1), len(result.t)
    claimed = result.cov if result.cov.ndim == 1 else np.trace(result.cov, axis1=1, axis2=2)
    canvas.line(panel, result.t, result.mse, label="mean squared error")
    canvas.line(panel, result.t, (result.bias.reshape(count, -1) ** 2).sum(axis=1), label="squared bias")
    canvas.line(panel, result.t, claimed, label="variance that the filter reports", **canvas.TRUTH)
    panel.set_ylabel("squared error")
    return canvas.finished([panel], "time")
