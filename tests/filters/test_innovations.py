"""Every method notices when the data contradict it, and seldom otherwise."""

import warnings

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

UNIT, SMOOTH = dw.Gaussian(0, 1), dw.Coloured(0.3, dw.kernels.Gaussian(0.5))
WELL = dw.models.double_well(obs_noise=dw.Independent(0.3))
SETUPS = {
    "kalman": (
        dw.Model(lambda x: -x, dim=2, noise=dw.White([[1, 0.99], [0.99, 1]]), obs_noise=dw.Independent(0.01)),
        None,
    ),
    "gated": (dw.Model(lambda x: -x, dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(0.1)), dw.Kalman(gate=3)),
    "mixture": (WELL, dw.Mixture(1e-2)),
    "rare counts": (
        dw.Model(lambda x: -x, dim=1, noise=dw.White(2.0), observe=lambda x: stats.poisson(np.exp(x - 4))),
        dw.Mixture(1e-2),
    ),
    "heavy tails": (
        dw.Model(lambda x: -x, dim=1, noise=dw.White(0.1), observe=lambda x: stats.t(3, x)),
        dw.Particle(100, seed=0),
    ),
    "ensemble": (WELL, dw.EnsembleKalman(30, seed=0)),
    "grid": (WELL, dw.GridFilter(dw.Grid(-6, 6, 120))),
    "generalised": (dw.Model(lambda x: -x, dim=1, noise=SMOOTH, obs_noise=SMOOTH), dw.Generalised(2)),
}
TIMES = 0.5 * np.arange(60)


def sounds(model, method, y):
    with warnings.catch_warnings(record=True, action="always") as seen:
        dw.filter(model, TIMES, y, prior=UNIT, method=method, threads=1)
    return any("contradict" in str(warning.message) for warning in seen)


@pytest.mark.any_isa
@pytest.mark.parametrize(("model", "method"), SETUPS.values(), ids=SETUPS)
def test_it_sounds_in_under_one_run_in_a_hundred_on_the_models_own_data(model, method):
    assert sum(sounds(model, method, y) for y in dw.simulate(model, UNIT, TIMES, paths=500, seed=0).y) < 5


@pytest.mark.parametrize(("model", "method"), SETUPS.values(), ids=SETUPS)
def test_it_sounds_when_the_data_stray(model, method):
    y = dw.simulate(model, UNIT, TIMES, seed=0).y[0]
    y[30::2] += 4 if model.obs_noise else 12
    assert sounds(model, method, y)


def test_an_ensemble_that_is_too_small_says_that_it_has_diverged():
    model, times = dw.models.lorenz96(obs_noise=dw.Independent(1.0)), 0.05 * np.arange(300)
    prior = dw.Gaussian(np.eye(40)[0], 0.001)
    with pytest.warns(dw.AccuracyWarning, match="contradict.*more members, inflation or localisation"):
        dw.filter(
            model,
            times,
            dw.simulate(model, prior, times, seed=0).y[0],
            prior=prior,
            method=dw.EnsembleKalman(10, seed=1),
        )


def test_a_stream_reports_a_gross_outlier_once():
    online = dw.OnlineFilter(SETUPS["gated"][0], prior=UNIT, t0=0)
    for t in range(1000):
        online.update(t, 0.0)
    with pytest.warns(dw.AccuracyWarning, match="By t = 1000 the data contradict"):
        online.update(1000, 15.0)
    online.update(1001, 15.0)


def test_a_gate_treats_outliers_as_missing_entry_by_entry():
    model = SETUPS["kalman"][0]
    y = np.sin(np.c_[TIMES, TIMES])
    outliers = np.zeros(y.shape, bool)
    outliers[[10, 40, 40, 55], [0, 0, 1, 1]] = True
    for run in (dw.filter, dw.smooth):
        gated = run(model, TIMES, y + 100 * outliers, prior=UNIT, method=dw.Kalman(gate=4))
        clean = run(model, TIMES, np.where(outliers, np.nan, y), prior=UNIT)
        np.testing.assert_array_equal(gated.gated, outliers)
        for name in ("mean", "cov", "predicted", "innovation_var", "log_density"):
            np.testing.assert_allclose(getattr(gated, name), getattr(clean, name), atol=1e-12)
    assert gated.to_xarray()["gated"].dims == ("time", "output")
