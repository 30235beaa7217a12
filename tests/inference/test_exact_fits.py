"""Fits whose right answer needs more than a Gaussian filter and a parabola."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
NOISE = np.random.default_rng(0).normal(size=100)
CONSTANT = dw.Model(dim=1, observe=lambda x, c=0.5: x + c, obs_noise=dw.Independent(lambda r=1.0: r))


def test_a_whole_covariance_is_the_mean_square_of_the_steps():
    steps = np.random.default_rng(0).normal(size=(300, 3)) @ [[3, -2, 0], [0, 1, 0.01], [0, 0, 0.02]]
    model = dw.Model(dim=3, noise=dw.White(lambda Q: Q), obs_noise=dw.Independent(0.0), params={"Q": np.eye(3)})
    found, cov = dw.fit(model, range(1, 301), steps.cumsum(axis=0), prior=0, t0=0, free=["Q"]), steps.T @ steps / 300
    np.testing.assert_allclose(found.params["Q"], cov, rtol=1e-5)
    np.testing.assert_allclose(found.std["Q"], np.sqrt((cov**2 + np.outer(*[cov.diagonal()] * 2)) / 300), rtol=1e-3)


def test_a_correlation_and_a_chance_keep_to_their_ranges():
    steps = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.999], [-0.999, 1]], 200)
    model = dw.Model(dim=2, noise=dw.White(lambda c=0.0: [[1, c], [c, 1]]), obs_noise=dw.Independent(0.0))
    low, high = dw.fit(model, range(1, 201), steps.cumsum(axis=0), prior=0, t0=0, free=["c"]).interval(0.999)["c"]
    assert -1 < low < -0.999 < high < -0.998
    coin = dw.Model(dim=1, observe=lambda x, p=0.5: stats.binom(10, p))
    found = dw.fit(coin, range(4), [10, 10, 9, 10], prior=0, free=["p"])
    assert found.params["p"] == pytest.approx(39 / 40) and found.interval(0.999)["p"][1] < 1


def test_a_scipy_prior_gives_the_conjugate_mode_and_evidence():
    found = dw.fit(CONSTANT, range(8), NOISE[:8] + 0.5, prior=0, free={"r": stats.invgamma(3, scale=2)})
    assert found.params["r"] == pytest.approx((2 + NOISE[:8] @ NOISE[:8] / 2) / 8, rel=1e-5)
    assert found.log_evidence == pytest.approx(
        stats.multivariate_t.logpdf(NOISE[:8], None, 2 / 3 * np.eye(8), 6), abs=0.01
    )


@pytest.mark.filterwarnings("ignore:The best c lies on a bound")
@pytest.mark.parametrize("mean", [-0.2, 0.02, 0.25])
def test_intervals_and_evidence_are_right_near_a_bound(mean):
    y = NOISE - NOISE.mean() + mean
    found = dw.fit(CONSTANT, range(100), y, prior=0, free={"c": (0, 1)})
    reach = np.hypot(min(mean, 0), 0.164485)
    assert found.interval(0.9)["c"] == pytest.approx((max(mean - reach, 0), mean + reach), abs=1e-3)
    heights = stats.norm.logpdf(y, np.linspace(0, 1, 10_001)[:, None]).sum(axis=1)
    assert found.log_evidence == pytest.approx(np.log(np.exp(heights).mean()), abs=0.01)


def test_a_profile_fits_the_others_again_also_after_a_pickle():
    found = pickle.loads(pickle.dumps(dw.fit(CONSTANT, range(100), NOISE, prior=0, free=["c", "r"])))
    profile = found.profile("c", [-1, 0, 0.3])
    variances = ((NOISE - profile.values[:, None]) ** 2).mean(axis=1)
    np.testing.assert_allclose(profile.log_likelihood, -50 * (1 + np.log(2 * np.pi * variances)), atol=1e-5)
    assert found.profile("r").log_likelihood.max() == pytest.approx(found.log_likelihood, abs=0.05)


def test_more_starts_find_a_higher_peak():
    times = np.arange(100) / 5
    model = dw.Model(dim=1, observe=lambda x, t, w=0.3: x + np.sin(w * t), obs_noise=dw.Independent(1.0))
    options = {"prior": 0, "free": {"w": (0.1, 3)}}
    y = np.sin(2.2 * times) + 0.7 * NOISE
    assert dw.fit(model, times, y, **options).params["w"] < 1
    assert dw.fit(model, times, y, starts=20, **options).params["w"] == pytest.approx(2.2, abs=0.03)


def test_a_start_on_a_plateau_finds_the_rate():
    y = np.full(500, 1500.0)
    for k, kick in enumerate(np.random.default_rng(0).normal(size=499)):
        y[k + 1] = 1500 + 0.9 * (y[k] - 1500) + 30 * kick
    model = dw.models.ornstein_uhlenbeck(obs_noise=dw.Independent(0.0))
    for seconds in (0.01, 60, 86_400):
        found = dw.fit(model, seconds * np.arange(500), y, prior=dw.Gaussian(0, 1e8), free=["rate", "mean", "sigma"])
        assert found.params["rate"] * seconds == pytest.approx(-np.log(np.polyfit(y[:-1], y[1:], 1)[0]), rel=1e-4)


def test_a_gaussian_kernels_width_is_that_of_the_dense_likelihood():
    times = np.arange(200) * 0.4
    cov = lambda width: np.exp(-((times - times[:, None]) ** 2) / (4 * width**2)) + 1e-8 * np.eye(200)  # noqa: E731
    y = np.linalg.cholesky(cov(1)) @ np.random.default_rng(0).normal(size=200)

    def cost(width):
        root = np.linalg.cholesky(cov(width))
        return np.log(root.diagonal()).sum() + (np.linalg.solve(root, y) ** 2).sum() / 2

    cause = dw.Coloured(1.0, dw.kernels.Gaussian(lambda w=1.0: w))
    model = dw.Model(dim=1, observe=lambda x, u: x + u, causes={"u": cause}, obs_noise=dw.Independent(1e-8))
    found = dw.fit(model, times, y, prior=0, free=["w"])
    assert found.params["w"] == pytest.approx(
        optimize.minimize_scalar(cost, bounds=(0.8, 1.2)).x, abs=0.2 * found.std["w"]
    )


def test_stochastic_volatility_has_the_maximum_of_a_fine_grid():
    model = dw.Model(
        step=lambda x, mu=0.0, phi=0.8: mu + phi * (x - mu),
        dim=1,
        noise=dw.Independent(lambda s=0.5: s * s),
        observe=lambda x: stats.norm(0, np.exp(x / 2)),
    )
    y = dw.simulate(model, -1, range(600), params={"mu": -1, "phi": 0.93, "s": 0.35}, seed=1).y[0]
    grid = np.linspace(-7, 5, 151)

    def cost(theta):
        moves = stats.norm.pdf(grid[:, None], theta[0] + theta[1] * (grid - theta[0]), theta[2]) * 0.08
        masses, total = stats.norm.pdf(grid, -1) * 0.08, 0
        for weights in stats.norm.pdf(y, 0, np.exp(grid / 2)):
            total -= np.log(mass := masses @ weights)
            masses = moves @ (masses * weights) / mass
        return total

    found = dw.fit(model, range(600), y, prior=dw.Gaussian(-1, 1), free=["mu", "phi", "s"])
    best = optimize.minimize(cost, found.estimate, method="Nelder-Mead", options={"fatol": 1e-3, "xatol": 1e-3})
    assert (abs(found.estimate - best.x) < 0.25 * found.error).all()
    assert found.log_likelihood == pytest.approx(-best.fun, abs=0.3)


def test_iterated_filtering_finds_an_epidemics_maximum_from_far_off():
    """A chain-binomial epidemic among 60 people, whose exact likelihood sums over the hidden counts."""

    def step(x, rng, beta=0.9):
        infected = rng.binomial(x[0], -np.expm1(-beta * (x[1] + 1) / 60))
        return [x[0] - infected, infected]

    model = dw.Model(step=step, dim=2, observe=lambda x, rho=0.05: stats.poisson(rho * x[1] + 0.1))
    y = np.array([1, 3, 6, 9, 10, 4, 2, 0, 1, 0])
    left, new = np.meshgrid(np.arange(61), np.arange(61), indexing="ij")

    def cost(logs):
        beta, rho = np.exp(logs)
        masses, total = 1.0 * ((left == 60) & (new == 0)), 0
        moves = stats.binom.pmf(new[0], left[..., None], -np.expm1(-beta * (new[..., None] + 1) / 60))
        for count in y:
            drawn, masses = np.einsum("si,sij->sj", masses, moves), np.zeros((61, 61))
            masses[(left - new)[left >= new], new[left >= new]] = drawn[left >= new]
            masses *= stats.poisson.pmf(count, rho * new + 0.1)
            total -= np.log(masses.sum())
            masses /= masses.sum()
        return total

    found = dw.fit(model, range(1, 11), y, prior=[60, 0], t0=0, free={"beta": (0, None), "rho": (0, None)})
    best = optimize.minimize(cost, np.log([2, 0.5]))
    assert found.converged and cost(np.log(found.estimate)) < best.fun + 0.15
    assert found.log_likelihood == pytest.approx(-best.fun, abs=0.3)
    np.testing.assert_allclose(found.error / found.estimate, best.hess_inv.diagonal() ** 0.5, rtol=0.3)


def test_a_trial_value_that_is_stiff_does_not_stall_the_search():
    model = dw.Model(lambda x, tau=1.0: -(x + x**3) / tau, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0))
    with pytest.warns(dw.AccuracyWarning, match="tau lies on a bound"):
        found = dw.fit(model, range(30), 0.8 * NOISE[:30], prior=0, free=["tau"])
    assert found.log_likelihood == pytest.approx(stats.norm.logpdf(0.8 * NOISE[:30]).sum(), abs=0.2)


def test_a_fit_that_failed_never_wins():
    good = dw.fit(CONSTANT, range(100), NOISE, prior=0, free=["c"])
    failed = replace(dw.fit(CONSTANT, range(100), NOISE, prior=0, free={"c": (0, 0.5)}), converged=False)
    assert failed.log_evidence > good.log_evidence
    with pytest.warns(dw.AccuracyWarning, match="'failed' did not converge"):
        comparison = dw.compare({"failed": failed, "good": good})
    assert comparison.best == "good" and comparison.probability.tolist() == [1, 0]
    with pytest.raises(ValueError, match="none can win"):
        dw.compare({"failed": failed})
