"""The free parameters as one vector, with their bounds and priors."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array, Shape
from .._tracing import is_numeric
from ..model import Model
from .priors import Prior, prior_of

_MOST = 200


@dataclass(frozen=True)
class Parameters:
    """Each array has an entry for every number that is free.

    Attributes:
        given: The model's own values. The `start` is the same, unless a prior rules them out.
        priors: By name. An entry with none but two finite bounds has a uniform one.
        matrices: The names of those that are whole covariance matrices.
    """

    shapes: dict[str, Shape]
    given: Array
    start: Array
    lower: Array
    upper: Array
    priors: dict[str, Prior]
    matrices: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, free: Any) -> Parameters:
        known = model.params
        if not isinstance(free, str) and not np.iterable(free):
            raise TypeError(f"free must list the names of parameters, or be a dict by name, but got {free!r:.60}.")
        asked = dict(free) if isinstance(free, Mapping) else dict.fromkeys([free] if isinstance(free, str) else free)
        if not asked:
            raise ValueError(f"free names no parameter. The model has {list(known)}.")
        shapes, columns, priors = {}, [], {}
        for name, given in asked.items():
            start = known[checks.one_of(name, "A name in free", known)]
            if not is_numeric(start):
                raise TypeError(f"The parameter {name!r} is {start!r:.40}, and only numbers can be free.")
            shapes[name], start = np.shape(start), checks.real_array(start, f"The start of {name}").ravel()
            if (count := sum(map(math.prod, shapes.values()))) > _MOST:
                raise ValueError(
                    f"free has {count:,} entries, and the limit is {_MOST}. Fix some, or tie them together."
                )
            if given is None:
                columns.append([start, np.full(start.size, -np.inf), np.full(start.size, np.inf)])
            elif (prior := prior_of(given, name, shapes[name])) is None:
                columns.append([start, *_bounds(name, given, start)])
            else:
                priors[name], (lower, upper) = prior, prior.support
                inside = (lower < start) & (start < upper)
                columns.append([np.where(inside, start, prior.quantiles(np.full(start.size, 0.5))), lower, upper])
        start, lower, upper = map(np.concatenate, zip(*columns))
        return cls(
            shapes, np.concatenate([np.ravel(known[name]) for name in shapes], dtype=float), start, lower, upper, priors
        )

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()]).tolist()
        return dict(zip(self.shapes, map(slice, [0, *ends], ends)))

    @functools.cached_property
    def labels(self) -> list[str]:
        return [f"{name}{list(place) or ''}" for name, shape in self.shapes.items() for place in np.ndindex(shape)]

    def named(self, vector: Any) -> dict[str, Any]:
        """Any axes before the last stay first."""
        leading = vector.shape[:-1]
        parts = {name: vector[..., self.places[name]].reshape(leading + shape) for name, shape in self.shapes.items()}
        return {
            name: part if part.ndim or not isinstance(part, np.ndarray) else part.item() for name, part in parts.items()
        }

    def matrix_entries(self) -> Iterator[Any]:
        """The numbers of each covariance matrix's entries, in its own shape."""
        return (np.r_[self.places[name]].reshape(self.shapes[name]) for name in self.matrices)

    @property
    def has_prior(self) -> Any:
        covered = np.isfinite(self.upper - self.lower)
        for name in self.priors:
            covered[self.places[name]] = True
        return covered

    def with_positive(self, shapes: dict[str, Shape], start: Array) -> Parameters:
        """With more of them, after these."""
        lower, upper = np.r_[self.lower, np.zeros(len(start))], np.r_[self.upper, np.full(len(start), np.inf)]
        return replace(self, shapes=self.shapes | shapes, start=np.r_[self.start, start], lower=lower, upper=upper)


def _bounds(name: str, given: Any, start: Array) -> tuple[Array, Array]:
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise TypeError(
            f"free[{name!r}] must be bounds (low, high), a dw.Gaussian, a frozen distribution such as "
            f"scipy.stats.gamma(2), or None, but got {given!r:.60}."
        )
    lower, upper = (
        checks.per_component(
            checks.without_none(np.ravel(side) if np.ndim(side) else side, end),
            f"A bound of {name}",
            start.size,
            infinite=True,
        )
        for side, end in zip(given, (-np.inf, np.inf))
    )
    if (lower >= upper).any() or ((start < lower) | (start > upper)).any():
        raise ValueError(
            f"{name} starts at {start.squeeze()}, which is not within its bounds, "
            f"{lower.squeeze()} to {upper.squeeze()}. "
            "Give low < high, and a start between them through params."
        )
    return lower, upper
