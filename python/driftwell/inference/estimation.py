"""A model and its free parameters, whatever kind of data they are estimated from."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.checks import Array, Shape
from .._support.pickling import Rebuilding
from .._tracing import Symbolic
from ..data.timeline import Timeline
from ..model import Model
from ..model.equations import Equations
from ..paths.starts import Start
from .parameters import Parameters


@dataclass(kw_only=True)
class Estimation(Rebuilding):
    """The data come in parts: series, or conditions of an experiment.

    Attributes:
        own: For each parameter that the data give, the value in each part.
        defaults: The model's values of those.
        labels: Of the parts.
        seed: Is added to a random method's own, for estimates that are each to be fresh.
    """

    parameters: Parameters
    own: dict[str, Array]
    defaults: dict[str, Any]
    labels: Any = None
    executor: Any = None
    seed: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"executor": None}

    @property
    def model(self) -> Model:
        """With the first part's own values, and with any functions of the start."""
        raise NotImplementedError

    @property
    def start(self) -> Start:
        raise NotImplementedError

    @property
    def timeline(self) -> Timeline:
        """Of the first part."""
        raise NotImplementedError

    @property
    def data(self) -> Iterable[Array]:
        """All of it. An observation's outputs lie along the last axis."""
        raise NotImplementedError

    @property
    def series(self) -> int:
        """The number of parts."""
        raise NotImplementedError

    @property
    def outputs(self) -> int | None:
        """The length of a row, if the model is to observe one."""
        return None

    @property
    def is_random(self) -> bool:
        return False

    @property
    def has_corners(self) -> bool:
        """Whether the likelihood's slope may jump as a parameter changes."""
        return False

    @functools.cached_property
    def observations(self) -> int:
        return sum(int(np.count_nonzero(rows == rows)) for rows in self.data)

    @property
    def given_model(self) -> Model:
        """Without the first part's own values."""
        return self.model.for_call(self.defaults)

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the free parameters, and then of the parts' own."""
        return self.parameters.shapes | {name: values.shape[1:] for name, values in self.own.items()}

    @functools.cached_property
    def own_values(self) -> Array:
        """Shape `(series, entries)`."""
        return np.hstack(
            [np.empty((self.series, 0)), *(values.reshape(self.series, -1) for values in self.own.values())]
        )

    @functools.cached_property
    def inspected(self) -> set[str]:
        """Those of `shapes` for each value of which the model is traced again."""
        return self.model.inspected & self.shapes.keys()

    def swept_equations(self, model: Model) -> Equations:
        """With all the others as the group `swept`."""
        known, outputs = self.timeline.shapes, self.outputs
        swept = {name: shape for name, shape in self.shapes.items() if name not in self.inspected}
        model = model.folded() if self.model.equations(known, outputs).structural & swept.keys() else model
        return model.equations(known, outputs, swept)

    @functools.cached_property
    def equations(self) -> Equations:
        return self.swept_equations(self.model)

    def swept_by_name(self, swept: Symbolic) -> dict[str, Symbolic]:
        named, end = {}, 0
        for name, shape in self.shapes.items():
            if name not in self.inspected:
                named[name] = swept[end : (end := end + int(np.prod(shape)))].reshape(shape)
        return named
