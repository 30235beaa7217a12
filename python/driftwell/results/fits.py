"""The results of fitting and of choosing between models."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from .._support import checks
from .._support.checks import Array
from ..model import Model
from .base import Result


class Uncertainty(Protocol):
    """What is worked out only if it is asked for."""

    parameters: Any

    @property
    def log_evidence(self) -> float: ...
    def limits(self, level: float) -> tuple[Array, Array]: ...
    def profile(self, entry: int, values: Array | None) -> tuple[Array, Array]: ...


def fingerprint(parts: Iterable[Array]) -> int:
    """Tells data sets apart, however their entries are arranged."""
    return zlib.crc32(np.sort(np.concatenate([y[np.isfinite(y)] for y in parts])).tobytes())


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(Result):
    """What `fit` returns.

    Attributes:
        params: The free parameters' best values, by name.
        std: Their standard errors, from the curvature. Infinite for one that the data do not identify.
        spread: For each random parameter, the deviation between series. Elsewhere it is called `"spread[name]"`.
        effects: For each, how far every series' own value lies from the one in `params`: the mean given its data.
            Shape `(series,)`, in the order of the panel's labels.
        estimate: The values and the spreads in one vector, whose entries `coords_of["parameter"]` names.
        error: The same standard errors, likewise.
        cov: Their covariance. Entries that are not identified, or lie on a bound, have NaN.
        log_likelihood: At `params`, summed over series, without the priors.
        converged: Whether a Newton step from `params` would gain next to nothing.
        notes: Whatever is doubtful, in sentences.
        evaluations: How many times the filter ran.
        observations: How many entries of the data were not missing.
        model: The model with `params`.
    """

    axes: ClassVar = {
        "estimate": ("parameter",),
        "error": ("parameter",),
        "cov": ("parameter", "parameter2"),
        "log_evidence": (),
    }

    params: dict[str, Any]
    std: dict[str, Any]
    spread: dict[str, Any]
    effects: dict[str, Array]
    estimate: Array
    error: Array
    cov: Array
    log_likelihood: float
    converged: bool
    notes: tuple[str, ...]
    evaluations: int
    observations: int
    model: Model
    _uncertainty: Uncertainty
    _fingerprint: int

    @property
    def log_evidence(self) -> float:
        """By Laplace's approximation, or near a bound by importance sampling. A parameter with no prior and an open
        range is given a unit-information prior, as in the Bayesian information criterion."""
        return self._uncertainty.log_evidence

    def interval(self, level: float = 0.9) -> dict[str, tuple[Any, Any]]:
        """The lower and the upper end for each parameter.

        It is normal on the scale on which the parameter was fitted. Near a bound it comes from the profile likelihood.
        """
        low, high = map(self._uncertainty.parameters.named, self._limits(level))
        return {name: (low[name], high[name]) for name in low}

    def profile(self, name: str, values: Any = None) -> Profile:
        """The largest log-likelihood at each value of one parameter, with the others fitted again.

        Args:
            name: As in `coords_of["parameter"]`, so an entry of an array is like `"c[0]"`.
            values: By default, some that span its 99% interval.
        """
        labels = self.coords_of["parameter"]
        given = None if values is None else checks.real_array(values, "values").ravel()
        values, heights = self._uncertainty.profile(labels.index(checks.one_of(name, "name", labels)), given)
        return Profile(
            name=name, values=values, log_likelihood=heights, _peak=self.log_likelihood, coords_of={"value": values}
        )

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
                *table([["parameter", "estimate", "std", "5%", "95%"], *rows]),
                f"Log-likelihood {self.log_likelihood:.4f}, log evidence {self.log_evidence:.2f}.",
                f"{outcome} after {self.evaluations:,} runs of the filter on {self.observations:,} values.",
                *self.notes,
            ]
        )

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.6g}" for name, value in zip(self.coords_of["parameter"][:8], self.estimate))
        return f"Fit({values}{', ...' * (len(self.estimate) > 8)}, converged={self.converged})"

    def _limits(self, level: float) -> tuple[Array, Array]:
        checks.deviations(level)
        return self._uncertainty.limits(float(level))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Profile(Result):
    """What `Fit.profile` returns.

    Attributes:
        values: Of the parameter `name`.
        log_likelihood: The largest at each. With priors, it also holds the change in the log prior from the fit's.
    """

    axes: ClassVar = {"log_likelihood": ("value",)}

    name: str
    values: Array
    log_likelihood: Array
    _peak: float


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Result):
    """What `compare` returns. Its arrays follow `names`, best first.

    Attributes:
        probability: Of each model, if they were equally likely beforehand and one of them is right. It is zero for a
            fit that did not converge, whose `log_evidence` is minus infinity here.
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
        return "\n".join(table([["model", "log-likelihood", "log evidence", "probability"], *rows]))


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
