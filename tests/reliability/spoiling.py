"""Runs every public call again and again, each time with one argument spoilt on its way into the extension."""

import contextlib
import inspect
import warnings

import numpy as np

from driftwell._support.native import core


def _wrong_versions(value):
    if isinstance(value, np.ndarray) and value.ndim:
        shapes = [value[:0], value[:-1], value[..., :-1], value[None], value.ravel(), np.concatenate([value, value])]
        shapes += [np.zeros((), value.dtype), value[::-1]]
        fills = {"i": [-2, 2**30], "f": [np.nan]}.get(value.dtype.kind, [])
        return [array.copy() for array in shapes] + [np.full_like(value, fill) for fill in fills]
    return [-1, 0, value + 1] if type(value) is int else []


def _places(value, path=()):
    """Of the arrays and whole numbers within nested arguments."""
    if isinstance(value, list | tuple | dict):
        for key in list(value)[:20] if isinstance(value, dict) else range(min(len(value), 20)):
            yield from _places(value[key], (*path, key))
    else:
        yield from ((path, k) for k in range(len(_wrong_versions(value))))


def _spoilt(value, path, version):
    if not path:
        return _wrong_versions(value)[version]
    changed = dict(value) if isinstance(value, dict) else list(value)
    changed[path[0]] = _spoilt(value[path[0]], path[1:], version)
    return type(value)(changed)


class Saboteur:
    """Wraps every function and method of the extension, for good, so it needs an interpreter of its own."""

    def __init__(self):
        self.tried, self.refused = set(), 0
        self._armed = False
        for name, member in list(vars(core).items()):
            if inspect.isbuiltin(member):
                setattr(core, name, self._wrapped(name, member))
            elif isinstance(member, type):
                for method in [m for m in vars(member) if m in ("__init__", "__call__") or not m.startswith("_")]:
                    if callable(original := getattr(member, method)):
                        setattr(member, method, self._wrapped(f"{name}.{method}", original))

    def _wrapped(self, name, original):
        def wrapper(*args, **kwargs):
            arguments = [args, kwargs]
            fresh = next((p for p in _places(arguments) if (name, *p) not in self.tried), None) if self._armed else None
            if fresh is not None:
                self._armed = False
                self.tried.add((name, *fresh))
                print(name, *fresh, flush=True)
                arguments = _spoilt(arguments, *fresh)
            return original(*arguments[0], **arguments[1])

        return wrapper

    def exhaust(self, call):
        """Until the call hands over nothing that has not been spoilt before."""
        self._armed = False
        while not self._armed:
            self._armed = True
            self.refused += 1
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                call()
                self.refused -= 1
