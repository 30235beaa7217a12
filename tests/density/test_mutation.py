"""The Fokker-Planck equation against exact solutions."""

import numpy as np
import pytest
from scipy import linalg, stats

import driftwell as dw

# Drift matrix, noise, start's mean and variance, half-width, end.
LINEAR = {
    "P1": ([[-1]], [[0.5]], [2], 0.05, 5, 1),
    "P2": ([[-0.5, 2], [-2, -0.5]], [[0.4, 0.15], [0.15, 0.3]], [2, 0], 0.1, 5, 1),
    "P3": ([[-0.5, 1, 0], [-1, -0.5, 0.5], [0, -0.5, -1]], 0.4 * np.eye(3), [1, 0, 0.5], 0.2, 4.5, 1),
    "P4": ([[0, 1], [-1, -0.5]], [[0, 0], [0, 0.5]], [2, 0], 0.1, 5, 2),
    "4-d": (np.eye(4, k=1) - np.eye(4), 0.5 * np.eye(4) + 0.1, [0.5, 0, 0, -0.5], 0.4, 3.6, 0.2),
}
WALK = dw.Model(dim=1, noise=dw.White(1.0))


def l1(run, exact):
    return np.abs(run.p[-1] - exact).sum() * run.grid.cell_volume


def linear_run(name, cells, **options):
    a, noise, mean, var, half, end = (np.array(entry, float) for entry in LINEAR[name])
    model, grid = dw.Model(lambda x: a @ x, dim=len(a), noise=dw.White(noise)), dw.Grid([-half] * len(a), half, cells)
    run = dw.evolve(model, dw.Gaussian(mean, var), [0, end], grid, **options)
    flow, steady = linalg.expm(end * a), linalg.solve_continuous_lyapunov(a, -noise)
    exact = stats.multivariate_normal(flow @ mean, steady + flow @ (var * np.eye(len(a)) - steady) @ flow.T)
    return run, l1(run, exact.pdf(grid.points))


@pytest.mark.parametrize(
    ("name", "cells", "tolerance"),
    [("P1", 50, 1e-4), ("P2", 41, 1e-3), ("P3", 23, 1e-2), ("P4", 33, 1e-2), ("4-d", 16, 1e-2)],
)
def test_gaussians_converge_at_eighth_order_with_mass_kept_and_no_negative_density(name, cells, tolerance):
    factor = 1.4 if name == "4-d" else 2
    (coarse, coarse_error), (fine, fine_error) = (linear_run(name, n, tol=1e-9) for n in (cells, round(factor * cells)))
    assert coarse_error < tolerance
    assert np.log(coarse_error / fine_error) / np.log(factor) > 6
    assert coarse.p.min() >= 0
    assert fine.p[-1].sum() * fine.grid.cell_volume == pytest.approx(1, abs=1e-13)
    assert fine_error / 2 < fine.spatial_error[-1] < 20 * fine_error


def test_noise_on_one_axis_only_still_moves_the_other():
    assert linear_run("P4", 64)[0].mean[-1, 0] == pytest.approx(-0.141, abs=5e-4)


def test_time_dependent_drift_in_an_off_centre_box():
    model = dw.Model(lambda x, t: t, dim=1, noise=dw.White(0.1))
    run = dw.evolve(model, dw.Gaussian(0, 0.1), [0, 1], dw.Grid(-3, 7, 150))
    assert (run.mean[-1, 0], run.cov[-1, 0, 0]) == pytest.approx((0.5, 0.2), abs=1e-7)


def test_inputs_switch_between_the_saved_times():
    model = dw.Model(lambda x, u: u, dim=1, noise=dw.White(0.1), inputs=["u"])
    run = dw.evolve(model, dw.Gaussian(0, 0.1), [0, 1], dw.Grid(-4, 4, 100), inputs={"u": dw.Signal([0, 0.3], [2, -1])})
    assert run.mean[-1, 0] == pytest.approx(0.6 - 0.7, abs=1e-7)


def swaying(cells, **options):
    model = dw.Model(lambda x, t: 3 * np.cos(5 * t) - x, dim=1, noise=dw.White(1.0))
    return dw.evolve(model, dw.Gaussian(0, 0.5), [0, 1], dw.Grid(-6, 6, cells), **options)


def test_time_steps_have_fifth_order_when_the_drift_depends_on_time():
    reference = swaying(30, tol=1e-13).p[-1]
    errors = [l1(swaying(30, dt=dt, tol=1), reference) for dt in (1 / 40, 1 / 80)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("cells", [200, 2000])
def test_tol_bounds_the_error_of_explicit_and_implicit_steps(cells, tol):
    run = swaying(cells, tol=tol)
    mean = 3 * (np.cos(5) + 5 * np.sin(5) - np.exp(-1)) / 26
    assert l1(run, stats.norm(mean, np.sqrt(0.5)).pdf(run.grid.axes[0])) < tol
    assert cells == 200 or run.implicit_steps > run.steps / 2


@pytest.mark.parametrize("walls", [None, "periodic"])
def test_a_stiff_problem_goes_implicit_by_itself(walls):
    model = dw.Model(lambda x: [-x[0], -300 * x[1]], dim=2, noise=dw.White([0.5, 600]))
    grid = dw.Grid([-3.5, -7], [4.5, 7], [80, 80], [walls, None])
    run = dw.evolve(model, dw.Gaussian([1, 1], 0.25), [0, 2], grid)
    assert run.implicit_steps > 0 and run.steps < 1000  # explicit steps would number over 10,000
    assert l1(run, stats.multivariate_normal([np.exp(-2), 0], [0.25, 1]).pdf(grid.points)) < 1e-6


@pytest.mark.parametrize(("calculus", "rate"), [("ito", 0.1 - 0.045), ("stratonovich", 0.1)])
def test_geometric_brownian_motion_converges_at_high_order(calculus, rate):
    model = dw.Model(lambda x: 0.1 * x, dim=1, noise=dw.White(diffusion=lambda x: 0.3 * x, calculus=calculus))
    errors = []
    for grid in (dw.Grid(0, 12, 150), dw.Grid(0, 12, 300)):
        run = dw.evolve(model, dw.Density(stats.lognorm(0.25).pdf(grid.axes[0])), [0, 0.5], grid, tol=1e-9)
        errors.append(l1(run, stats.lognorm(np.sqrt(0.0625 + 0.045), scale=np.exp(rate / 2)).pdf(grid.axes[0])))
    assert errors[0] < 1e-3 and np.log2(errors[0] / errors[1]) > 6


def test_mass_at_reflecting_walls_converges_at_second_order():
    model, errors = dw.Model(lambda x: 1.0, dim=1, noise=dw.White(2.0)), []
    for cells in (20, 40, 80):
        grid = dw.Grid(0, 1, cells, "reflecting")
        run = dw.evolve(model, 0.3, [0, 5], grid, tol=1e-9)
        assert run.p[-1].sum() * grid.cell_volume == pytest.approx(1, abs=1e-14)
        errors.append(l1(run, np.exp(grid.axes[0]) / (np.e - 1)))
    assert errors[0] < 2e-4 and np.log2(errors[1] / errors[2]) == pytest.approx(2, abs=0.1)


def test_correlated_noise_has_no_flux_through_oblique_walls():
    noise, slope = np.array([[1, 0.6], [0.6, 0.8]]), np.array([1.0, -2.0])
    model, errors = dw.Model(lambda x: noise @ slope / 2, dim=2, noise=dw.White(noise)), []
    for grid in (dw.Grid([0, 0], 1, 16, "reflecting"), dw.Grid([0, 0], 1, 32, "reflecting")):
        exact = np.exp(grid.points @ slope) / np.prod(np.expm1(slope) / slope)
        errors.append(l1(dw.evolve(model, dw.Density(np.ones(grid.shape)), [0, 10], grid), exact))
    assert errors[1] < 2e-3 and np.log2(errors[0] / errors[1]) > 1.7


def test_a_point_start_near_a_wall_leaves_by_it():
    run = dw.evolve(WALK, 0.9, [0, 1e-4, 1e-3, 0.01, 30], dw.Grid(-1, 1, 100, "absorbing"))
    assert run.lost[-1, 0] == pytest.approx([0.05, 0.95], abs=1e-4)
    assert run.p.min() >= 0
    assert run.mass + run.lost.sum(axis=(1, 2)) == pytest.approx(1, abs=1e-9)


def test_noise_is_a_variance_in_the_mean_exit_time():
    times = np.linspace(0, 4, 2001)
    run = dw.evolve(dw.Model(dim=1, noise=dw.White(4.0)), 0, times, dw.Grid(-1, 1, 101, "absorbing"))
    assert np.trapezoid(run.mass, times) == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_loss_rate_is_the_first_passage_density(axis):
    model, times = dw.Model(lambda x: np.eye(2)[axis], dim=2, noise=dw.White(1.0)), np.linspace(0, 1.5, 7)
    order = slice(None, None, 1 - 2 * axis)
    grid = dw.Grid([-5, -1][order], 1, [240, 4][order], [(None, "absorbing"), "periodic"][order])
    run = dw.evolve(model, [0, 0], times, grid)
    assert run.loss_rate[1:, axis, 1] == pytest.approx(stats.invgauss(1).pdf(times[1:]), abs=2e-3)
    assert run.lost[:, axis, 1] == pytest.approx(stats.invgauss(1).cdf(times), abs=5e-4)


@pytest.mark.parametrize("shape", [(32, 5), (5, 32), (5, 32, 6), (1001,)])
def test_periodic_walls_carry_a_wave_round(shape):
    dim, axis = len(shape), int(np.argmax(shape))
    grid = dw.Grid([0] * dim, 2 * np.pi, shape, "periodic")
    model = dw.Model(lambda x: np.full(dim, 2.0), dim=dim, noise=dw.White(0.5 * np.eye(dim) + 0.1))
    run = dw.evolve(model, dw.Density(lambda x: 1 + np.cos(x[axis])), [0, 4], grid)
    assert l1(run, (1 + np.exp(-1.2) * np.cos(grid.points[..., axis] - 8)) / (2 * np.pi) ** dim) < 1e-6


@pytest.mark.parametrize("noise", [0, 1e-4])
@pytest.mark.parametrize("dim", [1, 2])
def test_a_jump_travels_without_ringing(dim, noise):
    grid = dw.Grid([0] * dim, [4, 1][:dim], [400, 4][:dim], "reflecting")
    model = dw.Model(lambda x: [1.0, 0.0][:dim], dim=dim, noise=dw.White(noise))
    run = dw.evolve(model, dw.Density(lambda x: np.where(abs(x[0] - 1) < 0.5, 1, 0)), np.linspace(0, 2, 9), grid)
    assert run.p.min() >= 0 and run.p.max() < 1.005
    assert np.abs(np.diff(run.marginal(0)[-1])).sum() < 2.02
    assert run.mean[-1, 0] == pytest.approx(3, abs=1e-3)


def test_a_point_start_has_one_peak_at_all_times():
    run = dw.evolve(WALK, 0.013, np.r_[0, np.geomspace(1e-5, 1, 30)], dw.Grid(-6, 6, 240))
    assert np.abs(np.diff(run.p)).sum(axis=1) == pytest.approx(2 * run.p.max(axis=1), rel=1e-4)
    assert run.mean[:, 0] == pytest.approx(0.013, abs=1e-7)
    assert l1(run, stats.norm(0.013).pdf(run.grid.axes[0])) < 5e-4


def test_drift_piles_mass_against_a_wall_without_ripples():
    model, grid = dw.Model(lambda x: 1.0, dim=1, noise=dw.White(1e-4)), dw.Grid(0, 1, 100, "reflecting")
    with pytest.warns(dw.AccuracyWarning, match="too coarse"):
        run = dw.evolve(model, dw.Gaussian(0.4, 0.005), [0, 2], grid)
    assert run.p[-1, -2:].sum() * grid.cell_volume > 0.99


def test_a_rotation_without_noise_stays_stable_for_ten_turns():
    model = dw.Model(lambda x: [x[1], -x[0]], dim=2)
    run = dw.evolve(model, dw.Gaussian([1.5, 0], 0.2), [0, 20 * np.pi], dw.Grid([-5, -5], 5, 70))
    assert l1(run, run.p[0]) < 1e-2  # the eighth-order phase error over this distance is about 5e-3


def test_a_density_that_is_infinite_at_a_wall_keeps_its_moments():
    model = dw.Model(lambda x: 0.04 - x, dim=1, noise=dw.White(diffusion=lambda x: 0.5 * np.sqrt(x)))
    run = dw.evolve(model, 0.04, [0, 1], dw.Grid(0, 1.5, 600, "reflecting"))
    assert (run.mean[-1, 0], run.cov[-1, 0, 0]) == pytest.approx((0.04, 0.00432), rel=0.02)


def test_the_density_agrees_with_simulated_paths_on_a_nonlinear_model():
    noise = dw.White(diffusion=lambda x: [[0.3, 0.1 * x[1]], [0.2 * np.sin(x[0]), 0.6]])
    model = dw.Model(lambda x: [x[1], x[0] - x[0] ** 3 - 0.5 * x[1]], dim=2, noise=noise)
    start = dw.Gaussian([0.5, 0], 0.1)
    run = dw.evolve(model, start, [0, 1.5], dw.Grid([-3.2, -4.5], [3.2, 4.5], 64))
    paths = dw.simulate(model, start, [0, 1.5], paths=100_000, dt=2e-3, keep="moments", seed=1)
    assert run.mean[-1] == pytest.approx(paths.mean[-1], abs=0.01)
    assert run.cov[-1] == pytest.approx(paths.cov[-1], abs=0.01)


def test_marginals_and_the_current_of_a_gaussian():
    run = linear_run("P2", 96)[0]
    a, noise = (np.array(entry) for entry in LINEAR["P2"][:2])
    assert run.marginal(1)[-1] == pytest.approx(
        stats.norm(run.mean[-1, 1], run.std[-1, 1]).pdf(run.grid.axes[1]), abs=1e-5
    )
    assert np.array_equal(run.marginal(("x1", "x0"))[0], run.p[0].T)
    x = run.grid.points
    velocity = x @ a.T + (x - run.mean[-1]) @ np.linalg.inv(run.cov[-1]) @ noise / 2
    assert run.current()[-1] == pytest.approx(velocity * run.p[-1][..., None], abs=1e-5)


@pytest.mark.parametrize("start", [[0.2, 0.1, 0], dw.Gaussian(0, 0.05)])
def test_threads_do_not_change_a_bit(start):
    model = dw.Model(lambda x, t: np.roll(x, 1) * np.cos(t), dim=3, noise=dw.White(np.eye(3) + 0.2))
    grid = dw.Grid([-1] * 3, 1, [40, 30, 21], ["periodic", "absorbing", "reflecting"])
    one, three = (dw.evolve(model, start, [0, 0.01], grid, fitness=lambda x, z: x @ z, threads=n) for n in (1, 3))
    assert np.array_equal(one.p, three.p) and np.array_equal(one.lost, three.lost)


def test_units_do_not_matter():
    def run(metre, second):
        model = dw.Model(lambda x: (x - x**3 / metre**2) / second, dim=1, noise=dw.White(metre**2 / second))
        return dw.evolve(model, 0.5 * metre, [0, 3 * second], dw.Grid(-3 * metre, 3 * metre, 100)).p * metre

    assert run(1e-12, 1e9) == pytest.approx(run(1, 1), abs=1e-8)
