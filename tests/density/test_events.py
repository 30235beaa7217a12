"""Timed events, totals and jumps, acting on densities."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw


def l1(found, pdf):
    p, grid = found.p.reshape(-1, *found.grid.shape)[-1], found.grid
    return np.abs(p - pdf(grid.points if grid.dim > 1 else grid.axes[0])).sum() * grid.cell_volume


@pytest.mark.parametrize("factor", [1, 0.6, -1.7])
def test_an_affine_reset_keeps_a_gaussian(factor):
    model = dw.Model(dim=1, inputs=["dose"], events=[dw.Event(lambda x, dose: factor * x + dose, at="dose")])
    run = dw.evolve(model, dw.Gaussian(0.2, 1), [0, 1], dw.Grid(-12, 12, 160), inputs={"dose": [0, 0.77]})
    assert l1(run, stats.norm(0.2 * factor + 0.77, abs(factor)).pdf) < 5e-4


def test_a_reset_that_folds_the_line_adds_both_branches():
    model = dw.Model(dim=1, events=[dw.Event(lambda x: np.abs(x), at=[1])])
    run = dw.evolve(model, dw.Gaussian(0.5, 1), [0, 1], dw.Grid(-6, 6, 600))
    assert run.mean[1, 0] == pytest.approx(stats.foldnorm(0.5).mean(), abs=1e-4)


def test_a_transfer_between_two_states_takes_the_old_value_of_each():
    matrix = np.array([[0.5, 0], [0.5, 1]])
    model = dw.Model(dim=2, events=[dw.Event(lambda x: matrix @ x, at=[0.5])])
    run = dw.evolve(model, dw.Gaussian([1, 0], 1), [0, 1], dw.Grid([-5, -6], [7, 7], [100, 60]))
    assert l1(run, stats.multivariate_normal(matrix @ [1, 0], matrix @ matrix.T).pdf) < 1e-3


def test_what_a_reset_throws_past_an_absorbing_wall_is_lost():
    model = dw.Model(dim=1, events=[dw.Event(lambda x, rng: x + rng.normal(2, 1), at=[1])])
    run = dw.evolve(model, dw.Gaussian(-2, 1), [0, 1], dw.Grid(-9, 2, 110, walls=(None, "absorbing")))
    assert run.lost[1, 0, 1] == pytest.approx(stats.norm.sf(2**0.5), abs=1e-4)


def test_a_total_starts_again_after_each_row():
    model = dw.Model(lambda x: [-x[0], x[0] ** 2], dim=2, noise=dw.White([2, 0]), totals=[1])
    run = dw.evolve(model, dw.Gaussian(0, [1, 0]), [0, 0.5, 1.5], dw.Grid([-5.5, -1], [5.5, 21], [40, 220]))
    assert run.mean[:, 1] == pytest.approx([0, 0.5, 1], abs=0.01)


def test_bursts_with_no_other_noise_settle_to_a_gamma_law():
    model = dw.Model(
        lambda x: -x, dim=1, events=[dw.Event(lambda x, rng: x + rng.exponential(2), rate=4.0)], bounds=(0, None)
    )
    assert l1(dw.stationary(model, dw.Grid(0, 40, 200, walls=("reflecting", None))), stats.gamma(4, scale=2).pdf) < 1e-3


def test_resetting_at_a_rate_settles_to_laplaces_law():
    model = dw.Model(dim=1, noise=dw.White(2.0), events=[dw.Event(lambda x: 0 * x + 0.3, rate=4.0)])
    assert l1(dw.stationary(model), stats.laplace(0.3, 0.5).pdf) < 1e-3


def test_a_brief_spell_of_jumps_is_not_stepped_over():
    event = dw.Event(lambda x: x + 1, rate=lambda t: np.where(abs(t - 30) < 0.01, 25, 0))
    run = dw.evolve(dw.Model(dim=1, events=[event]), dw.Gaussian(0, 1), [0, 100], dw.Grid(-6, 12, 60))
    assert (run.mean[1, 0], run.cov[1, 0, 0]) == pytest.approx((0.5, 1.5), abs=1e-3)


def test_a_season_of_selection_is_not_stepped_over_even_with_dt():
    def fitness(x, t):
        return np.where(t % 1 < 0.05, 0.4 * x, 0.0)

    run = dw.evolve(dw.Model(dim=1), dw.Gaussian(0, 1), [0, 64], dw.Grid(-7, 9, 60), fitness=fitness, dt=4)
    assert run.mean[-1, 0] == pytest.approx(1.28, abs=1e-6)


def test_the_grid_smoother_follows_doses_as_kalman_does():
    model = dw.Model(
        lambda x: -x,
        dim=1,
        noise=dw.White(1.0),
        obs_noise=dw.Independent(0.5),
        events=[dw.Event(lambda x: 0.8 * x + 1, at=[0.5, 2])],
    )
    grid, kalman = (
        dw.smooth(model, [0, 1, 2, 3], [0.2, 1.1, 0.9, -0.3], prior=dw.Gaussian(0, 1), method=method)
        for method in (dw.GridFilter(dw.Grid(-6, 6, 120)), dw.Kalman())
    )
    assert grid.mean == pytest.approx(kalman.mean, abs=1e-4) and grid.std == pytest.approx(kalman.std, abs=1e-4)


def test_the_grid_smoother_follows_jumps_as_conditioning_on_their_number_does():
    model = dw.Model(dim=1, obs_noise=dw.Independent(0.5), events=[dw.Event(lambda x: x + 1.3, rate=0.7)])
    post = dw.smooth(model, [0, 1], [np.nan, 2.5], prior=dw.Gaussian(0, 1), method=dw.GridFilter(dw.Grid(-6, 16, 150)))
    shifts = 1.3 * np.arange(20)
    weights = stats.poisson.pmf(np.arange(20), 0.7) * stats.norm.pdf(2.5, shifts, 1.5**0.5)
    assert post.log_likelihood == pytest.approx(np.log(weights.sum()), abs=1e-4)
    assert post.mean[0, 0] == pytest.approx(np.average((2.5 - shifts) / 1.5, weights=weights), abs=1e-4)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (dw.Event(lambda x: x[::-1], at=[0.5]), "each depend on the other"),
        (dw.Event(lambda x, rng: x + rng.normal(), rate=1.0), "several states by one draw"),
        (dw.Event(lambda x: 0 * x, when=lambda x: x[0] - 1), "absorbing wall"),
    ],
)
def test_events_that_a_grid_cannot_follow_are_refused(event, message):
    with pytest.raises(ValueError, match=message):
        dw.evolve(dw.Model(dim=2, events=[event]), dw.Gaussian(0, 1), [0, 1], dw.Grid([-5, -5], 5, 30))
