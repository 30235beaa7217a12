"""Numba for stiff ensembles: Rodas4 for two ODEs, and a linearly implicit Euler step for a fast-slow SDE."""

import numpy as np
from numba import njit
from scipy.integrate import solve_ivp

A, C = np.zeros((2, 6, 6))  # Hairer and Wanner's coefficients
LAST = [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895]
A[np.tril_indices(6, -1)] = [1.544, 0.9466785280815826, 0.2557011698983284, 3.314825187068521, 2.896124015972201,
                             0.9986419139977817, *LAST, *LAST, 1]  # fmt: skip
C[np.tril_indices(6, -1)] = [-5.6688, -2.430093356833875, -0.2063599157091915, -0.1073529058151375, -9.594562251023355,
                             -20.47028614809616, 7.496443313967647, -10.24680431464352, -33.99990352819905,
                             11.7089089320616, 8.083246795921522, -7.981132988064893, -31.52159432874371,
                             16.31930543123136, -6.058818238834054]  # fmt: skip


def robertson(x, k):
    slow, fast = 1e4 * x[1] * x[2] - k * x[0], 3e7 * x[1] * x[1]
    return slow, -slow - fast, fast


def robertson_jacobian(x, k):
    return (-k, 1e4 * x[2], 1e4 * x[1]), (k, -1e4 * x[2] - 6e7 * x[1], -1e4 * x[1]), (0.0, 6e7 * x[1], 0.0)


def van_der_pol(x, mu):
    return x[1], mu * (1 - x[0] * x[0]) * x[1] - x[0]


def van_der_pol_jacobian(x, mu):
    return (0.0, 1.0), (-2 * mu * x[0] * x[1] - 1, mu * (1 - x[0] * x[0]))


# drift, Jacobian, start, end time, range of the parameter, absolute tolerance over relative
PROBLEMS = {
    "Robertson": (robertson, robertson_jacobian, np.array([1.0, 0, 0]), 1e4, (0.02, 0.06), 1e-5),
    "van der Pol": (van_der_pol, van_der_pol_jacobian, np.array([2.0, 0]), 1e3, (800.0, 1000.0), 1e-2),
}


def rodas4(drift, jacobian, start, end, _, floor):
    drift, jacobian, n = njit(drift, inline="always"), njit(jacobian, inline="always"), len(start)

    @njit(fastmath={"contract", "arcp"}, error_model="numpy")
    def solve(parameters, tolerance):
        ends, w, k, y, steps = np.empty((len(parameters), n)), np.empty((n, n)), np.empty((6, n)), np.empty(n), 0
        for path, p in enumerate(parameters):
            x, t, h = start.copy(), 0.0, 1e-6
            while t < end:
                h, slopes, steps = min(h, end - t), jacobian(x, p), steps + 1
                for i in range(n):
                    for j in range(n):
                        w[i, j] = (i == j) * 4 / h - slopes[i][j]
                for j in range(n):  # Inverts in place, without pivoting.
                    pivot, w[j, j] = 1 / w[j, j], 1
                    for m in range(n):
                        w[j, m] *= pivot
                    for i in range(n):
                        if i != j:
                            factor, w[i, j] = w[i, j], 0
                            for m in range(n):
                                w[i, m] -= factor * w[j, m]
                for s in range(6):
                    for i in range(n):
                        y[i], k[s, i] = x[i], 0
                        for r in range(s):
                            y[i] += A[s, r] * k[r, i]
                    f = drift(y, p)
                    for j in range(n):
                        right = f[j]
                        for r in range(s):
                            right += C[s, r] / h * k[r, j]
                        for i in range(n):
                            k[s, i] += w[i, j] * right
                error = 1e-20
                for i in range(n):
                    error += (k[5, i] / (tolerance * (floor + max(abs(x[i]), abs(y[i]))))) ** 2 / n
                if error <= 1:
                    t += h
                    for i in range(n):
                        x[i] = y[i] + k[5, i]
                h *= min(6.0, max(0.2, 0.9 / np.sqrt(np.sqrt(np.sqrt(error)))))
            ends[path] = x
        return ends, steps / len(parameters)

    return solve


def reference(drift, jacobian, start, end, limits, floor):
    options = {"method": "Radau", "rtol": 1e-11, "atol": 1e-11 * floor, "jac": lambda t, x: jacobian(x, limits[0])}
    return solve_ivp(lambda t, x: drift(x, limits[0]), (0, end), start, **options).y[:, -1]


@njit(fastmath=True)
def fast_slow(paths, rng, h=0.01, eps=1e-4):
    """dx = (y - x - x^3) / eps dt and dy = -x dt + dW, from zero to time 1."""
    x, y = np.zeros(paths), np.zeros(paths)
    for _ in range(round(1 / h)):
        y += np.sqrt(h) * rng.standard_normal(paths) - h * x
        x += (y - x - x**3) / (eps / h + 1 + 3 * x * x)
    return x, y
