"""Generalised coordinates of motion. A generalised state has shape `(..., order + 1, dim)` and holds derivatives."""

from .embedding import embed
from .flows import flow, flow_jacobian
from .fluctuations import autocovariance, covariance

__all__ = ["autocovariance", "covariance", "embed", "flow", "flow_jacobian"]
