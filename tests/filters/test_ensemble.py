import numpy as np
import pytest
from scipy import linalg

import driftwell as dw
import twins
from gaussian_reference import condition

RNG = np.random.default_rng(0)


def static(dim, **options):
    return dw.Model(**{"dim": dim, "obs_noise": dw.Independent(1.0)} | options)


# Ten members lose Lorenz-63 now and then, for a while.
SPELLS = pytest.mark.filterwarnings("ignore:.*contradict:driftwell.AccuracyWarning")


@SPELLS
@pytest.mark.parametrize(
    ("system", "method", "listed"),
    [
        (63, dw.EnsembleKalman(10, inflation=1.02, rotate=True, seed=0), 0.60),
        (63, dw.EnsembleKalman(100, update="stochastic", inflation=1.01, seed=0), 0.56),
        (96, dw.EnsembleKalman(24, inflation=1.013, rotate=True, seed=0), 0.18),
        (96, dw.EnsembleKalman(40, update="stochastic", inflation=1.06, seed=0), 0.22),
        (96, dw.EnsembleKalman(7, inflation=1.04, rotate=True, localisation=4, seed=0), 0.22),
    ],
)
def test_twin_experiments_reach_dappers_scores(system, method, listed):
    assert np.median(twins.scores(system, method)) == pytest.approx(listed, rel=0.1)


@SPELLS
@pytest.mark.parametrize(("system", "size"), [(63, 10), (96, 30)])
def test_smoothing_improves_on_filtering_in_chaos(system, size):
    method = dw.EnsembleKalman(size, inflation=1.02, rotate=True, seed=0)
    assert np.median(twins.scores(system, method, dw.smooth)) < 0.85 * np.median(twins.scores(system, method))


@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize(("size", "dim", "error"), [(12, 5, 1.0), (6, 9, 1.0), (8, 8, 30.0), (6, 9, 1e-4)])
def test_the_transform_is_the_kalman_update_of_the_sample_moments(size, dim, error, rotate):
    members, y = RNG.normal(size=(size, dim)), RNG.normal(size=dim)
    method = dw.EnsembleKalman(size, inflation=1.1, rotate=rotate)
    result = dw.filter(static(dim, obs_noise=dw.Independent(error)), [0], [y], prior=dw.Samples(members), method=method)
    mean, cov, evidence = condition(members.mean(axis=0), np.cov(members.T), np.eye(dim), error * np.eye(dim), y)
    np.testing.assert_allclose(result.mean[0], mean, atol=1e-9)
    np.testing.assert_allclose(result.cov[0], 1.21 * cov, atol=1e-9)
    assert result.log_likelihood == pytest.approx(evidence, rel=1e-8)


def test_the_transform_is_the_symmetric_one():
    members = RNG.normal(size=(6, 9))
    anomalies = members - members.mean(axis=0)
    shrunk = np.linalg.solve(linalg.sqrtm(np.eye(6) + anomalies @ anomalies.T / 5), anomalies)
    model = static(9, observe=lambda x, t: np.where(t > 0, x**3, x))
    y = [members.mean(axis=0), np.full(9, np.nan)]
    result = dw.filter(model, [0, 1], y, prior=dw.Samples(members), method=dw.EnsembleKalman(6))
    np.testing.assert_allclose(result.predicted[1], ((y[0] + shrunk) ** 3).mean(axis=0), atol=1e-10)


def test_the_deterministic_update_follows_a_curved_output():
    model, x = static(1, observe=np.exp, obs_noise=dw.Independent(0.01)), np.linspace(-5, 5, 20_001)
    weights = np.exp(-(x**2) / 2 - (np.exp(x) - 6) ** 2 / 0.02)
    errors = [
        abs(
            dw.filter(
                model, [0], [6], prior=dw.Gaussian(0, 1), method=dw.EnsembleKalman(2000, update=update, seed=0)
            ).mean
            - np.average(x, weights=weights)
        )
        for update in ("deterministic", "sqrt")
    ]
    assert errors[0] < 0.3 * errors[1]


@pytest.mark.parametrize(("update", "variance"), [("sqrt", 1 / 2.5), ("stochastic", 0.4**2 + 0.6**2)])
def test_a_reference_matrix_adds_to_the_covariance_in_the_gain(update, variance):
    method = dw.EnsembleKalman(100_000, update=update, reference=0.5, seed=0)
    result = dw.filter(static(1), [0], [2], prior=dw.Gaussian(0, 1), method=method)
    assert (result.mean[0, 0], result.cov[0, 0, 0]) == pytest.approx((1.2, variance), abs=0.01)


def test_an_exact_observation_collapses_the_ensemble_onto_it():
    model = static(2, noise=dw.White(1.0), observe=lambda x: x[0], obs_noise=dw.Independent(0))
    result = dw.filter(model, [0, 1], [3, np.nan], prior=dw.Gaussian(0, 3), method=dw.EnsembleKalman(20_000, seed=0))
    np.testing.assert_allclose(result.mean[0, 0], 3, atol=1e-8)
    np.testing.assert_allclose(result.std**2, [[0, 3], [1, 4]], rtol=0.03, atol=1e-8)


@pytest.mark.parametrize("update", ["sqrt", "stochastic"])
def test_localisation_tapers_with_distance(update):
    members, y = RNG.normal(size=(5, 1)) * np.ones(6), [[4.0]]
    where = dw.Localisation(1 / 1.82, positions=[[0, 0], [0, 0.5], [1, 0], [0, 1.5], [5, 0], [9.5, 0]], period=[10, 0])
    method = dw.EnsembleKalman(5, update=update, localisation=where)
    result = dw.filter(static(6, observe=lambda x: x[0]), [0], y, prior=dw.Samples(members), method=method)
    signal = np.array([1, 263 / 384, 5 / 24, 19 / 1152, 0, 263 / 384]) * members[:, 0].var(ddof=1)
    np.testing.assert_allclose(result.mean[0], members.mean() + signal / (1 + signal) * (4 - members.mean()))


def test_localisation_refuses_correlated_errors():
    model = static(2, obs_noise=dw.Independent([[1, 0.5], [0.5, 1]]))
    with pytest.raises(ValueError, match="localisation needs"):
        dw.filter(model, [0], [[1, 2]], prior=0, method=dw.EnsembleKalman(5, localisation=1))


@pytest.mark.parametrize("method", [dw.EnsembleKalman(4000, seed=0), dw.Particle(4000, seed=0)])
def test_the_default_step_copes_with_a_stiff_model(method):
    model = static(1, drift=lambda x: -500 * x, noise=dw.White(1000.0))
    result = dw.filter(model, [0, 0.2], [np.nan] * 2, prior=5, method=method)
    assert (result.mean[1, 0], result.std[1, 0]) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("outputs", [1, 12])
def test_the_likelihood_keeps_its_digits_when_the_errors_are_tiny_beside_the_spread(outputs):
    members = np.random.default_rng(0).normal(size=(8, 1))
    model = static(1, observe=lambda x: np.repeat(x, outputs), obs_noise=dw.Independent(1e-18))
    post = dw.filter(model, [0], np.full((1, outputs), 0.7), prior=dw.Samples(members), method=dw.EnsembleKalman(8))
    variance = members.var(ddof=1)
    misfit = (0.7 - members.mean()) ** 2 / variance + np.log(outputs * variance) + (outputs - 1) * np.log(1e-18)
    assert post.log_likelihood == pytest.approx(-(misfit + outputs * np.log(2 * np.pi)) / 2, abs=1e-5)


def test_the_smoother_reaches_the_first_row_under_a_vague_prior():
    model = static(2, drift=lambda x: [x[1], 0], observe=lambda x: x[0])
    times, method = np.arange(10.0), dw.EnsembleKalman(50, seed=0)
    post = dw.smooth(model, times, 2 * times + 1, prior=dw.Gaussian(0, 1e12), method=method)
    design = np.vander(times, 2, increasing=True)
    assert post.std[0] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(design.T @ design))), rel=0.01)


@pytest.mark.parametrize("observe", [None, lambda x: x % (2 * np.pi), lambda x: np.arctan2(np.sin(x), np.cos(x))])
@pytest.mark.parametrize("centre", [0, 3])
def test_a_vague_ensemble_finds_an_angle(observe, centre):
    model = static(1, observe=observe, obs_noise=dw.Independent(0.01), obs_period=2 * np.pi)
    post = dw.filter(model, range(50), [1.0] * 50, prior=dw.Gaussian(centre, 3), method=dw.EnsembleKalman(200, seed=0))
    assert (np.sin((post.mean[-1, 0] - 1) / 2), post.std[-1, 0]) == pytest.approx((0, 0.1 / 50**0.5), abs=2e-3)


@pytest.mark.parametrize(("coupling", "radius"), [(0, 1), (0.8, 2)])
def test_localisation_holds_in_the_smoother_and_the_likelihood(coupling, radius):
    model = static(60, drift=lambda x: coupling * np.roll(x, 1) - x, noise=dw.White(2.0))
    times, prior = np.arange(40.0), dw.Gaussian(0, 1)
    y = dw.simulate(model, prior, times, seed=0).y[0]
    exact = dw.smooth(model, times, y, prior=prior)
    post = dw.smooth(model, times, y, prior=prior, method=dw.EnsembleKalman(30, localisation=radius, seed=0))
    assert np.sqrt(np.mean(((post.mean - exact.mean) / exact.std) ** 2)) < 0.5
    assert post.std.mean() == pytest.approx(exact.std.mean(), rel=0.12)
    assert post.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.05 * y.size)
