"""Turns a user's NumPy code into a graph, by calling it once with symbolic arrays."""

from . import algebra, elementwise, functions  # noqa: F401  (they fill the table of NumPy functions)
from .callback import callback
from .copier import Copier
from .draws import RNG, Draws
from .laws import Law, Row
from .signature import STATE, Signature
from .symbolic import AFFINE, SMOOTH, Scope, Symbolic, require_room
from .traced import Traced
from .values import is_numeric, same_value

__all__ = [
    "AFFINE",
    "RNG",
    "SMOOTH",
    "STATE",
    "Copier",
    "Draws",
    "Law",
    "Row",
    "Scope",
    "Signature",
    "Symbolic",
    "Traced",
    "callback",
    "is_numeric",
    "require_room",
    "same_value",
]
