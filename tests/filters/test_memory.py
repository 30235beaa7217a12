"""The generalised filter with memory."""

import warnings

import numpy as np
import pytest
from scipy import stats

import cases
import driftwell as dw

GAUSSIAN = dw.kernels.Gaussian
OVER_SPM = {"A32_low": 0.069, "A32_high": 0.286, "A128_low": 0.094, "A128_high": 0.248}
OVER_SPM |= {"Asm_low": 0.111, "Asm_high": 0.790, "C": 0.436, "B": 1.143}
"""What an independent NumPy filter with Gauss-Newton sweeps and Hessians gives."""


@pytest.mark.parametrize("name", OVER_SPM)
def test_the_stored_cases(name):
    case = cases.load(name)
    assert case.rmse(case.filter(dw.Generalised()).mean) / case.rmse(case.spm_x) < 1.03 * OVER_SPM[name]


@pytest.mark.any_isa
@pytest.mark.parametrize("name", cases.FAMILIES)
def test_fresh_sets_are_calibrated_and_no_worse_than_by_kalman(name):
    family = cases.family(name)
    few = cases.Case(family.config, family.t, family.x[:4], family.y[:4])
    for run, least_gain in ((dw.filter, 0.9), (dw.smooth, 0.5)):
        found = few.filter(dw.Generalised(), run=run)
        with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
            plain = few.filter(dw.Kalman(), run=run)
        assert 0.8 < few.coverage(found) < (0.97 if run is dw.filter else 0.995)  # a smoother's errors last long
        assert few.rmse(found.mean) < few.rmse(plain.mean) * (least_gain if name == "A32_high" else 1.05)


@pytest.mark.parametrize("order", range(2, 7))
def test_a_double_integrator_with_a_fine_sensor(order):
    model = dw.Model(
        lambda x: [x[1], 0],
        dim=2,
        noise=dw.Coloured([0, 1], GAUSSIAN(0.2)),
        observe=lambda x: x[0],
        obs_noise=dw.Coloured(1e-6, GAUSSIAN(0.005)),
    )
    times, prior = np.arange(600) * 0.01, dw.Gaussian(0, 1)
    run = dw.simulate(model, prior, times, seed=order)
    found, exact = (dw.filter(model, times, run.y[0], prior=prior, method=m) for m in (dw.Generalised(order), None))
    assert np.abs((found.mean - exact.mean) / exact.std).max() < 1e-4
    assert found.std == pytest.approx(exact.std, rel=1e-4)
    assert found.coords[:, 1, 0] == pytest.approx(found.mean[:, 1], abs=1e-9)
    assert np.std((found.mean - run.x[0]) / found.std) == pytest.approx(1, abs=0.25)


def test_the_derivatives_of_a_smooth_signal_are_those_of_dense_conditioning():
    kernel, times = dw.kernels.Matern(2.5, 1.0), np.arange(15) * 0.3
    model, y = dw.Model(dim=1, noise=dw.Coloured(1, kernel), obs_noise=dw.Independent(0.01)), np.sin(times)
    found = dw.smooth(model, times, y, prior=0, method=dw.Generalised(2, coords_cov=True))
    fine = (np.arange(1400) + 0.5) * 0.003
    sums = 0.003 * (fine < times[:, None])
    cov = sums @ kernel(fine[:, None] - fine) @ sums.T + 0.01 * np.eye(15)
    for k in (0, 1):
        cross = kernel.autocovariance(2, fine - times[:, None])[..., k, 0] @ sums.T
        assert found.coords[:, k + 1, 0] == pytest.approx(cross @ np.linalg.solve(cov, y), abs=1e-3)
        left = kernel.covariance(2)[k, k] - np.sum(cross * np.linalg.solve(cov, cross.T).T, axis=1)
        assert found.coords_cov[:, k + 1, k + 1] == pytest.approx(left, abs=1e-3)
    assert found.free_energy.sum() == pytest.approx(-stats.multivariate_normal(cov=cov).logpdf(y), abs=1e-3)
    assert found.sample(4000, seed=0).std(axis=0) == pytest.approx(found.std, rel=0.06, abs=1e-9)


def test_free_energy_is_complexity_less_accuracy():
    model = dw.Model(dim=1, obs_noise=dw.Independent(0.5))
    found = dw.filter(model, [0], [2.0], prior=dw.Gaussian(0, 1), method=dw.Generalised())
    mean, variance = 4 / 3, 1 / 3
    assert found.accuracy[0] == pytest.approx(stats.norm(mean, 0.5**0.5).logpdf(2) - variance)
    assert found.complexity[0] == pytest.approx((variance + mean**2 - 1 - np.log(variance)) / 2)


def test_lookahead_is_a_lag():
    case = cases.load("A32_high", 60)
    ahead = case.filter(dw.Generalised(lookahead=3))
    for row in (10, 40):
        wanted = cases.load("A32_high", row + 4).filter(dw.Generalised(), run=dw.smooth)
        assert np.abs((ahead.mean[row] - wanted.mean[row]) / wanted.std[row]).max() < 0.3
    assert ahead.log_likelihood == case.filter(dw.Generalised()).log_likelihood


def swing(width):
    noise = dw.Coloured(lambda size=0.2: size, GAUSSIAN(width))
    return dw.Model(
        lambda x, rate=1.0: -rate * np.sin(x), dim=1, noise=noise, obs_noise=dw.Coloured(0.01, GAUSSIAN(width))
    )


def test_narrow_kernels_count_again_once_rows_come_close(tmp_path):
    model, prior = swing(0.02), dw.Gaussian(1, 0.01)
    times = np.r_[np.arange(20) * 0.5, 10 + np.arange(40) * 0.02]
    y = dw.simulate(model, prior, times, seed=0).y[0]
    for run in (dw.filter, dw.smooth):
        found, wanted = (run(model, times, y, prior=prior, method=m) for m in (dw.Generalised(), None))
        assert np.abs((found.mean - wanted.mean) / wanted.std).max() < 0.2
        assert found.std == pytest.approx(wanted.std, rel=0.1)
    online, means = dw.OnlineFilter(model, prior=prior, t0=0, method=dw.Generalised()), []
    for t, row in zip(times, y):
        online.save(tmp_path / "saved")
        online = dw.OnlineFilter.load(tmp_path / "saved", model)
        means.append(online.update(t, row).mean)
    assert np.array_equal(means, dw.filter(model, times, y, prior=prior, method=dw.Generalised()).mean)


@pytest.mark.any_isa
def test_it_is_fitted_by_its_own_free_energy():
    model, times, prior = swing(0.3), np.arange(150) * 0.3, dw.Gaussian(1, 0.1)
    y, method = dw.simulate(model, prior, times, seed=0).y[0], dw.Generalised()
    found = dw.fit(model, times, y, prior=prior, free=["rate", "size"], method=method)
    energy = dw.filter(found.model, times, y, prior=prior, method=method).free_energy.sum()
    assert found.converged and found.log_likelihood == pytest.approx(-energy, abs=0.02)
    assert all(abs(found.params[name] - model.params[name]) < 3.5 * found.std[name] for name in found.params)


def test_a_result_goes_on():
    case, method = cases.load("C", 60), dw.Generalised()
    model, whole = case.model(), case.filter(method)
    first = dw.filter(model, case.t[:40], case.y[:40], prior=case.prior(), method=method)
    rest = dw.filter(model, case.t[40:], case.y[40:], prior=first, method=method)
    assert np.abs((rest.mean - whole.mean[40:]) / rest.std).max() < 0.1
    assert first.forecast(case.t[40:41]).predicted[0] == pytest.approx(whole.predicted[40])
