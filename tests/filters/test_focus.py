"""A model with no noise, which the rows narrow a thousandfold: an orbit seen by its range alone."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import driftwell as dw

TIMES, START, SPREAD = np.arange(15.0) * 4000, np.array([7e6, 0, 0, 7546]), np.array([1e4, 1e4, 10, 10])
PRIOR = dw.Gaussian(START, SPREAD**2)


def gravity(x):
    cube = (x[0] ** 2 + x[1] ** 2) ** 1.5
    return [x[2], x[3], -3.986e14 * x[0] / cube, -3.986e14 * x[1] / cube]


def distance(x):
    return np.hypot(x[0] - 6.4e6, x[1])


MODEL = dw.Model(gravity, dim=4, observe=distance, obs_noise=dw.Independent(100.0))


def orbit(z):
    start = START + SPREAD * z
    return integrate.solve_ivp(lambda t, x: gravity(x), TIMES[[0, -1]], start, "DOP853", TIMES, rtol=1e-13, atol=1e-9).y


def rows(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=4)
    return truth, distance(orbit(truth)) + 10 * rng.normal(size=15)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_filter_matches_batch_least_squares(seed):
    truth, y = rows(seed)
    found = optimize.least_squares(lambda z: np.r_[(distance(orbit(z)) - y) / 10, z], truth, diff_step=1e-6)
    cov, end = np.linalg.inv(found.jac.T @ found.jac), orbit(found.x)[:, -1]
    ends = np.array([orbit(found.x + step)[:, -1] - end for step in np.linalg.cholesky(cov).T])
    std = np.linalg.norm(ends, axis=0)
    evidence = stats.norm.logpdf(found.fun).sum() - 15 * np.log(10) + np.linalg.slogdet(2 * np.pi * cov)[1] / 2
    post = dw.filter(MODEL, TIMES, y, prior=PRIOR)
    assert np.abs([(post.mean[-1] - end) / std, post.std[-1] / std - 1]).max() < 0.15
    assert post.log_likelihood == pytest.approx(evidence, abs=0.5)


def test_a_checkpoint_a_stream_and_a_lagged_smoother_repeat_the_run_alike(tmp_path):
    y = rows(1)[1]
    post, online = dw.filter(MODEL, TIMES, y, prior=PRIOR), dw.OnlineFilter(MODEL, prior=PRIOR, t0=0)
    for time, value, mean in zip(TIMES, y, post.mean):
        online.save(tmp_path / "orbit")
        online = dw.OnlineFilter.load(tmp_path / "orbit", MODEL)
        np.testing.assert_array_equal(online.update(time, value).mean, mean)
    lagged = dw.smooth(MODEL, TIMES, y, prior=PRIOR, lag=2)
    assert lagged.log_likelihood == post.log_likelihood
