"""The model: a user's functions, traced once, with their noise and parameters."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any
lazy import pickle

import numpy as np
lazy import cloudpickle

from .._support import checks
from .._support.checks import Array, Shape
from .._support.memo import Memo
from .._support.native import core
from .._support.pickling import check_version
from .._tracing import RNG, STATE, Signature, Traced, same_value
from ..data.labels import check_order, entry_labels
from ..data.timeline import Timeline
from . import parameters
from .coefficients import Coefficients
from .equations import START_ROLES, TRIAL_ROLES, WALL_ROLES, Equations, Outline, Shapes, structural_params
from .events import Event, Jumps, gives_state
from .learning import Learned
from .noise import Coloured, Independent, Noise, NoiseSum, White, split_sum

MOST_STATES = 100_000
_STATELESS_ROLES = frozenset({*START_ROLES, *WALL_ROLES, *TRIAL_ROLES})


def _distinct_names(names: Any, argument: str) -> tuple[str, ...]:
    found = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in found) or len(set(found)) < len(found):
        raise ValueError(f"{argument} must be distinct strings, but got {found!r:.80}.")
    return found


class Model:
    """A stochastic dynamical system and how it is observed. It is immutable, and can be shared between threads.

    Functions are plain NumPy, and their arguments are matched by name: `t` is time, the first other argument is the
    state, and the rest are inputs, causes or parameters. They are traced once, here.

    Args:
        drift: The deterministic rate of change, shape `(dim,)`. None is zero.
        dim: The number of states.
        step: In place of `drift`, the next state of a model in discrete time. It may take `rng`, which stands for a
            NumPy `Generator`, and its `t` is the time at the start of the step.
        period: The length of a step, by default 1.
        noise: `White` or `Coloured`; `Independent`, which adds an error to each `step`; or None for no noise.
            Noises add with `+`, here and in `obs_noise`.
        events: A list of `Event`.
        totals: The states, by name or index, that return to zero after every row.
        observe: The outputs as a function of the state. With `obs_noise` alone, the state itself is observed. It may
            instead return a frozen `scipy.stats` distribution or a list of them, with no `obs_noise`.
        obs_noise: `Independent`, `White` or `Coloured`.
        log_likelihood: In place of `observe` and `obs_noise`, the log density of one row `y`.
        params: Values of parameters, which override the defaults in the functions' signatures.
        inputs: The names of known inputs, whose values each call gives.
        causes: Unknown inputs, each with a `Coloured` prior.
        bounds: `(lower, upper)`, each a number, a vector or None. Steps and sigma points stay within them.
        obs_period: The period of each output that is an angle, and None or 0 for the others.
        names: A name for each state.
    """

    def __init__(
        self,
        drift: Callable[..., Any] | None = None,
        *,
        dim: int,
        step: Callable[..., Any] | None = None,
        period: float | None = None,
        noise: Noise | NoiseSum | None = None,
        events: Sequence[Event] = (),
        totals: Sequence[str | int] = (),
        observe: Callable[..., Any] | None = None,
        obs_noise: Noise | NoiseSum | None = None,
        log_likelihood: Callable[..., Any] | None = None,
        params: Mapping[str, Any] | None = None,
        inputs: Iterable[str] = (),
        causes: Mapping[str, Coloured] | None = None,
        bounds: tuple[Any, Any] | None = None,
        obs_period: Any = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.dim = checks.whole_number(dim, "dim", 1, MOST_STATES)
        (noise, drifting), (obs_noise, misreading) = split_sum(noise, "noise"), split_sum(obs_noise, "obs_noise")
        self.noise, self.obs_noise, self.obs_period = noise, obs_noise, copy.deepcopy(obs_period)
        self.added = dict.fromkeys(drifting, "drift") | dict.fromkeys(misreading, "observe")
        """The further terms of sums of noises, which are causes, with the function that each is added to."""
        self.learned: Mapping[str, Learned] = {}
        self.inputs = _distinct_names(inputs, "inputs")
        checks.instance_of(causes, "causes", Mapping, type(None))
        self._causes = dict(causes or {}) | drifting | misreading
        self.names = tuple(f"x{k}" for k in range(self.dim)) if names is None else _distinct_names(names, "names")
        if len(self.names) != self.dim:
            raise ValueError(f"names has {len(self.names)} entries, but dim is {self.dim}. Give one for each state.")
        self.bounds = self._checked_bounds(bounds)
        self._is_bounded = bounds is not None and bool(np.isfinite(np.array(self.bounds)).any())
        self.jumps, jumping = Jumps.of(events, step, period, totals, self.names)
        self._check_noises(observe, log_likelihood)
        self._check_jumps(drift)

        causes_shapes = {name: self.cause_shape(name) for name in self._causes}
        self._outline = Outline(
            self.dim, self.bounds, self.noises(), causes_shapes, self.obs_period, self.jumps, self.added, {}
        )
        self._params: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        self._parts: dict[Any, Traced] = {}
        self._equations: dict[Any, Equations] = {}
        self._held: frozenset[str] = frozenset()
        """The parameters whose values have been changed, which solvers take at run time."""
        self._family = Memo()
        """The `Coefficients` that this model shares with those that differ only in such values."""
        functions = {"drift": drift, "observe": observe, "log_likelihood": log_likelihood} | jumping
        functions["diffusion"] = noise.diffusion if isinstance(noise, White) else None
        given = parameters.checked(params, self.names)
        self._add_functions(functions | dict(self._settings()), given, [*functions, *self._errors_of_state(given)])
        self._size_added_noises()
        used = self._argument_names() | self.added.keys() | {at for at in self.jumps.times if isinstance(at, str)}
        if unused := [name for name in (*self.inputs, *self._causes) if name not in used]:
            raise ValueError(f"No function has an argument {unused[0]!r}. Add it, or drop it from inputs or causes.")
        self._check_equations()
        self._sealed = True

    @property
    def params(self) -> Mapping[str, Any]:
        """Every parameter's value. Objects such as dicts are copies, so changing one leaves the model as it is."""
        return MappingProxyType({name: parameters.snapshot(value) for name, value in self._params.items()})

    @property
    def causes(self) -> Mapping[str, Coloured]:
        return MappingProxyType(self._causes)

    def with_params(self, **values: Any) -> Model:
        """A copy with other values of some parameters."""
        return self.for_call(values)

    def drift(self, x: Any, t: float = 0.0, **inputs: Any) -> Array:
        """The traced drift at states `x` of shape `(..., dim)`, given a value for each input and cause."""
        return self._evaluate(x, t, inputs, derivative=False)

    def jacobian(self, x: Any, t: float = 0.0, **inputs: Any) -> Array:
        """The exact derivative of the drift, shape `(..., dim, dim)`."""
        return self._evaluate(x, t, inputs, derivative=True)

    def __repr__(self) -> str:
        noises = [f"{role}={type(noise).__name__}" for role, noise in self.noises().items()]
        lists = {"params": list(self._params), "inputs": list(self.inputs)}
        return f"Model({', '.join([f'dim={self.dim}', *noises, *(f'{k}={v}' for k, v in lists.items() if v)])})"

    def __setattr__(self, name: str, value: Any) -> None:
        if "_sealed" in vars(self):
            raise AttributeError("A Model is immutable. Use model.with_params(...), or build another.")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (core.version, cloudpickle.dumps(vars(self) | {"_equations": {}, "_family": Memo()}))

    # What follows is for the solvers.

    def for_call(self, params: Mapping[str, Any] | None, **functions: Callable[..., Any] | None) -> Model:
        """This model with a call's own parameters and functions, such as `stop` or `fitness`."""
        functions = {role: function for role, function in functions.items() if function is not None}
        if not params and not functions:
            return self
        changed = object.__new__(Model)
        state = vars(self).copy()
        object.__setattr__(changed, "__dict__", state)
        state.update(_parts=self._parts.copy(), _equations={})
        given = parameters.checked(params, self.names)
        if not functions and parameters.keep_graphs(given, self._params, self._parts.values()):
            state.update(_params=self._params | given, _held=self._held.union(given))
        else:
            state.update(
                _params=self._params.copy(), _defaults=self._defaults.copy(), _held=frozenset(), _family=Memo()
            )
            changed._add_functions(functions, given, functions.keys() - _STATELESS_ROLES)
        changed._check_equations()
        return changed

    def without_start(self) -> Model:
        """A fitted model still holds the functions of its prior and walls. Their parameters keep their values."""
        if _STATELESS_ROLES.isdisjoint(self._parts):
            return self
        changed = object.__new__(Model)
        parts = {role: part for role, part in self._parts.items() if role not in _STATELESS_ROLES}
        vars(changed).update(vars(self), _parts=parts, _equations={}, _family=Memo())
        return changed

    def folded(self) -> Model:
        """The same model, with every parameter as a constant of its graphs."""
        if not self._held:
            return self
        changed = object.__new__(Model)
        vars(changed).update(vars(self), _held=frozenset(), _equations={}, _family=Memo())
        return changed

    def without_timed_events(self) -> Model:
        changed = object.__new__(Model)
        vars(changed).update(vars(self), jumps=self.jumps._replace(times=()))
        return changed

    def given_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        """A call's inputs in the model's order, followed by the causes that the call supplies."""
        if inputs is None and not self.inputs:
            return {}
        if inputs is not None and not hasattr(inputs, "keys"):
            raise TypeError(f'inputs must map names to values, such as {{"u": array}}, but got {inputs!r:.60}.')
        given, known = {} if inputs is None else dict(inputs), (*self.inputs, *self._causes)
        for name in given.keys() - known:
            raise ValueError(f"The model has no input {name!r}; it has {list(known)}.{checks.suggestion(name, known)}")
        for name in set(self.inputs) - given.keys():
            raise ValueError(f"The model needs the input {name!r}. Pass inputs={{{name!r}: array}}, one row a time.")
        return {name: given[name] for name in known if name in given}

    def timeline(self, times: Any, inputs: Mapping[str, Any], time_unit: Any = None, t0: Any = None) -> Timeline:
        """Of a call, with the events that are due. `inputs` comes from `given_inputs`."""
        timeline = Timeline.of(times, inputs, time_unit, t0, self.jumps.period)
        return timeline.with_events(self.jumps.times) if self.jumps.times else timeline

    def smooth_equations(self, inputs: Mapping[str, Shape]) -> Equations:
        """For a solver that follows only a drift and a noise."""
        if described := self.jumps.described():
            raise ValueError(
                f"The model has {described}, which this call cannot follow. Use dw.simulate or dw.filter."
                + ' Or give dw.reactions kind="langevin".' * bool(self.jumps.changes)
            )
        return self.equations(inputs)

    def equations(
        self, inputs: Mapping[str, Shape], outputs: int | None = None, swept: Mapping[str, Shape] | None = None
    ) -> Equations:
        """The model with its parameters filled in, for a call that supplies those `Shapes`."""
        outputs = outputs if "log_likelihood" in self._parts else None
        key = (*inputs.items(), outputs, *(swept.items() if swept else ()))
        if (equations := self._equations.get(key)) is not None:
            return equations

        def given() -> tuple[Outline, dict[Any, Traced], dict[str, Any], Shapes]:
            shapes = Shapes(dict(inputs), dict(swept or ()), outputs)
            return self._outline, self._fitted_parts(shapes), self._params, shapes

        if self._held and not self._outline.learned:
            equations = self._family((key, self._held), lambda: Coefficients(*given(), self._held)).equations(
                self._params
            )
        equations = equations or Equations(*given())
        self._equations[key] = equations
        return equations

    def _fitted_parts(self, given: Shapes) -> dict[Any, Traced]:
        shapes = self._shapes() | given.inputs
        parts = {
            role: part.fitted(shapes | self._outline.partner_shape(role, given.outputs), self._params)
            for role, part in self._parts.items()
            if given.outputs or role != "log_likelihood"  # without data, the length of a row is unknown
        }
        self._parts.update(parts)  # Another thread may replace these with other shapes at any moment.
        return parts

    @property
    def inspected(self) -> set[str]:
        """The parameters whose values the functions looked at, so that the graphs hold for those values alone."""
        return {name for part in self._parts.values() for name in part.structural}

    @property
    def has_likelihood(self) -> bool:
        return "log_likelihood" in self._parts

    @property
    def is_bounded(self) -> bool:
        return self._is_bounded

    def holds(self, points: Array) -> bool:
        """Whether they all lie within the bounds."""
        return not self._is_bounded or not np.count_nonzero((points < self.bounds[0]) | (points > self.bounds[1]))

    def check_outputs(self, labels: Sequence[Any] | None) -> None:
        """Refuses data whose columns are in another order than the states that they observe, or than their errors."""
        if labels is not None and self.obs_noise is not None:
            check_order(labels, () if "observe" in self._parts else self.names, "y")
            check_order(labels, self.obs_noise._labels, "y", "the cov of obs_noise has")

    def part(self, role: Any) -> Traced | None:
        """One of the user's functions, or a covariance that is a function."""
        return self._parts.get(role)

    def noises(self) -> dict[str, Noise]:
        """By role: `"noise"`, `"obs_noise"`, then the causes."""
        named = {"noise": self.noise, "obs_noise": self.obs_noise}
        found: dict[str, Noise] = {role: noise for role, noise in named.items() if noise is not None}
        return found | {f"causes[{name!r}]": cause for name, cause in self._causes.items()}

    def cause_shape(self, name: str) -> Shape:
        cause = self._causes[name]
        return cause.mean.shape or (() if callable(cause.cov) else cause.cov.shape[:1])

    def learning(self, learned: Mapping[str, Learned], added: Mapping[str, str] = frozendict()) -> Model:
        """With those parameters as causes that never change. Any that are `added` to a function are new ones."""
        changed, outline = object.__new__(Model), self._outline
        outline = outline._replace(
            noises=outline.noises | {f"causes[{name!r}]": each.cause for name, each in learned.items()},
            causes=outline.causes
            | {name: np.shape(self._params.get(name, each.cause.mean)) for name, each in learned.items()},
            added={**outline.added, **added},
            learned={name: each.is_positive for name, each in learned.items()},
        )
        vars(changed).update(
            vars(self), learned=learned, _outline=outline, _held=frozenset(), _equations={}, _family=Memo()
        )
        return changed

    def _size_added_noises(self) -> None:
        """Only a trace shows how many outputs there are."""
        for name, role in self.added.items():
            size = math.prod(self._parts[role].shape) if role == "observe" and role in self._parts else self.dim
            if role == "drift" or role not in self._parts:
                check_order(self._causes[name]._labels, self.names, f"The cov of {name}")
            self._causes[name] = replace(self._causes[name], mean=np.zeros(size))
            self._outline.noises[f"causes[{name!r}]"], self._outline.causes[name] = self._causes[name], (size,)

    def _checked_bounds(self, bounds: Any) -> tuple[Array, Array]:
        if bounds is None:
            return checks.frozen(np.full(self.dim, -np.inf)), checks.frozen(np.full(self.dim, np.inf))
        if not hasattr(bounds, "__len__") or len(bounds) != 2:
            raise ValueError(f"bounds must be a pair (lower, upper), such as (0, None), but got {bounds!r:.60}.")
        sides, given = [], list(bounds)
        for side, free, name in zip(given, (-np.inf, np.inf), ("lower", "upper")):
            check_order(entry_labels(side), self.names, f"The {name} bound")
            filled = checks.without_none(side, free)
            sides.append(checks.frozen(checks.per_component(filled, f"The {name} bound", self.dim, infinite=True)))
        if (sides[0] >= sides[1]).any():
            raise ValueError(f"bounds must have lower < upper in every state, but got {sides[0]} and {sides[1]}.")
        return sides[0], sides[1]

    def _check_noises(self, observe: Any, log_likelihood: Any) -> None:
        if isinstance(self.noise, Independent) and not self.jumps.period:
            raise TypeError("noise must be White or Coloured with a drift. Independent is for a model with a step.")
        checks.instance_of(self.noise, "noise", White, Coloured, Independent, type(None))
        checks.instance_of(self.obs_noise, "obs_noise", Independent, White, Coloured, type(None))
        for name in _distinct_names(self._causes, "causes"):
            checks.instance_of(self._causes[name], f"causes[{name!r}]", Coloured)
        if self.noise is not None:
            check_order(self.noise._labels, self.names, "The cov of noise")
        if self.obs_noise is not None and observe is None:
            check_order(self.obs_noise._labels, self.names, "The cov of obs_noise")
        _distinct_names(["t", *self.inputs, *self._causes], "Time (t), the inputs and the causes")
        if log_likelihood is not None and (observe is not None or self.obs_noise is not None):
            raise ValueError("log_likelihood replaces observe and obs_noise. Give one description or the other.")
        if isinstance(self.obs_noise, White) and self.obs_noise.diffusion is not None:
            raise ValueError("obs_noise cannot have a diffusion. For errors that depend on the state, use Independent.")
        terms = self.noise, self.obs_noise, *map(self._causes.get, self.added)
        if any(isinstance(noise, Coloured) and noise.mean.any() for noise in terms):
            raise ValueError("Only a cause can have a mean. Add a noise's mean to drift or observe instead.")

    def _check_jumps(self, drift: Any) -> None:
        for at in self.jumps.times:
            if isinstance(at, str) and at not in self.inputs:
                raise ValueError(f"An event fires at {at!r}, which is not an input. Give the model inputs=[{at!r}].")
        for total in self.jumps.totals:
            if not self.bounds[0][total] <= 0 <= self.bounds[1][total]:
                raise ValueError(
                    f"{self.names[total]} is a total, which returns to zero, so its bounds must hold zero."
                )
        if not self.jumps.period:
            return
        if drift is not None or self.jumps.changes:
            raise ValueError("step replaces drift. Give one or the other, or a drift with Event(at=...) for both.")
        if isinstance(self.noise, White) or any(isinstance(noise, Coloured) for noise in self.noises().values()):
            raise ValueError(
                "A model in discrete time takes no White or Coloured noise, and no causes. Give "
                "noise=dw.Independent(cov), draw from rng in step, or add states for a noise with memory."
            )

    def _errors_of_state(self, given: Collection[str]) -> list[str]:
        """The role of the observations' variance, if that has an argument that can only be the state."""
        if not isinstance(self.obs_noise, Independent) or not callable(self.obs_noise.cov):
            return []
        signature = Signature.of(self.obs_noise.cov, "The cov of obs_noise", (), has_state=False)
        unknown = set(signature.names[:1]) - {*signature.defaults, *given, "t", *self.inputs}
        return ["obs_noise"] * bool(unknown)

    def _settings(self) -> Iterator[tuple[Any, Callable[..., Any]]]:
        """The functions that take no state: covariances by their noise's role, and kernels' widths by a pair."""
        for role, noise in self.noises().items():
            if callable(noise.cov):
                yield role, noise.cov
            if isinstance(noise, Coloured):
                yield from (((role, k), width) for k, width in enumerate(noise.kernel.functions()))

    def _shapes(self) -> dict[str, Shape]:
        """Of the arguments that vary. An input counts as a scalar until a call shows otherwise."""
        return {STATE: (self.dim,), "t": ()} | dict.fromkeys(self.inputs, ()) | self._outline.causes

    def _argument_names(self) -> set[str]:
        return {name for part in self._parts.values() for name in part.signature.names}

    def _add_functions(self, functions: Mapping[Any, Any], given: dict[str, Any], of_state: Collection[str]) -> None:
        """Sets the parameters, then traces the functions by role. Those not `of_state` are the `_settings`."""
        pending, defaults = [], dict[str, Any]()
        inherited = {(name,) for name in self._params.keys() - given.keys()}
        for role, function in functions.items():
            if function is None:
                continue
            label, shapes = role, self._shapes() | self._outline.partner_shape(role)
            if type(role) is tuple:
                label, shapes = f"The kernel of {role[0]}", {}
            elif role in _STATELESS_ROLES:
                shapes = {"t": ()} if role in WALL_ROLES else {}
            elif role not in of_state:
                label, shapes = f"The cov of {role}", {name: shapes[name] for name in ("t", *self.inputs)}
            shapes |= {RNG: ()} if gives_state(role) else {}
            if not callable(function):
                raise TypeError(f"{label} must be a function, but got {function!r:.60}.")
            valued = {*shapes, *given, *self._params}
            signature = Signature.of(function, label, valued, has_state=role in of_state)
            if role in of_state and STATE not in signature.names and signature.names[:1] in inherited:
                raise ValueError(
                    f"The first argument of {label}, {signature.names[0]!r}, could be the state or the model's "
                    "parameter of that name. If it is the state, rename it; if not, put the state before it."
                )
            for name in (name for name in signature.names if name not in shapes):
                if name in signature.defaults:
                    value = parameters.stored(name, signature.defaults[name], self.names, is_used=name not in valued)
                    if name not in given and not (name in self._params and same_value(value, self._params[name])):
                        parameters.check_agreement(name, self._defaults.get(name, value), value)
                    self._defaults.setdefault(name, value)
                    if name not in valued:
                        defaults[name] = value
                elif name not in valued:
                    remedy = "For noise that depends on the state, use White(diffusion=...). " * (role == "noise")
                    remedy += "Only a step, a reset or a start may draw. " * (name == RNG)
                    raise ValueError(
                        f"{label} has an argument {name!r} with no value. {remedy}Give it a default, a value in "
                        f"params, or a place in inputs.{checks.suggestion(name, [*given, *self.inputs])}"
                    )
            pending.append((role, function, label, signature, shapes))

        used = {*self._params, *(n for *_, signature, shapes in pending for n in signature.names if n not in shapes)}
        parameters.check_changes(given, self._params, used, lambda: structural_params(self._parts))
        self._params.update(defaults | given)
        for role, function, label, signature, shapes in pending:
            guessed = (*self.inputs, *("y" * (role == "log_likelihood")))
            limits = self.bounds if self._is_bounded else None
            self._parts[role] = Traced(function, label, signature, shapes, self._params, limits, guessed)

    def _check_equations(self) -> None:
        """Finds wrong shapes and covariances now, unless they may hang on the shapes of data not yet seen."""
        if not self.inputs:
            self.equations({})

    def _evaluate(self, x: Any, t: float, inputs: Mapping[str, Any], derivative: bool) -> Array:
        check_order(entry_labels(x), self.names, "x")
        states = checks.real_array(x, "x", missing=True, infinite=True)
        if self.jumps.period:
            raise ValueError("The model is in discrete time, and has no drift. Use simulate to take a step.")
        if states.shape[-1:] != (self.dim,):
            raise ValueError(f"x has shape {states.shape}, but its last axis must have length dim, {self.dim}.")
        means = {name: np.full(self.cause_shape(name), cause.mean) for name, cause in self._causes.items()}
        values = {name: checks.real_array(v, name) for name, v in self.given_inputs(means | dict(inputs)).items()}
        equations = self.equations({name: value.shape for name, value in values.items()})
        points, known = states.reshape(-1, self.dim), np.concatenate([[], *map(np.ravel, values.values())])
        groups = {"state": points, "time": checks.real_number(t, "t"), "inputs": known}
        results = (
            equations.jacobian("drift", "state", len(points), **groups)
            if derivative
            else equations.evaluate("drift", **groups)
        )
        return results.reshape(states.shape + (self.dim,) * derivative)


def _unpickle(version: str, payload: bytes) -> Model:
    check_version(version)
    model = object.__new__(Model)
    vars(model).update(pickle.loads(payload))
    return model
