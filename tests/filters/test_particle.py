import functools

import numpy as np
import pytest
from scipy import special, stats

import driftwell as dw
import twins

UNIT = dw.Gaussian(0, 1)
WALK = dw.Model(dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0))


def hidden_markov(x, prior, transition, likelihoods):
    """The exact filter and smoother on a fine grid: means, and the log-likelihood."""
    beliefs, evidence = [], 0
    for k, likelihood in enumerate(likelihoods):
        joint = (beliefs[-1] @ transition if k else prior / prior.sum()) * likelihood
        evidence += np.log(joint.sum())
        beliefs.append(joint / joint.sum())
    smoothed = [beliefs[-1]]
    for belief in beliefs[-2::-1]:
        smoothed.append(belief * (transition @ (smoothed[-1] / (belief @ transition + 1e-300))))
    return np.array(beliefs) @ x, np.array(smoothed[::-1]) @ x, evidence


@pytest.mark.parametrize(
    ("log_likelihood", "draw"),
    [
        (
            lambda x, y: -(x + y**2 * np.exp(-x) + np.log(2 * np.pi)) / 2,
            lambda rng, x: np.exp(x / 2) * rng.normal(size=len(x)),
        ),
        (lambda x, y: y * x - np.exp(x) - special.gammaln(y + 1), lambda rng, x: rng.poisson(np.exp(x))),
    ],
)
def test_it_agrees_with_an_exact_nonlinear_filter_and_smoother(log_likelihood, draw):
    x, decay, rng = np.linspace(-7, 7, 701), np.exp(-0.1), np.random.default_rng(0)
    y = draw(rng, np.sin(np.arange(150) / 8))
    transition = stats.norm.pdf(x, decay * x[:, None], np.sqrt(1 - decay**2)) * 0.02
    filtered, smoothed, evidence = hidden_markov(
        x, stats.norm.pdf(x), transition, np.exp(log_likelihood(x, y[:, None]))
    )
    model = dw.Model(lambda x: -0.1 * x, dim=1, noise=dw.White(0.2), log_likelihood=log_likelihood)
    for run, expected, tol in ((dw.filter, filtered, 0.01), (dw.smooth, smoothed, 0.02)):
        result = run(model, np.arange(150), y, prior=UNIT, method=dw.Particle(20_000, seed=0))
        assert np.sqrt(np.mean((result.mean[:, 0] - expected) ** 2)) < tol
        assert result.log_likelihood == pytest.approx(evidence, abs=0.3)
        assert result.innovations is None


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
def test_it_reaches_dappers_score_on_lorenz63_with_no_model_noise():
    assert np.median(twins.scores(63, dw.Particle(800, seed=0))) == pytest.approx(0.28, rel=0.1)


def test_a_constant_is_learned_with_no_model_noise():
    y = np.random.default_rng(0).normal(3, 1, 2000)
    model = dw.Model(dim=1, obs_noise=dw.Independent(1.0))
    result = dw.filter(model, np.arange(2000), y, prior=dw.Gaussian(0, 1e4), method=dw.Particle(2000, seed=0))
    assert result.mean[-1, 0] == pytest.approx(y.mean(), abs=0.3 / np.sqrt(2000))
    assert result.std[-1, 0] == pytest.approx(2000**-0.5, rel=0.12)


def test_a_sharp_observation_under_a_vague_prior_gets_a_proposal_that_looks_at_it():
    result = dw.filter(WALK, [0], [7e4], prior=dw.Gaussian(0, 1e10), method=dw.Particle(5000, seed=0))
    assert (result.mean[0, 0], result.std[0, 0]) == pytest.approx((7e4, 1), abs=0.06)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(7e4, 0, 1e5), abs=0.2)
    assert result.effective_size[0] > 1000


def test_collapsed_weights_are_reported():
    with pytest.warns(dw.AccuracyWarning, match="collapsed"):
        dw.filter(WALK, [0], [100], prior=UNIT, method=dw.Particle(1000, seed=0))
    with pytest.warns(dw.AccuracyWarning, match="collapsed"):
        dw.OnlineFilter(WALK, prior=UNIT, t0=0, method=dw.Particle(1000, seed=0)).update(0, 100.0)


def test_an_impossible_observation_is_an_error_that_a_stream_survives():
    model = dw.Model(dim=1, log_likelihood=lambda x, y: np.where(abs(x - y) < 1, 0, -np.inf))
    online = dw.OnlineFilter(model, prior=UNIT, t0=0, method=dw.Particle(50_000, seed=0))
    online.update(0, np.nan)
    with pytest.raises(dw.NumericalError, match="no particle"):
        online.update(1, 50.0)
    assert online.update(2, 1.0).mean == pytest.approx(stats.truncnorm.mean(0, 2), abs=0.015)


def test_a_likelihood_handles_its_own_missing_entries():
    def run(log_likelihood):
        return dw.filter(
            dw.Model(dim=1, log_likelihood=log_likelihood),
            [0],
            [[2, np.nan]],
            prior=UNIT,
            method=dw.Particle(50_000, seed=0),
        )

    assert run(lambda x, y: np.where(np.isnan(y), 0, -((y - x) ** 2) / 2).sum()).mean == pytest.approx(1, abs=0.02)
    with pytest.raises(dw.NumericalError, match="partly missing"):
        run(lambda x, y: -((y - x) ** 2).sum() / 2)


def test_the_simulations_seed_does_not_replay_the_truth():
    run = dw.simulate(WALK, UNIT, [0, 1], paths=2, dt=1, seed=0)
    result = dw.filter(WALK, [0, 1], [np.nan] * 2, prior=UNIT, dt=1, method=dw.Particle(2, seed=0))
    assert np.abs(result.mean - run.mean).min() > 1e-3


def test_lost_particles_are_dropped_with_a_warning():
    model = dw.Model(lambda x: x**2, dim=1, obs_noise=dw.Independent(1.0))
    with pytest.warns(dw.AccuracyWarning, match="dropped"):
        result = dw.filter(model, [0, 1], [np.nan] * 2, prior=dw.Samples([-1, -1, 2]), method=dw.Particle(30, seed=0))
    assert result.mean[1, 0] == pytest.approx(-0.5, abs=1e-4)


def many_likelihoods(model, times, y, size, seeds=1500):
    run = functools.partial(dw.filter, model, times, y, prior=UNIT, threads=1)
    return np.array([run(method=dw.Particle(size, seed=seed)).log_likelihood for seed in range(seeds)])


@pytest.mark.any_isa
@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(
    ("observe", "error", "options"),
    [
        (lambda x: x, 0.1, {"noise": dw.White(1.0)}),
        (lambda x: x, 2, {"noise": dw.White(1.0)}),
        (lambda x: x**2, 0.1, {"noise": dw.White(1.0)}),
        (np.tanh, 0.02, {"step": lambda x: x, "noise": dw.Independent(1.0)}),
    ],
)
def test_the_likelihood_is_unbiased(observe, error, options):
    x, y = np.linspace(-8, 8, 3201), observe(np.array([0.5, 1.2, 0.7, -0.4, -1]))
    likelihoods = stats.norm.pdf(y[:, None], observe(x), error)
    evidence = hidden_markov(x, stats.norm.pdf(x), stats.norm.pdf(x, x[:, None]) * 0.005, likelihoods)[2]
    model = dw.Model(dim=1, observe=lambda x: observe(x), obs_noise=dw.Independent(error**2), **options)
    ratios = np.exp(many_likelihoods(model, range(5), y, 60) - evidence)
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))
    assert stats.sem(ratios) < 0.04


@pytest.mark.parametrize("error", [1e-2, 1e-6])
def test_sharp_rows_keep_many_particles_however_sharp(error):
    model = dw.Model(
        lambda x: [x[1] - x[0], -x[1]],
        dim=2,
        noise=dw.White(1.0),
        observe=lambda x: x[0],
        obs_noise=dw.Independent(error**2),
    )
    times, y = 0.5 * np.arange(20), np.sin(np.arange(20) / 3)
    exact, found = (dw.filter(model, times, y, prior=UNIT, method=m) for m in (None, dw.Particle(10_000, seed=0)))
    assert found.effective_size.min() > 1000
    assert np.abs((found.mean - exact.mean) / exact.std).max() < 0.15
    assert found.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.5)


def test_a_state_that_is_hardly_observed_is_not_inflated():
    noise, y = dw.White([1, 2e-3]), np.sin(np.arange(100))
    model = dw.Model(
        lambda x: [-x[0] - 0.1 * x[0] ** 3, -0.001 * x[1]],
        dim=2,
        noise=noise,
        observe=lambda x: x[0],
        obs_noise=dw.Independent(0.05),
    )
    assert dw.filter(model, range(100), y, prior=UNIT, method=dw.Particle(10_000, seed=0)).std[-1, 1] == pytest.approx(
        1, abs=0.35
    )


@pytest.mark.any_isa
def test_rejuvenation_keeps_the_peaks_and_the_moments_of_a_model_with_no_noise():
    """The sign of the first state and all of the second are never seen."""
    model = dw.Model(dim=2, observe=lambda x: x[0] ** 2, obs_noise=dw.Independent(1.0))
    y, x = np.random.default_rng(0).normal(4, 1, 1000), np.linspace(-3, 3, 6001)
    weights = special.softmax(-((x - 0.2) ** 2) / 8 - 500 * (x * x - y.mean()) ** 2)
    post = dw.filter(model, range(1000), y, prior=dw.Gaussian([0.2, 0], [4, 1]), method=dw.Particle(20_000, seed=0))
    levels = [0.05, 0.3, 0.7, 0.95]
    np.testing.assert_allclose(post.quantile(levels)[:, -1, 0], np.interp(levels, weights.cumsum(), x), atol=0.004)
    assert (post.mean[-1, 1], post.std[-1, 1]) == pytest.approx((0, 1), abs=0.1)


def test_it_jitters_only_if_asked_or_if_there_is_no_noise():
    def distinct(noise, jitter):
        model = dw.Model(dim=2, noise=noise, observe=lambda x: x[0] + x[1], obs_noise=dw.Independent(0.3))
        post = dw.filter(model, range(500), np.ones(500), prior=UNIT, method=dw.Particle(1000, 0, jitter))
        return len(np.unique(post.as_start().array[:, 1]))

    assert max(distinct(None, 0), distinct(dw.White([1, 0]), None)) < min(
        distinct(None, None), distinct(dw.White([1, 0]), 0.2)
    )


def test_the_smoother_keeps_its_accuracy_at_the_start_of_a_long_series():
    model = dw.Model(
        lambda x: [x[1], -x[0] - 0.3 * x[1]],
        dim=2,
        noise=dw.White([0, 1]),
        observe=lambda x: x[0],
        obs_noise=dw.Independent(0.3),
    )
    times = 0.5 * np.arange(1000)
    y = dw.simulate(model, UNIT, times, seed=0).y[0]
    exact, found = (dw.smooth(model, times, y, prior=UNIT, method=m) for m in (None, dw.Particle(3000, seed=0)))
    for miss in (found.mean - exact.mean, found.std - exact.std):
        assert np.sqrt(np.mean((miss / exact.std)[:200] ** 2)) < 0.1
