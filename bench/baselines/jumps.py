"""Purpose-built Numba: Gillespie's direct method, Merton's jump diffusion and a bootstrap filter of counts."""

import math

import numpy as np
from numba import njit


@njit(fastmath=True)
def gene(paths, rng, end=50.0):
    """mRNA is made at rate 10 and decays at 1; each makes protein at 5, which decays at 0.2. The mean tends to 250."""
    proteins, events = np.empty(paths), 0
    for path in range(paths):
        m, p, t = 0.0, 0.0, 0.0
        while True:
            second, third = 10 + m, 10 + 6 * m
            total = third + 0.2 * p
            t += rng.standard_exponential() / total
            if t > end:
                break
            pick, events = rng.random() * total, events + 1
            m += 2.0 * (pick < 10) - (pick < second)  # Branches would be mispredicted.
            p += 2.0 * (pick < third) - (pick < second) - 1
        proteins[path] = p
    return proteins.mean(), events


@njit(fastmath=True)
def epidemic(paths, rng, end=250.0):
    """9,990 susceptible and 10 infected; infection at 3e-5 s i and recovery at 0.1 i. Returns the mean spared."""
    spared, events = np.empty(paths), 0
    for path in range(paths):
        s, i, t = 9990.0, 10.0, 0.0
        while i > 0:
            infection = 3e-5 * s
            t += rng.standard_exponential() / ((infection + 0.1) * i)
            if t > end:
                break
            caught = 1.0 * (rng.random() * (infection + 0.1) < infection)
            s, i, events = s - caught, i + 2 * caught - 1, events + 1
        spared[path] = s
    return spared.mean(), events


@njit(fastmath=True)
def merton(paths, rng, steps=250):
    """dx = 0.05 x dt + 0.2 x dW, times exp(N(-0.1, 0.15^2)) at rate 3. The mean at time 1 is 0.815."""
    total, h = 0.0, 1 / steps
    for _ in range(paths):
        x, due = 1.0, rng.exponential(1 / 3)
        for step in range(1, steps + 1):
            x *= 1 + 0.05 * h + 0.2 * np.sqrt(h) * rng.standard_normal()
            while due <= step * h:
                x, due = x * np.exp(rng.normal(-0.1, 0.15)), due + rng.exponential(1 / 3)
        total += x
    return total / paths, paths * steps


@njit(fastmath=True)
def bootstrap(cases, size, rng, start, beta=3.8, rho=0.06):
    """The log-likelihood of weekly reports, under daily binomial steps and negative binomial errors."""
    x, total, recovery = np.empty((size, 2), np.int64), 0.0, -math.expm1(-2 / 7)
    x[:] = start
    weights, spare = np.empty(size), x.copy()
    for count in cases:
        for k in range(size):
            s, i, new = x[k, 0], x[k, 1], 0
            for _ in range(7):
                infected, recovered = rng.binomial(s, -math.expm1(-beta * i / 38_000 / 7)), rng.binomial(i, recovery)
                s, i, new = s - infected, i + infected - recovered, new + recovered
            x[k, 0], x[k, 1], p = s, i, 10 / (10 + rho * new + 1e-9)
            weights[k] = math.exp(10 * math.log(p) + count * math.log1p(-p))
        total += math.log(weights.mean()) + math.lgamma(count + 10) - math.lgamma(count + 1) - math.lgamma(10)
        gap, parent = weights.mean(), 0
        left = rng.random() * gap - weights[0]
        for k in range(size):
            while left > 0 and parent + 1 < size:
                parent += 1
                left -= weights[parent]
            spare[k, 0], spare[k, 1] = x[parent, 0], x[parent, 1]
            left += gap
        x, spare = spare, x
    return total
