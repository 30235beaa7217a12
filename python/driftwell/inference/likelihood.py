"""`likelihood`: a log-likelihood and its gradient as plain functions of a vector."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.executor import MOST_PIECES, Progress, run_pieces
from .._support.pickling import Versioned
from ..errors import NumericalError, warn_of
from ..filters.kalman import Kalman
from ..filters.method import Method
from ..filters.mixture import Mixture
from ..filters.particle import Particle
from ..model import Model
from .constraints import covariance_matrices
from .data import estimation_of
from .engine import Engine
from .lanes import Lanes
from .runs import Runs
from .setup import Setup
from .transitions import Transitions
from .trials import TrialLikelihood, Trials

_AGREEMENT, _AGREEMENT_A_ROW = 0.02, 2e-4
"""Between the compiled rows and the general filter."""
_MOST_REPLAY_ERROR = 0.1
_STEP, _STEP_OVER_JUMPS = 1e-5, 1e-3
"""Of central differences, relative to a parameter's size. The second is for a filter that chooses its steps anew."""


def likelihood(
    model: Model,
    times: Any,
    y: Any = None,
    *,
    prior: Any,
    free: Any,
    method: Method | None = None,
    t0: Any = None,
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    threads: int | None = None,
    executor: Any = None,
) -> Likelihood:
    """Prepares the marginal log-likelihood of some data, as a function of the free parameters.

    The arguments not listed are those of `filter`.

    Args:
        free: As in `fit`. Bounds and the support of a prior say which values are valid, but priors are not added.
        method: The filter that gives it. `Generalised` with a numeric rate has the default's likelihood.

    Returns:
        A callable that can be pickled, and shared between threads.
    """
    setup = estimation_of(model, times, y, prior, free, method, t0, dt, time_unit, inputs, params, threads, executor)
    return Likelihood(setup, is_seeded=getattr(method, "seed", 0) is not None)


class Likelihood(Versioned):
    """What `likelihood` returns.

    Attributes:
        names: Of the entries of `theta`. An array gives one for each of its own, such as `"c[0]"`.
        start: The model's values, in that order.
    """

    def __init__(self, setup: Setup | Trials, is_seeded: bool) -> None:
        parameters = setup.parameters
        self._setup, self.names, self.start = setup, tuple(parameters.labels), checks.frozen(parameters.start)
        self._is_bounded = bool(np.isfinite(np.r_[parameters.lower, parameters.upper]).any())
        self._mirror = None
        for name in covariance_matrices(setup):
            self._mirror = np.arange(len(self.names)) if self._mirror is None else self._mirror
            self._mirror[parameters.places[name]] = (
                np.r_[parameters.places[name]].reshape(parameters.shapes[name]).T.flat
            )
        self._runs: Engine
        self._lanes = self._decisions = None
        if isinstance(setup, Trials):
            self._runs = TrialLikelihood(setup)
            warn_of(self._runs.notes(self.start))
            return
        transitions = Transitions.of(setup, self.start)
        self._runs = runs = transitions or Runs(setup, setup.method, fresh=not is_seeded)
        self._lanes = None if transitions else self._agreeing_lanes(runs)
        self._decisions = runs.centred(self.start)[1] if runs.adapts and not self._lanes else None

    def __call__(self, theta: Any) -> Any:
        """The log-likelihood, summed over series. It is minus infinity at invalid values.

        Args:
            theta: Shape `(k,)` or `(sets, k)`, in the model's own units, or a dict by name.

        Returns:
            A number, or one for each set.
        """
        sets, is_one = self._sets(theta)
        values = self._shared(sets, False)[0]
        return values.item() if is_one else values

    def value_and_grad(self, theta: Any) -> tuple[Any, Array]:
        """The same, and its gradient, which has the shape of `theta`. That is zero at invalid values."""
        if isinstance(self._setup, Setup) and isinstance(self._setup.method, Particle):
            raise ValueError(
                "A particle filter's likelihood jumps wherever resampling changes, so it has no gradient. "
                "Use dw.fit or dw.sample, which need none."
            )
        sets, is_one = self._sets(theta)
        values, gradients = self._shared(sets, True)
        gradients = gradients if self._mirror is None else (gradients + gradients[:, self._mirror]) / 2
        return (values.item(), gradients[0]) if is_one else (values, gradients)

    def named(self, theta: Any) -> dict[str, Any]:
        """The entries of `theta` by parameter, in their own shapes, as `params` takes them."""
        sets, is_one = self._sets(theta)
        return self._setup.parameters.named(sets[0] if is_one else sets)

    def __repr__(self) -> str:
        return f"Likelihood({', '.join(self.names[:8])}{', ...' * (len(self.names) > 8)})"

    def _agreeing_lanes(self, runs: Runs) -> Lanes | None:
        """Compiled rows, if they give what the filter itself gives."""
        setup, method = runs.setup, runs.setup.method
        lanes = Lanes.of(setup) if isinstance(method, Kalman | Mixture) else None
        if (
            lanes
            and lanes.is_exact
            and not lanes.has_steps
            and setup.batches[0].is_default
            and lanes.settle(self.start) > -math.inf
        ):
            return lanes
        try:
            wanted = runs.check(self.start)
        except NumericalError:
            return None
        if not lanes or not (lanes.is_exact or isinstance(method, Kalman)):
            return None
        for is_checked in sorted({lanes.is_checked, True}):
            lanes.is_checked = is_checked
            if abs(lanes.settle(self.start) - wanted) < _AGREEMENT + _AGREEMENT_A_ROW * setup.observations:
                return lanes
        return None

    def _sets(self, theta: Any) -> tuple[Array, bool]:
        if type(theta) is not np.ndarray:
            theta = self._in_order(theta) if hasattr(theta, "keys") else theta
        sets = checks.real_array(theta, "theta", missing=True, infinite=True)
        is_one, size = sets.ndim < 2, len(self.names)
        if sets.ndim > 2 or (sets.size if is_one else sets.shape[1]) != size:
            raise ValueError(
                f"theta has shape {sets.shape}. Give ({size},) or (sets, {size}), for {self.names!r:.200}."
            )
        sets = sets.reshape(-1, size)
        return sets if self._mirror is None else (sets + sets[:, self._mirror]) / 2, is_one

    def _in_order(self, theta: Any) -> Any:
        """From a dict or a pandas object, by the names of the parameters or of their entries."""
        given, shapes = set(theta.keys()), self._setup.parameters.shapes
        if given == set(self.names):
            return np.stack(np.broadcast_arrays(*(theta[name] for name in self.names)), axis=-1)
        if given == shapes.keys():
            return np.concatenate([np.ravel(theta[name]) for name in shapes])
        if hasattr(theta, "iloc") and not any(isinstance(label, str) for label in given):
            return theta
        raise ValueError(f"theta has the names {list(theta.keys())}, but the free parameters are {list(shapes)}.")

    def _shared(self, sets: Array, with_gradients: bool) -> tuple[Array, Array]:
        if self._setup.executor is None or len(sets) < 2 or self._runs.is_noisy:
            return self._evaluate(with_gradients, sets, None)
        pieces = np.array_split(sets, min(len(sets), MOST_PIECES))
        work = functools.partial(_on_worker, self, with_gradients)
        values, gradients = zip(*run_pieces(work, pieces, self._setup.executor, None))
        return np.concatenate(values), np.concatenate(gradients)

    def _evaluate(self, with_gradients: bool, sets: Array, _: Progress) -> tuple[Array, Array]:
        if self._is_bounded:
            parameters = self._setup.parameters
            sets = np.where((parameters.lower <= sets) & (sets <= parameters.upper), sets, np.nan)
        if self._lanes is None:
            return self._by_runs(sets, with_gradients)
        values, gradients = self._lanes.gradients(sets) if with_gradients else (self._lanes.values(sets), sets)
        if not checks.is_finite(values):  # which may be the limit of fixed steps, or of a sharp row
            failed = np.isinf(values)
            values[failed], slopes = self._by_runs(sets[failed], with_gradients)
            if with_gradients:
                gradients[failed] = slopes
        return values, gradients

    def _by_runs(self, sets: Array, with_gradients: bool) -> tuple[Array, Array]:
        gradients = np.zeros(sets.shape)
        if not with_gradients and self._decisions is None:
            return self._runs.values(sets), gradients
        values = np.empty(len(sets))
        replayed = self._runs.nearby(self._decisions, sets) if self._decisions else np.full(len(sets), np.inf)
        for k, centre in enumerate(sets):
            values[k], decisions = self._runs.centred(centre)
            if values[k] > -math.inf and abs(replayed[k] - values[k]) < _MOST_REPLAY_ERROR:
                values[k], decisions = replayed[k], self._decisions
            if with_gradients and values[k] > -math.inf:
                gradients[k] = self._differences(centre, values[k], decisions)
        return values, gradients

    def _differences(self, centre: Array, value: float, decisions: Any) -> Array:
        """Central ones. Next to invalid values, they look one way only."""
        runs = self._runs
        runs = Runs(runs.setup, runs.setup.method) if isinstance(runs, Runs) and runs.is_noisy else runs
        steps = (_STEP if runs.is_smooth else _STEP_OVER_JUMPS) * np.maximum(
            np.abs(centre), np.where(centre, 1e-2 * np.abs(self.start), 0.1)
        )
        shifts = np.diag(steps) if self._mirror is None else (np.diag(steps) + np.diag(steps)[self._mirror]) / 2
        sides = runs.nearby(decisions, np.vstack([centre + shifts, centre - shifts])).reshape(2, -1)
        is_valid = np.isfinite(sides)
        up, down = np.where(is_valid, sides, value)
        return (up - down) / (steps * np.maximum(is_valid.sum(axis=0), 1))


def _on_worker(whole: Likelihood, with_gradients: bool, sets: Array, progress: Progress) -> tuple[Array, Array]:
    return whole._evaluate(with_gradients, sets, progress)
