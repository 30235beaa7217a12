"""Sums of noises, against the covariances that they must give."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
SLOW, FAST = dw.kernels.Matern(1.5, 3.0), dw.kernels.Exponential(0.3)
TIMES = np.arange(12) * 0.4
LAGS = np.abs(TIMES[:, None] - TIMES)


def integrated(scale):
    """The covariance of the integral from 0 of a unit noise with an exponential kernel."""
    decays = np.exp(-TIMES / scale)
    return 2 * scale * np.minimum.outer(TIMES, TIMES) + scale**2 * (
        decays + decays[:, None] - 1 - np.exp(-LAGS / scale)
    )


def assert_outputs_have(model, cov, output=0):
    y = dw.simulate(model, 0, TIMES, paths=20_000, seed=0).y
    assert np.cov(y[..., output].T) == pytest.approx(cov, abs=0.05 * cov.max())
    row = np.where(np.arange(y.shape[-1]) == output, y[0], np.nan)
    wanted = stats.multivariate_normal(cov=cov).logpdf(row[:, output])
    assert dw.filter(model, TIMES, row, prior=0).log_likelihood == pytest.approx(wanted, abs=1e-6)


def test_a_sum_of_errors():
    errors = dw.Coloured(2, SLOW) + dw.Coloured(lambda b=0.5: b, FAST) + dw.Independent(0.1)
    model = dw.Model(dim=2, observe=lambda x: x[0] + x[1], obs_noise=errors)
    assert_outputs_have(model, 2 * SLOW(LAGS) + 0.5 * FAST(LAGS) + 0.1 * np.eye(12))
    post = dw.filter(model, TIMES, np.ones(12), prior=0)
    assert not post.fitted.any() and post.causes["obs_noise[0]"].mean[-1] > 0.5


def test_white_and_coloured_noise_drive_a_state():
    noise = sum([dw.Coloured(2, FAST), dw.White(0.5), dw.Coloured(0.3, dw.kernels.Exponential(2))])
    cov = 2 * integrated(0.3) + 0.5 * np.minimum.outer(TIMES, TIMES) + 0.3 * integrated(2) + np.eye(12)
    assert_outputs_have(dw.Model(dim=1, noise=noise, obs_noise=dw.Independent(1)), cov)


@pytest.mark.parametrize(("output", "scale"), [(0, 0.3), (1, 2)])
def test_each_component_has_its_own_kernel(output, scale):
    noise = dw.Coloured([1, 0], FAST) + dw.Coloured([0, 1], dw.kernels.Exponential(2))
    assert_outputs_have(
        dw.Model(dim=2, noise=noise, obs_noise=dw.Independent(1)), integrated(scale) + np.eye(12), output
    )


def test_the_size_of_a_term_is_fitted():
    model = dw.Model(dim=1, obs_noise=dw.Independent(0.1) + dw.Coloured(lambda b=0.5: b, FAST))
    y, sizes = 2 * np.sin(TIMES), np.linspace(0.3, 3, 271)
    logs = [stats.multivariate_normal(cov=b * FAST(LAGS) + 0.1 * np.eye(12)).logpdf(y) for b in sizes]
    assert dw.fit(model, TIMES, y, prior=0, free=["b"]).params["b"] == pytest.approx(sizes[np.argmax(logs)], abs=0.01)


def test_levels_with_different_kinds_of_noise():
    upper = dw.Model(dim=1, noise=dw.Coloured(lambda size=2.0: size, FAST))
    lower = dw.Model(
        dim=1,
        noise=dw.White(0.5) + dw.Coloured(0.3, dw.kernels.Exponential(2)),
        observe=lambda x, v: x + v,
        causes={"v": dw.Coloured(1, SLOW)},
        obs_noise=dw.Independent(1) + dw.Coloured(2, SLOW),
    )
    cov = 2 * integrated(0.3) + 0.5 * np.minimum.outer(TIMES, TIMES) + 0.3 * integrated(2) + np.eye(12) + 2 * SLOW(LAGS)
    assert_outputs_have(dw.stack(upper, lower), cov)


def test_refusals():
    with pytest.raises(ValueError, match="Add their covs"):
        dw.White(1) + dw.Independent(1)
    with pytest.raises(ValueError, match="Only a cause can have a mean"):
        dw.Model(dim=1, noise=dw.White(1) + dw.Coloured(1, FAST, mean=1))
    with pytest.raises(ValueError, match=r"noise\[1\]"):
        dw.Model(dim=2, noise=dw.White(1) + dw.Coloured([1, 2, 3], FAST))
