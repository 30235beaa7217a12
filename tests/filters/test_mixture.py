import numpy as np
import pytest
from nonlinear_cases import CASES, errors
from scipy import integrate, special, stats

import cases
import driftwell as dw
import twins
from gaussian_reference import OSCILLATOR, ROWS, TIMES

UNIT, NOTHING, MIXTURE = dw.Gaussian(0, 1), [np.nan] * 2, dw.Mixture()


def quadrature(x, log_joint):
    """The mean, the deviation and the log of the integral."""
    weights = special.softmax(log_joint)
    mean = weights @ x
    return mean, (weights @ (x - mean) ** 2) ** 0.5, special.logsumexp(log_joint) + np.log(x[1] - x[0])


def assert_close(post, mean, std, evidence=None, tol=0.05, state=0):
    assert (post.mean[-1, state], post.std[-1, state]) == pytest.approx((mean, std), abs=tol * std)
    assert evidence is None or post.log_likelihood == pytest.approx(evidence, abs=4 * tol)


@pytest.mark.parametrize("name", CASES)
def test_the_default_matches_a_large_bootstrap_filter(name):
    found, miss, post = errors(name)
    assert np.max([*found.values()]) < 0.1
    assert abs(miss) < 0.5
    assert isinstance(post.method, dw.Mixture)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_linear_model_takes_one_component_and_is_exact(hidden):
    linear = OSCILLATOR
    functions = {"drift": lambda x: linear.A @ x + linear.b, "observe": lambda x: linear.H @ x}
    functions = {role: dw.callback(f) if hidden else f for role, f in functions.items()}
    model = dw.Model(**functions, dim=2, noise=dw.White(linear.Q), obs_noise=dw.Independent(linear.R))
    post = dw.smooth(model, TIMES, ROWS, prior=linear.prior, method=MIXTURE)
    _, (mean, cov), evidence = linear.solve(TIMES, ROWS)
    for found, expected in ((post.mean, mean), (post.cov, cov), (post.log_likelihood, evidence)):
        np.testing.assert_allclose(found, expected, atol=2e-3 if hidden else 1e-9)
    assert (post.components == 1).all()


def test_the_error_falls_with_the_tolerance():
    found = [errors("Ricker's map", dw.Mixture(tol))[0]["filtered"][0] for tol in (3e-2, 1e-3, 1e-5)]
    assert found[0] > 1.5 * found[1] > 2.25 * found[2]


@pytest.mark.parametrize(
    ("observe", "variance", "y", "error"),
    [
        (np.exp, 1, 3, 0.1),
        (np.exp, 100, 20, 0.1),
        (np.square, 1, 2, 0.1),
        (np.sin, 16, 0.5, 0.05),
        (abs, 4, 1, 0.3),
        (np.arctan, 400, 1.2, 0.01),
        (np.floor, 4, 1, 0.2),
    ],
)
def test_one_row_finds_every_peak(observe, variance, y, error):
    model = dw.Model(dim=1, observe=lambda x: observe(x), obs_noise=dw.Independent(error**2))
    x = np.linspace(-25, 25, 200_001)
    expected = quadrature(x, stats.norm.logpdf(x, 0.3, variance**0.5) + stats.norm.logpdf(y, observe(x), error))
    assert_close(dw.filter(model, [0], [y], prior=dw.Gaussian(0.3, variance)), *expected)


@pytest.mark.parametrize(
    ("law", "y"),
    [
        (lambda x: stats.poisson(np.exp(x)), 0),
        (lambda x: stats.poisson(np.exp(3 * x)), 500),
        (lambda x: stats.t(3, x, 0.1), 4),
        (lambda x: stats.laplace(x, 0.3), 1),
        (lambda x: stats.bernoulli(special.expit(4 * x)), 1),
        (lambda x: stats.nbinom(5, 5 / (5 + np.exp(x))), 30),
        (lambda x: stats.gamma(2, scale=np.exp(x)), 0.01),
        (lambda x: stats.norm(x, np.exp(x)), -1),
        (lambda x: stats.uniform(x - 1, 2), 1.5),
    ],
)
def test_an_observation_of_any_law_is_weighed_exactly(law, y):
    x = np.linspace(-12, 12, 100_001)
    likelihood = law(x).logpmf(y) if hasattr(law(0).dist, "pmf") else law(x).logpdf(y)
    post = dw.filter(dw.Model(dim=1, observe=law), [0], [y], prior=dw.Gaussian(0, 2), method=MIXTURE)
    assert_close(post, *quadrature(x, stats.norm.logpdf(x, 0, 2**0.5) + likelihood))


@pytest.mark.parametrize("y", [3, 3.03, 3.032])
def test_a_staircase_that_looks_straight_from_the_prior_is_found_out(y):
    model, x = (
        dw.Model(dim=1, observe=lambda x: np.floor(x), obs_noise=dw.Independent(0.01)),
        np.linspace(-9, 9, 90_001),
    )
    expected = quadrature(x, stats.norm.logpdf(x, 0, 2) + stats.norm.logpdf(y, np.floor(x), 0.1))
    assert_close(dw.filter(model, [0], [y], prior=dw.Gaussian(0, 4), method=MIXTURE), *expected, tol=0.2)


def test_an_exact_observation_leaves_the_belief_on_a_curve():
    model = dw.Model(dim=2, observe=lambda x: x[1] - x[0] ** 2, obs_noise=dw.Independent(0.0))
    x = np.linspace(-6, 6, 20_001)
    expected = quadrature(x, stats.norm.logpdf(x, 0.5) + stats.norm.logpdf(x * x - 1))
    assert_close(dw.filter(model, [0], [-1], prior=dw.Gaussian([0.5, 0], 1)), *expected)


@pytest.mark.parametrize("variance", [1e2, 1e3, 2e3, 1e4, 1e6])
@pytest.mark.parametrize("place", [[2, 7], [5, 5]])
def test_a_first_fix_from_ranges_and_a_vague_prior(variance, place):
    corners = np.array([[0, 0], [10, 0], [0, 10], [10, 10.0]])

    def ranges(x):
        return np.sqrt(((corners - x) ** 2).sum(axis=1))

    model = dw.Model(dim=2, observe=ranges, obs_noise=dw.Independent(0.01))
    post = dw.filter(model, [0], [ranges(np.array(place))], prior=dw.Gaussian([5, 5], variance))
    slopes = (place - corners) / ranges(np.array(place))[:, None]
    cov = 0.01 * np.linalg.inv(slopes.T @ slopes)
    np.testing.assert_allclose(post.mean[0], place, atol=0.005)
    np.testing.assert_allclose(post.cov[0], cov, atol=2e-4)
    peak = 4 * stats.norm.logpdf(0, 0, 0.1) + stats.norm.logpdf(place, 5, variance**0.5).sum()
    assert post.log_likelihood == pytest.approx(peak + np.linalg.slogdet(2 * np.pi * cov)[1] / 2, abs=0.2)


def test_an_angle_may_be_any_number_of_turns_off():
    model, x = dw.Model(dim=1, obs_noise=dw.Independent(0.01), obs_period=2 * np.pi), np.linspace(-20, 20, 80_001)
    expected = quadrature(
        x, stats.norm.logpdf(x, 0, 3) + 5 * stats.norm.logpdf((x - 1 + np.pi) % (2 * np.pi), np.pi, 0.1)
    )
    assert_close(dw.filter(model, range(5), [1] * 5, prior=dw.Gaussian(0, 9)), *expected)


def test_a_forecast_of_a_limit_cycle_stays_sharp():
    model, rng = dw.models.van_der_pol(obs_noise=dw.Independent(1.0)), np.random.default_rng(0)
    starts = [[2], [0]] + 0.1 * rng.normal(size=(2, 4000))
    solved = integrate.solve_ivp(
        lambda t, x: cases.van_der_pol(x.reshape(2, -1)).ravel(), (0, 15), starts.ravel(), rtol=1e-6
    )
    ends = solved.y[:4000, -1]
    ahead = dw.OnlineFilter(model, prior=dw.Gaussian([2, 0], 0.01), t0=0).forecast([15])
    assert_close(ahead, ends.mean(), ends.std(), tol=0.08)


@pytest.mark.parametrize("rate", [1e2, 1e3])
def test_a_fast_noisy_state_that_enters_squared_is_averaged(rate):
    noise = dw.White([0, 2 * rate])
    model = dw.Model(lambda x: [x[1] ** 2 - x[0], -rate * x[1]], dim=2, noise=noise, obs_noise=dw.Independent(1.0))
    post = dw.filter(model, [0, 2], [NOTHING] * 2, prior=dw.Gaussian([1, 0], [0, 1]))
    assert_close(post, 1, (-np.expm1(-4) / rate) ** 0.5, tol=0.1)


def test_a_fast_noisy_state_that_enters_linearly_takes_long_steps():
    noise = dw.White([0, 1e16])
    model = dw.Model(lambda x: [x[1] - x[0] ** 3, -1e8 * x[1]], dim=2, noise=noise, obs_noise=dw.Independent(1.0))
    x = np.linspace(-5, 5, 2001)
    assert_close(dw.filter(model, [0, 10], [NOTHING] * 2, prior=0), *quadrature(x, -(x**4) / 2)[:2], tol=0.1)


@pytest.mark.any_isa
@pytest.mark.parametrize(("bounds", "push"), [((None, 1), 2), ((0, 1), 0), ((0, None), -2)])
def test_a_reflecting_wall_gives_the_stationary_law(bounds, push):
    model = dw.Model(lambda x: push + 0 * x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), bounds=bounds)
    x = np.linspace(-20 if bounds[0] is None else bounds[0], bounds[1] or 20, 20_001)
    post = dw.filter(model, [0, 2], NOTHING, prior=0.5, method=MIXTURE)
    assert_close(post, *quadrature(x, 2 * push * x)[:2], tol=0.08)


def test_a_prior_is_truncated_to_the_bounds():
    model = dw.Model(dim=1, obs_noise=dw.Independent(1.0), bounds=(0, 3))
    law = stats.truncnorm(-0.25, 1.25, 0.5, 2)
    assert_close(dw.filter(model, [0], [np.nan], prior=dw.Gaussian(0.5, 4)), law.mean(), law.std())


def test_samples_keep_their_separate_peaks():
    rng = np.random.default_rng(0)
    points = rng.normal(np.where(rng.random(5000) < 0.7, 3, -3), 0.5)
    model = dw.Model(dim=1, observe=np.tanh, obs_noise=dw.Independent(1.0))
    weights = special.softmax(-((np.tanh(points) + 0.5) ** 2) / 2)
    mean = weights @ points
    assert_close(
        dw.filter(model, [0], [-0.5], prior=dw.Samples(points)), mean, (weights @ (points - mean) ** 2) ** 0.5, tol=0.02
    )


def test_doses_totals_and_a_nonlinear_reset_match_quadrature():
    """Each state is a function of the log of the rate alone."""
    events = [dw.Event(lambda x: [x[0] + 2 / (1 + x[0]), x[1], x[2]], at=[0, 1.5])]
    model = dw.Model(
        lambda x: [-np.exp(x[1]) * x[0], 0, np.exp(x[1]) * x[0]],
        dim=3,
        observe=lambda x: x[2],
        obs_noise=dw.Independent(0.04),
        events=events,
        totals=[2],
    )
    x, y = np.linspace(-5, 5, 4001), [np.nan, 0.9, 0.8]
    left = 2 * np.exp(-np.exp(x) * np.c_[[1, 1.5]])
    dosed = left[1] + 2 / (1 + left[1])
    totals = np.array([2 - left[0], left[0] - left[1] - dosed * np.expm1(-np.exp(x) / 2)])
    expected = quadrature(x, stats.norm.logpdf(x) + stats.norm.logpdf(np.c_[y[1:]], totals, 0.2).sum(axis=0))
    assert_close(dw.filter(model, [0, 1, 2], y, prior=dw.Gaussian(0, [0, 1, 0])), *expected, state=1)


def test_many_states_bend_only_where_the_model_is_nonlinear():
    """The last of 30 states is a double well, which drives nothing."""

    def drift(x):
        return np.append(np.roll(x[:-1], 1) - 2 * x[:-1], x[-1] - x[-1] ** 3)

    large = dw.Model(drift, dim=30, noise=dw.White(0.5), observe=lambda x: x[-2:], obs_noise=dw.Independent(2.0))
    small = dw.Model(lambda x: x - x**3, dim=1, noise=dw.White(0.5), obs_noise=dw.Independent(2.0))
    y = np.sin(np.arange(20.0)).reshape(10, 2)
    found = dw.smooth(large, range(10), y, prior=UNIT)
    expected = dw.smooth(small, range(10), y[:, 1], prior=UNIT, method=dw.GridFilter(dw.Grid(-6, 6, 400)))
    np.testing.assert_allclose(
        [found.mean[:, -1], found.std[:, -1]], [expected.mean[:, 0], expected.std[:, 0]], atol=0.04
    )


@pytest.mark.any_isa
@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
def test_it_does_as_well_as_dappers_best_on_lorenz63():
    assert np.median(twins.scores(63, None, cycles=200)) < 0.33


@pytest.mark.parametrize(("scale", "origin", "second"), [(1e-9, 0, 1e5), (1e7, 0, 1e-6), (1, 1e7, 1)])
def test_units_and_origins_do_not_matter(scale, origin, second):
    def run(scale, origin, second):
        model = dw.Model(
            lambda x: np.array([scale * x[1], -np.sin((x[0] - origin) / scale)]) / second,
            dim=2,
            noise=dw.White(np.array([0, 0.2]) / second),
            observe=lambda x: np.sin((x[0] - origin) / scale),
            obs_noise=dw.Independent(0.1),
        )
        post = dw.smooth(
            model, second * np.arange(8), np.sin(np.arange(8)), prior=dw.Gaussian([origin, 0], [scale**2, 1])
        )
        return (post.mean - [origin, 0]) / [scale, 1], post.std / [scale, 1]

    (mean, std), expected = run(scale, origin, second), run(1, 0, 1)
    assert np.abs([mean - expected[0], std - expected[1]] / std).max() < 0.08


def test_a_short_budget_and_mass_on_a_bound_are_reported():
    square = dw.Model(dim=1, observe=np.square, obs_noise=dw.Independent(0.01))
    with pytest.warns(dw.AccuracyWarning, match="budget of 1 "):
        dw.filter(square, [0], [2], prior=UNIT, method=dw.Mixture(budget=1))
    with pytest.warns(dw.AccuracyWarning, match="piled up on a bound"):
        dw.filter(
            dw.models.wright_fisher(size=100, obs_noise=dw.Independent(1.0)),
            [0, 50],
            NOTHING,
            prior=0.1,
            method=MIXTURE,
        )


def test_a_fit_finds_the_maximum_of_the_exact_likelihood_and_its_curvature():
    noise = dw.White(lambda sigma=0.6: sigma**2)
    model = dw.Model(lambda x: -1.5 * np.sin(x), dim=1, noise=noise, obs_noise=dw.Independent(1.0))
    times = np.arange(100.0)
    y = dw.simulate(model, UNIT, times, params={"sigma": 1.1}, seed=0).y[0]
    grid = dw.GridFilter(dw.Grid(y.min() - 6, y.max() + 6, 300))
    exact, found = (dw.fit(model, times, y, prior=UNIT, free=["sigma"], method=method) for method in (grid, None))
    assert found.converged
    assert found.estimate == pytest.approx(exact.estimate, abs=0.2 * exact.error[0])
    assert found.error == pytest.approx(exact.error, rel=0.2)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dw.Mixture(tol=0), "tol must be"),
        (lambda: dw.Mixture(budget=0), "budget"),
        (
            lambda: dw.filter(dw.models.merton(obs_noise=dw.Independent(1.0)), [0], [1], prior=1, method=MIXTURE),
            "Use Particle",
        ),
        (
            lambda: dw.filter(
                dw.Model(dim=2001, obs_noise=dw.Independent(1.0)), [0], np.ones((1, 2001)), prior=0, method=MIXTURE
            ),
            "limit",
        ),
    ],
)
def test_a_bad_request_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("seed", range(3))
def test_the_smoother_pins_down_the_start_of_a_model_with_no_noise(seed):
    """A decay from an unknown level at an unknown rate, read far more finely than the prior."""
    times, rng = np.arange(20) / 4, np.random.default_rng(seed)
    y = 2 * np.exp(-0.7 * times) + 0.01 * rng.normal(size=20)
    model = dw.Model(
        lambda x: [-np.exp(x[1]) * x[0], 0],
        dim=2,
        observe=lambda x: x[0] + 0.3 * x[0] ** 2,
        obs_noise=dw.Independent(1e-4),
    )
    y += 0.3 * (2 * np.exp(-0.7 * times)) ** 2
    level, rate = np.meshgrid(np.linspace(1.95, 2.05, 201), np.log(0.7) + np.linspace(-0.05, 0.05, 201))
    paths = level[..., None] * np.exp(-np.exp(rate)[..., None] * times)
    weights = special.softmax(-((y - paths - 0.3 * paths**2) ** 2).sum(-1) / 2e-4 - ((level - 1.5) ** 2 + rate**2) / 2)
    states = np.stack([paths, rate[..., None] + 0 * times], axis=-1)
    mean = np.tensordot(weights, states, 2)
    std = np.tensordot(weights, (states - mean) ** 2, 2) ** 0.5
    post = dw.smooth(model, times, y, prior=dw.Gaussian([1.5, 0], 1))
    assert np.sqrt(np.mean(np.square([post.mean - mean, post.std - std] / std))) < 0.1
    np.testing.assert_allclose(post.sample(2000, seed=0).std(axis=0), std, rtol=0.25)
