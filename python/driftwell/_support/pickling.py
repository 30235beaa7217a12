"""Pickles load on any instruction set, but only in the version that wrote them."""

import copyreg
import functools
from collections.abc import Callable
from typing import Any

lazy import cloudpickle

from .native import core


def check_version(version: str) -> None:
    if version != core.version:
        raise ValueError(
            f"This was pickled by driftwell {version}, and this is {core.version}. Pickles are for one version only: "
            "build a model again from its code, and store results with to_pandas() or to_xarray()."
        )


class _Stamp:
    """Goes first in a state, so that the version is checked before anything else is read."""

    def __reduce__(self) -> tuple[Any, ...]:
        return check_version, (core.version,)


class Versioned:
    """An object whose pickle another version refuses."""

    def __getstate__(self) -> tuple[Any, dict[str, Any]]:
        return _Stamp(), vars(self)

    def __setstate__(self, state: Any) -> None:
        if not isinstance(state, tuple):
            check_version("of another version")
        vars(self).update(state[1])


class Rebuilding:
    """An object whose cached properties are left out of its pickle, so they may hold compiled code."""

    def __getstate__(self) -> dict[str, Any]:
        cached = functools.cached_property
        return {name: value for name, value in vars(self).items() if type(getattr(type(self), name, 0)) is not cached}


class WithFunctions:
    """An object that may hold lambdas, which only cloudpickle can take."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


class Deferred[T]:
    """A value that is worked out when it is first wanted, or pickled."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work

    @functools.cached_property
    def value(self) -> T:
        return self._work()

    def __getstate__(self) -> dict[str, T]:
        return {"value": self.value}


def _rebuilt(_: None, name: str, state: tuple[Any, ...]) -> Any:
    return getattr(core, name).from_state(state)


def _reduced(native: Any) -> tuple[Any, ...]:
    """Names the class without its module, which is the writer's instruction set."""
    return _rebuilt, (_Stamp(), type(native).__name__, native.state())


copyreg.pickle(core.Function, _reduced)
copyreg.pickle(core.Estimate, _reduced)
