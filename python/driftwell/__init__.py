"""Stochastic dynamics and Bayesian filtering for models written in plain NumPy."""
# ruff: noqa: F401, F403

import importlib

from . import generalised, kernels, models
from ._native import build_info, core
from ._tracing import callback
from .density import *
from .distributions import Density, Gaussian, Samples
from .errors import AccuracyWarning, NumericalError, TraceError
from .filters import EnsembleKalman, Kalman, Localisation, OnlineFilter, Particle, filter, smooth
from .filters.generalised import *
from .filters.grid import *
from .fitting import *
from .hierarchy import *
from .model import Model
from .noise import Coloured, Independent, White
from .paths import simulate
from .timeline import Signal

__version__: str = core.version


def __getattr__(name: str) -> object:
    if name == "misspecified":
        return importlib.import_module("driftwell.misspecified")
    raise AttributeError(f"module 'driftwell' has no attribute {name!r}")
