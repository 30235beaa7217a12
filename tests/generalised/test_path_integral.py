import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg

import driftwell as dw
from driftwell.generalised import action, covariance, lagrangian, lagrangian_gradient, least_action, zigzag
from driftwell.kernels import FourierSeries, Gaussian

KERNEL, COV = Gaussian(0.5**0.5), np.array([[0.4, 0.1], [0.1, 0.2]])
A = np.array([[-1.0, -1.0], [1.0, -1.0]])
LINEAR = dw.Model(lambda x: A @ x, dim=2, noise=dw.Coloured(0.399, KERNEL))
TIMES = np.linspace(0, 6, 31)


def lotka_volterra(x):
    return [x[0] * (1 - x[1]), x[1] * (x[0] - 1)]


NONLINEAR = dw.Model(lotka_volterra, dim=2, noise=dw.Coloured(COV, KERNEL))


def noiseless(model, x0, times=TIMES):
    return integrate.solve_ivp(
        lambda t, x: model.drift(x, t), times[[0, -1]], x0, "DOP853", times, rtol=1e-11, atol=1e-12
    ).y.T


@pytest.mark.parametrize("flow", ["exact", "local"])
def test_the_lagrangian_is_the_energy_of_the_noise_behind_a_state(flow):
    noise = np.random.default_rng(0).normal(size=(6, 4, 2))
    paths, flat = zigzag(NONLINEAR, [1.5, 0.7], 4, noise=noise, flow=flow), noise.reshape(6, 8)
    expected = np.sum(flat * np.linalg.solve(np.kron(covariance(KERNEL, 4), COV), flat.T).T, axis=1) / 2
    assert_allclose(lagrangian(NONLINEAR, paths.coords.reshape(2, 3, 5, 2), flow=flow), expected.reshape(2, 3))
    assert_allclose(action(NONLINEAR, paths, flow=flow), expected)


@pytest.mark.parametrize("width", [1e-4, 1.0, 1e3])
def test_twice_the_lagrangian_of_drawn_paths_is_chi_squared_at_order_12(width):
    model = dw.Model(lambda x: -x / width, dim=1, noise=dw.Coloured(3.0, Gaussian(width)))
    values = 2 * lagrangian(model, zigzag(model, 0.0, 12, paths=20_000, seed=0).coords)
    assert (values.mean(), values.var()) == pytest.approx((12, 24), rel=0.04)


@pytest.mark.parametrize("flow", ["exact", "local"])
def test_the_gradient_is_that_of_the_lagrangian(flow):
    coords, nudges = np.random.default_rng(1).normal(size=(4, 2)), 1e-6 * np.eye(8).reshape(4, 2, 4, 2)
    above, below = (lagrangian(NONLINEAR, coords + sign * nudges, flow=flow) for sign in (1, -1))
    assert_allclose(lagrangian_gradient(NONLINEAR, coords, flow=flow), (above - below) / 2e-6, rtol=1e-6)


def test_the_action_of_a_function_is_zero_only_on_the_noiseless_path():
    assert action(LINEAR, lambda t: np.exp(-t) * np.array([np.cos(t), np.sin(t)]), 6, t0=0.3) < 1e-25
    # Standing still at (1, 0) takes the constant noise (1, -1).
    assert action(LINEAR, lambda s: [1.0, 0.0], 3) == pytest.approx(np.linalg.inv(covariance(KERNEL, 3))[0, 0] / 0.399)


@pytest.mark.parametrize("descend", ["derivatives", "all"])
def test_ozaki_steps_solve_the_linear_descent_exactly(descend):
    shift = np.kron(np.eye(5, k=1), np.eye(2))
    errors = shift[:-2] - np.kron(np.eye(4, 5), A)
    hessian = errors.T @ np.linalg.solve(0.399 * np.kron(covariance(KERNEL, 4), np.eye(2)), errors)
    hessian[: 2 * (descend == "derivatives")] = 0
    start = np.concatenate([np.linalg.matrix_power(A, k) @ [10, 10] for k in range(5)])
    found = least_action(LINEAR, [10, 10], TIMES, order=4, rate=30, descend=descend)
    assert_allclose(
        found.coords.reshape(-1, 10), [linalg.expm(t * (shift - 30 * hessian)) @ start for t in TIMES], atol=1e-9
    )
    assert_allclose(found.lagrangian, lagrangian(LINEAR, found.coords), atol=1e-20)
    assert found.steps == 30


@pytest.mark.parametrize(
    ("model", "x0"),
    [
        (LINEAR, [10, 10]),
        (NONLINEAR, [1.5, 1.5]),
        (dw.Model(lambda x, t: np.sin(t) ** 3 - x**3, dim=1, noise=dw.Coloured(1.0, KERNEL)), [0.0]),
    ],
)
def test_the_descent_tends_to_the_most_likely_path_like_one_over_the_rate(model, x0):
    truth = noiseless(model, x0)
    errors = [np.abs(least_action(model, x0, TIMES, order=3, rate=rate).x - truth).max() for rate in (1e3, 1e4, 1e5)]
    assert_allclose(np.diff(np.log10(errors)), -1, atol=0.15)
    assert errors[-1] < 1e-3 * np.abs(truth).max()


def test_the_printed_descent_tends_to_a_path_at_the_wrong_speed():
    # Projecting D x onto the set where L = 0 leaves 1 - 2^N / (2^(N+1) - 1) of the velocity, since A'A = 2 I.
    found = least_action(LINEAR, [10, 10], TIMES, order=4, rate=1e6, descend="all")
    assert_allclose(found.x, noiseless(LINEAR, [10, 10], TIMES * 15 / 31), atol=1e-4)


def test_a_rate_that_is_too_low_is_announced():
    with pytest.warns(dw.AccuracyWarning, match="Raise rate"):
        least_action(NONLINEAR, [1.5, 1.5], TIMES, order=4, rate=10)


def test_inputs_switch_on_their_own_clock():
    model = dw.Model(lambda x, u: u - x, dim=1, noise=dw.Coloured(1.0, KERNEL), inputs=["u"])
    found = least_action(model, 0.0, [0, 1, 2], order=2, rate=1e7, inputs={"u": dw.Signal([0, 0.5], [0, 1])})
    assert_allclose(found.x[:, 0], [0, 1 - np.exp(-0.5), 1 - np.exp(-1.5)], atol=1e-5)


def test_a_path_that_explodes_is_an_error():
    with pytest.raises(dw.NumericalError, match="diverged"):
        least_action(dw.Model(lambda x: x**2, dim=1, noise=dw.Coloured(1.0, KERNEL)), 1.0, [0, 2], order=1, rate=1e4)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (None, "no noise"),
        (dw.White(1.0), "white noise"),
        (dw.Coloured([1.0, 0.0], KERNEL), "singular"),
        (dw.Coloured(np.ones((2, 2)), KERNEL), "singular"),
        (dw.Coloured(1.0, FourierSeries([1.0])), "dependent"),
    ],
)
def test_mistakes_are_named(noise, message):
    with pytest.raises(ValueError, match=message):
        lagrangian(dw.Model(dim=2, noise=noise), np.ones((4, 2)))
