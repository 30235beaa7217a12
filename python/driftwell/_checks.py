"""Validation of arguments. Each message names the argument, what was found and the remedy."""

import difflib
import math
import numbers
import os
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Shape: TypeAlias = tuple[int, ...]


def real_array(value: Any, name: str, *, missing: bool = False, infinite: bool = False) -> Array:
    """A C-ordered float64 array. Masked entries, None and pandas' NA become NaN, which needs `missing`."""
    if hasattr(value, "isna") and hasattr(value, "to_numpy"):
        kinds = {dtype.kind for dtype in (value.dtypes if value.ndim == 2 else [value.dtype])}
        value = value.to_numpy(dtype=float, na_value=np.nan) if kinds <= set("biuf") else value.to_numpy(na_value=None)
    try:
        raw = np.asanyarray(value)
        if raw.dtype.kind not in "biufO" or value is None:
            raise TypeError
        if raw.dtype.kind == "O" and any(isinstance(entry, str | bytes) for entry in raw.flat):
            raise TypeError
        array = np.asarray(raw, dtype=float, order="C")
    except (TypeError, ValueError):
        found = f"dtype {value.dtype}" if hasattr(value, "dtype") else f"{value!r:.60}"
        raise TypeError(f"{name} must hold real numbers, in rows of equal length, but got {found}.") from None
    if hasattr(raw, "mask"):
        array = np.where(raw.mask, np.nan, array)
    if not np.isfinite(array).all():
        bad = (np.isnan(array) & (not missing)) | (np.isinf(array) & (not infinite))
        if bad.any():
            place = np.argwhere(bad)[0].tolist()
            remedy = "Mark a missing value with NaN." if missing else "Replace it with a finite number."
            raise ValueError(f"{name}{place or ''} is {array[tuple(place)]}. {remedy}")
    return array


def frozen(array: Array) -> Array:
    """A read-only copy, so that the caller's later edits cannot reach an immutable object."""
    copy = np.array(array)
    copy.flags.writeable = False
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
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value).is_integer():
        raise TypeError(f"{name} must be a whole number, but got {value!r:.60}.")
    number = int(value)  # type: ignore[call-overload]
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


def seed_value(seed: Any) -> int:
    """None draws a fresh seed, which the result then reports."""
    return int.from_bytes(os.urandom(8)) >> 1 if seed is None else whole_number(seed, "seed", 0, 2**64 - 1)
