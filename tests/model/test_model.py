import pickle

import numpy as np
import pytest
import scipy.linalg

import driftwell as dw

pytestmark = pytest.mark.any_isa


@pytest.mark.parametrize("drift", [lambda x, t: x * t, lambda t, y: y * t, lambda *, t, state: state * t])
def test_arguments_are_matched_by_name(drift):
    assert dw.Model(drift, dim=1).drift([2.0], t=3.0) == 6


def test_a_parameter_changes_without_a_new_trace():
    calls = []
    count = calls.append
    model = dw.Model(lambda x, rate=2, shift=(0, 1): count(1) or rate * x + shift, dim=2)
    traced = len(calls)
    np.testing.assert_array_equal(model.with_params(rate=0.5, shift=[3, 4]).drift([2, 2]), [4, 5])
    np.testing.assert_array_equal(model.drift([2, 2]), [4, 5])
    assert len(calls) == traced


def test_parameters_that_steer_the_code_are_honoured():
    def drift(x, terms=2, mode="plus", flip=False, rate=1.0):
        total = sum(x**k for k in range(terms)) * scipy.linalg.expm(rate * np.eye(1))[0]
        return total if (mode == "plus") != flip else -total

    model = dw.Model(drift, dim=1)
    for changes in ({}, {"terms": 4}, {"mode": "minus"}, {"flip": True, "rate": 0.3}):
        assert model.with_params(**changes).drift([2.0]) == pytest.approx(drift(np.array([2.0]), **changes))


def test_globals_and_closures_are_read_once():
    gain = np.array([2.0])
    model = dw.Model(lambda x, terms=1: sum(gain * x for _ in range(terms)), dim=1)
    gain[0] = 100
    assert model.drift([1.0]) == 2
    assert model.with_params(terms=3).drift([1.0]) == 6


def test_inputs_take_their_shape_from_the_call():
    mixing = np.array([[1.0, 2.0, 3.0], [0.0, 1.0, 0.0]])
    model = dw.Model(lambda x, u: mixing @ u - x, dim=2, inputs=["u"])
    np.testing.assert_array_equal(model.drift([1, 1], u=[1, 1, 1]), [5, 0])


def test_a_model_built_from_lambdas_pickles():
    matrix = np.random.default_rng(0).normal(size=(8, 8))
    inner = dw.callback(lambda x: np.sort(x))
    noise = dw.White(lambda level=1.0: level)
    model = dw.Model(lambda x, k=2.0, n=2: k * matrix @ x + inner(x) * len(range(n)), dim=8, noise=noise)
    copy, x = pickle.loads(pickle.dumps(model)), np.arange(8.0)[::-1]
    np.testing.assert_allclose(copy.with_params(k=3, n=1).drift(x), 3 * matrix @ x + np.sort(x))


def test_a_pickle_of_another_version_says_so():
    stored = pickle.dumps(dw.Model(dim=1)).replace(dw.__version__.encode(), b"0.0.0")
    with pytest.raises(ValueError, match="one version only"):
        pickle.loads(stored)


def test_a_model_is_immutable():
    rates = np.ones(2)
    model = dw.Model(lambda x, rates: rates * x, dim=2, params={"rates": rates})
    rates[:] = 5
    np.testing.assert_array_equal(model.with_params(rates=model.params["rates"]).drift([1, 1]), [1, 1])
    with pytest.raises(AttributeError, match="immutable"):
        model.dim = 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dw.Model(lambda x, rate: x, dim=1), "'rate' with no value"),
        (lambda: dw.Model(lambda x, rate=1: x, dim=1, params={"rte": 2}), "Did you mean 'rate'"),
        (lambda: dw.Model(lambda x, a=1: x, dim=1, observe=lambda x, a=2: x), "two defaults"),
        (lambda: dw.Model(lambda x: x, dim=1, inputs=["u"]), "No function has an argument 'u'"),
        (lambda: dw.Model(lambda x: x[:2], dim=3), r"shape \(2,\), but must return 3"),
        (lambda: dw.Model(lambda x, u: x[:2] * u, dim=3, inputs=["u"]).drift([1, 2, 3], u=1), "must return 3"),
        (lambda: dw.Model(lambda x, a=1.0: x, dim=1).with_params(a=np.nan), "parameter a is nan"),
        (lambda: dw.Model(lambda x, a=1.0: a * x, dim=1).with_params(a=[1, 2]), r"shape \(\)"),
        (lambda: dw.Model(dim=0), "dim must be"),
        (lambda: dw.Model(dim=2, noise=dw.White([1, 2, 3])), r"shape \(3,\)"),
        (lambda: dw.Model(dim=2, noise=dw.Independent(1)), "noise must be White or Coloured"),
        (lambda: dw.Model(dim=1, noise=dw.White(lambda x: x)), r"White\(diffusion"),
        (lambda: dw.Model(dim=1, noise=dw.White(lambda q=-1: q)), "negative variance"),
        (lambda: dw.Model(dim=2, noise=dw.White(diffusion=lambda x: x[0])), "diffusion returned shape"),
        (lambda: dw.Model(dim=1, bounds=(1, 0)), "lower < upper"),
        (lambda: dw.Model(dim=2, names=["a"]), "names has 1"),
        (lambda: dw.Model(dim=1, obs_noise=dw.Independent(1), log_likelihood=lambda x, y: x), "replaces"),
        (lambda: dw.White([[1, 2], [2, 1]]), "not positive semi-definite"),
        (lambda: dw.White([[1e-20, 2e-10], [2e-10, 1]]), "not positive semi-definite"),
        (lambda: dw.White([[1, 0], [0.5, 1]]), "not symmetric"),
        (lambda: dw.White(), "either cov or diffusion"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_sweeps_labels_do_not_follow_later_edits_of_the_callers_array():
    rates = np.array([1.0, 2.0])
    run = dw.simulate(dw.models.ornstein_uhlenbeck(), 0, [0, 1], dt=0.1, sweep={"rate": rates})
    rates[:] = 0
    assert list(run.coords_of["rate"]) == [1, 2]


def test_a_model_whose_likelihood_takes_several_outputs_can_be_simulated():
    model = dw.Model(lambda x: -x, dim=1, log_likelihood=lambda x, y: -((y[0] - x[0]) ** 2) - y[1] * x[0])
    assert dw.simulate(model, 1, [0, 1]).x[0, 1] == pytest.approx(np.exp(-1))
