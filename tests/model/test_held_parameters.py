"""Values from `params` are taken at run time. They must give what a model that was built with them gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import driftwell as dw
from driftwell import generalised as gen
from driftwell import kernels
from driftwell._support.native import core

TIMES = np.linspace(0, 2, 9)
Y = np.sin(TIMES)[:, None] * [1, -0.5]
PRIOR = dw.Gaussian([0.5, -0.2], 0.3)
GRID = dw.Grid([-4, -4], [4, 4], [40, 40])
DENSE = np.random.default_rng(0).normal(size=(8, 8)) / 4 - np.eye(8)


def drift(x, t, a=1.0, k=2.0, n=2, forced=1.0):
    pull = x / k + 0.1 * x * np.abs(x) ** n
    return np.array([x[1], -a * x[0]]) - pull + np.where(forced > 0, np.cos(a * t), 0.0)


def observe(x, gain=1.0):
    return gain * x + 0.1 * np.sin(x[::-1])


def white(**params):
    noise = dw.White(lambda q=(0.5, 0.4), c=0.2: np.diag(q) + c * np.sqrt(q[0] * q[1]) * (1 - np.eye(2)))
    return dw.Model(
        drift, dim=2, noise=noise, observe=observe, obs_noise=dw.Independent(lambda r=0.3: r**2), params=params
    )


def coloured(**params):
    noise = dw.Coloured(lambda q=(0.5, 0.4), c=0.2: q * (1 + c), kernels.Gaussian(lambda k=2.0: k / 4))
    errors = dw.Coloured(lambda r=0.3: r**2, kernels.Gaussian(lambda a=1.0: a / 3) + kernels.Gaussian(0.5))
    return dw.Model(drift, dim=2, noise=noise, observe=observe, obs_noise=errors, params=params)


def filtered(method, call=dw.filter, **options):
    def run(model):
        result = call(model, TIMES, Y, prior=PRIOR, method=method, **options)
        return np.r_[result.mean.ravel(), result.std.ravel(), result.fitted.ravel(), result.log_likelihood]

    return run


CALLS = {
    "simulate": (white, lambda m: dw.simulate(m, PRIOR, TIMES, paths=20, dt=0.05, seed=1).y),
    "simulate, default step": (white, lambda m: dw.simulate(m, PRIOR, TIMES, paths=3, seed=1).x),
    "simulate, a sweep too": (white, lambda m: dw.simulate(m, 1, TIMES, dt=0.05, seed=1, sweep={"a": [1, 2, 3]}).y),
    "simulate, coloured": (coloured, lambda m: dw.simulate(m, 1, TIMES, paths=3, seed=1, tol=1e-11).y),
    "evolve": (white, lambda m: dw.evolve(m, PRIOR, TIMES[:3], GRID, tol=1e-10).mean),
    "Kalman": (white, filtered(dw.Kalman(), dw.smooth)),
    "extended Kalman": (white, filtered(dw.Kalman(moments="linearised"))),
    "Kalman, coloured": (coloured, filtered(dw.Kalman())),
    "EnsembleKalman": (coloured, filtered(dw.EnsembleKalman(40, seed=1), dt=0.05)),
    "Particle": (white, filtered(dw.Particle(300, seed=1))),
    "GridFilter": (white, filtered(dw.GridFilter(GRID, tol=1e-10))),
    "Generalised": (coloured, filtered(dw.Generalised(2))),
    "zigzag": (coloured, lambda m: gen.zigzag(m, [1, 2], order=4, paths=3, seed=1).coords),
    "trusted times": (coloured, lambda m: gen.zigzag(m, [1, 2], order=4, paths=3, seed=1).trusted),
    "lagrangian": (coloured, lambda m: gen.lagrangian(m, np.arange(1.0, 7).reshape(3, 2))),
    "least_action": (coloured, lambda m: gen.least_action(m, [1, 2], TIMES[:3], order=2, rate=1e3, tol=1e-10).x),
    "jacobian": (white, lambda m: m.jacobian([0.3, -0.7], 0.4)),
}
VALUES = [
    {"a": 1.3, "k": 1.7, "n": 2.2, "forced": 1.0, "gain": 0.9, "q": [0.6, 0.3], "c": 0.4, "r": 0.35},
    {"a": 0.8, "k": 2.4, "n": 2.6, "forced": 3.0, "gain": 1.2, "q": [0.4, 0.7], "c": -0.3, "r": 0.5},
    {"a": 0.9, "k": 2.2, "n": 4, "forced": -1.0, "gain": 1.0, "q": [0.5, 0.6], "c": 0.0, "r": 0.4},
]


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize("name", CALLS)
def test_each_solver_gives_what_a_model_built_with_those_values_gives(name):
    build, call = CALLS[name]
    model = build()
    for values in [*VALUES, VALUES[0]]:
        np.testing.assert_allclose(call(model.with_params(**values)), call(build(**values)), rtol=1e-7, atol=1e-8)


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(
    "name", [name for name in CALLS if name not in ("zigzag", "trusted times", "lagrangian", "least_action")]
)
def test_a_second_value_builds_no_graph_and_compiles_nothing(name, monkeypatch):
    build, call = CALLS[name]
    model = build()
    call(first := model.with_params(**VALUES[0]))
    kept = list(compiled := first.equations({}).cached)
    monkeypatch.delattr(core, "Graph")
    call(second := model.with_params(**VALUES[1]))
    assert compiled.keys() == set(kept) and second.equations({}).cached is compiled


@pytest.mark.parametrize("values", [{"q": [0.0, 0.4]}, {"c": 1.0}, {"c": 0.0}, {"q": [0.0, 0.0]}])
def test_a_singular_cov_takes_the_draws_that_it_would_take_if_it_were_fixed(values):
    model, call = white(), CALLS["simulate"][1]
    call(model.with_params(**{name: VALUES[0][name] for name in values}))
    np.testing.assert_allclose(call(model.with_params(**values)), call(white(**values)), rtol=1e-9, atol=1e-12)


def test_a_result_does_not_depend_on_the_values_that_came_before():
    used, call = white(), CALLS["simulate"][1]
    for values in VALUES[1:]:
        call(used.with_params(**values))
    np.testing.assert_array_equal(call(used.with_params(**VALUES[0])), call(white().with_params(**VALUES[0])))


def test_a_model_is_exact_at_the_exponent_that_makes_it_linear_and_not_at_others():
    model = dw.Model(lambda x, p=3.0: -(x**p), dim=1, noise=dw.White(2.0), obs_noise=dw.Independent(1.0))
    variances = [dw.filter(model, [1], [np.nan], prior=2, t0=0, params={"p": p}).cov[0, 0, 0] for p in (3.0, 1.0, 3.0)]
    assert variances[1] == pytest.approx(1 - np.exp(-2), rel=1e-13)
    assert variances[0] == variances[2] < 0.8 * variances[1]


@pytest.mark.parametrize("paths", [1, 20])
@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_a_dense_matrix_is_loaded_anew(paths, scale):
    from scipy.linalg import expm

    model = dw.Model(lambda x, A=DENSE, k=1.0: (k * A) @ x, dim=8)
    for matrix in (DENSE.T, DENSE + 0.1, np.triu(DENSE)):
        found = dw.simulate(model, np.arange(8), [0, 1], paths=paths, tol=1e-12, params={"A": matrix, "k": scale})
        np.testing.assert_allclose(found.x[-1, 1], expm(scale * matrix) @ np.arange(8), rtol=1e-9)


def test_a_parameter_too_large_to_hold_is_folded():
    rates = np.linspace(1, 2, 20_000)
    model = dw.Model(lambda x, rate=rates: -rate * x, dim=len(rates))
    np.testing.assert_allclose(model.with_params(rate=rates[::-1]).drift(np.ones(len(rates))), -rates[::-1])


def test_a_parameter_that_shapes_the_graph_only_once_the_inputs_are_known_is_not_held():
    model = dw.Model(lambda x, u, which=0: u[which] - x, dim=1, inputs=["u"])
    for which in (0, 1, 2, 1):
        run = dw.simulate(model, 0, [0, 50], inputs={"u": [[3, 5, 7]] * 2}, params={"which": which})
        assert run.x[0, 1, 0] == pytest.approx(3 + 2 * which)


@pytest.mark.parametrize(
    ("build", "values", "message"),
    [
        (white, {"c": 1.5}, "not positive semi-definite"),
        (white, {"q": [-1.0, -1.0]}, "negative variance"),
        (white, {"r": np.inf}, "not finite"),
        (coloured, {"c": -2.0}, "negative variance"),
        (coloured, {"k": -1.0}, "must be positive"),
    ],
)
def test_an_invalid_value_is_refused_and_spoils_nothing(build, values, message):
    model, valid = build(), {name: VALUES[0][name] for name in values}
    before = model.with_params(**valid).drift([1, 2])
    with pytest.raises(ValueError, match=message):
        model.with_params(**values)
    np.testing.assert_array_equal(model.with_params(**valid).drift([1, 2]), before)


def test_threads_that_share_a_model_each_get_their_own_values():
    model, call = white(), CALLS["Kalman"][1]
    models = [model.with_params(a=a, r=a / 3) for a in np.linspace(0.5, 2, 24)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(call, models)), list(map(call, models)))


def test_a_pickle_keeps_the_values_and_their_rounding():
    model = white().with_params(**VALUES[0])
    result = dw.filter(model, TIMES, Y, prior=PRIOR)
    np.testing.assert_array_equal(dw.filter(pickle.loads(pickle.dumps(model)), TIMES, Y, prior=PRIOR).mean, result.mean)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).fitted, [observe(x, 0.9) for x in result.mean])
