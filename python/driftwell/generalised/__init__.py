"""Generalised coordinates of motion. A generalised state has shape `(..., order + 1, dim)` and holds derivatives."""

from ..kernels.recorded import Smoothed
from .embedding import embed
from .flows import flow, flow_jacobian
from .fluctuations import autocovariance, covariance
from .linear import linear_density, linear_moments, linear_radius, transport
from .path_integral import action, lagrangian, lagrangian_gradient, least_action
from .polynomials import zigzag

__all__ = [
    "Smoothed",
    "action",
    "autocovariance",
    "covariance",
    "embed",
    "flow",
    "flow_jacobian",
    "lagrangian",
    "lagrangian_gradient",
    "least_action",
    "linear_density",
    "linear_moments",
    "linear_radius",
    "transport",
    "zigzag",
]
