"""Between rows, filters find narrow features, take stiff models implicitly and keep totals."""

import numpy as np
import pytest
from scipy import integrate

import driftwell as dw

CLOUDS = [dw.EnsembleKalman(2000, seed=0), dw.Particle(2000, seed=0)]
every_method = pytest.mark.parametrize("method", [dw.Kalman(), *CLOUDS], ids=repr)
every_cloud = pytest.mark.parametrize("method", CLOUDS, ids=repr)


def predicted(method, drift, prior, times, **parts):
    model = dw.Model(drift, dim=len(prior.mean), obs_noise=dw.Independent(1.0), **parts)
    run = dw.filter(model, times, np.full((len(times), model.dim), np.nan), prior=prior, method=method)
    return run.mean[-1], run.std[-1]


@every_method
def test_robertson_over_intervals_that_explicit_steps_could_not_cross(method):
    def drift(x):
        slow, fast = 1e4 * x[1] * x[2] - 0.04 * x[0], 3e7 * x[1] ** 2
        return [slow, -slow - fast, fast]

    mean, _ = predicted(method, drift, dw.Gaussian([1, 0, 0], [1e-6, 0, 0]), [0, 1e3, 1e6])
    exact = integrate.solve_ivp(lambda t, x: drift(x), (0, 1e6), [1, 0, 0], "Radau", rtol=1e-10, atol=1e-18).y[:, -1]
    np.testing.assert_allclose(mean, exact, rtol=1e-3)


@every_cloud
def test_a_noisy_oscillator_with_a_very_fast_spring(method):
    mean, std = predicted(
        method,
        lambda x: [x[1], -25 * x[2], 1e8 * (x[0] - x[2])],
        dw.Gaussian([1, 0, 0], [0, 0, 1e-2]),
        [0, 5, 10],
        noise=dw.White([0, 0.1, 2e6]),
    )
    position = 0.1 / 25 * (5 - np.sin(100) / 20)
    exact = np.sqrt([position, 0.1 * (5 + np.sin(100) / 20), position + 0.01])
    np.testing.assert_allclose(std, exact, rtol=0.07)
    np.testing.assert_allclose((mean - [np.cos(50), -5 * np.sin(50), np.cos(50)]) / exact, 0, atol=0.15)


@every_cloud
def test_a_fast_state_that_enters_nonlinearly(method):
    prior, noise = dw.Gaussian([1, 0], [0, 1]), dw.White([0, 2e3])
    mean, std = predicted(method, lambda x: [x[1] ** 2 - x[0], -1e3 * x[1]], prior, [0, 1, 3], noise=noise)
    assert mean[0] == pytest.approx(1, abs=0.01) and std[0] == pytest.approx(1e-3**0.5, rel=0.07)


@every_method
@pytest.mark.parametrize("noise", [None, dw.White(1e-3)], ids=repr)
def test_a_bump_halts_the_belief(method, noise):
    mean, std = predicted(
        method, lambda x: 1 - 1.5 * np.exp(-((x - 500) ** 2)), dw.Gaussian([0], 0.01), [0, 1000], noise=noise
    )
    assert mean[0] == pytest.approx(500 - np.log(1.5) ** 0.5, abs=0.005) and std[0] < 0.025


@every_method
@pytest.mark.parametrize("noise", [None, dw.White([1e-8, 0])], ids=repr)
def test_every_point_gets_a_dose_that_it_meets_at_a_time_of_its_own(method, noise):
    def drift(x):
        return [1, 1e4 * np.exp(-((1e4 * (x[0] - 0.37)) ** 2))]

    mean, std = predicted(method, drift, dw.Gaussian([0, 0], [1e-4, 1e-2]), [0, 1], noise=noise)
    assert mean[1] == pytest.approx(np.sqrt(np.pi), abs=0.01) and std[1] == pytest.approx(0.1, rel=0.07)


@every_cloud
def test_bounds_keep_a_total(method):
    changes = np.array([[-1.0, 1], [1, -1]])
    noise = dw.White(diffusion=lambda x: changes * np.sqrt([0.1, 2] * x))
    prior, times = dw.Gaussian([20, 0], 0), np.linspace(0, 1, 41)
    mean, _ = predicted(method, lambda x: changes @ ([0.1, 2] * x), prior, times, noise=noise, bounds=(0, None))
    assert mean.sum() == pytest.approx(20, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_particles_that_drift_into_a_wall_late_in_an_interval_reflect_rightly(seed):
    """A reflected path is the free one, less its least value if that is negative."""
    model = dw.Model(lambda x: -3, dim=1, noise=dw.White(0.2), obs_noise=dw.Independent(1.0), bounds=(0, None))
    rng = np.random.default_rng(0)
    free = 3 - 3 * np.arange(1, 1001) / 1000 + (0.2 / 1000) ** 0.5 * rng.normal(size=(4000, 1000)).cumsum(axis=1)
    post = dw.filter(model, [0, 1], [np.nan] * 2, prior=3, method=dw.Particle(5000, seed=seed))
    assert post.mean[1, 0] == pytest.approx(np.mean(free[:, -1] - free.min(axis=1).clip(None, 0)), abs=0.025)
