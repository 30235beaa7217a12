"""The signals that the steppers feed to a model: coloured noise, unknown causes and smoothed records."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._support.native import core
from ..kernels import Kernel, _sources
from ..kernels.recorded import Smoothed
from ..model.equations import Equations
from ..model.noise import White
from .driven import Driven

_MOST_CELLS = 1e11
_STREAMS_A_ROLE = 1 << 20
_NO_SOURCES = core.NoiseSources([]), core.NoiseSources([])


class Forcing:
    """The signals of one call, from the first of `span` to the second, and the system that they drive."""

    def __init__(
        self, equations: Equations, records: Mapping[str, Smoothed], span: tuple[float, float], observed: bool
    ) -> None:
        self.equations, self.records, self.span = equations, records, span
        self.is_white = isinstance(equations.noise, White)
        self._driven = driven = Driven.of(equations, records, observed)
        self.system, self.stop, self.outputs, self._drivers = driven.system, driven.stop, driven.outputs, driven.signals
        seen = observed and "obs_noise" in equations.kernels
        self._errors = [("obs_noise", equations.functions["observe"].results)] if seen else []
        self._noise_sources: dict[float, tuple[Any, Any]] = {}
        if equations.causes and self.has_own_events:
            self._check_thresholds()

    def _check_thresholds(self) -> None:
        """Between events a step knows only a cause's mean, which hides most crossings of a rough one."""
        kernels, functions = self.equations.kernels, self.equations.functions
        causes = [f"causes[{name!r}]" for name in self.equations.causes]
        rough = [cause for cause in causes if any(_sources.is_rough(part) for _, part in kernels[cause].shares())]
        for role, function in functions.items() if rough else ():
            if (role == "stop" or role.endswith(".when")) and function.uses("signals"):
                raise ValueError(
                    f"{role} uses a cause, and {rough[0]} is rough, so crossings would be missed in a model with "
                    "events. Make the cause a state with White noise, or give it a Gaussian kernel."
                )

    def plan(self, kind: Callable[..., Any], *options: Any) -> Any:
        """Compiled steps for the system and its stop, which serve every value of the held parameters."""
        return self.equations.cached((kind, self.system, options), lambda: kind(self.system, self.stop, *options))

    def _parts(self, drivers: list[tuple[str, int]]) -> Iterator[Kernel]:
        return (
            part for name, _ in drivers if name not in self.records for _, part in self.equations.kernels[name].shares()
        )

    @property
    def is_smooth(self) -> bool:
        """Whether each path solves an ordinary differential equation."""
        return not self.is_white and not (self._drivers and any(map(_sources.is_rough, self._parts(self._drivers))))

    @property
    def has_own_events(self) -> bool:
        """Whether paths meet events or thresholds at times of their own. A reset can carry a path over its stop."""
        jumps = self.equations.jumps
        return jumps.are_unscheduled or (bool(jumps.triggers) and self.stop is not None)

    def longest_step(self) -> float:
        """A fixed step sees each signal's mean over it. That will do at any length only for an additive signal."""
        if not self._drivers:
            return math.inf
        parts, widths = list(self._parts(self._drivers)), [record.sigma for record in self.records.values()]
        if self.stop is not None or self.equations.jumps.are_unscheduled or not self._driven.is_additive:
            return min(widths + [part.time_scale for part in parts]) / 8
        # Smooth noise costs by the cell and not by the step, and a step cannot be interrupted.
        return 100 * min(widths + [part.time_scale for part in parts if not _sources.is_rough(part)], default=math.inf)

    def warnings(self) -> Iterator[str]:
        for name, record in self.records.items():
            if not record.covers(*self.span):
                yield f"The times run beyond the record of {name!r}, which is zero there. Give a longer record."
        for part in self._parts(self._drivers + self._errors):
            if _sources.is_rough(part) and (error := part.markov_error(_sources.FITTED_ORDER)) > 2e-3:
                yield f"The rough kernel {part!r} was sampled by a Markov form whose correlation is off by {error:.2g}."

    def noise_sources(self, tol: float | None) -> tuple[Any, Any]:
        """The `core.NoiseSources`s of the signals and of the observation errors."""
        if not self._drivers and not self._errors:
            return _NO_SOURCES
        # Only the process noise goes unseen, so only its polynomials are cut short to suit the solver.
        accuracy = max(10.0 ** math.floor(math.log10(min(tol or 1e-6, 1e-6) / 2)), _sources.FULL_ACCURACY)
        if accuracy not in self._noise_sources:
            self._noise_sources[accuracy] = (
                self._sources_of(self._drivers, accuracy),
                self._sources_of(self._errors, accuracy),
            )
        return self._noise_sources[accuracy]

    def _sources_of(self, drivers: list[tuple[str, int]], noise_accuracy: float) -> Any:
        # A role keeps its random streams whichever other roles the call draws.
        roles = ["noise", "obs_noise", *(role for role in self.equations.kernels if role.startswith("causes"))]
        terms, first = [], 0
        for name, count in drivers:
            if name in self.records:
                terms.append((self.records[name].source(*self.span), first, count, 0))
            else:
                accuracy = noise_accuracy if name == "noise" else _sources.FULL_ACCURACY
                role = roles.index(name)
                for k, (share, part) in enumerate(self.equations.kernels[name].shares()):
                    source = _sources.source(part, share, accuracy, *self.span)
                    terms.append((source, first, count, role * _STREAMS_A_ROLE + k))
            first += count
        for source, *_ in terms:
            if max(map(abs, self.span)) > _MOST_CELLS * source.cell:
                raise ValueError(
                    f"The noise changes within {source.cell:.2g}, which is too short beside times of "
                    f"{max(map(abs, self.span)):.3g}. Count time from nearer the start, or use White noise of "
                    "cov * kernel.intensity()."
                )
        return core.NoiseSources(terms)
