"""A model: its functions, noise, parameters and starts, and the equations that solvers take."""

from .model import MOST_STATES, Model, _unpickle

# Every version's pickles call `_unpickle` by this name, so that it can say which version wrote them.
_unpickle.__module__ = __name__

__all__ = ["MOST_STATES", "Model"]
