"""Rules for functions of whole arrays: creation, rearrangement, reduction and linear algebra."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from . import elementwise as _elementwise  # noqa: F401  (fills its part of the table)
from .symbolic import REARRANGING, RULES, Scope, Symbolic, Untraceable, as_indices, map_nested

Rule = Callable[..., Any]


def _rule(*names: str, rearranging: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        REARRANGING.update(names if rearranging else ())
        return rule

    return register


def _on_ids(name: str, data: tuple[int, ...] = (0,), *, sequence: bool = False) -> None:
    """NumPy's own function, on node ids. Where it fills with zeros, that is the id of the constant zero."""

    @_rule(name, rearranging=True)
    def rule(scope: Scope, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        parts: list[Symbolic] = []

        def ids(value: Any) -> Any:
            parts.append(scope.lift(value))
            return parts[-1].ids

        arguments = [ids(arg) if k in data and not sequence else arg for k, arg in enumerate(args)]
        if sequence:
            arguments[0] = map_nested(ids, args[0]) if name == "block" else [ids(item) for item in args[0]]
        kwargs.update({key: ids(kwargs[key]) for key in ("values", "constant_values") if key in kwargs})
        if name == "pad" and (args[2:] or [kwargs.get("mode")])[0] not in _COPYING_PADS:
            raise Untraceable("this mode of np.pad computes new values. Use np.concatenate")
        result = getattr(np, name)(*as_indices(arguments), **as_indices(kwargs))
        return map_nested(lambda made: Symbolic(scope, made, all(part.boolean for part in parts)), result)


_COPYING_PADS = (None, "constant", "edge", "wrap", "reflect", "symmetric")
for _name in (
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "broadcast_to", "copy"),
    *("roll", "flip", "fliplr", "flipud", "tile", "repeat", "take", "delete", "pad", "split", "array_split"),
    *("diag", "diagflat", "diagonal", "tril", "triu", "atleast_1d", "atleast_2d", "matrix_transpose"),
):
    _on_ids(_name)
for _name in ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "block"):
    _on_ids(_name, sequence=True)
_on_ids("append", (0, 1))
_on_ids("insert", (0, 2))


@_rule("array", rearranging=True)
def _array(scope: Scope, value: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0, **_: Any) -> Any:
    lifted = scope.lift(value)
    lifted = lifted.like(np.array(lifted.ids, copy=copy or None, ndmin=ndmin))
    return lifted if dtype is None else lifted.astype(dtype, copy=False)


_rule("asarray", "asanyarray", "ascontiguousarray", rearranging=True)(functools.partial(_array, copy=None))
_rule("fromiter")(lambda scope, items, dtype=None, count=-1: scope.lift(list(items)))
_rule("shape", rearranging=True)(lambda scope, a: scope.lift(a).shape)
_rule("ndim", rearranging=True)(lambda scope, a: scope.lift(a).ndim)
_rule("size", rearranging=True)(lambda scope, a, axis=None: np.size(scope.lift(a).ids, axis))
_rule("isscalar", rearranging=True)(lambda scope, a: isinstance(a, Symbolic) and a.ndim == 0)
_rule("copyto", rearranging=True)(lambda scope, target, source: target.fill(source))
_rule("fill_diagonal", rearranging=True)(lambda scope, a, value: np.fill_diagonal(a.ids, scope.lift(value).ids))


@_rule("full")
def _full(scope: Scope, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _array(scope, Symbolic(scope, np.full(as_indices(shape), scope.lift(fill_value).ids)), dtype)


@_rule("full_like")
def _full_like(scope: Scope, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full(scope, scope.lift(a).shape if shape is None else shape, fill_value, dtype)


def _creators(name: str, value: float) -> None:
    _rule(name)(lambda scope, shape, dtype=None: _full(scope, shape, value, dtype))
    _rule(f"{name}_like")(lambda scope, a, dtype=None, shape=None: _full_like(scope, a, value, dtype, shape=shape))


for _name, _value in (("zeros", 0.0), ("empty", 0.0), ("ones", 1.0)):
    _creators(_name, _value)


@_rule("ufunc.reduce")
def _reduce(
    scope: Scope,
    ufunc: Any,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Any:
    values: Any = scope.lift(a)
    if where is not None:
        values = np.where(where, values, initial if ufunc.identity is None else ufunc.identity)
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum, np.logical_and, np.logical_or, np.logaddexp):
        return functools.reduce(ufunc, np.moveaxis(values, axis, 0))
    axes = normalize_axis_tuple(range(values.ndim) if axis is None else axis, values.ndim)
    kept = [n for k, n in enumerate(values.shape) if k not in axes]
    ids = np.moveaxis(values.ids, axes, range(len(axes))).reshape(math.prod(values.shape[k] for k in axes), *kept)
    rows: Any = Symbolic(scope, ids, values.boolean and ufunc is not np.add)
    if len(rows) == 0:
        rows = scope.lift(ufunc.reduce(np.empty(ids.shape))[None])
    while len(rows) > 1:  # pairwise, which keeps rounding and the size of gradients small
        paired = len(rows) // 2 * 2
        rows = np.concatenate([ufunc(rows[0:paired:2], rows[1:paired:2]), rows[paired:]])
    result = rows[0] if initial is None else ufunc(rows[0], initial)
    return np.expand_dims(result, axes) if keepdims else result


@_rule("ufunc.accumulate")
def _accumulate(scope: Scope, ufunc: Any, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    values = scope.lift(a).astype(float)
    rows = values.ravel() if axis is None else np.moveaxis(values, axis, 0)
    for k in range(1, len(rows)):
        rows[k] = ufunc(rows[k - 1], rows[k])
    return rows if axis is None else values


@_rule("ufunc.outer")
def _outer(scope: Scope, ufunc: Any, a: Any, b: Any) -> Any:
    a, b = scope.lift(a), scope.lift(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


@_rule("ufunc.at")
def _at(scope: Scope, ufunc: Any, a: Symbolic, places: Any, b: Any) -> None:
    targets = np.arange(a.size).reshape(a.shape)[places]
    for target, value in zip(targets.flat, np.broadcast_to(scope.lift(b), targets.shape).ravel()):
        place = np.unravel_index(target, a.shape)
        a[place] = ufunc(a[place], value)


def _along_axis(method: Rule, ufunc: Any, *names: str) -> None:
    _rule(*names)(lambda scope, a, axis=None, *args, **kwargs: method(scope, ufunc, a, axis, *args, **kwargs))


_along_axis(_reduce, np.add, "sum", "fsum")
_along_axis(_reduce, np.multiply, "prod")
_along_axis(_reduce, np.maximum, "max", "amax")
_along_axis(_reduce, np.minimum, "min", "amin")
_along_axis(_reduce, np.logical_or, "any")
_along_axis(_reduce, np.logical_and, "all")
_along_axis(_reduce, np.logaddexp, "logsumexp")
_along_axis(_accumulate, np.add, "cumsum")
_along_axis(_accumulate, np.multiply, "cumprod")
_rule("outer")(lambda scope, a, b: _outer(scope, np.multiply, scope.lift(a).ravel(), scope.lift(b).ravel()))
_rule("ptp")(lambda scope, a, axis=None: np.max(scope.lift(a), axis) - np.min(scope.lift(a), axis))
_rule("nansum")(lambda scope, a, axis=None: np.sum(scope.lift(a), axis, where=~np.isnan(scope.lift(a))))
_rule("count_nonzero")(lambda scope, a, axis=None: np.sum(scope.lift(a) != 0, axis))


@_rule("mean")
def _mean(scope: Scope, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    total = _reduce(scope, np.add, a, axis, keepdims=keepdims)
    return total / (scope.lift(a).size // total.size)


@_rule("var")
def _var(scope: Scope, a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    values: Any = scope.lift(a)
    total = np.sum((values - np.mean(values, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (values.size // total.size - ddof)


_rule("std")(lambda scope, *args, **kwargs: np.sqrt(_var(scope, *args, **kwargs)))


@_rule("softmax")
def _softmax(scope: Scope, x: Any, axis: Any = None) -> Any:
    weights = np.exp(scope.lift(x) - np.max(scope.lift(x), axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@_rule("norm")
def _norm(scope: Scope, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    values = scope.lift(x)
    if ord not in (None, "fro") and (np.size(axis) if axis is not None else values.ndim) > 1:
        raise Untraceable("only the Frobenius norm of a matrix has a traced form. Write this one with sums")
    if ord in (None, "fro", 2):
        return np.sqrt(np.sum(values * values, axis, keepdims=keepdims))
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(values), axis, keepdims=keepdims)
    return np.sum(abs(values) ** ord if ord else values != 0, axis, keepdims=keepdims) ** (1 / (ord or 1))


@_rule("matmul")
def _matmul(scope: Scope, first: Any, second: Any) -> Any:
    a, b = scope.lift(first), scope.lift(second)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not fit in a matrix product")
    if b.ndim == 1:
        return scope.product(a.reshape(math.prod(a.shape[:-1]), len(b)), b).reshape(a.shape[:-1])
    if a.ndim == 1:
        return _matmul(scope, np.swapaxes(b, -1, -2), a)
    if b.ndim > 2:
        return np.sum(a[..., None] * b[..., None, :, :], axis=-2)
    if b.constants() is not None and a.ndim == 2:
        return np.stack([_matmul(scope, b.T, row) for row in a])
    return np.stack([_matmul(scope, a, column) for column in b.T], axis=-1)


@_rule("dot")
def _dot(scope: Scope, first: Any, second: Any) -> Any:
    a, b = scope.lift(first), scope.lift(second)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return _matmul(scope, a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


def _eliminate(scope: Scope, a: Any, b: Any) -> tuple[Any, Any]:
    """The solution of a x = b and the determinant, by Gauss-Jordan elimination with partial pivoting."""
    size = len(a)
    rows, determinant = list(np.column_stack([scope.lift(a), scope.lift(b)])), scope.lift(1.0)
    for k in range(size):
        for i in range(k + 1, size):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = np.where(swap, rows[i], rows[k]), np.where(swap, -rows[k], rows[i])
        determinant, pivot_row = determinant * rows[k][k], rows[k] / rows[k][k]
        rows = [pivot_row if i == k else row - row[k] * pivot_row for i, row in enumerate(rows)]
    return np.stack(rows)[:, size:].reshape(scope.lift(b).shape), determinant


@_rule("solve")
def _solve(scope: Scope, a: Any, b: Any) -> Any:
    if (matrix := scope.lift(a).constants()) is not None:
        return _matmul(scope, np.linalg.inv(matrix), b)
    return _eliminate(scope, a, b)[0]


_rule("inv")(lambda scope, a: _eliminate(scope, a, np.eye(len(a)))[0])
_rule("det")(lambda scope, a: _eliminate(scope, a, np.zeros(len(a)))[1])


@_rule("sort")
def _sort(scope: Scope, a: Any, axis: int = -1) -> Any:
    values: Any = scope.lift(a).copy()
    rows = np.moveaxis(values, axis, 0)
    for sweep in range(len(rows)):
        low, high = rows[sweep % 2 : -1 : 2], rows[sweep % 2 + 1 :: 2]
        low[...], high[...] = np.minimum(low, high), np.maximum(low, high)
    return values


@_rule("median")
def _median(scope: Scope, a: Any, axis: Any = None) -> Any:
    values: Any = scope.lift(a)
    rows = _sort(scope, values.ravel() if axis is None else np.moveaxis(values, axis, 0), 0)
    return (rows[(len(rows) - 1) // 2] + rows[len(rows) // 2]) / 2


@_rule("gradient")
def _gradient(scope: Scope, f: Any, spacing: Any = 1.0) -> Any:
    values = scope.lift(f)
    if values.ndim != 1 or np.ndim(spacing):
        raise Untraceable("np.gradient has a traced form only along an even line. Write this one with slices")
    return scope.join(values[1] - values[0], (values[2:] - values[:-2]) / 2, values[-1] - values[-2]) / spacing


@_rule("piecewise")
def _piecewise(scope: Scope, x: Any, condlist: Any, funclist: Any) -> Any:
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    values = [piece(x) if callable(piece) else piece for piece in funclist]
    count = len(conditions)
    return _select(scope, conditions[::-1], values[:count][::-1], *values[count:])


@_rule("searchsorted")
def _searchsorted(scope: Scope, a: Any, v: Any, side: str = "left") -> Any:
    edges, values = scope.lift(a), scope.lift(v)[..., None]
    return np.sum(edges < values if side == "left" else edges <= values, axis=-1)


@_rule("select")
def _select(scope: Scope, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = scope.apply("where", condition, choice, default)
    return default


@_rule("interp")
def _interp(scope: Scope, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    at, knots, values = scope.lift(x)[..., None], scope.lift(xp), scope.lift(fp)
    lines = values[:-1] + (values[1:] - values[:-1]) / (knots[1:] - knots[:-1]) * (at - knots[:-1])
    below = np.broadcast_to(scope.lift(values[0] if left is None else left), at.shape)
    above = np.where(at > knots[-1], values[-1] if right is None else right, values[-1])
    # Piece k ends at knot k. Neighbours merge in pairs, so a long table takes few calls.
    pieces, ends = np.concatenate([below, lines, above], axis=-1), np.append(knots, np.inf)
    while len(ends) > 1:
        paired = len(ends) // 2 * 2
        merged = np.where(at < ends[0:paired:2], pieces[..., 0:paired:2], pieces[..., 1:paired:2])
        pieces, ends = np.concatenate([merged, pieces[..., paired:]], axis=-1), np.append(ends[1::2], ends[paired:])
    return pieces[..., 0]
