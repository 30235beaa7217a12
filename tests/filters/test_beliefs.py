"""Quantiles, joint paths, forecasts, lags, and results as priors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import driftwell as dw
from gaussian_reference import condition

UNIT, LEVELS = dw.Gaussian(0, 1), [0.05, 0.3, 0.95]
OU = dw.Model(lambda x: -0.5 * x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(0.5))
TIMES = np.array([0, 0.5, 1, 1, 2.5, 3, 3.2, 4])
ROWS = np.array([0.3, 1.2, np.nan, 0.4, -1, np.nan, -0.2, 0.9])
METHODS = {
    "kalman": (dw.Kalman(), 1e-9),
    "mixture": (dw.Mixture(), 1e-9),
    "ensemble": (dw.EnsembleKalman(20_000, seed=0), 0.04),
    "particle": (dw.Particle(50_000, seed=0), 0.04),
    "grid": (dw.GridFilter(dw.Grid(-6, 6, 240)), 2e-3),
}
every_method = pytest.mark.parametrize(("method", "tol"), METHODS.values(), ids=METHODS)


def joint(times, y):
    """The law of all the states, given some rows."""
    y = np.pad(y, (0, len(times) - len(y)), constant_values=np.nan)
    seen, eye = ~np.isnan(y), np.eye(len(times))
    prior = np.exp(-0.5 * abs(times - times[:, None]))
    return condition(np.zeros(len(times)), prior, eye[seen], 0.5 * np.eye(seen.sum()), y[seen])[:2]


@every_method
def test_quantiles_of_a_linear_model_are_the_normal_ones(method, tol):
    mean, cov = joint(TIMES, ROWS)
    found = dw.smooth(OU, TIMES, ROWS, prior=UNIT, method=method).quantile(LEVELS)
    np.testing.assert_allclose(found[..., 0], stats.norm.ppf(np.c_[LEVELS], mean, np.diag(cov) ** 0.5), atol=1.5 * tol)


@every_method
def test_joint_paths_have_the_covariance_between_times(method, tol):
    post, (mean, cov) = dw.smooth(OU, TIMES, ROWS, prior=UNIT, method=method), joint(TIMES, ROWS)
    paths = post.sample(20_000, seed=1)
    assert paths.shape == (20_000, 8, 1)
    np.testing.assert_allclose(paths[..., 0].mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(paths[..., 0].T), cov, atol=0.03)
    np.testing.assert_array_equal(post.sample(7, seed=3), post.sample(7, seed=3))
    assert (post.sample(7, seed=3) != post.sample(7, seed=4)).any()


@every_method
@pytest.mark.parametrize("run", [dw.filter, dw.smooth])
def test_any_result_forecasts_with_quantiles_and_paths(run, method, tol):
    later = np.array([4, 4.5, 6])
    mean, cov = joint(np.r_[TIMES, later], ROWS)
    mean, cov = mean[-3:], cov[-3:, -3:]
    ahead = run(OU, TIMES, ROWS, prior=UNIT, method=method).forecast(later)
    np.testing.assert_allclose(ahead.mean[:, 0], mean, atol=tol)
    np.testing.assert_allclose(ahead.predicted_cov[:, 0, 0], np.diag(cov) + 0.5, atol=tol)
    np.testing.assert_allclose(
        ahead.quantile(0.9)[:, 0], stats.norm.ppf(0.9, mean, np.diag(cov) ** 0.5), atol=1.5 * tol
    )
    np.testing.assert_allclose(np.cov(ahead.sample(20_000, seed=0)[..., 0].T), cov, atol=0.05)


@every_method
@pytest.mark.parametrize("lag", [0, 1, 3, 50])
def test_a_lag_uses_so_many_later_rows(method, tol, lag):
    post = dw.smooth(OU, TIMES, ROWS, prior=UNIT, method=method, lag=lag)
    for k in range(len(TIMES)):
        mean, cov = joint(TIMES, ROWS[: k + lag + 1])
        assert (post.mean[k, 0], post.cov[k, 0, 0]) == pytest.approx((mean[k], cov[k, k]), abs=tol)


@pytest.mark.parametrize("method", [None, dw.Particle(100_000, seed=0), dw.GridFilter(dw.Grid(-5, 5, 1000))])
def test_quantiles_and_paths_keep_two_peaks_apart(method):
    model, x = dw.Model(dim=1, observe=np.square, obs_noise=dw.Independent(0.2)), np.linspace(-5, 5, 20_001)
    weights = special.softmax(-((x - 0.2) ** 2) / 2 - (x * x - 3) ** 2 / 0.2)
    post = dw.smooth(model, [0, 1], [3, 3], prior=dw.Gaussian(0.2, 1), method=method)
    levels = [0.05, 0.2, 0.5, 0.95]
    np.testing.assert_allclose(post.quantile(levels)[:, 0, 0], np.interp(levels, weights.cumsum(), x), atol=0.02)
    paths = post.sample(4000, seed=0)[..., 0]
    assert np.mean(paths[:, 0] > 0) == pytest.approx(weights[x > 0].sum(), abs=0.03)
    assert np.quantile(abs(paths[:, 0] - paths[:, 1]), 0.99) < 0.05


@pytest.mark.parametrize("method", [dw.Mixture(), dw.Particle(500_000, seed=0)])
def test_quantiles_follow_a_skewed_belief_and_a_reflected_one(method):
    growth = dw.Model(dim=1, noise=dw.White(diffusion=lambda x: 0.5 * x), obs_noise=dw.Independent(1.0))
    found = dw.filter(growth, [0], [np.nan], prior=1, method=method).forecast([2]).quantile(LEVELS)
    np.testing.assert_allclose(found.ravel(), stats.lognorm.ppf(LEVELS, 0.5**0.5, scale=np.exp(-0.25)), atol=0.04)
    walk = dw.Model(dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), bounds=(0, None))
    found = dw.filter(walk, [0], [np.nan], prior=0.5, method=method).forecast([1]).quantile(LEVELS)
    np.testing.assert_allclose(found.ravel(), stats.foldnorm.ppf(LEVELS, 0.5), atol=0.02)


def test_paths_through_a_chaotic_mixture_have_the_smoothers_moments():
    model, times = dw.models.lorenz63(noise=dw.White(1.0), obs_noise=dw.Independent(9.0)), 0.3 * np.arange(12)
    prior = dw.Gaussian([0, 0, 25], 30)
    post = dw.smooth(model, times, dw.simulate(model, prior, times, seed=1).y[0], prior=prior)
    paths = post.sample(3000, seed=0)
    assert post.components.max() > 5
    assert np.sqrt(np.mean(((paths.mean(axis=0) - post.mean) / post.std) ** 2)) < 0.1
    assert np.sqrt(np.mean((paths.std(axis=0) / post.std - 1) ** 2)) < 0.1


COLOURED = dw.Model(
    lambda x: -x, dim=1, noise=dw.Coloured(1.0, dw.kernels.Matern(1.5, 3.0)), obs_noise=dw.Independent(0.1)
)


@pytest.mark.parametrize(("method", "tol"), [*METHODS.values()][:4], ids=[*METHODS][:4])
def test_a_forecast_and_a_later_filter_keep_the_memory_of_coloured_noise(method, tol):
    times, y = np.arange(8.0), np.array([0, 0.5, 1, 1.4, 1.5, np.nan, np.nan, 1])
    whole = dw.filter(COLOURED, times, y, prior=UNIT)
    first = dw.filter(COLOURED, times[:5], y[:5], prior=UNIT, method=method)
    np.testing.assert_allclose(first.forecast(times[5:7]).mean, whole.mean[5:7], atol=tol)
    second = dw.filter(COLOURED, times[5:], y[5:], prior=first, t0=4, method=method)
    np.testing.assert_allclose(second.mean, whole.mean[5:], atol=tol)
    assert whole.mean[5, 0] > 1, "with no memory it would have fallen to 0.55"


def test_a_mixture_goes_on_from_its_own_result_with_all_its_components():
    model, times = dw.models.double_well(obs_noise=dw.Independent(3.0)), np.arange(10.0)
    y = np.sin(times)
    whole, first = (dw.filter(model, times[:n], y[:n], prior=UNIT) for n in (10, 5))
    second = dw.filter(model, times[5:], y[5:], prior=first, t0=4)
    np.testing.assert_allclose(second.mean, whole.mean[5:], atol=5e-3)
    assert first.log_likelihood + second.log_likelihood == pytest.approx(whole.log_likelihood, abs=5e-3)
    starts = dw.simulate(model, first, [0], paths=10_000, seed=0).x[:, 0, 0]
    np.testing.assert_allclose(np.quantile(starts, [0.1, 0.9]), first.quantile([0.1, 0.9])[:, -1, 0], atol=0.04)


@pytest.mark.any_isa
@pytest.mark.parametrize("unit", [None, "1D"])
def test_a_later_batch_starts_where_its_prior_ended_and_repeats_no_dose(unit):
    times = pd.date_range("2024-01-01", periods=6, freq="2D") if unit else 2.0 * np.arange(6)
    model = dw.Model(
        lambda x: -x / 4,
        dim=1,
        noise=dw.White(1.0),
        obs_noise=dw.Independent(1.0),
        events=[dw.Event(lambda x: x + 2, at=times[2:4])],
    )
    y = np.arange(6.0) / 2
    whole, first = (dw.filter(model, times[:n], y[:n], prior=UNIT, time_unit=unit) for n in (6, 3))
    np.testing.assert_allclose(dw.filter(model, times[3:], y[3:], prior=first, time_unit=unit).mean, whole.mean[3:])


@pytest.mark.parametrize("method", [None, dw.Mixture(), dw.Particle(500, seed=0)])
def test_many_series_give_what_each_gives_alone_on_its_own_stream(method):
    y = np.stack([ROWS, -ROWS, ROWS / 2])[..., None]
    many = dw.smooth(OU, TIMES, y, prior=UNIT, method=method)
    one = dw.smooth(OU, TIMES, y[1], prior=UNIT, method=method and method.for_series(1))
    np.testing.assert_array_equal(many.quantile(LEVELS)[:, 1], one.quantile(LEVELS))
    ahead = many.forecast([5, 6])
    np.testing.assert_allclose(ahead.mean[1], one.forecast([5, 6]).mean, rtol=1e-12)
    assert (many.sample(5).shape, ahead.sample(5).shape, ahead.quantile(LEVELS).shape) == (
        (3, 5, 8, 1),
        (3, 5, 2, 1),
        (3, 3, 2, 1),
    )
    assert ahead.to_pandas()["mean"].shape == (6, 1)


@pytest.mark.any_isa
def test_a_forecast_takes_dates_inputs_and_events_as_a_longer_filter_would():
    dates = pd.date_range("2024-01-01", periods=6, freq="D")
    dose = dw.Event(lambda x: x + 2, at=dates[[2, 4]])
    model = dw.Model(
        lambda x, u: u - x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), inputs=["u"], events=[dose]
    )
    y, u = np.array([0, 1, 3, np.nan, np.nan, np.nan]), np.arange(6.0)
    whole, first = (dw.filter(model, dates[:n], y[:n], prior=UNIT, inputs={"u": u[:n]}, time_unit="1D") for n in (6, 3))
    for post in (first, pickle.loads(pickle.dumps(first))):
        ahead = pickle.loads(pickle.dumps(post.forecast(dates[3:], {"u": u[3:]})))
        np.testing.assert_allclose(ahead.mean, whole.mean[3:], rtol=1e-12)
        assert ahead.sample(4000, seed=0).mean(axis=0) == pytest.approx(whole.mean[3:], abs=0.06)
        assert ahead.to_pandas().index.equals(dates[3:])


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda post: post.quantile([5, 95]), "between 0 and 1"),
        (lambda post: post.quantile([]), "between 0 and 1"),
        (lambda post: post.sample(10), "dw.smooth"),
        (lambda post: post.forecast([1]), "has reached 4"),
        (lambda post: post.forecast([5]).sample(0), "count"),
        (lambda post: post.forecast([5]).sample(10**12), "GB of memory"),
        (lambda post: dw.smooth(OU, TIMES, ROWS, prior=UNIT, lag=-1), "lag"),
        (lambda post: dw.smooth(OU, TIMES, ROWS, prior=UNIT, lag=2).sample(3), "no lag"),
        (lambda post: dw.smooth(OU, [0], [np.nan], prior="diffuse").sample(3), "diffuse"),
        (lambda post: dw.filter(dw.Model(dim=2, obs_noise=dw.Independent(1.0)), [0], [[0, 0]], prior=post), "prior"),
    ],
)
def test_a_bad_request_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call(dw.filter(OU, TIMES, ROWS, prior=UNIT))
