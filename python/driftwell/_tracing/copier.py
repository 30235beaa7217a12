"""Copies a user's function together with everything of theirs that it reaches, replacing chosen values on the way.

Nothing of the user's is changed, so other threads can run the original meanwhile.
"""

import abc
import contextlib
import functools
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_PACKAGES = {"numpy", "scipy", "pandas", "xarray", "matplotlib", "numba", "jax", "torch", "driftwell"}
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_DEEPEST = 60
_LONGEST = 10_000


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a library. The name alone cannot tell: a user's file may be `wave.py`."""
    name = namespace.get("__name__") or ""
    top = name.partition(".")[0]
    if top in _PACKAGES:
        return hasattr(sys.modules.get(top), "__path__") and name not in (
            "driftwell.models",
            "driftwell.model.networks",
        )
    spec = namespace.get("__spec__") if top in sys.stdlib_module_names else None
    if spec is None or not spec.has_location:
        return spec is not None
    return spec.origin.startswith(_STANDARD_FOLDER + os.sep) and "-packages" not in spec.origin[len(_STANDARD_FOLDER) :]


def _is_library_class(kind: type) -> bool:
    code = next((member for member in vars(kind).values() if type(member) is types.FunctionType), None)
    if code is not None and code.__globals__.get("__name__") == kind.__module__:
        return is_library(code.__globals__)
    module = sys.modules.get(kind.__module__)
    return is_library({"__name__": kind.__module__} if module is None else vars(module))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class Copier:
    """As it stands, takes a snapshot: later changes to the original's globals and arrays do not reach the copy."""

    def __init__(self) -> None:
        # Each original is kept beside its copy, so that its id is not reused.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._depth = 0

    def leaf(self, value: Any) -> Any:
        """What stands for a value that holds no code of the user's."""
        return value.copy() if type(value) is np.ndarray else value

    def namespace(self, original: dict[str, Any]) -> dict[str, Any]:
        return dict(original)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, int | float | str) or self._depth > _DEEPEST:
            return value
        if id(value) not in self._copies:
            self._depth += 1
            self._remember(value, self._copy(value))
            self._depth -= 1
        return self._copies[id(value)][1]

    def _remember(self, original: Any, copy: Any) -> Any:
        self._copies[id(original)] = original, copy
        return copy

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType and not is_library(value.__globals__):
            return self._function(value)
        if kind is types.LazyImportType:
            with contextlib.suppress(ImportError):  # the code may never reach it
                return self(value.resolve())
        if kind is types.MethodType and not _is_library_class(type(value.__self__)):
            return types.MethodType(self(value.__func__), self(value.__self__))
        if kind is functools.partial:
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self(value.__func__))
        if kind is property:
            return property(self(value.fget), value.fset)
        if kind in (list, tuple, dict, frozendict) and len(value) <= _LONGEST:
            self._remember(value, value)  # in case it holds itself
            return kind(map(self, value) if kind in (list, tuple) else zip(value, map(self, value.values())))
        if isinstance(value, type) and self._is_plain_class(value):
            return self._class(value)
        if kind is types.SimpleNamespace or (self._is_plain_class(kind) and hasattr(value, "__dict__")):
            copy = self._remember(value, kind() if kind is types.SimpleNamespace else object.__new__(self(kind)))
            vars(copy).update({name: self(item) for name, item in vars(value).items()})
            return copy
        return self.leaf(value)

    def _function(self, function: Any) -> Any:
        original, code = function.__globals__, function.__code__
        if id(original) not in self._copies:
            self._remember(original, self.namespace(original))
        namespace = self._copies[id(original)][1]
        cells = function.__closure__ or ()
        fresh = [(name, cell) for name, cell in zip(code.co_freevars, cells) if id(cell) not in self._copies]
        for name, cell in fresh:
            self._remember(cell, cell if name == "__class__" else types.CellType())
        closure = tuple(self._copies[id(cell)][1] for cell in cells)
        copy = self._remember(function, types.FunctionType(code, namespace, function.__name__, None, closure))
        copy.__defaults__, copy.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(copy).update(vars(function))
        for name, cell in fresh:
            if name != "__class__" and cell != types.CellType():
                self._copies[id(cell)][1].cell_contents = self(cell.cell_contents)
        namespace.update({name: self(original[name]) for name in _names_in(code) if name in original})
        return copy

    @staticmethod
    def _is_plain_class(kind: type) -> bool:
        bases = [base for base in kind.__mro__ if base not in (object, abc.ABC)]
        return (
            type(kind) in (type, abc.ABCMeta)
            and bool(bases)
            and not any(
                _is_library_class(base) or {"__slots__", "__init_subclass__", "__del__"} & vars(base).keys()
                for base in bases
            )
        )

    def _class(self, kind: type) -> type:
        """The copy's order of bases is the original, then copies of its bases, so `super()` reaches copied code."""
        bases = [self(base) for base in kind.__bases__ if base not in (object, abc.ABC)]
        if id(kind) in self._copies:  # a base's code names this class
            return self._copies[id(kind)][1]
        try:
            copy = type(kind.__name__, (kind, *bases), {"__module__": kind.__module__})
        except TypeError:  # with several bases there may be no such order
            copy = type(kind.__name__, (kind,), {"__module__": kind.__module__})
        self._remember(kind, copy)
        members = {name: member for base in reversed(kind.__mro__[:-1]) for name, member in vars(base).items()}
        for name, member in members.items():
            if isinstance(member, types.FunctionType | staticmethod | classmethod | property | np.ndarray):
                setattr(copy, name, self(member))
        return copy
