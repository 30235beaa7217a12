import numpy as np
import pytest

import driftwell as dw

pytestmark = pytest.mark.any_isa
START = dw.Gaussian(0, 0.04)


def barrier(x):
    """Minus the slope of a potential 5 high and 0.01 wide, at 1."""
    return 1e5 * (x - 1) * np.exp(-(((x - 1) / 0.01) ** 2))


@pytest.mark.parametrize(
    ("drift", "grid"),
    [
        (barrier, dw.Grid(-8, 8, 100)),
        (lambda x: -10 * np.sin(20 * np.pi * x), dw.Grid(-10.05, 10.05, 201)),
        (lambda x: [0 * x[0], barrier(x[1])], dw.Grid([-8, -8], 8, [90, 100])),
    ],
)
def test_a_drift_that_hides_between_the_centres_is_reported(drift, grid):
    with pytest.warns(dw.AccuracyWarning, match="too coarse"):
        dw.evolve(dw.Model(drift, dim=grid.dim, noise=dw.White(1.0)), START, [0, 2], grid)


def test_the_error_of_a_stationary_density_counts_ripples_within_a_cell():
    model = dw.Model(lambda x: -x - 10 * np.sin(20 * np.pi * x), dim=1, noise=dw.White(1.0))
    with pytest.warns(dw.AccuracyWarning, match="too coarse"):
        coarse = dw.stationary(model, dw.Grid(-5.05, 5.05, 101))
    fine = dw.stationary(model, dw.Grid(-5.05, 5.05, 2001))
    for found in (coarse, fine):
        (x,), volume = found.grid.axes, found.grid.cell_volume
        exact = np.exp(np.cos(20 * np.pi * x) / np.pi - x**2) / (np.sqrt(np.pi) * np.i0(1 / np.pi))
        assert np.abs(found.p - exact).sum() * volume < 2 * found.spatial_error
    assert fine.spatial_error < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {
            "model": dw.Model(
                dim=1, noise=dw.White(diffusion=lambda x: 1 - 0.995 * np.exp(-(((x - 0.31) / 0.003) ** 2)))
            )
        },
        {
            "model": dw.Model(dim=1, noise=dw.White(1.0)),
            "fitness": lambda x: 500 * np.exp(-(((x - 0.31) / 0.002) ** 2)),
        },
    ],
)
def test_a_diffusion_or_a_fitness_that_hides_between_the_centres_is_reported(options):
    with pytest.warns(dw.AccuracyWarning, match="too coarse"):
        dw.evolve(initial=START, times=[0, 1], grid=dw.Grid(-6, 6, 60), **options)


@pytest.mark.parametrize("centre", [0.0, 0.013, 0.05])
def test_a_jump_of_the_drift_is_placed_within_its_cell(centre):
    found = dw.stationary(dw.Model(lambda x: -np.sign(x - centre), dim=1, noise=dw.White(1.0)), dw.Grid(-6, 6, 120))
    assert found.mean[0] == pytest.approx(centre, abs=2e-3)


def test_a_spike_in_the_start_keeps_its_mass():
    start = dw.Density(lambda x: np.exp(-((x + 1) ** 2)) + 1e3 * np.exp(-(((x - 2.013) * 1e3) ** 2)))
    run = dw.evolve(dw.Model(dim=1, noise=dw.White(1.0)), start, [0, 1], dw.Grid(-8, 8, 160))
    assert run.mean[1, 0] == pytest.approx(0.5065, abs=0.03)


def grid_filter(drift, prior, grid, times=(0, 2 * np.pi), noise=0.1):
    model = dw.Model(drift, dim=1, noise=dw.White(noise), obs_noise=dw.Independent(1.0))
    return dw.filter(model, times, [0.0, 0.0], prior=prior, method=dw.GridFilter(grid))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grid_filter(lambda x, t: 5 * np.sin(t) + 0 * x, dw.Gaussian(0, 0.25), dw.Grid(-10, 8, 300)), "edge"),
        (lambda: grid_filter(barrier, START, dw.Grid(-8, 8, 100), noise=0.5), "within a cell"),
        (lambda: grid_filter(lambda x: x, 0.0, dw.Grid(-4, 4, 200), (0, 3), 1e-3), "too coarse"),
        (lambda: grid_filter(lambda x: -x, dw.Gaussian(0, 9), dw.Grid(-4.5, 4.5, 200)), "of the prior"),
    ],
)
def test_the_grid_filter_reports_what_goes_wrong_before_and_between_its_rows(call, message):
    with pytest.warns(dw.AccuracyWarning, match=message):
        call()
