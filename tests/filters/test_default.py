"""What the default chooses, and when it changes its mind."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

UNIT, ERRORS = dw.Gaussian(0, 1), dw.Independent(1.0)
DRIFTING = dw.models.wright_fisher(size=100, obs_noise=ERRORS)
SPREAD = (0.09 * -np.expm1(-2)) ** 0.5
"""The moments of Wright and Fisher's diffusion close. This is its deviation 200 generations from 0.1."""


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (dw.Model(dim=1, noise=dw.White(1.0), obs_noise=ERRORS), dw.Kalman),
        (dw.models.double_well(obs_noise=ERRORS), dw.Mixture),
        (dw.Model(dim=1, observe=lambda x: stats.poisson(np.exp(x))), dw.Mixture),
        (dw.Model(dim=1, log_likelihood=lambda x, y: -((x - y) ** 4)), dw.Mixture),
        (dw.Model(step=lambda x, rng: x + rng.poisson(1), dim=1, obs_noise=ERRORS), dw.Particle),
        (dw.Model(lambda x: -1, dim=1, noise=dw.White(1.0), obs_noise=ERRORS, bounds=(0, None)), dw.Particle),
    ],
)
def test_the_result_names_a_method_that_repeats_it(model, kind):
    post = dw.filter(model, [0, 1, 2], [1, 1, 2], prior=UNIT)
    assert type(post.method) is kind
    np.testing.assert_array_equal(
        dw.filter(model, [0, 1, 2], [1, 1, 2], prior=UNIT, method=post.method).mean, post.mean
    )


@pytest.mark.any_isa
def test_particles_take_over_where_mass_piles_on_a_bound():
    online = dw.OnlineFilter(DRIFTING, prior=0.1, t0=0)
    batch = dw.filter(DRIFTING, [0, 200], [np.nan] * 2, prior=0.1)
    for result in (batch, online.forecast([200]), dw.filter(DRIFTING, [0], [np.nan], prior=0.1).forecast([200])):
        assert (result.mean[-1, 0], result.std[-1, 0]) == pytest.approx((0.1, SPREAD), abs=0.015)
        assert isinstance(result.method, dw.Particle)
    assert isinstance(online.method, dw.Mixture), "a forecast leaves the stream as it was"


@pytest.mark.any_isa
def test_a_stream_hands_over_with_its_likelihood_its_inputs_and_its_events(tmp_path):
    events = [dw.Event(lambda x: x / 2, at=[1.5, 3])]
    model = dw.Model(
        lambda x, u: u, dim=1, noise=dw.White(0.2), obs_noise=ERRORS, bounds=(0, None), inputs=["u"], events=events
    )
    times, y, u = np.arange(6.0), [8, 8, 2, 0, 0, 1], [0, -1, -3, -2, 1, 0]
    given = {"prior": dw.Gaussian(8, 1), "t0": 0}
    batch = dw.filter(model, times, y, inputs={"u": u}, method=dw.Particle(100_000, seed=1), **given)
    online, kinds = dw.OnlineFilter(model, **given), []
    for k, t in enumerate(times):
        assert online.update(t, y[k], {"u": u[k]}).mean == pytest.approx(batch.mean[k], abs=0.1 * batch.std[k, 0])
        kinds.append(type(online.method))
        online.save(tmp_path / "state")
        online = dw.OnlineFilter.load(tmp_path / "state", model)
    assert (kinds[1], kinds[-1]) == (dw.Mixture, dw.Particle)
    assert online.log_likelihood == pytest.approx(batch.log_likelihood, abs=0.1)


def test_more_particles_are_taken_where_a_few_would_be_off():
    """Five sharp sensors leave about one particle in a hundred."""
    model = dw.Model(step=lambda x, rng: rng.normal(0 * x), dim=5, obs_noise=dw.Independent(0.2))
    y = np.sin(np.arange(50.0)).reshape(10, 5)
    post = dw.filter(model, range(10), y, prior=UNIT)
    assert post.method.size > 30_000
    assert np.sqrt(np.mean((post.mean - y / 1.2) ** 2)) < 0.05 * (0.2 / 1.2) ** 0.5


def test_it_says_what_it_reached_when_its_particles_run_out():
    model = dw.Model(step=lambda x, rng: rng.normal(0 * x), dim=12, obs_noise=dw.Independent(0.05))
    with pytest.warns(dw.AccuracyWarning, match="1,000,000 particles the estimates are still off by about"):
        dw.filter(model, [1], np.ones((1, 12)), prior=0, t0=0)


def test_a_drift_that_chatters_under_noise_goes_to_particles():
    model = dw.Model(lambda x: -np.sign(x), dim=1, noise=dw.White(0.25), obs_noise=ERRORS)
    post = dw.filter(model, [0, 6], [np.nan] * 2, prior=dw.Gaussian(0, 0.1))
    assert post.std[1, 0] == pytest.approx(stats.laplace.std(scale=0.125), rel=0.08)
    with pytest.raises(dw.NumericalError, match=r"chattered.*Use Particle"):
        dw.filter(model, [0, 6], [np.nan] * 2, prior=dw.Gaussian(0, 0.1), method=dw.Mixture())


def test_a_value_that_the_model_could_not_give_calls_for_no_more_particles():
    model = dw.Model(step=lambda x, rng: rng.normal(x), dim=1, obs_noise=ERRORS)
    with pytest.warns(dw.AccuracyWarning, match="contradict"):
        assert dw.filter(model, range(5), [0, 0, -999, 0, 0], prior=UNIT).method.size == 10_000
