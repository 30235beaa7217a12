"""A model, its series of observations and its free parameters: what a filter's likelihood is made from."""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .._support.checks import Array
from .._tracing import SMOOTH
from ..data.panel import Panel
from ..data.timeline import Timeline
from ..filters.batch import Batch, checked_method
from ..filters.default import first_choice
from ..filters.method import Method, RandomMethod
from ..model import Model
from ..paths.starts import Start
from .estimation import Estimation
from .parameters import Parameters


@dataclass(kw_only=True)
class Setup(Estimation):
    """It has one batch, or one for each series of a panel."""

    batches: list[Batch]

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
        defaults = {name: model.params[name] for name in own if name in model.params}
        return cls(
            batches=batches, parameters=parameters, own=own, defaults=defaults, labels=labels, executor=options[-1]
        )

    @property
    def model(self) -> Model:
        return self.batches[0].problem.model

    @property
    def start(self) -> Start:
        return self.batches[0].problem.prior

    @property
    def timeline(self) -> Timeline:
        return self.batches[0].timeline

    @property
    def data(self) -> Iterable[Array]:
        return (batch.y for batch in self.batches)

    @property
    def outputs(self) -> int:
        return self.batches[0].problem.outputs

    @property
    def threads(self) -> int:
        return self.batches[0].threads

    @property
    def series(self) -> int:
        return len(self.batches) * len(self.batches[0].y)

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
