"""Selection: alone, with mutation, as Bayes' rule, and among discrete traits."""

import numpy as np
import pytest
from scipy import integrate, linalg, special, stats

import driftwell as dw

STILL, WALK, LINE = dw.Model(dim=1), dw.Model(dim=1, noise=dw.White(0.5)), dw.Grid(-8, 8, 160)


def papers_fitness(x, z, t, r=1.5, s=-0.8):
    y = 1 + np.sin(3 * t)
    return -r / 2 * (2 * x - y) ** 2 + s * (2 * x - y) * (2 * z - y)


def moment_equations(noise):
    def rates(t, state):
        m, c = state
        return [2.3 * 2 * c * (1 + np.sin(3 * t) - 2 * m), noise - 1.5 * 4 * c**2]

    return integrate.solve_ivp(rates, (0, 1), [-0.5, 0.8], rtol=1e-12, atol=1e-13).y[:, -1]


@pytest.mark.parametrize(("model", "noise", "cells"), [(STILL, 0, 160), (WALK, 0.5, 200), (WALK, 0.5, 3000)])
def test_a_non_local_fitness_follows_the_moment_equations(model, noise, cells):
    run = dw.evolve(model, dw.Gaussian(-0.5, 0.8), [0, 1], dw.Grid(-8, 8, cells), fitness=papers_fitness)
    assert (run.mean[-1, 0], run.cov[-1, 0, 0]) == pytest.approx(moment_equations(noise), abs=1e-6)


def test_selection_has_high_order_in_time():
    def final(**options):
        return dw.evolve(STILL, dw.Gaussian(-0.5, 0.8), [0, 1], LINE, fitness=papers_fitness, **options).mean[-1, 0]

    errors = [abs(final(dt=dt, tol=1) - moment_equations(0)[0]) for dt in (1 / 20, 1 / 40)]
    assert np.log2(errors[0] / errors[1]) > 4


@pytest.mark.parametrize(
    "fitness",
    [
        lambda x, z: np.exp(-((x[0] - z[0]) ** 2)) - x[0] ** 2 / 4,
        lambda x, z, t: -abs(x[0] - z[0] - t),
        lambda x, z: np.cos(2 * x[0] - z[0]) - np.sin(x[0] - z[0] + 1) / (2 + z[0] ** 2),
        lambda x, z: -((x[0] - z[0]) ** 4) / 50 + (x[0] * z[0] - 1) / (1 + x[0] ** 2),
    ],
)
def test_any_kernel_matches_a_direct_integration(fitness):
    grid = dw.Grid(-6, 6, 61)
    x, run = grid.axes[0], dw.evolve(STILL, dw.Gaussian(0.5, 1), [0, 1], grid, fitness=fitness, normalise=False)

    def rates(t, p):
        return p * (fitness([x[:, None]], [x], *[t][: fitness.__code__.co_argcount - 2]) @ p / p.sum())

    assert run.p[-1] == pytest.approx(
        integrate.solve_ivp(rates, (0, 1), run.p[0], rtol=1e-10, atol=1e-13).y[:, -1], abs=1e-6
    )


def test_a_sum_of_products_is_found_so_200_000_cells_are_within_reach():
    run = dw.evolve(
        STILL, dw.Gaussian(1, 1), [0, 0.01], dw.Grid(-8, 8, 200_000), fitness=lambda x, z: -((x - z) ** 2) / 2
    )
    assert run.cov[-1, 0, 0] == pytest.approx(1 / 1.01, abs=1e-7)


def test_unnormalised_growth_and_losses_match_feynman_kac():
    run = dw.evolve(WALK, dw.Gaussian(0, 0.3), [0, 1], LINE, fitness=lambda x: x[0], normalise=False)
    assert run.log_growth[-1] == pytest.approx(0.3 / 2 + 0.5 / 6, abs=1e-6)
    assert run.p[-1].sum() * LINE.cell_volume == pytest.approx(np.exp(run.log_growth[-1]))

    grid, start = dw.Grid(0, np.pi, 200, "absorbing"), dw.Density(np.sin)
    run = dw.evolve(WALK, start, [0, 2], grid, fitness=lambda x: 1.0, normalise=False)
    assert run.mass[-1] == pytest.approx(np.exp(1.5), rel=1e-4)
    assert run.lost[-1].sum() == pytest.approx(np.expm1(1.5) / 3, rel=1e-4)
    assert dw.evolve(WALK, start, [0, 2], grid, fitness=lambda x: 1.0).mass[-1] == pytest.approx(np.exp(-0.5), rel=1e-4)


@pytest.mark.parametrize("model", [STILL, WALK])
@pytest.mark.parametrize("offset", [-1e6, 1e6])
def test_a_constant_in_the_fitness_only_changes_the_growth(model, offset):
    plain, shifted = (
        dw.evolve(model, dw.Gaussian(1, 1), [0, 1], LINE, fitness=lambda x, c=c: c - x**2) for c in (0, offset)
    )
    assert shifted.p == pytest.approx(plain.p, abs=1e-6)
    assert shifted.log_growth[-1] - plain.log_growth[-1] == pytest.approx(offset, abs=1e-5)


def test_overflow_is_announced():
    with pytest.raises(dw.NumericalError, match="log_growth"):
        dw.evolve(STILL, dw.Gaussian(0, 1), [0, 1], LINE, fitness=lambda x: 1e3 - x**2, normalise=False)


def test_a_trait_comes_back_from_far_below_the_smallest_double():
    run = dw.evolve(
        STILL, dw.Gaussian(0, 1), [0, np.pi / 2, np.pi], LINE, fitness=lambda x, t: -500 * np.cos(t) * x**2, tol=1e-9
    )
    assert run.p[1, 110] == 0
    assert run.p[-1] == pytest.approx(run.p[0], abs=1e-7)


def test_a_favoured_tail_becomes_the_bulk_accurately():
    run = dw.evolve(
        dw.Model(dim=1, noise=dw.White(0.01)), dw.Gaussian(0, 1), [0, 1], dw.Grid(-6, 18, 300), fitness=lambda x: 10 * x
    )
    assert (run.mean[-1, 0], run.cov[-1, 0, 0]) == pytest.approx((10.05, 1.01), abs=1e-4)


@pytest.mark.parametrize("cells", [100, 200, 400, 1000])
@pytest.mark.parametrize("distance", [1, 2, 4])
def test_a_population_drawn_out_of_its_tail_is_right_or_reported(distance, cells, recwarn):
    model, grid, k = dw.Model(dim=1, noise=dw.White(0.01)), dw.Grid(-6, 6, cells), np.sqrt(0.1)
    run = dw.evolve(model, dw.Gaussian(-distance, 0.01), [0, 3], grid, fitness=lambda x: -5 * x**2)
    exact = -distance / (np.cosh(3 * k) + k * np.sinh(3 * k))
    assert recwarn.list or run.mean[-1, 0] == pytest.approx(exact, abs=0.1 * run.std[-1, 0])
    assert cells < 1000 or not recwarn.list


def test_tempering_gives_the_posterior_and_the_evidence():
    path = dw.temper(dw.Gaussian(0, 1), lambda x: -((2 * x - 3) ** 2) / 2 - np.log(2 * np.pi) / 2, LINE)
    assert path.cov[:, 0, 0] == pytest.approx(1 / (1 + 4 * path.t))
    assert path.mean[-1, 0] == pytest.approx(1.2)
    assert path.log_evidence == pytest.approx(stats.norm(0, np.sqrt(5)).logpdf(3))
    cut = dw.temper(dw.Gaussian(0, 1), lambda x: np.where(x > 0, 0, -np.inf), LINE)
    assert cut.log_evidence == pytest.approx(np.log(0.5))


def test_the_velocity_of_gaussian_tempering_is_the_deterministic_kalman_flow():
    grid = dw.Grid(-8, 8, 800)
    path = dw.temper(dw.Gaussian(0, 1), lambda x: -((x - 2) ** 2) / 2, grid, times=[0, 0.5, 1])
    x, near = grid.axes[0], abs(grid.axes[0]) < 3
    exact = path.cov[1, 0, 0] * (2 - (x + path.mean[1, 0]) / 2)
    assert path.velocity()[1, near, 0] == pytest.approx(exact[near], abs=2e-3)


def test_the_flow_carries_prior_samples_to_posterior_samples():
    quantiles = np.linspace(0.01, 0.99, 50)
    grid = dw.Grid(-6, 6, 600)
    path = dw.temper(dw.Gaussian(0, 1), lambda x: -((x**2 - 1) ** 2) + x / 2, grid)
    moved = path.transport(stats.norm.ppf(quantiles))
    assert np.interp(moved, grid.axes[0] + 0.01, path.p[-1].cumsum() * 0.02) == pytest.approx(quantiles, abs=2e-3)

    path = dw.temper(dw.Gaussian([0, 0], 1), lambda x: -((x[1] - x[0] ** 2 / 2 - 0.5) ** 2), dw.Grid([-5, -5], 5, 70))
    moved = path.transport(stats.qmc.MultivariateNormalQMC([0, 0], seed=0).random(4096))
    assert moved.mean(axis=0) == pytest.approx(path.mean[-1], abs=0.01)
    assert np.cov(moved.T) == pytest.approx(path.cov[-1], abs=0.02)


@pytest.mark.parametrize("fitness", [lambda x: -(x**2), lambda x, z: np.exp(-((x - z) ** 2)) + x * z / 4])
def test_energy_falls_at_the_squared_fisher_rao_speed(fitness):
    run = dw.evolve(STILL, dw.Gaussian(0.5, 1), [0, 0.499, 0.5, 0.501], LINE, fitness=fitness, tol=1e-10)
    energy, rate = run.energy(), (run.p[3] - run.p[1]) / 0.002
    assert (energy[1] - energy[3]) / 0.002 == pytest.approx(run.dissipation()[2], rel=1e-4)
    assert dw.fisher_rao(run.p[2], rate, rate, LINE) == pytest.approx(run.dissipation()[2], rel=1e-4)


def test_the_fisher_rao_distance_between_gaussians():
    p, q = (stats.norm(mean).pdf(LINE.axes[0]) for mean in (-0.5, 1))
    assert dw.fisher_rao_distance(p, q, LINE) == pytest.approx(2 * np.arccos(np.exp(-(1.5**2) / 8)))


def test_shares_that_are_zero_stay_zero_and_tiny_ones_take_over_on_time():
    times, fitness, start = np.array([0, 300, 691, 2000]), np.array([0, 1.0, 5]), np.array([1, 1e-300, 0])
    run = dw.replicator(fitness, start, times)
    assert run.shares[:, 1] == pytest.approx(special.expit(times + np.log(1e-300)), rel=1e-8, abs=0)
    assert not run.shares[:, 2].any()


def test_rock_paper_scissors_keeps_its_invariant_near_the_edge():
    run = dw.replicator([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], [1, 1e-20, 1e-20], np.linspace(0, 500, 50))
    assert run.shares.prod(axis=1) == pytest.approx(1e-40, rel=1e-6, abs=0)
    assert (run.shares.max(axis=0) > 0.99).all()


@pytest.mark.parametrize("at_birth", [True, False])
def test_the_quasispecies_equation_is_a_normalised_linear_one(at_birth):
    fitness, rates = np.arange(1.0, 9), 1e-3 * (np.eye(8, k=1) - np.diag([1] * 7 + [0]))
    mutation = rates + at_birth * np.eye(8)
    run = dw.replicator(fitness, np.eye(8)[0], [0, 1, 10], mutation=mutation)
    generator = fitness[:, None] * mutation if at_birth else np.diag(fitness) + rates
    for t, shares, growth in zip(run.t[1:], run.shares[1:], run.log_growth[1:]):
        exact = np.linalg.matrix_power(linalg.expm(t * generator / 64), 64)[0]
        assert shares == pytest.approx(exact / exact.sum(), rel=1e-6, abs=0)
        assert growth == pytest.approx(np.log(exact.sum()), rel=1e-6)


def test_a_huge_payoff_that_all_share_changes_only_the_growth():
    run = dw.replicator(1e9 + np.array([1.0, 0.0]), [0.5, 0.5], [0, 2])
    assert run.shares[1, 0] == pytest.approx(1 / (1 + np.exp(-2)), rel=1e-8)
    assert run.log_growth[1] - 2e9 == pytest.approx(np.log((1 + np.exp(2)) / 2), abs=1e-6)
