from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

TIMES = [0, 0.4, 1]
STOCK = dw.Model(lambda x, r=0.05: r * x, dim=1, noise=dw.White(diffusion=lambda x, sigma=0.2: sigma * x))
MIXED = dw.Model(
    lambda x, A, k=0.5: A @ x - k * np.sin(x[::-1]),
    dim=2,
    noise=dw.White(diffusion=lambda x, s=0.3: s * np.sqrt(1 + x * x)),
    events=[dw.Event(lambda x, rng, kick=0.2: x * (1 + kick * rng.normal()), at=[0.7])],
    params={"A": [[-1, 0.5], [0, -0.3]]},
)
RELAXING = {"drift": lambda x, k=1.0: -k * x, "dim": 1}


def by_differences(model, start, name, place=(), **options):
    def run(step):
        value = np.array(start if name == "x0" else model.params[name], float)
        value[place] += step
        given = (value, None) if name == "x0" else (start, {name: value})
        return dw.simulate(model, given[0], TIMES, params=given[1], **options).x

    return (run(1e-6) - run(-1e-6)) / 2e-6


def test_each_paths_derivative_is_that_of_the_same_path_under_nearby_values():
    options = {"paths": 21, "dt": 0.05, "seed": 0}
    run = dw.simulate(MIXED, [1, 0.5], TIMES, sensitivity=["k", "A", "x0", "s", "kick"], **options)
    np.testing.assert_allclose(run.x, dw.simulate(MIXED, [1, 0.5], TIMES, **options).x, rtol=1e-12)
    assert run.sensitivity["A"].shape == (21, 3, 2, 2, 2)
    for name, slopes in run.sensitivity.items():
        for place in np.ndindex(slopes.shape[3:]):
            wanted = by_differences(MIXED, [1, 0.5], name, place, **options)
            np.testing.assert_allclose(slopes[..., *place], wanted, atol=1e-7)


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        (None, {"tol": 1e-12}),
        (dw.Coloured(lambda s=0.5: s, dw.kernels.Gaussian(0.2)), {"tol": 1e-12}),
        (dw.Coloured(lambda s=0.5: s, dw.kernels.Exponential(0.2)), {"dt": 0.01}),
        (dw.White(diffusion=lambda x, s=0.5: s * np.cos(x), calculus="stratonovich"), {"dt": 0.01, "method": "heun"}),
    ],
)
def test_every_kind_of_noise_has_them(noise, options):
    model = dw.Model(lambda x, s=0.5: -s * x**3, dim=1, noise=noise)
    run = dw.simulate(model, [1.0], TIMES, paths=5, seed=0, sensitivity="s", **options)
    np.testing.assert_allclose(
        run.sensitivity["s"], by_differences(model, [1.0], "s", paths=5, seed=0, **options), atol=1e-5
    )


@pytest.mark.parametrize("sampler", ["random", "antithetic", "sobol"])
def test_the_default_step_gives_the_greeks_of_black_and_scholes(sampler):
    run = dw.simulate(STOCK, 100, [0, 1], paths=2**16, seed=0, sensitivity=["x0", "sigma"], sampler=sampler, tol=1e-3)
    pays = np.exp(-0.05) * (run.x[:, -1, 0] > 100)
    assert np.mean(pays * run.sensitivity["x0"][:, -1, 0, 0]) == pytest.approx(stats.norm.cdf(0.35), abs=0.01)
    assert np.mean(pays * run.sensitivity["sigma"][:, -1, 0]) == pytest.approx(100 * stats.norm.pdf(0.35), abs=1.2)


def test_moments_sweeps_and_executors_agree_with_stored_paths():
    options = {"paths": 300, "dt": 0.1, "seed": 0, "sensitivity": ["r", "x0"], "sweep": {"r": [0.0, 0.5]}}
    start = dw.Gaussian(1, 0.1)
    whole = dw.simulate(STOCK, start, TIMES, **options)
    with ThreadPoolExecutor(2) as pool:
        moments = dw.simulate(STOCK, start, TIMES, keep="moments", executor=pool, **options)
    np.testing.assert_allclose(moments.cov, whole.cov)
    np.testing.assert_allclose(moments.sensitivity["r"], whole.sensitivity["r"].mean(axis=1), atol=1e-12)
    np.testing.assert_allclose(whole.sensitivity["x0"][..., 0], whole.x / whole.x[:, :, :1])
    assert whole.to_xarray()["sensitivity_r"].dims == ("r", "path", "time", "state")


@pytest.mark.parametrize(
    "start",
    [
        lambda m=2.0: [m * m, 1],
        lambda rng, m=2.0: rng.normal(m, [m, 1]),
        dw.Gaussian(lambda m=2.0: [m, 0], lambda m=2.0: [[m, 1], [1, m * m]]),
    ],
)
def test_a_parameter_of_the_start_has_one(start):
    options = {"paths": 7, "dt": 0.1, "seed": 0}
    up, down = (dw.simulate(MIXED, start, TIMES, params={"m": 2 + step}, **options).x for step in (1e-6, -1e-6))
    found = dw.simulate(MIXED, start, TIMES, sensitivity=["m"], **options).sensitivity["m"]
    np.testing.assert_allclose(found, (up - down) / 2e-6, atol=1e-7)


def test_walls_and_jumps_that_it_does_not_reach_do_no_harm():
    model = dw.Model(
        lambda x: [0, 0.5 * (0.04 - x[1])],
        dim=2,
        noise=dw.White(diffusion=lambda x: [x[0] * np.sqrt(x[1]), np.sqrt(x[1])]),
        events=[dw.Event(lambda x, rng: [x[0] * rng.lognormal(0, 0.1), x[1]], rate=lambda x: 3.0)],
        bounds=([None, 0], None),
    )
    run = dw.simulate(
        model, lambda spot=1.0: [100 * spot, 0.04], TIMES, paths=50, dt=0.01, seed=0, sensitivity=["spot"]
    )
    assert run.x[..., 1].min() < 1e-3 and run.event_counts.any()
    np.testing.assert_allclose(run.sensitivity["spot"], run.x * [1, 0], rtol=1e-9)


def test_a_correlation_in_a_covariance_has_one():
    model = dw.Model(dim=2, noise=dw.White(lambda c=0.5: [[1, c], [c, 1]]))
    options = {"paths": 5, "dt": 0.1, "seed": 0}
    found = dw.simulate(model, [0, 0], TIMES, sensitivity=["c"], **options).sensitivity["c"]
    np.testing.assert_allclose(found, by_differences(model, [0, 0], "c", **options), atol=1e-7)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (dw.Model(**RELAXING), {"stop": lambda x: 0.5 - x[0]}, "reaches stop"),
        (
            dw.Model(**RELAXING, events=[dw.Event(lambda x: x + 1, when=lambda x: 0.5 - x[0])]),
            {},
            "when paths stop or jump",
        ),
        (dw.Model(**RELAXING, events=[dw.Event(lambda x: x + 1, rate=lambda x: x[0])]), {}, "when paths stop or jump"),
        (dw.Model(lambda x, k=1.0: -k * np.sign(x), dim=1, noise=dw.White(1)), {}, "jumps a derivative cannot see"),
        (dw.Model(step=lambda x, rng, k=1.0: rng.poisson(k * x), dim=1, period=0.2), {}, "Poisson"),
        (dw.Model(**RELAXING, noise=dw.White(4), bounds=(0, None)), {}, "reach a bound"),
        (dw.Model(**RELAXING, noise=dw.White(4), bounds=(0, None)), {"keep": "moments"}, "reach a bound"),
        (dw.Model(dim=1, noise=dw.Coloured(1, dw.kernels.Gaussian(lambda k=1.0: k))), {}, "a kernel"),
        (STOCK, {}, "must be one of"),
    ],
)
def test_one_that_would_be_wrong_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        dw.simulate(model, 1, TIMES, paths=100, seed=0, sensitivity=["k"], **options)
