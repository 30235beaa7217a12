"""Solves for the masses that mutation and selection leave in balance."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import spsolve

from .._support.checks import Array
from ..data.timeline import Timeline
from ..errors import NumericalError
from ._sparse import approximate_inverse, factors_cheaply, generator, krylov_solve, require_room_to_solve
from .setting import Setting, history

_BAND = 4
"""How many cells the operator reaches to each side."""


class Balance:
    """The equation `L p + a(p) p = rate p`, for flat arrays of masses that sum to 1.

    The eighth-order operator is only ever applied. Its three-point cousin is factored, as a preconditioner.
    """

    def __init__(self, setting: Setting) -> None:
        require_room_to_solve(setting.grid)
        self.setting, self.grid, self.stepper = setting, setting.grid, setting.stepper()
        self.held, self.flat = setting.timeline.inputs[0], np.full(setting.grid.size, 1 / setting.grid.size)
        self.mutate(self.flat)  # tabulates the coefficients
        self.rates = [self.stepper.fitted_rates(k) for k in range(self.grid.dim)]
        self.speed = float(np.sum(self.rates, axis=(0, 1)).max())

    @functools.cached_property
    def fitted(self) -> Any:
        return generator(self.grid, self.rates)

    def mutate(self, masses: Array) -> Array:
        return self.stepper.rate(masses, 0.0, self.held)

    def growth(self, masses: Array) -> Array:
        return np.zeros_like(masses) if self.setting.fitness is None else self.stepper.growth(masses, 0.0, self.held)

    def change(self, masses: Array) -> Array:
        return self.mutate(masses) + self.growth(masses) * masses

    def solve(self) -> tuple[Array, list[str]]:
        inverse = None
        if self.setting.fitness is not None or self.grid.absorbs:
            guess = self._relaxed()
        elif self.grid.dim == 1 and not self.grid.is_periodic(0) and (masses := self._without_flux()) is not None:
            return masses, []
        else:
            inverse = self._inverse(np.zeros_like(self.flat))
            guess = self.flat
            if factors_cheaply(self.grid):
                guess, other = (self._settled(inverse, p) for p in (self.flat, self.flat.cumsum() ** 2))
                if np.abs(guess - other).sum() > 1e-3:
                    return guess, [
                        "Parts of the grid exchange almost no mass, so their shares of the stationary density are not "
                        "determined. Add noise, or use dw.evolve from a start of your choice."
                    ]
        masses = self._newton(guess, inverse)
        if masses is not None and masses[masses < 0].sum() > -0.02:
            return masses, []
        if guess is self.flat:
            raise NumericalError(
                "The solve for the stationary density did not converge. Use a finer grid, or dw.evolve."
            )
        finer = tuple(3 * n for n in self.grid.shape)
        return guess, [f"The grid is too coarse for the high-order solve, so the density is rough. Try shape {finer}."]

    def _without_flux(self) -> Array | None:
        """Between reflecting walls on a line, no face carries any flux.

        That equation, unlike the balance of each cell, fixes the shares of two wells however high the barrier.
        """
        n, width = self.grid.size, 2 * _BAND + 1
        cells = np.arange(n)
        probes = np.array([self.mutate((cells % width == k) * 1.0) for k in range(width)])
        faces = cells + np.arange(-_BAND, _BAND + 1)[:, None]
        changes = np.where((faces >= 0) & (faces < n), probes[cells % width, np.clip(faces, 0, n - 1)], 0)
        inner = (faces >= 0) & (faces < n - 1) & (faces < cells + _BAND)
        flux = sparse.csc_array(
            (changes.cumsum(axis=0)[inner], (faces[inner], np.broadcast_to(cells, faces.shape)[inner])), (n - 1, n)
        )
        up, down = self.rates[0]
        if not ((up[:-1] > 0) | (down[1:] > 0)).all():
            return None
        mode = int(
            np.r_[0, np.cumsum(np.log(up[:-1] + 1e-30 * self.speed) - np.log(down[1:] + 1e-30 * self.speed))].argmax()
        )
        masses = np.insert(spsolve(flux[:, cells != mode], -flux[:, [mode]].toarray().ravel(), "NATURAL"), mode, 1)
        return masses / masses.sum() if masses[masses < 0].sum() > -0.02 * masses.sum() else None

    def _inverse(self, excess: Array) -> Callable[[Array], Array]:
        if not factors_cheaply(self.grid):
            excess = np.minimum(excess, 0)
        return approximate_inverse(self.grid, sparse.diags_array(1e-13 * self.speed - excess) - self.fitted)

    @staticmethod
    def _settled(inverse: Callable[[Array], Array], masses: Array) -> Array:
        for _ in range(3):
            masses = inverse(masses / masses.sum())
        return masses / masses.sum()

    def _relaxed(self) -> Array:
        """Rough steps over doubling spans, which lead to the stable, positive solution among the eigenvectors."""
        masses, span, out = self.flat, 10 / self.speed, history(self.grid, 2)
        last_change = 0.0
        for _ in range(80):
            timeline = Timeline(
                np.array([0, span]), None, np.array([0, span]), np.arange(2), np.array([self.held] * 2), {}
            )
            steps = self.stepper.evolve(masses, timeline.native(), 1e-3, np.inf, True, 1, None, out)[0]
            before, masses = masses, out["p"][1].ravel() / out["p"][1].sum()
            change = np.abs(masses - before).sum()
            if change < 1e-9 or change < min(0.02, last_change / 2):
                return masses
            if steps > 20_000:
                break
            span, last_change = 2 * span, change
        raise NumericalError("The density does not settle: this fitness may keep it cycling. Use dw.evolve.")

    def _newton(self, masses: Array, inverse: Callable[[Array], Array] | None) -> Array | None:
        last_size = np.inf
        for _ in range(12):
            growth, change = self.growth(masses), self.change(masses)
            excess, residual = growth - change.sum(), change - change.sum() * masses
            inverse = inverse or self._inverse(excess)
            step = self._newton_step(masses, growth, excess, residual, inverse)
            masses = masses + step
            if (size := np.abs(step).sum()) < 1e-9:
                return masses
            if not size < last_size:
                # Rounding, magnified by a slow exchange between wells, sets a floor.
                return masses if size < 1e-5 else None
            last_size = size
        return None

    def _newton_step(
        self, masses: Array, growth: Array, excess: Array, residual: Array, inverse: Callable[[Array], Array]
    ) -> Array:
        null = inverse(masses) if factors_cheaply(self.grid) else masses

        def massless(right: Array) -> Array:
            v = inverse(right)
            return v - v.sum() / null.sum() * null

        def jacobian(v: Array) -> Array:
            out = self.mutate(v) + excess * v
            # The growth is linear in masses of a fixed sum, so this difference is exact.
            if self.setting.fitness is not None and (size := np.abs(v).sum()):
                out += masses * (self.growth(masses + v / size) - growth) * size
            return out.sum() * masses - out

        return krylov_solve(jacobian, massless, residual - residual.sum() * masses, 1e-5)
