"""Adaptive steps on models with no noise, where closed forms are at hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg

import driftwell as dw


def solve(drift, x0, times, **options):
    return dw.simulate(dw.Model(drift, dim=np.size(x0)), x0, times, **options)


def kepler(x):
    return [x[2], x[3], *(-x[:2] / (x[0] ** 2 + x[1] ** 2) ** 1.5)]


def oscillator(x):
    return [x[1], -x[0]]


@pytest.mark.parametrize("tol", [1e-5, 1e-8, 1e-12])
def test_an_eccentric_orbit_closes_to_the_tolerance(tol):
    start = [0.4, 0, 0, 2]
    run = solve(kepler, start, [0, 2 * np.pi], tol=tol)
    assert run.method == "dop853"
    assert tol / 100 < np.abs(run.x[0, 1] - start).max() < 300 * tol


def test_the_steps_have_order_eight():
    errors = [
        abs(solve(lambda x, t: x * np.cos(t), 1.0, [0, 6], dt=dt, tol=0.1).x[0, 1, 0] - np.exp(np.sin(6)))
        for dt in (0.6, 0.3)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(8, abs=0.7)


@pytest.mark.parametrize(
    ("drift", "x0", "end", "expected"),
    [
        (lambda x, t: (t - 20) * x, 1.0, 40, 1.0),  # falls to exp(-200) and recovers
        (lambda x: x * (1 - x), 1e-40, 40 * np.log(10), 0.5),
        (lambda x, t: t**11, 0.0, 2, 2**12 / 12),
        (lambda x, t: np.maximum(t - 0.7, 0), 0.0, 2, 1.3**2 / 2),
        (lambda x, t: 1.0 * (t > 0.7), 0.0, 2, 1.3),
        (lambda x: 1 + 2 * (x > 0), -1.0, 2, 3.0),
        (lambda x, t: np.exp(-(((t - 61) / 0.2) ** 2)), 1.0, 100, 1 + 0.2 * np.sqrt(np.pi)),
        (lambda x, t: -1e4 * (x - np.cos(t)), 0.0, 3, (1e8 * np.cos(3) + 1e4 * np.sin(3)) / (1e8 + 1)),
        (lambda x: -x, 1e-200, 1, 1e-200 / np.e),
        (lambda x: -x, 1e200, 1, 1e200 / np.e),
    ],
)
def test_awkward_equations_reach_their_closed_forms(drift, x0, end, expected):
    assert_allclose(solve(drift, x0, [0, end]).x[0, 1, 0], expected, rtol=3e-6)


def test_rest_and_rounding_noise_do_not_stall_the_steps():
    settled = solve(lambda x: [x[1], 0.3 - 3 * np.sin(x[0]) - x[1]], [1, 0], np.linspace(0, 1e4, 50)).x[0, -1]
    assert_allclose(settled, [np.arcsin(0.1), 0], atol=1e-8)
    noisy = solve(lambda x: [x[1], -x[0], np.sin(x[0]) ** 2 + np.cos(x[0]) ** 2 - 1], [1, 0, 0], [0, 100]).x[0, -1]
    assert_allclose(noisy, [np.cos(100), -np.sin(100), 0], atol=1e-6)


def test_heat_spreads_from_one_site_into_exact_zeros():
    matrix = np.eye(120, k=1) + np.eye(120, k=-1) - 2 * np.eye(120)
    assert_allclose(solve(lambda x: matrix @ x, np.eye(120)[0], [0, 5]).x[0, 1], linalg.expm(5 * matrix)[0], atol=1e-9)


def test_paths_do_not_depend_on_units():
    size, time, times = np.array([1e-9, 1e7]), 1e-5, np.linspace(0, 10, 4)

    def pendulum(x):
        return np.array([x[1], -np.sin(x[0])])

    scaled = solve(lambda x: size * pendulum(x / size) / time, size * [3, 0], times * time, tol=1e-4).x / size
    assert_allclose(scaled, solve(pendulum, [3, 0], times, tol=1e-4).x, atol=1e-9)


def test_a_path_that_explodes_fails_at_its_time_and_spoils_no_other():
    with pytest.warns(dw.AccuracyWarning, match=r"1 of 2 paths failed, the first by t = 0\.5\."):
        run = dw.simulate(dw.Model(lambda x: x**2, dim=1), dw.Samples([-1, 2]), [0, 0.4, 1], paths=2)
    assert_allclose(run.x[:, :, 0], [[-1, -1 / 1.4, -0.5], [2, 10, np.nan]], rtol=1e-7)
    assert run.failed.tolist() == [False, True] and run.mean[-1, 0] == pytest.approx(-0.5)


@pytest.mark.parametrize("drift", [lambda x: -1 / x, lambda x: np.log(x - 2), lambda x, t: 1 / (1 - t), np.exp])
def test_a_singularity_is_an_error(drift):
    with pytest.raises(dw.NumericalError, match="At t = "):
        solve(drift, 1.0, [0, 2.3])


@pytest.mark.parametrize(
    ("drift", "x0", "times", "expected"),
    [
        (lambda x: 0.3 - np.sign(x), 1.0, [0, 1, 100], [0.3, 0]),
        (lambda x: np.where(x > 20, -1.0, 2.0), 18.0, [0, 0.5, 100], [19, 20]),
        (lambda x, t: t / 10 - (x > 0) + (x < 0), 0.0, [0, 9, 14], [0, 0.8]),  # breaks free at t = 10
        (lambda x, t: -2 * np.sign(x - np.sin(t)), 0.0, [0, 1, 5], np.sin([1, 5])),
        # Coulomb friction takes 0.4 off each swing, until the spring is too weak.
        (lambda x: [x[1], -x[0] - 0.2 * np.sign(x[1])], [2.1, 0], [0, 2 * np.pi, 40], [1.3, -0.1]),
        # On the surface the two sides are mixed 1 to 3, which sets the speed along it.
        (lambda x: [np.where(x[1] > 0, 5.0, 1.0), np.where(x[1] > 0, -3.0, 1.0)], [0, 3], [0, 1, 11], [5, 25]),
        (lambda x: 0.1 - np.sign(x), [3.0, 1.0, -2.0], [0, 2, 50], [1.2, 0]),
    ],
)
def test_a_path_slides_along_a_jump(drift, x0, times, expected):
    assert_allclose(solve(drift, x0, times).x[0, 1:, 0], expected, atol=1e-5)


def test_a_path_that_can_only_crawl_is_an_error():
    with pytest.raises(dw.NumericalError, match="very stiff"):
        solve(lambda x, t: -1e9 * (x - np.cos(t)), 1.0, [0, 100], method="dop853")
    with pytest.raises(dw.NumericalError, match="chatters"):
        solve(lambda x: -0.5 - np.floor(x), 1.0, [0, 100])
    assert abs(solve(lambda x: -0.5 - np.floor(x), 1.0, [0, 100], method="rk4", dt=1e-3).x[0, 1, 0]) < 2e-3


def test_a_path_rests_on_a_bound_and_leaves_it_on_time():
    model = dw.Model(lambda x, t: t - 2, dim=1, bounds=(0, None))
    assert_allclose(dw.simulate(model, 1.0, [0, 0.3, 1.5, 5]).x[0, :, 0], [1, 0.445, 0, 4.5], atol=1e-6)


def test_inputs_switch_between_saved_times():
    model = dw.Model(lambda x, u: u - x, dim=1, inputs=["u"])
    run = dw.simulate(model, 0.0, [0, 1, 1, 2], inputs={"u": dw.Signal([0, 0.5, 1.5], [0, 1, 0])})
    assert_allclose(run.x[0, :, 0], [0, 1 - np.exp(-0.5), 1 - np.exp(-0.5), (1 - np.exp(-1)) * np.exp(-0.5)], rtol=1e-8)


def test_each_lane_takes_its_own_steps():
    model = dw.Model(lambda x, mu=1.0: [x[1], mu * (1 - x[0] ** 2) * x[1] - x[0]], dim=2)
    values = [0.1, 1.0, 5.0, 30.0, 2.0]
    swept = dw.simulate(model, [2, 0], [0, 3, 20], sweep={"mu": values}).x
    for mu, found in zip(values, swept):
        assert_array_equal(found, dw.simulate(model, [2, 0], [0, 3, 20], sweep={"mu": [mu]}).x[0])
        exact = integrate.solve_ivp(
            lambda t, x, mu=mu: [x[1], mu * (1 - x[0] ** 2) * x[1] - x[0]],
            (0, 20),
            [2, 0],
            "DOP853",
            rtol=1e-12,
            atol=1e-12,
        )
        assert_allclose(found[0, -1], exact.y[:, -1], atol=1e-6)


def test_hidden_code_is_solved_too():
    assert solve(dw.callback(lambda x: -x if x[0] > 0 else x), 1.0, [0, 1], paths=5).x[4, 1, 0] == pytest.approx(
        1 / np.e
    )


@pytest.mark.parametrize(
    ("stop", "time"),
    [
        (lambda x: x[0] - 0.5, np.pi / 6),
        (lambda x: x[0] - 0.99999, np.arcsin(0.99999)),  # grazes, well within one step
        (lambda x: x[0] + 0.5, 11 * np.pi / 6),  # starts above, so it must first go below
        (lambda x: x[0] + 0.9999, 2 * np.pi - np.arcsin(0.9999)),
        (lambda x: x[0] - 1.00001, np.inf),
        (lambda x: x[0], 0.0),
        (lambda x, t: t - 2.5, 2.5),
        (lambda x: np.where(x[1] < 0, 1.0, -1.0), np.pi / 2),
    ],
)
def test_a_stop_is_found_to_the_tolerance(stop, time):
    run = solve(oscillator, [0, 1], [0, 20], stop=stop, paths=3, tol=1e-10)
    assert_allclose(run.stop_time, time, atol=1e-7)
    assert_allclose(run.x[2, 1], [np.sin(min(time, 20)), np.cos(min(time, 20))], atol=1e-7)


def test_a_stop_is_seen_inside_one_long_step_and_at_a_switch_of_the_inputs():
    assert solve(lambda x: 1.0, 0.0, [0, 100], stop=lambda x: 0.01 - abs(x[0] - 5)).stop_time[0] == pytest.approx(4.99)
    model = dw.Model(lambda x, u: u, dim=1, inputs=["u"])
    run = dw.simulate(model, 0.0, [0, 3], inputs={"u": dw.Signal([0, 1.2], [0, 1])}, stop=lambda x, u: x[0] + u - 0.5)
    assert run.stop_time[0] == 1.2
