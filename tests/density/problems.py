"""Random problems whose densities are known exactly, in random units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

import driftwell as dw


@dataclass
class Problem:
    """`solve` takes a grid or None. In one dimension, `cdf` stands in for a density that may be infinite."""

    solve: Callable
    pdf: Callable = None
    cdf: Callable = None

    def error(self, found):
        grid = found.grid
        masses = found.p.reshape(-1, *grid.shape)[-1] * grid.cell_volume
        if self.cdf:
            exact = np.diff(self.cdf(np.linspace(grid.lower[0], grid.upper[0], grid.shape[0] + 1)))
            return np.abs(masses - exact).sum() + 1 - exact.sum()
        exact = self.pdf(grid.points if grid.dim > 1 else grid.axes[0]) * grid.cell_volume
        return np.abs(masses - exact).sum() + abs(1 - exact.sum())


def evolving(model, start, end, **options):
    return lambda grid: dw.evolve(model, start, [0, end], grid, **options)


def settling(model):
    return lambda grid: dw.stationary(model, grid)


def linear(rng, unit):
    dim, end = rng.integers(1, 4), rng.uniform(0.3, 2)
    skew, root = rng.normal(size=(2, dim, dim))
    a, noise = (
        (skew - skew.T) / 2 - np.diag(rng.uniform(-0.2, 1.5, dim)),
        unit**2 * (root @ root.T / 4 + 0.2 * np.eye(dim)),
    )
    mean, variance = unit * rng.normal(size=dim), unit**2 * rng.choice([0, 1e-4, 0.3])
    blocks = linalg.expm(end * np.block([[-a, noise / unit**2], [0 * a, a.T]]))
    flow = blocks[dim:, dim:].T
    law = stats.multivariate_normal(flow @ mean, variance * flow @ flow.T + unit**2 * flow @ blocks[:dim, dim:])
    return Problem(
        evolving(dw.Model(lambda x: a @ x, dim=int(dim), noise=dw.White(noise)), dw.Gaussian(mean, variance), end),
        law.pdf,
    )


def benes(rng, unit):
    dim, end = rng.integers(1, 3), rng.uniform(0.5, 3)
    start = rng.normal(size=dim)

    def pdf(x):
        z = x.reshape(*x.shape[:dim], dim) / unit
        return (stats.norm.pdf(z, start, end**0.5) * np.cosh(z) / np.cosh(start) * np.exp(-end / 2) / unit).prod(-1)

    model = dw.Model(lambda x: unit * np.tanh(x / unit), dim=int(dim), noise=dw.White(unit**2))
    return Problem(evolving(model, unit * start, end), pdf)


def geometric(rng, unit):
    rate, size, end = rng.normal(0, 0.3), rng.uniform(0.1, 0.8), rng.uniform(0.5, 2)
    law = stats.lognorm(size * end**0.5, scale=unit * np.exp((rate - size**2 / 2) * end))
    return Problem(
        evolving(dw.Model(lambda x: rate * x, dim=1, noise=dw.White(diffusion=lambda x: size * x)), unit, end), law.pdf
    )


def square_root(rng, unit):
    power, start, end = np.exp(rng.uniform(-0.7, 2)), rng.uniform(0.3, 2), rng.uniform(0.3, 1.5)
    noise, scale = dw.White(diffusion=lambda x: np.sqrt(unit * x)), -np.expm1(-end) / 4
    law = stats.ncx2(2 * power, start * np.exp(-end) / scale, scale=unit * scale)
    model = dw.Model(lambda x: unit * power / 2 - x, dim=1, noise=noise, bounds=(0, None))
    return Problem(evolving(model, unit * start, end), law.pdf, law.cdf if power < 1 else None)


def reflected(rng, unit):
    drift, start, end = rng.normal(), rng.uniform(0, 1), rng.uniform(0.3, 2)

    def cdf(x):
        z = x / unit
        image = np.exp(2 * drift * z + special.log_ndtr((-z - start - drift * end) / end**0.5))
        return special.ndtr((z - start - drift * end) / end**0.5) - image

    model = dw.Model(lambda x: unit * drift + 0 * x, dim=1, noise=dw.White(unit**2), bounds=(0, None))
    return Problem(evolving(model, unit * start, end), cdf=cdf)


def merton(rng, unit):
    rate, shift, spread, jumps = rng.uniform(0.3, 3), rng.normal(), rng.uniform(0.3, 1), np.arange(40)
    event = dw.Event(lambda x, rng: x + unit * rng.normal(shift, spread), rate=rate)

    def pdf(x):
        return stats.norm.pdf(
            x[:, None], unit * shift * jumps, unit * np.sqrt(1 + spread**2 * jumps)
        ) @ stats.poisson.pmf(jumps, rate)

    return Problem(evolving(dw.Model(dim=1, noise=dw.White(unit**2), events=[event]), 0.0, 1), pdf)


def selected(rng, unit):
    best, strength = rng.normal(0, 3), rng.uniform(0.5, 20)
    law = stats.norm(unit * best * strength / (1 + strength), unit / np.sqrt(1 + strength))
    fitness = lambda x: -strength / 2 * (x / unit - best) ** 2  # noqa: E731
    return Problem(evolving(dw.Model(dim=1), dw.Gaussian(0, unit**2), 1, fitness=fitness), law.pdf)


def student(rng, unit):
    freedom, centre = rng.uniform(1.5, 8), unit * rng.normal(0, 10)

    def drift(x):
        return -(freedom + 1) * (x - centre) / (freedom + ((x - centre) / unit) ** 2)

    return Problem(settling(dw.Model(drift, dim=1, noise=dw.White(2 * unit**2))), stats.t(freedom, centre, unit).pdf)


def friction(rng, unit):
    centre = unit * rng.normal(0, 3)
    model = dw.Model(lambda x: -unit * np.sign(x - centre), dim=1, noise=dw.White(2 * unit**2))
    return Problem(settling(model), cdf=stats.laplace(centre, unit).cdf)


def alleles(rng, unit):
    up, down = np.exp(rng.uniform(-2, 2, 2))
    noise = dw.White(diffusion=lambda x: np.sqrt(2 * x * (1 - x) / unit))
    model = dw.Model(lambda x: (up * (1 - x) - down * x) / unit, dim=1, noise=noise, bounds=(0, 1))
    return Problem(settling(model), cdf=stats.beta(up, down).cdf)


KINDS = linear, benes, geometric, square_root, reflected, merton, selected, student, friction, alleles


def problem(seed):
    rng = np.random.default_rng(seed)
    return KINDS[seed % len(KINDS)](rng, 10 ** rng.uniform(-3, 3))
