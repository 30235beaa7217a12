"""The exact moments of dx/dt = A x + b + w.

With Phi(r) = exp(A r), and L(r) the covariance that white noise of the same cov would build up in a time r, every
double integral of the kernel reduces to single ones of kernel * Phi * L. Only forward exponentials appear, so nothing
cancels at long times, and A may be singular, stiff or unstable.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.linalg import expm

from .._support.checks import Array
from .._support.native import core
from ..kernels import FourierSeries, Kernel
from ..model.starts import Gaussian

_POINTS = 16
_BATCH_ENTRIES = 1 << 19


class Response:
    """`kernel=None` is white noise."""

    def __init__(
        self, A: Array, b: Array, noise_cov: Array, kernel: Kernel | None, start: Gaussian, times: Array, t0: float
    ) -> None:
        self.A, self.b, self.noise_cov, self.kernel, self.start, self.t0 = A, b, noise_cov, kernel, start, t0
        self.elapsed = times - t0
        self.intervals = np.diff(times, prepend=t0)
        # The norm is exact only where it is over 1/2, so it is taken over the whole time.
        span = float(self.elapsed[-1]) or 1.0
        self.speed = core.balanced_norm(A * span) / span
        self.unit = 1 / self.speed if self.speed else span
        self.moves, self.white = self._propagators(self.intervals)

    def mean(self) -> Array:
        return self._exponentials(self.elapsed) @ self.start.mean + self._forced(0.0, self.b[:, None])[..., 0]

    def cov(self) -> Array:
        whole = self._exponentials(self.elapsed)
        inherited = whole @ self.start.matrix() @ whole.mT
        if self.kernel is None:
            total = self._propagators(self.elapsed)[1]
        elif isinstance(self.kernel, FourierSeries):
            total = np.sum([r @ self.noise_cov @ r.mT for r in self._fourier_responses(self.kernel)], axis=0)
        else:
            total = 2 * self._half_cov(whole)
        return (inherited + total + (inherited + total).mT) / 2

    def autocov(self) -> Array:
        """From the covariances of what each interval adds, carried forward along both axes."""
        count, dim = len(self.intervals), len(self.A)
        table, diagonal = np.zeros((count, count, dim, dim)), np.arange(count)
        if self.kernel is None:
            table[diagonal, diagonal] = self.white
        elif not isinstance(self.kernel, FourierSeries):
            late, early = np.tril_indices(count)
            cases = np.column_stack(
                [self.intervals[late], self.intervals[early], self.elapsed[late] - self.elapsed[early]]
            )
            mantissas, exponents = np.frexp(cases)  # equal spacing leaves few distinct cases
            _, first, inverse = np.unique(np.ldexp(mantissas.round(11), exponents), True, True, axis=0)
            p, q, lag = cases[first].T
            blocks = (self._integrals(p, q, lag)[:, 1] + self._integrals(q, p, -lag)[:, 1].mT)[inverse.ravel()]
            table[late, early], table[early, late] = blocks, blocks.mT
        table[0, 0] += self.moves[0] @ self.start.matrix() @ self.moves[0].T
        for k in range(1, count):
            table[k] += self.moves[k] @ table[k - 1]
        for k in range(1, count):
            table[:, k] += table[:, k - 1] @ self.moves[k].T
        if isinstance(self.kernel, FourierSeries):
            for response in self._fourier_responses(self.kernel):
                table += (response @ self.noise_cov)[:, None] @ response.mT
        return table

    def _half_cov(self, whole: Array) -> Array:
        """Y(t) = int_0^t kernel(r) Phi(r) L(t - r) dr, which with its transpose is the covariance."""
        before = np.concatenate([np.eye(len(self.A))[None], whole[:-1]])
        starts = self.elapsed - self.intervals
        added = before[:, None] @ self._integrals(self.intervals, self.intervals, -starts)
        memory = np.cumsum(added[:, 0], axis=0)
        half = added[:, 1].copy()
        half[1:] += memory[:-1] @ self.white[1:]
        for k in range(1, len(half)):
            half[k] += self.moves[k] @ half[k - 1] @ self.moves[k].T
        return half

    def _exponentials(self, lengths: Array) -> Array:
        """Phi, with its digits kept even where it has decayed far below 1."""
        doublings = np.ceil(np.log2(np.maximum(lengths / self.unit, 1))).astype(int)
        result = self._propagators(np.ldexp(lengths, -doublings))[0]
        for level in range(doublings.max()):
            result[doublings > level] @= result[doublings > level]
        return result

    def _propagators(self, lengths: Array) -> tuple[Array, Array]:
        """Phi and L."""
        distinct, places = np.unique(lengths, return_inverse=True)
        change, spread = core.transitions(self.A, self.noise_cov, distinct)[places].swapaxes(0, 1)
        return change + np.eye(len(self.A)), spread

    def _forced(self, frequency: float, columns: Array) -> Array:
        """The response from rest to the forcing `columns * cos(frequency t)`."""
        dim, count = columns.shape
        if not (size := np.abs(columns).max()):
            return np.zeros((len(self.elapsed), dim, count))
        turning = np.eye(count) * (1j * frequency if frequency else 0)
        augmented = np.block([[self.A, columns / (size * self.unit)], [np.zeros((count, dim)), turning]])
        corner = expm(self.elapsed[:, None, None] * augmented)[:, :dim, dim:]
        return (corner * np.exp(1j * frequency * self.t0)).real * size * self.unit

    def _fourier_responses(self, kernel: FourierSeries) -> list[Array]:
        identity = np.eye(len(self.A))
        return [self._forced(f, math.sqrt(weight) * identity) for f, weight in zip(kernel.frequencies, kernel.weights)]

    def _integrals(self, p: Array, q: Array, lag: Array) -> Array:
        """int_0^p kernel(lag - r) Phi(r) X dr, for X = I and X = L(min(q, p - r)), on an axis of length 2."""
        kernel, count, dim = self.kernel, len(p), len(self.A)
        assert kernel is not None

        def integrand(case: Any, r: Array) -> Array:
            weights, values = kernel(lag[case] - r), np.zeros((*r.shape, 2, dim, dim))
            if (counts := np.abs(weights) > 1e-30).any():
                moves = self._propagators(r[counts])[0] * weights[counts, None, None]
                white = self._propagators(np.minimum(q[case], p[case] - r)[counts])[1]
                values[counts] = np.stack([moves, moves @ white], axis=1)
            return values

        kink, totals = np.maximum(p - q, 0), np.zeros((count, 2, dim, dim))
        finest = min(kernel.time_scale, 1 / self.speed if self.speed else math.inf)
        edges = np.concatenate([np.zeros(count), kink]), np.concatenate([kink, p])
        _integrate(integrand, *_graded(np.tile(np.arange(count), 2), *edges, 2 * finest), finest / 16, totals)
        return totals


def _graded(cases: Any, lower: Array, upper: Array, finest: float) -> tuple[Array, Array, Array]:
    """Panels that double in length away from the ends, where all the narrow features lie."""
    panels = []
    while len(cases):
        done = upper - lower <= 2 * finest
        panels.append((cases[done], lower[done], upper[done]))
        cases, lower, upper = cases[~done], lower[~done], upper[~done]
        panels += [(cases, lower, lower + finest), (cases, upper - finest, upper)]
        lower, upper, finest = lower + finest, upper - finest, 2 * finest
    cases, lower, upper = map(np.concatenate, zip(*panels))
    return cases[upper > lower], lower[upper > lower], upper[upper > lower]


def _integrate(
    integrand: Callable[[Array, Array], Array], cases: Array, lower: Array, upper: Array, shortest: float, totals: Array
) -> None:
    """Adds Gauss's rule on each panel to its case's total, halving the panels whose Legendre series is unfinished."""
    batch, scale = max(_BATCH_ENTRIES // (_POINTS * totals[0].size), 1), np.zeros(totals.shape[1:])
    nodes, weights = np.polynomial.legendre.leggauss(_POINTS)
    last_terms = np.polynomial.legendre.legvander(nodes, _POINTS - 1)[:, -2:].T * weights
    pending = [(cases, lower, upper)]
    while pending:
        whole = pending.pop()
        if len(whole[0]) > batch:
            pending.append((whole[0][batch:], whole[1][batch:], whole[2][batch:]))
        cases, lower, upper = (part[:batch] for part in whole)
        half = (upper - lower)[:, None] / 2
        values = integrand(cases[:, None], lower[:, None] + half * (1 + nodes)) * half[..., None, None, None]
        scale = np.maximum(scale, np.abs(values).max(axis=(0, 1), initial=0))
        sizes = np.sqrt(np.diagonal(scale, axis1=1, axis2=2))
        allowed = 1e-9 * np.maximum(scale, 1e-3 * sizes[:, :, None] * sizes[:, None, :])
        tails = np.abs(np.tensordot(last_terms, values, (1, 1))).max(axis=0)
        split = (tails > allowed).any(axis=(1, 2, 3)) & (upper - lower > np.maximum(shortest, 1e-14 * upper))
        np.add.at(totals, cases[~split].astype(int), np.tensordot(weights, values[~split], (0, 1)))
        if split.any():
            middle = (lower + upper)[split] / 2
            pending.append((np.tile(cases[split], 2), np.append(lower[split], middle), np.append(middle, upper[split])))
