"""What a search or a sampler needs of a likelihood."""

from typing import Any

from .._support.checks import Array
from .._support.pickling import Rebuilding
from .estimation import Estimation


class Engine(Rebuilding):
    """Gives log-likelihoods for *sets* of parameters, one a row. It is minus infinity where a set is invalid.

    Attributes:
        has_gradients: Whether it has exact ones, which are quick.
        is_noisy: Whether each value is a fresh random estimate.
        is_smooth: Whether `nearby` values are, down to tiny differences.
        resolution: A change that may be an artefact of its own steps.
        evaluations: How many sets it has been asked for.
    """

    setup: Estimation
    has_gradients = is_noisy = is_smooth = False
    resolution = 1e-7
    evaluations = 0

    def values(self, sets: Array, series: Any = None) -> Array:
        """Summed over all series, or on the one that `series` gives for each set."""
        raise NotImplementedError

    def gradients(self, sets: Array) -> tuple[Array, Array]:
        """With the values before them."""
        raise NotImplementedError

    def centred(self, centre: Array) -> tuple[float, Any]:
        """The value of one set, and the decisions that led to it."""
        return self.values(centre[None]).item(), None

    def nearby(self, decisions: Any, sets: Array) -> Array:
        """Values under those decisions, which makes them smooth."""
        return self.values(sets)
