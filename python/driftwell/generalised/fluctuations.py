"""The statistics of a noise together with its derivatives."""

from typing import Any

from .._support import checks
from .._support.checks import Array
from ..kernels import Kernel


def covariance(kernel: Kernel, count: int, *, t: float = 0.0) -> Array:
    """The covariance (2.7) of the first `count` derivatives of a noise of unit variance, shape `(count, count)`.

    Only a non-stationary kernel depends on the time `t`.
    """
    return autocovariance(kernel, count, 0.0, t=t)


def autocovariance(kernel: Kernel, count: int, lag: Any, *, t: float = 0.0) -> Array:
    """The autocovariance (2.6): entry `(i, j)` is `E[w^(i)(t) w^(j)(t + lag)]`, shape `(*lag.shape, count, count)`."""
    checks.instance_of(kernel, "kernel", Kernel)
    return kernel.autocovariance(count, lag, t)
