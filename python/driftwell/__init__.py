"""Stochastic dynamics and Bayesian filtering for models written in plain NumPy."""
# ruff: noqa: F401, F403

from . import generalised, kernels
from ._native import build_info, core
from ._tracing import callback
from .density import *
from .distributions import Density, Gaussian, Samples
from .errors import AccuracyWarning, NumericalError, TraceError
from .filters import EnsembleKalman, Kalman, Localisation, OnlineFilter, Particle, filter, smooth
from .filters.grid import *
from .model import Model
from .noise import Coloured, Independent, White
from .paths import simulate
from .timeline import Signal

__version__: str = core.version
