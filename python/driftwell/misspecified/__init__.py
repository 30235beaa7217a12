"""The (r, s) filters on a linear model that lacks a constant drift.

The truth is `dX = (G X + b) dt + Sigma^(1/2) dW`, seen as `dZ = H X dt + Xi^(1/2) dB`. The filter assumes `b = 0`.
"""

from .moments import ErrorMoments, steady_state, transient
from .optimum import Optimum, optimal
from .tuning import Tuning, tune

__all__ = ["ErrorMoments", "Optimum", "Tuning", "optimal", "steady_state", "transient", "tune"]
