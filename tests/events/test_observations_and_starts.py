"""Outputs that follow SciPy's distributions, and starts that hang on the model."""

import numpy as np
import pytest
import scipy
from scipy import integrate, stats

import driftwell as dw

LAWS = {
    "norm": lambda x: stats.norm(x, 0.5 * x),
    "t": lambda x: stats.t(5, loc=x, scale=2),
    "laplace": lambda x: scipy.stats.laplace(x, 0.3),
    "lognorm": lambda x: stats.lognorm(0.4, scale=x),
    "gamma": lambda x: stats.gamma(a=3, scale=x),
    "beta": lambda x: stats.beta(x, 2),
    "poisson": lambda x: stats.poisson(4 * x),
    "nbinom": lambda x: stats.nbinom(3, 1 / (1 + x)),
    "binom": lambda x: stats.binom(20, x / 3),
    "bernoulli": lambda x: stats.bernoulli(x / 3),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_law_gives_rows_their_likelihood_and_their_prediction(name):
    model, law = dw.Model(dim=1, observe=LAWS[name]), LAWS[name](1.7)
    y = dw.simulate(model, 1.7, [0], paths=50_000, seed=0).y[:, 0, 0]
    edges = law.ppf([0.01, 0.2, 0.5, 0.8, 0.99])
    np.testing.assert_allclose((y[:, None] <= edges).mean(axis=0), law.cdf(edges), atol=0.009)
    post = dw.filter(model, [0, 1, 2], [y[0], np.nan, y[1]], prior=1.7)
    log_density = law.logpmf if hasattr(law.dist, "logpmf") else law.logpdf
    np.testing.assert_allclose(post.log_density, [log_density(y[0]), 0, log_density(y[1])], atol=1e-9)
    np.testing.assert_allclose(post.predicted, law.mean())
    np.testing.assert_allclose(post.innovation_var, law.var())


@pytest.mark.parametrize("method", [None, dw.GridFilter(dw.Grid(-6, 6, 300))], ids=repr)
def test_a_list_of_laws_skips_missing_entries_one_by_one(method):
    model = dw.Model(dim=1, observe=lambda x: [stats.poisson(np.exp(x) * [1, 2]), stats.laplace(x[0])])

    def moment(k):
        return integrate.quad(
            lambda x: x**k * stats.norm.pdf(x) * stats.poisson.pmf(3, 2 * np.exp(x)) * stats.laplace.pdf(0.2, x), -9, 9
        )[0]

    post = dw.filter(model, [0], [[np.nan, 3, 0.2]], prior=dw.Gaussian(0, 1), method=method)
    assert (post.log_likelihood, post.mean[0, 0]) == pytest.approx((np.log(moment(0)), moment(1) / moment(0)), abs=0.04)
    np.testing.assert_allclose(post.predicted[0], [np.exp(0.5), 2 * np.exp(0.5), 0], atol=0.15)
    with pytest.raises(ValueError, match="Kalman needs normal errors, but observe gives laplace"):
        dw.filter(model, [0], [[1, 3, 0.2]], prior=0, method=dw.Kalman())


def test_residuals_of_counts_can_be_plotted():
    import matplotlib.pyplot as plt

    model, times = dw.models.ricker(log_r=1.5), np.arange(200)
    post = dw.filter(model, times, dw.simulate(model, 1, times, seed=0).y[0], prior=1)
    assert np.std(post.innovations / np.sqrt(post.innovation_var)) == pytest.approx(1, abs=0.2)
    assert np.size(post.plot("innovations")) > 0
    plt.close("all")


def test_a_normal_law_with_a_fixed_scale_stays_exact():
    walk = {"dim": 1, "noise": dw.White(1.0)}
    by_law, plain = (
        dw.Model(observe=lambda x, s=2.0: stats.norm(x, s), **walk),
        dw.Model(obs_noise=dw.Independent(9.0), **walk),
    )
    found = dw.filter(by_law, [0, 1], [1, 2], prior=0, params={"s": 3.0})
    assert found.log_likelihood == pytest.approx(dw.filter(plain, [0, 1], [1, 2], prior=0).log_likelihood, abs=1e-12)


def test_errors_may_depend_on_the_state():
    model = dw.Model(dim=2, obs_noise=dw.Independent(lambda x, share=0.1: (share * x) ** 2))
    np.testing.assert_allclose(
        dw.simulate(model, [1, 50], [0], paths=40_000, seed=0).y[:, 0].std(axis=0), [0.1, 5], rtol=0.02
    )
    for method in (None, dw.EnsembleKalman(5, seed=0), dw.Particle(5, seed=0)):
        post = dw.filter(model, [0], [[1.1, 40]], prior=[1, 50], method=method, params={"share": 0.2})
        assert post.log_likelihood == pytest.approx(stats.norm([1, 50], [0.2, 10]).logpdf([1.1, 40]).sum())


DECAY = dw.Model(lambda x, rate=1.0: -rate * x, dim=1, obs_noise=dw.Independent(1e-2))


def test_a_start_takes_parameters_of_its_own_and_of_the_model():
    run = dw.simulate(DECAY, lambda rate, dose=2.0: dose * rate, [0, 1], sweep={"rate": [1, 3]}, params={"dose": 5.0})
    np.testing.assert_allclose(run.x[:, 0, :, 0], [[5, 5 / np.e], [15, 15 * np.exp(-3)]], rtol=1e-7)
    spread = dw.simulate(DECAY, dw.Gaussian(1, lambda v=4.0: v), [0], paths=40_000, seed=0)
    assert (spread.mean[0, 0], spread.std[0, 0]) == pytest.approx((1, 2), abs=0.04)


def test_a_start_may_draw():
    def start(rng, mean=7.0):
        return rng.poisson(mean)

    x = dw.simulate(DECAY, start, [0], paths=40_000, seed=0).x[:, 0, 0]
    assert (x.mean(), x.var()) == pytest.approx((7, 7), rel=0.03)
    np.testing.assert_array_equal(dw.simulate(DECAY, start, [0], paths=5, seed=0).x[:, 0, 0], x[:5])
    post = dw.filter(DECAY, [0], [6.0], prior=start)
    assert post.log_likelihood == pytest.approx(stats.poisson(7).logpmf(6) + stats.norm(0, 0.1).logpdf(0), abs=0.1)


def test_a_parameter_of_the_prior_alone_is_fitted():
    times, y = np.arange(4.0), np.array([3.1, 1.0, 0.5, 0.1])
    found = dw.fit(DECAY, times, y, prior=lambda first=1.0: first, free="first")
    shape = np.exp(-times)
    assert found.params["first"] == pytest.approx(shape @ y / (shape @ shape), abs=1e-4)
    assert found.std["first"] == pytest.approx(0.1 / np.linalg.norm(shape), rel=1e-2)
    again = dw.filter(found.model, times, y, prior=lambda first=1.0: first)
    assert again.log_likelihood == pytest.approx(found.log_likelihood)


def test_a_stationary_start_follows_the_parameters():
    model = dw.models.ornstein_uhlenbeck(mean=3, obs_noise=dw.Independent(1.0))
    for rate in (0.5, 8.0):
        post = dw.filter(model, [0], [np.nan], prior="stationary", params={"rate": rate})
        assert (post.mean[0, 0], post.std[0, 0]) == pytest.approx((3, (2 * rate) ** -0.5))


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("model", "mean", "variance"),
    [
        (dw.models.double_well(sigma=1), 0, 0.8935),  # by quadrature of exp(x^2 - x^4 / 2)
        (dw.reactions([[1], [-1]], lambda x: [30, 0.01 * x[0]]), 3000, 3000),
        (dw.Model(lambda x: -x, dim=1, events=[dw.Event(lambda x: x + 1, rate=4)]), 4, 2),
        (dw.Model(step=lambda x, rng: rng.binomial(x, 0.7) + rng.poisson(3), dim=1), 10, 10),
        (dw.Model(lambda x: 2 - 2 * x, dim=1, events=[dw.Event(lambda x: x + 1, rate=lambda x: x[0])]), 2, 1),
    ],
    ids=["double well", "immigration", "shot noise", "thinning", "Hawkes"],
)
def test_the_stationary_law_of_a_nonlinear_model_is_where_it_settles(model, mean, variance):
    run = dw.simulate(model, "stationary", [0], paths=4000, seed=0)
    assert run.mean[0, 0] == pytest.approx(mean, abs=0.06 * variance**0.5)
    assert run.std[0, 0] ** 2 == pytest.approx(variance, rel=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dw.simulate(dw.Model(dim=1, noise=dw.White(1)), "stationary", [0]), "no stationary law"),
        (lambda: dw.simulate(DECAY, "diffuse", [0]), "only Kalman"),
        (lambda: dw.simulate(DECAY, "steady", [0]), "stationary"),
        (lambda: dw.filter(dw.Model(np.sin, dim=1, obs_noise=dw.Independent(1)), [0], [0], prior="diffuse"), "linear"),
        (lambda: dw.filter(DECAY, [0], [0], prior=lambda rng: rng.normal(), method=dw.Kalman()), "needs Particle"),
        (lambda: dw.Model(dim=1, observe=lambda x: stats.poisson(x), obs_noise=dw.Independent(1)), "Drop obs_noise"),
    ],
)
def test_what_cannot_be_is_refused_with_the_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "method",
    [None, dw.EnsembleKalman(20_000, seed=0), dw.Particle(50_000, seed=0), dw.GridFilter(dw.Grid(-6, 6, 200))],
    ids=repr,
)
def test_a_result_goes_on_as_a_prior(method):
    model, y = dw.models.ornstein_uhlenbeck(obs_noise=dw.Independent(0.5)), [1.0, 0.3, 1.5, -0.2]
    first = dw.filter(model, [0, 1], y[:2], prior=dw.Gaussian(0, 1), method=method)
    second = dw.filter(model, [1.2, 2], y[2:], prior=first, t0=1, method=method)
    whole = dw.filter(model, [0, 1, 1.2, 2], y, prior=dw.Gaussian(0, 1))
    assert second.log_likelihood == pytest.approx(whole.log_density[2:].sum(), abs=0.03 if method else 1e-12)
