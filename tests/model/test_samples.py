"""`Samples` keep their law whatever the number of paths, members or particles."""

import numpy as np
import pytest

import driftwell as dw

STILL = dw.Model(dim=1, obs_noise=dw.Independent(1.0))
ORDERS = {"sorted": np.linspace(-1, 1, 700), "alternating": np.resize([-1.0, 1.0], 700), "few": np.array([-2.0, -1, 3])}


def filtered(method):
    return lambda start, size, seed: dw.filter(STILL, [0], [np.nan], prior=start, method=method(size, seed=seed)).mean


MEANS = {
    "paths": lambda start, size, seed: dw.simulate(STILL, start, [0], paths=size, seed=seed).mean,
    "moments": lambda start, size, seed: dw.simulate(STILL, start, [0], paths=size, seed=seed, keep="moments").mean,
    "zigzag": lambda start, size, seed: (
        dw.generalised.zigzag(STILL, start, 1, paths=size, seed=seed).coords[:, 0].mean()
    ),
    "particles": filtered(dw.Particle),
    "members": filtered(dw.EnsembleKalman),
}


@pytest.mark.parametrize("size", [2, 10, 350, 1000])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("call", MEANS)
def test_the_mean_is_unbiased_and_no_worse_than_independent_draws(call, order, size):
    points, seeds = ORDERS[order], 100
    means = np.array([MEANS[call](dw.Samples(points), size, seed) for seed in range(seeds)])
    error = points.std() / np.sqrt(size)
    assert abs(means.mean()) < 5 * error / np.sqrt(seeds)
    assert np.sqrt((means**2).mean()) < 1.4 * error


def test_whole_rounds_of_paths_take_the_samples_in_turn():
    run = dw.simulate(STILL, dw.Samples(np.arange(5.0)), [0], paths=13, seed=0)
    np.testing.assert_array_equal(run.x[:10, 0, 0], np.arange(10) % 5)
