"""The box of cells that a density lives on."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array

WALLS = ("reflecting", "absorbing", "periodic")
_FEWEST_CELLS, _MOST_AXES = 4, 4


def _wall_pairs(walls: Any, dim: int) -> tuple[tuple[str | None, str | None], ...]:
    entries = [walls] * dim if walls is None or isinstance(walls, str) else walls
    checks.instance_of(entries, "walls", list, tuple)
    if dim == 1 and len(entries) == 2:
        entries = [entries]
    if len(entries) != dim:
        raise ValueError(f"walls has {len(entries)} entries, but the grid has {dim} axes. Give one for each.")
    pairs = []
    for entry in entries:
        sides = tuple(entry) if isinstance(entry, list | tuple) else (entry, entry)
        if len(sides) != 2:
            raise ValueError(f"An entry of walls must be one kind or a (lower, upper) pair, but got {entry!r:.60}.")
        low, high = (None if side is None else checks.one_of(side, "walls", WALLS) for side in sides)
        if (low == "periodic") != (high == "periodic"):
            raise ValueError(f"walls has {entry!r}, but a periodic axis is periodic on both sides.")
        pairs.append((low, high))
    return tuple(pairs)


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """Uniform cells in one to four dimensions.

    Attributes:
        lower: The lower corner, a vector. As for `upper` and `shape`, one number serves for every axis.
        upper: The upper corner.
        shape: The number of cells along each axis.
        walls: `"reflecting"`, `"absorbing"` or `"periodic"`, or a list with an entry for each axis, which may be a
            `(lower, upper)` pair. None stands for unbounded space: it reflects, and mass that reaches it is reported.
    """

    lower: Any
    upper: Any
    shape: Any
    walls: Any = None

    def __post_init__(self) -> None:
        given = {name: checks.real_array(getattr(self, name), name) for name in ("lower", "upper", "shape")}
        dim = max(value.size for value in given.values())
        if not 1 <= dim <= _MOST_AXES:
            raise ValueError(f"A Grid has 1 to {_MOST_AXES} axes, but got {dim}. For more states, use dw.simulate.")
        lower, upper, counts = (checks.per_component(value, name, dim) for name, value in given.items())
        if not ((lower < upper) & np.isfinite(upper - lower)).all():
            raise ValueError(f"A Grid needs lower < upper on every axis, but got {lower} and {upper}.")
        shape = tuple(checks.whole_number(count, "Each entry of shape", _FEWEST_CELLS) for count in counts.tolist())
        vars(self).update(
            lower=checks.frozen(lower), upper=checks.frozen(upper), shape=shape, walls=_wall_pairs(self.walls, dim)
        )

    @property
    def dim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @functools.cached_property
    def spacing(self) -> Array:
        return checks.frozen((self.upper - self.lower) / self.shape)

    @property
    def cell_volume(self) -> float:
        return math.prod(self.spacing.tolist())

    @property
    def axes(self) -> tuple[Array, ...]:
        """The cell centres, one array an axis."""
        return tuple(low + (np.arange(n) + 0.5) * h for low, n, h in zip(self.lower, self.shape, self.spacing))

    @property
    def points(self) -> Array:
        """Every cell's centre, shape `(*shape, dim)`."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij", copy=False), axis=-1)

    def is_periodic(self, axis: int) -> bool:
        return self.walls[axis][0] == "periodic"

    @property
    def absorbs(self) -> bool:
        return any("absorbing" in pair for pair in self.walls)

    def native(self) -> list[tuple[float, float, int, str, str]]:
        axes = zip(self.lower.tolist(), self.upper.tolist(), self.shape, self.walls)
        return [(a, b, n, low or "reflecting", high or "reflecting") for a, b, n, (low, high) in axes]

    def __repr__(self) -> str:
        return describe(self.lower, self.upper, self.shape, self.walls)


def describe(lower: Array, upper: Array, shape: Any, pairs: Any) -> str:
    """The call that makes a grid."""
    parts = [", ".join(f"{value:.6g}" for value in values) for values in (lower, upper, shape)]
    shown = parts if len(shape) == 1 else [f"[{part}]" for part in parts]
    kinds = {side for pair in pairs for side in pair}
    walls = kinds.pop() if len(kinds) == 1 else [low if low == high else (low, high) for low, high in pairs]
    return f"Grid({', '.join(shown)}{'' if walls is None else f', walls={walls!r}'})"
