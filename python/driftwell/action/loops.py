"""`act`: closed loops of an agent and a simulated world."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support import checks
from .._support.checks import Array, Shape
from .._support.executor import Progress, share_of
from .._support.native import core
from .._support.resources import progress_bar, require_memory, thread_count
from .._tracing import Symbolic
from ..data.timeline import Signal, Timeline, split_by_name
from ..errors import NumericalError, warn_of
from ..filters.carried import Carried, markov_warnings
from ..model import Model
from ..model.equations import Equations
from ..model.starts import Gaussian, Samples, moments_of
from ..paths.starts import resolved, with_start
from ..paths.sweeps import sweep_axis, swept_values
from ..results.loops import Loops
from .agent import Agent
from .beliefs import goal_of, named
from .schemes import first_memory, joint

_NOISES = ("noise", "obs_noise", "causes")
_FEWEST_NOISY = 16
"""A step's error is judged against the spread of the loops, so a few are run among others."""


def act(
    agent: Agent,
    world: Model,
    x0: Any,
    times: Any,
    *,
    prior: Any,
    paths: int = 1,
    goals: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Any] | None = None,
    seed: int | None = None,
    coupling: str = "sampled",
    dt: Any = None,
    time_unit: Any = None,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Loops:
    """Runs closed loops. At each time the agent senses the world's outputs, and sets its actions until the next.

    Args:
        agent: Its actions are inputs of the world, and its model has the same outputs.
        world: How things really move.
        x0: The world's state at the first time, as in `simulate`.
        times: When the agent senses and acts.
        prior: Its mean is the agent's first belief.
        paths: How many loops, at each value of a sweep.
        goals: Other prior means for the agent's causes: each a constant, an array with one row a time, or a `Signal`.
        sweep: Values of the world's parameters to run in turn. All share their seed.
        seed: None draws a fresh one.
        coupling: `"sampled"`, as for a real device, or `"joint"` for SPM's scheme, in which the world and the agent
            take one step together. That needs a world without noise or events.
        dt: The largest step of the world. With none, the library chooses accurate ones.
        time_unit: The models' unit of time, such as `"1s"`, if `times` are datetimes.
        inputs: The other inputs of the world and of the agent's model, as in `simulate`.
        params: Values of the world's parameters, for this call.
        threads: By default, every core.
        progress: Whether to show a bar. By default, long work in a terminal or notebook does.
    """
    checks.instance_of(agent, "agent", Agent)
    checks.instance_of(world, "world", Model)
    paths, seed = checks.whole_number(paths, "paths", 1, 10**9), checks.seed_value(seed)
    is_joint = checks.one_of(coupling, "coupling", ("sampled", "joint")) == "joint"
    world, start = with_start(world, params, x0, "x0")
    swept = {} if sweep is None else swept_values(world, sweep)
    timeline = _timeline(
        agent, world, times, time_unit, {} if goals is None else goals, {} if inputs is None else inputs
    )
    first_goals = [timeline.inputs_at(0)[goal_of(name)] for name in agent.model.causes]
    # SPM's causes start at zero.
    memory = first_memory(agent, agent.first_belief(prior), np.concatenate([[], *first_goals]) * (not is_joint))
    step = math.inf if dt is None else timeline.check_step(dt)
    job = _Job(agent, timeline, memory, paths, seed, step, thread_count(threads))

    changes = [dict(zip(swept, values)) for values in zip(*swept.values())] or [{}]
    rows, widths = (len(changes), paths, len(timeline.times)), (world.dim, len(agent.gains), len(memory))
    require_memory(8.0 * math.prod(rows) * sum(widths), "The loops", "Ask for fewer paths or times.")
    arrays = [np.empty((*rows, width)) for width in widths]
    with progress_bar(progress, "act") as report:
        for k, change in enumerate(changes):
            model = world.for_call(change)
            run = job.run_jointly if is_joint else job.run_sampled
            run(model, job.started(model, start), [array[k] for array in arrays], share_of(report, k, len(changes)))
    warn_of(markov_warnings(job.equations(world)))

    x, y, kept = arrays if swept else (array[0] for array in arrays)
    actions, mean, causes = np.split(kept[..., :-1], np.cumsum([len(agent.ranges[0]), agent.model.dim]), axis=-1)
    axis = sweep_axis(swept) if swept else {}
    return Loops(
        t=timeline.times,
        x=x,
        y=y,
        mean=mean,
        causes=split_by_name(causes, {name: agent.model.cause_shape(name) for name in agent.model.causes}),
        actions=split_by_name(actions, agent.shapes),
        free_energy=kept[..., -1],
        seed=seed,
        coords_of={"time": timeline.labels, "state": world.names, "belief_component": agent.model.names, **axis},
        leading=tuple(axis),
    )


def _timeline(agent: Agent, world: Model, times: Any, time_unit: Any, goals: Any, inputs: Any) -> Timeline:
    """Its inputs are those of both models but for the actions, then the goals."""
    for name in agent.shapes.keys() - set(world.inputs):
        raise ValueError(f"The action {name!r} is not an input of the world. Give the world inputs=[{name!r}].")
    for at in {at for at in world.jumps.times if isinstance(at, str)} & agent.shapes.keys():
        raise ValueError(f"An event fires at the action {at!r}. Let the action enter the drift or a reset instead.")
    agent.check_goals(goals)
    if not hasattr(inputs, "keys"):
        raise TypeError(f'inputs must map names to values, such as {{"u": array}}, but got {inputs!r:.60}.')
    wanted = [name for name in dict.fromkeys((*world.inputs, *agent.model.inputs)) if name not in agent.shapes]
    if set(inputs.keys()) != set(wanted):
        raise ValueError(
            f"inputs has the names {list(inputs.keys())}, but beside the actions the models need {wanted}."
        )
    given, count = {name: inputs[name] for name in wanted}, len(Timeline.of(times, {}, time_unit).times)
    for name, own in agent.goals().items():
        goal = goals.get(name, own)
        if not isinstance(goal, Signal) and checks.real_array(goal, f"goals[{name!r}]").shape in ((), own.shape):
            goal = np.full((count, len(own)), goal)
        given[goal_of(name)] = goal
    timeline = world.timeline(times, given, time_unit)
    for name, own in agent.goals().items():
        if math.prod(shape := timeline.shapes[goal_of(name)]) != len(own):
            raise ValueError(f"goals[{name!r}] has rows of shape {shape}, but the cause has {len(own)} entries.")
        timeline.shapes[goal_of(name)] = own.shape
    return timeline


@dataclass
class _Job:
    """Each run fills `x`, `y` and the first entries of the agents' memories."""

    agent: Agent
    timeline: Timeline
    memory: Array
    paths: int
    seed: int
    dt: float
    threads: int

    def equations(self, world: Model) -> Equations:
        shapes = self.timeline.shapes | self.agent.shapes
        equations = world.equations({name: shapes[name] for name in world.inputs})
        if equations.outputs != len(self.agent.gains):
            raise ValueError(
                f"The world has {equations.outputs} outputs, and the agent's model {len(self.agent.gains)}. "
                "Give both the same observe."
            )
        if equations.families:
            raise ValueError(f"An agent senses normal errors, but the world's observe gives {equations.families[0]}.")
        return equations

    def started(self, world: Model, start: Any) -> Gaussian | Samples:
        """A start that hangs on the world sees the first actions."""
        if isinstance(start, str):
            first = self.timeline.inputs_at(0) | split_by_name(self.memory, self.agent.shapes)
            opening = Timeline.of(self.timeline.knots[:1], {name: first[name][None] for name in world.inputs})
            start = resolved(start, world, "x0", opening, self.paths, self.seed)
        return start if isinstance(start, Samples) else moments_of(start, "x0")

    def run_sampled(self, world: Model, start: Gaussian | Samples, arrays: list[Array], progress: Progress) -> None:
        agent, shapes, own = self.agent, self.timeline.shapes, self.equations(world)
        if self.paths < _FEWEST_NOISY and any(own.functions[role].uses("draws") for role in _NOISES):
            more = [np.empty((_FEWEST_NOISY, *array.shape[1:])) for array in arrays]
            replace(self, paths=_FEWEST_NOISY).run_sampled(world, start, more, progress)
            for array, found in zip(arrays, more):
                array[:] = found[: self.paths]
            return
        actions = self.memory[: len(agent.ranges[0])]
        key = "acted on", *shapes.items(), *agent.shapes.items()
        equations = own.cached(key, lambda: _acted_on(own, shapes, agent.shapes)).with_values(own.params, own.widths)
        carried, scheme = Carried.of(equations, finer=True), agent.sampled(shapes)

        def plan() -> Any:
            reflex = _reflex(equations, agent.shapes, agent.reflex is None)
            setup = core.FilterSetup(carried.system, own.dim, own.dim, self.dt, False)
            return core.ClosedLoops(setup, reflex, scheme.native, len(actions), self.paths)

        if isinstance(start, Samples):
            start = Samples(np.hstack([start.array, np.tile(actions, (len(start.array), 1))]))
        else:
            cov = np.pad(start.cov if start.cov.ndim == 2 else start.root() ** 2, (0, len(actions)))
            start = Gaussian(np.r_[start.mean, actions], cov)
        given = carried.params, carried.start(start, self.paths), scheme.padded(self.memory), self.seed
        # A world keeps the plan for its latest agent alone, or it would hold on to agents that are gone.
        latest: list[Any] = equations.cached((carried.system, self.dt, self.paths), lambda: [(None, None)])
        planned_for, loops = latest[0]
        if planned_for is not scheme.native:
            latest[0] = scheme.native, (loops := plan())
        loops.run(*given, self.timeline.native(), *arrays, len(self.memory), self.threads, progress)

    def run_jointly(self, world: Model, start: Gaussian | Samples, arrays: list[Array], _: Progress) -> None:
        agent, timeline, equations = self.agent, self.timeline, self.equations(world)
        is_noisy = any(equations.functions[role].uses("draws") for role in _NOISES)
        if is_noisy or world.jumps.described() or agent.reflex is not None:
            raise ValueError(
                'coupling="joint" needs a world without noise, causes or events, and reads the reflex from it. '
                "Give it observe in place of obs_noise and the agent no reflex, or leave coupling out."
            )
        intervals = np.diff(timeline.times)
        if not intervals.size or not np.allclose(intervals, intervals[0], rtol=1e-6, atol=0) or not intervals[0]:
            raise ValueError('coupling="joint" needs two or more evenly spaced times. Give those, or leave it out.')
        key = "joint", agent, *timeline.shapes.items()
        scheme = equations.cached(key, lambda: joint(agent, timeline.shapes, equations))
        stepper, inputs, kept = core.Agent(scheme.native, equations.params), timeline.saved_inputs, len(self.memory)
        if isinstance(start, Samples):
            starts = start.array[core.chosen_samples(len(start.array), self.paths, self.seed)]
        else:
            starts = np.random.default_rng(self.seed).multivariate_normal(start.mean, start.matrix(), self.paths)
        for first, x, y, records in zip(np.clip(starts, *world.bounds), *arrays):
            memory = scheme.padded(np.r_[self.memory, first])
            for row, time in enumerate(timeline.times):
                records[row], x[row] = memory[:kept], memory[kept : kept + world.dim]
                if not stepper.update(memory, (), time, intervals[0], inputs[row]):
                    raise NumericalError(f"At t = {time:g} the joint scheme diverged. Lower the gain.")
                records[row, -1], y[row] = memory[kept - 1], memory[kept + world.dim :][: y.shape[1]]


def _acted_on(world: Equations, shapes: Mapping[str, Shape], actions: Mapping[str, Shape]) -> Equations:
    """With the actions as further states, so that each path has its own, and with all the call's inputs."""

    def inputs(held: Symbolic) -> tuple[Any, Symbolic]:
        known = held.scope.variable(sum(map(math.prod, shapes.values())))
        values = named(known, shapes) | named(held, actions)
        return [values[name] for name in world.inputs], known

    return world.with_constants(sum(map(math.prod, actions.values())), "inputs", inputs)


def _reflex(world: Equations, actions: Mapping[str, Shape], is_needed: bool) -> Any:
    """The slopes of the outputs and of their rates in the actions, as a function of the states and the causes."""
    outputs, arguments = world.expressions("observe")
    scope, state = outputs.scope, arguments["state"]
    own = state[-sum(map(math.prod, actions.values())) :]
    pushes = scope.jacobian(scope.call(world.functions["drift"], **arguments), own)
    slopes = scope.join(scope.jacobian(outputs, own), scope.jacobian(outputs, state) @ pushes).reshape(-1, own.size)
    for name, moves in split_by_name(slopes.ids != 0, actions).items():
        if is_needed and not moves.any():
            raise ValueError(
                f"The action {name!r} changes neither an output nor its rate, so the agent cannot feel it. Observe a "
                "state whose drift it enters, or give Agent a reflex, which a world in discrete time always needs."
            )
    groups = arguments | {"state": [state, arguments["signals"]], "signals": None}
    return scope.function(slopes if is_needed else [], **groups)
