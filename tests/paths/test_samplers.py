from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

TIMES = [0, 0.13, 0.5, 1]


@pytest.mark.parametrize("paths", [2, 7, 300])
@pytest.mark.parametrize(
    "noise", [dw.White(1.0), dw.Coloured(1.0, dw.kernels.Gaussian(0.1)), dw.Coloured(1.0, dw.kernels.Exponential(0.1))]
)
def test_antithetic_pairs_of_an_odd_model_are_opposite(noise, paths):
    model = dw.Model(lambda x: -x, dim=2, noise=noise)
    x = dw.simulate(model, dw.Gaussian(0, 1), TIMES, paths=paths, dt=0.01, seed=0, sampler="antithetic").x
    np.testing.assert_allclose(x[1::2], -x[: paths - 1 : 2], atol=1e-6)
    assert len(np.unique(x[::2, -1, 0])) == (paths + 1) // 2


@pytest.mark.parametrize("dt", [0.2, 0.003])
def test_sobol_paths_have_the_law_of_brownian_motion(dt):
    model = dw.Model(dim=3, noise=dw.White([1, 0, 4]))
    x = dw.simulate(model, 0, TIMES, paths=4096, dt=dt, seed=0, sampler="sobol").x[:, 1:, ::2]
    scores = (np.diff(x, axis=1, prepend=0) / np.sqrt(np.outer(np.diff(TIMES), [1, 4]))).reshape(4096, -1)
    np.testing.assert_allclose(np.cov(scores.T), np.eye(6), atol=0.03)
    assert np.abs(x[:, -1].mean(axis=0)).max() < 2e-3
    assert stats.kstest(scores[:, 0], "norm").pvalue > 0.01


def test_both_price_an_option_without_bias_and_with_less_error():
    model = dw.Model(lambda x: -0.02, dim=1, noise=dw.White(0.04))
    exact, errors = 2 * stats.norm.cdf(0.1) - 1, {}
    for sampler in ("random", "antithetic", "sobol"):
        runs = (dw.simulate(model, 0, [0, 1], paths=1024, dt=1 / 16, seed=seed, sampler=sampler) for seed in range(150))
        prices = np.array([np.maximum(np.exp(run.x[:, -1]) - 1, 0).mean() for run in runs])
        errors[sampler] = prices.std()
        assert prices.mean() == pytest.approx(exact, abs=4 * errors[sampler] / 150**0.5)
    assert errors["antithetic"] < errors["random"] and errors["sobol"] < 0.1 * errors["random"]


@pytest.mark.parametrize("sampler", ["antithetic", "sobol"])
def test_a_path_does_not_depend_on_how_the_work_is_shared(sampler):
    model = dw.Model(lambda x: -x, dim=1, noise=dw.White(1.0))
    options = {"dt": 0.002, "seed": 0, "sampler": sampler}
    whole = dw.simulate(model, 0, TIMES, paths=3000, **options).x
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(dw.simulate(model, 0, TIMES, paths=701, executor=pool, **options).x, whole[:701])


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        (None, {"sampler": "antithetic"}, "there are none"),
        (dw.Coloured(1, dw.kernels.Gaussian(1)), {"sampler": "sobol"}, "for White noise"),
        (dw.White(1), {"sampler": "sobol", "increments": np.zeros((1, 3, 1))}, "only one"),
        (dw.White(1), {"sampler": "halton"}, "must be one of"),
    ],
)
def test_a_sampler_that_could_do_nothing_is_refused(noise, options, message):
    with pytest.raises(ValueError, match=message):
        dw.simulate(dw.Model(dim=1, noise=noise), 0, TIMES, **options)
