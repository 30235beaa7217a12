"""Learning a model from data."""

from .choosing import choose_order, compare, sampling_interval
from .fit import fit
from .likelihood import likelihood
from .passages import Passages
from .sample import sample

__all__ = ["Passages", "choose_order", "compare", "fit", "likelihood", "sample", "sampling_interval"]
