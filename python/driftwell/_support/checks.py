"""Validation of arguments. Each message names the argument, what was found and the remedy."""

import difflib
import math
import numbers
import os
import re
import sys
from collections.abc import Collection
from typing import Any
lazy from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from . import columnar
from .native import core

type Array = NDArray[np.float64]
type Shape = tuple[int, ...]
_MOST_TURNS = 1e12
_DOUBLE = np.dtype(float)


def _holds_masks(value: Any) -> bool:
    """Whether nested lists have a masked array among them. They are searched a level at a time, which is quick."""
    level = [value]
    while "numpy.ma" in sys.modules and level:
        kinds = set(map(type, level))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            return True
        level = [entry for row in level if type(row) in (list, tuple) for entry in row] if kinds & {list, tuple} else []
    return False


def _unwrapped(value: Any) -> Any:
    """A plain or masked array, keeping what NumPy's own conversion would lose."""
    if columnar.is_columnar(value):
        return columnar.to_numpy(value)
    if hasattr(value, "isna") and hasattr(value, "to_numpy"):
        kinds = {dtype.kind for dtype in (value.dtypes if value.ndim == 2 else [value.dtype])}
        return value.to_numpy(dtype=float, na_value=np.nan) if kinds <= set("biuf") else value.to_numpy(dtype=object)
    if isinstance(value, (list, tuple)) and _holds_masks(value):
        return np.ma.stack([_unwrapped(entry) for entry in value])
    return np.asanyarray(value)


def _is_missing(entry: Any) -> bool:
    return entry is None or type(entry).__name__ == "NAType"


def _is_number(entry: Any) -> bool:
    return isinstance(entry, numbers.Number | np.bool_) and not isinstance(entry, np.timedelta64)


def _not_numbers(value: Any, name: str, raw: Any) -> TypeError:
    """Names the first entry that is no number, preferring one that does not even look like one."""
    entries = np.ndenumerate(raw) if raw is not None and raw.ndim and raw.dtype.kind in "OUS" else ()
    odd = [(place, v) for place, v in entries if not (_is_missing(v) or _is_number(v))]
    if not odd:
        found = f"dtype {value.dtype}" if hasattr(value, "dtype") else f"{value!r:.60}"
        return TypeError(f"{name} must hold real numbers, in rows of equal length, but got {found}.")
    place, entry = next((pair for pair in odd if not re.fullmatch(r"[-+]?\d*\.?\d+", str(pair[1]))), odd[0])
    names = columnar.column_names(value) or getattr(value, "columns", None)
    column = "" if names is None else f", in the column {names[place[1]]!r},"
    remedy = "Convert text with pd.to_numeric or pd.to_datetime." if isinstance(entry, str) else "Pass only numbers."
    shown = str(entry) if isinstance(entry, str) else entry
    return TypeError(f"{name} must hold real numbers, but {name}{list(place)}{column} is {shown!r:.60}. {remedy}")


is_finite = core.is_finite


def real_array(value: Any, name: str, *, missing: bool = False, infinite: bool = False) -> Array:
    """A C-ordered float64 array. Masked entries, None and pandas' NA become NaN, which needs `missing`."""
    if type(value) is float and math.isfinite(value):
        return np.array(value)
    if type(value) is np.ndarray and value.dtype is _DOUBLE and value.flags.c_contiguous and is_finite(value):
        return value
    raw: Any = None
    try:
        raw = entries = value if type(value) is np.ndarray else _unwrapped(value)
        if raw.dtype.kind not in "biufO" or value is None:
            raise TypeError
        if raw.dtype.kind == "O":
            if any(isinstance(entry, str | bytes | complex | np.datetime64 | np.timedelta64) for entry in raw.flat):
                raise TypeError
            entries = np.reshape([np.nan if _is_missing(v) else float(v) for v in np.asarray(raw).flat], raw.shape)
        array = np.asarray(entries, dtype=float, order="C")
    except TypeError, ValueError:
        raise _not_numbers(value, name, raw) from None
    if hasattr(raw, "mask"):
        array = np.where(raw.mask, np.nan, array)
    if not is_finite(array):
        bad = (np.isnan(array) & (not missing)) | (np.isinf(array) & (not infinite))
        if bad.any():
            place = np.argwhere(bad)[0].tolist()
            remedy = "Mark a missing value with NaN." if missing else "Replace it with a finite number."
            raise ValueError(f"{name}{place or ''} is {array[tuple(place)]}. {remedy}")
    return array


def frozen(array: Array) -> Array:
    """A read-only copy, so that the caller's later edits cannot reach an immutable object."""
    copy = np.array(array)
    copy.setflags(write=False)
    return copy


def real_number(value: Any, name: str) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    array = real_array(value, name)
    if array.ndim:
        raise TypeError(f"{name} must be one number, but has shape {array.shape}.")
    return float(array)


def positive(value: Any, name: str) -> float:
    number = real_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be positive, but is {number:g}.")
    return number


def whole_number(value: Any, name: str, least: int = 1, most: int | None = None) -> int:
    """Floats such as 1e6 will do."""
    if type(value) is not int and (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not (isinstance(value, int) or float(value).is_integer())
    ):
        raise TypeError(f"{name} must be a whole number, but got {value!r:.60}.")
    number = int(value)  # type: ignore[arg-type]
    if number < least or (most is not None and number > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be {allowed}, but is {number:,}.")
    return number


def suggestion(word: Any, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(word), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def one_of(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, but got {value!r:.60}.{suggestion(value, choices)}")
    return value


def instance_of(value: Any, name: str, *kinds: type) -> None:
    if not isinstance(value, kinds):
        listed = " or ".join("None" if kind is type(None) else kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be {listed}, but got {value!r:.60}.")


def per_component(value: Any, name: str, size: int, *, infinite: bool = False) -> Array:
    """A vector of `size` entries, from that or from one number for all."""
    array = real_array(value, name, infinite=infinite)
    if array.shape not in ((), (size,)):
        raise ValueError(f"{name} has shape {array.shape}. Give one number, or {size} of them.")
    return np.full(size, array)


def check_turns(rate: float, span: float, what: str, remedy: str) -> None:
    """Refuses a rate that step control could never follow over that span of times."""
    if (turns := rate * span) > _MOST_TURNS:
        raise ValueError(f"{what}, times the span of times, is {turns:.2g}, and the limit is {_MOST_TURNS:g}. {remedy}")


def without_none(value: Any, default: float) -> Any:
    """A number or a vector, with `default` for None or for each entry that is None."""
    if np.ndim(value):
        return [default if entry is None else entry for entry in value]
    return default if value is None else value


def deviations(level: Any) -> float:
    """The half width of a normal interval."""
    if not 0 < (number := real_number(level, "level")) < 1:
        raise ValueError(f"level is a probability, such as 0.9, but is {number:g}.")
    return -NormalDist().inv_cdf((1 - number) / 2)


def seed_value(seed: Any) -> int:
    """None draws a fresh seed, which the result then reports."""
    return int.from_bytes(os.urandom(8)) >> 1 if seed is None else whole_number(seed, "seed", 0, 2**64 - 1)
