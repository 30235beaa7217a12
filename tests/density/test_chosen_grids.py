"""Grids that the library chooses, and the estimate of a grid's error."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, linalg, special, stats

import driftwell as dw
from density.problems import problem
from driftwell.density import refinement

pytestmark = pytest.mark.any_isa
OU = dw.Model(lambda x, rate=1.0: -rate * x, dim=1, noise=dw.White(2.0))


def suggested(warning):
    return eval("dw." + str(warning[0].message).split("Try ")[1].rstrip("."))


def l1(found, pdf, row=-1):
    p, grid = found.p.reshape(-1, *found.grid.shape)[row], found.grid
    return np.abs(p - pdf(grid.axes[0])).sum() * grid.cell_volume


@pytest.mark.parametrize("seed", range(50))
def test_a_chosen_grid_meets_its_error_and_a_coarse_one_knows_a_third_of_its_own(seed):
    given = problem(seed)
    found = given.solve(None)
    assert given.error(found) < 1e-3
    for cells in (9, 14, 23, 40)[: 5 - found.grid.dim]:
        with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
            coarse = given.solve(replace(found.grid, shape=cells))
        error = min(given.error(coarse), 2)
        assert error < 1e-3 or np.ravel(coarse.spatial_error)[-1] > error / 3


def test_every_row_after_a_point_start_is_resolved():
    times = np.r_[0, np.geomspace(1e-4, 5, 12)]
    run = dw.evolve(dw.Model(np.tanh, dim=1, noise=dw.White(1.0)), 0.5, times)
    for row, t in list(enumerate(times))[1:]:
        assert (
            l1(run, lambda x, t=t: stats.norm.pdf(x, 0.5, t**0.5) * np.cosh(x) / np.cosh(0.5) / np.exp(t / 2), row)
            < 1e-3
        )


def test_cauchy_tails_get_a_box_that_holds_them():
    found = dw.stationary(dw.Model(lambda x: -2 * x / (1 + x * x), dim=1, noise=dw.White(2.0)))
    assert l1(found, stats.cauchy.pdf) + 2 * stats.cauchy.sf(found.grid.upper[0]) < 1e-3


def test_a_tighter_tolerance_is_met():
    model = dw.Model(lambda x: x * (1 - x), dim=1, noise=dw.White(diffusion=lambda x: x / 2))
    assert l1(dw.stationary(model, spatial_tol=1e-7), stats.gamma(7, scale=1 / 8).pdf) < 1e-7


def test_a_far_well_that_holds_most_of_the_mass_is_found():
    def potential(x):
        return (x * (x - 40) / 40) ** 2 * 10 - x / 20

    model = dw.Model(lambda x: 1 / 20 - x * (x - 40) * (2 * x - 40) / 80, dim=1, noise=dw.White(2.0))
    x = np.linspace(-5, 45, 50_001)
    assert dw.stationary(model).mean[0] == pytest.approx(np.average(x, weights=np.exp(-potential(x))), abs=1e-2)


def test_a_function_as_the_start_is_found_wherever_it_lies():
    run = dw.evolve(
        dw.Model(dim=1, noise=dw.White(1.0)), dw.Density(lambda x: np.where(abs(x - 300) < 1, 1, 0)), [0, 1]
    )
    assert l1(run, lambda x: (stats.norm.cdf(x, 299) - stats.norm.cdf(x, 301)) / 2) < 1e-3


def test_an_infinite_end_is_chosen_beside_an_absorbing_wall():
    model, times = dw.Model(lambda x: 1 + 0 * x, dim=1, noise=dw.White(1.0)), np.linspace(0, 4, 21)
    run = dw.evolve(model, 0.0, times, dw.Grid(-np.inf, 2, walls=(None, "absorbing")))
    wald = stats.invgauss(1 / 2, scale=4)
    assert run.lost[:, 0, 1] == pytest.approx(wald.cdf(times), abs=1e-3)
    assert run.loss_rate[:, 0, 1] == pytest.approx(wald.pdf(times), abs=1e-3)


def test_a_sweep_shares_one_grid_and_labels_its_axis():
    rates = np.array([0.5, 1, 4])
    run, found = (
        dw.evolve(OU, lambda x0=2.0: x0, [0, 1], sweep={"rate": rates, "x0": -rates}),
        dw.stationary(OU, sweep={"rate": rates}),
    )
    assert run.mean[:, 1, 0] == pytest.approx(-rates * np.exp(-rates), abs=1e-4)
    assert found.std[:, 0] == pytest.approx(rates**-0.5, rel=1e-3) and found.spatial_error.shape == (3,)
    assert found.to_xarray().p.dims == ("rate", "x0") and run.marginal(0).shape == run.p.shape
    assert np.abs(found.current()).max() < 1e-3 < np.abs(run.current()[:, 1]).max()


def test_a_density_that_cannot_fit_in_memory_is_refused_with_a_shape_that_would():
    model = dw.Model(lambda x: 1 + 0 * np.sin(x), dim=3, noise=dw.White(1e-8))
    with pytest.raises(ValueError, match=r"GB of memory\. A shape of \[\d+, \d+, \d+\] would fit"):
        dw.evolve(model, 0.0, [0, 1])


def test_a_search_that_runs_out_of_budget_says_what_it_reached(monkeypatch):
    monkeypatch.setattr(refinement, "_MOST_WORK", 1e5)
    with pytest.warns(dw.AccuracyWarning, match="short of 1e-09"):
        dw.evolve(dw.Model(dim=1, noise=dw.White(1.0), bounds=(0, None)), 0.2, [0, 1], spatial_tol=1e-9)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dw.stationary(dw.Model(dim=1, noise=dw.White(1.0))), dw.NumericalError, "without limit"),
        (lambda: dw.evolve(dw.Model(lambda x: -x, dim=1), 1.0, [0, 1]), ValueError, "stays a point"),
        (lambda: dw.evolve(OU, dw.Density(np.ones(9)), [0, 1]), ValueError, "give that Grid"),
        (lambda: dw.evolve(OU, dw.Density(lambda x: 1.0), [0, 1]), ValueError, "does not fall off"),
        (lambda: dw.evolve(dw.Model(dim=5, noise=dw.White(1.0)), 0, [0, 1]), ValueError, "up to 4 states"),
        (lambda: dw.evolve(OU, 0, [0, 1], dw.Grid(-5, 5, 50), spatial_tol=1e-4), ValueError, "leave out"),
        (lambda: dw.Grid(-np.inf, 1, walls="absorbing"), ValueError, "infinite end"),
        (lambda: dw.GridFilter(dw.Grid(0, 1)), ValueError, "a shape"),
    ],
)
def test_bad_input_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_error_of_an_escape_rate_is_known_and_the_advised_grid_mends_it():
    x = np.linspace(-9, 5, 200_001)
    slope = integrate.cumulative_trapezoid(stats.norm.pdf(x), x, initial=0) / stats.norm.pdf(x)
    time = np.trapezoid(slope[x >= 0], x[x >= 0])
    with pytest.warns(dw.AccuracyWarning, match="too coarse") as caught:
        coarse = dw.stationary(OU, dw.Grid(-5, 5, 30, walls=[(None, "absorbing")]))
    assert abs(coarse.growth_rate * time + 1) / 3 < coarse.spatial_error
    assert dw.stationary(OU, suggested(caught)).growth_rate * time == pytest.approx(-1, abs=0.02)


def test_a_start_that_the_box_cuts_off_is_reported():
    twin = dw.Density(lambda x: np.exp(-(x**2)) + np.exp(-((x - 12) ** 2)))
    for start in (twin, dw.Gaussian(0, 25)):
        with pytest.warns(dw.AccuracyWarning, match="upper edge") as caught:
            run = dw.evolve(OU, start, [0, 1], dw.Grid(-6, 6, 60))
        assert run.spatial_error[-1] > 0.2
    assert dw.evolve(OU, start, [0, 1], suggested(caught)).cov[-1, 0, 0] == pytest.approx(1 + 24 / np.e**2, rel=0.02)


def test_the_error_survives_pickling():
    run = dw.evolve(OU, dw.Gaussian(1, 0.3), [0, 1], dw.Grid(-6, 6, 40))
    assert 0 < pickle.loads(pickle.dumps(run)).spatial_error[-1] == run.spatial_error[-1] < 1e-2


def test_a_fitter_peak_beyond_the_nearest_is_found():
    def fitness(x):
        return np.exp(-x * x) + 1.5 * np.exp(-((x - 8) ** 2))

    x, h = np.linspace(-4, 12, 1601), 0.01
    exact = linalg.eigvalsh_tridiagonal(fitness(x) - 0.05 / h**2, np.full(1600, 0.025 / h**2))[-1]
    assert dw.stationary(dw.Model(dim=1, noise=dw.White(0.05)), fitness=fitness).growth_rate == pytest.approx(
        exact, abs=1e-4
    )


def test_a_well_with_a_narrow_basin_is_found():
    model, x = (
        dw.Model(lambda x: -x - 52 * (x - 10) * np.exp(-((x - 10) ** 2) / 2), dim=1, noise=dw.White(2.0)),
        np.linspace(-9, 15, 9001),
    )
    exact = np.average(x, weights=np.exp(52 * np.exp(-((x - 10) ** 2) / 2) - x * x / 2))
    assert dw.stationary(model).mean[0] == pytest.approx(exact, abs=0.01)


def test_wells_behind_a_steep_pass_keep_their_shares():
    def drift(x):
        share = special.expit(np.log(1 / 0.7) - (x - 30) ** 2 / 0.18 + x * x / 2)
        return -(1 - share) * x - share * (x - 30) / 0.09

    found = dw.stationary(dw.Model(drift, dim=1, noise=dw.White(2.0)))
    assert l1(found, lambda x: 0.7 * stats.norm.pdf(x) + 0.3 * stats.norm.pdf(x, 30, 0.3)) < 1e-3


def test_flat_wells_in_different_places_share_a_sweep():
    found = dw.stationary(dw.Model(lambda x, c=0.0: -((x - c) ** 3), dim=1, noise=dw.White(0.01)), sweep={"c": [0, 1]})
    assert found.mean[:, 0] == pytest.approx([0, 1], abs=1e-4)
    assert found.std[:, 0] == pytest.approx([stats.gennorm(4, scale=0.02**0.25).std()] * 2, rel=1e-3)


def test_a_stratonovich_jump_needs_no_grid():
    noise = dw.White(diffusion=lambda x: np.where(x > 0.3, 2.0, 1.0), calculus="stratonovich")
    run = dw.evolve(dw.Model(dim=1, noise=noise), 0.0, [0, 1], spatial_tol=0.01)
    assert l1(run, lambda x: np.where(x > 0.3, stats.norm.pdf(x, -0.3, 2), stats.norm.pdf(x))) < 0.01
