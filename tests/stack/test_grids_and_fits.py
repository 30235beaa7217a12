"""Densities, fits and the (r, s) theory, as pictures and as labelled arrays."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from scipy import stats

import driftwell as dw

TIMES = np.linspace(0, 1, 5)
LINE = dw.Grid(-6, 6, 96)
PLANE = dw.Grid([-6, -8], [6, 8], [48, 56])
WALK = dw.Model(dim=1, noise=dw.White(lambda q=1.0: q), obs_noise=dw.Independent(1.0), names=["y"])
SLIDE = dw.Model(lambda x: [1, -2], dim=2, noise=dw.White(0.2), names=["east", "$north"])
SPREAD = dw.evolve(WALK, dw.Gaussian(0, 0.25), TIMES, LINE)
MOVED = dw.evolve(SLIDE, dw.Gaussian(0, 0.6), TIMES, PLANE)
SYSTEM = (0.5, 8.5, 0.8, 6.3, 9.9)


def colours(ax):
    return ax.collections[0].get_array()


def test_one_state_is_a_heat_map_with_time_across():
    ax = SPREAD.plot()
    exact = stats.norm(0, np.sqrt(0.25 + TIMES)).pdf(LINE.axes[0][:, None])
    np.testing.assert_allclose(colours(ax), exact, atol=1e-3)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "y")
    assert [line.get_label() for line in SPREAD.plot("curves").lines][-2:] == ["time = 0.75", "time = 1"]


@pytest.mark.parametrize(("states", "peak"), [(None, [0.5, -1]), ([1, "east"], [-1, 0.5])])
def test_two_states_are_drawn_the_right_way_round(states, peak):
    ax = MOVED.plot(states=states, time=0.52)
    corners = ax.collections[0].get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert np.average(centres.reshape(-1, 2), 0, colours(ax).ravel()).tolist() == pytest.approx(peak, abs=1e-3)
    assert ax.get_title() == "time = 0.5"


def test_other_states_are_integrated_out():
    north, p = MOVED.plot(states="$north", time=1).lines[0].get_data()
    assert p == pytest.approx(stats.norm(-2, 0.8**0.5).pdf(north), abs=2e-3)


@pytest.mark.parametrize("result", [SPREAD, MOVED], ids=["curve", "heat map"])
def test_an_animation_has_a_frame_for_each_time_and_ends_at_the_last(result, tmp_path):

    ax = plt.subplots(figsize=(3, 2))[1]
    result.plot("animation", ax=ax).save(tmp_path / "a.gif", writer="pillow")
    with Image.open(tmp_path / "a.gif") as film:
        assert film.n_frames == len(TIMES)
    np.testing.assert_array_equal(ax.lines[0].get_ydata() if ax.lines else colours(ax).T, result.p[-1])


def test_a_grid_filters_density_is_found_by_its_local_date():
    dates = pd.date_range("2024-01-01", periods=3, freq="D", tz="Asia/Tokyo")
    call = {"prior": dw.Gaussian(0, 1), "time_unit": "1D"}
    post = dw.filter(WALK, dates, [2, np.nan, 0], method=dw.GridFilter(dw.Grid(-9, 9, 180)), **call)
    x, p = post.plot("density", time="2024-01-01 11:00").lines[0].get_data()
    assert p == pytest.approx(stats.norm(1, 0.5**0.5).pdf(x), abs=1e-3)
    assert post.to_xarray()["p"].dims == ("time", "y_")
    with pytest.raises(ValueError, match="Only GridFilter"):
        dw.filter(WALK, dates, [2, np.nan, 0], **call).plot("density")


def test_a_density_is_saved_on_its_cell_centres(tmp_path):
    MOVED.to_xarray().to_netcdf(tmp_path / "a.nc", engine="scipy")
    p = xr.load_dataset(tmp_path / "a.nc", engine="scipy")["p"].sel(time=1)
    assert p.dims == ("east", "cell1") and p.cell1.long_name == "$north"
    assert p.cell1.weighted(p).mean().item() == pytest.approx(-2, abs=1e-3)
    table = MOVED.to_pandas("p").loc[1.0].reset_index()
    assert np.average(table[["east", "$north"]], 0, table["p"]) == pytest.approx([1, -2], abs=1e-3)


def test_a_stationary_density_is_a_curve_and_a_column():
    result = dw.stationary(dw.models.ornstein_uhlenbeck(sigma=2**0.5), LINE)
    column = result.to_pandas()["p"]
    assert column.to_numpy() == pytest.approx(stats.norm.pdf(column.index), abs=1e-3)
    np.testing.assert_array_equal(result.plot().lines[0].get_ydata(), column)


def test_exits_and_shares_end_at_their_known_limits():
    walled = dw.evolve(WALK, 0.5, [0, 5, 10], dw.Grid(-1, 1, 50, "absorbing"))
    ends = {line.get_label(): line.get_ydata()[-1] for line in walled.plot("exits").lines}
    assert ends == pytest.approx({"lower wall of y": 0.25, "upper wall of y": 0.75}, abs=1e-3)
    game = dw.replicator([[0, 3], [1, 0]], [0.5, 0.5], [0, 50])
    assert [line.get_ydata()[-1] for line in game.plot().lines] == pytest.approx([0.75, 0.25])


def test_a_fit_and_a_comparison_show_their_numbers():
    y = dw.simulate(WALK, 0, range(100), dt=1, seed=0).y[0]
    fit = dw.fit(WALK, range(100), y, prior=0, free={"q": (0, np.inf)})
    point, interval = fit.plot(level=0.5).lines
    assert [*point.get_xdata(), *interval.get_xdata()] == pytest.approx([fit.params["q"], *fit.interval(0.5)["q"]])
    assert fit.to_pandas().loc["q"].tolist() == pytest.approx([fit.params["q"], fit.std["q"]])
    with pytest.warns(dw.AccuracyWarning, match="contradict"):
        stiff = dw.filter(WALK, range(100), y, prior=0, params={"q": 0.01})
    both = dw.compare({"stiff": stiff, "fitted": fit})
    assert both.plot().patches[0].get_width() == pytest.approx(fit.log_evidence - stiff.log_likelihood)
    assert both.to_pandas()["probability"].idxmax() == "fitted"


def test_the_map_shows_each_pairs_error_and_leaves_the_impossible_blank():
    errors = colours(dw.misspecified.optimal(*SYSTEM).plot(r=[0.5, 1, 2], s=[-3, 0, 1.5]))
    assert errors[0, 2] == pytest.approx(dw.misspecified.steady_state(*SYSTEM, 2, -3).mse)
    assert errors.mask[2, :2].all() and not errors.mask[:2].any()
    assert [1, 0] in dw.misspecified.steady_state(*SYSTEM).plot().lines[-1].get_xydata().tolist()


def test_a_transient_keeps_its_times():
    course = dw.misspecified.transient(*SYSTEM, 1, 0, TIMES)
    np.testing.assert_array_equal(course.plot().lines[0].get_xydata(), np.c_[TIMES, course.mse])
    assert course.to_pandas()["bias"].to_dict() == dict(zip(TIMES, course.bias))
