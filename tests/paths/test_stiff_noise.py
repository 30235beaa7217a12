"""Fast modes under white noise take implicit steps where those are right, and explicit ones elsewhere."""

import numpy as np
import pytest
from scipy import integrate, linalg, special

import driftwell as dw

PATHS = 10_000
TURN = np.array([[0.8, -0.6], [0.6, 0.8]])


@pytest.mark.parametrize(
    ("matrix", "noise"),
    [
        (np.array([[-1, 1], [0, -1e6]]), np.diag([1, 2e6])),
        (np.array([[-1, 1e3], [0, -1e6]]), np.diag([0, 2e6])),
        (TURN @ np.diag([-1, -1e6]) @ TURN.T, TURN @ np.diag([2, 2e6]) @ TURN.T),
    ],
    ids=["apart", "driven", "mixed"],
)
def test_a_linear_model_is_right_in_few_steps(matrix, noise):
    run = dw.simulate(dw.Model(lambda x: matrix @ x, dim=2, noise=dw.White(noise)), [3, 1], [0, 2], paths=PATHS, seed=0)
    flow, steady = linalg.expm(2 * matrix), linalg.solve_continuous_lyapunov(matrix, -noise)
    deviations = np.sqrt(np.diag(steady - flow @ steady @ flow.T))
    assert run.method == "implicit_ri6" and run.steps < 5000 and run.dt is None
    np.testing.assert_allclose((run.mean[1] - flow @ [3, 1]) / deviations, 0, atol=0.05)
    np.testing.assert_allclose(run.std[1], deviations, rtol=0.04)


def test_a_double_well_behind_a_fast_state():
    model = dw.Model(lambda x: [x[1] - x[0] ** 3, 1e6 * (x[0] - x[1])], dim=2, noise=dw.White([1, 2e6]))
    run = dw.simulate(model, [1, 0], [0, 10], paths=PATHS, seed=0)
    mass, square = (integrate.quad(lambda x, k=k: x**k * np.exp(x**2 - x**4 / 2), -5, 5)[0] for k in (0, 2))
    assert run.steps < 10_000
    np.testing.assert_allclose(np.mean(run.x[:, 1] ** 2, axis=0), square / mass + np.array([0, 1]), rtol=0.06)


def test_stiffness_that_comes_late():
    def rate(t):
        return 1 + 1e6 / (1 + np.exp(-30 * (t - 3)))

    noise = dw.White(diffusion=lambda t: [1, np.sqrt(2 * rate(t))])
    model = dw.Model(lambda x, t: [-x[0], -rate(t) * x[1]], dim=2, noise=noise)
    run = dw.simulate(model, dw.Gaussian(0, [0.5, 1]), [0, 2, 6], paths=2000, seed=0)
    assert run.steps < 200_000
    np.testing.assert_allclose(run.std**2, [[0.5, 1]] * 3, rtol=0.14)


@pytest.mark.parametrize("way", ["drift", "noise"])
def test_a_fast_state_that_enters_nonlinearly_keeps_its_short_memory(way):
    # The slow state sums y^2 - 1, whose intensity is 2 / rate; or its noise is y dW.
    rate = 1e3
    noise = dw.White(diffusion=lambda x: [x[1] if way == "noise" else 0, np.sqrt(2 * rate)])
    model = dw.Model(lambda x: [(x[1] ** 2 - 1) * (way == "drift") - x[0], -rate * x[1]], dim=2, noise=noise)
    run = dw.simulate(model, dw.Gaussian(0, [0, 1]), [0, 1], paths=2000, seed=0)
    deviation = np.sqrt((2 / rate if way == "drift" else 1) * (1 - np.exp(-2)) / 2)
    assert run.std[1, 0] == pytest.approx(deviation, rel=0.07) and abs(run.mean[1, 0]) < 0.1 * deviation


def test_the_implicit_step_is_not_taken_at_a_given_length():
    with pytest.raises(ValueError, match="only at steps that it chooses"):
        dw.simulate(dw.Model(dim=1, noise=dw.White(1.0)), 0, [0, 1], dt=0.1, method="implicit_ri6")


@pytest.mark.any_isa
def test_a_fast_rate_that_a_slow_state_sets():
    noise = dw.White(diffusion=lambda x: [0, np.sqrt(2e4 * x[0])])
    model = dw.Model(lambda x: [x[0], -1e4 * x[0] * x[1]], dim=2, noise=noise)
    run = dw.simulate(model, dw.Gaussian([1, 0], [1e-2, 1]), [0, 4], paths=2000, seed=0)
    assert run.std[1, 1] == pytest.approx(1, rel=0.07)


def test_a_fast_state_follows_a_curve_of_a_noisy_one():
    model = dw.Model(lambda x: [-x[0], 1e6 * (np.sin(3 * x[0]) - x[1])], dim=2, noise=dw.White([1, 2e4]))
    ends = dw.simulate(model, 0, [0, 5], paths=PATHS, seed=0).x[:, 1]
    assert np.std(ends[:, 1] - np.sin(3 * ends[:, 0])) == pytest.approx(0.1, rel=0.04)


@pytest.mark.parametrize(("level", "end"), [(3, 100), (3.5, 20)])
def test_a_stop_on_a_fast_state_comes_at_siegerts_time(level, end):
    model = dw.Model(lambda x: [-1e4 * x[0], -x[1]], dim=2, noise=dw.White([2e4, 2]))
    run = dw.simulate(model, 0, [0, end], paths=4000, seed=1, stop=lambda x: x[0] - level)
    exact = np.sqrt(np.pi) * integrate.quad(lambda u: special.erfcx(-u), 0, level / np.sqrt(2))[0] / 1e4
    assert run.stop_time.mean() == pytest.approx(exact, rel=0.06)
