"""Densities on a grid."""

from .discrete import replicator
from .evolve import evolve
from .geometry import fisher_rao, fisher_rao_distance
from .grid import Grid
from .stationary import stationary
from .tempering import temper

__all__ = ["Grid", "evolve", "fisher_rao", "fisher_rao_distance", "replicator", "stationary", "temper"]
