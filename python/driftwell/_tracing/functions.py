"""Rules for functions of whole arrays: creation, rearrangement, reduction and look-up."""

import functools
import importlib
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .symbolic import Rule, Scope, Symbolic, Untraceable, as_indices, map_nested, rule

_LONGEST_SYMBOLIC_TABLE = 16

_ASSOCIATIVE = (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or, np.logaddexp)


def _on_ids(name: str, data: tuple[int, ...] | None = (0,), *, sequence: bool = False, home: str = "numpy") -> None:
    """The library's own function, on node ids. Where it fills with zeros, that is the id of the constant zero.

    `data` says which arguments hold values, and None that all do.
    """

    @rule(name, rearranging=True)
    def on_ids(scope: Scope, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        parts: list[Symbolic] = []

        def ids(value: Any) -> Any:
            parts.append(scope.lift(value))
            return parts[-1].ids

        places = () if sequence else range(len(args)) if data is None else data
        arguments = [ids(arg) if k in places and arg is not None else arg for k, arg in enumerate(args)]
        if sequence:
            arguments[0] = map_nested(ids, args[0]) if name == "block" else [ids(item) for item in args[0]]
        kwargs.update({key: ids(kwargs[key]) for key in ("values", "constant_values", "c", "r") if key in kwargs})
        mode = (args[2:] or [kwargs.get("mode")])[0]
        if name == "pad" and (mode not in _COPYING_PADS or kwargs.get("reflect_type") == "odd"):
            raise Untraceable("this mode of np.pad computes new values. Use np.concatenate")
        result = getattr(importlib.import_module(home), name)(*as_indices(arguments), **as_indices(kwargs))
        made = map_nested(lambda ids: Symbolic(scope, ids, all(part.boolean for part in parts)), result)
        return made if dtype is None else made.astype(dtype)


_COPYING_PADS = (None, "constant", "edge", "wrap", "reflect", "symmetric")
for _name in (
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "broadcast_to", "copy"),
    *("roll", "flip", "fliplr", "flipud", "tile", "repeat", "take", "delete", "pad", "split", "array_split", "resize"),
    *("diag", "diagflat", "diagonal", "tril", "triu", "atleast_1d", "atleast_2d", "matrix_transpose"),
):
    _on_ids(_name)
for _name in ("toeplitz", "hankel", "circulant", "block_diag"):
    _on_ids(_name, None, home="scipy.linalg")
for _name in ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "block"):
    _on_ids(_name, sequence=True)
_on_ids("append", (0, 1))
_on_ids("insert", (0, 2))


@rule("array", rearranging=True)
def _array(
    scope: Scope, value: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0, **_: Any
) -> Any:
    lifted = scope.lift(value)
    lifted = lifted.like(np.array(lifted.ids, copy=copy or None, order=order, ndmin=ndmin))
    return lifted if dtype is None else lifted.astype(dtype, copy=False)


rule("asarray", "asanyarray", "ascontiguousarray", rearranging=True)(functools.partial(_array, copy=None))
rule("fromiter")(
    lambda scope, items, dtype=None, count=-1: _array(scope, list(items)[: None if count < 0 else count], dtype)
)
rule("shape", rearranging=True)(lambda scope, a: scope.lift(a).shape)
rule("ndim", rearranging=True)(lambda scope, a: scope.lift(a).ndim)
rule("size", rearranging=True)(lambda scope, a, axis=None: np.size(scope.lift(a).ids, axis))
rule("isscalar", rearranging=True)(lambda scope, a: isinstance(a, Symbolic) and a.ndim == 0)
rule("copyto", rearranging=True)(lambda scope, a, source, *, where=True: a.fill(np.where(where, scope.lift(source), a)))
rule("putmask", rearranging=True)(
    lambda scope, a, mask, v: a.fill(np.where(mask, np.resize(scope.lift(v), a.shape), a))
)
rule("put", rearranging=True)(
    lambda scope, a, ind, v, mode="raise": a.ids.put(as_indices(ind), scope.lift(v).ids, mode)
)
rule("place", rearranging=True)(lambda scope, a, mask, v: np.place(a.ids, as_indices(mask), scope.lift(v).ids))
rule("fill_diagonal", rearranging=True)(lambda scope, a, value: np.fill_diagonal(a.ids, scope.lift(value).ids))


@rule("full")
def _full(scope: Scope, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _array(scope, Symbolic(scope, np.full(as_indices(shape), scope.lift(fill_value).ids)), dtype)


@rule("full_like")
def _full_like(scope: Scope, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    model = scope.lift(a)
    made = _full(scope, model.shape if shape is None else shape, fill_value, dtype)
    return made != 0 if model.boolean and dtype is None else made


def _creators(name: str, value: float) -> None:
    rule(name)(lambda scope, shape, dtype=None: _full(scope, shape, value, dtype))
    rule(f"{name}_like")(lambda scope, a, dtype=None, shape=None: _full_like(scope, a, value, dtype, shape=shape))


for _name, _value in (("zeros", 0.0), ("empty", 0.0), ("ones", 1.0)):
    _creators(_name, _value)


def _operands(scope: Scope, ufunc: Any, a: Any, dtype: Any) -> Symbolic:
    """Sums and products of booleans count them, and logical functions read numbers as booleans."""
    values = scope.lift(a)
    if dtype is None and ufunc in (np.add, np.multiply):
        dtype = float
    elif ufunc.__name__.startswith("logical_"):
        dtype = bool
    return values if dtype is None else scope.lift(values.astype(dtype, copy=False))


@rule("ufunc.reduce")
def _reduce(
    scope: Scope,
    ufunc: Any,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    values: Any = _operands(scope, ufunc, a, dtype)
    if where is not None:
        values = np.where(where, values, initial if ufunc.identity is None else ufunc.identity)
    axes = normalize_axis_tuple(range(values.ndim) if axis is None else axis, values.ndim)
    kept = [n for k, n in enumerate(values.shape) if k not in axes]
    ids = np.moveaxis(values.ids, axes, range(len(axes))).reshape(math.prod(values.shape[k] for k in axes), *kept)
    rows: Any = Symbolic(scope, ids, values.boolean)
    if initial is not None or len(rows) == 0:
        rows = np.concatenate([_full(scope, [1, *kept], ufunc.reduce([]) if initial is None else initial), rows])
    while len(rows) > 1 and ufunc in _ASSOCIATIVE:  # pairwise, which keeps rounding and the size of gradients small
        paired = len(rows) // 2 * 2
        rows = np.concatenate([ufunc(rows[0:paired:2], rows[1:paired:2]), rows[paired:]])
    result = functools.reduce(ufunc, rows)
    return np.expand_dims(result, axes) if keepdims else result


@rule("ufunc.accumulate")
def _accumulate(scope: Scope, ufunc: Any, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    values: Any = _operands(scope, ufunc, a, dtype).copy()
    rows = values.ravel() if axis is None else np.moveaxis(values, axis, 0)
    for k in range(1, len(rows)):
        rows[k] = ufunc(rows[k - 1], rows[k])
    return rows if axis is None else values


@rule("ufunc.outer")
def _outer(scope: Scope, ufunc: Any, a: Any, b: Any) -> Any:
    a, b = scope.lift(a), scope.lift(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


@rule("ufunc.at")
def _at(scope: Scope, ufunc: Any, a: Symbolic, places: Any, b: Any) -> None:
    targets = np.arange(a.size).reshape(a.shape)[places]
    for target, value in zip(targets.flat, np.broadcast_to(scope.lift(b), targets.shape).ravel()):
        place = np.unravel_index(target, a.shape)
        a[place] = ufunc(a[place], value)


def _along_axis(method: Rule, ufunc: Any, *names: str) -> None:
    rule(*names)(lambda scope, a, axis=None, *args, **kwargs: method(scope, ufunc, a, axis, *args, **kwargs))


_along_axis(_reduce, np.add, "sum", "fsum")
_along_axis(_reduce, np.multiply, "prod")
_along_axis(_reduce, np.maximum, "max", "amax")
_along_axis(_reduce, np.minimum, "min", "amin")
_along_axis(_reduce, np.logical_or, "any")
_along_axis(_reduce, np.logical_and, "all")
_along_axis(_accumulate, np.add, "cumsum")
_along_axis(_accumulate, np.multiply, "cumprod")
rule("outer")(lambda scope, a, b: _outer(scope, np.multiply, scope.lift(a).ravel(), scope.lift(b).ravel()))
rule("ptp")(lambda scope, a, *args, **kwargs: np.max(a := scope.lift(a), *args, **kwargs) - np.min(a, *args, **kwargs))
rule("count_nonzero")(lambda scope, a, *args, **kwargs: np.sum(scope.lift(a) != 0, *args, **kwargs))
rule("nansum")(lambda scope, a, *args, **kwargs: np.sum(a := scope.lift(a), *args, **kwargs, where=a == a))
rule("nanmean")(lambda scope, a, *args, **kwargs: np.mean(a := scope.lift(a), *args, **kwargs, where=a == a))


@rule("logsumexp")
def _logsumexp(scope: Scope, a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    if b is None:
        return _reduce(scope, np.logaddexp, a, axis, keepdims=keepdims)
    weights = scope.lift(b)
    logs = np.where(weights != 0, scope.lift(a), -np.inf)
    top = np.max(logs, axis, keepdims=True)
    total = top + np.log(np.sum(weights * np.exp(logs - top), axis, keepdims=True))
    return total if keepdims else np.squeeze(total, axis)


@rule("diff")
def _diff(scope: Scope, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    parts: list[Any] = [scope.lift(part) for part in (prepend, a, append) if part is not None]
    layer = (1, *np.delete(scope.lift(a).shape, axis))
    rows: Any = np.concatenate([np.moveaxis(p, axis, 0) if p.ndim else np.broadcast_to(p, layer) for p in parts])
    for _ in range(n):
        rows = rows[1:] != rows[:-1] if rows.boolean else rows[1:] - rows[:-1]
    return np.moveaxis(rows, 0, axis)


@rule("bincount")
def _bincount(scope: Scope, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    places = as_indices(x)
    totals = scope.lift(np.zeros(len(np.bincount(places, minlength=minlength))))
    _at(scope, np.add, totals, places, 1 if weights is None else weights)
    return totals


@rule("mean")
def _mean(
    scope: Scope, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = None
) -> Any:
    values = scope.lift(a)
    total = _reduce(scope, np.add, values, axis, keepdims=keepdims, where=where)
    if where is None:
        return total / (values.size // total.size)
    return total / np.sum(np.broadcast_to(scope.lift(where), values.shape), axis, keepdims=keepdims)


@rule("average")
def _average(scope: Scope, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    values = scope.lift(a)
    shares: Any = scope.lift(np.ones(values.shape) if weights is None else weights)
    if shares.shape != values.shape:
        shares = np.moveaxis(shares.reshape([1] * (values.ndim - 1) + [values.shape[axis]]), -1, axis)
    return np.sum(values * shares, axis, keepdims=keepdims) / np.sum(shares, axis, keepdims=keepdims)


@rule("var")
def _var(scope: Scope, a: Any, axis: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Any:
    values: Any = scope.lift(a)
    total = np.sum((values - np.mean(values, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (values.size // total.size - ddof)


rule("std")(lambda scope, *args, **kwargs: np.sqrt(_var(scope, *args, **kwargs)))


@rule("softmax")
def _softmax(scope: Scope, x: Any, axis: Any = None) -> Any:
    weights = np.exp(scope.lift(x) - np.max(scope.lift(x), axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


rule("log_softmax")(lambda scope, x, axis=None: scope.lift(x) - _logsumexp(scope, x, axis, keepdims=True))


@rule("sort")
def _sort(scope: Scope, a: Any, axis: int | None = -1, kind: Any = None) -> Any:
    values: Any = scope.lift(a).flatten() if axis is None else scope.lift(a).copy()
    rows = np.moveaxis(values, axis or 0, 0)
    for sweep in range(len(rows)):
        low, high = rows[sweep % 2 : -1 : 2], rows[sweep % 2 + 1 :: 2]
        low[...], high[...] = np.minimum(low, high), np.maximum(low, high)
    return values


@rule("median")
def _median(scope: Scope, a: Any, axis: Any = None) -> Any:
    values: Any = scope.lift(a)
    rows = _sort(scope, values.ravel() if axis is None else np.moveaxis(values, axis, 0), 0)
    return (rows[(len(rows) - 1) // 2] + rows[len(rows) // 2]) / 2


@rule("gradient")
def _gradient(scope: Scope, f: Any, spacing: Any = 1.0) -> Any:
    values = scope.lift(f)
    if values.ndim != 1 or np.ndim(spacing):
        raise Untraceable("np.gradient has a traced form only along an even line. Write this one with slices")
    return scope.join(values[1] - values[0], (values[2:] - values[:-2]) / 2, values[-1] - values[-2]) / spacing


@rule("piecewise")
def _piecewise(scope: Scope, x: Any, condlist: Any, funclist: Any) -> Any:
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    values = [piece(x) if callable(piece) else piece for piece in funclist]
    count = len(conditions)
    return _select(scope, conditions[::-1], values[:count][::-1], *values[count:])


@rule("searchsorted")
def _searchsorted(scope: Scope, a: Any, v: Any, side: str = "left") -> Any:
    edges, values = scope.lift(a), scope.lift(v)[..., None]
    return np.sum(~(edges >= values if side == "left" else edges > values), axis=-1)  # NaN sorts last


@rule("digitize")
def _digitize(scope: Scope, x: Any, bins: Any, right: bool = False) -> Any:
    edges = scope.lift(bins)
    below = _searchsorted(scope, edges, x, "left" if right else "right")
    return np.where(edges[0] > edges[-1], len(edges) - below, below)


@rule("select")
def _select(scope: Scope, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = scope.apply("where", condition, choice, default)
    return default


def _fixed_table(scope: Scope, knots: Any, values: Any) -> tuple[Any, Any] | None:
    """The numbers of a table that can be looked up. A short one of parameters stays symbolic, so that they can change
    without a new trace."""
    both = scope.join(knots, values)
    if both.constants() is None and (knots.size <= _LONGEST_SYMBOLIC_TABLE or scope.parameters_behind(both) is None):
        return None
    xp, fp = (np.asarray(part.concrete(""), float) for part in (knots, values))
    return (
        (xp, fp)
        if xp.shape == fp.shape == (xp.size,)
        and xp.size
        and np.isfinite(np.r_[xp, fp]).all()
        and (np.diff(xp) >= 0).all()
        else None
    )


@rule("interp")
def _interp(scope: Scope, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    at, knots, values = scope.lift(x)[..., None], scope.lift(xp), scope.lift(fp)
    if period is not None:
        at, knots, left, right = at % abs(period), knots % abs(period), None, None
        order = np.argsort(knots.concrete("np.interp with a period needs fixed points. Leave period out, and use %"))
        knots = scope.join(knots[order[-1]] - abs(period), knots[order], knots[order[0]] + abs(period))
        values = values[np.r_[order[-1], order, order[0]]]
    if (table := _fixed_table(scope, knots, values)) is not None:
        found = at.like(scope.graph.look_up(*table, at.ids).reshape(at.shape))
        found = found if left is None else np.where(at < knots[0], left, found)
        return (found if right is None else np.where(at > knots[-1], right, found))[..., 0]
    lines = values[:-1] + (values[1:] - values[:-1]) / (knots[1:] - knots[:-1]) * (at - knots[:-1])
    below = np.broadcast_to(scope.lift(values[0] if left is None else left), at.shape)
    above = np.where(at > knots[-1], values[-1] if right is None else right, np.where(at <= knots[-1], values[-1], at))
    # Piece k ends at knot k. Neighbours merge in pairs, so a long table takes few calls.
    pieces, ends = np.concatenate([below, lines, above], axis=-1), np.append(knots, np.inf)
    while len(ends) > 1:
        paired = len(ends) // 2 * 2
        merged = np.where(at < ends[0:paired:2], pieces[..., 0:paired:2], pieces[..., 1:paired:2])
        pieces, ends = np.concatenate([merged, pieces[..., paired:]], axis=-1), np.append(ends[1::2], ends[paired:])
    return pieces[..., 0]
