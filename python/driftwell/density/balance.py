"""Solves for the masses that mutation and selection leave in balance."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.ndimage import label, maximum_filter
lazy from scipy.sparse.linalg import spsolve

from .._support.checks import Array
from ..data.timeline import Timeline
from ..errors import NumericalError
from ._sparse import approximate_inverse, factors_cheaply, generator, krylov_solve, require_room_to_solve
from .accuracy import Unconverged
from .potential import in_detailed_balance
from .setting import Setting, history, wall_cells

_BAND = 4
"""How many cells the operator reaches to each side."""
_ROUGH_CHANGE, _FINE_CHANGE = 0.02, 1e-5
"""At which stepping ends: for a first guess, and where Newton's method fails."""
_DEPTH_OF_PASS = 1e-4
"""Beside the peak. Wells that are parted by a lower density may exchange too little to be weighed."""
_DEEP_PASS, _DEEPEST_PASS = 12, 500
"""In e-folds, between two wells on a line. Beyond the second, the density would underflow."""
_TILTS = np.array([3.1, 2.3, 1.7, 1.3])
_UNDETERMINED = (
    "Parts of the grid exchange almost no mass, so their shares of the stationary density are not determined. Add "
    "noise, or use dw.evolve from a start of your choice."
)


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
        self.pass_level = 1.0
        """The density between wells beside the peak, if their shares hang on what flows there."""
        self.jumping = self._jump_rates()
        self.speed = float((np.sum(self.rates, axis=(0, 1)) + self.jumping).max())
        self.relaxation = max(self.grid.shape) ** 2 / float(np.median(np.sum(self.rates, axis=(0, 1))) or self.speed)
        """The time in which mutation would cross the grid, roughly."""

    @functools.cached_property
    def fitted(self) -> Any:
        return generator(self.grid, self.rates)

    def mutate(self, masses: Array) -> Array:
        return self.stepper.rate(masses, 0.0, self.held)

    def escape_rate(self, masses: Array) -> float:
        """From the walls' own fluxes where it can be, since the sum of all changes loses a rare one in rounding."""
        if self.jumping.any():
            return -float(self.mutate(masses).sum()) * self.grid.absorbs
        flows = np.reshape(self.rates * masses, (self.grid.dim, 2, *self.grid.shape))
        walls = (k for k in range(self.grid.dim) if not self.grid.is_periodic(k))
        return float(sum(flows[k, 0].take(-1, k).sum() + flows[k, 1].take(0, k).sum() for k in walls))

    def growth(self, masses: Array) -> Array:
        return np.zeros_like(masses) if self.setting.fitness is None else self.stepper.growth(masses, 0.0, self.held)

    def change(self, masses: Array) -> Array:
        return self.mutate(masses) + self.growth(masses) * masses

    def solve(self) -> tuple[Array, str]:
        """With a warning, if the shares of some wells are not determined."""
        if self.setting.fitness is not None or self.grid.absorbs or self.jumping.any():
            guess = self._relaxed(self.flat, _ROUGH_CHANGE)
            masses = self._newton(guess, None)
            return self._relaxed(guess, _FINE_CHANGE) if masses is None else masses, ""
        is_line = self.grid.dim == 1 and not self.grid.is_periodic(0)
        if is_line and (masses := self._on_line()) is not None:
            return masses, ""
        inverse = self._inverse(np.zeros_like(self.flat))
        guess = self._settled(self.flat, inverse)
        if (has_peaks := self._has_peaks(guess)) and (balanced := self._balanced) is not None:
            return balanced, ""
        masses = None if is_line else self._newton(guess, inverse)
        if masses is not None and not has_peaks and self._pass_level(masses) >= _DEPTH_OF_PASS:
            return masses, ""
        if self._balanced is not None:
            return self._balanced, ""
        if masses is None and guess is self.flat:
            raise Unconverged("The solve for the stationary density failed. Use a finer grid, or dw.evolve.")
        masses = guess if masses is None else masses
        self.pass_level = self._pass_level(masses)
        if self.pass_level >= _DEPTH_OF_PASS:
            return masses, ""
        # Wells that exchange no mass keep whatever shares they start with.
        tilt = np.exp(np.sin(self.grid.points / (self.grid.upper - self.grid.lower) @ _TILTS[: self.grid.dim])).ravel()
        settle = self._settled if factors_cheaply(self.grid) else self._newton
        first, second = (settle(start / start.sum(), inverse) for start in (masses, masses * tilt))
        is_determined = first is not None and second is not None and np.abs(first - second).sum() < 1e-3
        return masses, "" if is_determined else _UNDETERMINED

    def _settled(self, masses: Array, inverse: Callable[[Array], Array]) -> Array:
        """The three-point operator's solution, if that has been factored."""
        for _ in range(3 * factors_cheaply(self.grid)):
            masses = inverse(masses)
            masses /= masses.sum()
        return masses

    @functools.cached_property
    def _balanced(self) -> Array | None:
        return in_detailed_balance(self.setting.equations, self.grid, self.held)

    def _has_peaks(self, masses: Array) -> bool:
        """Whether it has several, however low."""
        cells = masses.reshape(self.grid.shape)
        return label((cells > 0) & (cells > 0.999 * maximum_filter(cells, 3)), np.ones([3] * self.grid.dim))[1] > 1

    def _pass_level(self, masses: Array) -> float:
        """The highest power of ten, beside the peak, above which all that is heavy hangs together."""
        cells = masses.reshape(self.grid.shape) / masses.max()
        for level in 10.0 ** -np.arange(3, 14):
            if np.ptp(label(cells > level)[0][cells > 1e-3]) == 0:
                return 1.0 if level == 1e-3 else float(level)
        return 1e-14

    def _jump_rates(self) -> Array:
        equations, rates = self.setting.equations, np.zeros(self.grid.size)
        for role in (role for role in equations.jump_roles if role.endswith(".rate")):
            rates += equations.evaluate(role, state=self.grid.points.reshape(-1, self.grid.dim), inputs=self.held)[
                :, 0
            ].clip(0)
        return rates

    def _on_line(self) -> Array | None:
        """Differences hold a density's digits only so far down, so wells behind a deep pass need the potential."""
        up, down = self.rates[0]
        if not ((up[:-1] > 0) | (down[1:] > 0)).all():
            return None
        logs = np.r_[0, np.cumsum(np.log(up[:-1] + 1e-30 * self.speed) - np.log(down[1:] + 1e-30 * self.speed))]
        depth = (np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1]) - logs).max()
        if depth > _DEEP_PASS and (self._balanced is not None or depth > _DEEPEST_PASS):
            return self._balanced
        masses = self._without_flux(int(logs.argmax()))
        return self._balanced if masses is None else masses

    def _without_flux(self, mode: int) -> Array | None:
        """Between reflecting walls on a line, no face carries any flux."""
        n, width = self.grid.size, 2 * _BAND + 1
        cells = np.arange(n)
        probes = np.array([self.mutate((cells % width == k) * 1.0) for k in range(width)])
        faces = cells + np.arange(-_BAND, _BAND + 1)[:, None]
        changes = np.where((faces >= 0) & (faces < n), probes[cells % width, np.clip(faces, 0, n - 1)], 0)
        inner = (faces >= 0) & (faces < n - 1) & (faces < cells + _BAND)
        flux = sparse.csc_array(
            (changes.cumsum(axis=0)[inner], (faces[inner], np.broadcast_to(cells, faces.shape)[inner])), (n - 1, n)
        )
        masses = np.insert(spsolve(flux[:, cells != mode], -flux[:, [mode]].toarray().ravel(), "NATURAL"), mode, 1)
        return masses / masses.sum() if masses[masses < 0].sum() > -0.02 * masses.sum() else None

    def _inverse(self, excess: Array) -> Callable[[Array], Array]:
        if not factors_cheaply(self.grid):
            excess = np.minimum(excess, 0)
        return approximate_inverse(
            self.grid, sparse.diags_array(1e-13 * self.speed + self.jumping - excess) - self.fitted
        )

    def _relaxed(self, masses: Array, enough: float) -> Array:
        """Steps over doubling spans, which lead to the stable, positive solution among the eigenvectors."""
        span, out, atoms = 10 / self.speed, history(self.grid, 2), np.zeros(wall_cells(self.grid))
        last_change = 0.0
        for _ in range(80):
            timeline = Timeline(
                np.array([0, span]), None, np.array([0, span]), np.arange(2), np.array([self.held] * 2), {}
            )
            steps = self.stepper.evolve(
                np.r_[masses, atoms], timeline.native(), enough / 20, np.inf, np.inf, True, 1, None, out
            )[0]
            if not out["p"][1].any():  # so few survive that they have long since settled
                return masses
            before, masses = masses, out["p"][1].ravel() / out["p"][1].sum()
            change = np.abs(masses - before).sum()
            if change < 1e-9 or change < min(enough, last_change / 2):
                return masses
            if steps > 20_000:
                break
            span, last_change = 2 * span, change
        raise NumericalError("The density does not settle: this fitness may keep it cycling. Use dw.evolve.")

    def _newton(self, masses: Array, inverse: Callable[[Array], Array] | None) -> Array | None:
        """None unless it converges to a density."""
        last_size = np.inf
        for _ in range(12):
            growth, change = self.growth(masses), self.change(masses)
            excess, residual = growth - change.sum(), change - change.sum() * masses
            inverse = inverse or self._inverse(excess)
            step = self._newton_step(masses, growth, excess, residual, inverse)
            masses = masses + step
            # Rounding, magnified by a slow exchange between wells, sets a floor.
            if (size := np.abs(step).sum()) < 1e-9 or not size < last_size:
                return masses if size < 1e-5 and masses[masses < 0].sum() > -0.02 else None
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
