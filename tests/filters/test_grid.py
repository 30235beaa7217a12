"""The grid filter against exact filters."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import driftwell as dw

LINE, PRIOR = dw.Grid(-12, 20, 400), dw.Gaussian(0, 1)


def walk(**changes):
    return dw.Model(**{"dim": 1, "noise": dw.White(1.0), "obs_noise": dw.Independent(1.0)} | changes)


def gridded(model, times, y, grid=LINE, prior=PRIOR):
    return dw.filter(model, times, y, prior=prior, method=dw.GridFilter(grid))


@pytest.mark.parametrize("call", [dw.filter, dw.smooth])
@pytest.mark.parametrize(("r", "s"), [(1, 0), (1.5, -0.8), (2, 0.7), (0.3, 0)])
def test_a_linear_model_matches_the_kalman_filter(call, r, s):
    model = dw.Model(
        lambda x, u: [x[1], u - x[0] - 0.5 * x[1]],
        dim=2,
        noise=dw.White([[0.4, 0.1], [0.1, 0.5]]),
        observe=lambda x: [x[0], x[0] + x[1]],
        obs_noise=dw.Independent([[0.8, 0.2], [0.2, 1.0]]),
        inputs=["u"],
    )
    times, y = [0, 0.2, 0.2, 0.9, 1.3], [[0.5, 1], [np.nan, 0.2], [0.1, np.nan], [np.nan, np.nan], [-0.4, 0.3]]
    options = {"prior": dw.Gaussian([0.3, 0], 0.7), "inputs": {"u": dw.Signal([0, 0.5], [1, -1])}}
    ours = call(model, times, y, method=dw.GridFilter(dw.Grid([-6, -6], 6, 72), r, s), **options)
    exact = call(model, times, y, method=dw.Kalman(r, s), **options)
    for name in ("mean", "cov", "predicted", "innovation_var", "log_density"):
        assert getattr(ours, name) == pytest.approx(getattr(exact, name), abs=2e-5)
    assert ours.p.sum(axis=(1, 2)) * ours.grid.cell_volume == pytest.approx(1)


@pytest.mark.parametrize(("r", "s"), [(1.5, -0.8), (2, 0.7)])
def test_short_intervals_give_the_moment_equations(r, s):
    model, times = walk(drift=lambda x: -x, observe=lambda x: 2 * x, obs_noise=dw.White(1.0)), np.linspace(0, 1, 1001)
    post = dw.filter(
        model, times[1:], np.cos(3 * times[1:]), t0=0, prior=PRIOR, method=dw.GridFilter(dw.Grid(-6, 6, 100), r, s)
    )

    def rates(t, state):
        m, c = state
        return [-m + (r - s) * 2 * c * (np.cos(3 * t) - 2 * m), 1 - 2 * c - 4 * r * c**2]

    exact = integrate.solve_ivp(rates, (0, 1), [0, 1], rtol=1e-9).y[:, -1]
    assert (post.mean[-1, 0], post.cov[-1, 0, 0]) == pytest.approx(exact, abs=1e-3)


def benes_density(x, mean, variance):
    p = np.cosh(x) * stats.norm(mean, np.sqrt(variance)).pdf(x)
    return p / p.sum() / (x[1] - x[0])


def test_the_benes_filter_and_smoother_are_reproduced():
    """With drift tanh(x), each density is cosh(x) times that of a filtered random walk, up to the last row's cosh."""
    times, y, x = np.array([0, 0.5, 1.5, 2]), [0.3, -0.5, 1.2, 2], LINE.axes[0]
    model, prior = walk(drift=np.tanh), dw.Density(benes_density(x, 0, 1))
    post, plain = gridded(model, times, y, prior=prior), dw.filter(walk(), times, y, prior=PRIOR)
    for p, mean, cov in zip(post.p, plain.mean, plain.cov):
        assert p == pytest.approx(benes_density(x, mean[0], cov[0, 0]), abs=1e-6)

    cov = np.linalg.inv(np.linalg.inv(1 + np.minimum.outer(times, times)) + np.eye(4))
    mean = cov @ y + cov[:, -1] * np.tanh((cov @ y)[-1])
    assert dw.smooth(model, times, y, prior=prior, method=dw.GridFilter(LINE)).mean[:, 0] == pytest.approx(
        mean, abs=1e-6
    )


@pytest.mark.parametrize(("r", "s"), [(1, 0), (1.5, -0.8)])
def test_shrinking_intervals_converge_to_the_stratonovich_limit(r, s):
    """Theorem 3.1 on the Benes model. Its limit is cosh(x) times a Gaussian whose moments solve two equations."""
    steps, grid = 1024, dw.Grid(-8, 9, 120)
    model, x = walk(drift=np.tanh, obs_noise=dw.White(1.0)), grid.axes[0]
    times = np.linspace(0, 1, steps + 1)
    y = dw.simulate(model, 0.5, times, paths=12, dt=1 / steps, seed=2).y[:, 1:, 0]

    def rates(state, rate):
        m, c = state
        return np.array([c * ((r - s) * rate - r * m + s * (m + c * np.tanh(m))), 1 - r * c**2])

    state = np.array([np.zeros(len(y)), np.ones(len(y))])
    for rate in y.T:
        state += rates(state + rates(state, rate) / (2 * steps), rate) / steps
    limit = np.array([benes_density(x, m, c) for m, c in state.T])

    errors = []
    for count in (4, 32, 256):
        rows = y.reshape(len(y), count, -1).mean(axis=2, keepdims=True)
        prior, method = dw.Density(benes_density(x, 0, 1)), dw.GridFilter(grid, r, s)
        post = dw.filter(model, np.arange(1, count + 1) / count, rows, t0=0, prior=prior, method=method)
        errors.append(np.abs(post.p[:, -1] - limit).sum(axis=1).mean() * grid.cell_volume)
    assert errors[0] > 4 * errors[1] > 16 * errors[2] and errors[2] < 4e-3


def test_missing_rows_irregular_times_and_angles():
    post = gridded(walk(), [0, 1], [np.nan, 3])
    assert (post.mean[-1, 0], post.cov[-1, 0, 0], post.log_likelihood) == pytest.approx((2, 2 / 3, -2.9682), abs=1e-4)
    post = gridded(walk(observe=lambda x: [x[0], x[0]]), [0], [[2, np.nan]])
    assert (post.mean[0, 0], post.cov[0, 0, 0]) == pytest.approx((1, 0.5))
    assert gridded(walk(), [0, 1, 11], [0, 0, 12], dw.Grid(-20, 25, 400)).mean[-1, 0] == pytest.approx(
        10.9655, abs=1e-4
    )
    assert gridded(walk(obs_period=360), [0], [1], dw.Grid(350, 370, 200), dw.Gaussian(359, 1)).mean[
        0, 0
    ] == pytest.approx(360)


def test_the_nile(request):
    years, flow = np.loadtxt(request.config.rootpath / "examples/data/nile.csv", delimiter=",", skiprows=1).T
    model = walk(noise=dw.White(1469.1), obs_noise=dw.Independent(15099))
    post = dw.smooth(model, years, flow, prior=dw.Gaussian(0, 1e7), method=dw.GridFilter(dw.Grid(0, 2000, 200)))
    assert (post.mean[29, 0], post.cov[29, 0, 0]) == pytest.approx((919.4898, 2326.757), rel=1e-6)
    # The prior is scaled to mass 1 on the grid.
    assert post.log_likelihood + np.log(stats.norm.cdf(2000 / np.sqrt(1e7)) - 0.5) == pytest.approx(
        -641.5855785, abs=1e-5
    )


def test_a_fixed_allele_keeps_its_likelihood():
    def binomial(x, y):
        return np.where(y[0] > 0, y[0] * np.log(x[0]), 0) + np.where(y[0] < 20, (20 - y[0]) * np.log(1 - x[0]), 0)

    model = dw.Model(dim=1, noise=dw.White(diffusion=lambda x: np.sqrt(x * (1 - x))), log_likelihood=binomial)
    method = dw.GridFilter(dw.Grid(0, 1, 200, "absorbing"))
    post = dw.smooth(model, [0, 30, 31], [np.nan, 20, 20], prior=dw.Density(lambda x: x * (1 - x) ** 2), method=method)
    assert post.log_density == pytest.approx([0, np.log(0.4), 0], abs=1e-3)
    assert post.atoms[-1, 0] == pytest.approx([0, 1], abs=1e-9) and post.mean[-1, 0] == pytest.approx(1)
    # The chance of fixation is the frequency, which turns Beta(2, 3) into Beta(3, 3).
    assert post.p[0] == pytest.approx(
        post.grid.axes[0] ** 2 * (1 - post.grid.axes[0]) ** 2 / special.beta(3, 3), abs=2e-3
    )


def test_atoms_stay_where_they_met_the_wall():
    model = dw.Model(lambda x: [1.0, 1.0], dim=2, noise=dw.White(0.2), obs_noise=dw.Independent(1.0))
    grid = dw.Grid([-2, -2], [1, 6], [90, 60], [(None, "absorbing"), None])
    post = gridded(model, [0, 4], np.full((2, 2), np.nan), grid, dw.Gaussian(0, 0.04))
    assert post.atoms[-1, 0, 1] == pytest.approx(1, abs=1e-3)
    assert post.mean[-1] == pytest.approx([1, 1], abs=3e-3)


def test_streaming_matches_the_batch_and_forecasts_leave_it_alone():
    model, times, y = walk(drift=lambda x, t: np.sin(x + t)), [0, 0.4, 1, 1.1], [0.2, 1, np.nan, -0.5]
    method = dw.GridFilter(LINE, 1.2, -0.3)
    post, online = (
        dw.filter(model, times, y, prior=PRIOR, method=method),
        dw.OnlineFilter(model, prior=PRIOR, t0=0, method=method),
    )
    for row, (t, value) in enumerate(zip(times, y)):
        assert online.forecast([t]).predicted_cov[0, 0] == pytest.approx(post.innovation_var[row])
        assert np.array_equal(online.update(t, value).mean, post.mean[row])


@pytest.mark.parametrize("sigmas", [4, 6])
@pytest.mark.parametrize("cells", [40, 60, 90, 150, 400])
def test_an_observation_far_out_is_right_or_reported(cells, sigmas, recwarn):
    model = walk(drift=lambda x: -x, noise=dw.White(0.5), obs_noise=dw.Independent(0.03))
    times, y, prior = [0, 1], [np.nan, 2 / np.e + sigmas * 0.5], dw.Gaussian(2, 0.05)
    post, exact = gridded(model, times, y, dw.Grid(-5, 5, cells), prior), dw.filter(model, times, y, prior=prior)
    error = (
        np.abs(post.p[-1] - stats.norm(exact.mean[-1, 0], exact.std[-1, 0]).pdf(post.grid.axes[0])).sum() * 10 / cells
    )
    assert recwarn.list or error < 0.05
    assert cells < 150 or not recwarn.list


def test_an_observation_beyond_the_grid_is_reported():
    with pytest.warns(dw.AccuracyWarning, match="edge of the grid"):
        gridded(walk(), [0], [100])


@pytest.mark.parametrize(
    ("model", "r", "message"),
    [
        (walk(obs_noise=dw.Independent(0.0)), 1, "singular"),
        (walk(obs_noise=dw.Coloured(1.0, dw.kernels.Exponential(1))), 1, "Coloured"),
        (walk(obs_noise=None, log_likelihood=lambda x, y: -abs(x - y)), 2, "r and s"),
    ],
)
def test_what_makes_no_sense_is_refused(model, r, message):
    with pytest.raises(ValueError, match=message):
        dw.filter(model, [0], [1], prior=PRIOR, method=dw.GridFilter(LINE, r))


@pytest.mark.parametrize("walls", [None, "absorbing"])
def test_a_long_series_with_recurring_intervals_matches_kalman(walls):
    model = dw.Model(lambda x, u: u - x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), inputs=["u"])
    times = np.cumsum(np.resize([0.3, 0.3, 0.9], 1500))
    options = {"prior": dw.Gaussian(0, 0.5), "inputs": {"u": 0.5 * (times > 400)}}
    y = dw.simulate(model, 0, times, inputs=options["inputs"], dt=0.1, seed=0).y[0]
    grid = dw.smooth(model, times, y, method=dw.GridFilter(dw.Grid(-7, 7, 141, walls)), **options)
    exact = dw.smooth(model, times, y, **options)
    np.testing.assert_allclose([grid.mean, grid.std], [exact.mean, exact.std], atol=1e-5)
    assert grid.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-3)
