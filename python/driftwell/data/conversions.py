"""Results as pandas and xarray objects, in forms that those libraries' own writers can save."""

import itertools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
lazy import xarray as xr

from .._support import checks
from .._support.resources import require_memory
from .layout import Axes, Labelled, gridded_state, labels, named_labels, public_fields, quantities

_NETCDF_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_COLUMN_AXES = ("state", "output", "trait", "order", "side", "_component")


def _is_column(axis: str) -> bool:
    return axis.rstrip("0123456789").endswith(_COLUMN_AXES)


def _unused(name: str, taken: Collection[str]) -> str:
    """A swept parameter may be called `mean` or `time`, like something that the result already holds."""
    return _unused(f"{name}_", taken) if name in taken else name


def _flat_index(along: Any) -> pd.Index:
    """One label an entry, even if it is a tuple."""
    return pd.Index(list(along) if isinstance(along, tuple) else along, tupleize_cols=False).to_flat_index()


def _row_axes(axes: Axes) -> Axes:
    return tuple(axis for axis in axes if not _is_column(axis))


def _main_quantities(result: Labelled) -> dict[str, tuple[Axes, Any]]:
    """Those that share the rows of the first one, and need no more levels of headings than it does."""
    chosen: dict[str, tuple[Axes, Any]] = {}
    rows, most = None, 0
    for name, quantity in quantities(result).items():
        own = _row_axes(quantity.axes)
        fits = rows is None or (own == rows and len(quantity.axes) <= most)
        if fits and (values := quantity.get()) is not None:
            chosen[name] = quantity.axes, values
            rows, most = own, most or max(len(quantity.axes), len(own) + 1)
    return chosen


def _named_quantities(result: Labelled, names: tuple[str, ...]) -> dict[str, tuple[Axes, Any]]:
    known = quantities(result)
    chosen = {name: (known[checks.one_of(name, "A quantity", known)].axes, known[name].get()) for name in names}
    for name, (_, values) in chosen.items():
        if values is None and getattr(result, name) is None:  # an attribute that was not kept raises its own advice
            raise ValueError(f"This result holds no {name}. Leave it out.")
    return chosen


def _row_index(result: Labelled, sizes: dict[str, int]) -> pd.Index:
    """`sizes` has the leading axes under their position, since their names are the user's."""
    levels, codes, names = [], [], list[Any]()
    for (key, size), counts in zip(sizes.items(), np.indices(tuple(sizes.values()), sparse=True)):
        axis = result.leading[int(key)] if key.isdigit() else key
        for name, along in named_labels(result, axis, size).items():
            index = _flat_index(along)
            name = index.name if key == "time" and index.name is not None else name
            if len(sizes) == 1 and key == "time":
                return index.rename(name)
            numbers, distinct = pd.factorize(index, sort=index.dtype.kind != "O")
            levels.append(distinct)
            codes.append(np.broadcast_to(numbers[counts], tuple(sizes.values())).ravel())
            names.append(_unused(name, names))
    if not levels:
        return pd.RangeIndex(1)
    index = pd.MultiIndex(levels, codes, names=names)
    return index if index.nlevels > 1 else index.get_level_values(0)


def to_frame(result: Labelled, names: tuple[str, ...]) -> pd.DataFrame:
    chosen = _named_quantities(result, names) if names else _main_quantities(result)
    leading = tuple(map(str, range(len(result.leading))))
    arrays = {name: ((*leading, *axes), np.asarray(values)) for name, (axes, values) in chosen.items()}
    sizes = {axis: size for axes, values in arrays.values() for axis, size in zip(axes, values.shape)}
    widest = sorted((_row_axes(axes) for axes, _ in arrays.values()), key=len, reverse=True)
    rows = {axis: sizes[axis] for axis in itertools.chain(*widest)}
    rows = rows or dict(itertools.islice(sizes.items(), 1))
    depth = max(len(set(axes) - set(rows)) for axes, _ in arrays.values())

    count = float(np.prod(list(rows.values()), dtype=float))
    width = sum(np.prod([sizes[a] for a in axes if a not in rows]) for axes, _ in arrays.values())
    require_memory(16 * count * (width + len(rows)), "The table", "Name fewer quantities, or use to_xarray().")
    blocks = []
    for name, (axes, values) in arrays.items():
        across = [axis for axis in axes if axis not in rows]
        ordered = values.transpose([axes.index(axis) for axis in (*rows, *across) if axis in axes])
        spread = np.expand_dims(ordered, [k for k, axis in enumerate(rows) if axis not in axes])
        block = np.broadcast_to(spread, [*rows.values(), *(sizes[axis] for axis in across)])
        headings = [[str(label) for label in labels(result, axis, sizes[axis])] for axis in across]
        columns = pd.MultiIndex.from_product([[name], *headings, *[[""]] * (depth - len(across))])
        blocks.append(pd.DataFrame(block.copy().reshape(int(count), -1), columns=columns, copy=False))
    frame = pd.concat(blocks, axis=1).set_axis(_row_index(result, rows))
    return frame if depth else frame.set_axis(list(arrays), axis=1)


def _storable(along: Any) -> tuple[Any, dict[str, str]]:
    """Labels that netCDF can hold, with attributes that say what was changed."""
    if isinstance(along, pd.PeriodIndex):
        return along.to_timestamp().to_numpy(), {}
    if isinstance(along, pd.DatetimeIndex) and along.tz is not None:
        return along.tz_convert(None).to_numpy(), {"time_zone": "UTC", "original_time_zone": str(along.tz)}
    values = np.asarray(_flat_index(along))
    if values.dtype.kind == "O" and not hasattr(along, "calendar"):
        values = np.array([str(label) for label in values])
    return values, {}


def to_dataset(result: Labelled) -> Any:
    held = {name: (q.axes, values) for name, q in quantities(result).items() if (values := q.get()) is not None}
    taken = {"t", *held, *(axis for axes, _ in held.values() for axis in axes)}
    leading = tuple(_unused(axis, taken) for axis in result.leading)
    dataset = xr.Dataset({name: ((*leading, *axes), values) for name, (axes, values) in held.items()})
    coords: dict[str, Any] = {}
    renamed: dict[str, str] = {}
    for dim, size in zip(map(str, dataset.sizes), dataset.sizes.values()):
        axis = dict(zip(leading, result.leading)).get(dim, dim)
        (name, along), *others = named_labels(result, axis, size).items()
        coords[dim] = (dim, *_storable(along))
        coords |= {_unused(other, taken): (dim, values) for other, values in others}
        if gridded_state(result, axis) is not None:
            coords[dim][2]["long_name"] = name
            if _NETCDF_NAME.fullmatch(name):
                renamed[dim] = _unused(name, {*taken, *leading, *renamed.values()})
    if "time" in coords and coords["time"][1].dtype.kind in "mMO":
        coords["t"] = ("time", result.t)  # type: ignore[attr-defined]
    # netCDF's classic format has no booleans and only short integers, so those are written as text.
    scalars = {name: v for name, v in public_fields(result).items() if isinstance(v, int | float | str)}
    attrs = {name: str(v) if name == "seed" or isinstance(v, bool) else v for name, v in scalars.items()}
    return (
        dataset.assign_coords(coords)
        .rename(renamed)
        .assign_attrs({name: v for name, v in attrs.items() if name not in held})
    )
