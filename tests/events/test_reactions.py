"""Reaction networks, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import driftwell as dw

PATHS = 20_000


def immigration(kind="exact", **options):
    return dw.reactions([[1], [-1]], lambda x, birth=10.0, death=0.5: [birth, death * x[0]], kind=kind, **options)


def test_immigration_and_death_is_poisson():
    run = dw.simulate(immigration(), 0, [0, 0.4, 3], paths=PATHS, seed=0)
    for counts, time in zip(run.x[:, 1:, 0].T, (0.4, 3)):
        levels = np.arange(40)
        exact = stats.poisson(-20 * np.expm1(-0.5 * time)).cdf(levels)
        np.testing.assert_allclose((counts[:, None] <= levels).mean(axis=0), exact, atol=0.014)
    np.testing.assert_array_equal(run.event_counts @ [1, -1], run.x[..., 0])
    assert run.method == "exact" and run.steps == run.event_counts[:, -1].sum() / PATHS


@pytest.mark.parametrize(
    ("kind", "options"), [("exact", {"method": "tau", "dt": 0.02}), ("langevin", {}), ("mean", {})]
)
def test_approximations_have_the_mean_and_the_variance(kind, options):
    run = dw.simulate(immigration(kind), 100, [0, 2], paths=PATHS, seed=0, params={"birth": 30.0}, **options)
    kept = np.exp(-1)
    assert run.mean[1, 0] == pytest.approx(60 + 40 * kept, abs=0.3)
    assert run.std[1, 0] ** 2 == pytest.approx((kind != "mean") * (60 + 100 * kept) * (1 - kept), rel=0.05, abs=1e-9)


def test_long_leaps_never_go_negative_and_keep_totals():
    model = dw.reactions([[-2, 1, 0], [-1, 0, 1], [2, -1, 0]], lambda x: [x[0] * (x[0] - 1), 5 * x[0], 3 * x[1]])
    x = dw.simulate(model, [31, 0, 0], np.arange(9), paths=2000, method="tau", dt=1, seed=0).x
    assert x.min() == 0 and (x == np.rint(x)).all() and (x @ [1, 2, 1] == 31).all()


def test_a_rate_that_changes_with_time_is_exact():
    model = dw.reactions([[1], [-1]], lambda x, t: [10 * t, x[0]])
    run = dw.simulate(model, 0, [0, 2], paths=5000, seed=0)
    assert (run.mean[1, 0], run.std[1, 0] ** 2) == pytest.approx((10 * (1 + np.exp(-2)),) * 2, rel=0.07)


@pytest.mark.parametrize("species", [6, 400])
def test_a_chain_of_any_length_spreads_as_a_poisson_walk(species):
    changes = sparse.eye(species - 1, species, 1) - sparse.eye(species - 1, species)
    model = dw.reactions(changes, lambda x, rate=1.0: rate * x[:-1])
    run = dw.simulate(model, 50 * (np.arange(species) == 0), [0, 1, 2], paths=1000, sweep={"rate": [0.5, 1.5]}, seed=0)
    np.testing.assert_allclose(run.mean[:, 2, :5] / 50, stats.poisson([[1], [3]]).pmf(np.arange(5)), atol=0.01)
    alone = dw.simulate(model, 50 * (np.arange(species) == 0), [0, 1, 2], params={"rate": 1.5}, seed=0)
    np.testing.assert_array_equal(alone.x[0], run.x[1, 0])


@pytest.mark.parametrize("idle", [0, 200])
def test_the_time_to_extinction_is_a_sum_of_waits(idle):
    model = dw.reactions([[-1]] * (1 + idle), lambda x: [x[0], *[0] * idle], events=[dw.Event(lambda x: x + 5, at=[0])])
    run = dw.simulate(model, 5, [0, 100], paths=PATHS, stop=lambda x: 0.5 - x[0], seed=0)
    assert run.stop_time.mean() == pytest.approx((1 / np.arange(1, 11)).sum(), abs=0.035)


def test_an_epidemic_takes_off_with_its_chance_and_counts_its_cases():
    run = dw.simulate(dw.models.sir(beta=0.3, gamma=0.1), [999, 1, 0, 0], [0, 30, 60, 900], paths=5000, seed=0)
    np.testing.assert_array_equal(run.x[:, 1:, 3], -np.diff(run.x[..., 0]))
    assert (run.x[:, -1, 2] > 200).mean() == pytest.approx(2 / 3, abs=0.025)


def test_particles_give_the_likelihood_of_thinned_counts():
    model = immigration(observe=lambda x: stats.binom(x[0], 0.3))
    post = dw.filter(model, [2], [7], prior=0, t0=0)
    mean = -20 * np.expm1(-1)
    assert post.log_likelihood == pytest.approx(stats.poisson(0.3 * mean).logpmf(7), abs=0.04)
    assert (post.mean[0, 0], post.predicted[0, 0], post.innovation_var[0, 0]) == pytest.approx(
        (7 + 0.7 * mean, 0.3 * mean, 0.3 * mean), rel=0.02
    )


def test_a_table_of_changes_names_the_states():
    assert dw.reactions(pd.DataFrame({"A": [-1], "B": [1]}), lambda x: x[:1]).names == ("A", "B")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dw.simulate(immigration(), 0, [0, 1], params={"birth": -1.0}), dw.NumericalError, "negative"),
        (lambda: dw.simulate(immigration(), -3, [0, 1], method="tau", dt=0.1), dw.NumericalError, "negative"),
        (lambda: dw.simulate(dw.reactions([[1]], lambda x: x**2), 1, [0, 50], seed=0), dw.NumericalError, "piled up"),
        (lambda: dw.simulate(immigration(), 0, [0, 1], method="tau"), ValueError, "needs dt"),
        (lambda: dw.simulate(immigration(), 0, [0, 1], dt=0.1), ValueError, 'Without method="tau"'),
        (lambda: dw.reactions([[1], [-1]], lambda x: x), ValueError, "2 numbers, one a reaction"),
        (lambda: dw.reactions([1, -1], lambda x: x), ValueError, r"\(reactions, dim\)"),
    ],
)
def test_a_bad_network_is_refused_with_the_remedy(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("idle", [0, 200])
def test_bounds_turn_immigration_into_erlangs_loss_system(idle):
    model = dw.reactions([[1], [-1]] + [[1]] * idle, lambda x: [10, x[0], *[0] * idle], bounds=(0, 5))
    exact = np.average(np.arange(6), weights=stats.poisson(10).pmf(np.arange(6)))
    assert dw.simulate(model, 0, [0, 10], paths=3000, seed=0).mean[1, 0] == pytest.approx(exact, abs=0.06)


def test_a_langevin_total_has_the_mean_of_the_counts():
    model = dw.reactions([[1]], lambda x: [1], kind="langevin", totals=[0])
    np.testing.assert_allclose(dw.simulate(model, 0, [0, 1, 2], paths=PATHS, seed=0).mean[1:], 1, atol=0.03)
