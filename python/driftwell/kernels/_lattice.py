"""Designs the moving averages that sample stationary smooth noise.

With draws `spacing` apart and a filter whose Fourier transform is sqrt(spacing * spectrum), the average has that
spectrum, provided that the spectrum is negligible beyond pi / spacing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy.optimize import nnls

from .._support.checks import Array
from ._cells import NODES, TERMS, TO_CHEBYSHEV, terms_needed, to_powers

OCTAVE = 4
"""A mixture's Gaussians are this many to a doubling of the width."""
_SPACING = 0.6
_MOST_TAPS = 2048


@dataclass(frozen=True)
class Lattice:
    """Filters by level, finest first. Each maps a cell's draws to the Chebyshev coefficients of the noise on it."""

    cell: float
    stride: int
    filters: list[Array]
    _levels: dict[float, list[Any]] = field(default_factory=dict)

    def levels(self, accuracy: float) -> list[tuple[int, int, Array, Array]]:
        """In the form of `core.lattice_source`, with polynomials cut off at that accuracy."""
        if accuracy not in self._levels:
            levels, coarser = [], np.zeros((0, 0))
            for own in reversed(self.filters):
                halves = [TO_CHEBYSHEV @ np.vander((NODES + side) / 2, len(coarser), True) for side in (-1, 1)]
                whole = np.hstack([own, halves[0] @ coarser])
                terms = terms_needed(np.linalg.norm(whole, axis=1), accuracy)
                left, right = (to_powers(terms) @ np.hstack([own, half])[:terms] for half in halves)
                levels.append((self.stride, own.shape[1], left, right))
                coarser = to_powers(terms) @ whole[:terms]
            self._levels[accuracy] = levels[::-1]
        return self._levels[accuracy]


def _filter(spectrum: Array, stride: int, floor: float) -> Array:
    """`spectrum` is for a lattice of unit spacing, at the frequencies of a real FFT of half that spacing."""
    count = 2 * (len(spectrum) - 1)
    frequencies = np.arange(len(spectrum)) * (4 * np.pi / count)
    # Each row is the filter at a node's distance from the draws, which lie half a spacing off the cell's centre.
    shifts = np.exp(1j * np.outer(NODES * stride / 2 + 0.5, frequencies))
    values = np.fft.fftshift(np.fft.irfft(np.sqrt(spectrum) * shifts)[:, ::2], axes=1) * 2
    centre = values.shape[1] // 2
    offsets = np.flatnonzero(np.abs(values).max(axis=0) > floor) - centre + 0.5
    half = min(math.ceil(2 * np.abs(offsets).max(initial=1) / stride) * stride // 2, centre // stride * stride)
    return TO_CHEBYSHEV @ values[:, centre - half : centre + half][:, ::-1]


def gaussian_mixture(narrowest: float, shares: Array) -> Lattice:
    """For the kernel sum_j shares[j] exp(-h^2 / (4 sigma_j^2)), with sigma_j = narrowest * 2^(j / OCTAVE)."""
    # The narrowest terms of a mixture are faint, so its finest cells can be long.
    stride, count = (4, 128) if len(shares) == 1 else (8, 512)
    frequencies = np.arange(count // 2 + 1) * (4 * np.pi / count)
    sigmas = 2 ** (np.arange(OCTAVE) / OCTAVE) / _SPACING
    spectra = 2 * np.sqrt(np.pi) * sigmas[:, None] * np.exp(-(np.outer(sigmas, frequencies) ** 2))
    octaves = np.append(shares, np.zeros(-len(shares) % OCTAVE)).reshape(-1, OCTAVE)
    filters = [_filter(octave @ spectra, stride, 1e-10) for octave in octaves]
    return Lattice(stride * _SPACING * narrowest, stride, filters)


def cauchy() -> Lattice:
    """1 / (1 + h^2) is the mean of exp(-s h^2) over an exponential s, which the trapezium rule in log s sums to 1e-11.

    The widths end at about 5000, and the last takes the share of all the wider ones, 1e-8.
    """
    rates = 24 * 4.0 ** (-np.arange(16 * OCTAVE) / OCTAVE)
    shares = rates * np.exp(-rates) * math.log(4) / OCTAVE
    shares[-1] += 1 - shares.sum()
    return gaussian_mixture(0.5 / math.sqrt(rates[0]), shares)


def moving_average(kernel: Callable[[Any], Any]) -> Lattice | None:
    """One level, for a kernel that changes over about one unit of lag, if both it and its spectrum die out."""
    fineness = 64
    values = kernel(np.arange(1 << 16) / fineness)
    reach = int(np.flatnonzero(np.abs(values) > 1e-14).max())
    if 4 * reach > len(values):
        return None
    values = values[: max(4 * reach, 4096)]
    band = np.fft.hfft(values)[: len(values)]
    step = int(len(values) / (np.flatnonzero(np.abs(band) > 1e-13 * band.max()).max() + 1))
    if step < 2:
        return None
    # Sampled twice a spacing, which is enough since nothing is left at those frequencies.
    spacing, count = step / fineness, 2 * (len(values) // step)
    lags = np.arange(count + 1) * spacing / 2
    spectrum = np.fft.hfft(kernel(lags))[: count + 1] / 2
    chebyshev = _filter(np.where(spectrum > 1e-15 * spectrum.max(), spectrum, 0), 4, 2e-8)
    centre = (np.cos(np.arange(TERMS) * np.pi / 2) @ chebyshev).ravel()
    found = np.correlate(centre, centre, "full")[len(centre) - 1 :]
    if len(centre) > _MOST_TAPS or np.abs(found - kernel(np.arange(len(centre)) * spacing)).max() > 1e-7:
        return None
    return Lattice(4 * spacing, 4, [chebyshev])


def fitted_mixture(kernel: Callable[[Any], Any]) -> Lattice | None:
    """For a kernel with a long tail that is a mixture of Gaussians, as the rational quadratic ones are."""
    sigmas = 2 ** (np.arange(-8 * OCTAVE, 26 * OCTAVE) / OCTAVE)
    lags = np.append(0, np.geomspace(2.0**-10, 2.0**25, 900))
    terms, target = np.exp(-((lags[:, None] / (2 * sigmas)) ** 2)), kernel(lags)
    if (np.diff(target) > 1e-9).any():
        return None
    shares = nnls(terms, target, maxiter=100 * len(sigmas))[0]
    if np.abs(terms @ shares - target).max() > 1e-7:
        return None
    first, last = np.flatnonzero(shares > 1e-10)[[0, -1]]
    return gaussian_mixture(sigmas[first], shares[first : last + 1])
