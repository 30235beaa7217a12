import pickle

import numpy as np
import pytest
from scipy import signal, stats

import driftwell as dw
from driftwell.inference.diagnostics import diagnostics

pytestmark = pytest.mark.any_isa
Y = np.random.default_rng(0).normal(1.0, 0.8, 12)
CONSTANT = dw.Model(dim=1, observe=lambda x, c=0.5: x + c, obs_noise=dw.Independent(lambda r=1.0: r))


def assert_follows(chains, name, law):
    """The largest gap between the distribution functions is one that so many independent draws could leave."""
    gap = stats.kstest(chains.draws[name].ravel(), law if callable(law) else law.cdf).statistic
    assert gap < 2.2 / min(chains.ess[name], chains.draws[name].size) ** 0.5


@pytest.mark.parametrize("sampler", [None, "nuts"])
def test_a_conjugate_variance_has_its_inverse_gamma_posterior(sampler):
    chains = dw.sample(CONSTANT, range(12), Y, prior=0, free={"r": stats.invgamma(3, scale=2)}, seed=0, sampler=sampler)
    assert (chains.method, chains.draws["r"].shape, chains.divergences) == (sampler or "independence", (4, 1000), 0)
    assert chains.r_hat["r"] < 1.01 and chains.ess["r"] > 800
    assert_follows(chains, "r", stats.invgamma(9, scale=2 + ((Y - 0.5) ** 2).sum() / 2))


@pytest.mark.parametrize(
    "prior",
    [stats.halfcauchy(scale=0.1), stats.uniform(-1, 1.8), stats.loguniform(1e-3, 10), stats.gamma(0.3), stats.t(2, 5),
     stats.beta(0.5, 0.5), stats.triang(0.3, 0, 2), stats.weibull_max(2, 1), stats.Normal(mu=0, sigma=0.2),
     stats.laplace(0.7, 0.1), stats.norm(0, 1e6)],
)  # fmt: skip
def test_any_of_scipys_priors_gives_the_posterior_of_quadrature(prior):
    chains = dw.sample(CONSTANT, range(12), Y, prior=0, free={"c": prior}, seed=1, acceptance=0.9)
    edges = np.linspace(-1, 3, 40_001)
    masses = np.diff(prior.cdf(edges)) * stats.norm.pdf(edges[1:], Y.mean(), 12**-0.5)
    assert_follows(chains, "c", lambda x: np.interp(x, edges[1:], masses.cumsum() / masses.sum()))


@pytest.mark.parametrize("sampler", [None, "nuts"])
def test_a_whole_covariance_has_its_inverse_wishart_posterior(sampler):
    steps = np.random.default_rng(1).normal(size=(15, 3)) @ [[1, 0.5, 0], [0, 1, -2], [0, 0, 1]]
    model = dw.Model(dim=3, noise=dw.White(lambda Q: Q), obs_noise=dw.Independent(0.0), params={"Q": np.eye(3)})
    free = {"Q": stats.invwishart(5, np.eye(3))}
    chains = dw.sample(model, range(1, 16), steps.cumsum(axis=0), prior=0, t0=0, free=free, seed=0, sampler=sampler)
    draws = chains.draws["Q"].reshape(-1, 3, 3)
    errors = draws.std(axis=0) / chains.ess["Q"] ** 0.5
    assert (abs(draws.mean(axis=0) - (np.eye(3) + steps.T @ steps) / 16) < 4.5 * errors).all()


@pytest.mark.parametrize(
    ("method", "name"),
    [(None, "independence"), (dw.Kalman(gate=50), "metropolis"), (dw.Particle(60, seed=0), "particle")],
)
def test_every_sampler_gives_the_same_exact_posterior(method, name):
    model = dw.Model(step=lambda x, c=0.5: c + 0 * x, dim=1, noise=dw.Independent(0.5), obs_noise=dw.Independent(0.5))
    options = {"prior": 0, "t0": -1, "free": {"c": dw.Gaussian(0, 0.25)}, "draws": 700, "seed": 0}
    chains = dw.sample(model, range(12), Y, method=method, **options)
    assert chains.method == name
    assert_follows(chains, "c", stats.norm(Y.sum() / 16, 0.25))


def test_counts_that_a_gaussian_filter_gets_wrong_have_the_exact_posterior():
    counts = np.random.default_rng(2).poisson(np.exp(np.random.default_rng(3).normal(size=15)))
    options = {"dim": 1, "noise": dw.Independent(1.0), "observe": lambda x: stats.poisson(np.exp(x))}
    model = dw.Model(step=lambda x, c=0.5: c + 0 * x, **options)
    chains = dw.sample(model, range(15), counts, prior=0, t0=-1, free={"c": (-3, 3)}, draws=300, warmup=100, seed=0)
    grid, (nodes, weights) = np.linspace(-3, 3, 601), np.polynomial.hermite_e.hermegauss(80)
    masses = (stats.poisson.pmf(counts[:, None, None], np.exp(grid[:, None] + nodes)) @ weights).prod(axis=0)
    assert_follows(chains, "c", lambda x: np.interp(x, grid + 0.005, masses.cumsum() / masses.sum()))


def test_a_curved_posterior_goes_to_nuts():
    model = dw.Model(dim=1, observe=lambda x, a=0.5, b=0.5: x + b - a * a, obs_noise=dw.Independent(1.0))
    free = {"a": stats.norm(), "b": stats.norm(2, 3)}
    chains = dw.sample(model, range(12), Y, prior=0, free=free, seed=0, acceptance=0.95, draws=2000)
    grid = np.linspace(-5, 5, 2001)
    masses = stats.norm.pdf(grid) * stats.norm.pdf(Y.mean() + grid**2, 2, (9 + 1 / 12) ** 0.5)
    assert chains.method == "nuts"
    assert_follows(chains, "a", lambda x: np.interp(x, grid, masses.cumsum() / masses.sum()))


def calibration_ranks(count, sampler):
    """Of the truth among thinned draws, for data sets from the priors (Talts and others, 2018)."""
    model = dw.Model(
        lambda x, a=1.0: -a * x, dim=1, noise=dw.White(lambda q=1.0: q), obs_noise=dw.Independent(lambda r=0.3: r)
    )
    free, times, ranks = (
        {"a": stats.lognorm(0.5), "q": stats.gamma(4, scale=0.25), "r": stats.uniform(0.1, 0.5)},
        np.arange(30) / 2,
        [],
    )
    for seed in range(count):
        truth = {name: law.rvs(random_state=3 * seed + k) for k, (name, law) in enumerate(free.items())}
        y = dw.simulate(model, "stationary", times, params=truth, dt=0.01, method="srk", seed=seed).y[0]
        chains = dw.sample(
            model, times, y, prior="stationary", free=free, draws=195, chains=2, seed=seed, sampler=sampler
        )
        ranks.append([(chains.draws[name].ravel()[::10] < truth[name]).sum() for name in free])
    return np.array(ranks)


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize("sampler", [None, "nuts"])
def test_it_passes_simulation_based_calibration(sampler):
    for ranks in calibration_ranks(120, sampler).T:
        assert stats.chisquare(np.bincount(ranks // 5, minlength=8)).pvalue > 2e-4


def test_a_forecast_holds_the_uncertainty_of_the_parameters():
    chains = dw.sample(CONSTANT, range(12), Y, prior=lambda m=0.0: m, free={"m": stats.norm(0, 0.5)}, seed=0)
    forecast, mean = chains.forecast([20, 30]), (Y - 0.5).sum() / 16
    np.testing.assert_allclose(forecast.mean, mean, atol=0.07)
    np.testing.assert_allclose(forecast.std, 0.25, rtol=0.2)
    np.testing.assert_allclose(forecast.predicted_cov[:, 0], 1 + forecast.std**2)
    np.testing.assert_allclose(forecast.quantile([0.16, 0.84])[:, 0, 0], [mean - 0.25, mean + 0.25], atol=0.11)
    paths = forecast.sample(50, seed=0)
    assert paths.shape == (50, 2, 1) and (paths[:, 0] == paths[:, 1]).all()


def test_a_seed_repeats_and_the_result_travels():
    options = {"prior": 0, "free": {"c": (-5, 5), "r": stats.expon()}, "draws": 300, "seed": 3}
    chains, again = (dw.sample(CONSTANT, range(12), Y, threads=threads, **options) for threads in (1, 2))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(chains)).values, again.values)
    assert f"{chains.draws['c'].mean():.5g}" in chains.summary()
    np.testing.assert_array_equal(chains.to_pandas()["values"]["r"], chains.draws["r"].ravel())
    arviz, tree = pytest.importorskip("arviz"), chains.to_arviz()
    assert float(arviz.ess(tree)["r"]) == pytest.approx(chains.ess["r"], rel=0.05)
    assert float(arviz.rhat(tree)["r"]) == pytest.approx(chains.r_hat["r"], abs=1e-3)


def test_the_diagnostics_see_correlation_and_disagreement():
    draws = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 20_000, 1)), axis=1)
    r_hat, size = diagnostics(draws)
    assert r_hat < 1.01 and size == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)
    assert diagnostics(draws * np.array([1, 1, 1, 4])[:, None, None])[0] > 1.1


def test_two_modes_are_reported():
    model = dw.Model(dim=1, observe=lambda x, c=0.5: x + c * c, obs_noise=dw.Independent(0.01))
    with pytest.warns(dw.AccuracyWarning, match="disagree on c"):
        dw.sample(model, range(12), 1 + 0.1 * (Y - 1), prior=0, free={"c": stats.norm(0, 1)}, seed=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": ["c"]}, "'c' has none"),
        ({"free": {"c": (0, None)}}, "proper prior"),
        ({"free": {"c": stats.poisson(2)}}, "continuous law"),
        ({"free": {"c": stats.norm}}, "not frozen"),
        ({"free": {"c": stats.norm(0, -1)}}, "invalid arguments"),
        ({"free": {"r": stats.uniform(-2, 1)}}, "no valid value"),
        ({"free": {"c": (0, 1)}, "acceptance": 80}, "between 0 and 1"),
    ],
)
def test_bad_priors_and_settings_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dw.sample(CONSTANT, range(12), Y, prior=0, **options)
