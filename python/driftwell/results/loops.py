"""The result of `act`."""

from dataclasses import dataclass
from typing import ClassVar

from .._support.checks import Array
from .base import Result


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Loops(Result):
    """Closed loops of a world and an agent. A sweep puts its axis first in every array but `t`.

    Attributes:
        t: The times, as numbers.
        x: The world's states, `(paths, times, dim)`.
        y: What the agent sensed, `(paths, times, obs)`.
        mean: The states that it believed in, `(paths, times, its own dim)`.
        causes: By name, the causes that it believed in, `(paths, times, *shape)`.
        actions: By name, what it did from each time on, `(paths, times, *shape)`.
        free_energy: Shape `(paths, times)`, without the entropy, which the local-linear flow takes to be constant.
        seed: Gives these loops again.
    """

    axes: ClassVar = {
        "x": ("path", "time", "state"),
        "y": ("path", "time", "output"),
        "mean": ("path", "time", "belief_component"),
        "free_energy": ("path", "time"),
    }

    t: Array
    x: Array
    y: Array
    mean: Array
    causes: dict[str, Array]
    actions: dict[str, Array]
    free_energy: Array
    seed: int
