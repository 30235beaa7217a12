"""Strong and weak orders, on shared Brownian paths."""

import numpy as np
import pytest
from scipy import linalg

import driftwell as dw
from driftwell._support.native import core

STEPS = 2.0 ** -np.arange(3, 7)
FINE = 1024


def brownian(paths, noises, steps=FINE):
    return np.random.default_rng(1).normal(scale=steps**-0.5, size=(paths, steps, noises))


def end(model, start, method, dt, increments):
    run = dw.simulate(model, start, [0, 1], paths=len(increments), dt=dt, method=method, increments=increments, seed=0)
    return run.x[:, -1]


def fitted_order(steps, errors):
    return np.polyfit(np.log(steps), np.log(np.abs(errors)), 1)[0]


def strong_order(model, start, method, increments, exact):
    return fitted_order(STEPS, [np.abs(end(model, start, method, dt, increments) - exact).mean() for dt in STEPS])


def geometric(calculus="ito", rate=0.2):
    return dw.Model(lambda x: rate * x, dim=1, noise=dw.White(diffusion=lambda x: 0.8 * x, calculus=calculus))


@pytest.mark.parametrize("calculus", ["ito", "stratonovich"])
@pytest.mark.parametrize(("method", "order"), [("euler", 0.5), ("milstein", 1), ("heun", 1), ("ri6", 1), ("srk", 1.5)])
def test_strong_order_on_geometric_brownian_motion(method, order, calculus):
    increments = brownian(1000, 1)
    exact = np.exp(0.2 - 0.32 * (calculus == "ito") + 0.8 * increments.sum(axis=1))
    assert strong_order(geometric(calculus), 1, method, increments, exact) == pytest.approx(order, abs=0.13)


@pytest.mark.parametrize(("method", "order"), [("euler", 0.5), ("milstein", 1), ("heun", 1), ("ri6", 1), ("srk", 1.5)])
def test_strong_order_with_nonlinear_diagonal_noise(method, order):
    scales = np.array([0.7, 0.4])
    noise = dw.White(diffusion=lambda x: scales * np.sqrt(1 + x**2))
    model = dw.Model(lambda x: scales**2 * x / 2 + 0.3 * np.sqrt(1 + x**2), dim=2, noise=noise)
    increments = brownian(1000, 2)
    exact = np.sinh(0.3 + scales * increments.sum(axis=1) + np.arcsinh(0.5))
    assert strong_order(model, 0.5, method, increments, exact) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(("method", "least"), [("euler", 1), ("milstein", 1), ("heun", 1), ("rk4", 1), ("srk", 1.5)])
def test_strong_order_with_additive_noise_that_changes_in_time(method, least):
    model = dw.Model(lambda x, t: np.sin(2 * x + t), dim=1, noise=dw.White(lambda t: (1 + t) ** 2))
    increments, x = brownian(300, 1, 4096), np.zeros((300, 1))
    for k, dw_k in enumerate(increments.transpose(1, 0, 2)):
        t, kick = k / 4096, (1 + (k + 0.5) / 4096) * dw_k
        x = x + kick + (np.sin(2 * x + t) + np.sin(2 * (x + kick + np.sin(2 * x + t) / 4096) + t + 1 / 4096)) / 8192
    assert least - 0.1 < strong_order(model, 0, method, increments, x) < least + 0.35


@pytest.mark.parametrize("method", ["milstein", "heun", "ri6"])
def test_commuting_noises_keep_order_one(method):
    mixing = np.array([[0.5, 0.3], [-0.2, 0.6]])
    model = dw.Model(dim=2, noise=dw.White(diffusion=lambda x: x[:, None] * mixing, calculus="stratonovich"))
    increments = brownian(1000, 2)
    exact = np.exp(increments.sum(axis=1) @ mixing.T)
    assert strong_order(model, 1, method, increments, exact) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("method", "order"), [("euler", 1), ("milstein", 1), ("heun", 1), ("rk4", 2), ("srk", 2), ("ri6", 2)]
)
def test_weak_order_on_geometric_brownian_motion(method, order):
    """Each step multiplies the state by an independent factor, whose moments Gauss-Hermite increments give exactly."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    first, second = (grid.ravel() for grid in np.meshgrid(nodes, nodes))
    weight = np.outer(weights, weights).ravel() / (2 * np.pi)
    parts, errors = 512, []
    tilt = parts - 1 - 2 * np.arange(parts)
    for dt in STEPS:
        increments = np.sqrt(dt) * (first[:, None] / parts + second[:, None] * tilt / np.sqrt(parts * tilt @ tilt))
        run = dw.simulate(
            geometric(rate=1.0), 1, [0, dt], paths=64, dt=dt, method=method, increments=increments[..., None], seed=0
        )
        errors.append((weight @ run.x[:, 1, 0] ** 2) ** (1 / dt) - np.exp(2.64))
    assert fitted_order(STEPS, errors) == pytest.approx(order, abs=0.17)


@pytest.mark.parametrize("method", ["milstein", "heun", "srk"])
def test_a_method_that_loses_its_order_says_so_and_still_solves_the_equation(method):
    noise = dw.White(diffusion=lambda x: [[1, 0], [x[0], x[0]]], calculus="stratonovich")
    with pytest.warns(dw.AccuracyWarning, match="strong order 1/2"):
        run = dw.simulate(dw.Model(dim=2, noise=noise), 0, [0, 1], paths=40_000, dt=0.01, method=method, seed=0)
    np.testing.assert_allclose(run.mean[1], [0, 0.5], atol=0.02)
    np.testing.assert_allclose(run.cov[1], np.eye(2), atol=0.05)


def test_euler_on_given_increments_is_the_textbook_recursion():
    model = dw.Model(lambda x: -x, dim=2, noise=dw.White([0, 4]))
    increments, x = brownian(5, 2, 10), np.ones((5, 2))
    for step in increments.transpose(1, 0, 2):
        x = x - 0.1 * x + [0, 2] * step
    np.testing.assert_allclose(dw.simulate(model, 1, [0, 1], paths=5, increments=increments).x[:, 1], x, 1e-13)


@pytest.mark.parametrize("calculus", ["ito", "stratonovich"])
def test_rk4_has_strong_order_two_where_the_drift_commutes_with_the_noise(calculus):
    increments = brownian(1000, 1)
    exact = np.exp(0.2 - 0.32 * (calculus == "ito") + 0.8 * increments.sum(axis=1))
    assert strong_order(geometric(calculus), 1, "rk4", increments, exact) == pytest.approx(2, abs=0.13)


ORDERS = {"euler": 1, "milstein": 1, "srk": 2, "ri6": 2, "heun": 2, "rk4": 4, "dop853": 8, "rodas4": 4}


@pytest.mark.parametrize("method", core.fixed_step_methods + core.adaptive_methods)
def test_every_method_has_its_published_order_without_noise(method):
    model, options = (
        dw.Model(lambda x, t: x**2 * np.cos(t), dim=1),
        {"tol": 0.1} if method in core.adaptive_methods else {},
    )
    steps = np.array([1 / 2, 1 / 3, 1 / 4]) / (1 if ORDERS[method] > 4 else 16)
    ends = [dw.simulate(model, 0.5, [0, 1], dt=dt, method=method, **options).x[0, -1, 0] for dt in steps]
    assert fitted_order(steps, np.array(ends) - 1 / (2 - np.sin(1))) == pytest.approx(ORDERS[method], rel=0.08)


def test_ri6_has_weak_order_two_under_noises_that_do_not_commute():
    """The model is linear, so one step's second moments from three starts give those of all steps."""
    a, b, c = np.array([[[-0.5, 1], [0, 0.3]], [[0.2, 0.7], [0, -0.3]], [[0, 0], [0.8, 0.1]]])
    model = dw.Model(lambda x: a @ x, dim=2, noise=dw.White(diffusion=lambda x: np.stack([b @ x, c @ x], axis=1)))
    exact = linalg.expm(np.kron(a, np.eye(2)) + np.kron(np.eye(2), a) + np.kron(b, b) + np.kron(c, c))
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    normals, weight = np.stack(np.meshgrid(nodes, nodes), -1).reshape(9, 1, 2), np.outer(weights, weights).ravel()
    repeats, errors = 200, []
    for dt in STEPS:
        options = {"paths": 9 * repeats, "dt": dt, "method": "ri6", "seed": 0}
        increments = np.sqrt(dt) * normals.repeat(repeats, axis=0)
        ends = [dw.simulate(model, start, [0, dt], increments=increments, **options).x[:, 1] for start in np.eye(2)]
        maps, moments = np.stack(ends, -1).reshape(9, repeats, 2, 2), 0
        for share, some in zip(weight / weight.sum(), maps):
            signs = np.unique(some.round(13), axis=0)  # the two values of the stand-in for the Levy area
            moments += share * np.mean([np.kron(one, one) for one in signs], axis=0)
        errors.append(np.abs(np.linalg.matrix_power(moments, round(1 / dt)) - exact).max())
    assert fitted_order(STEPS, errors) == pytest.approx(2, abs=0.2)


def test_the_implicit_step_has_order_two_in_the_drift():
    model = dw.Model(lambda x, t: x**2 * np.cos(t), dim=1, noise=dw.White(1e-24))
    runs = [dw.simulate(model, 0.5, [0, 1], method="implicit_ri6", tol=tol, seed=0) for tol in (1, 0.1, 0.01)]
    errors = [run.x[0, -1, 0] - 1 / (2 - np.sin(1)) for run in runs]
    assert fitted_order([1 / run.steps for run in runs], errors) == pytest.approx(2, abs=0.2)
