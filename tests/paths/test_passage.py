"""First-passage times."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

WALK = dw.Model(dim=1, noise=dw.White(1.0))


@pytest.mark.parametrize("dt", [0.01, 0.5])
@pytest.mark.parametrize("method", ["euler", "srk"])
def test_crossings_between_steps_count_and_come_at_the_right_times(method, dt):
    run = dw.simulate(WALK, 0, [0, 1], paths=100_000, dt=dt, method=method, stop=lambda x: x[0] - 1, seed=0)
    times = np.array([0.2, 0.45, 0.7, 1])
    np.testing.assert_allclose(
        (run.stop_time[:, None] <= times).mean(axis=0), 2 * stats.norm.sf(times**-0.5), atol=0.004
    )
    np.testing.assert_allclose(run.x[np.isfinite(run.stop_time), 1], 1)
    assert (run.x[np.isinf(run.stop_time), 1] < 1).all()


@pytest.mark.parametrize("dt", [0.002, None])
def test_mean_exit_time_from_a_disc(dt):
    model = dw.Model(dim=2, noise=dw.White(1.0))
    run = dw.simulate(model, 0, [0, 200], paths=20_000, dt=dt, stop=lambda x, r=1.0: np.linalg.norm(x) - r, seed=0)
    assert run.stop_time.mean() == pytest.approx(0.5, rel=0.02)


def test_a_moving_boundary_with_correlated_noise():
    model = dw.Model(dim=2, noise=dw.White([[1, 0.5], [0.5, 2]]))
    run = dw.simulate(model, 0, [0, 100], paths=20_000, dt=0.1, stop=lambda x, t: x.sum() + 2 * t - 3, seed=0)
    assert stats.kstest(run.stop_time, stats.invgauss(1.5 / 2.25, scale=2.25).cdf).pvalue > 1e-3


def test_only_a_crossing_from_below_stops_a_path():
    model = dw.Model(lambda x, t: np.cos(t), dim=1, noise=dw.White(1e-14))
    options = {"dt": 1e-3, "method": "heun", "stop": lambda x: x[0] + 0.5}
    assert dw.simulate(model, 0, [0, 9], **options).stop_time[0] == pytest.approx(11 * np.pi / 6, abs=1e-4)
    assert dw.simulate(model, -0.5, [0, 9], **options).stop_time[0] == 0


def test_a_stop_keeps_an_exploding_model_finite():
    model = dw.Model(lambda x: 1 + x**2, dim=1, noise=dw.White(1e-4))
    run = dw.simulate(model, 0, [0, 1, 3], paths=100, stop=lambda x: x[0] - 10, seed=0)
    assert run.stop_time.mean() == pytest.approx(np.arctan(10), abs=0.01)


def test_stopping_does_not_depend_on_the_other_paths_or_on_what_is_kept():
    def run(paths, **options):
        return dw.simulate(WALK, 0, [0, 1, 2], paths=paths, dt=0.05, stop=lambda x: abs(x[0]) - 1, seed=0, **options)

    many = run(500)
    for paths in (1, 11):
        np.testing.assert_array_equal(run(paths).stop_time, many.stop_time[:paths])
    np.testing.assert_allclose(run(500, keep="moments").std, many.std)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    "stop", [lambda x: 0.2 - np.linalg.norm(x), lambda x: 0.04 - x @ x], ids=["distance", "square"]
)
def test_the_default_step_resolves_a_small_target(stop):
    run = dw.simulate(dw.Model(dim=3, noise=dw.White(1.0)), [0.5, 0, 0], [0, 1], paths=10_000, stop=stop, seed=0)
    assert np.isfinite(run.stop_time).mean() == pytest.approx(0.4 * 2 * stats.norm.sf(0.3), abs=0.016)  # Smoluchowski


def test_a_stop_on_a_reflecting_bound_counts_the_steps_that_were_reflected():
    model = dw.Model(dim=1, noise=dw.White(1.0), bounds=(0, None))
    run = dw.simulate(model, 1, [0, 1], paths=200_000, dt=0.1, stop=lambda x: -x[0], seed=0)
    assert np.isfinite(run.stop_time).mean() == pytest.approx(2 * stats.norm.sf(1), abs=0.003)


def test_the_default_step_finds_the_passage_from_a_reflecting_bound():
    model = dw.Model(dim=1, noise=dw.White(1.0), bounds=(0, None))
    run = dw.simulate(model, 0, [0, 100], paths=20_000, stop=lambda x: x[0] - 1, seed=0)
    assert run.stop_time.mean() == pytest.approx(1, abs=0.025) and run.dt > 1e-3
