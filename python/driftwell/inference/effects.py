"""Random effects: parameters whose values in each series are drawn from a normal law, and integrated out.

The integral is by adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994), about each series' own mode. Effects are
counted here in deviations of their law.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.stats import qmc

from .._support.checks import Array
from .engine import Engine
from .stencil import derivatives, offsets

_ORDERS = {1: 15, 2: 7, 3: 5, 4: 3, 5: 3}
"""Nodes along each axis, by the number of axes. More axes take scattered nodes."""
_SCATTERED = 512
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 40, 1.5, 1e-6
_MOST_ITEMS = 1 << 18


class Modes(NamedTuple):
    """For each pair of a set and a series: the effects, and the Hessian of their negative log density."""

    effects: Array
    hessians: Array


class RandomEffects(Engine):
    """Its sets are those of `inner`, followed by the deviation of each of the `entries` that are random."""

    def __init__(self, inner: Engine, entries: Any, refinement: int = 0) -> None:
        self.inner, self.entries, self.setup, self.refinement = inner, entries, inner.setup, refinement
        self.resolution = max(inner.resolution, 1e-5)
        count, series = len(entries), self.setup.series
        self._modes = Modes(np.zeros((series, count)), np.tile(np.eye(count), (series, 1, 1)))

    def values(self, sets: Array, series: Any = None) -> Array:
        count = max(_MOST_ITEMS // (self.setup.series * len(self._rule[0])), 1)
        return np.concatenate([self._integrals(sets[k : k + count])[0] for k in range(0, len(sets), count)])

    def centred(self, centre: Array) -> tuple[float, Any]:
        totals, modes, _ = self._integrals(centre[None])
        return totals.item(), modes

    def nearby(self, decisions: Any, sets: Array) -> Array:
        self._modes = decisions
        return self.values(sets)

    def means(self, values: Array) -> Array:
        """Of each series' effects given its data, in the model's units."""
        return self._integrals(values[None])[2] * values[-len(self.entries) :]

    def probes(self, values: Array) -> tuple[Array, Any]:
        """Sets for `inner`, with their series: at each one's mode, and then a deviation to either side."""
        (effects, hessians), series = self._integrals(values[None])[1], np.arange(self.setup.series)
        shifts = _roots(hessians).sum(axis=-1) / math.sqrt(len(self.entries))
        trials = effects[:, None] + shifts[:, None] * np.array([0, 1, -1])[:, None]
        sets = self._sets(np.tile(values, (len(series), 1)), trials)
        return np.concatenate(sets.swapaxes(0, 1)), np.tile(series, 3)

    @functools.cached_property
    def _rule(self) -> tuple[Array, Array]:
        """Nodes, and the logs of weights that integrate a function that is nearly a standard normal density."""
        count = len(self.entries)
        if count in _ORDERS:
            points, weights = np.polynomial.hermite_e.hermegauss(
                _ORDERS[count] + self.refinement * max(10 - 2 * count, 2)
            )
            nodes: Any = np.array(list(itertools.product(points, repeat=count)))
            logs = np.array(list(map(sum, itertools.product(np.log(weights / weights.sum()), repeat=count))))
        else:
            half = qmc.MultivariateNormalQMC(np.zeros(count), rng=0).random(_SCATTERED // 2 * 4**self.refinement)
            nodes, logs = np.r_[half, -half], np.full(2 * len(half), -math.log(2 * len(half)))
        return nodes, logs + (nodes**2).sum(axis=1) / 2

    def _sets(self, sets: Array, effects: Array) -> Array:
        """From a set for each pair, and `effects` of shape `(pairs, trials, entries)`."""
        count = len(self.entries)
        found = np.repeat(sets[:, None, :-count], effects.shape[1], axis=1)
        found[..., self.entries] += effects * sets[:, None, -count:]
        return found

    def _costs(self, sets: Array, series: Any, effects: Array) -> Array:
        found = self._sets(sets, effects)
        totals = self.inner.values(found.reshape(-1, found.shape[-1]), series.repeat(effects.shape[1]))
        return (effects**2).sum(axis=-1) / 2 - totals.reshape(effects.shape[:2])

    @np.errstate(all="ignore")
    def _integrals(self, given: Array) -> tuple[Array, Modes, Array]:
        """Each set's log-likelihood, and each pair's modes and mean effects."""
        self.evaluations += len(given)
        sets, series = given.repeat(self.setup.series, axis=0), np.tile(np.arange(self.setup.series), len(given))
        modes, (nodes, log_weights) = self._modes_of(sets, series), self._rule
        roots = _roots(modes.hessians)
        effects = modes.effects[:, None] + nodes @ roots.mT
        logs = log_weights - self._costs(sets, series, effects)
        peaks = logs.max(axis=1, keepdims=True)
        weights = np.exp(logs - peaks)
        masses = weights.sum(axis=1)
        totals = (peaks[:, 0] + np.log(masses) + np.linalg.slogdet(roots)[1]).reshape(len(given), -1).sum(axis=1)
        means = np.einsum("pn,pne->pe", weights, effects) / masses[:, None]
        return np.where(np.isfinite(totals), totals, -np.inf), modes, means

    def _modes_of(self, sets: Array, series: Any) -> Modes:
        """By Newton steps in all pairs at once, from the last modes. A step that loses is halved."""
        effects, hessians = (part[series] for part in self._modes)
        trials, best = effects.copy(), np.full(len(sets), np.inf)
        around, active = np.vstack([np.zeros(len(self.entries)), offsets(len(self.entries))]), np.arange(len(sets))
        for _ in range(_MOST_STEPS):
            steps = 0.1 / np.sqrt(np.diagonal(hessians[active], axis1=1, axis2=2))
            costs = self._costs(sets[active], series[active], trials[active, None] + steps[:, None] * around)
            is_better = np.isfinite(costs).all(axis=1) & (costs[:, 0] < best[active] + 1e-2)
            won, lost, costs = active[is_better], active[~is_better], costs[is_better]
            # Where the start itself is invalid, the way back is towards the mean.
            back = effects[lost] * np.isfinite(best[lost, None]) - trials[lost]
            trials[lost] += back / 2
            gradients, bends = derivatives(costs[:, 1:] - costs[:, :1], steps[is_better])
            curvatures, axes = np.linalg.eigh(bends)
            hessians[won] = (axes * np.maximum(np.abs(curvatures), 0.5)[:, None]) @ axes.mT
            newton = -np.linalg.solve(hessians[won], gradients[..., None])[..., 0]
            lengths = np.linalg.norm(newton, axis=1, keepdims=True)
            effects[won], best[won] = trials[won], costs[:, 0]
            trials[won] += newton / np.maximum(lengths / _LONGEST_STEP, 1)
            is_open = -(newton * gradients).sum(axis=1) > max(_SETTLED, self.inner.resolution)
            effects[won[~is_open]] = trials[won[~is_open]]
            active = np.concatenate([won[is_open], lost[np.abs(back).max(axis=1) > 1e-4]])
            if not active.size:
                break
        return Modes(effects, hessians)


def _roots(hessians: Array) -> Array:
    return np.linalg.cholesky(np.linalg.inv(hessians))
