"""What all results share."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result:
    """Arrays with named axes."""

    axes: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The axes of each attribute that `to_xarray` exports, after the `leading` ones."""

    coords_of: dict[str, Any] = field(default_factory=dict)
    """Labels along an axis, such as the user's time index under `"time"` and the model's names under `"state"`."""
    leading: tuple[str, ...] = ()
    """Axes that come first in every array, such as a sweep's or `"series"`."""

    def __repr__(self) -> str:
        values = {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}
        shown = [
            f"{name}: {value.shape}"
            if isinstance(value, np.ndarray)
            else f"{name}={value:.6g}"
            if isinstance(value, float)
            else f"{name}={value!r}"
            for name, value in values.items()
            if isinstance(value, np.ndarray | int | float | str)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def keeps_cov(full_cov: bool, dim: int) -> bool:
    return bool(full_cov) or dim <= 32


def full_covariance(kept: bool) -> None:
    if not kept:
        raise AttributeError("Above 32 states only std is kept. Pass full_cov=True to keep cov.")
