"""Bayesian filtering and smoothing."""

from .batch import filter, smooth
from .ensemble import EnsembleKalman, Localisation
from .kalman import Kalman
from .online import OnlineFilter
from .particle import Particle

__all__ = ["EnsembleKalman", "Kalman", "Localisation", "OnlineFilter", "Particle", "filter", "smooth"]
