"""What all results share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr

from .._support.checks import Array
from .._support.native import core
from .._support.optional import require
from .._support.pickling import Versioned
from ..data.layout import Labelled, public_fields
lazy from ..data.conversions import to_dataset, to_frame


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(Labelled, Versioned):
    """Arrays with named axes, which can be plotted or handed to pandas and xarray."""

    def plot(self, kind: str | None = None, *, ax: Any = None, **options: Any) -> Any:
        """Draws the result with Matplotlib.

        Args:
            kind: Which picture, such as `"phase"` or `"innovations"`. By default, the most useful one.
            ax: One `Axes` to draw everything on, or one for each panel. By default a new figure is made.
            **options: Those of the kind, such as `truth`, `states` and `level`. See "Plots" in the manual.

        Returns:
            The `Axes`, or an array of them if there are several panels. An animation returns a `FuncAnimation`.
        """
        require("matplotlib", "plot()")
        from ..plot import draw

        return draw(self, kind, ax, options)

    def to_pandas(self, *quantities: str) -> pd.DataFrame:
        """A table with a row for each time, under the call's own time index, and columns `(quantity, name)`.

        Sweeps, series and paths add levels to the index, so `frame["mean"]` always has a column for each state.

        Args:
            *quantities: The attributes to tabulate, such as `"mean"` and `"cov"`. By default, the main ones.
        """
        require("pandas", "to_pandas()")
        return to_frame(self, quantities)

    def to_xarray(self) -> xr.Dataset:
        """Every array, with named and labelled axes. Times in a time zone become UTC, which netCDF can store."""
        require("xarray", "to_xarray()")
        return to_dataset(self)

    def __repr__(self) -> str:
        shown = [
            f"{name}: {value.shape}"
            if isinstance(value, np.ndarray)
            else f"{name}={value:.6g}"
            if isinstance(value, float)
            else f"{name}={value!r}"
            for name, value in public_fields(self).items()
            if isinstance(value, np.ndarray | int | float | str)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def keeps_cov(full_cov: bool, dim: int) -> bool:
    return bool(full_cov) or dim <= 32


def full_covariance(kept: Array | None) -> Array:
    if kept is None:
        raise AttributeError(core.cov_not_kept)
    return kept
