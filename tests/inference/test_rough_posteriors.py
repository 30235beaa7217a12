"""Vague priors, poles, corners and steps, against quadrature."""

import warnings

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
NORMALS = np.random.default_rng(0).normal(0, 2, 20)
ROWS = np.arange(20)


def quadrature(grid, logs):
    """The log of the integral, the mean and the deviation."""
    weights = np.exp(logs - logs.max()) * np.gradient(grid)
    mean = np.average(grid, weights=weights)
    return logs.max() + np.log(weights.sum()), mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


@pytest.mark.parametrize(
    "law",
    [stats.gamma(0.001, scale=1000), stats.invgamma(0.001, scale=0.001), stats.norm(-10, 1), stats.lognorm(30)],
)
def test_a_vague_prior_on_a_variance(law):
    model, grid = dw.Model(dim=1, obs_noise=dw.Independent(lambda r=1.0: r)), np.geomspace(0.01, 1e4, 20_001)
    logs = stats.norm(0, grid[:, None] ** 0.5).logpdf(NORMALS).sum(axis=1) + law.logpdf(grid) - law.logsf(0)
    evidence, mean, std = quadrature(grid, logs)
    found = dw.fit(model, ROWS, NORMALS, prior=0, free={"r": law})
    assert found.params["r"] == pytest.approx(grid[logs.argmax()], rel=1e-3)
    assert found.log_evidence == pytest.approx(evidence, abs=0.01)
    draws = dw.sample(model, ROWS, NORMALS, prior=0, free={"r": law}, seed=0).draws["r"]
    assert draws.mean() == pytest.approx(mean, abs=0.15 * std)


def test_the_evidence_under_a_prior_with_a_pole():
    model, law = dw.Model(dim=1, noise=dw.White(lambda q=0.1: q), obs_noise=dw.Independent(4)), stats.gamma(0.5)
    covs = law.ppf((np.arange(2000) + 0.5) / 2000)[:, None, None] * np.minimum.outer(ROWS, ROWS) + 4 * np.eye(20)
    logs = -(np.linalg.solve(covs, NORMALS) @ NORMALS + np.linalg.slogdet(2 * np.pi * covs)[1]) / 2
    with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
        found = dw.fit(model, ROWS, NORMALS, prior=0, free={"q": law})
    assert found.log_evidence == pytest.approx(np.log(np.exp(logs).mean()), abs=0.02)


@pytest.mark.parametrize("method", [None, dw.Mixture()])
@pytest.mark.parametrize("law", [stats.norm(0, 3), stats.norm(2, 2), stats.uniform(-100, 200)])
def test_the_evidence_counts_both_signs_of_a_deviation(law, method):
    model, grid = dw.Model(dim=1, obs_noise=dw.Independent(lambda s=1.0: s**2)), np.linspace(-20, 20, 20_000)
    logs = stats.norm(0, np.abs(grid[:, None])).logpdf(NORMALS).sum(axis=1) + law.logpdf(grid)
    found = dw.fit(model, ROWS, NORMALS, prior=0, free={"s": law}, method=method)
    assert found.log_evidence == pytest.approx(quadrature(grid, logs)[0], abs=0.02)


def test_the_evidence_counts_every_turn_of_a_phase():
    model = dw.Model(dim=1, observe=lambda x, phase=0.1: 3 * np.sin(phase), obs_noise=dw.Independent(4))
    law, grid = stats.norm(0, 4), np.linspace(-25, 25, 20_001)
    logs = stats.norm(3 * np.sin(grid[:, None]), 2).logpdf(NORMALS).sum(axis=1) + law.logpdf(grid)
    found = dw.fit(model, ROWS, NORMALS, prior=0, free={"phase": law})
    assert found.log_evidence == pytest.approx(quadrature(grid, logs)[0], abs=0.03)


def test_the_evidence_counts_the_eight_modes_of_three_squares():
    model = dw.Model(dim=1, observe=lambda x, a=np.ones(3): a**2, obs_noise=dw.Independent(0.25))  # noqa: B008
    y, grid = NORMALS[:18].reshape(6, 3) / 4 + [2, 3, 5], np.linspace(-6, 6, 6001)
    logs = [stats.norm(grid[:, None] ** 2, 0.5).logpdf(column).sum(axis=1) for column in y.T]
    expected = sum(quadrature(grid, each + stats.norm(0, 2).logpdf(grid))[0] for each in logs)
    found = dw.fit(model, ROWS[:6], y, prior=0, free={"a": stats.norm(0, 2)})
    assert found.log_evidence == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_the_median_of_laplace_errors(seed):
    model = dw.Model(dim=1, observe=lambda x, centre=0.0, width=2.0: stats.laplace(centre, width))
    y = np.random.default_rng(seed).laplace(1, 1, 201)
    found = dw.fit(model, np.arange(201), y, prior=0, free=["centre", "width"])
    assert found.converged and found.params["centre"] == pytest.approx(np.median(y), abs=2e-3)
    assert found.std["centre"] == pytest.approx(201**-0.5, rel=0.3)


@pytest.mark.parametrize("law", [stats.laplace(0, 0.5), stats.triang(0.5, -1, 2)])
def test_a_prior_with_a_corner_at_the_mode(law):
    model = dw.Model(dim=1, observe=lambda x, centre=0.5: centre, obs_noise=dw.Independent(1))
    y, grid = NORMALS[:8] - NORMALS[:8].mean() + 0.03, np.linspace(-3, 3, 6001)
    evidence, _, std = quadrature(grid, stats.norm(grid[:, None]).logpdf(y).sum(axis=1) + law.logpdf(grid))
    found = dw.fit(model, ROWS[:8], y, prior=0, free={"centre": law})
    assert found.log_evidence == pytest.approx(evidence, abs=0.02)
    assert found.std["centre"] == pytest.approx(std, rel=0.25)


def test_a_bound_of_the_data():
    model, y = dw.Model(dim=1, observe=lambda x, top=2.0: stats.uniform(0, top)), stats.norm(0, 2).cdf(NORMALS)
    draws = dw.sample(model, ROWS, y, prior=0, free={"top": (0, 5)}, seed=0, draws=3000).draws["top"]
    assert draws.mean() == pytest.approx(y.max() * 19 / 18, abs=0.01)


def test_a_change_point():
    model = dw.Model(dim=1, observe=lambda x, t, at=9.5: np.where(t < at, 0, 3), obs_noise=dw.Independent(4))
    y, grid = NORMALS + 3 * (ROWS > 8), np.linspace(2.001, 16.999, 7500)
    logs = stats.norm(3 * (grid[:, None] <= ROWS), 2).logpdf(y).sum(axis=1)
    _, mean, std = quadrature(grid, logs)
    draws = dw.sample(model, ROWS, y, prior=0, free={"at": (2, 17)}, seed=0, draws=3000).draws["at"]
    assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.2 * std)


def test_a_moving_average_from_zero():
    model = dw.Model(
        step=lambda x: [0 * x[0], x[0]],
        dim=2,
        noise=dw.Independent([4, 0]),
        observe=lambda x, c=0.0: x[0] + c * x[1],
        obs_noise=dw.Independent(0),
    )
    grid = np.linspace(-0.9, 0.9, 1801)[:, None, None]
    covs = 4 * ((1 + grid**2) * np.eye(20) + grid * (np.eye(20, k=1) + np.eye(20, k=-1)))
    best = grid.flat[np.argmin(np.linalg.solve(covs, NORMALS) @ NORMALS + np.linalg.slogdet(covs)[1])]
    assert dw.fit(model, ROWS, NORMALS, prior="stationary", free=["c"]).params["c"] == pytest.approx(best, abs=2e-3)


def test_no_sensitivity_through_the_jump_of_an_angle():
    model = dw.Model(lambda x, t, phase=0.3: np.arctan2(np.sin(t + phase), np.cos(t + phase)), dim=1)
    with pytest.raises(ValueError, match="would be wrong"):
        dw.simulate(model, 0, [0, 2 * np.pi], sensitivity=["phase"])
