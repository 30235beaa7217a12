"""Numba and SciPy baselines for dp/dt = -div(A x p) + div(Sigma grad p) / 2.

Unknowns are point values at cell centres; walls carry no flux. The error is
sum |p - exact| * cell volume. Stencils wider than three points read zeros
beyond the wall, so they keep their order only where p is negligible there.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import scipy.sparse as sp
from numba import njit
from numba import uint64 as U
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.sparse.linalg import splu


@dataclass
class Problem:
    A: np.ndarray
    Sigma: np.ndarray
    mean: np.ndarray
    var: float
    half_width: float
    T: float
    tol: float

    def __post_init__(self):
        self.A, self.Sigma, self.mean = (np.array(a, float) for a in (self.A, self.Sigma, self.mean))
        self.dim = len(self.mean)

    def grid(self, shape):
        """Cell centres (dim, *shape) and spacings."""
        shape = np.broadcast_to(shape, self.dim)
        h = 2 * self.half_width / shape
        axes = [(np.arange(n) + 0.5) * hk - self.half_width for n, hk in zip(shape, h)]
        return np.array(np.meshgrid(*axes, indexing="ij")), h

    def initial(self, x):
        r2 = sum((xk - m) ** 2 for xk, m in zip(x, self.mean))
        return np.exp(-r2 / (2 * self.var)) / (2 * np.pi * self.var) ** (self.dim / 2)

    def exact(self, x):
        F, stationary = expm(self.T * self.A), solve_continuous_lyapunov(self.A, -self.Sigma)
        cov = stationary + F @ (self.var * np.eye(self.dim) - stationary) @ F.T
        r = np.moveaxis(x, 0, -1) - F @ self.mean
        q = np.sum(r @ np.linalg.inv(cov) * r, axis=-1)
        return np.exp(-q / 2) / np.sqrt(np.linalg.det(2 * np.pi * cov))

    def error(self, p):
        x, h = self.grid(p.shape)
        return np.abs(p - self.exact(x)).sum() * h.prod()


P1 = Problem([[-1]], [[0.5]], [2], 0.05, 5, 1, 1e-4)
P2 = Problem([[-0.5, 2], [-2, -0.5]], [[0.4, 0.15], [0.15, 0.3]], [2, 0], 0.1, 5, 1, 1e-3)
P3 = Problem([[-0.5, 1, 0], [-1, -0.5, 0.5], [0, -0.5, -1]], 0.4 * np.eye(3), [1, 0, 0.5], 0.2, 4.5, 1, 1e-2)
P4 = Problem([[0, 1], [-1, -0.5]], [[0, 0], [0, 0.5]], [2, 0], 0.1, 5, 2, 1e-2)

# Right-hand halves of the central first- and second-derivative stencils.
FIRST = {2: (1 / 2,), 4: (2 / 3, -1 / 12), 6: (3 / 4, -3 / 20, 1 / 60), 8: (4 / 5, -1 / 5, 4 / 105, -1 / 280)}
SECOND = {2: (1.0,), 4: (4 / 3, -1 / 12), 6: (3 / 2, -3 / 20, 1 / 90), 8: (8 / 5, -1 / 5, 8 / 315, -1 / 560)}


def face_weights(half_stencil):
    """Weights whose difference across a cell gives the central stencil."""
    return tuple(float(w) for w in np.cumsum(half_stencil[::-1])[::-1])


class Layout:
    """A grid flattened with zero ghost cells, so every sweep is one contiguous loop."""

    def __init__(self, problem, shape, ghosts):
        self.x, self.h = problem.grid(shape)
        self.shape = self.x.shape[1:]
        self.padded = (self.shape[0], *(n + ghosts for n in self.shape[1:]))
        self.strides = np.array([np.prod(self.padded[k + 1 :], dtype=int) for k in range(problem.dim)])
        self.lo = ghosts * int(self.strides.sum())
        self.hi = self.lo + int(np.prod(self.padded))
        self.size = self.hi + self.lo

    def view(self, flat):
        return flat[self.lo : self.hi].reshape(self.padded)[tuple(slice(n) for n in self.shape)]

    def pack(self, fields):
        out = np.zeros((len(fields), self.size))
        for flat, field in zip(out, fields):
            self.view(flat)[...] = field
        return out

    def open_faces(self):
        """1/h on each cell's upper face, 0 on walls."""
        out = self.pack(1 / self.h)
        for k, flat in enumerate(out):
            np.moveaxis(self.view(flat), k, 0)[-1] = 0
        return out


@cache
def central_flux(order):
    first, value, slope = FIRST[order], face_weights(FIRST[order]), face_weights(SECOND[order])
    width = order // 2

    @njit(fastmath=True, error_model="numpy")
    def flux(p, drift, faces, D, strides, lo, hi, g, F):
        for k in range(len(strides)):
            v, face, f, s, dkk = drift[k], faces[k], F[k], strides[k], D[k, k]
            for i in range(lo, hi):
                g[U(i)] = v[U(i)] * p[U(i)]
            for m in range(len(strides)):
                if m != k and D[k, m] != 0:
                    t, dkm = strides[m], D[k, m]
                    for i in range(lo, hi):
                        dp = 0.0
                        for j in range(width):
                            dp += first[j] * (p[U(i + (j + 1) * t)] - p[U(i - (j + 1) * t)])
                        g[U(i)] -= dkm * dp
            for i in range(lo, hi):
                total = 0.0
                for j in range(width):
                    up, down = U(i + (j + 1) * s), U(i - j * s)
                    total += value[j] * (g[up] + g[down]) - dkk * slope[j] * (p[up] - p[down])
                f[U(i)] = face[U(i)] * total

    return flux


@njit(fastmath=True, error_model="numpy")
def apply_flux(p, F, dt, strides, lo, hi, out):
    f, s = F[0], strides[0]
    for i in range(lo, hi):
        out[U(i)] = p[U(i)] - dt * (f[U(i)] - f[U(i - s)])
    for k in range(1, len(strides)):
        f, s = F[k], strides[k]
        for i in range(lo, hi):
            out[U(i)] -= dt * (f[U(i)] - f[U(i - s)])


@njit(fastmath=True, error_model="numpy")
def limit_outflow(p, F, dt, strides, lo, hi, ratio, scratch):
    """Scale each cell's outgoing fluxes so that it gives no more than it holds."""
    for i in range(lo, hi):
        scratch[U(i)] = 1e-290
    for k in range(len(strides)):
        f, s = F[k], strides[k]
        for i in range(lo, hi):
            scratch[U(i)] += dt * (max(f[U(i)], 0.0) - min(f[U(i - s)], 0.0))
    for i in range(lo, hi):
        ratio[U(i)] = min(1.0, (1 - 1e-14) * max(p[U(i)] - 1e-150, 0.0) / scratch[U(i)])
    for k in range(len(strides)):
        f, s = F[k], strides[k]
        for i in range(lo, hi):
            f[U(i)] = max(f[U(i)], 0.0) * ratio[U(i)] + min(f[U(i)], 0.0) * ratio[U(i + s)]


@njit(fastmath=True, error_model="numpy")
def clip_and_rescale(p):
    before = after = 0.0
    for i in range(len(p)):
        before += p[i]
        p[i] = max(p[i], 0.0)
        after += p[i]
    for i in range(len(p)):
        p[i] *= before / after


@cache
def marcher(flux):
    @njit(error_model="numpy")
    def march(p, drift, faces, D, strides, lo, hi, dt, steps, stages, positivity):
        """Low-storage Runge-Kutta, of order `stages` for linear autonomous problems."""
        n = len(p)
        u, g, ratio, F = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros((len(strides), n))
        for _ in range(steps):
            for q in range(stages, 0, -1):
                flux(p if q == stages else u, drift, faces, D, strides, lo, hi, g, F)
                if q == 1 and positivity == 1:
                    limit_outflow(p, F, dt, strides, lo, hi, ratio, u)
                apply_flux(p, F, dt / q, strides, lo, hi, u)
            p, u = u, p
            if positivity == 2:
                clip_and_rescale(p)
        return p

    return march


def numba_explicit(problem, shape, steps, order=2, stages=2, positivity=None, flux=None):
    """Central flux form; `positivity` is None, "limit" (local) or "clip" (global)."""
    grid = Layout(problem, shape, order // 2)
    p = marcher(flux or central_flux(order))(
        grid.pack([problem.initial(grid.x)])[0],
        grid.pack(np.tensordot(problem.A, grid.x, 1)),
        grid.open_faces(),
        problem.Sigma / (2 * grid.h),
        grid.strides,
        grid.lo,
        grid.hi,
        problem.T / steps,
        steps,
        stages,
        (None, "limit", "clip").index(positivity),
    )
    return grid.view(p)


def stable_steps(problem, shape, order, stages):
    """Steps that the explicit scheme needs by a frozen-coefficient estimate."""
    x, h = problem.grid(shape)
    angle = np.outer(np.linspace(0, np.pi, 100), np.arange(1, order // 2 + 1))
    advect = (2 * np.sin(angle) @ FIRST[order]).max() * np.tensordot(1 / h, abs(np.tensordot(problem.A, x, 1)), 1).max()
    diffuse = (2 * (1 - np.cos(angle)) @ SECOND[order]).max() * (np.diag(problem.Sigma) / (2 * h**2)).sum()
    imaginary, real = {2: (1.0, 2.0), 3: (1.73, 2.51), 4: (2.83, 2.78)}[stages]
    return int(np.ceil(problem.T * np.hypot(advect / imaginary, diffuse / real)))


def sparse_operator(problem, n, order=2):
    x, h = problem.grid(n)
    h, d, D = h[0], problem.dim, problem.Sigma / 2

    def faces(weights, sign):  # (n - 1) interior faces from n cells
        w = len(weights)
        return sp.diags([sign * c for c in weights[::-1]] + list(weights), range(1 - w, w + 1), (n - 1, n))

    def along(matrix, k):
        return reduce(lambda a, b: sp.kron(a, b, "csr"), [matrix if j == k else sp.eye(n) for j in range(d)])

    divergence = -faces((1.0,), -1).T / h
    d1 = divergence @ faces(face_weights(FIRST[order]), 1)
    d2 = divergence @ faces(face_weights(SECOND[order]), -1) / h
    drift = np.tensordot(problem.A, x, 1)
    L = sum(D[k, k] * along(d2, k) - along(d1, k) @ sp.diags(drift[k].ravel()) for k in range(d))
    for k, m in zip(*np.nonzero(np.triu(D, 1))):
        L = L + 2 * D[k, m] * along(d1, k) @ along(d1, m)
    return L.tocsc(), problem.initial(x)


def scipy_crank_nicolson(problem, n, steps, order=2):
    L, p0 = sparse_operator(problem, n, order)
    lu = splu(
        sp.eye(p0.size, format="csc") - problem.T / (2 * steps) * L,
        permc_spec="NATURAL" if problem.dim == 1 else "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    p = p0.ravel()
    for _ in range(steps):
        p = 2 * lu.solve(p) - p
    return p.reshape(p0.shape)


def numba_selection(n, steps, r, s, y, noise=0.5, half_width=6.0, variance=0.5, end=1.0):
    """Diffusion in the plane under the paper's fitness (3.5) with h(x) = x, by Strang splitting around order 8."""
    problem = Problem(np.zeros((2, 2)), noise * np.eye(2), [0, 0], variance, half_width, end, 0)
    grid = Layout(problem, n, 4)
    errors = grid.pack(grid.x - np.reshape(y, (2, 1, 1)))
    static = np.exp(-r / 2 * (errors**2).sum(axis=0) * end / steps / 2)
    p = splitter(marcher(central_flux(8)))(
        grid.pack([problem.initial(grid.x)])[0],
        errors,
        static,
        s,
        np.zeros_like(errors),
        grid.open_faces(),
        problem.Sigma / (2 * grid.h),
        grid.strides,
        grid.lo,
        grid.hi,
        end / steps,
        steps,
    )
    return grid.view(p) / grid.h.prod()


@njit(fastmath=True, error_model="numpy")
def weighted_means(p, errors):
    total = first = second = 0.0
    for i in range(len(p)):
        total += p[i]
        first += p[i] * errors[0, i]
        second += p[i] * errors[1, i]
    return total, first / total, second / total


@njit(fastmath=True, error_model="numpy")
def tilt(p, errors, static, a, b, scale, out):
    for i in range(len(p)):
        x = a * errors[0, i] + b * errors[1, i]
        out[i] = p[i] * static[i] * scale * (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24))))


@cache
def splitter(march):
    @njit(error_model="numpy")
    def split(p, errors, static, s, drift, faces, D, strides, lo, hi, dt, steps):
        trial = np.empty_like(p)
        for half in range(2 * steps):
            # The means are averaged over the half step, or the order would drop to one.
            total, a, b = weighted_means(p, errors)
            tilt(p, errors, static, s * dt / 2 * a, s * dt / 2 * b, 1.0, trial)
            _, c, d = weighted_means(trial, errors)
            tilt(p, errors, static, s * dt / 4 * (a + c), s * dt / 4 * (b + d), 1 / total, trial)
            p, trial = trial, p
            if half % 2 == 0:
                p = march(p, drift, faces, D, strides, lo, hi, dt, 1, 4, 1)
        return p / p.sum()

    return split


def py_pde(problem, n):
    """A function that solves the problem with py-pde's compiled Runge-Kutta stepper, built once and reused."""
    import pde

    grid = pde.CartesianGrid([[-problem.half_width, problem.half_width]] * problem.dim, n)
    names, terms = "xyz"[: problem.dim], []
    for k, name in enumerate(names):
        drift = " + ".join(f"({a}) * {other}" for a, other in zip(problem.A[k], names) if a)
        terms.append(f"-d_d{name}(({drift}) * p)")
        terms += [f"{problem.Sigma[k, k] / 2} * d2_d{name}2(p)"] * bool(problem.Sigma[k, k])
        terms += [f"{problem.Sigma[k, m]} * d_d{name}(d_d{names[m]}(p))" for m in range(k) if problem.Sigma[k, m]]
    start = pde.ScalarField(grid, problem.initial(problem.grid(n)[0]))
    solver = pde.RungeKuttaSolver(pde.PDE({"p": " + ".join(terms)}, bc={"value": 0}), backend="numba", adaptive=False)
    stepper = solver.make_stepper(start, dt=problem.T / stable_steps(problem, n, 2, 4))

    def solve():
        state = start.copy()
        stepper(state, 0.0, problem.T)
        return state.data

    return solve


# The cheapest settings found that meet each problem's tolerance: (cells per axis, steps).
EIGHTH_ORDER = {"P1": (50, 21), "P2": (41, 51), "P3": (23, 29), "P4": (33, 51)}
# The cells per axis that second-order differences need for it.
SECOND_ORDER = {"P1": 883, "P2": 508, "P3": 71, "P4": 177}
