"""Starts beside walls, walls that move, circles, and interfaces."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

DRIFTING = dw.Model(lambda x, v=1.0: v + 0 * x, dim=1, noise=dw.White(1.0))


@pytest.mark.parametrize(("start", "selection"), [(0.001, 0.01), (0.0002, 0.002), (0.999, -0.01)])
def test_a_new_mutant_fixes_with_kimuras_chance(start, selection):
    model = dw.models.wright_fisher(size=1000, selection=selection)
    run = dw.evolve(model, start, [0, 30_000], dw.Grid(0, 1, 100, walls="absorbing"))
    chance = np.expm1(-2000 * selection * start) / np.expm1(-2000 * selection)
    assert run.lost[-1, 0] == pytest.approx([1 - chance, chance], rel=0.01)


def test_samples_in_a_corner_share_their_mass_with_both_walls():
    grid = dw.Grid([0, 0], [1, 1], 30, walls=["absorbing", ("absorbing", "reflecting")])
    run = dw.evolve(dw.Model(dim=2, noise=dw.White([1, 0])), dw.Samples([[0.004, 0.5], [0.995, 0.01]]), [0], grid)
    assert run.lost[0].ravel() == pytest.approx([0.76 / 2, 0.7 / 2, 0.3 * 0.4 / 2, 0])


def test_a_point_on_an_unstable_point_spreads_as_it_should():
    run = dw.evolve(dw.Model(lambda x: x - 1e-9 * x**3, dim=1, noise=dw.White(1e-3)), 0.0, [0, 3], dw.Grid(-4, 4, 200))
    assert run.std[-1, 0] == pytest.approx(np.sqrt(5e-4 * np.expm1(6)), rel=1e-4)


def test_collapsing_walls_match_the_volterra_equations():
    grid = dw.Grid(lambda t: -1.5 * np.exp(-t), lambda t: 1.5 * np.exp(-t), walls="absorbing")
    run = dw.evolve(DRIFTING, 0.0, times := np.linspace(0, 4, 201), grid)
    assert run.lost[-1, 0, 1] == pytest.approx(0.83823, abs=2e-5)
    assert np.trapezoid(run.mass, times) == pytest.approx(0.59943, abs=1e-4)
    assert run.p.sum(axis=1) * run.grid.cell_volume == pytest.approx(run.mass)
    assert not run.p[50, np.abs(run.grid.axes[0]) > 1.5 / np.e + 0.1].any()


def test_a_wall_that_moves_at_a_steady_speed_gives_walds_law_for_each_swept_speed():
    grid, times = dw.Grid(-7, lambda t, speed=0.0: 2 - speed * t, 300, walls=(None, "absorbing")), np.linspace(0, 2, 11)
    run = dw.evolve(DRIFTING, 0.0, times, grid, sweep={"speed": [-0.5, 1.0]})
    for lost, pace in zip(run.lost, (0.5, 2)):
        assert lost[:, 0, 1] == pytest.approx(stats.invgauss(1 / (2 * pace), scale=4).cdf(times), abs=1e-3)


@pytest.mark.parametrize("width", [lambda t: 1 - t, lambda t: np.sqrt(1 - t), lambda t: np.exp(-10 * t)])
def test_walls_that_meet_take_all_the_mass_and_leave_no_moments(width):
    run = dw.evolve(
        DRIFTING, 0.0, [0, 0.1, 2], dw.Grid(lambda t: -width(t), width, 80, walls="absorbing"), params={"v": 0.0}
    )
    assert run.lost[-1, 0] == pytest.approx([0.5, 0.5]) and run.mass[-1] == 0 and np.isnan(run.mean[-1, 0])


def test_walls_that_jump_take_what_they_pass_over():
    grid = dw.Grid(-7, lambda t: np.where(t < 1, 7, 0.5), 140, walls="absorbing")
    assert dw.evolve(DRIFTING, 0.0, [0, 1], grid).lost[-1, 0, 1] == pytest.approx(stats.norm.sf(0.5, 1), abs=1e-3)


def test_a_piston_carries_a_density_along():
    grid = dw.Grid(lambda t: t, lambda t: t + 2, 60, walls="reflecting")
    run = dw.evolve(dw.Model(dim=1, noise=dw.White(2.0)), dw.Density(lambda x: 1.0), [0, 10], grid)
    assert run.mean[-1, 0] == pytest.approx(10 + stats.truncexpon(2).mean(), abs=1e-3)


def test_moments_on_a_circle_go_the_short_way_round():
    grid = dw.Grid([0, -4], [2 * np.pi, 4], [100, 50], walls=["periodic", None])
    cov = np.array([[0.09, 0.1], [0.1, 0.4]])
    run = dw.evolve(dw.Model(dim=2, noise=dw.White(0.01)), dw.Gaussian([-0.1, 0], cov), [0, 1], grid)
    assert run.mean[1] == pytest.approx([2 * np.pi - 0.1, 0], abs=1e-6)
    assert run.cov[1] == pytest.approx(cov + 0.01 * np.eye(2), abs=1e-6)


@pytest.mark.parametrize("ratio", [0.2, 2, 10])
@pytest.mark.parametrize("walls", ["reflecting", "periodic"])
def test_a_stratonovich_density_goes_as_one_over_a_diffusion_that_jumps(ratio, walls):
    noise = dw.White(
        diffusion=lambda x: np.where(x > 0.0123, ratio, 1.0) * (2 + np.cos(np.pi * x)), calculus="stratonovich"
    )
    found = dw.stationary(dw.Model(dim=1, noise=noise), dw.Grid(-1, 1, 1000, walls=walls))
    assert found.p[250] / found.p[749] == pytest.approx(ratio, rel=2e-3)


def test_skew_brownian_motion_goes_either_way_alike_in_stratonovichs_calculus():
    noise = dw.White(diffusion=lambda x: [np.where(x[0] > 0, 3.0, 1.0), 1.0], calculus="stratonovich")
    run = dw.evolve(dw.Model(dim=2, noise=noise), [-0.5, 0], [0, 1], dw.Grid([-6, -5], [14, 5], [400, 30]))
    assert run.marginal(0)[1, 120:].sum() * 0.05 == pytest.approx(stats.norm.sf(0.5), abs=0.01)
