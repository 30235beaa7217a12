"""Models with a step, against closed forms and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import driftwell as dw

ROOT = -0.8
AUTOREGRESSION = dw.Model(
    step=lambda x, root=ROOT: root * x, dim=1, noise=dw.Independent(2.0), obs_noise=dw.Independent(0.5)
)


def test_an_autoregression_with_a_negative_root_alternates():
    steps = np.array([0, 1, 2, 5, 40])
    run = dw.simulate(AUTOREGRESSION, 10, steps, paths=40_000, seed=0)
    np.testing.assert_allclose(run.mean[:, 0], 10 * ROOT**steps, atol=0.05)
    np.testing.assert_allclose(run.std[:, 0] ** 2, 2 * (1 - ROOT ** (2 * steps)) / (1 - ROOT**2), rtol=0.03)
    assert (run.method, run.steps) == ("step", 40)


@pytest.mark.parametrize("method", [None, dw.EnsembleKalman(20_000, seed=0), dw.Particle(50_000, seed=0)], ids=repr)
def test_filters_and_smoothers_match_the_joint_normal_law(method):
    times = np.r_[0:25, 28, 29, 35]
    y = dw.simulate(AUTOREGRESSION, "stationary", times, seed=1).y[0, :, 0]
    states = 2 / (1 - ROOT**2) * ROOT ** np.abs(times[:, None] - times)
    rows = states + 0.5 * np.eye(len(times))
    post = dw.smooth(AUTOREGRESSION, times, y, prior="stationary", method=method)
    assert post.log_likelihood == pytest.approx(
        stats.multivariate_normal(cov=rows).logpdf(y), abs=0.3 if method else 1e-9
    )
    np.testing.assert_allclose(post.mean[:, 0], states @ np.linalg.solve(rows, y), atol=0.1 if method else 1e-9)
    filtered = dw.filter(AUTOREGRESSION, times, y, prior="stationary", method=method)
    assert filtered.log_likelihood == pytest.approx(post.log_likelihood)


def test_a_step_sees_the_time_and_the_inputs_at_its_start():
    model = dw.Model(step=lambda x, t, u: [t, u], dim=2, period=0.1, inputs=["u"])
    run = dw.simulate(model, 0, [2, 2.3, 2.4], inputs={"u": dw.Signal([0, 2.15, 2.3], [1, 2, 3])})
    np.testing.assert_allclose(run.x[0], [[0, 0], [2.2, 2], [2.3, 3]])


def test_a_map_stops_at_the_first_step_past_zero():
    run = dw.simulate(
        dw.Model(step=lambda x: 2 * x, dim=1), dw.Samples([1, 30]), [0, 20], paths=2, stop=lambda x: x[0] - 100
    )
    assert run.stop_time.tolist() == [7, 2] and run.x[:, 1, 0].tolist() == [128, 120]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dw.simulate(AUTOREGRESSION, 0, [0, 1.5]), "1.5 steps of 1"),
        (lambda: dw.filter(AUTOREGRESSION, [1, 2], [0, 0], prior=0, t0=0.5), "no state between its steps"),
        (lambda: dw.OnlineFilter(AUTOREGRESSION, prior=0, t0=0).update(0.5, 1.0), "no state between its steps"),
        (lambda: dw.simulate(AUTOREGRESSION, 0, [0, 1], dt=0.1), "dt has no meaning"),
        (lambda: dw.evolve(AUTOREGRESSION, 0, [0, 1], dw.Grid(-1, 1, 9)), "cannot take a model with a step"),
        (lambda: dw.filter(AUTOREGRESSION, [0], [0], prior=0, method=dw.Generalised(2)), "Use Mixture, Kalman, Ens"),
        (lambda: dw.Model(np.sin, step=np.sin, dim=1), "step replaces drift"),
        (lambda: dw.Model(step=np.sin, dim=1, noise=dw.White(1)), "Give noise=dw.Independent"),
    ],
)
def test_what_has_no_meaning_in_discrete_time_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def structural_step(x):
    return [x[0] + x[1], x[1], -x[2:].sum(), x[2], x[3]]


@pytest.mark.parametrize("gaps", [[], [0, 3, 4, 20]])
def test_a_smooth_trend_and_a_dummy_seasonal_from_a_diffuse_start_match_statsmodels(gaps):
    noise, errors = dw.Independent([0, 0.01, 0.2, 0, 0]), dw.Independent(0.7)
    model = dw.Model(step=structural_step, dim=5, noise=noise, observe=lambda x: x[0] + x[2], obs_noise=errors)
    y = dw.simulate(model, [1e3, 1, 5, -2, 1], np.arange(60), seed=0).y[0, :, 0]
    y[gaps] = np.nan
    peer = sm.tsa.UnobservedComponents(y, "smooth trend", seasonal=4, use_exact_diffuse=True).smooth([0.7, 0.01, 0.2])
    filtered, smoothed = (call(model, np.arange(60), y, prior="diffuse") for call in (dw.filter, dw.smooth))
    assert filtered.log_likelihood == pytest.approx(peer.llf_obs.sum(), abs=1e-8)
    known = peer.nobs_diffuse - 1
    assert np.isinf(filtered.std[known - 1]).any() and np.isfinite(filtered.std[known:]).all()
    np.testing.assert_allclose(filtered.mean[known:], peer.filtered_state.T[known:], atol=1e-7)
    np.testing.assert_allclose(smoothed.mean, peer.smoothed_state.T, atol=1e-7)
    np.testing.assert_allclose(smoothed.cov, peer.smoothed_state_cov.T, atol=1e-7)


def test_a_diffuse_start_in_continuous_time_is_least_squares():
    times = np.array([0, 0.3, 1.1, 2, 2.2, 5])
    design = np.stack([np.c_[np.ones(6), times], np.c_[np.zeros(6), np.ones(6)]], axis=1)
    y = design @ [1e6, -2] + np.random.default_rng(0).normal(size=(6, 2))
    cov = np.array([[1, 0.5], [0.5, 2]])
    line = dw.Model(lambda x: [x[1], 0, 0], dim=3, observe=lambda x: x[:2], obs_noise=dw.Independent(cov))
    post = dw.smooth(line, times, y, prior="diffuse")
    weighted = np.linalg.inv(cov) @ design
    spread = np.linalg.inv(np.einsum("tki,tkj->ij", design, weighted))
    np.testing.assert_allclose(post.mean[0, :2], spread @ np.einsum("tki,tk->i", weighted, y), atol=1e-7)
    np.testing.assert_allclose(post.cov[0, :2, :2], spread, atol=1e-9)
    assert np.isinf(post.std[:, 2]).all()  # nothing sees it


def sir(x, rng, beta=3.8):
    infected = rng.binomial(x[0], -np.expm1(-beta * x[1] / 38_000 / 7))
    recovered = rng.binomial(x[1], -np.expm1(-2 / 7))
    return [x[0] - infected, x[1] + infected - recovered, x[2] + recovered]


def reports(x, rho=0.06):
    return stats.nbinom(10, 10 / (10 + rho * x[2] + 1e-9))


@pytest.mark.any_isa
def test_the_likelihood_of_weekly_counts_is_that_of_a_plain_bootstrap_filter():
    measles = dw.Model(step=sir, period=1 / 7, dim=3, observe=reports, totals=["cases"], names=["S", "I", "cases"])
    weeks, start = np.arange(1, 31), lambda eta=0.6: [np.rint(eta * 38_000), 20, 0]
    cases = dw.simulate(measles, start, np.r_[0, weeks], seed=2).y[0, 1:, 0]
    rng, total = np.random.default_rng(0), 0
    x = np.tile(np.array(start(), int)[:, None], 20_000)
    for count in cases:
        x[2] = 0
        for _ in range(7):
            x = np.array(sir(x, rng))
        weights = reports(x).pmf(count)
        total += np.log(weights.mean())
        x = x[:, rng.choice(20_000, 20_000, p=weights / weights.sum())]
    post = dw.filter(measles, weeks, cases, prior=start, t0=0)
    assert cases.sum() > 100 and post.log_likelihood == pytest.approx(total, abs=0.3)
    np.testing.assert_allclose(post.mean[-1], x.mean(axis=1), rtol=0.05)


def test_wright_fisher_generations_follow_the_replicator_and_lose_variety():
    fitness = np.array([1, 1.1, 0.7])
    large = dw.models.discrete_wright_fisher(size=10**12, fitness=fitness)
    weights = [0.5, 0.1, 0.4] * fitness**10
    np.testing.assert_allclose(
        dw.simulate(large, [0.5, 0.1, 0.4], [0, 10], seed=0).x[0, 1], weights / weights.sum(), atol=1e-5
    )
    x = dw.simulate(dw.models.discrete_wright_fisher(size=20), [0.3, 0.7], [0, 15], paths=40_000, seed=0).x[:, 1]
    assert x.prod(axis=1).mean() == pytest.approx(0.21 * (1 - 1 / 20) ** 15, rel=0.025)


def test_the_ricker_map_is_seen_through_poisson_counts():
    run = dw.simulate(dw.models.ricker(), 2, [0, 1], paths=40_000, seed=0)
    assert np.log(run.x[:, 1]).mean() == pytest.approx(np.log(2) + 1.8, abs=0.01)
    assert (run.y[:, 0].mean(), run.y[:, 0].var()) == pytest.approx((20, 20), rel=0.03)


def test_a_moving_average_with_exact_rows_is_smoothed_as_in_statsmodels():
    y = np.sin(np.arange(60.0))
    y[[0, 10, 11, 30, 45]] = np.nan
    noise = dw.Independent([[1, 0.2], [0.2, 0.04]])
    model = dw.Model(step=lambda x: [0.5 * x[0] + x[1], 0], dim=2, noise=noise, observe=lambda x: x[0])
    peer = sm.tsa.SARIMAX(y, order=(1, 0, 1)).smooth([0.5, 0.2, 1])
    post = dw.smooth(model, np.arange(60), y, prior="stationary")
    np.testing.assert_allclose(post.mean[:, 0], peer.smoothed_state[0], atol=1e-6)
