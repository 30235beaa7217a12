"""Masks, subclasses, structured parameters and SciPy's distributions trace to what they compute."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse, stats

import driftwell as dw

POINTS = np.random.default_rng(0).normal(0, 4, size=(30, 3))
FROZEN = stats.t(4, scale=2)


class Rates(NamedTuple):
    birth: float
    death: float


class Base:
    def drift(self, x):
        out = np.zeros(3)
        out[0] = math.sin(x[0])
        return out


class Derived(Base):
    def drift(self, x):
        return super().drift(x) + 1


def under_a_mask(x):
    out, positive = np.ones(3), x > 0
    out[positive] = x[0] * np.sqrt(x[positive]) + out[positive]
    out[x < -1] += 2
    return out


RATES = Rates(1.0, 2.0)
SPELLINGS = [
    under_a_mask,
    Derived().drift,
    lambda x, rates=RATES: rates.birth - rates.death * x,
    lambda x: x * x[x > 0].sum() + np.sum(x[x < 1] ** 2),
    lambda x: x * np.sum(x, where=x > 0) + np.max(x, where=x < 0, initial=-9),
    lambda x: np.divide(1, x, out=np.zeros_like(x), where=x > 0),
    lambda x: np.piecewise(x, [x < 0, x < -2], [lambda v: -v, 7, lambda v: v * v]),
    lambda x: np.nan_to_num(np.log(x)) + np.nansum(np.sqrt(x)),
    lambda x: np.gradient(x, 0.5) + np.median(x) + np.median(x[:2]) + np.ptp(x),
    lambda x: np.searchsorted([0.0, 1.0], x) + np.isclose(x, 1, atol=2) + np.trunc(x),
    lambda x: x.real + x.imag + x.flat[1] + math.dist(x, [0, 0, 1]),
    lambda x: stats.norm.logpdf(x, 1, scale=2) + stats.norm.cdf(x, x[0]) + 2 * stats.norm(x[1], 3).sf(1),
    lambda x: stats.laplace.pdf(x) + stats.cauchy.logpdf(1, x, 2) + FROZEN.logpdf(x) + stats.t.pdf(1, df=x * x),
    lambda x: stats.uniform.pdf(x, -1, 3) + stats.expon.pdf(x, scale=2) + stats.gamma.pdf(x, 2.5, scale=3),
    lambda x: stats.beta.logpdf(x / 5, 2, 3),
    lambda x: stats.lognorm.logpdf(x, 0.5, scale=2),
    lambda x: stats.poisson.logpmf([3, 0.5, -1], np.exp(x)),
    lambda x: stats.binom.pmf([0, 3, 6], 5, 1 / (1 + x * x)) + stats.bernoulli.pmf([0, 1, 2], 1 / (1 + x * x)),
    lambda x: stats.nbinom.logpmf(np.floor(x), n=2.5, p=0.3),
]


@pytest.mark.parametrize("function", SPELLINGS)
def test_the_trace_has_the_value_of_the_function(function):
    with np.errstate(all="ignore"):
        expected = [function(x.copy()) for x in POINTS]
    np.testing.assert_allclose(dw.Model(function, dim=3).drift(POINTS), expected, rtol=1e-10, atol=1e-13)


def test_the_bits_of_an_integer_parameter_follow_its_value():
    model = dw.Model(lambda x, flags=1: x * (flags & 1), dim=1)
    assert [model.with_params(flags=n).drift([5.0])[0] for n in (1, 2, 3)] == [5, 0, 5]


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix, sparse.coo_array])
def test_sparse_arithmetic_is_scipys(kind):
    a = kind(np.array([[0, 2, 0], [0, 0, 0], [1, -3, 4.0]]))
    spellings = [lambda x: a @ x + x @ a + a.T.dot(x), lambda x: (2 * a - a.T / 3) @ x + (x[0] * a) @ x]
    spellings += [lambda x: (a @ np.outer(x, x))[2] + a.toarray()[0] - (-a @ a) @ x]
    spellings += [lambda x: a * x + x * a] * (kind is sparse.csr_matrix)
    for function in spellings:
        np.testing.assert_allclose(dw.Model(function, dim=3).drift(POINTS), list(map(function, POINTS)), atol=1e-12)


def test_a_large_sparse_matrix_is_never_made_dense():
    second = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(50_000, 50_000))
    x = np.sin(np.arange(50_000))
    np.testing.assert_allclose(dw.Model(lambda x: second @ x, dim=len(x)).drift(x), second @ x, atol=1e-14)


@pytest.mark.parametrize("length", [1, 2, 7, 3000])
def test_a_table_of_any_length_is_interpolated(length):
    knots, values = np.linspace(-3, 5, length), np.cos(np.arange(length))
    points = np.vstack([POINTS, knots[[0, length // 2, -1]]])
    traced = dw.Model(lambda x: np.interp(x, knots, values, left=9), dim=3).drift(points)
    np.testing.assert_allclose(traced, np.interp(points, knots, values, left=9), atol=1e-11)


def test_an_array_too_large_to_trace_is_refused_before_it_is_built():
    with pytest.raises(dw.TraceError, match="25,000,000 values at once"):
        dw.Model(lambda x: np.sin(x - x[:, None]).mean(axis=1), dim=5000)
