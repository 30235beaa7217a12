"""Purpose-built Numba likelihoods: Kalman and extended Kalman, for parameters theta = (a, q, r).

    linear       dx = (S - a) x dt + sqrt(q) dW, with S[i, j] = sign(j - i)
    van der Pol  dx = (x[1], a (1 - x[0]^2) x[1] - x[0]) dt + sqrt(q) dW

Rows are 0.1 apart, y = x[0] + N(0, r), NaN is missing, and the prior is N(0, I).
"""

import numpy as np
from numba import njit
from scipy.linalg import expm

H, THETA = 0.1, np.array([1.0, 0.5, 0.2])


def data(rows):
    """A fixed series with gaps, so that the gain never settles."""
    k = np.arange(rows)
    return np.where(k * k % 31 % 10 == 4, np.nan, 2 * np.sin(0.095 * k) + 0.6 * np.sin(0.7 * k * k))


def skew(n):
    return np.sign(np.arange(n) - np.arange(n)[:, None]).astype(float)


def linear(n):
    """Compiles the filter for n states, so that its loops unroll."""
    rotation = expm(H * skew(n))

    @njit(fastmath={"contract", "reassoc", "nsz", "arcp"}, error_model="numpy")
    def likelihood(theta, y):
        a, q, r = theta
        f, noise = np.exp(-a * H) * rotation, q * -np.expm1(-2 * a * H) / (2 * a)
        m, p, gain, work, total = np.zeros(n), np.eye(n), np.empty(n), np.empty((n, n)), 0.0
        for row in y:
            if row == row:
                s, e = p[0, 0] + r, row - m[0]
                total += np.log(2 * np.pi * s) + e * e / s
                for i in range(n):
                    gain[i] = p[0, i]
                for i in range(n):
                    m[i] += gain[i] / s * e
                    for j in range(n):
                        p[i, j] -= gain[i] * gain[j] / s
            for i in range(n):
                gain[i] = 0
                for j in range(n):
                    gain[i] += f[i, j] * m[j]
                    work[i, j] = 0
                    for k in range(n):
                        work[i, j] += f[i, k] * p[k, j]
            for i in range(n):
                m[i] = gain[i]
                for j in range(i + 1):
                    entry = noise if i == j else 0.0
                    for k in range(n):
                        entry += work[i, k] * f[j, k]
                    p[i, j] = p[j, i] = entry
        return -0.5 * total

    return likelihood


@njit(inline="always")
def slope(a, s):
    """Of the state and of the two columns of its derivative."""
    x, v, x1, v1, x2, v2 = s
    damping, spring = a * (1 - x * x), -1 - 2 * a * x * v
    return v, damping * v - x, v1, damping * v1 + spring * x1, v2, damping * v2 + spring * x2


@njit(inline="always")
def moved(s, h, k):
    return s[0] + h * k[0], s[1] + h * k[1], s[2] + h * k[2], s[3] + h * k[3], s[4] + h * k[4], s[5] + h * k[5]


@njit(fastmath={"contract", "arcp"}, error_model="numpy")
def van_der_pol(theta, y):
    """One RK4 step a row, with the noise by the trapezoid rule."""
    a, q, r = theta
    x, v, xx, xv, vv, total, half = 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, q * H / 2
    for row in y:
        if row == row:
            s, e = xx + r, row - x
            total += np.log(2 * np.pi * s) + e * e / s
            x, v, xx, xv, vv = x + xx / s * e, v + xv / s * e, xx * r / s, xv * r / s, vv - xv * xv / s
        start = (x, v, 1.0, 0.0, 0.0, 1.0)
        k1 = slope(a, start)
        k2 = slope(a, moved(start, H / 2, k1))
        k3 = slope(a, moved(start, H / 2, k2))
        k4 = slope(a, moved(start, H, k3))
        x, v, f00, f10, f01, f11 = moved(moved(moved(moved(start, H / 6, k1), H / 3, k2), H / 3, k3), H / 6, k4)
        xx, vv = xx + half, vv + half
        b00, b01, b10, b11 = f00 * xx + f01 * xv, f00 * xv + f01 * vv, f10 * xx + f11 * xv, f10 * xv + f11 * vv
        xx, xv, vv = b00 * f00 + b01 * f01 + half, b00 * f10 + b01 * f11, b10 * f10 + b11 * f11 + half
    return -0.5 * total


FILTERS = {"1 state": linear(1), "2 states": linear(2), "4 states": linear(4), "van der Pol": van_der_pol}
