"""The results of fitting and of choosing between models."""

import zlib
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from .._support.checks import Array, deviations
from ..model import Model
from .base import Result


class Scale(Protocol):
    """The unbounded scale that parameters are fitted on."""

    def named(self, vector: Array) -> dict[str, Any]: ...
    def values(self, free: Array) -> Array: ...
    def unbounded(self, values: Array) -> Array: ...
    def slopes(self, free: Array) -> Array: ...


def fingerprint(y: Array) -> int:
    """Tells data sets apart, however their entries are arranged."""
    return zlib.crc32(np.sort(y[np.isfinite(y)]).tobytes())


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(Result):
    """What `fit` returns.

    Attributes:
        params: The free parameters' best values, by name.
        std: Their standard errors, from the curvature. Infinite for one that the data do not identify.
        estimate: The same values in one vector, whose entries `coords_of["parameter"]` names.
        error: The same standard errors, likewise.
        cov: Their covariance. Entries that are not identified, or lie on a bound, have NaN.
        log_likelihood: At `params`, summed over series, without the priors.
        log_evidence: Laplace's approximation. A parameter with no prior and an open range is given a unit-information
            prior, as in the Bayesian information criterion.
        converged: Whether a Newton step from `params` would gain next to nothing.
        notes: Whatever is doubtful, in sentences.
        evaluations: How many times the filter ran.
        observations: How many entries of the data were not missing.
        model: The model with `params`.
    """

    axes: ClassVar = {"estimate": ("parameter",), "error": ("parameter",), "cov": ("parameter", "parameter2")}

    params: dict[str, Any]
    std: dict[str, Any]
    estimate: Array
    error: Array
    cov: Array
    log_likelihood: float
    log_evidence: float
    converged: bool
    notes: tuple[str, ...]
    evaluations: int
    observations: int
    model: Model
    _parameters: Scale
    _fingerprint: int

    def interval(self, level: float = 0.9) -> dict[str, tuple[Any, Any]]:
        """For each parameter, a normal interval on the scale on which it was fitted, so within its bounds."""
        low, high = map(self._parameters.named, self._limits(level))
        return {name: (low[name], high[name]) for name in low}

    def summary(self) -> str:
        """A table of the estimates, with the fit's scores and warnings."""
        columns = zip(self.coords_of["parameter"], self.estimate, self.error, *self._limits(0.9))
        rows = [
            [name, f"{value:.6g}", f"{error:.3g}", f"{low:.4g}", f"{high:.4g}"]
            for name, value, error, low, high in columns
        ]
        outcome = "Converged" if self.converged else "Did not converge"
        return "\n".join(
            [
                *_table([["parameter", "estimate", "std", "5%", "95%"], *rows]),
                f"Log-likelihood {self.log_likelihood:.4f}, log evidence {self.log_evidence:.2f}.",
                f"{outcome} after {self.evaluations:,} runs of the filter on {self.observations:,} values.",
                *self.notes,
            ]
        )

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.6g}" for name, value in zip(self.coords_of["parameter"][:8], self.estimate))
        return f"Fit({values}{', ...' * (len(self.estimate) > 8)}, converged={self.converged})"

    def _limits(self, level: float) -> tuple[Array, Array]:
        free = self._parameters.unbounded(self.estimate)
        reach = deviations(level) * self.error / self._parameters.slopes(free)
        return self._parameters.values(free - reach), self._parameters.values(free + reach)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Result):
    """What `compare` returns. Its arrays follow `names`, best first.

    Attributes:
        probability: Of each model, if they were equally likely beforehand and one of them is right.
    """

    axes: ClassVar = dict.fromkeys(("log_likelihood", "log_evidence", "probability"), ("model",))

    names: tuple[Any, ...]
    log_likelihood: Array
    log_evidence: Array
    probability: Array

    @property
    def best(self) -> Any:
        """The name of the model with the most evidence."""
        return self.names[0]

    def __repr__(self) -> str:
        columns = zip(self.names, self.log_likelihood, self.log_evidence, self.probability)
        rows = [
            [str(name), f"{fit:.2f}", f"{evidence:.2f}", f"{chance:.3f}"] for name, fit, evidence, chance in columns
        ]
        return "\n".join(_table([["model", "log-likelihood", "log evidence", "probability"], *rows]))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OrderChoice(Result):
    """What `choose_order` returns.

    Attributes:
        order: The one to use.
        orders: Those that were tried.
        distance: For each, the RMS distance of its means from the Kalman smoother's, in the states' own spreads.
        free_energy: For each, the mean free energy of a row.
    """

    axes: ClassVar = dict.fromkeys(("distance", "free_energy"), ("order",))

    order: int
    orders: np.ndarray
    distance: Array
    free_energy: Array
