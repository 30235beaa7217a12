"""Ordinary NumPy code traces to what it computes, and to its derivative."""

import functools
import math
from dataclasses import dataclass
from math import exp, sin

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy import zeros
from scipy import special

import driftwell as dw

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(3, 3)), RNG.normal(size=(2, 3))
WIDE = RNG.normal(size=(9, 9))
SPARSE = scipy.sparse.csr_array(np.triu(A))
BUFFER = np.zeros(3)
VECTORISED = np.vectorize(lambda v: math.sin(v))


def filled(x):
    out = zeros(3)
    out[0] = x[1]
    out[1:] -= x[:2] ** 2
    out += sin(x[0])
    return out


def filled_like(x):
    out = np.zeros_like(x)
    for k in range(len(x)):
        out[k] = x[k - 1] * exp(-x[k])
    return out


def filled_matrix(x, omega=2.0):
    matrix = np.eye(3)
    matrix[0, 1], matrix[2, 0] = omega, x[2]
    return matrix @ x


def filled_global(x):
    BUFFER[:] = x**2
    matrix = A.copy()
    matrix[0, 0] = x[0]
    return matrix @ BUFFER


def through_a_view(x):
    out = x.copy()
    tail = out[1:]
    tail *= x[0]
    first = x[0]
    first += 1
    return out + x[0] * first


def masked(x):
    out = 2 * x
    out[x < 0.2] = 0.0
    return out


def unpacked(x):
    a, b, c = x
    return a * b, 2.0, -c


def imports_inside(x):
    import math as m

    from numpy import array

    return np.maximum(array([m.cos(x[0]), 1, x[2]]), 0.3)


def scattered(x):
    out = np.zeros(3)
    np.add.at(out, [0, 0, 2], x * x)
    return out


@dataclass
class Spring:
    stiffness: float

    def force(self, q):
        return -self.stiffness * math.tanh(q)

    def __call__(self, x):
        out = np.empty(3)
        out[:] = x[1], self.force(x[0]), float(x[2])
        return out


HELPERS = {"first": filled, "rest": [filled_like]}

SPELLINGS = {
    "arithmetic": lambda x: (2 - x) * x / (3 + x**2) - 1 / (5 + x) + (-x) ** 3 + 2**x + abs(x) ** 1.7 + x % 0.7,
    "matmul": lambda x: A @ x + x @ A + np.dot(A, x) + x.dot(A) + A.dot(x) + B.T @ (B @ x) + x @ x,
    "large matmul": lambda x: (WIDE @ np.tanh(np.tile(x, 3)) @ WIDE)[:3],
    "matrix times matrix": lambda x: (np.outer(x, x) @ A + A @ np.diag(x) @ np.outer(x, A[0]))[1],
    "sparse": lambda x: SPARSE @ x,
    "array": lambda x: np.exp(np.array([x[0], 1.0, x[1]])) + (np.array([x[0], x[1], 0]) > 0.1) * x,
    "lists": lambda x: np.exp([x[0], 1.0, 2]) * np.max([x[0], 0.1, x[2]]) + np.sum([x[0], 2 * x[1]]),
    "joins": lambda x: np.stack([x[2], x[0], 1.0]) + np.concatenate([x[1:], [2.0]]) + np.hstack((x[0], x[:2])),
    "r_": lambda x: np.r_[x[1:], -x[0]] + np.append(x[:2], 1.0) + np.pad(x, 1)[:3] + np.pad(x, 1, "wrap")[2:],
    "roll": lambda x: (np.roll(x, -1) - np.roll(x, 2)) * x[::-1] + x[[2, 2, 0]],
    "reductions": lambda x: x.sum() + np.prod(x) + x.mean() * np.cumsum(x) + x.max() - np.min(x) + np.std(x),
    "axes": lambda x: np.sin(x[:, None] - x[None, :]).sum(axis=1) + (A * x).mean(0) + (A * x).max(axis=-1),
    "norms": lambda x: x / np.linalg.norm(x) + np.linalg.norm(A * x, axis=1) + np.linalg.norm(x, 1),
    "where": lambda x: np.where((x > 0) & ~(x > 1) | (x <= -2), x**2, -x) + ((x > 0) + (x > 0.5)),
    "limits": lambda x: np.clip(x, -0.5, x[0] ** 2) + np.minimum(x, 0.3) * np.maximum(x, x[1]) + x.clip(min=0),
    "builtins": lambda x: [max(x[0], 0.0), min(x), sum(v * v for v in x) + abs(x[1]) + pow(x[2], 2)],
    "select": lambda x: np.select([x < 0, x < 1], [x, x**2], 5.0) + np.sign(x) + np.heaviside(x, 0.5) + x // 0.9,
    "math": lambda x: [math.atan2(x[0], x[1]) + math.erf(x[2]), math.lgamma(4 + x[0]), math.log(5 + x[1], 2)],
    "more math": lambda x: [math.hypot(*x), math.pow(4 + x[0], x[1]), math.fsum(x) + math.asinh(x[2])],
    "special": lambda x: special.gammaln(4 + x) + special.erf(x) + special.expit(x) + special.logsumexp(x),
    "more special": lambda x: special.softmax(x) + special.ndtr(x) + special.digamma(4 + x) + special.gamma(x),
    "objects": lambda x: np.cross(x, A[0]) + np.einsum("ij,j->i", A, x) + np.diff(x, append=1) + np.polyval([1, 2], x),
    "linear systems": lambda x: np.linalg.solve(A + np.diag(x), x) + np.linalg.det(A * x + np.outer(x, x)),
    "tables": lambda x: np.interp(x, [-1, 0, 2], [3, 1, 4]) + np.sort(x),
    "constant calls": lambda x: scipy.linalg.expm(A * np.linspace(0, 1, 3)) @ x + np.linalg.eigvalsh(A @ A.T),
    "asarray": lambda x: np.asarray(x, dtype=float) * np.array(x, dtype=np.float64) if isinstance(x, np.ndarray) else 0,
    "vectorize": lambda x: VECTORISED(x),
    "ufunc": np.sin,
    "filled": filled,
    "filled like": filled_like,
    "filled matrix": filled_matrix,
    "filled global": filled_global,
    "view": through_a_view,
    "masked": masked,
    "unpacked": unpacked,
    "imports": imports_inside,
    "scattered": scattered,
    "helpers": lambda x: HELPERS["first"](x) * HELPERS["rest"][0](np.array([x[0], 1.0, 2.0])),
    "object": Spring(2.0),
    "method": Spring(3.0).__call__,
    "partial": functools.partial(filled_matrix, omega=5.0),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_trace_has_the_value_and_derivative_of_the_function(name):
    function = SPELLINGS[name]
    model = dw.Model(function, dim=3)

    def plain(x):
        return np.array(function(x.copy()), float)

    for x in np.random.default_rng(1).uniform(-2.5, 2.5, size=(6, 3)):
        np.testing.assert_allclose(model.drift(x), plain(x), rtol=1e-11, atol=1e-12)
        slopes = np.transpose([(plain(x + step) - plain(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)])
        np.testing.assert_allclose(model.jacobian(x), slopes, rtol=2e-5, atol=2e-6)


def graph_size(function, dim):
    return dw.Model(function, dim=dim).equations({}).functions["drift"].size


def test_repeated_expressions_are_shared_and_dead_code_is_dropped():
    def wasteful(x):
        _unused = np.exp(x).sum()
        return np.sin(x[0] * x[0] + 1) * np.sin(1 + x[0] ** 2)

    def frugal(x):
        wave = np.sin(x[0] * x[0] + 1)
        return wave * wave

    assert graph_size(wasteful, 1) == graph_size(frugal, 1)


@pytest.mark.parametrize("as_parameter", [False, True])
def test_a_dense_product_is_one_operation(as_parameter):
    matrix = np.random.default_rng(2).normal(size=(500, 500))
    function = (lambda x, m=matrix: m @ x) if as_parameter else (lambda x: matrix @ x)
    model = dw.Model(function, dim=500)
    assert model.equations({}).functions["drift"].size < 1100
    points = np.random.default_rng(3).normal(size=(37, 500))
    np.testing.assert_allclose(model.drift(points), points @ matrix.T, atol=1e-11)
    np.testing.assert_array_equal(model.drift(points[5]), model.drift(points)[5])


def test_lorenz96_with_a_thousand_states():
    def lorenz96(x, forcing=8.0):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + forcing

    x = np.random.default_rng(4).normal(size=1000)
    np.testing.assert_allclose(dw.Model(lorenz96, dim=1000).drift(x), lorenz96(x), atol=1e-13)
