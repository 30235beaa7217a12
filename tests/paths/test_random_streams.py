"""The normal generator, and what a path depends on."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

WALK = dw.Model(dim=3, noise=dw.White(1.0), obs_noise=dw.Independent(1.0))
DENSE = np.random.default_rng(0).normal(size=(13, 13)) / 4
MODELS = {
    "walk": WALK,
    "pendulum": dw.Model(lambda x, t: [x[1], -np.sin(3 * x[0]) + np.cos(t)], dim=2, noise=dw.White([0, 9.0])),
    "dense": dw.Model(lambda x: DENSE @ np.tanh(x), dim=13, noise=dw.White(DENSE @ DENSE.T)),
    "root": dw.Model(lambda x: 1 - x, dim=1, noise=dw.White(diffusion=lambda x: 2 * np.sqrt(x)), bounds=(0, None)),
}


def draws(paths, steps, seed=0):
    model = dw.Model(dim=3, noise=dw.White(1.0))
    return np.diff(dw.simulate(model, 0, np.arange(steps + 1), paths=paths, dt=1, seed=seed).x, axis=1)


def test_draws_have_normal_moments_and_distribution():
    z = draws(1000, 1000).ravel()
    square = z * z
    found = [z.mean(), square.mean(), (square * z).mean(), (square**2).mean(), (square**2 * square).mean()]
    errors = np.sqrt(np.array([1, 2, 15, 96, 10170]) / z.size)
    assert (np.abs(np.array(found) - [0, 1, 0, 3, 15]) < 4 * errors).all()
    assert stats.kstest(z[:500_000], "norm").pvalue > 1e-3


def test_tails_past_five_sigma_are_right():
    model, counts = dw.Model(dim=1, noise=dw.White(1.0)), np.zeros(4)
    for seed in range(25):
        z = np.diff(dw.simulate(model, 0, np.arange(1001), paths=4000, dt=1, seed=seed).x[..., 0]).ravel()
        far = z[np.abs(z) > 4]
        counts += (far > 4).sum(), (far < -4).sum(), (far > 5).sum(), (far < -5).sum()
    expected = 1e8 * stats.norm.sf([4, 4, 5, 5])
    assert (np.abs(counts - expected) < 3.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("power", [1, 2])
def test_paths_steps_and_components_are_uncorrelated(power):
    z = stats.zscore(draws(600, 1100) ** power, axis=None)
    shifts = [(0, lag) for lag in (1, 2, 4, 8, 128)] + [(2, 1)]
    products = [(z * np.roll(z, lag, axis)).mean() for axis, lag in shifts]
    sequence = z.reshape(600, -1)
    products += [(sequence * np.roll(sequence, lag, 1)).mean() for lag in (1, 2, 3, 4, 6, 511, 512, 513, 1024)]
    assert np.abs(products).max() < 4 / np.sqrt(z.size)


def test_different_seeds_and_paths_share_nothing():
    values = np.concatenate([draws(1000, 2, seed)[:, 0].ravel() for seed in (0, 1, 2, 2**32, 2**63)])
    assert len(np.unique(values)) == values.size


def test_start_process_and_observation_streams_are_independent():
    run = dw.simulate(WALK, dw.Gaussian(0, 1), [0, 1], paths=20_000, dt=1, seed=0)
    parts = np.hstack([run.x[:, 0], run.x[:, 1] - run.x[:, 0], (run.y - run.x)[:, 0], (run.y - run.x)[:, 1]])
    np.testing.assert_allclose(np.cov(parts.T), np.eye(12), atol=0.04)


@pytest.mark.parametrize("method", ["euler", "srk"])
@pytest.mark.parametrize("name", MODELS)
def test_a_path_depends_only_on_the_seed_and_its_index(name, method):
    def run(paths, threads):
        start, times = dw.Gaussian(2, 0.1), [0, 0.37, 3]
        return dw.simulate(MODELS[name], start, times, paths=paths, dt=0.004, method=method, seed=7, threads=threads)

    many = run(300, 1)
    for paths, threads in ((1, 1), (2, 2), (10, 1), (13, 3), (300, 5)):
        few = run(paths, threads)
        np.testing.assert_array_equal(few.x, many.x[:paths])
        np.testing.assert_array_equal(few.y, None if many.y is None else many.y[:paths])


def test_moments_do_not_depend_on_the_thread_count():
    first, second = (
        dw.simulate(MODELS["pendulum"], 0, [0, 1, 2], paths=5001, dt=0.01, keep="moments", seed=1, threads=threads)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(first.mean, second.mean)
    np.testing.assert_array_equal(first.cov, second.cov)


def test_a_fresh_seed_is_reported_and_repeats_the_run():
    first, second = (dw.simulate(WALK, 0, [0, 1], dt=1) for _ in range(2))
    assert first.seed != second.seed
    np.testing.assert_array_equal(dw.simulate(WALK, 0, [0, 1], dt=1, seed=first.seed).x, first.x)


def test_one_path_saved_at_every_step_is_the_same_as_in_a_block():
    model = dw.Model(
        lambda x, t: [x[1], np.cos(t) - x[0]], dim=2, noise=dw.White([0.1, 0.2]), obs_noise=dw.Independent(1.0)
    )
    times = np.cumsum(np.random.default_rng(0).choice([0, 0.004, 0.01, 0.03], 3000, p=[0.002, 0.5, 0.496, 0.002]))
    alone, block = (dw.simulate(model, 1, times, paths=paths, dt=0.01, seed=0) for paths in (1, 9))
    np.testing.assert_array_equal(alone.x[0], block.x[0])
    np.testing.assert_array_equal(alone.y[0], block.y[0])
