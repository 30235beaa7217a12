"""Paths under coloured noise and causes, alone and mixed with white noise."""

import _thread
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, interpolate, special

import driftwell as dw
from driftwell.generalised import linear_moments
from driftwell.kernels import Cauchy, Custom, Exponential, FourierSeries, Gaussian, Matern

A, COV = np.array([[-0.4, -2.0], [1.0, -1.0]]), np.array([[2.0, 0.5], [0.5, 1.0]])
TIMES = np.array([0, 0.05, 0.5, 1.7, 4.0])


def assert_moments(run, mean, cov, atol=0.03):
    """Relative to the spread, from the second time on."""
    std = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))[1:]
    assert_allclose((run.mean - mean)[1:] / std, 0, atol=atol)
    assert_allclose((run.cov - cov)[1:] / std[:, None] / std[:, :, None], 0, atol=atol)


def test_coloured_noise_has_the_right_scale():
    model = dw.Model(dim=1, noise=dw.Coloured(5.6419, Gaussian(0.05)))
    run = dw.simulate(model, 0, [0, 1], paths=400_000, seed=0, keep="moments")
    assert run.cov[1, 0, 0] == pytest.approx(0.94358, rel=0.007)


@pytest.mark.parametrize(
    "kernel",
    [
        Gaussian(0.2),
        Cauchy(0.5),
        Gaussian(0.1) + Cauchy(2.0),
        FourierSeries([0.5, 2.0, 3.0]),
        Custom(lambda h: np.cos(2 * h) * np.exp(-(h**2))),
        Exponential(0.5),
        Exponential(1e-5),
        Exponential(1e4),
        Matern(1.5, 0.3),
        Matern(2.5, 1.0) + Gaussian(0.05),
    ],
    ids=repr,
)
def test_ensembles_have_the_exact_linear_moments(kernel):
    model = dw.Model(lambda x: A @ x + [1, 0], dim=2, noise=dw.Coloured(COV, kernel))
    run, exact = dw.simulate(model, [1, -1], TIMES, paths=40_000, seed=1), linear_moments(model, [1, -1], TIMES)
    assert_moments(run, exact.mean, exact.cov)
    across = np.cov(run.x[:, 3].T, run.x[:, 2].T)[:2, 2:]
    assert_allclose((across - exact.autocov[3, 2]) / np.outer(exact.std[3], exact.std[2]), 0, atol=0.03)


@pytest.mark.parametrize("kernel", [Gaussian(0.1), Cauchy(0.3) + Gaussian(0.25)], ids=repr)
def test_a_path_solves_its_own_equation_to_the_tolerance(kernel):
    def drift(x, v):
        return [x[1], v**2 - np.sin(x[0]) * (1 + v)]

    model, dense = dw.Model(drift, dim=2, causes={"v": dw.Coloured(0.5, kernel, mean=0.2)}), np.linspace(0, 4, 801)
    cause = interpolate.make_interp_spline(dense, dw.simulate(model, 0, dense, paths=3, seed=2).causes["v"][2], k=9)
    exact = integrate.solve_ivp(lambda t, x: drift(x, cause(t)), (0, 4), [1, 0], "DOP853", rtol=1e-13, atol=1e-13).y[
        :, -1
    ]
    for tol in (1e-4, 1e-7, 1e-10):
        assert_allclose(
            dw.simulate(model, [1, 0], [0, 4], paths=3, seed=2, tol=tol).x[2, 1], exact, atol=50 * tol, rtol=0
        )
    fixed = dw.simulate(model, [1, 0], [0, 4], paths=3, seed=2, method="rk4", dt=1e-3)
    assert_allclose(fixed.x[2, 1], exact, atol=1e-4)


def test_dry_friction_holds_a_path_until_the_noise_frees_it():
    model, times = dw.Model(lambda x: -np.sign(x), dim=1, noise=dw.Coloured(1.0, Gaussian(0.2))), np.linspace(0, 5, 11)
    run, fine = (
        dw.simulate(model, 0, times, paths=40, seed=0, **options) for options in ({}, {"method": "rk4", "dt": 2e-5})
    )
    assert_allclose(run.x, fine.x, atol=1e-4)
    assert 0.3 < np.mean(np.abs(run.x[:, 1:]) < 1e-6) < 0.7


def test_the_path_is_the_same_for_any_tolerance_step_saved_times_and_restart():
    model = dw.Model(lambda x: x - x**3, dim=1, noise=dw.Coloured(1.0, Gaussian(0.1)))
    whole = dw.simulate(model, 0.3, [0, 1.234, 3], paths=20, seed=3, tol=1e-12)
    for times, options in [([0, 3], {}), ([0, 3], {"dt": 0.01}), (np.linspace(0, 3, 1000), {})]:
        assert_allclose(dw.simulate(model, 0.3, times, paths=20, seed=3, **options).x[:, -1], whole.x[:, -1], atol=2e-7)
    resumed = dw.simulate(model, dw.Samples(whole.x[:, 1]), [1.234, 3], paths=20, seed=3, tol=1e-12)
    assert_allclose(resumed.x[:, -1], whole.x[:, -1], atol=1e-10)


@pytest.mark.parametrize(("family", "widths"), [(Gaussian, (0.4, 0.1, 0.01)), (Exponential, (0.8, 0.2, 0.01))])
def test_narrowing_noise_tends_to_the_white_noise_equation(family, widths):
    # The double well dx = (x - x^3) dt + dW settles to a density proportional to exp(x^2 - x^4 / 2).
    grid = np.linspace(-4, 4, 801)
    expected, errors = np.average(grid**2, weights=np.exp(grid**2 - grid**4 / 2)), []
    for kernel in map(family, widths):
        model = dw.Model(lambda x: x - x**3, dim=1, noise=dw.Coloured(1 / kernel.intensity(), kernel))
        tol = 1e-4 if family is Gaussian else None
        run = dw.simulate(model, dw.Gaussian(0, 1), np.arange(3.0, 13), paths=10_000, seed=4, tol=tol)
        errors.append(abs(np.mean(run.x[:, 4:] ** 2) - expected))
    assert errors[0] > 0.03 and errors[2] < 0.01 and errors[2] < errors[0] / 4


@pytest.mark.parametrize("kernel", [Gaussian(0.02), Exponential(0.02)], ids=repr)
def test_a_multiplying_cause_gives_the_stratonovich_limit(kernel):
    model = dw.Model(lambda x, v: v * x, dim=1, causes={"v": dw.Coloured(0.25 / kernel.intensity(), kernel)})
    assert dw.simulate(model, 1.0, [0, 1], paths=40_000, seed=5).mean[1, 0] == pytest.approx(np.exp(0.125), abs=0.012)


@pytest.mark.parametrize("kernel", [Gaussian(0.01), Matern(1.5, 0.4)], ids=repr)
@pytest.mark.parametrize("options", [{}, {"dt": 0.004}, {"dt": 0.05, "method": "heun"}])
def test_white_noise_and_a_cause_add_their_covariances(kernel, options):
    cause = dw.Coloured(COV / kernel.intensity(), kernel, mean=[1, 0])
    mixed = dw.Model(lambda x, v: A @ x + v, dim=2, noise=dw.White(0.5), causes={"v": cause})
    white, coloured = (
        linear_moments(dw.Model(lambda x: A @ x + [1, 0], dim=2, noise=noise), 0, TIMES)
        for noise in (dw.White(0.5), dw.Coloured(cause.cov, kernel))
    )
    run = dw.simulate(mixed, 0, TIMES, paths=30_000, seed=6, keep="moments", **options)
    assert_moments(run, white.mean, white.cov + coloured.cov, atol=0.035)


@pytest.mark.parametrize("options", [{}, {"dt": 0.5}])
def test_a_quick_cause_keeps_its_variance_inside_a_nonlinear_drift_and_a_diffusion(options):
    causes = {"v": dw.Coloured(2.0, Exponential(0.02))}
    squared = dw.simulate(dw.Model(lambda v: v**2, dim=1, causes=causes), 0, [0, 1], paths=20_000, seed=7, **options)
    scaled = dw.Model(dim=1, noise=dw.White(diffusion=lambda x, v: v), causes=causes)
    variance = dw.simulate(scaled, 0, [0, 1], paths=40_000, seed=7, **options).cov[1, 0, 0]
    assert (squared.mean[1, 0], variance) == pytest.approx((2, 2), rel=0.06 if options else 0.025)


@pytest.mark.parametrize("kernel", [Gaussian(0.3), Exponential(0.5)], ids=repr)
def test_the_reported_cause_is_the_one_that_drove_the_state_and_the_outputs(kernel):
    cause = dw.Coloured([1.0, 4.0], kernel)
    model = dw.Model(lambda v: v[1], dim=1, observe=lambda x, v: x[0] + v[0] ** 2, causes={"v": cause})
    times = np.linspace(0, 2, 2001)
    run = dw.simulate(model, 0, times, paths=6, seed=8)
    assert_allclose(run.y[..., 0], run.x[..., 0] + run.causes["v"][..., 0] ** 2)
    assert_allclose(run.x[:, -1, 0], np.trapezoid(run.causes["v"][..., 1], times), atol=0.006)
    given = dw.simulate(model, 0, [0, 2], inputs={"v": [[1, 3], [2, 0]]})
    assert given.causes == {} and given.y[0, :, 0] == pytest.approx([1, 10])


def test_white_paths_are_unchanged_by_coloured_observation_noise():
    plain, seen = (
        dw.simulate(
            dw.Model(lambda x: -x, dim=1, noise=dw.White(1.0), obs_noise=errors), 0, TIMES, paths=20_000, dt=0.1, seed=9
        )
        for errors in (None, dw.Coloured(0.25, Cauchy(1.0)))
    )
    assert_array_equal(seen.x, plain.x)
    assert_allclose(np.cov((seen.y - seen.x)[..., 0].T), 0.25 / (1 + (TIMES - TIMES[:, None]) ** 2), atol=0.01)


def test_sweeps_inputs_and_time_reach_the_covariance_and_the_width():
    noise = dw.Coloured(lambda t, u, power=1.0: [power * u, 0.0, (t > 2) * 1.0], Gaussian(lambda width=0.1: width))
    model = dw.Model(dim=3, noise=noise, inputs=["u"])

    def variance(sigma):
        return 4 * sigma**2 * (np.sqrt(np.pi) / (2 * sigma) * special.erf(0.5 / sigma) + np.expm1(-0.25 / sigma**2))

    for sweep, expected in [
        ({"power": [1, 9]}, 4 * np.array([1, 9]) * variance(0.1)),
        ({"width": [0.05, 2]}, 4 * variance(np.array([0.05, 2]))),
    ]:
        run = dw.simulate(
            model, 0, [0, 1, 3], paths=30_000, seed=10, sweep=sweep, inputs={"u": [4, 0, 0]}, tol=1e-5, keep="moments"
        )
        assert_allclose(run.cov[:, 2, 0, 0], expected, rtol=0.03)
        assert not run.std[:, :, 1].any() and not run.std[:, 1, 2].any() and run.std[:, 2, 2].all()


@pytest.mark.parametrize("noise", [None, dw.White(0.1)])
def test_a_stop_on_a_cause_fires_at_rices_rate(noise):
    model = dw.Model(lambda v: v, dim=1, noise=noise, causes={"v": dw.Coloured(1.0, Gaussian(0.5**0.5))})
    run = dw.simulate(model, 0, [0, 1], paths=100_000, seed=11, stop=lambda x, v: v - 1)
    assert np.isfinite(run.stop_time).mean() == pytest.approx(np.exp(-0.5) / (2 * np.pi), rel=0.04)


def test_stop_times_are_the_first_crossings_of_the_free_paths():
    model, times = dw.Model(lambda x: -x, dim=1, noise=dw.Coloured(4.0, Gaussian(0.1))), np.linspace(0, 3, 30_001)
    free = dw.simulate(model, 0, times, paths=100, seed=12).x[..., 0]
    run = dw.simulate(model, 0, [0, 3], paths=100, seed=12, stop=lambda x: x[0] - 1)
    expected = np.where((free >= 1).any(axis=1), times[(free >= 1).argmax(axis=1)], np.inf)
    assert 20 < np.isfinite(expected).sum() < 90
    assert_allclose(run.stop_time, expected - 5e-5, atol=5.1e-5)
    assert_allclose(run.x[np.isfinite(expected), 1], 1, atol=1e-7)


MIXES = {
    "smooth": {"noise": dw.Coloured(1.0, Cauchy(0.2)), "causes": {"v": dw.Coloured(1.0, Gaussian(0.3))}},
    "rough": {"noise": dw.Coloured(1.0, Matern(1.5, 0.2)), "causes": {"v": dw.Coloured(1.0, Gaussian(0.3))}},
    "white": {"noise": dw.White(1.0), "causes": {"v": dw.Coloured(1.0, Exponential(0.3))}},
}


@pytest.mark.parametrize("mix", MIXES)
def test_results_do_not_depend_on_threads_pieces_or_neighbours(mix):
    model = dw.Model(
        lambda x, v: [x[1], v - np.sin(x[0])], dim=2, obs_noise=dw.Coloured(0.1, Exponential(1.0)), **MIXES[mix]
    )
    options = {"seed": 13, "stop": lambda x: x[0] - 0.5} | ({} if mix == "smooth" else {"dt": 0.02})
    whole = dw.simulate(model, 0, TIMES, paths=700, threads=1, **options)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        others = [
            {"paths": 700, "threads": 3},
            {"paths": 700, "executor": pool},
            {"paths": 1},
            {"paths": 2},
            {"paths": 11},
        ]
        for run in [dw.simulate(model, 0, TIMES, **options, **other) for other in others]:
            for found, expected in [
                (run.x, whole.x),
                (run.y, whole.y),
                (run.causes["v"], whole.causes["v"]),
                (run.stop_time, whole.stop_time),
            ]:
                assert_array_equal(found, expected[: len(found)])
    one, three = (dw.simulate(model, 0, TIMES, paths=700, threads=n, keep="moments", **options) for n in (1, 3))
    assert_array_equal(one.cov, three.cov)
    assert_allclose(one.cov, whole.cov, atol=1e-12)


@pytest.mark.parametrize("kernel", [Gaussian(1.0), Cauchy(1.0), Exponential(1.0)], ids=repr)
def test_a_long_horizon_keeps_the_stationary_variance_and_builds_no_table(kernel):
    model = dw.Model(lambda x: -x, dim=1, noise=dw.Coloured(1.0, kernel))
    dw.simulate(model, 0, [0, 1])
    tracemalloc.start()
    x = dw.simulate(model, 0, np.linspace(0, 1e5, 5001), seed=14, **({"dt": 0.1} if kernel.is_markov else {})).x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.var() == pytest.approx(linear_moments(model, 0, [0, 1e5]).cov[1, 0, 0], rel=0.07)
    assert peak < 500_000


@pytest.mark.parametrize("noise", [None, dw.White(1.0)])
def test_ctrl_c_stops_a_run_through_very_quick_noise(noise):
    model = dw.Model(lambda x, v: v - x, dim=1, noise=noise, causes={"v": dw.Coloured(1.0, Cauchy(1e-7))})
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        dw.simulate(model, 0, [0, 100], paths=100, dt=0.1)
    timer.join()


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        (dw.Coloured(lambda x: x**2, Gaussian(1)), {}, "depends on the state"),
        (dw.Coloured(1.0, Exponential(1)), {"method": "dop853"}, "cannot follow rough coloured noise"),
        (dw.White(1.0), {"method": "dop853", "dt": 0.1}, "cannot follow white noise"),
        (dw.Coloured(1.0, Gaussian(1)), {"increments": np.zeros((1, 4, 1))}, "Smoothed"),
        (dw.Coloured(1.0, Gaussian(1)), {"tol": 1e-20}, "tol must be from"),
    ],
)
def test_mistakes_are_named(noise, options, message):
    with pytest.raises(ValueError, match=message):
        dw.simulate(dw.Model(dim=1, noise=noise), 0, [0, 1], **options)
