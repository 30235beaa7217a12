"""What the arguments of a user's function mean."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from numpy import ufunc

from .callback import callback

STATE = "<state>"


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Annotations are not evaluated, since they may hold names that only a type checker has."""
    return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())


def _is_ready_made(function: Callable[..., Any]) -> bool:
    """The other arguments of a function such as np.sum are options, not parameters."""
    original = inspect.unwrap(function) if isinstance(function, callback) else function
    home = (getattr(original, "__module__", None) or "").partition(".")[0]
    is_compiled = isinstance(original, ufunc) or inspect.isbuiltin(original)
    return is_compiled or (home in ("numpy", "scipy", "math", "builtins") and not hasattr(original, "pyfunc"))


@dataclass(frozen=True)
class Signature:
    """The meaning of each argument: STATE, or its own name."""

    positional: tuple[str, ...]
    keywords: tuple[tuple[str, str], ...]
    defaults: dict[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], role: str, reserved: Collection[str], has_state: bool) -> Signature:
        """The state is the first argument that has no default and whose name is not `reserved`."""
        if _is_ready_made(function):
            return cls((STATE,) * has_state, (), {})
        found = _parameters(function)
        named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        others = [p for p in named if p.name not in reserved and has_state]
        state = next((p.name for p in others if p.default is p.empty), None)
        if state is None and (doubtful := [p.name for p in others if p.kind != p.KEYWORD_ONLY]):
            raise ValueError(
                f"The argument {doubtful[0]!r} of {role} has a default, so it could be the state or a parameter. "
                f"If it is the state, drop its default; if not, put the state first, as in lambda x, {doubtful[0]}=..."
            )
        meaning = {p.name: STATE if p.name == state else p.name for p in named}
        positional = tuple(meaning[p.name] for p in named if p.kind != p.KEYWORD_ONLY)
        if has_state and state is None and not positional and any(p.kind == p.VAR_POSITIONAL for p in found):
            positional = (STATE,)
        return cls(
            positional,
            tuple((p.name, meaning[p.name]) for p in named if p.kind == p.KEYWORD_ONLY),
            {p.name: p.default for p in named if p.default is not p.empty},
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.positional, *(meaning for _, meaning in self.keywords))

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        return function(
            *(values[name] for name in self.positional), **{key: values[name] for key, name in self.keywords}
        )
