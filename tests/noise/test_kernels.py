import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

import driftwell as dw
from driftwell.generalised import autocovariance, covariance
from driftwell.kernels import Cauchy, Custom, Exponential, FourierSeries, Gaussian, Matern

pytestmark = pytest.mark.any_isa
LAGS = np.array([-2.3, -0.4, 0.1, 0.7, 3.0])
SECH = Custom(lambda h: 1 / np.cosh(h), 0.6)
RINGING = Custom(lambda h: np.exp(-np.abs(h)) * np.cos(3 * h))
MIXED = 3 * Matern(2.5, 2.0) + Exponential(0.5)


def correlation_of(system, lags):
    F, _, P, c = system
    return np.array([c @ linalg.expm(F * abs(h)) @ P @ c for h in lags])


def test_kernels_have_their_stated_forms():
    assert_allclose(Gaussian(0.7)(LAGS), np.exp(-(LAGS**2) / (4 * 0.49)))
    assert_allclose(Cauchy(0.7)(LAGS), 1 / (1 + (LAGS / 0.7) ** 2))
    assert_allclose(Exponential(0.7)(LAGS), np.exp(-np.abs(LAGS) / 0.7))
    assert_allclose(SECH(LAGS), 1 / np.cosh(LAGS / 0.6))
    assert_allclose(
        (Gaussian(1) + 2 * Cauchy(3) + Cauchy(1))(LAGS) * 4, Gaussian(1)(LAGS) + 2 * Cauchy(3)(LAGS) + Cauchy(1)(LAGS)
    )


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, 7.5, 20.5])
def test_matern_is_the_bessel_form(nu):
    r = np.sqrt(2 * nu) * np.abs(LAGS) / 1.3
    assert_allclose(Matern(nu, 1.3)(LAGS), 2 ** (1 - nu) / special.gamma(nu) * r**nu * special.kv(nu, r), rtol=1e-11)


@pytest.mark.parametrize("width", [1e-6, 0.3, 1e5])
def test_variances_of_derivatives_are_those_of_examples_2_1_3_and_2_1_4(width):
    n = np.arange(13)
    odd = np.array([math.prod(range(1, 2 * k, 2)) for k in n], float)
    assert_allclose(np.diag(covariance(Gaussian(width), 13)), odd / (2 * width**2) ** n, rtol=1e-12)
    assert_allclose(np.diag(covariance(Cauchy(width), 13)), special.factorial(2 * n) / width ** (2.0 * n), rtol=1e-12)


@pytest.mark.parametrize("kernel", [Gaussian(0.4), Cauchy(1.1), Matern(3.5, 0.8), SECH, Gaussian(0.3) + Cauchy(2.0)])
def test_autocovariance_differentiates_the_kernel_in_both_times(kernel):
    step = 1e-5
    here, slope = autocovariance(kernel, 3, LAGS), np.subtract(*autocovariance(kernel, 3, [LAGS + step, LAGS - step]))
    assert_allclose(here[:, 0, 0], kernel(LAGS))
    assert_allclose(here[:, :, 1:], slope[:, :, :-1] / (2 * step), rtol=1e-6, atol=1e-7)
    assert_allclose(here[:, 1:, :], -slope[:, :-1, :] / (2 * step), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("family", [Gaussian, Cauchy, lambda width: Matern(12.5, width)])
@pytest.mark.parametrize("width", [1e-9, 1.0, 1e9])
def test_the_factor_whitens_the_covariance_at_order_12_and_any_width(family, width):
    kernel = family(width)
    half = linalg.solve_triangular(kernel.root(13), covariance(kernel, 13), lower=True)
    assert_allclose(linalg.solve_triangular(kernel.root(13), half.T, lower=True), np.eye(13), atol=1e-8)


@pytest.mark.parametrize(
    ("function", "built_in"),
    [
        (lambda h: np.exp(-(h**2) / 4e-8), Gaussian(1e-4)),
        (lambda h: 1 / (1 + (h / 300) ** 2), Cauchy(300.0)),
        (lambda h: np.exp(-np.sqrt(h**2)), Exponential(1.0)),
        (lambda h: (1 + 5**0.5 * abs(h) + 5 * h**2 / 3) * np.exp(-(5**0.5) * abs(h)), Matern(2.5, 1.0)),
    ],
)
def test_a_users_kernel_matches_the_built_in_one_with_its_formula(function, built_in):
    own = Custom(function)
    assert own.derivatives == built_in.derivatives
    count = int(min(own.derivatives + 1, 13))
    assert_allclose(covariance(own, count), covariance(built_in, count), rtol=1e-9)
    assert own.intensity() == pytest.approx(built_in.intensity(), rel=1e-6)
    assert own.radius == pytest.approx(built_in.radius)


def test_a_fourier_series_has_the_covariance_of_its_terms():
    frequencies, t, lag = np.array([0.0, 1.0, 2.5]), 0.4, 0.9

    def terms(s):
        return np.array([frequencies**k * np.cos(frequencies * s + k * np.pi / 2) for k in range(5)])

    found = autocovariance(FourierSeries(frequencies), 5, lag, t=t)
    assert_allclose(found, terms(t) @ terms(t + lag).T / 3, atol=1e-12)


@pytest.mark.parametrize(
    "kernel", [Gaussian(0.3), Cauchy(2.0), Matern(1.5, 0.7), Matern(9.5, 2.0), SECH, RINGING, MIXED]
)
def test_intensity_is_the_integral_over_all_lags(kernel):
    assert kernel.intensity() == pytest.approx(2 * integrate.quad(kernel, 0, np.inf, limit=200)[0], rel=1e-6)


@pytest.mark.parametrize(
    ("kernel", "error"),
    [
        (Exponential(0.7), 1e-13),
        (Matern(2.5, 1e-3), 1e-13),
        (Matern(20.5, 1.0), 1e-12),
        (MIXED, 1e-13),
        (RINGING, 1e-7),
        (SECH, 1e-3),
        (Cauchy(40.0), 2e-3),
        (Gaussian(0.05), 0.015),
    ],
)
def test_the_markov_form_is_stationary_and_has_the_kernels_correlation(kernel, error):
    F, Q, P, c = kernel.markov()
    assert_allclose(F @ P + P @ F.T, -Q, atol=1e-12)
    assert np.linalg.eigvals(F).real.max() < 0 <= np.linalg.eigvalsh(Q).min()
    assert c @ P @ c == pytest.approx(1)
    lags = kernel.time_scale * np.linspace(0, 12, 97)
    found = np.abs(correlation_of((F, Q, P, c), lags) - kernel(lags)).max()
    assert found < error
    assert kernel.markov_error() == pytest.approx(found, rel=0.2, abs=1e-7)
    assert kernel.is_markov == (error < 1e-11)


def test_the_gaussian_markov_form_keeps_the_intensity_and_improves_with_order():
    kernel = Gaussian(0.2)
    F, _, _, c = kernel.markov()
    assert -2 * c @ np.linalg.solve(F, c) == pytest.approx(2 * np.sqrt(np.pi) * 0.2)
    assert kernel.markov_error(12) < kernel.markov_error(8) / 10 < kernel.markov_error(4) / 100


def test_widths_follow_the_models_parameters_and_pickle():
    kernel = Custom(lambda h: 1 / np.cosh(h), lambda width=2.0: width) + Gaussian(lambda width=2.0: width / 4)
    model = pickle.loads(pickle.dumps(dw.Model(dim=1, noise=dw.Coloured(1.0, kernel)))).with_params(width=3.0)
    expected = (1 / np.cosh(LAGS / 3) + np.exp(-(LAGS**2) / (4 * 0.75**2))) / 2
    assert_allclose(model.equations({}).kernels["noise"](LAGS), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: covariance(Matern(2.5, 1), 4), "has 2 derivatives, but 3 are needed"),
        (lambda: covariance(Gaussian(1) + Exponential(1), 2), "has 0 derivatives"),
        (lambda: covariance(Custom(lambda h: np.exp(-(abs(h) ** 1.3))), 2), "has 0 derivatives"),
        (lambda: covariance(Custom(lambda h: np.sin(h) / h), 2), "singular at lag 0"),
        (lambda: covariance(Gaussian(1e-20), 13), "range of floating point"),
        (lambda: Custom(lambda h: np.exp(-(h**4))), "not a covariance"),
        (lambda: Custom(lambda h: 1 + h**2), "not a covariance"),
        (lambda: Custom(lambda h: np.exp(-h)), "differs between h and -h"),
        (lambda: Custom(lambda h: np.where(abs(h) < 1, 1.0, 0.0)), "not a covariance"),
        (lambda: Custom(lambda h: 2 * np.exp(-(h**2))), "must be 1 at lag 0"),
        (lambda: Custom(lambda h, width: np.exp(-((h / width) ** 2))), "lag alone"),
        (lambda: Gaussian(0), "must be positive"),
        (lambda: Matern(2, 1), "half-integer"),
        (lambda: -1 * Gaussian(1) + Cauchy(1), "must be positive"),
        (lambda: dw.Model(dim=1, noise=dw.Coloured(1.0, 2 * Gaussian(1))), "in the cov"),
        (lambda: Gaussian(lambda width: width)(0.0), "function of parameters"),
        (lambda: FourierSeries([1.0]).markov(), "not stationary"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    "function",
    [np.cos, lambda h: np.exp(-2 * np.sin(h) ** 2), lambda h: np.exp(-(np.sin(h) ** 2) - abs(h) / 20)],
    ids=["cosine", "periodic", "fading"],
)
def test_a_filter_under_a_periodic_kernel_has_the_gaussian_process_likelihood(function):
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 20, 40))
    cov = function(times[:, None] - times) + 0.01 * np.eye(40)
    y = np.linalg.cholesky(cov) @ rng.normal(size=40)
    cause = dw.Coloured(1.0, Custom(function))
    model = dw.Model(dim=1, observe=lambda v: v, causes={"v": cause}, obs_noise=dw.Independent(0.01))
    exact = stats.multivariate_normal(cov=cov).logpdf(y)
    assert dw.filter(model, times, y, prior=0).log_likelihood == pytest.approx(exact, abs=0.1)
