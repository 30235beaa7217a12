import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special

import driftwell as dw
from driftwell.generalised import covariance, linear_density, linear_moments, linear_radius, transport
from driftwell.kernels import Cauchy, Custom, Exponential, FourierSeries, Gaussian, Matern

pytestmark = pytest.mark.any_isa
A, COV = np.array([[-0.4, -2.0], [1.0, -1.0]]), np.array([[2.0, 0.5], [0.5, 1.0]])


def model_with(kernel, matrix=A):
    return dw.Model(lambda x: matrix @ x, dim=2, noise=dw.Coloured(COV, kernel))


def test_finite_order_is_the_double_sum_of_proposition_2_2_1():
    kernel, order, (t, s) = Cauchy(1.5), 5, (0.9, 0.4)
    power, noise, expected = np.linalg.matrix_power, covariance(kernel, order), 0
    for n in range(1, order + 1):
        for m in range(1, order + 1):
            inner = sum(
                noise[k, j] * power(A, n - 1 - k) @ COV @ power(A, m - 1 - j).T for k in range(n) for j in range(m)
            )
            expected += t**n * s**m / special.factorial(n) / special.factorial(m) * inner
    found = linear_moments(model_with(kernel), [1, 2], [0, s, t], order)
    assert_allclose(found.autocov[2, 1], expected)
    assert_allclose(found.mean[2], sum(power(A * t, n) / special.factorial(n) for n in range(order + 1)) @ [1, 2])


@pytest.mark.parametrize("kernel", [Gaussian(0.8), Cauchy(4.0), FourierSeries([0.0, 0.7, 2.0], [1, 2, 3])])
def test_finite_orders_converge_to_the_limit(kernel):
    model = dw.Model(lambda x: A @ x + [1, -2], dim=2, noise=dw.Coloured(COV, kernel))
    arguments = model, dw.Gaussian([1, 2], [0.1, 0.3]), [0.3, 0.5, 0.5, 0.6, 1.1]
    series, limit = linear_moments(*arguments, 18, t0=0.2), linear_moments(*arguments, t0=0.2)
    for name in ("mean", "cov", "std", "autocov"):
        assert_allclose(getattr(series, name), getattr(limit, name), atol=1e-7)


def test_integrated_gaussian_noise_has_its_closed_form_variance_at_any_time():
    sigma, t = 0.05, np.array([0, 1e-6, 0.03, 1, 1e7])
    found = linear_moments(dw.Model(dim=1, noise=dw.Coloured(5.6419, Gaussian(sigma))), 0, t).cov[:, 0, 0]
    r = t / (2 * sigma)
    assert_allclose(
        found, 5.6419 * 4 * sigma**2 * (np.sqrt(np.pi) * r * special.erf(r) + np.expm1(-(r**2))), rtol=1e-10
    )
    assert found[3] == pytest.approx(0.94358, abs=1e-5)


@pytest.mark.parametrize(
    "matrix", [A, np.diag([-1e4, -0.01]), np.array([[0, 1.0], [-9, 0]]), np.array([[0.05, 1], [0, 0]])]
)
def test_rough_noise_agrees_with_the_lyapunov_equation_of_the_joint_system(matrix):
    scale, times = 0.7, np.array([0, 0.01, 0.5, 3, 3.2, 40])
    joint = np.block([[matrix, np.eye(2)], [np.zeros((2, 2)), -np.eye(2) / scale]])
    generator = np.zeros((17, 17))
    generator[:16, :16] = np.kron(joint, np.eye(4)) + np.kron(np.eye(4), joint)
    generator[:16, 16] = linalg.block_diag(0 * COV, 2 * COV / scale).ravel()
    start = np.append(linalg.block_diag(0 * COV, COV), 1)
    covs = [(linalg.expm(t * generator) @ start)[:16].reshape(4, 4) for t in times]
    found = linear_moments(model_with(Exponential(scale), matrix), 0, times)
    assert_allclose(found.cov, np.array(covs)[:, :2, :2], rtol=1e-8)
    for late, early in [(2, 1), (4, 2), (5, 3), (5, 5)]:
        expected = (linalg.expm((times[late] - times[early]) * joint) @ covs[early])[:2, :2]
        assert_allclose(found.autocov[late, early], expected, rtol=1e-7, atol=1e-16)
        assert_allclose(found.autocov[early, late], expected.T, rtol=1e-7, atol=1e-16)


@pytest.mark.parametrize(
    "kernel", [Gaussian(0.3), Cauchy(0.5), Matern(2.5, 2.0), Custom(lambda h: np.cos(5 * h) / np.cosh(h))]
)
@pytest.mark.parametrize("times", [[0, 1e6], np.linspace(0, 60, 301)])
def test_long_times_reach_the_stationary_variance(kernel, times):
    model = dw.Model(lambda x: 3 - 2 * x, dim=1, noise=dw.Coloured(1.0, kernel))
    found = linear_moments(model, 5.0, times)
    expected = integrate.quad(lambda h: kernel(h) * np.exp(-2 * h), 0, 30, epsabs=1e-13, limit=300)[0] / 2
    assert (found.mean[-1, 0], found.cov[-1, 0, 0]) == pytest.approx((1.5, expected), rel=1e-9)
    assert_allclose(np.diagonal(found.autocov[:, :, 0, 0]), found.cov[:, 0, 0], rtol=1e-8)


def test_white_noise_gives_the_ornstein_uhlenbeck_process():
    t = np.array([0, 0.5, 2, 30])
    found = linear_moments(dw.Model(lambda x: -x, dim=1, noise=dw.White(2.0)), 1.0, t)
    assert_allclose(found.mean[:, 0], np.exp(-t))
    assert_allclose(found.autocov[..., 0, 0], np.exp(-abs(t - t[:, None])) - np.exp(-t - t[:, None]), atol=1e-15)


def test_moments_do_not_depend_on_units():
    size, time, t = np.array([1e-6, 1e5]), 1e-4, np.array([0, 1, 7])
    noise = dw.Coloured(COV * np.outer(size, size) / time**2, Cauchy(0.5 * time))
    scaled = dw.Model(lambda x: size * (A @ (x / size)) / time, dim=2, noise=noise)
    found, expected = linear_moments(scaled, size, t * time), linear_moments(model_with(Cauchy(0.5)), 1, t)
    assert_allclose(found.autocov / np.outer(size, size), expected.autocov, rtol=1e-8)
    assert_allclose(found.mean / size, expected.mean)


def test_the_radius_is_that_of_theorem_2_2_10_and_the_series_converges_to_half_the_kernels():
    model = model_with(Cauchy(3.0))
    assert linear_radius(model) == pytest.approx(1.5 / 3)
    assert (linear_radius(model_with(Gaussian(1))), linear_radius(model_with(Matern(2.5, 1)))) == (np.inf, 0)
    times = [0, 1.2, 1.9]
    limit = linear_moments(model, 0, times).cov
    low, high = (np.abs(linear_moments(model, 0, times, n).cov - limit).max(axis=(1, 2)) for n in (12, 24))
    assert high[1] < low[1] / 10 and high[2] > 10 * low[2]


def test_densities_follow_equation_2_27():
    rng = np.random.default_rng(0)
    mean, root = rng.normal(size=(4, 2)), rng.normal(size=(8, 8))
    found = transport(mean, root @ root.T, [-1, 0.7])
    move = linalg.expm(0.7 * np.kron(np.eye(4, k=1), np.eye(2)))
    assert_allclose(found.mean[1].ravel(), move @ mean.ravel())
    assert_allclose(found.cov[1].reshape(8, 8), move @ root @ root.T @ move.T)


def test_a_linear_models_density_starts_from_the_noise_and_holds_its_moments():
    arguments = model_with(Gaussian(0.8)), [1, 2], [0, 0.5], 4
    density, moments = linear_density(*arguments), linear_moments(*arguments)
    assert_allclose(density.cov[0, 1, :, 1], COV)
    assert_allclose(density.cov[0, 2, :, 2], A @ COV @ A.T + COV / (2 * 0.8**2))
    assert_allclose(density.cov[:, 0, :, 0], moments.cov)
    assert_allclose(density.mean[:, 0], moments.mean)


@pytest.mark.parametrize(
    ("drift", "noise", "order", "message"),
    [
        (np.sin, None, None, "not linear"),
        (lambda x, t: t * x, None, None, "depends on t"),
        (None, dw.White(diffusion=lambda x: x), None, "on the state"),
        (None, dw.White(1.0), 3, "order=None"),
        (None, dw.Coloured(1.0, Exponential(1)), 3, "has 0 derivatives"),
    ],
)
def test_mistakes_are_named(drift, noise, order, message):
    with pytest.raises(ValueError, match=message):
        linear_moments(dw.Model(drift, dim=1, noise=noise), 1.0, [0, 1], order)


def test_overflow_is_an_error():
    with pytest.raises(dw.NumericalError, match="At t = 1000"):
        linear_moments(dw.Model(lambda x: x, dim=1, noise=dw.Coloured(1.0, Cauchy(1))), 1.0, [0, 1, 1000])
