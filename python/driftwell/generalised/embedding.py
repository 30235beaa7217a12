"""Data in generalised coordinates."""

from typing import Any

import numpy as np

from .._support import checks, resources
from .._support.checks import Array
from .._support.native import core
from ..data.timeline import Clock
from ..errors import NumericalError
from ._expansion import checked_order


def embed(
    times: Any, y: Any, order: int, lookahead: int | str = 0, *, method: str = "taylor", time_unit: str | None = None
) -> Array:
    """Estimates the derivatives of a sampled signal at each of its times, which may be irregular.

    Row `k` uses the last `order + 1` samples up to row `k + lookahead`, and no later one. Missing samples are skipped,
    output by output. While there are too few, the higher derivatives are 0; before the first, all are NaN.

    Args:
        times: Strictly rising numbers, or datetimes.
        y: Shape `(times, obs)`, or `(times,)` for one output. NaN marks a missing value.
        order: The highest derivative.
        lookahead: How many of the samples lie in the future, or `"centred"` for `order // 2`.
        method: `"taylor"` differentiates the polynomial through the samples (3.35). `"differences"` takes repeated
            backward differences (3.34), which are less accurate and amplify noise less.
        time_unit: For datetimes, the unit of the derivatives, such as `"1h"`.

    Returns:
        Shape `(times, order + 1, obs)`.
    """
    numbers = Clock.of(times, time_unit).rising(times)
    if (repeats := np.diff(numbers) == 0).any():
        raise ValueError(f"times repeats at row {repeats.argmax() + 1}. Average the rows that share a time.")
    values = checks.real_array(y, "y", missing=True)
    if values.ndim not in (1, 2) or len(values) != len(numbers):
        remedy = "Pass y.T." if values.shape[1:] == numbers.shape else "Give one row a time."
        raise ValueError(f"y has shape {values.shape}, but there are {len(numbers)} times. {remedy}")
    order = checked_order(order, least=0)
    if len(numbers) <= order:
        raise ValueError(f"order {order} needs {order + 1} samples, but there are {len(numbers)}. Lower the order.")
    if isinstance(lookahead, str):
        checks.one_of(lookahead, "lookahead", ("centred",))
        lookahead = order // 2
    lookahead = checks.whole_number(lookahead, "lookahead", 0, order)
    differences = checks.one_of(method, "method", ("taylor", "differences")) == "differences"
    if differences and lookahead:
        raise ValueError('Backward differences cannot look ahead. Use lookahead=0, or method="taylor".')
    resources.require_memory(values.nbytes * (order + 1), "The embedding", "Embed fewer rows at a time.")
    coords = core.embed(numbers, values.reshape(len(numbers), -1), order, lookahead, differences)
    if (lost := ~np.isfinite(coords[:, -1]) & ~np.isnan(coords[:, 0])).any():
        raise NumericalError(f"At row {lost.any(axis=1).argmax()}, the derivatives overflowed. Use other units.")
    return coords
