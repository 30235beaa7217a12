"""Long steps by a Faber series, against SciPy's exponential of the same operator and against closed forms."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import driftwell as dw
from driftwell._support.native import core

CASES = {
    "no noise on a ring": (lambda x: 2 + np.sin(x), None, dw.Grid(0, 2 * np.pi, 150, "periodic"), 3, 0.3, 6),
    "no drift": (None, dw.White(diffusion=lambda x: 1 + x**2 / 9), dw.Grid(-3, 3, 151, "reflecting"), 1, 0.2, 0.3),
    "double well": (lambda x: x - x**3, dw.White(0.4), dw.Grid(-2.5, 2.5, 130, "absorbing"), 0.5, 0.1, 2),
    "pendulum": (
        lambda x: [x[1], -np.sin(x[0]) - x[1] / 2],
        dw.White([0, 1]),
        dw.Grid([-np.pi, -5], [np.pi, 5], [26, 34], ["periodic", "absorbing"]),
        [0.5, 0],
        0.3,
        4,
    ),
    "nearly singular noise": (
        lambda x: [x[1] - x[0], -x[0] - x[1]],
        dw.White([[1, 0.95], [0.95, 1]]),
        dw.Grid([-4, -4], 4, [29, 31], "reflecting"),
        [1, 0],
        0.4,
        2,
    ),
}


@pytest.mark.filterwarnings("ignore:The grid is too coarse")  # for the little that far walls absorb
@pytest.mark.parametrize("tol", [1e-4, 1e-10])
@pytest.mark.parametrize("name", CASES)
def test_a_few_long_steps_match_the_matrix_exponential(name, tol):
    drift, noise, grid, mean, var, end = CASES[name]
    model = dw.Model(drift, dim=grid.dim, noise=noise)
    run = dw.evolve(model, dw.Gaussian(mean, var), [0, end], grid, tol=tol)
    stepper = core.DensityStepper(core.DensityPlan(grid.native(), model.equations({}).system, None, False), [])
    units = np.eye(run.p[0].size).reshape(-1, *grid.shape)
    operator = np.array([stepper.rate(unit, 0, []).ravel() for unit in units]).T
    exact = linalg.expm(end * operator) @ run.p[0].ravel()
    ripples = -exact[exact < 0].sum()  # a saved density has them filled in
    assert (np.abs(run.p[-1].ravel() - exact).sum() - 2.5 * ripples) * grid.cell_volume < tol
    assert run.steps < 15 and run.implicit_steps == 0


def test_long_steps_keep_the_digits_of_a_rare_escape():
    model, grid = dw.Model(dim=1, noise=dw.White(1.0)), dw.Grid(-8, 6, 700, (["absorbing", "absorbing"],))
    run = dw.evolve(model, dw.Gaussian(0, 0.1), [0, 0.9], grid)
    assert run.steps < 15
    assert run.lost[-1, 0, 1] == pytest.approx(special.erfc(6 / np.sqrt(2)), rel=0.01)
    tail = np.abs(grid.axes[0] + 5.5) < 0.5
    assert run.p[-1, tail] == pytest.approx(stats.norm.pdf(grid.axes[0][tail]), rel=1e-3)


def test_a_long_step_does_not_hide_that_the_density_was_squeezed_below_a_cell():
    model = dw.Model(lambda x: -x, dim=1)
    with pytest.warns(dw.AccuracyWarning):
        run = dw.evolve(model, dw.Gaussian(0.3, 0.5), [0, 6], dw.Grid(-5, 5, 200))
    assert run.p[-1, np.abs(run.grid.axes[0]) > 0.5].sum() * run.grid.cell_volume < 1e-3


def test_a_squeeze_in_the_last_few_steps_is_counted():
    model = dw.Model(lambda x: np.sin(4.3 * x + 1), dim=1)
    with pytest.warns(dw.AccuracyWarning, match="too coarse"):
        dw.evolve(model, dw.Gaussian(0, 0.4), [0, 0.42], dw.Grid(-5, 5, 72))
