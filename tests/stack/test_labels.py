"""Labels that contradict positions are refused, and other libraries' tables and durations just work."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import driftwell as dw

pytestmark = pytest.mark.any_isa

PAIR = {"dim": 2, "noise": dw.White(1.0), "obs_noise": dw.Independent(0.5), "names": ["a", "b"]}
MODEL, PRIOR = dw.Model(lambda x: -x, **PAIR), dw.Gaussian(0, 1)
Y = np.array([[1.0, 2], [np.nan, 1], [0, 3]])
TIMES = [0, 1, 3]
EXPECTED = dw.filter(MODEL, TIMES, Y, prior=PRIOR)


def cov(rows, columns=None):
    return pd.DataFrame([[9.0, 1], [1, 4]], index=list(rows), columns=list(columns or rows))


def seen(model=MODEL, y=Y, times=TIMES, **options):
    return dw.filter(model, times, y, **{"prior": PRIOR} | options)


USES = {
    "prior": lambda c: seen(prior=dw.Gaussian(0, c)),
    "prior with a mean": lambda c: dw.Gaussian(pd.Series({"a": 0, "b": 1}), c),
    "noise": lambda c: dw.Model(**PAIR | {"noise": dw.White(c)}),
    "coloured noise": lambda c: dw.Model(**PAIR | {"noise": dw.Coloured(c, dw.kernels.Gaussian(1))}),
    "cause": lambda c: dw.Coloured(c, dw.kernels.Gaussian(1), pd.Series({"a": 0, "b": 1})),
    "obs_noise": lambda c: dw.Model(**PAIR | {"obs_noise": dw.Independent(c)}),
    "errors of outputs": lambda c: seen(
        dw.Model(dim=2, observe=lambda x: 2 * x, obs_noise=dw.Independent(c)), pd.DataFrame(Y, columns=["a", "b"])
    ),
    "parameter": lambda c: dw.Model(**PAIR | {"noise": dw.White(lambda q: q)}, params={"q": c}),
    "reference": lambda c: seen(method=dw.EnsembleKalman(5, reference=c)),
}
FORMS = {
    "frame": cov,
    "variances": lambda order: pd.Series([9.0, 4], list(order)),
    "xarray": lambda order: xr.DataArray(cov("ab").to_numpy(), {"i": list(order), "j": list(order)}),
    "rows alone": lambda order: cov(order, "ab"),
    "columns alone": lambda order: cov("ab", order),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("use", USES)
def test_a_covariance_in_another_order_is_refused(use, form):
    USES[use](FORMS[form]("ab"))
    with pytest.raises(ValueError, match="Put them in that order"):
        USES[use](FORMS[form]("ba"))


@pytest.mark.parametrize(
    "use",
    [
        lambda row: dw.Model(**PAIR, bounds=(row, None)),
        lambda row: MODEL.jacobian(row),
        lambda row: seen(y=[row] * 3),
        lambda row: seen(y=[row.sort_index(), row, row]),
        lambda row: seen(prior=dw.Samples([row, row + 1])),
        lambda row: seen(prior=dw.Samples(pl.DataFrame(row.to_dict()))),
        lambda row: seen(y=pa.table({name: [value] * 3 for name, value in row.items()})),
        lambda row: seen(y=pl.DataFrame({name: [value] * 3 for name, value in row.items()})),
    ],
)
def test_rows_in_another_order_are_refused(use):
    use(pd.Series({"a": 1.0, "b": 2.0}))
    with pytest.raises(ValueError, match="Put them in that order"):
        use(pd.Series({"b": 2.0, "a": 1.0}))


DAYS = pd.Timestamp("2024-02-28") + pd.to_timedelta(TIMES, "D")
INDEXES = {"periods": DAYS.to_period("D"), "durations": DAYS - DAYS[0], "dates": pd.Index(DAYS.date), "datetimes": DAYS}


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: [frame, frame]], ids=["one", "list"])
@pytest.mark.parametrize("kind", INDEXES)
def test_rows_labelled_with_other_times_are_refused(kind, wrap):
    times = INDEXES[kind]
    frame = pd.DataFrame(Y, times, ["a", "b"])
    result = seen(y=wrap(frame), times=times, time_unit="D")
    np.testing.assert_array_equal(result.mean.reshape(-1, 3, 2)[-1], EXPECTED.mean)
    assert list(result.to_pandas()["y"]) == ["a", "b"]
    for wrong in (frame[::-1], frame.set_axis(times + datetime.timedelta(7))):
        with pytest.raises(ValueError, match=r"Row 0 of y.* is labelled"):
            seen(y=wrap(wrong), times=times, time_unit="D")


def test_a_period_stands_for_any_time_within_it():
    frame = pd.DataFrame(Y, INDEXES["periods"])
    np.testing.assert_array_equal(seen(y=frame, times=DAYS + pd.Timedelta("12h"), time_unit="D").mean, EXPECTED.mean)


def test_frames_in_a_list_must_agree_in_their_columns():
    frame = pd.DataFrame(Y, columns=["u", "v"])
    with pytest.raises(ValueError, match=r"y\[1\] has the labels \['v', 'u'\], but y\[0\] has"):
        seen(y=[frame, frame[["v", "u"]]])


def test_a_list_of_xarray_series_may_have_time_anywhere():
    series = xr.DataArray(Y.T, dims=["output", "time"])
    np.testing.assert_array_equal(seen(y=[series, series.T]).mean, [EXPECTED.mean] * 2)


# The clocks go forward between the second and the third.
HOURS = pd.DatetimeIndex(["2024-03-31 00:00", "2024-03-31 01:00", "2024-03-31 04:00"], tz="Europe/Berlin")
COLUMNS = {"a": [1, None, 0], "b": [2.0, 1.0, 3.0]}


@pytest.mark.parametrize("table", [pa.table, pa.record_batch, pl.DataFrame])
@pytest.mark.parametrize(
    ("times", "unit"), [(HOURS, "h"), (DAYS, "D"), (INDEXES["dates"], "D"), (INDEXES["durations"], "D"), (TIMES, None)]
)
def test_arrow_and_polars_tables_give_the_same_result(table, times, unit):
    whole = table({"t": pa.array(times)} | COLUMNS)
    result = seen(y=whole.select(["a", "b"]), times=whole["t"], time_unit=unit, t0=whole["t"][0])
    np.testing.assert_array_equal(result.mean, EXPECTED.mean)
    assert list(result.to_pandas()["y"]) == ["a", "b"]
    if times is HOURS:
        assert list(result.to_pandas().index.hour) == [0, 1, 4]
    if unit:
        with pytest.raises(TypeError, match="in the column 't'"):
            seen(y=whole.select(["t", "b"]))


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame])
def test_their_columns_serve_as_data_and_as_inputs(table):
    model = dw.Model(lambda x, b: b - x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), inputs=["b"])
    columns = table(COLUMNS)
    found = seen(model, columns["a"], inputs={"b": columns["b"]})
    np.testing.assert_array_equal(found.mean, seen(model, Y[:, 0], inputs={"b": Y[:, 1]}).mean)


@pytest.mark.parametrize(
    ("unit", "days"),
    [("D", 1), ("W", 7), ("h", 1 / 24), ("min", 1 / 1440), ("P1D", 1), ("days", 1), (pd.offsets.Day(2), 2)],
)
def test_a_unit_needs_no_number(unit, days):
    assert dw.simulate(dw.Model(dim=1), 0, DAYS, time_unit=unit).t == pytest.approx(np.divide(TIMES, days))


@pytest.mark.parametrize("unit", ["M", "MS", "1MS", "Y", "B", pd.offsets.MonthBegin(), np.timedelta64(1, "M"), "3"])
def test_a_unit_of_no_fixed_length_is_refused(unit):
    with pytest.raises(ValueError, match="fixed, positive duration"):
        dw.simulate(dw.Model(dim=1), 0, DAYS, time_unit=unit)


@pytest.mark.parametrize("dt", ["6h", datetime.timedelta(hours=6), pd.Timedelta("6h"), np.timedelta64(360, "m")])
def test_a_step_may_be_a_duration(dt):
    decay = dw.Model(lambda x: -x, dim=1, obs_noise=dw.Independent(1.0))
    run = dw.simulate(decay, 1, DAYS, dt=dt, method="euler", time_unit="D")
    assert run.x[0, :, 0] == pytest.approx(0.75 ** (4 * np.array(TIMES)))
    method = dw.EnsembleKalman(5, seed=0)
    expected = seen(dt=0.25, method=method).mean
    np.testing.assert_array_equal(seen(times=DAYS, dt=dt, method=method, time_unit="D").mean, expected)
    online = dw.OnlineFilter(MODEL, prior=PRIOR, t0=DAYS[0], dt=dt, method=method, time_unit="D")
    np.testing.assert_array_equal([online.update(t, row).mean for t, row in zip(DAYS, Y)], expected)
    with pytest.raises(TypeError, match="A duration needs datetimes"):
        dw.simulate(decay, 1, TIMES, dt=dt)
