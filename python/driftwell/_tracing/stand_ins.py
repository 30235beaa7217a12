"""What a traced function sees in place of numpy, math, SciPy's special functions and a few builtins.

Symbolic values alone cannot intercept `np.array([a, b])`, `math.sin(a)` or an assignment into `np.zeros(3)`.
"""

import builtins
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .copier import Copier, is_library
from .sparse import Sparse, is_sparse
from .statistics import Distribution
from .symbolic import RULES, Scope, Selection, Symbolic, is_traced

_NUMERICAL = ("numpy", "math", "scipy")
_LARGEST_FILLABLE = 1_000_000


class _Module:
    def __init__(self, module: types.ModuleType, replace: Callable[[Any], Any]) -> None:
        self._module, self._replace = module, replace

    def __getattr__(self, name: str) -> Any:
        return self._replace(getattr(self._module, name))


class _Function:
    def __init__(self, scope: Scope, function: Any) -> None:
        self._scope, self._function = scope, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self._function.__name__
        if any(isinstance(arg, Selection) for arg in args):
            return self._function(*args, **kwargs)
        if name in ("fromiter", "fsum", "prod") and args and isinstance(args[0], types.GeneratorType):
            args = (list(args[0]), *args[1:])
        return self._scope.dispatch(self._function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._function, name)
        if f"ufunc.{name}" not in RULES:
            return method
        rule = functools.partial(RULES[f"ufunc.{name}"], self._scope, self._function)
        return lambda *args, **kwargs: (rule if is_traced(args) else method)(*args, **kwargs)


class _Float:
    """`float` or one of NumPy's floats. NumPy takes anything with a `dtype` as a type."""

    def __init__(self, scope: Scope, kind: type) -> None:
        self._scope, self.kind = scope, kind
        self.dtype: Any = np.dtype(kind)

    def __call__(self, value: Any = 0.0) -> Any:
        if not is_traced(value):
            return self.kind(value)
        lifted = self._scope.lift(value).astype(float)
        return lifted.reshape(()) if self.kind is float else lifted


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, scope: Scope, original: Any) -> None:
        self._scope, self._original = scope, original

    def __getitem__(self, parts: Any) -> Any:
        if not is_traced(parts):
            return self._scope.adopt(self._original[parts])
        parts = parts if type(parts) is tuple else (parts,)
        layout = parts[:1] if isinstance(parts[0], str) else ()
        arrays = [self._scope.lift(np.r_[p] if isinstance(p, slice) else p) for p in parts[len(layout) :]]
        ids = self._original[(*layout, *(array.ids for array in arrays))]
        return Symbolic(self._scope, ids, all(array.boolean for array in arrays))


def _isinstance(value: Any, kinds: Any) -> bool:
    kinds = tuple(
        kind.kind if isinstance(kind, _Float) else kind for kind in (kinds if type(kinds) is tuple else [kinds])
    )
    if isinstance(value, Symbolic):
        value = np.empty(0) if value.ndim else np.float64()
    return isinstance(value, kinds)


def _extreme(builtin: Callable[..., Any], ufunc: Any) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        values = list(args[0]) if len(args) == 1 else args
        return functools.reduce(ufunc, values) if is_traced(values) and not kwargs else builtin(values, **kwargs)

    return extreme


def _is_random(value: Any) -> bool:
    owner = value.__self__ if isinstance(value, types.MethodType | types.BuiltinMethodType) else value
    homes = [owner.__name__] if isinstance(owner, types.ModuleType) else [type(owner).__module__]
    homes.append(getattr(value, "__module__", None) or "")
    return any(home.startswith(("random", "numpy.random", "scipy.stats")) for home in homes)


class StandIns(Copier):
    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self._scope = scope
        self.may_draw = False
        """Whether the code can reach a source of random numbers."""
        self._builtins = vars(builtins) | {
            "__import__": lambda *args, **kwargs: self(__import__(*args, **kwargs)),
            "float": _Float(scope, float),
            "isinstance": _isinstance,
            "max": _extreme(max, np.maximum),
            "min": _extreme(min, np.minimum),
        }

    def _remember(self, original: Any, copy: Any) -> Any:
        self._scope.originals[id(copy)] = copy, original
        return super()._remember(original, copy)

    def namespace(self, original: dict[str, Any]) -> dict[str, Any]:
        return original | {"__builtins__": self._builtins}

    def leaf(self, value: Any) -> Any:
        self.may_draw |= _is_random(value)
        if isinstance(value, types.ModuleType):
            numerical = value.__name__.partition(".")[0] in _NUMERICAL and value.__name__ != "numpy.random"
            return _Module(value, self) if numerical or not is_library(vars(value)) else value
        if type(value) is np.ndarray:
            return self._scope.adopt(value) if value.size <= _LARGEST_FILLABLE else value
        if value is np.float64 or value is np.float32:
            return _Float(self._scope, value)
        if value is np.r_ or value is np.c_:
            return _Joiner(self._scope, value)
        home = type(value).__module__
        if home.startswith("numba") and hasattr(value, "py_func"):
            return self(value.py_func)
        if is_sparse(value):
            return Sparse(self._scope, value)
        if home.startswith("scipy.stats") and hasattr(value, "shapes"):
            return Distribution(self._scope, value)
        if home.startswith("scipy.stats") and hasattr(value, "dist"):
            return Distribution(self._scope, value.dist, *value.args, **value.kwds)
        if isinstance(value, np.vectorize):
            return self._vectorised(self(value.pyfunc))
        is_function = callable(value) and not isinstance(value, type) and hasattr(value, "__name__")
        library = (getattr(value, "__module__", None) or "").partition(".")[0]
        if isinstance(value, np.ufunc) or (is_function and library in _NUMERICAL):
            return _Function(self._scope, value)
        return value

    def _vectorised(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def each(*args: Any) -> Symbolic:
            ids = np.broadcast_arrays(*(self._scope.lift(arg).ids for arg in args))
            values = [function(*(Symbolic(self._scope, k) for k in entry)) for entry in zip(*(a.flat for a in ids))]
            return self._scope.lift(values).reshape(ids[0].shape)

        return each
