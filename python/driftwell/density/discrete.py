"""Selection and mutation among a finite set of traits."""

from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._support.native import core
from .._support.resources import progress_bar, require_memory
from ..data.timeline import Clock
from ..results.density import Shares


def replicator(
    payoff: Any,
    shares: Any,
    times: Any,
    *,
    mutation: Any = None,
    tol: float = 1e-9,
    time_unit: Any = None,
    progress: bool | None = None,
) -> Shares:
    """Solves the replicator equation `dx_i/dt = x_i (f_i - f . x)` with `f = payoff @ x`, perhaps with mutation.

    Args:
        payoff: Entry `(i, j)` is what trait `i` gains against trait `j`. A vector is a fixed fitness for each trait.
        shares: The start, which is scaled to sum to 1. Without mutation, a share of zero stays zero.
        times: When to save the shares.
        mutation: Entry `(i, j)` is for `i` turning into `j`. Rows that sum to 1 are the chances at each birth, which
            gives `dx/dt = (f x) @ mutation - (f . x) x`. Rows that sum to 0 are rates, which add `x @ mutation`.
        tol: The error of each share relative to itself, however small it is.
        time_unit: The unit of time, such as `"1h"`, if `times` are datetimes.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    start, payoff = checks.real_array(shares, "shares"), checks.real_array(payoff, "payoff")
    if start.ndim != 1 or start.min(initial=0) < 0 or not start.any():
        raise ValueError(
            f"shares must be a vector of numbers that are zero or more, not all zero, but got {start!r:.60}."
        )
    n = len(start)
    if payoff.shape not in ((n,), (n, n)):
        raise ValueError(f"payoff has shape {payoff.shape}, but there are {n} shares. Give shape ({n}, {n}).")
    clock = Clock.of(times, time_unit)
    numbers = clock.rising(times).copy()
    require_memory(8.0 * n * (len(numbers) + 4 * n), "The shares", "Save fewer times.")
    inheritance, rates = _inheritance_and_rates(mutation, n)
    # Unless it sets the rate of births, what all payoffs share moves no share, and would only cost digits.
    shared = 0.0 if inheritance.size else float(np.clip(0, payoff.min(), payoff.max()))
    matrix = np.broadcast_to(payoff.reshape(n, -1) - shared, (n, n))
    fastest = max(float(np.abs(matrix).max()), float(np.abs(rates).max(initial=0)))
    checks.check_turns(
        fastest, float(numbers[-1] - numbers[0]), "The largest payoff or rate", "End earlier, or check the units."
    )
    with progress_bar(progress, "replicator") as report:
        path, growth = core.replicate(
            matrix,
            inheritance,
            rates,
            start / start.sum(),
            numbers,
            checks.positive(tol, "tol"),
            report,
        )
    growth += shared * (numbers - numbers[0])
    return Shares(t=numbers, shares=path, log_growth=growth, coords_of={"time": clock.labels(times)})


def _inheritance_and_rates(mutation: Any, n: int) -> tuple[Array, Array]:
    absent = np.empty((0, 0))
    if mutation is None:
        return absent, absent
    matrix = checks.real_array(mutation, "mutation")
    if matrix.shape != (n, n):
        raise ValueError(f"mutation has shape {matrix.shape}, but there are {n} shares. Give shape ({n}, {n}).")
    changes, sums = matrix - np.diag(matrix.diagonal()), matrix.sum(axis=1)
    if matrix.min() >= 0 and np.allclose(sums, 1, rtol=0, atol=1e-6):
        return (matrix / sums[:, None] if changes.any() else absent), absent
    if changes.min() >= 0 and (np.abs(sums) <= 1e-6 * changes.sum(axis=1)).all():
        return absent, (changes - np.diag(changes.sum(axis=1)) if changes.any() else absent)
    raise ValueError(
        f"The rows of mutation must sum to 1 (chances at birth) or to 0 (rates), with no negative entry off the "
        f"diagonal, but they sum to {sums!r:.60}. If its columns do, pass mutation.T."
    )
