"""Stationary densities and their growth rates."""

import numpy as np
import pytest
from scipy import linalg, stats

import driftwell as dw


def l1(found, unscaled):
    return np.abs(found.p * found.grid.cell_volume - unscaled / unscaled.sum()).sum()


@pytest.mark.parametrize(("noise", "cells"), [(0.5, 40), (0.01, 300)])
def test_a_double_well_converges_at_high_order_however_high_its_barrier(noise, cells):
    model, errors = dw.Model(lambda x: x - x**3 + noise / 2, dim=1, noise=dw.White(noise)), []
    for grid in (dw.Grid(-3, 3, cells), dw.Grid(-3, 3, 2 * cells)):
        x = grid.axes[0]
        errors.append(l1(dw.stationary(model, grid), np.exp((x**2 - x**4 / 2) / noise + x)))
    assert errors[1] < 1e-3 and errors[1] < max(errors[0] / 2**6, 1e-11)


def test_drift_against_a_reflecting_wall():
    grid = dw.Grid(0, 1, 50, "reflecting")
    found = dw.stationary(dw.Model(lambda x: 1.0, dim=1, noise=dw.White(2.0)), grid)
    assert found.p == pytest.approx(np.exp(grid.axes[0]) / (np.e - 1), rel=1e-4)
    assert found.growth_rate == 0 and np.abs(found.current()).max() < 1e-3


def test_a_particle_with_noise_on_its_velocity_alone_has_the_gibbs_density():
    model = dw.Model(lambda x: [x[1], x[0] - x[0] ** 3 - x[1]], dim=2, noise=dw.White([0, 1]))
    grid = dw.Grid([-3, -4.5], [3, 4.5], 64)
    x, v = np.moveaxis(grid.points, -1, 0)
    assert l1(dw.stationary(model, grid), np.exp(x**2 - x**4 / 2 - v**2)) < 1e-4


@pytest.mark.parametrize(("dim", "cells"), [(2, 48), (3, 28)])
def test_a_rotating_linear_system_with_correlated_noise(dim, cells):
    a, noise = np.eye(dim, k=1) - np.eye(dim, k=-1) - np.eye(dim), np.eye(dim) + 0.3
    grid = dw.Grid([-5] * dim, 5, cells)
    found = dw.stationary(dw.Model(lambda x: a @ x, dim=dim, noise=dw.White(noise)), grid)
    assert l1(found, stats.multivariate_normal(cov=linalg.solve_continuous_lyapunov(a, -noise)).pdf(grid.points)) < 1e-3


def test_mutation_selection_balance_converges_at_high_order():
    model, errors = dw.Model(dim=1, noise=dw.White(0.5)), []
    for grid in (dw.Grid(-5, 5, 30), dw.Grid(-5, 5, 60)):
        found = dw.stationary(model, grid, fitness=lambda x: 3 - (x - 0.5) ** 2)
        errors.append(l1(found, stats.norm(0.5, np.sqrt(0.5)).pdf(grid.axes[0])))
    assert found.growth_rate == pytest.approx(2.5, abs=1e-7)
    assert np.log2(errors[0] / errors[1]) > 7
    run = dw.evolve(model, 0.0, [0, 50], grid, fitness=lambda x: 3 - (x - 0.5) ** 2)
    assert run.p[-1] == pytest.approx(found.p, abs=1e-6)


def test_a_non_local_fitness_has_the_kalman_bucy_steady_state():
    model = dw.Model(lambda x: -x, dim=1, noise=dw.White(1.0))
    found = dw.stationary(model, dw.Grid(-5, 5, 100), fitness=lambda x, z: -1.5 * (x - 1) ** 2 - 2 * (x - 1) * (z - 1))
    assert (found.mean[0], found.cov[0, 0]) == pytest.approx((5 / 8, 1 / 3), abs=1e-7)


def test_survivors_between_absorbing_walls():
    grid = dw.Grid([0, 0], np.pi, 60, "absorbing")
    found = dw.stationary(dw.Model(dim=2, noise=dw.White([1, 2])), grid)
    assert found.growth_rate == pytest.approx(-1.5, rel=1e-3)
    assert l1(found, np.sin(grid.points).prod(axis=-1)) < 1e-3


def test_a_current_flows_round_a_periodic_axis():
    found = dw.stationary(
        dw.Model(lambda x: 1 + np.sin(x) / 2, dim=1, noise=dw.White(1.0)), dw.Grid(0, 2 * np.pi, 64, "periodic")
    )
    assert np.ptp(found.current()) < 1e-8 and found.current().min() > 0.1


def force(x):
    """Of two wells 50 deep in units of the noise, one of them 0.8 deeper."""
    return np.array([x[0] - x[0] ** 3 + 0.002, *(-x[1:])])


@pytest.mark.parametrize(
    "grid",
    [
        None,
        dw.Grid([-1.5, -0.4], [1.5, 0.4], [150, 30]),
        dw.Grid([-1.3, -0.35, -0.35], [1.3, 0.35, 0.35], [110, 26, 26]),
    ],
)
def test_separated_wells_in_detailed_balance_are_weighed_in_any_dimension(grid):
    found = dw.stationary(dw.Model(force, dim=grid.dim if grid else 2, noise=dw.White(0.01)), grid)
    x = np.moveaxis(found.grid.points, -1, 0)
    assert (
        l1(found, np.exp(-200 * (x[0] ** 4 / 4 - x[0] ** 2 / 2 - 0.002 * x[0] + (x[1:] ** 2).sum(axis=0) / 2))) < 1e-6
    )


def test_wells_with_a_current_that_exchange_no_mass_are_reported():
    model = dw.Model(lambda x: np.array([[1, -0.5], [0.5, 1]]) @ force(x), dim=2, noise=dw.White(0.01))
    with pytest.warns(dw.AccuracyWarning, match="almost no mass"):
        dw.stationary(model, dw.Grid([-1.3, -0.35], [1.3, 0.35], [120, 30]))
