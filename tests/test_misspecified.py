"""The theory of the (r, s) filters under a missing drift, against reference values and simulated filters."""

import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import linalg, optimize

import driftwell as dw
from driftwell.misspecified import optimal, steady_state, transient, tune

pytestmark = pytest.mark.any_isa

SYSTEMS = [(0.5, 8.5, 0.8, 6.3, 9.9), (2.5, 2.9, 18, 26, 1.2), (-1, 2, 1.5, 0.5, 3)]
REFERENCE = {
    "rate": (-16.69509330, -3.54925977, -7.25808951),
    "mse": (1.14772906, 18.58732471, 0.61141792),
    "r": (0.12892956, 0.99270115, 0.09267674),
    "s": (-1.17744543, -0.01344878, -1.18674469),
    "other r": (27.869115, 0.070561, 1.840489),
    "local": ((30.352936, 0.049398), (1.090160, 17.154951), (4.306655, 0.181640)),
    "bayes": ((0.311290, 10.710667), (18.470581, 18.589863), (0.325694, 1.018002)),
    "bounds": ((-7.146932, 0), (-0.047273, 0), (-1.420751, -1.043015)),
}
PLANE = (
    np.array([[-0.5, 1], [-1, -0.2]]),
    np.array([[1.0, 0.5]]),
    np.array([[1, 0.3], [0.3, 0.6]]),
    0.2,
    np.array([2.0, -1]),
)


@pytest.mark.parametrize("k", range(3))
def test_reference_values(k):
    system, expected = SYSTEMS[k], {name: values[k] for name, values in REFERENCE.items()}
    best, bayes = optimal(*system), steady_state(*system, 1, 0)
    for name in ("rate", "mse", "r", "s"):
        assert getattr(best, name) == pytest.approx(expected[name], abs=1e-8)
    assert best.calibrated and best.cov == pytest.approx(best.mse)
    assert best.r_for(best.s) == pytest.approx(sorted([expected["r"], expected["other r"]]), abs=1e-6)
    (local,) = best.r_for(0)
    assert (local, steady_state(*system, local, 0).cov) == pytest.approx(expected["local"], abs=1e-6)
    assert (bayes.cov, bayes.mse) == pytest.approx(expected["bayes"], abs=1e-6)
    assert best.s_bounds == pytest.approx(expected["bounds"], abs=1e-6)
    assert [steady_state(*system, r, best.s_for(r)).mse for r in (0.01, 50)] == pytest.approx([best.mse] * 2)


def test_a_stable_signal_may_have_no_calibrated_pair():
    best = optimal(-3, 1, 1, 1, 1)
    assert not best.calibrated and best.cov < 1 / 6 < best.mse
    assert best.mse == pytest.approx(
        optimize.minimize_scalar(lambda s: steady_state(-3, 1, 1, 1, 1, 1, s).mse, bounds=(-50, 0.9)).fun
    )
    assert best.s_bounds[0] == best.s_bounds[1] == pytest.approx(best.s_for(np.geomspace(1e-9, 10, 50)).min())


def test_inflation_alone_can_need_less_than_the_printed_bound():
    assert optimal(0, 1, 1, 1, 0.35).r_for(0) == pytest.approx([1.412], abs=1e-3)


@pytest.mark.parametrize("system", [(2.5, 2.9, 18, 26, 0), (*PLANE[:4], 0)])
def test_a_right_model_is_best_filtered_by_bayes_rule(system):
    best = optimal(*system)
    assert (best.r, best.s) == pytest.approx((1, 0), abs=1e-5) and best.calibrated


def test_copies_of_a_scalar_system_have_its_optimum():
    G, H, Sigma, Xi, b = SYSTEMS[0]
    best = optimal(G * np.eye(2), H, Sigma, Xi, [b, -b])
    assert (best.r, best.s, best.mse) == pytest.approx((0.12892956, -1.17744543, 2 * 1.14772906), rel=1e-5)


def test_no_pair_beats_the_multivariate_optimum():
    best = optimal(*PLANE)
    rivals = [
        steady_state(*PLANE, r, r - gain).mse
        for r in np.geomspace(1e-3, 1e3, 15)
        for gain in np.geomspace(0.1, 1e3, 25)
    ]
    assert best.mse <= min(rivals) < 1.02 * best.mse


def observed(system, times, paths):
    G, H, Sigma, Xi, b = (np.array(value, float) for value in system)
    G, H = np.atleast_2d(G, H)
    parts = {"dim": len(G), "noise": dw.White(Sigma), "observe": lambda x: H @ x, "obs_noise": dw.White(Xi)}
    run = dw.simulate(dw.Model(lambda x: G @ x + b, **parts), dw.Gaussian(0, 0.5), times, paths=paths, dt=1e-3, seed=3)
    return dw.Model(lambda x: G @ x, **parts), run


def test_the_transient_matches_simulated_filters_and_tends_to_the_steady_state():
    times = np.linspace(0, 1.5, 301)
    model, run = observed(PLANE, times, 3000)
    post = dw.filter(model, times, run.y, prior=dw.Gaussian(0, 0.5), method=dw.Kalman(0.5, -1))
    errors, theory = (post.mean - run.x)[:, ::100], transient(*PLANE, 0.5, -1, times[::100], cov=0.5)
    assert errors.mean(axis=0) == pytest.approx(theory.bias, abs=0.05)
    assert (errors**2).sum(axis=-1).mean(axis=0) == pytest.approx(theory.mse, rel=0.05)
    assert post.cov[0, ::100] == pytest.approx(theory.cov, abs=0.01)
    late, steady = transient(*PLANE, 0.5, -1, [0, 60], cov=0.5), steady_state(*PLANE, 0.5, -1)
    assert late.variance[-1] == pytest.approx(steady.variance) and late.bias[-1] == pytest.approx(steady.bias)
    assert linalg.eigvals(steady.rate).real.max() < 0


def test_the_tuner_finds_the_missing_drift_and_nearly_the_least_error():
    times = np.linspace(0, 300, 60_001)
    model, run = observed(SYSTEMS[2], times, 1)
    tuned = tune(model, times, run.y[0], prior=dw.Gaussian(0, 0.5))
    assert abs(tuned.b[0] - 3) < 3 * tuned.b_std[0] < 0.25
    post = dw.filter(model, times, run.y[0], prior=dw.Gaussian(0, 0.5), method=tuned.method)
    assert ((post.mean - run.x[0]) ** 2).mean() == pytest.approx(0.61141792, rel=0.08)
    assert post.cov[-1, 0, 0] == pytest.approx(0.61141792, rel=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: steady_state(*SYSTEMS[1], 1, 0.9), "unstable"),
        (lambda: steady_state(*SYSTEMS[1], 1, 2), "s < r"),
        (lambda: optimal(1, 1, 1, 0, 1), "Xi is singular"),
        (lambda: optimal(np.eye(2), [[1, 0]], 1, 1, 1), "every mode"),
        (
            lambda: tune(dw.Model(np.sin, dim=1, noise=dw.White(1), obs_noise=dw.White(1)), [0, 1], [0, 1], prior=0),
            "8 or more rows",
        ),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("units", [(1e-9, 1e9), (1e-30, 1e-30), (1e60, 1e60)])
def test_the_steady_error_does_not_depend_on_the_states_units(units):
    G, H, Sigma, d = np.array([[-1, 1], [-0.3, 0.2]]), np.array([[1, 0.3]]), np.diag([1, 0.5]), np.array(units)
    cov = linalg.solve_continuous_are(G.T, H.T, Sigma, 0.5)
    found = steady_state(G * d[:, None] / d, H / d, Sigma * d**2, 0.5, 0)
    assert found.variance / np.outer(d, d) == pytest.approx(cov)  # with nothing missing, Bayes' rule is honest


@pytest.mark.parametrize("cov", [1e9, 1e20, 1e40])
def test_a_vague_start_does_not_blur_the_transient(cov):
    found = transient(0, 1, 1, 1, 0, 1, 0, [0, 1], cov=cov)
    assert (found.cov[1], found.mse[1]) == pytest.approx((1 / np.tanh(1),) * 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: steady_state(-1, 1, 1, 1, 1e300),
        lambda: optimal(-1, 1e300, 1, 1, 1),
        lambda: optimal(-np.eye(2), 1, 1, 1, 1e300),
        lambda: transient(-1, 1, 1, 1, 1, 1, -1e100, [0, 1]),
        lambda: transient(-1, 1, 1, 1, 1, 1, 0, [0, 1e300]),
        lambda: dw.replicator(1e300 * np.eye(2), [1, 2], [0, 1]),
        lambda: dw.replicator(np.eye(2), [1, 2], [0, 1], mutation=[[-1e300, 1e300], [0, 0]]),
    ],
)
def test_absurd_values_are_refused(call):
    with pytest.raises(ValueError, match=r"units|End earlier"):
        call()


@pytest.mark.parametrize(("b", "limit"), [((3, 1), 1e-9), ((1, 3), 1e9)])
def test_an_error_that_only_tends_to_its_least(b, limit):
    system = -np.eye(2), np.diag([2.0, 1]), np.eye(2), np.eye(2), b
    best = dw.misspecified.optimal(*system)
    gains = np.geomspace(1, 100, 400) * max(limit, 1) ** 0.5
    least = min(dw.misspecified.steady_state(*system, limit, limit - gain).mse for gain in gains)
    assert not best.attained and 0.01 < best.r < 1e4
    assert best.mse == pytest.approx(1.001 * least, rel=3e-4)


@pytest.mark.any_isa
def test_tuning_a_nonlinear_model():
    model = dw.Model(lambda x, b=0.0: b - x - 0.1 * x**3, dim=1, noise=dw.White(0.5), obs_noise=dw.Independent(1.0))
    times, prior = np.arange(1500) * 0.1, dw.Gaussian(0, 1)
    run = dw.simulate(model, 0, times, params={"b": 2.0}, seed=0, paths=2)
    tuned = dw.misspecified.tune(model, times, run.y[0], prior=prior)
    with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
        posts = [dw.filter(model, times, run.y[1], prior=prior, method=m) for m in (tuned.method, dw.Kalman())]
    error, bayes = (np.mean((post.mean - run.x[1]) ** 2) for post in posts)
    assert abs(tuned.b[0] - 2) < 4 * tuned.b_std[0] < 0.6
    assert error < 0.5 * bayes and error == pytest.approx(tuned.mse, rel=0.2)
    assert tuned.plot(ax=Figure().subplots()).collections[0].get_array().max() >= tuned.mse
