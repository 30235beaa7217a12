"""The result of `sample`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._support.checks import Array
from .._support.optional import require
from .base import Result
from .estimates import Forecast
from .fits import table


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Chains(Result):
    """What `sample` returns.

    Attributes:
        draws: By name, with the shape `(chains, draws)` followed by the parameter's own.
        values: The same in one array, `(chains, draws, entries)`.
        ess: By name, how many independent draws they are worth.
        r_hat: By name. It is near 1 if the chains agree.
        log_density: Of each draw, on the scale on which it was sampled, and up to a constant.
        divergences: How many of NUTS's trajectories broke down after the warm-up.
        method: `"independence"`, `"nuts"`, `"metropolis"` or `"particle"`.
        seed: Gives these draws again.
        notes: Whatever is doubtful, in sentences.
    """

    axes: ClassVar = {"values": ("chain", "draw", "parameter_component"), "log_density": ("chain", "draw")}

    draws: dict[str, Array]
    values: Array
    ess: dict[str, Any]
    r_hat: dict[str, Any]
    log_density: Array
    divergences: int
    method: str
    seed: int
    notes: tuple[str, ...]
    _predictive: Any

    def summary(self) -> str:
        """A table of each parameter's mean, deviation, 90% interval and diagnostics."""
        chains, draws, size = self.values.shape
        values, sizes, r_hats = (
            self.values.reshape(-1, size),
            *(np.hstack([*map(np.ravel, by.values())]) for by in (self.ess, self.r_hat)),
        )
        columns = values.mean(axis=0), values.std(axis=0), *np.quantile(values, [0.05, 0.95], axis=0), sizes, r_hats
        rows = [
            [name, *map(format, numbers, (".5g", ".3g", ".4g", ".4g", ".0f", ".3f"))]
            for name, *numbers in zip(self.coords_of["parameter_component"], *columns)
        ]
        ending = f"{chains} chains of {draws:,} draws by {self.method}, with {self.divergences:,} divergences."
        return "\n".join(
            [*table([["parameter", "mean", "std", "5%", "95%", "ess", "r_hat"], *rows]), ending, *self.notes]
        )

    def forecast(self, times: Any, inputs: Mapping[str, Any] | None = None, *, series: Any = None) -> Forecast:
        """As that of a filter's result, but mixed over 200 of the draws.

        Args:
            times: No earlier than the last row.
            inputs: As in `filter`. If left out, they keep their last values.
            series: For a panel, the label of the series to forecast.
        """
        if self._predictive is None:
            raise ValueError("Passages have no series to go on from. Give dw.evolve some draws as its sweep.")
        return self._predictive.forecast(times, inputs, series)

    def to_arviz(self) -> Any:
        """An `xarray.DataTree` for ArviZ, with the groups `posterior` and `sample_stats`."""
        groups = {"posterior": self.draws, "sample_stats": {"lp": self.log_density}}
        return require("arviz", "to_arviz()").from_dict(groups)
