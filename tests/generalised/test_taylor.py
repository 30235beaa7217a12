"""Taylor arithmetic, through the generalised flow that is built on it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import driftwell as dw
from driftwell._support.native import core
from driftwell._tracing import Scope, Symbolic
from driftwell.generalised import flow, flow_jacobian

COUNT = 11
K = np.arange(COUNT)
FACTORIAL = special.factorial(K)
# The first slope is zero and the second state starts at zero, where guards on single terms would go wrong.
CURVES = np.array([[0.45, 0.0, 0.3, -0.2, 0.1], [0.0, 0.35, -0.15, 0.1, 0.05]]).T

# By operation: the traced function, and its continuation to complex numbers near the curves if that differs.
CASES = {
    "add": [lambda a, b: a + b],
    "subtract": [lambda a, b: a - b],
    "multiply": [lambda a, b: a * b + a * a],
    "divide": [lambda a, b: b / a],
    "negative": [lambda a, b: -a],
    "positive": [lambda a, b: +a],
    "absolute": [lambda a, b: np.abs(b - a), lambda a, b: a - b],
    "sign": [lambda a, b: np.sign(-a) * b, lambda a, b: -b],
    "floor": [lambda a, b: np.floor(a + 2) * b, lambda a, b: 2 * b],
    "ceil": [lambda a, b: np.ceil(a + 2) * b, lambda a, b: 3 * b],
    "rint": [lambda a, b: np.rint(a + 2) * b, lambda a, b: 2 * b],
    "remainder": [lambda a, b: (b + 1) % a, lambda a, b: b + 1 - 2 * a],
    "minimum": [np.minimum, lambda a, b: b],
    "maximum": [np.maximum, lambda a, b: a],
    "less": [lambda a, b: (b < a) * a, lambda a, b: a],
    "less_equal": [lambda a, b: (a <= b) * a + b, lambda a, b: b],
    "equal": [lambda a, b: (a == b) * a + b, lambda a, b: b],
    "not_equal": [lambda a, b: (a != b) * a, lambda a, b: a],
    "where": [lambda a, b: np.where(a > 0, a * b, np.log(-a)), lambda a, b: a * b],
    "sqrt": [lambda a, b: np.sqrt(a)],
    "cbrt": [lambda a, b: np.cbrt(-a), lambda a, b: -(a ** (1 / 3))],
    "power": [lambda a, b: a**2.3 + a**b + 3.0**b],
    "hypot": [lambda a, b: np.hypot(b, a), lambda a, b: np.sqrt(a * a + b * b)],
    "arctan2": [lambda a, b: np.arctan2(b, a), lambda a, b: np.arctan(b / a)],
    "arccosh": [lambda a, b: np.arccosh(a + b + 2)],
    "erf": [lambda a, b: special.erf(a + b)],
    "erfc": [lambda a, b: special.erfc(a + b)],
    "gammaln": [lambda a, b: special.gammaln(a + b + 1), lambda a, b: special.loggamma(a + b + 1)],
    "polygamma": [lambda a, b: special.digamma(a + b + 1)],
}
for name in ["exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"]:
    CASES[name] = [lambda a, b, function=getattr(np, name): function(a + b / 2)]  # noqa: B008
for name in ["arcsin", "arccos", "arctan", "arcsinh", "arctanh"]:
    CASES[name] = [lambda a, b, function=getattr(np, name): function(a + b / 2)]  # noqa: B008


def coefficients(function, curves):
    model = dw.Model(dim=curves.shape[1], observe=lambda x: function(*x))
    coords = np.vstack([curves, np.zeros((COUNT - len(curves), curves.shape[1]))]) * FACTORIAL[:, None]
    return flow(model, coords, of="observe")[:, 0] / FACTORIAL


def test_every_operation_has_a_case():
    made_by_the_library = {"mul_add", "mul_sub", "neg_mul_add", "guarded_multiply"}
    assert set(core.operations) - set(CASES) == made_by_the_library


@pytest.mark.parametrize("name", CASES)
def test_coefficients_match_cauchys_integral_formula(name):
    circle = 0.45 * np.exp(2j * np.pi * np.arange(128) / 128)
    values = CASES[name][-1](*np.polynomial.polynomial.polyval(circle, CURVES))
    expected = np.fft.fft(values)[:COUNT].real / 128 / 0.45**K
    assert_allclose(coefficients(CASES[name][0], CURVES), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (np.exp, 1 / FACTORIAL),
        (np.log1p, np.append(0, -((-1.0) ** K[1:]) / K[1:])),
        (lambda x: (1 + x) ** 0.37, special.binom(0.37, K)),
        (lambda x: 1 / (1 - x - x * x), [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]),
        (np.tan, [0, 1, 0, 1 / 3, 0, 2 / 15, 0, 17 / 315, 0, 62 / 2835, 0]),
        (lambda x: special.gammaln(1 + x), [0, -np.euler_gamma, *(special.zeta(K[2:]) * (-1.0) ** K[2:] / K[2:])]),
        (lambda x: np.sqrt(np.maximum(x - 1, 0)), np.zeros(COUNT)),
    ],
)
def test_maclaurin_series_are_the_textbook_ones(function, expected):
    assert_allclose(coefficients(function, np.array([[0.0], [1.0]])), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"gammaln", "polygamma"}))
def test_the_number_of_operations_is_at_most_quadratic_in_the_order(name):
    observe = dw.Model(dim=2, observe=lambda x: CASES[name][0](*x)).equations({}).functions["observe"]

    def size(order):
        scope = Scope()
        curve = scope.variable((order + 1, 2))
        terms = core.taylor(scope.graph, scope.call(observe, state=curve[0], time=0.0).ids, curve.ids)
        return scope.function(Symbolic(scope, terms), state=curve).size

    assert size(60) < 4.2 * size(30)


def test_flows_are_the_chain_rule_and_its_local_linear_part():
    model = dw.Model(lambda x, t: x**3 + t**2, dim=1)
    x, v, a, t = 0.7, -1.2, 0.4, 2.0
    coords = np.array([[x], [v], [a], [9.0]])
    first = [x**3 + t**2, 3 * x**2 * v + 2 * t]
    assert_allclose(flow(model, coords, t=t)[:, 0], [*first, 3 * x**2 * a + 6 * x * v**2 + 2])
    assert_allclose(flow(model, coords, t=t, flow="local")[:, 0], [*first, 3 * x**2 * a])


def test_a_large_matrix_product_acts_on_each_order():
    rng = np.random.default_rng(0)
    matrix, coords = rng.normal(size=(40, 40)), rng.normal(size=(3, 5, 40))
    assert_allclose(flow(dw.Model(lambda x: matrix @ x, dim=40), coords), coords[:, :4] @ matrix.T, atol=1e-12)


def test_jacobians_are_the_flows_derivative_and_equation_3_28():
    model = dw.Model(lambda x, t: [np.sin(x[0] * x[1] + t), x[0] / (2 + x[1])], dim=2)
    coords, nudges = np.random.default_rng(1).normal(size=(5, 2)) / 2, 1e-6 * np.eye(10).reshape(10, 5, 2)
    differences = (flow(model, coords + nudges) - flow(model, coords - nudges)).reshape(10, 8).T / 2e-6
    assert_allclose(flow_jacobian(model, coords).reshape(8, 10), differences, atol=1e-8)
    local = flow_jacobian(model, coords, flow="local").reshape(8, 10)
    assert_allclose(local, np.kron(np.eye(4, 5), model.jacobian(coords[0])))


def test_hidden_code_has_only_a_local_flow():
    model, coords = dw.Model(dw.callback(lambda x: np.sin(x)), dim=1), np.array([[0.3], [1.0], [2.0], [0.0]])
    assert_allclose(flow(model, coords, flow="local")[1:, 0], np.cos(0.3) * np.array([1, 2]), rtol=1e-6)
    with pytest.raises(ValueError, match=r"dw\.callback"):
        flow(model, coords)


def test_a_singular_point_is_an_error_and_not_a_nan():
    with pytest.raises(ValueError, match="not finite at 1 of 2 states"):
        flow(dw.Model(np.sqrt, dim=1), [[[1.0], [1.0], [1.0]], [[0.0], [1.0], [1.0]]])
