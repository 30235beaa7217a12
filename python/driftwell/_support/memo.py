"""A small cache for what is costly to compile."""

from collections.abc import Callable, Hashable
from typing import Any

_MOST_KEPT = 32


class Memo(dict[Hashable, Any]):
    """It forgets everything once it is full. Threads may share it: at worst, two of them build the same thing."""

    def __call__[T](self, key: Hashable, build: Callable[[], T]) -> T:
        try:
            return self[key]
        except KeyError:
            pass
        made = build()
        if len(self) >= _MOST_KEPT:
            self.clear()
        return self.setdefault(key, made)
