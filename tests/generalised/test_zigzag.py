import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special

import driftwell as dw
from driftwell.generalised import covariance, linear_moments, zigzag
from driftwell.kernels import Cauchy, Gaussian, Matern

KERNEL = Gaussian(0.5**0.5)


def lotka_volterra(x):
    return [x[0] * (1 - x[1]), x[1] * (x[0] - 1)]


def solution(drift, x0, noise, times):
    """Driven by the Taylor polynomial of the noise."""
    terms = noise / special.factorial(np.arange(len(noise)))[:, None]

    def slope(t, x):
        return drift(x) + np.polynomial.polynomial.polyval(t, terms)

    return integrate.solve_ivp(slope, (0, times[-1]), x0, "DOP853", times, rtol=1e-13, atol=1e-15).y.T


def draw(paths, count, deviation):
    return deviation * KERNEL.root(count) @ np.random.default_rng(0).normal(size=(paths, count, 2))


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(("flow", "order", "power"), [*(("exact", n, n + 1) for n in (1, 2, 4, 6)), ("local", 6, 3)])
def test_the_error_has_the_order_of_equation_1_17(flow, order, power):
    noise, times = draw(1, 12, 0.5), np.array([0.015, 0.03])
    found = zigzag(dw.Model(lotka_volterra, dim=2), [1.5, 2.5], order, flow=flow, noise=noise[:, :order])(times)[0]
    errors = np.linalg.norm(found - solution(lotka_volterra, [1.5, 2.5], noise[0], times), axis=1)
    assert np.log2(errors[1] / errors[0]) == pytest.approx(power, abs=0.15)


@pytest.mark.parametrize("start", [0.0, 1.0, -3.0, 50.0])
def test_the_radius_is_the_blow_up_time_of_example_1_2_5(start):
    found, radius = zigzag(dw.Model(lambda x: 1 + x**2, dim=1), start, 30), np.pi / 2 - np.arctan(abs(start))
    assert found.radius[0] == pytest.approx(radius, rel=1e-3)
    assert 0.7 * radius < found.trusted[0] < radius
    times = np.array([-0.5, 0.5]) * radius
    assert_allclose(found(times)[0, :, 0], np.tan(times + np.arctan(start)), rtol=1e-8)
    assert_allclose(found(times, derivative=1)[0, :, 0], 1 / np.cos(times + np.arctan(start)) ** 2, rtol=1e-6)
    with pytest.warns(dw.AccuracyWarning, match="1 of 1 polynomials"):
        found([radius])


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(("flow", "order"), [("exact", 2), ("exact", 10), ("local", 10)])
def test_the_trusted_time_is_near_that_at_which_the_error_reaches_the_tolerance(flow, order):
    model = dw.Model(lotka_volterra, dim=2, noise=dw.Coloured(0.01, KERNEL))
    noise, times = draw(12, 24, 0.1), np.geomspace(1e-3, 2.4, 300)
    found = zigzag(model, [1.5, 1.5], order, flow=flow, noise=noise[:, :order])
    truth = np.array([solution(lotka_volterra, [1.5, 1.5], path, times) for path in noise])
    moved = np.maximum.accumulate(np.abs(truth - 1.5), axis=1)
    ratios = found.trusted / times[(np.abs(found(times) - truth) > 0.01 * moved).any(axis=2).argmax(axis=1)]
    assert ratios.min() > 0.5 and ratios.max() < 1.3


@pytest.mark.parametrize(
    "drift",
    [
        lambda x: 1 + abs(x - 0.3) + x,
        lambda x: np.where(x < 0.3, 1.3, 5),
        lambda x: 1.3 + np.floor(x / 0.6 + 0.5),
        lambda t: np.maximum(t, 0.3 / 1.3),
    ],
)
def test_trust_ends_at_a_kink(drift):
    assert zigzag(dw.Model(drift, dim=1), 0.0, 5).trusted[0] == pytest.approx(0.3 / 1.3)


@pytest.mark.parametrize(("kernel", "order"), [(Matern(0.5, 2.0), 1), (KERNEL, 1), (KERNEL, 8), (Cauchy(1.0), 8)])
def test_trust_allows_for_the_noise_that_was_not_drawn(kernel, order):
    model = dw.Model(dim=1, noise=dw.Coloured(1.0, kernel))
    time = np.median(zigzag(model, 0.0, order, paths=1000, seed=0).trusted)
    # The error's variance, from its covariance with the derivatives that were drawn.
    weights = time ** np.arange(1, order + 1) / special.factorial(np.arange(1, order + 1))
    shared = integrate.quad_vec(lambda s: kernel.autocovariance(order, s)[:, 0], 0, time, epsrel=1e-12)[0]
    whole = linear_moments(model, 0, [0, time]).cov[1, 0, 0]
    error = np.sqrt(whole - 2 * weights @ shared + weights @ covariance(kernel, order) @ weights)
    assert 0.001 < error / np.sqrt(whole) < 0.01


@pytest.mark.parametrize("start", [0.0, 1e-4])
@pytest.mark.parametrize("drift", [lambda t: 1 + t**8, lambda x: 1 + x**8])
def test_trust_ends_though_the_next_terms_vanish(drift, start):
    # The polynomial is t, and its error is close to t^9 / 9.
    found = zigzag(dw.Model(drift, dim=1), start, 3, t0=start)
    assert 0.6 < found.trusted[0] / 0.09 ** (1 / 8) < 1.05


def test_trust_does_not_depend_on_units_and_is_endless_for_a_polynomial():
    def trusted(size, time):
        noise = dw.Coloured(0.01 * (size / time) ** 2, Gaussian(0.7 * time))
        model = dw.Model(lambda x: np.array(lotka_volterra(x / size)) * size / time, dim=2, noise=noise)
        return zigzag(model, [1.5 * size] * 2, 8, paths=5, seed=0).trusted / time

    assert_allclose(trusted(1e-6, 1e4), trusted(1, 1), rtol=1e-8)
    falling = zigzag(dw.Model(lambda x: [x[1], -9.8], dim=2), [1, 0], 3)
    assert falling.radius is None and "radius" not in falling.to_xarray()
    assert_allclose(falling(1e3), [[1 - 4.9e6, -9.8e3]])


@pytest.mark.parametrize("kernel", [Gaussian(1e-3), Cauchy(2.0), Matern(4.5, 1.0)])
def test_drawn_noise_has_the_generalised_covariance(kernel):
    cov = np.array([[4.0, 1.0], [1.0, 1.0]])
    noise = zigzag(dw.Model(dim=2, noise=dw.Coloured(cov, kernel)), 0, 5, paths=100_000, seed=1).coords[:, 1:]
    expected = np.kron(covariance(kernel, 5), cov)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(np.cov(noise.reshape(-1, 10).T) / scale, expected / scale, atol=0.02)


def test_polynomials_have_the_moments_of_proposition_2_2_1():
    model = dw.Model(lambda x: [-x[0] - x[1] + 1, x[0] - x[1]], dim=2, noise=dw.Coloured([1.0, 0.3], KERNEL))
    start, times = dw.Gaussian([10, 10], [[0.2, 0.1], [0.1, 0.3]]), [0, 0.4, 1.0]
    with pytest.warns(dw.AccuracyWarning):
        x = zigzag(model, start, 3, paths=100_000, seed=2)(times)
    moments = linear_moments(model, start, times, 3)
    assert_allclose(x.mean(axis=0), moments.mean, atol=0.01)
    assert_allclose(np.cov(x.reshape(-1, 6).T), moments.autocov.transpose(0, 2, 1, 3).reshape(6, 6), atol=0.01)


def test_a_path_depends_on_its_seed_and_index_alone():
    model = dw.Model(lotka_volterra, dim=2, noise=dw.Coloured(0.01, KERNEL))
    many = zigzag(model, dw.Gaussian(1.5, 0.1), 10, paths=20_001, seed=3, threads=2)
    assert len(np.unique(many.coords[:, 1, 0])) == 20_001
    for paths in (1, 3, 37, 20_001):
        few = zigzag(model, dw.Gaussian(1.5, 0.1), 10, paths=paths, seed=3, threads=1)
        assert_array_equal(few.coords, many.coords[:paths])
    assert_array_equal(pickle.loads(pickle.dumps(few)).trusted, many.trusted)


def test_time_inputs_parameters_and_samples_enter():
    model = dw.Model(lambda x, t, u, gain=1.0: gain * u * np.cos(t), dim=1, inputs=["u"])
    found = zigzag(model, dw.Samples([0.0, 5.0]), 14, paths=4, t0=1.0, params={"gain": 2.0}, inputs={"u": 3.0})
    assert_allclose(found(1.5)[:, 0], np.array([0, 5, 0, 5]) + 6 * (np.sin(1.5) - np.sin(1)))


def test_a_singular_start_is_announced():
    model = dw.Model(lambda x: np.sqrt(x) + 1, dim=1)
    with pytest.raises(dw.NumericalError, match="not finite"):
        zigzag(model, 0.0, 3)
    with pytest.warns(dw.AccuracyWarning, match="1 of 2 paths"):
        found = zigzag(model, dw.Samples([0.0, 1.0]), 3, paths=2)
    with pytest.warns(dw.AccuracyWarning, match="1 of 2 polynomials"):
        assert found(0.1)[1, 0] == pytest.approx(1.205, abs=1e-3)


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        (dw.White(1.0), {}, "white noise"),
        (dw.Coloured(1.0, Matern(1.5, 1)), {}, "has 1 derivatives, but 3 are needed"),
        (dw.Coloured(lambda t: 1 + t**2, KERNEL), {}, "does not depend on t"),
        (None, {"noise": np.zeros((5, 5, 1))}, r"\(paths, 4, 1\)"),
        (None, {"noise": np.full((5, 4, 1), np.nan)}, r"noise\[0, 0, 0\] is nan"),
        (None, {"flow": "linear"}, "flow must be one of"),
        (None, {"paths": 10**13}, "GB of memory"),
    ],
)
def test_mistakes_are_named(noise, options, message):
    with pytest.raises(ValueError, match=message):
        zigzag(dw.Model(lambda x: -x, dim=1, noise=noise), 1.0, 4, **options)


def test_a_polynomial_is_not_trusted_past_a_bound():
    polynomial = dw.generalised.zigzag(dw.Model(lambda x: -1, dim=1, bounds=(0, None)), 1.5, 3)
    assert polynomial.trusted[0] == pytest.approx(1.5)


@pytest.mark.parametrize("wrap", [lambda f: f, dw.callback], ids=["traced", "callback"])
@pytest.mark.parametrize(
    ("drift", "path"),
    [
        (lambda t: 1 + t**6, lambda t: t + t**7 / 7),
        (lambda t: math.cos(t), np.sin),
        (lambda t: 1 + t**6 * math.exp(-t), lambda t: t + 720 * special.gammainc(7, t)),
    ],
)
def test_a_polynomial_whose_next_terms_vanish_is_not_over_trusted(wrap, drift, path):
    found = zigzag(dw.Model(wrap(drift), dim=1), 0.0, 2, flow="local")
    (time,) = found.trusted
    assert 0.1 < time < 1
    assert found(time)[0, 0] == pytest.approx(path(time), rel=0.02)


def test_trust_ends_where_a_callback_leaves_its_domain():
    speeds = [1.0, 1.0, 1.0]
    found = zigzag(dw.Model(dw.callback(lambda t: speeds[int(t)]), dim=1), 0.0, 2, flow="local")
    assert 2 < found.trusted[0] <= 3
