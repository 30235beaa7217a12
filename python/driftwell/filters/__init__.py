"""Bayesian filtering and smoothing."""

from .calls import filter, smooth
from .ensemble import EnsembleKalman, Localisation
from .kalman import Kalman
from .mixture import Mixture
from .online import OnlineFilter
from .particle import Particle

__all__ = ["EnsembleKalman", "Kalman", "Localisation", "Mixture", "OnlineFilter", "Particle", "filter", "smooth"]
