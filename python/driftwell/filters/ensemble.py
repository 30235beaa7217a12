"""The ensemble Kalman filter, and its localisation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree

from .._support import checks, covariance
from .._support.checks import Array
from .._support.native import core
from .._support.resources import require_memory
from ..data.labels import check_order, shared_labels
from ..model.equations import Equations
from .carried import Carried, markov_warnings
from .method import Problem, RandomMethod, check_family

_UPDATES = ("sqrt", "stochastic", "deterministic")
_HALF_WIDTH = 1.82  # in radii: the taper then falls like a Gaussian whose deviation is the radius


def _gaspari_cohn(z: Array) -> Array:
    near = np.polyval([-1 / 4, 1 / 2, 5 / 8, -5 / 3, 0, 1], z)
    far = np.polyval([1 / 12, -1 / 2, 5 / 8, 5 / 3, -5, 4], z) - 2 / (3 * np.maximum(z, 1))
    return np.where(z <= 1, near, np.maximum(far, 0))


def _dependencies(equations: Equations, role: str, results: Any = slice(None)) -> list[Any]:
    """The states that each of some results of a function depends on."""
    values, arguments = equations.expressions(role)
    graph, first = values.scope.graph, arguments["state"].ids[0]
    used = (graph.variables_in(value) - first for value in values.ids[results][:, None])
    return [states[states < equations.dim] for states in used]


def _middles(states: Array, groups: list[Any], box: Array) -> Array:
    """The mean position of each group of states, taken the short way round a periodic axis."""
    groups = [group if len(group) else [0] for group in groups]
    counts, places = np.array(list(map(len, groups))), states[np.concatenate(groups)]
    starts = counts.cumsum() - counts
    turns = np.rint((places - places[starts].repeat(counts, axis=0)) / np.where(box > 0, box, 1.0))
    return np.add.reduceat(places - box * turns, starts) / counts[:, None]


@dataclass(frozen=True, eq=False)
class Localisation:
    """Lets each state heed only the outputs near it, through Gaspari and Cohn's taper.

    Attributes:
        radius: The distance at which the taper has fallen to about `exp(-1/2)`. It ends at 3.64 radii.
        positions: Of the states, `(dim,)` or `(dim, axes)`. By default their indices, on a ring if the drift of the
            first depends on the last or the other way round.
        output_positions: By default, the middle of the states that each output depends on.
        period: The length of each periodic axis, and 0 for the others.
    """

    radius: float
    positions: Any = None
    output_positions: Any = None
    period: Any = None

    def __post_init__(self) -> None:
        checks.positive(self.radius, "The radius of Localisation")

    def tapers(self, equations: Equations, smoothing: bool) -> list[tuple[Any, Any, Array]]:
        """The outputs near each state, those near each output, and for a smoother the states near each state. Each is
        in compressed rows: where a point's entries start, its neighbours and their weights."""
        dim, period = equations.dim, self.period
        states = self._placed(np.arange(dim) if self.positions is None else self.positions, "positions", dim)
        if self.positions is None and period is None:
            coupled = _dependencies(equations, "drift", [0, -1])
            period = dim * (dim - 1 in coupled[0] or 0 in coupled[-1])
        box = checks.per_component(0 if period is None else period, "The period of Localisation", states.shape[1])
        turn = np.where(box > 0, box, 1.0)
        if self.output_positions is None:
            outputs = _middles(states, _dependencies(equations, "observe"), box)
        else:
            outputs = self._placed(self.output_positions, "output_positions", equations.outputs)
        trees = [KDTree(np.where(box > 0, points % turn % turn, points), boxsize=box) for points in (states, outputs)]
        width = _HALF_WIDTH * self.radius

        def taper(own: Any, others: Any) -> tuple[Any, Any, Array]:
            pairs = own.sparse_distance_matrix(others, 2 * width, output_type="ndarray")
            pairs = pairs.take(np.argsort(pairs["i"] * others.n + pairs["j"]))
            return np.searchsorted(pairs["i"], np.arange(own.n + 1)), pairs["j"], _gaspari_cohn(pairs["v"] / width)

        between_states = taper(trees[0], trees[0]) if smoothing else (np.zeros(dim + 1, int), [], np.empty(0))
        return [taper(*trees), taper(trees[1], trees[1]), between_states]

    @staticmethod
    def _placed(given: Any, name: str, count: int) -> Array:
        positions = checks.real_array(given, name)
        if positions.ndim not in (1, 2) or len(positions) != count:
            raise ValueError(f"{name} has shape {positions.shape}. Give ({count},) or ({count}, axes).")
        return positions.reshape(count, -1)


@dataclass(frozen=True, eq=False)
class EnsembleKalman(RandomMethod):
    """The ensemble Kalman filter, for large states.

    Attributes:
        size: The number of members.
        r: As in `Kalman`, as is `s`.
        update: `"sqrt"` is the symmetric transform. `"stochastic"` perturbs the observations, as in (4.6).
            `"deterministic"` follows (4.7) through each row, evaluating the outputs anew on the way, so it equals
            `"sqrt"` where they are linear.
        inflation: Scales the anomalies after each analysis.
        rotate: Mixes the members at random after each analysis, which keeps outliers from forming.
        localisation: A `Localisation`, or its radius.
        seed: None draws a fresh one.
        reference: A covariance that is added to the ensemble's in the gain: the paper's `epsilon T` of (4.9), (4.10).
    """

    size: int
    r: float = 1
    s: float = 0
    update: str = "sqrt"
    inflation: float = 1
    rotate: bool = False
    localisation: Localisation | float | None = None
    seed: int | None = None
    reference: Any = None
    _labels: tuple[Any, ...] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checks.whole_number(self.size, "size", 2, 10**8))
        check_family(self)
        checks.one_of(self.update, "update", _UPDATES)
        checks.positive(self.inflation, "inflation")
        checks.seed_value(self.seed)
        if self.localisation is not None and not isinstance(self.localisation, Localisation):
            object.__setattr__(self, "localisation", Localisation(self.localisation))
        if self.reference is not None:
            object.__setattr__(
                self, "_labels", self._labels or shared_labels("EnsembleKalman", reference=self.reference)
            )
            object.__setattr__(self, "reference", covariance.checked(self.reference, "reference"))

    def warnings(self, problem: Problem) -> list[str]:
        return markov_warnings(problem.equations)

    def build(self, problem: Problem) -> Any:
        problem.require_known_noise("EnsembleKalman")
        problem.require_outputs("EnsembleKalman")
        equations, dim = problem.equations, problem.model.dim
        if equations.jumps.changes:
            raise ValueError(
                "EnsembleKalman cannot take exact reactions, since its update leaves no whole counts. Use Particle, or "
                'give dw.reactions kind="langevin".'
            )
        carried = Carried.of(equations)
        states = dim + len(carried.mean)
        each = (8 + 2 * problem.kept_rows) * states + 8 * problem.outputs + self.rotate * self.size
        require_memory(8.0 * self.size * each, f"{self.size:,} members", "Use fewer, or do not rotate or smooth them.")
        reference = np.empty((0, states))
        if self.reference is not None:
            check_order(self._labels, problem.model.names, "reference")
            covariance.check_shape(self.reference.shape, "reference", dim)
            require_memory(64.0 * dim * states, "reference", "It adds a member a state: drop it, and use inflation.")
            root = covariance.factor(covariance.as_matrix(self.reference, dim)).T
            reference = np.pad(root[root.any(axis=1)], ((0, 0), (0, states - dim)))
        tapers = []
        if isinstance(self.localisation, Localisation):
            if carried.factors or not equations.has_independent_errors:
                raise ValueError(
                    "localisation needs white noise, no unknown causes, and errors that are independent between "
                    "outputs. Drop it, or give obs_noise a diagonal cov."
                )
            tapers = self.localisation.tapers(equations, problem.smoothing)
        plan, start = (
            problem.plan(core.EnsemblePlan, carried.system, self.size),
            carried.start(problem.whole or problem.started(self.size, self.seed), self.size),
        )
        options = (self.r, self.s, self.update, self.inflation, bool(self.rotate), reference, tapers, self.seed)
        return plan(carried.params, start, *options)
