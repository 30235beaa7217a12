"""Generalised filtering."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from ..model.starts import moments_of
from .carried import cause_priors, markov_warnings
from .memory import filter_with_memory
from .method import Method, Problem
from .mixture import Mixture

__all__ = ["Generalised"]

MOST_ORDER = 12
_MOST_ENTRIES, _MOST_WINDOW = 2000, 1000
_EMBEDDINGS = ("taylor", "differences", "measured")


@dataclass(frozen=True)
class Generalised(Method):
    """Generalised filtering: descent on free energy, in a state that holds its own derivatives.

    By default it descends the action of the last few rows, with the carried covariance as its rate. It then takes any
    mix of noises, and smooths. A numeric `rate` selects the paper's filter, which needs smooth `Coloured` noise on
    every state and output.

    Beside the usual results it reports `free_energy`, `accuracy` and `complexity`, each `(times,)`, and the generalised
    mean `coords` with its deviations `coords_std`, each `(times, order + 1, dim)`.

    Attributes:
        order: The paper's N: how many derivatives of the state to carry.
        window: How many rows the default fits again as later ones arrive.
        lookahead: How many later rows an estimate may use. `"centred"` is SPM's number.
        coords_cov: Also report `coords_cov`, the covariance of `coords` flattened order by order.
        rate: The paper's lambda, with time counted in sampling intervals; SPM's is 1. It carries the state's units
            squared. The remaining settings concern the paper's filter alone.
        obs_order: Its M, at most `order`: how many derivatives of the data to use. By default `order`.
        flow: `"local"` for the local-linear filter (3.33), or `"exact"` for the full one (3.26).
        substeps: Ozaki steps to a sampling interval.
        errors: `"laplace"`: the covariance (3.21), which is no error bar.
        embedding: `"taylor"` (3.35), `"differences"` (3.34), or `"measured"` if a row of `y` holds the outputs, then
            their first derivatives, and so on up to `obs_order`.
        integrator: `"ozaki"`, or `"rkf"` for adaptive Runge-Kutta-Fehlberg steps, which need a low rate.
        cause_order: How many derivatives of each unknown cause to carry. By default 1; SPM carries 2.
    """

    order: int = 4
    obs_order: int | None = None
    rate: float | str = "auto"
    flow: str = "local"
    lookahead: int | str = 0
    substeps: int = 4
    errors: str = "laplace"
    embedding: str = "taylor"
    integrator: str = "ozaki"
    cause_order: int | None = None
    coords_cov: bool = False
    window: int = 8

    def __post_init__(self) -> None:
        order = checks.whole_number(self.order, "order", 1, MOST_ORDER)
        for name, default in (("order", order), ("obs_order", order), ("cause_order", 1)):
            given = getattr(self, name)
            object.__setattr__(self, name, default if given is None else checks.whole_number(given, name, 0, order))
        object.__setattr__(self, "substeps", checks.whole_number(self.substeps, "substeps", 1, 10**6))
        if isinstance(self.rate, str):
            checks.one_of(self.rate, "rate", ("auto",))
        else:
            checks.positive(self.rate, "rate")
        if isinstance(self.lookahead, str):
            checks.one_of(self.lookahead, "lookahead", ("centred",))
        else:
            checks.whole_number(self.lookahead, "lookahead", 0, MOST_ORDER)
        checks.one_of(self.flow, "flow", ("local", "exact"))
        object.__setattr__(self, "window", checks.whole_number(self.window, "window", 1, _MOST_WINDOW))
        checks.one_of(self.errors, "errors", ("laplace",))
        checks.one_of(self.embedding, "embedding", _EMBEDDINGS)
        checks.one_of(self.integrator, "integrator", ("ozaki", "rkf"))
        if self.has_memory and (self.integrator == "rkf" or self.embedding == "measured"):
            raise ValueError('integrator="rkf" and embedding="measured" need the paper\'s filter. Give a numeric rate.')

    @property
    def has_memory(self) -> bool:
        return self.rate == "auto"

    @property
    def lag(self) -> int:
        return self._rows_ahead * self.has_memory

    @property
    def _orders(self) -> tuple[int, int, int]:
        assert self.obs_order is not None and self.cause_order is not None
        return self.order, self.obs_order, self.cause_order

    @property
    def _rows_ahead(self) -> int:
        """SPM steps away from the centre of its window, so its estimate looks one row less far than the window does."""
        return max(self._orders[1] // 2 - 1, 0) if self.lookahead == "centred" else int(self.lookahead)

    def row_length(self, outputs: int) -> int:
        return outputs * (self._orders[1] + 1 if self.embedding == "measured" else 1)

    def for_likelihood(self) -> Method | None:
        if self.embedding == "measured":
            raise ValueError(
                "A likelihood needs the outputs alone. Pass those columns of y, without measured derivatives."
            )
        return replace(self, lookahead=0) if self.has_memory else None

    def for_problem(self, problem: Problem) -> Method:
        return Mixture() if problem.equations.learns_noise and self.has_memory else self

    def warnings(self, problem: Problem) -> list[str]:
        return markov_warnings(problem.equations, exact=True) if self.has_memory else []

    def build(self, problem: Problem) -> Any:
        problem.require_flow("Generalised")
        if "draw_row" in problem.equations.functions:
            raise ValueError("Generalised needs normal errors that are free of the state. Leave method out.")
        problem.require_outputs("Generalised")
        if problem.timeline is None and self._rows_ahead:
            raise ValueError("OnlineFilter has no later rows to look at. Use lookahead=0.")
        if (entries := (self.order + 1) * max(problem.shown, problem.equations.outputs)) > _MOST_ENTRIES:
            raise ValueError(
                f"Generalised would carry {entries:,} derivatives, and its limit is {_MOST_ENTRIES:,}. "
                "Lower the order, or use EnsembleKalman."
            )
        if self.has_memory:
            return filter_with_memory(problem, self.order, self.window, bool(self.coords_cov))
        self._check(problem)
        equations, (order, obs_order, cause_order) = problem.equations, self._orders
        means, cov = np.zeros((cause_order + 1, 0)), np.zeros((cause_order + 1, 0, cause_order + 1, 0))
        for role, mean, factor in cause_priors(equations):
            own = slice(means.shape[1], None)
            means, cov = np.pad(means, ((0, 0), (0, len(mean)))), np.pad(cov, ((0, 0), (0, len(mean))) * 2)
            means[0, own] = mean
            spread = factor @ factor.T if factor.ndim == 2 else np.diag(factor**2)
            cov[:, own, :, own] = np.einsum("ij,ab->iajb", equations.kernels[role].covariance(cause_order + 1), spread)
        prior = moments_of(problem.started(), "prior")
        options: dict[str, Any] = {
            "orders": self._orders,
            "exact": self.flow == "exact",
            "rate": float(self.rate),
            "lookahead": self._rows_ahead,
            "substeps": self.substeps,
            "dt": math.inf if problem.dt is None else problem.dt,
            "embedding": self.embedding,
            "fehlberg": self.integrator == "rkf",
            "keep_cov": bool(self.coords_cov),
        }
        key = core.GeneralisedPlan, *options.values()
        return equations.cached(key, lambda: core.GeneralisedPlan(equations.system, **options))(
            params=equations.params,
            noise_cov=equations.kernels["noise"].covariance(order),
            obs_cov=equations.kernels["obs_noise"].covariance(obs_order + 1),
            cause_mean=means.ravel(),
            cause_cov=cov.reshape(means.size, means.size),
            mean=prior.mean,
            deviations=np.sqrt(np.diag(prior.matrix())),
        )

    def _check(self, problem: Problem) -> None:
        kernels = problem.equations.kernels
        if missing := [role for role in ("noise", "obs_noise") if role not in kernels]:
            raise ValueError(
                f"The paper's filter needs {missing[0]} to be Coloured, since it works with the noise's derivatives. "
                "Leave rate out, or use dw.Coloured(cov, dw.kernels.Gaussian(width))."
            )
        if not all(kernel.stationary for kernel in kernels.values()):
            raise ValueError("Generalised needs stationary kernels. Use one such as dw.kernels.Gaussian(width).")
        if problem.smoothing or problem.equations.learned:
            raise ValueError("The paper's filter has no memory, so it does not smooth or learn. Leave rate out.")

    def extras(self, problem: Problem, values: Array) -> dict[str, Any]:
        dim, rows = problem.model.dim, values.shape[:-1]
        states = (self.order + 1) * dim
        size = states + (self._orders[2] + 1) * (problem.shown - dim) * (not self.has_memory)
        energy, accuracy = values[..., 0], values[..., 1]
        named = {"free_energy": energy, "accuracy": accuracy, "complexity": energy + accuracy}
        for name, first in (("coords", 2), ("coords_std", 2 + size)):
            named[name] = values[..., first : first + states].reshape(*rows, -1, dim)
        if self.coords_cov:
            named["coords_cov"] = values[..., 2 + 2 * size :].reshape(*rows, size, size)[..., :states, :states]
        return named
