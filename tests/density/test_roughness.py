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
