"""The local-linear generalised filter (3.33) in NumPy, for the paper's Lorenz system seen through its states' sum.

It has SPM's settings: rate 1 with time counted in samples, a centred window, and one Ozaki step a sample.
"""

from math import factorial

import numpy as np
from scipy.linalg import block_diag, expm


def drift(x):
    a, b, c = x.tolist()
    return np.array([18 * (b - a), 46.92 * a - 2 * c * a - b, 2 * a * b - 4 * c])


def drift_jacobian(x):
    a, b, c = x.tolist()
    return np.array([[-18, 18, 0], [46.92 - 2 * c, -1, -2 * a], [2 * b, 2 * a, -4]])


def inverse(matrix):
    scale = 1 / np.sqrt(np.diag(matrix))
    return np.linalg.inv(matrix * scale * scale[:, None]) * scale * scale[:, None]


def precision(count, sigma):
    """Of the first derivatives of noise with the correlation exp(-h^2 / (4 sigma^2))."""
    cov = np.zeros((count, count))
    for i in range(count):
        for j in range(i % 2, count, 2):
            k = (i + j) // 2
            cov[i, j] = (-1) ** (i + k) * np.prod(np.arange(1, 2 * k, 2.0)) / (2 * sigma**2) ** k
    return inverse(cov)


def embed(y, order):
    offsets, powers = np.arange(order + 1) - (order - order // 2), np.arange(order + 1)
    weights = np.linalg.inv(offsets[:, None] ** powers) * np.array([factorial(k) for k in powers])[:, None]
    return y[np.clip(np.arange(len(y))[:, None] + offsets, 0, len(y) - 1), 0] @ weights.T


def lorenz(y, config, order):
    """Means and Laplace deviations."""
    dt, w, z, size = config["dt"], config["state_noise"], config["obs_noise"], 3 * (order + 1)
    noise_precision = np.kron(precision(order, w["sigma"] / dt), np.eye(3)) / (w["variance"] * dt**2)
    shift, outputs = np.kron(np.eye(order + 1, k=1), np.eye(3)), np.kron(np.eye(order + 1), np.ones(3))
    gain = outputs.T @ precision(order + 1, z["sigma"] / dt) / z["variance"]
    seen, orders = gain @ outputs, np.arange(order)
    augmented = block_diag(shift, np.eye(order + 1, k=1), 0)
    augmented[:size, size:-1] = gain
    mu, (means, deviations) = np.r_[config["x0_filter"], np.zeros(size - 3)], np.empty((2, len(y), 3))
    for row, embedded in enumerate(embed(y, order)):
        slope, lifted = drift_jacobian(mu[:3]), np.zeros((order, 3, order + 1, 3))
        flow = mu[:-3].reshape(order, 3) @ slope.T
        flow[0], lifted[orders, :, orders] = drift(mu[:3]), slope
        error_slopes = shift[:-3] - dt * lifted.reshape(-1, size)
        weighted = error_slopes.T @ noise_precision
        hessian = seen + weighted @ error_slopes
        gradient = seen @ mu - gain @ embedded + weighted @ (mu[3:] - dt * flow.ravel())
        means[row], deviations[row] = mu[:3], np.sqrt(np.abs(np.diag(inverse(hessian))[:3]))
        augmented[:size, :size] = shift - hessian
        augmented[:size, -1], augmented[size:-2, -1] = shift @ mu - gradient, embedded[1:]
        mu = mu + expm(augmented)[:size, -1]
    return means, deviations
