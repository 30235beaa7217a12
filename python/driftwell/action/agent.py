"""An agent, and one that runs beside a real device."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array, Shape
from .._support.memo import Memo
from .._support.native import core
from ..data.labels import entry_labels
from ..data.timeline import Clock
from ..errors import NumericalError
from ..model import Model
from ..model.noise import Coloured
from ..model.starts import distribution, moments_of
from .beliefs import CAUSE_ORDERS, goal_of, precisions
from .schemes import SENSED_ORDERS, Scheme, first_memory, sampled

_MOST_ORDER, _MOST_BELIEFS = 12, 400


class Agent:
    """Acts so that what it senses matches what its model predicts. The goal is the prior mean of the model's causes.

    Args:
        model: How the agent would like the world to move. Its `noise` and `obs_noise` are smooth `Coloured` ones, whose
            precisions weigh its errors. An input with an action's name is given that action.
        actions: By the name of one of the world's inputs, its range `(lower, upper)`. Each side is a number, an array
            of the action's shape, or None.
        gain: How strongly an error in an output drives the actions: a number, or one for each output. It carries units.
        order: How many derivatives of the state it believes in.
        leak: The rate at which actions decay. Above zero, the world settles short of the goal. SPM's is `exp(-2)`.
        reflex: How the outputs, and then their rates, change with each action: `(2 * outputs, actions)`. If it is left
            out, `act` reads it from the world at each row.
    """

    def __init__(
        self,
        model: Model,
        *,
        actions: Mapping[str, Any],
        gain: Any,
        order: int = 3,
        leak: float = 0,
        reflex: Any = None,
    ) -> None:
        checks.instance_of(model, "model", Model)
        self.model, self.order = model.folded(), checks.whole_number(order, "order", 1, _MOST_ORDER)
        self.shapes, self.ranges = _checked_actions(actions)
        self.leak = checks.real_number(leak, "leak")
        if self.leak < 0:
            raise ValueError(f"leak must not be negative, but got {self.leak:g}.")
        for role, noise in (("noise", model.noise), ("obs_noise", model.obs_noise)):
            if not isinstance(noise, Coloured):
                raise ValueError(
                    f"An agent's model needs {role} to be Coloured, since it weighs the noise's derivatives. "
                    "Use dw.Coloured(cov, dw.kernels.Gaussian(width))."
                )
        equations = self.model.smooth_equations({name: self.shapes.get(name, ()) for name in model.inputs})
        if (size := (self.order + 1) * model.dim + CAUSE_ORDERS * sum(map(len, self.goals().values()))) > _MOST_BELIEFS:
            raise ValueError(
                f"The agent would hold {size:,} beliefs, and its limit is {_MOST_BELIEFS}. Lower the order."
            )
        precisions(equations)
        self.gains = checks.frozen(checks.per_component(gain, "gain", equations.outputs))
        if (self.gains < 0).any():
            raise ValueError(f"gain must not be negative, but got {self.gains.min():g}.")
        self.reflex = None if reflex is None else checks.frozen(checks.real_array(reflex, "reflex"))
        wanted = SENSED_ORDERS * equations.outputs, len(self.ranges[0])
        if self.reflex is not None and self.reflex.shape != wanted:
            raise ValueError(
                f"reflex has shape {self.reflex.shape}, but must be {wanted}: a row for each output and then for each "
                "output's rate, and a column for each action."
            )
        self.cached = Memo()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cached": Memo()}

    def __repr__(self) -> str:
        return f"Agent(actions={list(self.shapes)}, goals={list(self.model.causes)}, order={self.order})"

    # What follows is for `act` and `OnlineAgent`.

    def goals(self) -> dict[str, Array]:
        """The model's own, flattened."""
        model = self.model
        return {name: np.full(model.cause_shape(name), cause.mean).ravel() for name, cause in model.causes.items()}

    def check_goals(self, goals: Any) -> None:
        checks.instance_of(goals, "goals", Mapping)
        for name in goals.keys() - self.model.causes.keys():
            raise ValueError(f"goals names {name!r}, but the agent's causes are {list(self.model.causes)}.")

    def first_belief(self, prior: Any) -> Array:
        return moments_of(distribution(prior, "prior", self.model.dim, self.model.names), "prior").mean

    def sampled(self, shapes: Mapping[str, Shape]) -> Scheme:
        return self.cached(("sampled", *shapes.items()), lambda: sampled(self, shapes))


def _checked_actions(actions: Any) -> tuple[dict[str, Shape], tuple[Array, Array]]:
    checks.instance_of(actions, "actions", Mapping)
    if not actions:
        raise ValueError('actions is empty. Give each its range, such as {"heat": (-2, 2)}.')
    sides = {}
    for name, given in actions.items():
        label = f"actions[{name!r}]"
        if not isinstance(name, str) or isinstance(given, str) or not hasattr(given, "__len__") or len(given) != 2:
            raise ValueError(f"{label} must be a name with a pair (lower, upper), such as (0, None).")
        lower, upper = (
            checks.real_array(checks.without_none(side, free), label, infinite=True)
            for side, free in zip(given, (-np.inf, np.inf))
        )
        if len({lower.shape, upper.shape} - {()}) > 1 or not (lower < upper).size or (lower >= upper).any():
            raise ValueError(f"{label} must have two sides of one shape with lower < upper, but got {given!r:.60}.")
        sides[name] = np.broadcast_arrays(lower, upper)
    lower, upper = (checks.frozen(np.concatenate(side, axis=None)) for side in zip(*sides.values()))
    return {name: pair[0].shape for name, pair in sides.items()}, (lower, upper)


class OnlineAgent:
    """Takes rows from a device as they arrive, and returns what to do. It matches `act` row for row.

    Args:
        agent: With a `reflex`, since there is no world to read one from.
        prior: Its mean is the agent's first belief.
        t0: A number, or a datetime with a `time_unit`.
        time_unit: The model's unit of time, such as `"1s"`, if times are datetimes.

    Attributes:
        t: The time of the last row, as a number.
    """

    def __init__(self, agent: Agent, *, prior: Any, t0: Any, time_unit: Any = None) -> None:
        checks.instance_of(agent, "agent", Agent)
        if agent.reflex is None:
            raise ValueError(
                "OnlineAgent must be told how its actions change what it senses. Give Agent a reflex, such as "
                "[[0], [1]] for one action that adds to the rate of one output."
            )
        self._agent, self._clock = agent, Clock.of(t0, time_unit, "t0")
        self.t = checks.real_number(self._clock.numbers(t0, "t0"), "t0")
        self._values = {goal_of(name): goal for name, goal in agent.goals().items()}
        self._known = np.concatenate([[], *self._values.values()])
        self._memory = first_memory(agent, agent.first_belief(prior), self._known)
        self._core: Any = None
        end = 0
        self._places = {
            name: (slice(end, end := end + math.prod(shape)), shape) for name, shape in agent.shapes.items()
        }

    @property
    def mean(self) -> Array:
        """The believed state."""
        return self._memory[len(self._agent.ranges[0]) :][: self._agent.model.dim].copy()

    @property
    def free_energy(self) -> float:
        """At the last row."""
        agent = self._agent
        return self._memory.item(len(agent.ranges[0]) + agent.model.dim + sum(map(len, agent.goals().values())))

    def update(
        self, t: Any, y: Any, goals: Mapping[str, Any] | None = None, inputs: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Takes the row at time `t`. Bad input leaves the agent as it was.

        Args:
            t: No earlier than the last.
            y: The row. NaN marks a missing entry, and None a missing row.
            goals: New prior means, by cause. They hold until they are changed.
            inputs: The same for the inputs of the agent's model.

        Returns:
            The actions by name, to hold until the next row.
        """
        outputs = len(self._agent.gains)
        time = checks.real_number(t if self._clock.unit is None else self._clock.numbers(t, "t"), "t")
        if time < self.t:
            raise ValueError(f"t is {time:g}, but the agent has reached {self.t:g}. Times may repeat, but not fall.")
        if not isinstance(y, np.ndarray | list | float):
            self._agent.model.check_outputs(entry_labels(y))
        row = np.full(outputs, np.nan) if y is None else checks.real_array(y, "y", missing=True)
        if row.size != outputs or row.ndim > 1:
            raise ValueError(f"y has shape {row.shape}, but a row has {outputs} outputs.")
        values, known = self._values, self._known
        if goals is not None or inputs is not None or self._core is None:
            values = self._changed({} if goals is None else goals, {} if inputs is None else inputs)
            known = np.concatenate([[], *values.values()], axis=None)
        if self._core is None:
            scheme = self._agent.sampled({name: value.shape for name, value in values.items()})
            self._core, self._memory = core.Agent(scheme.native, ()), scheme.padded(self._memory)
            self._values, self._known = values, known
        if not self._core.update(self._memory, row, time, time - self.t, known):
            raise NumericalError(
                f"At t = {time:g} the agent's belief left the finite numbers. Lower its gain, or sample more often."
            )
        self.t, self._values, self._known, memory = time, values, known, self._memory
        return {
            name: memory[place].reshape(shape).copy() if shape else memory.item(place.start)
            for name, (place, shape) in self._places.items()
        }

    def __repr__(self) -> str:
        return f"OnlineAgent(actions={list(self._places)}, t={self.t:g})"

    def _changed(self, goals: Any, inputs: Any) -> dict[str, Array]:
        agent, values = self._agent, self._values.copy()
        agent.check_goals(goals)
        for name, goal in goals.items():
            values[goal_of(name)] = checks.per_component(goal, f"goals[{name!r}]", len(values[goal_of(name)])).copy()
        checks.instance_of(inputs, "inputs", Mapping)
        wanted = [name for name in agent.model.inputs if name not in agent.shapes]
        if not set(wanted) - values.keys() <= inputs.keys() <= set(wanted):
            raise ValueError(f"inputs has the names {list(inputs)}, but the agent's model needs {wanted}.")
        for name, given in inputs.items():
            value = checks.real_array(given, f"inputs[{name!r}]").copy()
            if value.shape != values.get(name, value).shape:
                raise ValueError(f"inputs[{name!r}] has shape {value.shape}, but began as {values[name].shape}.")
            values[name] = value
        return values
