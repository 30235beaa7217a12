"""Stationary densities and grid filters by SciPy's sparse matrices, for any drift with additive noise."""

from functools import reduce

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigs, splu

from .densities import FIRST, SECOND


def generator(grid, drift, variances, order):
    """The Fokker-Planck operator by central differences, which read zeros beyond the walls."""
    first, second, offsets = np.array(FIRST[order]), np.array(SECOND[order]), np.arange(order + 1) - order // 2
    velocities, total = drift(grid.points.reshape(-1, grid.dim).T), 0

    def along(axis, weights):
        line = sparse.diags_array(weights, offsets=offsets, shape=(grid.shape[axis],) * 2)
        return reduce(sparse.kron, [line if k == axis else sparse.eye_array(n) for k, n in enumerate(grid.shape)])

    for k, (h, variance) in enumerate(zip(grid.spacing, np.broadcast_to(variances, grid.dim))):
        total = total - along(k, np.r_[-first[::-1], 0, first] / h) @ sparse.diags_array(velocities[k])
        total = total + along(k, np.r_[second[::-1], -2 * second.sum(), second] * variance / (2 * h**2))
    return sparse.csc_array(total)


def _factored(matrix):
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _density(grid, values):
    return values.reshape(grid.shape) / (values.sum() * grid.cell_volume)


def stationary(grid, drift, variances, order):
    """Inverse iteration on one factorisation."""
    solve = _factored(1e-8 * sparse.eye_array(grid.size) - generator(grid, drift, variances, order)).solve
    return _density(grid, solve(solve(np.ones(grid.size))))


def fittest(grid, drift, variances, fitness, order):
    """The leading eigenvector of the replicator-mutator operator, by ARPACK's shift and invert."""
    growth = fitness(grid.points.reshape(-1, grid.dim).T)
    operator = generator(grid, drift, variances, order) + sparse.diags_array(growth)
    return _density(grid, eigs(operator, 1, sigma=growth.max(), ncv=8, tol=1e-9)[1][:, 0].real)


def grid_filter(grid, drift, variances, log_likelihood, prior, times, y, steps=None, smoothing=False):
    """The means. Even times on a line take one dense exponential; otherwise each row takes `steps` RK4 steps."""
    points, operator = grid.points.reshape(-1, grid.dim).T, sparse.csr_array(generator(grid, drift, variances, 8))
    flow = None if steps else linalg.expm((times[1] - times[0]) * operator.toarray())

    def move(p, span):
        if flow is not None:
            return flow @ p
        for _ in range(steps):
            stage = p
            for k in (4, 3, 2, 1):
                stage = p + span / (steps * k) * (operator @ stage)
            p = stage
        return p

    p, kept, weights = prior(points), np.empty((len(y), grid.size)), np.empty((len(y), grid.size))
    for k, row in enumerate(y):
        weights[k] = np.exp(log_likelihood(points, row))
        p = np.maximum(move(p, times[k] - times[k - 1]) if k else p, 0) * weights[k]
        p = kept[k] = p / p.sum()
    if smoothing:
        future = np.ones(grid.size)
        for k in range(len(y) - 2, -1, -1):
            future = (weights[k + 1] * future) @ flow
            future /= future.max()
            kept[k] *= future
    return kept @ points.T / kept.sum(axis=1, keepdims=True)
