"""Symbolic arrays. Each wraps a NumPy array of node ids, so NumPy itself does the indexing, views and broadcasting."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._support.checks import Array, Shape
from .._support.native import core
from .._support.resources import require_memory

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
"""NumPy, SciPy and math functions on symbolic values, by name. Each rule takes the scope first."""
REARRANGING: set[str] = set()
"""The rules that only move or view entries, and so must see constants as symbolic too."""

AFFINE, SMOOTH = core.affine, core.smooth
"""Levels of `Graph.dependence`. Below them is none, and above them are kinks, jumps and hidden code."""

_UNFIT_CALL = re.compile("unexpected keyword argument|positional argument|multiple values for")

_BRANCH = (
    "it branches on a value that changes while the model runs. Write np.where(condition, a, b) for `if`, "
    "`&`, `|` and `~` for `and`, `or` and `not`, and np.minimum or np.maximum to compare"
)
_NUMBER = (
    "it needs a plain number for a value that changes while the model runs. Use NumPy's functions on it, and "
    "collect values with np.array([...]) or in an np.zeros(n) made inside the function"
)
_INDEX = (
    "it indexes or counts with a value that changes while the model runs. Use np.where to choose, np.interp for "
    "a table, and np.floor to round"
)


def rule(*names: str, rearranging: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        REARRANGING.update(names if rearranging else ())
        return function

    return register


class Untraceable(TypeError):
    """The message continues "The function cannot be traced: "."""


def map_nested(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map_nested(change, item) for item in value)
    if type(value) in (dict, frozendict):
        return type(value)({key: map_nested(change, item) for key, item in value.items()})
    return change(value)


def symbols_in(value: Any) -> Iterator[Symbolic]:
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from symbols_in(item)
    elif isinstance(value, dict | frozendict):
        yield from symbols_in(list(value.values()))
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from symbols_in(list(value.flat))


def is_traced(value: Any) -> bool:
    return next(symbols_in(value), None) is not None


def require_room(entries: float) -> None:
    """Refuses a dense array of expressions that would not fit, with the tape that is made of it."""
    require_memory(100.0 * entries, "A dense Jacobian", "Use fewer states, or a lower order.")


class Scope:
    """One graph, with the values that its variables have while it is being traced."""

    def __init__(self, *, real_roots: bool = False) -> None:
        self.graph = core.Graph()
        self.real_roots = real_roots
        self.structural: set[str] = set()
        """The parameters whose values the code looked at, so that the trace holds for those values only."""
        self.branch: Untraceable | None = None
        """The refusal of a branch, kept in case the user's code catches it and carries on."""
        self.originals: dict[int, tuple[Any, Any]] = {}
        """By its id, each stand-in and the user's object that it stands for."""
        self._samples: list[tuple[Symbolic, Any]] = []
        self._parameters: dict[str, Symbolic] = {}

    def variable(self, shape: Shape | int = (), sample: Any = None, parameter: str | None = None) -> Symbolic:
        count = math.prod(shape) if isinstance(shape, tuple) else shape
        made = Symbolic(self, self.graph.variables(count, False).reshape(shape))
        if sample is not None:
            self._samples.append((made.copy(), sample))
        if parameter is not None:
            self._parameters[parameter] = made.copy()
        return made

    def lift(self, value: Any) -> Symbolic:
        if isinstance(value, Symbolic):
            if value.scope is not self:
                raise Untraceable("it uses a value left over from an earlier call. Keep no state between calls")
            return value
        if type(value) in (float, int):
            return Symbolic(self, self.graph.constant(value))
        if isinstance(value, np.ndarray) and value.dtype == object:
            return self.lift(value.tolist())
        if isinstance(value, list | tuple) and not all(type(item) is float for item in value):
            parts = [self.lift(item) for item in value]
            ids = [part.ids for part in parts]
            if len({part.shape for part in parts}) > 1 and all(part.size == 1 for part in parts):
                ids = [entry.reshape(()) for entry in ids]
            return Symbolic(self, np.array(ids), all(part.boolean for part in parts))
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise Untraceable(f"it gives {value!r:.40} where real numbers are needed. Return or compute real numbers")
        return Symbolic(self, self.graph.constants(array).reshape(array.shape), array.dtype == bool)

    def adopt(self, value: Any) -> Any:
        """Makes arrays of floats symbolic, so that traced values can be written into them."""
        return self.lift(value) if type(value) is np.ndarray and value.dtype.kind == "f" and value.ndim else value

    def plain(self, value: Any, reason: str = _NUMBER) -> Any:
        """A parameter as the user's own code would see it, with numbers for symbols and originals for stand-ins."""

        def restored(part: Any) -> Any:
            return part.concrete(reason) if isinstance(part, Symbolic) else self.originals.get(id(part), [part])[-1]

        return map_nested(restored, value)

    def apply(self, operation: str, *operands: Any, boolean: bool = False) -> Symbolic:
        ids = [self.lift(operand).ids for operand in operands]
        if any(entry.shape != ids[0].shape for entry in ids):
            ids = list(np.broadcast_arrays(*ids))
        if ids[0].size > core.most_operations:
            raise Untraceable(
                f"it works on {ids[0].size:,} values at once, and the limit is {core.most_operations:,}. Write sums "
                "over pairs as matrix products"
            )
        return Symbolic(self, self.graph.apply(core.operations[operation], ids).reshape(ids[0].shape), boolean)

    def join(self, *parts: Any) -> Symbolic:
        """All the parts' entries, as one vector."""
        return Symbolic(self, np.concatenate([self.lift(part).ids for part in parts], axis=None) if parts else ())

    def parameters(self, count: int) -> Symbolic:
        """Variables for a function's `params`."""
        return Symbolic(self, self.graph.variables(count, True))

    def arguments(self, function: Any) -> dict[str, Symbolic]:
        """New variables for each group of a function's arguments."""
        counts = {group: function.count(group) for group in core.groups}
        return {group: Symbolic(self, self.graph.variables(n, group == "params")) for group, n in counts.items()}

    def function(self, results: Any, **groups: Any) -> Any:
        """A `core.Function`. Each group of its arguments is flattened, and may come as a list of parts, or be None."""
        return self.graph.function(self.lift(results).ids, **self._ids(groups))

    def call(self, function: Any, **groups: Any) -> Symbolic:
        return Symbolic(self, self.graph.call(function, **self._ids(groups)))

    def _ids(self, groups: dict[str, Any]) -> dict[str, Any]:
        ids = {
            name: (self.join(*v) if type(v) is list else self.lift(v)).ids
            for name, v in groups.items()
            if v is not None
        }
        return {name: group for name, group in ids.items() if group.size}

    def product(self, matrix: Any, vector: Any) -> Symbolic:
        matrix, vector = self.lift(matrix), self.lift(vector)
        if vector.size == 0:
            return self.lift(np.zeros(len(matrix)))
        return Symbolic(self, self.graph.product(matrix.ids, vector.ids, bool(self._samples)))

    def sparse_jacobian(self, values: Symbolic, variables: Symbolic) -> tuple[Any, Any, Symbolic]:
        """The rows, columns and values of the entries that are not always zero."""
        rows, columns, ids = self.graph.sparse_jacobian(values.ids, variables.ids)
        return rows, columns, Symbolic(self, ids)

    def jacobian(self, values: Symbolic, variables: Symbolic) -> Symbolic:
        require_room(values.size * variables.size)
        rows, columns, entries = self.sparse_jacobian(values, variables)
        ids = np.zeros((values.size, variables.size), np.int32)  # node 0 is zero
        ids[rows, columns] = entries.ids
        return Symbolic(self, ids.reshape(values.shape + variables.shape))

    def sample(self, value: Symbolic) -> Array:
        """The value at the test point."""
        traced = self.function(value, state=[variable for variable, _ in self._samples])
        return evaluate_traced(traced, np.concatenate([np.ravel(v) for _, v in self._samples])).reshape(value.shape)

    def parameters_behind(self, value: Symbolic) -> set[str] | None:
        """None if the value depends on anything else."""
        used = self.graph.variables_in(value.ids)
        counts = {name: np.isin(variable.ids, used).sum() for name, variable in self._parameters.items()}
        return {name for name, count in counts.items() if count} if sum(counts.values()) == len(used) else None

    def dispatch(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = _rule_name(function)
        if (out := kwargs.pop("out", None)) is not None:
            target = out[0] if isinstance(out, tuple) else out
            mask = kwargs.pop("where", None) if isinstance(function, np.ufunc) else None
            value = self.dispatch(function, args, kwargs)
            return self._store(target, value if mask is None else np.where(mask, value, target))
        if name in REARRANGING and is_traced((args, kwargs)):
            return self._follow(name, args, kwargs)
        if any(symbol.constants() is None for symbol in symbols_in((args, kwargs))):
            if isinstance(function, np.ufunc) and np.dtype(kwargs.get("dtype", int)).kind == "f":
                del kwargs["dtype"]
                args = tuple(self.lift(arg).astype(float) for arg in args)
            if name in RULES:
                return self._follow(name, args, kwargs)
            # Much of NumPy works on arrays of objects that know arithmetic. SciPy deprecates them.
            if not (getattr(function, "__module__", None) or "").startswith("scipy"):
                with contextlib.suppress(TypeError, ValueError, AttributeError):
                    result = function(*map_nested(_as_objects, args), **map_nested(_as_objects, kwargs))
                    return map_nested(lambda part: self.lift(part) if is_traced(part) else part, result)
        reason = f"{name} has no traced form. Write it with NumPy's elementary functions"
        args, kwargs = map_nested(lambda v: v.concrete(reason) if isinstance(v, Symbolic) else v, (args, kwargs))
        return map_nested(self.adopt, function(*args, **kwargs))

    def _follow(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return RULES[name](self, *args, **kwargs)
        except TypeError as error:
            if not _UNFIT_CALL.search(str(error)):
                raise
            given = ", ".join([f"{len(args)} positional", *kwargs])
            raise Untraceable(f"{name} has no traced form with these arguments ({given}). Use fewer options") from None

    def _store(self, target: Any, value: Any) -> Any:
        if isinstance(target, Symbolic) and target.ndim:
            target[...] = value
            return target
        if isinstance(target, np.ndarray) and not is_traced(value):
            target[...] = value
            return target
        return value  # `+=` binds the name to this, as it does for any scalar


def _rule_name(function: Any) -> str:
    """The bare name, unless the function means something else than NumPy's of that name, as `signal.square` does."""
    package = ".".join((getattr(function, "__module__", None) or "").split(".")[:2])
    full = f"{package}.{function.__name__}"
    is_apart = package.startswith("scipy.") and package not in ("scipy.special", "scipy.linalg")
    return full if is_apart or full in RULES or full == "numpy.linalg.diagonal" else function.__name__


def evaluate_traced(function: Any, point: Array) -> Array:
    """One value of a traced function, whose matrix products are resolved only once its arguments are known."""
    scope = Scope()
    return scope.function(scope.call(function, state=point))()[0]


def _as_objects(value: Any) -> Any:
    if not isinstance(value, Symbolic):
        return value
    objects = np.empty(value.size, object)
    for k, entry in enumerate(value.ids.flat):
        objects[k] = Symbolic(value.scope, entry, value.boolean)
    return objects.reshape(value.shape)


class Symbolic(NDArrayOperatorsMixin):
    """An array of expressions that behaves like an array of floats, or of booleans held as 0 and 1."""

    __slots__ = ("boolean", "ids", "scope")

    def __init__(self, scope: Scope, ids: Any, boolean: bool = False) -> None:
        self.scope, self.ids, self.boolean = scope, np.asarray(ids, np.int32), boolean

    shape = property(lambda self: self.ids.shape)
    ndim = property(lambda self: self.ids.ndim)
    size = property(lambda self: self.ids.size)
    dtype = property(lambda self: np.dtype(bool if self.boolean else float))
    real = property(lambda self: self)
    imag = property(lambda self: np.zeros(self.shape))
    flat = property(lambda self: self.reshape(-1))
    T = property(lambda self: self.like(self.ids.T))
    mT = property(lambda self: self.like(self.ids.mT))

    def like(self, ids: Any) -> Symbolic:
        return Symbolic(self.scope, ids, self.boolean)

    def constants(self) -> Any:
        """The values, if all are constant; else None."""
        values = self.scope.graph.values(self.ids)
        return None if values is None else values.reshape(self.shape).astype(self.dtype)[()]

    def concrete(self, reason: str) -> Any:
        """The values, which may depend on parameters but on nothing that changes while the model runs."""
        if (values := self.constants()) is not None:
            return values
        if (names := self.scope.parameters_behind(self)) is None:
            raise Untraceable(reason)
        self.scope.structural |= names
        return self.scope.sample(self).astype(self.dtype)[()]

    def as_index(self) -> Any:
        values = np.asarray(self.concrete(_INDEX))
        if not self.boolean and (values != np.floor(values)).any():
            raise TypeError(f"{values} is used as an index or a count, but is not a whole number")
        return values if self.boolean else values.astype(int)[()]

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> bool:
        try:
            return bool(self.concrete(_BRANCH))
        except Untraceable as refusal:
            self.scope.branch = refusal
            raise

    def __float__(self) -> float:
        return float(self.concrete(_NUMBER).item())

    def __int__(self) -> int:
        return int(self.concrete(_INDEX).item())

    def __index__(self) -> int:
        return int(self.as_index().item())

    def __round__(self, digits: int = 0) -> Any:
        return np.round(self, digits)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        changing = self.constants() is None and self.scope.parameters_behind(self) is None
        return _as_objects(self) if changing and dtype in (None, object) else np.asarray(self.concrete(_NUMBER), dtype)

    def _is_changing_mask(self, key: Any) -> bool:
        is_mask = isinstance(key, Symbolic) and key.boolean and key.shape == self.shape
        return is_mask and self.scope.parameters_behind(key) is None

    def __getitem__(self, key: Any) -> Any:
        if self._is_changing_mask(key):
            return Selection(self.copy(), key.copy())
        return self.like(self.ids[key if type(key) is int else as_indices(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.boolean and not isinstance(value, Selection):
            value = self.scope.lift(value).astype(bool)
        if self._is_changing_mask(key) or isinstance(value, Selection):
            self.ids[...] = self.scope.apply("where", key, Selection.spread(value, key), self).ids
        elif isinstance(key, Symbolic) and key.boolean and key.shape == self.shape and np.ndim(value) == 0:
            self.ids[...] = self.scope.apply("where", key, value, self).ids
        else:
            value = self.scope.lift(value)
            self.ids[as_indices(key)] = value.ids.reshape(()) if value.size == 1 else value.ids

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, Selection) for arg in args):
            return NotImplemented
        if method == "__call__":
            if not kwargs and ufunc.signature is None and ufunc.__name__ in RULES:
                return RULES[ufunc.__name__](self.scope, *args)
            return self.scope.dispatch(ufunc, args, kwargs)
        if f"ufunc.{method}" not in RULES:
            raise Untraceable(f"{ufunc.__name__}.{method} has no traced form. Write it with slices and np.sum")
        return RULES[f"ufunc.{method}"](self.scope, ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.scope.dispatch(function, args, dict(kwargs))

    def __getattr__(self, name: str) -> Any:
        # Methods are NumPy's functions of the same name. Arrays of objects also look for `exp` and the like here.
        if name.startswith("_") or not (name in RULES or hasattr(np.ndarray, name)) or not hasattr(np, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        return functools.partial(getattr(np, name), self)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return np.clip(self, min, max, out=out)

    def copy(self, order: str = "C") -> Symbolic:
        return self.like(self.ids.copy())

    def reshape(self, *shape: Any, **options: Any) -> Symbolic:
        return self.like(self.ids.reshape(*as_indices(shape), **options))

    def transpose(self, *axes: Any) -> Symbolic:
        return self.like(self.ids.transpose(*axes))

    def flatten(self, order: Any = "C") -> Symbolic:
        return self.like(self.ids.flatten(order))

    def item(self, *place: int) -> Symbolic:
        return self.like(self.ids.item(*place))

    def tolist(self) -> Any:
        return _as_objects(self).tolist()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        self[...] = np.sort(self, axis)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        kind = np.dtype(dtype).kind
        if kind in "fO":
            return Symbolic(self.scope, self.ids.copy() if copy else self.ids)
        if (values := self.constants()) is not None:
            return values.astype(dtype)
        if kind == "b":
            return self.copy() if self.boolean else self != 0
        if kind not in "iu":
            raise Untraceable(f"it converts to {np.dtype(dtype)}. Compute with real numbers")
        return np.trunc(self)


class Selection(NDArrayOperatorsMixin):
    """`values[mask]`, whose length changes while the model runs. It can be worked on entry by entry, then summed or
    stored under the same mask."""

    def __init__(self, values: Symbolic, mask: Symbolic) -> None:
        self.values, self.mask = values, mask

    @staticmethod
    def spread(value: Any, mask: Any) -> Any:
        """A scalar, or a selection by `mask` with each entry in its place."""
        if not isinstance(value, Selection) and np.ndim(value) == 0:
            return value
        if isinstance(value, Selection) and isinstance(mask, Symbolic) and np.array_equal(value.mask.ids, mask.ids):
            return value.values
        raise Untraceable(_INDEX)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise Untraceable(_INDEX)

    def __len__(self) -> int:
        raise Untraceable(_INDEX)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            raise Untraceable(_INDEX)
        result = Selection(ufunc(*(self.spread(arg, self.mask) for arg in args)), self.mask)
        if out is not None:
            self.spread(out[0], self.mask)[...] = result.values
        return result

    def sum(self, axis: Any = None, out: None = None) -> Any:
        return np.sum(np.where(self.mask, self.values, 0.0))

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        return self.sum() / np.sum(self.mask)


def as_indices(value: Any) -> Any:
    return map_nested(lambda part: part.as_index() if isinstance(part, Symbolic) else part, value)
