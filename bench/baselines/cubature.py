"""A textbook cubature Kalman filter and smoother in NumPy, with one RK4 step a row."""

import numpy as np


def rk4(drift, x, h):
    a = drift(x)
    b = drift(x + h / 2 * a)
    c = drift(x + h / 2 * b)
    return x + h / 6 * (a + 2 * (b + c) + drift(x + h * c))


class Cubature:
    """`drift` and `observe` take one point a column. `noise` is a rate of covariance, and `errors` a covariance."""

    def __init__(self, drift, noise, observe, errors, mean, cov):
        self.drift, self.noise, self.observe, self.errors = drift, noise, observe, errors
        self.mean, self.cov, self.is_smoothing = np.array(mean, float), cov, False
        self.units = np.sqrt(len(cov)) * np.hstack([np.eye(len(cov)), -np.eye(len(cov))])

    def _through(self, function, cov):
        """The mean and covariance of a function of the state, and its covariance with the state."""
        offsets = np.linalg.cholesky(cov) @ self.units
        values = function(self.mean[:, None] + offsets)
        mean = values.sum(axis=1) / values.shape[1]
        spread = (values - mean[:, None]) / values.shape[1]
        return mean, spread @ spread.T * values.shape[1], offsets @ spread.T

    def predict(self, h):
        """Half the noise comes before the step and half after, which is of second order.

        When smoothing, it returns the covariance between the state before and after.
        """
        half = h / 2 * self.noise
        self.mean, cov, cross = self._through(lambda x: rk4(self.drift, x, h), self.cov + half)
        lag = self.cov @ np.linalg.solve(self.cov + half, cross) if self.is_smoothing else None
        self.cov = cov + half
        return lag

    def update(self, y):
        seen, cov, cross = self._through(self.observe, self.cov)
        gain = np.linalg.solve(cov + self.errors, cross.T).T
        self.mean, self.cov = self.mean + gain @ (y - seen), self.cov - gain @ cross.T
        return self.mean

    def smooth(self, h, y):
        """The means and covariances, by Rauch, Tung and Striebel's backward pass."""
        self.is_smoothing, means, covs, steps = True, [self.update(y[0])], [self.cov], []
        for row in y[1:]:
            lag = self.predict(h)
            steps.append((np.linalg.solve(self.cov, lag.T).T, self.mean, self.cov))
            means.append(self.update(row))
            covs.append(self.cov)
        for k, (gain, mean, cov) in reversed(list(enumerate(steps))):
            means[k] = means[k] + gain @ (means[k + 1] - mean)
            covs[k] = covs[k] + gain @ (covs[k + 1] - cov) @ gain.T
        return np.array(means), np.array(covs)
