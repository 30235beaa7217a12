import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import driftwell as dw

RNG = np.random.default_rng(0)
TIMES = np.cumsum(RNG.exponential(0.3, 40))
Y = np.where(RNG.random(40) < 0.2, np.nan, np.sin(TIMES) + 0.4 * RNG.normal(size=40))
PRIOR = dw.Gaussian(0.2, 0.5)
RELAXING = dw.Model(
    lambda x, a=1.0: -a * x, dim=1, noise=dw.White(lambda q=0.5: q), obs_noise=dw.Independent(lambda r=0.2: r)
)
PENDULUM = dw.Model(
    lambda x, g=1.0, c=0.3: [x[1], -g * np.sin(x[0]) - c * x[1]],
    dim=2,
    noise=dw.White(lambda q=0.1: [0, q]),
    observe=lambda x: x[0],
    obs_noise=dw.Independent(lambda r=0.2: r),
)


def differences(function, theta, step=1e-5):
    steps = step * np.maximum(np.abs(theta), 0.1)
    return np.array([function(theta + shift) - function(theta - shift) for shift in np.diag(steps)]) / (2 * steps)


def dense(a, q, r):
    """The log density of Y under RELAXING, from its whole covariance."""
    t, y = TIMES[Y == Y] - TIMES[0], Y[Y == Y]
    cov = q / (2 * a) * np.exp(-a * abs(t - t[:, None])) + (0.5 - q / (2 * a)) * np.exp(-a * (t + t[:, None]))
    return stats.multivariate_normal.logpdf(y, 0.2 * np.exp(-a * t), cov + r * np.eye(len(t)))


def test_a_linear_model_has_the_dense_gaussian_likelihood_and_its_gradient():
    ll = dw.likelihood(RELAXING, TIMES, Y, prior=PRIOR, free=["a", "q", "r"])
    sets = np.exp(RNG.normal(size=(37, 3)))
    values, gradients = ll.value_and_grad(sets)
    assert ll.names == ("a", "q", "r")
    np.testing.assert_allclose(values, [dense(*row) for row in sets], rtol=1e-11)
    np.testing.assert_allclose(ll(sets), values, rtol=1e-13)
    np.testing.assert_allclose([ll(row) for row in sets], values, rtol=1e-12)
    wanted = [differences(lambda theta: dense(*theta), row) for row in sets[:5]]
    np.testing.assert_allclose(gradients[:5], wanted, rtol=1e-6, atol=1e-7)


def random_linear(seed):
    """A model with parameters in every part, and all that a call needs."""
    rng = np.random.default_rng(seed)
    dim, outputs, is_discrete = rng.integers(1, 5), rng.integers(1, 4), seed % 4 == 3
    params = {"A": 0.4 * rng.normal(size=(dim, dim)) - (not is_discrete) * np.eye(dim), "b": rng.normal(size=dim)}
    params |= {"s": 0.7, "C": rng.normal(size=(outputs, dim)), "r": rng.uniform(0.2, 1, outputs), "kick": 0.5}
    root = rng.normal(size=(dim, dim))
    motion = {"step" if is_discrete else "drift": lambda x, u, A, b: A @ x + b * u}
    kinds = [dw.White, lambda cov: dw.Coloured(cov, dw.kernels.Matern(1.5, lambda w=0.8: w)), dw.White, dw.Independent]
    model = dw.Model(
        **motion,
        dim=dim,
        noise=kinds[seed % 4](lambda s: s * s * (root @ root.T)),
        observe=lambda x, C: C @ x,
        obs_noise=(dw.White if seed % 8 == 2 else dw.Independent)(lambda r: r),
        events=[dw.Event(lambda x, kick: kick * x + 1, at=[3.0, 7.0])],
        totals=[0] * (seed % 3 == 0),
        inputs=["u"],
        params=params,
    )
    times = np.cumsum(rng.integers(1, 4, 25) if is_discrete else rng.exponential(0.5, 25))
    y = np.where(rng.random((2, 25, outputs)) < 0.2, np.nan, rng.normal(size=(2, 25, outputs)))
    prior = dw.Gaussian(lambda m=0.3: m, lambda v=2.0: v)
    return model, times, y, {"prior": prior, "t0": 0, "inputs": {"u": rng.normal(size=25)}}


@pytest.mark.parametrize("seed", range(24))
def test_random_linear_models_have_the_general_filters_likelihood_and_its_differences(seed):
    model, times, y, options = random_linear(seed)
    ll = dw.likelihood(model, times, y, free=[*model.params, "m", "v"], **options)
    theta, direction = ll.start * np.random.default_rng(seed).uniform([[0.8], [-1]], [[1.2], [1]], (2, len(ll.start)))

    def filtered(step):
        with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
            return dw.filter(model, times, y, params=ll.named(theta + step * direction), **options).log_likelihood.sum()

    value, gradient = ll.value_and_grad(theta)
    assert ll._lanes is not None
    assert value == pytest.approx(filtered(0), rel=1e-9)
    assert gradient @ direction == pytest.approx((filtered(1e-5) - filtered(-1e-5)) / 2e-5, rel=1e-5, abs=1e-5)


def random_nonlinear(seed):
    rng = np.random.default_rng(seed)
    dim, bend = 1 + seed % 2, [np.sin, np.tanh, lambda x: x**3 / 3][seed % 3]
    mixing = rng.normal(size=(dim, dim)) * 0.3 - np.eye(dim)
    model = dw.Model(
        lambda x, a=1.0, b=0.5: a * (mixing @ x) - b * bend(x),
        dim=dim,
        noise=dw.White(diffusion=lambda x, s=0.4, k=0.1: s * np.sqrt(1 + k * x * x)),
        observe=lambda x, c=0.1: x[0] + c * x[-1] ** 2,
        obs_noise=dw.Independent(lambda r=0.1: r),
    )
    return model, dw.simulate(model, PRIOR, TIMES, seed=seed).y[0]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["default", "cubature", "linearised", "grid", "generalised"])
def test_random_nonlinear_models_have_gradients_that_match_differences(kind, seed):
    model, y = random_nonlinear(seed)
    grid = dw.GridFilter(dw.Grid(-4, 4, [200, (40, 40)][model.dim - 1]))
    method = {"default": None, "grid": grid, "generalised": dw.Generalised(2)}.get(kind, "kalman")
    method = dw.Kalman(moments=kind) if method == "kalman" else method
    ll = dw.likelihood(model, TIMES, y, prior=PRIOR, free=list(model.params), method=method)
    theta, direction = ll.start * np.random.default_rng(seed).uniform([[0.9], [-1]], [[1.1], [1]], (2, len(ll.start)))
    value, gradient = ll.value_and_grad(theta)
    up, down = ll(theta + np.outer([2e-3, -2e-3], direction))
    assert gradient @ direction == pytest.approx((up - down) / 4e-3, rel=1e-3, abs=2e-3)
    assert value == pytest.approx(
        dw.filter(model, TIMES, y, prior=PRIOR, params=ll.named(theta), method=method).log_likelihood, abs=0.1
    )


@pytest.mark.parametrize("method", [None, dw.Kalman(), dw.Kalman(moments="linearised")])
def test_a_nonlinear_likelihood_is_smooth_along_a_line(method):
    ll = dw.likelihood(PENDULUM, TIMES, Y, prior=PRIOR, free=["g", "q"], method=method)
    places = np.linspace(-1, 1, 41)
    values = ll(ll.start * (1 + 0.1 * places[:, None]))
    assert np.abs(values - np.polyval(np.polyfit(places, values, 6), places)).max() < 1e-4


def test_a_model_with_no_noise_has_the_likelihood_of_its_one_path():
    counts = RNG.poisson(20, 40)
    model = dw.Model(lambda x, k=0.8, top=30.0: k * x * (1 - x / top), dim=1, observe=lambda x: stats.poisson(x))

    def exact(theta):
        k, top, first = theta
        return stats.poisson.logpmf(counts, top / (1 + (top / first - 1) * np.exp(-k * TIMES))).sum()

    ll = dw.likelihood(model, TIMES, counts, prior=lambda first=10.0: first, t0=0, free=["k", "top", "first"])
    value, gradient = ll.value_and_grad(ll.start)
    assert value == pytest.approx(exact(ll.start), abs=1e-4)
    np.testing.assert_allclose(gradient, differences(exact, ll.start), rtol=1e-4)


def test_a_stationary_prior_and_a_causes_cov_and_width_follow_the_parameters():
    seen, lags = Y == Y, abs(TIMES - TIMES[:, None])

    def exact(theta):
        cov = theta[1] / (2 * theta[0]) * np.exp(-theta[0] * lags) + 0.2 * np.eye(40)
        return stats.multivariate_normal.logpdf(Y[seen], None, cov[seen][:, seen])

    cause = dw.Coloured(lambda a=1.0, q=0.5: q / (2 * a), dw.kernels.Exponential(lambda a=1.0: 1 / a))
    caused = dw.Model(dim=1, observe=lambda x, u: x + u, causes={"u": cause}, obs_noise=dw.Independent(0.2))
    for model, prior in ((RELAXING, "stationary"), (caused, 0)):
        value, gradient = dw.likelihood(model, TIMES, Y, prior=prior, free=["a", "q"]).value_and_grad([0.4, 1.3])
        assert value == pytest.approx(exact([0.4, 1.3]), rel=1e-10)
        np.testing.assert_allclose(gradient, differences(exact, np.array([0.4, 1.3])), rtol=1e-6)


def test_a_parameter_that_shapes_the_graph_still_has_a_gradient():
    model = dw.Model(
        step=lambda x, a=1.0: linalg.expm([[-a]]) @ x, dim=1, noise=dw.Independent(1), obs_noise=dw.Independent(0)
    )
    y = RNG.normal(size=20)
    value, gradient = dw.likelihood(model, range(1, 21), y, prior=0, t0=0, free=["a"]).value_and_grad(0.7)
    before = np.r_[0, y[:-1]] * np.exp(-0.7)
    assert value == pytest.approx(stats.norm.logpdf(y, before).sum())
    assert gradient == pytest.approx([-(y - before) @ before], rel=1e-6)


def test_a_coefficient_that_starts_at_zero_does_not_hide_a_nonlinear_term():
    model = dw.Model(lambda x, b=0.0: -x - b * x**3, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(0.2))
    exact = dw.filter(model, TIMES, Y, prior=PRIOR, params={"b": 2}, method=dw.GridFilter(dw.Grid(-4, 4, 300)))
    assert dw.likelihood(model, TIMES, Y, prior=PRIOR, free=["b"])(2) == pytest.approx(exact.log_likelihood, abs=0.1)


@pytest.mark.parametrize("model", [RELAXING, PENDULUM])
def test_invalid_values_give_minus_infinity_and_spare_the_other_sets(model):
    ll = dw.likelihood(model, TIMES, Y, prior=PRIOR, free={"q": None, "r": (0, 5)})
    values, gradients = ll.value_and_grad([[-1, 1], [1, np.nan], [0.5, 0.2], [1, 6], [np.inf, 1]])
    assert values.tolist() == [-np.inf, -np.inf, pytest.approx(ll([0.5, 0.2])), -np.inf, -np.inf]
    assert gradients.any(axis=1).tolist() == [False, False, True, False, False]


def test_a_covariance_matrix_is_made_symmetric_and_must_be_valid():
    model = dw.Model(dim=2, noise=dw.White(lambda Q: Q), obs_noise=dw.Independent(0.0), params={"Q": np.eye(2)})
    steps = RNG.normal(size=(30, 2))
    ll = dw.likelihood(model, range(1, 31), steps.cumsum(axis=0), prior=0, t0=0, free=["Q"])
    value, gradient = ll.value_and_grad([2, 0.4, 0.6, 1])
    assert ll.names == ("Q[0, 0]", "Q[0, 1]", "Q[1, 0]", "Q[1, 1]")
    assert value == pytest.approx(stats.multivariate_normal.logpdf(steps, None, [[2, 0.5], [0.5, 1]]).sum())
    np.testing.assert_allclose(gradient, differences(ll, np.array([2, 0.4, 0.6, 1])), rtol=1e-6)
    assert ll([1, 2, 2, 1]) == -np.inf


@pytest.mark.any_isa
@pytest.mark.parametrize("model", [RELAXING, PENDULUM])
def test_pickles_threads_and_executors_give_the_same_numbers(model):
    options = {"prior": dw.Gaussian(lambda m=0.2: m, 0.5), "free": {"q": stats.gamma(2), "m": None}}
    ll, sets = dw.likelihood(model, TIMES, Y, threads=1, **options), RNG.uniform(0.1, 1, (5, 2))
    wanted = ll(sets)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ll))(sets), wanted)
    np.testing.assert_array_equal(dw.likelihood(model, TIMES, Y, threads=2, **options)(sets), wanted)
    with ThreadPoolExecutor(4) as threads, ProcessPoolExecutor(1) as processes:
        np.testing.assert_allclose(list(threads.map(ll, sets)), wanted, rtol=1e-12)
        np.testing.assert_allclose(dw.likelihood(model, TIMES, Y, executor=processes, **options)(sets), wanted, 1e-12)


def test_theta_may_be_named_and_later_changes_to_the_data_do_not_reach_it():
    y = Y.copy()
    ll = dw.likelihood(RELAXING, TIMES, y, prior=PRIOR, free=["a", "q"])
    y[:] = 0
    wanted = pytest.approx(dense(2, 3, 0.2))
    assert ll({"q": 3, "a": 2}) == ll(pd.Series({"q": 3, "a": 2})) == ll(np.float32([2, 3])) == wanted
    assert ll(pd.DataFrame({"q": [3], "a": [2]})).tolist() == [wanted]
    with pytest.raises(ValueError, match=r"Give \(2,\) or \(sets, 2\)"):
        ll([1, 2, 3])


def test_particles_give_an_estimate_and_no_gradient():
    ll = dw.likelihood(RELAXING, TIMES, Y, prior=PRIOR, free=["a"], method=dw.Particle(5000, seed=0))
    assert ll(0.7) == ll(0.7) == pytest.approx(dense(0.7, 0.5, 0.2), abs=0.5)
    with pytest.raises(ValueError, match="no gradient"):
        ll.value_and_grad(0.7)


@pytest.mark.parametrize("sigma", [0.05, 0.25, 0.4])
def test_a_square_root_rate_seen_exactly_has_the_noncentral_chi_square_likelihood(sigma):
    rng, rate = np.random.default_rng(1), [0.04]
    intervals = rng.uniform(0.05, 0.3, 150)

    def law(before, h, a=0.5, b=0.04, s=sigma):
        scale = s * s * -np.expm1(-a * h) / (4 * a)
        return stats.ncx2(4 * a * b / s**2, before * np.exp(-a * h) / scale, scale=scale)

    for h in intervals:
        rate.append(law(rate[-1], h).rvs(random_state=rng))
    noise, y = dw.White(diffusion=lambda x, s=sigma: s * np.sqrt(x)), np.array(rate)
    model = dw.Model(lambda x, a=0.5, b=0.04: a * (b - x), dim=1, noise=noise, obs_noise=dw.Independent(0))
    times = np.r_[0, intervals.cumsum()]
    from_point = dw.likelihood(model, times[1:], y[1:], prior=0.04, t0=0, free=list("abs"))
    stationary = dw.likelihood(model, times, y, prior="stationary", free=list("abs"))
    for a, b, s in from_point.start * [[1, 1, 1], [1.5, 0.8, 1.1]]:
        exact = law(y[:-1], intervals, a, b, s).logpdf(y[1:]).sum()
        first = stats.gamma.logpdf(0.04, 2 * a * b / s**2, scale=s * s / (2 * a))
        assert from_point([a, b, s]) == pytest.approx(exact, abs=0.1)
        assert stationary([a, b, s]) - from_point([a, b, s]) == pytest.approx(first, abs=1e-3)


@pytest.mark.parametrize(("calculus", "shift"), [("ito", -0.045), ("stratonovich", 0)])
def test_geometric_growth_seen_exactly_has_the_lognormal_likelihood(calculus, shift):
    y = np.exp(np.cumsum(0.15 * RNG.normal(size=100)))
    y[10:12] *= 3
    noise = dw.White(diffusion=lambda x: 0.3 * x, calculus=calculus)
    model = dw.Model(lambda x, m=0.1: m * x, dim=1, noise=noise, obs_noise=dw.Independent(0))
    ll = dw.likelihood(model, np.arange(1, 100) / 4, y[1:], prior=y[0], t0=0, free=["m"])
    assert ll(0.1) == pytest.approx(
        stats.lognorm.logpdf(y[1:], 0.15, scale=y[:-1] * np.exp((0.1 + shift) / 4)).sum(), abs=0.05
    )
