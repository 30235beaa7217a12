"""Finds the maximum of the exact likelihood at the least cost.

The likelihoods form a ladder, from a rough and quick one to a finer one than usual. The maximum of each is checked by
the next, a standard error to either side, and the search goes on there only if the two differ in shape.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from ..errors import NumericalError
from ..filters.default import gives_up
from ..filters.kalman import Kalman
from ..filters.mixture import Mixture
from ..filters.particle import Particle
from .effects import RandomEffects
from .engine import Engine
from .iterated import iterated_filtering
from .lanes import Lanes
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
_CHECKED_SERIES = 32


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
        first = self._scale.point(self._scale.parameters.start)
        points = [first, *(self._scale.scattered(first, starts - 1) if starts > 1 else ())]
        if isinstance(method := self._setup.method, Particle):
            return self._by_particles(method, points)
        found = self._climbed(self._ladder(self._scale.values(first)), points, lambda engine: engine)
        return self._checked(found)

    def with_effects(self, names: list[str], starts: int) -> Maximum:
        """A fit without them comes first. Its errors say how much one series can tell, so they start the spreads."""
        parameters, pooled_scale = self._scale.parameters, self._scale
        start = pooled_scale.point(parameters.start)
        ladder = list(self._ladder(pooled_scale.values(start), has_finer=False))
        points = [start, *(pooled_scale.scattered(start, starts - 1) if starts > 1 else ())]
        pooled = self._climbed(iter(ladder), points, lambda engine: engine, is_rough=True)
        entries = np.r_[tuple(parameters.places[name] for name in names)]
        values = pooled.values if pooled.minimum.is_clear else pooled_scale.values(start)
        errors = np.linalg.norm(pooled_scale.jacobian(pooled.minimum.point) @ pooled.minimum.root, axis=1)
        largest = 0.5 * np.where(values, np.maximum(np.abs(values), np.abs(parameters.start)), 1)
        spreads = (
            np.minimum(errors * math.sqrt(self._setup.series), largest) if pooled.minimum.is_clear else largest / 2
        )
        shapes = {f"spread[{name}]": parameters.shapes[name] for name in names}
        self._scale = Scale(replace(parameters, start=values).with_positive(shapes, spreads[entries]))
        points = [self._scale.point(self._scale.parameters.start)]
        found = self._climbed(iter(ladder), points, lambda engine: self._counted(RandomEffects(engine, entries)))
        for refinement in (1, 2, 3):
            finer = self._counted(RandomEffects(found.objective.engine.inner, entries, refinement))  # type: ignore[attr-defined]
            coarse = Maximum(found.objective, found.minimum)
            if self._agrees(coarse, finer):
                return replace(found, offset=found.offset + coarse.offset)
            objective = self._objective(finer)
            found = replace(
                found, objective=objective, minimum=minimise(objective, found.minimum.point) or found.minimum
            )
        found.notes.append(
            "The integral over the random effects did not settle. Put them on another scale, such as logs."
        )
        return found

    def _counted(self, engine: Any) -> Any:
        self._engines.append(engine)
        return engine

    def _objective(self, engine: Engine) -> Objective:
        return Objective(engine, self._scale, self._with_jacobian, self._tick)

    def _runs(self, method: Any, start: Array, **options: bool) -> Runs:
        """The first run sets the budget of later ones, and refuses a model that the method cannot take."""
        runs = self._counted(Runs(self._setup, method, **options))
        with contextlib.suppress(NumericalError):
            runs.check(start)
        runs.is_budgeted = True
        return runs

    def _ladder(self, start: Array, has_finer: bool = True) -> Iterator[Engine]:
        setup, method = self._setup, self._setup.method
        equations, is_gaussian = setup.equations, isinstance(method, Kalman | Mixture)
        lanes = Lanes.of(setup)
        # Outputs whose mean ignores the state, as in stochastic volatility, tell a Gaussian filter nothing.
        if lanes and (lanes.is_exact or equations.functions["observe"].uses("state", "signals")):
            lanes = lanes if self._counted(lanes).settle(start) > -math.inf else None
        else:
            lanes = None
        if transitions := Transitions.of(setup, start):
            yield from (*filter(None, [lanes]), self._counted(transitions))
            return
        is_enough = lanes and lanes.is_exact and not lanes.has_steps and is_gaussian
        runs = None if is_enough and setup.batches[0].is_default else self._runs(method, start)
        if lanes:
            yield lanes
        elif isinstance(method, Mixture) and method.budget != 1:
            yield self._runs(replace(method, budget=1), start)
        if runs and not is_enough:
            yield runs
        has_rough_kernels = not all(kernel.is_markov for kernel in equations.kernels.values())
        refines = isinstance(method, Mixture) and setup.batches[0].is_default and not (lanes and lanes.is_exact)
        if has_finer and is_gaussian and (has_rough_kernels or refines):
            finer = (
                replace(method, tol=method.tol / 10)
                if isinstance(method, Mixture) and not has_rough_kernels
                else method
            )
            with contextlib.suppress(ValueError):  # it would not fit in memory
                yield self._runs(finer, start, finer_kernels=True)

    def _climbed(
        self, ladder: Iterator[Engine], points: list[Array], wrapped: Callable[[Engine], Engine], is_rough: bool = False
    ) -> Maximum:
        found: Maximum | None = None
        for engine in ladder:
            if found and (is_rough or self._agrees(found, engine)):
                break
            objective, minima = self._objective(wrapped(engine)), []
            if found:
                earlier = np.array([minimum.point for minimum in (found.minimum, *found.others)] + points[:1])
                costs = objective.costs(earlier)
                minima = [minimise(objective, earlier[costs.argmin()])]
                is_enough = minima[0] and (
                    minima[0].is_clear
                    or costs.argmin() == len(costs) - 1
                    or found.objective.engine.setup.equations.is_linear
                )
            if not (found and is_enough):
                minima += [minimise(objective, point) for point in (points[:1] if found else points)]
            if ranked := _ranked(minima):
                found = Maximum(objective, ranked[0], others=ranked[1:])
            elif found:
                found.notes.append("The filter breaks down at these values, which come from a rougher likelihood.")
                found.minimum = found.minimum._replace(converged=False)
        if found is None:
            raise self._breakdown(self._setup.method, points[0])
        return found

    def _agrees(self, found: Maximum, finer: Engine) -> bool:
        """If so, that becomes its reference."""
        own, minimum = found.objective.engine, found.minimum
        if isinstance(own, RandomEffects) and not isinstance(finer, RandomEffects):
            sets, series = own.probes(found.values)
            own, arguments = own.inner, (sets.reshape(-1, sets.shape[-1]), series.ravel())
        else:
            # A standard error may be many powers of ten along a logarithm.
            reach = np.maximum(np.abs(minimum.root[self._scale.is_bounded]).max(axis=0, initial=0), 1)
            shifts = (minimum.root / reach).T
            arguments = (self._scale.values(minimum.point + np.vstack([0 * minimum.point, shifts, -shifts])), None)
        with np.errstate(invalid="ignore"):
            gaps = finer.values(*arguments) - own.values(*arguments)
            gaps = gaps if arguments[1] is None else gaps.reshape(3, -1).sum(axis=1)
            ahead, behind = np.split((gaps[1:] - gaps[0]) / (1 if arguments[1] is None else self._setup.series), 2)
            is_alike = (np.abs(ahead - behind) < 2 * _MOST_SHIFT).all() and (np.abs(ahead + behind) < _MOST_BEND).all()
        if not (
            is_alike
            and (abs(gaps[0]) < _MOST_GAP or (minimum.is_clear and arguments[1] is None and math.isfinite(gaps[0])))
        ):
            return False
        found.reference, found.offset = finer, gaps.item(0)
        return True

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
            fresh = self._objective(self._counted(Runs(setup, setup.method, fresh=True)))
            found.minimum = found.minimum._replace(noise=noise_at(fresh, found.minimum.point)[1])
        particles = next((run.method for run in runs if isinstance(run.method, Particle)), None)
        if particles is None or not gives_up(setup.method):
            return found
        objective = self._objective(self._counted(Runs(setup, particles, fresh=True)))
        cost, noise = noise_at(objective, found.minimum.point)
        if noise > 2 or abs(cost - found.minimum.value + found.offset) < _MOST_GAP + noise:
            return found
        return self._by_particles(particles, [found.minimum.point])

    def _by_particles(self, method: Particle, points: list[Array]) -> Maximum:
        is_default, minima = self._setup.batches[0].is_default, []
        method = replace(method, size=_FIRST_PARTICLES) if is_default else method
        first = objective = self._objective(runs := self._runs(method, self._scale.values(points[0]), fresh=True))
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
                objective = self._objective(self._runs(sized, self._scale.values(point), fresh=True))
            minima.append(minimise_noisy(objective, point))
        if not (ranked := _ranked(minima)):
            raise self._breakdown(method, points[0])
        return Maximum(objective, ranked[0], others=ranked[1:])

    def _breakdown(self, method: Any, point: Array) -> NumericalError:
        cause = "The likelihood is zero there, or cannot be differentiated."
        try:
            Runs(self._setup, method).check(self._scale.values(point)[: len(self._setup.parameters.start)])
        except NumericalError as error:
            cause = str(error)
        return NumericalError(f"The filter breaks down at the starting values, so change them. {cause}")


def _ranked(minima: list[Minimum | None]) -> list[Minimum]:
    """Of two that are nearly level, one that has converged comes first."""
    return sorted(filter(None, minima), key=lambda minimum: minimum.value - 0.1 * minimum.is_clear)
