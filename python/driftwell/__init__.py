"""Stochastic dynamics and Bayesian filtering for models written in plain NumPy."""

import importlib
from typing import TYPE_CHECKING

from . import kernels
from ._support.native import build_info, core
from ._tracing.callback import callback
from .data.panel import Panel
from .data.timeline import Signal
from .errors import AccuracyWarning, NumericalError, TraceError
from .filters import EnsembleKalman, Kalman, Localisation, Mixture, OnlineFilter, Particle, filter, smooth
from .model import Model
from .model.events import Event
from .model.noise import Coloured, Independent, White
from .model.starts import Density, Gaussian, Samples
from .paths.simulate import simulate

# The rest loads on first use, which keeps importing the package quick.
_SUBMODULES = ("generalised", "misspecified", "models")
_HOMES = {
    "density": ("Grid", "evolve", "fisher_rao", "fisher_rao_distance", "replicator", "stationary", "temper"),
    "filters.generalised": ("Generalised",),
    "filters.grid": ("GridFilter",),
    "inference": ("choose_order", "compare", "fit", "likelihood", "sample", "sampling_interval"),
    "model.hierarchy": ("stack",),
    "model.networks": ("reactions",),
}

if TYPE_CHECKING:
    from . import generalised, misspecified, models
    from .density import Grid, fisher_rao, fisher_rao_distance, replicator, temper
    from .density.evolve import evolve
    from .density.stationary import stationary
    from .filters.generalised import Generalised
    from .filters.grid import GridFilter
    from .inference import choose_order, compare, sampling_interval
    from .inference.fit import fit
    from .inference.likelihood import likelihood
    from .inference.sample import sample
    from .model.hierarchy import stack
    from .model.networks import reactions
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{home}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__: str = core.version
__all__ = [
    "AccuracyWarning",
    "Coloured",
    "Density",
    "EnsembleKalman",
    "Event",
    "Gaussian",
    "Generalised",
    "Grid",
    "GridFilter",
    "Independent",
    "Kalman",
    "Localisation",
    "Mixture",
    "Model",
    "NumericalError",
    "OnlineFilter",
    "Panel",
    "Particle",
    "Samples",
    "Signal",
    "TraceError",
    "White",
    "build_info",
    "callback",
    "choose_order",
    "compare",
    "evolve",
    "filter",
    "fisher_rao",
    "fisher_rao_distance",
    "fit",
    "generalised",
    "kernels",
    "likelihood",
    "misspecified",
    "models",
    "reactions",
    "replicator",
    "sample",
    "sampling_interval",
    "simulate",
    "smooth",
    "stack",
    "stationary",
    "temper",
]
