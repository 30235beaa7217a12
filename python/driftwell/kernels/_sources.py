"""Chooses how each kernel is sampled, and describes that to the C++ core."""

import functools
import math
from typing import Any

import numpy as np

from .._support import resources
from .._support.checks import Array
from .._support.native import core
from . import _lattice
from ._cells import NODES, TERMS, TO_CHEBYSHEV, in_powers
from .base import Kernel
from .custom import Custom, Shape
from .fourier import FourierSeries
from .standard import Cauchy, Gaussian

FULL_ACCURACY = 1e-12
FITTED_ORDER = 8
"""Of the Markov form that stands in for a user's own rough kernel."""
_MOST_WORK = 2e10
_TRIAL_CELLS = 12


def is_rough(kernel: Kernel) -> bool:
    if kernel.derivatives == math.inf:
        return False
    if not isinstance(kernel, Custom):
        return True
    # Taylor arithmetic cannot see through sin(h) / h or a callback, but a Chebyshev series can.
    return bool(np.abs(TO_CHEBYSHEV @ kernel._shape(NODES / 2))[-4:].max() > 1e-14)


def source(kernel: Kernel, share: float, accuracy: float, start: float, end: float) -> Any:
    """A `core.Source` of noise with that kernel, which is no sum, and the variance `share`, from `start` to `end`."""
    amplitude, unit = math.sqrt(share), kernel.time_scale
    if isinstance(kernel, FourierSeries):
        cell = 2 * unit if kernel.frequencies.any() else 2 * max(abs(start), abs(end)) or 1.0
        return core.cosine_source(cell, kernel.frequencies, amplitude * np.sqrt(kernel.weights))
    if is_rough(kernel):
        F, _, _, output = kernel.markov(FITTED_ORDER)
        return core.markov_source(F, amplitude * output)
    if (lattice := _lattice_of(kernel)) is not None:
        levels = lattice.levels(accuracy)
        if share != 1:
            stride, taps, left, right = levels[0]
            levels = [(stride, taps, amplitude * left, amplitude * right), *levels[1:]]
        return core.lattice_source(lattice.cell * unit, levels)
    assert isinstance(kernel, Custom)
    cell, table = _expansion(kernel._shape, (end - start) / unit)
    return core.table_source(start, cell * unit, table.shape[1], amplitude * table.reshape(-1, table.shape[2]), True)


def _lattice_of(kernel: Kernel) -> _lattice.Lattice | None:
    """With time counted in the kernel's `time_scale`s."""
    if isinstance(kernel, Gaussian | Cauchy):
        return _built_in(isinstance(kernel, Gaussian))
    if not isinstance(kernel, Custom):
        raise TypeError(f"{kernel!r} cannot be sampled. Give its formula to dw.kernels.Custom.")
    shape = kernel._shape
    if "lattice" not in shape.cache:
        shape.cache["lattice"] = _lattice.moving_average(shape) or _lattice.fitted_mixture(shape)
    return shape.cache["lattice"]


@functools.cache
def _built_in(gaussian: bool) -> _lattice.Lattice:
    return _lattice.gaussian_mixture(math.sqrt(0.5), np.ones(1)) if gaussian else _lattice.cauchy()


def _expansion(shape: Shape, span: float) -> tuple[float, Array]:
    """A cell length, and on each cell the polynomials of functions that expand the noise over the whole span."""
    known = shape.cache.get("expansion")
    if known is None or known[0] != span:
        cell = 8.0
        while cell > 2**-8 and _unresolved_variance(shape, cell) > 1e-15:
            cell /= 2
        cells = math.floor(span / cell + 1e-5) + 1
        if cells > 2 * _TRIAL_CELLS:
            short, long = (_pivoted_factor(shape, cell, n).shape[1] for n in (_TRIAL_CELLS, 2 * _TRIAL_CELLS))
            if cells * TERMS * (long + max(long - short - 2, 0) * cells / _TRIAL_CELLS) ** 2 > _MOST_WORK:
                raise ValueError(
                    "This kernel's tail is so long that its noise must be drawn for the whole horizon at once, and "
                    f"{span:.3g} of its time scales are too many. Shorten the times, or multiply it by a wide Gaussian."
                )
        table = in_powers(_pivoted_factor(shape, cell, cells).reshape(cells, TERMS, -1), 1e-8)
        known = shape.cache["expansion"] = span, cell, table
    return known[1:]


def _unresolved_variance(shape: Shape, cell: float) -> float:
    last = TO_CHEBYSHEV[-10:]
    return float(np.diag(last @ shape((NODES[:, None] - NODES) * cell / 2) @ last.T).max())


def _pivoted_factor(shape: Shape, cell: float, cells: int) -> Array:
    """Cholesky's factor of the covariance at the cells' nodes, a column at a time, until no variance is left."""
    times = ((np.arange(cells)[:, None] + (NODES + 1) / 2) * cell).ravel()
    factor, left, rank = np.empty((0, len(times))), np.ones(len(times)), 0
    while left.max() > 1e-10:
        if rank == len(factor):
            resources.require_memory(32 * (rank + 16) * len(times), "Sampling this kernel", "Shorten the times.")
            factor = np.vstack([factor, np.empty((rank + 16, len(times)))])
        # The first of the nearly equal candidates, so that rounding does not decide.
        pivot = int(np.argmax(left > 0.9 * left.max()))
        factor[rank] = (shape(times - times[pivot]) - factor[:rank, pivot] @ factor[:rank]) / math.sqrt(left[pivot])
        left, rank = left - factor[rank] ** 2, rank + 1
        if not left.min() > -1e-7:
            raise ValueError("The kernel is not a covariance over this horizon: it gives a negative variance.")
    return factor[:rank].T
