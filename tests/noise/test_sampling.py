"""Sampled noise against its kernel. A model with no drift shows its observation noise as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, ndimage, special

import driftwell as dw
from driftwell.generalised import Smoothed
from driftwell.kernels import Cauchy, Custom, Exponential, FourierSeries, Gaussian, Matern, _sources

KERNELS = {
    "gaussian": Gaussian(0.3),
    "cauchy": Cauchy(0.5),
    "exponential": Exponential(0.7),
    "matern": Matern(2.5, 0.7),
    "smoothest matern": Matern(20.5, 0.7),
    "smooth sum": Gaussian(0.2) + 2 * Cauchy(3.0) + Gaussian(0.2),
    "rough sum": Gaussian(1.0) + Exponential(0.2),
    "fourier": FourierSeries([0.0, 1.0, 4.5], [1, 2, 3]),
    "own, short memory": Custom(lambda h: np.cos(3 * h) / np.cosh(h)),
    "own, long memory": Custom(lambda h: (1 + h**2) ** -0.3, 0.5),
    "own, periodic": Custom(lambda h: np.exp(-2 * np.sin(h) ** 2)),
    "own, band-limited": Custom(np.sinc),
    "own, rough": Custom(lambda h: np.exp(-np.abs(h)) * np.cos(3 * h)),
}
TIMES = np.array([-1.3, -1.29, -1.1, -0.5, 0.0, 0.0, 0.37, 1.0, 2.5, 6.0, 30.0])


def noise(kernel, times, paths=1, cov=1.0, dim=1, **options):
    model = dw.Model(dim=dim, obs_noise=dw.Coloured(cov, kernel))
    return dw.simulate(model, 0, times, paths=paths, seed=5, **options).y


@pytest.mark.parametrize("name", KERNELS)
def test_sampled_noise_has_the_kernels_covariance(name):
    kernel, w = KERNELS[name], noise(KERNELS[name], TIMES, 60_000)[..., 0]
    expected = np.array([kernel.autocovariance(1, TIMES - t, t)[:, 0, 0] for t in TIMES])
    assert_allclose(w.T @ w / len(w), expected, atol=0.025)
    # The small increment tests the roughness, which the covariance itself hardly shows.
    assert np.mean((w[:, 1] - w[:, 0]) ** 2) == pytest.approx([1, -1] @ expected[:2, :2] @ [1, -1], rel=0.03)
    assert np.mean(w[:, 6] ** 4) == pytest.approx(3 * expected[6, 6] ** 2, rel=0.06)


@pytest.mark.parametrize(
    ("name", "error"), [("gaussian", 1e-9), ("cauchy", 2e-8), ("own, short memory", 2e-7), ("own, long memory", 2e-7)]
)
def test_a_lattice_has_the_kernels_covariance_beyond_any_sampling_error(name, error):
    kernel = KERNELS[name]
    lattice = _sources._lattice_of(kernel)
    times = np.append(0.123, np.geomspace(0.01, 1e4, 40)) * kernel.time_scale
    found = 0
    for level, weights in enumerate(lattice.filters):
        cells, place = np.divmod(times / (lattice.cell * kernel.time_scale * 2**level), 1)
        rows = np.polynomial.chebyshev.chebval(2 * place - 1, weights).T
        shifts = (lattice.stride * (cells - cells[0])).astype(int)
        found += np.array([row[: max(len(row) - shift, 0)] @ rows[0, shift:] for row, shift in zip(rows, shifts)])
    assert_allclose(found, kernel(times - times[0]), atol=error, rtol=0)


@pytest.mark.parametrize("name", ["own, periodic", "own, band-limited"])
def test_an_expansion_over_the_horizon_has_the_kernels_covariance(name):
    kernel, times = KERNELS[name], np.linspace(0, 150, 400)
    cell, table = _sources._expansion(kernel._shape, 150 / kernel.time_scale)
    cells, place = np.divmod(times / (cell * kernel.time_scale), 1)
    rows = np.array([np.polynomial.polynomial.polyval(2 * s - 1, table[int(k)]) for k, s in zip(cells, place)])
    assert_allclose(rows @ rows.T, kernel(times - times[:, None]), atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    "name", ["gaussian", "cauchy", "smooth sum", "fourier", "own, short memory", "own, long memory"]
)
def test_smooth_noise_is_one_smooth_function_of_time_whatever_is_saved(name):
    times = np.linspace(-3, 5, 8001)
    dense = noise(KERNELS[name], times, 3)
    seam = np.abs(np.diff(dense, 6, axis=1)).max() / 10
    assert seam < (3e-7 if name.startswith("own") else 2e-9)
    for rows in ([0, 8000], [4321, 4322, 7000], [6000]):
        assert_allclose(noise(KERNELS[name], times[rows], 3), dense[:, rows], atol=1e-8)


@pytest.mark.parametrize("name", KERNELS)
def test_a_noise_path_depends_on_its_seed_and_index_alone(name):
    many = noise(KERNELS[name], TIMES, 70, dim=2)
    assert len(np.unique(many[:, 3])) == 140
    for paths in (1, 2, 9):
        assert_array_equal(noise(KERNELS[name], TIMES, paths, dim=2), many[:paths])


@pytest.mark.parametrize("family", [Gaussian, Cauchy, Exponential, lambda width: Matern(2.5, width)])
def test_noise_does_not_depend_on_the_unit_of_time(family):
    assert_allclose(noise(family(0.4e-7), TIMES * 1e-7, 4), noise(family(0.4), TIMES, 4), atol=1e-7)


def test_components_have_their_covariance_and_roles_are_independent():
    cov, colour = np.array([[4.0, 1.0], [1.0, 1.0]]), dw.Coloured(1.0, Gaussian(1.0))
    assert_allclose(np.cov(noise(Cauchy(1.0), [0.3], 100_000, cov, 2)[:, 0].T), cov, atol=0.06)
    model = dw.Model(
        dim=1, noise=colour, observe=lambda x, a, b: 0 * (a + b), obs_noise=colour, causes={"a": colour, "b": colour}
    )
    run = dw.simulate(model, 0, [0, 0.01], paths=40_000, seed=0)
    signals = [100 * run.x[:, 1, 0], run.y[:, 1, 0], run.causes["a"][:, 1], run.causes["b"][:, 1]]
    assert_allclose(np.cov(signals), np.eye(4), atol=0.03)


def test_one_long_path_has_the_kernels_autocorrelation():
    w = noise(Gaussian(1.0), 1e9 + np.arange(400_000.0))[0, :, 0]
    lags = np.array([0, 1, 2, 4, 64, 307, 512])
    assert_allclose([np.mean(w[k:] * w[: len(w) - k]) for k in lags], np.exp(-(lags**2) / 4), atol=0.015)


def test_limits_of_sampling_are_announced():
    with pytest.raises(ValueError, match="whole horizon at once"):
        noise(KERNELS["own, band-limited"], [0, 1e6])
    with pytest.raises(ValueError, match="too short beside times"):
        noise(Gaussian(1e-6), [1e9, 1e9 + 1])
    with pytest.warns(dw.AccuracyWarning, match="Markov form"):
        noise(Custom(lambda h: np.maximum(1 - np.abs(h), 0)), [0, 1])


def test_a_smoothed_record_is_its_convolution_with_a_gaussian():
    times, values = np.arange(2000) * 0.01, np.random.default_rng(0).normal(size=(2000, 2))
    found = Smoothed(times, values, 0.3).derivatives(times[::50], 3)
    for k in range(3):
        expected = ndimage.gaussian_filter1d(values, 30, axis=0, order=k, mode="constant", truncate=9)[::50] * 100**k
        assert_allclose(found[:, k], expected, atol=1e-3 * np.abs(expected).max())
    box = Smoothed([0, 1, 4], [2, 2, 2], 0.5)
    assert_allclose(box([-1, 0, 5.2]), 2 * np.subtract(*special.ndtr(([-1, 0, 5.2] - np.array([[-0.5], [5.5]])) / 0.5)))


def test_a_smoothed_record_drives_a_model():
    rng = np.random.default_rng(1)
    record = Smoothed(np.sort(rng.uniform(0, 5, 300)), rng.normal(size=(300, 2)) * [5, 1e-6], 0.1)
    model = dw.Model(lambda x, u, w: u - x**3 + w[0] * np.cos(x), dim=1, inputs=["u", "w"], observe=lambda x, w: w[1])
    times = np.linspace(0.5, 4.5, 9)
    run = dw.simulate(model, 1.0, times, paths=5, inputs={"u": 0.5, "w": record}, tol=1e-10)
    expected = integrate.solve_ivp(
        lambda t, x: 0.5 - x**3 + record(t)[0] * np.cos(x), (0.5, 4.5), [1.0], "DOP853", times, rtol=1e-11, atol=1e-12
    )
    assert_allclose(run.x[4], expected.y.T, atol=1e-8)
    assert_allclose(run.y[2, :, 0], record(times)[:, 1], atol=1e-16)
    with pytest.warns(dw.AccuracyWarning, match="beyond the record of 'w'"):
        dw.simulate(model, 1.0, [0, 6], inputs={"u": 0.5, "w": record})
