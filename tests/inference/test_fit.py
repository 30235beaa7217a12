from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
YEARS, FLOW = np.loadtxt(Path(__file__).parents[2] / "examples/data/nile.csv", delimiter=",", skiprows=1).T
LEVEL = dw.Model(dim=1, noise=dw.White(lambda q: q), obs_noise=dw.Independent(lambda r: r), params={"q": 1, "r": 1})
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 5, 60)
Y = 1e-4 * (2 + 3 * X + RNG.normal(size=60))


def regress(observe, free, error=1e-8, **params):
    """A model with no dynamics, whose likelihood is that of a regression."""
    model = dw.Model(dim=1, observe=observe, obs_noise=dw.Independent(error), inputs=["u"], params=params)
    return dw.fit(model, np.arange(60), Y, prior=0, inputs={"u": X}, free=free)


@pytest.mark.parametrize("free", [["q", "r"], {"q": (0, None), "r": (0, 1e9)}])
@pytest.mark.parametrize(
    "off", [(100, 100), (0.01, 0.01), (100, 0.01), (0.01, 100), (1e-7, 1e4), (1e-60, 1e-60), (0, 1), (1, 0), (0, 0)]
)
def test_the_nile_variances_are_found_from_far_off(off, free):
    start = {"q": 1468.5 * off[0], "r": 15099.69 * off[1]}
    result = dw.fit(LEVEL, YEARS, FLOW, prior=dw.Gaussian(0, 1e7), free=free, params=start)
    assert result.converged
    assert result.params == pytest.approx({"q": 1468.50, "r": 15099.69}, abs=0.02)
    assert result.log_likelihood == pytest.approx(-641.585578, abs=1e-6)
    assert result.model.params["q"] == result.params["q"]


def test_a_deviation_stays_positive():
    model = dw.Model(dim=1, noise=dw.White(diffusion=lambda x, s=4e3: s), obs_noise=dw.Independent(lambda e=1.2: e**2))
    result = dw.fit(model, YEARS, FLOW, prior=dw.Gaussian(0, 1e7), free=["s", "e"])
    assert result.params == pytest.approx({"s": 1468.50**0.5, "e": 15099.69**0.5}, rel=1e-5)


def test_estimates_and_errors_are_those_of_least_squares_whatever_the_scales():
    result = regress(lambda u, a, b: 1e6 * a + 1e-12 * b * u, ["a", "b"], a=0.0, b=-5.0)
    design = np.column_stack([np.ones(60), X])
    np.testing.assert_allclose(result.estimate * [1e6, 1e-12], np.linalg.lstsq(design, Y)[0], rtol=1e-6)
    np.testing.assert_allclose(
        result.cov * np.outer([1e6, 1e-12], [1e6, 1e-12]), 1e-8 * np.linalg.inv(design.T @ design), rtol=1e-4
    )
    assert result.log_evidence == pytest.approx(result.log_likelihood - np.log(60))
    low, high = result.interval(0.95)["b"]
    assert (high - low) / 2 == pytest.approx(1.959964 * result.std["b"])


def test_with_a_gaussian_prior_the_posterior_and_the_evidence_are_exact():
    mean, cov = np.array([1e-4, 2.8e-4]), np.diag([1e-8, 1e-10])
    result = regress(lambda u, c: c[0] + c[1] * u, {"c": dw.Gaussian(mean, cov)}, c=[1.0, 1.0])
    design = np.column_stack([np.ones(60), X])
    precision = design.T @ design / 1e-8 + np.linalg.inv(cov)
    np.testing.assert_allclose(
        result.params["c"], np.linalg.solve(precision, design.T @ Y / 1e-8 + np.linalg.solve(cov, mean)), rtol=1e-6
    )
    evidence = stats.multivariate_normal.logpdf(Y, design @ mean, design @ cov @ design.T + 1e-8 * np.eye(60))
    assert result.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert "c[1]" in result.summary()


def test_parameters_that_are_not_identified_are_named():
    with pytest.warns(dw.AccuracyWarning, match="a, b, idle: not identified"):
        result = regress(
            lambda u, a, b, c, idle: c + a * b * u + 0 * idle, ["a", "b", "c", "idle"], a=1e-3, b=1.0, c=0.0, idle=-1.0
        )
    assert result.params["a"] * result.params["b"] == pytest.approx(np.polyfit(X, Y, 1)[0], rel=1e-4)
    assert np.isinf(result.std["a"])
    assert result.std["c"] == pytest.approx(np.sqrt(1e-8 * np.polyfit(X, Y, 1, cov="unscaled")[1][1, 1]), rel=0.01)


def test_a_best_value_on_a_bound_is_named():
    with pytest.warns(dw.AccuracyWarning, match="b lies on a bound"):
        result = regress(lambda u, a, b: a + b * u, {"a": None, "b": (0, 1e-4)}, a=0.0, b=0.0)
    assert result.params == pytest.approx({"a": np.mean(Y - 1e-4 * X), "b": 1e-4}, rel=1e-3)


def test_a_likelihood_with_no_maximum_is_not_called_a_fit():
    model = dw.Model(dim=1, obs_noise=dw.Independent(lambda r=1.0: r))
    with pytest.warns(dw.AccuracyWarning):
        result = dw.fit(model, np.arange(5), np.zeros(5), prior=0, free=["r"])
    assert not result.converged or np.isinf(result.std["r"])


def test_the_search_survives_values_at_which_the_filter_breaks_down():
    model = dw.Model(lambda x, a=0.01: a * x**2, dim=1, obs_noise=dw.Independent(0.01))
    times = np.linspace(0, 0.95, 20)
    assert dw.fit(model, times, 1 / (1 - times), prior=1, free=["a"]).params["a"] == pytest.approx(1, abs=1e-4)
    with pytest.raises(dw.NumericalError, match="starting values"):
        dw.fit(model, times, times, prior=1, free=["a"], params={"a": 5})


@pytest.mark.parametrize(("truth", "method"), [(0.1, None), (0.2, None), (0.2, dw.Generalised(3))])
def test_a_kernels_width_is_recovered_from_several_series(truth, method):
    times = np.arange(300) * 0.2
    noise = 2 * np.exp(-((times - times[:, None]) ** 2) / (4 * truth**2))
    y = (np.linalg.cholesky(noise) @ np.random.default_rng(1).normal(size=(300, 4))).T[..., None]
    errors = dw.Coloured(lambda level=1.0: level, dw.kernels.Gaussian(lambda width=0.15: width))
    result = dw.fit(dw.Model(dim=1, obs_noise=errors), times, y, prior=0, free=["width", "level"], method=method)
    assert result.params == pytest.approx({"width": truth, "level": 2}, rel=0.1)
    assert result.params["width"] == pytest.approx(truth, abs=3 * result.std["width"])


@pytest.mark.parametrize("method", [dw.Particle(5000, seed=0), dw.EnsembleKalman(2000, seed=0)])
def test_a_noisy_likelihood_still_gives_the_maximum_and_its_error(method):
    options = {"prior": dw.Gaussian(1100, 1e4), "free": ["r"], "params": {"q": 1469, "r": 3000}, "dt": 1}
    exact, noisy = (dw.fit(LEVEL, YEARS, FLOW, method=m, **options) for m in (None, method))
    assert noisy.params["r"] == pytest.approx(exact.params["r"], abs=0.4 * exact.std["r"])
    assert noisy.std["r"] == pytest.approx(exact.std["r"], rel=0.25)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", [dw.Particle, dw.EnsembleKalman])
def test_a_likelihood_too_noisy_to_show_its_maximum_is_reported(kind, seed):
    method, start = kind(10 if kind is dw.Particle else 4, seed=seed), {"q": 1469, "r": 3000}
    with pytest.warns(dw.AccuracyWarning, match="jumps by about"):
        dw.fit(LEVEL, YEARS, FLOW, prior=dw.Gaussian(1100, 1e4), free=["r"], params=start, method=method)


def test_a_start_on_a_plateau_beside_a_wall_still_finds_the_valley_between():
    result = regress(lambda u, a: 2e-4 + 3e-4 * u * a**8, {"a": (0, None)}, a=0.2)
    assert result.params["a"] ** 8 == pytest.approx(X @ (Y - 2e-4) / (3e-4 * X @ X), rel=1e-5)


@pytest.mark.parametrize(
    ("free", "message"),
    [
        ([], "names no parameter"),
        (["qq"], "Did you mean 'q'"),
        ({"q": (2, 3)}, "not within its bounds"),
        ({"q": 3}, "must be bounds"),
    ],
)
def test_a_bad_choice_of_parameters_is_refused(free, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dw.fit(LEVEL, YEARS, FLOW, prior=0, free=free)
