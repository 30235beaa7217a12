"""Noises, starts, sweeps, inputs, moments, failures and bounds."""

import subprocess
import sys

import numpy as np
import pytest

import driftwell as dw

METHODS = ["euler", "milstein", "heun", "srk"]
WALK = dw.Model(dim=1, noise=dw.White(1.0))


def moments(model, start, times=(0, 1), paths=100_000, **options):
    return dw.simulate(model, start, times, paths=paths, keep="moments", seed=0, **options)


def test_a_step_count_within_rounding_of_a_whole_number_is_that_number():
    model = dw.Model(lambda x: [10 * x[0], 0], dim=2, noise=dw.White([0, 1]))
    run = dw.simulate(model, 1, [0, 0.05], dt=0.05 / 11, method="euler")
    assert run.x[0, 1, 0] == pytest.approx((1 + 0.5 / 11) ** 11, rel=1e-13)


def test_steps_land_on_saved_times():
    assert moments(WALK, 0, [0, 0.5, 0.5, 2], dt=1).std[:, 0] ** 2 == pytest.approx([0, 0.5, 0.5, 2], rel=0.015)


@pytest.mark.parametrize("method", [*METHODS, None])
@pytest.mark.parametrize(("calculus", "mean"), [("ito", 1), ("stratonovich", np.exp(0.5))])
def test_the_method_does_not_change_the_calculus(method, calculus, mean):
    model = dw.Model(dim=1, noise=dw.White(diffusion=lambda x: x, calculus=calculus))
    assert moments(model, 1, method=method, dt=method and 0.01).mean[1, 0] == pytest.approx(mean, rel=0.015)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("noise", "cov"),
    [
        (dw.White(diffusion=lambda x: (1, 0.5)), np.diag([1, 0.25])),
        (dw.White(diffusion=lambda x: [[1], [0.5]]), [[1, 0.5], [0.5, 0.25]]),
        (dw.White([[4, 1], [1, 1]]), [[4, 1], [1, 1]]),
        (dw.White([[4, -2], [-2, 1]]), [[4, -2], [-2, 1]]),
        (dw.White([[1e-12, 0.5], [0.5, 1e12]]), [[1e-12, 0.5], [0.5, 1e12]]),
        (dw.White(lambda level=3.0: [level, 0]), np.diag([3, 0])),
    ],
)
def test_noise_has_the_stated_covariance(noise, cov, method):
    found = moments(dw.Model(dim=2, noise=noise), 0, dt=0.5, method=method).cov[1]
    assert (np.abs(found - cov) <= 0.015 * np.sqrt(np.outer(np.diag(cov), np.diag(cov)))).all()


@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize("method", METHODS)
def test_a_square_root_diffusion_stays_finite_and_right(method, bounds):
    noise = dw.White(diffusion=lambda x: 0.5 * np.sqrt(x))
    model = dw.Model(lambda x: 0.04 - x, dim=1, noise=noise, bounds=bounds)
    run = dw.simulate(model, 0.04, [0, 1], paths=40_000, dt=1e-3, method=method, seed=0)
    assert run.mean[1, 0] == pytest.approx(0.04, rel=0.035)
    assert run.cov[1, 0, 0] == pytest.approx(0.00432, rel=0.07)
    assert bounds is None or run.x.min() >= 0


@pytest.mark.parametrize("method", METHODS)
def test_noise_reflects_from_a_bound(method):
    run = moments(dw.Model(dim=1, noise=dw.White(1.0), bounds=(0, None)), 0, dt=0.1, method=method)
    assert run.mean[1, 0] == pytest.approx(np.sqrt(2 / np.pi), rel=0.01)


def test_an_allele_fixes_with_the_probability_of_its_frequency():
    model = dw.Model(dim=1, noise=dw.White(diffusion=lambda x: (x * (1 - x)) ** 0.5), bounds=(0, 1))
    ends = dw.simulate(model, 0.3, [0, 15], paths=10_000, dt=2e-3, seed=0).x[:, 1, 0]
    assert set(ends) == {0, 1}
    assert ends.mean() == pytest.approx(0.3, abs=0.015)


@pytest.mark.parametrize("keep", ["paths", "moments"])
def test_one_failed_path_does_not_spoil_the_rest(keep):
    model = dw.Model(lambda x: x**2, dim=1, noise=dw.White(1e-20))
    with pytest.warns(dw.AccuracyWarning, match="1 of 2 paths failed") as caught:
        run = dw.simulate(model, dw.Samples([[-1], [2]]), [0, 0.25, 1], paths=2, dt=1e-4, keep=keep)
    assert len(caught) == 1
    assert run.mean[:, 0] == pytest.approx([-1, -0.8, -0.5], abs=1e-4)
    assert keep == "moments" or run.failed.tolist() == [False, True]


def test_a_run_with_no_survivor_is_an_error():
    with pytest.raises(dw.NumericalError, match=r"At t = 0\.5"):
        dw.simulate(dw.Model(lambda x: x**2, dim=1, noise=dw.White(1e-9)), 2, [0, 1], dt=1e-5)


def test_a_gaussian_start_has_its_moments():
    cov = [[2, -1], [-1, 0.5]]
    run = moments(dw.Model(dim=2, noise=dw.White(1.0)), dw.Gaussian([1, 5], cov), [3], dt=1)
    np.testing.assert_allclose(run.mean[0], [1, 5], atol=0.02)
    np.testing.assert_allclose(run.cov[0], cov, rtol=0.02)


@pytest.mark.parametrize(("dim", "full_cov"), [(3, False), (40, False), (40, True)])
def test_streamed_moments_are_those_of_the_paths_even_far_from_zero(dim, full_cov):
    model = dw.Model(lambda x: np.roll(x, 1) - x, dim=dim, noise=dw.White(1e-4))
    options = {"paths": 777, "dt": 0.1, "seed": 3, "full_cov": full_cov}
    stored, streamed = (dw.simulate(model, 1e9, [0, 1, 2], keep=keep, **options) for keep in ("paths", "moments"))
    offsets = stored.x - 1e9
    for run in (stored, streamed):
        np.testing.assert_allclose(run.mean - 1e9, offsets.mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(run.std, offsets.std(axis=0, ddof=1), rtol=1e-5)
        if dim == 3 or full_cov:
            np.testing.assert_allclose(run.cov[2], np.cov(offsets[:, 2].T), atol=1e-9)
        else:
            with pytest.raises(AttributeError, match="full_cov=True"):
                _ = run.cov
    assert streamed.x is None


@pytest.mark.parametrize("keep", ["paths", "moments"])
@pytest.mark.parametrize(
    "sweep", [{"rate": [0.5, 1, 3]}, {"link": [0, 0.6, -0.9], "shift": [[0, 1], [2, 3], [4, 5]]}, {"terms": [1, 2, 3]}]
)
def test_a_sweep_equals_separate_runs(sweep, keep):
    def drift(x, rate=1.0, shift=(0, 0), terms=1):
        return sum(shift - rate * x for _ in range(terms))

    noise = dw.White(lambda link=0.0: [[1, link], [link, 1]])
    model = dw.Model(drift, dim=2, noise=noise, observe=lambda x, rate=1.0: rate * x[0])
    options = {"paths": 37, "dt": 0.05, "seed": 2, "keep": keep}
    swept = dw.simulate(model, 1, [0, 0.5, 1], sweep=sweep, **options)
    for k in range(3):
        alone = dw.simulate(model, 1, [0, 0.5, 1], params={name: v[k] for name, v in sweep.items()}, **options)
        for name in ("mean", "std", "cov", *(["x", "y", "stop_time"] if keep == "paths" else [])):
            np.testing.assert_allclose(getattr(swept, name)[k], getattr(alone, name), atol=1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_inputs_hold_from_their_time_on(method):
    model = dw.Model(
        lambda x, u, v: [u, v[0] - v[1]], dim=2, noise=dw.White(0.0), inputs=["u", "v"], observe=lambda u: u
    )
    inputs = {"u": [1, 10, 100], "v": dw.Signal([0.25, 0.3, 1.5, 7], [[1, 0], [0, 2], [4, 0], [9, 9]])}
    run = dw.simulate(model, 0, [0, 1, 2], dt=1, inputs=inputs, method=method)
    np.testing.assert_allclose(run.x[0], [[0, 0], [1, -1.1], [11, -0.1]])
    np.testing.assert_array_equal(run.y[0, :, 0], [1, 10, 100])


def test_continuous_observations_have_variance_over_the_interval():
    model = dw.Model(dim=1, noise=dw.White(1.0), observe=lambda x: [x[0], 2 * x[0]], obs_noise=dw.White([1, 4]))
    run = dw.simulate(model, 0, [0, 0.1, 2.1], paths=50_000, dt=1, seed=0)
    assert np.isnan(run.y[:, 0]).all()
    np.testing.assert_allclose((run.y - run.x * [1, 2])[:, 1:].var(axis=0), [[10, 40], [0.5, 2]], rtol=0.025)


def test_a_callback_gives_the_paths_of_the_traced_function():
    def drift(x, t):
        return [x[1], np.sin(t) - x[0]]

    traced, called = (
        dw.simulate(
            dw.Model(f, dim=2, noise=dw.White(1.0)), 0, [0, 1], paths=9, dt=0.1, method="srk", seed=0, threads=2
        )
        for f in (drift, dw.callback(drift))
    )
    np.testing.assert_allclose(called.x, traced.x, atol=1e-14)


@pytest.mark.any_isa
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_ten_million_paths_stream_in_under_100_megabytes():
    program = """
import numpy as np, driftwell as dw
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
run = dw.simulate(dw.Model(dim=3, noise=dw.White(1.0)), 0, np.arange(6), paths=10**7, dt=1, keep="moments", seed=0)
print(peak() - before, run.cov[-1, 0, 0])
"""
    kilobytes, variance = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
    assert kilobytes < 100_000
    assert variance == pytest.approx(5, rel=2e-3)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paths": 10**11}, r'3,200\.0 GB.*keep="moments"'),
        ({"times": [0, 2, 1]}, "falls at row 2"),
        ({"times": [0, np.nan]}, r"times\[1\] is nan"),
        ({"times": []}, "one-dimensional"),
        ({"x0": [0, 1]}, r"x0 has shape \(2,\)"),
        ({"x0": -2}, "outside the model's bounds"),
        ({"dt": 0}, "dt must be positive"),
        ({"dt": 1e-300}, "Raise dt"),
        ({"paths": 2.5}, "whole number"),
        ({"method": "milstien"}, "Did you mean 'milstein'"),
        ({"tol": 1e-3}, "Give only one"),
        ({"seed": -1}, "seed must be"),
        ({"sweep": {"levl": [1, 2]}}, "Did you mean 'level'"),
        ({"sweep": {"level": [1, -2]}}, "negative variance"),
        ({"inputs": {"u": [1, 2]}}, "no input 'u'"),
        ({"increments": np.zeros((1, 15, 1))}, "take 10 steps"),
        ({"stop": lambda x: x[0] > 1}, "comparison"),
    ],
)
def test_a_bad_request_is_refused_with_the_remedy(options, message):
    model = dw.Model(dim=1, noise=dw.White(lambda level=1.0: level), bounds=(-1, None))
    with pytest.raises((ValueError, TypeError), match=message):
        dw.simulate(model, **{"x0": 0, "times": [0, 1], "dt": 0.1} | options)
