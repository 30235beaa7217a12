"""With no dt, steps do not pass over what the model does by the clock."""

import numpy as np
import pytest
from scipy import special

import driftwell as dw

NOISES = [
    None,
    dw.White(1e-12),
    dw.Coloured(1e-12, dw.kernels.Gaussian(5)),
    dw.Coloured(1e-12, dw.kernels.Matern(1.5, 5)),
]
FORCINGS = {
    "dose": (lambda t: np.where((t > 33) & (t < 33.0001), 1e4, 0), 1),
    "centred dose": (lambda t: 1e4 * (abs(t - 700.1) < 5e-5), 1),
    "daily dose": (lambda t: 1e3 * (t % 24 < 1e-3), 43),
    "from the start": (lambda t: 1.0 * (t > 0), 1024),
    "table": (lambda t: np.interp(t, [500, 500.01, 500.02], [0, 100, 0]), 1),
    "bell": (lambda t: np.exp(-(((t - 333) / 0.1) ** 2)), 0.1 * np.sqrt(np.pi)),
    "cycle": (lambda t: np.cos(2 * np.pi * t) ** 2, 512),
}


@pytest.mark.parametrize("noise", NOISES, ids=["none", "white", "smooth", "rough"])
@pytest.mark.parametrize("name", FORCINGS)
def test_a_forcing_is_integrated_in_full(name, noise):
    forcing, integral = FORCINGS[name]
    run = dw.simulate(dw.Model(lambda t: forcing(t), dim=1, noise=noise), 0, [0, 1024], seed=0)
    assert run.x[0, 1, 0] == pytest.approx(integral, abs=1e-3 if noise else 1e-6 * integral)


def test_a_pulse_in_the_noise_or_in_a_rate_is_seen():
    model = dw.Model(
        lambda x, t: [-x[0] * np.where(abs(t - 7) < 0.01, 50, 0), 0],
        dim=2,
        noise=dw.White(diffusion=lambda t: [0, 10 * (abs(t - 3) < 0.005)]),
    )
    run = dw.simulate(model, [1, 0], [0, 10], paths=4000, seed=0)
    assert run.mean[1, 0] == pytest.approx(np.exp(-1), rel=1e-3)
    assert run.std[1, 1] == pytest.approx(1, abs=0.04)


def test_each_swept_time_of_a_dose_is_seen_beside_an_input():
    model = dw.Model(lambda x, t, u, when=1.0: u * (abs(t - when) < 5e-4), dim=1, inputs=["u"])
    run = dw.simulate(model, 0, [0, 50, 100], sweep={"when": [3.3, 47.1, 80]}, inputs={"u": [1e3, 2e3, 0]})
    np.testing.assert_allclose(run.x[:, 0, -1, 0], [1, 1, 2], rtol=1e-6)


def test_a_state_that_returns_to_its_start_does_not_drive_the_step_to_zero():
    model = dw.Model(lambda x: [x[1], -x[0]], dim=2, noise=dw.White(0))
    run = dw.simulate(model, [1, 0], [0, 20 * np.pi])
    assert run.dt > 1e-4
    np.testing.assert_allclose(run.x[0, 1], [1, 0], atol=1e-3)


def test_the_step_does_not_depend_on_where_zero_is():
    model = dw.Model(lambda x, level=0.0: level - x, dim=1, noise=dw.White(2))
    steps = [dw.simulate(model, level + 100, [0, 1, 2], params={"level": level}).dt for level in (0, 1e9)]
    assert steps[1] == pytest.approx(steps[0], rel=0.05)


def test_a_state_that_keeps_time_does_not_carry_the_step_over_a_pulse():
    model = dw.Model(lambda x: [1, np.exp(-((x[0] - 37) ** 2))], dim=2)
    assert dw.simulate(model, 0, [0, 1000]).x[0, 1, 1] == pytest.approx(np.sqrt(np.pi))


@pytest.mark.parametrize("centre", [3.1, 37, 50.02, 99.9])
def test_a_small_target_stops_a_long_step(centre):
    run = dw.simulate(dw.Model(lambda x: 1, dim=1), 0, [0, 100], stop=lambda x: 1e-4 - abs(x[0] - centre))
    assert run.stop_time[0] == pytest.approx(centre - 1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("rate", "each"),
    [
        (lambda t: 1.0 * (np.sin(2 * np.pi * t) > 0.999), np.arccos(0.999) / np.pi),
        (lambda t: np.exp(3000 * (np.sin(2 * np.pi * t) - 1)), special.i0e(3000)),
    ],
)
def test_every_one_of_many_brief_pulses_is_seen(rate, each):
    assert dw.simulate(dw.Model(rate, dim=1), 0, [0, 1000]).x[0, 1, 0] == pytest.approx(1000 * each, rel=1e-3)
