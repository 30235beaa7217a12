"""Linear systems whose output has a given correlation.

All are ladders: each state turns into its neighbours, and only the last is damped and driven. State k is then the kth
derivative of the first, made orthogonal to the lower ones and scaled to unit variance, so the stationary covariance
is the identity at any order and width. Every rational spectrum has such a form.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._checks import Array

if TYPE_CHECKING:
    from .base import Kernel

Markov: TypeAlias = tuple[Array, Array, Array, Array]
MOST_STATES = 12


def ladder(rates: Array, output: Any = (1.0,)) -> Markov:
    """`rates` holds the couplings and then the damping; `output` weights the first few states."""
    size = len(rates)
    F = np.diag(rates[:-1], 1) - np.diag(rates[:-1], -1)
    F[-1, -1] = -rates[-1]
    c = np.zeros(size)
    c[: len(output)] = output
    return F, -(F + F.T), np.eye(size), c / np.linalg.norm(c)


def all_pole(polynomial: Any) -> Markov:
    """The ladder with this stable characteristic polynomial, highest power first, by Routh's continued fraction."""
    upper, lower, quotients = list(polynomial[::2]), list(polynomial[1::2]), []
    while lower:
        quotients.append(upper[0] / lower[0])
        upper, lower = lower, [a - quotients[-1] * b for a, b in zip(upper[1:], [*lower[1:], 0])]
    q = np.array(quotients[::-1], float)
    return ladder(np.append(1 / np.sqrt(q[:-1] * q[1:]), 1 / q[-1]))


def side_by_side(parts: list[tuple[float, Markov]]) -> Markov:
    """The sum of independent noises with those shares of the variance."""
    c = np.concatenate([math.sqrt(share) * system[3] for share, system in parts])
    F, first = np.zeros((len(c), len(c))), 0
    for _, (block, *_) in parts:
        F[first : first + len(block), first : first + len(block)] = block
        first += len(block)
    return F, -(F + F.T), np.eye(len(c)), c


def correlation(system: Markov, lags: Array) -> Array:
    """Of the output, at lags of zero or more."""
    F, _, _, c = system
    values, vectors = np.linalg.eig(F)
    if np.linalg.cond(vectors) < 1e6:
        return (np.exp(np.outer(lags, values)) @ ((c @ vectors) * np.linalg.solve(vectors, c))).real
    from scipy.linalg import expm

    return expm(lags[:, None, None] * F) @ c @ c


def fitted(kernel: Kernel, order: int) -> Markov:
    """The nearest ladder by least squares, with time counted in the kernel's `time_scale`s.

    The output keeps as many derivatives as the kernel has, up to half the order. The states above those are free to
    shape the tail.
    """
    from scipy.optimize import least_squares

    lags = np.union1d(np.sinh(np.linspace(0, 7, 150)), np.linspace(0, 30, 150))
    target = kernel(lags * kernel.time_scale)
    free = order - 1 - int(min(kernel.derivatives, order // 2))

    def system(guess: Array) -> Markov:
        return ladder(np.exp(np.clip(guess[:order], -12, 8)), np.append(1.0, guess[order:]))

    def misfit(guess: Array) -> Array:
        # The faint pull keeps states that the kernel does not need at moderate rates.
        return np.append(correlation(system(guess), lags) - target, 1e-6 * guess)

    steps = np.arange(order)
    starts = [np.log1p(steps) / 2, np.log1p(steps), -0.5 * steps, np.where(steps == 0, -1.0, 0.0)]
    fits = (least_squares(misfit, np.append(start, np.full(free, 0.3)), max_nfev=60) for start in starts)
    return system(min(fits, key=lambda fit: fit.cost).x)
