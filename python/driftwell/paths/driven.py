"""A model's equations, rewritten to take its coloured noise, unknown causes and smoothed records as arguments."""

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from .._tracing import AFFINE, Scope, Symbolic
from ..model.equations import Equations
from ..model.noise import Coloured, White


class Driven:
    """The signals of noises and causes are independent, and have unit variance.

    Attributes:
        system: The `core.System`. Its drift includes the coloured noise, and its outputs end with the drawn causes.
        stop: The stop function on the same arguments, or None.
        outputs: The number of the system's outputs.
        signals: For each group of signals, the name of its record or the role of its kernel, and its size.
    """

    @classmethod
    def of(cls, equations: Equations, records: Collection[str], observed: bool) -> Driven:
        return equations.cached(("driven", observed, *records), lambda: cls(equations, records, observed))

    def __init__(self, equations: Equations, records: Collection[str], observed: bool) -> None:
        self.signals: list[tuple[str, int]] = []
        if equations.causes or records or isinstance(equations.noise, Coloured):
            self._rewrite(equations, records, observed)
        else:
            self.system, self.stop = equations.system, equations.functions.get("stop")
            self.outputs = equations.functions["observe"].results

    def _rewrite(self, equations: Equations, records: Collection[str], observed: bool) -> None:
        functions, scope, white = equations.functions, Scope(), isinstance(equations.noise, White)
        arguments = scope.arguments(functions["drift"])
        placeholders = {name: scope.variable(shape) for name, shape in equations.inputs.items()}
        signals: list[Symbolic] = []

        def signal(name: str, count: int) -> Symbolic:
            self.signals += [(name, count)] * (count > 0)
            signals.append(scope.variable(count))
            return signals[-1]

        known = [signal(name, value.size) if name in records else value for name, value in placeholders.items()]
        draws = [signal(f"causes[{name!r}]", math.prod(shape)) for name, shape in equations.causes.items()]
        causes = scope.call(functions["causes"], **arguments | {"inputs": known, "signals": draws, "draws": draws})

        def call(role: str, draws: Any = None) -> Symbolic:
            return scope.call(functions[role], **arguments | {"inputs": known, "signals": causes, "draws": draws})

        drift, normals = call("drift"), scope.variable(functions["noise"].count("draws") if white else 0)
        if isinstance(equations.noise, Coloured):
            active = equations.active_noises("noise")
            unit = scope.lift(np.zeros(len(active)))
            unit[active] = signal("noise", int(active.sum()))
            drift = drift + call("noise", unit)
        noise = call("noise", normals) if white else scope.lift(np.zeros(equations.dim))
        errors = scope.variable(functions["obs_noise"].count("draws"))
        shown = scope.join(call("observe"), causes) if observed else scope.join()
        shown_errors = scope.join(call("obs_noise", errors), np.zeros(causes.size)) if observed else scope.join()

        def function(results: Symbolic, draws: Any = None) -> Any:
            return scope.function(
                results, **arguments | {"inputs": [*placeholders.values()], "signals": signals, "draws": draws}
            )

        self.outputs, self.stop = shown.size, function(call("stop")) if "stop" in functions else None
        rewritten = {"drift": function(drift), "noise": function(noise, normals), "observe": function(shown)}
        rewritten["obs_noise"] = function(shown_errors, errors)
        for role in equations.jump_roles:
            uniforms = scope.variable(functions[role].count("draws"))
            rewritten[role] = function(call(role, uniforms), uniforms)
        if observed and "draw_row" in functions:
            uniforms = scope.variable(functions["draw_row"].count("draws"))
            rewritten["draw_row"] = function(scope.join(call("draw_row", uniforms), causes), uniforms)
        self.system = equations.system_of(rewritten, *equations.bounds, np.zeros(shown.size))
        self._terms = arguments["state"], scope.join(*signals), drift, noise

    @functools.cached_property
    def is_additive(self) -> bool:
        """Whether the signals only add to the drift, with gains that are free of the state."""
        x, signals, drift, noise = self._terms
        scope, graph = x.scope, x.scope.graph
        if graph.dependence(noise.ids, signals.ids) or graph.dependence(drift.ids, signals.ids) > AFFINE:
            return False
        return not graph.dependence(graph.derivative(drift.ids, signals.ids, scope.variable(signals.size).ids), x.ids)
