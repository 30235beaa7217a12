"""The box of cells that a density lives on."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.pickling import WithFunctions

WALLS = ("reflecting", "absorbing", "periodic")
FEWEST_CELLS, MOST_AXES = 4, 4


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
class Grid(WithFunctions):
    """Uniform cells in one to four dimensions.

    Attributes:
        lower: The lower corner, a vector. As for `upper` and `shape`, one number serves for every axis. In one
            dimension, either end may be a function of `t` and of parameters, and the two may meet.
        upper: The upper corner.
        shape: The number of cells along each axis. With None, `evolve` and `stationary` choose it, and also any end
            that is infinite.
        walls: `"reflecting"`, `"absorbing"` or `"periodic"`, or a list with an entry for each axis, which may be a
            `(lower, upper)` pair. None stands for unbounded space: it reflects, and mass that reaches it is reported.

    Example:
        `Grid([-3, 0], [3, 1], [60, 40])`, or `Grid(-1, lambda t: np.exp(-t), walls="absorbing")`.
    """

    lower: Any
    upper: Any
    shape: Any = None
    walls: Any = None

    def __post_init__(self) -> None:
        is_open = self.shape is None and not self.moves
        if self.moves and any(isinstance(end, float) and math.isinf(end) for end in (self.lower, self.upper)):
            raise ValueError("Beside a wall that moves, the other end must be finite. Put it where no mass goes.")
        given = {
            name: checks.real_array(value, name, infinite=is_open)
            for name in ("lower", "upper", "shape")
            if not callable(value := getattr(self, name)) and (value is not None or name != "shape")
        }
        dim = max((value.size for value in given.values()), default=1)
        if not 1 <= dim <= MOST_AXES:
            raise ValueError(f"A Grid has 1 to {MOST_AXES} axes, but got {dim}. For more states, use dw.simulate.")
        if self.moves and dim > 1:
            raise ValueError(f"Only a Grid of one axis can have walls that move, but this has {dim}. Give numbers.")
        fields = {
            name: checks.frozen(checks.per_component(v, name, dim, infinite=is_open)) for name, v in given.items()
        }
        if "shape" in fields:
            counts = fields["shape"].tolist()
            fields["shape"] = tuple(checks.whole_number(n, "Each entry of shape", FEWEST_CELLS) for n in counts)  # type: ignore[assignment]
        vars(self).update(fields, walls=_wall_pairs(self.walls, dim))
        if self.moves:
            if self.is_periodic(0):
                raise ValueError('Periodic walls cannot move. Give numbers, or walls="reflecting" or "absorbing".')
            return
        if not ((self.lower < self.upper) & (is_open | np.isfinite(self.upper - self.lower))).all():
            raise ValueError(f"A Grid needs lower < upper on every axis, but got {self.lower} and {self.upper}.")
        if is_open and (np.isinf([self.lower, self.upper]).T & ~self.is_open).any():
            raise ValueError("An infinite end has no wall. Give walls None there, as in walls=(None, 'absorbing').")

    @property
    def dim(self) -> int:
        return len(self.walls)

    @functools.cached_property
    def moves(self) -> bool:
        """Whether an end is a function."""
        return callable(self.lower) or callable(self.upper)

    @functools.cached_property
    def ends(self) -> Array:
        """The lower and the upper one of each axis, `(dim, 2)`."""
        return checks.frozen(np.column_stack([self.lower, self.upper]))

    @functools.cached_property
    def is_open(self) -> Any:
        """Whether each wall only stands for unbounded space, `(dim, 2)`."""
        return np.broadcast_to([[side is None for side in pair] for pair in self.walls], (self.dim, 2))  # read-only

    @functools.cached_property
    def size(self) -> int:
        """The number of cells."""
        require_fixed(self, "This")
        return math.prod(self.shape)

    @functools.cached_property
    def spacing(self) -> Array:
        require_fixed(self, "This")
        return checks.frozen((self.upper - self.lower) / self.shape)

    @functools.cached_property
    def cell_volume(self) -> float:
        return math.prod(self.spacing.tolist())

    @property
    def axes(self) -> tuple[Array, ...]:
        """The cell centres, one array an axis."""
        spacing = self.spacing
        return tuple(low + (np.arange(n) + 0.5) * h for low, n, h in zip(self.lower, self.shape, spacing))

    @property
    def points(self) -> Array:
        """Every cell's centre, shape `(*shape, dim)`."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij", copy=False), axis=-1)

    def is_periodic(self, axis: int) -> bool:
        return self.walls[axis][0] == "periodic"

    @functools.cached_property
    def absorbs(self) -> bool:
        return any("absorbing" in pair for pair in self.walls)

    def native(self) -> list[tuple[float, float, int, str, str]]:
        axes = zip(self.lower.tolist(), self.upper.tolist(), self.shape, self.walls)
        return [(a, b, n, low or "reflecting", high or "reflecting") for a, b, n, (low, high) in axes]

    def __repr__(self) -> str:
        """The call that makes it."""

        def shown(values: Any) -> str:
            if callable(values):
                return getattr(values, "__name__", "<function>")
            # Enough digits to tell the ends apart, however far they lie from zero.
            text = ", ".join(f"{value:.{digits}g}" for value in values)
            return text if self.dim == 1 else f"[{text}]"

        with np.errstate(all="ignore"):
            offset = 1 if self.moves else np.nanmax([*np.abs(self.lower / (self.upper - self.lower)), 1])
        digits = 6 + int(np.log10(offset))
        parts = [shown(self.lower), shown(self.upper)]
        parts += [] if self.shape is None else [str(self.shape[0] if self.dim == 1 else list(self.shape))]
        kinds = {side for pair in self.walls for side in pair}
        walls = kinds.pop() if len(kinds) == 1 else [low if low == high else (low, high) for low, high in self.walls]
        return f"Grid({', '.join(parts)}{'' if walls is None else f', walls={walls!r}'})"


def spanning(ends: Array, shape: Any, walls: Any = None) -> Grid:
    """From a pair of ends for each axis."""
    return Grid(ends[..., 0], ends[..., 1], shape, walls)


def require_fixed(grid: Any, who: str) -> None:
    checks.instance_of(grid, "grid", Grid)
    if grid.moves or grid.shape is None:
        raise ValueError(
            f"{who} needs a Grid with fixed ends and a shape, but got {grid}. Give numbers for all three, or take the "
            "grid of a result."
        )


def resampled(masses: Array, source: Grid, target: Grid) -> Array:
    """Cells' masses on another grid. Any axes before the grid's own stay first."""
    for k, pair in enumerate(zip(source.native(), target.native())):
        before, after = masses.shape[: masses.ndim - source.dim + k], masses.shape[masses.ndim - source.dim + k + 1 :]
        lines = masses.reshape(math.prod(before), source.shape[k], -1)
        masses = core.resample(lines, *pair).reshape(*before, target.shape[k], *after)
    return masses
