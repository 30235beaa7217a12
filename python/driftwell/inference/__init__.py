"""Learning a model from data."""

from .choosing import choose_order, compare, sampling_interval
from .fit import fit

__all__ = ["choose_order", "compare", "fit", "sampling_interval"]
