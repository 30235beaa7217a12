"""Exact answers for linear models, by dense Gaussian algebra that shares nothing with the filters."""

from dataclasses import dataclass

import numpy as np
from scipy import integrate, linalg, stats

import driftwell as dw


def condition(mean, cov, design, noise, y):
    """The posterior of x ~ N(mean, cov) given y = design x + N(0, noise), and the log evidence. NaNs are left out."""
    seen = ~np.isnan(y)
    if not seen.any():
        return mean, cov, 0.0
    design, total = design[seen], (design @ cov @ design.T + noise)[np.ix_(seen, seen)]
    gain = np.linalg.solve(total, design @ cov).T
    evidence = stats.multivariate_normal.logpdf(y[seen], design @ mean, total)
    return mean + gain @ (y[seen] - design @ mean), cov - gain @ design @ cov, evidence


@dataclass
class Linear:
    """dx = (A x + b) dt + Q^(1/2) dW, y = H x + N(0, R)."""

    A: np.ndarray
    b: np.ndarray
    Q: np.ndarray
    H: np.ndarray
    R: np.ndarray
    mean: np.ndarray
    cov: np.ndarray

    def model(self, obs_noise=dw.Independent):
        functions = {"drift": lambda x: self.A @ x + self.b, "observe": lambda x: self.H @ x}
        return dw.Model(**functions, dim=len(self.A), noise=dw.White(self.Q), obs_noise=obs_noise(self.R))

    @property
    def prior(self):
        return dw.Gaussian(self.mean, self.cov)

    def move(self, mean, cov, span):
        flow = linalg.expm(self.A * span)
        shift = integrate.quad_vec(lambda s: linalg.expm(self.A * s) @ self.b, 0, span)[0]
        noise = integrate.quad_vec(lambda s: (f := linalg.expm(self.A * s)) @ self.Q @ f.T, 0, span)[0]
        return flow @ mean + shift, flow @ cov @ flow.T + noise, flow

    def solve(self, times, y):
        """Filtered means and covariances, smoothed ones, and the log-likelihood."""
        n, count = len(self.A), len(times)
        means, joint = [self.mean], np.zeros((count, n, count, n))
        joint[0, :, 0] = self.cov
        for k in range(1, count):
            mean, joint[k, :, k], flow = self.move(means[-1], joint[k - 1, :, k - 1], times[k] - times[k - 1])
            means.append(mean)
            joint[k, :, :k] = np.einsum("ij,jkl->ikl", flow, joint[k - 1, :, :k])
            joint[:k, :, k] = joint[k, :, :k].transpose(1, 2, 0)
        whole = (
            np.ravel(means),
            joint.reshape(count * n, -1),
            np.kron(np.eye(count), self.H),
            np.kron(np.eye(count), self.R),
        )
        filtered = []
        for k in range(count):
            mean, cov, evidence = condition(*whole, np.where(np.arange(count)[:, None] <= k, y, np.nan).ravel())
            blocks = mean.reshape(count, n), np.einsum("kikj->kij", cov.reshape(count, n, count, n))
            filtered.append([block[k] for block in blocks])
        return [np.array(part) for part in zip(*filtered)], blocks, evidence

    def family(self, times, y, r, s):
        """Integrates the moment equations (4.3) and (4.4) through each row, for unit pseudo-time."""
        n, gain = len(self.A), self.H.T @ np.linalg.inv(self.R)
        mean, cov, rows = self.mean, self.cov, []
        for span, row in zip(np.diff(times, prepend=times[0]), y):
            mean, cov, _ = self.move(mean, cov, span)

            def rates(_, state, row=row):
                m, c = state[:n], state[n:].reshape(n, n)
                return np.r_[(r - s) * c @ gain @ (row - self.H @ m), (-r * c @ gain @ self.H @ c).ravel()]

            end = integrate.solve_ivp(rates, (0, 1), np.r_[mean, cov.ravel()], rtol=1e-11, atol=1e-13).y[:, -1]
            mean, cov = end[:n], end[n:].reshape(n, n)
            rows.append((mean, cov))
        return [np.array(part) for part in zip(*rows)]


OSCILLATOR = Linear(
    A=np.array([[-0.2, 1.0], [-2.0, -0.5]]),
    b=np.array([0.0, 0.7]),
    Q=np.array([[0.2, 0.1], [0.1, 0.6]]),
    H=np.array([[1.0, 0.0], [0.5, -1.0]]),
    R=np.array([[0.5, 0.2], [0.2, 0.8]]),
    mean=np.array([1.0, -1.0]),
    cov=np.array([[1.5, 0.3], [0.3, 0.7]]),
)
TIMES = np.array([0, 0.3, 0.35, 1.5, 1.5, 2.0, 4.5, 4.6, 5, 5.4])
FULL_ROWS = np.random.default_rng(5).normal(size=(10, 2))
ROWS = np.where(np.isin(np.arange(20).reshape(10, 2), [2, 7, 10, 11, 19]), np.nan, FULL_ROWS)
