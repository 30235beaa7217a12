"""The library's own exceptions and warning."""

import sys
import warnings
from collections.abc import Iterable


class NumericalError(ArithmeticError):
    """A computation broke down. The message gives the time and the cause."""


class TraceError(TypeError, ValueError):
    """A function could not be turned into a model. The message names the line and the remedy."""


class AccuracyWarning(UserWarning):
    """A result is usable but doubtful."""


def warn_of(messages: Iterable[str]) -> None:
    """Gives all the warnings about one result as one warning, at the user's line."""
    message = " ".join(dict.fromkeys(filter(None, messages)))
    if not message:
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("driftwell."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AccuracyWarning, stacklevel=level)
