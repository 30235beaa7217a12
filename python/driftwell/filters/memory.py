"""The generalised filter with memory."""

import math
from typing import Any

import numpy as np

from .._support.native import core
from .._support.resources import require_memory
from ..model.equations import Equations
from ..model.starts import moments_of
from .carried import Carried
from .method import Problem

_LEAST_CORRELATION = 0.02
"""Between rows. Below it, a Gaussian kernel is narrower than a quarter of their interval."""
_LAGS = np.geomspace(0.1, 1e4, 501)


def filter_with_memory(problem: Problem, order: int, window: int, keeps_cov: bool) -> Any:
    """The `core.Filter`."""
    equations = problem.equations
    carried = Carried.of(equations, exact=True, finer=problem.has_finer_kernels)
    size = problem.model.dim + len(carried.mean)
    matrices = (20 + 12 * (window + 2 * problem.kept_rows)) * (size + problem.outputs) ** 2
    require_memory(8.0 * matrices, "The covariances", "Use EnsembleKalman, or smooth fewer rows at a time.")
    prior = moments_of(problem.whole or problem.started(), "prior")
    mean, factor = carried.extend(prior.mean[None], prior.root())
    reach = math.inf if equations.is_linear or equations.causes or problem.whole else _reach(equations)
    white = _whitened(equations) if reach < math.inf else None
    plan = problem.plan(core.MemoryPlan, carried.system, order, window, keeps_cov, white)
    return plan(carried.params, mean, factor.T if factor.ndim == 2 else np.diag(factor), reach)


def _reach(equations: Equations) -> float:
    """The interval beyond which every noise is as good as white. A width that varies would need a plan each."""
    if not equations.kernels or equations.widths:
        return math.inf

    def of(kernel: Any) -> float:
        lags = kernel.time_scale * _LAGS
        last = np.flatnonzero(np.r_[True, np.abs(kernel(lags)) > _LEAST_CORRELATION])[-1]
        return lags.item(last) if last < len(lags) else math.inf

    return equations.cached("reach", lambda: max(map(of, equations.kernels.values())))


def _whitened(equations: Equations) -> Any:
    """The `core.System` in which coloured errors are independent, and coloured noise is white with its intensity."""

    def build() -> Any:
        noise, arguments = equations.expressions("noise")
        intensity = equations.kernels["noise"].intensity() if "noise" in equations.kernels else 1.0
        functions = equations.functions | {"noise": noise.scope.function(math.sqrt(intensity) * noise, **arguments)}
        return equations.system_of(functions, *equations.bounds, equations.periods)

    return equations.cached("whitened", build)
