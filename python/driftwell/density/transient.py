"""One run of a density through time, on whatever grid it is given."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.executor import Progress
from .._tracing import Scope
from ..data.timeline import Timeline
from ..errors import NumericalError
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Density, Gaussian, Samples
from .accuracy import OverBudget, Solution
from .frame import Frame
from .grid import Grid, resampled, spanning
from .setting import history, plan_of, stepper_of, wall_powers
from .start import mass_cut_off, masses_of, pull_of, tabulated

_NARROW = 1.0
"""A start with less variance than this, in cells squared, is carried by its moments at first."""
_SAFE_ADVANTAGE = 3
"""Selection that can magnify an error by more e-folds than this leaves the truncation error no bound."""
_WORK_TO_SAVE, _POINT = 30.0, 1e-7
"""For each cell of a row; and a deviation, in cells, that is only rounding."""
_NO_SPREAD = (
    "The grid is too coarse, as any would be: {} has no spread, so p only marks where it is. Give it noise or a wider "
    "start, or use dw.simulate."
)


@dataclass(frozen=True)
class Stepping:
    """The options of a call."""

    tol: float
    longest: float
    normalise: bool
    threads: int


class Transient:
    """`grid` is the one that the user gave. If its walls move, this is solved on grids from 0 to 1."""

    def __init__(
        self, model: Model, start: Gaussian | Samples | Density, timeline: Timeline, grid: Grid, stepping: Stepping
    ) -> None:
        self.model, self.start, self._given, self._stepping = model, start, grid, stepping
        self.progress: Callable[[], Progress] = no_report
        """Gives the report for each next run."""
        self.equations = model.equations(timeline.shapes)
        self.equations.check_noise(timeline.knots, timeline.inputs, may_jump=True)
        self.frame = Frame(self.equations, timeline, grid) if grid.moves else None
        if self.frame:
            self.equations = self.frame.equations
        if self.equations.uses_time or len(self.equations.jumps.triggers) or "fitness" in self.equations.functions:
            timeline = timeline.with_breakpoints(_breakpoints(self.equations), self.equations.params)
        self.timeline = self.frame.with_jumps(timeline) if self.frame else timeline
        self.is_judged = timeline.times > timeline.times[0]
        for knot, event in self.timeline.due:
            # Such a row sees a point or a line, or mass on a wall that has just jumped.
            is_jump = event == len(model.jumps.triggers)
            if self.timeline.rows[knot] >= 0 and (is_jump or _collapses(self.equations, f"events[{event}].reset")):
                self.is_judged[self.timeline.rows[knot]] = False

    def solve(self, grid: Grid, most_work: float = math.inf) -> Solution:
        equations, stepping, timeline = self.equations, self._stepping, self.timeline
        out, home = history(grid, len(timeline.times)), self._home(grid)
        start, unseen, opened = self._start_on(home), 0.0, 0
        cut = mass_cut_off(start, home, self.model.bounds)
        if isinstance(start, Gaussian) and _is_narrow(start, home):
            masses_of(start, "initial", home, lambda *_: 0)  # which refuses a point outside
            start, home, timeline, unseen = self._opened(start, home, grid, out)
            opened = len(self.timeline.times) - len(timeline.times)
        is_shared_out = isinstance(start, Samples) or (isinstance(start, Gaussian) and _is_narrow(start, home))

        stepper, steps, advantage = stepper_of(equations, grid, timeline), (0, 0), 0.0
        if len(timeline.times):
            masses = masses_of(start, "initial", home, pull_of(equations, grid, timeline.knots[0], timeline.inputs[0]))
            rest, grown = {name: values[opened:] for name, values in out.items()}, out["log_growth"][opened]
            options = stepping.tol, stepping.longest, most_work, stepping.normalise, stepping.threads
            try:
                *steps, advantage = stepper.evolve(masses, timeline.native(), *options, self.progress(), rest)
            except NumericalError as error:
                raise OverBudget(str(error)) if stepper.work > most_work else error from None
            if grown:
                rest["log_growth"] += grown
                for name in () if stepping.normalise else ("p", "lost", "loss_rate"):
                    rest[name] *= np.exp(grown)
        else:
            stepper.rate(out["p"][0], timeline.knots[0], timeline.inputs[0])  # which refuses a model that is not finite
        if equations.uses_time or equations.inputs or equations.jumps.triggers:
            is_gone = out["log_survival"] == -np.inf
            out["mean"][is_gone] = out["cov"][is_gone] = np.nan

        is_bounded = not (
            grid.absorbs or equations.jumps.triggers or equations.jumps.totals or advantage > _SAFE_ADVANTAGE
        )
        flat: Any = (
            np.flatnonzero(out["cov"][-1].diagonal() < (_POINT * grid.spacing) ** 2)
            if opened and self.is_judged[-1]
            else []
        )
        return Solution(
            opening=_start_error(start, unseen, is_shared_out, opened, out["cov"], grid)
            if unseen or is_shared_out
            else 0,
            grid=grid,
            arrays=out,
            is_judged=self.is_judged,
            elapsed=self.timeline.times - self.timeline.times[0],
            cut=cut,
            unseen=unseen if is_bounded and not is_shared_out else math.inf,
            work=stepper.work + _WORK_TO_SAVE * out["p"].size,
            wall_powers=functools.partial(wall_powers, equations, grid, self.timeline),
            growth=1.0 if stepping.normalise else np.exp(out["log_growth"]),
            steps=(steps[0], steps[1]),
            doubt=_NO_SPREAD.format(self.model.names[flat[0]]) if len(flat) else "",
        )

    def _home(self, grid: Grid) -> Grid:
        """The same cells in the user's coordinate, at the first time."""
        return spanning(self.frame.first, grid.shape, grid.walls) if self.frame else grid

    def _start_on(self, home: Grid) -> Gaussian | Samples | Density:
        """An array belongs to the user's grid."""
        start = self.start
        if (
            not isinstance(start, Density)
            or callable(start.values)
            or home.shape == start.values.shape == self._given.shape
        ):
            return start
        own = self._home(self._given)
        return Density(resampled(tabulated(start, "initial", own), own, home).clip(0))

    def _opened(
        self, start: Gaussian, home: Grid, grid: Grid, out: dict[str, Array]
    ) -> tuple[Gaussian, Grid, Timeline, float]:
        """Fills the rows that the moments reach, and gives what is left to do."""
        equations, timeline, dim = self.equations, self.timeline, grid.dim
        shrink = grid.spacing / home.spacing
        mean, cov = grid.lower + (start.mean - home.lower) * shrink, start.matrix() * np.outer(shrink, shrink)
        moments, time, knot, error = plan_of(equations, grid, timeline).open(
            equations.params, mean, cov, timeline.native(), self._stepping.tol
        )
        laws = [_gaussian(row[:dim], row[dim:-1].reshape(dim, dim)) for row in moments]
        out["log_growth"][: len(moments)] = moments[: len(out["p"]), -1]
        for row, law in enumerate(laws[:-1]):
            scale = (1 if self._stepping.normalise else np.exp(moments[row, -1])) / grid.cell_volume
            out["p"][row] = scale * masses_of(law, "initial", grid, lambda *_: 0)[: grid.size].reshape(grid.shape)
            out["mean"][row], out["cov"][row] = law.mean, law.cov
            out["unresolved"][row] = law.cov.diagonal() < _NARROW * grid.spacing**2
        for k in filter(grid.is_periodic, range(dim)):
            out["mean"][:, k] = grid.lower[k] + (out["mean"][:, k] - grid.lower[k]) % (grid.upper[k] - grid.lower[k])
        return laws[-1], grid, timeline.since(time, knot), error


def _start_error(start: Any, closure: float, is_shared_out: bool, first: int, covs: Array, grid: Grid) -> Array:
    """Sharing a start among centres adds about an eighth of a cell squared from that row on. The skewness that the
    moments missed fades as the cube of the deviation."""
    variances = np.nan_to_num(covs.diagonal(axis1=1, axis2=2), nan=np.inf) + (_POINT * grid.spacing) ** 2
    errors = is_shared_out * (grid.spacing**2 / 16 / variances).sum(axis=1)
    errors[:first] = 0
    if closure:
        errors += closure * np.minimum(start.cov.diagonal() / variances, 1).prod(axis=1) ** (1.5 / grid.dim)
    return errors


def no_report() -> None:
    return None


def _gaussian(mean: Array, cov: Array) -> Gaussian:
    """Rounding may have left the covariance a little indefinite."""
    variances, axes = np.linalg.eigh(cov)
    return Gaussian(mean, cov if variances[0] >= 0 else axes * variances.clip(0) @ axes.T)


def _is_narrow(start: Gaussian, grid: Grid) -> bool:
    if start.cov.ndim < 2:
        return bool((start.cov < _NARROW * grid.spacing**2).any())
    return bool(np.linalg.eigvalsh(start.cov / np.outer(grid.spacing, grid.spacing))[0] < _NARROW)


def _collapses(equations: Equations, role: str) -> bool:
    """Whether a reset leaves some state with no spread of its own."""
    values, arguments = equations.expressions(role)
    graph, state = values.scope.graph, arguments["state"]
    spreads = (values.scope.join(state[k], arguments["draws"]) for k in range(equations.dim))
    return any(not graph.dependence(values[k : k + 1].ids, own.ids) for k, own in enumerate(spreads))


def _breakpoints(equations: Equations) -> Any:
    """Of the dynamics, the fitness, and the events that fire at a rate."""

    def others() -> Any:
        scope, functions = Scope(), equations.functions
        arguments, data = scope.arguments(functions["drift"]), scope.variable(equations.dim)
        roles = [role.removesuffix("rate") for role in functions if role.endswith(".rate")]
        terms = [scope.call(functions[f"{role}rate"], **arguments) for role in roles]
        for reset in (functions[f"{role}reset"] for role in roles):
            terms.append(scope.call(reset, **arguments | {"draws": np.full(reset.count("draws"), 0.37)}))
        terms += [scope.call(functions["fitness"], **arguments | {"data": data})] if "fitness" in functions else []
        return scope.function(scope.join(*terms), **arguments | {"data": data})

    return equations.breakpoints(equations.system, equations.cached("timed terms", others))
