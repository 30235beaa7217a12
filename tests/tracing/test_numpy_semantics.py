"""Options, booleans and singular points mean in a trace what they mean in NumPy and SciPy."""

import math

import numpy as np
import pytest
from scipy import ndimage, signal, special, stats

import driftwell as dw

TABLE, PLACES = np.array([0, 0.5, 1, 2]), np.array([2, 0, 1, 1])
POINTS = np.array([[0.3, -1.2, 2.5, 0.7], [1, 0, -1, 2], [0, 0, 0, 0], [-0.5, 0.5, 1.5, -2.5], [2.2, 0.25, 0.35, 0.9]])
NAMES = {"np": np, "math": math, "signal": signal, "special": special, "stats": stats, "TABLE": TABLE, "PLACES": PLACES}


@pytest.mark.parametrize(
    "expression",
    [
        "np.c_[x] * [1, 2]",
        "np.r_[0:2, x]",
        "np.r_['0,2', x, -x][1]",
        "~np.r_[x > 0, x < 0]",
        "np.array(X, order='F').ravel('K')",
        "np.nan_to_num(np.log(x), True, 2, neginf=3)",
        "1 // x",
        "math.isclose(x[0], 1 + 1e-6) + 2 * math.isclose(x[0], 1e-9) + 4 * math.isclose(x[0], 2, rel_tol=0.1)",
        "signal.square(3 * x, 0.3) + signal.sawtooth(3 * x) + signal.sawtooth(x, 0.4)",
        "special.gamma(x) + special.softplus(x) + special.log_softmax(x)",
        "special.loggamma(x)",
        "special.logsumexp(X, 1, TABLE.reshape(2, 2))",
        "np.sum(x > 0, dtype=bool) + 2 * np.sum(x, dtype=int)",
        "np.prod(x > 0) + np.prod(x > 0)",
        "np.any(x[:1]) + 2 * np.all(x[1]) + 4 * np.logical_or.accumulate(x)",
        "np.add(x > 0, x > 1, dtype=float)",
        "(x > 0) @ (x > 0)",
        "~np.zeros_like(x > 0)",
        "np.subtract.reduce(X, 1, keepdims=True, initial=3) * [1, 2]",
        "np.diff(x > 0)",
        "np.diff(X, 2, axis=0, prepend=0, append=X)",
        "np.mean(x, where=x >= 0) + np.nanmean(np.sqrt(x))",
        "np.average(X, 0, weights=1 + x[:2] ** 2)",
        "np.bincount(PLACES, x, 5)",
        "np.digitize(x, TABLE) + 10 * np.digitize(x, TABLE[::-1], right=True)",
        "np.sort(X, None)",
        "(np.put(x, [0, 5], 1e-12 * x[1], 'clip'), x)[1]",
        "(np.putmask(x, x > 0.5, [7, 8]), x)[1]",
        "(np.place(x, PLACES == 1, -x), x)[1]",
        "(np.copyto(x, 3, where=x < 0), x)[1]",
        "np.linalg.det(X) + np.linalg.det(np.outer(x, x) * [1, 0, 1, 1])",
        "np.linalg.diagonal(np.stack([X, X.T]))",
        "np.linalg.cholesky(np.outer(x, x) + np.eye(4))",
        "np.linalg.cholesky(np.outer(x, x) + np.eye(4), upper=True)",
        "np.interp(np.sqrt(x), TABLE, TABLE**2)",
        "np.interp(3 * x, TABLE - 0.7, TABLE**2, period=3)",
        "np.searchsorted(TABLE, np.sqrt(x))",
        "stats.poisson.logpmf(0, x)",
        "stats.binom.logpmf(0, 5, x)",
        "stats.gamma.logpdf(-1, x)",
        "stats.norm.cdf(1, scale=x)",
    ],
)
def test_the_trace_gives_what_the_expression_gives(expression):
    names = dict(NAMES)
    exec(f"def values(x):\n    X = x.reshape(2, 2)\n    return np.ravel({expression})", names)
    values = names["values"]
    with np.errstate(all="ignore"):
        expected = np.array([values(point.copy()) for point in POINTS], float)
    count = expected.shape[1]
    model = dw.Model(lambda x: np.concatenate([np.zeros(4), values(x[:4])]), dim=4 + count)
    np.testing.assert_allclose(model.drift(np.pad(POINTS, ((0, 0), (0, count))))[:, 4:], expected, 1e-10, 1e-13)


@pytest.mark.parametrize(
    "drift",
    [
        lambda x: ndimage.maximum(x, PLACES) - x,
        lambda x: np.pad(x, 1, "reflect", reflect_type="odd")[2:],
        lambda x: np.gradient(x, edge_order=2),
        lambda x: np.linalg.det(np.stack([x.reshape(2, 2)] * 4)),
    ],
)
def test_what_has_no_rule_is_refused_and_not_mistaken_for_something_else(drift):
    with pytest.raises(dw.TraceError, match="cannot be traced"):
        dw.Model(drift, dim=4)


def test_a_cholesky_factor_serves_as_a_diffusion_where_its_matrix_is_singular():
    shared = dw.White(diffusion=lambda x: np.linalg.cholesky(np.array([[x[2], x[2], 0], [x[2], 1, 0], [0, 0, 0]])))
    for level in (0, 0.5):
        run = dw.simulate(dw.Model(dim=3, noise=shared), [0, 0, level], [0, 1], paths=20_000, dt=1, seed=0)
        assert run.cov[1, :2, :2] == pytest.approx(np.array([[level, level], [level, 1]]), abs=0.04)
