"""Pictures show the result's own numbers, under the user's own words."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import driftwell as dw
from driftwell.plot.estimates import autocorrelation

NAMES = ["$x_1$", "_hidden", r"50% \frac{$"]
TIMES = np.linspace(0, 2, 41)
PRIOR = dw.Gaussian(0, 1)
MODEL = dw.Model(
    lambda x, rate=1.0: -rate * x,
    dim=3,
    noise=dw.White(1.0),
    observe=lambda x: [x[0] + 2 * x[1], x[2]],
    obs_noise=dw.Independent(0.1),
    names=NAMES,
)
RUN = dw.simulate(MODEL, 1, TIMES, paths=200, dt=0.05, seed=0)
POST = dw.filter(MODEL, TIMES, RUN.y[0], prior=PRIOR)
Z90 = stats.norm.ppf(0.95)


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label() == label)
    return found.get_ydata()


def band_at_end(ax):
    points = ax.collections[0].get_paths()[0].vertices
    ends = points[points[:, 0] == points[:, 0].max(), 1]
    return ends.min(), ends.max()


def written(ax):
    """As SVG, in which text that was read as mathematics is broken into single letters."""
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(ax)[0].figure.savefig(page := io.StringIO(), format="svg")
    return page.getvalue()


def test_an_estimate_shows_its_interval_over_the_data_and_the_truth():
    mixed, first, _, third = POST.plot(truth=RUN.x[0])
    np.testing.assert_array_equal(line(first, "estimate"), POST.mean[:, 0])
    np.testing.assert_array_equal(line(first, "truth"), RUN.x[0, :, 0])
    assert band_at_end(first) == pytest.approx(POST.mean[-1, 0] + Z90 * POST.std[-1, 0] * np.array([-1, 1]))
    np.testing.assert_array_equal(line(third, "data"), RUN.y[0, :, 1])
    np.testing.assert_array_equal(line(mixed, "data"), RUN.y[0, :, 0])
    weights = np.array([1, 2, 0])
    assert np.ptp(band_at_end(mixed)) == pytest.approx(2 * Z90 * np.sqrt(weights @ POST.cov[-1] @ weights))
    assert third.get_xlabel() == "time"


def test_a_forecasts_band_includes_the_observation_error():
    ahead = dw.OnlineFilter(MODEL, prior=0, t0=0).forecast([1, 30])
    assert band_at_end(ahead.plot(outputs=1)) == pytest.approx(Z90 * np.sqrt(0.6) * np.array([-1, 1]))


def test_an_ensembles_band_holds_its_share_of_the_paths():
    ax = RUN.plot(states="_hidden", level=0.5, paths=3)
    low, high = band_at_end(ax)
    assert ((RUN.x[:, -1, 1] > low) & (RUN.x[:, -1, 1] < high)).sum() == 100
    assert len(ax.lines) == 4


def test_a_long_band_keeps_its_widest_row_and_a_vague_prior_does_not_flatten_it():
    walk, y = dw.Model(dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0)), np.zeros(50_000)
    y[:2] = y[30_001] = np.nan
    post = dw.filter(walk, np.arange(len(y)), y, prior=dw.Gaussian(0, 1e8))
    ax = post.plot()
    corners = ax.collections[0].get_paths()[0].vertices
    assert len(corners) < len(y) and ax.get_ylim()[1] < 5
    assert corners[corners[:, 0] > 100, 1].max() == pytest.approx(Z90 * post.std[30_001, 0])


def test_failed_paths_are_left_out_of_the_band():
    with pytest.warns(dw.AccuracyWarning):
        run = dw.simulate(dw.Model(lambda x: x**2, dim=1), dw.Samples([-1, 2]), [0, 1], paths=50)
    assert band_at_end(run.plot()) == pytest.approx((-0.5, -0.5))


def test_a_sweep_draws_each_value_under_its_name():
    run = dw.simulate(MODEL, 1, TIMES, paths=9, dt=0.05, keep="moments", sweep={"rate": [0.5, 2]})
    np.testing.assert_array_equal(line(run.plot(states=0), "rate = 2"), run.mean[1, :, 0])
    assert run.plot(states=0, index=0).get_title() == "rate = 0.5"


def test_one_of_many_series_is_chosen_by_index():
    many = dw.filter(MODEL, TIMES, RUN.y[:3], prior=PRIOR)
    mixed, first = many.plot(index=2, truth=RUN.x[:3], states=0, outputs=0)
    np.testing.assert_array_equal(line(first, "truth"), RUN.x[2, :, 0])
    np.testing.assert_array_equal(line(mixed, "estimate"), many.fitted[2, :, 0])


def test_an_unknown_cause_gets_a_panel():
    cause = {"v": dw.Coloured(1.0, dw.kernels.Exponential(1.0))}
    model = dw.Model(lambda x, v: v - x, dim=1, causes=cause, obs_noise=dw.Independent(0.01))
    run = dw.simulate(model, 0, TIMES, dt=0.05, seed=0)
    post = dw.smooth(model, TIMES, run.y[0], prior=0)
    _, panel = post.plot(true_causes={"v": run.causes["v"][0]})
    np.testing.assert_array_equal(line(panel, "estimate"), post.causes["v"].mean[:, 0])
    np.testing.assert_array_equal(line(panel, "truth"), run.causes["v"][0])


def test_a_likelihood_model_shows_its_data_but_has_no_innovations():
    post = dw.filter(dw.models.stochastic_volatility(), range(3), [1, -1, 2], prior=PRIOR, method=dw.Particle(99, 0))
    assert line(post.plot()[0], "data").tolist() == [1, -1, 2]
    with pytest.raises(ValueError, match="no innovations"):
        post.plot("innovations")


def test_a_phase_portrait_plots_one_state_against_another():
    ax = RUN.plot("phase", states=(2, "$x_1$"), paths=1)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), RUN.x[0][:, [2, 0]])


def test_survival_ends_at_the_share_that_never_stopped():
    run = dw.simulate(
        dw.Model(dim=1, noise=dw.White(1.0)), 0, [0, 1], paths=5000, dt=0.01, stop=lambda x: x[0] - 1, seed=0
    )
    assert run.plot("survival").lines[0].get_ydata()[[0, -1]] == pytest.approx([1, 0.6827], abs=0.02)


def test_innovations_are_standardised_and_their_memory_skips_gaps():
    course, _, memory = POST.plot("innovations", outputs=1)
    assert line(course, "y1")[0] == pytest.approx(RUN.y[0, 0, 1] / np.sqrt(1.1))
    assert len(memory.lines[0].get_xdata()) == 10
    assert autocorrelation(np.array([1, -1, np.nan, -1, 1, -1]), 2) == pytest.approx([-1, 1])


@pytest.mark.parametrize("result", [RUN, POST], ids=["paths", "posterior"])
def test_names_stay_text_on_axes_and_in_legends(result):
    for drawn in (result.plot(), result.plot(ax=plt.subplots()[1])):
        page = written(drawn)
        assert all(f"{name}</text>" in page for name in NAMES)


def test_a_given_axes_is_used_and_no_figure_is_opened():
    figure, (left, right) = plt.subplots(1, 2)
    assert POST.plot(ax=left) is left and POST.plot("innovations", ax=left) is left
    assert RUN.plot(ax=[left, right], states=[0, 1], lw=3, color="red").tolist() == [left, right]
    assert right.lines[0].get_linewidth() == 3 and plt.get_fignums() == [figure.number]


def test_dates_are_drawn_in_their_own_time_zone():
    dates = pd.date_range("2024-06-01 06:00", periods=7, freq="h", tz="Asia/Tokyo", name="local")
    page = written(dw.simulate(MODEL, 0, dates, dt=0.1, time_unit="1h").plot())
    assert "local</text>" in page and "12:00</text>" in page and "03:00</text>" not in page


def test_generalised_results_draw_their_own_values():
    model = dw.Model(lambda x: -x, dim=1, noise=dw.Coloured(1e-8, dw.kernels.Gaussian(1.0)))
    drawn = {
        1: dw.generalised.linear_moments(model, 1, TIMES[:10]).plot(),
        2: dw.generalised.zigzag(model, 2, 8, paths=2, seed=0).plot(),
        3: dw.generalised.least_action(model, 3, TIMES, order=4, rate=100).plot(),
        -4: dw.generalised.linear_density(model, 4, TIMES[:10], order=8).plot(order=1),
    }
    for start, ax in drawn.items():
        times, values = ax.lines[0].get_data()
        assert times[-1] > 0.1 and values == pytest.approx(start * np.exp(-times), abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "innovation"}, "Did you mean 'innovations'"),
        ({"true": RUN.x[0]}, "Did you mean 'truth'"),
        ({"truth": RUN.x}, r"needs \(41, 3\)"),
        ({"states": "hidden"}, "Did you mean '_hidden'"),
        ({"states": 3}, "from -3 to 2"),
        ({"level": 90}, "such as 0.9"),
        ({"ax": "left"}, "must be a Matplotlib Axes"),
        ({"kind": "phase", "states": [0]}, "two different states"),
    ],
)
def test_bad_options_are_named_before_a_figure_opens(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        POST.plot(**options)
    assert plt.get_fignums() == []
