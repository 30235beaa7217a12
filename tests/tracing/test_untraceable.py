"""Code that cannot be traced gets an error that names the line, and runs through a callback."""

import random

import numpy as np
import pytest
from scipy import special

import driftwell as dw


def branches(x):
    if x[0] > 0:
        return -x
    return 2 * x


def test_a_branch_is_refused_with_its_line_and_the_remedy():
    with pytest.raises(dw.TraceError, match=r"(?s)np\.where.*dw\.callback.*line 13\n\s+if x\[0\] > 0:"):
        dw.Model(lambda x: branches(x) + 1, dim=2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: special.j0(x), "j0 has no traced form"),
        (lambda x, t: np.array([1.0, 2.0])[int(t)] * x, "np.interp"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: x * np.sum(x[x > 0] + x[x > 1]), "np.where"),
        (lambda x: x * len(x[x > 0]), "np.where"),
        (lambda x: x.astype(int) & 1, "bits of a number"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: None, "real numbers"),
        (lambda x: x[2], r"IndexError.*state \(2,\)"),
        (lambda x: x + np.random.default_rng().normal(), "random numbers"),
        (lambda x: x + 1e-14 * np.random.default_rng().normal(size=2), "random numbers"),
    ],
)
def test_untraceable_code_is_refused(function, message):
    with pytest.raises(dw.TraceError, match=message):
        dw.Model(function, dim=2)


def test_a_swallowed_tracing_error_does_not_give_a_wrong_model():
    def careless(x):
        try:
            return branches(x)
        except Exception:
            return x

    for function in (careless, lambda x: careless(x + 50) * (x < -20)):  # the second agrees at any mild test point
        with pytest.raises(dw.TraceError, match=r"(?s)branches on a value.*if x\[0\] > 0"):
            dw.Model(function, dim=2)


def test_a_trace_that_differs_from_the_function_is_refused():
    with pytest.raises(dw.TraceError, match="where the function itself gives"):
        dw.Model(lambda x: x if type(x) is np.ndarray else -x, dim=2)


def test_an_integer_array_is_not_silently_filled():
    def truncating(x):
        out = np.array([0, 0])
        out[0] = x[0]
        return out

    with pytest.raises(dw.TraceError, match=r"out\[0\] = x\[0\]"):
        dw.Model(truncating, dim=2)


def test_a_callback_runs_the_function_as_it_is():
    model = dw.Model(dw.callback(branches), dim=2)
    np.testing.assert_array_equal(model.drift([[1, 2], [-1, 2]]), [[-1, -2], [-2, 4]])
    np.testing.assert_allclose(model.jacobian([-1, 0]), 2 * np.eye(2), atol=1e-7)


@pytest.mark.parametrize("vectorised", [False, True])
def test_a_callback_works_inside_traced_code(vectorised):
    bessel = dw.callback(special.j0, vectorised=vectorised)
    model = dw.Model(lambda x, k=2.0: np.sin(x) + bessel(k * x), dim=2).with_params(k=3.0)
    x = np.random.default_rng(0).normal(size=(9, 2))
    np.testing.assert_allclose(model.drift(x), np.sin(x) + special.j0(3 * x), 1e-14)
    np.testing.assert_allclose(model.jacobian(x[0]), np.diag(np.cos(x[0]) - 3 * special.j1(3 * x[0])), 1e-7)


def test_a_callback_gets_its_parameters_unchanged():
    model = dw.Model(dw.callback(lambda x, terms=2: sum(x**k for k in range(terms))), dim=1)
    assert model.with_params(terms=4).drift([2.0]) == 15


@pytest.mark.parametrize(
    "drift",
    [
        lambda x, t: np.where(t > 5, np.random.normal(), 0) - x,  # noqa: NPY002
        lambda x, level=0.0, rng=np.random.default_rng(0): level * rng.normal() - x,  # noqa: B008
        lambda x: np.maximum(x - 10, 0) * random.gauss(0, 1),
        lambda x, draw=random.random: np.maximum(x - 10, 0) * draw(),
    ],
)
def test_random_draws_that_vanish_at_the_test_points_are_refused_too(drift):
    with pytest.raises(dw.TraceError, match="random numbers"):
        dw.Model(drift, dim=1)


def test_draws_from_a_fixed_seed_are_constants():
    model = dw.Model(lambda x: np.random.default_rng(1).normal(size=(9, 9)) @ x, dim=9)
    assert model.jacobian(np.ones(9)) == pytest.approx(np.random.default_rng(1).normal(size=(9, 9)))


@pytest.mark.parametrize("kind", ["CubicSpline", "interp1d", "make_interp_spline"])
def test_a_scipy_interpolator_is_refused_with_the_spelling_that_works(kind):
    from scipy import interpolate

    forcing = getattr(interpolate, kind)(np.arange(5.0), np.arange(5.0) ** 2)
    with pytest.raises(dw.TraceError, match=r"np\.interp"):
        dw.Model(lambda x, t: forcing(t) - x, dim=1)
