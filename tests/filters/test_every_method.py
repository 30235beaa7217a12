"""Changing the method is the only change that a user makes."""

import numpy as np
import pytest

import driftwell as dw
from gaussian_reference import FULL_ROWS, OSCILLATOR, ROWS, TIMES

METHODS = {
    "kalman": (dw.Kalman(), 1e-9),
    "extended": (dw.Kalman(moments="linearised"), 1e-9),
    "mixture": (dw.Mixture(), 1e-9),
    "sqrt": (dw.EnsembleKalman(40_000, seed=0), 0.025),
    "stochastic": (dw.EnsembleKalman(40_000, update="stochastic", seed=0), 0.025),
    "particle": (dw.Particle(200_000, seed=0), 0.025),
}
every_method = pytest.mark.parametrize(("method", "tol"), METHODS.values(), ids=METHODS)
SMALL = [
    dw.Kalman(0.8, -0.3),
    dw.EnsembleKalman(9, update="stochastic", rotate=True, seed=1),
    dw.Particle(5000, seed=1),
]
EXACT = OSCILLATOR.solve(TIMES, ROWS)
UNIT = dw.Gaussian(0, 1)


def walk(dim=1, **options):
    return dw.Model(**{"dim": dim, "noise": dw.White(1.0), "obs_noise": dw.Independent(1.0)} | options)


@every_method
@pytest.mark.parametrize("smoothing", [False, True])
def test_irregular_times_and_missing_entries_give_the_exact_posterior(method, tol, smoothing):
    result = (dw.smooth if smoothing else dw.filter)(
        OSCILLATOR.model(), TIMES, ROWS, prior=OSCILLATOR.prior, method=method
    )
    mean, cov = EXACT[smoothing]
    np.testing.assert_allclose(result.mean, mean, atol=tol)
    np.testing.assert_allclose(result.cov, cov, atol=tol)
    np.testing.assert_allclose(result.std**2, np.einsum("kii->ki", cov), atol=tol)
    np.testing.assert_allclose(result.fitted, mean @ OSCILLATOR.H.T, atol=2 * tol)
    assert result.log_likelihood == pytest.approx(EXACT[2], abs=3 * tol)


@every_method
def test_innovations_and_forecasts_are_the_one_step_predictions(method, tol):
    linear = OSCILLATOR
    result = dw.filter(linear.model(), TIMES, ROWS, prior=linear.prior, method=method)
    mean, cov, _ = linear.move(EXACT[0][0][5], EXACT[0][1][5], TIMES[6] - TIMES[5])
    outputs = linear.H @ cov @ linear.H.T + linear.R
    np.testing.assert_allclose(result.innovations[6], ROWS[6] - linear.H @ mean, atol=tol)
    np.testing.assert_allclose(result.innovation_var[6], np.diag(outputs), atol=2 * tol)
    np.testing.assert_array_equal(np.isnan(result.innovations), np.isnan(ROWS))

    online = dw.OnlineFilter(linear.model(), prior=linear.prior, t0=0, method=method)
    for t, row in zip(TIMES[:6], ROWS):
        online.update(t, row)
    ahead = online.forecast([3, TIMES[6]])
    for found, expected in ((ahead.mean, mean), (ahead.cov, cov), (ahead.predicted_cov, outputs)):
        np.testing.assert_allclose(found[1], expected, atol=2 * tol)


@pytest.mark.parametrize(("r", "s"), [(1, 0), (1.5, -0.8), (0.3, -2), (2, 1.2), (1, 0.5)])
@pytest.mark.parametrize("update", [None, "sqrt", "stochastic", "deterministic"])
def test_the_family_follows_the_moment_equations(update, r, s):
    method = dw.EnsembleKalman(40_000, r, s, update, seed=0) if update else dw.Kalman(r, s)
    result = dw.filter(OSCILLATOR.model(), TIMES, FULL_ROWS, prior=OSCILLATOR.prior, method=method)
    for found, expected in zip((result.mean, result.cov), OSCILLATOR.family(TIMES, FULL_ROWS, r, s)):
        np.testing.assert_allclose(found, expected, atol=0.03 if update else 1e-8)


@every_method
@pytest.mark.parametrize(
    ("model", "times", "y", "mean", "variance"),
    [
        (walk(observe=lambda x: [x[0], x[0]]), [0], [[2, np.nan]], 1, 1 / 2),
        (walk(), [0, 1], [np.nan, 3], 2, 2 / 3),
        (walk(2), [0], [[2, 4]], [1, 2], 1 / 2),
        (walk(), [0, 1, 11], [0, 0, 12], 12 * 10.6 / 11.6, 10.6 / 11.6),
        (walk(obs_noise=dw.White(1.0)), [0, 0.25, 4.25], [np.nan, 2.1, np.nan], 0.5, 4 + 1.25 * 4 / 5.25),
    ],
)
def test_small_cases_with_known_answers(method, tol, model, times, y, mean, variance):
    result = dw.filter(model, times, y, prior=UNIT, method=method)
    np.testing.assert_allclose(result.mean[-1], mean, atol=4 * tol)
    np.testing.assert_allclose(result.std[-1] ** 2, variance, rtol=4 * tol)


@every_method
@pytest.mark.parametrize("observe", [None, lambda x: x % 360])
def test_angles_wrap(method, tol, observe):
    result = dw.filter(walk(obs_period=360, observe=observe), [0], [1.0], prior=dw.Gaussian(359, 1), method=method)
    assert (result.mean[0, 0] + 180) % 360 - 180 == pytest.approx(0, abs=tol)
    assert result.innovations[0, 0] == pytest.approx(2, abs=tol)


@every_method
def test_inputs_drive_the_state_and_set_each_rows_variance(method, tol):
    model = walk(drift=lambda x, push: push, obs_noise=dw.Independent(lambda error: error**2), inputs=["push", "error"])
    inputs = {"push": dw.Signal([0, 0.5], [4, -2]), "error": [1, 2]}
    result = dw.filter(model, [1, 2], [3, 4], prior=UNIT, t0=0, inputs=inputs, method=method)
    np.testing.assert_allclose(result.mean[:, 0], [7 / 3, 1 / 3 + (11 / 3) * 5 / 17], atol=tol)
    np.testing.assert_allclose(result.cov[:, 0, 0], [2 / 3, 20 / 17], atol=tol, rtol=tol)


@every_method
@pytest.mark.parametrize(
    ("drift", "end", "total"),
    [
        (lambda t: np.where((t > 33) & (t < 33.5), 2, 0), 100, 1),
        (lambda t: np.cos(2 * np.pi * t) ** 2 / 8, 16, 1),
        (lambda t: np.cos(2 * np.pi * t) ** 2 / 16, 64, 2),
    ],
)
def test_a_dose_or_a_cycle_between_two_rows_is_not_stepped_over(method, tol, drift, end, total):
    model = walk(drift=drift, noise=dw.White(0.01))
    assert dw.filter(model, [0, end], [np.nan] * 2, prior=0, method=method).mean[1] == pytest.approx(
        total, abs=max(tol, 1e-6)
    )


def forced_pendulum():
    return dw.Model(
        lambda x, t, u: [x[1], u + np.cos(t) - np.sin(x[0])],
        dim=2,
        noise=dw.White([0, 0.3]),
        observe=lambda x, u: [np.tanh(x[0]), x[1] + u],
        obs_noise=dw.Independent(2.0),
        inputs=["u"],
    )


@pytest.mark.parametrize("dt", [None, 0.05])
@pytest.mark.parametrize("method", [*SMALL, dw.Mixture(1e-2)], ids=lambda method: type(method).__name__)
def test_streaming_series_and_threads_all_give_the_same_rows(method, dt):
    model, push = forced_pendulum(), np.sin(TIMES * 3)
    options = {"prior": UNIT, "method": method, "dt": dt, "t0": -1}
    batch = dw.filter(model, TIMES, ROWS, inputs={"u": push}, threads=1, **options)
    online = dw.OnlineFilter(model, **options)
    for k, t in enumerate(TIMES):
        row = online.update(t, ROWS[k], {"u": push[k]})
        online.forecast([t + 1])
        for name in ("mean", "cov", "std", "innovations", "log_density"):
            np.testing.assert_allclose(getattr(row, name), getattr(batch, name)[k], rtol=1e-12)
    assert online.log_likelihood == pytest.approx(batch.log_likelihood)
    for y, pick in ((ROWS, slice(None)), (np.stack([ROWS, -ROWS, ROWS / 2]), 0)):
        np.testing.assert_array_equal(
            dw.filter(model, TIMES, y, inputs={"u": push}, threads=3, **options).mean[pick], batch.mean
        )


@pytest.mark.parametrize("method", SMALL, ids=lambda method: type(method).__name__)
@pytest.mark.parametrize("run", [dw.filter, dw.smooth])
def test_results_do_not_depend_on_units(method, run):
    def solve(scale, second):
        model = dw.Model(
            lambda x: scale * np.array([x[1] / scale[1], -np.sin(x[0] / scale[0])]) / second,
            dim=2,
            noise=dw.White(0.3 * scale**2 / second),
            obs_noise=dw.Independent(2 * scale**2),
        )
        return run(model, TIMES * second, ROWS * scale, prior=dw.Gaussian(0, scale**2), method=method).mean / scale

    np.testing.assert_allclose(solve(np.array([1e-7, 1e5]), 1e4), solve(np.ones(2), 1), atol=2e-4)


def test_bad_rows_leave_a_stream_as_it_was():
    online = dw.OnlineFilter(walk(), prior=UNIT, t0=0)
    online.update(0, None)
    for t, y, message in (
        (-1, 1.0, "not fall"),
        (1, [1.0, 2.0], "1 outputs"),
        (1, np.inf, "infinite"),
        (np.nan, 1.0, "t is nan"),
    ):
        with pytest.raises(ValueError, match=message):
            online.update(t, y)
    assert online.update(1, np.int32(3)).mean == pytest.approx(2)
    assert online.log_likelihood == pytest.approx(-2.9682, abs=1e-4)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [0, 2, 1]}, "row 2"),
        (
            {"model": walk(2), "y": np.zeros((2, 3))},
            r"y has shape \(2, 3\) but there are 3 times and 2 outputs. Pass y.T.",
        ),
        ({"y": np.zeros((5, 3))}, r"y\[..., None\]"),
        ({"y": [0, np.inf, 0]}, r"y\[1\] is inf"),
        ({"t0": 1}, "after the first time"),
        ({"method": "kalman"}, r"dw.Kalman\(\)"),
        ({"model": walk(obs_noise=None)}, "no observations"),
        ({"model": walk(obs_noise=dw.White(1.0))}, "no interval ends"),
        (
            {"model": walk(obs_noise=None, log_likelihood=lambda x, y: x * y), "method": dw.Kalman()},
            "Kalman needs observe",
        ),
        ({"model": walk(obs_noise=dw.Independent(0)), "method": dw.Particle(10)}, "exact observation"),
        ({"model": walk(obs_noise=dw.Coloured(1, dw.kernels.Gaussian(1))), "method": dw.Particle(10)}, "Coloured"),
        ({"prior": dw.Density(lambda x: 1)}, "needs a grid"),
        ({"prior": dw.Gaussian([0, 0], 1)}, "mean of prior"),
        ({"method": dw.Particle(10**9)}, "GB of memory"),
    ],
)
def test_a_bad_request_is_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dw.filter(**{"model": walk(), "times": [0, 1, 2], "y": [1, 2, 3], "prior": UNIT} | options)


@pytest.mark.any_isa
def test_the_family_needs_s_below_r():
    with pytest.raises(ValueError, match="s < r"):
        dw.Kalman(1, 1)


@pytest.mark.parametrize("method", [method for method, _ in METHODS.values()], ids=METHODS)
def test_a_far_origin_does_not_coarsen_the_steps(method):
    def forecast(origin):
        model = walk(drift=lambda x: (origin - x) + 0.01 * (origin - x) ** 3)
        post = dw.filter(model, [0, 2], [np.nan] * 2, prior=dw.Gaussian(origin + 1, 0.01), method=method)
        return post.mean[-1, 0] - origin, post.std[-1, 0]

    assert forecast(1e9) == pytest.approx(forecast(0), abs=0.005)
    assert forecast(0) == pytest.approx((np.exp(-2), np.sqrt(0.491)), abs=0.02)


@pytest.mark.parametrize("method", [dw.EnsembleKalman(2000, seed=0), dw.Particle(2000, seed=0)])
def test_a_long_gap_between_reflecting_bounds_ends_uniform(method):
    post = dw.filter(walk(bounds=(0, 1)), [0, 100], [np.nan] * 2, prior=dw.Gaussian(0.2, 0.001), method=method)
    assert (post.mean[-1, 0], post.std[-1, 0]) == pytest.approx((0.5, 12**-0.5), abs=0.02)


def test_a_gaussian_belief_is_never_wider_than_its_bounds_allow():
    post = dw.smooth(walk(bounds=(0, 1)), [0, 100], [np.nan] * 2, prior=dw.Gaussian(0.5, 0.01), method=dw.Kalman())
    assert post.std[:, 0] == pytest.approx([0.1, 0.5])


def test_a_grid_filter_takes_a_dose_that_starts_on_the_hour():
    model = walk(drift=lambda x, t: -0.1 * x + 100 * (t % 1 < 0.01), noise=dw.White(0.1))
    post = dw.filter(model, [0.5, 1.5], [np.nan] * 2, prior=UNIT, method=dw.GridFilter(dw.Grid(-7, 9, 200)))
    assert post.mean[-1, 0] == pytest.approx(1000 * (np.exp(-0.049) - np.exp(-0.05)), rel=1e-5)
