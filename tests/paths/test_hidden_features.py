"""Steps do not pass over pulses, bumps and switches, however narrow, and smooth models pay little for that."""

import pickle

import numpy as np
import pytest
from scipy import special

import driftwell as dw

SHAPES = {  # of unit width, with their integrals
    "Gaussian": (lambda z: np.exp(-(z**2)), np.sqrt(np.pi)),
    "sech": (lambda z: 1 / np.cosh(z), np.pi),
    "tanh pair": (lambda z: np.tanh(z + 1) - np.tanh(z - 1), 4),
    "logistic pair": (lambda z: special.expit(z + 2) * special.expit(2 - z), 4 / (1 - np.exp(-4))),
    "erf pair": (lambda z: special.erf(z + 1) - special.erf(z - 1), 4),
    "rational": (lambda z: 1 / (1 + z**2) ** 2, np.pi / 2),
    "high power": (lambda z: (1 + z**2) ** -20.25, np.sqrt(np.pi) * special.gamma(19.75) / special.gamma(20.25)),
    "box": (lambda z: 1.0 * (abs(z) < 1), 2),
    "signs": (lambda z: np.sign(z + 1) - np.sign(z - 1), 4),
    "floor": (lambda z: np.floor(1.5 / (1 + z**2)), np.sqrt(2)),
    "tent": (lambda z: np.maximum(1 - abs(z), 0), 1),
    "table": (lambda z: np.interp(z, [-1, 0, 2], [0, 1, 0]), 1.5),
}


@pytest.mark.parametrize("clock", ["time", "a state"])
@pytest.mark.parametrize("name", SHAPES)
def test_a_narrow_feature_at_a_random_place_is_integrated(name, clock):
    (shape, area), rng = SHAPES[name], np.random.default_rng(len(name))

    def drift(x, t, centre=0.5, width=0.1):
        return [1, shape(((t if clock == "time" else x[0]) - centre) / width) / width]

    model = dw.Model(drift, dim=2)
    for power in (3, 4.5, 6, 7.5, 9):
        span = 10 ** rng.uniform(-2, 4)
        params = {"centre": span * rng.uniform(0.1, 0.9), "width": span * 10.0**-power}
        for start in (0, 1):
            run = dw.simulate(model, [0, start], [0, span], params=params)
            assert run.x[0, 1, 1] - start == pytest.approx(area, rel=1e-6 + 1e-13 * 10**power), params


def hodgkin_huxley(x):
    v, m, h, n = x
    opening = [
        0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)),
        0.07 * np.exp(-(v + 65) / 20),
        0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)),
    ]
    closing = [4 * np.exp(-(v + 65) / 18), 1 / (1 + np.exp(-(v + 35) / 10)), 0.125 * np.exp(-(v + 65) / 80)]
    current = 10 - 120 * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4)
    return [current, *(a * (1 - g) - b * g for a, b, g in zip(opening, closing, (m, h, n)))]


def kuramoto(x, coupling):
    return np.linspace(4, 6, 8) + coupling / 8 * np.sin(x - x[:, None]).sum(axis=1)


WEIGHTS = np.random.default_rng(0).normal(size=(12, 12))
SMOOTH = {
    "Hodgkin-Huxley": (hodgkin_huxley, [-65, 0.05, 0.6, 0.32], 50),
    "Kuramoto, drifting": (lambda x: kuramoto(x, 0.5), np.arange(8.0), 50),
    "Kuramoto, locked": (lambda x: kuramoto(x, 4), np.arange(8.0) / 4, 50),
    "Hill": (lambda x: 10 / (1 + np.roll(x, 1) ** 4) - x, [1, 2, 3], 50),
    "steep Hill": (lambda x: 3 / (1 + np.roll(x, 1) ** 12.5) - x, [1, 2, 3], 20),
    "Kepler": (lambda x: [x[2], x[3], *(-x[:2] / (x[0] ** 2 + x[1] ** 2) ** 1.5)], [0.01, 0, 0, np.sqrt(199)], 30),
    "pendulum": (lambda x, t: [x[1], np.cos(0.7 * t) - np.sin(x[0]) - 0.3 * x[1]], [1, 0], 100),
    "network": (lambda x: WEIGHTS @ np.tanh(x) - x, np.arange(12.0), 30),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_model_takes_few_more_steps_than_one_that_cannot_be_enclosed(name):
    drift, start, end = SMOOTH[name]
    watched, plain = (
        dw.simulate(dw.Model(f, dim=len(start)), start, [0, end], dt=end, method="dop853")
        for f in (drift, dw.callback(drift))
    )
    assert watched.steps <= 1.1 * plain.steps


def test_a_bump_halts_the_motion():
    model = dw.Model(lambda x: 1 - 1.5 * np.exp(-((x - 5e4) ** 2)), dim=1)
    assert dw.simulate(model, 0, [0, 1e5]).x[0, 1, 0] == pytest.approx(5e4 - np.log(1.5) ** 0.5, abs=1e-3)


@pytest.mark.parametrize("width", [1e-3, 1e-9])
def test_a_narrow_stop_is_met(width):
    run = dw.simulate(
        dw.Model(lambda x: 1, dim=1), 0, [0, 1], stop=lambda x: np.exp(-(((x[0] - 0.37) / width) ** 2)) - 0.5
    )
    assert run.stop_time[0] == pytest.approx(0.37 - width * np.log(2) ** 0.5, abs=0.02 * width)


def test_a_stop_may_be_undefined_just_past_its_zero():
    run = dw.simulate(dw.Model(lambda x: -1, dim=1), 2, [0, 10], stop=lambda x: 0.1 - np.sqrt(x[0]))
    assert run.stop_time[0] == pytest.approx(1.99, abs=1e-6)


def test_a_lone_pulse_reaches_densities_and_fitnesses():
    def pulse(t):
        return np.exp(-(((t - 0.617) / 1e-7) ** 2)) / (1e-7 * np.sqrt(np.pi))

    grid, start = dw.Grid(-8, 8, 200), dw.Gaussian(0, 1)
    assert dw.evolve(dw.Model(pulse, dim=1, noise=dw.White(0.1)), start, [0, 1], grid).mean[1, 0] == pytest.approx(
        1, abs=1e-4
    )
    selected = dw.evolve(dw.Model(dim=1), start, [0, 1], grid, fitness=lambda x, t: x[0] * pulse(t))
    assert selected.mean[1, 0] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("spacing", ["even", "uneven"])
def test_a_long_table_is_one_look_up(spacing):
    rng = np.random.default_rng(0)
    knots = np.linspace(-3, 3, 5000) if spacing == "even" else np.sort(rng.normal(size=5000).round(3))
    values, points = np.sin(knots) + rng.normal(size=5000) / 100, np.r_[rng.normal(size=500) * 2, knots[::50], np.nan]
    for options in ({}, {"left": 7, "right": -7}):
        model = dw.Model(lambda x, fp=values, options=options: np.interp(x, knots, fp, **options), dim=1)
        found = pickle.loads(pickle.dumps(model)).with_params(fp=2 * values).drift(points[:, None])[:, 0]
        np.testing.assert_allclose(found, np.interp(points, knots, 2 * values, **options), rtol=1e-12)
        assert model.equations({}).functions["drift"].size < 20
    slope = (np.interp(0.1234 + 1e-7, knots, values) - np.interp(0.1234, knots, values)) / 1e-7
    assert model.jacobian([0.1234])[0, 0] == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("width", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    "friction",
    [
        lambda x, t: -np.sign(x) + 0.3 * np.sin(t),
        lambda x, t: np.where(x > np.sin(t), -2.0, 3.0),
        lambda x, t: -np.sign(x) * (1 + abs(x)) + 1.2 * np.sin(t),
    ],
    ids=["at rest", "on a moving surface", "stick and slip"],
)
def test_a_path_that_slides_still_finds_a_narrow_box(friction, width):
    def drift(x, t):
        return [friction(x[0], t), 1, (abs(x[1] - 6.4) < width) / width]

    ends = dw.simulate(dw.Model(drift, dim=3), [1, 0, 0], [0, 10], paths=3).x[:, 1]
    alone = dw.simulate(dw.Model(lambda x, t: friction(x, t), dim=1), 1, [0, 10], method="euler", dt=1e-5).x[0, 1, 0]
    np.testing.assert_allclose(ends, [[alone, 10, 2]] * 3, atol=1e-4)
