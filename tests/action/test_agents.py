"""Active inference, against spm_ADEM's output and closed forms."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import driftwell as dw

KERNEL = dw.kernels.Gaussian(0.5)


def mind(drift, dim, precisions, kernel=KERNEL, **options):
    senses, motion, cause = (1 / precision for precision in precisions)
    return dw.Model(
        drift,
        dim=dim,
        causes={"v": dw.Coloured(cause, kernel, mean=1.0)},
        noise=dw.Coloured(motion, kernel),
        obs_noise=dw.Coloured(senses, kernel),
        **options,
    )


def warming(x, a, load=0.5):
    return a - x / 4 - load


def swinging(x, a):
    return [x[1], a - np.sin(x[0]) / 4 - x[1] / 8]


def world(drift, dim=1, **options):
    return dw.Model(drift, dim=dim, inputs=["a"], **{"observe": lambda x: x} | options)


THERMOSTAT = mind(lambda x, v: (v - x) / 2, 1, (4, 4, 16))
PENDULUM = mind(lambda x, v: [x[1], (v - x[0]) / 8 - x[1] / 2], 2, (16, 16, 64))
ROOM, ARM = world(warming), world(swinging, 2)
FREE = {"a": (None, None)}


@pytest.mark.parametrize(("name", "model", "real"), [("thermostat", THERMOSTAT, ROOM), ("pendulum", PENDULUM, ARM)])
def test_the_joint_scheme_matches_spm(name, model, real):
    spm = np.loadtxt(Path(__file__).with_name(f"adem_{name}.csv"), delimiter=",")
    agent = dw.Agent(model, actions=FREE, gain=4, leak=np.exp(-2))
    run = dw.act(agent, real, 0, np.arange(64), prior=0, coupling="joint")
    found = np.column_stack([run.x[0], run.mean[0], run.causes["v"][0], run.actions["a"][0]])
    assert found == pytest.approx(spm, abs=1e-5)
    assert run.y == pytest.approx(run.x)


@pytest.mark.parametrize("interval", [1, 0.25])
@pytest.mark.parametrize("error", [0, 0.01])
@pytest.mark.parametrize(
    ("model", "drift", "gain", "effort"), [(THERMOSTAT, warming, 4, 0.75), (PENDULUM, swinging, 16, np.sin(1) / 4)]
)
def test_the_world_reaches_the_goal(model, drift, gain, effort, interval, error):
    real = world(drift, model.dim, obs_noise=dw.Independent(error**2))
    times = np.arange(0, 80, interval)
    run = dw.act(dw.Agent(model, actions=FREE, gain=gain), real, 0, times, prior=0, paths=100, seed=0)
    late = times > 60
    assert run.x[:, late, 0].mean() == pytest.approx(1, abs=2e-3 + error)
    assert run.actions["a"][:, late].mean() == pytest.approx(effort, abs=2e-3 + error)
    assert run.x[:, late, 0].std() < 2e-3 + 5 * error


def test_a_pinned_belief_gives_pi_control():
    pinned = mind(lambda x, v: (v - x) / 2, 1, (1e-6, 1e6, 1e6), dw.kernels.Gaussian(np.sqrt(7 / 8)))
    agent = dw.Agent(pinned, actions=FREE, gain=1, reflex=[[1], [1]])
    for interval in (0.04, 0.01, 0.001):
        t = np.arange(0, 10, interval)
        x = dw.act(agent, ROOM, 0, t, prior=1).x[0, :, 0]
        assert np.abs(x - (1 - (1 + 1.5 * t) * np.exp(-t))).max() < 0.55 * interval


@pytest.mark.parametrize("paths", [1, 37])
@pytest.mark.parametrize("is_linear", [True, False])
def test_the_online_agent_matches_act(paths, is_linear):
    bent = mind(lambda x, v: [x[1], np.sin(v - x[0]) / 8 - x[1] / 2], 2, (16, 16, 64))
    model, options = PENDULUM if is_linear else bent, {"actions": {"a": (-0.02, 0.22)}, "gain": 8}
    real = world(swinging, 2, noise=dw.Coloured([0, 1e-4], KERNEL), obs_noise=dw.Independent(1e-4))
    times = np.cumsum(np.random.default_rng(0).uniform(0.2, 0.6, 80))
    goals = np.where(times < 20, 1.0, -0.2)
    run = dw.act(dw.Agent(model, **options), real, 0, times, prior=0, goals={"v": goals}, paths=paths, seed=1)
    robot = dw.OnlineAgent(dw.Agent(model, **options, reflex=[[0], [0], [0], [1]]), prior=0, t0=times[0])
    for k, t in enumerate(times):
        assert robot.update(t, run.y[-1, k], {"v": goals[k]})["a"] == pytest.approx(run.actions["a"][-1, k], abs=1e-9)
        assert robot.mean == pytest.approx(run.mean[-1, k], abs=1e-9)
        assert robot.free_energy == pytest.approx(run.free_energy[-1, k], rel=1e-7)
    assert (run.actions["a"].min(), run.actions["a"].max()) == (-0.02, 0.22)


def test_a_saturated_action_does_not_wind_up():
    times = np.arange(0, 120, 0.5)
    agent = dw.Agent(THERMOSTAT, actions={"a": (0, 0.7)}, gain=4)
    x = dw.act(agent, ROOM, 0, times, prior=0, goals={"v": dw.Signal([0, 80], [5.0, 0.0])}).x[0, :, 0]
    assert x[159] == pytest.approx(4 * (0.7 - 0.5), abs=1e-4)
    assert np.abs(x[190:]).max() < 0.02


def test_a_sweep_is_separate_calls():
    agent, times = dw.Agent(THERMOSTAT, actions=FREE, gain=4), np.arange(60)
    real = world(warming, noise=dw.White(1e-3), obs_noise=dw.Coloured(1e-4, KERNEL))
    run = dw.act(agent, real, dw.Gaussian(0, 0.1), times, prior=0, paths=2100, sweep={"load": [0, 0.5]}, seed=3)
    alone = dw.act(
        agent, real, dw.Gaussian(0, 0.1), times, prior=0, paths=2100, params={"load": 0.5}, seed=3, threads=1
    )
    assert np.array_equal(run.x[1], alone.x)
    assert run.actions["a"][..., -1].mean(axis=1) == pytest.approx([0.25, 0.75], abs=0.01)
    assert (run.y - run.x).std() == pytest.approx(0.01, rel=0.02)
    assert run.to_xarray()["action_a"].dims == ("load", "path", "time")


def test_without_gain_the_world_runs_free():
    real = world(warming, noise=dw.White(0.5), events=[dw.Event(at=[3.5], reset=lambda x: x + 1)])
    t = np.arange(8.0)
    x = dw.act(dw.Agent(THERMOSTAT, actions=FREE, gain=0), real, 0, t, prior=0, paths=20_000, seed=0).x[..., 0]
    assert x.mean(axis=0) == pytest.approx(2 * np.expm1(-t / 4) + (t > 3.5) * np.exp((3.5 - t) / 4), abs=0.03)
    assert x.var(axis=0) == pytest.approx(-np.expm1(-t / 2), abs=0.05)


def test_several_actions_with_inputs_and_a_reflex_that_changes():
    real = dw.Model(
        lambda x, push, wind: (1 + x**2 / 4) * push[::-1] - x + wind,
        dim=2,
        inputs=["wind", "push"],
        observe=lambda x: x,
    )
    model = dw.Model(
        lambda x, v, offset: v + offset - x,
        dim=2,
        inputs=["offset"],
        causes={"v": dw.Coloured(0.01, KERNEL, mean=[1.0, -2.0])},
        noise=dw.Coloured(0.1, KERNEL),
        obs_noise=dw.Coloured(0.25, KERNEL),
    )
    agent, times = dw.Agent(model, actions={"push": (-3, [3, 3])}, gain=2), np.arange(0, 60, 0.2)
    run = dw.act(agent, real, 0, times, prior=0, inputs={"wind": 0.5 + 0 * times, "offset": 1 + 0 * times})
    assert run.x[0, -1] == pytest.approx([2, -1], abs=1e-3)
    assert run.actions["push"][0, -1] == pytest.approx([-1.5 / 1.25, 1.5 / 2], abs=1e-3)


def test_an_angle_is_steered_the_short_way_round():
    model = mind(lambda x, v: (v - x) / 2, 1, (4, 4, 16), obs_period=2 * np.pi)
    real = world(lambda x, a: a + 0 * x, observe=lambda x: x % (2 * np.pi))
    run = dw.act(dw.Agent(model, actions=FREE, gain=4), real, -0.5, np.arange(0, 50, 0.5), prior=-0.5)
    assert run.x[0, -1, 0] == pytest.approx(1, abs=1e-3)


def test_a_device_with_dropouts_and_dates():
    agent = pickle.loads(pickle.dumps(dw.Agent(THERMOSTAT, actions=FREE, gain=4, reflex=[[0], [1]])))
    start, x, heat = pd.Timestamp("2020-01-01"), 0.0, 0.0
    robot = dw.OnlineAgent(agent, prior=0, t0=start, time_unit="1min")
    for k in range(300):
        before, heat = heat, robot.update(start + k * pd.Timedelta("15s"), None if k % 5 > 2 else x)["a"]
        assert k % 5 <= 2 or heat == before
        x += (4 * (heat - 0.5) - x) * -np.expm1(-1 / 16)
    assert x == pytest.approx(1, abs=1e-3)


def test_free_energy_is_the_surprise_of_the_errors():
    agent = dw.Agent(THERMOSTAT, actions=FREE, gain=4, order=1)
    settled = dw.act(agent, ROOM, 0, np.arange(100), prior=0).free_energy[0, -1]
    variances = np.array([1 / 4, 2 / 4, 1 / 4, 1 / 16, 2 / 16])  # a rate's is twice its noise's
    assert settled == pytest.approx(np.log(2 * np.pi * variances).sum() / 2, abs=1e-6)


def test_bad_input_leaves_the_agent_as_it_was():
    agent = dw.Agent(THERMOSTAT, actions=FREE, gain=4, reflex=[[0], [1]])
    robot, twin = (dw.OnlineAgent(agent, prior=0, t0=0) for _ in range(2))
    assert robot.update(1, 0.1) == twin.update(1, 0.1)
    for t, y, goals in [
        (0, 0.0, None),
        (2, [0, 0], None),
        (2, np.inf, {"v": 3}),
        (2, 0.0, {"w": 1}),
        (2, 0, {"v": np.nan}),
    ]:
        with pytest.raises(ValueError):
            robot.update(t, y, goals)
    assert robot.update(2, 0.2) == twin.update(2, 0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dw.Agent(ROOM, actions=FREE, gain=1), "noise to be Coloured"),
        (lambda: dw.Agent(THERMOSTAT, actions={"a": (1, 0)}, gain=1), "lower < upper"),
        (lambda: dw.Agent(THERMOSTAT, actions=FREE, gain=1, reflex=[1]), r"must be \(2, 1\)"),
        (lambda: dw.OnlineAgent(dw.Agent(THERMOSTAT, actions=FREE, gain=1), prior=0, t0=0), "Give Agent a reflex"),
        (lambda: acting(ARM), "The world has 2 outputs"),
        (lambda: acting(dw.Model(dim=1, observe=lambda x: x)), "not an input of the world"),
        (lambda: acting(world(swinging, 2, observe=lambda x: x[0])), "cannot feel it"),
        (lambda: acting(world(warming, noise=dw.White(1)), coupling="joint"), "without noise"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def acting(real, **options):
    return dw.act(dw.Agent(THERMOSTAT, actions=FREE, gain=1), real, 0, [0, 1], prior=0, **options)


def test_the_picture_shows_states_and_actions():
    run = dw.act(dw.Agent(PENDULUM, actions=FREE, gain=4), ARM, 0, np.arange(5), prior=0)
    *_, actions = axes = run.plot(ax=Figure().subplots(3))
    assert [panel.get_ylabel() for panel in axes] == ["x0", "x1", "a"]
    assert actions.lines[0].get_ydata() == pytest.approx(run.actions["a"][0])


@pytest.mark.parametrize(("metre", "second"), [(1e3, 1), (1e-3, 60), (30, 0.01)])
def test_the_agent_is_free_of_units(metre, second):
    def run(metre, second):
        kernel, speed = dw.kernels.Gaussian(0.5 * second), metre / second
        model = dw.Model(
            lambda x, v: (v - x) / second,
            dim=1,
            causes={"v": dw.Coloured(metre**2 / 16, kernel, mean=metre)},
            noise=dw.Coloured(speed**2 / 4, kernel),
            obs_noise=dw.Coloured(metre**2 / 4, kernel),
        )
        real, agent = world(lambda x, a: a - x / 2 / second), dw.Agent(model, actions=FREE, gain=4 / second**3)
        return dw.act(agent, real, 0, second * np.arange(0, 30, 0.25), prior=0).x[0, :, 0] / metre

    assert run(metre, second) == pytest.approx(run(1, 1), abs=1e-5)
    assert run(metre, second)[-1] == pytest.approx(1, abs=1e-3)
