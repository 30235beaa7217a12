"""Turns a user's NumPy code into a graph, by calling it once with symbolic arrays."""

from . import algebra, elementwise, functions  # noqa: F401  (they fill the table of NumPy functions)
from .callback import callback
from .symbolic import AFFINE, SMOOTH, Scope, Symbolic
from .traced import STATE, Signature, Traced, is_numeric, same_value

__all__ = [
    "AFFINE",
    "SMOOTH",
    "STATE",
    "Scope",
    "Signature",
    "Symbolic",
    "Traced",
    "callback",
    "is_numeric",
    "same_value",
]
