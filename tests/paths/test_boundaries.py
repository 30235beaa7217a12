"""Roots, jumps, walls and poles, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import driftwell as dw
from driftwell._support.native import core

METHODS = [None, *core.fixed_step_methods]
lose_order = pytest.mark.filterwarnings("ignore:On this model")


@pytest.mark.any_isa
def test_a_ten_year_heston_put():
    model = dw.models.heston(kappa=0.5, theta=0.04, xi=1, rho=-0.9)
    run = dw.simulate(model, [np.log(100), 0.04], [0, 10], paths=120_000, seed=0)
    # Andersen (2008), case I. The standard error is 0.07.
    assert np.maximum(100 - np.exp(run.x[:, 1, 0]), 0).mean() == pytest.approx(13.085, rel=0.02)


@pytest.mark.any_isa
@lose_order
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("calculus", ["ito", "stratonovich"])
def test_no_method_has_a_false_drift_at_the_zero_of_a_root(method, calculus):
    noise = dw.White(diffusion=lambda x: np.sqrt(x[0]) * np.array([[0.6, 0.8]]), calculus=calculus)
    model = dw.Model(lambda x: 0.05 - x, dim=1, noise=noise, bounds=(0, None))
    level = 0.05 + 0.25 * (calculus == "stratonovich")
    run = dw.simulate(model, level, [0, 2], paths=20_000, method=method, dt=method and 2e-3, keep="moments", seed=0)
    assert run.mean[1, 0] == pytest.approx(level, abs=0.04 * np.sqrt(level / 2))


@pytest.mark.parametrize("method", METHODS)
def test_no_method_has_a_false_drift_at_a_jump_of_an_ito_diffusion(method):
    model = dw.Model(dim=1, noise=dw.White(diffusion=lambda x: 1.0 + (x > 0)))
    ends = dw.simulate(model, 0, [0, 1], paths=20_000, method=method, dt=method and 1e-3, seed=0).x[:, 1, 0]
    assert ends.mean() == pytest.approx(0, abs=0.045)
    assert (ends > 0).mean() == pytest.approx(1 / 3, abs=0.02)  # Keilson and Wellner (1978)


JUMPS = [
    lambda x: 1 + (x > 0.3),
    lambda x: np.where(x > 0, 1.0, 2.0),
    lambda x: np.interp(x, [0, 1, 1, 2], [1, 1, 2, 2]),
    lambda x: 1 + np.floor(x) ** 2,
    lambda x: 2 + np.sign(x**2 - 1e-6),
    lambda x: 2 + np.arctan(1 / x),
    lambda x: 4 + np.arctan2(x, -1.0),
    lambda x: 2 + x / abs(x),
    lambda x: 2 + (x - 3) / np.sqrt((x - 3) ** 2),
]


@pytest.mark.parametrize("diffusion", JUMPS)
def test_paths_and_their_filters_refuse_a_stratonovich_diffusion_that_jumps(diffusion):
    noise = dw.White(diffusion=diffusion, calculus="stratonovich")
    model, start = dw.Model(dim=1, noise=noise, obs_noise=dw.Independent(1)), dw.Gaussian(0, 1)
    for solve in (
        lambda: dw.simulate(model, start, [0, 1]),
        lambda: dw.filter(model, [0, 1], [0, 0], prior=start),
    ):
        with pytest.raises(ValueError, match="diffusion jumps at"):
            solve()


@pytest.mark.parametrize(
    ("diffusion", "variance"),
    [
        (lambda x: [np.where(x[0] > 9, x[0] - 8, 1), 0], 1),
        (lambda x, t: [1 + (t > 0.5) + 0 * x[0], 0], 2.5),
        (lambda x: [1 + (x[1] > 0.5), 0], 2.5),
    ],
    ids=["continuous", "in time", "in a state without noise"],
)
def test_switches_that_the_noise_does_not_jump_over_are_solved(diffusion, variance):
    model = dw.Model(lambda x: [0, 1], dim=2, noise=dw.White(diffusion=diffusion, calculus="stratonovich"))
    run = dw.simulate(model, 0, [0, 1], paths=40_000, keep="moments", seed=0)
    assert run.std[1, 0] ** 2 == pytest.approx(variance, rel=0.04)


@lose_order
@pytest.mark.parametrize("method", METHODS)
def test_bounds_keep_a_total_that_the_model_keeps(method):
    changes = np.array([[-1.0, 1, 0, 0], [1, -1, -1, 1], [0, 0, 1, -1]])

    def rates(x):
        return np.array([0.1 * x[0], 2 * x[1], x[1], 3 * x[2]])

    noise = dw.White(diffusion=lambda x: changes * np.sqrt(rates(x)))
    model = dw.Model(lambda x: changes @ rates(x), dim=3, noise=noise, bounds=(0, None))
    run = dw.simulate(model, [20, 0, 0], np.arange(6.0), paths=200, method=method, dt=method and 0.01, seed=0)
    assert run.x.min() >= 0
    np.testing.assert_allclose(run.x.sum(axis=-1), 20, atol=1e-3)


@pytest.mark.parametrize("correlation", [0.8, -0.5])
def test_a_wall_pushes_along_the_noise(correlation):
    noise = dw.White([[1, correlation], [correlation, 1]])
    run = dw.simulate(dw.Model(dim=2, noise=noise, bounds=([0, -np.inf], None)), 0, [0, 1], paths=40_000, seed=0)
    np.testing.assert_allclose(run.mean[1], np.array([1, correlation]) * np.sqrt(2 / np.pi), atol=0.02)


def test_one_long_step_against_a_wall_is_exact_for_a_constant_drift():
    model = dw.Model(lambda x: [-1], dim=1, noise=dw.White(1.0), bounds=(0, None))
    ends = dw.simulate(model, 0.3, [0, 2], paths=20_000, dt=2, method="ri6", seed=0).x[:, 1, 0]

    def cdf(y):  # Harrison (1985)
        return stats.norm.cdf((y - 0.3 + 2) / np.sqrt(2)) - np.exp(-2 * y) * stats.norm.cdf((2 - y - 0.3) / np.sqrt(2))

    assert stats.kstest(ends, cdf).pvalue > 1e-4


@pytest.mark.parametrize(("mean", "lower", "upper"), [(0, 0, np.inf), (1, -0.5, 1.5), (0, -0.01, 0.02)])
def test_a_gaussian_start_is_truncated_to_the_bounds(mean, lower, upper):
    model = dw.Model(dim=1, noise=dw.White(1.0), bounds=(lower, upper))
    starts = dw.simulate(model, dw.Gaussian(mean, 1), [0, 1], dt=1, paths=10_000, seed=0).x[:, 0, 0]
    assert stats.kstest(starts, stats.truncnorm(lower - mean, upper - mean, mean).cdf).pvalue > 1e-4


@pytest.mark.any_isa
@pytest.mark.parametrize(("dimension", "start"), [(2, 0.1), (2, 0.5), (3, 0.01), (3, 0)])
def test_no_path_crosses_the_pole_of_a_bessel_process(dimension, start):
    model = dw.Model(lambda x: (dimension - 1) / 2 / x, dim=1, noise=dw.White(1.0))
    ends = dw.simulate(model, start, [0, 1], paths=10_000, seed=0).x[:, 1, 0]
    assert ends.min() > 0 or start == 0  # from the pole itself, either side will do
    assert np.mean(ends**2) == pytest.approx(start**2 + dimension, abs=0.1)


def test_a_brownian_bridge_reaches_its_end():
    model = dw.Model(lambda x, t: (2 - x) / (1 - t), dim=1, noise=dw.White(1.0))
    run = dw.simulate(model, 0, [0, 0.5, 1], paths=4000, seed=0)
    assert run.std[1, 0] == pytest.approx(0.5, abs=0.025)
    np.testing.assert_allclose(run.x[:, 2], 2, atol=0.05)


@pytest.mark.parametrize(("start", "paths"), [(0.3, 10_000), (0.5, 5000), (2, 30_000)])
def test_a_pole_is_a_wall_however_rarely_paths_reach_it(start, paths):
    run = dw.simulate(dw.Model(lambda x: 0.5 / x, dim=1, noise=dw.White(1.0)), start, [0, 1], paths=paths, seed=2)
    assert run.x.min() > 0 and run.std[1, 0] == pytest.approx(stats.rice(start).std(), rel=0.04)


@pytest.mark.any_isa
@pytest.mark.parametrize("method", [dw.Particle(5000, seed=0), dw.EnsembleKalman(5000, seed=0)], ids=repr)
def test_a_pole_is_a_wall_in_filters(method):
    model = dw.Model(lambda x: 0.5 / x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1))
    post = dw.filter(model, [0, 0.5, 1], [np.nan] * 3, prior=0.01, method=method)
    assert (post.mean[2, 0], post.std[2, 0]) == pytest.approx(
        (stats.rice(0.01).mean(), stats.rice(0.01).std()), abs=0.04
    )


@pytest.mark.any_isa
@pytest.mark.parametrize("selection", [0.0, 2.0])
def test_a_rare_allele_fixes_with_kimuras_chance(selection):
    noise = dw.White(diffusion=lambda x: np.sqrt(x * (1 - x)))
    model = dw.Model(lambda x: selection * x * (1 - x), dim=1, noise=noise, bounds=(0, 1))
    chance = np.expm1(-0.1 * selection) / np.expm1(-2 * selection) if selection else 0.05
    run = dw.simulate(model, 0.05, [0, 20], paths=40_000, seed=2)
    assert run.mean[1, 0] == pytest.approx(chance, abs=0.025 * np.sqrt(chance * (1 - chance)))


def assert_chance(happened, chance):
    assert happened.mean() == pytest.approx(chance, abs=4.5 * np.sqrt(chance * (1 - chance) / len(happened)))


@pytest.mark.parametrize(("growth", "start"), [(0, 0.5), (0, 2), (1, 0.01), (-1, 0.5)])
def test_a_branching_population_dies_out_with_fellers_chance(growth, start):
    model = dw.Model(lambda x: growth * x, dim=1, noise=dw.White(diffusion=np.sqrt), bounds=(0, None))
    run = dw.simulate(model, start, [0, 1], paths=100_000, seed=3)
    assert_chance(run.x[:, 1, 0] == 0, np.exp(-2 * start / special.exprel(-growth)))


@pytest.mark.parametrize(("power", "pull"), [(0.1, 0), (0.75, 0), (0.5, 0.5), (0.5, 2)])
def test_any_root_absorbs_with_the_chance_of_its_bessel_process(power, pull):
    noise = dw.White(diffusion=lambda x: (3 - x) ** power)
    run = dw.simulate(
        dw.Model(lambda x: pull, dim=1, noise=noise, bounds=(None, 3)), 2.5, [0, 1], paths=100_000, seed=4
    )
    index = 1 / (2 - 2 * power)
    assert_chance(run.x[:, 1, 0] == 3, special.gammaincc(index + 2 * pull, 2 * index**2 * 0.5 ** (1 / index)))


def test_births_and_deaths_keep_their_total_as_they_die_out():
    model = dw.reactions([[1, -1], [-1, 1]], lambda x: [x[0], 1.2 * x[0]], kind="langevin")
    end = dw.simulate(model, [2, 1000], [0, 2], paths=50_000, seed=5).x[:, 1]
    assert end.sum(axis=1) == pytest.approx(1002, abs=1e-9)
    assert_chance(end[:, 0] == 0, np.exp(-2 / 2.2 / special.exprel(0.4)))


@pytest.mark.parametrize("drift", [lambda x: [1 - x[0], 0], lambda x: [-0.3, 0]])
def test_a_state_that_shares_a_roots_noise_is_not_thrown_off_at_the_root(drift):
    noise = dw.White(diffusion=lambda x: [[2 * np.sqrt(x[0])], [1]])
    model = dw.Model(drift, dim=2, noise=noise, bounds=([0, -np.inf], None))
    assert dw.simulate(model, [0.5, 0], [0, 1], paths=20_000, seed=6).std[1, 1] == pytest.approx(1, abs=0.04)


@pytest.mark.any_isa
@pytest.mark.parametrize("upper", [1, None])
def test_shares_on_a_simplex_keep_their_total_and_reach_dirichlets_means(upper):
    def diffusion(x):
        a, b, c = np.sqrt(x[0] * x[1]), np.sqrt(x[0] * x[2]), np.sqrt(x[1] * x[2])
        return [[a, b, 0], [-a, 0, c], [0, -b, -c]]

    means = np.array([0.1, 0.3, 0.6])
    model = dw.Model(lambda x: (means * x.sum() - x) / 2, dim=3, noise=dw.White(diffusion=diffusion), bounds=(0, upper))
    run = dw.simulate(model, means, [0, 6], paths=15_000, seed=2)
    np.testing.assert_allclose(run.x.sum(axis=-1), 1, atol=1e-9)
    np.testing.assert_allclose(run.mean[1], means, atol=0.011)


@pytest.mark.any_isa
def test_a_steep_stratonovich_diffusion_is_a_map_of_brownian_motion():
    noise = dw.White(diffusion=lambda x: 2 + np.tanh(x / 3e-3), calculus="stratonovich")
    run = dw.simulate(dw.Model(dim=1, noise=noise), 0, [0, 1], paths=2000, seed=1)
    assert (run.x[:, 1] > 0).mean() == pytest.approx(0.5, abs=0.04)
