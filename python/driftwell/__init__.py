"""Stochastic dynamics and Bayesian filtering for models written in plain NumPy."""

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
lazy from . import generalised, misspecified, models
lazy from .action.agent import Agent, OnlineAgent
lazy from .action.loops import act
lazy from .density import Grid, fisher_rao, fisher_rao_distance, replicator, temper
lazy from .density.evolve import evolve
lazy from .density.stationary import stationary
lazy from .filters.generalised import Generalised
lazy from .filters.grid import GridFilter
lazy from .inference.choosing import choose_order, compare, sampling_interval
lazy from .inference.fit import fit
lazy from .inference.likelihood import likelihood
lazy from .inference.passages import Passages
lazy from .inference.sample import sample
lazy from .model.hierarchy import stack
lazy from .model.networks import reactions

__version__: str = core.version
__all__ = [
    "AccuracyWarning",
    "Agent",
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
    "OnlineAgent",
    "OnlineFilter",
    "Panel",
    "Particle",
    "Passages",
    "Samples",
    "Signal",
    "TraceError",
    "White",
    "act",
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
