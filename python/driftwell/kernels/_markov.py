"""Linear systems whose output has a given correlation.

Most are ladders: each state turns into its neighbours, and only the last is damped and driven. State k is then the kth
derivative of the first, made orthogonal to the lower ones and scaled to unit variance, so the stationary covariance
is the identity at any order and width. Every rational spectrum has such a form.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
lazy from scipy.linalg import expm
lazy from scipy.optimize import least_squares

from .._support.checks import Array

type Markov = tuple[Array, Array, Array, Array]
MOST_STATES = 12
_NEAR = 60.0
_FREQUENCIES = 2048


class Correlation(Protocol):
    """What a fit needs of a kernel."""

    @property
    def time_scale(self) -> float: ...
    @property
    def derivatives(self) -> float: ...
    def __call__(self, h: Any) -> Array: ...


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


def all_pole_spectrum(log_spectrum: Callable[[Array], Array], order: int) -> Markov:
    """The same from the spectrum, by Stieltjes's procedure, which stays accurate at orders where roots do not.

    The couplings are the recurrence of the spectrum's orthogonal polynomials. Far out, the last state is white noise
    integrated once, which gives its damping.
    """
    omega = math.sqrt(order) * np.tan(np.pi * ((np.arange(_FREQUENCIES) + 0.5) / _FREQUENCIES - 0.5))
    widths = np.pi * (order + omega**2) / math.sqrt(order) / _FREQUENCIES
    before, current, rates = 0 * omega, np.sqrt(widths) * np.exp(log_spectrum(omega) / 2), [0.0]
    current /= (size := np.linalg.norm(current))
    for _ in range(order - 1):
        following = omega * current - rates[-1] * before
        rates.append(float(np.linalg.norm(following)))
        before, current = current, following / rates[-1]
    far = np.array([1e9])
    log_tail = (log_spectrum(far) + 2 * order * np.log(far))[0] - 2 * np.log([size, *rates[1:]]).sum()
    return ladder(np.append(rates[1:], np.pi * np.exp(log_tail)))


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
    return expm(lags[:, None, None] * F) @ c @ c


def fitted(kernel: Correlation, order: int) -> Markov:
    """The nearest form that least squares finds, with time counted in the kernel's `time_scale`s."""
    lags = np.union1d(np.sinh(np.linspace(0, 8, 200)), np.linspace(0, _NEAR, 500))
    target = kernel(lags * kernel.time_scale)

    def error(system: Markov) -> float:
        return float(np.abs(correlation(system, lags) - target).max())

    tones = _tones(lags, target, order) if order > 1 and np.diff(target).max() > 1e-3 else None
    if tones is not None and error(tones) < 1e-4:
        return tones
    return min([_fitted_ladder(kernel, order), *filter(None, [tones])], key=error)


def _tones(lags: Array, target: Array, order: int) -> Markov:
    """A sum of damped cosines, for a kernel that rings. They are added one at a time, where they explain most."""

    def waves(dampings: Array, frequencies: Array, at: Array) -> Array:
        return np.exp(-np.outer(at, np.abs(dampings))) * np.cos(np.outer(at, frequencies))

    def misfit(guess: Array, count: int) -> Array:
        sizes, dampings, frequencies = guess.reshape(3, -1)
        return waves(dampings, frequencies * turning, lags[:count]) @ sizes**2 - target[:count]

    near, tones, turning = int(np.searchsorted(lags, _NEAR)), np.empty((3, 0)), np.empty(0, bool)
    choices = np.reshape(np.meshgrid([1e-4, 0.03, 0.1, 0.3, 1], np.linspace(0, 12, 601)), (2, -1))
    atoms = waves(choices[0], choices[1], lags[:near])
    squares = (atoms**2).sum(axis=0)
    while (room := order - len(turning) - turning.sum()) > 0:
        overlaps = np.maximum(-misfit(tones, near) @ atoms, 0) * ((choices[1] == 0) | (room > 1))
        best = np.argmax(overlaps**2 / squares)
        if (weight := overlaps[best] / squares[best]) < 1e-9:
            break
        tones, turning = np.c_[tones, [weight**0.5, *choices[:, best]]], np.append(turning, choices[1, best] > 0)
        tones = least_squares(misfit, tones.ravel(), max_nfev=30, args=(near,)).x.reshape(3, -1)
    sizes, dampings, frequencies = least_squares(misfit, tones.ravel(), max_nfev=30, args=(len(lags),)).x.reshape(3, -1)
    parts = []
    for size, damping, frequency, turns in zip(sizes, np.maximum(np.abs(dampings), 1e-9), frequencies, turning):
        F = np.array([[-damping, frequency], [-frequency, -damping]])[: 1 + turns, : 1 + turns]
        parts.append((size**2 / (sizes @ sizes), (F, -(F + F.T), np.eye(len(F)), np.eye(len(F))[0])))
    return side_by_side(parts)


def _fitted_ladder(kernel: Correlation, order: int) -> Markov:
    """The nearest ladder.

    The output keeps as many derivatives as the kernel has, up to half the order. The states above those are free to
    shape the tail.
    """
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
