"""Each ready model against a closed form, or against its equations written independently."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import driftwell as dw
from driftwell import models


def moments(model, x0, time, dt):
    run = dw.simulate(model, x0, [0, time], paths=40_000, dt=dt, keep="moments", seed=0)
    return run.mean[-1, 0], run.cov[-1, 0, 0]


@pytest.mark.parametrize("name", models.__all__)
def test_each_is_a_plain_model_that_pickles(name):
    model = getattr(models, name)()
    assert type(model) is dw.Model
    assert model.params
    np.testing.assert_equal(dict(pickle.loads(pickle.dumps(model)).params), dict(model.params))


def test_ornstein_uhlenbeck_has_its_exact_moments():
    model = models.ornstein_uhlenbeck(rate=2, mean=3, sigma=0.5, obs_noise=dw.Independent(1.0))
    ahead = dw.OnlineFilter(model, prior=1, t0=0).forecast([0.5])
    assert (ahead.mean.item(), ahead.cov.item()) == pytest.approx((3 - 2 / np.e, (1 - np.e**-2) / 16))


def test_geometric_brownian_motion_is_read_in_itos_sense():
    expected = np.exp(0.1), np.exp(0.2) * np.expm1(0.16)
    mean, variance = moments(models.geometric_brownian_motion(mu=0.1, sigma=0.4), 1, 1, 0.01)
    assert mean == pytest.approx(expected[0], rel=0.01) and variance == pytest.approx(expected[1], rel=0.05)


def test_the_double_well_settles_to_its_gibbs_density():
    x = np.linspace(-4, 4, 2001)
    weights = np.exp(2 * (x**2 - 3 * x**4 / 4) / 0.8**2)
    assert moments(models.double_well(2, 3, 0.8), 0, 6, 0.005)[1] == pytest.approx(np.average(x**2, 0, weights), 0.02)


def test_lotka_volterra_conserves_its_first_integral():
    prey, predator = dw.simulate(models.lotka_volterra(0.5, 0.03, 0.8, 0.02), [30, 4], np.arange(30)).x[0].T
    conserved = 0.02 * prey - 0.8 * np.log(prey) + 0.03 * predator - 0.5 * np.log(predator)
    assert np.ptp(conserved) < 1e-6 and np.ptp(prey) > 20


@pytest.mark.parametrize(
    ("model", "x", "rate"),
    [
        (models.lorenz63(), [1, 2, 3], [10, 23, -6]),
        (models.lorenz63().with_params(rho=30), [1, 2, 3], [10, 25, -6]),
        (models.spm_lorenz(), [1, 2, 3], [18, 38.92, -8]),
        (models.lorenz96(5), [1, 2, 3, 4, 5], [-3, 4, 11, 13, -5]),
        (models.van_der_pol(2), [2, 1], [1, -8]),
        (models.wright_fisher(selection=0.1, gain=0.01, loss=0.02), [0.2], [0.02]),
    ],
)
def test_drifts_match_values_worked_out_on_paper(model, x, rate):
    assert model.drift(x) == pytest.approx(rate)


def test_the_papers_lorenz_is_seen_through_its_sum():
    assert dw.simulate(models.spm_lorenz(), [1, 2, 4], [0]).y.item() == 7


def test_wright_fisher_loses_heterozygosity_at_one_over_its_size():
    mean, variance = moments(models.wright_fisher(size=100), 0.3, 50, 0.05)
    assert (mean, variance) == pytest.approx((0.3, 0.21 * -np.expm1(-0.5)), rel=0.025)


def test_stochastic_volatility_has_normal_returns_given_the_state():
    returns = [0.3, -2.0, 1.1]
    post = dw.filter(models.stochastic_volatility(mean=1, sigma=0), range(3), returns, prior=1, method=dw.Particle(8))
    assert post.log_likelihood == pytest.approx(stats.norm(0, np.exp(0.5)).logpdf(returns).sum())


def test_the_balloon_matches_its_usual_form_without_logarithms():
    def usual(t, state, u):
        s, f, v, q = state
        outflow = v ** (1 / 0.32)
        inflow = f * (1 - 0.66 ** (1 / f)) / 0.34
        return [0.5 * u - 0.65 * s - 0.41 * (f - 1), s, (f - outflow) / 0.98, (inflow - outflow * q / v) / 0.98]

    times = np.arange(0, 25.0)
    pulse = integrate.solve_ivp(usual, (0, 1), [0, 1, 1, 1], args=(1,), rtol=1e-10, atol=1e-12).y[:, -1]
    _, _, v, q = integrate.solve_ivp(usual, (1, 24), pulse, t_eval=times[1:], args=(0,), rtol=1e-10, atol=1e-12).y
    bold = dw.simulate(models.balloon(), 0, times, inputs={"u": times < 1}).y[0, :, 0]
    assert bold[1:] == pytest.approx(2 * (2.38 * (1 - q) + 2 * (1 - q / v) + 0.48 * (1 - v)), abs=1e-6)
    assert 3 <= bold.argmax() <= 5 and bold.min() < -0.05


def test_options_replace_the_defaults():
    hidden = models.balloon(causes={"u": dw.Coloured(0.1, dw.kernels.Gaussian(1.0))})
    assert hidden.inputs == () and list(hidden.causes) == ["u"]
    assert dict(models.ornstein_uhlenbeck(noise=None).params) == {"rate": 1, "mean": 0}
    assert not models.stochastic_volatility(obs_noise=dw.Independent(1.0)).has_likelihood
    assert models.spm_lorenz(log_likelihood=lambda x, y: -((x[0] - y[0]) ** 2)).has_likelihood
