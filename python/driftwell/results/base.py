"""What all results share."""

from dataclasses import dataclass, field, fields
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from .. import _checks
from .._checks import Array
from .._optional import require
from .._pickling import Versioned

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Axes: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(Versioned):
    """Arrays with named axes, which can be plotted or handed to pandas and xarray."""

    axes: ClassVar[dict[str, Axes]] = {}
    """The axes of each attribute that `to_xarray` exports, after the `leading` ones."""

    coords_of: dict[str, Any] = field(default_factory=dict)
    """Labels along an axis, such as the user's time index under `"time"` and the model's names under `"state"`. An
    axis along which several parameters change has a mapping from each name to its values."""
    leading: Axes = ()
    """Axes that come first in every array, such as a sweep's or `"series"`."""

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

    def to_pandas(self, *quantities: str) -> "pd.DataFrame":
        """A table with a row for each time, under the call's own time index, and columns `(quantity, name)`.

        Sweeps, series and paths add levels to the index, so `frame["mean"]` always has a column for each state.

        Args:
            *quantities: The attributes to tabulate, such as `"mean"` and `"cov"`. By default, the main ones.
        """
        require("pandas", "to_pandas()")
        from .conversions import to_frame

        return to_frame(self, quantities)

    def to_xarray(self) -> "xr.Dataset":
        """Every array, with named and labelled axes. Times in a time zone become UTC, which netCDF can store."""
        require("xarray", "to_xarray()")
        from .conversions import to_dataset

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


def public_fields(result: Result) -> dict[str, Any]:
    return {f.name: getattr(result, f.name) for f in fields(result) if not f.name.startswith("_")}


def keeps_cov(full_cov: bool, dim: int) -> bool:
    return bool(full_cov) or dim <= 32


def full_covariance(kept: Array | None) -> Array:
    if kept is None:
        raise AttributeError("Above 32 states only std is kept. Pass full_cov=True to keep cov.")
    return kept


def deviations(level: Any) -> float:
    """The half width of a normal interval."""
    if not 0 < (number := _checks.real_number(level, "level")) < 1:
        raise ValueError(f"level is a probability, such as 0.9, but is {number:g}.")
    return -NormalDist().inv_cdf((1 - number) / 2)
