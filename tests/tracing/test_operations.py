"""Each operation against NumPy and SciPy, over the whole range of doubles."""

import numpy as np
import pytest
from scipy import special

import driftwell as dw

EDGES = [0, 5e-324, 1e-310, 1e-300, 1e-160, 1e-20, 1e-8, 0.5, 1 - 1e-12, 1, 1 + 1e-12, 2, 3, np.pi, 26.5, 700, 709.5]
EDGES += [710.2, 730, 745, 746.5, 1e5, 1e7, 1e22, 1e160, 1e300, 1.7e308, np.inf, np.nan]
RNG = np.random.default_rng(0)
SIGNED_EDGES = np.r_[EDGES, -np.array(EDGES[1:])]
VALUES = np.r_[SIGNED_EDGES, RNG.uniform(-1, 1, 999), RNG.uniform(-30, 30, 999), RNG.standard_cauchy(999) ** 3]

UNARY = [np.negative, np.abs, np.sign, np.floor, np.ceil, np.rint, np.trunc, np.sqrt, np.cbrt, np.exp, np.expm1, np.log]
UNARY += [np.log1p, np.log2, np.log10, np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh]
UNARY += [np.tanh, np.arcsinh, np.arccosh, np.arctanh, special.erf, special.erfc, special.expit]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.power, np.minimum, np.maximum, np.fmax, np.hypot, np.arctan2]
BINARY += [np.remainder, np.less, np.less_equal, np.greater, np.equal, np.not_equal, np.logaddexp]


def assert_matches(model, points, expected, rtol):
    block = model.drift(points)[:, 0]
    np.testing.assert_allclose(block, expected, rtol=rtol, atol=1e-306)
    np.testing.assert_array_equal([model.drift(point)[0] for point in points[::7]], block[::7])


@pytest.mark.parametrize("function", UNARY, ids=lambda f: f.__name__)
def test_unary_operation_matches_numpy_alone_and_in_a_block(function):
    with np.errstate(all="ignore"):
        expected = function(VALUES)
    rtol = {special.erf: 1e-14, special.erfc: 2e-13}.get(function, 2e-15)
    assert_matches(dw.Model(function, dim=1), VALUES[:, None], expected, rtol)


@pytest.mark.parametrize("function", BINARY, ids=lambda f: f.__name__)
def test_binary_operation_matches_numpy_alone_and_in_a_block(function):
    edges = np.stack(np.meshgrid(SIGNED_EDGES, SIGNED_EDGES), -1).reshape(-1, 2)
    points = np.vstack([edges, RNG.choice(VALUES, (2000, 2))])
    with np.errstate(all="ignore"):
        expected = function(*points.T).astype(float)
    rtol = 1e-12 if function is np.logaddexp else 3e-14
    assert_matches(dw.Model(lambda x: [function(x[0], x[1]), 0], dim=2), points, expected, rtol)


def test_subnormal_results_of_exp_are_kept():
    assert dw.Model(np.exp, dim=1).drift([-730.0])[0] == np.exp(-730.0) > 0


@pytest.mark.parametrize("exponent", [-3, -1, -0.5, 0, 0.5, 1.5, 2, 3, 7, 16, 17, 0.3])
def test_constant_powers_match_numpy(exponent):
    x = np.r_[0.0, RNG.uniform(-5, 5, 200)]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(dw.Model(lambda x: x**exponent, dim=1).drift(x[:, None])[:, 0], x**exponent, 1e-14)


def test_gammaln_and_its_derivatives_match_scipy():
    x = np.r_[RNG.uniform(-6, 6, 200), 10 ** RNG.uniform(-5, 8, 200)][:, None]
    model = dw.Model(special.gammaln, dim=1)
    np.testing.assert_allclose(model.drift(x), special.gammaln(x), 1e-12, 1e-14)
    np.testing.assert_allclose(model.jacobian(x)[..., 0], special.digamma(x), 1e-11, 1e-13)
    np.testing.assert_allclose(dw.Model(special.digamma, dim=1).jacobian(x)[..., 0], special.polygamma(1, x), 1e-11)


@pytest.mark.parametrize("function", [f for f in UNARY if f not in (np.floor, np.ceil, np.rint, np.trunc, np.sign)])
def test_derivative_of_each_operation_matches_a_finite_difference(function):
    x = np.array([[0.3], [0.7]]) + (function is np.arccosh)
    slope = (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(dw.Model(function, dim=1).jacobian(x)[..., 0], slope, 1e-8)


def test_derivative_is_finite_where_a_root_is_switched_off():
    model = dw.Model(lambda x: np.sqrt(np.maximum(x, 0)) + np.where(x > 0, np.log(x), 2 * x), dim=1)
    assert model.jacobian([-1.0]) == 2


@pytest.mark.parametrize("function", UNARY, ids=lambda f: f.__name__)
def test_unary_operation_matches_numpy_at_every_magnitude(function):
    x = np.outer([1, -1], 10 ** np.arange(-320, 308, 0.37)).ravel()
    with np.errstate(all="ignore"):
        assert_matches(dw.Model(function, dim=1), x[:, None], function(x), 2e-13)


FLAT_TAILS = {
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), [-709.5, -800, -1e5, -1e300]),
    "steep logistic": (lambda x: 3 / (1 + np.exp(-1000 * x)), [-0.5, -0.705, -0.7097, -1]),
    "product of gates": (lambda x: x / (1 + np.exp(x)) / (1 + 2.0**x), [800, 2000]),
    "Gompertz": (lambda x: np.exp(-np.exp(x)), [709.5, 800]),
    "its complement": (lambda x: -np.expm1(-np.exp(2 * x)), [354.8, 800]),
    "sech squared": (lambda x: 1 / np.cosh(x) ** 2, [-800, 400, 800]),
    "Richards": (lambda x: (1 + np.exp(x)) ** -0.3, [800]),
    "saturations": (lambda x: np.tanh(np.exp(x)) + np.arctan(np.sinh(x)) + special.erf(np.exp(x)), [800]),
    "Arrhenius": (lambda x: np.exp(-1 / x), [0, 1e-200]),
    "Hill": (lambda x: 1 / (1 + (2 / x) ** 4), [0, 1e-100]),
    "repression": (lambda x: 1 / (1 + x**4), [1e100, 1e200]),
    "three halves": (lambda x: x**1.5 + x * np.sqrt(x) + np.sqrt(x) * np.sin(x), [0]),
    "clipped arccos": (lambda x: np.arccos(np.clip(x, -1, 1)), [-2, 2]),
}


@pytest.mark.parametrize("name", FLAT_TAILS)
def test_a_flat_tail_has_no_slope(name):
    function, points = FLAT_TAILS[name]
    model, x = dw.Model(lambda x: function(x) - x, dim=1), np.array(points, float)[:, None]
    assert model.jacobian(x).ravel() == pytest.approx(-1, abs=1e-12)
    if name != "three halves":  # whose higher derivatives are infinite
        coords = np.stack([x, *[np.ones_like(x)] * 3], axis=1)
        assert dw.generalised.flow(model, coords)[:, 1:].ravel() == pytest.approx(-1, abs=1e-12)


def test_a_tiny_slope_keeps_its_digits():
    assert dw.Model(lambda x: np.log(1 / (1 + np.exp(-x))), dim=1).jacobian([-600.0]) == pytest.approx(1)


def test_a_second_derivative_survives_where_the_first_is_zero():
    # In Ito's form this has the drift g g' / 2 = x / 2, whose slope at the origin needs the curvature of g.
    noise = dw.White(diffusion=lambda x: np.sqrt(1 + x**2), calculus="stratonovich")
    model = dw.Model(dim=1, noise=noise, obs_noise=dw.Independent(1.0))
    post = dw.filter(model, [0, 1], [np.nan] * 2, prior=0, method=dw.Kalman(moments="linearised"))
    assert post.cov[1, 0, 0] == pytest.approx(np.e - 1, rel=1e-3)
