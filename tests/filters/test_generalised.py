import numpy as np
import pytest
from scipy import linalg, optimize, stats

import cases
import driftwell as dw

SPM_LIKE = {"rate": 1, "lookahead": "centred", "substeps": 1, "errors": "laplace"}


def smooth_noise(variance, width=1.0):
    return dw.Coloured(variance, dw.kernels.Gaussian(width))


def derivative_cov(count, width):
    """Of exp(-h^2 / (4 width^2)), from the moments of its Gaussian spectrum."""
    moments = [stats.norm.moment(n, scale=1 / (np.sqrt(2) * width)) for n in range(2 * count)]
    return np.array([[(1j**i * (-1j) ** j).real * moments[i + j] for j in range(count)] for i in range(count)])


@pytest.mark.parametrize("name", cases.FAMILIES)
def test_with_spms_settings_it_has_spms_error_and_states(name):
    case = cases.load(name)
    result = case.filter(dw.Generalised(case.config["order"], **SPM_LIKE))
    assert case.rmse(result.mean) == pytest.approx(case.rmse(case.spm_x), rel=0.03)
    assert np.median(np.abs(result.mean - case.spm_x)) < 0.1 * case.rmse(case.spm_x)


def test_the_cause_of_a_convolution_is_recovered_as_well_as_by_spm():
    case = cases.load("B")
    cause = case.filter(dw.Generalised(6, rate=1, lookahead="centred")).causes["v"]
    assert np.sqrt(np.mean((cause.mean - case.v) ** 2)) < case.config["reference"]["spm"]["rmse_v"]


def test_the_default_is_free_of_the_units_of_time_and_of_each_state():
    case = cases.load("C")

    def run(scale, second):
        model = dw.Model(
            lambda x: scale * cases.van_der_pol(x / scale) / second,
            dim=2,
            noise=smooth_noise(0.09 * (scale / second) ** 2, 0.1 * second),
            observe=lambda x: x[0] / scale[0] + 0.3 * (x[0] / scale[0]) ** 3,
            obs_noise=smooth_noise(0.04, 0.1 * second),
        )
        prior = dw.Gaussian(scale * np.array([-1, 1]), 4 * scale**2)
        return dw.filter(model, second * case.t[:150], case.y[:150], prior=prior, method=dw.Generalised(4)).mean / scale

    np.testing.assert_allclose(run(np.array([1e4, 1e-3]), 3600), run(np.ones(2), 1), atol=1e-3)


class Lag:
    """x' = -x / 2 + w, y = 2 x + z, at order 2 with measured derivatives: a filter whose equation is linear."""

    model = dw.Model(
        lambda x: -x / 2, dim=1, noise=smooth_noise(0.3), observe=lambda x: 2 * x, obs_noise=smooth_noise(0.5, 2)
    )
    flow, outputs = np.array([[0.5, 1, 0], [0, 0.5, 1]]), 2 * np.eye(2, 3)
    noise, error = 0.3 * derivative_cov(2, 1), 0.5 * derivative_cov(2, 2)
    hessian = flow.T @ np.linalg.solve(noise, flow) + outputs.T @ np.linalg.solve(error, outputs)
    y = np.random.default_rng(0).normal(size=(6, 2))

    @classmethod
    def run(cls, **options):
        method = dw.Generalised(2, 1, errors="laplace", embedding="measured", coords_cov=True, **options)
        return dw.filter(cls.model, np.arange(6), cls.y, prior=dw.Gaussian(1, 1), method=method)


@pytest.mark.parametrize(
    ("rate", "integrator"), [(0.05, "ozaki"), (3, "ozaki"), (1e6, "ozaki"), (0.05, "rkf"), (3, "rkf")]
)
def test_a_step_solves_the_filters_equation(rate, integrator):
    result, mu = Lag.run(rate=rate, integrator=integrator, substeps=1), np.array([1.0, 0, 0])
    gain = Lag.outputs.T @ np.linalg.inv(Lag.error)
    step = linalg.expm(
        np.block([[np.eye(3, k=1) - rate * Lag.hessian, rate * gain], [np.zeros((2, 3)), np.eye(2, k=1)]])
    )
    for k, (value, slope) in list(enumerate(Lag.y))[1:]:
        mu = (step @ np.r_[mu, value - slope, slope])[:3]
        np.testing.assert_allclose(result.coords[k, :, 0], mu, atol=2e-6)


def test_laplace_covariance_and_free_energy_have_their_closed_forms():
    result, cov = Lag.run(rate=1), np.linalg.inv(Lag.hessian)
    mu = result.coords[3, :, 0]
    np.testing.assert_allclose(result.coords_cov[3], cov, atol=1e-12)
    np.testing.assert_allclose([result.cov[3, 0, 0], *result.coords_std[3, :, 0] ** 2], np.diag(cov)[[0, 0, 1, 2]])
    fit = stats.multivariate_normal.logpdf(Lag.y[3], Lag.outputs @ mu, Lag.error)
    accuracy = fit - np.trace(np.linalg.solve(Lag.error, Lag.outputs @ cov @ Lag.outputs.T)) / 2
    plausibility = stats.multivariate_normal.logpdf(Lag.flow @ mu, cov=Lag.noise)
    expected_prior = plausibility - np.trace(np.linalg.solve(Lag.noise, Lag.flow @ cov @ Lag.flow.T)) / 2
    complexity = -stats.multivariate_normal.entropy(cov=cov) - expected_prior
    assert (result.accuracy[3], result.complexity[3], result.free_energy[3]) == pytest.approx(
        (accuracy, complexity, complexity - accuracy)
    )


def test_the_full_filter_descends_to_the_minimum_of_free_energy_with_its_log_determinant():
    model = dw.Model(lambda x: -(x**3), dim=1, noise=smooth_noise(0.5), observe=np.exp, obs_noise=smooth_noise(0.2))
    whitener = np.linalg.inv(
        np.linalg.cholesky(linalg.block_diag(0.5 * derivative_cov(2, 1), 0.2 * derivative_cov(2, 1)))
    )

    def errors(mu):
        x, v, a = mu
        return whitener @ [v + x**3, a + 3 * x**2 * v, np.exp(x) - 2, np.exp(x) * v]

    def free_energy(mu, weight=0.5):
        slopes = np.transpose([errors(mu + 1e-20j * axis).imag / 1e-20 for axis in np.eye(3)])
        return errors(mu) @ errors(mu) / 2 + weight * np.linalg.slogdet(slopes.T @ slopes)[1]

    method = dw.Generalised(2, 1, rate=1e5, flow="exact", errors="laplace")
    found = dw.filter(model, np.arange(20), np.full(20, 2.0), prior=dw.Gaussian(0.5, 1), method=method).coords[-1, :, 0]
    best, mode = (optimize.minimize(free_energy, [0.5, 0, 0], args=weight, tol=1e-10).x for weight in (0.5, 0))
    np.testing.assert_allclose(found, best, atol=1e-4)
    assert np.abs(best - mode).max() > 0.01


def gappy(count=300):
    case, rng = cases.load("C"), np.random.default_rng(0)
    kept = np.sort(rng.choice(count, int(0.9 * count), replace=False))
    y = np.where(
        (rng.random((count, 1)) < 0.05) | (np.abs(np.arange(count) - 150) < 6)[:, None], np.nan, case.y[:count]
    )
    return cases.Case(case.config, case.t[kept], case.x[kept], y[kept])


@pytest.mark.parametrize(
    "options", [{}, {"lookahead": 2}, {"obs_order": 2}, {"embedding": "differences"}, {"flow": "exact"}]
)
def test_irregular_times_and_gaps_cost_little(options):
    case = gappy()
    result = case.filter(dw.Generalised(4, rate=0.03, **options))
    assert case.rmse(result.mean) < 0.35  # SPM has 0.32 on the whole series, looking ahead


@pytest.mark.parametrize("rate", ["auto", 0.1])
@pytest.mark.parametrize("lookahead", [0, 2])
def test_a_row_uses_no_data_beyond_its_lookahead(lookahead, rate):
    case = cases.load("C")
    first, second = (
        dw.filter(
            case.model(), case.t[:60], y, prior=case.prior(), method=dw.Generalised(4, rate=rate, lookahead=lookahead)
        ).mean
        for y in (case.y[:60], case.y[:60] + (np.arange(60) >= 40)[:, None])
    )
    assert np.flatnonzero((first != second).any(axis=1))[0] == 40 - lookahead


@pytest.mark.parametrize("method", [dw.Generalised(3), dw.Generalised(3, rate=0.1, errors="laplace")])
def test_streaming_matches_the_batch(method):
    case = gappy(80)
    batch, online = case.filter(method), dw.OnlineFilter(case.model(), prior=case.prior(), t0=case.t[0], method=method)
    for k, t in enumerate(case.t):
        row = online.update(t, case.y[k])
        np.testing.assert_allclose(
            np.r_[row.mean, row.cov.ravel()], np.r_[batch.mean[k], batch.cov[k].ravel()], rtol=1e-10
        )
    assert online.log_likelihood == pytest.approx(batch.log_likelihood)
    assert online.forecast([t + 0.1]).mean[0] == pytest.approx(row.mean, abs=1)


@pytest.mark.parametrize(("rate", "allowed"), [("auto", 0.03), (0.1, 0.1)])
def test_inputs_time_and_angles(rate, allowed):
    times, turn = np.arange(200) * 0.1, 2 * np.pi
    noises = {"noise": smooth_noise(1e-2, 0.2), "obs_noise": smooth_noise(1e-2, 0.05)}
    model = dw.Model(lambda t, u: u + np.cos(t), dim=1, inputs=["u"], obs_period=turn, **noises)
    truth = np.sin(times) + np.where(times < 10, 2 * times, 30 - times)
    inputs = {"u": dw.Signal([0, 10], [2, -1])}
    result = dw.filter(
        model, times, truth % turn, prior=dw.Gaussian(0, 1), inputs=inputs, method=dw.Generalised(3, rate=rate)
    )
    np.testing.assert_allclose(result.mean[10:, 0], truth[10:], atol=allowed)


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": dw.White(1.0)}, "needs noise to be Coloured"),
        ({"obs_noise": dw.Independent(1.0)}, "needs obs_noise to be Coloured"),
        ({"noise": smooth_noise([1, 0])}, "not singular"),
        ({"noise": dw.Coloured(1, dw.kernels.Matern(1.5, 1))}, "has 1 derivatives"),
    ],
)
def test_noise_without_derivatives_is_refused(change, message):
    model = dw.Model(dim=2, **{"noise": smooth_noise(1), "obs_noise": smooth_noise(1)} | change)
    with pytest.raises(ValueError, match=message):
        dw.filter(model, [0, 1], np.zeros((2, 2)), prior=dw.Gaussian(0, 1), method=dw.Generalised(3, rate=1))


@pytest.mark.any_isa
def test_what_cannot_be_done_is_refused():
    case = cases.load("A32_low")
    with pytest.raises(ValueError, match="does not smooth"):
        case.filter(dw.Generalised(3, rate=1), run=dw.smooth)
    with pytest.raises(ValueError, match="lookahead=0"):
        dw.OnlineFilter(case.model(), prior=0, t0=0, method=dw.Generalised(5, lookahead="centred"))
    with pytest.raises(dw.NumericalError, match="Ozaki"):
        case.filter(dw.Generalised(5, rate=1, integrator="rkf"))
    with pytest.raises(ValueError, match="obs_order must be from 0 to 3"):
        dw.Generalised(3, 4)
