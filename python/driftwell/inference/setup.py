"""A model, its data and its free parameters: what every likelihood is made from."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.checks import Array, Shape
from .._support.pickling import Rebuilding
from .._tracing import SMOOTH, Symbolic
from ..data.panel import Panel
from ..filters.batch import Batch, checked_method
from ..filters.default import first_choice
from ..filters.method import Method, RandomMethod
from ..model import Model
from ..model.equations import Equations
from .parameters import Parameters


@dataclass
class Setup(Rebuilding):
    """It has one batch, or one for each series of a panel.

    Attributes:
        own: For each parameter that a panel gives, the value in each series.
        defaults: The model's values of those.
        labels: Of the series.
        seed: Is added to a random method's own, for estimates that are each to be fresh.
    """

    batches: list[Batch]
    parameters: Parameters
    own: dict[str, Array]
    defaults: dict[str, Any]
    labels: Any
    executor: Any
    seed: int = 0

    @classmethod
    def of(cls, model: Model, times: Any, y: Any, prior: Any, free: Any, method: Any, *options: Any) -> Setup:
        """The `options` are those of `filter`, from `t0` to `executor`."""
        method = checked_method(method)
        batches = Batch.each(model, times, y, prior, method and method.for_likelihood(), *options)
        parameters = Parameters.of(batches[0].problem.model, free)
        own, labels = (
            (times.params, times.labels) if isinstance(times, Panel) else ({}, batches[0].labels.get("series"))
        )
        for name in own.keys() & parameters.shapes.keys():
            raise ValueError(f"The panel gives {name!r} for each series, so it cannot be free. Drop one or the other.")
        for batch in batches:
            batch.y = batch.y.copy()
        return cls(
            batches,
            parameters,
            own,
            {name: model.params[name] for name in own if name in model.params},
            labels,
            options[-1],
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"executor": None}

    @property
    def model(self) -> Model:
        return self.batches[0].problem.model

    @property
    def given_model(self) -> Model:
        """Without the first series' own values."""
        return self.model.for_call(self.defaults)

    @property
    def threads(self) -> int:
        return self.batches[0].threads

    @property
    def series(self) -> int:
        return len(self.batches) * len(self.batches[0].y)

    @functools.cached_property
    def observations(self) -> int:
        return sum(int(np.count_nonzero(batch.y == batch.y)) for batch in self.batches)

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the free parameters, and then of the series' own."""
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
        problem = self.batches[0].problem
        swept = {name: shape for name, shape in self.shapes.items() if name not in self.inspected}
        model = model.folded() if problem.equations.structural & swept.keys() else model
        return model.equations(problem.known, problem.outputs, swept)

    @functools.cached_property
    def equations(self) -> Equations:
        return self.swept_equations(self.model)

    def swept_by_name(self, swept: Symbolic) -> dict[str, Symbolic]:
        named, end = {}, 0
        for name, shape in self.shapes.items():
            if name not in self.inspected:
                named[name] = swept[end : (end := end + int(np.prod(shape)))].reshape(shape)
        return named

    @functools.cached_property
    def method(self) -> Method:
        """The default must suit every value, and a coefficient that starts at zero may hide a nonlinear term."""
        batch = self.batches[0]
        if not batch.is_default:
            return batch.method
        problem = copy.copy(batch.problem)
        problem.equations = self.equations
        return first_choice(problem)

    @property
    def is_random(self) -> bool:
        return isinstance(self.method, RandomMethod)

    @functools.cached_property
    def has_steps(self) -> bool:
        """Whether the likelihood may jump as a parameter changes, as it does with a change point."""
        return self._is_rough({"uniform", "expon"}, lambda graph, values, swept: graph.may_jump(values, swept))

    @functools.cached_property
    def has_corners(self) -> bool:
        """Whether its slope may."""
        return self.has_steps or self._is_rough(
            {"laplace"}, lambda graph, values, swept: graph.dependence(values, swept) > SMOOTH
        )

    def _is_rough(self, families: set[str], test: Callable[[Any, Any, Any], bool]) -> bool:
        equations = self.equations

        def in_graphs() -> bool:
            roles = ["observe", *equations.jump_roles, *["log_likelihood"] * self.model.has_likelihood]
            found = map(equations.expressions, roles)
            return any(test(values.scope.graph, values.ids, given["swept"].ids) for values, given in found)

        return bool(families & {*equations.families}) or equations.cached(("rough", *sorted(families)), in_graphs)

    def batch_at(self, number: int, values: Array) -> Batch:
        batch = self.batches[number]
        return batch.with_model(batch.problem.model.for_call(self.parameters.named(values)))
