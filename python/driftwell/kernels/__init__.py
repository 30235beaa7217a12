"""Correlations in time, for coloured noise."""

from .base import Kernel, Sum
from .custom import Custom
from .fourier import FourierSeries
from .standard import Cauchy, Exponential, Gaussian, Matern

__all__ = ["Cauchy", "Custom", "Exponential", "FourierSeries", "Gaussian", "Kernel", "Matern", "Sum"]
