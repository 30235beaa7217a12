"""Polynomials on the cells of a grid, in a variable that runs from -1 to 1 across each."""

import functools

import numpy as np

from .._support.checks import Array

TERMS = 32
NODES = np.cos(np.pi * (np.arange(TERMS) + 0.5) / TERMS)
_ANGLES = np.outer(np.arange(TERMS), np.pi * (np.arange(TERMS) + 0.5) / TERMS)
TO_CHEBYSHEV = np.cos(_ANGLES) * np.where(np.arange(TERMS) > 0, 2, 1)[:, None] / TERMS
"""From values at the nodes."""


@functools.cache
def to_powers(terms: int) -> Array:
    """From the first Chebyshev coefficients to those of 1, s, s^2 and so on."""
    matrix = np.eye(terms)
    for k in range(2, terms):
        matrix[:, k] = 2 * np.roll(matrix[:, k - 1], 1) - matrix[:, k - 2]
    return matrix


def terms_needed(sizes: Array, accuracy: float) -> int:
    """How many Chebyshev coefficients of these sizes to keep."""
    return int(np.flatnonzero(sizes > accuracy).max(initial=0)) + 1


def in_powers(values: Array, accuracy: float) -> Array:
    """The coefficients `(cells, terms, columns)` of functions given at the nodes, `(cells, TERMS, columns)`."""
    series = TO_CHEBYSHEV @ values
    terms = terms_needed(np.linalg.norm(series, axis=2).max(axis=0), accuracy)
    return to_powers(terms) @ series[:, :terms]
