from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, linalg

import cases
import driftwell as dw
from gaussian_reference import FULL_ROWS, OSCILLATOR, ROWS, TIMES, Linear, condition

UNIT = dw.Gaussian(0, 1)


def walk(error=1.0, level=1.0, **options):
    return dw.Model(dim=1, noise=dw.White(level), obs_noise=dw.Independent(error), **options)


def test_the_nile_matches_statsmodels():
    years, flow = np.loadtxt(Path(__file__).parents[2] / "examples/data/nile.csv", delimiter=",", skiprows=1).T
    filtered, smoothed = (
        run(walk(15099, 1469.1), years, flow, prior=dw.Gaussian(0, 1e7)) for run in (dw.filter, dw.smooth)
    )
    rows = [0, 29, 99]
    np.testing.assert_allclose(filtered.mean[rows, 0], [1118.3115, 984.5544, 798.3703], atol=1e-4)
    np.testing.assert_allclose(filtered.cov[rows, 0, 0], [15076.236, 4032.158, 4032.158], atol=1e-3)
    np.testing.assert_allclose(smoothed.mean[rows, 0], [1111.2203, 919.4898, 798.3703], atol=1e-4)
    np.testing.assert_allclose(smoothed.cov[rows, 0, 0], [4030.533, 2326.757, 4032.158], atol=1e-3)
    assert filtered.log_likelihood == pytest.approx(-641.5855785, abs=1e-7)


@pytest.mark.parametrize("run", [dw.filter, dw.smooth])
def test_exact_observations(run):
    result = run(walk(0.0), [0, 0, 1], [3, 3, np.nan], prior=dw.Gaussian(0, 3))
    np.testing.assert_allclose(result.mean[:, 0], 3)
    np.testing.assert_allclose(result.cov[:, 0, 0], [0, 0, 1], atol=1e-15)
    assert result.log_likelihood == pytest.approx(-1.5 - np.log(6 * np.pi) / 2)


def test_contradictory_exact_observations_are_an_error():
    with pytest.raises(dw.NumericalError, match="At t = 0, an exact observation contradicts"):
        dw.filter(walk(0.0), [0, 0], [3, 4], prior=UNIT)


@pytest.mark.parametrize("vagueness", [1e8, 1e16, 1e30])
def test_a_vague_prior_gives_the_least_squares_line(vagueness):
    times, y = np.arange(8.0), 1e-3 * FULL_ROWS[:8, 0] + 5
    model = dw.Model(lambda x: [x[1], 0], dim=2, observe=lambda x: x[0], obs_noise=dw.Independent(1e-6))
    result = dw.filter(model, times, y, prior=dw.Gaussian(0, vagueness))
    design = np.column_stack([np.ones(8), times - 7])
    np.testing.assert_allclose(result.mean[-1], np.linalg.lstsq(design, y)[0], rtol=1e-8)
    np.testing.assert_allclose(result.cov[-1], 1e-6 * np.linalg.inv(design.T @ design), rtol=1e-8)


def test_a_settled_gain_notices_every_change():
    times = np.r_[np.arange(150) * 0.3, 45.1 + np.arange(350) * 0.3]
    y = np.random.default_rng(0).normal(size=(500, 2))
    y[250, 0] = y[350] = np.nan
    level, linear = np.where(np.arange(500) < 450, 1.0, 3.0), OSCILLATOR
    model = dw.Model(
        lambda x: linear.A @ x + linear.b,
        dim=2,
        noise=dw.White(linear.Q),
        observe=lambda x: linear.H @ x,
        obs_noise=dw.Independent(lambda level: level * linear.R),
        inputs=["level"],
    )
    result = dw.filter(model, times, y, prior=linear.prior, inputs={"level": level})
    steady, rest = linalg.solve_continuous_lyapunov(linear.A, -linear.Q), np.linalg.solve(linear.A, -linear.b)
    mean, cov = linear.mean, linear.cov
    for k, span in enumerate(np.diff(times, prepend=0)):
        flow = linalg.expm(linear.A * span)
        mean, cov = rest + flow @ (mean - rest), steady + flow @ (cov - steady) @ flow.T
        mean, cov, density = condition(mean, cov, linear.H, level[k] * linear.R, y[k])
        np.testing.assert_allclose(
            [*result.mean[k], *result.cov[k].ravel(), result.log_density[k]], [*mean, *cov.ravel(), density], atol=1e-11
        )


def test_a_stiff_linear_model_is_exact_over_a_long_gap():
    a = np.array([[-1e9, 1e9], [0, -1e-3]])
    model = dw.Model(lambda x: a @ x, dim=2, noise=dw.White([2e9, 2e-3]), obs_noise=dw.Independent(1))
    result = dw.filter(model, [0, 1e3], np.full((2, 2), np.nan), prior=[0, 1])
    slow = 1 - np.exp(-2)
    np.testing.assert_allclose(result.mean[1], np.exp(-1), rtol=1e-9)
    np.testing.assert_allclose(result.cov[1], [[1 + slow, slow], [slow, slow]], rtol=1e-9)


def test_short_intervals_give_the_kalman_bucy_covariance():
    model = dw.Model(lambda x: 0.5 * x, dim=1, noise=dw.White(0.8), observe=lambda x: 8.5 * x, obs_noise=dw.White(6.3))
    result = dw.filter(model, np.arange(1, 50_001) * 1e-4, np.zeros(50_000), prior=UNIT, t0=0)
    assert result.cov[-1, 0, 0] == pytest.approx(0.311290, rel=3e-4)


@pytest.mark.parametrize("moments", ["cubature", "linearised"])
def test_a_linear_model_that_is_not_recognised_still_gets_its_answer(moments):
    linear = OSCILLATOR
    hidden = {"drift": lambda x: linear.A @ x + linear.b, "observe": lambda x: linear.H @ x}
    noises = {"noise": dw.White(linear.Q), "obs_noise": dw.Independent(linear.R)}
    model = dw.Model(**{role: dw.callback(f) for role, f in hidden.items()}, dim=2, **noises)
    result = dw.smooth(model, TIMES, ROWS, prior=linear.prior, method=dw.Kalman(moments=moments))
    for found, expected in zip((result.mean, result.cov), linear.solve(TIMES, ROWS)[1]):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_coefficients_that_change_in_time():
    model = dw.Model(
        lambda x, t: np.cos(t) - (1 + np.sin(t)) * x,
        dim=1,
        noise=dw.White(lambda t: 1 + t),
        obs_noise=dw.Independent(1),
    )
    result = dw.filter(model, [0, 5], [np.nan] * 2, prior=UNIT)

    def rates(t, moments):
        return [np.cos(t) - (1 + np.sin(t)) * moments[0], 1 + t - 2 * (1 + np.sin(t)) * moments[1]]

    mean, variance = integrate.solve_ivp(rates, (0, 5), [0, 1], rtol=1e-11, atol=1e-12).y[:, -1]
    assert result.mean[1, 0] == pytest.approx(mean, abs=1e-7)
    assert result.cov[1, 0, 0] == pytest.approx(variance, rel=1e-4)


@pytest.mark.parametrize(("calculus", "growth"), [("ito", 0.1), ("stratonovich", 0.1 + 0.125)])
@pytest.mark.parametrize(("method", "tol"), [(dw.Kalman(), 1e-3), (None, 1e-2)])
def test_state_dependent_noise_has_the_moments_of_geometric_brownian_motion(calculus, growth, method, tol):
    noise = dw.White(diffusion=lambda x: 0.5 * x, calculus=calculus)
    result = dw.filter(
        dw.Model(lambda x: 0.1 * x, dim=1, noise=noise, obs_noise=dw.Independent(1)),
        [0, 3],
        [np.nan] * 2,
        prior=2,
        method=method,
    )
    assert result.mean[1, 0] == pytest.approx(2 * np.exp(3 * growth), rel=1e-7)
    assert result.cov[1, 0, 0] == pytest.approx(4 * np.exp(6 * growth) * np.expm1(0.75), rel=tol)


def test_noise_in_a_double_well_stays_in_the_wells_over_a_long_gap():
    model = dw.Model(lambda x: x - x**3, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1))
    assert 0.6 < dw.filter(model, [0, 50], [np.nan] * 2, prior=0).std[1, 0] < 1.3  # the true deviation is 0.945


@pytest.mark.parametrize("method", [dw.Kalman(), dw.Kalman(moments="linearised"), dw.EnsembleKalman(3), dw.Particle(3)])
def test_with_dt_a_noise_free_model_advances_by_rk4(method):
    x, h = np.array([1.0, 2, 20]), 0.02
    for _ in range(25):
        k1 = cases.lorenz(x)
        k2 = cases.lorenz(x + h / 2 * k1)
        k3 = cases.lorenz(x + h / 2 * k2)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + cases.lorenz(x + h * k3))
    model = dw.Model(cases.lorenz, dim=3, obs_noise=dw.Independent(1))
    result = dw.filter(model, [0, 0.5], np.full((2, 3), np.nan), prior=[1, 2, 20], dt=h, method=method)
    np.testing.assert_allclose(result.mean[1], x, rtol=1e-11)


def test_the_extended_filter_linearises_and_the_cubature_filter_averages():
    model = walk(observe=lambda x: x**2)
    extended, cubature = (
        dw.filter(model, [0], [7], prior=dw.Gaussian(2, 0.5), method=dw.Kalman(moments=m))
        for m in ("linearised", "cubature")
    )
    assert (extended.predicted[0, 0], extended.innovation_var[0, 0], extended.mean[0, 0]) == pytest.approx(
        (4, 9, 2 + 6 / 9)
    )
    assert cubature.predicted[0, 0] == pytest.approx(4.5)


def test_sigma_points_stay_within_the_bounds():
    model = dw.Model(
        lambda x: 1 - np.sqrt(x),
        dim=1,
        noise=dw.White(0.1),
        observe=np.sqrt,
        obs_noise=dw.Independent(0.01),
        bounds=(0, None),
    )
    result = dw.filter(model, np.arange(20), np.ones(20), prior=dw.Gaussian(0.1, 4))
    assert result.mean[-1, 0] == pytest.approx(1, abs=0.05)


def test_bounds_do_not_bias_a_linear_drift():
    noise = dw.White(diffusion=lambda x: 0.5 * np.sqrt(x))
    model = dw.Model(lambda x: 0.04 - x, dim=1, noise=noise, obs_noise=dw.Independent(1), bounds=(0, None))
    result = dw.filter(model, [0, 1], [np.nan] * 2, prior=0.04, method=dw.Kalman())
    assert (result.mean[1, 0], result.cov[1, 0, 0]) == pytest.approx((0.04, 0.00432), rel=2e-3)


def test_an_exploding_prediction_is_an_error():
    with pytest.raises(dw.NumericalError, match="left the finite numbers"):
        dw.filter(
            dw.Model(lambda x: x**2, dim=1, obs_noise=dw.Independent(1)), [0, 5], [2, 2], prior=UNIT, method=dw.Kalman()
        )


@pytest.mark.parametrize(
    ("kernel", "tol"),
    [(dw.kernels.Exponential(0.7), 1e-9), (dw.kernels.Matern(2.5, 0.7), 1e-9), (dw.kernels.Gaussian(0.2), 0.03)],
)
def test_coloured_observation_noise_matches_dense_conditioning(kernel, tol):
    times, y = np.arange(10) * 0.4, FULL_ROWS[:, 0]
    model = dw.Model(dim=1, noise=dw.White(1.0), obs_noise=dw.Coloured(2.0, kernel))
    result = dw.smooth(model, times, y, prior=UNIT)
    mean, cov, _ = condition(
        np.zeros(10), 1 + np.minimum.outer(times, times), np.eye(10), 2 * kernel(times - times[:, None]), y
    )
    np.testing.assert_allclose(result.mean[:, 0], mean, atol=tol)
    np.testing.assert_allclose(result.cov[:, 0, 0], np.diag(cov), atol=tol)


@pytest.mark.parametrize(
    ("method", "tol"),
    [(dw.Kalman(), 1e-9), (dw.EnsembleKalman(40_000, seed=0), 0.04), (dw.Particle(100_000, seed=0), 0.04)],
)
def test_coloured_noise_and_causes_equal_a_state_augmented_by_hand(method, tol):
    by_hand = Linear(
        A=np.array([[-1, 2, 1], [0, -0.5, 0], [0, 0, -2.0]]),
        b=np.array([0, 0.5 * 3, 0]),
        Q=np.diag([0, 2 * 0.5 * 0.4, 2 * 2 * 1.5]),
        H=np.array([[1, 0, 0], [0, 1, 0.0]]),
        R=np.eye(2),
        mean=np.array([6, 3, 0.0]),
        cov=np.diag([1, 0.4, 1.5]),
    )
    model = dw.Model(
        lambda x, v: 2 * v - x,
        dim=1,
        noise=dw.Coloured(1.5, dw.kernels.Exponential(0.5)),
        causes={"v": dw.Coloured(0.4, dw.kernels.Exponential(2), mean=3)},
        observe=lambda x, v: [x[0], v],
        obs_noise=dw.Independent(1),
    )
    y = ROWS + np.array([6, 3])
    for run, (mean, cov) in zip((dw.filter, dw.smooth), by_hand.solve(TIMES, y)):
        result = run(model, TIMES, y, prior=dw.Gaussian(6, 1), method=method)
        np.testing.assert_allclose(np.hstack([result.mean, result.causes["v"].mean]), mean[:, :2], atol=tol)
        np.testing.assert_allclose(
            np.hstack([result.std, result.causes["v"].std]), np.einsum("kii->ki", cov)[:, :2] ** 0.5, atol=tol
        )
        np.testing.assert_allclose(result.fitted, mean[:, :2], atol=tol)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("name", "reference"), [*zip(cases.FAMILIES, [0.021, 0.575, 0.013, 0.279, 0.382, 1.21, 0.126])]
)
def test_the_default_filter_is_accurate_and_calibrated_on_each_family(name, reference):
    """The references are those of an independent NumPy sigma-point filter on the same data sets."""
    family = cases.family(name)
    result = family.filter()
    assert family.rmse(result.mean) < 1.1 * reference
    assert 0.8 < family.coverage(result) < 0.97


@pytest.mark.filterwarnings("ignore:.*contradict:driftwell.AccuracyWarning")  # a level may be nine deviations out
@pytest.mark.parametrize(("variance", "level"), [(4, 100), (25, 100), (1, 1e4), (4, 30)])
def test_a_broad_prior_on_a_log_scale_does_not_overshoot_for_good(variance, level):
    model = dw.Model(dim=1, observe=lambda x: np.exp(x), obs_noise=dw.Independent(1.0))
    post = dw.filter(model, range(12), [level] * 12, prior=dw.Gaussian(0, variance))
    assert abs(post.mean[-1, 0] - np.log(level)) < post.std[-1, 0]
    assert 0.95 < post.std[-1, 0] * level * np.sqrt(12) < 2  # the first rows may be discounted


def test_it_is_the_textbook_unscented_filter_with_no_widening():
    def step(x):
        return np.array([x[0] + np.sin(x[1]), x[1] - 0.3 * x[0] ** 2])

    def transformed(function, mean, cov):
        """Central differences at sqrt(3) deviations (Norgaard, Poulsen and Ravn, 2000)."""
        offsets, centre = 3**0.5 * np.linalg.cholesky(cov).T, function(mean)
        out, back = (np.array([function(mean + sign * row) for row in offsets]) - centre for sign in (1, -1))
        return centre + (out + back).sum(axis=0) / 6, (out.T @ out + back.T @ back) / 6, offsets.T @ (out - back) / 6

    mean, cov = np.array([0.5, 0.2]), 0.3 * np.eye(2)
    model = dw.Model(
        step=step, dim=2, noise=dw.Independent(0.1), observe=lambda x: np.tanh(x[:1]), obs_noise=dw.Independent(0.2)
    )
    post = dw.filter(model, [1, 2, 3], [0.3] * 3, prior=dw.Gaussian(mean, cov), t0=0, method=dw.Kalman())
    for _ in range(3):
        mean, cov, _ = transformed(step, mean, cov)
        seen, spread, cross = transformed(lambda x: np.tanh(x[:1]), mean, cov := cov + 0.1 * np.eye(2))
        mean, cov = mean + cross @ (0.3 - seen) / (spread[0] + 0.2), cov - cross @ cross.T / (spread + 0.2)
    np.testing.assert_allclose([post.mean[-1], *post.cov[-1]], [mean, *cov], atol=1e-12)


def test_it_says_when_one_gaussian_cannot_fit_a_row():
    with pytest.warns(dw.AccuracyWarning, match="no Gaussian belief fitted.*leave method out"):
        dw.filter(walk(observe=np.exp), [0], [30], prior=UNIT, method=dw.Kalman())
