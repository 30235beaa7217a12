"""Dates and durations in the forms that people hold them, as one pandas index."""

from typing import Any

import numpy as np

from .._support import columnar
from .._support.optional import require

_MOST_YEARS = 250
"""A duration in nanoseconds overflows at 292."""


def _pandas() -> Any:
    return require("pandas", "Counting time in dates")


def _is_date(value: Any) -> bool:
    return isinstance(value, np.datetime64 | np.timedelta64) or hasattr(value, "year") or hasattr(value, "days")


def are_dates(times: Any) -> bool:
    """Durations count too."""
    if type(times) is np.ndarray and times.dtype.kind != "O":
        return times.dtype.kind in "mM"
    if columnar.is_columnar(times):
        times = columnar.to_numpy(times)
    kind = getattr(getattr(times, "dtype", None), "kind", "O")
    return kind in "mM" if kind != "O" else any(map(_is_date, np.asarray(times, dtype=object).ravel()[:1]))


def as_index(times: Any) -> Any:
    """As the user gave them, with their name."""
    if columnar.is_columnar(times):
        index = _pandas().Index(np.atleast_1d(columnar.to_numpy(times)), name=getattr(times, "name", None) or None)
        zone = None if hasattr(times, "as_py") else columnar.time_zone(times)
        return index if zone is None else index.tz_localize("UTC").tz_convert(zone)
    if hasattr(times, "dims"):
        return times.to_index().rename(times.name) if times.ndim else _pandas().Index(times.values[None])
    return _pandas().Index(times if np.ndim(times) else [times])


def instants(times: Any, name: str) -> Any:
    """An index whose differences are elapsed time: of datetimes, durations, or the dates of another calendar."""
    if np.ndim(times) > 1:
        raise ValueError(f"{name} has shape {np.shape(times)}. Give one column of datetimes.")
    pd, index = _pandas(), as_index(times)
    if (gaps := index.isna()).any():
        raise ValueError(f"{name}[{gaps.argmax()}] is missing (NaT). Drop the rows that have no time.")
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(index.categories.dtype)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.dtype.kind in "mM":
        return pd.DatetimeIndex(index) if index.dtype.kind == "M" else pd.TimedeltaIndex(index)
    if hasattr(index, "calendar"):
        return index
    if others := [entry for entry in index if not _is_date(entry)]:
        raise TypeError(f"{name} holds {others[0]!r:.60} among its datetimes. Convert it with pd.to_datetime.")
    if hasattr(index[0], "calendar"):
        return require("xarray", "Counting time in cftime dates").CFTimeIndex(index, name=index.name)
    if len(zoned := {getattr(entry, "tzinfo", None) is not None for entry in index}) > 1:
        raise ValueError(f"Some of {name} have a time zone and some have none. Give them all one.")
    if not (is_zoned := zoned.pop()) and not any(hasattr(entry, "nanosecond") for entry in index):
        # pandas 2 would count nanoseconds, which reach only from 1678 to 2261.
        return pd.DatetimeIndex(np.array(index, "M8[us]"), name=index.name)
    return pd.to_datetime(index, utc=is_zoned)


def elapsed(index: Any, origin: Any, unit: Any) -> Any:
    """How many `unit`s after `origin` each entry of `index` is."""
    pd = _pandas()
    if index.dtype.kind == "M" and len(index) and abs(index.year - getattr(origin, "year", 0)).max() > _MOST_YEARS:
        index, origin = index.as_unit("us"), pd.Timestamp(origin).as_unit("us") if hasattr(origin, "tz") else origin
        return np.asarray((index - origin) / pd.Timedelta(1, "us").as_unit("us")) / (unit / pd.Timedelta(1, "us"))
    return (index - origin) / unit


def is_duration(value: Any) -> bool:
    if type(value) is float:
        return False
    return isinstance(value, str | np.timedelta64) or hasattr(value, "days") or hasattr(value, "freqstr")


def duration(given: Any, name: str) -> Any:
    """From a timedelta, a pandas offset, or text such as "1h" or "D"."""
    pd, value = _pandas(), getattr(given, "freqstr", given)
    if isinstance(value, str) and value.strip().isalpha():
        value = f"1{value.strip()}"
    # pandas would read a bare number as nanoseconds, and a month start as a millisecond.
    is_misread = str(value).strip().replace(".", "").isdigit() or str(value).endswith("MS")
    try:
        length = None if is_misread else pd.Timedelta(value)
    except TypeError, ValueError:
        length = None
    if length is None or not length > pd.Timedelta(0):
        raise ValueError(f'{name} must be a fixed, positive duration such as "1h" or "365.25D", not {given!r}.')
    return length


def spell_dates(times: Any, numbers: Any) -> bool:
    """Whether integers are dates such as 19580329, in which the step from one month to the next would count as 70."""
    if not 1e7 < numbers[0] <= numbers[-1] < 3e7 or np.asarray(times).dtype.kind not in "iu":
        return False
    months, days = numbers // 100, numbers % 100
    valid = (months % 100 >= 1) & (months % 100 <= 12) & (days >= 1) & (days <= 31)
    return bool(valid.all() and months[0] != months[-1])
