"""Masks, subclasses, structured parameters and SciPy's distributions trace to what they compute."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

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
    lambda x: np.searchsorted([0.0, 1.0], x) + np.isclose(x, 1, atol=2) + np.fix(x),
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
