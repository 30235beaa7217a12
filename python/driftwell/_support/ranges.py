"""Maps the real line on to a range: by a logarithm for one bound, and by a log ratio for two."""

import math
from typing import Any

import numpy as np

from .checks import Array


def within(free: Any, lower: float, upper: float) -> tuple[Any, Any]:
    """The value, and the log of its slope. `free` may hold numbers or expressions."""
    if math.isfinite(upper - lower):
        log_slope = math.log(upper - lower) - abs(free) - 2 * np.log1p(np.exp(-abs(free)))
        return lower + (upper - lower) / (1 + np.exp(-free)), log_slope
    if math.isfinite(lower):
        return lower + np.exp(free), free
    return (upper - np.exp(-free), -free) if math.isfinite(upper) else (free, 0.0)


@np.errstate(all="ignore")
def unbounded(values: Any, lower: Any, upper: Any) -> Array:
    above, below = np.log(np.maximum(values - lower, 1e-300)), np.log(np.maximum(upper - values, 1e-300))
    return np.choose(np.isfinite(lower) + 2 * np.isfinite(upper), (values, above, -below, above - below))
