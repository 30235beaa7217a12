"""Finds the maximum of the exact likelihood at the least cost.

The maximum on each rung of the ladder is checked by the next, a standard error to either side, and the search goes on
there only if the two differ in shape.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from ..errors import NumericalError
from ..filters.default import gives_up
from ..filters.particle import Particle
from .corners import rounded
from .effects import RandomEffects
from .engine import Engine
from .iterated import iterated_filtering
from .ladder import Rung, budgeted_runs, ladder
from .objective import Minimum, Objective
from .parameters import Parameters
from .runs import Runs
from .scale import Scale
from .search import minimise
from .setup import Setup
from .surface import minimise_noisy, noise_at
from .transitions import Transitions

_MOST_SHIFT, _MOST_BEND = 0.1, 0.2
"""Of the maximum in standard errors, and of its curvature as a share, by which two likelihoods may differ."""
_MOST_GAP = 0.5
"""Between their values, where there are no standard errors to go by."""
_FIRST_PARTICLES = 2000
_USUAL_WORK, _MOST_WORK = 500, 5000
"""That one likelihood may take to reach the wanted noise, and to reach a noise of 1, as `Run.work` counts it."""
_CHECKED_SERIES, _MOST_REFINEMENTS = 32, 3


@dataclass
class Maximum:
    """The minimum of an objective.

    Attributes:
        reference: A finer likelihood that was found to agree there, if one was asked.
        offset: By how much that exceeds the objective's own.
        others: The minima from other starts.
    """

    objective: Objective
    minimum: Minimum
    reference: Engine | None = None
    offset: float = 0.0
    others: list[Minimum] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def values(self) -> Array:
        return self.objective.scale.values(self.minimum.point)


def minimum_of(objective: Objective, start: Array) -> Minimum | None:
    return (minimise_noisy if objective.engine.is_noisy else minimise)(objective, start)


class Climb:
    """`wanted_noise` is the deviation of a log-likelihood that the default's particles aim at."""

    def __init__(
        self,
        setup: Setup,
        parameters: Parameters,
        with_jacobian: bool,
        wanted_noise: float,
        tick: Callable[[], None] | None,
    ) -> None:
        self._setup, self._scale, self._with_jacobian, self._tick = setup, Scale(parameters), with_jacobian, tick
        self._wanted_noise, self._engines = wanted_noise, list[Engine]()

    @property
    def evaluations(self) -> int:
        return sum(engine.evaluations for engine in self._engines)

    def maximum(self, starts: int) -> Maximum:
        points = self._points(starts)
        if isinstance(method := self._setup.method, Particle):
            return self._by_particles(method, points)
        found = self._climbed(ladder(self._setup, self._scale.values(points[0])), points)
        if not self._setup.is_random:
            found.minimum = rounded(found.objective, found.minimum)
        return self._checked(found)

    def with_effects(self, names: list[str], starts: int) -> Maximum:
        """A fit without them comes first. Its errors say how much one series can tell, so they start the spreads."""
        parameters, points = self._scale.parameters, self._points(starts)
        rungs = ladder(self._setup, start := self._scale.values(points[0]))[:2]
        pooled = self._climbed(rungs[:1], points)
        values = pooled.values if pooled.minimum.is_clear else start
        spreads = np.where(values, np.maximum(np.abs(values), np.abs(start)), 1) / 4
        if pooled.minimum.is_clear:
            errors = np.linalg.norm(self._scale.jacobian(pooled.minimum.point) @ pooled.minimum.root, axis=1)
            spreads = np.minimum(errors * math.sqrt(self._setup.series), 2 * spreads)
        entries = np.concatenate([np.r_[parameters.places[name]] for name in names])
        shapes = {f"spread[{name}]": parameters.shapes[name] for name in names}
        self._scale = Scale(replace(parameters, start=values).with_positive(shapes, spreads[entries]))
        found = self._climbed(rungs, self._points(1), entries)
        for _ in range(_MOST_REFINEMENTS):
            own = found.objective.engine
            assert isinstance(own, RandomEffects)
            finer = self._counted(RandomEffects(own.inner, entries, own.refinement + 1))
            if (gap := self._gap(found, finer)) is not None:
                return replace(found, offset=found.offset + gap)
            found.objective = self._objective(finer)
            found.minimum = minimise(found.objective, found.minimum.point) or found.minimum
        found.notes.append("The integral over the random effects did not settle. Try them on a scale of logs.")
        return found

    def _points(self, starts: int) -> list[Array]:
        first = self._scale.point(self._scale.parameters.start)
        return [first, *(self._scale.scattered(first, starts - 1) if starts > 1 else ())]

    def _counted[E: Engine](self, engine: E) -> E:
        self._engines += [engine] * (engine not in self._engines)
        return engine

    def _objective(self, engine: Engine) -> Objective:
        return Objective(self._counted(engine), self._scale, self._with_jacobian, self._tick)

    def _climbed(self, rungs: list[Rung], points: list[Array], effects: Any = None) -> Maximum:
        """`effects` are the entries that are random."""
        found: Maximum | None = None
        for rung in rungs:
            values = self._scale.values(found.minimum.point if found else points[0])
            if (engine := rung(values[: len(self._setup.parameters.start)])) is None:
                break
            if found and found.minimum.converged and (gap := self._gap(found, self._counted(engine))) is not None:
                return replace(found, reference=engine, offset=gap)
            objective = self._objective(engine if effects is None else RandomEffects(engine, effects))
            minima = (
                _resumed(objective, found, points[0]) if found else [minimise(objective, point) for point in points]
            )
            if best := ranked(minima):
                found = Maximum(objective, best[0], others=best[1:])
            elif found:
                found.notes.append("The filter breaks down at these values, which come from a rougher likelihood.")
                found.minimum = found.minimum._replace(converged=False)
        if found is None:
            raise self._breakdown(self._setup.method, points[0])
        return found

    @np.errstate(invalid="ignore")
    def _gap(self, found: Maximum, finer: Engine) -> float | None:
        """By how much a finer likelihood is higher at the maximum, or None if it has another shape there."""
        own, minimum = found.objective.engine, found.minimum
        if isinstance(own, RandomEffects) and not isinstance(finer, RandomEffects):
            sets, series = own.probes(found.values)
            gaps: Any = (finer.values(sets, series) - own.inner.values(sets, series)).reshape(3, -1)
            gap, changes, most = gaps[0].sum(), (gaps[1:] - gaps[0]).mean(axis=1), _MOST_GAP
        else:
            # A standard error may be many powers of ten along a logarithm.
            shifts = (minimum.root / np.abs(minimum.root[self._scale.is_bounded]).max(axis=0, initial=1)).T
            sets = self._scale.values(minimum.point + np.vstack([0 * minimum.point, shifts, -shifts]))
            gaps = finer.values(sets) - own.values(sets)
            gap, changes, most = gaps[0], gaps[1:] - gaps[0], math.inf if minimum.is_clear else _MOST_GAP
        ahead, behind = np.split(changes, 2)
        is_alike = (np.abs(ahead - behind) < 2 * _MOST_SHIFT).all() and (np.abs(ahead + behind) < _MOST_BEND).all()
        return float(gap) if is_alike and abs(gap) < most else None

    def _checked(self, found: Maximum) -> Maximum:
        """Runs the filter at the maximum, for its warnings. If the default turns to particles, they check the fit."""
        setup, runs = self._setup, []
        if any(isinstance(engine, Transitions) for engine in self._engines):
            return found
        with contextlib.suppress(NumericalError):
            for number in range(min(len(setup.batches), _CHECKED_SERIES)):
                batch = setup.batch_at(number, found.values)
                batch.method, batch.y, batch.many = setup.method, batch.y[:_CHECKED_SERIES], True
                runs.append(batch.chosen_run())
                found.notes += [*setup.method.warnings(batch.problem), runs[-1].warning] * (not any(found.notes))
        if setup.is_random:
            fresh = self._objective(Runs(setup, setup.method, fresh=True))
            found.minimum = found.minimum._replace(noise=noise_at(fresh, found.minimum.point)[1])
        particles = next((run.method for run in runs if isinstance(run.method, Particle)), None)
        if particles is None or not gives_up(setup.method):
            return found
        objective = self._objective(Runs(setup, particles, fresh=True))
        cost, noise = noise_at(objective, found.minimum.point)
        if noise > 2 or abs(cost - found.minimum.value + found.offset) < _MOST_GAP + noise:
            return found
        return self._by_particles(particles, [found.minimum.point])

    def _by_particles(self, method: Particle, points: list[Array]) -> Maximum:
        is_default, minima = self._setup.batches[0].is_default, []
        method = replace(method, size=_FIRST_PARTICLES) if is_default else method
        first = objective = self._objective(
            runs := budgeted_runs(self._setup, method, self._scale.values(points[0]), fresh=True)
        )
        for number, start in enumerate(points):
            point, noise = iterated_filtering(
                first, start, max(method.size, _FIRST_PARTICLES), (method.seed or 0) + number
            )
            if is_default:
                work = max(runs.work, 1) * len(self._setup.batches)
                sizes = (
                    min((noise / wanted) ** 2, most / work)
                    for wanted, most in ((self._wanted_noise, _USUAL_WORK), (1, _MOST_WORK))
                )
                sized = replace(method, size=int(method.size * np.clip(max(sizes), 1, 100)))
                objective = self._objective(budgeted_runs(self._setup, sized, self._scale.values(point), fresh=True))
            minima.append(minimise_noisy(objective, point))
        if not (best := ranked(minima)):
            raise self._breakdown(method, points[0])
        return Maximum(objective, best[0], others=best[1:])

    def _breakdown(self, method: Any, point: Array) -> NumericalError:
        cause = "The likelihood is zero there, or cannot be differentiated."
        try:
            Runs(self._setup, method).check(self._scale.values(point)[: len(self._setup.parameters.start)])
        except NumericalError as error:
            cause = str(error)
        return NumericalError(f"The filter breaks down at the starting values, so change them. {cause}")


def _resumed(objective: Objective, rough: Maximum, start: Array) -> list[Minimum | None]:
    """From the best that a rougher likelihood found. If that leads nowhere clear, it may have misled."""
    points = np.array([*(minimum.point for minimum in (rough.minimum, *rough.others)), start])
    best = objective.costs(points).argmin()
    found = minimise(objective, points[best])
    is_enough = best == len(points) - 1 or (found and (found.is_clear or objective.engine.setup.equations.is_linear))
    return [found] if is_enough else [found, minimise(objective, start)]


def ranked(minima: list[Minimum | None]) -> list[Minimum]:
    """Of two that are nearly level, one that has converged comes first."""
    return sorted(filter(None, minima), key=lambda minimum: minimum.value - 0.1 * minimum.is_clear)
