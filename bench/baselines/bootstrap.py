"""A plain bootstrap filter in Numba, compiled for one case of examples/nonlinear_cases.py. It shares no numerics with
the library."""

import math

import numba
import numpy as np


def compiled(case):
    """Returns `move(x, t, substeps, rng)`, which works in place, `outputs(x, t)` and `log_likelihoods(x, t, y)`."""
    drift, noise, observe = (
        numba.njit(f, fastmath=True, inline="always") for f in (case.drift, case.noise, case.observe)
    )
    dim, interval, error, period = len(case.mean), float(case.interval), float(case.error), case.period or 0.0
    law, lower, is_map = ["norm", "t", "poisson", "volatility"].index(case.law), case.lower, not case.substeps
    lower = -1e300 if lower is None else float(lower)
    is_noisy = tuple(bool(value) for value in case.noise(np.ones(dim), 0.0))
    count = len(case.observe(np.ones(dim), 0.0))

    @numba.njit(fastmath=True)
    def move(points, t, substeps, rng):
        """Heun's method, with the noise taken at the start of a step."""
        h, ahead = interval / max(substeps, 1), np.empty(dim)
        root = 1.0 if is_map else math.sqrt(h)
        for step in range(max(substeps, 1)):
            for i in range(len(points)):
                x, now = points[i], t + step * h
                slope, spread = drift(x, now), noise(x, now)
                for k in range(dim):
                    kick = root * spread[k] * rng.standard_normal() if is_noisy[k] else 0.0
                    x[k] = slope[k] + kick if is_map else x[k] + 0.5 * h * slope[k] + kick
                    ahead[k] = max(x[k] + 0.5 * h * slope[k], lower)
                if not is_map:
                    slope = drift(ahead, now + h)
                    for k in range(dim):
                        x[k] = max(x[k] + 0.5 * h * slope[k], lower)

    @numba.njit(fastmath=True)
    def log_likelihoods(points, t, y):
        sums, constant = np.zeros(len(points)), 0.0
        for k in range(count):
            if law == 0 or law == 3:
                constant -= 0.5 * math.log(2 * math.pi) + (math.log(error) if law == 0 else 0.0)
            else:
                constant += math.log(3 / 8 / error) if law == 1 else -math.lgamma(y[k] + 1)
        for i in range(len(points)):
            seen, total = observe(points[i], t), constant
            for k in range(count):
                miss = y[k] - seen[k]
                miss -= period * np.rint(miss / period) if period else 0.0
                if law == 0:
                    total -= 0.5 * (miss / error) ** 2
                elif law == 1:
                    total -= 2.5 * math.log1p((miss / error) ** 2 / 4)
                elif law == 2:
                    total += y[k] * math.log(seen[k] + 1e-300) - seen[k]
                else:
                    total -= 0.5 * (y[k] / seen[k]) ** 2 + math.log(seen[k])
            sums[i] = total
        return sums

    return move, log_likelihoods


@numba.njit(fastmath=True)
def weigh(points, log_weights, moments):
    """Normalises the log weights in place, writes the mean and the deviation, and returns the weights and the log of
    their old sum."""
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    total = weights.sum()
    weights /= total
    log_weights -= top + math.log(total)
    for k in range(points.shape[1]):
        first = second = 0.0
        for i in range(len(points)):
            first += weights[i] * points[i, k]
            second += weights[i] * points[i, k] ** 2
        moments[0, k], moments[1, k] = first, math.sqrt(max(second - first**2, 0.0))
    return weights, top + math.log(total)


@numba.njit
def systematic(weights, offset):
    parents, place, end = np.empty(len(weights), np.int32), 0, weights[0]
    for k in range(len(weights)):
        while end < (k + offset) / len(weights) and place < len(weights) - 1:
            place += 1
            end += weights[place]
        parents[k] = place
    return parents


def draw_prior(case, count, rng):
    points = case.mean + np.sqrt(case.variance) * rng.standard_normal((count, len(case.mean)))
    while case.lower is not None and (outside := (points < case.lower).any(axis=1)).any():
        points[outside] = case.mean + np.sqrt(case.variance) * rng.standard_normal((outside.sum(), len(case.mean)))
    return points


def bootstrap(case, functions, y, count, substeps, seed, history=None):
    """The mean and the deviation at each row, (2, rows, dim), and the log-likelihood. A row is whole or missing. The
    list `history` gets each row's points, weights and parents."""
    (move, log_likelihoods), rng = functions, np.random.Generator(np.random.SFC64(seed))
    points, log_weights = draw_prior(case, count, rng), np.full(count, -math.log(count))
    moments, total, weights = np.empty((len(y), 2, points.shape[1])), 0.0, np.ones(count) / count
    for row, t in enumerate(case.times[: len(y)]):
        parents = None
        if weights @ weights > 2 / count:
            parents = systematic(weights, rng.random())
            points, log_weights = points.take(parents, axis=0), np.full(count, -math.log(count))
        if row:
            move(points, t - case.interval, substeps, rng)
        if not math.isnan(y[row, 0]):
            log_weights += log_likelihoods(points, t, y[row])
        weights, gain = weigh(points, log_weights, moments[row])
        total += gain
        if history is not None:
            history.append((points.astype(np.float32), weights, parents))
    return moments.transpose(1, 0, 2), total
