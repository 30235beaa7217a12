"""Times driftwell beside its rivals in one interleaved run, and prints the ratio."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

HEADER = (
    "| Work | driftwell | Fastest rival | Ratio | Goal | Error: ours, rival's |\n| --- | --- | --- | --- | --- | --- |"
)


def _duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:.3g} {unit}" if seconds / size < 999.5 else f"{seconds / size:.0f} {unit}"


@dataclass
class Row:
    work: str
    seconds: float
    rival: str = ""
    rival_seconds: float = 0.0
    goal: float | None = None
    errors: tuple[float, ...] = ()

    def __str__(self) -> str:
        ratio = self.rival_seconds / self.seconds
        rival = [f"{self.rival}: {_duration(self.rival_seconds)}", f"{ratio:.2f}x"] if self.rival else ["", ""]
        goal = "" if self.goal is None else f"{self.goal:g}x" + " (short)" * (ratio < self.goal)
        cells = [self.work, _duration(self.seconds), *rival, goal, ", ".join(f"{e:.2g}" for e in self.errors)]
        return f"| {' | '.join(cells)} |"


def rms_from(exact: Any) -> Callable[[Any], float]:
    return lambda found: float(((found - exact) ** 2).mean() ** 0.5)


def race(
    work: str,
    ours: Callable[[], Any],
    rivals: Mapping[str, Callable[[], Any]] | None = None,
    *,
    goal: float | None = None,
    error: Callable[[Any], float] | None = None,
    per: float = 1,
    seconds: float = 1.5,
) -> Row:
    """The best time of each, over at least three rounds and about `seconds`, divided by `per` units of work.

    A first, untimed call compiles the rivals, and `error` scores what it returns.
    """
    entrants = {"": ours, **(rivals or {})}
    outputs = {name: run() for name, run in entrants.items()}
    best = dict.fromkeys(entrants, float("inf"))
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < 3 or time.perf_counter() < deadline:
        for name, run in entrants.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
        rounds += 1
    rival = min(rivals or [""], key=best.__getitem__)
    errors = tuple(error(outputs[name]) for name in dict.fromkeys(["", rival])) if error else ()
    return Row(work, best[""] / per, rival, best[rival] / per, goal, errors)
