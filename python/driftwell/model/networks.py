"""Reaction networks, as jumps, as a Langevin equation or as their mean."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._tracing.sparse import is_sparse
from ..data.labels import check_order, row_labels
from .events import Event, Reactions
from .model import Model
from .noise import White


def reactions(changes: Any, rates: Callable[..., Any], *, kind: str = "exact", **options: Any) -> Model:
    """A model of counts that change by reactions.

    Args:
        changes: Shape `(reactions, dim)`: what each reaction adds to each state. It may be sparse. A table's columns
            name the states.
        rates: A model function that returns one rate for each reaction.
        kind: `"exact"` is the jump process, which `simulate(method="tau", dt=...)` can also leap through. `"langevin"`
            is its diffusion approximation, in which the states that are consumed stay at or above zero, and `"mean"`
            its rate equations.
        **options: As in `Model`, such as `observe`, `totals` or more `events`.

    Returns:
        The model.

    Example:
        `reactions([[1], [-1]], lambda x, birth=10, death=0.5: [birth, death * x[0]])`
    """
    checks.one_of(kind, "kind", ("exact", "langevin", "mean"))
    if not callable(rates):
        raise TypeError(f"rates must be a function that returns one rate for each reaction, but got {rates!r:.60}.")
    if labels := row_labels(changes, "changes"):
        if all(isinstance(label, str) for label in labels):
            options.setdefault("names", list(labels))
        check_order(labels, options.get("names") or (), "changes")
    rows, columns, values, (count, dim) = _entries(changes)
    if kind == "exact":
        listed: list[list[tuple[int, float]]] = [[] for _ in range(count)]
        for row, column, value in zip(rows.tolist(), columns.tolist(), values.tolist()):
            listed[row].append((column, value))
        others = options.pop("events", ())
        events: list[Any] = [
            *([others] if isinstance(others, Event) else others),
            Reactions(tuple(map(tuple, listed)), rates),
        ]
        return Model(dim=dim, events=events, **options)

    def checked(found: Any) -> Any:
        if np.size(found := np.array(found)) != count:
            raise ValueError(f"rates returned shape {np.shape(found)}, but there are {count} reactions")
        return np.ravel(found)

    @functools.wraps(rates)
    def drift(*args: Any, **kwargs: Any) -> Any:
        return np.bincount(columns, values * checked(rates(*args, **kwargs))[rows], dim)

    @functools.wraps(rates)
    def diffusion(*args: Any, **kwargs: Any) -> Any:
        matrix = np.zeros((dim, count))
        matrix[columns, rows] = values * np.sqrt(checked(rates(*args, **kwargs)))[rows]
        return matrix

    # A wall at zero would add half a count to a state that only adds up, each time that it starts from there.
    lower = np.where(np.isin(np.arange(dim), columns[values < 0]), 0, -np.inf)
    defaults = {"noise": White(diffusion=diffusion), "bounds": (lower, None)} if kind == "langevin" else {}
    return Model(drift, dim=dim, **defaults | options)  # type: ignore[arg-type]


def _entries(changes: Any) -> tuple[Any, Any, Array, tuple[int, int]]:
    """The rows, columns and values of those that are not zero, and the shape."""
    if is_sparse(changes):
        matrix = changes.tocsr().tocoo()
        return matrix.row, matrix.col, checks.real_array(matrix.data, "changes"), matrix.shape
    dense = checks.real_array(changes, "changes")
    if dense.ndim != 2 or dense.size == 0:
        raise ValueError(f"changes has shape {dense.shape}, but must be (reactions, dim). For one state: [[1], [-1]].")
    rows, columns = np.nonzero(dense)
    return rows, columns, dense[rows, columns], (dense.shape[0], dense.shape[1])
