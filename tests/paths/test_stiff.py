"""Stiff paths with no white noise, against SciPy's Radau and closed forms."""

import numpy as np
import pytest
from scipy import fft, integrate

import driftwell as dw


def robertson(x, k=0.04):
    slow, fast = 1e4 * x[1] * x[2] - k * x[0], 3e7 * x[1] ** 2
    return [slow, -slow - fast, fast]


def hires(y):
    bound = 280 * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


def oregonator(y):
    return [
        77.27 * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / 77.27,
        0.161 * (y[0] - y[2]),
    ]


def van_der_pol(x, mu=1000.0):
    return [x[1], mu * (1 - x[0] ** 2) * x[1] - x[0]]


@pytest.mark.parametrize(
    ("drift", "start", "end"),
    [
        (robertson, [1, 0, 0], 1e11),
        (hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122),
        (oregonator, [1, 2, 3], 360),
        (van_der_pol, [2, 0], 2000),
    ],
)
def test_the_standard_stiff_problems_match_radau(drift, start, end):
    run = dw.simulate(dw.Model(drift, dim=len(start)), start, [0, end])
    exact = integrate.solve_ivp(lambda t, x: drift(x), (0, end), start, "Radau", rtol=1e-9, atol=1e-22).y[:, -1]
    np.testing.assert_allclose(run.x[0, 1], exact, rtol=1e-6)
    assert run.method == "rodas4" and run.steps < 10_000


def test_stiffness_that_comes_late_and_mixes_the_states_is_found():
    def drift(x, t):
        gap = 1e8 * (t > 5) * (x[0] - x[1])
        return [np.cos(t) - gap, gap]

    run = dw.simulate(dw.Model(drift, dim=2), [0, 3], [0, 4, 20])
    np.testing.assert_allclose(run.x[0, 1:], [[np.sin(4), 3], [(3 + np.sin(20)) / 2] * 2], rtol=1e-6)
    assert run.steps < 3000


def test_a_stiff_path_is_the_same_whichever_run_beside_it():
    model, values = dw.Model(van_der_pol, dim=2), [0.5, 1000.0, 30.0, 300.0, 2.0]
    swept = dw.simulate(model, [2, 0], [0, 100, 500], sweep={"mu": values}, tol=1e-6).x
    for mu, found in zip(values, swept):
        np.testing.assert_array_equal(
            found, dw.simulate(model, [2, 0], [0, 100, 500], sweep={"mu": [mu]}, tol=1e-6).x[0]
        )


def test_a_long_sparse_chain_stays_sparse():
    def heat(x):
        return 1e6 * np.diff(np.concatenate([x[:1], x, x[-1:]]), 2)

    start = 2 + np.sin(np.arange(3000) / 100)
    rates = 4e6 * np.sin(np.pi * np.arange(3000) / 6000) ** 2
    run = dw.simulate(dw.Model(heat, dim=3000), start, [0, 0.05], tol=1e-6)
    np.testing.assert_allclose(run.x[0, 1], fft.idct(fft.dct(start) * np.exp(-0.05 * rates)), rtol=1e-6)
    assert run.steps < 500


def test_a_stiff_state_follows_smooth_noise_and_meets_a_stop():
    cause = dw.Coloured(1.0, dw.kernels.Gaussian(1.0))
    model = dw.Model(lambda x, t, v: [1e7 * (v - x[0]), 1e7 * (np.sin(t) - x[1])], dim=2, causes={"v": cause})
    run = dw.simulate(model, 0, [0, 0.5, 9], paths=5, seed=0, stop=lambda x: -0.5 - x[1])
    np.testing.assert_allclose(run.x[:, 1, 0], run.causes["v"][:, 1], atol=1e-5)
    np.testing.assert_allclose(run.stop_time, 7 * np.pi / 6, rtol=1e-6)


def test_a_mild_model_stays_explicit():
    assert dw.simulate(dw.Model(van_der_pol, dim=2), [2, 0], [0, 500], params={"mu": 1.0}).method == "dop853"
