"""With no dt, the bias in means and variances is within tol of the spread."""

import numpy as np
import pytest
from scipy import integrate, linalg

import driftwell as dw


def assert_within(run, mean, variance, tol, paths, kurtosis=3):
    assert (np.abs(run.mean[1:] - mean) < (tol + 3.5 / np.sqrt(paths)) * np.sqrt(variance)).all()
    assert (np.abs(run.std[1:] ** 2 / variance - 1) < tol + 3.5 * np.sqrt((kurtosis - 1) / paths)).all()


@pytest.mark.parametrize(
    ("matrix", "noise", "times", "paths"),
    [
        ([[-1]], [1], [0, 0.01, 1, 20], 200_000),
        ([[-1000]], [1], [0, 0.5, 1], 20_000),
        ([[0, 1], [-25, -0.05]], [0, 0.01], [0, 1, 10], 20_000),
        ([[-1, 300], [0, -300]], [0, 1], [0, 0.1, 2], 20_000),
        ([[2]], [1e-6], [0, 3], 20_000),
    ],
)
def test_linear_models_meet_the_tolerance(matrix, noise, times, paths):
    a = np.array(matrix, float)
    model = dw.Model(lambda x: a @ x, dim=len(a), noise=dw.White(noise))
    run = dw.simulate(model, 1, times, paths=paths, keep="moments", seed=0)
    flows, steady = [linalg.expm(a * t) for t in times[1:]], linalg.solve_continuous_lyapunov(a, -np.diag(noise))
    assert_within(
        run, [f.sum(axis=1) for f in flows], np.array([np.diag(steady - f @ steady @ f.T) for f in flows]), 0.01, paths
    )
    assert run.bias <= 0.01


def test_a_double_well_reaches_its_stationary_variance_from_a_stiff_start():
    model = dw.Model(lambda x: x - x**3, dim=1, noise=dw.White(1.0))
    run = dw.simulate(model, 12, [0, 30], paths=10_000, keep="moments", seed=0)
    mass, square = (integrate.quad(lambda x, k=k: x**k * np.exp(x**2 - x**4 / 2), -5, 5)[0] for k in (0, 2))
    assert_within(run, 0, square / mass, 0.01, 10_000, kurtosis=2)


def test_general_noise_meets_the_tolerance():
    model = dw.Model(lambda x: [-x[0], 0], dim=2, noise=dw.White(diffusion=lambda x: [1, x[0]]))
    run = dw.simulate(model, [2, 0], [0, 1], paths=100_000, keep="moments", seed=0)
    settled = (1 - np.exp(-2)) / 2
    assert_within(run, [2 / np.e, 0], np.array([settled, 0.5 + 3.5 * settled]), 0.01, 100_000, kurtosis=4)


def test_chaos_does_not_drive_the_step_to_zero():
    def lorenz(x):
        return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]

    run = dw.simulate(dw.Model(lorenz, dim=3, noise=dw.White(1.0)), [1, 1, 25], [0, 40], paths=2000, seed=0)
    assert run.dt > 2e-4
    assert run.mean[1, 2] == pytest.approx(23.55, abs=0.7)


def test_the_step_follows_the_tolerance_the_sweep_and_the_units():
    model = dw.Model(lambda x, rate=1.0: -rate * x, dim=1, noise=dw.White(lambda level=1.0: level))
    usual = dw.simulate(model, 1, [0, 10], params={"rate": 1.1, "level": 1.1}).dt
    assert dw.simulate(model, 1, [0, 10], tol=1e-4).dt < usual / 5
    assert dw.simulate(model, 1, [0, 10], sweep={"rate": [1, 10, 2]}).dt < usual / 5
    scaled = dw.simulate(model, 1e-6, [0, 1e4], params={"rate": 1.1e-3, "level": 1.1e-15})
    assert scaled.dt == pytest.approx(1e3 * usual)


def test_paths_that_explode_are_flagged_and_the_others_are_accurate():
    model = dw.Model(lambda x: x**2, dim=1, noise=dw.White(1e-12))
    with pytest.warns(dw.AccuracyWarning, match="failed"):
        run = dw.simulate(model, dw.Samples([-1, 2]), [0, 1], paths=2)
    assert run.mean[1, 0] == pytest.approx(-0.5, abs=1e-5)


def test_a_stiff_value_in_the_middle_of_a_sweep_is_found():
    model = dw.Model(lambda x, a=1.0: -x * (1 + 299 * (a == 7)), dim=1, noise=dw.White(2))
    run = dw.simulate(model, 1, [0, 0.5], paths=400, sweep={"a": np.arange(40)}, seed=0)
    assert run.std[7, 1, 0] == pytest.approx(300**-0.5, rel=0.12)


def test_one_far_start_among_many_is_followed():
    model = dw.Model(lambda x: -(x**3), dim=1, noise=dw.White(1e-6))
    run = dw.simulate(model, dw.Samples(np.r_[np.zeros(999), 30]), [0, 1], paths=1000, seed=0)
    assert run.x[-1, 1, 0] == pytest.approx((2 + 30**-2) ** -0.5, abs=0.01)


def test_the_chance_of_extinction_under_square_root_noise():
    model = dw.Model(dim=1, noise=dw.White(diffusion=np.sqrt))
    run = dw.simulate(model, 1, [0, 2], paths=40_000, stop=lambda x: -x[0], seed=0)
    assert np.isfinite(run.stop_time).mean() == pytest.approx(np.exp(-1), abs=0.01)  # Feller: exp(-2 x / t)


@pytest.mark.parametrize("pull", [0.0, 3.0])
def test_reflection_does_not_drive_the_step_to_zero(pull):
    model = dw.Model(lambda x: [-pull], dim=1, noise=dw.White(1.0), bounds=(0, 1))
    run = dw.simulate(model, 0.5, [0, 2], paths=20_000, keep="moments", seed=0)
    mass, first, second = (integrate.quad(lambda x, k=k: x**k * np.exp(-2 * pull * x), 0, 1)[0] for k in range(3))
    assert run.dt > 6e-5
    assert_within(run, first / mass, second / mass - (first / mass) ** 2, 0.01, 20_000, kurtosis=6)


def test_chaos_under_weak_noise_takes_long_steps_and_keeps_to_the_noiseless_path():
    def lorenz(x, t=0):
        return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]

    run = dw.simulate(dw.Model(lorenz, dim=3, noise=dw.White(1e-12)), [1, 1, 25], [0, 5, 50], paths=400, seed=0)
    noiseless = integrate.odeint(lorenz, [1, 1, 25], [0, 5], rtol=1e-13, atol=1e-13, mxstep=10**5)[1]
    assert run.method == "rk4" and run.dt > 2e-4
    assert (np.abs(run.mean[1] - noiseless) < (0.01 + 3.5 / 400**0.5) * run.std[1]).all()


def test_a_brief_stiff_spell_between_many_saved_times_meets_the_tolerance():
    model = dw.Model(lambda x, rate: -rate * x, dim=1, noise=dw.White(1.0), inputs=["rate"])
    times, rates = np.linspace(0, 5, 101), np.where(np.arange(101) == 57, 200.0, 1.0)
    run = dw.simulate(model, 0, times, paths=50_000, inputs={"rate": rates}, keep="moments", seed=0)
    assert run.std[58, 0] ** 2 == pytest.approx(1 / 400, rel=0.01 + 3 * np.sqrt(2 / 50_000))


def test_the_reported_bias_covers_the_true_one():
    model = dw.Model(lambda x: -x, dim=1, noise=dw.White(2.0))
    run = dw.simulate(model, 0, [0, 50], paths=200_000, keep="moments", tol=0.3, seed=0)
    h = run.dt
    settled = 2 * h * (1 - h / 2) ** 2 / (1 - (1 - h + h * h / 2) ** 2)  # of the step's own recursion
    assert run.std[1, 0] ** 2 == pytest.approx(settled, rel=0.015)
    assert 0.01 < 1 - settled < run.bias + 3 * run.bias_error and 0 < run.bias <= 0.3
    assert dw.simulate(model, 0, [0, 50], dt=h).bias is None


def test_a_choice_is_reused_only_for_the_same_request():
    def steps(model, start=1, end=10, **options):
        return dw.simulate(model, start, [0, end], **options).steps

    def well():
        return dw.Model(lambda x, a=1.0: a * x - x**3, dim=1, noise=dw.White(0.5))

    used = well()
    for change in ({}, {}, {"start": 5}, {"end": 3}, {"params": {"a": 4.0}}, {"params": {"a": 2.0}}, {"tol": 1e-3}):
        assert steps(used, seed=0, **change) == steps(well(), seed=0, **change)


def test_choosing_ends_when_every_path_has_stopped():
    walk = dw.Model(dim=1, noise=dw.White(1.0))
    run = dw.simulate(walk, 0, [0, 1e9], paths=20_000, stop=lambda x: abs(x[0]) - 1, seed=0)
    assert run.stop_time.mean() == pytest.approx(1, abs=0.03) and run.steps < 5000


@pytest.mark.any_isa
@pytest.mark.parametrize("stop", [lambda x: (x[0] - 1) ** 3, lambda x: np.exp(20 * x[0] - 20) - 1])
def test_a_stop_that_is_flat_or_steep_at_its_zero_gives_the_chance_of_the_plain_one(stop):
    run = dw.simulate(dw.Model(dim=1, noise=dw.White(1.0)), 0, [0, 1], paths=40_000, stop=stop, seed=0)
    assert np.isfinite(run.stop_time).mean() == pytest.approx(0.3173, abs=0.012)  # the reflection principle


def test_noise_does_not_hop_over_a_narrow_barrier():
    model = dw.Model(lambda x: 3e3 * (x - 1) / 0.01 * np.exp(-(((x - 1) / 0.01) ** 2)), dim=1, noise=dw.White(1.0))
    run = dw.simulate(model, 0.8, [0, 0.2], paths=400, seed=0)
    assert run.x[:, 1, 0].max() < 1  # it is 30 times the temperature high


@pytest.mark.parametrize("drift", [np.exp, lambda x: x**3, lambda x: np.log(x) - 9])
def test_a_path_that_explodes_or_leaves_its_domain_is_not_frozen(drift):
    with pytest.raises(dw.NumericalError):
        dw.simulate(dw.Model(drift, dim=1, noise=dw.White(1e-8)), 1, [0, 5], paths=3, seed=0)


def test_a_tight_tolerance_is_met_over_a_span_that_makes_trials_costly():
    run = dw.simulate(dw.Model(lambda x: -x, dim=1, noise=dw.White(2.0)), 0, [0, 2e4], tol=1e-4, seed=0)
    assert run.method != "ri6" or run.dt**2 / 4 < 1e-4  # the bias of that step's stationary variance
