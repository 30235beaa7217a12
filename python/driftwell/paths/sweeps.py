"""The values of a sweep, and the axis that they give a result."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._tracing import is_numeric
from ..model import Model
from ..results.paths import Paths


def swept_values(model: Model, sweep: Mapping[str, Any]) -> dict[str, Any]:
    checks.instance_of(sweep, "sweep", Mapping, type(None))
    swept = {}
    for name, given in sweep.items():
        if isinstance(given, list | tuple) and not is_numeric(model.params.get(name, 0)) and not is_numeric(given):
            values = np.fromiter(given, object)
        else:
            checks.real_array(given, f"sweep[{name!r}]")
            values = np.array(given)
        if values.ndim == 0 or len(values) == 0:
            raise ValueError(f"sweep[{name!r}] has shape {values.shape}. Give a list of values, or use params for one.")
        model.with_params(**{name: values[0]})
        swept[name] = values
    if len({len(values) for values in swept.values()}) > 1:
        lengths = {name: len(values) for name, values in swept.items()}
        raise ValueError(
            f"The swept parameters change together, but have lengths {lengths}. For a grid, use np.meshgrid."
        )
    return swept


def sweep_axis(swept: dict[str, Any]) -> dict[str, Any]:
    """Its name, with its labels."""
    axis = next(iter(swept)) if len(swept) == 1 and next(iter(swept.values())).ndim == 1 else "sweep"
    axis = "sweep" if any(axis in taken for taken in Paths.axes.values()) else axis
    swept = {name: np.array(list(map(str, v))) if v.dtype == object else v for name, v in swept.items()}
    return {axis: swept.get(axis, swept)}
