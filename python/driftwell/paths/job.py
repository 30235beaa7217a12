"""A piece of an ensemble that can run anywhere, and the putting together of such pieces."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._support.checks import Array, Shape
from .._support.executor import MOST_PIECES, Progress, run_pieces
from .._support.native import core
from .._support.resources import require_memory
from ..data.timeline import Timeline
from ..kernels.recorded import Smoothed
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Gaussian, Samples, drawable
from .forcing import Forcing

_MOST_INCREMENTS = 1 << 19
"""That a piece makes for itself, so that they stay in the cache."""


class Tally(NamedTuple):
    """What befell some paths. The steps are those of them all."""

    failures: int = 0
    first_failure: float = math.inf
    steps: float = 0
    implicit_steps: float = 0

    def merged(self, other: Tally) -> Tally:
        first = min(self.first_failure, other.first_failure)
        return Tally(
            self.failures + other.failures, first, self.steps + other.steps, self.implicit_steps + other.implicit_steps
        )


class Outcome(NamedTuple):
    tally: Tally
    arrays: dict[str, Any]
    """Each has the axes (swept value, path, ...)."""
    moments: list[tuple[float, Array, Array]]
    """For each swept value: the count, the means and the centred sums of squares."""


@dataclass
class Job:
    """Some paths, at some values of a sweep. A call with no sweep has one value, of no parameters."""

    model: Model
    timeline: Timeline
    start: Gaussian | Samples
    seed: int
    paths: range
    total: int
    """The number of paths in the whole call, which decides the samples that they start from."""
    values: range
    swept: Array
    swept_shapes: dict[str, Shape]
    keep: str
    full_cov: bool
    threads: int
    method: str = ""
    """Empty for adaptive steps that are explicit until they prove stiff."""
    dt: float | None = None
    increments: Array | None = None
    tol: float | None = None
    """Of adaptive steps."""
    own_steps: tuple[float, Array, Array] | None = None
    """What each path sizes its steps by under white noise, if they share no `dt`."""
    bias: tuple[float, float] | None = None
    """As it was measured when the steps were chosen, with its standard error."""
    slides: bool = False
    """Whether adaptive steps let paths slide along jumps in the drift."""
    counts: bool = False
    """Whether to count the events of each path."""
    listed: list[Array] | None = None
    """If it is given, it gets a table of the events, with columns for the path, the event and the time."""
    records: dict[str, Smoothed] = field(default_factory=dict)
    """The inputs that are smooth. The timeline only holds their places."""
    is_antithetic: bool = False
    sobol: Any = None
    """Gives the increments of each piece, if it is set."""
    tangents: Any = None
    """If they are set, the equations and the start have them after the model's states."""
    equations: Equations = None  # type: ignore[assignment]
    forcing: Forcing = None  # type: ignore[assignment]
    directions: Any = None

    def bound(self) -> Job:
        """Sets `equations` and `forcing`. Copies share them, and another process makes its own."""
        timeline = self.timeline
        self.equations = self.model.equations(timeline.shapes, None, self.swept_shapes)
        if self.tangents:
            self.directions = self.tangents.directions(self.equations, self.swept_shapes)
            self.equations = self.tangents.extended(self.equations, self.swept_shapes)
        span = timeline.knots.item(0), timeline.knots.item(-1)
        self.forcing = Forcing(self.equations, self.records, span, self.keep == "paths")
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"equations": None, "forcing": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.bound()

    def ensemble(self) -> Any:
        start, noise_sources = drawable(self.start, "x0", self.total), self.forcing.noise_sources(self.tol)
        if memory := noise_sources[0].memory + noise_sources[1].memory if self.equations.kernels else 0:
            lanes = min(len(self.paths) * len(self.swept), core.lanes * self.threads)
            remedy = "Use fewer noisy states or threads, or a kernel with a shorter tail."
            require_memory(
                8.0 * memory * (lanes if lanes < 3 else max(lanes, core.lanes)), "The coloured noise", remedy
            )
        ensemble = core.Ensemble(
            self.timeline.native(),
            start,
            self.seed,
            self.paths.start,
            len(self.paths),
            self.swept,
            self.equations.params,
            *noise_sources,
        )
        if self.is_antithetic:
            ensemble.is_antithetic = True
        return ensemble

    def scheme(self, ensemble: Any) -> Any:
        plan = self.forcing.plan
        if self.method == "exact":
            return core.network_scheme(plan(core.NetworkPlan), ensemble)
        if self.tol is not None:
            span = self.timeline.span if self.slides else None
            return core.adaptive_scheme(
                plan(core.AdaptivePlan, self.method, self.tol, span), ensemble, self.dt or math.inf
            )
        if self.own_steps is not None:
            return core.own_scheme(plan(core.WhitePlans), ensemble, self.method, *self.own_steps)
        assert self.dt is not None
        if self.method in ("step", "tau"):
            return core.map_scheme(plan(core.MapPlan), ensemble, self.dt)
        if self.forcing.has_own_events:
            return core.jump_scheme(plan(core.JumpPlans), ensemble, self.method, self.dt, self.increments)
        return core.white_scheme(
            plan(core.WhitePlans), ensemble, self.method, self.dt, self.increments, bool(self.bias)
        )

    def __call__(self, progress: Progress) -> Outcome:
        if self.sobol:
            return replace(self, sobol=None, increments=self.sobol.increments(self.paths))(progress)
        forcing, ensemble = self.forcing, self.ensemble()
        scheme = self.scheme(ensemble)
        if self.keep == "moments":
            tally, moments = core.run_moments(forcing.system, scheme, ensemble, self.full_cov, self.threads, progress)
            return Outcome(Tally(*tally), {}, moments)
        return self.store(scheme, ensemble, forcing.outputs, progress)

    def store(self, scheme: Any, ensemble: Any, outputs: int, progress: Progress) -> Outcome:
        shape = (len(self.swept), len(self.paths), len(self.timeline.times))
        x, ends, failed = np.empty((*shape, scheme.dim)), np.empty(shape[:2]), np.empty(shape[:2], bool)
        arrays: dict[str, Any] = {"x": x, "stop_time": ends, "failed": failed}
        system, y, observation = self.forcing.system, None, None
        if outputs:
            y = arrays["y"] = np.empty((*shape, outputs))
            observation = self.equations.cached(("observation", system), lambda: core.observation_tape(system))
        if self.counts:
            arrays["counts"] = np.zeros((*shape, self.model.jumps.count_of_events), np.int64)
        events = arrays.get("counts"), self.listed
        tally = core.run_paths(
            system, scheme, ensemble, x, y, observation, ends, failed, *events, self.threads, progress
        )
        return Outcome(Tally(*tally), arrays, [])

    def part(self, piece: Piece) -> Job:
        rows = slice(piece.values.start - self.values.start, piece.values.stop - self.values.start)
        return replace(
            self, values=piece.values, swept=self.swept[rows], paths=piece.paths, increments=piece.increments
        )


class Piece(NamedTuple):
    """Some values and paths of one of a call's jobs."""

    job: int
    values: range
    paths: range
    increments: Array | None


def _pieces(number: int, job: Job, most: int) -> Iterator[Piece]:
    """Cuts by value, then by runs of paths that are whole branches of the tree along which moments are merged."""
    values = math.ceil(len(job.values) / most)
    cuts = max(most // len(job.values), 1)
    paths = core.leaf_paths << (math.ceil(len(job.paths) / cuts / core.leaf_paths) - 1).bit_length()
    if job.sobol:
        paths = min(paths, core.leaf_paths << (_MOST_INCREMENTS // job.sobol.size // core.leaf_paths).bit_length())
    for v, p in itertools.product(range(0, len(job.values), values), range(0, len(job.paths), paths)):
        increments = None if job.increments is None else job.increments[p : p + paths]
        yield Piece(number, job.values[v : v + values], job.paths[p : p + paths], increments)


def _run_piece(jobs: list[Job], piece: Piece, progress: Progress) -> Outcome:
    return jobs[piece.job].part(piece)(progress)


def run_jobs(jobs: list[Job], executor: Any, progress: Progress) -> Outcome:
    """The outcome of the whole call, whose values the jobs cover in order."""
    if executor is None and len(jobs) == 1 and not jobs[0].sobol:
        return jobs[0](progress)
    most = 1 if executor is None else max(MOST_PIECES // len(jobs), 1)
    pieces = [piece for number, job in enumerate(jobs) for piece in _pieces(number, job, most)]
    shared = [replace(job, increments=None) for job in jobs]
    return _assemble(pieces, run_pieces(functools.partial(_run_piece, shared), pieces, executor, progress))


def _assemble(pieces: list[Piece], outcomes: Iterable[Outcome]) -> Outcome:
    shape = (pieces[-1].values.stop, pieces[-1].paths.stop)
    tally, arrays = Tally(), dict[str, Any]()
    moments: dict[int, list[Any]] = {}
    for outcome, piece in zip(outcomes, pieces):
        tally = tally.merged(outcome.tally)
        for name, part in outcome.arrays.items():
            if name not in arrays:
                arrays[name] = np.empty(shape + part.shape[2:], part.dtype)
            arrays[name][piece.values.start : piece.values.stop, piece.paths.start : piece.paths.stop] = part
        for value, part in zip(piece.values, outcome.moments):
            moments.setdefault(value, []).append(part)
    return Outcome(tally, arrays, [core.merge_moments(parts) for parts in moments.values()])
