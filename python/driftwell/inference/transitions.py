"""The likelihood of one state that is seen exactly, as a product of transition densities."""

import contextlib
from typing import Any

import numpy as np
lazy from scipy.stats import truncnorm

from .._support.checks import Array
from ..errors import NumericalError
from ..filters.batch import Batch
from ..filters.default import Run
from ..model.noise import White
from ..model.starts import Gaussian
from .runs import Runs
from .setup import Setup
lazy from ..density.transition import Diffusion


class Transitions(Runs):
    """Such rows leave a filter a point each time, which it must spread anew into a law that may be far from normal."""

    @classmethod
    def of(cls, setup: Setup, start: Array) -> Transitions | None:
        """None unless the model is a nonlinear diffusion that does not change with time, and the default is asked."""
        equations, functions = setup.equations, setup.equations.functions
        if not setup.batches[0].is_default or equations.dim > 1 or not isinstance(equations.noise, White):
            return None
        if (
            equations.kernels
            or equations.jumps.described()
            or equations.uses_time
            or equations.inputs
            or equations.is_linear
        ):
            return None
        seen, arguments = equations.expressions("observe")
        if functions["obs_noise"].uses("draws") or not np.array_equal(seen.ids, arguments["state"].ids):
            return None
        transitions = cls(setup, setup.method)
        transitions.resolution = 1e-3
        with contextlib.suppress(NumericalError, ValueError), np.errstate(all="ignore"):
            return transitions if np.isfinite(transitions.check(start)) and not equations.periods.any() else None
        return None

    def _filtered(self, batch: Batch, scripts: Any, *_: Any) -> Run:
        """Its script is the number of cells."""
        equations, times, total = batch.problem.equations, batch.timeline.times, 0.0
        (lower,), (upper,) = equations.bounds

        def terms(states: Array) -> tuple[Array, Array]:
            drift, diffusion = equations.drift_and_diffusion(states[:, None])
            return drift[:, 0], 2 * diffusion[:, 0, 0]

        chains = [(times[row == row], row[row == row]) for row in batch.y[..., 0] if (row == row).any()]
        firsts, is_late = np.array([x[0] for _, x in chains]), [t[0] > batch.problem.t0 for t, _ in chains]
        prior = None if batch.problem.prior == "stationary" else batch.problem.started()
        if isinstance(prior, Gaussian) and not prior.cov.any() and all(is_late):
            chains = [(np.r_[batch.problem.t0, t], np.r_[prior.mean, x]) for t, x in chains]
        elif isinstance(prior, Gaussian) and prior.cov.any() and not any(is_late):
            total = _log_truncated(firsts, prior, lower, upper)
        elif prior is not None:
            raise NumericalError("This prior needs a filter.")
        starts, ends, intervals = map(np.concatenate, zip(*((x[:-1], x[1:], np.diff(t)) for t, x in chains)))
        seen = np.r_[starts, ends]
        if not (intervals.min() > 0 and lower < seen.min() and seen.max() < upper):
            raise NumericalError("A repeated time, or a value on a bound, needs a filter.")
        diffusion = Diffusion(terms, (lower, upper), seen)
        logs, cells = diffusion.log_densities(starts, ends, intervals, scripts[0] if scripts else None)
        total += logs.sum() + (diffusion.log_stationary(firsts).sum() if prior is None else 0)
        arrays: dict[str, Any] = {"log_density": np.array(total), "scripts": [cells]}
        return Run(self.method, arrays, "", None, cells // 10)


def _log_truncated(values: Array, prior: Gaussian, lower: float, upper: float) -> float:
    mean, deviation = prior.mean.item(), prior.cov.item() ** 0.5
    return truncnorm.logpdf(values, (lower - mean) / deviation, (upper - mean) / deviation, mean, deviation).sum()
