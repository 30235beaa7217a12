"""Data as people hold it gives the result of clean data, or a message that names the ambiguity."""

import datetime
from zoneinfo import ZoneInfo

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import driftwell as dw

WALK = dw.Model(dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0))
PAIR = dw.Model(dim=2, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), names=["a", "b"])
PUSHED = dw.Model(lambda x, u: u, dim=1, inputs=["u"])
PRIOR = dw.Gaussian(0, 1)
CLEAN = np.array([2, np.nan, 6])
MEANS = [1, 1, 32 / 7]  # the variances before each row are 1, 3/2 and 5/2
HOURS = pd.date_range("2024-01-01", periods=3, freq="h")


def read_only(array):
    array.flags.writeable = False
    return array


FORMS = {
    "list with None": [2, None, 6],
    "list with NA": [2, pd.NA, 6],
    "list with masked": [2, np.ma.masked, 6],
    "tuple": (2, np.nan, 6),
    "float32": CLEAN.astype(np.float32),
    "big-endian": CLEAN.astype(">f8"),
    "strided": np.array([6, 0, np.nan, 0, 2])[::-2],
    "read-only": read_only(CLEAN.copy()),
    "masked integers": np.ma.masked_equal([2, -999, 6], -999),
    "masked infinity": np.ma.masked_invalid([2, np.inf, 6]),
    "list of masked rows": list(np.ma.masked_equal([[2], [-999], [6]], -999)),
    "nested masked rows": [[row] for row in np.ma.masked_equal([2, -999, 6], -999)],
    "Series": pd.Series(CLEAN, index=[7, 3, 5]),
    "Int64": pd.Series([2, None, 6], dtype="Int64"),
    "Float32": pd.Series([2, None, 6], dtype="Float32"),
    "Arrow": pd.Series([2, None, 6], dtype="int64[pyarrow]"),
    "object": pd.Series([2, pd.NA, 6], dtype=object),
    "categorical": pd.Series([2, None, 6], dtype="category"),
    "nullable frame": pd.DataFrame({"y": [2, None, 6]}, dtype="Int64"),
    "DataArray": xr.DataArray(CLEAN, dims="time"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_data_gives_the_exact_posterior(form):
    assert dw.filter(WALK, [0, 1, 2], FORMS[form], prior=PRIOR).mean[:, 0] == pytest.approx(MEANS)


BERLIN = ZoneInfo("Europe/Berlin")
SPRING = pd.DatetimeIndex(["2024-03-31 01:00", "2024-03-31 03:00", "2024-03-31 04:00"], tz=BERLIN)
AUTUMN = pd.date_range("2024-10-27 00:00", periods=3, freq="h", tz="UTC").tz_convert(BERLIN)  # 02:00 comes twice
TIMES = {
    "range": (range(3), None),
    "uint8": (np.arange(3, dtype=np.uint8), None),
    "nullable column": (pd.Series([5, 6, 7], dtype="Int64"), None),
    "index": (HOURS, "1h"),
    "column": (pd.Series(HOURS), "60min"),
    "Arrow column": (pd.Series(HOURS).astype("timestamp[s][pyarrow]"), "1h"),
    "categorical column": (pd.Series(HOURS, dtype="category"), "1h"),
    "datetime64": (np.arange("2024-02-28", "2024-03-02", dtype="M8[D]"), np.timedelta64(1, "D")),
    "dates": ([datetime.date(1500, 1, day) for day in (1, 8, 15)], datetime.timedelta(weeks=1)),
    "periods": (pd.period_range("2024-01-01", periods=3, freq="D"), "1D"),
    "durations": (pd.to_timedelta([10, 20, 30], unit="ms"), "10ms"),
    "nanoseconds": (HOURS[0] + pd.to_timedelta([0, 1, 2], unit="ns"), "1ns"),
    "clocks go forward": (SPRING, "1h"),
    "clocks go back": (AUTUMN, "1h"),
    "datetimes over a change": (list(AUTUMN.to_pydatetime()), "1h"),
    "mixed offsets": ([datetime.datetime.fromisoformat(time.isoformat()) for time in SPRING], "1h"),
    "coordinate": (xr.DataArray(CLEAN, coords={"when": HOURS}).when, "1h"),
    "360-day calendar": ([cftime.Datetime360Day(2001, *day) for day in ((2, 29), (2, 30), (3, 1))], "1D"),
}


@pytest.mark.parametrize("form", TIMES)
def test_each_form_of_time_counts_elapsed_time_and_can_be_saved_and_drawn(form, tmp_path):
    times, unit = TIMES[form]
    post = dw.filter(WALK, times, CLEAN, prior=PRIOR, time_unit=unit)
    assert post.to_pandas()["mean", "x0"].tolist() == pytest.approx(MEANS)
    post.to_xarray().to_netcdf(tmp_path / "post.nc", engine="scipy")
    assert post.plot().lines[-1].get_ydata() == pytest.approx(MEANS)


def test_a_start_and_a_signal_may_be_in_other_time_zones():
    switches = pd.DatetimeIndex(["2024-03-30 19:00", "2024-03-30 21:30"], tz="America/New_York")  # 23:00, 01:30 UTC
    run = dw.simulate(PUSHED, 0, SPRING, inputs={"u": dw.Signal(switches, [1, 10])}, time_unit="1h")
    assert run.x[0, :, 0] == pytest.approx([0, 1, 6.5])
    post = dw.filter(WALK, SPRING, CLEAN, prior=0, t0=switches[0], time_unit="1h")
    assert post.mean[0, 0] == pytest.approx(1)


def test_streaming_and_forecasts_count_the_short_day():
    online = dw.OnlineFilter(WALK, prior=0, t0=pd.Timestamp("2024-03-31", tz=BERLIN), time_unit="1h")
    midnight = pd.DatetimeIndex(["2024-04-01"], tz=BERLIN)
    assert online.forecast(midnight).to_pandas().loc[midnight[0], ("std", "x0")] == pytest.approx(23**0.5)
    assert online.update(midnight[0], 24.0).mean[0] == pytest.approx(23)


@pytest.mark.parametrize(
    ("times", "unit", "message"),
    [
        (HOURS, None, "time_unit="),
        (HOURS, "1", "fixed, positive duration"),
        (HOURS, 3600, "fixed, positive duration"),
        (HOURS, "1M", "fixed, positive duration"),
        (HOURS, "-1h", "fixed, positive duration"),
        (HOURS[:0], "1h", "empty"),
        ([0, 1, 2], "1h", "holds none"),
        (HOURS.astype(str), None, r"times\[0\] is '2024-01-01 00:00:00'.*pd.to_datetime"),
        ([HOURS[0], "01/02/2024", HOURS[2]], "1h", "'01/02/2024' among its datetimes"),
        (HOURS.insert(1, pd.NaT)[:3], "1h", r"times\[1\] is missing"),
        ([SPRING[0], HOURS[1], HOURS[2]], "1h", "some have none"),
        (pd.to_datetime(["2024-10-27 02:00", "2024-10-27 02:30", "2024-10-27 02:00"]), "1h", "row 2.*02:30.*tz_loc"),
        ([19580322, 19580329, 19580405], None, "dates written as integers"),
    ],
)
def test_ambiguous_times_are_refused_by_name(times, unit, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dw.filter(WALK, times, CLEAN, prior=PRIOR, time_unit=unit)


def test_large_integers_that_are_not_dates_are_numbers():
    assert dw.filter(WALK, [19580399, 19580400, 19580401], CLEAN, prior=PRIOR).mean[:, 0] == pytest.approx(MEANS)


def test_a_start_without_the_time_zone_is_refused():
    with pytest.raises(TypeError, match="all have a time zone"):
        dw.filter(WALK, SPRING, CLEAN, prior=PRIOR, t0=HOURS[0], time_unit="1h")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.DataFrame({"a": CLEAN, "b": ["2.5", "n.d.", "6"]}), r"y\[1, 1\], in the column 'b', is 'n.d.'"),
        (pd.DataFrame({"date": HOURS, "b": CLEAN}), "in the column 'date'"),
        (pd.MultiIndex.from_product([[0, 1, 2], [0]]), r"y\[0\] is \(0, 0\)"),
        (np.ones((3, 2)) * 1j, "complex"),
        ([[1, 2], [3], [4, 5]], "rows of equal length"),
    ],
)
def test_entries_that_are_not_numbers_are_pointed_out(y, message):
    with pytest.raises(TypeError, match=message):
        dw.filter(PAIR, [0, 1, 2], y, prior=PRIOR)


def test_inputs_may_be_the_columns_of_a_table_but_not_on_other_dates():
    table = pd.DataFrame({"u": [1, 2, 4]}, index=HOURS, dtype="Int64")
    assert dw.simulate(PUSHED, 0, HOURS, inputs=table, time_unit="1h").x[0, :, 0] == pytest.approx([0, 1, 3])
    with pytest.raises(ValueError, match=r"Row 0 of inputs\['u'\] is labelled 2024-01-01 02:00"):
        dw.simulate(PUSHED, 0, HOURS, inputs=table[::-1], time_unit="1h")


def test_masks_are_kept_however_deep_they_lie():
    row = np.ma.masked_equal([2, -999], -999)
    assert dw.filter(PAIR, [0], [[row], [row[::-1]]], prior=PRIOR).mean.ravel() == pytest.approx([1, 0, 0, 1])


def test_the_callers_arrays_are_neither_changed_nor_shared():
    times, y = np.arange(3.0), CLEAN.copy()
    post = dw.filter(WALK, times, y, prior=PRIOR)
    np.testing.assert_array_equal(y, CLEAN)
    times[:] = y[:] = 0
    assert post.t.tolist() == [0, 1, 2] and post.y[2, 0] == 6


def test_xarray_axes_are_found_by_name_and_their_labels_carry_through():
    values = np.array([[CLEAN, 2 * CLEAN], [3 * CLEAN, 4 * CLEAN]])
    data = xr.DataArray(values, coords={"site": ["north", "south"], "gas": ["a", "b"], "time": HOURS})
    post = dw.filter(PAIR, data.time, data, prior=PRIOR, time_unit="1h").to_xarray()
    assert post["mean"].sel(series="south", state="a").values == pytest.approx(3 * np.array(MEANS))
    assert post.output.values.tolist() == ["a", "b"]
    both = data.sel(site="north", drop=True).to_dataset("gas")
    assert dw.filter(PAIR, both.time, both, prior=PRIOR, time_unit="1h").mean == pytest.approx(np.outer(MEANS, [1, 2]))


def test_a_series_lends_its_name_to_the_output():
    post = dw.filter(WALK, [0, 1, 2], pd.Series(CLEAN, name="depth"), prior=PRIOR)
    assert post.to_pandas()["y"].columns.tolist() == ["depth"]


def test_rows_or_columns_in_another_order_are_refused():
    table = pd.DataFrame({"t": [2, 0, 1], "a": CLEAN, "b": CLEAN})
    with pytest.raises(ValueError, match="Row 0 of y is labelled 0, but that of times is 1"):
        dw.filter(WALK, table.t.sort_values(), table.a, prior=PRIOR)
    table = table.sort_values("t")
    with pytest.raises(ValueError, match=r"labels \['b', 'a'\], but the states are \['a', 'b'\]"):
        dw.filter(PAIR, table.t, table[["b", "a"]], prior=PRIOR)
    assert dw.filter(PAIR, table.t, table[["a", "b"]], prior=PRIOR).mean[1] == pytest.approx([4, 4])


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (pd.Index([0.0, 0.5, 2.0]), None),
        (pd.Index([1900, 1901, 1903], name="year"), None),
        (pd.period_range("2020-01", periods=3, freq="M"), "1D"),
        (pd.to_timedelta([0, 1, 3], "h"), "1h"),
    ],
)
def test_rows_labelled_by_the_times_in_another_order_are_refused(times, unit):
    model, y = dw.Model(dim=1, obs_noise=dw.Independent(1.0)), pd.Series([1.0, 2, 5], times)
    assert dw.filter(model, times, y, prior=dw.Gaussian(0, 1), time_unit=unit).mean[-1, 0] == pytest.approx(2)
    for turned in (y[::-1], y[::-1].rename_axis("time").to_xarray()):
        with pytest.raises(ValueError, match="Row 0 of y is labelled"):
            dw.filter(model, times, turned, prior=dw.Gaussian(0, 1), time_unit=unit)


def test_row_numbers_are_not_taken_for_times():
    table = pd.DataFrame({"t": [2, 0, 1], "y": [5.0, 1, 2]}).sort_values("t")
    model = dw.Model(dim=1, obs_noise=dw.Independent(1.0))
    for times, y in ((table.t.to_numpy(), table.y), (table.t, table.y.rename_axis("row"))):
        assert dw.filter(model, times, y, prior=dw.Gaussian(0, 1)).mean[:, 0] == pytest.approx([0.5, 1, 2])


@pytest.mark.parametrize(
    "wrap", [lambda s: s, lambda s: s.to_xarray(), lambda s: dw.Gaussian(s, 0), lambda s: dw.Samples(s.to_frame().T)]
)
def test_a_start_with_the_states_names_in_another_order_is_refused(wrap):
    model, start = dw.Model(dim=2, names=["S", "I"]), pd.Series({"S": 99, "I": 1})
    assert dw.simulate(model, wrap(start), [0, 1]).x[0, 1].tolist() == [99, 1]
    with pytest.raises(ValueError, match="Put them in that order"):
        dw.simulate(model, wrap(start[::-1]), [0, 1])


@pytest.mark.parametrize("resolution", ["ns", "s"])
@pytest.mark.parametrize("unit", ["1D", pd.Timedelta(86_400 * 10**9, "ns")])
def test_dates_may_span_centuries(resolution, unit):
    dates = np.array(["1700-01-01", "1900-01-01", "2100-01-01"], f"M8[{resolution}]")
    assert dw.simulate(dw.Model(dim=1), 0, dates, time_unit=unit).t.tolist() == [0, 73_048, 146_097]
