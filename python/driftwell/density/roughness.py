"""Whether the drift has features within a cell. The steps never see them, so the density looks smooth regardless."""

from typing import Any

import numpy as np

from .._support.checks import Array
from .._tracing import AFFINE
from .setting import Setting

_PROBES = 1024
_MOST_ROWS = 4
_STRIDE = 0.618
"""In cells. It is no simple fraction, so a period that divides the spacing still shows."""
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / 16


def may_hide(setting: Setting) -> bool:
    return max(setting.equations.dependences("drift")) > AFFINE


def drift_error(setting: Setting, stepper: Any, p: Array) -> Array:
    """The L1 error that such features may cause, for each axis. `p` has a row for each of the setting's times.

    A force that the cells miss shifts the log density by its work across a cell, over the diffusivity. That is averaged
    over points spread evenly through the density's mass.
    """
    grid, error = setting.grid, np.zeros(setting.grid.dim)
    rows = np.arange(len(p) - 1, -1, -max(len(p) // _MOST_ROWS, 1))[:_MOST_ROWS]
    masses = p[rows].reshape(len(rows), -1).cumsum(axis=1)
    if not (masses[:, -1] > 0).all() or not np.isfinite(masses[:, -1]).all():
        return error
    # Each row's share of the probes lies at even quantiles, and within its cell by a low-discrepancy sequence.
    quantiles = (np.arange(count := _PROBES // len(rows)) + 0.5) / count
    cells = np.concatenate([row.searchsorted(quantiles * row[-1]) for row in masses])
    within = np.arange(1, len(cells) + 1)[:, None] * np.sqrt([2, 3, 5, 7][: grid.dim]) % 1
    places = np.stack(np.unravel_index(cells, grid.shape), axis=1) + within
    # A drift may be singular at a wall, so the probes keep to the span of the centres.
    places = np.clip(places, 0.5, np.subtract(grid.shape, 0.5))
    centres, point_rows = grid.lower + places * grid.spacing, np.tile(rows.repeat(count), 5)
    known = {"time": setting.timeline.times[point_rows, None], "inputs": setting.timeline.saved_inputs[point_rows]}
    for k, (h, n) in enumerate(zip(grid.spacing, grid.shape)):
        points, middles = np.tile(centres, (5, 1, 1)), np.clip(places[:, k], 0.5 + 2 * _STRIDE, n - 0.5 - 2 * _STRIDE)
        points[..., k] = grid.lower[k] + h * (middles + _STRIDE * np.arange(-2, 3)[:, None])
        drift = setting.equations.evaluate("drift", state=points.reshape(-1, grid.dim), **known)[:, k].reshape(5, -1)
        speeds = h * stepper.fitted_rates(k)[:, cells].sum(axis=0)  # about 2 D / h + |drift|
        with np.errstate(all="ignore"):
            missed = np.abs(_FOURTH_DIFFERENCE @ drift) / (speeds + np.abs(drift).min(axis=0))
        error[k] = np.minimum(missed[np.isfinite(missed)], 100).sum() / len(cells)
    return error
